"""Settles whether a number without a sign is in points or a fraction, in a column that had percent signs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells.numbers import WORD, marked
from snugfit.automl.data.cells.percentages import HEADROOM, LARGER_SHARE, have_percent_sign
from snugfit.automl.data.sources.source import Block, CellType, typed_column
from snugfit.trainers.base.arrays import F64, Array, indices

ENOUGH_NUMBERS = 10  # for their median to say anything
DRIFT = 3  # the factor by which a file's median may differ from the training median, and still show its unit


class Percentages(NamedTuple):
    """The sizes of the training values, in points."""

    least: float
    typical: float  # the median of those that are not 0
    largest: float

    @staticmethod
    def around(span: F64, typical: float) -> "Percentages":
        """Without a `typical` size, the middle of the span's is taken."""
        low, high = span.tolist()
        largest = max(abs(low), abs(high))
        return Percentages(least=max(low, -high, 0.0), typical=typical or largest / 2, largest=largest)

    @staticmethod
    def of(span: F64, centres: Array, shares: Array) -> "Percentages":
        """`shares` are those of the rows in the bins with these `centres`. A very wide table has none."""
        typical = 0.0
        if len(shares) == len(centres) and (filled := (shares > 0) & (centres != 0)).any():
            sizes = np.abs(centres[filled])
            order = sizes.argsort()
            below = np.cumsum(shares[filled][order], dtype=float)
            typical = float(sizes[order][below.searchsorted(below[-1] / 2)])
        return Percentages.around(span, typical)

    @property
    def largest_fraction(self) -> float:
        return HEADROOM * self.largest / 100

    @property
    def units_are_apart(self) -> bool:
        """Whether whatever may be a fraction is far too small to be in points."""
        return self.largest_fraction < self.least / HEADROOM


def without_sign(block: Block, place: int) -> Array:
    typed = typed_column(block, place)
    if typed and typed.type != CellType.STRING:
        return np.ones(block.rows, bool)
    return ~have_percent_sign(block.strings(place))


def need_unit(values: F64, block: Block, place: int) -> Array:
    return np.asarray(without_sign(block, place) & np.isfinite(values) & (values != 0))


@dataclass
class PlainNumbers:
    """What a whole file's numbers without a sign, other than 0, show of their unit."""

    trained: Percentages
    count: int = 0
    too_large: int = 0  # to be fractions
    like_points: int = 0
    like_fractions: int = 0
    others: int = 0  # cells that have a sign, or are no number
    least: float = np.inf
    largest: float = 0.0

    @staticmethod
    def of(blocks: Iterable[Block], place: int, style: int, trained: Percentages) -> "PlainNumbers":
        found = PlainNumbers(trained)
        for block in blocks:
            values = block.numbers(indices([place]), np.full(1, style, np.uint8))[0]
            sizes = np.abs(values[need_unit(values, block, place)])
            found.add(sizes)
            found.others += int(np.count_nonzero(marked(values, WORD) | ~without_sign(block, place)))
        return found

    def add(self, sizes: F64) -> None:
        self.count += len(sizes)
        self.too_large += int(np.count_nonzero(sizes > self.trained.largest_fraction))
        self.like_points += int(np.count_nonzero(sizes >= self.trained.typical / DRIFT))
        self.like_fractions += int(np.count_nonzero(sizes <= self.trained.typical * DRIFT / 100))
        self.least = float(sizes.min(initial=self.least))
        self.largest = float(sizes.max(initial=self.largest))

    def are_fractions(self) -> bool | None:
        """None if nothing settles it."""
        if self.too_large > LARGER_SHARE * self.count:
            return False
        if self.trained.units_are_apart:
            return True
        if self.count < ENOUGH_NUMBERS or self.least == self.largest or self.others > self.count:
            return None
        if 2 * self.like_points > self.count:
            return False
        return True if 2 * self.like_fractions > self.count else None
