"""Derives the columns of sparse rows: as for a text, with crosses in the linear model, and with fields."""

import math
from io import BufferedIOBase

import numpy as np

from snugfit.automl.data.cells.binning import Bins
from snugfit.automl.features.crossing import PairScreen
from snugfit.automl.features.fields import field_bins, find_fields
from snugfit.automl.features.stretches import ParsedStretches, Stretch
from snugfit.automl.features.text import FIT_BYTES, Scorer, TextFitter
from snugfit.automl.folds.rows import RunData
from snugfit.automl.recipes.crosses import Crosses
from snugfit.automl.recipes.tokens import PAIRS
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import Array, I32x2, indices
from snugfit.trainers.base.threads import for_each, in_order
from snugfit.trainers.losses import derivatives
from snugfit.trainers.online import MODELS, Sparse

FIELD_BYTES = 3 * MIB  # that fields are found on; with more, finding them would pass the fit's bytes
SCREEN_BYTES = 20 * MIB
PAIRS_A_BYTE = 1.0  # that the screen may visit, for each byte of the budget
FIRST_LOOK_PAIRS = 1e8  # about half a second; a screen that has found nothing by then stops, once it has also seen
FIRST_LOOK_SHARE = 0.25  # this share of the rows


class SparseFitter(TextFitter):
    """`file` is scratch space, and must stay open while the fitter is in use."""

    reader: ParsedStretches
    stretch_bytes = ParsedStretches.size

    def __init__(
        self, run: RunData, text: int, most_bytes: float, threads: int, room: int, file: BufferedIOBase
    ) -> None:
        self._room = room
        self._file = file
        super().__init__(run, text, PAIRS, most_bytes, threads)
        self._add_fields()

    def _open(self) -> ParsedStretches:
        reader = ParsedStretches(self.run, self.recipe, self._file)
        in_file_order = sorted(self.stretches, key=lambda stretch: stretch[0].start)
        for_each(reader.keep, in_file_order, self.threads)
        return reader

    @property
    def _usual_value(self) -> float:
        """The vocabulary scales each entry so, to give rows of about unit length."""
        return 1 / math.sqrt(self.shares.sum())

    def _fit_scorers(self) -> list[Scorer]:
        """Each circle that finds crosses gets a model of its own. The others share the plain one."""
        (plain,) = super()._fit_scorers()
        model_bytes = (MODELS + 1) * self.recipe.weights.nbytes
        if len(self.shares) < 2 or FIT_BYTES + SCREEN_BYTES + len(plain.circles) * model_bytes > self._room:
            return [plain]
        found = {circle: pairs for circle in plain.circles if len(pairs := self._screen(plain, circle))}
        if not found:
            return [plain]
        scorers = [self._learn(self._crosses(pairs), [circle]) for circle, pairs in found.items()]
        if others := [circle for circle in plain.circles if circle not in found]:
            scorers.append(plain._replace(circles=others))
        self.recipe.crosses = self._crosses(np.vstack(list(found.values())))
        self.recipe.weights = np.hstack([self._recipe_weights(scorer) for scorer in scorers])
        return scorers

    def _crosses(self, pairs: I32x2) -> Crosses:
        """A product is scaled to the size of an entry."""
        distinct = indices(np.unique(pairs, axis=0))
        return Crosses(len(self.shares), distinct, np.full(len(distinct), 1 / self._usual_value, np.float32))

    def _recipe_weights(self, scorer: Scorer) -> Array:
        """With zeros for the crosses that only other circles chose."""
        first_cross = 1 + len(self.shares)
        keys = np.array([len(self.shares), 1], np.int64)
        is_own = np.isin(self.recipe.crosses.pairs @ keys, scorer.crosses.pairs @ keys)
        weights = np.zeros((first_cross + len(is_own), self.run.task.objective.outputs), np.float32)
        weights[np.append(np.ones(first_cross, bool), is_own)] = scorer.model.weights
        return weights

    def _screen(self, plain: Scorer, circle: int) -> I32x2:
        direction = self._direction()

        def judged(stretch: Stretch) -> tuple[Sparse, Array, Array]:
            rows, lessons = self.reader.read(stretch)
            weight = np.where(lessons.informs[:, circle], lessons.weight, np.float32(0))
            _, gradient, hessian = derivatives(self.loss, plain.blind_scores(rows, lessons), lessons.target, weight)
            return rows, direction @ gradient, direction**2 @ hessian * weight

        screen = PairScreen(self.shares.astype(np.float64))
        has_looked = False
        for done, batch in enumerate(in_order(judged, self.stretches, self.threads)):
            if screen.visits > PAIRS_A_BYTE * self.most_bytes / len(plain.circles):
                break
            if not has_looked and screen.visits > FIRST_LOOK_PAIRS and done > FIRST_LOOK_SHARE * len(self.stretches):
                has_looked = True
                if not len(screen.chosen(self._usual_value)):
                    break
            screen.add(*batch)
        return screen.chosen(self._usual_value)

    def _add_fields(self) -> None:
        recipe = self.recipe
        recipe.fields = find_fields(self.reader.read_all(self._sample(FIELD_BYTES))[0], len(self.shares))
        if recipe.field_count:
            tables = zip(recipe.bins, field_bins(recipe.fields), strict=True)
            recipe.bins = Bins._make(np.concatenate([old, new]) for old, new in tables)
            self.chosen = np.hstack([self.chosen, np.ones((len(self.chosen), recipe.field_count), bool)])
