"""What comes back from a job."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Result = TypeVar("Result")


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
