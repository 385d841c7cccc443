"""A prediction with what else was asked for: an interval, contributions, reasons, or another threshold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.columns.encoder import Encoded
from snugfit.automl.data.columns.page import EncodedPage
from snugfit.automl.data.sources.source import text_of
from snugfit.automl.errors import InputError
from snugfit.automl.metrics import Prediction
from snugfit.automl.model.contributions import Contributions, Contributor
from snugfit.automl.model.ensemble import Ensemble
from snugfit.automl.model.model import Model, in_row_order
from snugfit.automl.model.reading import Batch
from snugfit.automl.tasks.abilities import explained_unit, has_one_amount, with_threshold
from snugfit.trainers.base.arrays import Array, Arrays, F32x2

MOST_REASONS = 100
LONGEST_VALUE = 40  # letters of a cell that a reason quotes
REASON_CELLS = 10  # a reason takes as much memory as so many numbers


@dataclass(frozen=True)
class Asked:
    interval: float | None = None
    contributions: bool = False
    reasons: int | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.interval is not None and not 0 < self.interval < 1:
            raise InputError(f"--interval is a share between 0 and 1, such as 0.9, and not {self.interval:g}.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is a probability from 0 to 1, and not {self.threshold:g}.")
        if self.reasons is not None and not 1 <= self.reasons <= MOST_REASONS:
            raise InputError(f"--reasons is a count from 1 to {MOST_REASONS}, and not {self.reasons}.")

    @property
    def explains(self) -> bool:
        return self.contributions or self.reasons is not None


PREDICTION_ALONE = Asked()


class Answer(NamedTuple):
    prediction: Prediction
    more: Arrays  # by the name of the column: numbers, or objects that are texts


def ensembles_of(model: Model) -> list[Ensemble]:
    return [model.ensemble, model.known.ensemble] if model.known else [model.ensemble]


def contributors_of(model: Model) -> list[Contributor]:
    return [Contributor(ensemble, model.encoder) for ensemble in ensembles_of(model)]


def deciding_at(model: Model, threshold: float | None) -> Model:
    if threshold is None:
        return model

    def changed(ensemble: Ensemble) -> Ensemble:
        return replace(ensemble, task=with_threshold(ensemble.task, threshold))

    known = replace(model.known, ensemble=changed(model.known.ensemble)) if model.known else None
    return replace(model, ensemble=changed(model.ensemble), known=known)


def _check_interval(ensemble: Ensemble, level: float) -> None:
    if ensemble.task.facts.get("quantiles"):
        raise InputError("This model was trained with --quantiles: leave out --interval, and use its q_ columns.")
    if not has_one_amount(ensemble.task):
        raise InputError(f"--interval is for a regression with one label, and this is a {ensemble.task.name} model.")
    if ensemble.background is None:
        raise InputError("This model is from an earlier snugfit, and lacks what --interval needs. Train it again.")
    if ensemble.intervals is None:
        raise InputError(
            "--interval comes from the errors on validation rows, and this run had no validation. "
            "Train again without --validation 0."
        )
    if level > ensemble.intervals.highest_level:
        highest = np.floor(1e4 * ensemble.intervals.highest_level) / 1e4
        raise InputError(f"Too few rows were validated for --interval {level:g}. Ask for at most {highest:g}.")


def _size(amount: float) -> str:
    return f"{amount:.0f}" if 100 <= amount < 1e15 else f"{amount:.3g}"


def _quoted(cell: str) -> str:
    cell = " ".join(cell.split())
    return cell if len(cell) <= LONGEST_VALUE else cell[: LONGEST_VALUE - 3] + "..."


class Answerer:
    """It refuses what the model cannot give when it is made, and then works on any thread."""

    def __init__(self, model: Model, asked: Asked, contributors: list[Contributor] | None = None) -> None:
        self.model = deciding_at(model, asked.threshold)
        self._asked = asked
        if asked.interval is not None:
            for ensemble in ensembles_of(model):
                _check_interval(ensemble, asked.interval)
        self._contributors = (contributors or contributors_of(model)) if asked.explains else []

        self._credited: list[str] = model.about["columns"] if asked.contributions else []
        self._reason_names = [f"reason_{number + 1}" for number in range(asked.reasons or 0)]
        self.names: list[str] = []
        if asked.interval is not None:
            self.names += ["lower", "upper"]
        if asked.contributions:
            self.names += ["base", *(f"c_{name}" for name in self._credited)]
        self.names += self._reason_names

    @property
    def quoted_columns(self) -> list[str]:
        """These must be the last of a batch's extra columns."""
        return self.model.encoder.names if self._reason_names else []

    @property
    def row_cells(self) -> int:
        """About how many numbers' worth of memory its columns take."""
        return len(self.names) + REASON_CELLS * len(self._reason_names)

    def __call__(self, batch: Batch) -> Answer:
        encoded = batch.encoded
        if not self.names:
            return Answer(self.model.predict(encoded), {})
        prediction, more, found = self.numbers(encoded)
        if self._asked.contributions:
            by_name = dict(zip(self.model.encoder.names, found.by_column, strict=True))
            more["base"] = found.base
            more |= {f"c_{name}": by_name.get(name, np.zeros(encoded.rows)) for name in self._credited}
        if self._reason_names:
            more |= self._reasons(batch, found)
        return Answer(prediction, more)

    def numbers(self, encoded: Encoded) -> tuple[Prediction, Arrays, Contributions]:
        """The predictions, any interval, and any contributions, each row's from the ensemble that answers for it."""
        columns = len(self.model.encoder.names) if self._asked.explains else 0
        found = Contributions(np.empty(encoded.rows), np.empty((columns, encoded.rows)))
        ends = np.empty((2, encoded.rows))
        parts = []
        shares = self.model.shares_of(encoded)
        for ensemble, rows in shares:
            own = encoded.take(rows)
            page = EncodedPage(self.model.encoder, own)
            margins = ensemble.margins(page)
            parts.append(ensemble.task.predict(margins))
            if self._asked.interval is not None:
                ends[:, rows] = _interval(ensemble, page, margins, self._asked.interval)
            if self._asked.explains:
                contributor = self._contributors[0 if ensemble is self.model.ensemble else 1]
                found.base[rows], found.by_column[:, rows] = contributor(own, margins)
        prediction = in_row_order(parts, shares)
        return prediction, {} if self._asked.interval is None else {"lower": ends[0], "upper": ends[1]}, found

    def _reasons(self, batch: Batch, found: Contributions) -> Arrays:
        """The largest contributions first, of either sign. A cell stays empty where no other column has any."""
        names = self.model.encoder.names
        places = batch.extra[len(batch.extra) - len(names) :].tolist()
        unit = explained_unit(self.model.target, self.model.label.name)
        reasons = np.full((len(self._reason_names), batch.encoded.rows), "", object)
        ranked = np.argsort(-np.abs(found.by_column), axis=0, kind="stable")[: len(reasons)]
        for column in np.unique(ranked).tolist():
            ranks, rows = np.nonzero((ranked == column) & (found.by_column[column] != 0))
            cells = text_of(batch.block, places[column]).texts(rows.tolist())
            amounts = found.by_column[column, rows].tolist()
            reasons[ranks, rows] = [
                f"{names[column]} = {_quoted(cell) or '(empty)'} "
                f"{'raises' if amount > 0 else 'lowers'} {unit} by {_size(abs(amount))}"
                for cell, amount in zip(cells, amounts, strict=True)
            ]
        return dict(zip(self._reason_names, reasons, strict=True))


def _interval(ensemble: Ensemble, page: EncodedPage, margins: F32x2, level: float) -> list[Array]:
    assert ensemble.intervals
    half_widths = ensemble.intervals.half_widths(page, margins[0], level)
    return [ensemble.task.predict(end).value for end in (margins - half_widths, margins + half_widths)]


def explain_row(model: Model, batch: Batch) -> dict[str, Any]:
    """For a batch of one row, whose extra columns are the model's own."""
    prediction, more = Answerer(model, Asked(contributions=True))(batch)
    contributions: list[dict[str, Any]] = [
        {"column": name, "value": text_of(batch.block, place).text(0), "contribution": float(more[f"c_{name}"][0])}
        for name, place in zip(model.encoder.names, batch.extra.tolist(), strict=True)
    ]
    contributions.sort(key=lambda entry: -abs(entry["contribution"]))
    value = prediction.value.tolist()[0]
    return {
        "rows": 1,
        "prediction": model.target.classes[value] if model.target.classes else value,
        "probability": None if prediction.chances is None else float(prediction.chances[value, 0]),
        "explains": explained_unit(model.target, model.label.name),
        "base": float(more["base"][0]),
        "contributions": contributions,
    }
