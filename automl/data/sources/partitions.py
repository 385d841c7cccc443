"""Columns that are written in the names of folders, such as region=north, as Hive, Spark and pandas do."""

import functools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np

from snugfit.automl.data.cells.strings import Strings, loosely
from snugfit.automl.data.sources.addresses import Address
from snugfit.automl.data.sources.names import shared_names
from snugfit.automl.data.sources.source import (
    Block,
    Chunk,
    Progress,
    Scan,
    Source,
    Span,
    TypedColumn,
    Wanted,
    typed_column,
)
from snugfit.trainers.base.arrays import I32, U8, F64x2

NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d++)?")
Value = int | float | str | None


@functools.lru_cache(1024)
def _folder_values(folder: str) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folder.replace(os.sep, "/").split("/"))
    return {unquote(key): None if value in (NULL, "") else unquote(value) for key, sign, value in pairs if key and sign}


def written_values(path: str) -> dict[str, str | None]:
    """From the whole path, so that it does not matter from which folder a command is run."""
    address = Address.parse(path)
    return _folder_values(os.path.dirname(address.place if address else os.path.abspath(path)))


@dataclass(frozen=True)
class Partitions:
    types: dict[str, type]  # by column: int, float or str

    @staticmethod
    def of(written: Iterable[dict[str, str | None]], wanted: Collection[str] | None = None) -> "Partitions":
        """Given `wanted`, a column with one value counts only if it is among them: it may be any folder above."""
        files = 0
        counts: dict[str, Counter[str | None]] = {}
        for values in written:
            files += 1
            for key, value in values.items():
                counts.setdefault(key, Counter())[value] += 1
        if wanted is not None:
            names = set(map(loosely, wanted))
            counts = {key: seen for key, seen in counts.items() if max(seen.values()) < files or loosely(key) in names}
        return Partitions({key: _type_of(list(filter(None, seen))) for key, seen in counts.items()})

    def add_to(self, source: Source, written: dict[str, str | None]) -> Source:
        """A column that the file itself holds stays as it is there."""
        if not self.types:
            return source
        own = set(map(loosely, source.columns))
        values = {key: _typed(written.get(key), kind) for key, kind in self.types.items() if loosely(key) not in own}
        return PartitionedSource(source, values) if values else source


def _type_of(values: list[str]) -> type:
    if all(map(_INTEGER.fullmatch, values)):
        return int
    return float if all(map(_DECIMAL.fullmatch, values)) else str


def _typed(text: str | None, kind: type) -> Value:
    """The files of --validation-data may have words where the others have numbers."""
    if text is None or kind is str or _type_of([text]) not in (int, kind):
        return text
    return int(text) if kind is int else float(text)


@dataclass(frozen=True, slots=True)
class PartitionedSource:
    file: Source
    values: dict[str, Value]  # of the columns that follow the file's own

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def columns(self) -> list[str]:
        return shared_names((*self.file.columns, *self.values))

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def estimated_rows(self) -> float:
        return self.file.estimated_rows

    @property
    def separator(self) -> str | None:
        return self.file.separator

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        scan = self.file.scan(wanted, progress)
        source = replace(self, file=scan.source)
        return replace(
            scan, source=source, sample=source if scan.sample is scan.source else replace(self, file=scan.sample)
        )

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        width = len(self.file.columns)
        for chunk in self.file.chunks(span, columns[columns < width], every_row):
            yield chunk._replace(parse=functools.partial(self._parse, chunk, width))

    def _parse(self, chunk: Chunk, width: int) -> Block:
        import pyarrow as pa

        from snugfit.automl.data.sources.arrow_block import ArrowBlock

        block = chunk.parse()
        arrays = {
            column: pa.repeat(pa.scalar(value), block.rows) for column, value in enumerate(self.values.values(), width)
        }
        if isinstance(block, ArrowBlock):
            return replace(block, arrays=block.arrays | arrays)
        return _JoinedBlock(block, ArrowBlock(self.name, 0, block.rows, arrays), width)


@dataclass
class _JoinedBlock:
    """The columns of one block, and from `width` on those of another."""

    own: Block
    added: Block
    width: int

    @property
    def rows(self) -> int:
        return self.own.rows

    @property
    def skipped(self) -> Counter[str]:
        return self.own.skipped

    def _holder(self, column: int) -> Block:
        return self.own if column < self.width else self.added

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        values = np.empty((len(columns), self.rows))
        for block, chosen in ((self.own, columns < self.width), (self.added, columns >= self.width)):
            if chosen.any():
                values[chosen] = block.numbers(columns[chosen], styles[chosen])
        return values

    def strings(self, column: int, exact: bool = False) -> Strings:
        return self._holder(column).strings(column, exact)

    def typed(self, column: int) -> TypedColumn | None:
        return typed_column(self._holder(column), column)

    def part(self, span: slice) -> "_JoinedBlock":
        return _JoinedBlock(self.own.part(span), self.added.part(span), self.width)

    def locate(self, row: int) -> str:
        return self.own.locate(row)
