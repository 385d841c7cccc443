"""Where a run's derived features go: their recipes, and the codes that they give its rows."""

from collections.abc import Callable

import numpy as np

from snugfit.automl.data.cache.dataset import CachedPage
from snugfit.automl.data.cells.binning import Bins
from snugfit.automl.data.cells.dates import PARTS
from snugfit.automl.data.columns.encoder import CALENDAR
from snugfit.automl.folds.order import order_features
from snugfit.automl.folds.row_matrix import RowMatrix
from snugfit.automl.folds.rows import UNSEEN, DerivedIndex, RunData
from snugfit.automl.recipes.levels import Levels, times_of
from snugfit.automl.recipes.recipe import Recipe
from snugfit.automl.storage import checked_header, checksum, write_archive
from snugfit.trainers.base.arrays import I32, Array, Arrays, indices
from snugfit.trainers.base.threads import in_order

Coder = Callable[[CachedPage], Array]  # gives a page's codes


def rising_features(run: RunData) -> I32:
    """The time of ordered data, and its year. No new row has a value of theirs that training saw."""
    if not run.splits.ordered:
        return indices([])
    features = order_features(run.dataset.schema)
    parts = run.dataset.schema.encoder.features.part[features]
    return indices(features[(parts < CALENDAR) | (parts == CALENDAR + PARTS.index("year"))])


class Catalogue:
    """Collects a run's recipes, each in a file of its own, and the codes that they give its rows."""

    def __init__(self, run: RunData) -> None:
        self.run = run
        run.work.forget_derived()
        self._codes = RowMatrix(run.work.derived_codes, np.uint8, run.dataset.manifest.rows).create()
        self._written = 0  # columns of that file
        self._entries: list[dict[str, int | str]] = []
        self._slots: list[Array] = []
        self._bins: list[Bins] = []
        self._departures = np.zeros((run.splits.folds + 1, 2))
        self._pairs = indices([])
        self._categories: list[int] = []
        run.levels().create()

    @property
    def _width(self) -> int:
        return sum(len(bins.counts) for bins in self._bins)

    def _write(self, coder: Coder, width: int, threads: int) -> Array:
        pages = self.run.dataset.pages
        for page, codes in zip(pages, in_order(coder, pages, threads), strict=True):
            self._codes.write(self._written, page.start, codes)
        self._written += width
        return np.arange(self._written - width, self._written)

    def _add(self, recipe: Recipe, slots: Array) -> None:
        write_archive(self.run.work.recipe(len(self._entries)), {}, [("recipe", recipe.stored())])
        self._entries.append({"kind": type(recipe).__name__, "first": self._width, "width": slots.shape[1]})
        self._slots.append(slots)
        self._bins.append(recipe.bins)

    def _no_slots(self, recipe: Recipe) -> Array:
        return np.full((self.run.splits.folds + 1, len(recipe.bins.counts)), UNSEEN)

    def add(self, recipe: Recipe, chosen: Array, coder: Coder, threads: int = 1, categories: int = 0) -> None:
        """A recipe whose codes are the same in every split.

        `chosen` is [circles, columns]. That many of the last columns are `categories`, and the others numbers.
        """
        slots = self._no_slots(recipe)
        end = self._width + slots.shape[1]
        self._categories += range(end - categories, end)
        written = self._write(coder, slots.shape[1], threads)
        for circle, own in zip(self.run.splits.circles, chosen, strict=True):
            slots[circle] = np.where(own, written, UNSEEN)
        self._add(recipe, slots)

    def add_pairs(self, recipe: Recipe, threads: int) -> None:
        width = len(recipe.bins.counts)
        self._pairs = indices([*self._pairs, *range(self._width, self._width + width)])
        self.add(recipe, np.ones((len(self.run.splits.circles), width), bool), recipe.codes, threads)

    def add_by_split(self, recipe: Recipe, splits: list[int], coder_of: Callable[[int], Coder]) -> None:
        slots = self._no_slots(recipe)
        for split in splits:
            slots[split] = self._write(coder_of(split), slots.shape[1], threads=1)
        self._add(recipe, slots)

    def add_levels(self, split: int, levels: Levels, spread: float, usual_times: tuple[float, float]) -> None:
        """A training row whose time is missing or far off has no level, and is given no departure to learn from."""
        run = self.run
        for page in run.dataset.pages:
            times = times_of(page, levels.time)
            is_dated = (times >= usual_times[0]) & (times <= usual_times[1])
            is_stray = run.splits.trains(run.folds(page)[0], split) & ~is_dated
            run.levels().write(split, page.start, np.where(is_stray, run.labels(page)[0], levels(page))[None])
        write_archive(self.run.work.levels(split), {}, [("levels", levels.stored())])
        self._departures[split] = levels.scale, spread

    def close(self) -> DerivedIndex:
        arrays: Arrays = {"departures": self._departures, "times": rising_features(self.run), "pairs": self._pairs}
        if self._bins:
            arrays["categories"] = indices(self._categories)
            arrays["slots"] = np.hstack(self._slots).astype(np.int32)
            arrays["counts"] = np.concatenate([bins.counts for bins in self._bins])
            arrays["centres"] = np.concatenate([bins.centres for bins in self._bins])
        header = {"recipes": self._entries, "checksum": _checksum(self.run)}
        write_archive(self.run.work.derived_index, header, [("index", arrays)])
        return DerivedIndex(**arrays)


def _checksum(run: RunData) -> int:
    return checksum(run.work.derived_files(), run.stamp)


def derived_is_whole(run: RunData) -> bool:
    """Whether the derived features are there, undamaged, and made for these folds."""
    try:
        return bool(checked_header(run.work.derived_index)["checksum"] == _checksum(run))
    except (FileNotFoundError, ValueError, TypeError):
        return False
