"""Scores margins on the validation rows. Whatever is tuned for a row is tuned on the other parts."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.folds.valid_rows import PIECE_CELLS, SLICES, Piece, ValidRows
from snugfit.automl.metrics import Prediction, Scorecard, goodness
from snugfit.automl.tasks.task import Task
from snugfit.trainers.base.arrays import U8, Array

NORMAL_95 = 1.96
STUDENT_EXCESS = 3  # over the degrees of freedom, this is about what Student's t adds to that


class Scores(NamedTuple):
    whole: float | None
    by_period: list[float]  # of those that define it
    tuning: dict[str, Any]  # on all rows


def half_width(scores: list[float]) -> float | None:
    """Of the 95% interval of a score, from its values on disjoint sets of the rows."""
    count = len(scores)
    if count < 3:
        return None
    return float((NORMAL_95 + STUDENT_EXCESS / (count - 1)) * np.std(scores, ddof=1) / count**0.5)


def _defined_scores(task: Task, cards: list[Scorecard]) -> list[float]:
    scores = (card.metrics()[task.metric] for card in cards if card.rows)
    return [score for score in scores if not math.isnan(score)]


def _add_by(division: U8, cards: list[Scorecard], valid: ValidRows, rows: Array, prediction: Prediction) -> None:
    for number, card in enumerate(cards):
        if len(own := np.flatnonzero(division[rows] == number)):
            card.add(valid.label[rows[own]], prediction.take(own), valid.weight[rows[own]])


def slice_scores(task: Task, valid: ValidRows, pieces: Iterator[Piece]) -> list[float]:
    cards = [task.scorecard(brief=True) for _ in range(SLICES)]
    for _, rows, margins in pieces:
        _add_by(valid.slice, cards, valid, rows, task.predict(margins))
    return _defined_scores(task, cards)


def cross_fitted_scores(
    task: Task, valid: ValidRows, pieces: Callable[[], Iterator[Piece]], by_part: bool = True
) -> Scores:
    tasks = [task] * valid.parts
    tuning = {}
    if task.tuned_fields:
        margins = np.empty((task.objective.outputs, valid.rows), np.float32)
        for piece in pieces():
            margins[:, piece.rows] = piece.margins
        others = [valid.part != part for part in range(valid.parts)]
        tasks = [task.tuned(task.tuning(margins[:, rows], valid.truth(rows))) for rows in others]
        tuning = task.tuning(margins, valid.truth(np.arange(valid.rows)))
    whole = task.scorecard(brief=True)
    cards = [task.scorecard(brief=True) for _ in range(int(valid.period.max()) + 1 if by_part else 0)]
    for part, rows, margins in pieces():
        prediction = tasks[part].predict(margins)
        whole.add(valid.label[rows], prediction, valid.weight[rows])
        _add_by(valid.period, cards, valid, rows, prediction)
    metrics = whole.metrics()
    tuning |= task.measured(metrics)
    score = metrics[task.metric]
    return Scores(None if math.isnan(score) else score, _defined_scores(task, cards), tuning)


def baseline_score(task: Task, valid: ValidRows) -> float | None:
    """That of the best constant answer, unless the task has a baseline of its own."""
    if task.own_baseline is not None:
        return task.own_baseline
    scores = []
    for guess in task.constant_guesses():
        card = task.scorecard(brief=True)
        for rows in np.array_split(np.arange(valid.rows), valid.rows * task.row_cells // PIECE_CELLS + 1):
            card.add(valid.label[rows], guess.take(np.zeros(len(rows), np.intp)), valid.weight[rows])
        scores.append(card.metrics()[task.metric])
    defined = [score for score in scores if not math.isnan(score)]
    return max(defined, key=lambda score: goodness(task.metric, score), default=None)
