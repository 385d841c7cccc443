"""The workers of one machine, and whose turn it is. However many run, their limits add up to the one cap."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from snugfit.automl.events import Listener
from snugfit.automl.runtime.budget import Budget
from snugfit.automl.runtime.job import OutOfTime, WorkerLost
from snugfit.automl.runtime.worker import Worker


@dataclass(eq=False)
class Ticket:
    """A job's place in the queue."""

    sharers: int  # that the cap and the threads are divided between while it runs
    deadline: float  # on time.monotonic()


class Lanes:
    """Jobs start in their order. One that divides the cap differently waits until the others have ended."""

    def __init__(self, budget: Budget, listener: Listener) -> None:
        self._budget = budget
        self._listener = listener
        self._workers: list[Worker] = []
        self._busy: set[Worker] = set()
        self._queue: deque[Ticket] = deque()
        self._sharers = 1
        self._closed = False
        self._change = threading.Condition()
        self.first = self._add_worker()

    @property
    def peak(self) -> int:
        return max(worker.peak for worker in self._workers)

    def _add_worker(self) -> Worker:
        self._workers.append(Worker(self._budget, self._listener, neighbours=self._workers))
        return self._workers[-1]

    def line_up(self, ticket: Ticket) -> Ticket:
        with self._change:
            self._queue.append(ticket)
        return ticket

    def _may_start(self, ticket: Ticket) -> bool:
        if self._queue[0] is not ticket:
            return False
        return not self._busy or (ticket.sharers == self._sharers and len(self._busy) < self._sharers)

    def _free_worker(self, sharers: int) -> Worker:
        for spare in self._workers[sharers:]:  # even an idle one holds memory
            spare.stop()
        self._sharers = sharers
        worker = next((worker for worker in self._workers if worker not in self._busy), None) or self._add_worker()
        worker.budget = replace(self._budget, threads=max(self._budget.threads // sharers, 1), sharers=sharers)
        return worker

    @contextlib.contextmanager
    def turn(self, ticket: Ticket) -> Iterator[Worker]:
        """Waits for the turn of a ticket that has lined up."""
        seconds = ticket.deadline - time.monotonic() if ticket.deadline < math.inf else None
        with self._change:
            in_time = self._change.wait_for(lambda: self._closed or self._may_start(ticket), seconds)
            self._queue.remove(ticket)
            self._change.notify_all()
            if self._closed:
                raise WorkerLost("the run is ending")
            if not in_time:
                raise OutOfTime
            worker = self._free_worker(ticket.sharers)
            self._busy.add(worker)
        try:
            yield worker
        finally:
            with self._change:
                self._busy.remove(worker)
                self._change.notify_all()

    def stop(self, for_good: bool = False) -> None:
        with self._change:
            self._closed |= for_good
            self._change.notify_all()
            for worker in self._workers:
                worker.stop(for_good)
