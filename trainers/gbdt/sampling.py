"""Chooses the rows and columns of one tree, and packs its gradients into integers.

Rows are handled in chunks of a fixed size, and the chunks' sums are added in order, so the result does
not depend on how many threads share them.
"""

import numpy as np

from snugfit.trainers.base.arrays import F32, I64, LANES, U8, F64x2, f32, i32, i64
from snugfit.trainers.base.draws import uniform
from snugfit.trainers.base.jit import helper
from snugfit.trainers.base.jit.primitives import count_bits, equal_mask
from snugfit.trainers.tree.team import Own
from snugfit.trainers.tree.tiles import QUAD, TILE, Matrix

CHUNK = 512
LOSS, SIZE, KEPT_SIZE, KEPT_HESSIAN = range(4)  # the sums kept for each chunk
SIZE_FLOOR = 0.25  # added to each gradient's size, as a share of the mean: well-fitted rows keep a chance


@helper
def chunk_total(sums: F64x2, which: int, first: int, last: int) -> float:
    total = 0.0
    for chunk in range(first, last):
        total += sums[which, chunk]
    return total


@helper
def measure(gradient: F32, hessian: F32, start: int, stop: int) -> tuple[float, float]:
    size, mass = f32(0), f32(0)
    for i in range(start, stop):
        size += abs(gradient[i])
        mass += hessian[i]
    return size, mass


@helper
def thin(gradient: F32, hessian: F32, start: int, stop: int, slope: float, base: float, seed: int) -> None:
    """Keep a row with chance base + slope * |gradient|, and weight it back. A dropped row gets hessian 0."""
    reweight = slope > 0  # a uniform sample stays light, which regularises as users of other tools expect
    for i in range(start, stop):
        chance = min(f32(1), base + slope * abs(gradient[i]))
        factor = (f32(1) / chance if reweight else f32(1)) if uniform(seed, i) < chance else f32(0)
        gradient[i] *= factor
        hessian[i] *= factor


@helper
def pack(gradient: F32, hessian: F32, start: int, scales: tuple[float, float], seed: int, pairs: I64) -> int:
    """Pack a chunk's rows, rounded at random so that sums are unbiased. Returns their sum."""
    total = 0
    for i in range(start, start + CHUNK):
        draw = uniform(seed, i) * f32(0.999)  # short of 1, so that a whole number is never rounded up
        first = i32(np.floor(gradient[i] * scales[0] + draw)) if hessian[i] > 0 else i32(0)
        pairs[i] = (i64(first) << 32) + i64(i32(hessian[i] * scales[1] + draw))
        total += pairs[i]
    return total


@helper
def mark_sampled(hessian: F32, start: int, flags: U8, sampled: I64) -> int:
    """Set the bits of a chunk's kept rows, and count them. `flags` is scratch, with a byte for each row."""
    for i in range(start, start + CHUNK):
        flags[i] = hessian[i] > 0
    count = 0
    for word in range(start // LANES, (start + CHUNK) // LANES):
        sampled[word] = equal_mask(flags, word * LANES, 1)
        count += count_bits(sampled[word])
    return count


@helper
def choose_columns(matrix: Matrix, share: float, seed: int, own: Own) -> None:
    """Columns are shuffled on loading, so wide data can drop whole quads or tiles, which saves their time too."""
    tiles = len(matrix.tiles)
    run_bytes = TILE if tiles >= 16 else QUAD if tiles >= 4 else 0
    runs = len(matrix.codes)
    if run_bytes:
        runs = 0
        while runs * run_bytes < tiles * TILE and matrix.starts[runs * run_bytes] < len(matrix.codes):
            runs += 1
    wanted = max(1, int(share * runs + 0.5))
    for run in range(runs):
        chosen = uniform(seed, run) * (runs - run) < wanted
        wanted -= chosen
        first, last = run, run + 1
        if run_bytes:
            first, last = i64(matrix.starts[run * run_bytes]), i64(matrix.starts[(run + 1) * run_bytes])
        for column in range(first, last):
            own.active[column] = chosen
    for tile in range(tiles):
        own.quads[tile] = 0
        for quad in range(TILE // QUAD):
            byte = tile * TILE + quad * QUAD
            for column in range(matrix.starts[byte], matrix.starts[byte + QUAD]):
                own.quads[tile] |= own.active[column] << quad
