"""The next steps of series.

Its label is how far a value lies from a reference forecast, in units of the error that the series usually has at that
step. A row's weight turns that unit back into the metric's, so the weighted loss is the metric itself.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from snugfit.automl.errors import InputError
from snugfit.automl.metrics import METRICS, AmountCard, Prediction
from snugfit.automl.tasks.amounts import Regression
from snugfit.automl.tasks.quantiles import MEDIAN, QuantileRegression, weighted_quantiles, with_median
from snugfit.automl.tasks.task import Column, Labelled, Task
from snugfit.trainers.base.arrays import F64, Array, F32x2

NAME = "forecasting"
RMSE = "rmse"
MAE = "mae"
MASE = "mase"
WAPE = "wape"
PINBALL = "pinball"
LEAST_SPREAD = 0.05
# Validation covers one period, which may be calm or wild. So quantiles move this far toward the width of all periods.
USUAL_POWER = 0.7
WIDTH_LEVELS = (0.1, 0.9)
# Training weighs large series less than the metric does, since small ones teach much the same patterns.
SIZE_POWER = 0.5
MOST_MASE_WEIGHT = 20  # in training


def _width(labels: F64) -> float:
    return float(np.ptp(np.quantile(labels, WIDTH_LEVELS)))


def forecast_metric(metric: str | None, levels: list[float]) -> str:
    if metric == PINBALL and not levels:
        raise InputError("The metric pinball scores quantiles. Give --quantiles, such as 0.1,0.5,0.9.")
    if metric not in (None, PINBALL, *Forecast.metrics):
        raise InputError(
            f"The metric {metric} does not suit a forecast. Use one of {', '.join(Forecast.metrics)}, or {PINBALL}."
        )
    return metric or (PINBALL if levels else RMSE)


def row_weights(metric: str, scale: Array, naive_error: Array) -> tuple[Array, Array]:
    """For scoring, and for training. MASE is not defined for a series that has never changed, so that gets 0."""
    if metric == MASE:
        with np.errstate(all="ignore"):
            exact = np.where(naive_error > 0, scale / naive_error, 0)
        return exact, np.minimum(exact, MOST_MASE_WEIGHT)
    exact = scale**2 if metric == RMSE else scale
    return exact, exact**SIZE_POWER


def weight_unit(metric: str, weights: F64, actual: F64) -> float:
    """What turns the weighted mean error of some rows into the metric."""
    return float(weights.mean() / (np.abs(actual).mean() or 1.0) if metric == WAPE else weights.mean())


class ForecastCard(AmountCard):
    """`unit` is what a weight of 1 stands for."""

    def __init__(self, metric: str, unit: float, levels: list[float]) -> None:
        super().__init__(levels if metric == PINBALL else ())
        self._metric = metric
        self._unit = unit

    def add(self, truth: Array, prediction: Prediction, weight: Array | None = None) -> None:
        super().add(truth, prediction if self._metric == PINBALL else Prediction(prediction.value, None), weight)

    def metrics(self) -> dict[str, float]:
        found = super().metrics()
        if self._metric == RMSE:
            return {RMSE: found[RMSE] * math.sqrt(self._unit)}
        return {self._metric: found[PINBALL if self._metric == PINBALL else MAE] * self._unit}


@dataclass(frozen=True)
class _OfSeries(Regression):
    name = NAME
    needs_history = True

    unit: float  # of the validation rows' weights
    naive_score: float  # of the seasonal naive forecast, on those rows
    levels: list[float]

    @property
    def tags(self) -> set[str]:
        return super().tags | {Regression.name}

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {"quantiles": self.levels}

    @property
    def own_baseline(self) -> float:
        return self.naive_score

    @property
    def has_levels(self) -> bool:
        return False

    def scorecard(self, among: int = 1, brief: bool = False) -> ForecastCard:
        return ForecastCard(self.metric, self.unit, self.levels)


@dataclass(frozen=True)
class QuantileForecast(_OfSeries, QuantileRegression):
    """Trainers learn each quantile."""

    metrics: ClassVar[tuple[str, ...]] = (PINBALL,)


@dataclass(frozen=True)
class Forecast(_OfSeries):
    """Trainers learn the prediction alone. Any quantiles lie around it as the validation rows did."""

    metrics: ClassVar[tuple[str, ...]] = (RMSE, MAE, MASE, WAPE)

    offsets: list[float]  # by level
    usual_width: float  # of the training labels, whose origins are spread over all the history

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.offsets) != len(self.levels):
            raise ValueError("its quantiles and their offsets differ in number")

    def predict(self, margins: F32x2) -> Prediction:
        value = self.decode(margins[0])
        return Prediction(value, None, value + np.array(self.offsets)[:, None] if self.levels else None)

    @property
    def tuned_fields(self) -> tuple[str, ...]:
        return ("offsets",) if self.levels else ()

    def tuning(self, margins: F32x2, truth: Labelled) -> dict[str, Any]:
        if not self.levels:
            return {}
        middle, *offsets = np.quantile(truth.label - margins[0], [MEDIAN, *self.levels]).tolist()
        width = _width(truth.label)
        factor = (self.usual_width / width) ** USUAL_POWER if width and self.usual_width else 1.0
        centre = 0.0 if METRICS[self.metric].loss == METRICS[MAE].loss else middle  # the prediction is a median
        return {"offsets": [centre + factor * (offset - middle) for offset in offsets]}

    @property
    def column_names(self) -> list[str]:
        return [*super().column_names, *(f"q_{level}" for level in self.levels)]

    def columns(self, prediction: Prediction) -> list[Column]:
        return [prediction.value, *(() if prediction.quantiles is None else prediction.quantiles)]


def forecast_task(metric: str, levels: list[float], labels: F64, unit: float, naive_errors: F64, weights: F64) -> Task:
    """`labels` are a sample of the training rows'. The seasonal naive errors and the weights are validation's."""
    # The baseline gets a band from its own errors, as the models do. Without one, any band would beat it.
    middle, *offsets = weighted_quantiles(-naive_errors, weights, [MEDIAN, *levels])
    band = naive_errors + (np.array(offsets) - middle)[:, None]
    naive = ForecastCard(metric, unit, levels)
    naive.add(np.zeros(len(weights)), Prediction(naive_errors, None, band), weights)
    spread = max(float(np.median(np.abs(labels))), LEAST_SPREAD)
    fields: dict[str, Any] = {"mean": 0.0, "deviation": 1.0, "nonnegative": False, "median": 0.0, "spread": spread}
    fields |= {"unit": unit, "naive_score": naive.metrics()[metric], "levels": levels}
    if metric != PINBALL:
        return Forecast(metric, [], **fields, offsets=[0.0] * len(levels), usual_width=_width(labels))
    constants = (np.quantile(labels, with_median(levels)) - np.median(labels)).tolist()
    return QuantileForecast(metric, [], **fields, constants=constants, widenings=[0.0] * len(constants))


def levels_of(task: Task) -> list[float]:
    return task.levels if isinstance(task, _OfSeries) else []
