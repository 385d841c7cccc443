"""Stored boosted trees, and how rows are scored with them.

A tree is the list of its splits in the order they were made. Every row starts at leaf 0, and split s
moves some rows of one leaf to the new leaf s + 1. That is done for 64 rows an instruction.
"""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import BINS, I32, LANES, U8, Array, Arrays, F32x2, I32x2, I64x2, U8x2, expect, indices
from snugfit.trainers.base.jit import helper, kernel
from snugfit.trainers.base.jit.primitives import equal_mask, fill_masked, member_mask, move_rows
from snugfit.trainers.tree.splitting import IN_SET, SET_WORDS

MAX_LEAVES = 256  # a leaf's number is one byte
RULE_SHIFT = 8
RULE_MASK = 3
CUT_SHIFT = 10
BLOCK = 4096  # rows whose leaves and scores stay in the first cache


class Trees(NamedTuple):
    starts: I32  # tree t owns splits starts[t] to starts[t + 1], and values from starts[t] + t on
    splits: I32x2  # column, and leaf | rule << RULE_SHIFT | (cut, or row of `sets`) << CUT_SHIFT
    sets: I64x2  # a bit for each code that goes right
    values: F32x2  # [leaves, 1]: tree t adds to output t % outputs. [leaves, outputs]: it adds to all.


@helper
def find_leaves(trees: Trees, tree: int, codes: U8x2, start: int, stop: int, leaves: U8) -> None:
    for i in range(start, stop):
        leaves[i] = 0
    first = trees.starts[tree]
    for split in range(first, trees.starts[tree + 1]):
        column, packed = codes[trees.splits[split, 0]], trees.splits[split, 1]
        leaf, rule, cut = packed & 255, packed >> RULE_SHIFT & RULE_MASK, packed >> CUT_SHIFT
        new_leaf = split - first + 1
        if rule == IN_SET:
            members = trees.sets[cut]
            for at in range(start, stop, LANES):
                fill_masked(leaves, at, equal_mask(leaves, at, leaf) & member_mask(column, at, members, 0), new_leaf)
        else:  # subtracting 1 wraps the missing code 0 to the top
            for at in range(start, stop, LANES):
                move_rows(leaves, column, at, leaf, rule, cut - rule, new_leaf)


@helper
def add_values(trees: Trees, tree: int, leaves: U8, start: int, stop: int, scores: F32x2) -> None:
    values = trees.values[trees.starts[tree] + tree :]
    if values.shape[1] == 1:
        output = scores[tree % len(scores)]
        for i in range(start, stop):
            output[i] += values[leaves[i], 0]
    else:
        for k in range(len(scores)):
            output = scores[k]
            for i in range(start, stop):
                output[i] += values[leaves[i], k]


@kernel
def _add_trees(trees: Trees, codes: U8x2, leaves: U8, scores: F32x2) -> None:
    for start in range(0, scores.shape[1], BLOCK):
        for tree in range(trees.starts.size - 1):
            find_leaves(trees, tree, codes, start, min(start + BLOCK, leaves.size), leaves)
            add_values(trees, tree, leaves, start, min(start + BLOCK, scores.shape[1]), scores)


def add_trees(trees: Trees, codes: U8x2, scores: F32x2) -> None:
    _add_trees(trees, codes, np.empty(codes.shape[1], np.uint8), scores)


def _is_in_set(splits: I32x2) -> Array:
    return np.asarray((splits[:, 1] >> RULE_SHIFT) & RULE_MASK == IN_SET)


def join(parts: list[Trees]) -> Trees:
    splits = np.concatenate([part.splits for part in parts])
    starts = [np.zeros(1, np.int32)]
    earlier_splits = 0
    earlier_sets = 0
    for part in parts:
        own = splits[earlier_splits : earlier_splits + len(part.splits)]
        own[_is_in_set(own), 1] += earlier_sets << CUT_SHIFT
        starts.append(part.starts[1:] + earlier_splits)
        earlier_splits += len(part.splits)
        earlier_sets += len(part.sets)
    return Trees(
        starts=np.concatenate(starts),
        splits=splits,
        sets=np.concatenate([part.sets for part in parts]),
        values=np.concatenate([part.values for part in parts]),
    )


def first_trees(trees: Trees, count: int) -> Trees:
    """A copy that shares no memory with the rest."""
    splits = trees.splits[: trees.starts[count]]
    return Trees(
        starts=trees.starts[: count + 1].copy(),
        splits=splits.copy(),
        sets=trees.sets[: np.count_nonzero(_is_in_set(splits))].copy(),
        values=trees.values[: len(splits) + count].copy(),
    )


def compact(trees: Trees) -> tuple[I32, Trees]:
    """The columns that the trees use, and the trees as they read those columns alone."""
    columns, places = np.unique(trees.splits[:, 0], return_inverse=True)
    return indices(columns), trees._replace(splits=indices(np.column_stack([places, trees.splits[:, 1]])))


def checked(arrays: Arrays, columns: int, outputs: int) -> Trees:
    splits = expect(arrays["splits"], np.int32, None, 2)
    starts = expect(arrays["starts"], np.int32, None, within=(0, len(splits) + 1))
    sets = expect(arrays["sets"], np.int64, None, SET_WORDS)
    values = expect(arrays["values"], np.float32, len(splits) + len(starts) - 1, None)
    in_set = _is_in_set(splits)
    cuts = splits[:, 1] >> CUT_SHIFT
    expect(splits[:, 0], np.int32, None, within=(0, columns))
    expect(np.diff(starts), np.int32, None, within=(0, MAX_LEAVES))
    expect(cuts[in_set], np.int32, None, within=(0, len(sets)))
    expect(cuts[~in_set], np.int32, None, within=(0, BINS))
    if values.shape[1] not in (1, outputs):
        raise ValueError("the leaves do not match the outputs")
    return Trees(starts, splits, sets, values)
