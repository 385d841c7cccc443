"""Tasks whose label is one of two classes, or of several."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.sources.source import Block
from snugfit.automl.metrics import METRICS, ClassCard, Prediction, Ranking
from snugfit.automl.tasks.task import Column, Labelled, Spelled, Task
from snugfit.trainers.base.arrays import F32, F64, I32, Array, F32x2
from snugfit.trainers.losses import ManyClasses, Objective, TwoClasses

SUREST_MARGIN = 35  # past this, float64 no longer tells the larger chance from 1
FEW_CLASSES = 4  # with more, a tree for each class is slow, and crosses add many noisy columns
INDICATED_CLASSES = 8  # get a mean each in target statistics: the commonest
DIRECTIONS = 4  # random ones keep enough of the distances between any number of classes
CALIBRATION_POINTS = 10
COST = "cost"  # a metric that suits only a task with costs
CLEAR_SAVING = 2.5  # standard errors, for the cheapest threshold on some rows to beat the one that chances imply
UNMEASURED = -1.0
TRIED_SHARES = np.linspace(0.07, 0.98, 26) ** 2  # of the positive rows, that thresholds for a function would miss
STRETCHES = np.geomspace(1, 5, 25)  # that are tried; the best is about 1 over kappa
STRETCH_ROWS = 20_000  # enough to find it
# What sets a binary task's threshold.
BY_METRIC = "metric"
BY_USER = "user"
BY_FUNCTION = "function"


def two_chances(margins: Array) -> Array:
    """From log odds: the chances of the first class and of the second, along a new axis before the rows."""
    odds = np.exp(margins.clip(-SUREST_MARGIN, SUREST_MARGIN), dtype=np.float64)
    return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=-2)


def _softmax(margins: F32x2) -> Array:
    chances = np.exp(margins - margins.max(axis=0), dtype=np.float64)
    chances /= chances.sum(axis=0)
    return np.asarray(chances)


def _calibration(chance: Array, happened: Array) -> list[list[float]]:
    groups = np.array_split(np.argsort(chance), min(CALIBRATION_POINTS, len(chance)))
    return [[float(values[group].mean()) for group in groups] for values in (chance, happened)]


@dataclass(frozen=True)
class _Classes(Task):
    label_kind = "classes"

    shares: list[float]  # of the rows' weight

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.shares) != len(self.classes):
            raise ValueError("its classes and their shares differ in number")

    @property
    def tags(self) -> set[str]:
        return super().tags | {"classes"}

    def encode(self, labels: Array) -> F32:
        return np.asarray(labels, np.float32)

    def skill(self, metrics: dict[str, float]) -> float:
        entropy = -sum(share * math.log(share) for share in self.shares if share)
        return 1 - metrics["log_loss"] / entropy if entropy else math.nan

    def truth(self, rules: Sequence[LabelRule], block: Block, columns: I32, conventions: Conventions) -> F64:
        targets = rules[0].read(block, columns[0], conventions)
        known = np.array([*rules[0].places(targets.spellings, self.classes), np.nan])
        return known[np.nan_to_num(targets.values, nan=-1).astype(np.intp)]

    def columns(self, prediction: Prediction) -> list[Column]:
        assert prediction.chances is not None
        return [Spelled(prediction.value, self.classes), prediction.chances]

    def answers(self, prediction: Prediction, class_values: list[Any]) -> Array:
        return np.asarray(
            np.array(class_values, object if isinstance(class_values[0], str) else None)[prediction.value]
        )

    def probabilities(self, prediction: Prediction) -> Any:
        assert prediction.chances is not None
        return prediction.chances.T


@dataclass(frozen=True)
class Binary(_Classes):
    name = "binary"
    metrics = (
        "roc_auc",
        "average_precision",
        "log_loss",
        "accuracy",
        "balanced_accuracy",
        "f1",
        "mcc",
        "quadratic_kappa",
    )

    positive: int
    threshold: float = 0.5  # of the positive class's probability
    threshold_by: str = BY_METRIC
    costs: list[float] = field(default_factory=list)  # of a false negative and of a false positive, if they are given
    expected_cost: float = UNMEASURED  # of a row

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.classes) != 2 or self.positive not in (0, 1):
            raise ValueError("a binary task has two classes")
        if len(self.costs) not in (0, 2) or (self.metric == COST and not self.costs):
            raise ValueError("a binary task has two costs")

    @classmethod
    def suits(cls, metric: str) -> bool:
        return metric == COST or super().suits(metric)

    @property
    def objective(self) -> Objective:
        return TwoClasses(shares=tuple(self.shares))

    @property
    def description(self) -> str:
        return f"{super().description}, with {self.classes[self.positive]!r} as the positive class"

    @property
    def facts(self) -> dict[str, Any]:
        facts = super().facts | {"positive": self.classes[self.positive], "threshold": self.threshold}
        if self.costs:
            facts["cost"] = {"fn": self.costs[0], "fp": self.costs[1]}
            facts["expected_cost"] = None if self.expected_cost == UNMEASURED else self.expected_cost
        return facts

    def predict(self, margins: F32x2) -> Prediction:
        chances = two_chances(margins[0])
        is_positive = chances[self.positive] > self.threshold
        return Prediction(np.where(is_positive, self.positive, 1 - self.positive), chances)

    def scorecard(self, among: int = 1, brief: bool = False) -> ClassCard:
        metric = METRICS[self.metric]
        ranked = metric.ranked or not brief
        return ClassCard(2, self.positive, self.costs, ordered=metric.ordered, among=among, ranked=ranked)

    def constant_guesses(self) -> list[Prediction]:
        chances = self.predict(self.baseline).chances
        return [Prediction(np.array([answer]), chances) for answer in (0, 1)]

    @property
    def tuned_fields(self) -> tuple[str, ...]:
        if self.costs:
            return ("threshold", "expected_cost")
        return ("threshold",) if METRICS[self.metric].merit or self.threshold_by == BY_FUNCTION else ()

    def _chance(self, prediction: Prediction) -> Array:
        assert prediction.chances is not None
        return np.asarray(prediction.chances[self.positive])

    def _ranking(self, prediction: Prediction, label: F64, weight: Array) -> Ranking:
        ranking = Ranking()
        ranking.add(self._chance(prediction), label == self.positive, weight)
        return ranking

    @property
    def implied_threshold(self) -> float:
        """That of least cost, if the chances are right."""
        return self.costs[1] / sum(self.costs)

    def _cheapest_threshold(self, prediction: Prediction, truth: Labelled) -> float:
        """The cheapest on some rows is partly luck, so they must clearly show that the implied one is wrong."""
        missed, false_alarm = self.costs
        implied = self.implied_threshold
        ranking = self._ranking(prediction, truth.label, truth.weight)
        found = ranking.best_threshold(lambda false, true: missed * true - false_alarm * false)
        chance = self._chance(prediction)
        savings_if_called = truth.weight * np.where(truth.label == self.positive, missed, -false_alarm)
        savings = savings_if_called * ((chance > found).astype(np.float64) - (chance > implied))
        return found if savings.sum() > CLEAR_SAVING * np.linalg.norm(savings) else implied

    def trial_tunings(self, margins: F32x2) -> list[dict[str, Any]]:
        if self.threshold_by != BY_FUNCTION:
            return [{}]
        # Spread over the chances' whole sum, so that they lie where the positive rows do, however few those are.
        chances = np.sort(self._chance(self.predict(margins)))
        shares = np.random.default_rng(0).permutation(TRIED_SHARES)  # any first few span the range
        thresholds = chances[np.cumsum(chances).searchsorted(shares * chances.sum())]
        return [{"threshold": threshold} for threshold in dict.fromkeys([self.threshold, *thresholds.tolist()])]

    def measured(self, metrics: dict[str, float]) -> dict[str, Any]:
        return {"expected_cost": metrics[COST]} if self.costs else {}

    def direction(self, rising: bool) -> int:
        return 1 if rising == bool(self.positive) else -1

    def tuning(self, margins: F32x2, truth: Labelled) -> dict[str, Any]:
        if self.threshold_by != BY_METRIC:
            return {"threshold": self.threshold} if self.tuned_fields else {}
        if self.costs:
            return {"threshold": self._cheapest_threshold(self.predict(margins), truth)}
        merit = METRICS[self.metric].merit
        if merit is None:
            return {}
        return {"threshold": self._ranking(self.predict(margins), truth.label, truth.weight).best_threshold(merit)}

    @property
    def ranks_rows(self) -> bool:
        return True

    def shown(self, label: str, prediction: Prediction) -> tuple[str, Array]:
        return f"chance of {self.classes[self.positive]}", self._chance(prediction)

    def curves(self, label: F64, prediction: Prediction) -> dict[str, list[list[float]]]:
        ranking = self._ranking(prediction, label, np.ones(len(label)))
        return {
            "roc": [np.append(0, counts / max(counts[-1], 1)).tolist() for counts in ranking.curve()],
            "calibration": _calibration(self._chance(prediction), label == self.positive),
        }


@dataclass(frozen=True)
class Multiclass(_Classes):
    name = "multiclass"
    metrics = ("log_loss", "accuracy", "balanced_accuracy", "f1", "mcc", "quadratic_kappa")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.classes) < 3:
            raise ValueError("a multiclass task has three classes or more")

    @property
    def objective(self) -> Objective:
        return ManyClasses(shares=tuple(self.shares))

    @property
    def tags(self) -> set[str]:
        if len(self.classes) > FEW_CLASSES:
            return super().tags | {"many_classes"}
        return super().tags

    @property
    def description(self) -> str:
        return f"{super().description} of {len(self.classes):,} classes"

    def predict(self, margins: F32x2) -> Prediction:
        chances = _softmax(margins)
        merits = chances
        if METRICS[self.metric].balanced:  # the chances already follow the weights, and so do the shares
            merits = chances / np.array(self.shares)[:, None]
        return Prediction(merits.argmax(axis=0), chances)

    def scorecard(self, among: int = 1, brief: bool = False) -> ClassCard:
        return ClassCard(len(self.classes), ordered=METRICS[self.metric].ordered)

    def indicators(self, target: F32) -> F32x2:
        commonest = np.argsort(self.shares, kind="stable")[::-1][:INDICATED_CLASSES]
        return np.asarray(target == commonest[:, None], np.float32)

    def directions(self, target: F32) -> F32x2:
        points = np.random.default_rng(0).standard_normal((DIRECTIONS, len(self.classes)), np.float32)
        return points[:, target.astype(np.intp)]

    def without_shift(self, departures: Array) -> None:
        departures -= departures.max(axis=1, keepdims=True)  # float32 is more exact without one

    def curvature(self, departures: Array, gradient: F32x2, hessian: F32x2, truth: Labelled) -> F32x2:
        weighted_chances = gradient.copy()
        weighted_chances[truth.target.astype(np.intp), np.arange(len(truth.target))] += truth.weight
        chances = weighted_chances / np.maximum(truth.weight, 1e-30)
        departures -= np.einsum("mkr,kr->mr", departures, chances)[:, None]
        return weighted_chances

    def shown(self, label: str, prediction: Prediction) -> tuple[str, Array]:
        assert prediction.chances is not None
        commonest = int(np.argmax(self.shares))
        return f"chance of {self.classes[commonest]}", prediction.chances[commonest]

    def curves(self, label: F64, prediction: Prediction) -> dict[str, list[list[float]]]:
        assert prediction.chances is not None
        return {"calibration": _calibration(prediction.chances.max(axis=0), label == prediction.value)}


@dataclass(frozen=True)
class Ordinal(Multiclass):
    """Classes in their order. The answer is the class nearest to the expected rank, stretched away from the mean rank.

    Quadratic kappa is best served so: it rewards answers that vary as much as the truth does.
    """

    stretch: float = 1.0

    def _decided(self, chances: Array) -> Prediction:
        ranks = np.arange(len(self.classes))
        mean = ranks @ self.shares
        stretched = mean + self.stretch * (ranks @ chances - mean)
        return Prediction(stretched.round().clip(0, ranks[-1]).astype(np.intp), chances)

    def predict(self, margins: F32x2) -> Prediction:
        return self._decided(_softmax(margins))

    @property
    def tuned_fields(self) -> tuple[str, ...]:
        return ("stretch",)

    def tuning(self, margins: F32x2, truth: Labelled) -> dict[str, Any]:
        rows = np.arange(0, len(truth.label), len(truth.label) // STRETCH_ROWS + 1)
        chances = _softmax(margins[:, rows])
        truth = truth.take(rows)

        def kappa(stretch: float) -> float:
            card = self.scorecard()
            card.add(truth.label, replace(self, stretch=stretch)._decided(chances), truth.weight)
            return card.metrics()[self.metric]

        return {"stretch": max(STRETCHES.tolist(), key=kappa)}
