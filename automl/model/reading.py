"""Reads new rows for a model: its columns by name, in the conventions of the training file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.binning import MISSING, OUTSIDE, STRAY
from snugfit.automl.data.cells.decimals import COMMA, POINT
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import NUMBER, WORDS, Encoded, Encoder
from snugfit.automl.data.columns.encoding import Observed, encode
from snugfit.automl.data.columns.tally import Tally, held
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import BLOCK_CELLS, MOST_BLOCK_ROWS, Block, Chunk, Source, Span
from snugfit.automl.errors import InputError
from snugfit.automl.model.model import Model
from snugfit.automl.model.shifts import shift_notes
from snugfit.trainers.base.arrays import I32, F64x2, indices
from snugfit.trainers.base.threads import in_order

Result = TypeVar("Result")
PLAIN_SHARE = 0.05  # of a column's cells, and more than one, must call for another convention: fewer are slips


class Table(NamedTuple):
    """Rows from a file or from memory."""

    name: str
    columns: list[str]
    chunks: Callable[[I32], Iterable[Chunk]]  # given the columns that will be read
    of_records: bool = False  # then no row has a say in how another is read

    @staticmethod
    def of(source: Source, every_row: bool, span: Span | None = None) -> "Table":
        return Table(source.name, source.columns, lambda columns: source.chunks(span or Span(), columns, every_row))


class Batch(NamedTuple):
    block: Block
    encoded: Encoded
    extra: I32  # where the other wanted columns are in the block
    mark: int | None  # the file's decimal mark, where it differs from the training file's
    conventions: Conventions


def with_mark(style: int, mark: int | None) -> int:
    return style if mark is None else style & ~COMMA | mark


def _with_decimal_mark(encoder: Encoder, mark: int) -> Encoder:
    styles = encoder.features.style
    return encoder.restyled(np.where(encoder.features.part == NUMBER, styles & ~np.uint8(COMMA) | mark, styles))


def _with_new_words(encoder: Encoder, tallies: F64x2) -> F64x2:
    """Where a column holds words beside its numbers, an unreadable cell is an unknown word. Count it as a stray."""
    features = encoder.features
    words = np.flatnonzero(features.part == WORDS)
    counted = tallies.copy()
    counted[features.column.searchsorted(features.column[words]), STRAY] += tallies[words, OUTSIDE]
    return counted


def _restyle(encoder: Encoder, block: Block, columns: I32, observed: Observed) -> tuple[Encoder, int | None]:
    """Follow the file where it plainly differs: if the other decimal mark reads what this one cannot.

    Models of format 1 find the order of their dates in the same way.
    """
    features = encoder.features
    is_number = features.part == NUMBER
    is_date = features.is_date & (features.style & dates.COMPACT == 0)
    flipped = features.style ^ (is_number | is_date)  # the mark and the order are both the lowest bit
    own = _with_new_words(encoder, observed.tallies)
    other = _with_new_words(encoder, encode(encoder.restyled(flipped), block, columns)[1].tallies)
    plainly = 1 + PLAIN_SHARE * block.rows
    better = (own[:, STRAY] > plainly) | ((own[:, OUTSIDE] > plainly) & (other[:, OUTSIDE] < own[:, OUTSIDE] / 2))
    better &= other[:, STRAY] == 0
    worse = (other[:, STRAY] > own[:, STRAY]) | (other[:, OUTSIDE] > own[:, OUTSIDE] + plainly)
    reordered = is_date & np.isin(features.column, features.column[better & is_date])
    if reordered.any():
        encoder = encoder.restyled(np.where(reordered, flipped, features.style))
    if not (better & is_number).any() or (worse & is_number).any():
        return encoder, None
    mark = int(flipped[(better & is_number).argmax()] & COMMA)
    return _with_decimal_mark(encoder, mark), mark


@dataclass
class Reader:
    model: Model
    threads: int
    decimal: str | None = None

    def __post_init__(self) -> None:
        self.encoder = self.model.encoder
        self.row_cells = self.model.target.objective.outputs  # of what is made from each row
        self.tally = Tally()
        self._notes: dict[str, str] = {}  # on conventions, by column

    def _bounded(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """With many classes, a block's probabilities would outweigh the block."""
        step = max(BLOCK_CELLS // self.row_cells, 1)
        for chunk in chunks:
            if step >= MOST_BLOCK_ROWS:
                yield chunk
                continue
            block = chunk.parse()
            starts = range(0, max(block.rows, 1), step)
            yield from (Chunk.of(block.part(slice(at, at + step)), chunk.size / len(starts)) for at in starts)

    def _may_differ(self, block: Block, observed: Observed) -> bool:
        """Whether the first block hints at other conventions than the encoder's."""
        if observed.strays:
            return True
        if block.rows < 2 or self.decimal:
            return False
        outside = observed.tallies[self.encoder.features.part == NUMBER, OUTSIDE]
        return bool((outside > 1 + PLAIN_SHARE * block.rows).any())

    def _places(self, table: Table, extra: list[str]) -> tuple[I32, I32]:
        """Of the model's columns, and of the extra ones."""
        if not extra and table.columns == self.encoder.names:  # the quick way for one row
            return np.arange(len(table.columns), dtype=np.int32), np.empty(0, np.int32)
        names = Columns(table.columns, table.name)
        return names.find_all(self.encoder.names, ", which the model uses"), indices(list(map(names.find, extra)))

    def map(self, table: Table, extra: list[str], work: Callable[[Batch], Result]) -> Iterator[tuple[Result, float]]:
        """`work`'s result for each block in order, with the block's share of the input's size."""
        columns, others = self._places(table, extra)
        chunks = self._bounded(table.chunks(np.concatenate([columns, others])))
        conventions = Conventions(table.chunks, new_rows=True, of_records=table.of_records)
        encoder = self.encoder
        mark = None
        if self.decimal:
            mark = COMMA if self.decimal == "," else POINT
            encoder = _with_decimal_mark(encoder, mark)
        if (first := next(chunks, None)) is None:
            return
        block = first.parse()
        encoded, observed = encode(encoder, block, columns, conventions)
        if not table.of_records and self._may_differ(block, observed):
            restyled, found = _restyle(encoder, block, columns, observed)
            if restyled is not encoder:
                encoder = restyled
                conventions = Conventions(table.chunks, new_rows=True)  # those were found under the wrong mark
                mark = mark if found is None else found
                encoded, observed = encode(encoder, block, columns, conventions)
        self.tally.add(block.rows, block.skipped, observed)
        yield work(Batch(block, encoded, others, mark, conventions)), first.size

        def run(chunk: Chunk) -> tuple[Block, Observed, Result, float]:
            block = chunk.parse()
            encoded, observed = encode(encoder, block, columns, conventions)
            return block, observed, work(Batch(block, encoded, others, mark, conventions)), chunk.size

        for block, observed, result, size in in_order(run, chunks, self.threads):
            self.tally.add(block.rows, block.skipped, observed)
            yield result, size
        self._notes |= conventions.notes

    def check(self) -> list[str]:
        """Refuse a column that has turned mostly unreadable; return notes on lesser faults."""
        cells, rows = self.tally.cells, self.tally.rows
        notes = list(self._notes.values())
        if cells is None:
            return notes
        if troubled := self.tally.troubled(self.encoder):
            for place in troubled:
                strays = int(cells[place, STRAY])
                if strays > max(rows - cells[place, MISSING], 1):
                    raise self._unreadable(place, strays)
            notes += self.tally.stray_notes(self.encoder)
        return notes + shift_notes(self.encoder, self.tally, self.model.about)

    def _unreadable(self, place: int, strays: int) -> InputError:
        advice = ", or pass --decimal" if self.encoder.features.part[place] == NUMBER else ""
        return InputError(
            f"Column {self.encoder.name_at(place)!r} held {held(self.encoder, place)}s in training, but "
            f"{strays:,} of its {self.tally.rows:,} cells are none, such as {self.tally.strays.get(place, 'one')}. "
            f"Write them as the training file does{advice}."
        )
