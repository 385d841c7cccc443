"""Carries out a search's actions, one after another, and writes their results in the ledger."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from snugfit.automl.errors import BudgetError, SnugfitError
from snugfit.automl.events import Best, Listener, Note, Stage, Trial
from snugfit.automl.features.derive import Effort, derived_shapes
from snugfit.automl.metrics import METRICS
from snugfit.automl.runtime.executor import Executor, LocalExecutor, run_one, shed_leftovers
from snugfit.automl.runtime.job import OutOfMemory, WorkerLost
from snugfit.automl.runtime.joint import most_peers
from snugfit.automl.search import abreast, actions
from snugfit.automl.search.blending import Blending
from snugfit.automl.search.costs import Cost, limits_of
from snugfit.automl.search.footprints import measure_known
from snugfit.automl.search.ledger import Ledger, Lineup
from snugfit.automl.search.lightening import lightened, within_means
from snugfit.automl.search.limits import allowed_by, first_room, publish_within, smaller_room, unmet
from snugfit.automl.search.own_metric import OwnMetric
from snugfit.automl.search.planner import Planned, Planner
from snugfit.automl.search.proposals import Proposal
from snugfit.automl.search.publishing import about_model, publish
from snugfit.automl.search.rooms import Rooms, background_bytes
from snugfit.automl.search.run_folder import JOURNAL, RunFolder, RunState
from snugfit.automl.search.runner import Runner
from snugfit.automl.search.schedule import Clock, Schedule
from snugfit.automl.search.sharing import KnownOutcome, Offer, lightest_trial, spare_room
from snugfit.automl.search.validation import Setup
from snugfit.automl.units import MIB

if TYPE_CHECKING:
    from snugfit.automl.search.study import Journal

FEATURE_WORK_SHARE = 1 / 12  # of the run's core seconds, by estimate
FEATURE_TIME_SHARE = 1 / 3  # of the time for trials, after which no new feature is begun
FEATURE_PATIENCE = 0.7  # of the time that is left, after which the job is killed
FEATURE_SIZE_SHARE = 0.5  # of the model


@dataclass
class Search:
    folder: RunFolder
    state: RunState
    setup: Setup
    ledger: Ledger
    planner: Planner
    rooms: Rooms
    budget: Schedule  # at no particular moment
    clock: Clock
    executor: Executor
    listener: Listener
    search_known: Callable[[float, Offer | None], KnownOutcome] | None = None  # given its seconds
    own_metric: OwnMetric | None = None
    references: Sequence[Proposal] = ()  # cheap trials that come before the search's own
    limits: Cost | None = None  # in place of the user's, if its model is to be part of another
    _journal: "Journal | None" = field(default=None, init=False)
    _blending_seconds: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        self.run = self.setup.run
        self._runner = Runner(
            self.run, self.executor, lambda trial, workers: self.planner.narrowed(trial, workers, self.rooms)
        )
        config = self.planner.proposer.config
        self._background_bytes = background_bytes(config.max_model_size)
        self._blending = Blending(
            run=self.run,
            ledger=self.ledger,
            executor=self.executor,
            clock=self.clock,
            timed=self.budget.timed,
            own_metric=self.own_metric,
            background_bytes=self._background_bytes,
        )
        self.ledger.limits = self.limits or limits_of(config.max_model_size, config.max_latency)
        self.ledger.room = first_room(self.ledger.limits, self.rooms.model)
        self.ledger.pins = config.settings

    @property
    def schedule(self) -> Schedule:
        return replace(self.budget, spent=self.clock.spent, slots=self.executor.slots, threads=self.planner.threads)

    def search(self) -> None:
        """Raises unless it ends with a model."""
        for trial in self.ledger.trials:
            self.listener(trial)
        for proposal in self.references:
            if not any(t.origin == "reference" and t.settings == proposal.values for t in self.ledger.trials):
                self._start(Planned(proposal, math.inf))
            while self.ledger.running:
                self._collect()
        try:
            self._act()
        finally:
            self._divide(abreast.Division(1, self.executor.budget.threads))
        if self._needs_last_resort():
            self._give_all_room()
            self._act()
        if not self._has_model():
            raise unmet(self.ledger) or _failure(self.ledger.trials)

    def _act(self) -> None:
        while True:
            self.planner = replace(self.planner, workers=most_peers(self.executor))
            schedule = self.schedule
            action = actions.next_action(self.ledger, schedule)
            if isinstance(action, actions.Finish):
                break
            self._carry_out(action, schedule)

    def _divide(self, division: abreast.Division) -> None:
        """Shares this machine between trials. A cluster's slots are its workers."""
        if isinstance(self.executor, LocalExecutor):
            self.executor.slots = division.slots
            self.planner = replace(self.planner, threads=division.threads)
            self.budget = replace(self.budget, stretch=division.stretch, refit_slots=division.slots)

    def _make_room_for(self, trial: Trial) -> None:
        """From a trial that needs more than its share of the cap on, fewer run side by side."""
        budget = self.executor.budget
        slots = abreast.slots_in_memory(budget, self.rooms, trial.planned_mib * MIB)
        if slots < self.executor.slots:
            self._divide(abreast.divided(budget.threads, slots, self.run.splits.folds))

    def _has_model(self) -> bool:
        return self.ledger.saved is not None and self.ledger.saved.limits == self.ledger.limits

    def _needs_last_resort(self) -> bool:
        ledger = self.ledger
        if not ledger.is_limited or ledger.blend or not self.schedule.can_save(ledger):
            return False
        is_crowded_out = ledger.known is not None and not (ledger.saved and ledger.saved.known)
        return is_crowded_out or not self._has_model()

    def _give_all_room(self) -> None:
        """With none for known subjects, and none for errors in estimates."""
        ledger = self.ledger
        if ledger.known:
            ledger.forgone_known = ledger.known.get("unlimited_score", ledger.known["score"])
            ledger.known = None
        ledger.excess = None
        ledger.drop_blend(allowed_by(ledger.limits)._replace(memory=ledger.room.memory))

    def _offer(self) -> Offer:
        ledger = self.ledger
        assert ledger.blend and self.setup.subject
        trial = lightest_trial(self._blending.eligible(), ledger)
        footprint = ledger.footprint(trial)
        timed = ledger.limits.seconds < math.inf
        job = measure_known, self.run, trial, footprint, self.setup.subject, self._background_bytes, timed
        return Offer(
            fixed=footprint.shared.file,
            spare=spare_room(footprint, ledger.room),
            score=ledger.blend.score,
            weigh=lambda: run_one(self.executor, "Weighing the model", *job),
        )

    def _search_known(self, seconds: float) -> None:
        ledger = self.ledger
        assert self.search_known
        outcome = self.search_known(seconds, self._offer() if ledger.is_limited else None)
        ledger.known = outcome.scores
        ledger.forgone_known = outcome.forgone_score
        ledger.searched_known = True
        if outcome.file and ledger.room.file < math.inf:
            ledger.drop_blend(ledger.room._replace(file=ledger.room.file - outcome.file))

    def _carry_out(self, action: actions.Action, schedule: Schedule) -> None:
        match action:
            case actions.Quick(seconds):
                self._start(Planned(self.planner.quick(), seconds))
            case actions.Plain(seconds):
                self._start(Planned(replace(self.planner.proposer.plain(), derived=self.setup.needs_features), seconds))
            case actions.Repeat(member, seconds):
                self._start(Planned(Proposal.in_place_of(member, "repeat"), seconds))
            case actions.Lighten(trial, seconds):
                self._start(Planned(lightened(trial, self.ledger), seconds))
            case actions.Refit(member, seconds):
                self._start(Planned(Proposal.in_place_of(member, "refit"), seconds))
            case actions.Derive():
                self._derive(schedule)
            case actions.SearchKnown(seconds):
                self._search_known(seconds)
            case actions.Explore():
                self._explore(schedule)
            case actions.Wait():
                self._collect()
            case actions.Reblend():
                self._reblend(final=self.ledger.concluded)
            case actions.Conclude(reblend):
                self.listener(Stage("Finishing"))
                if reblend:
                    self._reblend(final=True)
                self.ledger.concluded = True
            case actions.Save(lineup):
                self._save(lineup)

    def _explore(self, schedule: Schedule) -> None:
        planned = self.planner.next(self.ledger, schedule)
        if planned is None:
            self.ledger.out_of_ideas = True
            return
        trainer = planned.proposal.trainer
        is_repeatable = not schedule.timed and isinstance(self.executor, LocalExecutor)
        if is_repeatable and abreast.awaited_trials(trainer, self.ledger):
            while abreast.awaited_trials(trainer, self.ledger):
                self._collect()
            return  # to plan it again, with their results
        if planned.proposal.origin != "promoted":
            self.ledger.turns[trainer] += 1
            self.ledger.refusals[trainer] = self.ledger.refusals[trainer] + planned.refusal if planned.refusal else 0
        if not planned.refusal:
            self._start(planned._replace(proposal=within_means(planned.proposal, self.ledger)))

    def _start(self, planned: Planned) -> None:
        trial, job = self.planner.governed(planned, self.ledger, self.rooms)
        trial.started = round(self.clock.spent, 2)
        self.ledger.trials.append(trial)
        if job is None:
            self._record(trial)
            return
        self._make_room_for(trial)
        self._runner.submit(trial, job, self.schedule.patience(self.ledger))
        self.listener(trial)

    def _collect(self) -> None:
        for trial in self._runner.collect(self.ledger, lambda: self.schedule):
            if trial.failure == "memory":
                self.rooms = self.rooms.warier_of(trial.trainer)
            if trial.completed and trial.model_bytes > self.rooms.model:
                trial.state = "failed"
                trial.failure = "size"
                trial.reason = "its model is larger than the cap allows"
            if trial.completed:
                self.ledger.whole.add(trial.number)
            else:
                self.run.work.forget_trial(trial.number)
            self._record(trial)
            if trial.origin == "refit":
                self._blending.measure_members()

    def _record(self, trial: Trial) -> None:
        self.ledger.out_of_ideas = False  # the trial may have changed what is worth trying
        self.state.spent = self.clock.spent
        self.folder.save(self.state, self.ledger.finished)
        self.listener(trial)
        if self._journal:
            self._journal.add(trial)
        elif len(self.ledger.finished) > 1:  # Optuna takes a while to import, so the first model does not wait
            self._open_journal()

    def _open_journal(self) -> None:
        from snugfit.automl.search.study import Journal

        if self.run.splits.folds and not self._journal:
            higher = METRICS[self.run.task.metric].higher_is_better
            self._journal = Journal(
                self.folder.path / JOURNAL, self.planner.proposer.spaces, higher, self.ledger.finished
            )

    def _derive(self, schedule: Schedule) -> None:
        if self.run.splits.folds or self.setup.needs_features:
            self.listener(Stage("Deriving features"))
            effort = Effort(
                seconds=FEATURE_WORK_SHARE * self.state.core_seconds,
                room=self.rooms.work,
                threads=self.executor.budget.threads,
                model_bytes=int(FEATURE_SIZE_SHARE * min(self.rooms.model, max(self.ledger.room.file, 0))),
                limit=FEATURE_TIME_SHARE * schedule.trial_seconds(self.ledger),
                kinds=("levels", *self.planner.proposer.config.features) if self.run.splits.folds else (),
                text_model=self.setup.text_model,
            )
            try:
                job = self.executor.submit(derived_shapes, self.run, effort, seconds=FEATURE_PATIENCE * schedule.left)
                shapes = job.result().result
            except (OutOfMemory, WorkerLost) as error:
                self.listener(Note(f"Derived features are left out: {str(error) or 'they need more memory'}."))
                shapes = run_one(
                    self.executor,
                    "Features",
                    derived_shapes,
                    self.run,
                    replace(effort, kinds=(), limit=0, text_model=None),
                )
            shed_leftovers(self.executor, self.rooms.held)
            self.planner = replace(self.planner, derived_shape=shapes[0], paired_shape=shapes[1])
            self.rooms = replace(self.rooms, model=self.rooms.model - self.run.work.recipe_bytes())
            self.ledger.room = self.ledger.room._replace(memory=self.rooms.model)
        self.ledger.has_features = True
        self.ledger.search_seconds = self.schedule.trial_seconds(self.ledger)
        self._divide(abreast.best_division(self.planner, self.ledger, self.schedule, self.executor.budget, self.rooms))
        self.listener(Stage("Searching"))

    def _reblend(self, final: bool) -> None:
        started = time.monotonic()
        self.ledger.note_blend(self._blending.best_blend(final), final)
        self._blending.measure_members()
        for number in self.ledger.needless():
            self.ledger.whole.remove(number)
            self.run.work.forget_trial(number)
        self._blending_seconds = time.monotonic() - started
        self.ledger.upkeep_seconds += self._blending_seconds

    def _save(self, lineup: Lineup) -> None:
        started = time.monotonic()
        about = about_model(lineup, self.ledger, self.setup)
        subject = self.setup.subject.feature if self.setup.subject else None
        write = functools.partial(
            publish, self.run, blend=lineup.blend, about=about, subject=subject, background_bytes=self._background_bytes
        )
        job: Callable[[Path], Cost | None] = write
        if self.ledger.is_limited:
            job = functools.partial(publish_within, self.run, lineup.limits, write)
        if excessive_cost := run_one(self.executor, "Saving the model", job, self.folder.model):
            self.ledger.excess = excessive_cost
            self.ledger.drop_blend(smaller_room(self.ledger, lineup, excessive_cost))
            self.ledger.upkeep_seconds += time.monotonic() - started
            return
        self.ledger.saved = lineup
        self.folder.drop_replaced()
        seconds = time.monotonic() - started
        self.ledger.saving_seconds = self._blending_seconds + seconds
        self.ledger.upkeep_seconds += seconds
        if lineup.blend.score is not None:
            self.state.history.append([round(self.clock.spent, 2), lineup.blend.score])
            self.listener(Best(self.run.task.metric, lineup.blend.score, self.clock.spent, lineup.blend.weights))
        self._open_journal()


def _failure(trials: list[Trial]) -> SnugfitError:
    if not trials:
        return BudgetError("No trial could finish: reading left no time. Give more --time.")
    last = trials[-1]
    message = f"No trial could finish: {last.reason}."
    if last.failure == "time":
        return BudgetError(f"{message} Give more --time.")
    if last.failure in ("memory", "size"):
        return BudgetError(f"{message} Raise --max-mem.")
    return SnugfitError(message)
