"""How a kernel adds its numbers to those of the other peers of a joint fit."""

import ctypes
from typing import NamedTuple

from snugfit.trainers.base.arrays import F64, I64, I64x2
from snugfit.trainers.base.jit import helper
from snugfit.trainers.base.jit.primitives import CALLBACK, call_back
from snugfit.trainers.base.threads import meet
from snugfit.trainers.protocol import Peers

WORDS, REALS = range(2)  # the buffer to add up, in the lowest bit of a request


class Link(NamedTuple):
    address: int  # of the function that takes requests; 0 in a fit without peers
    rank: int
    words: I64x2  # [2, cells of a histogram]
    reals: F64


@helper
def add_over_peers(link: Link, buffer: int, count: int, arrivals: I64, thread: int, threads: int) -> None:
    """All threads call this, once they have written their part of the buffer's first `count` numbers."""
    meet(arrivals, threads)
    if thread == 0:
        call_back(link.address, 2 * count + buffer)
    meet(arrivals, threads)


class Exchange:
    """The Python end of a link. No error can pass through a kernel, so it runs on alone, and the error waits."""

    def __init__(self, peers: Peers, words: I64x2, reals: F64) -> None:
        buffers = {WORDS: words.reshape(-1), REALS: reals}
        failures: list[BaseException] = []

        def answer(request: int) -> None:  # no method, since that cycle would keep the buffers after the fit
            count, buffer = divmod(request, 2)
            try:
                if not failures:
                    peers.add(buffers[buffer][:count])
            except BaseException as error:
                failures.append(error)

        self._failures = failures
        self._function = CALLBACK(answer)
        address = ctypes.cast(self._function, ctypes.c_void_p).value or 0
        self.link = Link(address if peers.count > 1 else 0, peers.rank, words, reals)

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]
