"""How many trials run side by side on one machine. It changes nothing, and reads no clock.

One trial cannot keep its threads busy: its folds end unevenly, the Python between their kernels runs on one core at a
time, and so do blending and saving. Trials in processes of their own fill each other's gaps.
"""

from dataclasses import replace
from typing import NamedTuple

from snugfit.automl.events import Trial
from snugfit.automl.runtime.budget import Budget
from snugfit.automl.search.actions import MOST_FRUITLESS
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.planner import OPENING, Planner
from snugfit.automl.search.proposals import Proposal
from snugfit.automl.search.rooms import Rooms
from snugfit.automl.search.schedule import Schedule
from snugfit.trainers.registry import TRAINERS

MOST_SLOTS = 16  # one process proposes for them all, and TPE learns nothing from a trial that still runs
TRIALS_A_SLOT = 2  # of --trials, at least; else most threads would only wait for the slowest
# Times its usual share of the budget, that a trial on fewer threads may take. A holdout's trials get no more: they
# are few and long, and the best of them must still be refitted.
MOST_STRETCH = 2.0
MOST_OPENING_SHARE = 1 / 3  # of the budget; slowed down, a longer opening would be cut short by the deadline


class Division(NamedTuple):
    slots: int
    threads: int  # of each
    stretch: float = 1.0  # of each trial's time, which makes up for its fewer threads


def divided(threads: int, slots: int, folds: int) -> Division:
    stretch = min(slots, MOST_STRETCH) if folds > 1 else 1.0
    return Division(slots, threads // slots, stretch)


def slots_in_memory(budget: Budget, rooms: Rooms, planned: float) -> int:
    """For trials that plan so many bytes."""
    return budget.workers_with_room(rooms.held + int(planned))


def best_division(planner: Planner, ledger: Ledger, schedule: Schedule, budget: Budget, rooms: Rooms) -> Division:
    """The most slots at which no trial of the portfolio must be made smaller, for time or for memory."""
    folds = planner.splits.folds
    proposals = [planner.proposer.from_entry(entry) for entry in planner.proposer.entries]
    alone = replace(planner, threads=min(budget.threads, folds) if folds > 1 else budget.threads)

    def share(proposal: Proposal) -> float:
        return TRAINERS[proposal.trainer].traits.time_share * ledger.search_seconds

    opening_seconds = sum(min(alone.cost(proposal), share(proposal)) for proposal in proposals[:OPENING])
    may_slow_down = opening_seconds <= MOST_OPENING_SHARE * ledger.search_seconds

    def suits(proposal: Proposal, division: Division) -> bool:
        narrow = replace(planner, threads=division.threads)
        decision = narrow.decision(proposal, rooms)
        if decision.skipped:
            return True
        if slots_in_memory(budget, rooms, decision.planned) < division.slots:
            return False
        slowest = alone.cost(proposal) * (division.stretch if may_slow_down else 1)
        return narrow.cost(proposal) <= max(share(proposal), slowest)

    most = _most_slots(planner, ledger, schedule, budget.threads) if proposals else 1
    for threads in range(1, budget.threads + 1):
        division = divided(budget.threads, budget.threads // threads, folds)
        if 1 < division.slots <= most and all(suits(proposal, division) for proposal in proposals):
            return division
    return Division(1, budget.threads)


def _most_slots(planner: Planner, ledger: Ledger, schedule: Schedule, threads: int) -> int:
    folds = planner.splits.folds
    if not folds or ledger.concluded or ledger.is_limited:  # a limit on latency is measured on a quiet machine
        return 1
    most = int(min(MOST_SLOTS, (schedule.trials - ledger.counted) / TRIALS_A_SLOT))
    if schedule.timed:
        return most
    if folds == 1:
        return 1
    # Trials often wait for each other here, so each keeps a thread for every fold.
    return min(most, threads // folds, len(planner.proposer.config.trainers))


def awaited_trials(trainer: str, ledger: Ledger) -> list[Trial]:
    """The running trials whose results could change this trainer's next one.

    A run without a deadline waits for them, and so makes the same trials as it would one at a time.
    """
    if not any(trial.state in ("completed", "pruned") for trial in ledger.trials[-MOST_FRUITLESS:]):
        return ledger.running  # if they fail too, the search ends
    deciding = {trainer}
    quick = next((trial for trial in ledger.trials if trial.origin == "quick" and trial.completed), None)
    if quick and not any(_clears_features(trial, quick) for trial in ledger.trials):
        deciding.add(quick.trainer)
    return [trial for trial in ledger.running if trial.trainer in deciding]


def _clears_features(trial: Trial, quick: Trial) -> bool:
    """After such a trial, the planner can no longer find that derived features mislead."""
    is_comparable = trial.completed and trial.trainer == quick.trainer and bool(trial.losses) and not trial.hurried
    return is_comparable and trial.derived and trial.loss <= quick.loss
