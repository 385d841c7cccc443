"""Boosted trees and forests in one form, with the share of the background rows that takes each branch."""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import BINS, F32, F64, I32, I32x2, I64x2, U8x2, i64, indices
from snugfit.trainers.base.jit import inline, kernel
from snugfit.trainers.tree.deep import NO_COLUMN, DeepTrees
from snugfit.trainers.tree.scoring import CUT_SHIFT, MAX_LEAVES, RULE_MASK, RULE_SHIFT, Trees
from snugfit.trainers.tree.splitting import IN_SET, SET_WORDS

EVERY_OUTPUT = -1
UNSEEN_ROWS = 0.5  # added to each branch, since the background may miss a rare one


class Nodes(NamedTuple):
    """As `DeepTrees`, with two more tests: a range up to BINS takes in the missing code, and -1 - n is set n."""

    roots: I32
    nodes: I32x2
    outputs: I32
    amounts: F32
    sets: I64x2
    tree_outputs: I32  # the only output that each tree adds to, or EVERY_OUTPUT


class Survey(NamedTuple):
    """What the background rows and the players make of the trees."""

    shares: F32  # by node: of its parent's rows
    depths: I32  # by tree
    path_players: I32  # by tree: the most different players on one path
    means: F64  # by output


def forest_nodes(trees: DeepTrees) -> Nodes:
    return Nodes(*trees, np.empty((0, SET_WORDS), np.int64), np.full(len(trees.roots), EVERY_OUTPUT, np.int32))


@kernel
def _unfold(trees: Trees, roots: I32, leaf_nodes: I32, nodes: I32x2) -> None:
    width = trees.values.shape[1]
    for tree in range(roots.size):
        first = trees.starts[tree]
        leaf_nodes[0] = roots[tree]
        for split in range(trees.starts[tree + 1] - first):
            packed = trees.splits[first + split, 1]
            leaf = min(packed & 255, split)
            rule = packed >> RULE_SHIFT & RULE_MASK
            cut = packed >> CUT_SHIFT
            node, left = nodes[leaf_nodes[leaf]], roots[tree] + 2 * split + 1
            node[0], node[1] = trees.splits[first + split, 0], left
            if rule == IN_SET:
                node[2] = -1 - cut
            elif cut + 1 < BINS:
                node[2] = cut + 1 | BINS - 1 + rule << 8
            else:  # no number goes right
                node[2] = 1 - rule
            leaf_nodes[leaf], leaf_nodes[split + 1] = left, left + 1
        for leaf in range(trees.starts[tree + 1] - first + 1):
            node = nodes[leaf_nodes[leaf]]
            node[0] = NO_COLUMN
            node[1] = (first + tree + leaf) * width
            node[2] = width


def boosted_nodes(trees: Trees, outputs: int) -> Nodes:
    numbers = np.arange(len(trees.starts) - 1)
    roots = indices(2 * trees.starts[:-1] + numbers)
    nodes = np.zeros((2 * len(trees.splits) + len(roots), 3), np.int32)
    nodes[:, 0] = NO_COLUMN
    _unfold(trees, roots, np.zeros(MAX_LEAVES, np.int32), nodes)
    entry_outputs = np.tile(np.arange(outputs), len(trees.values))
    tree_outputs = np.full(len(roots), EVERY_OUTPUT)
    if trees.values.shape[1] == 1:
        tree_outputs = numbers % outputs
        entry_outputs = np.zeros(len(trees.values), int)
        entry_outputs[trees.starts[0] : trees.starts[-1] + len(roots)] = tree_outputs.repeat(np.diff(trees.starts) + 1)
    return Nodes(roots, nodes, indices(entry_outputs), trees.values.ravel(), trees.sets, indices(tree_outputs))


@inline
def in_range(test: int, code: int) -> int:
    return i64((code >= test & 255) & (code <= test >> 8) | (code == 0) & (test >> 8 == BINS))


@inline
def in_set(sets: I64x2, test: int, code: int) -> int:
    return sets[-1 - test, code >> 6] >> (code & 63) & 1 if -1 - test < len(sets) else 0


@kernel
def _count_rows(trees: Nodes, codes: U8x2, rows: int, counts: F32) -> None:
    for root in trees.roots:
        counts[root] = rows
        for row in range(rows):
            node = i64(root)
            while trees.nodes[node, 0] != NO_COLUMN:
                test = i64(trees.nodes[node, 2])
                code = i64(codes[trees.nodes[node, 0], row])
                node = trees.nodes[node, 1] + (in_set(trees.sets, test, code) if test < 0 else in_range(test, code))
                counts[node] += 1


@kernel
def _survey(trees: Nodes, players: I32, parents: I32, seen_at: I32, found: Survey) -> int:
    """Turns counts into shares. Returns 0 if two splits share a child, which no real tree has."""
    for node in range(len(trees.nodes)):
        left = trees.nodes[node, 1]
        if trees.nodes[node, 0] != NO_COLUMN:
            if parents[left] >= 0 or parents[left + 1] >= 0:
                return 0
            parents[left], parents[left + 1] = node, node
            rows = found.shares[left] + found.shares[left + 1]
            share = (found.shares[left] + UNSEEN_ROWS) / (rows + 2 * UNSEEN_ROWS)
            found.shares[left], found.shares[left + 1] = share, 1 - share
    for tree in range(trees.roots.size):
        if parents[trees.roots[tree]] != -1:
            return 0
        parents[trees.roots[tree]] = -2 - tree
    for leaf in range(len(trees.nodes)):
        if trees.nodes[leaf, 0] != NO_COLUMN:
            continue
        node = leaf
        cover = 1.0
        depth = 0
        distinct = 0
        while parents[node] >= 0:
            cover *= found.shares[node]
            node = parents[node]
            player = players[trees.nodes[node, 0]]
            depth += 1
            distinct += seen_at[player] != leaf
            seen_at[player] = leaf
        tree = -2 - parents[node]
        if tree >= 0:
            found.depths[tree] = max(found.depths[tree], depth)
            found.path_players[tree] = max(found.path_players[tree], distinct)
            for entry in range(trees.nodes[leaf, 1], trees.nodes[leaf, 1] + trees.nodes[leaf, 2]):
                found.means[trees.outputs[entry]] += cover * trees.amounts[entry]
    return 1


def survey(trees: Nodes, codes: U8x2, rows: int, players: I32, outputs: int) -> Survey:
    """`codes` are the background's."""
    found = Survey(
        shares=np.zeros(len(trees.nodes), np.float32),
        depths=np.zeros(len(trees.roots), np.int32),
        path_players=np.zeros(len(trees.roots), np.int32),
        means=np.zeros(outputs),
    )
    _count_rows(trees, codes, rows, found.shares)
    parents = np.full(len(trees.nodes), -1, np.int32)
    if not _survey(trees, players, parents, np.full(players.max(initial=0) + 1, -1, np.int32), found):
        raise ValueError("two of a tree's splits share a branch")
    return found
