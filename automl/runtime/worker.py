"""A worker process as its parent sees it: started on demand, watched, and replaced after any failure."""

import contextlib
import math
import pickle
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from snugfit.automl.errors import BudgetError, SnugfitError
from snugfit.automl.events import Listener, Memory
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import SLACK, Budget
from snugfit.automl.runtime.job import Outcome, OutOfMemory, OutOfTime, Request, WorkerLost
from snugfit.automl.units import MIB, format_size

Result = TypeVar("Result")
POLL_SECONDS = 0.02
CLOSE_POLL_SECONDS = 0.004  # once the worker has passed CLOSE_SHARE of its limit
CLOSE_SHARE = 0.8
REPORT_SECONDS = 0.25  # between two readings for the live view
# Imports make many objects and no garbage, so `main` starts the collector after them.
_ARGUMENTS = ["-P", "-c", "import gc; gc.disable(); from snugfit.automl.runtime.worker_main import main; main()"]
_early: list["subprocess.Popen[bytes]"] = []


def start_early() -> None:
    """Lets the first worker do its imports while a command does its own."""
    _early.append(system.start_python(_ARGUMENTS))


def drop_early() -> None:
    while _early:
        with _early.pop() as process:
            process.kill()


class Worker:
    """On Linux its process ends with the thread that started it, so call it only from threads that last."""

    def __init__(self, budget: Budget, listener: Listener, neighbours: Sequence["Worker"] = ()) -> None:
        self.budget = budget
        self._neighbours = neighbours  # under the same cap
        self.listener = listener
        self.peak = 0  # of all the processes that the cap covers
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def start(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise WorkerLost("the run is ending")
            if self._process is None or self._process.poll() is not None:
                self._process = _early.pop() if _early else system.start_python(_ARGUMENTS)
            return self._process

    def stop(self, for_good: bool = False) -> None:
        with self._lock:
            process = self._process
            self._process = None
            self._closed |= for_good
        if process:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()

    def call(
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...] = (),
        progress: Callable[[float], None] | None = None,
        seconds: float = math.inf,
    ) -> Outcome[Result]:
        """Raises OutOfMemory, WorkerLost, JobFailed, or OutOfTime if the job takes longer than `seconds`."""
        job = pickle.dumps((function, arguments))
        process = self.start()
        request = Request(self.budget.worker_limit(), self.budget.threads, job)
        watch = _Watch(self, process, request.limit, deadline=time.monotonic() + seconds)
        try:
            answer = _exchange(process, request, watch, progress)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            process.kill()  # it may be alive, if only its answer was garbled
            answer = watch.verdict or _cause_of_death(process.wait())
        finally:
            watch.finished.set()
        if isinstance(answer, OutOfMemory | WorkerLost):
            self.stop()
        if isinstance(answer, OutOfMemory):  # code may have taken the room, and the next worker's need not
            system.uncache_libraries()
        if isinstance(answer, BaseException):
            raise answer
        answer.peak = max(answer.peak, watch.peak)
        self.note_use(answer.peak)
        return answer

    def first_call(self, function: Callable[[], Result]) -> Result:
        """A job that needs no room, which shows that a worker can start under the cap. It gets two tries."""
        with contextlib.suppress(OutOfMemory, WorkerLost):
            return self._call_with_room_left(function)
        try:
            return self._call_with_room_left(function)
        except OutOfMemory:
            cap = format_size(self.budget.cap)
            raise BudgetError(
                f"Here Python and its libraries take all of {cap} before any work. Raise --max-mem."
            ) from None
        except WorkerLost as error:
            raise SnugfitError(f"A worker could not start: {error}. Reinstall snugfit.") from None

    def _call_with_room_left(self, function: Callable[[], Result]) -> Result:
        outcome = self.call(function)
        if outcome.idle + SLACK > self.budget.worker_limit():  # the job ended before the watch could look
            self.stop()
            system.uncache_libraries()
            raise OutOfMemory
        return outcome.result

    def resident_bytes(self) -> int:
        process = self._process
        return system.resident_bytes(process.pid) if process else 0

    def note_use(self, worker_bytes: int) -> int:
        used = worker_bytes + sum(other.resident_bytes() for other in self._neighbours if other is not self)
        if self.budget.covers_parent:
            used += system.resident_bytes()
        self.peak = max(self.peak, used)
        return used


def _exchange(
    process: "subprocess.Popen[bytes]", request: Request, watch: "_Watch", progress: Callable[[float], None] | None
) -> Outcome[Any] | BaseException:
    """Send a job, and follow its messages up to its answer."""
    assert process.stdin and process.stdout
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    while True:
        match pickle.load(process.stdout):
            case "idle", resident:
                watch.peak = resident  # what the last job left has been freed by now
            case "progress", amount if progress:
                progress(amount)
            case "answer", Outcome() | BaseException() as answer:
                return answer


def _cause_of_death(code: int) -> OutOfMemory | WorkerLost:
    if system.was_aborted(code):  # what a Rust or C++ library does when the limit refuses it memory
        return OutOfMemory()
    return WorkerLost(f"its process ended with code {code}")


class _Watch:
    """The last resort: it polls the worker's memory, and kills it at the limit or the deadline."""

    def __init__(self, worker: Worker, process: "subprocess.Popen[bytes]", limit: int, deadline: float) -> None:
        self.finished = threading.Event()
        self.peak = 0
        self.verdict: Exception | None = None
        threading.Thread(target=self._poll, args=[worker, process, limit, deadline], daemon=True).start()

    def _poll(self, worker: Worker, process: "subprocess.Popen[bytes]", limit: int, deadline: float) -> None:
        reported = 0.0
        used = 0
        while not self.finished.wait(POLL_SECONDS if used < CLOSE_SHARE * limit else CLOSE_POLL_SECONDS):
            used = system.resident_bytes(process.pid)
            now = time.monotonic()
            self.peak = max(self.peak, used)
            if used > limit - MIB or now > deadline:
                self.verdict = OutOfTime() if now > deadline else OutOfMemory()
                process.kill()
            if now - reported > REPORT_SECONDS:
                worker.listener(Memory(worker.note_use(used)))
                reported = now
