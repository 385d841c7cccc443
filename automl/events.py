"""What a command tells whoever is watching."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

# A refit also learns from the holdout. A repeat makes a member again whose files are lost.
# A light one is a repeat that predicts more quickly.
# A reference is a cheap trial that its task always has; it does not count toward --trials.
Origin = Literal["quick", "portfolio", "tpe", "promoted", "plain", "refit", "repeat", "light", "reference"]
Failure = Literal["memory", "time", "size", "error"]


@dataclass
class Trial:
    """One line of a run's list of trials."""

    number: int
    trainer: str
    settings: dict[str, Any]  # as they really ran
    origin: Origin
    derived: bool = False
    pairs: bool = False  # among the derived features
    portion: float = 1.0  # of the training rows
    state: Literal["running", "completed", "pruned", "skipped", "failed"] = "running"
    shrunk: list[str] = field(default_factory=list)  # what the governor changed
    reason: str = ""  # why it was skipped or failed
    failure: Failure | None = None
    planned_mib: float = 0.0  # above the idle worker
    measured_mib: float | None = None
    cost: float = 0.0  # as estimated
    started: float = 0.0  # seconds into the run
    seconds: float = 0.0
    score: float | None = None
    losses: list[float] = field(default_factory=list)  # by fold
    steps: int | None = None  # that validation chose
    hurried: bool = False
    model_bytes: int = 0
    row_seconds: float = 0.0  # that its models take to predict one row
    worker: str = ""
    workers: int = 1  # of a cluster, that share each of its fits
    replaces: int | None = None  # the trial that a refit or a repeat stands in for
    promotes: int | None = None  # the trial on a sample whose settings it takes to more rows
    checksum: int | None = None  # of its files, and of the folds and features that they were made with

    @property
    def loss(self) -> float:
        return sum(self.losses)

    @property
    def completed(self) -> bool:
        return self.state == "completed"

    @property
    def explores(self) -> bool:
        """Whether it tried new settings."""
        return self.origin not in ("refit", "repeat", "light")

    @property
    def counts(self) -> bool:
        """Toward --trials."""
        return self.explores and self.origin != "reference" and self.state != "skipped"


def by_score(trials: Iterable[Trial], higher_is_better: bool) -> list[Trial]:
    """The best first, and those without a score last."""
    sign = -1 if higher_is_better else 1
    return sorted(trials, key=lambda trial: math.inf if trial.score is None else sign * trial.score)


@dataclass(frozen=True)
class Started:
    cap: int
    seconds: float | None
    trials: int | None
    spent: float = 0.0


@dataclass(frozen=True)
class Stage:
    """A step that is under way. `done` and `total` count bytes, or else kernels."""

    name: str
    done: float = 0
    total: float = 0
    in_bytes: bool = True


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Best:
    metric: str
    score: float
    seconds: float
    weights: dict[int, float]


@dataclass(frozen=True)
class Memory:
    used: int
    worker: str = ""


Event = Started | Stage | Note | Trial | Best | Memory
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a caller that does not watch."""
