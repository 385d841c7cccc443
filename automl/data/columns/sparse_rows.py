"""The one feature that sparse rows have before any is derived: their number of entries.

Its detail also records where training's indices start, since rows that count from the other number look just as valid.
"""

import numpy as np

from snugfit.automl.data.columns.encoder import LENGTH, Encoder
from snugfit.automl.data.columns.verdict import Part, Verdict
from snugfit.automl.data.sources.libsvm import PAIRS, Entries, count_entries
from snugfit.automl.data.sources.sample import Sample
from snugfit.automl.data.sources.source import Block
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import F64

FROM_ONE, FROM_ZERO = 1, 2  # details of a LENGTH; with 0 it counts bytes
TELLING_SHARE = 0.01  # of new rows with index 0. Fewer may hold a column that was too rare for training to see.


def _entries(block: Block, place: int) -> Entries:
    return count_entries(block.strings(place))


def judge_sparse(sample: Sample, column: int) -> Verdict:
    found = list(sample.read(column, _entries))
    counts = np.concatenate([np.empty(0), *(entries.counts for entries in found)])
    start = FROM_ZERO if any(entries.has_index_zero.any() for entries in found) else FROM_ONE
    why = f"sparse rows, with indices from {0 if start == FROM_ZERO else 1}"
    return Verdict("text", why, [Part(LENGTH, style=0, cells=counts, detail=start)])


def first_index(encoder: Encoder) -> int:
    """That of a matrix's first column."""
    is_length = (encoder.features.part == LENGTH) & (encoder.features.detail == FROM_ZERO)
    return 0 if is_length.any() else 1


def checked_counts(entries: Entries, block: Block, start: int, new_rows: bool) -> F64:
    if new_rows and start == FROM_ONE and np.count_nonzero(entries.has_index_zero) > TELLING_SHARE * block.rows:
        raise InputError(
            f"{block.locate(int(entries.has_index_zero.argmax()))}: {PAIRS!r} has the index 0, and training's indices "
            "start at 1. Write both alike: scikit-learn starts at 0 unless it is given zero_based=False."
        )
    return entries.counts.astype(np.float64)
