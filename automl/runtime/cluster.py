"""Jobs on a Dask cluster, as the command sees them. `station` is the other end."""

import concurrent.futures
import contextlib
import functools
import logging
import math
import secrets
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import distributed
from distributed.utils import silence_logging_cmgr

from snugfit.automl.errors import InputError, SnugfitError
from snugfit.automl.events import Listener, Memory, Note, Stage
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import Budget, make_budget
from snugfit.automl.runtime.executor import interruptible
from snugfit.automl.runtime.job import Outcome, OutOfTime, WorkerLost
from snugfit.automl.runtime.joint import PeerLost, Unreachable, first_cause
from snugfit.automl.runtime.link import Meeting, open_link, run_linked
from snugfit.automl.runtime.station import Offer, RemoteJob, close_station, examine, interrupt, run_at_door, run_job

Result = TypeVar("Result")
CONNECT_SECONDS = 4
JOIN_SECONDS = 30  # for the first worker
REJOIN_SECONDS = 15  # for a new one when the last is lost; Dask's nanny restarts one in a few
POLL_SECONDS = 0.5  # between two looks at the clock and the workers, while a job runs
GRACE_SECONDS = 1  # past a job's deadline, for its own worker to report it
ECHO_SECONDS = 1  # after one peer of a joint job has failed, for the others to report
RELEASE_SECONDS = 3  # for the workers to stop their processes; one that hangs is left to its idle timer
LONGEST_START_SECONDS = 5  # a start that takes longer has compiled kernels
MOST_CALLS = 1024
RESUME = "Go on with `snugfit resume`, with or without --cluster."


@dataclass
class _Call:
    """A job that is under way."""

    address: str  # of the worker that it runs on, or else was meant for, if there was any
    progress: Callable[[float], None] | None = None
    started: Callable[[str], None] | None = None


class ClusterExecutor:
    def __init__(
        self, address: str, max_mem: int | None, threads: int | None, scratch: Path, listener: Listener
    ) -> None:
        self.peak = 0
        self.compile_seconds = 0.0
        self._listener = listener
        self._is_local = address == "local"
        self._topic = f"snugfit-{uuid.uuid4().hex}"
        self._stack = contextlib.ExitStack()
        self._callers = ThreadPoolExecutor(MOST_CALLS)
        self._calls: dict[str, _Call] = {}
        self._calls_lock = threading.Lock()
        self._empty_since: float | None = None
        self._can_link = True
        # They log a traceback for what is reported here in a sentence.
        self._stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        logging.getLogger("tornado").setLevel(logging.CRITICAL)
        try:
            listener(Stage("Connecting to the cluster"))
            self._client = self._connect(self._start_local(threads or 1) if self._is_local else address)
            self._stack.callback(self._release)
            self.budget = self._agree(max_mem, threads, scratch)
            self._client.subscribe_topic(self._topic, self._heard)
            self._start_workers()
        except BaseException:
            self.close()
            raise

    def _start_local(self, threads: int) -> Any:
        """Its Dask workers only pass jobs on, so they are threads. Processes would run the user's script again."""
        cluster = distributed.LocalCluster(
            n_workers=max(system.available_cores() // threads, 1),
            threads_per_worker=threads,
            processes=False,
            memory_limit=None,  # else Dask would pause them for the memory of the user's own process
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        )
        return self._stack.enter_context(cluster)

    def _connect(self, address: Any) -> Any:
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

    def _start_workers(self) -> None:
        """Each compiles its kernels if it must."""
        started = time.monotonic()
        for future in [self.submit(int) for _ in range(self.slots)]:
            future.result()
        seconds = time.monotonic() - started
        if seconds > LONGEST_START_SECONDS:
            self.compile_seconds = seconds

    def require_visible(self, path: str) -> list[Offer]:
        try:
            offers: dict[str, Offer] = self._client.run(examine, path)
        except ImportError as error:
            raise InputError(
                f"A Dask worker lacks snugfit {version('snugfit')} ({error}). Install the same version on all."
            ) from None
        for address, offer in offers.items():
            if offer.version != version("snugfit"):
                raise InputError(
                    f"The worker {address} has snugfit {offer.version}. Install {version('snugfit')} on all."
                )
            if not offer.sees_path:
                raise InputError(
                    f"The worker {address} cannot see {path}. Put data, SNUGFIT_CACHE and --out on a shared disk."
                )
        return list(offers.values())

    def _agree(self, max_mem: int | None, threads: int | None, scratch: Path) -> Budget:
        """One budget for all, so that a trial is the same wherever it runs."""
        offers = self.require_visible(str(scratch))
        if not offers:
            raise InputError("The cluster has lost its workers. Start one, and try again.")
        memory = min(offer.memory for offer in offers)
        if self._is_local:
            memory //= len(offers)
        cores = min(offer.threads for offer in offers)
        return make_budget(max_mem, threads, self._listener, covers_parent=False, machine=(memory, cores))

    @property
    def slots(self) -> int:
        return max(len(self._addresses()), 1)

    @property
    def peers(self) -> int:
        return self.slots if self._can_link else 1

    def _least_busy(self) -> list[str]:
        busy = [call.address for call in self._calls.values()]
        return sorted(self._addresses(), key=busy.count)

    def _addresses(self) -> list[str]:
        """Of the workers that there are now."""
        addresses = list(self._ask(self._client.nthreads))
        if addresses:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
        return addresses

    def _ask(self, question: Callable[[], Result]) -> Result:
        try:
            if self._client.status == "running":
                return question()
        except (OSError, concurrent.futures.CancelledError):
            pass
        raise SnugfitError(f"The Dask scheduler was lost. {RESUME}")

    def _heard(self, event: tuple[float, list[Any]]) -> None:
        worker, kind, key, value = event[1]
        call = self._calls.get(key)
        if kind == "memory":
            self.peak = max(self.peak, value)
            self._listener(Memory(value, worker))
        elif kind == "started" and call:
            call.address = value
            if call.started:
                call.started(worker)
        elif kind == "progress" and call and call.progress:
            call.progress(value)

    def submit(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        progress: Callable[[float], None] | None = None,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        named = function.func if isinstance(function, functools.partial) else function
        key = f"{named.__name__}-{uuid.uuid4().hex}"
        job = RemoteJob(self._topic, key, self.budget, function, arguments, seconds)
        return interruptible(self._callers.submit(self._call, job, progress, started))

    def _call(
        self, job: RemoteJob, progress: Callable[[float], None] | None, started: Callable[[str], None] | None
    ) -> Outcome[Any]:
        deadline = time.monotonic() + job.seconds + GRACE_SECONDS
        with self._calls_lock:  # a hint, since Dask takes a worker with spare threads for an idle one
            address = next(iter(self._least_busy()), "")
            self._calls[job.key] = _Call(address, progress, started)
        try:
            place = {"workers": [address], "allow_other_workers": True} if address else {}
            future = self._client.submit(functools.partial(run_job, job), key=job.key, **place)
            return self._wait(future, deadline)
        finally:
            with self._calls_lock:
                del self._calls[job.key]

    def submit_joint(
        self,
        count: int,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        token = secrets.token_hex()
        with self._calls_lock:  # at once, so that the next job goes elsewhere
            members = self._least_busy()[:count]
            claims = {uuid.uuid4().hex: _Call(address) for address in members}
            self._calls |= claims

        def call() -> Outcome[Result]:
            try:
                if len(members) < count:
                    raise PeerLost
                return self._call_jointly(members, token, function, arguments, seconds, started)
            except PeerLost:
                raise WorkerLost("one of its workers was lost") from None
            except Unreachable as error:
                self._can_link = False
                self._listener(Note(f"The workers cannot reach one another ({error}), so each trial runs on one."))
                raise WorkerLost("its workers could not reach one another") from None
            finally:
                with self._calls_lock:
                    for key in claims:
                        del self._calls[key]

        return interruptible(self._callers.submit(call))

    def _call_jointly(
        self,
        members: list[str],
        token: str,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        seconds: float,
        started: Callable[[str], None] | None,
    ) -> Outcome[Result]:
        """All listen first, which holds no worker back. So none waits for a peer that is behind another job."""
        began = time.monotonic()
        doors = self._call_each(run_at_door, open_link, dict.fromkeys(members, (token,)), seconds)
        names = ", ".join(door.worker for door in doors)
        if started:
            started(names)
        addresses = [door.result for door in doors]
        waited = time.monotonic() - began
        parts = {
            member: (Meeting(token, addresses, rank, waited), function, arguments)
            for rank, member in enumerate(members)
        }
        outcomes = self._call_each(run_job, run_linked, parts, seconds - waited)
        fullest = max(outcomes, key=lambda outcome: outcome.peak - outcome.idle)
        return replace(fullest, result=outcomes[0].result, worker=names)

    def _call_each(
        self,
        entry: Callable[[RemoteJob], Any],
        function: Callable[..., Result],
        arguments: dict[str, tuple[Any, ...]],
        seconds: float,
    ) -> list[Outcome[Result]]:
        """On just the workers that `arguments` names. If one fails, the others are stopped."""
        deadline = time.monotonic() + seconds + GRACE_SECONDS
        tasks = {}
        for address, own in arguments.items():
            key = f"{function.__name__}-{uuid.uuid4().hex}"
            job = RemoteJob(self._topic, key, self.budget, function, own, seconds, is_joint=True)
            send = functools.partial(self._client.submit, functools.partial(entry, job), key=key, workers=[address])
            tasks[address] = self._ask(send)
        calls = {address: self._callers.submit(self._wait, task, deadline, address) for address, task in tasks.items()}
        wait(calls.values(), return_when=FIRST_EXCEPTION)
        # The others end by themselves at their next sum, and one of them may know the cause.
        ended = wait(calls.values(), max(min(ECHO_SECONDS, deadline - GRACE_SECONDS - time.monotonic()), 0)).done
        errors = [error for call in ended if (error := call.exception())]
        if not errors:
            return [call.result() for call in calls.values()]
        for address, task in tasks.items():
            if calls[address] not in ended:
                task.release()
                self._callers.submit(self._client.run, interrupt, self._topic, task.key, workers=[address])
        raise first_cause(errors)

    def _wait(self, future: Any, deadline: float, only_worker: str | None = None) -> Outcome[Any]:
        """Dask itself would wait for ever for a worker that never comes."""

        def poll() -> Outcome[Any] | Exception | None:
            try:
                return future.result(POLL_SECONDS)  # type: ignore[no-any-return]
            except distributed.KilledWorker:
                return WorkerLost("the workers that tried it were lost")
            except TimeoutError:
                return None

        while (answer := self._ask(poll)) is None:
            addresses = self._addresses()
            if only_worker and only_worker not in addresses:
                future.release()
                raise WorkerLost("one of its workers was lost")
            now = time.monotonic()
            empty_since = self._empty_since
            if empty_since is not None and now > min(deadline, empty_since + REJOIN_SECONDS):
                raise SnugfitError(f"The cluster has lost its last worker. {RESUME}")
            if now > deadline:
                future.release()
                raise OutOfTime
        if isinstance(answer, Exception):
            raise answer
        self.peak = max(self.peak, answer.peak)
        return answer

    def refresh(self) -> None:
        self._ask(lambda: self._client.run(close_station, self._topic))

    def _release(self) -> None:
        with contextlib.suppress(SnugfitError):
            self._ask(lambda: self._client.run(close_station, self._topic, callback_timeout=RELEASE_SECONDS))

    def close(self) -> None:
        self._stack.close()
        self._callers.shutdown(wait=False, cancel_futures=True)
