"""Numbers to one-byte codes. Code 0 is missing; a number's code is 1 plus the count of edges below it."""

from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells.numbers import WORD
from snugfit.trainers.base.arrays import BINS, F64, I32, Array, Arrays, F32x2, F64x2, I32x2, U8x2, expect, f32
from snugfit.trainers.base.jit import helper, kernel
from snugfit.trainers.base.jit.primitives import count_below16, prefetch

RANGE_SHARE = 0.1  # of the bins follow the range and not the rows, so that long tails keep some detail
LARGE = 3e38
FAR = 100  # a column that lies this many times its own range from 0 gets an origin
# The tallies of a column. OUTSIDE counts numbers beyond its limits, or categories that training never saw.
LOW, HIGH, MISSING, STRAY, OUTSIDE = range(5)
TALLIES = OUTSIDE + 1
NO_LIMITS = np.empty((0, 2))


class Bins(NamedTuple):
    """For several columns. Values are kept less an origin, so that float32 holds the detail of large ones."""

    origin: F64
    edges: F32x2  # every 16th edge, then all edges, padded with infinity: a search is two vector compares
    centres: F32x2  # the value that each code stands for
    counts: I32  # codes in use

    @staticmethod
    def empty(columns: int, codes: int) -> "Bins":
        edges = np.full((columns, 16 + codes), np.inf, np.float32)
        centres = np.zeros((columns, codes), np.float32)
        return Bins(np.zeros(columns), edges, centres, np.full(columns, 2, np.int32))

    def take(self, columns: Array | slice) -> "Bins":
        return Bins._make(part[columns] for part in self)


class Fitted(NamedTuple):
    """Bins, and what the values behind them were like."""

    bins: Bins
    distinct: I32
    rows: I32x2  # [columns, codes]: how many values have each code
    ranges: F64x2  # [columns, 2]: the lowest and the highest finite value


def stored_bins(arrays: Arrays, codes: int = BINS) -> Bins:
    width = len(arrays["origin"])
    return Bins(
        expect(arrays["origin"], np.float64, width),
        expect(arrays["edges"], np.float32, width, codes + 16),
        expect(arrays["centres"], np.float32, width, codes),
        expect(arrays["counts"], np.int32, width),
    )


def codes_for(columns: int) -> int:
    """Very wide data gets fewer bins: their edges would outweigh the rows in memory."""
    if columns <= 8192:
        return BINS
    return 64 if columns <= 32_768 else 32


@helper
def _origin(values: F64, count: int, steps: int, low: float, high: float) -> float:
    """What to take from sorted values, which change `steps` times, so that float32 tells them apart."""
    if low <= high and abs(low) > FAR * (high - low):
        return low
    blurred, middle = 0, 0.0  # a few far values, such as 0 among 20240130, hide that the rest lie close together
    for i in range(1, count):
        if values[i] != values[i - 1] and f32(values[i]) == f32(values[i - 1]) and 1 < abs(values[i]) < LARGE:
            blurred, middle = blurred + 1, values[i] if 8 * blurred <= steps else middle
    return middle if 4 * blurred > steps and steps - blurred < 2 * BINS else 0.0


@kernel
def _fit(ordered: F64x2, whole: int, bins: Bins, distinct: I32, rows: I32x2, ranges: F64x2) -> None:
    for column in range(len(ordered)):
        values, edges, centres = ordered[column], bins.edges[column, 16:], bins.centres[column]
        count, steps, low, high = 0, 0, np.inf, -np.inf
        while count < values.size and values[count] == values[count]:
            steps += count > 0 and values[count] != values[count - 1]
            if abs(values[count]) < LARGE:
                low, high = min(low, values[count]), max(high, values[count])
            count += 1
        distinct[column], centres[0] = steps + (count > 0), np.nan
        rows[column, 0], ranges[column, LOW], ranges[column, HIGH] = values.size - count, np.inf, -np.inf
        first, last = 0, count - 1
        while first < count and values[first] == -np.inf:
            first += 1
        while last >= first and values[last] == np.inf:
            last -= 1
        if first <= last:
            ranges[column, LOW], ranges[column, HIGH] = values[first], values[last]
        origin = _origin(values, count, steps, low, high)
        per_unit = RANGE_SHARE * count / (high - low) if high > low else 0.0
        made, start, total, spent = 0, 0, 0.0, 0.0
        if count and not whole:  # rows outside the sample may lie beyond its ends
            least = f32(max(values[0] - origin, -LARGE))
            edges[0], centres[1], made = least - max(abs(least) * f32(1e-6), f32(1e-30)), least, 1
        for i in range(count):
            here = min(max(values[i] - origin, -LARGE), LARGE)
            following = min(max(values[min(i + 1, count - 1)] - origin, -LARGE), LARGE)
            total += here
            if i + 1 < count and f32(here) == f32(following):
                continue
            steps -= 1
            left = centres.size - 3 - made  # edges, apart from the last one's guard
            reach = i + 1 + per_unit * (min(max(following + origin, low), high) - low) if per_unit else i + 1.0
            infinite = max(abs(here), abs(following)) == LARGE
            heavy = values[min(i + 1 + (count - i) // max(left, 1), count - 1)] == values[min(i + 1, count - 1)]
            due = steps < left or heavy or (reach - spent) * (left + 1) >= count * (1 + RANGE_SHARE) - spent
            if i + 1 == count or (left > 0 and infinite) or (left > 1 and due):
                rows[column, made + 1] = i + 1 - start
                centres[made + 1], start, total, spent = total / (i + 1 - start), i + 1, 0.0, reach
                if i + 1 < count or not whole:
                    middle = f32(here / 2 + following / 2)
                    edges[made] = middle if middle < f32(following) else f32(here)
                    centres[made + 2] = following
                    made += 1
        bins.origin[column], bins.counts[column] = origin, made + 2
        for group in range(centres.size // 16):
            bins.edges[column, group] = edges[16 * group + 15]


def fit_bins(values: F64x2, codes: int = BINS, whole: bool = True) -> Fitted:
    """Bins for each row of `values`. `whole` is false for a sample."""
    fitted = Fitted(
        bins=Bins.empty(len(values), codes),
        distinct=np.empty(len(values), np.int32),
        rows=np.zeros((len(values), codes), np.int32),
        ranges=np.empty((len(values), 2)),
    )
    _fit(np.sort(values, axis=1), whole, *fitted)
    return fitted


@kernel
def _encode(
    values: F64x2, features: I32, origin: F64, edges: F32x2, limits: F64x2, codes: U8x2, tallies: F64x2
) -> None:
    last_group = edges.shape[1] // 16 - 2
    for j in range(features.size):
        feature, row = features[j], values[j]
        table, out, base, bits = edges[feature], codes[feature], origin[feature], row.view(np.int64)
        following = edges[features[min(j + 1, features.size - 1)]]
        for at in range(0, min(following.size, 16 * (row.size - 1)), 16):  # a wide table's edges leave the cache
            prefetch(following, at)
        low, high, missing, stray = np.inf, -np.inf, 0, 0
        for i in range(row.size):
            x = row[i]
            group = min(count_below16(table, 0, f32(x - base)), last_group)
            out[i] = (16 * group + count_below16(table, 16 + 16 * group, f32(x - base)) + 1) * (x == x)
            if abs(x) < np.inf:
                low, high = min(low, x), max(high, x)
            else:
                missing, stray = missing + (x != x), stray + (bits[i] == WORD)
        outside = 0
        if len(limits) and (low < limits[feature, LOW] or high > limits[feature, HIGH]):
            for x in row:
                outside += (x < limits[feature, LOW]) | (x > limits[feature, HIGH])
        tallies[feature, LOW], tallies[feature, HIGH], tallies[feature, OUTSIDE] = low, high, outside
        tallies[feature, MISSING], tallies[feature, STRAY] = missing, stray


def encode_into(values: F64x2, features: I32, bins: Bins, limits: F64x2, codes: U8x2, tallies: F64x2) -> None:
    """Row j of `values` belongs to features[j], which is also its row in the other arrays."""
    _encode(values, features, bins.origin, bins.edges, limits, codes, tallies)


def to_codes(values: Array, bins: Bins) -> U8x2:
    codes = np.empty(values.shape, np.uint8)
    features = np.arange(len(values), dtype=np.int32)
    tallies = np.empty((len(values), TALLIES))
    encode_into(np.ascontiguousarray(values, np.float64), features, bins, NO_LIMITS, codes, tallies)
    return codes


@kernel
def decode(codes: U8x2, features: I32, centres: F32x2, values: F32x2) -> None:
    for j in range(features.size):
        table = centres[features[j]]
        for i in range(values.shape[1]):
            values[j, i] = table[min(codes[j, i], table.size - 1)]
