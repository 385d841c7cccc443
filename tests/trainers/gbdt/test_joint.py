"""One fit by several peers, which here are threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest

from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.gbdt.trainer import Gbdt
from snugfit.trainers.memory import MemoryRows
from snugfit.trainers.protocol import Allowance, Labels

from fixtures import margins_of, problem, valid_loss


@dataclass
class ThreadPeer:
    rank: int
    count: int
    gate: threading.Barrier
    offered: list

    def add(self, array):
        self.offered[self.rank] = array.copy()
        self.gate.wait()
        array[:] = np.sum(self.offered, axis=0)
        self.gate.wait()


def fit_jointly(rows, settings, threads=1, deadlines=(np.inf,) * 3):
    """The peers get unequal shares of rows that are sorted by a column."""
    page = rows.pages[0]
    shares = np.split(np.argsort(page.all_codes[1], kind="stable"), [page.rows // 6, page.rows // 2])
    gate, offered = threading.Barrier(3, timeout=60), [None] * 3

    def fit(rank):
        labels = Labels._make(part[shares[rank]] for part in page.labels())
        own = MemoryRows(page.all_codes[:, shares[rank]], labels, rows.shape.objective, rows.shape.categorical)
        own.shape = replace(own.shape, bins=rows.shape.bins)
        peers = ThreadPeer(rank, 3, gate, offered)
        return Gbdt().fit(own, settings, Allowance(threads=threads, deadline=deadlines[rank], peers=peers))

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(fit, range(3))
    for other in others:
        np.testing.assert_equal(vars(other), vars(first))
    return first


@pytest.mark.parametrize(
    ("task", "threads", "more"),
    [("binary", 1, {}), ("regression", 2, {"histograms": 2}), ("multiclass", 1, {"vector_leaves": True})],
)
def test_peers_grow_the_trees_that_one_would_grow_on_all_their_rows(task, threads, more):
    rows, settings = problem(task, 30_000, 20), GbdtSettings(trees=4, leaves=12, **more)
    alone, joint = Gbdt().fit(rows, settings, Allowance()), fit_jointly(rows, settings, threads)
    np.testing.assert_allclose(joint.curve, alone.curve, rtol=1e-3)
    differences = np.abs(margins_of(Gbdt(), joint.arrays, rows) - margins_of(Gbdt(), alone.arrays, rows))
    assert np.quantile(differences, 0.95) < 1e-3  # gradients are rounded at random, which may move a cut


def test_peers_stream_and_screen_in_step():
    rows, settings = problem("binary", 12_000, 60), GbdtSettings(trees=40, leaves=6, resident_rows=2500, max_columns=20)
    alone, joint = Gbdt().fit(rows, settings, Allowance()), fit_jointly(rows, settings)
    losses = [valid_loss(rows, margins_of(Gbdt(), fit.arrays, rows)) for fit in (alone, joint)]
    assert losses[1] < 1.02 * losses[0]


def test_one_peer_out_of_time_stops_them_all():
    assert fit_jointly(problem("binary"), GbdtSettings(leaves=4, patience=999), deadlines=(np.inf, 0, np.inf)).hurried


def test_a_lost_peer_ends_the_fit_with_its_error():
    @dataclass
    class Leaving:
        rank: int = 0
        count: int = 2
        calls: int = 0

        def add(self, array):
            self.calls += 1
            if self.calls == 20:  # in the middle of the first tree
                raise ConnectionError("gone")

    peers = Leaving()
    with pytest.raises(ConnectionError, match="gone"):
        Gbdt().fit(problem("binary"), GbdtSettings(), Allowance(peers=peers))
    assert peers.calls == 20
