"""Turns a block into features, for training and for prediction alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.binning import MISSING, OUTSIDE, STRAY, TALLIES, encode_into
from snugfit.automl.data.cells.numbers import WORD, marked
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.columns.conventions import EXAMPLE_LENGTH, Conventions
from snugfit.automl.data.columns.encoder import (
    BY_MEANING,
    CALENDAR,
    ENTRY,
    INSTANT,
    LARGEST_FINE,
    LENGTH,
    MAGNITUDE,
    WORDS,
    Encoded,
    Encoder,
    Order,
    magnitudes,
)
from snugfit.automl.data.columns.percent_units import Percentages
from snugfit.automl.data.columns.sparse_rows import checked_counts
from snugfit.automl.data.columns.vocabulary import codes_of
from snugfit.automl.data.options import LONGEST_TEXT
from snugfit.automl.data.sources.libsvm import PAIRS, count_entries
from snugfit.automl.data.sources.source import BLOCK_CELLS, Block, text_of, vectors_of
from snugfit.trainers.base.arrays import F64, I32, I64, F64x2, indices

MOST_STRAYS_SHOWN = 20  # columns of a block


class Observed(NamedTuple):
    """What encoding saw, by feature."""

    tallies: F64x2
    strays: dict[int, str]  # the first unreadable cell, and where it is
    left_out: Sequence[str] = ()  # keys of JSON that are no columns


def encode(
    encoder: Encoder, block: Block, columns: I32, conventions: Conventions | None = None
) -> tuple[Encoded, Observed]:
    """`columns` says where each of the encoder's names is in the block, and `conventions` are those of its file."""
    work = _Encoding(encoder, block, columns, conventions or Conventions())
    work.encode(encoder.order)
    return work.encoded, work.observed


class _Encoding:
    """The work on one block."""

    def __init__(self, encoder: Encoder, block: Block, columns: I32, conventions: Conventions) -> None:
        features = encoder.features
        self.encoder = encoder
        self.block = block
        self.sources = columns[features.column]  # where each feature's column is in the block
        self.conventions = conventions
        self.observed = Observed(
            np.zeros((len(features.part), TALLIES)), strays={}, left_out=getattr(block, "left_out", ())
        )
        self.texts = {column: block.strings(columns[column]) for column in encoder.texts.values()}
        self.encoded = encoder.blank(block.rows)
        self.encoded.texts[:] = [
            _clipped(self.texts[column], encoder.names[column]) for column in encoder.texts.values()
        ]

    def encode(self, order: Order) -> None:
        features = self.encoder.features
        values = self._numbers(order)
        for places in order.others:
            part = features.part[places.start]
            if part == ENTRY:
                self._vector(places)
            elif part in (WORDS, MAGNITUDE):
                self._beside_number(places, values[order.numbers.searchsorted(places.start - 1)])
            elif part >= INSTANT:
                self._date(places)
            else:
                self._words(places)
        if np.count_nonzero(self.observed.tallies[:, STRAY]):
            for j in np.flatnonzero(self.observed.tallies[order.numbers, STRAY])[:MOST_STRAYS_SHOWN].tolist():
                self._note_stray(int(order.numbers[j]), values[j])

    def _numbers(self, order: Order) -> F64x2:
        encoder, numbers = self.encoder, order.numbers
        values = self.block.numbers(self.sources[numbers], encoder.features.style[numbers])
        for j in order.in_points:
            self._settle_percentages(values[j], int(numbers[j]))
        for j in order.elapsed:
            self._settle_clocks(values[j], int(numbers[j]))
        encode_into(values, numbers, encoder.bins, encoder.limits, self.encoded.codes, self.observed.tallies)
        if len(order.fine):
            self._keep_fine(values.take(order.fine, axis=0), numbers[order.fine])
        if len(order.keyed):
            bits = np.nan_to_num(values[order.keyed] + 0.0, nan=0.1).view(np.int64)  # no whole number is 0.1, or -0
            self.encoded.keys[encoder.slots["keys"][numbers[order.keyed]]] = bits >> 32 ^ bits * 0x9E3779B1
        return values

    def _settle_percentages(self, values: F64, place: int) -> None:
        encoder = self.encoder
        if profile := encoder.profile:
            centres = encoder.bins.centres[place, 1:] + encoder.bins.origin[place]
            self.conventions.settle_percentages(
                values,
                self.block,
                place=int(self.sources[place]),
                name=encoder.name_at(place),
                style=int(encoder.features.style[place]),
                trained=Percentages.of(profile.ranges[place], centres, profile.shares[place, 1:]),
            )

    def _settle_clocks(self, seconds: F64, place: int) -> None:
        if profile := self.encoder.profile:
            self.conventions.settle_clocks(
                seconds,
                self.block,
                place=int(self.sources[place]),
                name=self.encoder.name_at(place),
                first_field=int(self.encoder.features.detail[place]),
                span=profile.ranges[place],
            )

    def _beside_number(self, places: range, numbers: F64) -> None:
        tallies, own = self.observed.tallies, places.start - 1
        for place in places:
            if self.encoder.features.part[place] == MAGNITUDE:
                self._put_values(magnitudes(numbers, int(self.encoder.features.detail[place]))[None], [place])
            else:
                keys = self.block.strings(int(self.sources[place])).keys() * marked(numbers, WORD)
                found = self.encoder.vocabulary(place).find(keys)
                self._put_keys(keys, found, place)
                self.conventions.meet_new_words(
                    (found < 0) & (keys != 0),
                    self.block,
                    place=int(self.sources[place]),
                    name=self.encoder.name_at(place),
                    style=int(self.encoder.features.style[own]),
                )
                tallies[own, MISSING] -= tallies[own, STRAY]
                tallies[own, STRAY] = 0

    def _words(self, places: range) -> None:
        features = self.encoder.features
        source = int(self.sources[places.start])
        strings = self.texts.get(int(features.column[places.start]))
        if strings is None:
            by_meaning = features.style[places.start] & BY_MEANING
            strings = text_of(self.block, source) if by_meaning else self.block.strings(source)
        for place in places:
            if features.part[place] == LENGTH:
                self._put_values(self._lengths(strings, place)[None], [place])
                continue
            # Among very many values most cells are unknown, and a second look at each would slow the reading.
            loosely = self.conventions.new_rows or not features.keyed[place]
            keys, found = self.encoder.vocabulary(place).read(
                strings, missing=int(features.style[place]), width=int(features.detail[place]), loosely=loosely
            )
            self._put_keys(keys, found, place)

    def _lengths(self, strings: Strings, place: int) -> F64:
        if start := int(self.encoder.features.detail[place]):
            return checked_counts(count_entries(strings), self.block, start, self.conventions.new_rows)
        return np.where(strings.lengths, strings.lengths, np.nan)

    def _date(self, places: range) -> None:
        features, first = self.encoder.features, places.start
        name = self.encoder.name_at(first)
        is_clock = features.style[first] & dates.CLOCK
        instants = self.conventions.instants(
            self.block,
            place=int(self.sources[first]),
            name=name,
            style=int(features.style[first]),
            zone=self.encoder.zones.get(name, ""),
            first_year=dates.POSIX_CENTURY if is_clock else int(features.detail[first]),
        )
        if is_clock and name not in self.encoder.zones:  # with a zone, they are times of day
            self._settle_clocks(instants, first)
        parts = features.part[first : places.stop].tolist()
        rows = [instants if part == INSTANT else dates.calendar_part(instants, part - CALENDAR) for part in parts]
        self._put_values(np.stack(rows), places)
        self._note_stray(first, instants)

    def _vector(self, places: range) -> None:
        vectors = vectors_of(self.block, int(self.sources[places.start]))
        width = self.encoder.widths.get(self.encoder.name_at(places.start), 0)
        step = max(1, BLOCK_CELLS // max(self.block.rows, 1))
        for first in range(0, len(places), step):
            some = places[first : first + step]
            entries = vectors.entries(self.encoder.features.detail[some.start : some.stop], width)
            self._put_values(entries, some)
            if not first:
                self._note_stray(places.start, entries[0])

    def _put_values(self, values: F64x2, places: range | list[int]) -> None:
        encoder, features = self.encoder, indices(places)
        encode_into(values, features, encoder.bins, encoder.limits, self.encoded.codes, self.observed.tallies)
        if (fine := encoder.features.fine[features] > 0).any():
            self._keep_fine(values[fine], features[fine])

    def _keep_fine(self, values: F64x2, places: I32) -> None:
        offsets = values - self.encoder.bins.origin.take(places)[:, None]
        self.encoded.fine[self.encoder.slots["fine"][places]] = np.minimum(
            np.maximum(offsets, -LARGEST_FINE), LARGEST_FINE
        )

    def _put_keys(self, keys: I64, found: I32, place: int) -> None:
        self.encoded.codes[place] = codes_of(keys, found)
        missing = len(keys) - np.count_nonzero(keys)
        self.observed.tallies[place, MISSING] = missing
        self.observed.tallies[place, OUTSIDE] = np.count_nonzero(found < 0) - missing
        if self.encoder.features.keyed[place]:
            self.encoded.keys[self.encoder.slots["keys"][place]] = keys

    def _note_stray(self, place: int, values: F64) -> None:
        if self.observed.tallies[place, STRAY] and len(self.observed.strays) < MOST_STRAYS_SHOWN:
            row = int(marked(values, WORD).argmax())
            cell = self.block.part(slice(row, row + 1)).strings(int(self.sources[place])).text(0)
            self.observed.strays[place] = f"{cell[:EXAMPLE_LENGTH]!r} at {self.block.locate(row)}"


def _clipped(text: Strings, name: str) -> Strings:
    if name == PAIRS or text.lengths.max(initial=0) <= LONGEST_TEXT:
        return text
    return text.take(slice(None), LONGEST_TEXT)
