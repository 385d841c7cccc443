"""Sparse LibSVM files as a source of two columns: the label, and the row's index:value pairs as one cell."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells.numbers import parse_numbers
from snugfit.automl.data.cells.strings import SPACE, Cells, Strings
from snugfit.automl.data.sources.csv_rows import BAD, CAUSES, NOTE, CsvBlock
from snugfit.automl.data.sources.csv_source import CsvSource
from snugfit.automl.data.sources.source import Chunk, Progress, Scan, Span, Wanted
from snugfit.automl.data.sources.tokenizer import HASH, TAB
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import I32, U8, I32x2, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.jit.primitives import equal_mask, trailing_zeros
from snugfit.trainers.online import Sparse

PAIRS = "index:value"  # the name of the second column
JUDGED_LINES, JUDGED_PAIRS = 20, 50
LARGEST_VALUE = 1e15  # stands for infinity, whose square must stay finite in float32
COMMA, COLON, ZERO, NINE, INFINITY = b",:09i"
LOWER_CASE = 32  # as a bit
_NUMBER = rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_LABEL = re.compile(rb"%s(?:,%s)*+" % (_NUMBER, _NUMBER))
_PAIR = re.compile(rb"(?:qid|\d++):(?:%s|(?i:nan|[-+]?inf))" % _NUMBER)
_TIME = re.compile(rb"[0-2]?\d:[0-5]\d")


def is_libsvm(head: bytes) -> bool:
    """Whether the first line with more than a label has pairs. One pair on every line may be a time of day."""
    lines = (line.partition(b"#")[0].split(maxsplit=JUDGED_PAIRS)[:JUDGED_PAIRS] for line in head.splitlines())
    rows: list[list[bytes]] = []
    for fields in filter(None, lines):
        if not rows and not (_LABEL.fullmatch(fields[0]) and all(map(_PAIR.fullmatch, fields[1:2]))):
            return False
        if len(fields) > 1:
            rows.append(fields)
        if len(rows) == JUDGED_LINES:
            break
    return not all(len(fields) == 2 and _TIME.fullmatch(fields[1]) for fields in rows)


@kernel
def _split_label(data: U8, lines: I32x2, bounds: I32x2, is_bad: U8) -> None:
    """A row is bad unless it is one label and pairs. Comments are cut off."""
    for row in range(len(lines)):
        start, stop, middle, colons, items = lines[row, 0], lines[row, 1] - 1, lines[row, 0], 0, 0
        for at in range(start, stop, 64):
            stop = min(stop, at + trailing_zeros(equal_mask(data, at, HASH))) if equal_mask(data, at, HASH) else stop
        commas = 0
        while middle < stop and data[middle] > SPACE:
            commas += data[middle] == COMMA
            middle += 1
        for at in range(middle + 1, stop):
            colons += data[at] == COLON
            items += (data[at] > SPACE) & (data[at - 1] <= SPACE)
        is_bad[row] = commas > 0 or colons != items
        bounds[row, 0], bounds[row, 1], bounds[row, 2] = start, middle + 1, stop + 1


class Entries(NamedTuple):
    """By row."""

    counts: I32  # of the values that are not 0, however they are spelled
    has_index_zero: U8


@kernel
def _count_entries(data: U8, offsets: I32, entries: Entries) -> None:
    for row in range(offsets.size - 1):
        start, stop = offsets[row], offsets[row + 1]
        for first in range(start, stop, 64):
            colons = equal_mask(data, first, COLON)
            while colons and first + trailing_zeros(colons) < stop:
                colon = first + trailing_zeros(colons)
                colons &= colons - 1
                if colon == start or data[colon - 1] > NINE:  # a query id
                    continue
                if data[colon - 1] == ZERO and (colon - 1 == start or data[colon - 2] <= SPACE):
                    entries.has_index_zero[row] = 1
                at = colon + 1
                while at < stop and SPACE < data[at] <= ZERO:  # signs, the point and zeros
                    at += 1
                if at < stop and (ZERO < data[at] <= NINE or data[at] | LOWER_CASE == INFINITY):
                    entries.counts[row] += 1


def count_entries(strings: Strings) -> Entries:
    entries = Entries(np.zeros(strings.rows, np.int32), np.zeros(strings.rows, np.uint8))
    _count_entries(*strings, entries)
    return entries


@kernel
def _find_pairs(data: U8, offsets: I32, starts: I32, bounds: I32x2) -> int:
    count = 0
    for row in range(offsets.size - 1):
        starts[row], at, stop = count, offsets[row] + 0, offsets[row + 1]
        while at < stop:
            end = min(at + trailing_zeros(equal_mask(data, at, SPACE) | equal_mask(data, at, TAB)), stop)
            colon = at + trailing_zeros(equal_mask(data, at, COLON))
            if colon < end and data[at] != 113:  # a query id is no feature
                bounds[count, 0], bounds[count, 1], bounds[count, 2] = at, colon + 1, end + 1
                count += 1
            at = end + 1
    starts[offsets.size - 1] = count
    return count


def parse_pairs(strings: Strings) -> Sparse:
    starts = np.empty(strings.rows + 1, np.int32)
    bounds = np.empty((strings.offsets[-1] // 2 + 1, 3), np.int32)
    cells = Cells(strings.data, bounds[: _find_pairs(*strings, starts, bounds)], False)
    numbers = parse_numbers(cells, indices([0, 1]), np.zeros(2, np.uint8))
    features, values = np.nan_to_num(numbers, copy=False, posinf=LARGEST_VALUE, neginf=-LARGEST_VALUE)
    return Sparse(starts, features.clip(0, 2**31 - 1).astype(np.int32), values.astype(np.float32))


@dataclass(frozen=True)
class LibsvmSource:
    lines: CsvSource  # of one column
    separator = None

    @property
    def name(self) -> str:
        return self.lines.name

    @property
    def columns(self) -> list[str]:
        return ["label", PAIRS]

    @property
    def size(self) -> int:
        return self.lines.size

    @property
    def estimated_rows(self) -> float:
        return self.lines.estimated_rows

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        scan = self.lines.scan(wanted, progress)
        assert isinstance(scan.source, CsvSource) and isinstance(scan.sample, CsvSource)
        return replace(scan, source=LibsvmSource(scan.source), sample=LibsvmSource(scan.sample))

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        for chunk in self.lines.chunks(span, columns):
            yield chunk._replace(parse=functools.partial(_split, chunk, self.lines.skip_bad_rows))


def _split(chunk: Chunk, skip_bad_rows: bool) -> CsvBlock:
    block = chunk.parse()
    assert isinstance(block, CsvBlock)
    bounds = np.empty((block.rows, 3), np.int32)
    is_bad = np.empty(block.rows, bool)
    _split_label(block.cells.data, block.cells.bounds, bounds, is_bad.view(np.uint8))
    if is_bad.any() and not skip_bad_rows:
        place = block.locate(int(is_bad.argmax()))
        raise InputError(f"{place}: a LibSVM row holds one label, not several, and then only index:value pairs.")
    is_comment = bounds[:, 2] <= bounds[:, 0] + 1
    block.skipped.update(+Counter({CAUSES[NOTE]: int(is_comment.sum()), BAD: int(is_bad.sum())}))
    kept = ~is_comment & ~is_bad
    return CsvBlock(block.name, Cells(block.cells.data, bounds[kept], False), block.lines[kept], block.skipped)
