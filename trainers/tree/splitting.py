"""The best split of one column, from its running sums."""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import BINS, I32, I64, f32, i32
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.base.jit.primitives import bits_float, float_bits
from snugfit.trainers.tree.histogram import gradient_of, hessian_of

# A candidate split is a record of words. LEFT is the packed sum of its left side, and RULE is one of the three below.
# SET starts the words that have a bit for each code that goes right.
GAIN, COLUMN, CUT, RULE, LEFT, SET = range(6)
SET_WORDS = BINS // 64
RECORD = 16  # words, so that threads' records share no cache line
VECTOR = 16  # cuts that are tried at once
MISSING_LEFT, MISSING_RIGHT, IN_SET = range(3)


class Limits(NamedTuple):
    """Penalties, in the units of the packed integers."""

    l1: float
    l2: float
    min_hessian: float


@inline
def merit(pair: int, l1: float, l2: float) -> float:
    gradient = max(abs(f32(gradient_of(pair))) - l1, f32(0))
    return gradient * gradient / (f32(hessian_of(pair)) + l2)


@inline
def _try_cuts(
    sums: I64, offset: int, low: int, high: int, missing: int, total: int, limits: Limits, shrink: bool, merits: I32
) -> int:
    """Both sides' merit at each cut, as ordered bits, or 0 if a side is too small. Returns the highest.

    `missing` is taken off the left side. Halves of words are read as such, which fills each vector with 16 cuts.
    """
    halves = sums[offset:].view(np.int32)
    top = i32(0)
    whole_vectors = (high - low + VECTOR - 1) & -VECTOR  # a few cuts left over would take longer than all the rest
    for b in range(low, low + whole_vectors):
        hessian, gradient = halves[2 * b], halves[2 * b + 1]
        left_h = f32(i32(hessian - hessian_of(missing)))
        left_g = f32(i32(gradient - gradient_of(missing)))
        right_h = f32(i32(hessian_of(total + missing) - hessian))
        right_g = f32(i32(gradient_of(total + missing) - gradient))
        if shrink:
            left_g = max(abs(left_g) - limits.l1, f32(0))
            right_g = max(abs(right_g) - limits.l1, f32(0))
        allowed = (min(left_h, right_h) >= limits.min_hessian) & (i32(b) < i32(high))
        left_h += limits.l2
        right_h += limits.l2
        both = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        merits[b] = float_bits(both) if allowed else i32(0)
        top = max(top, merits[b])
    return top


@inline
def _rise(left: int, total: int, l2: float) -> float:
    """Above 0 if the right side's value is above the left side's."""
    right = total - left
    left_h, right_h = f32(hessian_of(left)) + l2, f32(hessian_of(right)) + l2
    return f32(gradient_of(left)) * right_h - f32(gradient_of(right)) * left_h


@helper
def scan(
    sums: I64, offset: int, low: int, high: int, total: int, limits: Limits, direction: int, merits: I32, best: I64
) -> bool:
    """Try the cuts from `low` to `high` with missing values on either side. True if one beats `best`.

    With a `direction` of 1 only cuts count at which the value rises, and with -1 those at which it falls.
    """
    parent, improved = merit(total, limits.l1, limits.l2), False
    for rule in range(2 if sums[offset] else 1):
        missing = sums[offset] * rule
        if limits.l1 > 0:
            top = _try_cuts(sums, offset, low, high, missing, total, limits, True, merits)
        else:
            top = _try_cuts(sums, offset, low, high, missing, total, limits, False, merits)
        if direction:  # a pass of its own, which costs other columns nothing
            top = i32(0)
            for b in range(low, high):
                if b and direction * _rise(sums[offset + b] - missing, total, limits.l2) < 0:
                    merits[b] = 0
                top = max(top, merits[b])
        gain = float_bits(bits_float(top) - parent * f32(1.000001))  # rounding alone is no gain
        if gain > best[GAIN]:
            first = low
            while merits[first] != top:
                first += 1
            last = first
            while last + 1 < high and sums[offset + last + 1] == sums[offset + first]:
                last += 1
            best[GAIN], best[CUT], best[RULE] = gain, (first + last) // 2, rule  # midway across empty bins
            best[LEFT], improved = sums[offset + first] - missing, True
    return improved


@helper
def cut_at_share(sums: I64, offset: int, bins: int, share: float) -> int:
    """A cut that leaves about `share` of the hessian on the left, and something on the right."""
    total = hessian_of(sums[offset + bins - 1])
    low, high = 0, bins - 1
    while low < high:
        middle = (low + high) // 2
        if hessian_of(sums[offset + middle]) <= share * total:
            low = middle + 1
        else:
            high = middle
    return max(low - 1, 0) if hessian_of(sums[offset + low]) == total else low


@helper
def order_categories(sums: I64, offset: int, bins: int, smoothing: float, keys: I32, ranks: I32, ordered: I64) -> int:
    """Running sums with categories in the order of their mean gradient. Returns how many there are.

    Categories with less hessian than `smoothing` share rank 0, where a number's missing values are.
    """
    count, before = 0, 0
    ordered[0] = 0
    for b in range(bins):
        pair, before = sums[offset + b] - before, sums[offset + b]
        ranks[b] = 0
        if hessian_of(pair) < smoothing:
            ordered[0] += pair
        else:
            bits = float_bits(f32(gradient_of(pair)) / (f32(hessian_of(pair)) + f32(smoothing)))
            keys[count] = (bits ^ (bits >> 31 & 0x7FFFFFFF)) & -BINS | b  # ordered, and unique
            count += 1
    whole_vectors = (count + VECTOR - 1) & -VECTOR
    for i in range(count, whole_vectors):
        keys[i] = 0x7FFFFFFF
    for i in range(count):  # counting smaller keys vectorises, and beats sorting at this size
        rank, key = i32(1), keys[i]
        for j in range(whole_vectors):
            rank = i32(rank + i32(keys[j] < key))
        b = key & (BINS - 1)
        ranks[b], ordered[rank] = rank, sums[offset + b] - (sums[offset + b - 1] if b else 0)
    for rank in range(count):
        ordered[rank + 1] += ordered[rank]
    return count + 1


@helper
def ranks_to_set(ranks: I32, bins: int, best: I64) -> None:
    """Turn a cut between ranks into the set of codes that go right."""
    for word in range(SET_WORDS):
        best[SET + word] = 0
    for code in range(BINS):
        rank = ranks[code] if code < bins else 0
        if rank > best[CUT] or (rank == 0 and best[RULE] == MISSING_RIGHT):
            best[SET + (code >> 6)] |= 1 << (code & 63)
    best[RULE] = IN_SET
