"""Places a table's rows in the space where distances are measured.

A row is first read as *inputs*: its numbers, the typical label of each of its categories, and then its *tags*, which
are the categories themselves and whether each number is missing. Numbers pass through a rising, piecewise-linear warp,
whose height is the column's inverse length, and are then mixed. Tags are only ever equal or not.
"""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import BINS, F32, I32, Array, F32x2, f32, indices
from snugfit.trainers.base.jit import inline, kernel
from snugfit.trainers.protocol import Page, Shape
from snugfit.trainers.resident import column_groups

SEGMENTS = 12  # of a warp
LARGEST = 1e15  # larger numbers count as this, so that their differences stay finite
KNOT_ROWS = 4096  # enough to place the knots
PARTS = 5  # of the training rows, each of which takes its typical labels from the others
PRIOR_ROWS = 20.0  # a category's typical label is shrunk as if by this many average rows


class Columns(NamedTuple):
    """Those of the table that the process reads."""

    numbers: I32
    categories: I32
    gaps: I32  # the numbers that can be missing

    @staticmethod
    def of(shape: Shape, chosen: I32) -> "Columns":
        categorical = shape.categorical[chosen] > 0
        return Columns(chosen[~categorical], chosen[categorical], chosen[~categorical & (shape.gaps[chosen] > 0)])

    @property
    def warped(self) -> int:
        return len(self.numbers) + len(self.categories)

    @property
    def inputs(self) -> int:
        return self.warped + len(self.categories) + len(self.gaps)

    def read(self, page: Page, picks: Array, inputs: F32x2) -> None:
        """Fill in all but the typical labels."""
        numbers, tags = inputs[: len(self.numbers)], inputs[self.warped :]
        for group in column_groups(page, len(self.numbers), 4):
            numbers[group] = page.values(self.numbers[group]).take(picks, axis=1)
        tagged = indices(np.concatenate([self.categories, self.gaps]))
        for group in column_groups(page, len(tagged)):
            tags[group] = page.codes(tagged[group]).take(picks, axis=1)
        missing = tags[len(self.categories) :]
        np.minimum(missing, 1, out=missing)

    def inputs_of(self, page: Page, picks: Array, typical: F32x2) -> F32x2:
        inputs = np.empty((self.inputs, len(picks)), np.float32)
        self.read(page, picks, inputs)
        for number, table in enumerate(typical):
            inputs[len(self.numbers) + number] = table[inputs[self.warped + number].astype(np.intp)]
        return inputs


def fit_typical(columns: Columns, inputs: F32x2, targets: F32x2, weight: F32, rng: np.random.Generator) -> F32x2:
    """[categories, BINS]: each code's mean target, along the direction in which the column's codes differ most.

    Fills in these rows' own typical labels from other rows, or a rare category would seem to foretell its label.
    """
    typical = np.zeros((len(columns.categories), BINS), np.float32)
    part = rng.integers(PARTS, size=len(weight))
    for number, table in enumerate(typical):
        codes = inputs[columns.warped + number].astype(np.intp)
        counts = np.bincount(codes, weight, BINS) + PRIOR_ROWS
        sums = np.array([np.bincount(codes, weight * target, BINS) for target in targets])
        direction = np.linalg.svd(sums / np.sqrt(counts), full_matrices=False)[0][:, 0].astype(np.float32)
        totals = direction @ sums
        table[:] = totals / counts
        groups = codes * PARTS + part
        own_totals = np.bincount(groups, weight * (direction @ targets))[groups]
        own_counts = np.bincount(groups, weight)[groups]
        inputs[len(columns.numbers) + number] = (totals[codes] - own_totals) / (counts[codes] - own_counts)
    return typical


class Warps(NamedTuple):
    knots: F32x2  # [warped inputs, SEGMENTS + 1]
    rises: F32x2  # from each knot to the next
    medians: F32  # stand in for missing values


def first_warps(inputs: F32x2) -> Warps:
    """Warps halfway between a number's rank and its squashed value, each with a deviation of about 1."""
    count = len(inputs)
    warps = Warps(
        knots=np.zeros((count, SEGMENTS + 1), np.float32),
        rises=np.zeros((count, SEGMENTS), np.float32),
        medians=np.zeros(count, np.float32),
    )
    levels = (1 - np.cos(np.linspace(0, np.pi, SEGMENTS + 1))) / 2  # closer together in the tails
    for number, row in enumerate(inputs[:, :: inputs.shape[1] // KNOT_ROWS + 1]):
        known = row[~np.isnan(row)].clip(-LARGEST, LARGEST).astype(np.float64)
        values, counts = np.unique(known, return_counts=True)
        if len(values) < 2:
            continue
        places = np.minimum(np.arange(SEGMENTS + 1), len(values) - 1)
        if len(values) > SEGMENTS + 1:
            reach = np.cumsum(np.sqrt(counts))  # a common value must not take all the knots
            places = np.searchsorted(reach, levels * reach[-1]).clip(0, len(values) - 1)
        ranks = (np.cumsum(counts) - counts / 2) / len(known)
        lower, median, upper = values[np.searchsorted(np.cumsum(counts), np.array([0.25, 0.5, 0.75]) * len(known))]
        scaled = (values - median) / (upper - lower or known.std())
        squashed = scaled / np.hypot(1, scaled / 3)
        heights = (ranks / np.repeat(ranks, counts).std() + squashed / np.repeat(squashed, counts).std()) / 2
        warps.knots[number] = values[places]
        warps.rises[number] = np.diff(heights[places])
        warps.medians[number] = median
    return warps


@inline
def _climbed(value: float, median: float, low: float, high: float, per_unit: float) -> float:
    """How much of a segment lies below the value, from 0 to 1."""
    known = value if value == value else median
    return (min(max(known, low), high) - low) * per_unit


@inline
def _per_unit(low: float, high: float) -> float:
    return f32(1) / max(high - low, f32(1e-30))


@kernel
def _warp(warps: Warps, inputs: F32x2, heights: F32x2) -> None:
    for number in range(len(heights)):
        values = inputs[number]
        height = heights[number]
        median = warps.medians[number]
        for segment in range(warps.rises.shape[1]):
            low = warps.knots[number, segment]
            high = warps.knots[number, segment + 1]
            rise, per_unit = warps.rises[number, segment], _per_unit(low, high)
            for i in range(values.size):
                height[i] += rise * _climbed(values[i], median, low, high, per_unit)


def warp(warps: Warps, inputs: F32x2) -> F32x2:
    heights = np.zeros((len(warps.rises), inputs.shape[1]), np.float32)
    _warp(warps, inputs, heights)
    return heights


@kernel
def rise_slopes(warps: Warps, inputs: F32x2, by_height: F32x2, by_rise: F32x2) -> None:
    for number in range(len(by_height)):
        values = inputs[number]
        slopes = by_height[number]
        median = warps.medians[number]
        for segment in range(warps.rises.shape[1]):
            low = warps.knots[number, segment]
            high = warps.knots[number, segment + 1]
            total, per_unit = f32(0), _per_unit(low, high)
            for i in range(values.size):
                total += slopes[i] * _climbed(values[i], median, low, high, per_unit)
            by_rise[number, segment] = total


@kernel
def _mix(mixing: F32x2, heights: F32x2, points: F32x2) -> None:
    """Not by BLAS, whose sums depend on how many rows come together."""
    for axis in range(len(mixing)):
        point = points[axis]
        for number in range(len(heights)):
            share, height = mixing[axis, number], heights[number]
            for i in range(point.size):
                point[i] += share * height[i]


class Axes(NamedTuple):
    warps: Warps
    mixing: F32x2  # square: the warped inputs give as many free axes
    spacings: F32  # each tag has an axis too; this is the distance between two unequal tags

    @property
    def caps(self) -> F32:
        return np.concatenate([np.full(len(self.mixing), np.inf, np.float32), self.spacings**2])

    def place(self, inputs: F32x2) -> F32x2:
        return self.place_warped(inputs, warp(self.warps, inputs))

    def place_warped(self, inputs: F32x2, heights: F32x2) -> F32x2:
        free = len(self.mixing)
        points = np.zeros_like(inputs)
        _mix(self.mixing, heights, points)
        np.multiply(inputs[free:], self.spacings[:, None], out=points[free:])
        return points
