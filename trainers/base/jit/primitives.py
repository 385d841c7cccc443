"""Single machine instructions, written here as plain Python. `intrinsics` holds what really runs."""

import ctypes
import time

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, I64, LANES, U8, Array
from snugfit.trainers.base.jit.marks import helper
from snugfit.trainers.base.jit.target import processor

BLOCK_ROWS = 6  # of a matrix product: 6 x 4 vectors of sums leave 8 of 32 registers for the factors
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)


@helper
def prefetch(array: Array, index: int) -> None:
    """Hint that array[index] is needed soon. The index may be out of range."""


@helper
def prefetch_far(array: Array, index: int) -> None:
    """The same into the second cache, which can wait for many more lines at once."""


def _as_word(flags: Array) -> int:
    return int(np.packbits(flags, bitorder="little").view(np.int64)[0])


def _as_flags(words: Array) -> Array:
    return np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)


@helper
def equal_mask(data: U8, at: int, byte: int) -> int:
    """A bit for each of 64 bytes that equals `byte`."""
    return _as_word(data[at : at + LANES] == byte)


@helper
def above_mask(data: U8, at: int, shift: int, cut: int) -> int:
    """A bit for each of 64 bytes that, less `shift` and wrapped to a byte, passes `cut`."""
    return _as_word(data[at : at + LANES] - np.uint8(shift) > cut)


@helper
def member_mask(data: U8, at: int, members: I64, start: int) -> int:
    """A bit for each of 64 bytes whose own bit is set in the four words of `members` from `start` on."""
    return _as_word(_as_flags(members[start : start + 4])[data[at : at + LANES]])


@helper
def fill_masked(data: U8, at: int, mask: int, byte: int) -> None:
    """Of 64 bytes, set those that have a bit in `mask`."""
    data[at : at + LANES][_as_flags(np.array([mask], np.int64))] = byte


@helper
def list_bits(word: int, first: int, places: I32, at: int) -> None:
    """Write the place of each set bit, counted from `first`. What follows them, up to 64 items in all, is spoilt."""
    found = np.flatnonzero(_as_flags(np.array([word], np.int64)))
    places[at : at + len(found)] = first + found


@helper
def count_bits(word: int) -> int:
    return (int(word) % 2**64).bit_count()


@helper
def move_running_sums(counts: I64, at: int, sums: I64, to: int, eights: int) -> None:
    """Write the running sums of 8 * `eights` counts, and leave those zero."""
    sums[to : to + 8 * eights] = np.cumsum(counts[at : at + 8 * eights])
    counts[at : at + 8 * eights] = 0


@helper
def trailing_zeros(word: int) -> int:
    return (word & -word).bit_length() - 1 if word else 64


@helper
def load_word(data: U8, at: int) -> int:
    """Eight bytes as one little-endian unsigned number."""
    return int(data[at : at + 8].view("<u8")[0])


@helper
def float_bits(value: float) -> int:
    """Positive floats order as their bits do, and a search for the largest integer vectorises."""
    return int(np.float32(value).view(np.int32))


@helper
def bits_float(bits: int) -> float:
    return float(np.int32(bits).view(np.float32))


@helper
def move_rows(leaves: U8, codes: U8, at: int, leaf: int, shift: int, cut: int, new_leaf: int) -> None:
    """Of 64 rows, those at `leaf` whose code, less `shift` and wrapped to a byte, passes `cut` go to `new_leaf`."""
    span = slice(at, at + LANES)
    leaves[span][(leaves[span] == leaf) & (codes[span] - np.uint8(shift) > cut)] = new_leaf


@helper
def add_scaled8(total: F32, at: int, addend: F32, start: int, factor: float) -> None:
    total[at : at + 8] += np.float32(factor) * addend[start : start + 8]


@helper
def count_below16(values: F32, at: int, limit: float) -> int:
    return int(np.count_nonzero(values[at : at + 16] < np.float32(limit)))


@helper
def multiply_16(
    a: F32, at: int, down: int, across: int, b: F32, start: int, c: F32, to: int, width: int, depth: int
) -> None:
    """A block of 6 x 16 of c = a @ b, held in registers. Rows of b and c are `width` apart; a has any strides."""
    _multiply(a, at, down, across, b, start, c, to, width, depth, 16)


@helper
def multiply_64(
    a: F32, at: int, down: int, across: int, b: F32, start: int, c: F32, to: int, width: int, depth: int
) -> None:
    """The same for 6 x 64, which takes registers of 512 bits."""
    _multiply(a, at, down, across, b, start, c, to, width, depth, 64)


@helper
def multiply_pairs_64(
    a: F32, at: int, down: int, across: int, b: F32, start: int, c: F32, to: int, width: int, depth: int
) -> None:
    """The same where each item of a and b holds two bfloat16 numbers. Like halves are multiplied, and all is summed."""
    upper_a, upper_b = ((side.view(np.uint32) >> 16 << 16).view(np.float32) for side in (a, b))
    lower_a, lower_b = ((side.view(np.uint32) << 16).view(np.float32) for side in (a, b))
    block = to + np.arange(BLOCK_ROWS)[:, None] * width + np.arange(64)
    multiply_64(upper_a, at, down, across, upper_b, start, c, to, width, depth)
    upper = c[block]
    multiply_64(lower_a, at, down, across, lower_b, start, c, to, width, depth)
    c[block] += upper


def _multiply(
    a: F32, at: int, down: int, across: int, b: F32, start: int, c: F32, to: int, width: int, depth: int, count: int
) -> None:
    rows = np.arange(BLOCK_ROWS)[:, None]
    steps = np.arange(depth)
    columns = np.arange(count)
    c[to + rows * width + columns] = a[at + rows * down + steps * across] @ b[start + steps[:, None] * width + columns]


@helper
def has_wide_registers() -> bool:
    return "+avx512f" in processor().features


@helper
def has_pair_products() -> bool:
    """Whether `multiply_pairs_64` is one instruction a step. Intel's is left out, as it gains little on floats."""
    return "+avx512bf16" in processor().features and processor().name.startswith("znver")


@helper
def atomic_add(words: I64, at: int, amount: int) -> int:
    """Returns the value before the addition."""
    words[at] += amount
    return int(words[at]) - amount


@helper
def atomic_load(words: I64, at: int) -> int:
    return int(words[at])


@helper
def yield_core() -> None:
    time.sleep(0)


@helper
def call_back(address: int, argument: int) -> None:
    """Call a Python function that `CALLBACK` wraps."""
    CALLBACK(int(address))(argument)
