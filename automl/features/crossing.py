"""Finds pairs of sparse entries whose product explains what a linear model misses.

Trees seldom find these: once the linear score holds an entry's own effect, a split on that entry gains nothing.
"""

import math

import numpy as np

from snugfit.trainers.base.arrays import F32, F64, I32, Array, I32x2, i32, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.online import Sparse

MOST_CANDIDATES = 2**20  # their sums take 8 MiB
BISECTIONS = 30
FALSE_SHARE = 0.1  # of the chosen pairs, that may be expected by chance
LEAST_Z = 2.5
LEAST_EXPLAINED = 0.001  # of the squared misses, by all the chosen pairs; less is not worth another fit
MOST_CROSSES = 8192
CROSSES_AN_ENTRY = 2  # in an average row, which bounds what they add to its time
PRIOR_ROWS = 2  # keep a pair of a few rows from looking sure


@kernel
def _add_products(
    rows: Sparse, misses: F32, variances: F32, limits: I32, firsts: I32, features: I32, values: F32, sums: F32
) -> None:
    """For each candidate: the sum of the miss times its product, and the variance of that sum."""
    for row in range(misses.size):
        if variances[row] == 0:
            continue
        start = rows.starts[row]
        own = rows.features[start : rows.starts[row + 1]]
        count = own.size
        for i in range(count):  # a sort by counting, which vectorises
            feature = own[i]
            rank = i32(0)
            for j in range(count):
                rank = i32(rank + i32(own[j] < feature))
            features[rank] = feature
            values[rank] = rows.values[start + i]
        stop = count
        for i in range(count):
            while stop > i and features[stop - 1] >= limits[features[i]]:
                stop -= 1
            first = firsts[features[i]] - features[i] - 1
            miss = misses[row] * values[i]
            variance = variances[row] * values[i] * values[i]
            for j in range(i + 1, stop):
                at = 2 * (first + features[j])
                sums[at] += miss * values[j]
                sums[at + 1] += variance * values[j] * values[j]


def _limits(shares: F64) -> I32:
    """Each entry is tried with the rarer ones below its limit: all pairs that are likeliest to meet, as many as fit."""
    following = np.arange(1, len(shares) + 1)

    def limits_at(chance: float) -> Array:
        return np.searchsorted(-shares, -chance / shares, "right")

    low = float(shares[-1]) ** 2 / 2
    high = 2.0
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        if np.maximum(limits_at(middle) - following, 0).sum() > MOST_CANDIDATES:
            low = middle
        else:
            high = middle
    return indices(limits_at(high))


class PairScreen:
    """`shares` are those of the rows that hold each entry, and must not rise."""

    def __init__(self, shares: F64) -> None:
        self._shares = shares
        self._limits = _limits(shares)
        partners = np.maximum(self._limits - np.arange(1, len(shares) + 1), 0)
        self._firsts = indices(np.append(0, np.cumsum(partners)))
        self._sums = np.zeros((self._firsts[-1], 2), np.float32)
        self.visits = 0.0  # to pairs of entries, which is what takes the time
        self._rows = 0
        self._squared_misses = 0.0
        self._curvature = 1e-30

    def add(self, rows: Sparse, misses: F32, curvatures: F32) -> None:
        """These are the loss's two derivatives, both 0 for a row that is left out. No row may hold an entry twice.

        A miss's variance is half what it shows and half what the loss expects. By the first alone, any rows that
        lack a rare class would look sure; by the second alone, any that have it.
        """
        self._rows += int(np.count_nonzero(curvatures))
        self._squared_misses += float(np.square(misses, dtype=np.float64).sum())
        self._curvature += float(curvatures.sum())
        expected = curvatures * np.float32(self._squared_misses / self._curvature)
        variances = np.asarray((misses**2 + expected) / 2, np.float32)
        lengths = np.diff(rows.starts)
        self.visits += float(np.square(lengths, dtype=np.float64).sum()) / 2
        longest = int(lengths.max())
        scratch = np.empty(longest, np.int32), np.empty(longest, np.float32)
        _add_products(rows, misses, variances, self._limits, self._firsts, *scratch, self._sums.reshape(-1))

    def chosen(self, usual_value: float) -> I32x2:
        """[pairs, 2], each with its rarer entry first: those that pass Benjamini and Hochberg's test."""
        agreement, noise = self._sums.T
        prior = PRIOR_ROWS * self._squared_misses / max(self._rows, 1) * usual_value**4 + 1e-30
        with np.errstate(invalid="ignore"):  # sums of huge values overflow, and are passed over
            z = np.abs(agreement) / np.sqrt(noise + np.float32(prior))
        best = np.flatnonzero(z > LEAST_Z)
        best = best[np.argsort(-z[best], kind="stable")[:MOST_CROSSES]]
        tails = np.array([math.erfc(own / math.sqrt(2)) for own in z[best].tolist()])
        tested = np.count_nonzero(noise > prior)
        passing = np.flatnonzero(tails * tested <= FALSE_SHARE * np.arange(1, len(best) + 1))
        best = best[: passing.max(initial=-1) + 1]
        if np.square(z[best]).sum() < LEAST_EXPLAINED * self._rows:
            best = best[:0]
        commoner = self._firsts.searchsorted(best, "right") - 1
        rarer = best - self._firsts[commoner] + commoner + 1
        affordable = np.cumsum(self._shares[commoner] * self._shares[rarer]) <= CROSSES_AN_ENTRY * self._shares.sum()
        return indices(np.column_stack([rarer, commoner])[affordable])
