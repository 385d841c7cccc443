"""Greedy selection with replacement over the trials' out-of-fold margins, with calibration.

The ensemble's margin is the baseline plus a weighted sum of its members' departures from it. The weights'
total is free, which is temperature scaling. With ordered data it is 1: a scale would only make up for how the holdout's
period differs, which the refit learns anyway. Selection runs on a quadratic model of the loss, kept for
each part of the rows, so that cross-fitting every choice costs next to nothing.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from snugfit.automl.folds.row_matrix import RowMatrix
from snugfit.automl.folds.rows import RunData
from snugfit.automl.folds.valid_rows import Piece, ValidRows
from snugfit.automl.search.blend import Blend
from snugfit.automl.search.costs import UNLIMITED, Cost, Footprint, total_cost
from snugfit.automl.search.scoring import baseline_score, cross_fitted_scores, half_width, slice_scores
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import F64, Array, F32x2, F64x2
from snugfit.trainers.losses import derivatives

STEPS = 30  # of selection, each of which adds one count to a member
PRIOR_WIDTH = 0.25  # of each weight; on small data this spreads the weight over more members
MOST_SCALE = 5.0  # of the weights' total
MEMBER_TOLL = 2e-5  # the share of the loss that a member must save, to be worth its time
MIB_TOLL = 5e-4  # and that each MiB of one copy of it must
MOST_SIZE_TOLL = 1e-3  # a gain above this is measurable, so it is worth any size
LARGEST_SHARES = (0.5, 0.33, 0.2)  # of the room, that one member may take in a further selection
NEWTON_STEPS = 6
HALVINGS = 4  # of a step that overshoots
OVERSHOOT = 1.002  # times the loss before it
CONVERGED = 1e-3  # of the loss
CHUNK_CELLS = 2**19
LEAST_CHUNK_ROWS = 64


class Prices(NamedTuple):
    """What one copy of each candidate costs, as `total_cost` adds it up."""

    own: F64x2  # [candidates, kinds of cost]
    shared: F64x2
    room: F64
    tolls: F64  # the share of the loss that each must save

    @staticmethod
    def of(footprints: Collection[Footprint], room: Cost) -> "Prices":
        own = np.array([footprint.own for footprint in footprints])
        shared = np.array([footprint.shared for footprint in footprints])
        sizes = np.array([footprint.own.file for footprint in footprints])
        tolls = MEMBER_TOLL + np.minimum(MIB_TOLL * sizes / MIB, MOST_SIZE_TOLL)
        return Prices(own, shared, np.array(room), tolls)

    def _totals(self, is_in: Array) -> tuple[F64, F64]:
        return self.own[is_in].sum(axis=0), self.shared[is_in].max(axis=0, initial=0)

    def allows(self, is_in: Array) -> bool:
        return bool((sum(self._totals(is_in)) <= self.room).all())

    def can_join(self, is_in: Array) -> Array:
        own, shared = self._totals(is_in)
        return np.asarray(is_in | (own + self.own + np.maximum(shared, self.shared) <= self.room).all(axis=1))


def _greedy(hessian: F64x2, slope: F64, prices: Prices, toll: F64, offered: Array, scaled: bool) -> tuple[float, F64]:
    """The lowest value on the way, and its weights."""
    counts = np.zeros(len(slope))
    best = np.zeros(len(slope))
    lowest = 0.0 if scaled else np.inf
    can_join = offered
    for step in range(1, STEPS + 1):
        # For each member: the model's terms, and the best scale, with one more count of it.
        pulled = hessian @ counts
        linear = slope @ counts + slope
        square = counts @ pulled + 2 * pulled + hessian.diagonal()
        scales = np.clip(-linear / square, 0, MOST_SCALE / step) if scaled else np.full(len(slope), 1 / step)
        is_in = counts > 0
        values = scales * (linear + scales * square / 2) + (np.where(is_in, 0, toll) + toll[is_in].sum())
        values[~can_join] = np.inf
        chosen = int(values.argmin())
        counts[chosen] += 1
        if not is_in[chosen]:
            can_join = offered & prices.can_join(counts > 0)
        if values[chosen] < lowest:
            best = counts * scales[chosen]
            lowest = float(values[chosen])
    return lowest, best


def select_greedily(hessian: F64x2, slope: F64, prices: Prices, loss: float = 0, scaled: bool = True) -> F64:
    """Minimise slope . w + w . hessian . w / 2 over multiples of member counts whose members fit in the room.

    Where that is short, the best member may leave none for the others. So it also tries without the costlier ones.
    """
    fitting = prices.can_join(np.zeros(len(slope), bool))
    offers = [fitting]
    if not prices.allows(fitting):
        for share in LARGEST_SHARES:
            modest = np.asarray((prices.own <= share * (prices.room - prices.shared)).all(axis=1))
            if 0 < modest.sum() < offers[-1].sum():
                offers.append(modest)
    tries = (_greedy(hessian, slope, prices, loss * prices.tolls, offered, scaled) for offered in offers)
    return min(tries, key=lambda found: found[0])[1]


class _Quadratic(NamedTuple):
    loss: float  # at the weights that it was made at
    hessians: Array  # by part
    slopes: Array  # by part, at weights of 0


class _Blender:
    def __init__(self, run: RunData, footprints: dict[int, Footprint], room: Cost) -> None:
        self.task = run.task
        self.valid = ValidRows.load(run.work)
        self.files = [RowMatrix(run.work.margins(number), np.float32, self.valid.rows) for number in footprints]
        self.prices = Prices.of(footprints.values(), room)
        self.scaled = not run.splits.ordered

    def _chunks(self) -> Iterator[tuple[int, Array, Array]]:
        """A part, some of its rows, and each member's departures there as [members, outputs, rows]."""
        outputs = np.arange(self.task.objective.outputs, dtype=np.int32)
        step = max(LEAST_CHUNK_ROWS, CHUNK_CELLS // (len(self.files) * len(outputs)))
        for start in range(0, self.valid.rows, step):
            parts = self.valid.part[start : start + step]
            departures = np.stack([file.read(outputs, start, len(parts)) for file in self.files])
            departures -= self.task.baseline
            self.task.without_shift(departures)
            for part in np.unique(parts).tolist():
                own = np.flatnonzero(parts == part)
                yield part, own + start, departures.take(own, axis=2)

    def _margins(self, weights: F64, departures: Array) -> F32x2:
        return np.asarray(np.tensordot(weights.astype(np.float32), departures, 1) + self.task.baseline)

    def quadratic(self, weights: F64) -> _Quadratic:
        total = 0.0
        hessians = np.zeros((self.valid.parts, len(weights), len(weights)))
        slopes = np.zeros((self.valid.parts, len(weights)))
        for part, rows, departures in self._chunks():
            truth = self.valid.truth(rows)
            margins = self._margins(weights, departures)
            loss, gradient, hessian = derivatives(self.task.loss, margins, truth.target, truth.weight)
            total += loss
            flat = departures.reshape(len(weights), -1)
            slopes[part] += flat @ gradient.ravel()
            curvature = self.task.curvature(departures, gradient, hessian, truth)
            hessians[part] += (flat * curvature.ravel()) @ flat.T
        return _Quadratic(total, hessians, slopes - hessians @ weights)

    def select(self, model: _Quadratic, ridge: F64x2, left_out: int | None = None) -> F64:
        hessian = model.hessians.sum(axis=0)
        slope = model.slopes.sum(axis=0)
        if left_out is not None:
            hessian -= model.hessians[left_out]
            slope -= model.slopes[left_out]
        return select_greedily(hessian + ridge, slope, self.prices, abs(model.loss), self.scaled)

    def descend(self, weights: F64, model: _Quadratic, ridge: F64x2) -> tuple[F64, _Quadratic]:
        """Newton steps, halved while they overshoot."""
        for _ in range(NEWTON_STEPS):
            before = model.loss + weights @ ridge @ weights / 2
            proposal = self.select(model, ridge)
            for halving in range(HALVINGS + 1):
                model = self.quadratic(proposal)
                after = model.loss + proposal @ ridge @ proposal / 2
                halfway_fits = self.prices.allows(proposal + weights > 0)
                if after < OVERSHOOT * before or not halfway_fits or halving == HALVINGS:
                    break
                proposal = (proposal + weights) / 2
            weights = proposal
            if abs(before - after) < CONVERGED * abs(before):
                break
        return weights, model

    def pieces(self, weights_by_part: list[F64]) -> Iterator[Piece]:
        for part, rows, departures in self._chunks():
            yield Piece(part, rows, self._margins(weights_by_part[part], departures))


def blend(run: RunData, footprints: dict[int, Footprint], start: dict[int, float], room: Cost) -> Blend:
    """`footprints` holds the candidates, the best first, of which one must fit. `start` holds weights to begin from."""
    unlimited = _blend_within(run, footprints, start, UNLIMITED._replace(memory=room.memory))
    if total_cost((footprints[member], 1) for member in unlimited.weights).within(room):
        return unlimited
    fitting = {number: footprint for number, footprint in footprints.items() if footprint.fits(room)}
    return replace(_blend_within(run, fitting, start, room), unlimited_score=unlimited.score)


def _blend_within(run: RunData, footprints: dict[int, Footprint], start: dict[int, float], room: Cost) -> Blend:
    blender = _Blender(run, footprints, room)
    weights = np.array([start.get(number, 0.0) for number in footprints])
    if not weights.any():
        weights[0] = 1
    model = blender.quadratic(weights)
    noise = run.task.noise(model.loss, float(blender.valid.weight.sum()))
    ridge = np.eye(len(footprints)) * (noise / PRIOR_WIDTH**2 + 1e-9)
    weights, model = blender.descend(weights, model, ridge)
    valid = blender.valid
    weights_by_part = [blender.select(model, ridge, part) for part in range(valid.parts)]
    scores = cross_fitted_scores(run.task, valid, lambda: blender.pieces(weights_by_part))
    # A few parts may agree by luck, or since none chose a member. Many slices under the saved weights do not.
    by_slice = []
    if not run.task.objective.target_shape:  # a mean over labels is steady, and each slice would score every label
        by_slice = slice_scores(run.task.tuned(scores.tuning), valid, blender.pieces([weights] * valid.parts))
    intervals = half_width(scores.by_period), half_width(by_slice)
    return Blend(
        weights={number: float(weight) for number, weight in zip(footprints, weights, strict=True) if weight > 0},
        tuning=scores.tuning,
        loss=model.loss,
        score=scores.whole,
        interval=max(filter(None, intervals), default=intervals[0]),
        baseline=baseline_score(run.task, blender.valid),
    )


def score_of(run: RunData, weights_by_group: list[dict[int, float]]) -> float | None:
    """Of weights that were chosen elsewhere. The parts of the rows belong to the groups in turn."""
    members = sorted({member for weights in weights_by_group for member in weights})
    blender = _Blender(run, dict.fromkeys(members, Footprint(1, Cost(), 0)), UNLIMITED)
    by_group = [np.array([weights.get(member, 0.0) for member in members]) for weights in weights_by_group]
    by_part = [by_group[part % len(by_group)] for part in range(blender.valid.parts)]
    return cross_fitted_scores(run.task, blender.valid, lambda: blender.pieces(by_part), by_part=False).whole
