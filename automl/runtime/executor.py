"""The small interface behind which jobs run, here or on a cluster."""

import contextlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar

from snugfit.automl.errors import BudgetError, SnugfitError
from snugfit.automl.events import Listener
from snugfit.automl.runtime.budget import IDLE_WORKER, Budget
from snugfit.automl.runtime.job import Outcome, OutOfMemory, WorkerLost
from snugfit.automl.runtime.kernels import compile_missing
from snugfit.automl.runtime.worker import Worker
from snugfit.automl.units import format_size

Result = TypeVar("Result")


class Executor(Protocol):
    @property
    def budget(self) -> Budget:
        """Of each worker."""

    @property
    def slots(self) -> int:
        """Jobs that can run at once."""

    @property
    def peak(self) -> int: ...

    def submit(
        self, function: Callable[..., Result], *arguments: Any, seconds: float = math.inf,
        progress: Callable[[float], None] | None = None, started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:  # fmt: skip
        """`started` is told the name of the worker, on a cluster."""

    def require_visible(self, path: str) -> object:
        """Raise unless every worker sees this path."""

    def refresh(self) -> None:
        """Replace the workers, to shed what reading has imported."""

    def close(self) -> None: ...


class LocalExecutor:
    slots = 1

    def __init__(self, budget: Budget, listener: Listener) -> None:
        self.budget, self._worker = budget, Worker(budget, listener)
        self._caller = ThreadPoolExecutor(1)
        try:
            self.compile_seconds = compile_missing(self._worker, listener)
        except BaseException:
            self.close()
            raise

    @property
    def peak(self) -> int:
        return self._worker.peak

    def submit(
        self, function: Callable[..., Result], *arguments: Any, seconds: float = math.inf,
        progress: Callable[[float], None] | None = None, started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:  # fmt: skip
        return self._caller.submit(self._worker.call, function, arguments, progress or (lambda amount: None), seconds)

    def require_visible(self, path: str) -> None:
        """The worker shares this process's files."""

    def refresh(self) -> None:
        self._worker.stop()

    def close(self) -> None:
        self._worker.stop(for_good=True)
        self._caller.shutdown(cancel_futures=True)


def shed_leftovers(executor: Executor, held: int = 0) -> None:
    """Plans assume an idle worker. One that keeps more, such as pyarrow after reading, is replaced."""
    with contextlib.suppress(WorkerLost):
        if executor.submit(int).result().idle > IDLE_WORKER + held:
            executor.refresh()


def run_all(
    executor: Executor, purpose: str, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]],
    progress: Callable[[float], None] | None = None, check: Callable[[], None] = lambda: None,
) -> list[Result]:  # fmt: skip
    """Run jobs that must succeed. One that costs its worker gets a fresh one, once. `check` may raise to give up."""
    results: dict[int, Result] = {}
    running: dict[Future[Outcome[Result]], int] = {}
    waiting, retried = list(reversed(range(len(jobs)))), set[int]()
    while waiting or running:
        while waiting and len(running) < 2 * executor.slots:  # one waits at each worker, which hides the round trip
            running[executor.submit(function, *jobs[waiting[-1]], progress=progress)] = waiting[-1]
            waiting.pop()
        for future in wait(running, 0.2, FIRST_COMPLETED).done:
            number = running.pop(future)
            try:
                results[number] = future.result().result
            except (OutOfMemory, WorkerLost) as error:
                if number in retried and isinstance(error, OutOfMemory):
                    cap = format_size(executor.budget.cap)
                    raise BudgetError(f"{purpose} needs more memory than {cap}. Raise --max-mem.") from None
                if number in retried:
                    raise SnugfitError(f"{purpose} failed twice: {error}.") from None
                retried.add(number)
                waiting.append(number)
        check()
    return [results[number] for number in range(len(jobs))]


def run_one(
    executor: Executor, purpose: str, function: Callable[..., Result], *arguments: Any,
    progress: Callable[[float], None] | None = None,
) -> Result:  # fmt: skip
    return run_all(executor, purpose, function, [arguments], progress)[0]
