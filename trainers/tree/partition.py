"""Divides the rows of a deep tree's node between its children."""

from snugfit.trainers.base.arrays import U8, I32x2, I64x2, i64
from snugfit.trainers.base.jit import helper
from snugfit.trainers.base.jit.primitives import prefetch

LOOKAHEAD = 32  # rows; row lists are this much longer than their content


@helper
def partition(
    codes: U8, goes_right: U8, start: int, stop: int, both_rows: I32x2, both_pairs: I64x2, buffer: int
) -> int:
    """Copy rows from one buffer to the other without a branch: left from the front, right from the back.

    Each side stays in rising or falling order, and the pairs move along so that they are read in order.
    Returns where the right side starts.
    """
    rows, new_rows = both_rows[buffer], both_rows[1 - buffer]
    pairs, new_pairs = both_pairs[buffer], both_pairs[1 - buffer]
    left, right = start, stop - 1
    for k in range(start, stop):
        prefetch(codes, rows[k + LOOKAHEAD])
        row = rows[k]
        side = i64(goes_right[codes[row]])
        place = left + ((right - left) & -side)
        new_rows[place], new_pairs[place] = row, pairs[k]
        left, right = left + 1 - side, right - side
    return left
