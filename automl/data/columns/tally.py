"""Accounts for every row and every unreadable cell, as blocks go by."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from snugfit.automl.data.cells.binning import HIGH, LOW, MISSING, OUTSIDE, STRAY, TALLIES
from snugfit.automl.data.cells.decimals import ELAPSED, POINTS
from snugfit.automl.data.columns.encoder import CATEGORY, ENTRY, NUMBER, Encoder
from snugfit.automl.data.columns.encoding import Observed
from snugfit.automl.data.sources.names import listed
from snugfit.automl.units import counted
from snugfit.trainers.base.arrays import F64x2
from snugfit.trainers.base.jit import kernel

MOST_NOTES = 10
MOST_EXAMPLES = 100
NOTED_UNKNOWN_SHARE = 0.002  # of the rows. A sample misses so many only where equal values lie together.


@kernel
def _merge(cells: F64x2, more: F64x2) -> None:
    for j in range(len(cells)):
        cells[j, LOW], cells[j, HIGH] = min(cells[j, LOW], more[j, LOW]), max(cells[j, HIGH], more[j, HIGH])
        for count in range(MISSING, TALLIES):
            cells[j, count] += more[j, count]


@dataclass
class Tally:
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    cells: F64x2 | None = None  # by feature
    strays: dict[int, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # the first keys of JSON that are no columns

    def add(self, rows: int, skipped: Counter[str], observed: Observed) -> None:
        self.rows += rows
        if skipped:
            self.skipped.update(skipped)
        if len(self.strays) < MOST_EXAMPLES:
            self.strays = observed.strays | self.strays
        if observed.left_out:
            self.left_out = list(dict.fromkeys([*self.left_out, *observed.left_out]))[:MOST_EXAMPLES]
        if self.cells is None:
            self.cells = observed.tallies.copy()
        else:
            _merge(self.cells, observed.tallies)

    def widen_ranges(self, encoder: Encoder) -> bool:
        """Give the profile the range of all rows, so that none of them is later out of it. Says whether any grew.

        Percentages and clocks are read by their ranges, which must therefore stay.
        """
        if self.cells is None or encoder.profile is None:
            return False
        features = encoder.features
        ranges = encoder.profile.ranges
        is_plain = (features.part == NUMBER) & (features.style & (POINTS | ELAPSED) == 0)
        lower = is_plain & (self.cells[:, LOW] < ranges[:, LOW])
        higher = is_plain & (self.cells[:, HIGH] > ranges[:, HIGH])
        ranges = ranges.copy()
        ranges[lower, LOW] = self.cells[lower, LOW]
        ranges[higher, HIGH] = self.cells[higher, HIGH]
        encoder.profile = encoder.profile._replace(ranges=ranges)
        return bool(lower.any() or higher.any())

    def troubled(self, encoder: Encoder) -> list[int]:
        """The features that stand for the columns with unreadable cells."""
        if self.cells is None or not np.count_nonzero(self.cells[:, STRAY]):
            return []
        return np.flatnonzero((self.cells[:, STRAY] > 0) & encoder.first_features).tolist()

    def stray_notes(self, encoder: Encoder) -> list[str]:
        troubled = self.troubled(encoder)
        notes = [self._stray_note(encoder, place) for place in troubled[:MOST_NOTES]]
        if len(troubled) > MOST_NOTES:
            notes.append(f"{counted(len(troubled) - MOST_NOTES, 'more column')} with such cells.")
        return notes

    def unsampled_notes(self, encoder: Encoder) -> list[str]:
        """On what the training rows have, and their sample lacked."""
        notes = left_out_note(self.left_out)
        if self.cells is not None:
            unknown = self.cells[:, OUTSIDE] * ((encoder.features.part == CATEGORY) & (encoder.features.keyed == 0))
            for place in np.flatnonzero(unknown > NOTED_UNKNOWN_SHARE * self.rows)[:MOST_NOTES].tolist():
                notes.append(
                    f"Column {encoder.name_at(place)!r}: {counted(int(unknown[place]), 'cell')} with values that a "
                    "sample of the rows lacked. They count as one rare value."
                )
        return notes

    def _stray_note(self, encoder: Encoder, place: int) -> str:
        assert self.cells is not None
        cells = counted(int(self.cells[place, STRAY]), "cell")
        first = f"; the first is {self.strays[place]}" if place in self.strays else ""
        return f"Column {encoder.name_at(place)!r}: {cells} with no {held(encoder, place)}, taken as missing{first}."


def held(encoder: Encoder, place: int) -> str:
    """What a cell of this feature's column must be."""
    if encoder.features.part[place] == ENTRY:
        width = encoder.widths.get(encoder.name_at(place))
        return f"{width}-number vector" if width else "vector"
    return "date" if encoder.features.is_date[place] else "number"


def left_out_note(keys: list[str]) -> list[str]:
    return [f"Keys too rare to turn up in a sample of the rows are left out: {listed(keys)}."] if keys else []


def skipped_note(skipped: dict[str, int]) -> list[str]:
    if not skipped:
        return []
    causes = ", ".join(f"{count:,} {cause}" for cause, count in skipped.items())
    return [f"Skipped {counted(sum(skipped.values()), 'row')}: {causes}."]
