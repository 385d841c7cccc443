"""Arrow's typed columns as a block."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from snugfit.automl.context import context
from snugfit.automl.data.cells.decimals import COMMA, SECONDS, SURVEY
from snugfit.automl.data.cells.durations import DAY
from snugfit.automl.data.cells.numbers import NO_NUMBER, parse_column
from snugfit.automl.data.cells.strings import Strings, buffer, cell_text
from snugfit.automl.data.cells.vectors import Vectors
from snugfit.automl.data.sources.source import BLOCK_CELLS, MOST_BLOCK_ROWS, CellType
from snugfit.trainers.base.arrays import F64, I32, U8, Array, F64x2, indices

ROOM_A_CELL = 400  # several blocks are under way, in several forms, and should take a quarter of the room
LEAST_BLOCK_ROWS = 16
MOST_BLOCK_BYTES = 2**23  # so that long texts and vectors make shorter blocks
LONG_INTEGER = 1e15  # from here on, a float cannot be trusted to hold every digit
DAYS_A_MONTH = 30  # in an interval, as PostgreSQL counts them
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_BYTES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _with_leaves(kind: Any, change: Any) -> Any:
    """The type, with `change` applied to each plain type inside it."""
    if kind.num_fields and pa.types.is_struct(kind):
        return pa.struct([part.with_type(_with_leaves(part.type, change)) for part in kind])
    if kind.num_fields and pa.types.is_map(kind):
        key, item = _with_leaves(kind.key_type, change), _with_leaves(kind.item_type, change)
        return kind if (key, item) == (kind.key_type, kind.item_type) else pa.map_(key, item)
    if kind.num_fields and _is_list(kind):
        item = _with_leaves(kind.value_type, change)
        return kind if item == kind.value_type else pa.large_list(item)
    if isinstance(kind, pa.DictionaryType):
        return pa.dictionary(kind.index_type, _with_leaves(kind.value_type, change), kind.ordered)
    return change(kind)


_WITHOUT_VIEW = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def without_views(array: Any) -> Any:
    """Arrow can do little with the string views that polars writes."""
    plain = _with_leaves(array.type, lambda kind: _WITHOUT_VIEW.get(kind.id, kind))
    return array if plain == array.type else array.cast(plain)


def _in_microseconds(kind: Any) -> Any:
    """Python's own times hold no nanoseconds."""
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _spelled(cell: Any) -> str:
    """A list of tags or a record as words, and bytes with escapes for what is not UTF-8."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, dict):
        return " ".join(f"{name}_{value}" for name, value in cell.items())
    return " ".join(map(str, cell or ()))


def from_strings(strings: Strings) -> Any:
    """`pa.array` would import pandas."""
    buffers = [None, pa.py_buffer(strings.offsets), pa.py_buffer(strings.data)]
    return pa.Array.from_buffers(pa.string(), strings.rows, buffers)


def _texts(texts: list[str]) -> Any:
    return from_strings(Strings.of(texts))


def _values(array: Any) -> Any:
    """What a categorical stands for, or an extension type is stored as."""
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    if isinstance(array, pa.ExtensionArray):
        if array.type.extension_name == "arrow.uuid":
            return _texts([str(cell or "") for cell in array.to_pylist()])
        return array.storage
    return array


def as_text(array: Any) -> Any:
    array = _values(array)
    if pa.types.is_interval(array.type):
        return from_strings(ArrowColumn(array).text())
    if pa.types.is_timestamp(array.type):  # in UTC, whatever the machine knows of zones
        array = array.cast(pa.timestamp(array.type.unit))
    if pa.types.is_nested(array.type) or any(is_bytes(array.type) for is_bytes in _BYTES):
        readable = _with_leaves(array.type, _in_microseconds)
        cells = (array if readable == array.type else array.cast(readable, safe=False)).to_pylist()
        array = _texts(list(map(_spelled, cells)))
    if pa.types.is_boolean(array.type):  # as Python and pandas spell them
        array = _texts(["False", "True"]).take(array.cast(pa.int8()))
    return array.cast(pa.string())


def _is_null(array: Any) -> Array:
    valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return np.asarray(valid[array.offset : array.offset + len(array)] == 0)


def _stored(array: Any) -> Array:
    """The numbers in an array of fixed width, with anything at all where it is null."""
    kind = array.type
    letter = "i"
    if pa.types.is_floating(kind):
        letter = "f"
    elif pa.types.is_unsigned_integer(kind):
        letter = "u"
    content = array.buffers()[1] or b""
    return np.frombuffer(content, f"{letter}{kind.byte_width}", len(array), array.offset * kind.byte_width)


def _floats(array: Any) -> F64:
    values = _stored(array).astype(np.float64)
    if array.null_count:
        values[_is_null(array)] = np.nan
    return values


def from_numpy(values: Array) -> Any:
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _strings(text: Any, exact: bool, empty: Array | None = None) -> Strings:
    """Arrow's strings as ours. Nulls are empty, and so are the rows that `empty` marks."""
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    size = offsets[-1] - offsets[0]
    data = buffer(size)
    data[:size] = np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    cells = Strings(data, indices(offsets - offsets[0])).cells()
    if text.null_count:
        cells.bounds[_is_null(text)] = 0
    if empty is not None:
        cells.bounds[empty] = 0
    return cell_text(cells, 0, exact)


def _between(before: str, text: Any, after: str) -> Any:
    from pyarrow import compute

    first, last, nothing = _texts([before, after, ""])
    return compute.binary_join_element_wise(first, text, last, nothing)


def _cell_type(kind: Any) -> CellType:
    if isinstance(kind, pa.DictionaryType):
        return _cell_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _cell_type(kind.storage_type)
    if pa.types.is_null(kind):
        return CellType.UNTYPED
    if pa.types.is_integer(kind):
        return CellType.INTEGER
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return CellType.FLOAT
    if pa.types.is_boolean(kind):
        return CellType.BOOLEAN
    if pa.types.is_timestamp(kind):
        return CellType.INSTANT
    if pa.types.is_duration(kind) or kind == pa.month_day_nano_interval():
        return CellType.DURATION
    if _is_list(kind) and _cell_type(kind.value_type) in (CellType.INTEGER, CellType.FLOAT):
        return CellType.VECTOR
    return CellType.STRING  # dates and times of day too: their text leaves no doubt


class ArrowColumn:
    """A TypedColumn."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.type = _cell_type(array.type)
        self.categorical = isinstance(array.type, pa.DictionaryType)
        self.zone: str = getattr(array.type.value_type if self.categorical else array.type, "tz", None) or ""

    def text(self, exact: bool = False) -> Strings:
        values = _values(self.array)
        if self.type == CellType.DURATION:
            seconds = self.seconds()
            return _strings(_between("PT", as_text(from_numpy(seconds)), "S"), exact, empty=np.isnan(seconds))
        if self.zone:
            return _strings(_between("", as_text(values), "Z"), exact)
        if pa.types.is_floating(values.type):
            floats = _floats(values)
            gaps = np.isnan(floats)
            whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
            if (whole | gaps).all():  # codes, which Arrow would write as 1.2345678901e+10
                values = from_numpy(np.where(gaps, 0, floats).astype(np.int64))
            return _strings(as_text(values), exact, empty=gaps)
        return _strings(as_text(values), exact)

    def seconds(self) -> F64:
        values = _values(self.array)
        seconds: F64
        if pa.types.is_interval(values.type):
            parts = np.frombuffer(values.buffers()[1], _INTERVAL, len(values), values.offset * _INTERVAL.itemsize)
            seconds = (DAYS_A_MONTH * parts["months"].astype(float) + parts["days"]) * DAY + parts["nanoseconds"] / 1e9
        else:
            ticks = _TICKS_A_SECOND[values.type.unit]
            whole, rest = np.divmod(_stored(values), ticks)  # so that every unit rounds alike
            seconds = whole + rest / ticks
        if values.null_count:
            seconds[_is_null(values)] = np.nan
        return seconds

    def vectors(self) -> Vectors:
        lists = _values(self.array)
        entries = _values(lists.flatten())
        if pa.types.is_decimal(entries.type):
            entries = entries.cast(pa.float64())
        lengths = indices(np.nan_to_num(_floats(lists.value_lengths())))
        values = _floats(entries) if entries.null_count else _stored(entries)
        return Vectors(values, indices(np.cumsum(lengths) - lengths), lengths)


@dataclass
class ArrowBlock:
    name: str
    start: int
    rows: int
    arrays: dict[int, Any]  # by column
    skipped: Counter[str] = field(default_factory=Counter)
    handwritten: bool = False  # people typed its strings, so N/A among them is no value
    left_out: Sequence[str] = ()  # keys of JSON that its rows have, and that are no columns

    def __post_init__(self) -> None:
        self.arrays = {
            column: array if isinstance(array, pa.NumericArray) else without_views(array)
            for column, array in self.arrays.items()
        }

    def typed(self, column: int) -> ArrowColumn | None:
        typed = ArrowColumn(self.arrays[column])
        return None if self.handwritten and typed.type == CellType.STRING else typed

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        values = np.empty((len(columns), self.rows))
        for row, column, style in zip(values, columns.tolist(), styles.tolist(), strict=True):
            array = self.arrays[column]
            is_integer = pa.types.is_integer(array.type)
            if is_integer or pa.types.is_floating(array.type):
                row[:] = _stored(array)
                if array.null_count:
                    row[_is_null(array)] = np.nan
                if style & SURVEY and is_integer and (np.abs(row) >= LONG_INTEGER).any():
                    row[:] = NO_NUMBER  # they may be identifiers
            else:
                row[:] = self._other_numbers(column, style)
        return values

    def _other_numbers(self, column: int, style: int) -> F64:
        typed = ArrowColumn(self.arrays[column])
        if style & SURVEY and (typed.categorical or typed.type not in (CellType.FLOAT, CellType.UNTYPED)):
            return np.full(self.rows, NO_NUMBER)  # so that the column gets a closer look
        if typed.type == CellType.DURATION and style & SECONDS:
            return typed.seconds()
        if typed.type in (CellType.INTEGER, CellType.FLOAT):  # Arrow writes a point, whatever the training file did
            style &= SURVEY
        cells = self.strings(column).cells()
        values = parse_column(cells, style)
        if self.handwritten and style & COMMA:  # among words, a workbook's own numbers are spelled with a point
            own = parse_column(cells, style & ~COMMA | SURVEY)
            if (np.isnan(values) & ~np.isnan(own)).any():  # 1.234 alone may be text, with a dot for thousands
                values = np.where(np.isnan(own), values, own)
        return values

    def strings(self, column: int, exact: bool = False) -> Strings:
        return _strings(as_text(self.arrays[column]), exact)

    def part(self, span: slice) -> "ArrowBlock":
        return replace(
            self,
            start=self.start + span.start,
            rows=len(range(self.rows)[span]),
            arrays={column: array[span] for column, array in self.arrays.items()},
            skipped=Counter() if span.start else self.skipped,
        )

    def locate(self, row: int) -> str:
        return f"{self.name}, row {self.start + row + 1:,}"


def block_rows(columns: int) -> int:
    """More than a CSV block has if there is room, since each column of each block costs a call."""
    cells = np.clip(context.room // ROOM_A_CELL, BLOCK_CELLS, 4 * BLOCK_CELLS)
    return int(np.clip(cells // max(columns, 1), LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS))


def batch_blocks(name: str, start: int, batch: Any, places: dict[int, int]) -> Iterator[ArrowBlock]:
    """`places` says where each wanted column is in the batch."""
    rows_that_fit = max(1, batch.num_rows * MOST_BLOCK_BYTES // max(batch.nbytes, 1))
    step = min(block_rows(len(places)), rows_that_fit)
    for first in range(0, batch.num_rows, step):
        part = batch.slice(first, step)
        arrays = {column: part.column(place) for column, place in places.items()}
        yield ArrowBlock(name, start + first, part.num_rows, arrays)
