"""How one file writes its cells: its order of day and month, its clocks, its time zones, and its percentages.

Records have no file to show these, so each is read by what the training rows show, or refused.
"""

import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from snugfit.automl.data.cells import dates
from snugfit.automl.data.cells.dates import DAY_FIRST, MONTH_FIRST, Times
from snugfit.automl.data.cells.decimals import COMMA
from snugfit.automl.data.cells.durations import DAY
from snugfit.automl.data.cells.numbers import parse_column
from snugfit.automl.data.cells.percentages import scale_fractions
from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.cells.zones import SEVERAL, zone_offsets
from snugfit.automl.data.columns import clocks
from snugfit.automl.data.columns.clocks import Clocks
from snugfit.automl.data.columns.percent_units import Percentages, PlainNumbers, need_unit
from snugfit.automl.data.columns.verdict import STRAY_SHARE
from snugfit.automl.data.sources.source import Block, CellType, Chunk, Source, Span, text_of, typed_column
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import F64, I32, Array, indices

ENOUGH_VOTES = 20  # so many cells that fit only one order are no slips of the pen
LEAST_VOTE_SHARE = 0.05  # fewer overrule the training order only if they are this share of the cells in question
LOOK_AHEAD = 4  # blocks of a training file, where the sample showed that the files agree
MONTHS = 12
EXAMPLE_LENGTH = 40
DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.")


@dataclass
class Votes:
    """What some cells show of their order. Only a day past the 12th shows anything."""

    month_first: int = 0
    day_first: int = 0
    doubtful: int = 0  # cells that are another date in each order
    example: str = ""  # of those
    monthly: int | None = None  # the order in which they are firsts of more months than a year has

    def add(self, strings: Strings, style: int) -> "Votes":
        readings = [dates.parse_dates(strings, style & ~DAY_FIRST | order) for order in (MONTH_FIRST, DAY_FIRST)]
        by_month, by_day = map(np.isfinite, readings)
        doubtful = by_month & by_day & (readings[MONTH_FIRST] != readings[DAY_FIRST])
        self.month_first += int(np.count_nonzero(by_month & ~by_day))
        self.day_first += int(np.count_nonzero(by_day & ~by_month))
        self.doubtful += int(np.count_nonzero(doubtful))
        if doubtful.any() and not self.example:
            self.example = strings.text(int(doubtful.argmax()))
            self.monthly = next((order for order, found in enumerate(readings) if _are_firsts(found)), None)
        return self

    @property
    def decisive(self) -> bool:
        return abs(self.day_first - self.month_first) >= ENOUGH_VOTES

    @property
    def dotted(self) -> bool:
        return bool(DOTTED_DATE.match(self.example))

    def shown(self) -> int | None:
        if self.day_first == self.month_first:
            return None
        return DAY_FIRST if self.day_first > self.month_first else MONTH_FIRST

    def plainly_shown(self) -> int | None:
        """The order, if enough cells show it to overrule what is known from elsewhere."""
        lead = abs(self.day_first - self.month_first)
        return self.shown() if self.decisive or lead >= LEAST_VOTE_SHARE * (lead + self.doubtful) else None

    def customary(self) -> int | None:
        """Where no cell shows it: dots mean day first, and so many firsts of a month are no coincidence."""
        return DAY_FIRST if self.dotted else self.monthly

    def order_for(self, style: int) -> int | None:
        """The order of a file with these votes, in a column of this style. None if nothing settles it."""
        trained = style & DAY_FIRST
        if not style & dates.ORDER_SHOWN or (self.dotted and not style & dates.DOTTED):
            choices = [self.shown(), self.customary(), None if self.doubtful else trained]
        elif style & dates.ORDER_VARIES:
            choices = [self.shown(), self.customary(), trained]
        else:
            choices = [self.plainly_shown(), trained]
        return next((order for order in choices if order is not None), None)


def _are_firsts(instants: F64) -> bool:
    days = np.unique(instants[np.isfinite(instants)] // DAY) * DAY
    return len(days) > MONTHS and bool((dates.calendar_part(days, dates.PARTS.index("day")) == 0).all())


def _in_own_order(strings: Strings, block: Block, name: str, style: int, first_year: int) -> Times:
    """Each date in the order that training or its own dots show, or else in the only one that it fits."""
    by_month, by_day = (
        dates.parse_times(strings, style & ~DAY_FIRST | order, first_year) for order in (MONTH_FIRST, DAY_FIRST)
    )
    fits_month, fits_day = np.isfinite(by_month.instants), np.isfinite(by_day.instants)
    depends = (fits_month | fits_day) & (by_month.instants != by_day.instants)
    is_shown = np.full(block.rows, style & (dates.ORDER_SHOWN | dates.ORDER_VARIES) == dates.ORDER_SHOWN)
    day_first = np.where(is_shown, style & DAY_FIRST > 0, fits_day)
    if not (is_shown.all() and style & dates.DOTTED) and ord(".") in strings.data[: strings.offsets[-1]]:
        dotted = [row for row in np.flatnonzero(depends).tolist() if DOTTED_DATE.match(strings.text(row))]
        is_shown[dotted] = True
        day_first[dotted] = True
    refused = depends & np.where(is_shown, np.where(day_first, ~fits_day, ~fits_month), fits_month & fits_day)
    if refused.any():
        row = int(refused.argmax())
        fault = "the training rows do not show whether the day or the month comes first"
        if is_shown[row]:
            fault = f"the model reads such dates with the {'day' if day_first[row] else 'month'} first"
        raise InputError(f"{_holding(name, block, strings, row)}, and {fault}. Write it as 2024-01-30.")
    return by_day._replace(
        instants=np.where(day_first, by_day.instants, by_month.instants),
        offsets=np.where(day_first, by_day.offsets, by_month.offsets),
    )


def _holding(name: str, block: Block, strings: Strings, row: int) -> str:
    return f"Column {name!r} holds {strings.text(row)[:EXAMPLE_LENGTH]!r} at {block.locate(row)}"


def _unit_doubt(values: F64, doubtful: Array, block: Block, place: int, name: str) -> str:
    row = int(doubtful.argmax())
    return (
        f"{_holding(name, block, block.strings(place), row)}, which may be {values[row]:g}% or {100 * values[row]:g}%. "
        "Write it as text with its percent sign, as the training rows do."
    )


class Conventions:
    """Of one file. Nothing is read ahead until a cell such as 01/02/2024 is met. Any thread may ask."""

    def __init__(
        self, chunks: Callable[[I32], Iterable[Chunk]] | None = None, new_rows: bool = False, of_records: bool = False
    ) -> None:
        self._of_records = of_records
        self.new_rows = new_rows  # as opposed to those that the encoder was made from
        self.notes: dict[str, str] = {}  # by column
        self._chunks = chunks
        self._witnesses = chunks  # rows that stand for the whole file
        self._orders: dict[int, int | None] = {}
        self._clocks: dict[int, Clocks] = {}
        self._plain_numbers: dict[int, PlainNumbers] = {}
        self._looking = threading.Lock()

    @staticmethod
    def of(source: Source, witness: Source | None = None, notes: dict[str, str] | None = None) -> "Conventions":
        """Of a training file. Its `witness` is a sample of it, and `notes` may be shared with other files."""
        conventions = Conventions(functools.partial(source.chunks, Span()))
        conventions._witnesses = functools.partial((witness or source).chunks, Span())
        if notes is not None:
            conventions.notes = notes
        return conventions

    def _look_ahead(self, place: int, style: int) -> int | None:
        assert self._chunks
        votes = Votes()
        patient = self.new_rows or style & dates.ORDER_VARIES
        for chunk in itertools.islice(self._chunks(indices([place])), None if patient else LOOK_AHEAD):
            if votes.add(text_of(chunk.parse(), place), style).decisive:
                break
        return votes.order_for(style)

    def _times(self, block: Block, place: int, name: str, style: int, first_year: int) -> Times:
        """The column's text, in this file's order."""
        strings = text_of(block, place)
        times = dates.parse_times(strings, style, first_year)
        slips = 0 if self._of_records else STRAY_SHARE * block.rows
        if first_year == dates.NO_CENTURY and np.count_nonzero(times.short_years) > slips:
            row = int(times.short_years.argmax())
            raise InputError(
                f"Column {name!r} holds two-digit years, such as {strings.text(row)!r} at {block.locate(row)}, and the "
                "training dates span more than a century. Write the years with four digits."
            )
        if times.ordered and self._of_records:
            return _in_own_order(strings, block, name, style, first_year)
        if not times.ordered or self._chunks is None:
            return times
        with self._looking:
            if place not in self._orders:
                self._orders[place] = self._look_ahead(place, style)
        order = self._orders[place]
        if order is None and (votes := Votes().add(strings, style)).doubtful:
            raise InputError(
                f"Column {name!r} holds dates such as {votes.example!r} from {block.locate(0)} on, and neither they "
                "nor the training rows show whether the day or the month comes first. Write them as 2024-01-30."
            )
        if order is None or order == style & DAY_FIRST:
            return times
        return dates.parse_times(strings, style ^ DAY_FIRST, first_year)

    def _clocks_of_file(self, place: int, strings: Strings) -> Clocks:
        if self._chunks is None or not self.new_rows:  # in training they are too rare for the sample to have had one
            return Clocks.of([strings])
        with self._looking:
            if place not in self._clocks:
                self._clocks[place] = Clocks.of(
                    chunk.parse().strings(place) for chunk in self._chunks(indices([place]))
                )
        return self._clocks[place]

    def settle_clocks(self, seconds: F64, block: Block, place: int, name: str, first_field: int, span: F64) -> None:
        """Correct the `seconds` of any cells that are m:ss. `first_field` and `span` are of the training rows."""
        if first_field == clocks.HOURS and (self._of_records or not self.new_rows):
            return
        if (strings := clocks.with_two_fields(block, place)) is None:
            return
        in_minutes = first_field == clocks.MINUTES
        if first_field == clocks.UNSETTLED and self._of_records:
            clocks.settle_each(seconds, strings, name, *span)
        elif first_field == clocks.UNSETTLED:
            in_minutes = self._clocks_of_file(place, strings).fit_minutes(name, *span)
        elif first_field == clocks.HOURS:
            own = Clocks.of([strings])
            if own.show_minutes() and (own.fractions or own.short[-1] > DAY):
                raise InputError(
                    f"Column {name!r} holds minutes and seconds from {block.locate(0)} on, but in training a time such "
                    "as 12:30 was read as hours and minutes. Write the times as h:mm:ss, in training too."
                )
        if in_minutes:
            clocks.read_as_minutes(seconds, strings)

    def _plain_numbers_of_file(self, block: Block, place: int, style: int, trained: Percentages) -> PlainNumbers:
        if self._witnesses is None:  # the block is all that there is
            return PlainNumbers.of([block], place, style, trained)
        with self._looking:
            if place not in self._plain_numbers:
                blocks = (chunk.parse() for chunk in self._witnesses(indices([place])))
                self._plain_numbers[place] = PlainNumbers.of(blocks, place, style, trained)
        return self._plain_numbers[place]

    def settle_percentages(
        self, values: F64, block: Block, place: int, name: str, style: int, trained: Percentages
    ) -> None:
        """Put any fractions among the `values` in points. A file has one unit for the column."""
        plain = need_unit(values, block, place)
        if not plain.any():
            return
        small = plain & (np.abs(values) <= trained.largest_fraction)
        if self._of_records or (self._chunks is None and self.new_rows):
            if small.any() and not trained.units_are_apart:
                raise InputError(_unit_doubt(values, small, block, place, name))
            scale_fractions(values, small)
            return
        found = self._plain_numbers_of_file(block, place, style, trained)
        are_fractions = found.are_fractions()
        if are_fractions is None and small.any():
            doubt = _unit_doubt(values, small, block, place, name)
            are_fractions = getattr(block, "handwritten", False)  # a workbook holds 0.45 where it shows 45%
            if not are_fractions and found.others <= found.count:  # a few slips should not stop a whole file
                raise InputError(doubt)
            self.notes.setdefault(name, f"{doubt} It is read as the {'second' if are_fractions else 'first'}.")
            plain = small
        if are_fractions:
            scale_fractions(values, plain)

    def meet_new_words(self, are_new: Array, block: Block, place: int, name: str, style: int) -> None:
        """In a column of numbers and words, where an unreadable cell would otherwise pass for one more word."""
        if not self.new_rows or not are_new.any():
            return
        strings = block.strings(place)
        if self._of_records and (numbers := are_new & ~np.isnan(parse_column(strings.cells(), style ^ COMMA))).any():
            raise InputError(
                f"{_holding(name, block, strings, int(numbers.argmax()))}. "
                f"Write it with a decimal {'comma' if style & COMMA else 'point'}, as the training rows do."
            )
        self.notes.setdefault(
            name,
            f"{_holding(name, block, strings, int(are_new.argmax()))}, which is neither a number nor a word that the "
            "model knows. Predictions for such rows may be poor.",
        )

    def instants(self, block: Block, place: int, name: str, style: int, zone: str, first_year: int) -> F64:
        """On the clock of the training rows: UTC if they had a `zone`, and else local time."""
        if not style & dates.COMPACT:  # a model of format 1
            return dates.parse_dates(block.strings(place), style)
        typed = typed_column(block, place)
        if typed and typed.type == CellType.INSTANT and not style & dates.YEARLESS:
            instants = typed.seconds()
            offsets = np.full(block.rows, 0.0 if typed.zone else np.nan)
            if typed.zone and not zone:
                offsets = zone_offsets(typed.zone, instants, local=False)
        else:
            instants, offsets, *_ = self._times(block, place, name, style, first_year)
        if zone:
            if assume_zone(instants, offsets, zone) and zone == SEVERAL:
                self.notes[name] = f"Column {name!r} had several time zones in training. Times with none count as UTC."
        elif (shifted := np.abs(offsets) > 0).any():
            instants[shifted] += offsets[shifted]
            self.notes[name] = (
                f"Column {name!r} had no time zone in training, so its times are read as their own clocks show them. "
                "If the training times were in another zone, convert these to it."
            )
        return instants


def assume_zone(instants: F64, offsets: F64, zone: str) -> bool:
    """Move the times that state no zone from this one to UTC. Says whether there were any."""
    local = np.isnan(offsets) & np.isfinite(instants)
    if local.any() and zone != SEVERAL:
        instants[local] -= zone_offsets(zone, instants[local], local=True)
    return bool(local.any())
