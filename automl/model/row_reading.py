"""Encodes a single row into fixed buffers, by short cuts to what the encoder would give.

Numbers that are numbers already go straight to the encoder's kernel, and so do dates that leave no doubt. For any other
cell the encoder itself is asked, and its answer is remembered. A cell that it remarks on is left to `Reader`.
"""

import datetime
import functools
import math
import struct
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.binning import STRAY, TALLIES, _encode
from snugfit.automl.data.cells.decimals import ELAPSED, POINTS
from snugfit.automl.data.cells.durations import DAY, HOUR
from snugfit.automl.data.cells.strings import buffer
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import CALENDAR, CATEGORY, INSTANT, LARGEST_FINE, NUMBER, Encoded, Encoder
from snugfit.automl.data.columns.encoding import encode
from snugfit.automl.errors import InputError
from snugfit.automl.model.records import has_lost_digits
from snugfit.automl.model.tables import row_block
from snugfit.trainers.base.arrays import F64, I32, F32x2, F64x2, I32x2, indices
from snugfit.trainers.base.jit import kernel
from snugfit.trainers.base.steps import Steps

NUMBER_TYPES = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})
SCALAR_TYPES = NUMBER_TYPES | {str, bool, NoneType, datetime.date}  # nothing but the value tells two apart
MOST_REMEMBERED = 2**14  # cells of all columns, at about 400 bytes each
LONGEST_REMEMBERED = 64  # letters
MOST_DAYS = 2**12  # whose calendar parts are remembered
HOUR_PART = dates.PARTS.index("hour")  # the last, and the only one that changes within a day
_EPOCH = datetime.datetime(1970, 1, 1)
_FIRST_COLUMN = indices([0])
_STAND_INS = np.array([0.1, np.finfo(float).max, np.finfo(float).min]).view(np.int64)  # of NaN and the infinities


@kernel
def _keep(values: F64, places: I32, origin: F64, slots: I32x2, fine: F32x2, keys: I32x2) -> None:
    """`slots` says for each value where it goes in `fine` and in `keys`, or has -1."""
    words = values.view(np.int64)
    for j in range(values.size):
        value = values[j]
        if slots[j, 0] >= 0:
            offset = value - origin[places[j]]
            fine[slots[j, 0], 0] = min(max(offset, -LARGEST_FINE), LARGEST_FINE) if value == value else value
        if slots[j, 1] >= 0:
            bits = words[j] if words[j] << 1 else 0  # -0 is 0
            if not abs(value) < np.inf:
                bits = _STAND_INS[(value > 0) + 2 * (value < 0)]
            keys[slots[j, 1], 0] = bits >> 32 ^ bits * 0x9E3779B1


class _Values:
    """Some features that are binned from numbers."""

    def __init__(self, encoder: Encoder, places: I32, encoded: Encoded, tallies: F64x2) -> None:
        features, bins = encoder.features, encoder.bins
        values = np.zeros(len(places))
        self._fill = functools.partial(struct.Struct(f"{len(places)}d").pack_into, values.data, 0)
        self._steps = Steps()
        self._steps.kernel(
            _encode, values[:, None], places, bins.origin, bins.edges, encoder.limits, encoded.codes, tallies
        )
        fine = np.where(features.fine, encoder.slots["fine"], -1)
        keys = np.where(features.keyed & (features.part == NUMBER), encoder.slots["keys"], -1)
        slots = indices(np.column_stack([fine, keys])[places])
        if (slots >= 0).any():
            self._steps.kernel(_keep, values, places, bins.origin, slots, encoded.fine, encoded.keys)

    def put(self, values: Sequence[Any]) -> None:
        self._fill(*values)
        self._steps()


@functools.lru_cache(MOST_DAYS)
def _calendar(day: int) -> list[float]:
    midnight = np.array([float(day * DAY)])
    return [dates.calendar_part(midnight, part).item() for part in range(HOUR_PART)]


class _Dates:
    """A column of dates, for those that need no convention of a file: its order, its century or its zone."""

    def __init__(self, encoder: Encoder, places: I32, encoded: Encoded, tallies: F64x2) -> None:
        self._values = _Values(encoder, places, encoded, tallies)
        self._parts = [0 if part == INSTANT else 1 + part - CALENDAR for part in encoder.features.part[places].tolist()]
        self._has_zone = bool(encoder.zones.get(encoder.name_at(places[0])))
        self._epoch = _EPOCH.replace(tzinfo=datetime.UTC) if self._has_zone else _EPOCH
        self._text = buffer(LONGEST_REMEMBERED)
        self._bounds = np.zeros(2, np.int32)
        self._fields = np.zeros(dates._FIELDS, np.int64)
        self._found = np.zeros(2)  # the instant and its offset
        self._is_short = np.zeros(1, np.uint8)
        self._parse = Steps()
        self._parse.call(self._fields.fill, 0)
        style = int(encoder.features.style[places[0]])
        found = self._found[:1], self._found[1:], self._is_short
        self._parse.kernel(dates._parse_all, self._text, self._bounds, style, self._fields, *found)

    @staticmethod
    def suits(encoder: Encoder, place: int) -> bool:
        style = encoder.features.style[place] & (dates.COMPACT | dates.CLOCK | dates.YEARLESS)
        return bool(encoder.features.is_date[place] and style == dates.COMPACT)

    def _parsed(self, text: str) -> float:
        if len(text) > LONGEST_REMEMBERED or not text.isascii() or text != text.strip():
            return math.nan
        self._text.data[: len(text)] = text.encode()
        self._bounds[1] = len(text)
        self._parse()
        instant, offset = self._found.tolist()
        if self._fields[dates._ORDERED] or self._is_short[0] or math.isnan(offset) == self._has_zone:
            return math.nan
        return float(instant)

    def _instant(self, cell: Any) -> float:
        """NaN for a cell that the encoder must read."""
        if type(cell) is str:
            return self._parsed(cell)
        if not isinstance(cell, datetime.datetime) or getattr(cell, "nanosecond", 0) != 0:  # pandas' are finer
            return math.nan
        if (cell.tzinfo is not None) != self._has_zone:
            return math.nan
        since = cell - self._epoch
        return since.days * DAY + since.seconds + since.microseconds / 1e6

    def put(self, cell: Any) -> bool:
        instant = self._instant(cell)
        if math.isnan(instant):
            return False
        day = math.floor(instant / DAY)
        values = [instant, *_calendar(day), (instant - day * DAY) / HOUR]
        self._values.put([values[part] for part in self._parts])
        return True


def _identity(cell: Any) -> object:
    """Equal only for cells that are read alike, as 1 and True need not be. None if it is not worth remembering."""
    kind = type(cell)
    if kind is str:
        return cell if len(cell) <= LONGEST_REMEMBERED else None
    if kind not in SCALAR_TYPES:
        return None
    return kind, float(cell).hex() if isinstance(cell, float | np.floating) else cell


class _Column:
    """One that is not plain numbers. It remembers the `most` cells at a time."""

    def __init__(self, encoder: Encoder, number: int, places: I32, encoded: Encoded, tallies: F64x2, most: int) -> None:
        features = encoder.features
        texts = {text for text, column in encoder.texts.items() if column == number}
        self._encoder = encoder.subset(features.number[places], texts)
        self._texts = encoded.texts
        self._text_places = [list(encoder.texts).index(text) for text in self._encoder.texts]
        self._dates = _Dates(encoder, places, encoded, tallies) if _Dates.suits(encoder, places[0]) else None

        first, stop = places[0], places[-1] + 1
        fine = encoded.fine[np.count_nonzero(features.fine[:first]) : np.count_nonzero(features.fine[:stop])]
        keys = encoded.keys[np.count_nonzero(features.keyed[:first]) : np.count_nonzero(features.keyed[:stop])]
        sections = encoded.codes[first:stop], tallies[first:stop], fine, keys
        self._targets = [section.data.cast("B") for section in sections if section.size]
        self._known: dict[object, list[tuple[memoryview, bytes]]] = {}
        self._most = most

    def _ask(self, cell: Any) -> list[tuple[memoryview, bytes]] | None:
        """What to write where. None if the encoder has anything to say about the cell."""
        if has_lost_digits(cell) and self._encoder.features.part[0] == CATEGORY:
            return None
        block = row_block([cell])
        conventions = Conventions(new_rows=True, of_records=True)
        try:
            encoded, observed = encode(self._encoder, block, _FIRST_COLUMN, conventions)
        except InputError:
            return None
        if conventions.notes or observed.tallies[:, STRAY].any():
            return None
        for place, text in zip(self._text_places, encoded.texts, strict=True):
            self._texts[place] = text
        sections = encoded.codes, observed.tallies, encoded.fine, encoded.keys
        return list(zip(self._targets, (section.tobytes() for section in sections if section.size), strict=True))

    def put(self, cell: Any) -> bool:
        if self._dates and self._dates.put(cell):
            return True
        identity = _identity(cell)
        writes = self._known.get(identity)
        if writes is None:
            writes = self._ask(cell)
            if writes is None:
                return False
            if len(self._known) >= self._most:
                self._known.clear()
            if identity is not None and not self._text_places:
                self._known[identity] = writes
        for target, content in writes:
            target[:] = content
        return True


class RowReader:
    def __init__(self, encoder: Encoder) -> None:
        features = encoder.features
        self.encoded = encoder.blank(rows=1)
        self.tallies = np.zeros((len(features.part), TALLIES))
        is_alone = np.bincount(features.column)[features.column] == 1
        is_plain = is_alone & (features.part == NUMBER) & (features.style & (POINTS | ELAPSED) == 0)
        is_plain &= ~np.isin(features.column, list(encoder.texts.values()))
        self._styles = features.style[is_plain]
        self._numbers = _Values(encoder, indices(np.flatnonzero(is_plain)), self.encoded, self.tallies)
        others = np.unique(features.column[~is_plain]).tolist()
        most = MOST_REMEMBERED // max(len(others), 1)
        self._columns = [
            _Column(
                encoder, number, indices(np.flatnonzero(features.column == number)), self.encoded, self.tallies, most
            )
            for number in others
        ]
        self.plain_columns: list[int] = features.column[is_plain].tolist()
        self.other_columns: list[int] = others

    def _put_numbers(self, cells: Sequence[Any]) -> None:
        kinds = set(map(type, cells))
        if NoneType in kinds:
            cells = [math.nan if cell is None else cell for cell in cells]
            kinds.remove(NoneType)
        if kinds <= NUMBER_TYPES:
            try:
                return self._numbers.put(cells)
            except struct.error:  # an integer that no float holds
                pass
        return self._numbers.put(
            row_block(list(cells)).numbers(indices(range(len(cells))), self._styles)[:, 0].tolist()
        )

    def read(self, plain: Sequence[Any], others: Sequence[Any]) -> bool:
        """Takes the cells of `plain_columns` and of `other_columns`. False if `Reader` must read the row."""
        self._put_numbers(plain)
        return all(map(_Column.put, self._columns, others))
