"""Reads a long table's rows as records of a series, a time, a value and the other columns."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.decimals import COMMA, POINT
from snugfit.automl.data.cells.strings import EMPTY_ONLY, Strings
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import CATEGORY, INSTANT, NUMBER, Encoder
from snugfit.automl.data.columns.encoding import Observed, encode
from snugfit.automl.data.columns.labels import LabelRule
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.columns.tally import Tally, skipped_note
from snugfit.automl.data.options import PanelOptions
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import Block, Chunk, Source, Span, text_of
from snugfit.automl.errors import InputError
from snugfit.automl.storage import typed_record
from snugfit.trainers.base.arrays import F64, I32, I64, Array, Arrays, indices
from snugfit.trainers.base.threads import in_order

MOST_COLUMNS = 100  # beside the label: each becomes several lagged ones
KEY_FACTOR = 0x2545F4914F6CDD1D  # odd, so that joining the keys of several columns loses nothing
LARGEST_VALUE = 1e100  # its square must stay finite
LARGEST_TIME = 2.0**53
EXAMPLE_LENGTH = 40


@dataclass(frozen=True)
class TimeRule:
    name: str
    is_dated: bool
    style: int
    first_year: int
    zone: str

    def read(self, block: Block, place: int, conventions: Conventions) -> F64:
        if self.is_dated:
            return conventions.instants(block, place, self.name, self.style, self.zone, self.first_year)
        return np.asarray(block.numbers(indices([place]), np.full(1, self.style, np.uint8))[0])


@dataclass(frozen=True)
class Roles:
    """What each column is for, and how it is read. The encoder has one feature for each of the other columns."""

    label: LabelRule
    time: TimeRule
    series: list[str]
    known: list[str]
    zero_gaps: bool
    encoder: Encoder

    @property
    def record(self) -> np.dtype[Any]:
        columns = ("columns", np.float32, (len(self.encoder.names),))
        return np.dtype([("key", np.int64), ("time", np.float64), ("value", np.float64), columns])

    @property
    def names(self) -> list[str]:
        return [*self.series, self.time.name, self.label.name, *self.encoder.names]

    @property
    def known_places(self) -> list[int]:
        return [self.encoder.names.index(name) for name in self.known]

    def series_text(self, names: Sequence[str]) -> str:
        if not self.series:
            return "the series"
        cells = (f"{column}={name[:EXAMPLE_LENGTH]!r}" for column, name in zip(self.series, names, strict=True))
        return f"the series {', '.join(cells)}"

    def with_decimal(self, decimal: str | None) -> "Roles":
        if decimal is None:
            return self
        mark = COMMA if decimal == "," else POINT
        features = self.encoder.features
        styles = np.where(features.part == NUMBER, features.style & ~np.uint8(COMMA) | mark, features.style)
        label = replace(self.label, mark=self.label.mark & ~COMMA | mark)
        return replace(self, label=label, encoder=self.encoder.restyled(styles))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        encoder, arrays = self.encoder.stored()
        return vars(self) | {"label": asdict(self.label), "time": asdict(self.time), "encoder": encoder}, arrays

    @staticmethod
    def from_stored(header: dict[str, Any], arrays: Arrays) -> "Roles":
        roles = Roles(
            label=typed_record(LabelRule, header["label"]),
            time=typed_record(TimeRule, header["time"]),
            series=list(map(str, header["series"])),
            known=list(map(str, header["known"])),
            zero_gaps=bool(header["zero_gaps"]),
            encoder=Encoder.from_stored(header["encoder"], arrays),
        )
        names = roles.encoder.names
        if len(roles.encoder.features.part) != len(names) or not set(roles.known) <= set(names):
            raise ValueError("its columns do not fit together")
        return roles


def find_roles(schema: Schema, options: PanelOptions, source: str) -> tuple[Roles, list[str]]:
    """With notes on the columns that are left out."""
    assert schema.label and schema.order_by
    columns = Columns(schema.names, source)
    series = [schema.names[columns.find(name, " for --series")] for name in options.series]
    known = [schema.names[columns.find(name, " for --known")] for name in options.known]
    named = [schema.label.name, schema.order_by, *series, *known]
    if len(set(named)) < len(named):
        raise InputError("Each --label, --order-by, --series and --known must name different columns.")
    features = schema.encoder.features
    names = np.array(schema.names, object)[features.column]
    at = int(np.flatnonzero(names == schema.order_by)[0])
    time = TimeRule(
        name=schema.order_by,
        is_dated=bool(features.is_date[at]),
        style=int(features.style[at]),
        first_year=int(features.detail[at]),
        zone=schema.encoder.zones.get(schema.order_by, ""),
    )
    usable = features.is_first & np.isin(features.part, (NUMBER, CATEGORY, INSTANT)) & (names != time.name)
    usable &= ~(np.isin(names, series) & (features.keyed > 0))  # too many names to tell apart by a code
    encoder = schema.encoder.subset(features.number[usable], set())
    encoder.features.fine[:] = encoder.features.part != CATEGORY
    encoder.features.keyed[:] = 0
    if len(encoder.names) > MOST_COLUMNS:
        raise InputError(
            f"Forecasting takes up to {MOST_COLUMNS} columns beside the label, and {source} has "
            f"{len(encoder.names):,}. Leave some out with --ignore."
        )
    unused = [name for name in dict.fromkeys([*known, *names]) if name not in (*encoder.names, *series, time.name)]
    notes = [f"Not used, as constant, ignored or free text: {', '.join(map(repr, unused))}."] if unused else []
    known = [name for name in known if name in encoder.names]
    return Roles(schema.label, time, series, known, options.zero_gaps, encoder), notes


class Parsed(NamedTuple):
    records: Array
    names: list[Strings]  # by series column
    block: Block
    observed: Observed
    unreadable: str | None  # the first label that is no number
    size: float


@dataclass
class RowReader:
    """Of a `future`, only the known columns are read, and the label if it is `labelled`."""

    roles: Roles
    sources: Sequence[Source]
    threads: int = 1
    future: bool = False
    labelled: bool = True
    tally: Tally = field(default_factory=Tally, init=False)
    unreadable: str | None = field(default=None, init=False)  # the first label that is no number
    _notes: dict[str, str] = field(default_factory=dict, init=False)

    @functools.cached_property
    def encoder(self) -> Encoder:
        """Of the columns that it reads."""
        whole = self.roles.encoder
        return whole.subset(whole.features.number[self.roles.known_places], set()) if self.future else whole

    def _keys(self, names: list[Strings], rows: int) -> I64:
        keys = np.zeros(rows, np.int64)
        for column in names:
            keys = keys * KEY_FACTOR + column.keys(EMPTY_ONLY)
        return keys

    def _columns(self, block: Block, places: I32, conventions: Conventions, result: Array) -> Observed:
        encoder = self.encoder
        encoded, observed = encode(encoder, block, places, conventions)
        for place, name in enumerate(encoder.names):
            if encoder.features.fine[place]:
                values = encoded.fine[encoder.slots["fine"][place]] + np.float32(encoder.bins.origin[place])
            else:
                values = np.where(encoded.codes[place], encoded.codes[place], np.float32(np.nan))
            result[:, self.roles.encoder.names.index(name)] = values
        return observed

    def _parse(self, chunk: Chunk, places: dict[str, int], conventions: Conventions) -> Parsed:
        roles = self.roles
        block = chunk.parse()
        names = [text_of(block, places[name]) for name in roles.series]
        records = np.empty(block.rows, roles.record)
        records["key"] = self._keys(names, block.rows)
        times = roles.time.read(block, places[roles.time.name], conventions)
        if not (timed := (np.abs(times) < LARGEST_TIME) & (times == np.floor(times))).all():
            row = int(timed.argmin())
            cell = text_of(block, places[roles.time.name]).text(row)[:EXAMPLE_LENGTH]
            series = roles.series_text([column.text(row) for column in names])
            wanted = "time in whole seconds" if roles.time.is_dated else "whole step number"
            raise InputError(
                f"{block.locate(row)}: a row of {series} has no {wanted}: {roles.time.name!r} is {cell!r}."
            )
        records["time"] = times
        records["value"] = np.nan
        unreadable = None
        if self.labelled:
            values, _, unreadable = roles.label.read(block, places[roles.label.name], conventions)
            if (huge := np.abs(values) > LARGEST_VALUE).any():
                raise InputError(f"{block.locate(int(huge.argmax()))}: {roles.label.name!r} is past {LARGEST_VALUE:g}.")
            records["value"] = values
        if self.future:
            records["columns"] = np.nan
        own = indices([places[name] for name in self.encoder.names])
        observed = self._columns(block, own, conventions, records["columns"])
        return Parsed(records, names, block, observed, unreadable, chunk.size)

    def _blocks(self) -> Iterator[Parsed]:
        roles = self.roles
        wanted = [*roles.series, roles.time.name, *self.encoder.names]
        if self.labelled:
            wanted.append(roles.label.name)
        for source in self.sources:
            found = Columns(source.columns, source.name).find_all(wanted, ", which the forecast uses")
            conventions = Conventions(functools.partial(source.chunks, Span()), new_rows=True)
            parse = functools.partial(
                self._parse, places=dict(zip(wanted, found.tolist(), strict=True)), conventions=conventions
            )
            yield from in_order(parse, source.chunks(Span(), np.unique(found)), self.threads)
            self._notes |= conventions.notes

    def __iter__(self) -> Iterator[Parsed]:
        for parsed in self._blocks():
            self.tally.add(parsed.block.rows, Counter(parsed.block.skipped), parsed.observed)
            self.unreadable = self.unreadable or parsed.unreadable
            yield parsed

    @property
    def notes(self) -> list[str]:
        notes = [*skipped_note(self.tally.skipped), *self._notes.values(), *self.tally.stray_notes(self.encoder)]
        if self.unreadable:
            notes.append(f"A label that is no number counts as no label; the first is {self.unreadable}.")
        return notes

    def places_of(self, key: int, time: float) -> list[str]:
        """Where the rows of one series and time are. It reads everything again, so it is for messages."""
        places: list[str] = []
        for parsed in self._blocks():
            rows = np.flatnonzero((parsed.records["key"] == key) & (parsed.records["time"] == time))
            places += map(parsed.block.locate, rows[:2].tolist())
            if len(places) > 1:
                break
        return places[:2]
