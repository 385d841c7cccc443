"""Joint jobs, which run on several workers at once: what an executor offers for them, and how they fail."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar, runtime_checkable

from snugfit.automl.errors import SnugfitError
from snugfit.automl.runtime.job import Outcome, OutOfTime, WorkerLost

Result = TypeVar("Result")


class PeerLost(SnugfitError):
    """A connection to another peer has ended. That peer's own failure says why."""


class Unreachable(SnugfitError):
    """The peers could not connect."""


@runtime_checkable
class JointExecutor(Protocol):
    @property
    def peers(self) -> int:
        """The most workers that one job can have now."""

    def submit_joint(
        self,
        count: int,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float = math.inf,
        started: Callable[[str], None] | None = None,
    ) -> Future[Outcome[Result]]:
        """Each of `count` workers calls `function(*arguments, peers=, waited=)`. The result is that of rank 0.

        `waited` is the seconds that it took them to meet. If one fails, all stop, and the job is not tried again.
        """


def most_peers(executor: object) -> int:
    return executor.peers if isinstance(executor, JointExecutor) else 1


def first_cause(errors: Iterable[BaseException]) -> BaseException:
    """Of the failures of one job's peers, the one that brought on the others."""
    echoes = (OutOfTime, WorkerLost, Unreachable, PeerLost)  # each can follow from those before it

    def distance(error: BaseException) -> int:
        return next((place for place, kind in enumerate(echoes) if isinstance(error, kind)), -1)

    return min(errors, key=distance)
