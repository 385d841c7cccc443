"""What training, resuming and preparing begin with: workers, a clock, and the data in its cache.

Forecasting and text models are imported where they are used, since every command waits for these imports.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from snugfit.automl.api import remote_runs
from snugfit.automl.api.session import Caller, Session, session
from snugfit.automl.config import Config
from snugfit.automl.data.cache.caches import folder_size
from snugfit.automl.data.sources.files import is_remote
from snugfit.automl.errors import BudgetError, InputError
from snugfit.automl.events import Note, Started
from snugfit.automl.folds.work import WorkFolder
from snugfit.automl.jobs.meter import Meter
from snugfit.automl.jobs.reading import Prepared, Reading
from snugfit.automl.jobs.staging import located, spooled
from snugfit.automl.metrics import METRICS
from snugfit.automl.runtime.executor import Executor, run_all, run_one, shed_leftovers
from snugfit.automl.search.own_metric import OwnMetric, valid_sample
from snugfit.automl.search.planner import Planner
from snugfit.automl.search.proposals import Proposer
from snugfit.automl.search.rooms import KNOWN_SHARE, Rooms
from snugfit.automl.search.run_folder import RunState
from snugfit.automl.search.schedule import Clock
from snugfit.automl.search.validation import Setup, Wishes, set_up
from snugfit.automl.tasks.choice import TaskWishes
from snugfit.automl.units import MIB, format_duration
from snugfit.trainers.registry import DEFAULT_TRAINERS, LOCAL, TRAINERS

UNTIMED_CORE_SECONDS = 240.0  # what folds and features are scaled to when there is no deadline
LAGGED_TRIAL_SECONDS = 20.0  # of a core: what lagged rows are scaled to for each of --trials
LEAST_LAGGED_PERCENT = 25  # taken as done, since progress comes only as each bucket of series ends
LAGGING_MARGIN = 2  # a longer run makes more lagged rows
LOCAL_MODELS_SECONDS = 3  # to score and save them
AFTER_READING_SECONDS = 0.5  # the least that a first model takes
# The default budget grows with the root of the cache's size: half a minute for a small table, half an hour for 1 GB.
SECONDS_A_ROOT_MIB = 60
LEAST_DEFAULT_SECONDS = 30
MOST_DEFAULT_SECONDS = 6 * 3600


@dataclass
class Command:
    config: Config
    caller: Caller
    session: Session
    clock: Clock
    reading: Reading
    data: Prepared
    function: Callable[..., float] | None = None  # a metric of the user's own

    @property
    def executor(self) -> Executor:
        return self.session.executor

    def tell(self, notes: list[str], kept: list[str] | None = None) -> None:
        for note in notes:
            self.caller.listener(Note(note))
        if kept is not None:
            kept += notes

    def wishes(self, state: RunState) -> Wishes:
        config = self.config
        return Wishes(
            task=TaskWishes(
                task=config.task,
                metric=config.metric,
                positive=config.positive,
                costs=(config.cost.fn, config.cost.fp) if config.cost else (),
                threshold=config.threshold,
                quantiles=tuple(config.quantiles),
                has_function=self.function is not None,
            ),
            monotone=dict(config.monotone),
            share=config.validation,
            folds=config.folds,
            seed=config.seed,
            core_seconds=state.core_seconds,
            timed=state.seconds is not None,
            earlier_folds=state.folds,
        )

    def _set_up_forecast(self, work: WorkFolder, wishes: Wishes) -> Setup:
        from snugfit.automl.search.backtest import PERCENT, set_up_forecast

        def check_deadline() -> None:
            if self.clock.left < 0:
                lagging = (time.monotonic() - meter.started) * PERCENT / max(meter.done, LEAST_LAGGED_PERCENT)
                needed = math.ceil(self.clock.spent + LAGGING_MARGIN * lagging + LOCAL_MODELS_SECONDS)
                raise BudgetError(
                    "--time ran out while the lagged rows were being made. "
                    f"A first forecast needs about --time {needed}s."
                )

        config = self.config
        meter = Meter("Making lagged rows", PERCENT, self.caller.listener, in_bytes=False)
        table = self.session.scratch / "lagged"
        job = self.data.folder, table, work, wishes, config.horizon, bool(config.max_model_size)
        return run_all(self.executor, "Setting up", set_up_forecast, [job], meter, check_deadline)[0]

    def set_up_quietly(self, work: WorkFolder, wishes: Wishes) -> Setup:
        if self.config.horizon:
            return self._set_up_forecast(work, wishes)
        setup = run_one(self.executor, "Setting up", set_up, self.data.folder, work, wishes)
        if name := self.config.text_model:
            from snugfit.automl.api.text_model import embed

            setup.text_model, setup.embedding_seconds = embed(
                name, self.data.folder, self.executor, self.clock.left, self.caller.listener
            )
        return setup

    def set_up(self, work: WorkFolder, state: RunState) -> Setup:
        if not state.core_seconds:
            state.core_seconds = state.seconds * self.executor.budget.threads if state.seconds else UNTIMED_CORE_SECONDS
            if self.config.horizon and state.trials:
                state.core_seconds = min(state.core_seconds, LAGGED_TRIAL_SECONDS * state.trials)
        shed_leftovers(self.executor)
        setup = self.set_up_quietly(work, self.wishes(state))
        task = setup.run.task
        splits = setup.run.splits
        title = METRICS[task.metric].title
        rows = "lagged rows" if task.needs_history else "rows"
        self.tell([f"{task.description}: {splits.trainable:,} {rows}, {title} on {splits.description}."])
        if not state.patient:
            budget = format_duration(state.seconds or 0)
            self.tell([f"The budget is {budget}, or until trials stop gaining. --time sets it."])
        able = self._able_trainers(setup)
        if self.config.trainers != DEFAULT_TRAINERS and (unable := [n for n in self.config.trainers if n not in able]):
            setup.notes.append(f"Left out, as unable to learn this task: {', '.join(unable)}.")
        self.tell(setup.notes)
        return setup

    def _able_trainers(self, setup: Setup) -> list[str]:
        """Those that the user allows, and that can learn the task."""

        def is_able(name: str) -> bool:
            traits = TRAINERS[name].traits
            return (traits.any_loss or not setup.shape.objective.needs_any_loss) and (
                traits.monotone or setup.has_free_columns
            )

        able = list(filter(is_able, self.config.trainers))
        advice = "Add one of these to --trainers"
        if not able:
            others = ", ".join(filter(is_able, DEFAULT_TRAINERS))
            raise InputError(
                f"None of the trainers {', '.join(self.config.trainers)} can learn this. {advice}: {others}."
            )
        if setup.run.constraints.columns and not any(TRAINERS[name].traits.monotone for name in able):
            others = ", ".join(name for name in DEFAULT_TRAINERS if TRAINERS[name].traits.monotone)
            raise InputError(f"None of the trainers {', '.join(able)} can keep --monotone. {advice}: {others}.")
        return able

    def own_metric(self, setup: Setup) -> OwnMetric | None:
        if self.function is None:
            return None
        return OwnMetric.tried(
            self.function, setup.run.task, run_one(self.executor, "Setting up", valid_sample, setup.run)
        )

    def planner(self, setup: Setup) -> Planner:
        config = self.config.model_copy(update={"trainers": self._able_trainers(setup)})
        if config.horizon:  # lagged rows overlap, so statistics of their labels would leak
            config = config.model_copy(update={"features": []})
        proposer = Proposer(config, setup.shape, setup.run.task, setup.run.splits.ordered)
        if config.horizon:
            proposer.spaces[LOCAL] = {}  # the journal lists its trials too
        return Planner(proposer, setup.run.splits, setup.shape, setup.shape, setup.shape, self.executor.budget.threads)

    def rooms(self, setup: Setup, state: RunState) -> Rooms:
        rooms = Rooms.of(self.executor.budget, self.config, setup.held_bytes, only_trial=state.trials == 1)
        return replace(rooms, model=int((1 - KNOWN_SHARE) * rooms.model)) if setup.subject else rooms


def remote_out(config: Config) -> str | None:
    return config.out if config.out and is_remote(config.out) else None


def _default_seconds(cache_bytes: int) -> float:
    seconds = round(SECONDS_A_ROOT_MIB * (cache_bytes / MIB) ** 0.5, -1)
    return float(min(max(seconds, LEAST_DEFAULT_SECONDS), MOST_DEFAULT_SECONDS))


@contextlib.contextmanager
def begin(
    config: Config, caller: Caller, state: RunState, function: Callable[..., float] | None = None
) -> Iterator[Command]:
    started = caller.started or time.monotonic()
    if not config.label:
        raise InputError("Give --label, the column to predict, here or in a --config file.")
    paths = {key: located(getattr(config, key), config.cluster) for key in ("data", "validation_data", "test")}
    config = config.model_copy(update=paths)
    with session(caller, config.max_mem, config.threads, config.cluster) as current:
        cap = current.executor.budget.cap
        clock = Clock(started + current.compile_seconds - state.spent, state.seconds or math.inf)
        caller.listener(Started(cap, state.seconds, state.trials, clock.spent))
        deadline = time.monotonic() + clock.left - AFTER_READING_SECONDS
        kind = Reading
        if config.horizon:
            from snugfit.automl.jobs.panel_reading import PanelReading

            kind = PanelReading
        reading = kind(current.executor, config.read_options(), caller.listener, current.scratch, deadline)
        reading.find(config.test)  # a wrong path should not wait until the end
        if remote := remote_out(config):
            run_one(current.executor, "Checking --out", remote_runs.check_free, remote, config.overwrite)
        files = spooled(config.data, current.scratch)
        with reading.cached(files, config.validation_data, config.max_disk, state.cache_key) as data:
            if config.horizon and isinstance(reading, PanelReading):
                reading.check_horizon(data.folder, files, config.horizon)
            if state.seconds is None and state.trials is None and config.validation != 0:
                clock.seconds = round(clock.spent) + _default_seconds(folder_size(data.folder))
                state.seconds = clock.seconds
                state.patient = False
                caller.listener(Started(cap, state.seconds, None, clock.spent))
            yield Command(config, caller, current, clock, reading, data, function)
