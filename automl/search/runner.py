"""Sends trials to workers, and says how each ended."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from snugfit.automl.events import Failure, Trial
from snugfit.automl.folds.rows import RunData
from snugfit.automl.runtime.executor import Executor
from snugfit.automl.runtime.job import JobFailed, Outcome, OutOfMemory, OutOfTime, WorkerLost
from snugfit.automl.runtime.joint import JointExecutor, most_peers
from snugfit.automl.search.fitting import TrialJob, TrialResult, run_trial
from snugfit.automl.search.governor import Decision
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.schedule import Schedule
from snugfit.automl.units import MIB

WAIT_SECONDS = 0.5  # then the schedule is read again, since a cluster's workers come and go
RETRY_TIMES = 2  # a lost trial is tried again if this many times what it took are left
RESTART_SECONDS = 1  # and the time to start a worker


@dataclass
class Runner:
    run: RunData
    executor: Executor
    narrowed: Callable[[Trial, int], tuple[Decision, float]]  # a trial's decision and cost on so many workers
    _running: dict[Future[Outcome[TrialResult]], tuple[Trial, TrialJob]] = field(default_factory=dict, init=False)
    _gathering: list[tuple[Trial, TrialJob]] = field(default_factory=list, init=False)  # until workers are free
    _retried: set[int] = field(default_factory=set, init=False)

    def submit(self, trial: Trial, job: TrialJob, patience: float) -> None:
        if trial.workers > 1 and not self._has_workers_for(trial):
            trial.worker = ""
            self._gathering.append((trial, job))
        else:
            self._send(trial, job, patience)

    def _has_workers_for(self, trial: Trial) -> bool:
        busy = sum(other.workers for other, _ in self._running.values())
        return busy + min(trial.workers, most_peers(self.executor)) <= self.executor.slots

    def _send(self, trial: Trial, job: TrialJob, patience: float) -> None:
        self.run.work.forget_trial(trial.number)  # a killed command may have left files under this number
        started = functools.partial(setattr, trial, "worker")
        if trial.workers > 1:
            assert isinstance(self.executor, JointExecutor)
            future = self.executor.submit_joint(
                trial.workers, run_trial, self.run, job, seconds=patience, started=started
            )
        else:
            future = self.executor.submit(run_trial, self.run, job, seconds=patience, started=started)
        self._running[future] = trial, job

    def _send_late(self, trial: Trial, job: TrialJob, workers: int, ledger: Ledger, schedule: Schedule) -> None:
        """With the workers and the time that there are by now. It may turn out to fail instead."""
        if workers < trial.workers:
            decision, trial.cost = self.narrowed(trial, workers)
            _narrow(trial, workers, decision)
            if decision.skipped:
                _fail(trial, "memory", decision.skipped)
                return
            job = replace(job, settings=decision.settings, parallel=decision.parallel, threads=decision.threads)
        left = max(_seconds_left(trial, ledger, schedule) - RESTART_SECONDS, 0)
        trial.started = round(schedule.spent, 2)
        self.submit(trial, replace(job, seconds=min(job.seconds, left)), schedule.patience(ledger))

    def _retry(self, trial: Trial, job: TrialJob, error: WorkerLost, ledger: Ledger, schedule: Schedule) -> None:
        """A trial gets a second try. A joint one gets more, each on fewer workers."""
        workers = min(trial.workers, most_peers(self.executor))
        if trial.number in self._retried and workers == trial.workers:
            workers //= 2
        needed = RESTART_SECONDS + (RETRY_TIMES * trial.seconds if trial.workers == 1 else 0)
        if not (ledger.saved or ledger.whole):  # a hurried model beats none
            needed = 0
        if workers and _seconds_left(trial, ledger, schedule) > needed:
            self._retried.add(trial.number)
            self._send_late(trial, job, workers, ledger, schedule)
        else:
            _fail(trial, "error", str(error))

    def _send_gathered(self, ledger: Ledger, now: Callable[[], Schedule]) -> Iterator[Trial]:
        """Only while the search waits, so that the last trial's model is saved before all workers are taken."""
        while self._gathering and self._has_workers_for(self._gathering[0][0]):
            trial, job = self._gathering.pop(0)
            schedule = now()
            if _seconds_left(trial, ledger, schedule) > RESTART_SECONDS or not (ledger.saved or ledger.whole):
                self._send_late(trial, job, min(trial.workers, most_peers(self.executor)), ledger, schedule)
            else:
                _fail(trial, "time", "its workers came free too late", state="skipped")
            if trial.state != "running":
                yield trial

    def collect(self, ledger: Ledger, now: Callable[[], Schedule]) -> Iterator[Trial]:
        """Wait briefly, and give the trials that have ended."""
        yield from self._send_gathered(ledger, now)
        for future in wait(self._running, WAIT_SECONDS, FIRST_COMPLETED).done:
            trial, job = self._running.pop(future)
            schedule = now()
            trial.seconds = round(schedule.spent - trial.started, 3)
            try:
                _complete(trial, future.result())
            except OutOfMemory:
                _fail(trial, "memory", "it passed its plan and was stopped at the cap")
            except OutOfTime as error:
                _fail(trial, "time", str(error))
            except WorkerLost as error:
                self._retry(trial, job, error, ledger, schedule)
            except JobFailed as error:
                _fail(trial, "error", error.summary)
            if trial.state != "running":
                yield trial


def _seconds_left(trial: Trial, ledger: Ledger, schedule: Schedule) -> float:
    return schedule.refit_seconds(ledger) if trial.origin == "refit" else schedule.trial_seconds(ledger)


def _narrow(trial: Trial, workers: int, decision: Decision) -> None:
    changes = {change.partition("=")[0]: change for change in (*trial.shrunk, *decision.changes)}
    trial.workers = workers
    trial.settings = asdict(decision.settings)
    trial.shrunk = list(changes.values())
    trial.planned_mib = round(decision.planned / MIB, 1)


def _fail(trial: Trial, failure: Failure, reason: str, state: Literal["failed", "skipped"] = "failed") -> None:
    trial.state = state
    trial.failure = failure
    trial.reason = reason


def _complete(trial: Trial, outcome: Outcome[TrialResult]) -> None:
    result = outcome.result
    trial.state = "pruned" if result.pruned else "completed"
    trial.losses = result.losses
    trial.score = result.score
    trial.steps = result.steps
    trial.hurried = result.hurried
    trial.model_bytes = result.model_bytes
    trial.row_seconds = result.row_seconds
    trial.checksum = result.checksum
    trial.measured_mib = round((outcome.peak - outcome.idle) / MIB, 1)
    trial.worker = outcome.worker
