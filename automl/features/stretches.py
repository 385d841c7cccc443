"""A text or sparse column in stretches of rows with their labels, in file order or shuffled."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cache.dataset import CachedPage
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.folds.rows import RunData
from snugfit.automl.folds.splits import NEVER
from snugfit.automl.recipes.text import STRETCH, TextScores
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import F32, U8, Array
from snugfit.trainers.online import WHOLE, Sparse

Stretch = tuple[CachedPage, slice]
MOST_KEPT_BYTES = 1024 * MIB  # on disk; input that gives more is passed over too few times to gain


class Lessons(NamedTuple):
    """What some rows may teach, with rows first in each array."""

    target: F32
    weight: F32  # 0 in a holdout, which teaches no model
    blind: U8  # the model that does not learn from each row
    informs: Array  # [rows, circles]

    @staticmethod
    def join(parts: Sequence["Lessons"]) -> "Lessons":
        return Lessons._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array | slice) -> "Lessons":
        return Lessons._make(np.array(part[rows], order="C") for part in self)


Batch = tuple[Sparse, Lessons]


def _page_lessons(run: RunData, start: int) -> Lessons:
    page = next(page for page in run.dataset.pages if page.start == start)
    target, weight = run.labels(page)
    fold, inner = run.folds(page)
    informs = np.column_stack([run.splits.informs(fold, circle) for circle in run.splits.circles])
    if run.splits.folds > 1:
        return Lessons(target, weight, fold % np.uint8(WHOLE), informs)
    trains = fold == NEVER
    blind = np.where(trains, inner % np.uint8(WHOLE), np.uint8(WHOLE))
    return Lessons(target, np.where(trains, weight, np.float32(0)), blind, informs)


class Stretches:
    """Makes tokens anew at each reading, since those of a text are many times its size."""

    size = STRETCH
    mixed = 32  # stretches whose rows are shuffled together

    def __init__(self, run: RunData, recipe: TextScores) -> None:
        self.recipe = recipe
        self._page_lessons = functools.lru_cache(4)(functools.partial(_page_lessons, run))

    def _lessons(self, stretch: Stretch) -> Lessons:
        page, span = stretch
        return self._page_lessons(page.start).take(span)

    def read(self, stretch: Stretch) -> Batch:
        return self.recipe.rows(*stretch), self._lessons(stretch)

    def of_page(self, page: CachedPage) -> Iterator[Batch]:
        return (self.read((page, span)) for span in self.recipe.spans(page))

    def shuffled(self, stretches: list[Stretch], rng: np.random.Generator) -> Iterator[Callable[[], Batch]]:
        """One pass. What each batch still needs can be done on any thread."""
        for chosen in np.array_split(rng.permutation(len(stretches)), len(stretches) // self.mixed + 1):
            yield from self._mixed([stretches[i] for i in sorted(chosen, key=lambda i: stretches[i][0].start)], rng)

    def _mixed(self, parts: list[Stretch], rng: np.random.Generator) -> Iterator[Callable[[], Batch]]:
        strings = Strings.join([page.text(self.recipe.text, span) for page, span in parts])
        lessons = Lessons.join([self._lessons(part) for part in parts])

        def batch(own: Strings, taught: Lessons) -> Batch:
            return self.recipe.weigh(own), taught

        for picks in np.array_split(rng.permutation(strings.rows), min(len(parts), strings.rows)):
            yield functools.partial(batch, strings.take(picks), lessons.take(picks))


class ParsedStretches(Stretches):
    """Keeps what it has parsed in a file: parsing numbers takes far longer than learning from them."""

    size = 4 * STRETCH  # parsed rows are so quick to work on that shorter stretches wait for Python
    mixed = 16

    def __init__(self, run: RunData, recipe: TextScores, file: BufferedIOBase) -> None:
        super().__init__(run, recipe)
        self._file = file
        self._lock = threading.Lock()
        self._kept: dict[int, tuple[int, int]] = {}  # by first row: the place in the file, and the count of entries
        self._kept_bytes = 0
        self._target_shape = run.task.objective.target_shape
        self._circles = len(run.splits.circles)

    def read(self, stretch: Stretch) -> Batch:
        page, span = stretch
        first_row = page.start + span.start
        if first_row in self._kept:
            return self._read_kept(*self._kept[first_row], rows=span.stop - span.start)
        return super().read(stretch)

    def keep(self, stretch: Stretch) -> None:
        if self._kept_bytes >= MOST_KEPT_BYTES:
            return
        page, span = stretch
        rows, lessons = super().read(stretch)
        content = b"".join(array.data for array in (*rows, *lessons))
        with self._lock:
            self._file.seek(self._kept_bytes)
            self._file.write(content)
            self._kept[page.start + span.start] = self._kept_bytes, len(rows.features)
            self._kept_bytes += len(content)

    def _read_kept(self, place: int, entries: int, rows: int) -> Batch:
        sparse = Sparse(np.empty(rows + 1, np.int32), np.empty(entries, np.int32), np.empty(entries, np.float32))
        lessons = Lessons(
            target=np.empty((rows, *self._target_shape), np.float32),
            weight=np.empty(rows, np.float32),
            blind=np.empty(rows, np.uint8),
            informs=np.empty((rows, self._circles), bool),
        )
        with self._lock:
            self._file.seek(place)
            for array in (*sparse, *lessons):
                self._file.readinto(array.data)
        return sparse, lessons

    def read_all(self, stretches: list[Stretch]) -> Batch:
        rows, lessons = zip(*map(self.read, stretches), strict=True)
        return Sparse.join(rows), Lessons.join(lessons)

    def of_page(self, page: CachedPage) -> Iterator[Batch]:
        return (self.read((page, span)) for span in page.text_spans(self.recipe.text, self.size))

    def _mixed(self, parts: list[Stretch], rng: np.random.Generator) -> Iterator[Callable[[], Batch]]:
        rows, lessons = self.read_all(parts)

        def batch(picks: Array) -> Batch:
            return rows.take(picks), lessons.take(picks)

        for picks in np.array_split(rng.permutation(len(lessons.weight)), len(parts)):
            yield functools.partial(batch, picks)
