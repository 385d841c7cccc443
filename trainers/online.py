"""An online solver for linear models on sparse rows, which may stream past in any number.

It fits eight models at once, each blind to its own share of the rows. A feature's weights for all of
them lie side by side, so out-of-fold scores cost little more than one fit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, U8, Array, F32x2, f32, indices
from snugfit.trainers.base.jit import helper, kernel
from snugfit.trainers.base.jit.primitives import add_scaled8, prefetch
from snugfit.trainers.losses import Loss, differentiate

MODELS = 8
WHOLE = MODELS - 1  # the model that sees every row
INTERCEPT_RATE = 0.01  # as a share of the features' rate, since every row moves it


class Sparse(NamedTuple):
    starts: I32  # row r owns entries starts[r] to starts[r + 1]
    features: I32
    values: F32

    @staticmethod
    def join(parts: Sequence["Sparse"]) -> "Sparse":
        lengths = [part.starts[1:] - part.starts[:-1] for part in parts]
        return Sparse(
            starts=indices(np.cumsum(np.concatenate([[0], *lengths]))),
            features=np.concatenate([part.features for part in parts]),
            values=np.concatenate([part.values for part in parts]),
        )

    def take(self, picks: Array) -> "Sparse":
        starts = indices(np.append(0, np.cumsum(self.starts[picks + 1] - self.starts[picks])))
        taken = Sparse(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32))
        _take(self, indices(picks), taken)
        return taken


@kernel
def _take(rows: Sparse, picks: I32, taken: Sparse) -> None:
    for row in range(picks.size):
        source = rows.starts[picks[row]]
        target = taken.starts[row]
        for offset in range(taken.starts[row + 1] - target):
            taken.features[target + offset] = rows.features[source + offset]
            taken.values[target + offset] = rows.values[source + offset]


@helper
def _score(rows: Sparse, row: int, weights: F32, scores: F32x2) -> None:
    for k in range(len(scores)):
        output = scores[k]
        for model in range(MODELS):
            output[model] = weights[k * MODELS + model]
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            add_scaled8(output, 0, weights, ((rows.features[entry] + 1) * len(scores) + k) * MODELS, rows.values[entry])


@kernel
def _learn(
    rows: Sparse,
    loss: Loss,
    target: F32,
    weight: F32,
    blind: U8,
    rate: float,
    fall: float,
    l1: float,
    weights: F32,
    scores: F32x2,
    gradient: F32x2,
    hessian: F32x2,
    labels: F32x2,
) -> None:
    width = len(scores) * MODELS
    for row in range(weight.size):
        for entry in range(rows.starts[row + 1], rows.starts[min(row + 2, weight.size)]):
            prefetch(weights, (rows.features[entry] + 1) * width)
        _score(rows, row, weights, scores)
        for model in range(MODELS):
            labels[1, model] = weight[row] * (model != blind[row])
            for column in range(loss.width):
                labels[0, model * loss.width + column] = target[row * loss.width + column]
        differentiate(loss, scores, labels[0], labels[1], 0, MODELS, gradient, hessian)
        length = f32(INTERCEPT_RATE)
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            length += rows.values[entry] ** 2
        step = f32(rate - fall * row)
        for k in range(len(scores)):
            change = gradient[k]
            for model in range(MODELS):  # an implicit step, which cannot overshoot however long the row is
                change[model] *= -step / (f32(1) + step * length * hessian[k, model])
            add_scaled8(weights, k * MODELS, change, 0, f32(INTERCEPT_RATE))
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                add_scaled8(weights, (rows.features[entry] + 1) * width + k * MODELS, change, 0, rows.values[entry])
        for entry in range(rows.starts[row], rows.starts[row + 1] if l1 > 0 else 0):
            for at in range((rows.features[entry] + 1) * width, (rows.features[entry] + 2) * width):
                weights[at] -= min(max(weights[at], -step * f32(l1)), step * f32(l1))


@kernel
def _blind_scores(rows: Sparse, blind: U8, weights: F32, scores: F32x2, result: F32x2) -> None:
    for row in range(blind.size):
        _score(rows, row, weights, scores)
        for k in range(len(scores)):
            result[k, row] = scores[k, blind[row]]


@kernel
def sparse_product(rows: Sparse, weights: F32x2, result: F32x2) -> None:
    """`weights` is [1 + features, outputs], the intercept first."""
    for row in range(result.shape[1]):
        for k in range(len(result)):
            total = weights[0, k]
            for entry in range(rows.starts[row], rows.starts[row + 1]):
                total += weights[rows.features[entry] + 1, k] * rows.values[entry]
            result[k, row] = total


class OnlineLinear:
    """Stochastic gradient descent with a rate that falls to 0 over `visits` rows. Stopping early is its L2."""

    def __init__(self, features: int, loss: Loss, baseline: F32, rate: float, visits: int, l1: float = 0.0) -> None:
        self.loss = loss
        self.rate = rate
        self.fall = rate / visits
        self.l1 = l1
        self._weights = np.zeros((features + 1, len(baseline), MODELS), np.float32)
        self._weights[0] = baseline[:, None]

    def _scratch(self) -> F32x2:
        return np.empty(self._weights.shape[1:], np.float32)

    def learn(self, rows: Sparse, target: F32, weight: F32, blind: U8) -> None:
        """`blind` names the model that must not learn from each row."""
        rate = max(self.rate, self.fall * len(target))
        labels = np.empty((2, MODELS * self.loss.width), np.float32)
        buffers = self._weights.ravel(), self._scratch(), self._scratch(), self._scratch(), labels
        _learn(rows, self.loss, target.ravel(), weight, blind, rate, self.fall, self.l1, *buffers)
        self.rate -= self.fall * len(target)

    def blind_scores(self, rows: Sparse, blind: U8) -> F32x2:
        result = np.empty((self._weights.shape[1], len(blind)), np.float32)
        _blind_scores(rows, blind, self._weights.ravel(), self._scratch(), result)
        return result

    @property
    def weights(self) -> F32x2:
        """Those of the model that saw every row, for `sparse_product`."""
        return np.ascontiguousarray(self._weights[:, :, WHOLE])
