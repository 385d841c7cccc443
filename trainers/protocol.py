"""What a trainer is given, and what it must provide."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from snugfit.trainers.base.arrays import F32, F64, I32, U8, Array, Arrays, F32x2, U8x2
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.losses import Objective

TRAIN, VALID, UNUSED = range(3)  # the role of a row in one fit
Settings = TypeVar("Settings")
Default = TypeVar("Default")


def setting(default: Default, description: str, low: float | None = None, high: float | None = None) -> Default:
    """A field of a trainer's settings, with the limits that configs are checked against."""
    limits = {key: limit for key, limit in (("ge", low), ("le", high)) if limit is not None}
    return field(default=default, metadata={"description": description, **limits})


@dataclass(frozen=True)
class Shape:
    """All that planning may know about the data."""

    rows: int  # to train on
    valid_rows: int
    bins: I32  # codes in use, by column
    categorical: U8
    gaps: U8  # whether the column has missing values
    objective: Objective
    page_rows: int  # in the largest page
    directions: I32 | None = None  # by column: 1 if no margin may fall as it rises, -1 if none may rise, else 0

    @property
    def columns(self) -> int:
        return len(self.bins)

    @property
    def outputs(self) -> int:
        return self.objective.outputs


class Page(Protocol):
    """Consecutive rows, of which any columns can be read."""

    @property
    def rows(self) -> int: ...

    def codes(self, columns: I32) -> U8x2:
        """[columns, padded(rows)]"""

    def values(self, columns: I32) -> F32x2:
        """[columns, rows]: the numbers behind the codes, NaN where missing."""


class Labels(NamedTuple):
    target: F32  # [rows, *objective.target_shape]
    weight: F32
    role: U8


class LabelledPage(Page, Protocol):
    @property
    def start(self) -> int:
        """The number of its first row."""

    def labels(self) -> Labels: ...


class RowState(Protocol):
    """Scores for every row, kept wherever there is room."""

    def read(self, page: LabelledPage) -> F32x2: ...

    def write(self, page: LabelledPage, scores: F32x2) -> None: ...


class Rows(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def pages(self) -> Sequence[LabelledPage]: ...

    def row_state(self) -> AbstractContextManager[RowState]: ...


class Peers(Protocol):
    """The workers that make one fit together. Each has its own rows, and all have the same settings and seed."""

    @property
    def rank(self) -> int: ...

    @property
    def count(self) -> int: ...

    def add(self, array: Array) -> None:
        """Replace a contiguous int64 or float64 array by its sum over all peers, the same to the bit on each."""


@dataclass(frozen=True)
class Alone:
    rank: int = 0
    count: int = 1

    def add(self, array: Array) -> None:
        """Its own numbers are the sum."""


@dataclass(frozen=True)
class Allowance:
    """What one fit may use."""

    seed: int = 0
    threads: int = 1
    deadline: float = math.inf  # on time.monotonic()
    steps: int | None = None  # for a refit: the step that validation chose, which may be 0
    peers: Peers = Alone()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


@dataclass
class Fit:
    """A fitted model, as a path of ever closer fits: boosting rounds, epochs, weaker penalties."""

    arrays: Arrays
    curve: Array  # the validation loss at each step of the path
    hurried: bool = False  # the deadline cut it short


class Predictor(Protocol):
    @property
    def columns(self) -> I32:
        """Those that it reads."""

    def __call__(self, page: Page) -> F32x2:
        """Margins, [outputs, rows]."""


@runtime_checkable
class WeighsColumns(Protocol):
    """What a predictor may also offer. When there is no time to measure every column, the most used go first."""

    def column_uses(self) -> F64:
        """Roughly, how many decisions rest on each of its `columns`."""


@runtime_checkable
class SamplesRows(Protocol):
    """What a trainer may also offer, if it holds fewer rows than its `rows_setting` allows."""

    def rows_held(self, shape: Shape, settings: Any) -> int: ...


@dataclass(frozen=True)
class Traits:
    """What the search may know about a trainer. It knows none by name."""

    threaded: bool = False  # one fit can use several threads
    joint: bool = False  # one fit can use the rows of several `Peers`
    seeded: bool = True  # fits with other seeds differ enough to be worth averaging
    prunable: bool = False  # a proposal that starts badly is dropped; others are there for their diversity
    any_loss: bool = False  # it learns from `derivatives` alone, so it can fit quantiles and several labels
    monotone: bool = False  # it keeps a shape's `directions`; others are not shown the columns that have one
    promise: float = 1.0  # how much more trials gain; lower where the settings matter less
    time_share: float = 0.16  # of the budget for one trial, before the trainer has any weight in the ensemble
    import_bytes: int = 0  # that the libraries which it imports take in a worker, where they stay
    size_setting: str | None = None  # bounds the MiB of one fitted model
    rows_setting: str | None = None  # bounds the rows in memory
    columns_setting: str | None = None  # bounds the columns in memory
    free_settings: tuple[str, ...] = ()  # shrinking these costs time, and changes no result
    brief: Mapping[str, Any] = field(default_factory=dict)  # the shortest fit that is of use, if it can stop early
    shown: Mapping[str, str] = field(default_factory=dict)  # short names of the settings that lists of trials show
    space: Mapping[str, Any] = field(default_factory=dict)  # what to search, if configs/spaces.yaml does not say


@runtime_checkable
class Trainer(Protocol[Settings]):
    @property
    def settings(self) -> type[Settings]:
        """A frozen dataclass whose fields all have defaults."""

    @property
    def traits(self) -> Traits: ...

    def plan(self, shape: Shape, settings: Settings, threads: int) -> Plan: ...

    def shrink(self, shape: Shape, settings: Settings) -> Iterator[Settings]:
        """Ever smaller settings, the least harmful step first."""

    def cost(self, shape: Shape, settings: Settings) -> float:
        """Roughly, seconds on one core. The search corrects it by what it measures."""

    def hasten(self, shape: Shape, settings: Settings, factor: float) -> Settings:
        """Settings that cost up to `factor` times less."""

    def fit(self, rows: Rows, settings: Settings, allowance: Allowance) -> Fit: ...

    def cut(self, arrays: Arrays, step: int) -> Arrays:
        """The model at one step of its path."""

    def predictor(self, arrays: Arrays, columns: int, outputs: int) -> Predictor:
        """Raises ValueError unless the arrays are safe to hand to kernels: they may come from any file."""
