"""The search loop: it starts trials, records them, and replaces the model whenever a better one exists."""

import functools
import math
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from snugfit.automl.config import Config
from snugfit.automl.errors import BudgetError, SnugfitError
from snugfit.automl.events import Listener, Note, Stage, Trial
from snugfit.automl.features.derive import Effort, derive
from snugfit.automl.features.rows import DERIVED_INDEX, RunData
from snugfit.automl.metrics import METRICS
from snugfit.automl.runtime.executor import Executor, run_one, shed_leftovers
from snugfit.automl.runtime.governor import Decision, govern
from snugfit.automl.runtime.job import Outcome, OutOfMemory, WorkerLost
from snugfit.automl.search.champion import Champion, Clock
from snugfit.automl.search.fitting import JUDGED_FOLDS, TrialJob, TrialResult, run_trial
from snugfit.automl.search.planner import Planner
from snugfit.automl.search.proposals import Proposal, Proposer
from snugfit.automl.search.run_folder import JOURNAL, RunFolder, RunState
from snugfit.automl.search.validation import Setup
from snugfit.automl.units import MIB
from snugfit.trainers.protocol import Shape
from snugfit.trainers.registry import TRAINERS

if TYPE_CHECKING:
    from snugfit.automl.search.study import Journal

PRUNING_MARGIN = 1.04  # times the loss of the trainer's best trial on the same folds
MOST_FRUITLESS = 25  # skipped or failed trials in a row
STALE_TRIALS = 15  # without a gain, after which a run with no budget of the user's ends
LEAST_TRIAL_SECONDS = 0.25


def derive_features(run: RunData, effort: Effort) -> Shape:
    return run.shape(run.derived_index() if (run.work / DERIVED_INDEX).exists() else derive(run, effort))


@dataclass
class Search:
    config: Config
    folder: RunFolder
    state: RunState
    setup: Setup
    executor: Executor
    clock: Clock
    listener: Listener

    def __post_init__(self) -> None:
        self.run, self.trials, budget = self.setup.run, self.folder.trials(), self.executor.budget
        proposer = Proposer(self.config, self.setup.shape, self.run.target.metric)
        self.planner = Planner(
            proposer, self.run.splits, dict.fromkeys((False, True), self.setup.shape), budget.threads, self.trials
        )
        model_room = min(budget.model_room, 256 * MIB + budget.room // 16, self.config.max_model_size or 2**62)
        self.champion = Champion(
            self.run, self.folder, self.state, self.executor, self.clock, self.listener, model_room
        )
        self._running: dict[Future[Outcome[TrialResult]], tuple[Trial, TrialJob]] = {}
        self._caution = dict.fromkeys(TRAINERS, 1.0)  # grows when a trainer's plan proves too low
        self._retried: set[int] = set()
        self._journal: Journal | None = None

    @property
    def room(self) -> int:
        return self.executor.budget.room - self.setup.held_bytes

    @property
    def counted(self) -> int:
        return sum(trial.state != "skipped" and trial.origin != "refit" for trial in self.trials)

    def search(self) -> None:
        for trial in self.trials:
            self.listener(trial)
        self.champion.update(self.trials)
        if not self.run.splits.folds:
            self._plain_fit()
        else:
            if not self.trials and (self.state.trials or math.inf) > 2:
                self._start(self.planner.quick(), self._left() / 2)
                self._finish_running()
            if self._may_start():
                self._derive()
            self._loop()
        self._conclude()

    def _left(self) -> float:
        """Seconds for trials, after what the end of the run needs."""
        return self.clock.left - self.champion.closing_seconds(self.trials, self.config.order_by is not None)

    def _plain_fit(self) -> None:
        proposal = self.planner.proposer.plain()
        if self.setup.sparse:  # such rows reach trainers only as derived features
            self._derive()
            proposal.derived = True
        if not any(trial.state == "completed" for trial in self.trials):
            self._start(proposal, self._left())
            self._finish_running()

    def _derive(self) -> None:
        self.listener(Stage("Deriving features"))
        kinds, threads = tuple(self.config.features) if self.run.splits.folds else (), self.executor.budget.threads
        effort = Effort(
            self.state.core_seconds / 12, self.room, threads, self.champion.room // 2, self._left() / 3, kinds
        )
        try:
            self.planner.shapes[True] = (
                self.executor.submit(derive_features, self.run, effort, seconds=0.7 * self.clock.left).result().result
            )
        except (OutOfMemory, WorkerLost) as error:
            self.listener(Note(f"Derived features are left out: {str(error) or 'they need more memory'}."))
            self.planner.shapes[True] = run_one(
                self.executor, "Features", derive_features, self.run, replace(effort, kinds=(), limit=0)
            )
        shed_leftovers(self.executor, self.setup.held_bytes)
        self.champion.room -= sum(path.stat().st_size for path in self.run.work.glob("recipe-*.zip"))

    def _may_start(self) -> bool:
        fruitless = self.trials[-MOST_FRUITLESS:]
        if len(fruitless) == MOST_FRUITLESS and all(trial.state in ("skipped", "failed") for trial in fruitless):
            return False
        stale = not self.state.patient and len(self.trials) - self.champion.last_gain > STALE_TRIALS
        return self.counted < (self.state.trials or math.inf) and self._left() > LEAST_TRIAL_SECONDS and not stale

    def _loop(self) -> None:
        self.listener(Stage("Searching"))
        budget = self._left()
        while True:
            while len(self._running) < self.executor.slots and self._may_start():
                if self.state.seconds is None:
                    self._start(self.planner.untimed(), math.inf)
                elif planned := self.planner.timed(self.champion.blend.weights, self._left(), budget):
                    self._start(*planned)
                else:
                    break
            if not self._running:
                return
            self._collect()

    def decide(self, proposal: Proposal, fits: int, shape: Shape) -> Decision:
        settings = proposal.settings
        if hasattr(settings, "model_mib") and "model_mib" not in self.planner.proposer.pins(proposal.trainer):
            share = self.champion.room / MIB / fits / (1.2 if self.state.trials == 1 else 2.5)
            settings = replace(settings, model_mib=round(max(min(share, 48 / fits), 0.01), 2))
        room = int(self.room / self._caution[proposal.trainer])
        return govern(TRAINERS[proposal.trainer], shape, settings, fits, self.executor.budget.threads, room)

    def _start(self, proposal: Proposal, seconds: float, steps: int | None = None) -> None:
        splits, shape = self.planner.fits(proposal), self.planner.shape(proposal)
        if proposal.origin == "refit":
            splits, shape = (
                [self.run.splits.folds] * len(splits),
                replace(shape, rows=self.run.splits.trainable, valid_rows=0),
            )
        decision, number = (
            self.decide(proposal, len(splits), shape),
            max((t.number for t in self.trials), default=0) + 1,
        )
        trial = Trial(
            number, proposal.trainer, asdict(decision.settings), proposal.origin, proposal.derived, proposal.row_share
        )
        trial.shrunk, trial.planned_mib, trial.started = (
            decision.changes,
            round(decision.planned / MIB, 1),
            round(self.clock.spent, 2),
        )
        trial.cost = self.planner.cost(replace(proposal, values=trial.settings))
        self.trials.append(trial)
        if decision.skipped:
            trial.state, trial.reason = "skipped", decision.skipped
            self._record(trial)
            return
        job = TrialJob(
            number, trial.trainer, decision.settings, trial.derived, trial.row_share, splits, decision.parallel,
            decision.threads, seconds, self._bar(trial), steps,
        )  # fmt: skip
        self._submit(trial, job)

    def _submit(self, trial: Trial, job: TrialJob) -> None:
        self.folder.forget_trial(trial.number)
        # With no model yet, a late one is worth more than none.
        patience = self.clock.left + (-self.champion.kept_seconds(self.trials) if self.champion.exists else 0.3)
        future = self.executor.submit(
            run_trial, self.run, job, seconds=patience, started=functools.partial(setattr, trial, "worker")
        )
        self._running[future] = trial, job
        self.listener(trial)

    def _bar(self, trial: Trial) -> float:
        rivals = [t for t in self.trials if t.state == "completed" and t.trainer == trial.trainer and t.losses]
        same_loss = trial.settings.get("loss", "squared") == (
            "absolute" if self.run.target.metric == "mae" else "squared"
        )
        if (
            trial.origin != "tpe"
            or trial.trainer != "gbdt"
            or not same_loss
            or self.run.splits.folds <= JUDGED_FOLDS
            or not rivals
        ):
            return math.inf
        return PRUNING_MARGIN * min(sum(rival.losses[:JUDGED_FOLDS]) for rival in rivals)

    def _finish_running(self) -> None:
        while self._running:
            self._collect()

    def _collect(self) -> None:
        for future in wait(self._running, 0.5, FIRST_COMPLETED).done:
            trial, job = self._running.pop(future)
            trial.seconds = round(self.clock.spent - trial.started, 3)
            try:
                self._complete(trial, future.result())
            except OutOfMemory:
                trial.state, trial.reason = "failed", "it passed its plan and was stopped at the cap"
                self._caution[trial.trainer] *= 1.3
            except WorkerLost as error:
                if trial.number not in self._retried and self._left() > 2 * trial.seconds + 1:
                    self._retried.add(trial.number)
                    self._submit(trial, replace(job, seconds=min(job.seconds, self._left())))
                    continue
                trial.state, trial.reason = "failed", str(error)
            except RuntimeError as error:
                trial.state, trial.reason = "failed", str(error).strip().splitlines()[-1]
            self._record(trial)

    def _complete(self, trial: Trial, outcome: Outcome[TrialResult]) -> None:
        result = outcome.result
        trial.state = "pruned" if result.pruned else "completed"
        trial.losses, trial.score, trial.steps, trial.hurried = (
            result.losses,
            result.score,
            result.steps,
            result.hurried,
        )
        trial.measured_mib, trial.worker = round((outcome.peak - outcome.idle) / MIB, 1), outcome.worker
        trial.model_bytes, trial.row_seconds = result.model_bytes, result.row_seconds
        if trial.model_bytes > self.champion.room:
            trial.state, trial.reason = "failed", "its model is larger than the cap or --max-model-size allows"

    def _record(self, trial: Trial) -> None:
        finished = [trial for trial in self.trials if trial.state != "running"]
        self.state.spent = self.clock.spent
        self.folder.save(self.state, finished)
        self.listener(trial)
        if trial.state == "completed" and trial.origin != "refit":
            self.champion.update(finished)
        if self._journal:
            self._journal.add(trial)
        elif self.run.splits.folds and (self.champion.exists or len(finished) > 1):  # Optuna takes a while to import
            from snugfit.automl.search.study import Journal

            higher = METRICS[self.run.target.metric].higher_is_better
            self._journal = Journal(self.folder.path / JOURNAL, self.planner.proposer.spaces, higher, finished)

    def _conclude(self) -> None:
        if not any(trial.state == "completed" for trial in self.trials):
            reason = self.trials[-1].reason if self.trials else "reading left no time"
            advice = "Give more --time." if "time" in reason else "Raise --max-mem, or --max-model-size if it is set."
            raise (BudgetError if "Error" not in reason else SnugfitError)(f"No trial could finish: {reason}. {advice}")
        self.listener(Stage("Finishing"))
        self.champion.update(self.trials, final=True)
        stand_ins: dict[int, int] = {}
        for member in self.champion.to_refit(self.trials, self.config.order_by is not None):
            seconds = self.clock.left - self.champion.kept_seconds(self.trials) - 0.3
            if seconds > 0.9 * member.seconds:
                proposal = Proposal(member.trainer, member.settings, "refit", member.derived)
                self._start(proposal, seconds, member.steps)
                self._finish_running()
                if self.trials[-1].state == "completed" and not self.trials[-1].hurried:
                    stand_ins[member.number] = self.trials[-1].number
        self.champion.adopt_refits(self.trials, stand_ins)
