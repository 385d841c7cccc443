"""Lagged rows with their labels, encoded and written as the cache that a search reads."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cache import dataset, shard
from snugfit.automl.data.cells.binning import Bins, fit_bins, to_codes
from snugfit.automl.data.cells.decimals import POINT
from snugfit.automl.data.columns.encoder import CATEGORY, NUMBER, Encoded, Encoder, Features
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.panel.panel import Panel
from snugfit.automl.folds.splits import INNER, LATER, NEVER
from snugfit.automl.forecasting.lags import (
    Origins,
    batch_origins,
    category_name,
    earlier_category_name,
    lagged,
    logarithms,
)
from snugfit.automl.forecasting.layout import Layout
from snugfit.automl.forecasting.local import METHODS, SEASONAL_NAIVE, naive_errors
from snugfit.automl.forecasting.origins import Sampling
from snugfit.automl.storage import write_json
from snugfit.automl.tasks.forecast import row_weights
from snugfit.trainers.base.arrays import F64, I64, U8, Array, Arrays, indices
from snugfit.trainers.base.threads import in_order

VALID = 0  # the one fold
FARTHEST_LABEL = 100.0  # in training: a series that leaps further has changed its nature
FEW_SERIES = 30  # with fewer, the validation rows are parted by their origins too
LEAST_WEIGHT = 1e-12  # of the mean, so that float32 holds it
KEPT = ("label", "weight", "key", "origin", "step", "reference", "scale")  # of the validation rows


class Rows(NamedTuple):
    columns: Arrays
    label: F64
    weight: F64  # as the metric has it
    training_weight: F64
    fold: U8
    inner: U8
    key: I64
    origin: F64  # its time
    step: I64
    reference: F64
    scale: F64


class Units(NamedTuple):
    """What a stored weight of 1 stands for."""

    training: float
    scoring: float


def batches(origins: Origins, horizon: int) -> Iterator[Origins]:
    size = batch_origins(horizon)
    for start in range(0, len(origins.series), size):
        yield Origins._make(part[start : start + size] for part in origins)


@dataclass(frozen=True)
class RowMaker:
    layout: Layout
    sampling: Sampling
    metric: str
    series: int

    def _rows(self, panel: Panel, logs: F64, errors: F64, origins: Origins, validates: bool) -> Rows:
        made = lagged(panel, logs, self.layout, origins)
        starts = panel.starts[origins.series, None]
        lengths = panel.lengths[origins.series, None]
        places = origins.lengths[:, None] - 1 + origins.steps
        actual = np.where(places < lengths, panel.values.take(starts + places, mode="clip"), np.nan)
        label = (actual - made.reference) / made.scale
        scoring, training = row_weights(self.metric, made.scale, errors[starts + origins.lengths[:, None] - 1])
        fold = np.where(places < self.sampling.cuts(lengths), NEVER, LATER)
        keys = panel.keys[origins.series]
        inner = self.sampling.draws(4, keys, origins.lengths if self.series < FEW_SERIES else 0) * INNER
        times = self.layout.step.after(panel.first[origins.series], origins.lengths - 1)
        kept = np.flatnonzero(~np.isnan(label) & (scoring > 0))
        owners = kept // label.shape[1]

        def flat(values: Array) -> Array:
            return values.take(kept) if values.shape == label.shape else values.take(owners)

        return Rows(
            columns={name: flat(values) for name, values in made.columns.items()},
            label=flat(label if validates else label.clip(-FARTHEST_LABEL, FARTHEST_LABEL)),
            weight=flat(scoring),
            training_weight=flat(training),
            fold=(np.full(len(kept), VALID) if validates else flat(fold)).astype(np.uint8),
            inner=flat(inner).astype(np.uint8),
            key=flat(keys),
            origin=flat(times),
            step=flat(origins.steps),
            reference=flat(made.reference),
            scale=flat(made.scale),
        )

    def _jobs(
        self, panels: Iterator[Panel], share: float, validation: bool
    ) -> Iterator[tuple[Panel, F64, F64, Origins, bool]]:
        for panel in panels:
            shared = panel, logarithms(panel), naive_errors(panel.values, panel.starts, self.layout.seasons)
            for origins in batches(self.sampling.for_training(panel, share), self.layout.horizon):
                yield *shared, origins, False
            if validation:
                for origins in batches(self.sampling.for_validation(panel), self.layout.horizon):
                    yield *shared, origins, True

    def rows(
        self, panels: Iterator[Panel], threads: int, share: float = 1.0, validation: bool = True
    ) -> Iterator[Rows]:
        """A `share` of the training rows, and then any `validation` rows, of each panel."""
        return in_order(lambda job: self._rows(*job), self._jobs(panels, share, validation), threads)


def _category_counts(layout: Layout) -> dict[str, int]:
    """The codes in use, by each lagged column that may hold a category."""
    raw = layout.roles.encoder
    places = np.flatnonzero(raw.features.part == CATEGORY).tolist()
    namings = category_name, earlier_category_name
    return {naming(raw.names[place]): int(raw.bins.counts[place]) for place in places for naming in namings}


def lagged_encoder(sample: list[Rows], layout: Layout) -> Encoder:
    """It leaves out what never varies. The local forecasts come first, and keep their exact values."""
    categories = _category_counts(layout)
    names = []
    tables = []
    for name in sample[0].columns:
        fitted = fit_bins(np.concatenate([rows.columns[name] for rows in sample], dtype=np.float64)[None], whole=False)
        if name in METHODS or fitted.distinct[0] + (fitted.rows[0, 0] > 0) > 1:
            fitted.bins.counts[0] = categories.get(name, fitted.bins.counts[0])
            names.append(name)
            tables.append(fitted.bins)
    numbers = indices(np.arange(len(names)))
    is_category = np.array([name in categories for name in names])
    features = Features(
        number=numbers,
        column=numbers,
        part=np.where(is_category, CATEGORY, NUMBER).astype(np.uint8),
        style=np.zeros(len(names), np.uint8),
        fine=(numbers < len(METHODS)).astype(np.uint8),
        keyed=np.zeros(len(names), np.uint8),
        detail=np.zeros(len(names), np.int32),
    )
    bins = Bins._make(map(np.concatenate, zip(*tables, strict=True)))
    dictionaries = {number: np.empty(0, np.int64) for number in numbers[is_category].tolist()}
    return Encoder(names, features, bins, dictionaries, texts={}, total=len(names))


def encode(encoder: Encoder, columns: Arrays, shape: tuple[int, ...]) -> Encoded:
    """Each column is spread to `shape`, and flattened."""
    encoded = encoder.blank(int(np.prod(shape)))
    for place, name in enumerate(encoder.names):
        values = columns[name]
        if encoder.features.part[place] == CATEGORY:
            codes = np.nan_to_num(values)
        else:
            codes = to_codes(values.reshape(1, -1), encoder.bins.take(slice(place, place + 1))).reshape(values.shape)
        encoded.codes[place].reshape(shape)[:] = codes
        if encoder.features.fine[place]:
            encoded.fine[encoder.slots["fine"][place]].reshape(shape)[:] = values
    return encoded


@dataclass
class Written:
    """What is kept of the rows as they go by."""

    folds: list[Array] = field(default_factory=list)  # [fold and inner number, rows]
    valid: list[Arrays] = field(default_factory=list)
    checksum: int = 0

    def valid_rows(self) -> Arrays:
        """In the order of their margins."""
        return {name: np.concatenate([part[name] for part in self.valid]) for name in self.valid[0]}


def write_table(folder: Path, encoder: Encoder, label: LabelRule, rows: Iterator[Rows], units: Units) -> Written:

    names = encoder.names
    schema = Schema(encoder, ["number"] * len(names), [""] * len(names), label, None, None, "weight", POINT)
    written = Written()
    gaps = np.zeros(len(names), bool)
    folder.mkdir()
    schema.save(folder / dataset.SCHEMA)
    with dataset.shard_path(folder, 0).with_suffix(".bin").open("wb") as file:
        writer = shard.Writer(schema, file)
        for own in (own for own in rows if len(own.label)):
            validates = bool(own.fold[0] == VALID)
            encoded = encode(encoder, own.columns, own.label.shape)
            weight = own.weight / units.scoring if validates else own.training_weight / units.training
            sections: Arrays = {
                "codes": encoded.codes,
                "fine": encoded.fine,
                "target": own.label[None],
                "weight": np.maximum(weight[None], LEAST_WEIGHT),
            }
            writer.append(sections, [])
            gaps |= ~encoded.codes.all(axis=1)
            written.folds.append(np.stack([own.fold, own.inner]))
            if validates:
                written.valid.append(
                    {name: getattr(own, name) for name in KEPT} | {"naive": own.columns[METHODS[SEASONAL_NAIVE]]}
                )
        writer.flush()
    written.checksum = writer.checksum
    count = sum(block[0] for block in writer.blocks)
    manifest = dataset.Manifest(
        label=label.name,
        labels=[dataset.LabelSummary(label.name)],
        read=count,
        skipped={},
        blocks=[writer.blocks],
        gaps=np.flatnonzero(gaps).tolist(),
        notes=[],
        training_shards=1,
    )
    write_json(folder / dataset.MANIFEST, asdict(manifest))
    return written
