"""Compares each column of any number of new rows with the training rows' profile.

A column has drifted if a difference is both too large for chance and large enough to matter. `shifts` asks less: it
warns, while predicting, only of a column that is plainly broken.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.binning import HIGH, LOW, OUTSIDE, STRAY
from snugfit.automl.data.columns.encoder import CATEGORY, ENTRY, LENGTH, Encoder
from snugfit.automl.data.columns.profile import Profile
from snugfit.automl.data.columns.tally import Tally, held, skipped_note
from snugfit.automl.data.columns.vocabulary import OTHER
from snugfit.automl.data.sources.source import Progress, text_of
from snugfit.automl.errors import InputError
from snugfit.automl.model.importance import reliance
from snugfit.automl.model.model import Model
from snugfit.automl.model.reading import Batch, Reader, Table
from snugfit.automl.model.shifts import span_text
from snugfit.automl.units import counted
from snugfit.trainers.base.arrays import F64, Array

LEAST_DEVIATIONS = 3.7  # chance passes this once in 10,000 tests
LEAST_INSTABILITY = 0.05  # the population stability index, beyond what chance gives; 0.1 is commonly called moderate
SHARE_CHANGE = (0.01, 0.05)  # a share must move by its own size, but at least by the first and at most by the second
LEAST_CATEGORY_ROWS = 20  # in training; rarer categories are compared together
CUTS = np.array([0.01, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.99])  # between the groups of a number's values
FEW_ROWS = 200
LONGEST_NAME = 40


class Change(NamedTuple):
    share: float  # of the rows that it is about
    why: str


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _deviations(old: Array, new: Array) -> float:
    """How far two sets of counts differ, as a normal deviate: the G test, by Wilson and Hilferty's cube root."""
    counts = np.stack([old, new])[:, old + new > 0]
    freedom = counts.shape[1] - 1
    if freedom < 1 or not old.sum() or not new.sum():
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * float((counts * np.log(np.where(counts > 0, counts, 1) / expected)).sum())
    variance = 2 / (9 * freedom)
    return float(math.cbrt(max(statistic, 0) / freedom) - 1 + variance) / math.sqrt(variance)


def _is_unstable(old: Array, new: Array) -> bool:
    if _deviations(old, new) < LEAST_DEVIATIONS:
        return False
    seen = old + new > 0
    before, after = ((counts[seen] + 0.5) / (counts[seen] + 0.5).sum() for counts in (old, new))
    by_chance = (seen.sum() - 1) * (1 / old.sum() + 1 / new.sum())
    return bool((after - before) @ np.log(after / before) - by_chance > LEAST_INSTABILITY)


def _share_has_moved(old_share: float, old_rows: float, new_share: float, new_rows: float) -> bool:
    old = old_rows * np.array([old_share, 1 - old_share])
    new = new_rows * np.array([new_share, 1 - new_share])
    large = abs(new_share - old_share) >= np.clip(old_share, *SHARE_CHANGE)
    return bool(large and _deviations(old, new) > LEAST_DEVIATIONS)


def _plainer(plain: Change | None, general: Change | None) -> Change | None:
    """Of two accounts of one change, the plain one, unless it leaves out most of the rows."""
    if plain and general and plain.share < general.share / 2:
        return general
    return plain or general


class CategoryNames:
    """The model keeps only hashes of categories, so their names come from the rows that pass."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._places = np.flatnonzero(encoder.features.part == CATEGORY).tolist()
        self.columns = [encoder.name_at(place) for place in self._places]  # must be a batch's last extra columns
        self.by_place: dict[int, dict[int, str]] = {place: {} for place in self._places}

    def add(self, batch: Batch) -> None:
        sources = batch.extra[len(batch.extra) - len(self._places) :].tolist()
        for place, source in zip(self._places, sources, strict=True):
            codes = batch.encoded.codes[place]
            names = self.by_place[place]
            unnamed = [code for code in np.flatnonzero(np.bincount(codes)).tolist() if code not in names]
            if unnamed:
                strings = text_of(batch.block, source)
                names |= {code: strings.text(int((codes == code).argmax()))[:LONGEST_NAME] for code in unnamed}


@dataclass
class _Comparison:
    """Of one feature."""

    encoder: Encoder
    profile: Profile
    place: int
    new: F64  # rows by code, as wide as the profile's shares
    cells: F64  # its tallies
    names: dict[int, str]
    orders_rows: bool  # it is the run's --order-by, so new rows are meant to lie beyond its range

    def __post_init__(self) -> None:
        self.old = self.profile.shares[self.place].astype(np.float64) * self.profile.rows[self.place]
        self.filled = float(self.new[1:].sum())
        self.old_filled = float(self.old[1:].sum())

    def changes(self) -> list[Change]:
        found = [self._missing()]
        are_later = self.orders_rows and self.cells[LOW] >= self.profile.ranges[self.place, LOW]
        if self.filled and self.old_filled and not are_later:
            if self.encoder.categorical[self.place]:
                found.append(_plainer(self._unknown(), self._other_categories()))
            else:
                found.append(_plainer(self._out_of_range(), self._other_numbers()))
        return [change for change in found if change]

    def _missing(self) -> Change | None:
        before = self.old[0] / max(self.old.sum(), 1)
        after = self.new[0] / self.new.sum()
        if not _share_has_moved(before, self.old.sum(), after, self.new.sum()):
            return None
        why = f"missing in {_percent(after)} of the rows, against {_percent(before)} in training"
        if self.cells[STRAY]:
            why += f" ({counted(int(self.cells[STRAY]), 'cell')} with no {held(self.encoder, self.place)})"
        return Change(abs(after - before), why)

    def _unknown(self) -> Change | None:
        before = min(float(self.profile.unseen[self.place]) * self.old.sum() / self.old_filled, 1.0)
        after = self.cells[OUTSIDE] / self.filled
        if after < before or not _share_has_moved(before, self.old_filled, after, self.filled):
            return None
        every_other_is_new = OTHER in self.names and self.new[OTHER] == self.cells[OUTSIDE]
        example = f", such as {self.names[OTHER]!r}" if every_other_is_new else ""
        return Change(
            after - before, f"{_percent(after)} of its values are categories that training never saw{example}"
        )

    def _other_categories(self) -> Change | None:
        groups = np.where(self.old < LEAST_CATEGORY_ROWS, OTHER, np.arange(len(self.old)))[1:]
        old, new = (np.bincount(groups, counts[1:]) for counts in (self.old, self.new))
        if not _is_unstable(old, new):
            return None
        gains = new / self.filled - old / self.old_filled
        code = int(gains.argmax())
        which = "rare or new categories are" if code == OTHER else f"the category {self.names[code]!r} is"
        before = _percent(old[code] / self.old_filled)
        why = f"{which} {_percent(new[code] / self.filled)} of its values, against {before} in training"
        return Change(float(gains.clip(0).sum()), why)

    def _spans(self) -> str:
        is_date = bool(self.encoder.features.is_date[self.place])
        low, high = self.profile.ranges[self.place].tolist()
        return (
            f"{span_text(self.cells[LOW], self.cells[HIGH], is_date)} here, {span_text(low, high, is_date)} in training"
        )

    def _out_of_range(self) -> Change | None:
        after = self.cells[OUTSIDE] / self.filled
        if not _share_has_moved(0.0, self.old_filled, after, self.filled):
            return None
        return Change(after, f"another scale or range in {_percent(after)} of its values: {self._spans()}")

    def _other_numbers(self) -> Change | None:
        """New rows are later rows, so a date is only held to its range."""
        if self.encoder.features.is_date[self.place]:
            return None
        below = np.cumsum(self.old[1:]) / self.old_filled
        last_codes = below.searchsorted(CUTS)
        # A very common value is a group of its own.
        common = np.flatnonzero(self.old[1:] > CUTS[1] * self.old_filled)
        groups = np.unique(np.concatenate([last_codes, common - 1])).searchsorted(np.arange(len(below)))
        if not _is_unstable(np.bincount(groups, self.old[1:]), np.bincount(groups, self.new[1:])):
            return None
        new_below = np.cumsum(self.new[1:]) / self.filled
        widest = int(np.abs(new_below - below).argmax())
        bins = self.encoder.bins
        edge = float(bins.edges[self.place, -len(self.old) :][widest]) + float(bins.origin[self.place])
        what = "its values"
        if self.encoder.features.part[self.place] == LENGTH:
            what = "its rows' numbers of entries" if self.encoder.features.detail[self.place] else "its texts' lengths"
        why = (
            f"another scale or spread: {_percent(max(1 - new_below[widest], 0))} of {what} are above {edge:,.7g}, "
            f"against {_percent(max(1 - below[widest], 0))} in training"
        )
        return Change(float(abs(new_below[widest] - below[widest])), why)


def _count_codes(codes: Array, places: Array, counts: Array) -> None:
    """A very wide table's profile has only two codes: missing, and not."""
    for row, place in zip(counts, places.tolist(), strict=True):
        row += np.bincount(np.minimum(codes[place], len(row) - 1), minlength=len(row))


class NewRows(NamedTuple):
    places: Array  # of the features that stand for their columns
    counts: Array  # [places, codes]
    names: CategoryNames
    tally: Tally


def read_new_rows(reader: Reader, tables: Iterable[Table], progress: Progress) -> NewRows:
    encoder = reader.encoder
    places = np.flatnonzero(encoder.first_features | (encoder.features.part == ENTRY))
    counts = np.zeros((len(places), encoder.profile.shares.shape[1] if encoder.profile else 2))
    names = CategoryNames(encoder)
    for table in tables:
        for batch, size in reader.map(table, names.columns, lambda batch: batch):
            _count_codes(batch.encoded.codes, places, counts)
            names.add(batch)
            progress(size)
    return NewRows(places, counts, names, reader.tally)


def drift(reader: Reader, tables: Iterable[Table], progress: Progress) -> dict[str, Any]:
    model = reader.model
    if model.encoder.profile is None:
        raise InputError("This model is from an earlier snugfit, and has no profile of its rows. Train it again.")
    return compare(model, read_new_rows(reader, tables, progress))


def compare(model: Model, rows: NewRows) -> dict[str, Any]:
    encoder = model.encoder
    profile = encoder.profile
    assert profile
    places, counts, names, tally = rows
    if tally.cells is None or not tally.rows:
        raise InputError("The data has no rows, so there is nothing to compare.")

    changes: dict[str, list[Change]] = {name: [] for name in encoder.names}
    for place, new in zip(places.tolist(), counts, strict=True):
        name = encoder.name_at(place)
        found = _Comparison(
            encoder=encoder,
            profile=profile,
            place=place,
            new=new,
            cells=tally.cells[place],
            names=names.by_place.get(place, {}),
            orders_rows=name == model.about.get("order_by"),
        ).changes()
        if _moved(found) > _moved(changes[name]):  # a vector is told by the entry that has changed most
            changes[name] = found
    leaning = reliance(model)
    columns = [
        {
            "name": name,
            "drifted": bool(found),
            "why": "; ".join(change.why for change in found) or "like the training rows",
            "reliance": leaning[name],
            "moved": _moved(found),
        }
        for name, found in changes.items()
    ]
    notes = skipped_note(tally.skipped)
    if tally.rows < FEW_ROWS:
        notes.append(f"With {counted(tally.rows, 'row')}, only a large change can be told from chance.")
    columns.sort(key=lambda column: (column["drifted"], column["reliance"], column["moved"]), reverse=True)
    return {"rows": tally.rows, "drifted": any(changes.values()), "columns": columns, "notes": notes}


def _moved(changes: list[Change]) -> float:
    return round(min(float(sum(change.share for change in changes)), 1.0), 4)
