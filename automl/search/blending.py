"""Measures a search's trials and finds their best blend, by jobs in a worker."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from snugfit.automl.events import Trial
from snugfit.automl.folds.rows import RunData
from snugfit.automl.runtime.executor import Executor, run_one
from snugfit.automl.runtime.job import OutOfMemory, WorkerLost
from snugfit.automl.search.blend import Blend
from snugfit.automl.search.costs import UNLIMITED, Footprint
from snugfit.automl.search.ensemble import blend, score_of
from snugfit.automl.search.footprints import measure, measure_alone
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.own_metric import OwnMetric, offered_margins, offers
from snugfit.automl.search.schedule import Clock

OWN_METRIC_SHARE = 0.05  # of the budget, for the user's function at each blend


@dataclass
class Blending:
    run: RunData
    ledger: Ledger
    executor: Executor
    clock: Clock
    timed: bool
    own_metric: OwnMetric | None
    background_bytes: int

    def _measure(self, trial: Trial, original: Trial | None = None) -> None:
        """One that cannot be measured keeps all its copies, and cannot be shown to meet a limit."""
        ledger = self.ledger
        if trial.number in ledger.footprints:
            return
        footprint = ledger.footprint(trial)
        job: Callable[[RunData, Trial], Footprint] = functools.partial(measure, original=original)
        if ledger.is_limited and original is None:
            footprint = replace(footprint, shared=UNLIMITED._replace(memory=0))
            timed = ledger.limits.seconds < math.inf
            job = functools.partial(measure_alone, background_bytes=self.background_bytes, timed=timed)
        with contextlib.suppress(OutOfMemory, WorkerLost):
            footprint = self.executor.submit(job, self.run, trial).result().result
        ledger.footprints[trial.number] = footprint

    def measure_members(self) -> None:
        for member in self.ledger.members(self.ledger.weights):
            self._measure(member)
            if refit := self.ledger.stand_in(member, "refit"):
                self._measure(refit, original=member)

    def eligible(self) -> list[Trial]:
        """Under limits, the candidates that there was time to measure."""
        ledger = self.ledger
        if not ledger.is_limited:
            return ledger.candidates()
        while unmeasured := [trial for trial in ledger.candidates() if trial.number not in ledger.footprints]:
            if ledger.blend and self.clock.left < ledger.saving_seconds:
                break
            self._measure(unmeasured[0])
        return [trial for trial in ledger.candidates() if trial.number in ledger.footprints]

    def best_blend(self, final: bool) -> Blend | None:
        """None if no trial meets the limits."""
        ledger = self.ledger
        candidates = self.eligible()
        fitting = [trial for trial in candidates if not ledger.is_too_costly(trial)]
        if not fitting:
            return None
        if not self.run.splits.folds:
            return Blend({fitting[0].number: 1.0})
        # With no limits only members are measured, and who has been one depends on timing.
        footprint_of = ledger.footprint if ledger.is_limited else Footprint.guess
        footprints = {trial.number: footprint_of(trial) for trial in candidates}
        start = {} if final and not self.timed else ledger.weights
        found = run_one(self.executor, "The ensemble", blend, self.run, footprints, start, ledger.room)
        return self._chosen_by(self.own_metric, found, fitting, footprints) if self.own_metric else found

    def _chosen_by(
        self, metric: OwnMetric, found: Blend, candidates: list[Trial], footprints: dict[int, Footprint]
    ) -> Blend:
        """It keeps the loss of the blend that was found, which says how good the trials are."""
        unlike = {(trial.trainer, trial.settings.get("loss")): trial for trial in reversed(candidates)}.values()
        rivals = [*sorted(unlike, key=lambda trial: trial.loss), *candidates]
        blends = offers(found.weights, {trial.number: footprints[trial.number] for trial in rivals}, self.ledger.room)
        margins = run_one(self.executor, "The ensemble", offered_margins, self.run, blends, metric.sample.rows)
        choice = metric.choose(blends, margins, OWN_METRIC_SHARE * self.clock.seconds)
        if choice.weights != found.weights:
            score = run_one(self.executor, "The ensemble", score_of, self.run, choice.weights_by_group)
            found = replace(found, weights=choice.weights, score=score)
        outcome = {"name": metric.name, "score": choice.score, "higher_is_better": metric.higher_is_better}
        return replace(found, tuning=found.tuning | choice.tuning, own_metric=outcome)
