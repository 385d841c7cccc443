"""Joins the rows that `forecast` is given with the history that training stored, a bucket at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.panel.buckets import Buckets, Names, bucket_of
from snugfit.automl.data.panel.census import Census
from snugfit.automl.data.panel.panel import Panel, arrange, reduced
from snugfit.automl.forecasting.history import History
from snugfit.automl.forecasting.layout import Layout
from snugfit.trainers.base.arrays import I64, Array


def _among(records: Array, keys: I64) -> Array:
    return np.asarray(KeyIndex(keys).find(np.ascontiguousarray(records["key"])) >= 0)


def _where(records: Array, wanted: Array) -> Array:
    return records if wanted.all() else records.take(np.flatnonzero(wanted))


@dataclass
class Joined:
    panels: list[Panel]
    census: Census = field(default_factory=Census)  # of a newer history
    counts: Counter[str] = field(default_factory=Counter)  # of series, by what happened to them


# What may happen to a series, as its note says it.
CONTINUED = "Continued from the training rows, which fill the steps that HISTORY has no row for"
AFTER_A_HOLE = "With gaps between the last training row and the first row in HISTORY"
DETACHED = "Forecast from HISTORY alone, which begins too long after the training rows or is off their step"
CUT_SHORT = "Forecast from an earlier time than the training rows reach, since HISTORY ends there"
LEFT_OUT = "Not forecast, as in the training rows but not in HISTORY"
WITHOUT_HISTORY = "With no history at all, and so given what a series usually begins with"


@dataclass
class Joiner:
    """`newer` and `future` have as many buckets as each other, and no fewer than `stored`."""

    layout: Layout
    stored: History | None
    newer: Buckets | None
    future: Buckets | None

    @property
    def buckets(self) -> int:
        if given := self.newer or self.future:
            return given.count
        return self.stored.buckets if self.stored else 0

    def _stored_records(self, bucket: int, names: Names) -> Array:
        parts = [np.empty(0, self.layout.roles.record)]
        if not self.stored:
            return parts[0]
        for panel in self.stored.panels(bucket * self.stored.buckets // self.buckets):
            records = panel.records(self.layout.roles, self.layout.step)
            if self.stored.buckets < self.buckets:
                records = _where(records, bucket_of(records["key"], self.buckets) == bucket)
            parts.append(records)
            for key, own in zip(panel.keys.tolist(), panel.names, strict=True):
                names.setdefault(key, own)
        return np.concatenate(parts)

    def _leading_up(self, stored: Array, newer: Array, latest: float, counts: Counter[str]) -> Array:
        """The stored rows up to each series' new origin, at the steps that `newer` has no row for."""
        step = self.layout.step
        index = KeyIndex(np.ascontiguousarray(newer["key"]))
        count = len(index.distinct)
        first = reduced(np.minimum, np.inf, index.numbers, newer["time"], count)
        labelled_times = np.where(np.isnan(newer["value"]), -np.inf, newer["time"])
        origin = np.maximum(reduced(np.maximum, -np.inf, index.numbers, labelled_times, count), first)
        if self.layout.roles.zero_gaps:
            origin = np.maximum(origin, latest)
        stored = _where(stored, _among(stored, index.distinct) & ~np.isnan(stored["value"]))
        owners = index.find(np.ascontiguousarray(stored["key"]))
        last = reduced(np.maximum, -np.inf, owners, stored["time"], count)
        last = np.where(np.isfinite(last), last, first)
        distance = step.count(last, first)
        # No forecast reads further back than the window.
        joins = (step.after(last, distance) == first) & (distance <= self.layout.window)

        def cells(series: Array, times: Array) -> Array:
            return np.asarray(step.count(first[series], times) * count + series)

        is_replaced = np.isin(cells(owners, stored["time"]), cells(index.numbers, newer["time"]))
        kept = joins[owners] & (stored["time"] <= origin[owners]) & ~is_replaced
        counts[CONTINUED] = len(np.unique(owners[kept]))
        counts[AFTER_A_HOLE] = int(np.count_nonzero(joins & (distance > 1)))
        counts[DETACHED] = int(np.count_nonzero(~joins))
        counts[CUT_SHORT] = int(np.count_nonzero(joins & (origin < last)))
        return _where(stored, kept)

    def _with_future(self, records: Array, future: Array, left_out: I64) -> Array:
        """Its rows take the place of any that follow a series' last label. Its earlier ones are not needed."""
        future = _where(future, ~_among(future, left_out))
        index = KeyIndex(np.concatenate([future["key"], records["key"]]))
        theirs, own = np.split(index.numbers, [len(future)])
        labelled_times = np.where(np.isnan(records["value"]), -np.inf, records["time"])
        last = reduced(np.maximum, -np.inf, own, labelled_times, len(index.distinct))
        if self.newer and self.layout.roles.zero_gaps:
            last = np.where(np.isfinite(last), self.newer.latest, last)
        is_replaced = (own <= theirs.max(initial=-1)) & (records["time"] > last[own])
        future = future.take(np.flatnonzero(future["time"] > last[theirs]))
        future["value"] = np.nan
        return np.concatenate([_where(records, ~is_replaced), future])

    def joined(self, bucket: int) -> Joined:
        layout = self.layout
        if self.stored and not self.newer and not self.future:
            return self._counted(Joined(list(self.stored.panels(bucket))))
        joined = Joined([])
        names = self.newer.names(bucket) if self.newer else {}
        records = self._stored_records(bucket, names)
        left_out = np.empty(0, np.int64)
        if self.newer:
            newer = self.newer.records(bucket)
            left_out = np.setdiff1d(records["key"], newer["key"])
            joined.counts[LEFT_OUT] = len(left_out)
            records = self._leading_up(records, newer, self.newer.latest, joined.counts)
            records = np.concatenate([records, newer])
        if self.future:
            names = self.future.names(bucket) | names
            records = self._with_future(records, self.future.records(bucket), left_out)
        until = self.newer.latest if self.newer else None
        joined.panels = list(arrange(records, names, layout.roles, layout.step, until))
        if self.newer:
            for panel in joined.panels:
                joined.census.add(Census.of(panel, layout.step))
        return self._counted(joined)

    def _counted(self, joined: Joined) -> Joined:
        joined.counts[WITHOUT_HISTORY] = sum(int(np.count_nonzero(panel.lengths == 0)) for panel in joined.panels)
        return joined


def joining_notes(counts: Counter[str]) -> Iterator[str]:
    for event in (CONTINUED, AFTER_A_HOLE, DETACHED, CUT_SHORT, LEFT_OUT, WITHOUT_HISTORY):
        if counts[event]:
            yield f"{event}: {counts[event]:,} series."
