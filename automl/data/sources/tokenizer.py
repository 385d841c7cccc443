"""The one CSV tokenizer. It agrees with Python's csv module, except that it notices an unclosed quote."""

from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells.strings import QUOTE, SPACE, Cells, bare, buffer
from snugfit.automl.data.options import MAX_ROW_BYTES, SPACES
from snugfit.trainers.base.arrays import I32, I64, U8, I32x2, i64
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.base.jit.primitives import equal_mask, trailing_zeros

TAB, LF, CR = 9, 10, 13
HASH = ord("#")
WHOLE_LINES = "\0"  # as a separator: none, and quotes mean nothing
# What a row is. The first three come from the tokenizer, the others from `classify`.
DATA, WRONG_WIDTH, UNCLOSED_QUOTE, EMPTY, FIRST_CELL_ONLY, HEADER = range(6)
START, STOP, LINE, FIELDS, STATUS = range(5)
SPARE_BOUNDS = 8  # past the last row's, since so many are written at a time, needed or not


class Tokens(NamedTuple):
    cells: Cells
    rows: I32x2  # START, STOP, LINE (from 0), FIELDS and STATUS of each
    consumed: int  # where the next row starts
    lines: int  # before that


@helper
def _opens_field(data: U8, at: int, row_start: int, separator: int) -> bool:
    while at > row_start and data[at - 1] == SPACE and separator != SPACE:
        at -= 1
    return at == row_start or bool(data[at - 1] == separator)


@helper
def _closing_quote(data: U8, at: int, stop: int) -> int:
    while at < stop:
        quotes = equal_mask(data, at, QUOTE)
        at += trailing_zeros(quotes)
        if quotes and at < stop:
            if at + 1 == stop or data[at + 1] != QUOTE:
                return at
            at += 2
    return stop


@helper
def _line_breaks(data: U8, start: int, stop: int) -> tuple[int, int]:
    """How many there are, and where the first is."""
    count, first = 0, stop
    for base in range(start, stop, 64):
        breaks = equal_mask(data, base, LF) | equal_mask(data, base, CR)
        while breaks and base + trailing_zeros(breaks) < stop:
            at = base + trailing_zeros(breaks)
            count = count + (data[at] == CR or data[at - 1] != CR)
            first = min(first, at)
            breaks = breaks & (breaks - 1)
    return count, first


@inline
def _mark_fields(bounds: I32, base: int, width: int, fields: int, at: int, marks: int) -> int:
    """Note where fields start, and return their new count. Eight at a time leaves no branch to mispredict.

    Whatever is written past a row's own bounds is overwritten by the later rows.
    """
    while marks:
        place = base + min(fields, width) + 1
        for step in range(SPARE_BOUNDS):
            bounds[place + step] = at + trailing_zeros(marks) + 1
            fields += marks != 0
            marks &= marks - 1
    return fields


@kernel
def _tokenize(
    data: U8,
    start: int,
    stop: int,
    limit: int,
    final: int,
    separator: int,
    width: int,
    bounds: I32,
    rows: I32x2,
    progress: I64,
) -> int:
    """With a `width` of 0, it looks for the ends of rows alone, which is several times faster."""
    row, line = 0, 0
    quote = QUOTE if separator else LF
    while start < limit and row < len(rows):
        base = row * (width + 1) if width else 0
        cells = bounds[base : base + width + 1]
        fields, status, inner_lines, at, end = 0, DATA, 0, start, -1
        while end < 0:
            special = equal_mask(data, at, LF) | equal_mask(data, at, CR) | equal_mask(data, at, quote)
            marks = equal_mask(data, at, separator) if width else 0
            if not special and at + 64 < stop:  # a branch, so that the next load need not wait for this one
                fields = _mark_fields(bounds, base, width, fields, at, marks)
                at += 64
                continue
            plain = min(trailing_zeros(special), stop - at)
            fields = _mark_fields(bounds, base, width, fields, at, marks & (-1 if plain == 64 else (1 << plain) - 1))
            at += plain
            if at >= stop or (plain < 64 and data[at] != QUOTE):
                end = at
            elif plain < 64 and not _opens_field(data, at, start, separator):
                at += 1
            elif plain < 64:
                closing = _closing_quote(data, at + 1, stop)
                count, first_break = _line_breaks(data, at + 1, closing)
                after = closing + 1
                while after < stop and data[after] == SPACE and separator != SPACE:
                    after += 1
                tidy = after >= stop or data[after] == separator or data[after] == LF or data[after] == CR
                if after >= stop and not final and stop - at <= MAX_ROW_BYTES:
                    end = stop
                elif closing == stop or (count and not tidy):  # the row is bad, and ends with its line
                    status, end = UNCLOSED_QUOTE, first_break
                else:
                    at, inner_lines = closing + 1, inner_lines + count
        if not final and (end == stop or (end + 1 == stop and data[end] == CR)):
            break
        if end > start:
            cells[0], fields = start, fields + 1
            for field in range(fields, width + 1):
                cells[field] = end + 1
            for at in range(cells[width], end if width and fields > width and status == DATA else 0):
                if data[at] != separator and data[at] != SPACE and data[at] != QUOTE:
                    status = WRONG_WIDTH
            rows[row, START], rows[row, STOP], rows[row, LINE] = start, end, line
            rows[row, FIELDS], rows[row, STATUS] = fields, status
            row += 1
        line += 1 + inner_lines
        start = min(stop, end + 1 + (data[end] == CR and data[end + 1] == LF))
    progress[0], progress[1] = start, line
    return row


@kernel
def _split_at_blanks(data: U8, rows: I32x2, copy: U8, bounds: I32x2) -> None:
    """Copy each row's fields, one byte apart. A comment is one field.

    Nothing shows which cell a short row lacks, so that is a fault too, unless the row is a single word.
    """
    width, end = bounds.shape[1] - 1, 0
    for row in range(len(rows)):
        at, stop, fields = i64(rows[row, START]), i64(rows[row, STOP]), 0
        is_comment = data[at] == HASH and (at + 1 == stop or data[at + 1] == SPACE or data[at + 1] == HASH)
        while True:
            while at < stop and (data[at] == SPACE or data[at] == TAB):
                at += 1
            if at >= stop:
                break
            if fields <= width:
                bounds[row, fields] = end
            first = at
            if data[at] == QUOTE:
                at = min(_closing_quote(data, at + 1, stop) + 1, stop)
            while at < stop and (is_comment or (data[at] != SPACE and data[at] != TAB)):
                at += 1
            for offset in range(at - first):
                copy[end + offset] = data[first + offset]
            copy[end + at - first] = SPACE
            end, fields = end + at - first + 1, fields + 1
        for field in range(fields, width + 1):
            bounds[row, field] = end
        rows[row, FIELDS] = fields
        if rows[row, STATUS] == DATA and fields > 1 and fields != width:
            rows[row, STATUS] = WRONG_WIDTH


def tokenize(
    data: U8,
    start: int,
    stop: int,
    separator: str,
    width: int,
    most_rows: int,
    final: bool = True,
    limit: int | None = None,
) -> Tokens:
    """Up to `most_rows` rows that are not blank, and that start before any `limit`.

    Unless `final`, a last row that may go on is left for later.
    """
    if separator == SPACES:
        lines = tokenize(data, start, stop, " ", 0, most_rows, final, limit)
        if not width:
            return lines
        cells = Cells(buffer(lines.consumed - start + 1), np.empty((len(lines.rows), width + 1), np.int32), True)
        _split_at_blanks(data, lines.rows, cells.data, cells.bounds)
        return lines._replace(cells=cells)
    flat = np.empty((most_rows if width else 1) * (width + 1) + SPARE_BOUNDS, np.int32)
    rows = np.empty((most_rows, 5), np.int32)
    progress = np.zeros(2, np.int64)
    limit = stop if limit is None else min(limit, stop)
    count = _tokenize(data, start, stop, limit, final, ord(separator), width, flat, rows, progress)
    bounds = flat[:-SPARE_BOUNDS].reshape(-1, width + 1)
    return Tokens(Cells(data, bounds[:count], True), rows[:count], int(progress[0]), int(progress[1]))


@kernel
def classify(cells: Cells, rows: I32x2, header: Cells) -> int:
    """Mark the rows that may be no data, and count those with any mark. An ordinary row costs a cell or two."""
    width, odd = cells.bounds.shape[1] - 1, 0
    for row in range(len(rows)):
        filled, same = 0, len(header.bounds) > 0
        for column in range(width - 1, -1, -1):
            start, stop = bare(cells, i64(cells.bounds[row, column]), i64(cells.bounds[row, column + 1]) - 1)
            filled += (stop > start) * (2 if column else 1)
            if same:
                first, last = bare(header, i64(header.bounds[0, column]), i64(header.bounds[0, column + 1]) - 1)
                start += 3 * (not column and cells.data[start] == 0xEF and cells.data[start + 1] == 0xBB)  # a BOM
                same = stop - start == last - first
                for offset in range(stop - start if same else 0):
                    same &= cells.data[start + offset] == header.data[first + offset]
            if filled > 1 and not same:
                break
        if rows[row, STATUS] == DATA and (same or filled < 2):
            rows[row, STATUS] = HEADER if same else FIRST_CELL_ONLY if filled else EMPTY
        odd += rows[row, STATUS] != DATA
    return odd


@kernel
def copy_rows(data: U8, rows: I32x2, picks: I32, copy: U8) -> int:
    end = 0
    for pick in picks:
        start, length = rows[pick, START], rows[pick, STOP] - rows[pick, START]
        for offset in range(length):
            copy[end + offset] = data[start + offset]
        copy[end + length], end = LF, end + length + 1
    return end
