"""Matrices of numbers as a source: .npy files, and numpy arrays in memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.data.sources.files import open_binary, public_name, size_of
from snugfit.automl.data.sources.source import (
    BLOCK_CELLS,
    MOST_BLOCK_ROWS,
    Chunk,
    Progress,
    Scan,
    Span,
    Wanted,
    even_spans,
    unique_names,
)
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import I32, U8, Array, F64x2
from snugfit.trainers.base.draws import row_draws

COLUMN_MAJOR_CELLS = 4 * BLOCK_CELLS  # of a block, where each of its columns costs a seek


@dataclass
class ArrayBlock:
    name: str
    start: int
    matrix: Array  # [rows, columns]
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def rows(self) -> int:
        return len(self.matrix)

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        return np.ascontiguousarray(self.matrix.T[columns], np.float64)

    def strings(self, column: int, exact: bool = False) -> Strings:
        distinct, places = np.unique(self.matrix[:, column], return_inverse=True)
        texts = [str(value).removesuffix(".0") if value == value else "" for value in distinct]
        return Strings.of(texts).take(places)

    def part(self, span: slice) -> "ArrayBlock":
        return ArrayBlock(self.name, self.start + span.start, self.matrix[span])

    def locate(self, row: int) -> str:
        return f"{self.name}, row {self.start + row + 1:,}"


def numbered_names(columns: int) -> list[str]:
    return unique_names([""] * columns)


def rows_a_block(columns: int, cells: int = BLOCK_CELLS) -> int:
    return max(1, cells // max(columns, BLOCK_CELLS // MOST_BLOCK_ROWS))


def array_chunks(name: str, matrix: Any) -> Iterator[Chunk]:
    """A sparse matrix is made dense a block at a time."""
    step = rows_a_block(matrix.shape[1])
    for start in range(0, matrix.shape[0], step):
        rows = matrix[start : start + step]
        yield Chunk.of(ArrayBlock(name, start, rows if isinstance(rows, np.ndarray) else rows.toarray()), size=0)


@dataclass(frozen=True)
class NpySource:
    """It is read, not mapped: mapped pages would count as memory."""

    path: str
    name: str
    size: int
    columns: list[str]
    estimated_rows: int
    dtype: np.dtype[Any]
    by_column: bool
    start: int
    separator = None

    @staticmethod
    def open(path: str) -> "NpySource":
        name = public_name(path)
        size = size_of(path)
        with open_binary(path) as file:
            try:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, by_column, dtype = np.lib.format.read_array_header_2_0(file)
            except ValueError as error:
                raise InputError(f"{name} is damaged: {error}") from None
            if len(shape) != 2 or dtype.kind not in "biuf":
                raise InputError(f"{name} holds {dtype} in {len(shape)} dimensions. It must be a matrix of numbers.")
            if size < file.tell() + shape[0] * shape[1] * dtype.itemsize:
                raise InputError(f"{name} is cut short. Fetch or write it again.")
            return NpySource(
                path=path,
                name=name,
                size=size,
                columns=numbered_names(shape[1]),
                estimated_rows=shape[0],
                dtype=dtype,
                by_column=by_column,
                start=file.tell(),
            )

    def _blocks(self, span: Span) -> Iterator[ArrayBlock]:
        width = len(self.columns)
        stop = self.estimated_rows if span.stop is None else span.stop
        step = rows_a_block(width, COLUMN_MAJOR_CELLS if self.by_column else BLOCK_CELLS)
        with open_binary(self.path) as file:
            for start in range(span.start, stop, step):
                matrix = np.empty((min(step, stop - start), width), self.dtype, "F" if self.by_column else "C")
                for column, part in enumerate(matrix.T if self.by_column else [matrix.ravel()]):
                    cell = column * self.estimated_rows + start if self.by_column else start * width
                    file.seek(self.start + cell * self.dtype.itemsize)
                    file.readinto(part.view(np.uint8).data)  # type: ignore[attr-defined]
                yield ArrayBlock(self.name, start, matrix)

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        sample = self
        if wanted.share < 1:
            sampled = 0
            with wanted.sample_path.open("wb") as file:
                for block in self._blocks(Span()):
                    chosen = block.matrix[row_draws(wanted.seed, block.start, block.rows) < wanted.share]
                    sampled += len(chosen)
                    file.write(chosen.tobytes())
                    progress(block.matrix.nbytes)
            sample = replace(
                self, path=str(wanted.sample_path), size=0, estimated_rows=sampled, by_column=False, start=0
            )
        spans = even_spans(self.estimated_rows, self.size, wanted.span_size)
        return Scan(self, sample, spans, rows=self.estimated_rows, sample_rows=sample.estimated_rows)

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        return (Chunk.of(block, block.matrix.nbytes) for block in self._blocks(span))
