"""Grows one tree, on a team of threads that all run `grow` at once, and on every peer of a joint fit.

Sums are whole numbers, so all reach the same decisions whoever holds which rows.
"""

from snugfit.trainers.base.arrays import I64
from snugfit.trainers.base.draws import mix
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.base.threads import meet
from snugfit.trainers.tree.leaves import DEPTH, LEAF, NO_LEAF, NO_SLOT, ROWS, SLOT, free_slot, next_leaf, split_leaf
from snugfit.trainers.tree.link import Link
from snugfit.trainers.tree.members import divide
from snugfit.trainers.tree.searching import Growth, find_splits
from snugfit.trainers.tree.splitting import COLUMN, Limits
from snugfit.trainers.tree.team import FIRST_WORD, LAST_WORD, Own, Team
from snugfit.trainers.tree.tiles import Matrix

EVERY_ROW = -1  # as a word of bits


@inline
def _divide_rows(matrix: Matrix, team: Team, split: I64, right: int, thread: int) -> None:
    left = split[LEAF]
    first, last = team.shares[thread, FIRST_WORD], team.shares[thread, LAST_WORD]
    codes = matrix.codes[split[COLUMN]]
    moved = divide(codes, split, team.members[left], team.members[right], team.sampled, first, last)
    team.sizes[thread, left] -= moved
    team.sizes[thread, right] = moved


@inline
def _rows_here(team: Team, leaf: int, threads: int) -> int:
    rows = 0
    for owner in range(threads):
        rows += team.sizes[owner, leaf]
    return rows


@helper
def grow(
    matrix: Matrix,
    growth: Growth,
    units: Limits,
    team: Team,
    own: Own,
    link: Link,
    seed: int,
    thread: int,
    threads: int,
) -> int:
    """Returns the number of leaves. Leaf 0 comes with its TOTAL, and the team with its sampled rows."""
    for word in range(team.shares[thread, FIRST_WORD], team.shares[thread, LAST_WORD]):
        team.members[0, word] = EVERY_ROW
    leaves = own.leaves
    leaves[0, DEPTH] = 0
    leaves[0, SLOT] = NO_SLOT
    count = 1
    left, right = 0, 0  # the newest leaves; the root is both
    while True:
        leaves[left, ROWS] = _rows_here(team, left, threads)
        leaves[right, ROWS] = _rows_here(team, right, threads)
        small, large = (right, left) if leaves[right, ROWS] < leaves[left, ROWS] else (left, right)
        may_have_rows = link.address != 0 or leaves[large, ROWS] >= 2 * growth.min_rows
        if may_have_rows and leaves[left, DEPTH] < growth.max_depth:
            # With their parent's histogram, one search serves both. Without, each has its own.
            inherited = leaves[left, SLOT] != NO_SLOT
            for turn in range(1 if inherited or count == 1 else 2):
                built, derived = (right if turn else left), NO_LEAF
                if inherited:
                    built, derived = small, large
                    leaves[derived, SLOT] = leaves[left, SLOT]
                    leaves[built, SLOT] = NO_SLOT
                leaves[built, SLOT] = free_slot(leaves, count, len(team.pool), derived)
                find_splits(matrix, growth, units, team, own, link, built, derived, mix(seed, count), thread, threads)
        else:
            meet(team.arrivals, threads)  # the others may still be adding up the sizes of these leaves
        left = next_leaf(leaves, count, growth.by_depth)
        if left == NO_LEAF:
            return count
        right = count
        split = own.history[count - 1]
        split_leaf(leaves, left, right, split)
        _divide_rows(matrix, team, split, right, thread)
        count += 1
        if count == growth.leaves:
            return count
        meet(team.arrivals, threads)
