"""The model: an encoder and an ensemble, and where subjects repeat a second ensemble for those that training saw.

model.snug is a zip of header.json and .npy arrays, the larger ones packed, in the groups `encoder`, `recipe/N`,
`levels/N`, `member/N`, `background` and `intervals`. The second ensemble's groups lie under `known/`, beside
`known/subjects`. Nothing in it is code, and all of it is checked before a kernel sees it.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.automl import disk
from snugfit.automl.data.cells.keys import KeyIndex
from snugfit.automl.data.columns.encoder import Encoded, Encoder
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.columns.page import EncodedPage
from snugfit.automl.errors import InputError
from snugfit.automl.metrics import Prediction
from snugfit.automl.model.ensemble import Ensemble, ensemble_from_stored
from snugfit.automl.storage import read_archive, typed_record, write_archive
from snugfit.automl.tasks.registry import kind_in_format_1
from snugfit.automl.tasks.task import Task
from snugfit.trainers.base.arrays import I64, Array, Arrays, F32x2, expect
from snugfit.trainers.registry import TrainerUnavailable

FORMAT = 2
MODEL_FILE = "model.snug"
KNOWN = "known/"


@dataclass
class KnownSubjects:
    feature: int
    keys: I64
    ensemble: Ensemble

    @functools.cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def among(self, page: EncodedPage) -> Array:
        return self._index.find(page.keys(self.feature)) >= 0


@dataclass
class Model:
    encoder: Encoder
    ensemble: Ensemble
    known: KnownSubjects | None
    label: LabelRule
    about: dict[str, Any]  # how it was trained, for people; `columns` and `weight` also guide reading
    more_labels: list[LabelRule] = field(default_factory=list)

    @property
    def target(self) -> Task:
        return self.ensemble.task

    @property
    def labels(self) -> list[LabelRule]:
        return [self.label, *self.more_labels]

    def margins(self, encoded: Encoded) -> F32x2:
        return self.ensemble.margins(EncodedPage(self.encoder, encoded))

    def shares_of(self, encoded: Encoded) -> list[tuple[Ensemble, Array]]:
        """Each ensemble that answers for some of these rows, with those rows."""
        if self.known is None or not encoded.rows:
            return [(self.ensemble, np.arange(encoded.rows))]
        is_known = self.known.among(EncodedPage(self.encoder, encoded))
        shares = (self.ensemble, np.flatnonzero(~is_known)), (self.known.ensemble, np.flatnonzero(is_known))
        return [(ensemble, rows) for ensemble, rows in shares if len(rows)]

    def predict(self, encoded: Encoded) -> Prediction:
        shares = self.shares_of(encoded)
        if len(shares) == 1:
            return shares[0][0].predict(EncodedPage(self.encoder, encoded))
        parts = [ensemble.predict(EncodedPage(self.encoder, encoded.take(rows))) for ensemble, rows in shares]
        return in_row_order(parts, shares)

    def column_uses(self) -> Array:
        """A rough measure for each of the encoder's columns, which costs no prediction."""
        encoder = self.encoder
        by_feature = self.ensemble.feature_uses(encoder.total)
        if self.known:
            by_feature += self.known.ensemble.feature_uses(encoder.total)
        uses = np.bincount(encoder.features.column, by_feature[encoder.features.number], len(encoder.names))
        uses = uses.astype(np.float64)
        uses[list(encoder.texts.values())] = np.inf
        return uses

    def heaviest(self, count: int) -> "Model":
        """A quicker stand-in, of the members that weigh most."""
        known = replace(self.known, ensemble=self.known.ensemble.heaviest(count)) if self.known else None
        return replace(self, ensemble=self.ensemble.heaviest(count), known=known)


def in_row_order(parts: list[Prediction], shares: list[tuple[Ensemble, Array]]) -> Prediction:
    """One prediction, from those for each of `Model.shares_of`."""
    return Prediction.join(parts).take(np.argsort(np.concatenate([rows for _, rows in shares])))


def save_model(
    path: Path, encoder: Encoder, labels: list[LabelRule], header: dict[str, Any], groups: Iterable[tuple[str, Arrays]]
) -> None:
    """`header` and `groups` hold the rest. Groups are read and written one at a time."""
    names, arrays = encoder.stored()
    label, *more_labels = map(asdict, labels)
    whole_header = {"format": FORMAT, "encoder": names, "label": label, "more_labels": more_labels, **header}
    with contextlib.suppress(disk.LeftWaiting):  # the run's folder puts it in its place later
        write_archive(path, whole_header, itertools.chain([("encoder", arrays)], groups), durable=True, packed=True)


def model_path(run: str | Path) -> Path:
    path = disk.newest(Path(run) / MODEL_FILE) if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(
            f"There is no model at {run}. Give the folder that `snugfit train` wrote, or its {MODEL_FILE}."
        )
    return path


def load_model(run: str | Path) -> Model:
    """One that predicts rows, each from its own cells."""
    model = read_model(run)
    if model.target.needs_history:
        raise InputError(
            f"{run} is a forecasting run, which predicts the next steps of series and not rows. "
            "Use `snugfit forecast`, `evaluate` or `report`, or `snugfit.forecast` in Python."
        )
    return model


def read_model(run: str | Path) -> Model:
    path = model_path(run)
    try:
        header, groups = read_archive(path)
        if header["format"] <= FORMAT:
            return _assemble(header, groups)
    except TrainerUnavailable as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is damaged, or is no snugfit model ({error}). Copy it again, or train anew."
        ) from None
    raise InputError(f"{path} has format {header['format']}, from a newer snugfit. Upgrade snugfit to use it.")


def _known_subjects(header: dict[str, Any], groups: dict[str, Arrays], encoder: Encoder) -> KnownSubjects:
    own_groups = {name.removeprefix(KNOWN): arrays for name, arrays in groups.items() if name.startswith(KNOWN)}
    feature = encoder.features.number.tolist()[encoder.features.number.tolist().index(header["feature"])]
    keys = expect(own_groups["subjects"]["keys"], np.int64, None)
    return KnownSubjects(feature, keys, ensemble_from_stored(header, own_groups, encoder))


def _assemble(header: dict[str, Any], groups: dict[str, Arrays]) -> Model:
    if header["format"] == 1:
        header["target"]["kind"] = kind_in_format_1(header["target"])
    encoder = Encoder.from_stored(header["encoder"], groups["encoder"])
    ensemble = ensemble_from_stored(header, groups, encoder)
    known = _known_subjects(header["known"], groups, encoder) if "known" in header else None
    if known and known.ensemble.task.classes != ensemble.task.classes:
        raise ValueError("its parts do not fit together")
    label, *more_labels = (typed_record(LabelRule, rule) for rule in (header["label"], *header.get("more_labels", ())))
    if math.prod(ensemble.task.objective.target_shape) != sum(len(rule.tags) or 1 for rule in (label, *more_labels)):
        raise ValueError("its labels do not fit its task")
    return Model(encoder, ensemble, known, label, dict(header["about"]), more_labels)
