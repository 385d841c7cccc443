"""What a job can see from inside a worker, and what comes back from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Result = TypeVar("Result")


@dataclass
class Context:
    threads: int = 1
    room: int = 2**30  # bytes that the job may still allocate
    progress: Callable[[float], None] = lambda amount: None

    def threads_for(self, bytes_each: int, reserved: int = 0) -> int:
        """One more piece of work than threads is under way at a time."""
        return max(1, min(self.threads, (self.room - reserved) // bytes_each - 1))


context = Context()


@dataclass
class Outcome(Generic[Result]):
    result: Result
    idle: int  # the worker's memory before the job
    peak: int
    worker: str = ""


class OutOfMemory(Exception):
    """The job reached the cap, and its worker was replaced."""


class WorkerLost(Exception):
    """The worker died or overran, and was replaced."""
