"""What every task provides. No code outside this folder asks which task it has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.sources.source import Block
from snugfit.automl.errors import InputError
from snugfit.automl.metrics import METRICS, Prediction, Scorecard
from snugfit.trainers.base.arrays import F32, F64, I32, Array, F32x2
from snugfit.trainers.losses import Loss, Objective


class Labelled(NamedTuple):
    """The truth about some rows."""

    label: F64  # amounts, or the numbers of classes
    target: F32  # as trainers see it
    weight: F32

    def take(self, rows: Array) -> "Labelled":
        return Labelled(self.label[rows], self.target[rows], self.weight[rows])


class Spelled(NamedTuple):
    """A column of text."""

    numbers: Array  # of each row's spelling
    spellings: list[str]


Column = Spelled | Array  # an array is one column of amounts, or several of chances as [columns, rows]


def has_label(truth: Array) -> Array:
    """Whether each row has its label, or any of several."""
    return np.asarray(~np.isnan(truth).all(axis=tuple(range(1, truth.ndim))))


@dataclass(frozen=True)
class Task(ABC):
    """The label as trainers see it, and the way back from their margins to predictions.

    Its fields are plain values and lists of them, and are stored in the model.
    """

    name: ClassVar[str]
    label_kind: ClassVar[str]  # how the label's cells are read
    metrics: ClassVar[tuple[str, ...]]  # those that suit it, the default first
    needs_history: ClassVar[bool] = False  # its model reads lagged rows, which only forecasting makes

    metric: str
    classes: list[str]  # as the data spells them; none for amounts

    def __post_init__(self) -> None:
        if not self.suits(self.metric):
            raise ValueError(f"the metric {self.metric} does not suit its task")

    @classmethod
    def suits(cls, metric: str) -> bool:
        return metric in cls.metrics

    @property
    @abstractmethod
    def objective(self) -> Objective: ...

    @property
    def loss(self) -> Loss:
        """The smooth loss that stands in for the metric when trials are compared and blended."""
        return self.objective.loss(METRICS[self.metric].loss)

    @property
    def baseline(self) -> F32x2:
        """The margins of a model that knows no column."""
        return self.objective.baseline(self.loss)[:, None]

    @property
    def row_cells(self) -> int:
        """What validating a row takes in memory, counted in margins."""
        return self.objective.outputs

    @property
    def tags(self) -> set[str]:
        """What the portfolio and the search spaces may ask about."""
        return {self.name, self.metric, METRICS[self.metric].loss}

    @property
    def description(self) -> str:
        return f"A {self.name} task"

    @property
    def facts(self) -> dict[str, Any]:
        """For a run's summary."""
        return {"task": self.name, "metric": self.metric, "positive": None, "threshold": None, "cost": None}

    @abstractmethod
    def encode(self, labels: Array) -> F32: ...

    @abstractmethod
    def predict(self, margins: F32x2) -> Prediction: ...

    @abstractmethod
    def scorecard(self, among: int = 1, brief: bool = False) -> Scorecard:
        """One `among` so many that are kept at once. A `brief` one may leave out slow metrics that are not its own."""

    def skill(self, metrics: dict[str, float]) -> float:
        """The share of a constant's loss that was saved."""
        return metrics["r2"]

    def constant_guesses(self) -> list[Prediction]:
        """One row each: what a model that knows no column might answer. The best of them is the baseline."""
        return [self.predict(self.baseline)]

    @property
    def own_baseline(self) -> float | None:
        """The score to beat, if that is not a constant guess's."""
        return None

    @property
    def tuned_fields(self) -> tuple[str, ...]:
        """Those that `tuning` sets."""
        return ()

    def tuned(self, tuning: dict[str, Any]) -> "Task":
        return replace(self, **tuning)

    def tuning(self, margins: F32x2, truth: Labelled) -> dict[str, Any]:
        """New values for its fields, which make the best decisions of these margins."""
        return {}

    def trial_tunings(self, margins: F32x2) -> list[dict[str, Any]]:
        """For a function of the user's own to choose among, the default first."""
        return [{}]

    def measured(self, metrics: dict[str, float]) -> dict[str, Any]:
        """New values for the fields that record how its decisions did in validation."""
        return {}

    def stored_tuning(self, stored: dict[str, Any]) -> dict[str, Any]:
        """What `tuning` and `measured` gave, read back from a model's header."""
        return {name: stored[name] for name in self.tuned_fields}

    def direction(self, rising: bool) -> int:
        """The way that margins go when the amount, or the positive class's chance, rises or falls."""
        raise InputError(f"--monotone is for one amount or two classes, and this is a {self.name} task.")

    @property
    def ranks_rows(self) -> bool:
        """Whether scoring holds a ranking of the rows in memory."""
        return False

    @property
    def has_amounts(self) -> bool:
        return not self.classes

    @property
    def has_levels(self) -> bool:
        """Whether trainers can learn a target's departure from a level, in place of the target."""
        return False

    def centred_on(self, labels: F64, weights: Array) -> "Task":
        """The same, with a baseline that knows only these rows."""
        return self

    def indicators(self, target: F32) -> F32x2:
        """[a few, rows]: numbers whose means within a category say something about the label."""
        return target[None]

    def directions(self, target: F32) -> F32x2:
        """[a few, rows]: the label as points, for measuring what goes with it."""
        return target[None]

    def tamed(self, gradient: F32x2) -> F32x2:
        """Residuals that no few rows dominate."""
        return gradient

    def without_shift(self, departures: Array) -> None:
        """Take out of [members, outputs, rows] whatever changes no prediction."""
        return

    def curvature(self, departures: Array, gradient: F32x2, hessian: F32x2, truth: Labelled) -> F32x2:
        """What weighs the products of the members' departures in the loss's Hessian. It may centre them for that."""
        return hessian

    def noise(self, loss: float, weight: float) -> float:
        """The summed loss that stands for one unit of log likelihood."""
        return 1.0

    @abstractmethod
    def shown(self, label: str, prediction: Prediction) -> tuple[str, Array]:
        """One number for each row, for a chart of a column's effect, and what it is."""

    @abstractmethod
    def curves(self, label: F64, prediction: Prediction) -> dict[str, list[list[float]]]:
        """The x and y of the charts that show how good predictions are, by the charts' names."""

    def truth(self, rules: Sequence[LabelRule], block: Block, columns: I32, conventions: Conventions) -> F64:
        """From the labels' columns: amounts or the numbers of classes. NaN for none, and -1 for an unknown class."""
        return rules[0].read(block, columns[0], conventions).values

    @property
    def column_names(self) -> list[str]:
        """Of what `predict` writes."""
        return ["prediction", *(f"p_{name}" for name in self.classes)]

    def columns(self, prediction: Prediction) -> list[Column]:
        """In the order of their names."""
        return [prediction.value]

    def class_values(self, rules: Sequence[LabelRule]) -> list[Any]:
        """Its classes in the label's own type."""
        return rules[0].values(self.classes)

    def answers(self, prediction: Prediction, class_values: list[Any]) -> Array:
        """What `predict` returns in Python."""
        return prediction.value

    def probabilities(self, prediction: Prediction) -> Any:
        """What `predict_proba` returns."""
        raise InputError("A regression model has no probabilities. Use predict.")

    def quantiles(self, prediction: Prediction) -> Array:
        """What `predict_quantiles` returns: [rows, levels]."""
        raise InputError("This model has no quantiles. Train it with --quantiles.")
