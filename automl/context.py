"""What a job may use, as its worker has set it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Context:
    threads: int = 1
    room: int = 2**30  # bytes that the job may still allocate
    progress: Callable[[float], None] = lambda amount: None

    def threads_for(self, bytes_each: int, reserved: int = 0) -> int:
        """One more piece of work than threads is under way at a time."""
        return max(1, min(self.threads, (self.room - reserved) // bytes_each - 1))


context = Context()
