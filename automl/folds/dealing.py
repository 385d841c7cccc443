"""Deals the pages of a split to the peers of a joint fit."""

from dataclasses import replace

import numpy as np

from snugfit.automl.folds.rows import SplitRows
from snugfit.trainers.base.arrays import Array
from snugfit.trainers.protocol import TRAIN, VALID, Peers, Shape

LEAST_PAGES = 2  # full ones for each peer, so that none is left without rows, even in a sample


def most_holders(shape: Shape) -> int:
    """The most peers that the rows can be dealt to."""
    return max(shape.rows // (LEAST_PAGES * shape.page_rows), 1)


def largest_hand(shape: Shape, peers: int) -> Shape:
    """The most that one peer can get. The validation rows may lie in very few pages."""
    return replace(shape, rows=min(shape.rows // peers + shape.page_rows, shape.rows))


def holders(counts: Array, peers: int) -> Array:
    """The peer of each page, from its counts of training and validation rows; -1 if it has none.

    Pages go in their order to whoever has least, so each peer gets rows from all over: files come sorted.
    """
    held = np.zeros((peers, 2), np.int64)
    chosen = np.full(len(counts), -1)
    for page, own in enumerate(counts):
        if own.any():
            role = TRAIN if own[TRAIN] else VALID
            chosen[page] = held[:, role].argmin()
            held[chosen[page]] += own
    return chosen


def keep_own_pages(rows: SplitRows, peers: Peers) -> None:
    """Every peer calls this with the same rows, and counts a share of the pages for all."""
    counts = np.zeros((len(rows.pages), 2), np.int64)
    for number in range(peers.rank, len(rows.pages), peers.count):
        role = rows.pages[number].labels().role
        counts[number] = np.count_nonzero(role == TRAIN), np.count_nonzero(role == VALID)
    peers.add(counts)
    own = np.flatnonzero(holders(counts, peers.count) == peers.rank)
    train_rows, valid_rows = counts[own].sum(axis=0).tolist()
    if not train_rows:
        raise ValueError(f"its training rows lie in too few pages for {peers.count} workers")
    rows.pages = [rows.pages[number] for number in own]
    rows.shape = replace(rows.shape, rows=train_rows, valid_rows=valid_rows)
