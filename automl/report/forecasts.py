"""The job that gathers what the report draws of a forecasting run: some series, with backtests and forecasts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.panel.buckets import bucket_of
from snugfit.automl.data.panel.panel import Panel, RowFault
from snugfit.automl.folds.out_of_fold import blended_margins
from snugfit.automl.forecasting.forecaster import Forecaster, in_amounts
from snugfit.automl.forecasting.history import DAMAGE
from snugfit.automl.forecasting.scoring import actual_values
from snugfit.automl.jobs.forecast_jobs import Work, scored
from snugfit.automl.jobs.model_jobs import Request
from snugfit.automl.metrics import Prediction
from snugfit.automl.search.run_folder import RunFolder
from snugfit.automl.storage import read_group
from snugfit.automl.tasks.forecast import RMSE
from snugfit.trainers.base.arrays import F64, Array, Arrays

HISTORY = "history"
BACKTEST = "backtest"
FORECAST = "forecast"
ACTUAL = "what came true"
# By a series' rank among those that were validated, from the largest error.
RANKS = {"The worst in validation": 0, "The second worst": 1, "The third worst": 2}
SHARES = {"Worse than most": 0.25, "A typical one": 0.5, "Better than most": 0.75}
DRAWN_HORIZONS = 6  # of history
LEAST_DRAWN_STEPS = 60


class Line(NamedTuple):
    times: Array
    values: F64
    band: Array | None = None  # [2, steps]


@dataclass
class Drawn:
    title: str
    is_dated: bool
    lines: dict[str, Line] = field(default_factory=dict)

    def add(self, name: str, times: F64, prediction: Prediction) -> None:
        quantiles = prediction.quantiles
        band = quantiles[[0, -1]] if quantiles is not None and len(quantiles) > 1 else None
        self.lines[name] = Line(times.astype("datetime64[s]") if self.is_dated else times, prediction.value, band)


@dataclass
class ForecastFindings:
    series: list[Drawn]
    evaluation: dict[str, Any] | None
    notes: list[str]

    @property
    def has_bands(self) -> bool:
        return any(line.band is not None for drawn in self.series for line in drawn.lines.values())


class _Backtest(NamedTuple):
    rows: Arrays
    departures: Prediction

    @staticmethod
    def load(folder: RunFolder, forecaster: Forecaster) -> "_Backtest | None":
        """A refit has seen the validation rows, so the trial that it stands in for answers."""
        task = forecaster.model.target
        originals = {trial.number: trial.replaces for trial in folder.trials() if trial.origin == "refit"}
        members = forecaster.model.about["members"]
        weights = {originals.get(member["trial"]) or member["trial"]: member["weight"] for member in members}
        try:
            rows = read_group(folder.work.backtest, "rows")
            count = len(rows["key"])
            return _Backtest(rows, task.predict(blended_margins(folder.work, task, weights, count, slice(0, count))))
        except (OSError, *DAMAGE):
            return None

    def chosen(self, squared: bool) -> dict[int, str]:
        """Titles, by the keys of their series."""
        index = KeyIndex(self.rows["key"])
        errors = self.rows["weight"] * np.abs(self.rows["label"] - self.departures.value) ** (2 if squared else 1)
        keys = index.distinct[np.argsort(-np.bincount(index.numbers, errors) / index.counts())].tolist()
        ranks = RANKS | {title: int(share * len(keys)) for title, share in SHARES.items()}
        titles: dict[int, str] = {}
        for title, rank in ranks.items():
            titles.setdefault(keys[min(rank, len(keys) - 1)], title)
        return titles

    def draw(self, drawn: Drawn, key: int, forecaster: Forecaster, lowest: float) -> None:
        """From the series' latest origin."""
        rows = self.rows
        own = np.flatnonzero(rows["key"] == key)
        own = own[rows["origin"][own] == rows["origin"][own].max()]
        prediction = in_amounts(self.departures.take(own), rows["reference"][own], rows["scale"][own], lowest)
        drawn.add(BACKTEST, forecaster.layout.step.after(rows["origin"][own], rows["step"][own]), prediction)


def _drawn(work: Work, panel: Panel, series: int, title: str, backtest: _Backtest | None, truth: Array | None) -> Drawn:
    layout = work.layout
    text = layout.roles.series_text(panel.names[series])
    drawn = Drawn(f"{title}: {text}" if layout.roles.series else layout.roles.label.name, layout.step.is_dated)
    length = int(panel.lengths[series])
    places = np.arange(max(length - max(DRAWN_HORIZONS * layout.horizon, LEAST_DRAWN_STEPS), 0), length)
    values = panel.values[panel.starts[series] + places]
    drawn.add(HISTORY, layout.step.after(panel.first[series : series + 1], places), Prediction(values, None))
    if backtest:
        backtest.draw(drawn, int(panel.keys[series]), work.forecaster, 0 if layout.facts.nonnegative else -np.inf)
    try:
        work.forecaster.check_future(panel, np.array([series]))
    except RowFault:
        return drawn
    [found] = work.forecaster.forecasts(panel, np.array([series]))
    if truth is not None:
        drawn.add(ACTUAL, found.times, Prediction(actual_values(found, truth, layout), None))
    drawn.add(FORECAST, found.times, found.prediction)
    return drawn


def measure_forecasts(request: Request, folder: RunFolder) -> ForecastFindings:
    """The request's paths are any later rows: what came true, or only the known columns."""
    work = Work(request, [], request.paths, labelled=None)
    future = work.joiner.future
    evaluation = scored(work) if future and future.labelled else None
    backtest = _Backtest.load(folder, work.forecaster)
    if backtest:
        titles = backtest.chosen(squared=work.forecaster.model.target.metric == RMSE)
    else:
        work.notes.append(
            "The run's work folder is gone, so there are no backtests, and the worst series is not known."
        )
        first = next(panel for bucket in range(work.joiner.buckets) for panel in work.joiner.joined(bucket).panels)
        titles = dict.fromkeys(first.keys[: len(RANKS) + len(SHARES)].tolist(), "One of them")
    series = []
    for key, title in titles.items():
        bucket = int(bucket_of(np.array([key]), work.joiner.buckets)[0])
        truth = future.records(bucket) if future and evaluation else None
        for panel in work.joiner.joined(bucket).panels:
            for place in np.flatnonzero(panel.keys == key).tolist():
                series.append(_drawn(work, panel, place, title, backtest, truth))
    if any(FORECAST not in drawn.lines for drawn in series):
        work.notes.append("A forecast is drawn only with the future of the known columns. Give that as DATA.")
    return ForecastFindings(series, evaluation, work.notes)
