"""Histograms of packed gradients.

A row's gradient and hessian are integers in the two halves of one word, so a cell costs one add and
sums do not depend on their order. Histograms are stored as running sums over each column's own bins:
subtraction works on those too, and the split search needs no pass of its own to make them.
"""

from snugfit.trainers.base.arrays import BINS, I32, I64, U8, i32, i64, u32
from snugfit.trainers.base.jit import apart, helper, inline
from snugfit.trainers.base.jit.primitives import load_word, move_running_sums, prefetch, prefetch_far
from snugfit.trainers.tree.tiles import QUAD, TILE, Matrix

STRIDE = BINS + 8  # keeps equal bins of different columns out of one cache set
LOOKAHEAD = 80  # rows; row lists are this much longer than their content
NEAR_AHEAD = 10  # rows; by then they are in the second cache


@inline
def gradient_of(pair: int) -> int:
    return i32(pair >> 32)


@inline
def hessian_of(pair: int) -> int:
    return i32(pair)


@inline
def _add_rows(tile: U8, rows: I32, pairs: I64, gathered: bool, start: int, stop: int, quads: int, counts: I64) -> None:
    """Each row's codes are loaded a turn early. Many hosts let no load pass a store whose address is not yet known."""
    row = i64(rows[start])
    next_row = i64(rows[start + 1])
    next_low, next_high = i64(load_word(tile, row * TILE)), i64(load_word(tile, row * TILE + 8))
    for k in range(start, stop):
        ahead = i64(rows[k + LOOKAHEAD])
        prefetch_far(tile, ahead * TILE)
        prefetch(tile, i64(rows[k + NEAR_AHEAD]) * TILE)
        if not gathered:
            prefetch(pairs, ahead)
        pair = pairs[k if gathered else i64(rows[k])]
        low, high = next_low, next_high
        next_low, next_high = i64(load_word(tile, next_row * TILE)), i64(load_word(tile, next_row * TILE + 8))
        next_row = i64(rows[k + 2])
        for quad in range(TILE // QUAD):
            if quads >> quad & 1:
                word = (low if quad < 2 else high) >> 32 * (quad & 1)
                for byte in range(QUAD):
                    counts[(QUAD * quad + byte) * STRIDE + (word >> 8 * byte & 255)] += pair


@apart
def accumulate(tile: U8, rows: I32, pairs: I64, gathered: bool, start: int, stop: int, quads: int, counts: I64) -> None:
    """Add rows to `counts`, for the quads that have their bit set. The usual cases get loops without branches.

    `pairs` are in the order of `rows` if they are `gathered`, and else those of all rows.
    """
    if gathered and quads == 0b1111:
        _add_rows(tile, rows, pairs, True, start, stop, 0b1111, counts)
    elif gathered:
        _add_rows(tile, rows, pairs, True, start, stop, quads, counts)
    elif quads == 0b1111:
        _add_rows(tile, rows, pairs, False, start, stop, 0b1111, counts)
    elif quads == 0b111:
        _add_rows(tile, rows, pairs, False, start, stop, 0b111, counts)
    elif quads == 0b11:
        _add_rows(tile, rows, pairs, False, start, stop, 0b11, counts)
    else:
        _add_rows(tile, rows, pairs, False, start, stop, quads, counts)


@helper
def _drain_shared(counts: I64, at: int, matrix: Matrix, first: int, last: int, sums: I64, histogram: I64) -> None:
    """For the columns of one byte. Each turn reads off the highest digit, and then sums over it."""
    values = 1
    for column in range(first, last):
        values *= matrix.bins[column] - matrix.lowest[column]
    move_running_sums(counts, at, sums, 0, (values + 7) // 8)
    for column in range(first, last):
        digits = matrix.bins[column] - matrix.lowest[column]
        values = i64(u32(values) // u32(digits))  # several times as fast as a signed division
        histogram[matrix.offsets[column]] = 0
        offset = matrix.offsets[column] + matrix.lowest[column]
        for digit in range(digits):
            histogram[offset + digit] = sums[(digit + 1) * values - 1]
        earlier = 0  # what the running sums of the higher digits carry from the lower ones
        for digit in range(digits - 1):
            earlier += histogram[offset + digit]
        if column + 1 < last:
            for rest in range(values):
                total = -earlier
                for digit in range(digits):
                    total += sums[digit * values + rest]
                sums[rest] = total


@helper
def drain(counts: I64, matrix: Matrix, tile: int, quads: int, sums: I64, histogram: I64) -> None:
    """Move a tile's counts into `histogram` as running sums, and leave them zero. `sums` is scratch."""
    for byte in range(TILE):
        if not quads >> (byte // QUAD) & 1:
            continue
        first = matrix.starts[tile * TILE + byte]
        last = matrix.starts[tile * TILE + byte + 1]
        if first == last:
            counts[byte * STRIDE] = 0
        elif first + 1 == last:
            move_running_sums(counts, byte * STRIDE, histogram, matrix.offsets[first], (matrix.bins[first] + 7) // 8)
        else:
            _drain_shared(counts, byte * STRIDE, matrix, first, last, sums, histogram)
