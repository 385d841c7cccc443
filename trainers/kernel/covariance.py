"""How alike two points are. Points are laid out [axes, rows], so that loops over rows vectorise.

At a distance r the covariance is (1 + a r + b r^2) exp(-r): a mixture of the Matern kernels 1/2, 3/2 and 5/2.
"""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import F32, F64, F32x2, F64x2, f32
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.losses import exp

FARTHEST = 30.0  # smaller covariances would lead to slow subnormal numbers
NEAREST = 1e-3  # the roughest kernel has no slope at a distance of 0


class Covariance(NamedTuple):
    # The most that each axis adds to a squared distance. Categories lie so far apart that any two reach it.
    caps: F32
    linear: float  # a
    square: float  # b


@helper
def _squared_distances(caps: F32, points: F32x2, row: int, others: F32x2, squares: F32) -> None:
    for k in range(others.shape[1]):
        squares[k] = 0
    for axis in range(len(points)):
        here = points[axis, row]
        there = others[axis]
        cap = caps[axis]
        for k in range(there.size):
            step = here - there[k]
            squares[k] += min(step * step, cap)


@inline
def _likeness(squared: float, linear: float, square: float) -> float:
    distance = min(np.sqrt(squared), f32(FARTHEST))
    return (f32(1) + distance * (linear + distance * square)) * exp(-distance)


@kernel
def _lower_to_nearest(caps: F32, points: F32x2, others: F32x2, nearest: F32, squares: F32) -> None:
    for row in range(points.shape[1]):
        _squared_distances(caps, points, row, others, squares)
        for k in range(nearest.size):
            nearest[k] = min(nearest[k], squares[k])


def nearest_squares(caps: F32, points: F32x2, others: F32x2) -> F32:
    """For each of `others`, the squared distance to the nearest of `points`."""
    nearest = np.full(others.shape[1], np.inf, np.float32)
    _lower_to_nearest(caps, points, others, nearest, np.empty_like(nearest))
    return nearest


@kernel
def _fill(covariance: Covariance, points: F32x2, others: F32x2, matrix: F64x2, squares: F32) -> None:
    linear, square = f32(covariance.linear), f32(covariance.square)
    for row in range(points.shape[1]):
        _squared_distances(covariance.caps, points, row, others, squares)
        entries = matrix[row]
        for k in range(squares.size):
            entries[k] = _likeness(squares[k], linear, square)


def covariances(covariance: Covariance, points: F32x2, others: F32x2, room: F64) -> F64x2:
    """[points, others], in the first cells of `room`."""
    shape = points.shape[1], others.shape[1]
    matrix = room[: shape[0] * shape[1]].reshape(shape)
    _fill(covariance, points, others, matrix, np.empty(shape[1], np.float32))
    return matrix


@inline
def _fine_likeness(squared: float, linear: float, square: float) -> float:
    """In 64 bits: large weights cancel, and would magnify the rounding of each step to 1e-4 of a score.

    The exponential is the 32nd power of a short series, which vectorises.
    """
    distance = np.float64(min(np.sqrt(squared), f32(FARTHEST)))
    x = distance * (-1 / 32)
    fall = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    fall *= fall
    fall *= fall
    fall *= fall
    fall *= fall
    return (1 + distance * (linear + distance * square)) * (fall * fall)


@kernel
def _weigh(covariance: Covariance, points: F32x2, others: F32x2, weights: F32x2, sums: F32x2, alike: F32) -> None:
    linear = np.float64(f32(covariance.linear))
    square = np.float64(f32(covariance.square))
    for row in range(points.shape[1]):
        _squared_distances(covariance.caps, points, row, others, alike)
        for k in range(alike.size):
            alike[k] = _fine_likeness(alike[k], linear, square)
        for output in range(len(weights)):
            own, total = weights[output], 0.0  # in 64 bits, since large weights cancel
            for k in range(alike.size):
                total += np.float64(own[k]) * np.float64(alike[k])
            sums[output, row] = total


def weighted_sums(covariance: Covariance, points: F32x2, others: F32x2, weights: F32x2) -> F32x2:
    """weights @ covariances(others, points), a point at a time."""
    sums = np.empty((len(weights), points.shape[1]), np.float32)
    _weigh(covariance, points, others, weights, sums, np.empty(others.shape[1], np.float32))
    return sums


class Slopes(NamedTuple):
    """Of some function of the covariances among a set of points."""

    points: F32x2  # for the axes without a cap, which come first
    caps: F64  # for the other axes
    polynomial: F64  # for a and b


@kernel
def _pull_back(covariance: Covariance, points: F32x2, pull: F64x2, slopes: Slopes, by_square: F32) -> None:
    linear, square = f32(covariance.linear), f32(covariance.square)
    free = len(slopes.points)
    for row in range(points.shape[1]):
        _squared_distances(covariance.caps, points, row, points, by_square)
        pulls = pull[row]
        by_a = f32(0)
        by_b = f32(0)
        for k in range(by_square.size):
            distance = min(np.sqrt(by_square[k]), f32(FARTHEST))
            fall = f32(pulls[k]) * exp(-distance)
            by_a += fall * distance
            by_b += fall * distance * distance
            steepness = (linear - f32(1)) / max(distance, f32(NEAREST)) + f32(2) * square - linear - square * distance
            by_square[k] = f32(0.5) * fall * steepness
        slopes.polynomial[0] += by_a
        slopes.polynomial[1] += by_b
        for axis in range(len(points)):
            here = points[axis, row]
            there = points[axis]
            total = f32(0)
            if axis < free:
                for k in range(there.size):
                    total += by_square[k] * (here - there[k])
                slopes.points[axis, row] = f32(4) * total  # a square's 2, and each pair is in the matrix twice
            else:
                for k in range(there.size):
                    total += by_square[k] * f32(here != there[k])
                slopes.caps[axis - free] += total


def pull_back(covariance: Covariance, points: F32x2, free_axes: int, pull: F64x2) -> Slopes:
    """`pull` is symmetric, and holds the function's slope for each covariance."""
    rows = points.shape[1]
    slopes = Slopes(np.empty((free_axes, rows), np.float32), np.zeros(len(points) - free_axes), np.zeros(2))
    _pull_back(covariance, points, pull, slopes, np.empty(rows, np.float32))
    return slopes
