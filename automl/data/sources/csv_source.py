"""Delimited text as a source."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells.strings import PADDING, buffer, buffer_of
from snugfit.automl.data.options import MAX_ROW_BYTES, Dialect
from snugfit.automl.data.sources.csv_layout import Layout, find_layout, layout_of_lines
from snugfit.automl.data.sources.csv_rows import CAUSES, NOTE, CsvBlock, RowRules
from snugfit.automl.data.sources.files import is_remote, open_binary
from snugfit.automl.data.sources.separators import HEAD_ROWS
from snugfit.automl.data.sources.source import (
    BLOCK_CELLS,
    MOST_BLOCK_ROWS,
    Chunk,
    Progress,
    Reached,
    Scan,
    Span,
    Wanted,
)
from snugfit.automl.data.sources.text_stream import TextStream, open_text
from snugfit.automl.data.sources.tokenizer import DATA, FIELDS, STATUS, WHOLE_LINES, Tokens, copy_rows, tokenize
from snugfit.automl.data.sources.windows import Windows, window_stride
from snugfit.automl.errors import InputError
from snugfit.automl.units import format_size
from snugfit.trainers.base.arrays import I32, U8, indices
from snugfit.trainers.base.draws import row_draws

READ_BYTES = 2**20
FIRST_READ = 2**16
FEWEST_JUDGED_ROWS = 4  # if rows are so long that fewer than HEAD_ROWS fit in a read
LEAST_BLOCK_ROWS = 8
WIDE = 1000  # columns; more is read at once of such a table, so that several rows share a look at the bins
LEAST_SOUGHT_BYTES = 2 * FIRST_READ  # of a file; much of a smaller one has been read to open it
MOST_SOUGHT_SHARE = 0.25  # windows and their margins would otherwise take most of the file
MOST_RAGGED_SHARE = 0.005  # of the rows in windows. More may be lines from within quoted cells.
SURE_ROWS = 100  # windows that should hold so many rows do not hold under half of that by chance


class Piece(NamedTuple):
    """Whole rows, found but not yet split into cells."""

    data: U8
    start: int
    rows: Tokens
    offset: int  # of `start` in the stream
    line: int
    last: bool
    size: float  # as stored

    @property
    def reached(self) -> Reached:
        return Reached(self.offset + self.rows.consumed - self.start, self.line + self.rows.lines)


class _Head(NamedTuple):
    data: U8
    size: int
    is_whole: bool


def _too_long(name: str, line: int) -> InputError:
    limit = format_size(MAX_ROW_BYTES)
    return InputError(f"{name}, line {line + 1:,}: the row is longer than the limit of {limit}. Is this a CSV file?")


def _read_head(stream: TextStream) -> _Head:
    """Enough rows to judge the file by."""
    wanted = FIRST_READ
    filled = 0
    data = buffer(0)
    while True:
        data = np.concatenate([data[:filled], buffer(wanted - filled)])
        filled += stream.fill(data[filled:wanted])
        rows = len(tokenize(data, 0, filled, ",", 0, HEAD_ROWS, final=False).rows)
        if not rows and filled > MAX_ROW_BYTES:
            raise _too_long(stream.name, 0)
        enough = rows == HEAD_ROWS or (rows >= FEWEST_JUDGED_ROWS and wanted >= READ_BYTES)
        if enough or filled < wanted or wanted > MAX_ROW_BYTES:
            return _Head(data, filled, filled < wanted)
        wanted = min(4 * wanted, MAX_ROW_BYTES + READ_BYTES)


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _text_size(stream: TextStream, read: int) -> float:
    """An estimate, unless the file is plain UTF-8. `read` bytes have been taken from the stream."""
    if stream.is_direct:
        return stream.stored_size
    space = buffer(READ_BYTES)
    while stream.stored_position < min(stream.stored_size, READ_BYTES) and (more := stream.fill(space)):
        read += more
    return stream.stored_size * read / stream.stored_position


@dataclass(frozen=True, slots=True)
class CsvSource:
    path: str
    name: str
    size: int
    layout: Layout
    encoding: str | None
    skip_bad_rows: bool
    estimated_rows: float
    is_sample: bool = False

    @staticmethod
    def open(
        path: str, name: str, dialect: Dialect, expected: Collection[str], like: Layout | None = None
    ) -> "CsvSource":
        """A file that starts with the header of `like` is laid out like it."""
        with open_text(path, name, dialect.encoding) as stream:
            head = _read_head(stream)
            if like and like.header and like.opening == head.data[: min(like.start, head.size)].tobytes():
                layout = like
            elif dialect.separator == WHOLE_LINES:
                layout = layout_of_lines(head.data, head.size)
            else:
                layout = find_layout(head.data, head.size, head.is_whole, name, dialect, expected)
            rows = _text_size(stream, head.size) / layout.row_bytes
            return CsvSource(path, name, stream.stored_size, layout, stream.encoding, dialect.skip_bad_rows, rows)

    @staticmethod
    def open_lines(path: str, name: str, dialect: Dialect) -> "CsvSource":
        """Each line is one cell, for formats that split their lines themselves."""
        return CsvSource.open(path, name, replace(dialect, separator=WHOLE_LINES), ())

    @property
    def columns(self) -> list[str]:
        return self.layout.columns

    @property
    def separator(self) -> str:
        return self.layout.separator

    def _stream(self, span: Span) -> contextlib.AbstractContextManager[TextStream]:
        """A guessed span counts bytes of the file, so it cannot switch to another encoding on the way."""
        encoding = self.encoding or ("utf-8" if span.is_guess else None)
        return open_text(self.path, self.name, encoding, None if self.is_sample else self.size)

    def pieces(self, span: Span, most_rows: int | None = None, read_bytes: int | None = None) -> Iterator[Piece]:
        """Of the rows that start within the span."""
        with self._stream(span) as stream:
            yield from self._pieces(stream, span, most_rows, read_bytes)

    def _pieces(
        self, stream: TextStream, span: Span, most_rows: int | None = None, read_bytes: int | None = None
    ) -> Iterator[Piece]:
        offset, line = (span.start, span.line) if span.start else (self.layout.start, self.layout.line)
        stream.skip_to(offset)
        most_rows = most_rows or int(np.clip(BLOCK_CELLS // len(self.columns), LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS))
        read_bytes = read_bytes or READ_BYTES * (3 if len(self.columns) > WIDE else 2)
        most_bytes = stream.stored_size + 1 if stream.is_direct else MAX_ROW_BYTES
        rest = buffer(0)[:0]  # the start of a row that the last read cut
        stored = stream.stored_position
        at_end = False
        while not at_end and (span.stop is None or offset < span.stop):
            if len(rest) > MAX_ROW_BYTES + READ_BYTES:
                raise _too_long(span.called(self.name), line)
            wanted = min(max(read_bytes, len(rest)), MAX_ROW_BYTES + 2 * READ_BYTES - len(rest), most_bytes)
            limit = None if span.stop is None else span.stop - offset
            if limit is not None and limit >= len(rest):  # one byte more tells whether the file ends with the span
                wanted = min(wanted, limit - len(rest) + 1)
            data = buffer(len(rest) + wanted)
            data[: len(rest)] = rest
            stop = len(rest) + stream.fill(data[len(rest) : -PADDING])
            at_end = stop < len(rest) + wanted
            per_byte = (stream.stored_position - stored) / max(stop - len(rest), 1)
            stored = stream.stored_position
            start = 0
            while (rows := tokenize(data, start, stop, self.separator, 0, most_rows, at_end, limit)).consumed > start:
                length = rows.consumed - start
                yield Piece(data, start, rows, offset, line, at_end and rows.consumed == stop, length * per_byte)
                start = rows.consumed
                offset += length
                line += rows.lines
            rest = data[start:stop]

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        stride = window_stride(wanted.input_size, is_remote(self.path))
        if stride and self._is_worth_seeking(wanted) and (scan := self._scan_by_seeking(wanted, stride)):
            progress(self.size)
            return scan
        return self._scan_in_full(wanted, progress)

    def _is_worth_seeking(self, wanted: Wanted) -> bool:
        if self.size - self.layout.start < LEAST_SOUGHT_BYTES or wanted.share > MOST_SOUGHT_SHARE:
            return False
        with self._stream(Span()) as stream:
            return stream.is_direct

    def _scan_by_seeking(self, wanted: Wanted, stride: float) -> Scan | None:
        """None if what the windows hold cannot be trusted."""
        with open_binary(self.path, in_order=False) as file, wanted.sample_path.open("wb", READ_BYTES) as copy:
            windows = Windows(file, self.size, self.layout)
            for text in windows.draw(wanted.share, stride, wanted.seed):
                if not _is_utf8(text):
                    return None
                copy.write(text)
            copied = copy.tell()
            count = math.ceil(self.size / wanted.span_size)
            cuts = (number * self.size // count for number in range(1, count))
            guesses = {windows.next_row(cut) for cut in cuts if cut > self.layout.start}
        sample = self._copy_at(wanted.sample_path)
        sampled, ragged = sample._count_rows()
        lacks_rows = wanted.share * self.estimated_rows > SURE_ROWS and 2 * copied < wanted.share * self.size
        if ragged > MOST_RAGGED_SHARE * sampled or lacks_rows:
            return None
        starts = [0, *sorted(guess for guess in guesses if guess and guess < self.size)]
        spans = self._ended([Span(start, is_guess=len(starts) > 1) for start in starts])
        return Scan(self, sample, spans, round(sampled / wanted.share), sampled, is_text=True)

    def _count_rows(self) -> tuple[int, int]:
        """All, and those that are short or bad."""
        count = ragged = 0
        for piece in self.pieces(Span()):
            rows = self._tokens(piece).rows
            count += len(rows)
            ragged += int(np.count_nonzero((rows[:, FIELDS] < len(self.columns)) | (rows[:, STATUS] != DATA)))
        return count, ragged

    def _ended(self, spans: list[Span]) -> list[Span]:
        stops = [*(span.start for span in spans[1:]), None]
        return [
            span._replace(stop=stop, size=(stop or self.size) - span.start)
            for span, stop in zip(spans, stops, strict=True)
        ]

    def _scan_in_full(self, wanted: Wanted, progress: Progress) -> Scan:
        starts = [Span()]
        rows = sampled = 0
        with self._stream(Span()) as stream, contextlib.ExitStack() as stack:
            sample = stack.enter_context(wanted.sample_path.open("wb")) if wanted.share < 1 else None
            for piece in self._pieces(stream, Span()):
                if piece.offset - starts[-1].start >= wanted.span_size:
                    starts.append(Span(start=piece.offset, line=piece.line))
                found = piece.rows.rows
                length = piece.rows.consumed - piece.start
                drawn = row_draws(wanted.seed, rows, len(found)) < wanted.share
                picks = indices(np.flatnonzero(drawn & (found[:, STATUS] == DATA)))
                if sample and len(picks):
                    copy = buffer(length)
                    sample.write(copy[: copy_rows(piece.data, found, picks, copy)].data)
                rows += len(found)
                sampled += len(picks)
                progress(piece.size)
            scanned = self if stream.encoding == self.encoding else replace(self, encoding=stream.encoding)
            if not stream.is_direct:
                del starts[1:]
        sample_source = self._copy_at(wanted.sample_path) if sample else scanned
        return Scan(scanned, sample_source, self._ended(starts), rows, sampled, is_text=True)

    def _copy_at(self, path: Path) -> "CsvSource":
        layout = replace(self.layout, opening=b"", titles=0)
        return replace(self, path=str(path), layout=layout, encoding="utf-8", skip_bad_rows=True, is_sample=True)

    def _rules(self, name: str, every_row: bool) -> RowRules:
        layout = self.layout
        header = tokenize(buffer_of(layout.header), 0, len(layout.header), self.separator, len(self.columns), 1).cells
        return RowRules(name, header, layout.dense, self.skip_bad_rows, every_row)

    def _tokens(self, piece: Piece) -> Tokens:
        width, rows = len(self.columns), len(piece.rows.rows)
        return tokenize(piece.data, piece.start, piece.rows.consumed, self.separator, width, rows)

    def _parse(self, rules: RowRules, piece: Piece) -> CsvBlock:
        block = rules.block(self._tokens(piece), piece.line, last=piece.last and not self.is_sample)
        if self.layout.titles and piece.offset == self.layout.start:
            block.skipped[CAUSES[NOTE]] += self.layout.titles
        return block

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        rules = self._rules(span.called(self.name), every_row)
        for piece in self.pieces(span):
            yield Chunk(functools.partial(self._parse, rules, piece), piece.size, piece.reached)

    def blocks(self, every_row: bool) -> Iterator[CsvBlock]:
        return map(functools.partial(self._parse, self._rules(self.name, every_row)), self.pieces(Span()))
