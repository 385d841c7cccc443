"""A finished cache: the schema, shards of encoded rows, and a manifest that is written last."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.automl.data.cache.keys import reader_digest
from snugfit.automl.data.cache.shard import WEIGHTLESS, StoredBlock, sections
from snugfit.automl.data.cells.binning import MISSING
from snugfit.automl.data.columns.encoding import Observed
from snugfit.automl.data.columns.labels import LabelRule, merge_spellings
from snugfit.automl.data.columns.page import EncodedPage
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.columns.tally import MOST_NOTES, Tally, skipped_note
from snugfit.automl.data.sources.source import with_true_lines
from snugfit.automl.errors import InputError
from snugfit.automl.storage import read_archive, read_json, write_json
from snugfit.automl.units import counted
from snugfit.trainers.base.arrays import F64, I32, Array, indices

MANIFEST, SCHEMA = "manifest.json", "schema.zip"
MOST_SPELLING_NOTES = 10
_ONLY = np.zeros(1, np.int32)


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:05}"


@dataclass
class LabelSummary:
    """Of one label, or of one tag, whose classes are 0 and 1."""

    name: str
    classes: list[str] = field(default_factory=list)  # none for amounts
    class_counts: list[int] = field(default_factory=list)
    class_numbers: list[list[int]] = field(default_factory=list)  # of each shard's spellings
    class_weights: list[float] = field(default_factory=list)  # summed by class; without weights, the counts
    moments: dict[str, float] = field(default_factory=dict)  # weighted, of amounts


@dataclass
class Manifest:
    label: str | list[str]
    labels: list[LabelSummary]
    read: int  # rows of data, with or without a label, apart from those skipped
    skipped: dict[str, int]  # by cause
    blocks: list[list[list[int]]]  # by shard
    gaps: list[int]  # features with missing values
    notes: list[str]
    training_shards: int  # the rest came from --validation-data
    mean_weight: float = 1.0
    reader: str = field(default_factory=reader_digest)

    @property
    def rows(self) -> int:
        return sum(block[0] for shard in self.blocks for block in shard)

    @property
    def own_rows(self) -> int:
        """Those that did not come from --validation-data."""
        return sum(block[0] for shard in self.blocks[: self.training_shards] for block in shard)

    @property
    def class_counts(self) -> list[int]:
        """Of the classes that folds are balanced by: those of an only label."""
        return self.labels[0].class_counts if len(self.labels) == 1 else []

    @staticmethod
    def load(folder: Path) -> "Manifest":
        stored = read_json(folder / MANIFEST)
        return Manifest(**stored | {"labels": [LabelSummary(**label) for label in stored["labels"]]})


@dataclass
class CachedPage(EncodedPage):
    store: StoredBlock
    start: int
    class_numbers: dict[int, I32]  # by each label that is stored as spellings
    has_several: bool  # labels, or tags

    def label(self, place: int) -> F64:
        """Amounts, or the numbers of classes. NaN where a row lacks this one of several labels."""
        return np.asarray(self._labels(indices([place]))[0])

    def target(self) -> F64:
        """The label, or several as [rows, labels]."""
        if not self.has_several:
            return self.label(0)
        return self._labels(indices(np.arange(self.store.layout["target"][1]))).T

    def _labels(self, places: I32) -> Array:
        labels = self.store.section("target", places).astype(np.float64, copy=False)
        for place, own in zip(places.tolist(), labels, strict=True):
            if place in self.class_numbers:
                given = ~np.isnan(own) if self.has_several else slice(None)
                own[given] = self.class_numbers[place][own[given].astype(np.intp)]
        return labels

    def side(self, name: str) -> Array | None:
        """The weight or the group, if there is one."""
        return self.store.section(name, _ONLY)[0] if self.store.layout[name][1] else None

    def weights(self) -> F64:
        stored = self.side("weight")
        return np.ones(self.rows) if stored is None else stored.astype(np.float64)


@dataclass
class Dataset:
    folder: Path
    schema: Schema
    manifest: Manifest

    @functools.cached_property
    def pages(self) -> list[CachedPage]:
        pages = []
        start = 0
        layout = sections(self.schema)
        labels = self.manifest.labels
        for number, blocks in enumerate(self.manifest.blocks):
            path = f"{shard_path(self.folder, number)}.bin"
            numbers = {at: indices(own.class_numbers[number]) for at, own in enumerate(labels) if own.class_numbers}
            offset = 0
            for entry in blocks:
                block = StoredBlock(path, offset, layout, entry)
                pages.append(CachedPage(self.schema.encoder, block, start, numbers, self.schema.has_several_labels))
                offset = block.end
                start += block.rows
        return pages


@functools.lru_cache(1)
def open_dataset(folder: Path) -> Dataset:
    return Dataset(folder, Schema.load(folder / SCHEMA), Manifest.load(folder))


def finish(folder: Path, lines_before: list[int], training_shards: int, notes: list[str]) -> None:
    """Sum up the shards, check the label, and mark the cache complete.

    `lines_before` has, for each shard, the lines of its file that it did not count. `notes` are about the files.
    """
    schema = Schema.load(folder / SCHEMA)
    manifest, tally = _summed_shards(folder, schema, lines_before, training_shards)
    if tally.widen_ranges(schema.encoder):
        schema.save(folder / SCHEMA)
    manifest.notes = notes + manifest.notes
    if not manifest.own_rows and WEIGHTLESS in manifest.skipped:
        raise InputError(f"Every weight in {schema.weight!r} is 0.")
    if manifest.own_rows < 2:
        rows = counted(manifest.own_rows, "row")
        raise InputError(f"The data has {rows} with a label in {manifest.label!r}: too few to learn from.")
    pages = Dataset(folder, schema, manifest).pages
    if schema.weight is not None:
        manifest.mean_weight = sum(float(page.weights().sum()) for page in pages) / manifest.rows
    for place, label in enumerate(manifest.labels):
        _measure(label, schema.rule_at(place), _given(pages, place))
    write_json(folder / MANIFEST, asdict(manifest))


def _given(pages: list[CachedPage], place: int) -> Iterator[tuple[F64, F64]]:
    """One label and the weights, of the rows that have it."""
    for page in pages:
        label = page.label(place)
        given = ~np.isnan(label)
        if given.any():
            yield label[given], page.weights()[given]


def _measure(label: LabelSummary, rule: LabelRule, given: Iterator[tuple[F64, F64]]) -> None:
    if (first := next(given, None)) is None:
        raise InputError(f"No row has a label in {label.name!r}, so there is nothing to learn about it.")
    given = itertools.chain([first], given)
    if rule.amounts:
        label.moments = _moments(given, rule.median)
        if label.moments["low"] == label.moments["high"]:
            raise _constant_label(label.name, f"{label.moments['low']:g}")
    elif len(label.classes) == 1:
        raise _constant_label(label.name, repr(label.classes[0]))
    else:
        sums = (np.bincount(own.astype(np.intp), weights, len(label.classes)) for own, weights in given)
        label.class_weights = functools.reduce(np.add, sums).tolist()


def _constant_label(label: str, value: str) -> InputError:
    return InputError(f"The label {label!r} is {value} in every row. A single class leaves nothing to learn.")


def _summed_labels(
    rule: LabelRule, by_shard: list[dict[str, Any]], called: str
) -> tuple[list[LabelSummary], list[str]]:
    """With notes, in which the label is `called` so."""
    unreadable = next((seen["unreadable"] for seen in by_shard if seen["unreadable"]), None)
    if rule.tags:
        note = f"Tags too rare to turn up in a sample of the rows are left out; the first is {unreadable!r}."
        return [LabelSummary(tag, ["0", "1"]) for tag in rule.tags], [note] if unreadable else []
    if rule.amounts:
        note = f"A label that is no number counts as no label; the first is {unreadable}."
        return [LabelSummary(rule.name)], [note] if unreadable else []
    spellings: Counter[str] = Counter()
    for seen in by_shard:
        spellings.update(dict(seen["spellings"]))
    classes = merge_spellings(rule, +spellings)
    numbers = [[classes.numbers.get(text, 0) for text, _ in seen["spellings"]] for seen in by_shard]
    merged = (", ".join(map(repr, group[:6])) for group in classes.merged[:MOST_SPELLING_NOTES])
    notes = [f"{called}'s spellings {group} are one class." for group in merged]
    return [LabelSummary(rule.name, classes.names, classes.counts, numbers)], notes


def _summed_shards(
    folder: Path, schema: Schema, lines_before: list[int], training_shards: int
) -> tuple[Manifest, Tally]:
    tally = Tally()
    infos = []
    by_column: dict[str, str] = {}
    for number, lines in enumerate(lines_before):
        info, groups = read_archive(shard_path(folder, number).with_suffix(".info"))
        if groups:
            strays = {place: with_true_lines(example, lines) for place, example in info["strays"]}
            observed = Observed(groups["tally"]["cells"], strays, info["left_out"])
            tally.add(info["read"], Counter(info["skipped"]), observed)
        for seen in info["labels"]:
            seen["unreadable"] = seen["unreadable"] and with_true_lines(seen["unreadable"], lines)
        for name, note in info["notes"].items():
            by_column.setdefault(name, with_true_lines(note, lines))
        infos.append(info)
    notes = skipped_note(tally.skipped) + tally.stray_notes(schema.encoder) + tally.unsampled_notes(schema.encoder)
    notes += list(by_column.values())[:MOST_NOTES]
    labels = []
    for place, rule in enumerate(schema.labels):
        called = f"The label {rule.name}" if schema.more_labels else "The label"
        summaries, own_notes = _summed_labels(rule, [info["labels"][place] for info in infos], called)
        labels += summaries
        notes += own_notes
    names = [rule.name for rule in schema.labels]
    manifest = Manifest(
        label=names if schema.more_labels else names[0],
        labels=labels,
        read=tally.rows,
        skipped=dict(tally.skipped),
        blocks=[info["blocks"] for info in infos],
        gaps=[] if tally.cells is None else np.flatnonzero(tally.cells[:, MISSING]).tolist(),
        notes=notes,
        training_shards=training_shards,
    )
    return manifest, tally


def _moments(given: Iterator[tuple[F64, F64]], median: float) -> dict[str, float]:
    """Weighted means and deviations, of the amounts and their logarithms, summed around the median for precision."""
    centres = np.array([median, math.log1p(max(median, 0))])
    sums, squares = np.zeros(2), np.zeros(2)
    low, high = math.inf, -math.inf
    weight = 0.0
    for amounts, weights in given:
        low, high = min(low, float(amounts.min())), max(high, float(amounts.max()))
        offsets = np.stack([amounts, np.log1p(np.maximum(amounts, 0))]) - centres[:, None]
        sums += (offsets * weights).sum(axis=1)
        squares += (offsets**2 * weights).sum(axis=1)
        weight += float(weights.sum())
    mean, log_mean = (centres + sums / weight).tolist()
    deviation, log_deviation = np.sqrt(np.maximum(squares / weight - (sums / weight) ** 2, 0)).tolist()
    return {
        "low": low,
        "high": high,
        "mean": mean,
        "log_mean": log_mean,
        "deviation": deviation,
        "log_deviation": log_deviation,
    }
