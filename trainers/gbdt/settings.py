"""The settings of boosting, and what follows from them for a shape of data."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from snugfit.trainers.base.arrays import F64
from snugfit.trainers.losses import LossName
from snugfit.trainers.protocol import Shape, setting
from snugfit.trainers.resident import row_capacity
from snugfit.trainers.tree.scoring import MAX_LEAVES

# Patience lasts until the rates add up to PATIENT_RATES, or less on many rows, whose curve is smooth and costly.
PATIENT_RATES = 4
PATIENT_ROW_VISITS = 3e6
PATIENCE_RANGE = (20, 300)
SCHEDULE_FALL = 0.95  # of the rate, by the last round
# A sample that follows the gradients learns as well as all rows once it has this many, and its trees are quicker.
SAMPLE_ROWS_A_LEAF = 16_384
LEAST_SAMPLE_ROWS = 1_000_000
WORTH_SAMPLING = 1.5  # times as many rows as the sample, from which it repays the draws


@dataclass(frozen=True)
class GbdtSettings:
    trees: int = setting(10_000, "The most boosting rounds.", 1, 10**6)
    leaves: int = setting(63, "The most leaves of a tree.", 2, MAX_LEAVES)
    max_depth: int = setting(255, "The deepest that a tree grows.", 1, 255)
    growth: Literal["leaf", "depth"] = setting("leaf", "Split the best leaf first, or level by level.")
    learning_rate: float = setting(0.1, "The share of each tree's step that is taken.", 1e-5, 1)
    schedule: Literal["constant", "linear", "cosine"] = setting("constant", "How the rate falls over `trees` rounds.")
    min_leaf_rows: int = setting(20, "The fewest rows in a leaf.", 1)
    l1: float = setting(0.0, "L1 penalty on leaf values.", 0)
    l2: float = setting(0.0, "L2 penalty on leaf values.", 0)
    row_share: float = setting(1.0, "The share of rows that a tree sees.", 0.001, 1)
    sampling: Literal["gradient", "uniform"] = setting("gradient", "Whether badly fitted rows are preferred.")
    column_share: float = setting(1.0, "The share of columns that a tree sees.", 0.001, 1)
    node_share: float = setting(1.0, "The share of a tree's columns that a split sees.", 0.001, 1)
    category_rows: int = setting(20, "Rows that a category needs in a leaf to be placed on its own.", 1)
    random_cuts: bool = setting(False, "Try one random threshold for each column.")
    vector_leaves: bool = setting(
        False, "One tree a round for all classes, quantiles or labels, in place of one for each."
    )
    loss: LossName = setting("squared", "The loss for regression.")
    patience: int | None = setting(None, "Rounds without a gain before it stops; by default from the rows.", 1)
    max_columns: int | None = setting(None, "Keep this many columns resident, chosen again and again by gain.", 1)
    resident_rows: int | None = setting(
        None, "Keep this many rows resident, redrawn from all; by default 16,384 a leaf, and at least a million.", 100
    )
    histograms: int | None = setting(None, "Histograms kept for subtraction; by default one for two leaves.", 2)
    model_mib: float = setting(8.0, "Stop when the trees of one fit take this much.", 0.01)

    def width(self, shape: Shape) -> int:
        return min(shape.columns, self.max_columns or shape.columns)

    def sample_rows(self, shape: Shape) -> int:
        """Those that are resident at a time."""
        enough = max(SAMPLE_ROWS_A_LEAF * self.leaves, LEAST_SAMPLE_ROWS)
        if self.resident_rows is None and shape.rows > WORTH_SAMPLING * enough:
            return enough
        return row_capacity(shape, self.resident_rows)

    def pool_size(self) -> int:
        """Of more than half the leaves, the one with the least gain is never split."""
        return min(self.leaves // 2 + 2, self.histograms or self.leaves)

    def leaf_outputs(self, shape: Shape) -> int:
        return shape.outputs if self.vector_leaves else 1

    def trees_a_round(self, shape: Shape) -> int:
        return shape.outputs // self.leaf_outputs(shape)

    def round_bytes(self, shape: Shape) -> int:
        """The most that one round adds to the model."""
        leaf = 8 + 4 * self.leaf_outputs(shape)  # a split, and the values
        if shape.categorical.any():
            leaf += 32  # a set of codes
        return self.trees_a_round(shape) * (4 + self.leaves * leaf)

    def rounds_without_gain(self, shape: Shape) -> int:
        usual = min(PATIENT_ROW_VISITS / shape.rows, PATIENT_RATES / self.learning_rate)
        return self.patience or int(np.clip(usual, *PATIENCE_RANGE))

    def rates(self, first: int, count: int) -> F64:
        progress = np.arange(first, first + count) / self.trees
        fall = {"constant": 0 * progress, "linear": progress, "cosine": np.sin(progress * np.pi / 2) ** 2}
        return np.asarray(self.learning_rate * (1 - SCHEDULE_FALL * fall[self.schedule]), np.float64)
