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
PART_BYTES = 2**20  # of a group's rows, that are scored at a time
MATRICES = ("chances", "quantiles")  # of a prediction, with a column for each row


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

    def as_records(self, record: np.dtype[Any] | None) -> Array:
        """A row's numbers side by side, so that any run of rows is one write. `record` is that of earlier rows."""
        fields = {"truth": self.truth, "weights": self.weights, "value": self.prediction.value}
        for name in MATRICES:
            if (matrix := getattr(self.prediction, name)) is not None:
                fields[name] = matrix.T
        own_record = [(name, array.dtype, array.shape[1:]) for name, array in fields.items()]
        records = np.empty(len(self.weights), record or own_record)
        for name, array in fields.items():
            records[name] = array
        return records

    @staticmethod
    def of_records(records: Array) -> "Scored":
        names = records.dtype.names or ()
        matrices = (records[name].T.copy() if name in names else None for name in MATRICES)
        return Scored(
            records["truth"].copy(), Prediction(records["value"].copy(), *matrices), records["weights"].copy()
        )


def json_numbers(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


class GroupScores:
    def __init__(self, task: Task, column: str, folder: Path) -> None:
        self._task = task
        self.column = column
        self._folder = folder
        self._paths: dict[str, Path] = {}
        self._rows: Counter[str] = Counter()
        self._record: np.dtype[Any] | None = None

    def _path(self, name: str) -> Path:
        if name not in self._paths and len(self._paths) == MOST_GROUPS:
            raise InputError(f"--by {self.column!r} has more than {MOST_GROUPS:,} values. Choose a column with fewer.")
        return self._paths.setdefault(name, self._folder / f"group-{len(self._paths)}")

    def add(self, names: Strings, scored: Scored) -> None:
        keys = names.keys(EXACT)
        order = np.argsort(keys, kind="stable")
        if not len(order):
            return
        records = scored.take(order).as_records(self._record)
        self._record = records.dtype
        starts = np.flatnonzero(np.diff(keys[order])) + 1
        for first, own in zip(order[[0, *starts]].tolist(), np.split(records, starts), strict=True):
            name = names.text(first)
            self._rows[name] += len(own)
            with self._path(name).open("ab") as file:
                file.write(own.view(np.uint8).data)

    def _parts(self, name: str) -> Iterator[Scored]:
        assert self._record
        with self._paths[name].open("rb") as file:
            while len(records := np.fromfile(file, self._record, max(PART_BYTES // self._record.itemsize, 1))):
                yield Scored.of_records(records)

    def _interval(self, sample: Scored, rows: int) -> float | None:
        """Half the width of the 95% interval of the task's metric, by the bootstrap."""
        if rows < LEAST_ROWS:
            return None
        rng = np.random.default_rng(0)
        sampled = len(sample.weights)
        scores = []
        for _ in range(RESAMPLES):
            card = self._task.scorecard(brief=True)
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
