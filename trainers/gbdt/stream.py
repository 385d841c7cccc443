"""Boosting past memory: every row is scored from disk, and the resident sample follows the gradients."""

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, Array, F32x2, indices
from snugfit.trainers.base.draws import row_draws, subseed
from snugfit.trainers.base.threads import in_order
from snugfit.trainers.gbdt.joint import summed
from snugfit.trainers.gbdt.sampling import SIZE_FLOOR
from snugfit.trainers.gbdt.screening import column_gains
from snugfit.trainers.gbdt.workspace import Workspace
from snugfit.trainers.losses import derivatives, loss_gradients
from snugfit.trainers.protocol import TRAIN, LabelledPage, Labels, Rows, RowState
from snugfit.trainers.resident import Selection, safe_count
from snugfit.trainers.tree.scoring import Trees, add_trees, compact

# A sample serves until the rates add up to somewhere in this range: fewer waste the draw, and more overfit it.
LEAST_RATES_A_DRAW = 0.5
MOST_RATES_A_DRAW = 2
DRAWS_A_DOUBLING = 10  # of the rounds, since later trees change the gradients less
USE_DECAY = 0.7  # of a column's count of splits, at each draw


class Stream:
    def __init__(self, rows: Rows, valid: Selection, workspace: Workspace, scores: RowState, seed: int) -> None:
        self.rows = rows
        self.valid = valid
        self.workspace = workspace
        self.scores = scores
        self.seed = seed
        self.capacity = workspace.settings.sample_rows(workspace.shape)
        self.uses = np.zeros(rows.shape.columns)
        self.pages = [page for page in rows.pages if (page.labels().role == TRAIN).any()]
        self.draws = 0

    def rounds_a_draw(self, done: int) -> int:
        """A draw should cost less than its trees, yet come before the sample is overfitted."""
        shape = self.workspace.shape
        settings = self.workspace.settings
        ratio = shape.rows * shape.columns / (self.capacity * settings.width(shape))
        ratio /= settings.row_share * settings.trees_a_round(shape)
        wanted = max(ratio / 2, done / DRAWS_A_DOUBLING)
        rate = settings.learning_rate
        return int(np.clip(wanted, LEAST_RATES_A_DRAW / rate, MOST_RATES_A_DRAW / rate)) + 1

    def redraw(self, new_trees: Trees | None) -> None:
        """Bring all scores up to date with the trees grown since the last draw, and load a new sample."""
        self.draws += 1
        mean_size = self._rescore(new_trees) / self.rows.shape.rows + 1e-20
        train = self._draw(mean_size)
        self.workspace.load(train, self.valid, self._choose_columns(train, new_trees))

    def _sizes(self, scores: F32x2, labels: Labels) -> F32:
        gradient = derivatives(self.workspace.loss, scores, labels.target, labels.weight)[1]
        return np.asarray(np.abs(gradient, out=gradient).sum(axis=0) * (labels.role == TRAIN))

    def _rescore(self, new_trees: Trees | None) -> float:
        baseline = self.rows.shape.objective.baseline(self.workspace.loss)
        used = None if new_trees is None else compact(new_trees)

        def rescore(page: LabelledPage) -> float:
            if used is None:
                scores = np.repeat(baseline[:, None], page.rows, axis=1)
            else:
                columns, trees = used
                scores = self.scores.read(page)
                add_trees(trees, page.codes(columns), scores)
            self.scores.write(page, scores)
            return float(self._sizes(scores, page.labels()).sum())

        return sum(in_order(rescore, self.pages, self.workspace.threads))

    def _draw(self, mean_size: float) -> Selection:
        """Keep each row with a chance that grows with its gradient, and weight it back."""
        state = self.workspace.state
        share = safe_count(self.capacity) / self.rows.shape.rows

        def draw(page: LabelledPage) -> tuple[I32, Array, Array, Array]:
            scores = self.scores.read(page)
            labels = page.labels()
            kept = labels.role == TRAIN
            chance = np.ones(page.rows, np.float32)
            if self.capacity < self.rows.shape.rows:
                chance[:] = (self._sizes(scores, labels) / mean_size + SIZE_FLOOR) * (share / (1 + SIZE_FLOOR))
                kept &= row_draws(subseed(self.seed, self.draws), page.start, page.rows) < chance
            picks = indices(np.flatnonzero(kept))
            return picks, labels.target[picks], labels.weight[picks] / np.minimum(chance[picks], 1), scores[:, picks]

        chosen = []
        at = 0
        for picks, target, weight, scores in in_order(draw, self.pages, self.workspace.threads):
            count = min(len(picks), self.capacity - at)
            span = slice(at, at + count)
            self.workspace.target[span] = target[:count]
            state.weight[span] = weight[:count]
            state.scores[:, span] = scores[:, :count]
            chosen.append(picks[:count])
            at += count
        return Selection(self.pages, chosen)

    def _choose_columns(self, train: Selection, new_trees: Trees | None) -> I32:
        """The columns that recent trees leaned on, and the most promising of all the others."""
        shape = self.rows.shape
        state = self.workspace.state
        seed = subseed(self.seed, self.draws)
        width = self.workspace.settings.width(shape)
        order = np.arange(shape.columns)
        if width < shape.columns:
            loss_gradients(self.workspace.loss, state.scores, state.target, state.weight, state.gradient, state.hessian)
            own_gains = column_gains(shape, train, state.gradient, seed, self.workspace.threads)
            gains = summed(self.workspace.peers, own_gains)
            if new_trees is not None:
                self.uses = USE_DECAY * self.uses + np.bincount(new_trees.splits[:, 0], minlength=shape.columns)
                favourites = np.argsort(-self.uses, kind="stable")[: width // 2]
                gains[favourites[self.uses[favourites] > 0]] = np.inf
            order = np.argsort(-gains, kind="stable")[:width]
        return indices(np.random.default_rng(seed).permutation(order))
