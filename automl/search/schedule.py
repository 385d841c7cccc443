"""A run's budget, and every reserve of time that its end needs. Only `Clock` reads a clock."""

import math
import time
from dataclasses import dataclass

from snugfit.automl.events import Trial
from snugfit.automl.folds.splits import Splits
from snugfit.automl.search.ledger import Ledger

LOOKING_SHARE = 0.02  # of the budget, for the summary's top columns
MOST_LOOKING_SECONDS = 5.0
MOST_ENDING_SHARE = 0.4  # of the budget; test rows that would take more are given up instead
LEAST_WORTHWHILE_HOLDOUT = 0.05  # of the rows; a refit gains nothing from fewer, unless they are the latest
LEAST_REFITTED_WEIGHT = 0.15  # a lighter member's refit changes too little, unless the data is ordered
REFIT_SHARE = 0.2  # of the budget
ORDERED_REFIT_SHARE = 0.5  # more, since a model that lacks the latest rows is out of date
FOLD_REFIT_SHARE = 0.06  # less, since the folds have already learned from every row
LEAST_BURDEN = 1e-3  # of the loss, that a refit in place of fold copies must be worth
LIGHT_SHARE = 0.15  # of the budget, for lighter versions of trials that pass the user's limits
ESTIMATE_MARGIN = 1.2  # on times that are worked out from earlier ones
STARTING_SECONDS = 0.1  # to start a refit
GRACE_SECONDS = 0.3  # by which a job may pass the deadline, which itself has a second to spare
SAVING_GRACE_SECONDS = 0.5


@dataclass
class Clock:
    origin: float  # on time.monotonic(), less what earlier commands spent on this run
    seconds: float

    @property
    def spent(self) -> float:
        return time.monotonic() - self.origin

    @property
    def left(self) -> float:
        return self.seconds - self.spent


@dataclass(frozen=True)
class Schedule:
    """As it stands at one moment."""

    splits: Splits
    seconds: float = math.inf  # in all, over every resume
    trials: float = math.inf
    spent: float = 0.0
    patient: bool = True  # whether to go on when trials stop gaining
    has_subjects: bool = False  # which get a search of their own
    slots: int = 1  # trials that can run at once
    threads: int = 1  # of each
    stretch: float = 1.0  # of a trial's usual time, since it has only some of the machine's threads
    refit_slots: int = 1  # refits that can run at once
    other_seconds: float = 0.0  # that the end of the run needs for reading test files and for copying
    test_rows: float = 0.0  # that the final model must score

    @property
    def timed(self) -> bool:
        return self.seconds < math.inf

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @property
    def looking_seconds(self) -> float:
        """An overrun may take these."""
        return min(LOOKING_SHARE * self.seconds, MOST_LOOKING_SECONDS) if self.splits.folds else 0.0

    def ending_seconds(self, ledger: Ledger) -> float:
        """What no trial may run into."""
        testing = self.test_rows * sum(member.row_seconds for member in ledger.members(ledger.weights))
        rest = self.other_seconds + ESTIMATE_MARGIN * testing
        return ledger.saving_seconds + min(rest, MOST_ENDING_SHARE * self.seconds)

    def refit_cost(self, member: Trial) -> float:
        """In seconds. Folds were fitted several at a time."""
        return member.seconds / math.ceil(self.splits.folds / self.threads)

    def _wanted_fold_refits(self, ledger: Ledger) -> list[Trial]:
        burdens = ledger.burdens()
        members = [member for member in ledger.members(burdens) if burdens[member.number] > LEAST_BURDEN]
        allowed = FOLD_REFIT_SHARE * self.seconds
        wanted = []
        for member in sorted(members, key=lambda member: -burdens[member.number]):
            if member.portion == 1 and self.refit_cost(member) <= allowed and not ledger.stand_in(member, "refit"):
                wanted.append(member)
                allowed -= self.refit_cost(member)
        return wanted

    def wanted_refits(self, ledger: Ledger) -> list[Trial]:
        """Members that should learn from all rows, and have not.

        After a holdout: always if it is ordered, else where cheap. After folds: where their copies are a burden.
        """
        splits = self.splits
        if splits.folds > 1:
            return self._wanted_fold_refits(ledger)
        if splits.folds != 1 or splits.external:
            return []
        if not splits.ordered and splits.valid_rows[0] < LEAST_WORTHWHILE_HOLDOUT * splits.trainable:
            return []
        allowed = self.seconds * (ORDERED_REFIT_SHARE if splits.ordered else REFIT_SHARE)
        wanted = []
        for member in sorted(ledger.members(ledger.weights), key=lambda member: -ledger.weights[member.number]):
            worth_it = splits.ordered or (ledger.weights[member.number] > LEAST_REFITTED_WEIGHT and member.portion == 1)
            if worth_it and member.seconds <= allowed and not ledger.stand_in(member, "refit"):
                wanted.append(member)
                allowed -= member.seconds / self.refit_slots
        return wanted

    def trial_seconds(self, ledger: Ledger) -> float:
        """What is left for exploring. If trials have passed the limits, the last may need a lighter version too."""
        if not self.timed:
            return math.inf
        too_costly = (trial.seconds / trial.portion for trial in ledger.trials if ledger.is_too_costly(trial))
        return self.light_seconds(ledger) - min(max(too_costly, default=0), LIGHT_SHARE * self.seconds)

    def _refitting_seconds(self, ledger: Ledger) -> float:
        """At worst, the longest refit starts when the others have been shared out."""
        costs = [self.refit_cost(member) + STARTING_SECONDS for member in self.wanted_refits(ledger)]
        longest = max(costs, default=0)
        return longest + (sum(costs) - longest) / self.refit_slots

    def light_seconds(self, ledger: Ledger) -> float:
        """What is left for any trial, after what the end of the run needs."""
        if not self.timed:
            return math.inf
        refitting = self._refitting_seconds(ledger)
        blending = ledger.saving_seconds / 2  # the final blend, apart from saving it
        return self.left - blending - ESTIMATE_MARGIN * refitting - self.looking_seconds - self.ending_seconds(ledger)

    def refit_seconds(self, ledger: Ledger) -> float:
        return self.left - self.ending_seconds(ledger) - GRACE_SECONDS

    def patience(self, ledger: Ledger) -> float:
        """The seconds after which a trial that starts now is killed. With no model yet, a late one beats none."""
        return self.left - self.ending_seconds(ledger) if ledger.saved else self.left + GRACE_SECONDS

    def can_save(self, ledger: Ledger) -> bool:
        return ledger.saved is None or self.left >= ledger.saving_seconds - SAVING_GRACE_SECONDS
