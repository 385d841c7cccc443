"""Accounts for every row and every unreadable cell, as blocks go by."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from snugfit.automl.data.cells.binning import HIGH, LOW, MISSING, STRAY, TALLIES
from snugfit.automl.data.columns.encoder import ENTRY, Encoder
from snugfit.automl.data.columns.encoding import Observed
from snugfit.automl.units import counted
from snugfit.trainers.base.arrays import F64x2
from snugfit.trainers.base.jit import kernel

MOST_NOTES = 10
MOST_EXAMPLES = 100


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

    def add(self, rows: int, skipped: Counter[str], observed: Observed) -> None:
        self.rows += rows
        if skipped:
            self.skipped.update(skipped)
        if len(self.strays) < MOST_EXAMPLES:
            self.strays = observed.strays | self.strays
        if self.cells is None:
            self.cells = observed.tallies.copy()
        else:
            _merge(self.cells, observed.tallies)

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


def skipped_note(skipped: dict[str, int]) -> list[str]:
    if not skipped:
        return []
    causes = ", ".join(f"{count:,} {cause}" for cause, count in skipped.items())
    return [f"Skipped {counted(sum(skipped.values()), 'row')}: {causes}."]
