"""A workbook shows 45%, exports 45%, and holds 0.45. A column with such signs counts in points: 45."""

import numpy as np

from snugfit.automl.data.cells.strings import Strings
from snugfit.trainers.base.arrays import F64, Array

HEADROOM = 2  # a typical fraction, once in points, is at most this many times the largest known percentage
DIGITS = 10  # after the point; 0.07 * 100 is not quite 7

# A column without signs holds fractions, so that 45% is 0.45 there, if hardly any of its numbers is larger than this.
LARGEST_FRACTION = 2
LARGER_SHARE = 0.05


def have_percent_sign(strings: Strings) -> Array:
    signs = np.flatnonzero(strings.data[: strings.offsets[-1]] == ord("%"))
    if len(signs) == np.count_nonzero(strings.lengths):
        return np.asarray(strings.lengths > 0)
    signed = np.zeros(strings.rows, bool)
    signed[strings.offsets.searchsorted(signs, side="right") - 1] = True
    return signed


def scale_fractions(values: F64, chosen: Array) -> None:
    values[chosen] = np.round(100 * values[chosen], DIGITS)
