"""Makes all of a run's derived features, within a budget of work and memory.

Whatever is chosen by looking at labels is chosen once for each circle of splits, without the rows that those splits
are scored on. A fit sees only the columns that its own circle chose.
"""

import itertools
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from snugfit.automl.data.cache.dataset import CachedPage
from snugfit.automl.data.sources import libsvm
from snugfit.automl.features import pairs, standing
from snugfit.automl.features.catalogue import Catalogue
from snugfit.automl.features.embedding import EmbeddingFitter, embedded_texts
from snugfit.automl.features.levels import fit_levels, levels_plan
from snugfit.automl.features.selection import Chooser, Cross, Term, arithmetic_recipe, choosing_plan
from snugfit.automl.features.sparse import SparseFitter
from snugfit.automl.features.statistics import StatisticsFitter, statistics_plan
from snugfit.automl.features.text import FIT_BYTES, WEIGHT_BYTES, TextFitter
from snugfit.automl.folds.rows import DerivedIndex, RunData
from snugfit.automl.folds.sample import RowSample
from snugfit.automl.recipes.sentence_encoder import EncoderFiles
from snugfit.automl.recipes.tokens import CHARACTERS, PAIRS, WORDS
from snugfit.automl.sizing import most_rows
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import Array, indices
from snugfit.trainers.base.threads import in_order
from snugfit.trainers.protocol import Shape

# What one core does in a second, about.
TEXT_BYTES_A_SECOND = 5e7
CHOSEN_ROWS_A_SECOND = 25_000  # with up to CHOSEN_OUTPUTS outputs
CHOSEN_OUTPUTS = 32
WRITTEN_CELLS_A_SECOND = 3e7  # of derived columns, counting what they then cost every trial

MOST_TEXTS = 6
MOST_CHARACTER_TEXTS = 2
GLANCE_BYTES = 2e6  # of each of several texts, to see which are worth more
SCORING_SPEED = 4  # times that of fitting; every row must be scored, which no sample can shorten
CHARACTER_COST = 24  # times that of words, to score
FITTED_BYTES = {PAIRS: 4, WORDS: 1, CHARACTERS: 0.6}  # that each kind reads, for one of the budget
MOST_TEXT_THREADS = 3  # of one fit; more only wait for its one learner

LEAST_ROWS = 200  # to choose crosses and arithmetic on
MOST_CHOSEN_ROWS = 150_000
MOST_FITTED_ROWS = 1_000_000  # for statistics and levels
FITTED_PAGES = 256
LEAST_ARITHMETIC_COLUMNS = 32  # that must be affordable
BYTES_A_THREAD = 64 * MIB  # for each that chooses, beyond two
PAIRS_SHARE = 0.25  # of the affordable columns, and of the recipes' bytes
STANDINGS_SHARE = 0.25  # as many more; each also stores a mean and a spread for every group
PAIR_BIN_ROWS = 5000
TERM_BYTES = 2200  # of its bins
STATISTICS_SHARE = 0.5  # of the recipes' bytes


@dataclass(frozen=True)
class Effort:
    seconds: float  # of work on one core, by estimate, so that the result does not depend on a clock
    room: int
    threads: int
    model_bytes: int  # that the recipes may take
    limit: float  # real seconds after which nothing new is begun
    kinds: tuple[str, ...]
    text_model: EncoderFiles | None = None


class _Deriver:
    def __init__(self, run: RunData, effort: Effort) -> None:
        self.run = run
        self.effort = effort
        self.catalogue = Catalogue(run)
        self.deadline = time.monotonic() + effort.limit
        self.text_threads = max(1, min(effort.threads, effort.room // FIT_BYTES))
        self.affordable_columns = effort.seconds * WRITTEN_CELLS_A_SECOND / run.dataset.manifest.rows

    @property
    def in_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _sample(self, rows: int, most_pages: int = 64) -> RowSample:
        pages = [page for page in self.run.dataset.pages if page.start < self.run.splits.trainable]
        return RowSample.draw(pages, rows, self.run.seed, most_pages)

    def _promising_texts(self, budget: float) -> list[int]:
        texts = list(self.run.dataset.schema.encoder.texts)
        if len(texts) < 2:
            return texts

        def glance(text: int) -> float:
            fitter = TextFitter(self.run, text, WORDS, min(budget / len(texts), GLANCE_BYTES))
            return float(fitter.gains.max()) if fitter.helps.any() else 0.0

        gains = dict(zip(texts, in_order(glance, texts, self.text_threads), strict=True))
        return sorted((text for text in texts if gains[text]), key=lambda text: -gains[text])

    def _text_jobs(self, budget: float) -> list[tuple[int, int]]:
        """Each is a text, and the kind of its tokens."""
        jobs: list[tuple[int, int]] = []
        texts = self._promising_texts(budget)
        spare = SCORING_SPEED * budget
        for kind, most, cost in ((WORDS, MOST_TEXTS, 1), (CHARACTERS, MOST_CHARACTER_TEXTS, CHARACTER_COST)):
            for text in texts[:most]:
                size = cost * sum(page.store.text_bytes(text) for page in self.run.dataset.pages)
                if size <= spare:
                    jobs.append((text, kind))
                    spare -= size
        return jobs[: max(2, self.effort.model_bytes // WEIGHT_BYTES)]

    def add_sparse(self, text: int) -> None:
        size = self.effort.seconds * TEXT_BYTES_A_SECOND * FITTED_BYTES[PAIRS]
        threads = min(self.text_threads, MOST_TEXT_THREADS)
        with self.run.work.scratch() as folder, Path(folder, "rows.bin").open("w+b") as file:
            fitter = SparseFitter(self.run, text, size, threads, self.effort.room, file)
            recipe = fitter.recipe
            if fitter.chosen.any():
                self.catalogue.add(recipe, fitter.chosen, fitter.training_codes, self.text_threads, recipe.field_count)

    def add_texts(self) -> None:
        budget = self.effort.seconds * TEXT_BYTES_A_SECOND
        jobs = self._text_jobs(budget)
        threads = self.text_threads

        def fit(job: tuple[int, int]) -> TextFitter | None:
            if not self.in_time and job != jobs[0]:
                return None
            text, kind = job
            size = budget / len(jobs) * FITTED_BYTES[kind]
            return TextFitter(self.run, text, kind, size, min(threads // len(jobs), MOST_TEXT_THREADS))

        for first in range(0, len(jobs), threads):
            for fitter in list(in_order(fit, jobs[first : first + threads], threads)):
                if fitter and fitter.chosen.any():
                    self.catalogue.add(fitter.recipe, fitter.chosen, fitter.training_codes, threads)

    def add_levels(self) -> None:
        """The refit keeps the manner that was validated. If there was none, the latest rows may still show one."""
        sample = self._sample(min(most_rows(levels_plan, self.effort.room), MOST_FITTED_ROWS), FITTED_PAGES)
        choices = None
        for split in range(1 if self.run.splits.external else 2):
            if fitted := fit_levels(self.run, sample, split, choices):
                self.catalogue.add_levels(split, fitted.levels, fitted.spread, fitted.usual_times)
                choices = fitted.choices

    def add_chosen(self) -> None:
        run = self.run
        kinds = self.effort.kinds
        in_seconds = self.effort.seconds * CHOSEN_ROWS_A_SECOND / max(run.task.objective.outputs / CHOSEN_OUTPUTS, 1)
        in_room = most_rows(lambda rows: choosing_plan(run, rows), self.effort.room)
        rows = int(min(in_seconds, in_room, MOST_CHOSEN_ROWS))
        if min(run.splits.trainable, rows) < LEAST_ROWS:
            return
        sample = self._sample(rows)
        threads = min(self.effort.threads, 2 + self.effort.room // BYTES_A_THREAD)
        with_arithmetic = "arithmetic" in kinds and self.affordable_columns > LEAST_ARITHMETIC_COLUMNS
        terms: list[list[Term]] = []
        crosses: list[list[Cross]] = []
        for circle in run.splits.circles:

            def informs(page: CachedPage, circle: list[int] = circle) -> Array:
                return run.splits.informs(run.folds(page)[0], circle)

            chooser = Chooser(run, sample.where(informs), threads) if self.in_time else None
            terms.append(chooser.terms() if chooser and with_arithmetic else [])
            crosses.append(chooser.crosses() if chooser and "statistics" in kinds else [])
        if all_terms := list(dict.fromkeys(itertools.chain(*terms))):
            recipe = arithmetic_recipe(all_terms, sample)
            self.catalogue.add(recipe, np.array([[term in own for term in all_terms] for own in terms]), recipe.codes)
        self._add_statistics(crosses)

    def add_pairs(self) -> None:
        most = int(min(PAIRS_SHARE * self.affordable_columns, PAIRS_SHARE * self.effort.model_bytes / TERM_BYTES))
        threads = min(self.effort.threads, 1 + self.effort.room // BYTES_A_THREAD)
        if self.in_time and (terms := pairs.alike_terms(self.run, self._sample(pairs.ROWS), most)):
            self.catalogue.add_pairs(arithmetic_recipe(terms, self._sample(PAIR_BIN_ROWS)), threads)
        most_standings = int(STANDINGS_SHARE * most)
        if self.in_time and (recipe := standing.standing_recipe(self.run, self._sample(standing.ROWS), most_standings)):
            self.catalogue.add_pairs(recipe, threads)

    def _add_statistics(self, crosses: list[list[Cross]]) -> None:
        """The circles take turns, so that each has its best if the time or the room runs out."""
        run = self.run
        most = int(self.affordable_columns / (run.splits.folds + 2))
        in_turn = itertools.chain(*itertools.zip_longest(*(own[:most] for own in crosses)))
        if not (wanted := list(dict.fromkeys(filter(None, in_turn)))):
            return
        rows = min(most_rows(lambda rows: statistics_plan(run, rows), self.effort.room), MOST_FITTED_ROWS)
        fitter = StatisticsFitter(run, self._sample(rows, FITTED_PAGES))
        size = 0
        for atoms in wanted:
            if not self.in_time or size >= STATISTICS_SHARE * self.effort.model_bytes:
                return
            circles = (circle for circle, own in zip(run.splits.circles, crosses, strict=True) if atoms in own[:most])
            size += fitter.add(indices(atoms), list(itertools.chain(*circles)), self.catalogue)


def _time_is_constrained(run: RunData) -> bool:
    return run.dataset.schema.order_by in run.constraints.columns


def derive(run: RunData, effort: Effort) -> DerivedIndex:
    deriver = _Deriver(run, effort)
    if "levels" in effort.kinds and run.splits.ordered and run.task.has_levels and not _time_is_constrained(run):
        deriver.add_levels()
    if effort.text_model:
        for text in embedded_texts(run.dataset):
            EmbeddingFitter(run, effort.text_model, text).add(deriver.catalogue)
    encoder = run.dataset.schema.encoder
    if sparse := [text for text, column in encoder.texts.items() if encoder.names[column] == libsvm.PAIRS]:
        deriver.add_sparse(sparse[0])
    elif "text" in effort.kinds:
        deriver.add_texts()
    if {"statistics", "arithmetic"} & set(effort.kinds) and len(run.visible):
        deriver.add_chosen()
    if "arithmetic" in effort.kinds:
        deriver.add_pairs()
    return deriver.catalogue.close()


def derived_shapes(run: RunData, effort: Effort) -> tuple[Shape, Shape]:
    """The job that makes the features, unless an earlier command has.

    It gives the widest fit's shape, without the pairs and with them.
    """
    index = run.derived_index() if run.work.derived_index.exists() else derive(run, effort)
    widest = max(range(max(run.splits.folds, 1)), key=lambda split: len(index.chosen(split)))
    rows = run.splits.train_rows(0)
    return replace(run.shape(index.without_pairs(), widest), rows=rows), replace(run.shape(index, widest), rows=rows)
