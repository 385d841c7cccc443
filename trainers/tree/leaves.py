"""The leaves of a growing tree, as records of words. Each thread keeps its own copy, and all decide alike."""

from snugfit.trainers.base.arrays import I64, I64x2, I64x3
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.tree.splitting import COLUMN, GAIN, LEFT, SET, SET_WORDS

# A leaf is the record of its best split, followed by these words.
TOTAL = SET + SET_WORDS  # the packed sum of its gradients and hessians
ROWS = TOTAL + 1
DEPTH = TOTAL + 2
SLOT = TOTAL + 3  # the row of the pool that holds its histogram
LEAF = TOTAL + 4  # its own number, once it is copied to the history
NO_SLOT = -1
NO_LEAF = -1


@helper
def free_slot(leaves: I64x2, count: int, slots: int, keep: int) -> int:
    """A slot of the pool: a new one, or that of the leaf least likely to be split. It is rebuilt if it is."""
    used = 0
    victim = NO_LEAF
    for leaf in range(count):
        if leaves[leaf, SLOT] != NO_SLOT:
            used += 1
            if leaf != keep and (victim == NO_LEAF or leaves[leaf, GAIN] < leaves[victim, GAIN]):
                victim = leaf
    if used < slots and (victim == NO_LEAF or leaves[victim, GAIN] > 0):
        return used
    slot = leaves[victim, SLOT]
    leaves[victim, SLOT] = NO_SLOT
    return int(slot)


@helper
def adopt_best(found: I64x3, place: int, threads: int, leaf: I64) -> None:
    """Take the best of the threads' splits. Ties go to the lowest column, as they would on one thread."""
    best = found[0, place]
    for thread in range(1, threads):
        rival = found[thread, place]
        if rival[GAIN] > best[GAIN] or (rival[GAIN] == best[GAIN] and rival[COLUMN] < best[COLUMN]):
            best = rival
    for word in range(TOTAL):
        leaf[word] = best[word]


@helper
def next_leaf(leaves: I64x2, count: int, by_depth: int) -> int:
    """The one with the most gain, or with `by_depth` the shallowest first. NO_LEAF if none gains."""
    chosen = NO_LEAF
    top = 0
    for leaf in range(count):
        priority = leaves[leaf, GAIN] + by_depth * ((1024 - leaves[leaf, DEPTH]) << 32)
        if leaves[leaf, GAIN] > 0 and priority > top:
            chosen = leaf
            top = priority
    return chosen


@inline
def split_leaf(leaves: I64x2, left: int, right: int, split: I64) -> None:
    """Copy a leaf to `split`, and divide its sums. It lives on as the left child, and keeps its slot."""
    for word in range(SLOT):
        split[word] = leaves[left, word]
    split[LEAF] = left
    leaves[left, TOTAL] = split[LEFT]
    leaves[right, TOTAL] = split[TOTAL] - split[LEFT]
    leaves[right, SLOT] = NO_SLOT
    for leaf in (left, right):
        leaves[leaf, GAIN] = 0
        leaves[leaf, DEPTH] = split[DEPTH] + 1
