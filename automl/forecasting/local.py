"""The local models: each forecasts one series from a window of its own past, and reads nothing else."""

from typing import NamedTuple

import numpy as np

from snugfit.automl.forecasting.adjusting import error_at, fill_gaps, find_pattern, repeat_into
from snugfit.automl.forecasting.smoothing import EFFECTS, GRID, LAGS, autoregress, holt_winters, smooth
from snugfit.trainers.base.arrays import F64, I64, Array, F64x2
from snugfit.trainers.base.jit import helper, kernel

METHODS = ("naive", "seasonal naive", "smoothing", "theta", "holt-winters", "autoregression")
NAIVE, SEASONAL_NAIVE, SMOOTHING, THETA, HOLT_WINTERS, AUTOREGRESSION = range(len(METHODS))
METHOD_COUNT = len(METHODS)
# What a fit says about its window. Errors are of the simplest forecasts, one step and a horizon ahead.
LENGTH, IS_POSITIVE, LOWEST, HIGHEST, RATE, SEASON_SHARE, LONGER_SHARE, NEAR_ERROR, FAR_ERROR, STEP_ERROR = range(10)
FACTS = STEP_ERROR + 1
RECENT = 128  # adjusted values that a fit keeps
SMOOTHED = 200  # the latest values that are smoothed; earlier ones would change nothing
MEAN_SPAN = 8  # of the mean that stands for a level
LEAST_MEMORY = 16  # steps over which errors are averaged
MOST_GROWTH = 1.5  # in logarithms, beyond the window's range
_VALUES, _LOGS, _ADJUSTED, _EFFECTS, _PATTERN, _SPARE, _ROWS = range(7)


class Fits(NamedTuple):
    """One row for each window."""

    forecasts: F64x2  # [windows, methods x horizon]
    effects: F64x2  # of the seasons, at each step: factors if the window is positive, and else terms
    recent: F64x2  # the latest values without those effects, the last one first
    facts: F64x2


class _Scratch(NamedTuple):
    rows: F64x2
    state: F64x2
    equations: F64x2


@helper
def _adjust(rows: F64x2, count: int, horizon: int, season: int, longer: int, facts: F64) -> None:
    """Fills in the adjusted values and the effects. The first season stays in the row of logarithms."""
    adjusted = rows[_ADJUSTED, :count]
    effects = rows[_EFFECTS, : count + horizon]
    effects[:] = 0.0
    for i in range(count):
        adjusted[i] = rows[_LOGS, i]
    for own in range(2):
        period = longer if own else season
        facts[SEASON_SHARE + own] = find_pattern(adjusted, period, rows[_SPARE], rows[_PATTERN])
        if facts[SEASON_SHARE + own] > 0:
            repeat_into(rows[_PATTERN, :period], -1.0, adjusted)
            repeat_into(rows[_PATTERN, :period], 1.0, effects)


@helper
def _note_errors(values: F64, adjusted: F64, horizon: int, season: int, facts: F64) -> None:
    count = values.size
    memory = max(2 * season, 2 * horizon, LEAST_MEMORY)
    for far in range(2):
        lag = max(min(horizon, count // 2), 1) if far else 1
        error = min(error_at(adjusted, lag, 1, memory), error_at(adjusted, lag, MEAN_SPAN, memory))
        cycles = (lag + season - 1) // season * season
        if season > 1 and count >= cycles + season:
            error = min(error, error_at(values, cycles, 1, memory))
        facts[NEAR_ERROR + far] = error * (horizon / lag) ** 0.5 if far else error
    facts[STEP_ERROR] = error_at(values, 1, 1, 10 * count)


@helper
def _fit(scratch: _Scratch, count: int, season: int, longer: int, fits: Fits, window: int) -> None:
    rows = scratch.rows
    horizon = fits.effects.shape[1]
    facts = fits.facts[window]
    result = fits.forecasts[window]
    values = rows[_VALUES, :count]
    logs = rows[_LOGS, :count]
    is_positive = facts[IS_POSITIVE] > 0
    _adjust(rows, count, horizon, season, longer, facts)
    first = max(count - SMOOTHED, 0)
    adjusted = rows[_ADJUSTED, first:count]
    effects = rows[_EFFECTS, count : count + horizon]

    # These two work on logarithms where they can, so that growth and seasons are in proportion.
    own = result[HOLT_WINTERS * horizon : (HOLT_WINTERS + 1) * horizon]
    if season > 1 and count >= 2 * season:
        holt_winters(logs, season, scratch.state, own)
    else:
        smooth(adjusted, scratch.state, own, rows[_SPARE, :horizon])
        repeat_into(effects, 1.0, own)
    own = result[AUTOREGRESSION * horizon : (AUTOREGRESSION + 1) * horizon]
    own[:] = logs[count - 1]
    if count > 1:
        autoregress(logs, season if count > season + 1 else 1, longer, scratch.equations, rows[_SPARE], own)
    if is_positive:
        highest = np.log(facts[HIGHEST]) + MOST_GROWTH
        for at in range(HOLT_WINTERS * horizon, METHOD_COUNT * horizon):
            result[at] = np.exp(min(result[at], highest))
        for i in range(adjusted.size):
            adjusted[i] = np.exp(adjusted[i])

    damped = result[SMOOTHING * horizon : (SMOOTHING + 1) * horizon]
    theta = result[THETA * horizon : (THETA + 1) * horizon]
    facts[RATE] = smooth(adjusted, scratch.state, damped, theta)
    period = season if count >= season else 1
    for step in range(horizon):
        effect = np.exp(effects[step]) if is_positive else effects[step]
        fits.effects[window, step] = effect
        damped[step] = damped[step] * effect if is_positive else damped[step] + effect
        theta[step] = theta[step] * effect if is_positive else theta[step] + effect
        result[NAIVE * horizon + step] = values[count - 1]
        result[SEASONAL_NAIVE * horizon + step] = values[count - period + step % period]
    for back in range(min(RECENT, adjusted.size)):
        fits.recent[window, back] = adjusted[adjusted.size - 1 - back]
    _note_errors(values, adjusted, horizon, season, facts)


@kernel
def _fit_windows(
    values: F64, logs: F64, begins: I64, ends: I64, season: int, longer: int, scratch: _Scratch, fits: Fits
) -> None:
    for window in range(begins.size):
        begin, end = begins[window], ends[window]
        while begin < end and values[begin] != values[begin]:
            begin += 1
        facts = fits.facts[window]
        facts[LENGTH] = max(end - begin, 0)
        if begin >= end:
            continue
        lowest, highest = values[begin], values[begin]
        for i in range(begin, end):
            lowest = values[i] if values[i] < lowest else lowest
            highest = values[i] if values[i] > highest else highest
        facts[LOWEST] = lowest
        facts[HIGHEST] = highest
        facts[IS_POSITIVE] = lowest > 0
        fill_gaps(values[begin:end], season, scratch.rows[_VALUES])
        fill_gaps(logs[begin:end] if lowest > 0 else values[begin:end], season, scratch.rows[_LOGS])
        _fit(scratch, end - begin, season, longer, fits, window)


def fit_windows(values: F64, logs: F64, begins: I64, ends: I64, seasons: list[int], horizon: int) -> Fits:
    """`logs` are those of the values above 0. A window without a value gets NaN."""
    season, longer, *_ = *seasons, 1, 1
    count = len(begins)
    fits = Fits._make(np.full((count, width), np.nan) for width in (len(METHODS) * horizon, horizon, RECENT, FACTS))
    longest = max(int((ends - begins).max(initial=0)), season, longer) + horizon
    scratch = _Scratch(np.empty((_ROWS, longest)), np.empty((EFFECTS + season, GRID)), np.empty((LAGS, LAGS + 1)))
    _fit_windows(values, logs, begins, ends, season, longer, scratch, fits)
    return fits


@kernel
def _running_errors(values: F64, starts: I64, season: int, errors: F64) -> None:
    for series in range(starts.size - 1):
        first = starts[series]
        seasonal = 0.0
        seasonal_count = 0
        plain = 0.0
        plain_count = 0
        for i in range(first, starts[series + 1]):
            change = abs(values[i] - values[i - season]) if i - season >= first else np.nan
            if change == change:
                seasonal, seasonal_count = seasonal + change, seasonal_count + 1
            change = abs(values[i] - values[i - 1]) if i > first else np.nan
            if change == change:
                plain, plain_count = plain + change, plain_count + 1
            errors[i] = seasonal / seasonal_count if seasonal_count else plain / max(plain_count, 1)


def naive_errors(values: F64, starts: I64, seasons: list[int]) -> Array:
    """At each cell, what MASE divides by: the mean change over a season so far, or else over a step."""
    errors = np.empty(len(values))
    _running_errors(values, starts, seasons[0] if seasons else 1, errors)
    return errors
