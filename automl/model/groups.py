"""A model's scores for each value of a column. The rows wait on disk, so that one scorecard at a time is in memory."""

import contextlib
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.strings import EXACT, Strings
from snugfit.automl.errors import InputError
from snugfit.automl.metrics import Prediction
from snugfit.automl.tasks.task import Task
from snugfit.trainers.base.arrays import F64, Array

MOST_GROUPS = 1000
SAMPLE_CELLS = 10_000  # of a group's margins, that its interval is found from
LEAST_SAMPLE_ROWS = 500
RESAMPLES = 60  # know the interval to a tenth
LEAST_ROWS = 10  # for an interval
DEVIATIONS = 1.96  # hold 95%


class Scored(NamedTuple):
    """Rows that have a label."""

    truth: F64
    prediction: Prediction
    weights: Array

    def take(self, rows: Array) -> "Scored":
        return Scored(self.truth[rows], self.prediction.take(rows), self.weights[rows])

    @staticmethod
    def join(parts: "list[Scored]") -> "Scored":
        truths, predictions, weights = zip(*parts, strict=True)
        return Scored(np.concatenate(truths), Prediction.join(list(predictions)), np.concatenate(weights))


def json_numbers(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


class GroupScores:
    def __init__(self, task: Task, column: str, folder: Path) -> None:
        self._task = task
        self.column = column
        self._folder = folder
        self._paths: dict[str, Path] = {}
        self._rows: Counter[str] = Counter()

    def _path(self, name: str) -> Path:
        if name not in self._paths and len(self._paths) == MOST_GROUPS:
            raise InputError(f"--by {self.column!r} has more than {MOST_GROUPS:,} values. Choose a column with fewer.")
        return self._paths.setdefault(name, self._folder / f"group-{len(self._paths)}")

    def add(self, names: Strings, scored: Scored) -> None:
        keys = names.keys(EXACT)
        order = np.argsort(keys, kind="stable")
        if not len(order):
            return
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            name = names.text(int(rows[0]))
            own = scored.take(rows)
            self._rows[name] += len(rows)
            with self._path(name).open("ab") as file:
                for array in (own.truth, own.weights, *own.prediction):
                    np.save(file, np.empty(0) if array is None else array)

    def _parts(self, name: str) -> Iterator[Scored]:
        with self._paths[name].open("rb") as file:
            while file.peek(1):
                truth, weights = np.load(file), np.load(file)
                fields = [np.load(file) for _ in Prediction._fields]
                yield Scored(truth, Prediction._make(array if array.size else None for array in fields), weights)

    def _interval(self, sample: Scored, rows: int) -> float | None:
        """Half the width of the 95% interval of the task's metric, by the bootstrap."""
        if rows < LEAST_ROWS:
            return None
        rng = np.random.default_rng(0)
        sampled = len(sample.weights)
        scores = []
        for _ in range(RESAMPLES):
            card = self._task.scorecard()
            card.add(*sample.take(rng.integers(sampled, size=sampled)))
            scores.append(card.metrics()[self._task.metric])
        defined = [score for score in scores if math.isfinite(score)]
        if len(defined) < RESAMPLES / 2 or min(defined) == max(defined):  # these rows cannot tell
            return None
        return DEVIATIONS * float(np.std(defined, ddof=1)) * math.sqrt(sampled / rows)

    def _scores(self, name: str) -> dict[str, Any]:
        rows = self._rows[name]
        share = max(SAMPLE_CELLS / self._task.objective.outputs, LEAST_SAMPLE_ROWS) / rows
        rng = np.random.default_rng(0)
        card = self._task.scorecard()
        sample = []
        for part in self._parts(name):
            card.add(*part)
            sample.append(part.take(np.flatnonzero(rng.random(len(part.weights)) < share)))
        return {
            "rows": rows,
            "metrics": json_numbers(card.metrics()),
            "interval": self._interval(Scored.join(sample), rows),
        }

    def result(self) -> dict[str, dict[str, Any]]:
        """By value, the commonest first."""
        return {name: self._scores(name) for name, _ in self._rows.most_common()}


@contextlib.contextmanager
def group_scores(task: Task, column: str | None, scratch: Path | None = None) -> Iterator[GroupScores | None]:
    if column is None:
        yield None
        return
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        yield GroupScores(task, column, Path(folder))
