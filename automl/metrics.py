"""Metrics, gathered from any number of rows in bounded memory."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from snugfit.trainers.base.arrays import F64, Array
from snugfit.trainers.losses import LossName

MOST_SCORES = 2**18  # distinct scores kept for ranking; past that, near ones are merged
LEAST_SCORES = 2**9  # for each of many labels, which share that number
FINEST_STEP = 2.0**-14  # of the grid of log-odds that they are then merged on
LEAST_CHANCE = 1e-15  # in the log loss, as scikit-learn had it
Merit = Callable[[F64, F64], F64]  # of each threshold, from its false and true positives; the last has all rows


class Metric(NamedTuple):
    title: str
    higher_is_better: bool
    loss: LossName = "squared"  # that amounts are trained with
    logarithmic: bool = False  # amounts are compared by their logarithms
    relative: bool = False  # errors count as shares of the true amounts
    ordered: bool = False  # a far class is more wrong than a near one
    ranked: bool = False  # it needs the rows in the order of their chances
    balanced: bool = False  # every class counts alike
    merit: Merit | None = None  # if a threshold decides it


def _accuracy_merit(false: F64, true: F64) -> F64:
    return true - false


def _balanced_merit(false: F64, true: F64) -> F64:
    return np.asarray(true / true[-1] - false / false[-1])


def _f1_merit(false: F64, true: F64) -> F64:
    return np.asarray(true / (true + false + true[-1]))


def _matthews_merit(false: F64, true: F64) -> F64:
    called = true + false
    variances = called * (called[-1] - called) * true[-1] * false[-1]
    return np.asarray((true * false[-1] - false * true[-1]) / np.sqrt(np.maximum(variances, 1e-300)))


def _kappa_merit(false: F64, true: F64) -> F64:
    called = true + false
    return np.asarray((true * false[-1] - false * true[-1]) / (called * false[-1] + (called[-1] - called) * true[-1]))


METRICS = {
    "roc_auc": Metric("ROC AUC", True, ranked=True),
    "average_precision": Metric("average precision", True, ranked=True),
    "log_loss": Metric("log loss", False),
    "accuracy": Metric("accuracy", True, merit=_accuracy_merit),
    "balanced_accuracy": Metric("balanced accuracy", True, balanced=True, merit=_balanced_merit),
    "f1": Metric("F1", True, merit=_f1_merit),
    "mcc": Metric("Matthews' coefficient", True, merit=_matthews_merit),
    "quadratic_kappa": Metric("quadratic kappa", True, ordered=True, merit=_kappa_merit),
    "cost": Metric("cost per row", False),
    "rmse": Metric("RMSE", False),
    "mae": Metric("MAE", False, loss="absolute"),
    "rmsle": Metric("RMSLE", False, logarithmic=True),
    "r2": Metric("R2", True),
    "mape": Metric("MAPE", False, loss="absolute", relative=True),
    "wape": Metric("WAPE", False, loss="absolute"),
    "mase": Metric("MASE", False, loss="absolute"),  # of forecasts: the error over a seasonal naive one's in the past
    "pinball": Metric("pinball loss", False, loss="absolute"),
    "skill": Metric("skill", True),  # of several labels: the mean share of a constant's loss that is saved
}


def goodness(metric: str, score: float) -> float:
    """The score with the sign that makes higher better."""
    return score if METRICS[metric].higher_is_better else -score


class Prediction(NamedTuple):
    value: Array  # amounts, or the numbers of classes; [rows, labels] where there are several
    chances: Array | None  # [classes, rows]
    quantiles: Array | None = None  # [levels, rows]

    def take(self, rows: Array) -> "Prediction":
        return Prediction(self.value[rows], *(None if matrix is None else matrix[:, rows] for matrix in self[1:]))

    @staticmethod
    def join(parts: "list[Prediction]") -> "Prediction":
        values, *matrices = zip(*parts, strict=True)
        return Prediction(np.concatenate(values), *(None if own[0] is None else np.hstack(own) for own in matrices))


class Ranking:
    """The weight of negative and positive rows at each distinct score, in rising order."""

    def __init__(self, most: int = MOST_SCORES) -> None:
        self._most = most
        self.scores = np.empty(0)
        self.weights = np.empty((2, 0))
        self._waiting: list[tuple[Array, Array]] = []
        self._step = 0.0

    def add(self, chance: Array, is_positive: Array, weight: Array) -> None:
        self._waiting.append((chance, np.stack([weight * ~is_positive, weight * is_positive])))
        if sum(len(scores) for scores, _ in self._waiting) > self._most:
            self._merge()

    def _merge(self) -> None:
        while self._waiting or len(self.scores) > self._most:
            scores = np.concatenate([self.scores, *(scores for scores, _ in self._waiting)])
            weights = np.hstack([self.weights, *(weights for _, weights in self._waiting)])
            if len(self.scores) > self._most:
                self._step = 2 * self._step or FINEST_STEP
            if self._step:  # on a grid of log-odds, which keeps the detail near 0 and 1
                odds = np.log(scores.clip(1e-30) / (1 - scores).clip(1e-30))
                scores = 1 / (1 + np.exp(-np.round(odds / self._step) * self._step))
            self.scores, places = np.unique(scores, return_inverse=True)
            self.weights = np.stack([np.bincount(places, side) for side in weights])
            self._waiting = []

    def curve(self) -> tuple[F64, F64]:
        """False and true positives, for each threshold from the highest score down."""
        self._merge()
        false, true = np.cumsum(self.weights[:, ::-1], axis=1)
        return false, true

    def best_threshold(self, merit: Merit) -> float:
        """Midway between two scores, or beyond them all where one answer for every row is best."""
        false, true = self.curve()
        if not len(true) or not true[-1] or not false[-1]:
            return 0.5
        merits = merit(np.append(0, false), np.append(0, true))
        falling = self.scores[::-1]
        thresholds = np.concatenate([[1.0], (falling[:-1] + falling[1:]) / 2, [0.0]])
        return float(thresholds[np.argmax(merits)])

    def metrics(self) -> dict[str, float]:
        false, true = self.curve()
        if not len(true) or not true[-1] or not false[-1]:
            return {"roc_auc": math.nan, "average_precision": math.nan}
        area = np.trapezoid(np.append(0, true), np.append(0, false)) / (true[-1] * false[-1])
        precision = np.diff(true, prepend=0) @ (true / np.maximum(true + false, 1e-300)) / true[-1]
        return {"roc_auc": float(area), "average_precision": float(precision)}


class Scorecard(Protocol):
    rows: int

    def add(self, truth: Array, prediction: Prediction, weight: Array | None = None) -> None: ...

    def metrics(self) -> dict[str, float]:
        """NaN for one that these rows do not define."""

    def by_label(self) -> dict[str, dict[str, float]]:
        """The metrics of each, where there are several labels or tags."""


def _weights(weight: Array | None, rows: int) -> F64:
    return np.ones(rows) if weight is None else weight.astype(np.float64)


def _defined(found: dict[str, float]) -> dict[str, float]:
    return {name: float(value) if np.isfinite(value) else math.nan for name, value in found.items()}


class AmountCard:
    """`levels` are those of the predictions' quantiles."""

    def __init__(self, levels: Sequence[float] = ()) -> None:
        self.rows = 0
        self._levels = np.array(levels)[:, None]
        self._pinball = 0.0
        self._centre = math.nan  # the variance is summed around the first label, for precision
        self._sums = np.zeros(8)

    def add(self, truth: Array, prediction: Prediction, weight: Array | None = None) -> None:
        self.rows += len(truth)
        weight = _weights(weight, len(truth))
        if not weight.all():  # such a row's label may be a placeholder
            counted = np.flatnonzero(weight)
            truth = truth[counted]
            prediction = prediction.take(counted)
            weight = weight[counted]
        if not len(truth):
            return
        if math.isnan(self._centre):
            self._centre = float(truth[0])
        miss = np.abs(prediction.value - truth)
        offset = truth - self._centre
        log_miss = np.log1p(np.maximum(prediction.value, 0)) - np.log1p(np.where(truth < 0, np.nan, truth))
        size = np.abs(truth)
        share = miss / np.where(size > 0, size, np.nan)
        self._sums += (
            np.stack([np.ones(len(truth)), miss**2, miss, log_miss**2, offset, offset**2, size, share]) @ weight
        )
        if prediction.quantiles is not None:
            above = truth - prediction.quantiles
            self._pinball += np.maximum(self._levels * above, (self._levels - 1) * above).mean(axis=0) @ weight

    def by_label(self) -> dict[str, dict[str, float]]:
        return {}

    def metrics(self) -> dict[str, float]:
        with np.errstate(all="ignore"):
            squared, absolute, log_squared, offset, offset_squared, size, share = self._sums[1:] / self._sums[0]
            found = {"pinball": self._pinball / self._sums[0]} if len(self._levels) else {}
            found |= {
                "rmse": squared**0.5,
                "mae": absolute,
                "rmsle": log_squared**0.5,
                "r2": 1 - squared / (offset_squared - offset**2),
                "mape": share,
                "wape": absolute / size,
            }
            return _defined(found)


class ClassCard:
    """A true class of -1 is one that the model does not know.

    Only two classes have a `positive` one, and `costs`: those of a false negative and of a false positive. The card
    is one `among` so many that share the room for rankings.
    """

    def __init__(
        self,
        classes: int,
        positive: int | None = None,
        costs: Sequence[float] = (),
        ordered: bool = False,
        among: int = 1,
        ranked: bool = True,
    ) -> None:
        self.rows = 0
        self._classes = classes
        self._positive = positive
        self._costs = costs
        self._ordered = ordered
        self._is_ranked = ranked and positive is not None
        self._ranking = Ranking(max(MOST_SCORES // among, LEAST_SCORES))
        self._squared_distance = 0.0
        self._log_loss = 0.0
        self._actual, self._predicted, self._right = np.zeros((3, classes + 1))  # the unknown class comes first

    def add(self, truth: Array, prediction: Prediction, weight: Array | None = None) -> None:
        if not len(truth):
            return
        assert prediction.chances is not None
        self.rows += len(truth)
        weight = _weights(weight, len(truth))
        truth = truth.astype(np.intp)
        own_chance = np.where(truth < 0, 0, prediction.chances[truth, np.arange(len(truth))])
        self._log_loss -= float(np.log(np.maximum(own_chance, LEAST_CHANCE)) @ weight)
        self._actual += np.bincount(truth + 1, weight, self._classes + 1)
        self._predicted += np.bincount(prediction.value + 1, weight, self._classes + 1)
        self._right += np.bincount(truth + 1, weight * (truth == prediction.value), self._classes + 1)
        if self._ordered:  # an unknown class is as far as can be
            self._squared_distance += np.where(truth < 0, self._classes - 1, truth - prediction.value) ** 2 @ weight
        if self._is_ranked:
            self._ranking.add(prediction.chances[self._positive], truth == self._positive, weight)

    def _matthews(self) -> float:
        """0 where all rows get one answer, which goes with nothing."""
        actual = self._actual / self._actual.sum()
        predicted = self._predicted / self._actual.sum()
        covariance = self._right.sum() / self._actual.sum() - actual @ predicted
        if np.count_nonzero(predicted) == 1:
            return 0.0
        return float(covariance / np.sqrt((1 - actual @ actual) * (1 - predicted @ predicted)))

    def _kappa(self) -> float:
        ranks = np.arange(self._classes)
        actual = self._actual[1:]
        predicted = self._predicted[1:] / self._predicted.sum()
        by_chance = actual @ (ranks**2 - 2 * ranks * (predicted @ ranks) + predicted @ ranks**2)
        return float(1 - self._squared_distance / by_chance)

    def by_label(self) -> dict[str, dict[str, float]]:
        return {}

    def metrics(self) -> dict[str, float]:
        actual = self._actual
        predicted = self._predicted
        right = self._right
        with np.errstate(all="ignore"):
            f1 = 2 * right / (actual + predicted)
            seen = actual + predicted > 0
            found = {
                "log_loss": self._log_loss / actual.sum(),
                "accuracy": right.sum() / actual.sum(),
                "balanced_accuracy": np.nansum(right / actual) / np.count_nonzero(actual),
                "f1": f1[seen].sum() / seen.sum() if self._positive is None else f1[self._positive + 1],
                "mcc": self._matthews(),
            }
            if self._ordered:
                found["quadratic_kappa"] = self._kappa()
            if self._costs and self._positive is not None:
                missed, false = (
                    counts[self._positive + 1] - right[self._positive + 1] for counts in (actual, predicted)
                )
                found["cost"] = (self._costs[0] * missed + self._costs[1] * false) / actual.sum()
        if not self._is_ranked:
            return _defined(found)
        return self._ranking.metrics() | _defined(found)
