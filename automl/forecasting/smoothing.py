"""Kernel helpers for the local models. Each smoother runs a grid of settings at once, and weighs them by likelihood."""

import numpy as np

from snugfit.automl.forecasting.adjusting import mean_of, slope_of
from snugfit.trainers.base.arrays import F64, F64x2
from snugfit.trainers.base.jit import helper

GRID = 32
# The rows of a grid's state. The seasonal effects follow them.
ALPHA, BETA, GAMMA, DAMPING, LEVEL, TREND, SQUARES, PRODUCTS, LAST_ERROR, WEIGHT, EFFECTS = range(11)
ALPHAS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
BETAS = (0.0, 0.02, 0.12, 0.35)  # as shares of alpha; the first goes with no trend at all
DAMPINGS = (0.0, 0.99, 0.95, 0.88)
SEASONAL_ALPHAS = (0.02, 0.08, 0.25, 0.6)
SEASONAL_GAMMAS = (0.08, 0.2, 0.45, 0.85)  # as shares of what alpha leaves
SEASONAL_BETA = 0.03
SEASONAL_DAMPING = 0.985
FORGETTING = 0.993  # of squared errors, at each step
TEMPER = 0.6  # of the likelihood: errors are neither normal nor independent
TREND_PENALTY = 1.5  # in log likelihood
MOST_CORRELATION = 0.97  # of one error with the next
LAGS = 10  # of the autoregression
RIDGE = 10.0  # times the variance that the last change leaves unexplained


@helper
def _weigh(state: F64x2, count: int, size: int) -> None:
    """Turn the squared errors of the first `size` settings into weights that add up to 1."""
    evidence = 0.5 * TEMPER * (1 - FORGETTING ** float(count)) / (1 - FORGETTING)
    least = np.inf
    for k in range(size):
        least = min(least, state[SQUARES, k])
    total = 0.0
    for k in range(size):
        if least > 0:
            ratio = state[SQUARES, k] / least
        elif state[SQUARES, k] <= 0:  # some settings fit exactly, and only they count
            ratio = 1.0
        else:
            ratio = np.inf
        state[WEIGHT, k] = np.exp(-evidence * np.log(ratio) - (TREND_PENALTY if state[DAMPING, k] else 0.0))
        total += state[WEIGHT, k]
    for k in range(size):
        state[WEIGHT, k] /= total


@helper
def _project(state: F64x2, result: F64) -> None:
    """The weighted sum of the levels and their damped trends. It uses the state up."""
    for step in range(result.size):
        total = 0.0
        for k in range(state.shape[1]):
            state[TREND, k] *= state[DAMPING, k]
            state[LEVEL, k] += state[TREND, k]
            total += state[WEIGHT, k] * state[LEVEL, k]
        result[step] = total


@helper
def smooth(values: F64, state: F64x2, damped: F64, theta: F64) -> float:
    """Exponential smoothing with a damped trend or none, and the Theta method. Returns the latter's mean alpha."""
    count = values.size
    slope = slope_of(values)
    alpha = state[ALPHA]
    beta = state[BETA]
    damping = state[DAMPING]
    level = state[LEVEL]
    trend = state[TREND]
    squares = state[SQUARES]
    for k in range(state.shape[1]):
        alpha[k] = ALPHAS[k % len(ALPHAS)]
        beta[k] = alpha[k] * BETAS[k // len(ALPHAS)]
        damping[k] = DAMPINGS[k // len(ALPHAS)]
        opening = min(count, int(1 / alpha[k]) + 1)
        trend[k] = slope if damping[k] else 0.0
        level[k] = mean_of(values[:opening]) - 0.5 * trend[k] * (opening + 1)
        squares[k] = 0.0
    for i in range(count):
        value = values[i]
        for k in range(state.shape[1]):
            rise = damping[k] * trend[k]
            error = value - level[k] - rise
            level[k] += rise + alpha[k] * error
            trend[k] = rise + beta[k] * error
            squares[k] = FORGETTING * squares[k] + error * error
    _weigh(state, count, len(ALPHAS))
    start = 0.0
    mean_alpha = 0.0
    for k in range(len(ALPHAS)):
        lag = (1 - (1 - alpha[k]) ** float(count)) / alpha[k]
        start += state[WEIGHT, k] * (level[k] + 0.5 * slope * lag)
        mean_alpha += state[WEIGHT, k] * alpha[k]
    for step in range(theta.size):
        theta[step] = start + 0.5 * slope * step
    _weigh(state, count, GRID)
    _project(state, damped)
    return mean_alpha


@helper
def holt_winters(values: F64, season: int, state: F64x2, result: F64) -> None:
    """With Taylor's correction: an error fades, where the level would keep it. It needs two cycles."""
    count = values.size
    alpha = state[ALPHA]
    beta = state[BETA]
    gamma = state[GAMMA]
    damping = state[DAMPING]
    level = state[LEVEL]
    trend = state[TREND]
    squares = state[SQUARES]
    products, last_error = state[PRODUCTS], state[LAST_ERROR]
    first = mean_of(values[:season])
    slope = (mean_of(values[season : 2 * season]) - first) / season
    for k in range(state.shape[1]):
        has_trend = k >= GRID // 2
        alpha[k] = SEASONAL_ALPHAS[k % len(SEASONAL_ALPHAS)]
        gamma[k] = (1 - alpha[k]) * SEASONAL_GAMMAS[k // len(SEASONAL_ALPHAS) % len(SEASONAL_GAMMAS)]
        beta[k] = SEASONAL_BETA * alpha[k] if has_trend else 0.0
        damping[k] = SEASONAL_DAMPING ** min(12 / season, 1.0) if has_trend else 0.0
        trend[k] = slope if has_trend else 0.0
        level[k] = first + 0.5 * slope * (season - 1)
        squares[k] = 0.0
        products[k] = 0.0
        last_error[k] = 0.0
    for phase in range(season):
        state[EFFECTS + phase, :] = values[phase] - first - slope * (phase - 0.5 * (season - 1))
    phase = 0
    for i in range(season, count):
        value = values[i]
        effects = state[EFFECTS + phase]
        for k in range(state.shape[1]):
            rise = damping[k] * trend[k]
            error = value - level[k] - rise - effects[k]
            level[k] += rise + alpha[k] * error
            trend[k] = rise + beta[k] * error
            effects[k] += gamma[k] * error
            squares[k] = FORGETTING * squares[k] + error * error
            products[k] = FORGETTING * products[k] + error * last_error[k]
            last_error[k] = error
        phase = phase + 1 if phase + 1 < season else 0
    for k in range(state.shape[1]):
        products[k] = min(max(products[k] / squares[k], 0.0), MOST_CORRELATION) if squares[k] > 0 else 0.0
        squares[k] *= 1 - products[k] * products[k]
    _weigh(state, count - season, GRID)
    _project(state, result)
    for step in range(result.size):
        effects = state[EFFECTS + (count + step) % season]
        total = 0.0
        for k in range(state.shape[1]):
            last_error[k] *= products[k]
            total += state[WEIGHT, k] * (effects[k] + last_error[k])
        result[step] += total


@helper
def _lag(number: int, season: int, longer: int) -> int:
    """The first steps, and then each of a few cycles with the step after it. 0 for none."""
    if number < 2:
        return number + 1
    if season < 3:
        return number + 1 if number < 5 else 0
    if number < LAGS - 2:
        cycle = number // 2 * season
    elif longer > 3 * season + 1:
        cycle = longer
    else:
        cycle = 4 * season
    return cycle + number % 2


@helper
def _lagged_product(changes: F64, one: int, other: int) -> float:
    first = max(one, other)
    if one == 0 or first >= changes.size:
        return 0.0
    left = changes[first - one : changes.size - one]
    right = changes[first - other : changes.size - other]
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@helper
def autoregress(values: F64, season: int, longer: int, equations: F64x2, changes: F64, result: F64) -> None:
    """A ridge regression of the change over a season on earlier such changes. It needs more than a season."""
    count = values.size - season
    past = changes[:count]
    for i in range(count):
        past[i] = values[i + season] - values[i]
    drift = mean_of(past)
    largest = 0.0
    variance = 0.0
    for i in range(count):
        past[i] -= drift
        largest = max(largest, abs(past[i]))
        variance += past[i] * past[i] / count
    correlation = _lagged_product(past, 1, 0) / (variance * count)
    ridge = RIDGE * variance * (1 - correlation * correlation) if variance > 0 else 1.0
    for row in range(LAGS):
        lag = _lag(row, season, longer)
        for column in range(row + 1):
            equations[row, column] = _lagged_product(past, lag, _lag(column, season, longer))
            equations[column, row] = equations[row, column]
        equations[row, row] += ridge
        equations[row, LAGS] = _lagged_product(past, lag, 0)
    for pivot in range(LAGS):
        for row in range(LAGS):
            factor = equations[row, pivot] / equations[pivot, pivot] if row != pivot else 0.0
            for column in range(LAGS + 1):
                equations[row, column] -= factor * equations[pivot, column]
    for step in range(result.size):
        change = 0.0
        for row in range(LAGS):
            lag = _lag(row, season, longer)
            if 0 < lag <= count + step:
                change += equations[row, LAGS] / equations[row, row] * changes[count + step - lag]
        changes[count + step] = min(max(change, -largest), largest)
        before = result[step - season] if step >= season else values[count + step]
        result[step] = before + drift + changes[count + step]
