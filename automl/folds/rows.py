"""A run's view of the cache: labels, folds and derived columns, as the rows that trainers read."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from snugfit.automl.data.cache.dataset import CachedPage, Dataset, open_dataset
from snugfit.automl.folds.constraints import Constraints
from snugfit.automl.folds.row_matrix import RowMatrix
from snugfit.automl.folds.sample import RowSample
from snugfit.automl.folds.splits import Splits, fold_matrix, page_stride
from snugfit.automl.folds.work import WorkFolder
from snugfit.automl.recipes.page import FeaturePage, ViewedPage
from snugfit.automl.storage import read_archive
from snugfit.automl.tasks.task import Task
from snugfit.trainers.base.arrays import F32, I32, U8, Array, F32x2, F64x2, I32x2, indices
from snugfit.trainers.base.draws import row_draws, subseed
from snugfit.trainers.protocol import TRAIN, UNUSED, VALID, LabelledPage, Labels, Shape

UNSEEN = -1  # the slot of a derived column in a split that did not choose it
CHANCE_DEVIATIONS = 6  # by which a random sample may exceed its expected size


@dataclass(frozen=True)
class DerivedIndex:
    slots: I32x2 = field(default_factory=lambda: np.empty((0, 0), np.int32))  # [splits, columns]: places in the file
    counts: I32 = field(default_factory=lambda: np.empty(0, np.int32))
    centres: F32x2 = field(default_factory=lambda: np.empty((0, 0), np.float32))
    # [splits, 2]: the scale and the spread of the targets' departures from their levels; 0 where there are none
    departures: F64x2 = field(default_factory=lambda: np.empty((0, 2)))
    times: I32 = field(default_factory=lambda: np.empty(0, np.int32))  # features that levels take the place of
    pairs: I32 = field(default_factory=lambda: np.empty(0, np.int32))  # columns that only some trials are given
    categories: I32 = field(default_factory=lambda: np.empty(0, np.int32))  # columns whose codes have no order

    def without_pairs(self) -> "DerivedIndex":
        if not len(self.pairs):
            return self
        slots = self.slots.copy()
        slots[:, self.pairs] = UNSEEN
        return replace(self, slots=slots)

    def chosen(self, split: int) -> Array:
        return np.flatnonzero(self.slots[split] != UNSEEN) if self.slots.size else np.empty(0, np.intp)

    def has_levels(self, split: int) -> bool:
        return bool(len(self.departures) and self.departures[split, 0])


@dataclass(frozen=True)
class RunData:
    """Small enough to send with every job."""

    cache: Path
    work: WorkFolder
    task: Task
    splits: Splits
    seed: int
    stamp: int  # changes with the cache and with the folds
    hidden: tuple[int, ...] = ()  # features that no trial sees
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def dataset(self) -> Dataset:
        return open_dataset(self.cache)

    @property
    def visible(self) -> I32:
        """The features that any trainer and any derived feature may read."""
        unseen = indices([*self.hidden, *self.constraints.features])
        return indices(np.delete(np.arange(self.dataset.schema.encoder.total), unseen))

    def folds(self, page: CachedPage) -> tuple[U8, U8]:
        """Each row's fold and inner number."""
        fold, inner = fold_matrix(self.work, self.dataset.manifest.rows).read(indices([0, 1]), page.start, page.rows)
        return fold, inner

    def labels(self, page: CachedPage) -> tuple[F32, F32]:
        """Targets, and weights that average 1."""
        return self.task.encode(page.target()), self._weights(page)

    def sampled_labels(self, sample: RowSample) -> tuple[F32, F32]:
        target = sample.gather(lambda page: self.task.encode(page.target()).T).T
        return np.ascontiguousarray(target), sample.gather(self._weights)

    def _weights(self, page: CachedPage) -> F32:
        return np.asarray(page.weights() / self.dataset.manifest.mean_weight, np.float32)

    def levels(self) -> RowMatrix:
        """Each row's level, in each split."""
        return RowMatrix(self.work.row_levels, np.float32, self.dataset.manifest.rows)

    def derived_index(self) -> DerivedIndex:
        return DerivedIndex(**read_archive(self.work.derived_index)[1]["index"])

    def view(self, index: DerivedIndex, split: int, monotone: bool = False) -> I32:
        """The columns that a fit sees: encoded ones, then derived ones. Only a `monotone` fit sees constrained ones."""
        encoded = self.visible
        if index.has_levels(split) and len(encoded) > len(index.times):
            encoded = np.setdiff1d(encoded, index.times)
        if monotone:
            encoded = np.union1d(encoded, indices(list(self.constraints.directions)))
        return indices(np.concatenate([encoded, self.dataset.schema.encoder.total + index.chosen(split)]))

    def shape(self, index: DerivedIndex, split: int = 0, portion: float = 1.0, monotone: bool = True) -> Shape:
        dataset = self.dataset
        encoder = dataset.schema.encoder
        view = self.view(index, split, monotone)
        added = np.zeros(len(index.counts), np.uint8)
        added[index.categories] = 1
        gaps = np.zeros(encoder.total + len(added), np.uint8)
        gaps[dataset.manifest.gaps] = 1
        objective = self.task.objective
        if index.has_levels(split):
            objective = objective.of_departures(*index.departures[split].tolist())
        directions = None
        if monotone and self.constraints.directions:
            directions = indices([self.constraints.directions.get(column, 0) for column in view.tolist()])
        return Shape(
            rows=sampled_rows(self.splits.train_rows(split), portion),
            valid_rows=self.splits.valid_rows[split] if split < self.splits.folds else 0,
            bins=np.concatenate([encoder.bins.counts, index.counts])[view],
            categorical=np.concatenate([encoder.categorical, added])[view],
            gaps=gaps[view],
            objective=objective,
            page_rows=max(page.rows for page in dataset.pages),
            directions=directions,
        )


def sampled_rows(rows: int, portion: float) -> int:
    """At most, with room for chance."""
    expected = rows * portion
    return min(rows, int(expected + CHANCE_DEVIATIONS * expected**0.5 + 10))


@dataclass
class SplitPage(ViewedPage):
    cached: CachedPage
    owner: "SplitRows"
    portion: float  # of its training rows that are used

    @property
    def start(self) -> int:
        return self.cached.start

    def levels(self) -> F32:
        return np.asarray(self.owner.run.levels().read(indices([self.owner.split]), self.start, self.rows)[0])

    def labels(self) -> Labels:
        run = self.owner.run
        split = self.owner.split
        fold = run.folds(self.cached)[0]
        trains = run.splits.trains(fold, split)
        if self.portion < 1:
            trains &= self.portion > 0 and row_draws(subseed(run.seed, 2), self.start, self.rows) < self.portion
        role = np.where(trains, np.uint8(TRAIN), np.where(fold == split, np.uint8(VALID), np.uint8(UNUSED)))
        target, weight = run.labels(self.cached)
        if self.owner.departure_scale:
            target = (target - self.levels()) / np.float32(self.owner.departure_scale)
        return Labels(target, weight, role)


@dataclass
class _DiskState:
    matrix: RowMatrix
    outputs: I32

    def read(self, page: LabelledPage) -> F32x2:
        return self.matrix.read(self.outputs, page.start, page.rows)

    def write(self, page: LabelledPage, scores: F32x2) -> None:
        self.matrix.write(0, page.start, scores)


class SplitRows:
    """The rows of one split, or a random portion of its training rows."""

    def __init__(
        self, run: RunData, split: int, index: DerivedIndex, portion: float = 1.0, monotone: bool = False
    ) -> None:
        self.run = run
        self.split = split
        self.shape = run.shape(index, split, portion, monotone)
        self.view = run.view(index, split, monotone)
        self.departure_scale = float(index.departures[split, 0]) if index.has_levels(split) else 0.0
        stored = RowMatrix(run.work.derived_codes, np.uint8, run.dataset.manifest.rows)

        def read(page: CachedPage, columns: I32) -> Array:
            return stored.read(index.slots[split, columns], page.start, page.rows)

        pages = run.dataset.pages
        drawn = slice(None, None, page_stride(run.dataset, portion))
        portions = np.zeros(len(pages))
        portions[drawn] = portion * run.dataset.manifest.rows / sum(page.rows for page in pages[drawn])
        self.pages = [
            SplitPage(FeaturePage(page, functools.partial(read, page), index.centres), self.view, page, self, own)
            for page, own in zip(pages, portions.tolist(), strict=True)
        ]

    def restored(self, margins: F32x2) -> F32x2:
        """The margins of the validation rows, from what a fit predicts for them."""
        if not self.departure_scale:
            return margins
        levels = [page.levels()[self.run.folds(page.cached)[0] == self.split] for page in self.pages]
        return np.asarray(np.concatenate(levels) + np.float32(self.departure_scale) * margins)

    @contextlib.contextmanager
    def row_state(self) -> Iterator[_DiskState]:
        with self.run.work.scratch() as folder:
            matrix = RowMatrix(Path(folder, "scores.bin"), np.float32, self.run.dataset.manifest.rows).create()
            yield _DiskState(matrix, np.arange(self.shape.outputs, dtype=np.int32))
