"""The labels of all validation rows, which are few enough to keep in memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from snugfit.automl.folds.rows import RunData
from snugfit.automl.folds.work import WorkFolder
from snugfit.automl.storage import read_archive, write_archive
from snugfit.automl.tasks.task import Labelled
from snugfit.trainers.base.arrays import F32, F64, U8, Array, F32x2
from snugfit.trainers.base.draws import row_draws

PARTS = 6  # of a holdout, for cross-fitting
SLICES = 21
PIECE_CELLS = 2**16  # of margins that are scored at a time


class Piece(NamedTuple):
    """Some validation rows of one part."""

    part: int
    rows: Array
    margins: F32x2


class ValidRows(NamedTuple):
    """In the order of the rows."""

    label: F64
    target: F32
    weight: F32
    fold: U8
    part: U8  # choices are made on the other parts, and scored on this one
    period: U8  # the part or, for ordered rows, a stretch of time: the interval allows for how those differ
    slice: U8  # another division, into many, whose scores show how much luck there is in the rows

    @property
    def rows(self) -> int:
        return len(self.part)

    @property
    def parts(self) -> int:
        return int(self.part.max()) + 1

    def truth(self, rows: Array) -> Labelled:
        return Labelled(self.label[rows], self.target[rows], self.weight[rows])

    def pieces_of(self, margins: F32x2) -> Iterator[Piece]:
        for part in range(self.parts):
            own = np.flatnonzero(self.part == part)
            for rows in np.array_split(own, len(own) * len(margins) // PIECE_CELLS + 1):
                yield Piece(part, rows, margins.take(rows, axis=1))

    @staticmethod
    def load(work: WorkFolder) -> "ValidRows":
        return ValidRows(**read_archive(work.validation)[1]["rows"])


def parts_of_each_class(classes: Array, inner: U8) -> U8:
    """Each class is cut into equal parts by time.

    Were a part's share of a class left to chance, whatever is chosen on the other parts would lean the other way, and
    a weak model would rank the rows below chance.
    """
    order = np.lexsort((inner, classes))
    _, firsts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(firsts, counts)
    parts = np.empty(len(order), np.uint8)
    parts[order] = (ranks + 0.5) * PARTS // np.repeat(counts, counts)
    return parts


def _periods(run: RunData, fold: U8, inner: U8) -> U8:
    if run.splits.folds > 2:
        return fold
    if not run.splits.ordered:
        return inner % np.uint8(PARTS)
    times, places = np.unique(inner, return_inverse=True)
    if len(times) < PARTS:
        return (row_draws(run.seed, 0, len(inner)) * PARTS).astype(np.uint8)
    return (places * PARTS // len(times)).astype(np.uint8)


def _slices(run: RunData, inner: U8) -> U8:
    if run.splits.ordered:
        return (row_draws(run.seed, 0, len(inner)) * SLICES).astype(np.uint8)
    return inner % np.uint8(SLICES)


def write_valid_rows(run: RunData) -> None:
    folds = run.splits.folds
    by_page = []
    for page in run.dataset.pages:
        fold, inner = run.folds(page)
        chosen = fold < folds
        if chosen.any():
            by_page.append([column[chosen] for column in (page.target(), *run.labels(page), fold, inner)])
    arrays = {}
    if by_page:
        label, target, weight, fold, inner = map(np.concatenate, zip(*by_page, strict=True))
        period = _periods(run, fold, inner)
        part = period
        if run.splits.ordered and run.dataset.manifest.class_counts:
            part = parts_of_each_class(label, inner)
        arrays = ValidRows(label, target, weight, fold, part, period, _slices(run, inner))._asdict()
    write_archive(run.work.validation, {}, [("rows", arrays)])
