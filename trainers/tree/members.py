"""Which rows a leaf holds: a bit for each training row, so that a split divides 64 rows in a few instructions.

Only the smaller child's rows are ever listed. Each function takes the words from `first` to `last`, which are
multiples of 8.
"""

from snugfit.trainers.base.arrays import I32, I64, LANES, U8, I64x2
from snugfit.trainers.base.jit import apart
from snugfit.trainers.base.jit.primitives import (
    above_mask,
    count_bits,
    fill_masked,
    list_bits,
    member_mask,
    prefetch,
    prefetch_far,
)
from snugfit.trainers.tree.histogram import LOOKAHEAD
from snugfit.trainers.tree.splitting import CUT, IN_SET, RULE, SET

CODES_AHEAD = 2048  # the processor fetches ahead only within a page
MARKED_WORDS = 256  # at a time, so that their rows' leaves stay in the first cache


@apart
def divide(codes: U8, split: I64, left: I64, right: I64, sampled: I64, first: int, last: int) -> int:
    """Move the rows that a split sends right out of `left`. Returns how many of them are sampled."""
    rule = split[RULE]
    cut = split[CUT]
    if rule == IN_SET:
        for word in range(first, last):
            prefetch(codes, word * LANES + CODES_AHEAD)
            right[word] = member_mask(codes, word * LANES, split, SET)
    else:
        for word in range(first, last):
            prefetch(codes, word * LANES + CODES_AHEAD)
            right[word] = above_mask(codes, word * LANES, rule, cut - rule)  # see find_leaves
    moved = 0
    for word in range(first, last):  # a loop of its own, which vectorises
        going = left[word] & right[word]
        left[word] ^= going
        right[word] = going
        moved += count_bits(going & sampled[word])
    return moved


@apart
def list_rows(members: I64, sampled: I64, first: int, last: int, rows: I32) -> int:
    """List a leaf's sampled rows in order, from the place of the first word's first row on. Returns their end."""
    end = first * LANES
    for word in range(first, last, 8):  # all eight are loaded before any is listed: see histogram._add_rows
        eight = (
            members[word] & sampled[word],
            members[word + 1] & sampled[word + 1],
            members[word + 2] & sampled[word + 2],
            members[word + 3] & sampled[word + 3],
            members[word + 4] & sampled[word + 4],
            members[word + 5] & sampled[word + 5],
            members[word + 6] & sampled[word + 6],
            members[word + 7] & sampled[word + 7],
        )
        for step, bits in enumerate(eight):
            list_bits(bits, (word + step) * LANES, rows, end)
            end += count_bits(bits)
    return end


@apart
def gather_pairs(pairs: I64, rows: I32, start: int, stop: int, gathered: I64) -> None:
    for k in range(start, stop):
        prefetch_far(pairs, rows[k + LOOKAHEAD])
        gathered[k] = pairs[rows[k]]


@apart
def mark_leaves(members: I64x2, count: int, first: int, last: int, leaves: U8) -> None:
    """Write each row's leaf."""
    for start in range(first, last, MARKED_WORDS):
        for leaf in range(count):
            own = members[leaf]
            for word in range(start, min(start + MARKED_WORDS, last)):
                fill_masked(leaves, word * LANES, own[word], leaf)
