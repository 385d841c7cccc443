"""The small interface behind which jobs run, here or on a cluster."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from snugfit.automl.errors import SnugfitError
from snugfit.automl.events import Listener
from snugfit.automl.runtime.budget import IDLE_WORKER, Budget
from snugfit.automl.runtime.job import MemoryShort, Outcome, OutOfMemory, WorkerLost
from snugfit.automl.runtime.kernels import compile_missing
from snugfit.automl.runtime.lanes import Lanes, Ticket
from snugfit.automl.units import format_size

Result = TypeVar("Result")
JOBS_A_SLOT = 2  # one waits at each worker, which hides the round trip
MOST_CALLERS = 1024  # threads, of which each job that runs or waits needs one; they are made only then
CHECK_SECONDS = 0.2  # between two chances to give up


class Executor(Protocol):
    @property
    def budget(self) -> Budget:
        """Of each worker."""

    @property
    def slots(self) -> int:
        """Jobs that can run at once."""

    @property
    def peak(self) -> int:
        """The most memory that any one cap has had to cover."""

    def submit(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        progress: Callable[[float], None] | None = None,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        """`started` is told the name of the worker, on a cluster."""

    def require_visible(self, path: str) -> object:
        """Raise unless every worker sees this path."""

    def refresh(self) -> None:
        """Replace the workers, to shed what reading has imported."""

    def close(self) -> None: ...


class _Interruptible(Future[Result]):
    """On Windows, Ctrl-C does not end a wait on a lock. It is seen between two short waits."""

    def result(self, timeout: float | None = None) -> Result:
        while timeout is None and not self.done():
            wait([self], CHECK_SECONDS)
        return super().result(timeout)


def interruptible(inner: Future[Result]) -> Future[Result]:
    outer = _Interruptible[Result]()

    def pass_on(done: Future[Result]) -> None:
        try:
            outer.set_result(done.result())
        except BaseException as error:
            outer.set_exception(error)

    inner.add_done_callback(pass_on)
    return outer


class LocalExecutor:
    """`slots` may be set at any time. Later jobs then run so many at once, each in its share of the budget."""

    def __init__(self, budget: Budget, listener: Listener) -> None:
        self.budget = budget
        self.slots = 1
        self._lanes = Lanes(budget, listener)
        self._callers = ThreadPoolExecutor(MOST_CALLERS)
        try:
            self.compile_seconds = compile_missing(self._lanes.first, listener)
        except BaseException:
            self.close()
            raise

    @property
    def peak(self) -> int:
        return self._lanes.peak

    def submit(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        progress: Callable[[float], None] | None = None,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        def call(ticket: Ticket) -> Outcome[Result]:
            try:
                with self._lanes.turn(ticket) as worker:
                    return worker.call(function, arguments, progress, ticket.deadline - time.monotonic())
            except OutOfMemory:
                if ticket.sharers == 1:
                    raise
            # Nothing fails for having had only a share of the cap.
            return call(self._lanes.line_up(replace(ticket, sharers=1)))

        ticket = self._lanes.line_up(Ticket(self.slots, deadline=time.monotonic() + seconds))
        return interruptible(self._callers.submit(call, ticket))

    def require_visible(self, path: str) -> None:
        """The workers share this process's files."""

    def refresh(self) -> None:
        self._lanes.stop()

    def close(self) -> None:
        self._lanes.stop(for_good=True)
        self._callers.shutdown(cancel_futures=True)


def shed_leftovers(executor: Executor, held: int = 0) -> None:
    """Plans assume an idle worker. One that keeps more, such as pyarrow after reading, is replaced."""
    with contextlib.suppress(OutOfMemory, WorkerLost):  # either has replaced it
        if executor.submit(int).result().idle > IDLE_WORKER + held:
            executor.refresh()


def run_all(
    executor: Executor,
    purpose: str,
    function: Callable[..., Result],
    jobs: Sequence[tuple[Any, ...]],
    progress: Callable[[float], None] | None = None,
    check: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Run jobs that must succeed. One that costs its worker gets a fresh one, once. `check` may raise to give up."""
    results: dict[int, Result] = {}
    running: dict[Future[Outcome[Result]], int] = {}
    waiting = deque(range(len(jobs)))
    retried: set[int] = set()
    while waiting or running:
        while waiting and len(running) < JOBS_A_SLOT * executor.slots:
            number = waiting.popleft()
            running[executor.submit(function, *jobs[number], progress=progress)] = number
        for future in wait(running, CHECK_SECONDS, FIRST_COMPLETED).done:
            number = running.pop(future)
            try:
                results[number] = future.result().result
            except (OutOfMemory, WorkerLost) as error:
                if number in retried:
                    raise as_users_see_it(error, purpose, executor.budget) from None
                retried.add(number)
                waiting.appendleft(number)
        check()
    return [results[number] for number in range(len(jobs))]


def run_one(
    executor: Executor,
    purpose: str,
    function: Callable[..., Result],
    *arguments: Any,
    progress: Callable[[float], None] | None = None,
) -> Result:
    return run_all(executor, purpose, function, [arguments], progress)[0]


def as_users_see_it(error: OutOfMemory | WorkerLost, purpose: str, budget: Budget) -> SnugfitError:
    """For a job that the command cannot do without."""
    if isinstance(error, OutOfMemory):
        return MemoryShort(f"{purpose} needs more memory than {format_size(budget.cap)}. Raise --max-mem.")
    return SnugfitError(f"{purpose} failed: {error}.")
