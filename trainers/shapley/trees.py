"""Exact Shapley values of trees, in time linear in their size.

The game is TreeSHAP's (Lundberg and others, 2020): where a player is left out, a row follows both branches, in the
shares of the background. On the path to a leaf, let z be the product of a player's shares, and o be 1 if the row passes
all of that player's tests. The player's value is the leaf's, times (o - z), times the integral over t from 0 to 1 of
the product of z (1 - t) + o t over the other players. That is a polynomial, so a few Gauss-Legendre points give it
exactly. The products are carried down the tree and their sums back up, as in Linear TreeSHAP (Yu and others, 2022).
Rows differ only in o, so a block of them takes the same steps, in vector instructions.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from snugfit.trainers.base.arrays import F32, F64, I32, U8, Array, F32x2, F64x2, I32x2, U8x2, f32, i64, indices
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.protocol import Page
from snugfit.trainers.shapley.nodes import EVERY_OUTPUT, Nodes, in_range, in_set, survey
from snugfit.trainers.shapley.protocol import Shares
from snugfit.trainers.tree.deep import NO_COLUMN

BLOCK = 256  # rows; the sums of two levels then stay in the first cache
MOST_DEPTH = 255
# The words of a level of the path: its node, the children visited so far, and the last level above with its player.
NODE, VISITED, EARLIER = range(3)


class Rule(NamedTuple):
    """Row n holds the rule of n points."""

    points: F64x2
    weights: F64x2


class Path(NamedTuple):
    """From the root, level 0, to the present node. A level's z and o are those of the player that led to it."""

    levels: I32x2
    last_level: I32  # by player; 0 for one that is not on the path
    z: F64
    o: F32x2  # [levels, rows]
    products: F32x2  # [levels * points, rows]: of all players so far
    sums: F32x2  # likewise: over the leaves below, of their products times their values


class Branch(NamedTuple):
    """What a branch does at one point. Each is for a row that fails here, and the extra for one that passes."""

    ratio: float  # of the product after it to that before, beyond the branch's share
    passing_ratio: float
    credit: float  # the change in its player's part of the sums below
    passing_credit: float


@inline
def _branch(z_before: float, z: float, t: float, weight: float) -> Branch:
    """A row that failed one of the player's earlier tests has the branch's share as its ratio, and no credit."""
    before = 1 / (z_before * (1 - t) + t)
    failing = -1 / (1 - t)
    return Branch(
        f32(z * (1 - t) * before),
        f32(t * before),
        f32(weight * (failing - (1 - z_before) * before)),
        f32(weight * ((1 - z) / (z * (1 - t) + t) - failing)),
    )


@inline
def _test_rows(trees: Nodes, test: int, side: int, codes: U8, before: F32, o: F32) -> None:
    if test < 0:
        for i in range(codes.size):
            o[i] = before[i] * f32(in_set(trees.sets, test, i64(codes[i])) == side)
    else:
        for i in range(codes.size):
            o[i] = before[i] if in_range(test, codes[i]) == side else f32(0)


@inline
def _leaf_value(trees: Nodes, leaf: int, output: int) -> float:
    value = f32(0)
    for entry in range(trees.nodes[leaf, 1], trees.nodes[leaf, 1] + trees.nodes[leaf, 2]):
        if trees.outputs[entry] == output:
            value += trees.amounts[entry]
    return value


@helper
def _descend(path: Path, level: int, share: float, points: F64, rows: int) -> None:
    earlier = path.levels[level, EARLIER]
    before, o = path.o[earlier], path.o[level]
    for q in range(points.size):
        branch = _branch(path.z[earlier], path.z[level], points[q], 0.0)
        above = path.products[(level - 1) * points.size + q]
        products = path.products[level * points.size + q]
        sums = path.sums[level * points.size + q]
        for i in range(rows):
            products[i] = above[i] * (share + before[i] * (branch.ratio - share) + o[i] * branch.passing_ratio)
        for i in range(rows):
            sums[i] = 0


@helper
def _ascend(path: Path, level: int, points: F64, weights: F64, found: F32) -> None:
    earlier = path.levels[level, EARLIER]
    before, o = path.o[earlier], path.o[level]
    for q in range(points.size):
        branch = _branch(path.z[earlier], path.z[level], points[q], weights[q])
        sums = path.sums[level * points.size + q]
        above = path.sums[(level - 1) * points.size + q]
        for i in range(found.size):
            found[i] += sums[i] * (before[i] * branch.credit + o[i] * branch.passing_credit)
            above[i] += sums[i]


@helper
def _visit_leaf(path: Path, level: int, share: float, value: float, points: F64, weights: F64, found: F32) -> None:
    """Down and up again in one step."""
    earlier = path.levels[level, EARLIER]
    before, o = path.o[earlier], path.o[level]
    for q in range(points.size):
        branch = _branch(path.z[earlier], path.z[level], points[q], weights[q])
        products = path.products[(level - 1) * points.size + q]
        sums = path.sums[(level - 1) * points.size + q]
        for i in range(found.size):
            term = value * products[i] * (share + before[i] * (branch.ratio - share) + o[i] * branch.passing_ratio)
            found[i] += term * (before[i] * branch.credit + o[i] * branch.passing_credit)
            sums[i] += term


@kernel
def _add_shares(
    trees: Nodes,
    shares: F32,
    tree_points: I32,
    rule: Rule,
    players: I32,
    codes: U8x2,
    output: int,
    path: Path,
    found: F32x2,
) -> None:
    for start in range(0, found.shape[1], BLOCK):
        stop = min(start + BLOCK, found.shape[1])
        for tree in range(trees.roots.size):
            count = tree_points[tree]
            if not count or (trees.tree_outputs[tree] != EVERY_OUTPUT and trees.tree_outputs[tree] != output):
                continue
            points = rule.points[count, :count]
            weights = rule.weights[count, :count]
            for q in range(count):
                for i in range(stop - start):
                    path.products[q, i], path.sums[q, i] = 1, 0
            level = 0
            path.levels[0, NODE], path.levels[0, VISITED] = trees.roots[tree], 0
            while level or path.levels[0, VISITED] < 2:
                side = path.levels[level, VISITED]
                if side == 2:
                    player = players[trees.nodes[path.levels[level - 1, NODE], 0]]
                    _ascend(path, level, points, weights, found[player, start:stop])
                    path.last_level[player] = path.levels[level, EARLIER]
                    level -= 1
                    continue
                path.levels[level, VISITED] += 1
                split = trees.nodes[path.levels[level, NODE]]
                player, child = players[split[0]], split[1] + side
                earlier, below = path.last_level[player], path.levels[level + 1]
                below[NODE] = child
                below[VISITED] = 0
                below[EARLIER] = earlier
                path.z[level + 1] = path.z[earlier] * shares[child]
                _test_rows(trees, split[2], side, codes[split[0], start:stop], path.o[earlier], path.o[level + 1])
                if trees.nodes[child, 0] != NO_COLUMN:
                    level += 1
                    path.last_level[player] = level
                    _descend(path, level, shares[child], points, stop - start)
                    continue
                value = _leaf_value(trees, child, output)
                if value != 0:
                    _visit_leaf(path, level + 1, shares[child], value, points, weights, found[player, start:stop])


@functools.cache
def _rule(most_points: int) -> Rule:
    rule = Rule(np.zeros((most_points + 1, most_points)), np.zeros((most_points + 1, most_points)))
    for count in range(1, most_points + 1):
        points, weights = leggauss(count)
        rule.points[count, :count] = (points + 1) / 2
        rule.weights[count, :count] = weights / 2
    return rule


class TreeShapley:
    """Of the sum of the trees and `baseline`, which has a number for each output."""

    def __init__(self, trees: Nodes, columns: I32, baseline: Array, background: Page, players: I32) -> None:
        self._trees = trees
        self._columns = columns
        self._players = players
        self._survey = survey(trees, background.codes(columns), background.rows, players, len(baseline))
        if self._survey.depths.max(initial=0) > MOST_DEPTH:
            raise ValueError("a tree is too deep")
        self._bases = baseline + self._survey.means
        self._points = indices((self._survey.path_players + 1) // 2)  # n points are exact up to the degree 2 n - 1

    def _path(self, players: int) -> Path:
        levels = int(self._survey.depths.max(initial=0)) + 1
        at_points = (levels * int(self._points.max(initial=0)), BLOCK)
        plan = Plan()
        plan.add(np.int32, levels=(levels, 3), last_level=players)
        plan.add(np.float64, z=levels)
        plan.add(np.float32, o=(levels, BLOCK), products=at_points, sums=at_points)
        path = Path(**plan.allocate())
        path.z[0] = 1
        path.o[0] = 1
        return path

    def __call__(self, page: Page, output: int) -> Shares:
        found = np.zeros((self._players.max(initial=-1) + 1, page.rows), np.float32)
        rule = _rule(int(self._points.max(initial=0)))
        codes = page.codes(self._columns)
        path = self._path(len(found))
        _add_shares(self._trees, self._survey.shares, self._points, rule, self._players, codes, output, path, found)
        return Shares(float(self._bases[output]), found)
