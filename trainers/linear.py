"""Ridge, lasso, logistic and multinomial models, by L-BFGS along a path of weakening penalties.

Categories, and whether a number is missing, are table look-ups rather than one-hot columns. Past
memory, models fitted on disjoint subsets of the rows are averaged. `online` fits sparse rows.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from snugfit.trainers import lbfgs
from snugfit.trainers.base.arrays import BINS, F32, F64, I32, Array, Arrays, F32x2, F64x2, U8x2, expect, indices, padded
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.losses import Loss, LossName, derivatives, link_offset, loss_gradients, margins
from snugfit.trainers.protocol import VALID, Allowance, Fit, Page, Rows, Shape, Traits, setting
from snugfit.trainers.resident import (
    Selection,
    column_groups,
    ladder,
    page_bytes,
    row_capacity,
    select,
    window,
    window_count,
)
from snugfit.trainers.scaling import RULE_WORDS, fit_scaling, scale
from snugfit.trainers.shapley.additive import AdditiveShapley
from snugfit.trainers.shapley.protocol import Explainer, Linked

PATH = (256, 64, 16, 4, 1)  # times the penalty; validation picks one
MOST_AXES = 128  # numbers; for more, finding the axes costs more than it saves
AXES_ROWS = 2000  # enough to find them
LEAST_VARIANCE = 0.003  # added to each axis, since a sample may miss a rare direction
LEAST_CURVATURE = 1e-3  # keeps the preconditioner finite without a penalty
TOLERANCE = 2e-5  # of the loss; a smaller gain is near the noise of float32 sums
BLOCK_CELLS = 2**17  # of a block of rows that stays in cache between its two products
BLOCK_ROWS_RANGE = (128, 8192)
LEAST_ROWS = 2000  # in memory, and at least two for each column
USUAL_ITERATIONS = 30  # that one penalty takes
HASTY_ITERATIONS = 8


@dataclass(frozen=True)
class LinearSettings:
    l2: float = setting(1.0, "L2 penalty on the summed loss. With validation rows, up to 256 times it is tried.", 0)
    l1: float = setting(0.0, "L1 penalty on the summed loss.", 0)
    loss: LossName = setting("squared", "The loss for regression.")
    squash: bool = setting(False, "Press outlying numbers toward the middle.")
    iterations: int = setting(100, "The most L-BFGS steps for each penalty.", 1)
    resident_rows: int | None = setting(None, "Average models fitted on subsets of at most this many rows.", 100)


class Design(NamedTuple):
    """A weight vector holds one weight for each number, then the tables, then the intercept."""

    numbers: I32
    lookups: I32
    offsets: I32  # of each table; codes past its end share its last entry

    @staticmethod
    def of(shape: Shape) -> "Design":
        numbers = indices(np.flatnonzero(shape.categorical == 0))
        lookups = indices(np.flatnonzero(shape.categorical | shape.gaps))
        sizes = np.where(shape.categorical, shape.bins, 2)[lookups]
        return Design(numbers, lookups, indices(len(numbers) + np.append(0, np.cumsum(sizes))))

    @property
    def size(self) -> int:
        return int(self.offsets[-1]) + 1


@kernel
def _look_up(codes: U8x2, start: int, offsets: I32, weights: F32x2, scores: F32x2) -> None:
    for k in range(len(scores)):
        for column in range(len(codes)):
            table = weights[k, offsets[column] :]
            last = offsets[column + 1] - offsets[column] - 1
            for i in range(scores.shape[1]):
                scores[k, i] += table[min(codes[column, start + i], last)]


@kernel
def _tally(codes: U8x2, start: int, offsets: I32, amounts: F32x2, sums: F32x2) -> None:
    for k in range(len(amounts)):
        for i in range(amounts.shape[1]):  # columns innermost, so that equal codes do not wait for each other
            for column in range(len(codes)):
                sums[k, min(offsets[column] + codes[column, start + i], offsets[column + 1] - 1)] += amounts[k, i]


@dataclass
class _Resident:
    design: Design
    loss: Loss
    values: F32x2
    codes: U8x2
    target: F32
    weight: F32
    rows: int = field(default=0, init=False)

    def load(self, chosen: Selection) -> None:
        self.rows = len(chosen)
        chosen.values_into(self.design.numbers, self.values)
        chosen.codes_into(self.design.lookups, self.codes)
        chosen.labels_into(self.target, self.weight)

    def evaluate(self, weights: F32x2, curvature: bool = False) -> tuple[float, F64]:
        """The summed loss, and its gradient or the diagonal of its Hessian. Each block is used while in cache."""
        total = 0.0
        sums = np.zeros(weights.shape)
        numbers = len(self.values)
        step = int(np.clip(BLOCK_CELLS // max(numbers, 4 * len(weights)), *BLOCK_ROWS_RANGE))
        for start in range(0, self.rows, step):
            span = slice(start, min(start + step, self.rows))
            values = self.values[:, span]
            scores = weights[:, :numbers] @ values + weights[:, -1:]
            gradient, hessian = np.empty((2, *scores.shape), np.float32)
            if len(self.codes):
                _look_up(self.codes, start, self.design.offsets, weights, scores)
            total += loss_gradients(self.loss, scores, self.target[span], self.weight[span], gradient, hessian)
            amounts = hessian if curvature else gradient
            block = np.zeros_like(weights)
            block[:, :numbers] = amounts @ (values**2 if curvature else values).T
            block[:, -1] = amounts.sum(axis=1)
            if len(self.codes):
                _tally(self.codes, start, self.design.offsets, amounts, block)
            sums += block
        return total, sums.ravel()


class _Axes(NamedTuple):
    """The numbers' principal axes. Steps that are scaled along them need far fewer iterations on correlated columns."""

    variances: F64
    directions: F64x2

    @staticmethod
    def of(resident: _Resident, by_column: bool) -> "_Axes":
        """None are used where steps must work `by_column`, as for an L1 penalty or a given sign."""
        count = 0 if by_column or len(resident.values) > MOST_AXES else len(resident.values)
        sample = resident.values[:count, : resident.rows : resident.rows // AXES_ROWS + 1].copy()
        variances, directions = np.linalg.eigh((sample @ sample.T).astype(np.float64) / sample.shape[1])
        return _Axes(np.maximum(variances, 0) + LEAST_VARIANCE, directions)


@dataclass
class LinearPredictor:
    columns: I32
    design: Design
    scaling: F32x2
    weights: F32x2
    offset: F32

    def scores(self, page: Page) -> F32x2:
        scores = np.repeat(self.weights[:, -1:], page.rows, axis=1)
        for group in column_groups(page, len(self.design.numbers), cell_bytes=4):
            values = page.values(self.design.numbers[group])
            scale(values, self.scaling[group])
            scores += self.weights[:, group] @ values
        _look_up(page.codes(self.design.lookups), 0, self.design.offsets, self.weights, scores)
        return scores

    def __call__(self, page: Page) -> F32x2:
        return margins(self.scores(page), self.offset)

    def _terms(self, page: Page, output: int) -> F32x2:
        """[columns, rows]: with the intercept, they add up to the score."""
        numbers, lookups, offsets = self.design
        values = page.values(numbers)
        scale(values, self.scaling)
        terms = np.zeros((len(self.columns), page.rows), np.float32)
        terms[self.columns.searchsorted(numbers)] = self.weights[output, : len(numbers), None] * values
        entries = np.minimum(offsets[:-1, None] + page.codes(lookups)[:, : page.rows], offsets[1:, None] - 1)
        terms[self.columns.searchsorted(lookups)] += self.weights[output, entries]
        return terms

    def explainer(self, background: Page, players: I32) -> Explainer:
        of_scores = AdditiveShapley(self._terms, self.weights[:, -1], background, players)
        return Linked(of_scores, lambda scores: margins(scores, self.offset), len(self.weights))


class Linear:
    settings = LinearSettings
    traits = Traits(
        seeded=False,
        any_loss=True,
        monotone=True,
        promise=0.2,
        time_share=0.06,  # where it is slow, it seldom wins
        rows_setting="resident_rows",
        shown={"l2": "l2", "l1": "l1"},
    )

    def plan(self, shape: Shape, settings: LinearSettings, threads: int) -> Plan:
        design = Design.of(shape)
        rows = row_capacity(shape, settings.resident_rows)
        plan = Plan()
        plan.add(np.float32, values=(len(design.numbers), rows), weight=rows)
        plan.add(np.float32, target=(rows, *shape.objective.target_shape))
        plan.add(np.uint8, codes=(len(design.lookups), padded(rows)))
        weights = design.size * shape.outputs
        picks = 4 * (rows + shape.valid_rows)
        page_scores = 12 * shape.page_rows * shape.outputs
        solver = 8 * weights * (lbfgs.VECTORS + len(PATH))
        plan.passing = picks + 2 * page_bytes(shape) + page_scores + solver
        plan.model = 4 * weights * len(PATH) + 32 * shape.columns
        return plan

    def shrink(self, shape: Shape, settings: LinearSettings) -> Iterator[LinearSettings]:
        least_rows = max(LEAST_ROWS, 2 * shape.columns)
        return ladder(settings, [("resident_rows", least_rows)], {"resident_rows": shape.rows})

    def cost(self, shape: Shape, settings: LinearSettings) -> float:
        """The factors are nanoseconds, from timings."""
        step = shape.rows * (shape.columns * (0.3 + 0.1 * shape.outputs) + 3 * shape.outputs) + 2e5
        step += shape.rows * 1.5 * shape.outputs * np.count_nonzero(shape.categorical)
        windows = window_count(shape.rows, row_capacity(shape, settings.resident_rows))
        steps = len(PATH) * min(settings.iterations, USUAL_ITERATIONS)
        loading = 2 * windows * shape.rows * shape.columns
        return float(1e-9 * (steps * step + loading))

    def hasten(self, shape: Shape, settings: LinearSettings, factor: float) -> LinearSettings:
        iterations = int(min(settings.iterations, USUAL_ITERATIONS) / factor)
        return replace(settings, iterations=max(HASTY_ITERATIONS, iterations))

    def fit(self, rows: Rows, settings: LinearSettings, allowance: Allowance) -> Fit:
        design = Design.of(rows.shape)
        loss = rows.shape.objective.loss(settings.loss)
        resident = _Resident(design, loss, **self.plan(rows.shape, settings, 1).allocate())
        path, scaling, hurried = _fit_path(rows, resident, settings, allowance)
        del resident  # scoring uses the room that this frees
        offset = link_offset(loss)
        every_step = LinearPredictor(design.numbers, design, scaling, path.reshape(-1, design.size), offset)
        curve = np.zeros(len(path))
        for page, picks, _ in select(rows, VALID).spans():
            labels = page.labels()
            for step, scores in enumerate(np.split(every_step.scores(page).take(picks, axis=1), len(path))):
                curve[step] += derivatives(loss, scores, labels.target[picks], labels.weight[picks])[0]
        return Fit(design._asdict() | {"scaling": scaling, "path": path, "offset": offset}, curve, hurried)

    def cut(self, arrays: Arrays, step: int) -> Arrays:
        return arrays | {"path": arrays["path"][: step + 1][-1:].copy()}

    def predictor(self, arrays: Arrays, columns: int, outputs: int) -> LinearPredictor:
        numbers = expect(arrays["numbers"], np.int32, None, within=(0, columns))
        lookups = expect(arrays["lookups"], np.int32, None, within=(0, columns))
        offsets = expect(arrays["offsets"], np.int32, len(lookups) + 1, within=(len(numbers), 2**31))
        expect(np.diff(offsets), np.int32, None, within=(1, BINS + 1))
        design = Design(numbers, lookups, offsets)
        weights = expect(arrays["path"], np.float32, None, outputs, design.size)[-1]
        scaling = expect(arrays["scaling"], np.float32, len(numbers), RULE_WORDS)
        offset = expect(arrays["offset"], np.float32, 1)
        return LinearPredictor(indices(np.union1d(numbers, lookups)), design, scaling, weights, offset)


def _strengths(shape: Shape, allowance: Allowance) -> tuple[int, ...]:
    """A refit ends at the penalty that validation chose. With nothing to choose by, the setting stands as it is."""
    if allowance.steps is not None:
        return PATH[: allowance.steps + 1]
    return PATH if shape.valid_rows else PATH[-1:]


def _fit_path(
    rows: Rows, resident: _Resident, settings: LinearSettings, allowance: Allowance
) -> tuple[Array, F32x2, bool]:
    """The weights as [penalties, outputs, design], the numbers' scaling, and whether the deadline cut it short."""
    shape = rows.shape
    capacity = row_capacity(shape, settings.resident_rows)
    windows = window_count(shape.rows, capacity)
    strengths = _strengths(shape, allowance)
    path = np.zeros((len(strengths), shape.outputs, resident.design.size), np.float32)
    path[:, :, -1] = shape.objective.baseline(resident.loss)
    signs = np.zeros(path.shape[1:])
    if shape.directions is not None:
        signs[:, : len(resident.values)] = shape.directions[resident.design.numbers]
    for number in range(windows):
        started = time.monotonic()
        resident.load(window(rows, number, capacity, allowance.seed))
        if number == 0:
            scaling = fit_scaling(resident.values[:, : resident.rows], settings.squash)
        scale(resident.values, scaling)
        axes = _Axes.of(resident, by_column=bool(settings.l1 or signs.any()))
        weights = path[0].copy()
        for step, strength in enumerate(strengths):
            weights = _solve(resident, axes, weights, signs, settings, strength / windows, allowance)
            path[step] = (number * path[step] + weights) / (number + 1)  # the mean over the windows so far
        next_window_seconds = time.monotonic() - started if number + 1 < windows else 0
        if allowance.seconds_left < next_window_seconds:
            return path, scaling, True
    return path, scaling, False


def _solve(
    resident: _Resident,
    axes: _Axes,
    start: F32x2,
    signs: F64x2,
    settings: LinearSettings,
    strength: float,
    allowance: Allowance,
) -> F32x2:
    penalised = np.full(start.shape, strength)
    penalised[:, -1] = 0  # the intercept
    l2 = settings.l2 * penalised.ravel()

    def evaluate(x: F64) -> tuple[float, F64]:
        value, gradient = resident.evaluate(x.astype(np.float32).reshape(start.shape))
        return value + float(l2 @ (x * x)) / 2, gradient + l2 * x

    curvature = resident.evaluate(start, curvature=True)[1].reshape(start.shape)
    diagonal = curvature + l2.reshape(start.shape) + LEAST_CURVATURE
    along_axes = curvature[:, -1:] * axes.variances + settings.l2 * strength + LEAST_CURVATURE
    count = len(axes.variances)

    def precondition(slope: F64) -> F64:
        slopes = slope.reshape(start.shape)
        steps = slopes / diagonal
        steps[:, :count] = slopes[:, :count] @ axes.directions / along_axes @ axes.directions.T
        return np.asarray(steps.ravel())

    solution = lbfgs.minimise(
        evaluate,
        start=start.astype(np.float64).ravel(),
        l1=settings.l1 * penalised.ravel(),
        signs=signs.ravel(),
        precondition=precondition,
        iterations=settings.iterations,
        tolerance=TOLERANCE,
        out_of_time=lambda: allowance.seconds_left < 0,
    )
    return solution.astype(np.float32).reshape(start.shape)
