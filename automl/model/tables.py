"""Tables in memory (Arrow, pandas, polars, numpy, scipy, records), read through the same blocks as files."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from snugfit.automl.data.cells.numbers import parse_column
from snugfit.automl.data.cells.strings import Strings, cell_text
from snugfit.automl.data.columns.sparse_rows import first_index
from snugfit.automl.data.sources.array_source import array_chunks, numbered_names
from snugfit.automl.data.sources.libsvm import PAIRS
from snugfit.automl.data.sources.source import Block, Chunk, TypedColumn, unique_names
from snugfit.automl.errors import InputError
from snugfit.automl.model.model import Model
from snugfit.automl.model.reading import Table
from snugfit.automl.recipes.text import TextScores
from snugfit.trainers.base.arrays import I32, U8, F64x2

if TYPE_CHECKING:
    from snugfit.automl.data.sources.arrow_block import ArrowBlock

NAME = "the table"
# A sparse matrix up to this size becomes plain columns, which every trainer can use. A larger one stays sparse.
MOST_DENSE_CELLS, MOST_DENSE_COLUMNS = 2**24, 2048
LARGEST_INTEGER = int(np.finfo(float).max)  # no float holds a larger one, so it is read as text


def as_paths(data: Any) -> list[str] | None:
    items = data if type(data) in (list, tuple) else [data]
    if len(items) and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return None


def is_sparse(data: Any) -> bool:
    return hasattr(type(data), "tocsr")  # asked of a data frame itself, it would search the columns


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)


def _fields(data: Any) -> Mapping[Any, Any] | None:
    """The cells of a dict, a pandas series, a named tuple or a numpy record."""
    if isinstance(data, Mapping):
        return data
    if isinstance(data, np.void) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, tuple) and hasattr(data, "_asdict"):
        return dict(data._asdict())
    if hasattr(data, "iloc") and data.ndim == 1:
        return dict(zip(data.index.tolist(), data.tolist(), strict=True))
    return None


def by_column(data: Any) -> Any:
    """A dict of columns for one record or several. Anything else stays as it is."""
    if isinstance(data, np.ndarray):
        return {name: data[name] for name in data.dtype.names} if data.dtype.names else data
    if not is_sparse(data) and (fields := _fields(data)) is not None:  # one of scipy's kinds is a dict
        if isinstance(data, Mapping) and all(map(_is_column, fields.values())):
            return fields if type(fields) is dict else dict(fields)
        return {name: [cell] for name, cell in fields.items()}
    if isinstance(data, list | tuple) and data and _fields(data[0]) is not None:
        records = [_fields(record) or {} for record in data]
        names = dict.fromkeys(name for record in records for name in record)
        return {name: [record.get(name) for record in records] for name in names}
    return data


def _is_matrix(data: Any) -> bool:
    return isinstance(data, np.ndarray | list | tuple) or is_sparse(data)


def _matrix(data: Any) -> Any:
    matrix: Any = data
    if hasattr(data, "filled"):  # a masked array
        matrix = data.astype(float).filled(np.nan)
    elif not is_sparse(data):
        matrix = np.asarray(data, None if isinstance(data, np.ndarray) else object)
    if matrix.ndim != 2:
        raise InputError(f"A table has 2 dimensions, and this array has {matrix.ndim}. Use reshape(1, -1) for one row.")
    return matrix.tocsr() if is_sparse(matrix) else matrix


def is_null(cell: Any) -> bool:
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or (np.isscalar(cell) and cell != cell)


def arrow_column(values: Any) -> Any:
    """Cells of mixed types become text."""
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    if hasattr(values, "to_arrow"):  # a polars series
        return values.to_arrow()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array([None if is_null(value) else str(value) for value in values], pa.string())


def _pairs(matrix: Any, first_index: int = 1) -> Any:
    """Each row of a matrix as LibSVM writes it."""
    import pyarrow as pa
    from pyarrow import compute

    if is_sparse(matrix):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        starts = matrix.indptr
        columns = matrix.indices
        values = matrix.data
    else:
        rows, columns = np.nonzero(matrix)
        starts = rows.searchsorted(np.arange(len(matrix) + 1))
        values = matrix[rows, columns]
    text = pa.large_string()
    halves = pa.array(columns + first_index).cast(text), pa.array(values.astype(np.float32)).cast(text)
    pairs = compute.binary_join_element_wise(*halves, pa.scalar(":", text))
    return compute.binary_join(pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), pairs), pa.scalar(" ", text))


def _matrix_columns(matrix: Any, named: Collection[str]) -> dict[str, Any]:
    names = numbered_names(matrix.shape[1])
    if not is_sparse(matrix):
        return dict(zip(names, matrix.T, strict=True))
    if matrix.shape[1] <= MOST_DENSE_COLUMNS and matrix.shape[0] * matrix.shape[1] <= MOST_DENSE_CELLS:
        return dict(zip(names, matrix.T.toarray(), strict=True))
    apart = np.isin(names, list(named))
    columns = {names[place]: matrix[:, [place]].toarray()[:, 0] for place in np.flatnonzero(apart)}
    return {PAIRS: _pairs(matrix[:, ~apart] if apart.any() else matrix), **columns}


def as_arrow(data: Any, named: Collection[str] = ()) -> Any:
    """The columns of a matrix are column_1, column_2 and so on. Of a large sparse one, only the `named` stay apart."""
    import pyarrow as pa

    from snugfit.automl.data.sources.arrow_block import without_views

    data = by_column(data)
    if _is_matrix(data):
        data = _matrix_columns(_matrix(data), named)
    elif hasattr(data, "iloc"):  # pandas: its index is no column, and its objects may be of mixed types
        names = unique_names(list(map(str, data.columns)))
        data = dict(zip(names, (column for _, column in data.items()), strict=True))
    if isinstance(data, dict):
        data = {str(name): arrow_column(values) for name, values in data.items()}
    try:
        table = pa.table(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"This {type(data).__name__} is no table: {error}") from None
    columns = [without_views(column) for column in table.columns]
    return pa.Table.from_arrays(columns, table.column_names, metadata=table.schema.metadata)


@dataclass
class _OneRow:
    """A block whose plain numbers and texts skip Arrow: converting each column would take longer than predicting."""

    cells: list[Any]
    column: Callable[[int], Any]  # as the caller holds it
    skipped: Counter[str] = field(default_factory=Counter)
    rows = 1

    def _converted(self, column: int) -> "ArrowBlock":
        from snugfit.automl.data.sources.arrow_block import ArrowBlock

        cell = self.cells[column]
        return ArrowBlock(NAME, 0, 1, {column: arrow_column([cell] if type(cell) is str else self.column(column))})

    def typed(self, column: int) -> TypedColumn | None:
        return None if type(self.cells[column]) is str else self._converted(column).typed(column)

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        cells = [self.cells[column] for column in columns.tolist()]
        texts_by_style = defaultdict(list)
        for j, (cell, style) in enumerate(zip(cells, styles.tolist(), strict=True)):
            if type(cell) is str:
                texts_by_style[style].append(j)
            elif not isinstance(cell, float) and not (type(cell) is int and abs(cell) <= LARGEST_INTEGER):
                own = slice(j, j + 1)
                cells[j] = self._converted(int(columns[j])).numbers(columns[own], styles[own])[0, 0]
        for style, texts in texts_by_style.items():
            strings = cell_text(Strings.of([cells[j] for j in texts]).cells(), 0)
            for j, value in zip(texts, parse_column(strings.cells(), style).tolist(), strict=True):
                cells[j] = value
        return np.array(cells, np.float64)[:, None]

    def strings(self, column: int, exact: bool = False) -> Strings:
        if type(cell := self.cells[column]) is str:
            return cell_text(Strings.of([cell]).cells(), 0, exact)
        return self._converted(column).strings(column, exact)

    def part(self, span: slice) -> "_OneRow":
        return self

    def locate(self, row: int) -> str:
        return f"{NAME}, row 1"


def row_block(cells: list[Any]) -> Block:
    return _OneRow(cells, lambda column: [cells[column]])


@functools.lru_cache(1)
def _names_of(keys: tuple[str, ...]) -> list[str]:
    """A service passes the same keys with every row."""
    return unique_names(list(keys))


def _one_row(data: Any) -> Table | None:
    block: Block
    if hasattr(data, "iloc") and len(data) == 1:
        block = _OneRow(data.to_numpy(object)[0].tolist(), lambda column: data.iloc[:, column])
    elif isinstance(data, dict) and all(type(values) is list and len(values) == 1 for values in data.values()):
        block = row_block([values[0] for values in data.values()])
    else:
        return None
    return Table(NAME, _names_of(tuple(map(str, data))), lambda columns: [Chunk.of(block, size=0)])


def _arrow_table(data: Any) -> Table:
    from snugfit.automl.data.sources.arrow_block import batch_blocks

    table = as_arrow(data)

    def chunks(columns: I32) -> Iterator[Chunk]:
        start = 0
        places = {column: column for column in columns.tolist()}
        for batch in table.to_batches():
            yield from (Chunk.of(block, size=0) for block in batch_blocks(NAME, start, batch, places))
            start += batch.num_rows

    return Table(NAME, unique_names(table.column_names), chunks)


def _sparse_table(matrix: Any, model: Model) -> Table:
    """A LibSVM file does not state its width, so all that is known is the last column that the model uses."""
    first = first_index(model.encoder)
    scores = (recipe for recipe in model.ensemble.recipes.values() if isinstance(recipe, TextScores))
    least = max((int(recipe.vocabulary.buckets.max(initial=0)) + 1 - first for recipe in scores), default=0)
    if matrix.shape[1] < least:
        raise InputError(f"The array has {matrix.shape[1]:,} columns, and the model was trained on at least {least:,}.")
    return _arrow_table({PAIRS: _pairs(matrix, first)})


def memory_table(data: Any, model: Model) -> Table:
    """A matrix has no names, so its columns must be those of the training data, in order, without the label."""
    data = by_column(data)
    if _is_matrix(data):
        matrix = _matrix(data)
        trained_columns = model.about["columns"]
        if trained_columns == [PAIRS] and matrix.shape[1] > 1:
            return _sparse_table(matrix, model)
        if matrix.shape[1] != len(trained_columns):
            raise InputError(
                f"The array has {matrix.shape[1]} columns, and the model was trained on {len(trained_columns)}."
            )
        if matrix.dtype.kind in "iuf" or is_sparse(matrix):
            return Table(NAME, trained_columns, lambda columns: array_chunks(NAME, matrix))
        data = dict(zip(trained_columns, matrix.T, strict=True))
    return _one_row(data) or _arrow_table(data)
