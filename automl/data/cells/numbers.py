"""Numbers as people write them. Up to 15 digits the result is exact; beyond, within three units in the last place."""

import numpy as np

from snugfit.automl.data.cells.booleans import parse_truth
from snugfit.automl.data.cells.decimals import (
    BOOLEANS,
    COMMA,
    ELAPSED,
    FRACTIONS,
    POINTS,
    POWERS,
    SURVEY,
    parse_decimals,
)
from snugfit.automl.data.cells.durations import parse_elapsed
from snugfit.automl.data.cells.strings import (
    FOR_NUMBERS,
    QUOTE,
    Cells,
    bare,
    cell_text,
    folded_word,
    is_missing,
    packed,
    trim,
)
from snugfit.trainers.base.arrays import F64, I32, U8, Array, F64x2, i64, indices, u64
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.base.jit.primitives import load_word

# What a cell is when it is no number: a NaN of its own.
WORD, CODE, GROUPED = (0x7FF8000000000000 + payload for payload in (1, 2, 3))
_MARKS = np.array([WORD, CODE, GROUPED], np.int64).view(np.float64)
NO_NUMBER = _MARKS[0]  # the value that is marked WORD
_INFINITIES = packed("inf", "\u221e")
_INFINITY = packed("infinity")[0]


def marked(values: Array, mark: int) -> Array:
    return np.asarray(values.view(np.int64) == mark)


@inline
def _is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@helper
def _symbol_width(data: U8, at: int, stop: int) -> int:
    """The bytes of a currency sign or percent sign at `at`, or 0."""
    if at < stop and (data[at] == 36 or data[at] == 37):
        return 1
    if at + 1 < stop and data[at] == 0xC2 and 0xA2 <= data[at + 1] <= 0xA5:
        return 2
    return 3 if at + 2 < stop and data[at] == 0xE2 and data[at + 1] == 0x82 and data[at + 2] >= 0xA0 else 0


@helper
def _group_width(data: U8, at: int, stop: int, decimal: int) -> int:
    """The bytes of a thousands separator at `at` that has three digits after it, or 0."""
    byte, width = data[at], 0
    if byte == 90 - decimal or byte == 32 or byte == 39:  # the other of point and comma
        width = 1
    elif byte == 0xC2 and data[at + 1] == 0xA0:
        width = 2
    elif byte == 0xE2 and data[at + 1] == 0x80 and (data[at + 2] == 0xAF or data[at + 2] == 0x99):
        width = 3
    digits = 0
    while at + width + digits < stop and _is_digit(data[at + width + digits]):
        digits += 1
    lakh = digits == 2 and byte == 44 and at + 3 < stop and data[at + 3] == 44  # 1,00,000
    return width if digits == 3 or lakh else 0


@helper
def _undress(data: U8, start: int, stop: int) -> tuple[int, int, float]:
    """Take off the sign, currency and percent signs, and an accountant's brackets."""
    sign, signed = 1.0, False
    if data[start] == 40 and data[stop - 1] == 41:
        start, stop, sign, signed = start + 1, stop - 1, -1.0, True
    for _ in range(3):
        start, stop = trim(data, start, stop)
        minus = 3 if data[start] == 0xE2 and data[start + 1] == 0x88 and data[start + 2] == 0x92 else data[start] == 45
        if start < stop and not signed and (minus or data[start] == 43):
            start, sign, signed = start + max(minus, 1), -1.0 if minus else 1.0, True
        else:
            start += _symbol_width(data, start, stop)
    if not signed and stop - start > 1 and data[stop - 1] == 45:  # as some ledgers write it
        stop, sign = stop - 1, -1.0
    for width in range(1, 4):
        if stop - width > start and _symbol_width(data, stop - width, stop) == width:
            stop -= width
            break
    start, stop = trim(data, start, stop)
    return start, stop, sign


@helper
def _parse_any(cells: Cells, start: int, stop: int, style: int) -> float:
    data, decimal = cells.data, 44 if style & COMMA else 46
    start, stop = bare(cells, start, stop)
    if is_missing(data, start, stop, FOR_NUMBERS):
        return np.nan
    if style & BOOLEANS and parse_truth(data, start, stop) >= 0:
        return float(parse_truth(data, start, stop))
    if style & ELAPSED:
        seconds = parse_elapsed(data, start, stop)
        if seconds == seconds:
            return seconds
    percent = data[start] == 37 or data[stop - 1 - (data[stop - 1] == 41 and stop - start > 1)] == 37
    if percent and style & SURVEY and style & POINTS:
        return float(_MARKS[0])
    scale = -2 if percent and style & FRACTIONS else 0
    start, stop, sign = _undress(data, start, stop)
    mantissa, digits, at, fraction, grouped = 0.0, 0, start, False, False
    while at < stop:
        if _is_digit(data[at]):
            if mantissa < 1e18:
                mantissa, scale = mantissa * 10 + (data[at] - 48), scale - fraction
            else:
                scale += not fraction
            digits, at = digits + 1, at + 1
        elif data[at] == decimal and not fraction:
            fraction, at = True, at + 1
        elif (
            not fraction
            and mantissa
            and data[start] != 48
            and (grouped or digits <= 3)
            and _group_width(data, at, stop, decimal)
        ):
            grouped, at = True, at + _group_width(data, at, stop, decimal)
        else:
            break
    if not digits:
        word = folded_word(data, start, stop)
        spelled_out = stop - start == 8 and load_word(data, start) | u64(0x2020202020202020) == u64(_INFINITY)
        return sign * np.inf if word == _INFINITIES[0] or word == _INFINITIES[1] or spelled_out else _MARKS[0]
    if at + 1 < stop and data[at] | 32 == 101:
        downward, exponent, fraction = data[at + 1] == 45, 0, True
        at += 1 + ((downward or data[at + 1] == 43) and at + 2 < stop)
        while at < stop and _is_digit(data[at]):
            exponent, at = min(exponent * 10 + data[at] - 48, 9999), at + 1
        scale += -exponent if downward else exponent
    if at < stop:
        return float(_MARKS[0])
    if style & SURVEY and not fraction and (grouped or digits > 15 or (digits > 1 and data[start] == 48)):
        return float(_MARKS[2 if grouped else 1])
    power = float(POWERS[min(abs(scale), 308)])
    beyond = float(POWERS[min(max(abs(scale) - 308, 0), 308)])
    if scale >= 0:
        return sign * mantissa * power * min(beyond, 10.0) if mantissa else 0.0
    return sign * (mantissa / power) * (1 / beyond)


@kernel
def _parse_rest(cells: Cells, columns: I32, styles: U8, places: I32, values: F64x2) -> None:
    for place in places:
        j, row = place // values.shape[1], place % values.shape[1]
        start, stop = i64(cells.bounds[row, columns[j]]), i64(cells.bounds[row, columns[j] + 1]) - 1
        values[j, row] = np.nan if stop <= start else _parse_any(cells, start, stop, i64(styles[j]))


def parse_numbers(cells: Cells, columns: I32, styles: U8) -> F64x2:
    """[columns, rows]. Missing is NaN, and anything else that is no number is marked WORD."""
    values = np.empty((len(columns), len(cells.bounds)))
    if len(rest := parse_decimals(cells, columns, styles, values.reshape(-1))):
        _parse_rest(cells, columns, styles, rest, values)
        if len(words := rest[marked(values.reshape(-1)[rest], WORD)]):
            _parse_full_width(cells, columns, styles, words, values)
    return values


def _parse_full_width(cells: Cells, columns: I32, styles: U8, words: I32, values: F64x2) -> None:
    """East Asian keyboards type digits of their own. A word that ends in one is tried again in plain form."""
    js, rows = np.divmod(words, values.shape[1])
    bounds = np.column_stack([cells.bounds[rows, columns[js]], cells.bounds[rows, columns[js] + 1]])
    ends_in_quote = cells.data[np.maximum(bounds[:, 1] - 2, 0)] == QUOTE
    last = np.maximum(bounds[:, 1] - 4 - ends_in_quote, 0)  # where a last letter of three bytes would start
    wide = (cells.data[last] == 0xEF) & (cells.data[last + 1] == 0xBC) & (cells.data[last + 2] >> 4 == 9)
    for j in np.unique(js[wide]).tolist():
        own = wide & (js == j)
        plain = cell_text(cells._replace(bounds=bounds[own]), 0).cells()
        found = np.empty((1, np.count_nonzero(own)))
        _parse_rest(plain, indices([0]), styles[j : j + 1], np.arange(found.size, dtype=np.int32), found)
        values[j, rows[own]] = found[0]


def parse_column(cells: Cells, style: int) -> F64:
    return np.asarray(parse_numbers(cells, np.zeros(1, np.int32), np.full(1, style, np.uint8))[0])
