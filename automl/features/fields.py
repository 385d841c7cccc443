"""Finds fields among sparse entries: sets of which a row holds one at most, as one-hot coding makes them.

A field reaches the trainers as one category, so a tree weighs hundreds of entries for the cost of a column.
No label is read.
"""

import numpy as np

from snugfit.automl.data.cells.binning import Bins, fit_bins
from snugfit.automl.recipes.text import MOST_FIELDS
from snugfit.trainers.base.arrays import BINS, I32, I64, I64x2, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.jit.primitives import trailing_zeros
from snugfit.trainers.online import Sparse

FIRST_CODE = 2  # after those for a missing value, and for a row with none of the field's entries
MOST_MEMBERS = BINS - FIRST_CODE - 2  # bins keep two codes spare
LEAST_MEMBERS = 3  # of two, one as a number says as much
LEAST_ROWS = 10  # that hold an entry; rarer ones keep apart by chance
MOST_ENTRIES = 2**15  # the commonest
WORDS = 8  # with a bit for each set that is tried
LEAST_COVER = 0.5  # of the rows that lack a set's commonest entry; sets that keep apart by chance cover far fewer


@kernel
def _first_fit(starts: I32, holders: I32, taken: I64x2, full: I64, sizes: I32, sets: I32) -> None:
    """Each entry joins the first set that none of its rows holds yet. `taken` has a bit for each row and set."""
    for entry in range(sets.size):
        for word in range(full.size):
            closed = full[word]
            for at in range(starts[entry], starts[entry + 1]):
                closed |= taken[word, holders[at]]
            if closed != -1 and starts[entry + 1] > starts[entry]:
                bit = trailing_zeros(~closed)
                for at in range(starts[entry], starts[entry + 1]):
                    taken[word, holders[at]] |= 1 << bit
                sets[entry] = 64 * word + bit
                sizes[sets[entry]] += 1
                if sizes[sets[entry]] == MOST_MEMBERS:
                    full[word] |= 1 << bit
                break


def find_fields(sample: Sparse, entries: int) -> I32:
    """As `TextScores.fields`. Entries are numbered from the commonest."""
    rows = len(sample.starts) - 1
    held = (sample.values != 0) & (sample.features < MOST_ENTRIES)
    counts = np.bincount(sample.features[held], minlength=1)
    counts[counts < LEAST_ROWS] = 0
    held[held] = counts[sample.features[held]] > 0
    holders = np.repeat(np.arange(rows, dtype=np.int32), np.diff(sample.starts))[held]
    holders = holders[np.argsort(sample.features[held].astype(np.uint16), kind="stable")]
    sets = np.full(len(counts), -1, np.int32)
    sizes = np.zeros(64 * WORDS, np.int32)
    starts = indices(np.append(0, np.cumsum(counts)))
    _first_fit(starts, holders, np.zeros((WORDS, rows), np.int64), np.zeros(WORDS, np.int64), sizes, sets)
    fields = np.full(entries, -1, np.int32)
    found = 0
    for number in np.flatnonzero(sizes >= LEAST_MEMBERS):
        members = np.flatnonzero(sets == number)
        commonest = counts[members].max()
        if counts[members].sum() - commonest >= LEAST_COVER * (rows - commonest) and found < MOST_FIELDS:
            fields[members] = found * BINS + FIRST_CODE + np.arange(len(members))
            found += 1
    return fields if found else indices([])


def field_bins(fields: I32) -> Bins:
    """A bin for each code. The value 0 stands for none of a field's entries."""
    sizes = np.bincount(fields[fields >= 0] // BINS)
    values = np.arange(MOST_MEMBERS + 1.0)
    return fit_bins(np.where(values <= sizes[:, None], values, np.nan)).bins
