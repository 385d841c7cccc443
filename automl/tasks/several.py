"""Tasks that predict several things for a row: several labels, or tags.

Each is a task of its own, called a part, and their outputs lie side by side. Labels and targets are [rows, parts],
with NaN where a row lacks one.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.options import TAGS
from snugfit.automl.data.sources.source import Block
from snugfit.automl.metrics import METRICS, Prediction
from snugfit.automl.tasks.classes import INDICATED_CLASSES, Binary, two_chances
from snugfit.automl.tasks.task import Column, Labelled, Spelled, Task
from snugfit.trainers.base.arrays import F32, F64, I32, Array, F32x2
from snugfit.trainers.compound import Several
from snugfit.trainers.losses import Loss, Objective

SKILL = "skill"  # the one metric that suits every part
WAITING_CELLS = 2**15  # that a card gathers before it scores them, since each part costs a call
TARGET_CELLS = 2  # a further label's targets take the room of this many margins


def _spans(widths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *itertools.accumulate(widths)])]


def _own_truth(truth: Labelled, column: int) -> tuple[Labelled, Array]:
    """Of the rows that have one part's label, and those rows."""
    rows = np.flatnonzero(~np.isnan(truth.label[:, column]))
    return Labelled(truth.label[rows, column], truth.target[rows, column], truth.weight[rows]), rows


class SeveralCard:
    """Each metric that all parts have is their mean, over the parts whose rows define it."""

    def __init__(self, task: "SeveralLabels", brief: bool) -> None:
        self.rows = 0
        self._task = task
        brief = brief and not METRICS[task.metric].ranked
        self._cards = [part.scorecard(len(task.parts), brief) for part in task.parts]
        self._waiting: list[tuple[Array, Prediction, Array]] = []

    def add(self, truth: Array, prediction: Prediction, weight: Array | None = None) -> None:
        self.rows += len(truth)
        self._waiting.append((truth, prediction, np.ones(len(truth)) if weight is None else weight))
        if sum(truth.size for truth, _, _ in self._waiting) > WAITING_CELLS:
            self._score_waiting()

    def _score_waiting(self) -> None:
        if not self._waiting:
            return
        truths, predictions, weights = zip(*self._waiting, strict=True)
        self._waiting = []
        weight = np.concatenate(weights)
        by_part = self._task.by_part(Prediction.join(list(predictions)))
        for card, own_truth, own in zip(self._cards, np.concatenate(truths).T, by_part, strict=True):
            rows = np.flatnonzero(~np.isnan(own_truth))
            card.add(own_truth[rows], own.take(rows), weight[rows])

    def by_label(self) -> dict[str, dict[str, float]]:
        self._score_waiting()
        found = {}
        for name, part, card in zip(self._task.names, self._task.parts, self._cards, strict=True):
            metrics = card.metrics()
            found[name] = metrics | {SKILL: part.skill(metrics)}
        return found

    def metrics(self) -> dict[str, float]:
        each = list(self.by_label().values())
        means = {}
        for name in each[0]:
            if all(name in own for own in each):
                defined = [own[name] for own in each if not math.isnan(own[name])]
                means[name] = sum(defined) / len(defined) if defined else math.nan
        return means


@dataclass(frozen=True)
class SeveralLabels(Task):
    """A prediction's values are [rows, parts], and its chances are those of every part's classes."""

    name = "multioutput"
    metrics = tuple(METRICS)

    names: list[str]
    parts: list[Task]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.names) == len(self.parts) or any(part.objective.needs_any_loss for part in self.parts):
            raise ValueError("its labels do not fit together")

    @functools.cached_property
    def objective(self) -> Objective:
        return Several(parts=tuple(part.objective for part in self.parts))

    @functools.cached_property
    def _outputs(self) -> list[slice]:
        return _spans([part.objective.outputs for part in self.parts])

    @functools.cached_property
    def loss(self) -> Loss:
        return super().loss

    @functools.cached_property
    def baseline(self) -> F32x2:
        return super().baseline

    @property
    def row_cells(self) -> int:
        return self.objective.outputs + TARGET_CELLS * len(self.parts)

    @property
    def tags(self) -> set[str]:
        return super().tags | {"several"}

    @property
    def description(self) -> str:
        amounts = sum(part.has_amounts for part in self.parts)
        return f"{len(self.parts):,} labels, {amounts:,} of amounts and {len(self.parts) - amounts:,} of classes"

    @property
    def facts(self) -> dict[str, Any]:
        return super().facts | {"labels": {name: part.facts for name, part in zip(self.names, self.parts, strict=True)}}

    def encode(self, labels: Array) -> F32:
        return np.column_stack([part.encode(own) for part, own in zip(self.parts, labels.T, strict=True)])

    def _joined(self, parts: list[Prediction]) -> Prediction:
        chances = [own.chances for own in parts if own.chances is not None]
        values = np.column_stack([own.value for own in parts]).astype(np.float64)
        return Prediction(values, np.vstack(chances) if chances else None)

    def by_part(self, prediction: Prediction) -> Iterator[Prediction]:
        spans = _spans([len(part.classes) for part in self.parts])
        for part, value, span in zip(self.parts, prediction.value.T, spans, strict=True):
            if part.classes and prediction.chances is not None:
                yield Prediction(value.astype(np.intp), prediction.chances[span])
            else:
                yield Prediction(value, None)

    def predict(self, margins: F32x2) -> Prediction:
        return self._joined([part.predict(margins[own]) for part, own in zip(self.parts, self._outputs, strict=True)])

    def scorecard(self, among: int = 1, brief: bool = False) -> SeveralCard:
        return SeveralCard(self, brief)

    def constant_guesses(self) -> list[Prediction]:
        guesses = [part.constant_guesses() for part in self.parts]
        return [self._joined([own[place] for own in guesses]) for place in (0, -1)]

    @property
    def tuned_fields(self) -> tuple[str, ...]:
        return ("parts",) if any(part.tuned_fields for part in self.parts) else ()

    def tuned(self, tuning: dict[str, Any]) -> "SeveralLabels":
        if not tuning:
            return self
        return replace(self, parts=[part.tuned(own) for part, own in zip(self.parts, tuning["parts"], strict=True)])

    def tuning(self, margins: F32x2, truth: Labelled) -> dict[str, Any]:
        tunings = []
        for column, (part, outputs) in enumerate(zip(self.parts, self._outputs, strict=True)):
            own, rows = _own_truth(truth, column)
            tunings.append(part.tuning(margins[outputs][:, rows], own))
        return {"parts": tunings}

    def stored_tuning(self, stored: dict[str, Any]) -> dict[str, Any]:
        if not self.tuned_fields:
            return {}
        return {"parts": [part.stored_tuning(own) for part, own in zip(self.parts, stored["parts"], strict=True)]}

    @property
    def has_amounts(self) -> bool:
        return any(part.has_amounts for part in self.parts)

    @property
    def ranks_rows(self) -> bool:
        return any(part.ranks_rows for part in self.parts)

    def centred_on(self, labels: F64, weights: Array) -> "SeveralLabels":
        parts = []
        for part, own in zip(self.parts, labels.T, strict=True):
            given = ~np.isnan(own)
            parts.append(part.centred_on(own[given], weights[given]) if given.any() else part)
        return replace(self, parts=parts)

    def _centred(self, target: F32, indicated: bool) -> Iterator[F32x2]:
        """Each part's indicators or directions, less their mean. A row that lacks the label has that mean."""
        for part, own in zip(self.parts, target.T, strict=True):
            given = ~np.isnan(own)
            points = (part.indicators if indicated else part.directions)(np.nan_to_num(own))
            mean = (points * given).sum(axis=1, keepdims=True) / max(given.sum(), 1)
            yield np.asarray((points - mean) * given, np.float32)

    def indicators(self, target: F32) -> F32x2:
        return np.vstack(list(itertools.islice(self._centred(target, True), INDICATED_CLASSES)))[:INDICATED_CLASSES]

    def directions(self, target: F32) -> F32x2:
        return np.vstack(list(self._centred(target, indicated=False)))

    def without_shift(self, departures: Array) -> None:
        for part, outputs in zip(self.parts, self._outputs, strict=True):
            part.without_shift(departures[:, outputs])

    def curvature(self, departures: Array, gradient: F32x2, hessian: F32x2, truth: Labelled) -> F32x2:
        curvatures = []
        for column, (part, own) in enumerate(zip(self.parts, self._outputs, strict=True)):
            target = truth.target[:, column]
            filled = Labelled(truth.label[:, column], np.nan_to_num(target), truth.weight * ~np.isnan(target))
            curvatures.append(part.curvature(departures[:, own], gradient[own], hessian[own], filled))
        return np.vstack(curvatures)

    def noise(self, loss: float, weight: float) -> float:
        return float(np.mean([part.noise(loss / len(self.parts), weight) for part in self.parts]))

    def shown(self, label: str, prediction: Prediction) -> tuple[str, Array]:
        """That of the first label."""
        what, values = self.parts[0].shown(self.names[0], next(self.by_part(prediction)))
        return f"{self.names[0]}: {what}" if self.parts[0].classes else what, values

    def curves(self, label: F64, prediction: Prediction) -> dict[str, list[list[float]]]:
        return {}

    def truth(self, rules: Sequence[LabelRule], block: Block, columns: I32, conventions: Conventions) -> F64:
        parts = enumerate(self.parts)
        return np.column_stack(
            [part.truth(rules[place:], block, columns[place:], conventions) for place, part in parts]
        )

    @property
    def column_names(self) -> list[str]:
        names = [f"prediction_{name}" for name in self.names]
        for name, part in zip(self.names, self.parts, strict=True):
            names += [f"p_{name}_{spelling}" for spelling in part.classes]
        return names

    def columns(self, prediction: Prediction) -> list[Column]:
        columns = [part.columns(own)[0] for part, own in zip(self.parts, self.by_part(prediction), strict=True)]
        return columns if prediction.chances is None else [*columns, prediction.chances]

    def class_values(self, rules: Sequence[LabelRule]) -> list[Any]:
        """A list for each label."""
        return [part.class_values([rule]) for part, rule in zip(self.parts, rules, strict=True)]

    def answers(self, prediction: Prediction, class_values: list[Any]) -> Array:
        """[rows, labels]"""
        if prediction.chances is None:
            return prediction.value
        each = zip(self.parts, self.by_part(prediction), class_values, strict=True)
        return np.column_stack([part.answers(own, values).astype(object) for part, own, values in each])

    def probabilities(self, prediction: Prediction) -> Any:
        """By the name of each label that holds classes."""
        if prediction.chances is None:
            return super().probabilities(prediction)
        each = zip(self.names, self.parts, self.by_part(prediction), strict=True)
        return {name: part.probabilities(own) for name, part, own in each if part.classes}


@dataclass(frozen=True)
class Multilabel(SeveralLabels):
    """Each tag is a part of two classes: 0 for a row without it, and 1 for a row with it."""

    name = "multilabel"
    label_kind = TAGS
    metrics = tuple(dict.fromkeys(["log_loss", *Binary.metrics]))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(part, Binary) for part in self.parts):
            raise ValueError("a tag has two classes")

    @property
    def description(self) -> str:
        return f"A {self.name} task of {len(self.names):,} tags"

    def encode(self, labels: Array) -> F32:
        return np.ascontiguousarray(labels, np.float32)

    @functools.cached_property
    def _thresholds(self) -> Array:
        return np.array([part.facts["threshold"] for part in self.parts])

    def predict(self, margins: F32x2) -> Prediction:
        """Like the next two, it does what the parts would, for hundreds of them at once."""
        chances = two_chances(margins)
        return Prediction(self._thresholds < chances[:, 1].T, chances.reshape(2 * len(margins), margins.shape[1]))

    def without_shift(self, departures: Array) -> None:
        return

    def curvature(self, departures: Array, gradient: F32x2, hessian: F32x2, truth: Labelled) -> F32x2:
        return hessian

    def shown(self, label: str, prediction: Prediction) -> tuple[str, Array]:
        chances = self.probabilities(prediction)
        commonest = int(np.argmax([part.objective.shares[1] for part in self.parts]))
        return f"chance of {self.names[commonest]}", chances[:, commonest]

    def truth(self, rules: Sequence[LabelRule], block: Block, columns: I32, conventions: Conventions) -> F64:
        return np.asarray(rules[0].read(block, columns[0], conventions).values.T, np.float64)

    @property
    def column_names(self) -> list[str]:
        return ["prediction", *(f"p_{name}" for name in self.names)]

    def _tag_lists(self, prediction: Prediction) -> tuple[list[list[str]], Array]:
        """The distinct ones, and each row's place among them."""
        packed = np.packbits(prediction.value > 0, axis=1)
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return [list(itertools.compress(self.names, prediction.value[row])) for row in firsts], places

    def columns(self, prediction: Prediction) -> list[Column]:
        lists, places = self._tag_lists(prediction)
        return [Spelled(places, [";".join(tags) for tags in lists]), self.probabilities(prediction).T]

    def class_values(self, rules: Sequence[LabelRule]) -> list[Any]:
        return list(self.names)

    def answers(self, prediction: Prediction, class_values: list[Any]) -> Array:
        """A list of tags for each row."""
        lists, places = self._tag_lists(prediction)
        return np.fromiter((list(lists[place]) for place in places), object, len(places))

    def probabilities(self, prediction: Prediction) -> Any:
        """[rows, tags]"""
        assert prediction.chances is not None
        return np.ascontiguousarray(prediction.chances[1::2]).T
