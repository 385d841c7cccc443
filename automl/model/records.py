"""Records, from a request or a dict. Each is read by the training conventions alone, whatever it comes with."""

import datetime
import decimal
from types import NoneType
from typing import Any

import numpy as np

from snugfit.automl.data.cells.decimals import COMMA
from snugfit.automl.data.columns.encoder import CATEGORY, ENTRY, NUMBER, Encoder
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import unique_names
from snugfit.automl.errors import InputError
from snugfit.automl.model.model import Model
from snugfit.automl.model.reading import Table
from snugfit.automl.model.tables import NAME, by_column, is_null, is_sparse, memory_table

EXACT_INTEGERS = 2**53  # from here on, one float stands for several integers


def has_lost_digits(cell: Any) -> bool:
    return isinstance(cell, float) and EXACT_INTEGERS <= abs(cell) < np.inf


def _spelled(cell: Any, part: int, mark: str) -> str | None:
    """Text that is read as the cell itself would be."""
    if isinstance(cell, str):
        return cell
    if is_null(cell):
        return None
    if isinstance(cell, datetime.timedelta):
        if part != NUMBER:
            return f"PT{_spelled(cell.total_seconds(), part, mark)}S"
        cell = cell.total_seconds()
    if isinstance(cell, float | np.floating):
        if float(cell).is_integer() and abs(float(cell)) < EXACT_INTEGERS:
            return str(int(cell))
        return str(float(cell) if part == NUMBER else cell).replace(".", mark)
    if isinstance(cell, decimal.Decimal):
        return str(cell).replace(".", mark)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, list | tuple | np.ndarray):
        return f"[{', '.join(map(str, cell))}]" if part == ENTRY else " ".join(map(str, cell))
    return str(cell)


def _of_one_type(cells: list[Any], encoder: Encoder, column: int) -> list[Any]:
    """Arrow gives a column one type and one zone, which would let a cell change the meaning of another."""
    first = encoder.features.column.searchsorted(column)
    part = int(encoder.features.part[first])
    mark = "," if part == NUMBER and encoder.features.style[first] & COMMA else "."
    kinds = set(map(type, cells)) - {NoneType}
    is_mixed = len(kinds) > 1
    if part == NUMBER and mark == "." and kinds <= {int, float}:
        return cells
    if part == CATEGORY and any(issubclass(kind, float) for kind in kinds):
        for row, cell in enumerate(cells, 1):
            if has_lost_digits(cell):
                raise InputError(
                    f"Column {encoder.names[column]!r} holds {cell} at row {row:,}. A float keeps too few digits to "
                    "tell such codes apart. Write it as a string or an integer."
                )
        is_mixed |= len({cell.is_integer() for cell in cells if isinstance(cell, float) and cell == cell}) > 1
    if any(issubclass(kind, datetime.datetime) for kind in kinds):
        is_mixed |= len({str(cell.tzinfo) for cell in cells if isinstance(cell, datetime.datetime)}) > 1
    return [_spelled(cell, part, mark) for cell in cells] if is_mixed else cells


def table_for(model: Model, data: Any) -> Table:
    """Dicts and lists of them are records. Any other table in memory may have conventions of its own, as a file may."""
    columns = by_column(data)
    if not isinstance(columns, dict) or is_sparse(data) or isinstance(data, np.ndarray):
        return memory_table(columns, model)
    columns = dict(columns)
    keys = list(columns)
    names = Columns(unique_names(list(map(str, keys))), NAME)
    for column, name in enumerate(model.encoder.names):
        if (place := names.get(name)) is not None and isinstance(cells := columns[keys[place]], list | tuple):
            columns[keys[place]] = _of_one_type(list(cells), model.encoder, column)
    return memory_table(columns, model)._replace(of_records=True)
