"""What `explain` finds: the reasons for one row, or the columns' importances on a sample of labelled rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.columns.encoder import Encoded
from snugfit.automl.data.sources.source import Progress
from snugfit.automl.errors import InputError
from snugfit.automl.model.answers import explain_row
from snugfit.automl.model.evaluation import LabelColumns, weighted_note
from snugfit.automl.model.importance import Shuffler
from snugfit.automl.model.reading import Batch, Reader, Table
from snugfit.trainers.base.arrays import F64, Array
from snugfit.trainers.base.draws import row_draws

ROWS = 5000
COLUMNS = 200
REPEATS = 3


class _Drawn(NamedTuple):
    rows: Encoded
    truth: F64
    weights: Array
    draws: Array

    def take(self, rows: Array) -> "_Drawn":
        return _Drawn(self.rows.take(rows), self.truth[rows], self.weights[rows], self.draws[rows])


def _lowest(parts: list[_Drawn], count: int) -> _Drawn:
    encoded, *arrays = zip(*parts, strict=True)
    joined = _Drawn(Encoded.join(list(encoded)), *(np.concatenate(own) for own in arrays))
    return joined.take(np.sort(np.argsort(joined.draws, kind="stable")[:count]))


def labelled_sample(reader: Reader, tables: Iterable[Table], rows: int, progress: Progress) -> Shuffler:
    """A random sample of all the rows that count: those with the lowest draws."""
    model = reader.model
    parts: list[_Drawn] = []
    seen = 0
    highest_draw = 1.0
    for table in tables:
        labels = LabelColumns(model, table)
        for batch, size in reader.map(table, labels.names, lambda batch: batch):
            places, truth, weights = labels.read(batch)
            draws = row_draws(0, seen, batch.encoded.rows)[places]
            seen += batch.encoded.rows
            picks = np.flatnonzero((draws < highest_draw) & (weights > 0))
            parts.append(_Drawn(batch.encoded.take(places[picks]), truth[picks], weights[picks], draws[picks]))
            if sum(len(part.draws) for part in parts) > 2 * rows:
                parts = [_lowest(parts, rows)]
                highest_draw = float(parts[0].draws.max())
            progress(size)
    if not any(len(part.draws) for part in parts):
        raise InputError(f"No row has a label in {model.label.name!r}, so there is nothing to explain.")
    sample = _lowest(parts, rows)
    return Shuffler(model, sample.rows, sample.truth, sample.weights)


def _only_row(reader: Reader, tables: list[Table]) -> Batch | None:
    found = None
    for table in tables:
        for batch, _ in reader.map(table, reader.model.encoder.names, lambda batch: batch):
            if batch.encoded.rows > 1 or (batch.encoded.rows and found):
                return None
            if batch.encoded.rows:
                found = batch
    return found


def explain(
    reader: Reader, tables: list[Table], rows: int, threads: Callable[[Shuffler], int], progress: Progress
) -> dict[str, Any]:
    model = reader.model
    peeking = Reader(model, 1, reader.decimal)
    if row := _only_row(peeking, tables):
        notes = peeking.check()
        return explain_row(model, row) | {"notes": notes}
    shuffler = labelled_sample(reader, tables, rows, progress)
    notes = reader.check()
    if shuffler.weight is not None and (shuffler.weight != 1).any():
        notes.append(weighted_note(model))
    importances = shuffler.importances(COLUMNS, REPEATS, threads(shuffler))
    return {"rows": shuffler.rows.rows, "metric": model.target.metric, "importances": importances, "notes": notes}
