"""The connections between the capped workers of one joint job, over which they sum arrays.

Dask's listeners and connectors open them, so they have its TLS and its keep-alive. Dask's messages are not used: a
reader unpickles whatever they tell it to. Arrays cross as plain bytes, each piece after a word that gives their length.
"""

import asyncio
import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from distributed.comm import listen, parse_address
from distributed.comm.registry import get_backend

from snugfit.automl.runtime.joint import PeerLost, Unreachable
from snugfit.trainers.base.arrays import Array

Result = TypeVar("Result")
PIECE_WORDS = 2**17  # of 8 bytes; a longer array crosses in pieces, so that the buffers stay small
MEETING_SECONDS = 10  # all peers are listening by then, so only a firewall or another user's tasks take longer
RANK_BYTES = 4


@dataclass(frozen=True)
class Door:
    """Where and how a Dask worker listens. It holds keys, so it goes no further than that worker's own child."""

    address: str  # with port 0
    security: Any


@dataclass(frozen=True)
class Meeting:
    token: str  # which only its peers know
    addresses: list[str]  # by rank
    rank: int
    waited: float  # seconds, for all to listen


async def _no_handshake(comm: Any) -> None:
    """Dask's own is a message."""


class Link:
    """One peer's end. Sums go through a butterfly: in each step, a peer trades its sum so far with one other.

    That takes a power of two, the core. Each further peer gives its array to one of the core, and gets the sum back.
    """

    def __init__(self, token: str, door: Door) -> None:
        self.rank = 0
        self.count = 1
        self._token = token.encode()
        self._security = door.security
        self._loop = asyncio.SelectorEventLoop()
        self._comms: dict[int, Any] = {}  # by rank
        self._arrival = asyncio.Event()
        self._sent = np.empty(1 + PIECE_WORDS, np.int64)
        self._received = np.empty(1 + PIECE_WORDS, np.int64)
        self._listener = listen(door.address, self._admit, **door.security.get_listen_args("worker"))
        self._listener.on_connection = _no_handshake
        self._loop.run_until_complete(self._listener.start())
        self.address: str = self._listener.contact_address

    @property
    def _core(self) -> int:
        return 1 << (self.count.bit_length() - 1)

    def _partners(self) -> list[int]:
        """Those in the core, in the order of the steps."""
        return [self.rank ^ (1 << step) for step in range(self._core.bit_length() - 1)]

    def _neighbours(self) -> set[int]:
        if self.rank >= self._core:
            return {self.rank - self._core}
        return {rank for rank in (*self._partners(), self.rank + self._core) if rank < self.count}

    async def _admit(self, comm: Any) -> None:
        try:
            greeting = await comm.stream.read_bytes(len(self._token) + RANK_BYTES)
        except OSError:
            greeting = b""
        if not hmac.compare_digest(greeting[:-RANK_BYTES], self._token):
            comm.abort()
            return
        self._comms[int.from_bytes(greeting[-RANK_BYTES:])] = comm
        self._arrival.set()

    async def _call(self, rank: int, address: str) -> None:
        scheme, location = parse_address(address)
        connector = get_backend(scheme).get_connector()
        comm = await connector.connect(location, **self._security.get_connection_args("worker"))
        self._comms[rank] = comm
        await comm.stream.write(self._token + self.rank.to_bytes(RANK_BYTES))

    async def _meet(self, addresses: list[str]) -> None:
        for rank in sorted(self._neighbours()):
            if rank < self.rank:
                await self._call(rank, addresses[rank])
        while not self._neighbours() <= self._comms.keys():
            await self._arrival.wait()
            self._arrival.clear()
        self._listener.stop()

    def meet(self, rank: int, addresses: list[str]) -> None:
        self.rank = rank
        self.count = len(addresses)
        try:
            self._loop.run_until_complete(asyncio.wait_for(self._meet(addresses), MEETING_SECONDS))
        except OSError as error:
            raise Unreachable(str(error) or f"no answer in {MEETING_SECONDS} s") from None

    def _send(self, rank: int, piece: Array, length: int) -> "asyncio.Future[None]":
        message = self._sent[: 1 + len(piece)]
        message[0] = length
        message[1:] = piece.view(np.int64)
        return self._comms[rank].stream.write(message.data.cast("B"))  # type: ignore[no-any-return]

    async def _receive(self, rank: int, like: Array, length: int) -> Array:
        message = self._received[: 1 + len(like)]
        await self._comms[rank].stream.read_into(message.data.cast("B"))
        if message[0] != length:
            raise ValueError(f"the peers of a joint fit are out of step: {message[0]} numbers came for {length}")
        return message[1:].view(like.dtype)

    async def _add(self, piece: Array, length: int) -> None:
        if self.rank >= self._core:
            await self._send(self.rank - self._core, piece, length)
            piece[:] = await self._receive(self.rank - self._core, piece, length)
            return
        further = self.rank + self._core
        if further < self.count:
            piece += await self._receive(further, piece, length)
        for partner in self._partners():
            sending = self._send(partner, piece, length)
            piece += await self._receive(partner, piece, length)  # a + b is b + a, so both get the same bits
            await sending
        if further < self.count:
            await self._send(further, piece, length)

    def add(self, array: Array) -> None:
        if array.dtype not in (np.int64, np.float64) or not array.flags.c_contiguous:
            raise TypeError("peers add contiguous arrays of int64 or float64")
        flat = array.reshape(-1)
        try:
            for start in range(0, len(flat), PIECE_WORDS):
                self._loop.run_until_complete(self._add(flat[start : start + PIECE_WORDS], len(flat)))
        except OSError:
            raise PeerLost from None

    async def _hang_up(self) -> None:
        self._listener.stop()
        for comm in self._comms.values():
            comm.abort()

    def close(self) -> None:
        """Any peer that still waits for this one gets `PeerLost`, and closes its own end in turn."""
        self._loop.run_until_complete(self._hang_up())
        self._loop.close()


_waiting: dict[str, Link] = {}  # by token, between a joint job's two parts


def open_link(token: str, door: Door) -> str:
    """The first part. Returns the address for the other peers."""
    while _waiting:  # its job was given up
        _waiting.popitem()[1].close()
    try:
        _waiting[token] = Link(token, door)
    except OSError as error:
        raise Unreachable(str(error)) from None
    return _waiting[token].address


def run_linked(meeting: Meeting, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """The second part."""
    began = time.monotonic() - meeting.waited
    link = _waiting.pop(meeting.token, None)
    if link is None:  # the process has been replaced in between
        raise PeerLost
    try:
        link.meet(meeting.rank, meeting.addresses)
        return function(*arguments, peers=link, waited=time.monotonic() - began)
    finally:
        link.close()
