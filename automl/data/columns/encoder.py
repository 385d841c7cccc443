"""The stored encoder: the features of a table, with their bins and dictionaries. `encoding` applies it to blocks.

How each feature is read is stored with it, in its part, style and detail. A new way of reading gets new values
there, so that a stored model goes on reading as it was trained to.
"""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.binning import NO_LIMITS, Bins, stored_bins
from snugfit.automl.data.cells.decimals import ELAPSED, POINTS
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.columns.profile import Profile
from snugfit.automl.data.columns.vocabulary import MOST_KNOWN, NO_ALIASES, Vocabulary
from snugfit.automl.data.sources.sample import OPENING
from snugfit.trainers.base.arrays import (
    BINS,
    I32,
    I64,
    U8,
    Array,
    Arrays,
    F32x2,
    F64x2,
    I32x2,
    I64x2,
    U8x2,
    expect,
    indices,
    pad_codes,
)

# The part of its column that a feature holds. Calendar parts follow CALENDAR, in the order of dates.PARTS.
NUMBER, CATEGORY, WORDS, LENGTH, INSTANT, CALENDAR = range(6)
MAGNITUDE = CALENDAR + len(dates.PARTS)  # of a number that float32 cannot hold
ENTRY = MAGNITUDE + 1  # of a vector
BY_MEANING = 32  # in a category's style: a typed value is read by its meaning, and not as Arrow spells it
DECLARED = 64  # likewise: its source has it as a categorical
MOST_DETAIL = 2**16
LARGEST_FINE = 1e30  # leaves float32 room for sums
NO_TEXT = Strings.of([])


class Features(NamedTuple):
    """One entry for each feature. Those of one column lie side by side."""

    number: I32  # what models call it; a subset keeps these
    column: I32
    part: U8
    style: U8  # see cells.decimals for numbers, cells.dates for dates, and cells.strings for categories
    fine: U8  # whether its values are kept beside its codes
    keyed: U8  # whether its full identity is
    # The digits of a category's codes, an entry's position, a magnitude's power of ten, the first year of a date's
    # century, what a clock's first field counts, or where the indices of sparse rows start.
    detail: I32

    def take(self, places: Array) -> "Features":
        return Features._make(part[places] for part in self)

    @property
    def is_date(self) -> Array:
        return np.asarray((self.part >= INSTANT) & (self.part < MAGNITUDE))

    @property
    def is_declared_category(self) -> Array:
        return np.asarray((self.part == CATEGORY) & (self.style & DECLARED > 0))

    @property
    def is_first(self) -> Array:
        """Whether it is the first of its column, which stands for the column itself."""
        return np.asarray(np.diff(self.column, prepend=-1) != 0)


class Encoded(NamedTuple):
    rows: int
    codes: U8x2  # [features, rows]
    fine: F32x2
    keys: I32x2
    texts: list[Strings]

    def section(self, name: str, places: I32) -> Array:
        columns: Array = getattr(self, name).take(places, axis=0)
        return pad_codes(columns) if name == "codes" else columns

    def text_bytes(self, place: int) -> int:
        return int(self.texts[place].offsets[-1])

    def text(self, place: int, span: slice) -> Strings:
        return self.texts[place].take(span)

    def take(self, rows: Array) -> "Encoded":
        texts = [text.take(rows) for text in self.texts]
        return Encoded(len(rows), self.codes.take(rows, 1), self.fine.take(rows, 1), self.keys.take(rows, 1), texts)

    @staticmethod
    def join(parts: list["Encoded"]) -> "Encoded":
        codes = np.hstack([part.codes for part in parts])
        fine = np.hstack([part.fine for part in parts])
        keys = np.hstack([part.keys for part in parts])
        texts = [Strings.join(column) for column in zip(*(part.texts for part in parts), strict=True)]
        return Encoded(sum(part.rows for part in parts), codes, fine, keys, texts)


class Order(NamedTuple):
    """The order of work on a block: all numbers at once, and then the rest a column at a time."""

    numbers: I32  # places of features
    fine: I32  # places in `numbers`, as are the next three
    keyed: I32
    in_points: list[int]
    elapsed: list[int]
    others: list[range]  # places of features, for each column that has any


def magnitudes(values: Array, power: int) -> Array:
    """Nearly linear up to 10**power, and logarithmic beyond."""
    with np.errstate(over="ignore"):
        return np.where(np.isnan(values), np.nan, np.arcsinh(values / 10.0**power))


@dataclass
class Encoder:
    names: list[str]  # of the columns that it reads
    features: Features
    bins: Bins
    dictionaries: dict[int, I64]  # the known values, by feature number
    texts: dict[int, int]  # the column of each text, by its number
    total: int  # features before any subset was taken
    aliases: dict[int, I64x2] = field(default_factory=dict)  # by feature number
    zones: dict[str, str] = field(default_factory=dict)  # of the columns whose times had one
    widths: dict[str, int] = field(default_factory=dict)  # of the columns whose vectors all had one
    profile: Profile | None = None
    _vocabularies: dict[int, Vocabulary] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def categorical(self) -> U8:
        return np.isin(self.features.part, (CATEGORY, WORDS)).astype(np.uint8)

    @functools.cached_property
    def slots(self) -> dict[str, I32]:
        """Where each feature lies among those that are fine, or keyed."""
        return {"fine": indices(np.cumsum(self.features.fine)) - 1, "keys": indices(np.cumsum(self.features.keyed)) - 1}

    @functools.cached_property
    def first_features(self) -> Array:
        return self.features.is_first

    @functools.cached_property
    def limits(self) -> F64x2:
        return self.profile.limits(self.features.is_date) if self.profile else NO_LIMITS

    @property
    def nbytes(self) -> int:
        tables: list[Any] = [*self.bins, *(self.profile or ()), *self.dictionaries.values(), *self.aliases.values()]
        return sum(table.nbytes for table in tables)

    @functools.cached_property
    def order(self) -> Order:
        features = self.features
        numbers = indices(np.flatnonzero(features.part == NUMBER))
        others = np.flatnonzero(features.part != NUMBER).tolist()
        by_column = (list(places) for _, places in itertools.groupby(others, features.column.__getitem__))
        return Order(
            numbers=numbers,
            fine=indices(np.flatnonzero(features.fine[numbers])),
            keyed=indices(np.flatnonzero(features.keyed[numbers])),
            in_points=np.flatnonzero(features.style[numbers] & POINTS).tolist(),
            elapsed=np.flatnonzero(features.style[numbers] & ELAPSED).tolist(),
            others=[range(places[0], places[-1] + 1) for places in by_column],
        )

    def places(self, numbers: I32) -> I32:
        if len(self.features.number) == self.total:
            return numbers
        return indices(self.features.number.searchsorted(numbers))

    def name_at(self, place: int) -> str:
        """Of the column behind a feature."""
        return self.names[int(self.features.column[place])]

    def label_of(self, number: int) -> str:
        place = int(self.places(indices([number]))[0])
        part = self.features.part[place]
        if part == ENTRY:
            return f"{self.name_at(place)} (entry {self.features.detail[place] + 1})"
        if CALENDAR <= part < MAGNITUDE:
            return f"{self.name_at(place)} ({dates.PARTS[part - CALENDAR]})"
        return self.name_at(place)

    def vocabulary(self, place: int) -> Vocabulary:
        if place not in self._vocabularies:
            number = int(self.features.number[place])
            self._vocabularies[place] = Vocabulary(self.dictionaries[number], self.aliases.get(number, NO_ALIASES))
        return self._vocabularies[place]

    def blank(self, rows: int) -> Encoded:
        """Room for some rows, with texts that have none."""
        return Encoded(
            rows=rows,
            codes=np.empty((len(self.features.part), rows), np.uint8),
            fine=np.empty((np.count_nonzero(self.features.fine), rows), np.float32),
            keys=np.empty((np.count_nonzero(self.features.keyed), rows), np.int32),
            texts=[NO_TEXT for _ in self.texts],
        )

    def subset(self, numbers: Array, texts: set[int]) -> "Encoder":
        """An encoder that reads only the columns behind these features and texts."""
        used_texts = {text: self.texts[text] for text in sorted(texts)}
        kept = np.isin(self.features.number, numbers)
        columns = np.union1d(self.features.column[kept], indices(list(used_texts.values())))
        kept |= self.features.is_first & np.isin(self.features.column, columns)
        features = self.features.take(kept)
        names = [self.names[column] for column in columns]
        with_keys = [number for number in features.number.tolist() if number in self.dictionaries]
        return Encoder(
            names=names,
            features=features._replace(column=indices(columns.searchsorted(features.column))),
            bins=self.bins.take(kept),
            dictionaries={number: self.dictionaries[number] for number in with_keys},
            texts={text: int(columns.searchsorted(column)) for text, column in used_texts.items()},
            total=self.total,
            aliases={number: self.aliases[number] for number in with_keys if number in self.aliases},
            zones={name: self.zones[name] for name in names if name in self.zones},
            widths={name: self.widths[name] for name in names if name in self.widths},
            profile=self.profile.take(kept) if self.profile else None,
        )

    def restyled(self, styles: U8) -> "Encoder":
        return replace(self, features=self.features._replace(style=styles))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        header = {
            "names": self.names,
            "texts": list(self.texts.items()),
            "total": self.total,
            "zones": self.zones,
            "widths": self.widths,
        }
        aliases = [self.aliases.get(number, NO_ALIASES) for number in self.dictionaries]
        arrays = self.features._asdict() | self.bins._asdict()
        arrays["dictionary_sizes"] = indices([len(keys) for keys in self.dictionaries.values()])
        arrays["dictionary_keys"] = np.concatenate([np.empty(0, np.int64), *self.dictionaries.values()])
        arrays["alias_sizes"] = indices([len(pairs) for pairs in aliases])
        arrays["aliases"] = np.concatenate([NO_ALIASES, *aliases])
        if self.profile:
            arrays |= self.profile.stored()
        return header, arrays

    @staticmethod
    def from_stored(header: dict[str, Any], arrays: Arrays) -> "Encoder":
        """Raises ValueError unless the arrays are safe to hand to kernels."""
        names = [str(name) for name in header["names"]]
        total = int(header["total"])
        features = _stored_features(arrays, total, len(names))
        codes = arrays["centres"].shape[-1]
        bins = stored_bins(arrays, codes)
        if len(bins.counts) != len(features.part) or codes not in (32, 64, BINS):
            raise ValueError("the encoder's tables do not fit together")
        with_keys = features.number[np.isin(features.part, (CATEGORY, WORDS))].tolist()
        dictionaries, aliases = _stored_vocabularies(arrays, with_keys)
        return Encoder(
            names=names,
            features=features,
            bins=bins,
            dictionaries=dictionaries,
            texts={int(text): range(len(names)).index(column) for text, column in header["texts"]},
            total=total,
            aliases=aliases,
            zones={name: str(zone) for name, zone in header.get("zones", {}).items()},
            widths={name: int(width) for name, width in header.get("widths", {}).items()},
            profile=Profile.from_stored(arrays, len(features.part), codes),
        )


def _stored_features(arrays: Arrays, total: int, columns: int) -> Features:
    count = len(arrays["number"])
    detail = arrays.get("detail", np.zeros(count, np.int32))  # models of format 1 have none
    features = Features(
        number=expect(arrays["number"], np.int32, count, within=(0, total)),
        column=expect(arrays["column"], np.int32, count, within=(0, columns)),
        part=expect(arrays["part"], np.uint8, count, within=(0, ENTRY + 1)),
        style=expect(arrays["style"], np.uint8, count),
        fine=expect(arrays["fine"], np.uint8, count, within=(0, 2)),
        keyed=expect(arrays["keyed"], np.uint8, count, within=(0, 2)),
        detail=expect(detail, np.int32, count, within=(-MOST_DETAIL, MOST_DETAIL)),
    )
    is_number = features.part == NUMBER
    beside_number = np.isin(features.column, features.column[is_number])
    fitting = (
        (np.diff(features.number) > 0).all()
        and (np.diff(features.column) >= 0).all()
        and features.is_first[is_number].all()
        and (beside_number == np.isin(features.part, (NUMBER, WORDS, MAGNITUDE))).all()
        and (features.detail[features.part != MAGNITUDE] >= 0).all()
        and (features.detail[features.part == CATEGORY] <= OPENING).all()
        and (np.abs(features.detail[features.part == MAGNITUDE]) <= np.finfo(float).maxexp * np.log10(2)).all()
    )
    if not fitting:
        raise ValueError("the encoder's features do not fit together")
    return features


def _stored_vocabularies(arrays: Arrays, numbers: list[int]) -> tuple[dict[int, I64], dict[int, I64x2]]:
    def parted(sizes: Array, joined: Array, *shape: int) -> dict[int, Array]:
        sizes = expect(sizes, np.int32, len(numbers), within=(0, MOST_KNOWN + 1))
        parts = np.split(expect(joined, np.int64, int(sizes.sum()), *shape), np.cumsum(sizes))
        return dict(zip(numbers, parts[:-1], strict=True))

    dictionaries = parted(arrays["dictionary_sizes"], arrays["dictionary_keys"])
    if "aliases" not in arrays:  # a model of format 1
        return dictionaries, {}
    aliases = parted(arrays["alias_sizes"], arrays["aliases"], 2)
    for number, pairs in aliases.items():
        expect(pairs[:, 1], np.int64, None, within=(0, len(np.unique(dictionaries[number]))))
    return dictionaries, aliases
