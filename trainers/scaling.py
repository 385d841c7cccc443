"""Puts numbers on one scale, for the trainers that multiply them."""

import numpy as np

from snugfit.trainers.base.arrays import Array, F32x2, f32
from snugfit.trainers.base.jit import kernel

RULE_WORDS = 5
CENTRE, FACTOR, LOW, HIGH, SOFTNESS = range(RULE_WORDS)
SAMPLE = 4096  # rows; enough for quartiles
CELLS = 2**15  # at a time, since each takes 30 bytes meanwhile
HUGE = 1e15  # larger numbers count as infinite, so that squares stay within float32
LEAST_SPREAD = 1e-30  # below this a column is constant
SQUASH_LIMIT = 3


def fit_scaling(values: F32x2, squash: bool) -> F32x2:
    """For each column of [columns, rows]. With `squash`, outliers are pressed smoothly to within SQUASH_LIMIT."""
    scaling = np.zeros((len(values), RULE_WORDS), np.float32)
    columns = CELLS // min(max(values.shape[1], 1), SAMPLE)
    stride = -(-values.shape[1] // SAMPLE)
    for first in range(0, len(values), columns):
        scaling[first : first + columns] = _rules(values[first : first + columns, ::stride], squash)
    return scaling


def _rules(values: F32x2, squash: bool) -> Array:
    sample = np.sort(values.clip(-HUGE, HUGE), axis=1)
    finite = np.abs(sample) < HUGE
    start = (sample == -HUGE).sum(axis=1, keepdims=True)
    count = finite.sum(axis=1, keepdims=True)
    places = (start + np.maximum(count - 1, 0) * np.linspace(0, 1, 5)).astype(int).clip(0, sample.shape[1] - 1)
    low, lower, median, upper, high = np.where(count > 0, np.take_along_axis(sample, places, axis=1), 0).T
    offsets = np.where(finite, sample - median[:, None], 0)
    deviation = np.sqrt((offsets.astype(np.float64) ** 2).sum(axis=1) / np.maximum(count[:, 0], 1))
    spread = deviation
    if squash:  # the quartiles' distance ignores outliers, but must not be so small that most rows are pressed flat
        spread = np.where(upper > lower, np.maximum(upper - lower, deviation / 4), deviation)
    rules = np.zeros((len(values), RULE_WORDS))
    rules[:, CENTRE] = median
    rules[:, FACTOR] = np.divide(1, spread, out=np.zeros_like(spread), where=spread > LEAST_SPREAD)
    rules[:, LOW] = 2 * low - high  # a new value may lie one whole range outside those seen
    rules[:, HIGH] = 2 * high - low
    rules[:, SOFTNESS] = 1 / SQUASH_LIMIT**2 if squash else 0
    return rules


@kernel
def scale(values: F32x2, scaling: F32x2) -> None:
    """In place. A missing value becomes 0, the column's median."""
    for column in range(len(values)):
        row, rule = values[column], scaling[column]
        centre = rule[CENTRE]
        factor = rule[FACTOR]
        low = rule[LOW]
        high = rule[HIGH]
        softness = rule[SOFTNESS]
        for i in range(row.size):
            x = (min(max(row[i], low), high) - centre) * factor if row[i] == row[i] else f32(0)
            row[i] = x / np.sqrt(f32(1) + softness * x * x)
