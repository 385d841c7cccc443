"""How the resident codes are laid out for histograms.

A row's codes lie side by side in tiles of TILE bytes. Narrow columns share a byte, as the digits of one number, so
that one add counts them all. The columns of one byte are neighbours in the matrix, the highest digit first.
"""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import BINS, I32, U8, Array, U8x2, indices
from snugfit.trainers.base.jit import inline, kernel

TILE = 16  # bytes whose histograms stay in the first cache
QUAD = 4  # bytes of a tile that are counted or skipped together
TRANSPOSED_ROWS = 1024  # at a time, so that their part of the tile stays in the first cache
SPARE_CELLS = 16  # after the last column of a histogram: a scan reads whole vectors, and peers send a count there


class Matrix(NamedTuple):
    codes: U8x2  # [columns, rows]
    tiles: U8x2  # [tiles, training rows * TILE], and room for a row more, which is loaded but not counted
    starts: I32  # the first column of each byte of the tiles, and the end of the last
    lowest: I32  # by column: the code that its digit 0 stands for
    bins: I32
    offsets: I32  # where each column's bins start in a histogram
    categorical: U8
    directions: I32  # see Shape


def histogram_cells(bins: Array) -> Array:
    """Of each column, in whole cache lines."""
    return np.asarray(-(-bins // 8) * 8)


def share_bytes(digits: Array, most_values: int) -> list[list[int]]:
    """The columns of each byte, where column i takes digits[i] values. The widest is joined by the narrowest."""
    waiting = np.argsort(digits, kind="stable").tolist()
    sizes = digits.tolist()
    shared = []
    narrowest = 0
    while narrowest < len(waiting):
        columns = [waiting.pop()]
        values = sizes[columns[0]]
        while narrowest < len(waiting) and values * sizes[waiting[narrowest]] <= min(most_values, BINS):
            columns.append(waiting[narrowest])
            values *= sizes[waiting[narrowest]]
            narrowest += 1
        shared.append(columns)
    return sorted(shared)


def byte_starts(shared: list[list[int]]) -> I32:
    """Bytes without a column fill the last tile."""
    counts = [len(columns) for columns in shared] + [0] * (-len(shared) % TILE)
    return indices(np.cumsum([0, *counts]))


@inline
def columns_of(matrix: Matrix, tile: int) -> tuple[int, int]:
    return int(matrix.starts[tile * TILE]), int(matrix.starts[(tile + 1) * TILE])


@kernel
def build_tile(matrix: Matrix, tile: int, rows: int, values: U8) -> None:
    """`values` has room for TRANSPOSED_ROWS."""
    target = matrix.tiles[tile]
    for start in range(0, rows, TRANSPOSED_ROWS):
        count = min(TRANSPOSED_ROWS, rows - start)
        for byte in range(TILE):
            first = matrix.starts[tile * TILE + byte]
            last = matrix.starts[tile * TILE + byte + 1]
            for i in range(count):
                values[i] = 0
            for column in range(first, last):
                source = matrix.codes[column]
                lowest = matrix.lowest[column]
                base = matrix.bins[column] - lowest
                for i in range(count):
                    values[i] = values[i] * base + source[start + i] - lowest
            for i in range(count):
                target[(start + i) * TILE + byte] = values[i]
