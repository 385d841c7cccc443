"""Scores a model on labelled rows, as they stream past."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from snugfit.automl.data.cells.decimals import COMMA
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.columns.tally import skipped_note
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import Progress, text_of
from snugfit.automl.errors import InputError
from snugfit.automl.model.groups import GroupScores, Scored, json_numbers
from snugfit.automl.model.model import Model
from snugfit.automl.model.reading import Batch, Reader, Table, with_mark
from snugfit.automl.tasks.task import has_label
from snugfit.automl.units import counted
from snugfit.trainers.base.arrays import F64, Array

MOST_CONFUSED = 30  # classes for which a confusion matrix is kept


class LabelColumns:
    """Where one table has the model's labels and, if at all, its weights."""

    def __init__(self, model: Model, table: Table) -> None:
        self._model = model
        self.names = [rule.name for rule in model.labels]  # must be a batch's first extra columns
        self.unknown_tag: str | None = None  # the first
        weight = model.about.get("weight")
        self.weighted = bool(weight and Columns(table.columns, table.name).get(weight) is not None)
        if weight and self.weighted:
            self.names.append(weight)

    def read(self, batch: Batch) -> tuple[Array, F64, F64]:
        """The rows that have a label, their labels, and their weights."""
        rules = [replace(rule, mark=with_mark(rule.mark, batch.mark)) for rule in self._model.labels]
        truth = self._model.target.truth(rules, batch.block, batch.extra, batch.conventions)
        if rules[0].tags and not self.unknown_tag:
            self.unknown_tag = rules[0].read(batch.block, int(batch.extra[0])).unreadable
        labelled = np.flatnonzero(has_label(truth))
        weights = np.ones(len(labelled))
        if self.weighted:
            style = np.full(1, rules[0].mark & COMMA, np.uint8)
            weights = np.nan_to_num(batch.block.numbers(batch.extra[len(rules) :][:1], style)[0, labelled])
        return labelled, truth[labelled], weights


def _score(model: Model, labels: LabelColumns, batch: Batch) -> tuple[Scored, Strings | None]:
    """With the cells of any extra column after the labels'."""
    labelled, truth, weights = labels.read(batch)
    scored = Scored(truth, model.predict(batch.encoded).take(labelled), weights)
    if len(batch.extra) == len(labels.names):
        return scored, None
    return scored, text_of(batch.block, int(batch.extra[-1])).take(labelled)


def evaluate(reader: Reader, tables: Iterable[Table], progress: Progress, groups: GroupScores | None) -> dict[str, Any]:
    model = reader.model
    card = model.target.scorecard()
    classes = model.target.classes
    weighted = False
    unknown = 0
    unknown_tag = None
    confusion = None
    if 0 < len(classes) <= MOST_CONFUSED:
        confusion = np.zeros((len(classes) + 1, len(classes)), np.int64)  # the last row is for unknown classes

    for table in tables:
        labels = LabelColumns(model, table)
        weighted |= labels.weighted
        extra = [*labels.names, groups.column] if groups else labels.names
        for (scored, group_names), size in reader.map(table, extra, functools.partial(_score, model, labels)):
            card.add(*scored)
            if classes:
                unknown += int(np.count_nonzero(scored.truth < 0))
            if confusion is not None:
                np.add.at(confusion, (scored.truth.astype(np.intp), scored.prediction.value), 1)
            if groups and group_names is not None:
                groups.add(group_names, scored)
            progress(size)
        unknown_tag = unknown_tag or labels.unknown_tag

    notes = skipped_note(reader.tally.skipped) + reader.check()
    if not card.rows:
        raise InputError(f"No row has a label in {model.label.name!r}, so there is nothing to score.")
    if unknown:
        notes.append(f"{counted(unknown, 'row')} of a class that training never saw count as wrong.")
    if unknown_tag:
        notes.append(f"Tags that training never saw are not scored; one is {unknown_tag!r}.")
    if weighted:
        notes.append(weighted_note(model))
    result: dict[str, Any] = {
        "rows": card.rows,
        "without_label": reader.tally.rows - card.rows,
        "skipped": dict(reader.tally.skipped),
        "metric": model.target.metric,
        "metrics": json_numbers(card.metrics()),
        "notes": notes,
    }
    if by_label := card.by_label():
        result["labels"] = {name: json_numbers(metrics) for name, metrics in by_label.items()}
    if confusion is not None:
        result["confusion"] = {"classes": classes, "counts": (confusion if unknown else confusion[:-1]).tolist()}
    if groups:
        result |= {"by": groups.column, "groups": groups.result()}
    return result


def weighted_note(model: Model) -> str:
    return f"Rows are weighted by {model.about['weight']!r}."
