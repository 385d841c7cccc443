"""Peers in threads, on loopback."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Security

from snugfit.automl.runtime import link
from snugfit.automl.runtime.job import OutOfMemory, WorkerLost
from snugfit.automl.runtime.joint import PeerLost, Unreachable, first_cause
from snugfit.automl.runtime.link import Door, Link

PLAIN = Door("tcp://127.0.0.1:0", Security())


def as_peers(links, work):
    """What each returns or raises."""
    addresses = [own.address for own in links]

    def peer(rank):
        with contextlib.closing(links[rank]) as own:
            own.meet(rank, addresses)
            return work(own)

    with ThreadPoolExecutor(len(links)) as pool:
        futures = [pool.submit(peer, rank) for rank in range(len(links))]
        return [future.exception(30) or future.result() for future in futures]


def own_arrays(rank):
    rng = np.random.default_rng(rank)
    return rng.integers(-(2**59), 2**59, 2 * link.PIECE_WORDS + 5), rng.normal(size=(30, 2)), np.empty(0)


def sums(own):
    arrays = own_arrays(own.rank)
    for array in arrays:
        own.add(array)
    return arrays


@pytest.mark.parametrize(("count", "tls"), [(2, False), (3, False), (4, False), (7, False), (3, True)])
def test_all_peers_get_the_same_sum(count, tls):
    door = Door("tls://127.0.0.1:0", Security.temporary()) if tls else PLAIN
    results = as_peers([Link("token", door) for _ in range(count)], sums)
    for whole, floats, _ in results:
        assert np.array_equal(whole, sum(own_arrays(rank)[0] for rank in range(count)))
        assert np.allclose(floats, sum(own_arrays(rank)[1] for rank in range(count)), rtol=0, atol=1e-12)
        assert floats.tobytes() == results[0][1].tobytes()


def test_one_peer_that_ends_stops_all_the_others():
    results = as_peers([Link("token", PLAIN) for _ in range(6)], lambda own: own.rank == 5 or sums(own))
    assert [type(result) for result in results] == [PeerLost] * 5 + [bool]


def test_peers_that_are_out_of_step_get_no_sum():
    results = as_peers([Link("token", PLAIN) for _ in range(2)], lambda own: own.add(np.zeros(3 + own.rank)))
    assert "out of step" in str(results[0]) and isinstance(results[1], PeerLost)


@pytest.mark.parametrize("wrong", ["token", "certificate"])
def test_a_stranger_is_no_peer(wrong, monkeypatch):
    monkeypatch.setattr(link, "MEETING_SECONDS", 0.3)
    if wrong == "token":
        links = [Link("token", PLAIN), Link("other", PLAIN)]
    else:
        links = [Link("token", Door("tls://127.0.0.1:0", Security.temporary())) for _ in range(2)]
    host, stranger = as_peers(links, sums)
    assert isinstance(host, Unreachable) and isinstance(stranger, PeerLost | Unreachable)


def test_nothing_listens_once_the_peers_have_met():
    def knock(own):
        with socket.socket() as visitor:
            return visitor.connect_ex(("127.0.0.1", int(own.address.rpartition(":")[2])))

    assert all(code > 0 for code in as_peers([Link("token", PLAIN) for _ in range(2)], knock))


def test_the_first_cause_is_reported():
    assert isinstance(first_cause([PeerLost(), OutOfMemory(), WorkerLost()]), OutOfMemory)
    assert isinstance(first_cause([Unreachable(), WorkerLost(), PeerLost()]), WorkerLost)
