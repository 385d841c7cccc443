"""Plain decimals, such as -12.5, converted many at a time. Whatever this leaves goes to `numbers`.

A cell's last 24 bytes are three words. Masks clear what lies before it and close the gap of its decimal
mark, and three multiplications turn eight digits into a number. No such step branches, so all vectorise.
"""

import numpy as np

from snugfit.automl.data.cells.strings import Cells
from snugfit.trainers.base.arrays import F64, I32, I64, U8, I64x2, i32, i64, u64
from snugfit.trainers.base.jit import inline, kernel
from snugfit.trainers.base.jit.primitives import load_word, prefetch

# A column's style is its decimal mark, plus any of the flags below.
POINT, COMMA = 0, 1
SURVEY = 2  # while a schema is inferred: mark what only looks like a number
SECONDS = 4  # a typed duration counts seconds, and not its own unit as in models of format 1
ELAPSED = 8  # 26:03:00 is a number of seconds too
BOOLEANS = 16  # true is 1 and false is 0, in any spelling
FRACTIONS = 32  # 45% is 0.45
POINTS = 64  # the training rows have percent signs, so 0.45 without one may be 45; a survey marks them

POWERS = np.array([float(10**power) for power in range(309)])
BATCH = 320  # cells that are converted together; their text and the scratch stay in the first-level cache
LEAST_HEIGHT = 8  # rows of a batch, so that each column's values fill a cache line
TEXT_AHEAD = 2048  # bytes; about where the next batch lies
# The rows of the scratch. Each of the three words has one for its digits, and from FOUND on one for what else it holds.
FOUND, START, STOP, STYLE, OPENING, LENGTH, SCRATCH_ROWS = 3, 6, 7, 8, 9, 10, 11
# What a word holds is packed so that the words can be summed: below MARK lie the digits after a decimal mark.
MARK, FAULT = 2**8, 2**16
MINUS, ZERO = ord("-"), ord("0")
SURVEYED_DIGITS = 15  # a longer whole number may be a code
_ONES = 0x0101010101010101


@inline
def _clean_words(scratch: I64x2, word: int, count: int) -> None:
    """Leave only the digits of each cell's `word`, counted from its end."""
    words, found = scratch[word], scratch[FOUND + word]
    for i in range(count):
        half = u64(32 - 4 * min(max(scratch[LENGTH, i] - 8 * word, 0), 8))  # a shift by 64 is undefined
        digits = (u64(words[i]) ^ u64(ZERO * _ONES)) & (~u64(0) << half << half)
        other = digits ^ (u64((44 ^ ZERO) * _ONES) if scratch[STYLE, i] & COMMA else u64((46 ^ ZERO) * _ONES))
        sevens = u64(0x7F * _ONES)
        words[i] = digits
        found[i] = ~(((other & sevens) + sevens) | other | sevens) >> u64(7)  # the low bit of each decimal mark
    for i in range(count):
        marks, digits = u64(found[i]), u64(words[i])
        before, after = marks - u64(marks != 0), ~((marks << u64(8)) - u64(marks != 0))
        digits = digits & after | (digits & before) << u64(8)
        faults = ((digits + u64(0x76 * _ONES)) | digits) & u64(0x80 * _ONES) | marks & before
        places = i64(marks * u64(0x0706050403020100) >> u64(56))
        words[i] = digits
        found[i] = FAULT if faults else MARK + places + 8 * word if marks else 0


@inline
def _join_digits(words: I64, count: int) -> None:
    """Each word of eight digits becomes their number, as a float."""
    numbers = words.view(np.float64)
    for i in range(count):
        digits = (u64(words[i]) * u64(2561) >> u64(8)) & u64(0x00FF00FF00FF00FF)
        digits = (digits * u64(6553601) >> u64(16)) & u64(0x0000FFFF0000FFFF)
        numbers[i] = float(i32(digits * u64(42949672960001) >> u64(32)))


@inline
def _power_of_ten(places: int) -> float:
    """Up to 23, as POWERS has it. A vector multiplies faster than it looks up."""
    low = (10.0 if places & 1 else 1.0) * (1e2 if places & 2 else 1.0) * (1e4 if places & 4 else 1.0)
    return low * (1e16 if places & 16 else 1e8 if places & 8 else 1.0)


@inline
def _join_words(scratch: I64x2, words: int, count: int, results: F64) -> None:
    """From the first digits on. The last word's row of FOUND becomes that of the whole cell."""
    numbers, found = scratch[words - 1].view(np.float64), scratch[FOUND + words - 1]
    for i in range(count):
        results[i] = numbers[i]
    for word in range(words - 2, -1, -1):
        numbers, own = scratch[word].view(np.float64), scratch[FOUND + word]
        for i in range(count):
            results[i] = results[i] * (1e7 if own[i] else 1e8) + numbers[i]
            found[i] += own[i]


@inline
def _finish(scratch: I64x2, found: I64, count: int, results: F64) -> int:
    """Returns how many cells are left over as NaN, apart from empty ones."""
    for i in range(count):
        results[i] /= _power_of_ten(found[i])
    left = 0
    for i in range(count):
        length, opening, marks = scratch[LENGTH, i], scratch[OPENING, i], found[i] >> 8
        negative = opening & 0xFF == MINUS
        has_leading_zero = ((opening >> 8 if negative else opening) & 0xFF == ZERO) & (length > 1)
        may_be_code = (scratch[STYLE, i] & SURVEY != 0) & (marks == 0) & (has_leading_zero | (length > SURVEYED_DIGITS))
        plain = (marks <= 1) & (length > marks) & (length <= 24) & (scratch[STOP, i] >= 24) & ~may_be_code
        results[i] = (-results[i] if negative else results[i]) if plain else np.nan
        left += ~plain & (scratch[STOP, i] > scratch[START, i])
    return left


@inline
def _convert(data: U8, scratch: I64x2, count: int, results: F64) -> int:
    """In many short loops: the processor overlaps the turns of those, but not of one long chain of steps."""
    starts, stops, openings = scratch[START], scratch[STOP], scratch[OPENING]
    for i in range(count):
        prefetch(data, starts[i] + TEXT_AHEAD)
        openings[i] = load_word(data, starts[i])
    longest = 0
    for i in range(count):
        length = stops[i] - starts[i] - (openings[i] & 0xFF == MINUS)
        scratch[LENGTH, i] = length
        longest = max(longest, length)
    words = 1 if longest <= 8 else 2 if longest <= 16 else 3
    for word in range(words):
        own = scratch[word]
        for i in range(count):
            own[i] = load_word(data, max(stops[i], 24) - 8 * word - 8)
        _clean_words(scratch, word, count)
        _join_digits(own, count)
    _join_words(scratch, words, count, results)
    return _finish(scratch, scratch[FOUND + words - 1], count, results)


@inline
def _stage(bounds: I32, columns: I32, starts: I64, stops: I64, at: int) -> None:
    """Some cells of one row. Going along rows is twice as fast as going down columns."""
    for j in range(columns.size):
        prefetch(bounds, columns[j] + BATCH)
        start, end = bounds[columns[j]], bounds[columns[j] + 1]
        starts[at + j] = start
        stops[at + j] = end - 1


@inline
def _transpose(results: F64, height: int, width: int, values: F64, corner: int, rows: int) -> None:
    whole = height - height % LEAST_HEIGHT
    for top in range(0, whole, LEAST_HEIGHT):
        for j in range(width):
            prefetch(values, corner + j * rows + top + 2 * LEAST_HEIGHT)
            for row in range(LEAST_HEIGHT):
                values[corner + j * rows + top + row] = results[(top + row) * width + j]
    for row in range(whole, height):
        for j in range(width):
            values[corner + j * rows + row] = results[row * width + j]


@kernel
def _parse(cells: Cells, columns: I32, styles: U8, scratch: I64x2, results: F64, values: F64, rest: I32) -> int:
    """A batch is a few neighbouring columns of a few rows."""
    rows, left = len(cells.bounds), 0
    down = max(BATCH // max(columns.size, 1) // LEAST_HEIGHT, 1) * LEAST_HEIGHT
    across = BATCH // down
    for top in range(0, rows, down):
        height = min(down, rows - top)
        for first in range(0, columns.size, across):
            width = min(across, columns.size - first)
            for row in range(height):
                _stage(
                    cells.bounds[top + row], columns[first : first + width], scratch[START], scratch[STOP], row * width
                )
                for j in range(width):
                    scratch[STYLE, row * width + j] = styles[first + j]
            any_left = _convert(cells.data, scratch, width * height, results)
            _transpose(results, height, width, values, first * rows + top, rows)
            for i in range(width * height if any_left else 0):
                if results[i] != results[i] and scratch[STOP, i] > scratch[START, i]:
                    rest[left] = (first + i % width) * rows + top + i // width
                    left += 1
    return left


def parse_decimals(cells: Cells, columns: I32, styles: U8, values: F64) -> I32:
    """Fill `values`, a flat [columns, rows], and return the places of the filled cells that are no plain decimals."""
    rest = np.empty(len(values), np.int32)
    scratch = np.empty((SCRATCH_ROWS, BATCH + 8), np.int64)
    return rest[: _parse(cells, columns, styles, scratch, np.empty(BATCH), values, rest)]
