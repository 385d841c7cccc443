"""Decides what to try next, on how many rows, and for how long. It changes nothing, and reads no clock.

Without a deadline, no decision here depends on how long anything took: trainers take turns in a fixed order.
"""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from snugfit.automl.events import Trial
from snugfit.automl.folds.dealing import largest_hand
from snugfit.automl.folds.rows import sampled_rows
from snugfit.automl.folds.splits import SAMPLED_CELLS, Splits
from snugfit.automl.search.fitting import TrialJob
from snugfit.automl.search.governor import Decision, govern
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.proposals import Proposal, Proposer
from snugfit.automl.search.pruning import pruning_bar
from snugfit.automl.search.rooms import Rooms
from snugfit.automl.search.schedule import ESTIMATE_MARGIN, GRACE_SECONDS, Schedule
from snugfit.automl.search.screening import deserving
from snugfit.automl.search.spreading import SLOW_NETWORK, holds_fewer_rows, most_workers, talking_seconds, work_share
from snugfit.automl.units import MIB
from snugfit.trainers.protocol import Shape
from snugfit.trainers.registry import TRAINERS

# What a trial costs, apart from its trainer's own estimate.
STARTING_SECONDS = 0.03
ROW_SECONDS = 40e-9  # to read a row's fold and label
CELL_SECONDS = 0.3e-9  # to pass over a cell of the pages that a sample lies in
PAGES_A_SAMPLE = 3  # a sample of a huge cache lies in pages that hold about so many times its rows
REMEMBERED_TRIALS = 4  # of a trainer, whose real times correct its estimates
HURRIED_FACTOR = 1.6  # a trial that was cut short would have taken about so much longer

# Samples of the rows.
QUICK_CELLS = 3_000_000  # boosted within about a second
QUICK_COLUMNS = 128  # the quick trial screens wider tables down to fewer than these
CELLS_AN_OUTPUT = 4  # what a class costs a row
LEAST_SAMPLE = 5000
LEAST_RARE_ROWS = 50  # outside the commonest class, or a sample teaches nothing
MOST_RARE_GROWTH = 20  # of a sample, for their sake
ALL_ROWS_SHARE = 0.7  # a larger sample saves too little
ALL_ROWS_TIME = 0.15  # of the budget; if a hastened trial takes more, the search runs on samples
SAMPLE_TIME = 0.04  # of the budget, for one trial on a sample
SAMPLE_STEP = 0.7
EXPLORING_TIME = 0.2  # of the budget, spent on samples before the best are promoted
PROMOTED_TIME = 0.9  # of what is left
LEAST_PROMOTED_SECONDS = 1

# Sharing out the time.
OPENING = 6  # portfolio entries that run in their order, before the ensemble's weights decide
WEIGHT_TIME = 0.25  # of the budget, more for one trial of a trainer that has all the weight
LAST_TRIAL_STRETCH = 1.4  # a trial takes all that is left, rather than leave a useless rest
OVERRUN = 1.5  # times its share, after which a trial must stop
LEAST_CHARGE = 0.01  # of the budget for a trial, since each one is also a look at the validation rows
FIRST_CHARGE = 0.003  # so that a trainer's promise counts before it has run
UNSUITED_CHARGE = 0.02  # for one that the portfolio has nothing of for such data: it comes late in a run
LEAST_MERIT = 0.02  # so that a trainer without weight still gets a few turns
MOST_REFUSALS = 12  # of a trainer's proposals as too slow, after which it gets no more
TPE_REFUSAL = 3  # counts so many times, since the next will be much like it
CLEAR_GAIN = 0.04  # of the loss; settings alone seldom make so much difference
MISLEADING = 0.25  # how much worse than the quick trial the best one with derived features must be, to drop them


class Planned(NamedTuple):
    proposal: Proposal
    seconds: float  # after which it must stop
    refusal: int = 0  # if it is too slow to run: how much that counts against its trainer


@dataclass(frozen=True)
class Planner:
    proposer: Proposer
    splits: Splits
    plain_shape: Shape
    derived_shape: Shape
    paired_shape: Shape
    threads: int
    workers: int = 1  # the most that can share one fit

    def _whole_shape(self, proposal: Proposal) -> Shape:
        if not proposal.derived:
            return self.plain_shape
        return self.paired_shape if proposal.pairs else self.derived_shape

    def shape(self, proposal: Proposal) -> Shape:
        shape = self._whole_shape(proposal)
        if proposal.origin == "refit":
            shape = replace(shape, rows=self.splits.trainable, valid_rows=0)
        return replace(shape, rows=sampled_rows(shape.rows, proposal.portion))

    def fits(self, proposal: Proposal) -> list[int]:
        """The split of each fit. On a holdout, a trainer that cannot share threads fits twice, to be averaged."""
        traits = TRAINERS[proposal.trainer].traits
        if proposal.origin == "refit" and self.splits.folds > 1:
            return [self.splits.folds]
        if self.splits.folds != 1:
            return list(range(max(self.splits.folds, 1)))
        split = self.splits.folds if proposal.origin == "refit" else 0
        return [split, split] if traits.seeded and not traits.threaded else [split]

    def cost(self, proposal: Proposal) -> float:
        """Seconds by the trainer's own estimate, with the pass over the pages that its rows lie in."""
        trainer = TRAINERS[proposal.trainer]
        whole = self._whole_shape(proposal)
        cells = whole.rows * whole.columns
        cells_passed = min(PAGES_A_SAMPLE * proposal.portion * cells + 2 * SAMPLED_CELLS, cells)
        shape = self.shape(proposal)
        settings = proposal.settings
        one_fit = trainer.cost(shape, settings) * work_share(trainer, shape, settings, proposal.workers)
        one_fit += (ROW_SECONDS * whole.rows + CELL_SECONDS * cells_passed) / proposal.workers
        waves = len(self.fits(proposal)) / self.threads
        fitting = one_fit * (waves if trainer.traits.threaded else math.ceil(waves))
        return STARTING_SECONDS + fitting + self._talking_seconds(proposal)

    def seconds(self, proposal: Proposal, ledger: Ledger) -> float:
        """The estimate, corrected by how this trainer's last trials really went."""
        ratios = [
            max(trial.seconds, STARTING_SECONDS) / trial.cost * (HURRIED_FACTOR if trial.hurried else 1)
            for trial in ledger.trials
            if trial.trainer == proposal.trainer and trial.completed and trial.origin not in ("quick", "refit")
        ]
        return self.cost(proposal) * statistics.geometric_mean(ratios[-REMEMBERED_TRIALS:] or [1])

    def quick(self) -> Proposal:
        proposal = self.proposer.quick()
        row_cells = min(self.plain_shape.columns, QUICK_COLUMNS) + CELLS_AN_OUTPUT * self.plain_shape.outputs
        waves = max(len(self.fits(proposal)) / 2, 1)  # as on two threads, so that their number changes no result
        return replace(proposal, portion=self._portion(max(QUICK_CELLS / waves / row_cells, LEAST_SAMPLE)))

    def next(self, ledger: Ledger, schedule: Schedule) -> Planned | None:
        """None if nothing fits in the time that is left."""
        if not schedule.timed:
            order = itertools.chain(
                (entry["trainer"] for entry in self.proposer.entries), itertools.cycle(self.proposer.rotation)
            )
            trainer = next(itertools.islice(order, ledger.turns.total(), None))
            return Planned(self._with_spare_workers(self._next_of(trainer, ledger), schedule), math.inf)
        left = schedule.trial_seconds(ledger)
        budget = max(ledger.search_seconds, left) * schedule.stretch
        portion = self._exploring_portion(budget)
        if portion < 1 and left < (1 - EXPLORING_TIME) * budget and (promoted := self.promotion(ledger, left)):
            return Planned(promoted, left)
        is_last = schedule.trials - ledger.counted <= 1
        if portion < 1 and is_last and (last := self._last_allowed(ledger, budget, left, portion)):
            return Planned(last, left)
        if trainer := self._neediest_trainer(ledger, budget):
            share = TRAINERS[trainer].traits.time_share + WEIGHT_TIME * _merit(trainer, ledger)
            if ledger.turns.total() < min(OPENING, len(self.proposer.entries)):
                share = TRAINERS[trainer].traits.time_share
            allowed = budget * (SAMPLE_TIME if portion < 1 else share)
            proposal = self._with_spare_workers(replace(self._next_of(trainer, ledger), portion=portion), schedule)
            if proposal.origin == "tpe" and portion == 1 and self._is_costly(trainer, ledger, budget):
                return self._screened(proposal, ledger, allowed, left)
            return self._within(proposal, ledger, allowed, left)
        on_all_rows = (t.origin == "promoted" or (t.origin != "quick" and t.portion == 1) for t in ledger.trials)
        if not any(on_all_rows) and left > LEAST_PROMOTED_SECONDS and (promoted := self.promotion(ledger, left)):
            return Planned(promoted, left)
        return None

    def _is_costly(self, trainer: str, ledger: Ledger, budget: float) -> bool:
        """Whether its portfolio's trials took so long that TPE should explore in haste."""
        seconds = [t.seconds for t in ledger.finished if t.trainer == trainer and t.origin == "portfolio"]
        return self.proposer.has_paces(trainer) and statistics.median(seconds or [0]) > LEAST_CHARGE * budget

    def _screened(self, proposal: Proposal, ledger: Ledger, allowed: float, left: float) -> Planned:
        if best := deserving([trial for trial in ledger.trials if trial.trainer == proposal.trainer]):
            thorough = self.proposer.paced(replace(self.proposer.promoted(best), derived=best.derived), "thorough")
            planned = self._within(thorough, ledger, allowed, left)
            if not planned.refusal:
                return planned
        return self._within(self.proposer.paced(proposal, "hasty"), ledger, allowed, left)

    def _within(self, proposal: Proposal, ledger: Ledger, allowed: float, left: float) -> Planned:
        if left < LAST_TRIAL_STRETCH * allowed:
            allowed = left
        proposal = self._hastened(proposal, ledger, allowed)
        if self.seconds(proposal, ledger) < ESTIMATE_MARGIN * allowed:
            return Planned(proposal, min(left, OVERRUN * allowed + GRACE_SECONDS))
        return Planned(proposal, 0, refusal=1 if proposal.origin == "portfolio" else TPE_REFUSAL)

    def _portion(self, rows: float) -> float:
        rare_share = 1 - max(self.plain_shape.objective.shares, default=0)
        portion = max(rows, min(LEAST_RARE_ROWS / rare_share, MOST_RARE_GROWTH * rows)) / self.plain_shape.rows
        return 1.0 if portion > ALL_ROWS_SHARE else portion

    def _next_of(self, trainer: str, ledger: Ledger) -> Proposal:
        past = [t for t in ledger.trials if t.trainer == trainer and t.origin in ("portfolio", "tpe")]
        proposal = self.proposer.next_for(trainer, ledger.turns[trainer], past, self.derived_shape)
        if _pairs_help(trainer, ledger):
            return replace(proposal, derived=True, pairs=True)
        return replace(proposal, derived=proposal.derived and not _derived_mislead(ledger))

    def _neediest_trainer(self, ledger: Ledger, budget: float) -> str | None:
        """The one that has had the least time for its weight in the ensemble."""
        if ledger.turns.total() < min(OPENING, len(self.proposer.entries)):
            return str(self.proposer.entries[ledger.turns.total()]["trainer"])

        def time_for_merit(trainer: str) -> float:
            own = (trial for trial in ledger.trials if trial.trainer == trainer)
            recommended = any(entry["trainer"] == trainer for entry in self.proposer.entries)
            spent = (FIRST_CHARGE if recommended else UNSUITED_CHARGE) * budget
            spent += sum(max(t.workers * (t.seconds or t.cost), LEAST_CHARGE * budget) for t in own)
            return spent / (_merit(trainer, ledger) + LEAST_MERIT) / TRAINERS[trainer].traits.promise

        willing = [name for name in self.proposer.config.trainers if ledger.refusals[name] < MOST_REFUSALS]
        return min(willing, key=time_for_merit, default=None)

    def _most_workers(self, proposal: Proposal) -> int:
        return most_workers(TRAINERS[proposal.trainer], self.shape(proposal), self.workers)

    def _talking_seconds(self, proposal: Proposal) -> float:
        trainer = TRAINERS[proposal.trainer]
        fits = len(self.fits(proposal))
        return talking_seconds(trainer, self.shape(proposal), proposal.settings, proposal.workers, fits)

    def _wider(self, proposal: Proposal, most: int) -> Iterator[Proposal]:
        """On ever more workers, up to `most`, as far as they make it faster."""
        alone = self.cost(replace(proposal, workers=1))
        least = self.cost(proposal)
        for workers in range(proposal.workers + 1, min(most, self._most_workers(proposal)) + 1):
            wider = replace(proposal, workers=workers)
            cost = self.cost(wider)
            if cost < least and cost + (SLOW_NETWORK - 1) * self._talking_seconds(wider) < alone:
                least = cost
                yield wider

    def _fastest(self, proposal: Proposal, idle_workers: int) -> Proposal:
        if idle_workers < 2:
            return proposal
        return [proposal, *self._wider(proposal, idle_workers)][-1]

    def _with_spare_workers(self, proposal: Proposal, schedule: Schedule) -> Proposal:
        """A run of fewer trials than workers shares them out."""
        return self._fastest(proposal, int(self.workers // schedule.trials))

    def _fast_enough(self, proposal: Proposal, ledger: Ledger, seconds: float) -> Proposal:
        """These workers could run other trials, so two must be 1.4 times as fast as one, and sixteen 4 times."""
        alone = self.cost(replace(proposal, workers=1))
        for wider in self._wider(proposal, self.workers):
            if self.seconds(proposal, ledger) <= seconds:
                break
            if self.cost(wider) * math.sqrt(wider.workers) <= alone:
                proposal = wider
        return proposal

    def _hastened(self, proposal: Proposal, ledger: Ledger, seconds: float) -> Proposal:
        """More workers come first, since they cost no accuracy."""
        if self.workers > 1:
            proposal = self._fast_enough(proposal, ledger, seconds)
        factor = self.seconds(proposal, ledger) / seconds
        if factor <= 1:
            return proposal
        values = asdict(TRAINERS[proposal.trainer].hasten(self.shape(proposal), proposal.settings, factor))
        kept = {name: proposal.values[name] for name in self.proposer.fixed(proposal.trainer)}
        return replace(proposal, values=values | kept)

    def _exploring_portion(self, budget: float) -> float:
        """1, unless even a hastened trial on all rows would take much of the budget."""
        first = self.proposer.from_entry(self.proposer.entries[0]) if self.proposer.entries else self.proposer.quick()
        fastest = asdict(TRAINERS[first.trainer].hasten(self.derived_shape, first.settings, 1e9))
        if self.splits.folds > 1 or self.cost(replace(first, values=fastest)) < ALL_ROWS_TIME * budget:
            return 1.0
        rows = self.derived_shape.rows / 2
        allowed = 2 * SAMPLE_TIME * budget  # hastening takes off the other half
        while rows > LEAST_SAMPLE and self.cost(replace(first, portion=self._portion(rows))) > allowed:
            rows *= SAMPLE_STEP
        return self._portion(max(rows, LEAST_SAMPLE))

    def _on_most_rows(
        self, wanted: Proposal, least_portion: float, ledger: Ledger, left: float, may_be_brief: bool
    ) -> Proposal | None:
        brief = TRAINERS[wanted.trainer].traits.brief if may_be_brief else {}
        while wanted.portion == 1 or wanted.portion > least_portion:
            proposal = self._hastened(wanted, ledger, PROMOTED_TIME * left)
            if self.seconds(replace(proposal, values={**proposal.values, **brief}), ledger) < ESTIMATE_MARGIN * left:
                return proposal
            wanted = replace(wanted, portion=wanted.portion / 2)
        return None

    def promotion(self, ledger: Ledger, left: float) -> Proposal | None:
        """The best settings of the samples that are not yet promoted, on all the rows that the time allows."""
        is_first = not any(trial.origin == "promoted" for trial in ledger.trials)  # it may be cut short for more rows
        for trial in _unpromoted(ledger):
            derived = (trial.derived or trial.origin == "quick") and not _derived_mislead(ledger)
            wanted = replace(self.proposer.promoted(trial), derived=derived)
            if proposal := self._on_most_rows(wanted, 2 * trial.portion, ledger, left, may_be_brief=is_first):
                return proposal
        return None

    def _last_allowed(self, ledger: Ledger, budget: float, left: float, portion: float) -> Proposal | None:
        """No trial will be left to promote this one, so a sample would waste the time."""
        if promoted := self.promotion(ledger, left):
            return promoted
        if trainer := self._neediest_trainer(ledger, budget):
            return self._on_most_rows(self._next_of(trainer, ledger), portion, ledger, left, may_be_brief=True)
        return None

    def decision(self, proposal: Proposal, rooms: Rooms) -> Decision:
        trainer = TRAINERS[proposal.trainer]
        fits = len(self.fits(proposal))
        settings = proposal.settings
        size_setting = trainer.traits.size_setting
        if size_setting and size_setting not in self.proposer.pins(proposal.trainer):
            settings = replace(settings, **{size_setting: rooms.fit_mib(fits)})
        return govern(
            trainer,
            largest_hand(self.shape(proposal), proposal.workers),
            settings,
            fits=fits,
            threads=self.threads,
            room=rooms.for_trainer(proposal.trainer),
            ranked=self.proposer.task.ranks_rows,
            joint=proposal.workers > 1,
        )

    def placed(self, proposal: Proposal, rooms: Rooms) -> Proposal:
        """On enough workers to hold its rows, as far as there are any. One that runs by itself may take them all."""
        most = self._most_workers(proposal)
        proposal = replace(proposal, workers=min(proposal.workers, most))
        if proposal.origin in ("plain", "refit"):
            proposal = self._fastest(proposal, most)

        def holds_its_rows(workers: int) -> bool:
            decision = self.decision(replace(proposal, workers=workers), rooms)
            return not holds_fewer_rows(TRAINERS[proposal.trainer], proposal.settings, decision.settings)

        fewer_than_all = range(proposal.workers, most)
        return replace(proposal, workers=proposal.workers + bisect.bisect(fewer_than_all, False, key=holds_its_rows))

    def governed(self, planned: Planned, ledger: Ledger, rooms: Rooms) -> tuple[Trial, TrialJob | None]:
        """The trial as it fits in memory, and its job unless it is skipped."""
        proposal = self.placed(planned.proposal, rooms)
        decision = self.decision(proposal, rooms)
        trial = Trial(
            number=ledger.next_number,
            trainer=proposal.trainer,
            settings=asdict(decision.settings),
            origin=proposal.origin,
            derived=proposal.derived,
            pairs=proposal.pairs and self._whole_shape(proposal).columns > self.derived_shape.columns,
            portion=proposal.portion,
            shrunk=decision.changes,
            planned_mib=round(decision.planned / MIB, 1),
            cost=self.cost(replace(proposal, values=asdict(decision.settings))),
            workers=proposal.workers,
            replaces=proposal.replaces,
            promotes=proposal.promotes,
        )
        if decision.skipped:
            return replace(trial, state="skipped", failure="memory", reason=decision.skipped), None
        job = TrialJob(
            number=trial.number,
            trainer=trial.trainer,
            settings=decision.settings,
            derived=trial.derived,
            pairs=trial.pairs,
            portion=trial.portion,
            splits=self.fits(proposal),
            parallel=decision.parallel,
            threads=decision.threads,
            seconds=planned.seconds,
            bar=pruning_bar(trial, ledger.trials, self.splits.folds, self.proposer.task.metric),
            steps=proposal.steps,
        )
        return trial, job

    def narrowed(self, trial: Trial, workers: int, rooms: Rooms) -> tuple[Decision, float]:
        """The decision and the cost for a joint trial that must do with fewer workers, each of which has more rows."""
        proposal = replace(Proposal.in_place_of(trial, trial.origin), workers=workers)
        decision = self.decision(proposal, rooms)
        return decision, self.cost(replace(proposal, values=asdict(decision.settings)))


def _unpromoted(ledger: Ledger) -> list[Trial]:
    """Trials on samples, the best first. The quick one stands for its trainer's first entry, until that has run."""
    promoted = {trial.promotes for trial in ledger.trials}
    sampled = [t for t in ledger.trials if t.completed and t.explores and t.portion < 1 and t.origin != "promoted"]
    tried = {trial.trainer for trial in sampled if trial.origin == "portfolio"}
    waiting = [t for t in sampled if t.number not in promoted and not (t.origin == "quick" and t.trainer in tried)]
    return sorted(waiting, key=lambda trial: trial.loss)


def _merit(trainer: str, ledger: Ledger) -> float:
    """Its share of the ensemble's weight."""
    own = sum(ledger.weights[member.number] for member in ledger.members(ledger.weights) if member.trainer == trainer)
    return own / (sum(ledger.weights.values()) or 1)


def _pairs_help(trainer: str, ledger: Ledger) -> bool:
    """So clearly that the trainer should have them in every trial."""
    scored = [trial for trial in ledger.trials if trial.completed and trial.losses and trial.trainer == trainer]
    paired = [trial.loss for trial in scored if trial.pairs]
    others = [trial.loss for trial in scored if not trial.pairs and trial.origin != "quick"]
    return bool(paired and others) and min(paired) < (1 - CLEAR_GAIN) * min(others)


def _derived_mislead(ledger: Ledger) -> bool:
    """Near copies of training rows pass their labels on through statistics. Then even the quick trial does better."""
    scored = [trial for trial in ledger.trials if trial.completed and trial.losses]
    quick = next((trial for trial in scored if trial.origin == "quick"), None)
    if quick is None:
        return False
    derived = [trial.loss for trial in scored if trial.trainer == quick.trainer and trial.derived and not trial.hurried]
    return bool(derived) and min(derived) > quick.loss + MISLEADING * abs(quick.loss)
