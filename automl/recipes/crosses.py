"""Products of two entries of a sparse row, as further entries."""

import functools
from dataclasses import dataclass

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, I32x2, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.online import Sparse

RARER, COMMONER = range(2)


@kernel
def _extend(rows: Sparse, firsts: I32, partners: I32, scales: F32, held: F32, result: Sparse) -> int:
    """`held` has a place for each partner, and is zero between rows."""
    count = 0
    for row in range(rows.starts.size - 1):
        result.starts[row] = count
        for at in range(rows.starts[row], rows.starts[row + 1]):
            result.features[count] = rows.features[at]
            result.values[count] = rows.values[at]
            count += 1
            held[min(rows.features[at], held.size - 1)] = rows.values[at]
        for at in range(rows.starts[row], rows.starts[row + 1]):
            for cross in range(firsts[rows.features[at]], firsts[rows.features[at] + 1]):
                if held[partners[cross]] != 0:
                    result.features[count] = firsts.size - 1 + cross
                    result.values[count] = rows.values[at] * held[partners[cross]] * scales[cross]
                    count += 1
        for at in range(rows.starts[row], rows.starts[row + 1]):
            held[min(rows.features[at], held.size - 1)] = 0
    result.starts[rows.starts.size - 1] = count
    return count


@dataclass
class Crosses:
    entries: int  # of the vocabulary; crosses are numbered after them
    pairs: I32x2  # [crosses, 2], in the order of their rarer entries
    scales: F32

    @staticmethod
    def none(entries: int) -> "Crosses":
        return Crosses(entries, np.empty((0, 2), np.int32), np.empty(0, np.float32))

    @functools.cached_property
    def _firsts(self) -> I32:
        """Entry e is the rarer one of crosses firsts[e] to firsts[e + 1]."""
        return indices(self.pairs[:, RARER].searchsorted(np.arange(self.entries + 1)))

    @functools.cached_property
    def _counts(self) -> I32:
        return np.diff(self._firsts)

    def extend(self, rows: Sparse) -> Sparse:
        if not len(self.pairs):
            return rows
        most = len(rows.features) + int(self._counts.take(rows.features).sum())
        result = Sparse(np.empty_like(rows.starts), np.empty(most, np.int32), np.empty(most, np.float32))
        partners = indices(self.pairs[:, COMMONER])
        held = np.zeros(int(partners.max()) + 2, np.float32)  # the last place takes every entry that is no partner
        count = _extend(rows, self._firsts, partners, self.scales, held, result)
        return Sparse(result.starts, result.features[:count], result.values[:count])
