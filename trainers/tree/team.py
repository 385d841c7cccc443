"""The threads that grow one tree: their buffers, and how they share the work.

Each thread divides and lists its own range of rows. For histograms they form groups. A group takes every so-manieth
tile, and its threads each count a part of the listed rows, and then each search a part of the columns.
"""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import I32, I64, U8, I64x2, I64x3
from snugfit.trainers.tree.tiles import QUAD, TILE

FIRST_WORD, LAST_WORD, OWN_TOTAL = range(3)  # of a thread's row in `shares`
UNEVEN = 1.15  # how much more than the mean a group may get; dividing a tile's rows costs about that


class Team(NamedTuple):
    """Buffers that the threads share."""

    groups: int  # it divides the number of threads
    arrivals: I64
    pairs: I64  # of each training row
    sampled: I64  # a bit for each row that this tree learns from
    members: I64x2  # [leaves, words]
    listed: I32  # the sampled rows of one leaf, each thread's from its own first row on
    gathered: I64  # their pairs; empty if there are too few tiles to repay the copy
    pool: I64x2  # [slots, cells of a histogram]
    partial: I64x2  # histograms of all threads of a group but the first
    shares: I64x2  # [threads, 8]
    sizes: I64x2  # [threads, leaves]: each thread's sampled rows of each leaf
    found: I64x3  # [threads, 2, RECORD]: each thread's best split of two leaves


class Own(NamedTuple):
    """One thread's buffers."""

    leaves: I64x2  # [leaves, RECORD]
    history: I64x2  # [leaves, RECORD]: each leaf that was split, as it was then
    counts: I64  # one tile's histogram
    active: U8  # the columns that this tree may use
    quads: U8  # by tile: a bit for each quad that holds an active column
    merits: I32
    keys: I32
    ranks: I32
    ordered: I64


def group_count(row_bytes: int, threads: int) -> int:
    """The most groups that get about equal work."""
    tile_of_quad = np.arange(0, row_bytes, QUAD) // TILE
    for groups in range(threads, 1, -1):
        busiest = np.bincount(tile_of_quad % groups).max()
        if threads % groups == 0 and busiest * groups <= UNEVEN * len(tile_of_quad):
            return groups
    return 1
