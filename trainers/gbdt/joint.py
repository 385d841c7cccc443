"""What the peers of a joint fit agree on outside the kernels, so that all take the same steps."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from snugfit.trainers.base.arrays import F64
from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.protocol import Peers, Shape
from snugfit.trainers.resident import MOST_ROWS


def summed(peers: Peers, values: ArrayLike) -> F64:
    total = np.array(values, np.float64, ndmin=1)
    peers.add(total)
    return total


def holds_anywhere(peers: Peers, condition: bool) -> bool:
    return bool(summed(peers, condition)[0])


def common_terms(shape: Shape, settings: GbdtSettings, peers: Peers) -> tuple[Shape, GbdtSettings]:
    """Each works as the peer with the most training rows does, and has the patience that all rows call for."""
    own_rows = np.zeros(peers.count)
    own_rows[peers.rank] = shape.rows
    rows = summed(peers, own_rows)
    settings = replace(settings, patience=settings.rounds_without_gain(replace(shape, rows=int(rows.sum()))))
    shape = replace(shape, rows=int(rows.max()))
    if settings.sample_rows(shape) * peers.count > MOST_ROWS:
        settings = replace(settings, resident_rows=MOST_ROWS // peers.count)
    return shape, settings
