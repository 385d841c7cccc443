"""Makes a grown tree rise or fall with its constrained columns.

Two leaves are ordered if a row can move from one to the other by a change in one constrained column alone. The
leaves' values are then moved as little as that order allows: an isotonic regression, weighted by their hessians.
Unlike bounds that are fixed while the tree grows, this leaves alone every leaf that breaks no order.
"""

from typing import NamedTuple

from snugfit.trainers.base.arrays import F32, I32, F32x2, I32x2, I64x2, f32
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.tree.histogram import hessian_of
from snugfit.trainers.tree.leaves import LEAF, TOTAL
from snugfit.trainers.tree.splitting import COLUMN, CUT, IN_SET, MISSING_RIGHT, RULE, SET, SET_WORDS

SWEEPS = 30  # of Hildreth's method, which is near the optimum long before
LOWER, UPPER, BY_COLUMN = range(3)  # the words of an ordered pair


class Order(NamedTuple):
    """Empty for a fit without constraints."""

    ordered: I32x2  # [leaves * (leaves - 1) / 2, 3]: pairs of leaves
    pressures: F32  # with which each pair is held in order
    reach: I64x2  # [leaves, SET_WORDS]: a bit for each code of one column that can reach the leaf


@inline
def _find_reach(history: I64x2, last: int, column: int, reach: I64x2) -> None:
    """As the tree was after its split `last`."""
    for word in range(SET_WORDS):
        reach[0, word] = -1
    for s in range(last + 1):
        split = history[s]
        for word in range(SET_WORDS):
            codes = reach[split[LEAF], word]
            reach[s + 1, word] = codes
            if split[COLUMN] == column:
                first = split[CUT] + 1 - 64 * word  # the first bit that goes right
                right = 0 if first >= 64 else -1 << max(first, 0)
                if split[RULE] == IN_SET:
                    right = split[SET + word]
                elif split[RULE] == MISSING_RIGHT and word == 0:
                    right |= 1
                reach[split[LEAF], word], reach[s + 1, word] = codes & ~right, codes & right


@inline
def _share_codes(reach: I64x2, leaf: int, other: int, first_code: int) -> bool:
    shared = (reach[leaf, 0] & reach[other, 0]) >> first_code
    for word in range(1, SET_WORDS):
        shared |= reach[leaf, word] & reach[other, word]
    return bool(shared != 0)


@inline
def _order_leaves(history: I64x2, leaves: int, directions: I32, order: Order) -> int:
    """Replay the splits. A child keeps its parent's place in a pair if a row can still pass between the two."""
    pairs, reach, count = order.ordered, order.reach, 0
    for s in range(leaves - 1):
        left, right, column = history[s, LEAF], s + 1, history[s, COLUMN]
        _find_reach(history, s, column, reach)
        for at in range(count - 1, -1, -1):
            side = LOWER if pairs[at, LOWER] == left else UPPER
            if pairs[at, side] != left:
                continue
            other, own_column = pairs[at, UPPER - side], pairs[at, BY_COLUMN] == column
            if _share_codes(reach, right, right if own_column else other, int(own_column)):
                pairs[count, side], pairs[count, UPPER - side] = right, other
                pairs[count, BY_COLUMN] = pairs[at, BY_COLUMN]
                count += 1
            if not _share_codes(reach, left, left if own_column else other, int(own_column)):
                count -= 1
                for word in range(3):
                    pairs[at, word] = pairs[count, word]
        # Code 0 is a missing value, which has no place in the order.
        if directions[column] and _share_codes(reach, left, left, 1) and _share_codes(reach, right, right, 1):
            side = LOWER if directions[column] > 0 else UPPER
            pairs[count, side], pairs[count, UPPER - side], pairs[count, BY_COLUMN] = left, right, column
            count += 1
    return count


@helper
def make_monotone(history: I64x2, leaves: I64x2, directions: I32, order: Order, values: F32x2) -> None:
    """`values` is [leaves, outputs]. `directions` has 1 for a column that they rise with, and -1 to fall."""
    count = _order_leaves(history, len(values), directions, order)
    pairs, pressures = order.ordered, order.pressures
    for k in range(values.shape[1]):
        for at in range(count):
            pressures[at] = 0
        for _ in range(SWEEPS):
            for at in range(count):
                lower, upper = pairs[at, LOWER], pairs[at, UPPER]
                excess = values[lower, k] - values[upper, k]
                if excess > 0 or pressures[at] > 0:
                    lower_give = f32(1) / f32(hessian_of(leaves[lower, TOTAL]) + 1)
                    upper_give = f32(1) / f32(hessian_of(leaves[upper, TOTAL]) + 1)
                    push = max(excess / (lower_give + upper_give), -pressures[at])
                    pressures[at] += push
                    values[lower, k] -= push * lower_give
                    values[upper, k] += push * upper_give
        broken = True
        while broken:  # whatever the sweeps left, so that the order is exact
            broken = False
            for at in range(count):
                if values[pairs[at, LOWER], k] > values[pairs[at, UPPER], k]:
                    values[pairs[at, UPPER], k] = values[pairs[at, LOWER], k]
                    broken = True
