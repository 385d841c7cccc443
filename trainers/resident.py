"""Brings chosen rows of the pages into memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, Array, U8x2, indices
from snugfit.trainers.base.draws import row_draws
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.plan import MIB
from snugfit.trainers.base.threads import for_each
from snugfit.trainers.protocol import TRAIN, LabelledPage, Page, Rows, Settings, Shape

READ_BYTES = MIB  # a page is read this much at a time, which stays in cache
MOST_ROWS = 2**28  # in memory; keeps boosting's packed gradient sums within 32 bits
SAFE_DEVIATIONS = 5  # by which a random count of rows all but never passes its mean
RUNG = 0.8  # what each step down a ladder leaves of a setting


def page_bytes(shape: Shape) -> int:
    """What one thread holds while it reads a page."""
    label_bytes = 8 + 24 * math.prod(shape.objective.target_shape)
    return min(READ_BYTES, shape.page_rows * shape.columns * 4) * 3 + shape.page_rows * label_bytes


def column_groups(page: Page, columns: int, cell_bytes: int = 1) -> Iterator[slice]:
    step = max(1, READ_BYTES // (page.rows * cell_bytes))
    return (slice(first, min(first + step, columns)) for first in range(0, columns, step))


@kernel
def _take(source: U8x2, picks: I32, target: U8x2, at: int) -> None:
    for column in range(len(source)):
        codes, taken = source[column], target[column]
        if picks[picks.size - 1] == picks.size - 1:  # all rows up to there: a plain copy
            for i in range(picks.size):
                taken[at + i] = codes[i]
        else:
            for i in range(picks.size):
                taken[at + i] = codes[picks[i]]


@dataclass
class Selection:
    """Some rows of each page, in order."""

    pages: Sequence[LabelledPage]
    picks: list[I32]

    def __len__(self) -> int:
        return sum(map(len, self.picks))

    def spans(self, at: int = 0) -> Iterator[tuple[LabelledPage, I32, slice]]:
        """Each page that has picks, with where they go."""
        for page, picks in zip(self.pages, self.picks, strict=True):
            if len(picks):
                yield page, picks, slice(at, at + len(picks))
                at += len(picks)

    def labels_into(self, target: F32, weight: F32) -> None:
        for page, picks, span in self.spans():
            labels = page.labels()
            target[span] = labels.target[picks]
            weight[span] = labels.weight[picks]

    def labels(self, target_shape: tuple[int, ...] = ()) -> tuple[F32, F32]:
        target = np.empty((len(self), *target_shape), np.float32)
        weight = np.empty(len(self), np.float32)
        self.labels_into(target, weight)
        return target, weight

    def codes_into(self, columns: I32, codes: U8x2, at: int = 0, threads: int = 1) -> None:
        def gather(part: tuple[LabelledPage, I32, slice]) -> None:
            page, picks, span = part
            for group in column_groups(page, len(columns)):
                _take(page.codes(columns[group]), picks, codes[group], span.start)

        for_each(gather, self.spans(at), threads)

    def values_into(self, columns: I32, values: Array) -> None:
        for page, picks, span in self.spans():
            for group in column_groups(page, len(columns), cell_bytes=4):
                values[group, span] = page.values(columns[group]).take(picks, axis=1)


def select(
    rows: Rows, role: int, low: float = 0.0, high: float = 1.0, seed: int = 0, most: int | None = None
) -> Selection:
    """The rows in a role whose draw lies from `low` to `high`."""
    picks = []
    for page in rows.pages:
        chosen = page.labels().role == role
        if high - low < 1:
            draws = row_draws(seed, page.start, page.rows)
            chosen &= (draws >= low) & (draws < high)
        picks.append(indices(np.flatnonzero(chosen)[:most]))
        if most is not None:
            most -= len(picks[-1])
    return Selection(rows.pages, picks)


def safe_count(capacity: int) -> float:
    """How many rows a random draw may expect, if it must not pass `capacity`."""
    return max(capacity - SAFE_DEVIATIONS * capacity**0.5, capacity / 2)


def window_count(rows: int, capacity: int) -> int:
    return 1 if rows <= capacity else int(np.ceil(rows / safe_count(capacity)))


def window(rows: Rows, number: int, capacity: int, seed: int) -> Selection:
    """One of the disjoint random subsets that cover the training rows. Each spans all pages: files come sorted."""
    count = window_count(rows.shape.rows, capacity)
    number %= count
    return select(rows, TRAIN, low=number / count, high=(number + 1) / count, seed=seed, most=capacity)


def row_capacity(shape: Shape, resident_rows: int | None) -> int:
    return min(shape.rows, resident_rows or shape.rows, MOST_ROWS)


def ladder(
    settings: Settings, steps: Sequence[tuple[str, int]], whole: dict[str, int], first: dict[str, int] | None = None
) -> Iterator[Settings]:
    """Lower each named setting in turn to its least value, a fifth at a time.

    `whole` is what None means, and `first` holds values that a setting drops to at once.
    """
    for name, least in steps:
        now = getattr(settings, name)
        now = whole[name] if now is None else min(now, whole.get(name, now))
        while now > least:
            now = max(least, int(min(now * RUNG, (first or {}).get(name, np.inf))))
            settings = replace(settings, **{name: now})  # type: ignore[type-var]
            yield settings
