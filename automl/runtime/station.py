"""What runs inside a Dask worker: it keeps one capped snugfit worker, the same as a local run's."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import distributed
from distributed.comm import parse_address, parse_host_port, unparse_address, unparse_host_port

from snugfit.automl.events import Event, Memory
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import FLOOR, Budget
from snugfit.automl.runtime.job import Outcome
from snugfit.automl.runtime.joint import Unreachable
from snugfit.automl.runtime.kernels import compile_missing
from snugfit.automl.runtime.link import Door
from snugfit.automl.runtime.worker import Worker
from snugfit.automl.units import MIB

IDLE_SECONDS = 120  # after which a capped worker that no command has closed ends by itself
# Dask's code takes 23M in a capped worker that has been a peer. It comes out of the command's part of the cap, which
# nothing uses here, so that plans stay the same.
LINK_BYTES = 40 * MIB


@dataclass(frozen=True)
class RemoteJob:
    topic: str  # names the command, which listens there for [worker, kind, key, value]
    key: str
    budget: Budget
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    seconds: float
    is_joint: bool = False


@dataclass(frozen=True)
class Offer:
    """What one Dask worker has."""

    version: str
    sees_path: bool
    memory: int
    threads: int


class _Station:
    """Lives for as long as one command uses the Dask worker."""

    def __init__(self, budget: Budget, topic: str) -> None:
        self._dask_worker = distributed.get_worker()
        self._name = str(self._dask_worker.name)
        self._topic = topic
        memory = examine("", self._dask_worker).memory  # one that joined late may have less than the others
        self.worker = Worker(replace(budget, cap=min(budget.cap, max(memory, FLOOR))), self._report_memory)
        self._linked_budget = replace(self.worker.budget, cap=self.worker.budget.cap + LINK_BYTES)
        self.running: str | None = None  # the key of a job
        self._turn = threading.Lock()
        self._has_kernels = False
        self._idle_timer: threading.Timer | None = None

    def _tell(self, kind: str, key: str = "", value: float | str = 0) -> None:
        self._dask_worker.log_event(self._topic, [self._name, kind, key, value])

    def _report_memory(self, event: Event) -> None:
        if isinstance(event, Memory):
            self._tell("memory", value=event.used)

    def run(self, job: RemoteJob) -> Outcome[Any]:
        def progress(amount: float) -> None:
            self._tell("progress", job.key, amount)

        with self._turn:  # one job at a time, however many threads the Dask worker has
            if self._idle_timer:
                self._idle_timer.cancel()
            if not self._has_kernels:
                compile_missing(self.worker, self._report_memory)
                self._has_kernels = True
            if job.is_joint:
                self.worker.budget = self._linked_budget
            self._tell("started", job.key, self._dask_worker.address)
            self.running = job.key
            try:
                outcome = self.worker.call(job.function, job.arguments, progress, job.seconds)
            finally:
                self.running = None
                self._idle_timer = threading.Timer(IDLE_SECONDS, self.worker.stop)
                self._idle_timer.daemon = True
                self._idle_timer.start()
        outcome.worker = self._name
        return outcome


_stations: dict[tuple[str, str], _Station] = {}  # by topic and address: Dask workers may share a process
_stations_lock = threading.Lock()


def run_job(job: RemoteJob) -> Outcome[Any] | Exception:
    """Failures come back as values, so that Dask neither logs nor repeats them."""
    place = job.topic, distributed.get_worker().address
    with _stations_lock:
        if place not in _stations:
            _stations[place] = _Station(job.budget, job.topic)
        station = _stations[place]
    try:
        return station.run(job)
    except Exception as error:
        return error


def run_at_door(job: RemoteJob) -> Outcome[Any] | Exception:
    """With one more argument: one address of those that this Dask worker listens on, and its protection."""
    dask_worker = distributed.get_worker()
    scheme, location = parse_address(dask_worker.listener.contact_address)
    if scheme not in ("tcp", "tls"):
        return Unreachable(f"they talk by {scheme}")
    host, _ = parse_host_port(location)
    door = Door(unparse_address(scheme, unparse_host_port(host) + ":0"), dask_worker.security)
    return run_job(replace(job, arguments=(*job.arguments, door)))


def interrupt(topic: str, key: str, dask_worker: Any) -> None:
    station = _stations.get((topic, dask_worker.address))
    if station and station.running == key:
        station.worker.stop()


def close_station(topic: str, dask_worker: Any) -> None:
    if station := _stations.pop((topic, dask_worker.address), None):
        station.worker.stop(for_good=True)


def examine(path: str, dask_worker: Any) -> Offer:
    limit = dask_worker.memory_manager.memory_limit or math.inf
    return Offer(
        version=version("snugfit"),
        sees_path=Path(path).exists(),
        memory=int(min(system.available_memory(), limit - system.resident_bytes())),
        threads=min(dask_worker.state.nthreads, system.available_cores()),
    )
