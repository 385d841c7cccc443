"""Jobs on a Dask cluster. Each Dask worker keeps one capped snugfit worker, the same as a local run's."""

import concurrent.futures
import contextlib
import functools
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import distributed
import psutil
from distributed.utils import silence_logging_cmgr

from snugfit.automl.errors import InputError, SnugfitError
from snugfit.automl.events import Event, Listener, Memory, Stage
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import FLOOR, Budget, make_budget
from snugfit.automl.runtime.job import Outcome, WorkerLost
from snugfit.automl.runtime.kernels import compile_missing
from snugfit.automl.runtime.worker import Worker

Result = TypeVar("Result")
CONNECT_SECONDS, JOIN_SECONDS = 4, 30
IDLE_SECONDS = 120  # after which a capped worker that no command has closed ends by itself
MOST_CALLS = 1024


class _Station:
    """Lives in a Dask worker for as long as one command uses it."""

    def __init__(self, budget: Budget, topic: str) -> None:
        self.dask_worker, self.topic = distributed.get_worker(), topic
        own = _examine("", self.dask_worker)  # one that joined late may have less than the others
        budget = replace(budget, cap=min(budget.cap, max(int(own["memory"]), FLOOR)))
        self.worker, self.turn = Worker(budget, self.tell), threading.Lock()
        self.compile_seconds: float | None = None
        self.timer: threading.Timer | None = None

    def tell(self, event: Event | tuple[str, Any]) -> None:
        if isinstance(event, Memory | tuple):
            kind, value = ("memory", event.used) if isinstance(event, Memory) else event
            self.dask_worker.log_event(self.topic, [str(self.dask_worker.name), kind, value])

    def run(self, key: str, function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Outcome[Any]:
        with self.turn:  # one job at a time, however many threads the Dask worker has
            if self.timer:
                self.timer.cancel()
            if self.compile_seconds is None:
                self.compile_seconds = compile_missing(self.worker, self.tell)
            self.tell(("started", key))
            try:
                outcome = self.worker.call(function, arguments, lambda amount: self.tell((key, amount)), seconds)
            finally:
                self.timer = threading.Timer(IDLE_SECONDS, self.worker.stop)
                self.timer.daemon = True
                self.timer.start()
        outcome.worker = str(self.dask_worker.name)
        return outcome


_stations: dict[tuple[str, str], _Station] = {}
_stations_lock = threading.Lock()


def _run_job(topic: str, budget: Budget, key: str, job: tuple[Any, ...]) -> Outcome[Any] | Exception:
    """Failures come back as values, so that Dask neither logs nor repeats them."""
    with _stations_lock:
        place = topic, distributed.get_worker().address
        station = _stations[place] = _stations.get(place) or _Station(budget, topic)
    try:
        return station.run(key, *job)
    except Exception as error:
        return error


def _close(topic: str) -> None:
    for place in [place for place in _stations if place[0] == topic]:
        _stations.pop(place).worker.stop(for_good=True)


def _examine(path: str, dask_worker: Any) -> dict[str, Any]:
    own = dask_worker.memory_manager.memory_limit or math.inf
    return {
        "version": version("snugfit"),
        "sees": Path(path).exists(),
        "memory": min(system.available_memory(), own - psutil.Process().memory_info().rss),
        "threads": min(dask_worker.state.nthreads, system.available_cores()),
    }


class ClusterExecutor:
    def __init__(
        self, address: str, max_mem: int | None, threads: int | None, scratch: Path, listener: Listener
    ) -> None:
        self._stack = contextlib.ExitStack()
        self._topic = f"snugfit-{uuid.uuid4().hex}"
        self._listener = listener
        self._progress: dict[str, Callable[[float], None]] = {}
        self._starts: dict[str, Callable[[str], None]] = {}
        self._callers, self.peak, self.compile_seconds = ThreadPoolExecutor(MOST_CALLS), 0, 0.0
        self._busy: dict[str, str] = {}
        # They log a traceback for what is reported here in a sentence.
        self._stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        logging.getLogger("tornado").setLevel(logging.CRITICAL)
        try:
            listener(Stage("Connecting to the cluster"))
            self._client = self._connect(address, threads)
            self._stack.callback(self._release)
            self.budget = self._agree(max_mem, threads, scratch)
            self._client.subscribe_topic(self._topic, self._heard)
            started = time.monotonic()
            for future in [self.submit(int) for _ in range(self.slots)]:  # each compiles its kernels if it must
                future.result()
            self.compile_seconds = (seconds := time.monotonic() - started) * (seconds > 5)
        except BaseException:
            self.close()
            raise

    def _connect(self, address: str, threads: int | None) -> Any:
        if address == "local":
            each = threads or 1
            address = self._stack.enter_context(
                distributed.LocalCluster(
                    n_workers=max(system.available_cores() // each, 1),
                    threads_per_worker=each,
                    host="127.0.0.1",
                    dashboard_address=None,
                    silence_logs=logging.CRITICAL,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    worker_dashboard_address="127.0.0.1:0",
                )
            )
        try:
            client = self._stack.enter_context(
                distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            )
            client.wait_for_workers(1, JOIN_SECONDS)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"No Dask scheduler with a worker answers at {address} ({error}). Check the address."
            ) from None
        return client

    def require_visible(self, path: str) -> dict[str, dict[str, Any]]:
        try:
            workers: dict[str, dict[str, Any]] = self._client.run(_examine, path)
        except ImportError as error:
            raise InputError(f"A Dask worker lacks snugfit ({error}). Install the same version on all.") from None
        for address, found in workers.items():
            if found["version"] != version("snugfit"):
                raise InputError(
                    f"The worker {address} has snugfit {found['version']}. Install {version('snugfit')} on all."
                )
            if not found["sees"]:
                raise InputError(
                    f"The worker {address} cannot see {path}. Put data, SNUGFIT_CACHE and --out on a shared disk."
                )
        return workers

    def _agree(self, max_mem: int | None, threads: int | None, scratch: Path) -> Budget:
        """One budget for all, so that a trial is the same wherever it runs."""
        workers = self.require_visible(str(scratch)).values()
        available, cores = (int(min(found[key] for found in workers)) for key in ("memory", "threads"))
        return make_budget(max_mem, threads, self._listener, False, (available, cores))

    @property
    def slots(self) -> int:
        return max(len(self._ask(self._client.nthreads)), 1)

    def _ask(self, question: Callable[[], Result]) -> Result:
        try:
            if self._client.status == "running":
                return question()
        except (OSError, concurrent.futures.CancelledError):
            pass
        raise SnugfitError("The Dask scheduler was lost. Go on with `snugfit resume`, with or without --cluster.")

    def _heard(self, event: tuple[float, list[Any]]) -> None:
        worker, kind, value = event[1]
        if kind == "memory":
            self.peak = max(self.peak, value)
            self._listener(Memory(value, worker))
        elif kind == "started":
            self._starts.get(value, lambda worker: None)(worker)
        elif progress := self._progress.get(kind):
            progress(value)

    def submit(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        progress: Callable[[float], None] | None = None,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        return self._callers.submit(self._call, (function, arguments, seconds), progress, started)

    def _call(self, job: tuple[Any, ...], progress: Any, started: Any) -> Outcome[Any]:
        key = f"{job[0].__name__}-{uuid.uuid4().hex}"
        self._progress[key], self._starts[key] = progress, started or (lambda worker: None)
        with _stations_lock:  # a hint, since Dask takes a worker with spare threads for an idle one
            busy = list(self._busy.values())
            self._busy[key] = min(self._ask(self._client.nthreads), key=busy.count, default="")
        try:
            place = {"workers": [self._busy[key]], "allow_other_workers": True} if self._busy[key] else {}
            future = self._client.submit(
                functools.partial(_run_job, self._topic, self.budget, key, job), key=key, **place
            )
            answer = self._ask(future.result)
        except distributed.KilledWorker:
            raise WorkerLost("the workers that tried it were lost") from None
        finally:
            del self._progress[key], self._starts[key], self._busy[key]
        if isinstance(answer, Exception):
            raise answer
        self.peak = max(self.peak, answer.peak)
        return answer  # type: ignore[no-any-return]

    def refresh(self) -> None:
        self._ask(lambda: self._client.run(_close, self._topic))

    def _release(self) -> None:
        with contextlib.suppress(SnugfitError):
            self.refresh()

    def close(self) -> None:
        self._stack.close()
        self._callers.shutdown(wait=False, cancel_futures=True)
