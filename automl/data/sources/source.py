"""What every kind of input provides: the same blocks of rows."""

import enum
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.cells.vectors import Vectors, parse_vectors
from snugfit.trainers.base.arrays import F64, I32, U8, F64x2

BLOCK_CELLS = 2**18  # about as many as a block holds, so that its numbers stay in cache
MOST_BLOCK_ROWS = 2**15
Progress = Callable[[float], None]  # told how many more bytes of the input are done
_COUNTED_FROM_A_BYTE = re.compile(r" from byte [\d,]+, (line|row) (\d+(?:,\d{3})*)")


class CellType(enum.IntEnum):
    """What a source says that its cells hold."""

    UNTYPED = 0  # as in CSV: the rules for text decide
    STRING = 1
    INTEGER = 2
    FLOAT = 3
    BOOLEAN = 4
    INSTANT = 5
    DURATION = 6
    VECTOR = 7


class TypedColumn(Protocol):
    """One column of a block, whose source knows its type."""

    @property
    def array(self) -> Any:
        """As Arrow holds it."""

    @property
    def type(self) -> CellType: ...

    @property
    def categorical(self) -> bool: ...

    @property
    def zone(self) -> str:
        """Of instants; empty if they have none."""

    def text(self, exact: bool = False) -> Strings:
        """Text that keeps the meaning, whatever the unit or the width that the values are stored in."""

    def seconds(self) -> F64:
        """Of durations, or of instants since 1970."""

    def vectors(self) -> Vectors: ...


class Block(Protocol):
    """Some rows. One that knows its columns' types also has `typed(column) -> TypedColumn | None`."""

    @property
    def rows(self) -> int: ...

    @property
    def skipped(self) -> Counter[str]:
        """Rows of the input that are not in this block, by cause."""

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        """As `parse_numbers` gives them."""

    def strings(self, column: int, exact: bool = False) -> Strings:
        """Trimmed, unless `exact`."""

    def part(self, span: slice) -> "Block":
        """Some of its rows. Skipped rows are counted in the first part."""

    def locate(self, row: int) -> str:
        """The file and line, for messages."""


def typed_column(block: Block, column: int) -> TypedColumn | None:
    """None where the rules for text decide."""
    return block.typed(column) if hasattr(block, "typed") else None


def text_of(block: Block, column: int, exact: bool = False) -> Strings:
    typed = typed_column(block, column)
    return typed.text(exact) if typed else block.strings(column, exact)


def vectors_of(block: Block, column: int) -> Vectors:
    typed = typed_column(block, column)
    return typed.vectors() if typed and typed.type == CellType.VECTOR else parse_vectors(block.strings(column))


class Reached(NamedTuple):
    """A place between two rows of a text file."""

    offset: int
    lines: int  # before it, as its span counts them


class Chunk(NamedTuple):
    """Input that has been read in order, and can now be parsed on any thread."""

    parse: Callable[[], Block]
    size: float  # its share of the source's size
    reached: Reached | None = None  # its end, in a text file

    @staticmethod
    def of(block: Block, size: float) -> "Chunk":
        return Chunk(lambda: block, size)


class Span(NamedTuple):
    """A stretch of a source that can be read on its own. What start and stop count is up to the source."""

    start: int = 0
    stop: int | None = None
    line: int = 0
    size: float = 0
    is_guess: bool = False  # its file was cut by seeking: a row may not start where it does, and lines count from there

    def called(self, name: str) -> str:
        """The file's name in messages that give a line."""
        return f"{name} from byte {self.start:,}" if self.is_guess and self.start else name


def with_true_lines(message: str, lines_before: int) -> str:
    """A message about a guessed span, once the lines before that are known."""
    return _COUNTED_FROM_A_BYTE.sub(
        lambda found: f", {found[1]} {lines_before + int(found[2].replace(',', '')):,}", message
    )


class Wanted(NamedTuple):
    """What a scan is to find."""

    share: float  # of the rows, drawn at random
    seed: int
    sample_path: Path  # where they are copied to
    span_size: int
    input_size: int = 0  # of all the files. If that is large, the sample is drawn by seeking.


@dataclass
class Scan:
    source: "Source"  # itself, with whatever the scan has learned
    sample: "Source"
    spans: list[Span]
    rows: int  # at most; an estimate after seeking
    sample_rows: int
    is_text: bool = False  # its spans then take little memory, so that several can be read at once


class Source(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> list[str]: ...

    @property
    def size(self) -> int:
        """Bytes, as stored."""

    @property
    def estimated_rows(self) -> float: ...

    @property
    def separator(self) -> str | None:
        """For text files."""

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        """Cut it into spans, and draw its part of the sample."""

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        """Only `columns` will be asked for. With `every_row`, a row of empty cells is data too."""


def even_spans(units: int, size: int, span_size: int) -> list[Span]:
    """Spans over rows, row groups or batches."""
    step = max(1, units * span_size // max(size, 1))
    stops = {start: min(start + step, units) for start in range(0, units, step)}
    return [Span(start, stop, size=size * (stop - start) / units) for start, stop in stops.items()]


def unique_names(names: list[str]) -> list[str]:
    """Trimmed and on one line. Empty names are numbered by place, and repeated ones by turn."""
    result: dict[str, None] = {}
    turns: Counter[str] = Counter()
    for place, raw in enumerate(names, 1):
        stem = " ".join(part.strip() for part in raw.splitlines()).strip() or f"column_{place}"
        name = stem
        while name in result:
            turns[stem] += 1
            name = f"{stem}_{turns[stem] + 1}"
        result[name] = None
    return list(result)
