"""Fits a linear model on a text or sparse column, whose scores are features for the other trainers.

A training row gets the score of a model that did not see it. Rows stream past in shuffled stretches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cache.dataset import CachedPage
from snugfit.automl.data.cells.binning import Bins, fit_bins
from snugfit.automl.features.stretches import Batch, Lessons, Stretch, Stretches
from snugfit.automl.folds.rows import RunData
from snugfit.automl.recipes.crosses import Crosses
from snugfit.automl.recipes.text import STRETCH, TextScores
from snugfit.automl.recipes.tokens import BUCKETS, CHARACTERS, PAIRS, WORDS, Vocabulary, count_rows, tokens
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import F32, Array, F32x2, indices
from snugfit.trainers.base.threads import in_order
from snugfit.trainers.losses import derivatives
from snugfit.trainers.online import MODELS, OnlineLinear, Sparse

FIT_BYTES = 36 * MIB  # of one fit, at its peak
WEIGHT_BYTES = 12 * MIB  # with the bucket tables, this keeps all lasting state under 25 MB
COUNTED_BYTES = 600 * STRETCH  # that the vocabulary and the dense entries are chosen on
JUDGED_BYTES = 100 * STRETCH  # that the bins and the gain come from
BIN_CELLS = 1_000_000
RATES = {WORDS: 2.0, CHARACTERS: 2.0, PAIRS: 0.5}
AMOUNT_RATE = 0.2  # times those: a squared loss is steeper than a logistic one
FULL_RATE_VISITS = 1e5  # past these, the rate falls with their root
MOST_EPOCHS = 5
ENOUGH_VISITS = 1_000_000
LEAST_GAIN = 2.5  # standard errors, for the scores to be used
MOST_DENSE = {WORDS: 24, CHARACTERS: 0, PAIRS: 192}  # entries that also go to the other trainers as they are
LEAST_DENSE_Z = {WORDS: 5.0, CHARACTERS: 0.0, PAIRS: 0.0}  # a word must go with the label far beyond chance
# The commonest entries are dense in any case: a number that most rows hold says nothing by being there.
COMMON_DENSE = {WORDS: 0, CHARACTERS: 0, PAIRS: 64}
DENSE_PRIOR_ROWS = 4  # keep an entry of a few rows from looking sure


class Scorer(NamedTuple):
    model: OnlineLinear
    crosses: Crosses
    circles: list[int]  # that see its scores

    def blind_scores(self, rows: Sparse, lessons: Lessons) -> F32x2:
        return self.model.blind_scores(self.crosses.extend(rows), lessons.blind)


class TextFitter:
    """Reads about `most_bytes` of the text in all, however much there is."""

    stretch_bytes = Stretches.size

    def __init__(self, run: RunData, text: int, kind: int, most_bytes: float, threads: int = 1) -> None:
        self.run = run
        self.text = text
        self.kind = kind
        self.most_bytes = most_bytes
        self.threads = threads
        self.rng = np.random.default_rng([run.seed, text, kind])
        self.loss = run.task.objective.loss()
        every = [(page, span) for page in run.dataset.pages for span in page.text_spans(text, self.stretch_bytes)]
        self.stretches = [
            every[i] for i in self.rng.permutation(len(every))[: int(most_bytes / self.stretch_bytes) + 1]
        ]
        vocabulary, self.shares = self._vocabulary()
        self.recipe = TextScores(
            text=text,
            kind=kind,
            vocabulary=vocabulary,
            crosses=Crosses.none(len(vocabulary.buckets)),
            weights=np.empty((0, 0), np.float32),
            dense=indices([]),
            fields=indices([]),
            bins=Bins.empty(0, 0),
        )
        self.reader = self._open()
        self.scorers = self._fit_scorers()
        dense_chosen = self._choose_dense()
        self.gains = self._fit_bins_and_judge()  # by circle
        self.helps = (self.gains > LEAST_GAIN) | (not run.splits.folds)
        circles = np.arange(len(self.helps))
        sees = np.column_stack([self.helps & np.isin(circles, scorer.circles) for scorer in self.scorers])
        scores_chosen = np.repeat(sees, run.task.objective.outputs, axis=1)
        self.chosen = np.hstack([scores_chosen, dense_chosen])  # [circles, columns]

    def _open(self) -> Stretches:
        return Stretches(self.run, self.recipe)

    def _sample(self, size: int) -> list[Stretch]:
        return self.stretches[: size // self.stretch_bytes]

    def _vocabulary(self) -> tuple[Vocabulary, Array]:
        """With the share of the rows that hold each entry."""
        counts = np.zeros((BUCKETS, 3), np.float32)
        rows = 0
        for page, span in self._sample(COUNTED_BYTES):
            count_rows(tokens(page.text(self.text, span), self.kind), rows, counts)
            rows += span.stop - span.start
        entry_bytes = 4 * MODELS * self.run.task.objective.outputs
        vocabulary = Vocabulary.of(counts, rows, self.kind, WEIGHT_BYTES // entry_bytes)
        return vocabulary, counts[vocabulary.buckets, 0] / rows

    def _fit_scorers(self) -> list[Scorer]:
        """Also gives the recipe their weights."""
        scorer = self._learn(self.recipe.crosses, list(range(len(self.run.splits.circles))))
        self.recipe.weights = scorer.model.weights
        return [scorer]

    def _learn(self, crosses: Crosses, circles: list[int]) -> Scorer:
        task = self.run.task
        rows = sum(span.stop - span.start for _, span in self.stretches)
        affordable = self.most_bytes / self.stretch_bytes // len(self.stretches)
        epochs = int(np.clip(min(affordable, -(-ENOUGH_VISITS // rows)), 1, MOST_EPOCHS))
        visits = epochs * rows
        rate = RATES[self.kind] * (AMOUNT_RATE if task.has_amounts else 1) * min(1, (FULL_RATE_VISITS / visits) ** 0.5)
        features = crosses.entries + len(crosses.pairs)
        model = OnlineLinear(features, self.loss, task.objective.baseline(self.loss), rate, visits)

        def prepared(make: Callable[[], Batch]) -> Batch:
            own, lessons = make()
            return crosses.extend(own), lessons

        batches = (batch for _ in range(epochs) for batch in self.reader.shuffled(self.stretches, self.rng))
        for own, lessons in in_order(prepared, batches, self.threads):
            model.learn(own, lessons.target, lessons.weight, lessons.blind)
        return Scorer(model, crosses, circles)

    def _surprise(self, target: F32, weight: F32) -> F32x2:
        """The gradients of the best constant."""
        constant = np.repeat(self.run.task.objective.baseline(self.loss)[:, None], len(target), axis=1)
        return derivatives(self.loss, constant, target, weight)[1]

    def _direction(self) -> F32:
        """Makes one number of a row's gradients."""
        return np.random.default_rng(0).standard_normal(self.run.task.objective.outputs, np.float32)

    def _choose_dense(self) -> Array:
        """Give the recipe the entries that go with the label most clearly. Returns which circles chose each."""
        circles = len(self.run.splits.circles)
        if not MOST_DENSE[self.kind]:
            return np.zeros((circles, 0), bool)
        entries = len(self.recipe.vocabulary.buckets)
        agreement, noise = np.zeros((2, circles, entries), np.float32)
        direction = self._direction()
        for rows, lessons in map(self.reader.read, self._sample(COUNTED_BYTES)):
            surprise = direction @ self._surprise(lessons.target, lessons.weight)
            for circle, informs in enumerate(lessons.informs.T):
                amounts = np.repeat(np.where(informs, surprise, np.float32(0)), np.diff(rows.starts))
                np.add.at(agreement[circle], rows.features, amounts)
                np.add.at(noise[circle], rows.features, amounts**2)
        chosen = np.zeros((circles, entries), bool)
        for circle in range(circles):
            z = np.abs(agreement[circle]) / np.sqrt(noise[circle] + DENSE_PRIOR_ROWS * np.mean(direction**2))
            z[: COMMON_DENSE[self.kind]] = np.inf
            best = np.argsort(-z, kind="stable")[: MOST_DENSE[self.kind]]
            chosen[circle, best] = z[best] >= LEAST_DENSE_Z[self.kind]
        wanted = np.flatnonzero(chosen.any(axis=0))
        if len(wanted):
            self.recipe.dense = np.full(entries, -1, np.int32)
            self.recipe.dense[wanted] = np.arange(len(wanted))
        return chosen[:, wanted]

    def _scores(self, rows: Sparse, lessons: Lessons) -> F32x2:
        return np.vstack([scorer.blind_scores(rows, lessons) for scorer in self.scorers])

    def _dense_values(self, rows: Sparse) -> F32x2:
        values = np.zeros((self.recipe.dense_count, len(rows.starts) - 1), np.float32)
        if len(values):
            columns = self.recipe.dense[rows.features]
            kept = np.flatnonzero(columns >= 0)
            values[columns[kept], rows.starts.searchsorted(kept, "right") - 1] = rows.values[kept]
        return values

    def _fit_bins_and_judge(self) -> Array:
        """Give the recipe its bins. Returns how far the scores go with the label in each circle, in standard errors."""
        stretches = self._sample(JUDGED_BYTES)
        width = self.recipe.weights.shape[1] + self.recipe.dense_count
        step = sum(span.stop - span.start for _, span in stretches) * width // BIN_CELLS + 1
        sampled = []
        scores = []
        taught = []
        for rows, lessons in map(self.reader.read, stretches):
            scores.append(self._scores(rows, lessons))
            dense = self._dense_values(rows.take(np.arange(0, len(lessons.weight), step)))
            sampled.append(np.vstack([scores[-1][:, ::step], dense], dtype=np.float64))
            taught.append(lessons)
        self.recipe.bins = fit_bins(np.hstack(sampled))[0]
        judged = Lessons.join(taught)
        gradient = self._surprise(judged.target, np.ones(len(judged.target), np.float32))
        gains = np.zeros(len(self.run.splits.circles))
        for scorer, own in zip(self.scorers, np.split(np.hstack(scores), len(self.scorers)), strict=True):
            informs = judged.informs.T[scorer.circles]
            agreement = ((own.mean(axis=1, keepdims=True) - own) * gradient).sum(axis=0) * informs
            gains[scorer.circles] = agreement.sum(axis=1) / (np.linalg.norm(agreement, axis=1) + 1e-20)
        return gains

    def training_codes(self, page: CachedPage) -> Array:
        batches = self.reader.of_page(page)
        return np.hstack([self.recipe.codes_of(rows, self._scores(rows, lessons)) for rows, lessons in batches])
