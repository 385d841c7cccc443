"""What a run has done: its trials, the best blend of them, and what model.snug holds.

The trials are stored in trials.json, and what is saved is stored in the model's own header, so the two cannot
disagree after a kill. The rest is found again by `recovery` and by the first actions of a command.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from snugfit.automl.events import Trial
from snugfit.automl.search.blend import Blend
from snugfit.automl.search.copies import burden, choose_copies, is_as_good
from snugfit.automl.search.costs import UNLIMITED, Cost, Footprint

BEST_OVERALL = 18  # trials that are kept as candidates; one that drops out can never come back
BEST_OF_TRAINER = 3  # and so many of each trainer, which add diversity even when they are worse
GAIN = 0.999  # a loss counts as better below this share of the last
FIRST_SAVING_SECONDS = 0.1  # a guess, until it is measured


@dataclass(frozen=True)
class Lineup:
    """A blend, and the refits that stand in for its members: all that makes a model."""

    blend: Blend
    refits: dict[int, int] = field(default_factory=dict)  # by the trial that each stands in for
    known: dict[str, Any] | None = None  # the scores of the ensemble for known subjects, if it has one
    comparable: bool = True  # its loss is on this run's present folds
    validation: str = field(default="", compare=False)  # how it was scored, if by an earlier command
    limits: Cost = UNLIMITED  # the user's, which it was made for
    copies: dict[int, int] = field(default_factory=dict, compare=False)  # that are kept, by member

    @property
    def refitted_share(self) -> float:
        weights = self.blend.weights
        return sum(weights[member] for member in self.refits) / (sum(weights.values()) or 1)


@dataclass
class Ledger:
    trials: list[Trial] = field(default_factory=list)  # finished and running
    whole: set[int] = field(default_factory=set)  # the completed trials whose files are there
    saved: Lineup | None = None
    # The rest is about this command alone.
    inherited: Lineup | None = None  # what was saved when it began
    earlier: int = 0  # trials by then
    has_features: bool = False
    searched_known: bool = False  # for known subjects
    known: dict[str, Any] | None = None  # and what that found
    forgone_known: float | None = None  # the score that they would get, if the limits left them no ensemble
    limits: Cost = UNLIMITED  # the user's
    excess: Cost | None = None  # of the last whole model that passed them
    pins: dict[str, dict[str, Any]] = field(default_factory=dict)  # the user's settings, which lighter trials keep
    room: Cost = UNLIMITED  # for what the footprints add up to; it shrinks if a whole model turns out to cost more
    footprints: dict[int, Footprint] = field(default_factory=dict)  # of the trials that have been measured
    blend: Blend | None = None
    blended: list[int] = field(default_factory=list)  # the candidates when it last blended
    concluded: bool = False  # the blend is final, and no more trials explore
    search_seconds: float = 0.0  # for trials, when the features were there
    last_gain: int = 0  # trials by then
    turns: Counter[str] = field(default_factory=Counter)  # of each trainer's proposals, run or not
    refusals: Counter[str] = field(default_factory=Counter)  # of those in a row that were too slow, weighted
    out_of_ideas: bool = False  # nothing fits in the time that is left
    saving_seconds: float = FIRST_SAVING_SECONDS  # that blending and saving last took
    upkeep_seconds: float = 0.0  # that they have taken in all

    def __post_init__(self) -> None:
        self.inherited = self.saved
        self.earlier = len(self.trials)
        self.turns.update(trial.trainer for trial in self.trials if trial.origin in ("portfolio", "tpe"))

    @property
    def running(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "running"]

    @property
    def busy_workers(self) -> int:
        """A joint trial has none until it is told their names."""
        return sum(trial.workers for trial in self.running if trial.workers == 1 or trial.worker)

    @property
    def claimed_workers(self) -> int:
        """With those that a joint trial still waits for."""
        return sum(trial.workers for trial in self.running)

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state != "running"]

    @property
    def counted(self) -> int:
        """Toward --trials."""
        return sum(trial.counts for trial in self.trials)

    @property
    def next_number(self) -> int:
        return max((trial.number for trial in self.trials), default=0) + 1

    @property
    def weights(self) -> dict[int, float]:
        return self.blend.weights if self.blend else {}

    def members(self, numbers: Collection[int]) -> list[Trial]:
        return [trial for trial in self.trials if trial.number in numbers]

    def candidates(self) -> list[Trial]:
        """For the blend, the best first. Trials that pass the limits crowd out none of the others."""
        usable = [trial for trial in self.trials if trial.number in self.whole and trial.origin != "refit"]
        usable.sort(key=lambda trial: (trial.loss, trial.number))
        fitting = [trial for trial in usable if not self.is_too_costly(trial)]
        chosen = _leading(usable) | _leading(fitting)
        if not fitting:  # they show how light a model can get
            chosen |= {trial.number for trial in usable if trial.origin == "light"}
        return [trial for trial in usable if trial.number in chosen]

    @property
    def is_limited(self) -> bool:
        return self.limits != UNLIMITED

    def footprint(self, trial: Trial) -> Footprint:
        return self.footprints.get(trial.number) or Footprint.guess(trial)

    def alone(self) -> list[Footprint]:
        """Those that were measured as a whole model, as all but a refit's are under limits."""
        return [self.footprints[trial.number] for trial in self.members(self.footprints) if trial.origin != "refit"]

    def is_too_costly(self, trial: Trial) -> bool:
        """Even one copy of it, alone."""
        if not self.is_limited or trial.number not in self.footprints or trial.origin == "refit":
            return False
        return not self.footprints[trial.number].fits(self.room)

    def _copies(self, refitted: Collection[int] = ()) -> dict[int, int]:
        footprints = {member.number: self.footprint(member) for member in self.members(self.weights)}
        footprints |= {member: replace(footprints[member], copies=1) for member in refitted}
        return choose_copies(self.weights, footprints, self.blend.loss if self.blend else 0, self.room)

    def burdens(self) -> dict[int, float]:
        """For each measured member, the share of the loss that a refit in place of its copies could be worth."""
        loss = abs(self.blend.loss) if self.blend else 0
        return {
            member: burden(self.weights[member], self.footprints[member], copies, loss) / loss
            for member, copies in self._copies().items()
            if member in self.footprints and loss
        }

    def stand_in(self, member: Trial, origin: str) -> Trial | None:
        """Its refit or its repeat, if there is a whole one."""
        for trial in self.trials:
            fully_fitted = not trial.hurried or (origin == "repeat" and member.hurried)
            if (
                (trial.replaces, trial.origin) == (member.number, origin)
                and trial.number in self.whole
                and fully_fitted
            ):
                return trial
        return None

    def has_tried(self, member: Trial, origin: str) -> bool:
        """Whether this command has begun its refit or its repeat."""
        return any((trial.replaces, trial.origin) == (member.number, origin) for trial in self.trials[self.earlier :])

    def lost_members(self) -> list[Trial]:
        """Those of the saved model that no blend can use any more."""
        members = self.members(self.saved.blend.weights) if self.saved else []
        return [member for member in members if member.number not in self.whole and not self.stand_in(member, "repeat")]

    def lineup(self) -> Lineup | None:
        """The model that could be saved now."""
        if self.blend is None:
            return None
        copies = self._copies()
        refits = {}
        for member in self.members(self.weights):
            refit = self.stand_in(member, "refit")
            if refit is None:
                continue
            # Fold copies have learned from every row between them, so a refit must show that it is as good.
            if not _has_folds(member) or is_as_good(
                self.footprint(refit), self.footprint(member), copies[member.number]
            ):
                refits[member.number] = refit.number
        copies = self._copies(refitted=[member.number for member in self.members(refits) if _has_folds(member)])
        return Lineup(self.blend, refits, self.known, limits=self.limits, copies=copies)

    def needless(self) -> set[int]:
        """Whole trials whose files nothing can use any more."""
        needed = {trial.number for trial in self.candidates()} | self.weights.keys()
        if self.saved:
            needed |= self.saved.blend.weights.keys()
            needed |= {trial.number for trial in self.trials if trial.replaces in self.saved.blend.weights}
        needed |= {trial.number for trial in self.trials if trial.replaces in needed}
        return self.whole - needed

    def drop_blend(self, room: Cost) -> None:
        """It has turned out to pass the limits."""
        self.room = room
        self.blend = None
        self.blended = []

    def note_blend(self, found: Blend | None, final: bool) -> None:
        self.blended = [trial.number for trial in self.candidates()]
        if found is None:
            return
        best = self.blend.loss if self.blend else math.inf
        if found.loss < GAIN * best:
            self.last_gain = len(self.finished)
        if final or self.blend is None or found.loss < best or not self.weights.keys() <= set(self.blended):
            self.blend = found
        elif found.unlimited_score is not None:
            self.blend = replace(self.blend, unlimited_score=found.unlimited_score)


def _has_folds(trial: Trial) -> bool:
    return len(trial.losses) > 1


def _leading(ranked: list[Trial]) -> set[int]:
    ranks: Counter[str] = Counter()
    chosen = set()
    for place, trial in enumerate(ranked):
        ranks[trial.trainer] += 1
        if place < BEST_OVERALL or ranks[trial.trainer] <= BEST_OF_TRAINER:
            chosen.add(trial.number)
    return chosen
