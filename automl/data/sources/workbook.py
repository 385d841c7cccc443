"""A workbook's sheet as a source.

Its rows are written out as CSV, only so that titles, headers and footers are found by the same rules. The cells of
the rows that turn out to be data then go into a spool, in the types that the workbook gave them.
"""

import csv
import itertools
import re
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotLoaded,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from snugfit.automl.data.cells.strings import loosely
from snugfit.automl.data.options import Dialect
from snugfit.automl.data.sources.arrow_source import ArrowSource
from snugfit.automl.data.sources.csv_source import CsvSource
from snugfit.automl.data.sources.files import open_binary, size_of
from snugfit.automl.data.sources.separators import TITLE_ROWS
from snugfit.automl.data.sources.source import Chunk, Progress, Scan, Span, Wanted
from snugfit.automl.data.sources.spool import row_batches, spelled, write_spool
from snugfit.automl.errors import InputError, suggestion
from snugfit.trainers.base.arrays import I32, Array

LONGEST_SPELLING = 1000  # of a cell in the CSV
EXACT_INTEGERS = 2**53
CELL_BYTES = 32  # calamine holds this for each cell up to the furthest filled one, even an empty one
XLS_GROWTH = 40  # the same for each byte of an older workbook, at most
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')


@dataclass(frozen=True)
class SheetSource:
    rows: ArrowSource
    every_row: ArrowSource  # with the empty rows between the others, which `predict` keeps
    separator = None

    @property
    def name(self) -> str:
        return self.rows.name

    @property
    def columns(self) -> list[str]:
        return self.rows.columns

    @property
    def size(self) -> int:
        return self.rows.size

    @property
    def estimated_rows(self) -> float:
        return self.rows.estimated_rows

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        return self.rows.scan(wanted, progress)

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        return (self.every_row if every_row else self.rows).chunks(span, columns)


def open_sheet(
    path: str, name: str, dialect: Dialect, expected: Collection[str], scratch: Path, on_note: Callable[[str], None]
) -> SheetSource:
    try:
        with open_binary(path) as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheet = (
            _named_sheet(workbook, name, dialect.sheet) if dialect.sheet else _likely_sheet(workbook, name, expected)
        )
        grid = _Grid(sheet)
    except CalamineError as error:
        raise InputError(f"{name} is no workbook that can be read ({error}).") from None
    others = [repr(other.name) for other in _worksheets(workbook) if other.name != sheet.name]
    if others and not dialect.sheet:
        on_note(f"{name}: the sheet {sheet.name!r} is read, and not {', '.join(others)}. --sheet chooses another.")
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with (folder / "text").open("w", encoding="utf-8", newline="") as copy:
        csv.writer(copy, lineterminator="\n").writerows(map(_as_line, grid.rows(across=False)))
    text = CsvSource.open(str(folder / "text"), name, replace(dialect, encoding="utf-8", separator=","), expected)
    lines, skipped = _data_lines(text, every_row=False)
    rows = _spooled(grid, text, lines, skipped, folder / "rows")
    more_lines, skipped = _data_lines(text, every_row=True)
    every_row = rows if len(more_lines) == len(lines) else _spooled(grid, text, more_lines, skipped, folder / "every")
    size = size_of(path)
    return SheetSource(replace(rows, size=size), replace(every_row, size=size))


def _worksheets(workbook: Any) -> list[Any]:
    return [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def _load(workbook: Any, name: str) -> Any:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _named_sheet(workbook: Any, name: str, wanted: str) -> Any:
    names = [sheet.name for sheet in _worksheets(workbook)]
    for candidate in names:
        if loosely(candidate) == loosely(wanted):
            return _load(workbook, candidate)
    raise InputError(f"{name} has no sheet {wanted!r}. {suggestion(wanted, names)}")


def _likely_sheet(workbook: Any, name: str, expected: Collection[str]) -> Any:
    """The first visible one whose header has an expected column, or else the first that holds a table."""
    visible = [sheet.name for sheet in _worksheets(workbook) if sheet.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise InputError(f"{name} has no visible sheet of cells. Name one with --sheet.")
    wanted = set(map(loosely, expected))
    tables, filled = [], []
    for candidate in visible:
        sheet = _load(workbook, candidate)
        if sheet.height > 1 and sheet.width > 1:
            if len(visible) == 1 or not wanted or wanted & _header_words(sheet):
                return sheet
            tables.append(candidate)
        elif sheet.height:
            filled.append(candidate)
        del sheet  # before the next is loaded
    return _load(workbook, [*tables, *filled, *visible][0])


def _header_words(sheet: Any) -> set[str]:
    """Of the first of the fullest rows near the top."""
    top = itertools.islice(sheet.iter_rows(), sheet.start[0], sheet.start[0] + TITLE_ROWS)
    header: list[Any] = max(top, key=lambda row: len(row) - row.count(""), default=[])
    return {loosely(spelled(_plain(cell))) for cell in header}


def _plain(cell: Any) -> Any:
    """A workbook holds every number as a float, and an empty cell as empty text."""
    if type(cell) is float and cell.is_integer() and abs(cell) < EXACT_INTEGERS:
        return int(cell)
    return None if cell == "" else cell


def _as_line(row: list[Any]) -> list[str]:
    """On one line, so that lines number the rows."""
    if row.count(None) == len(row):
        return [""] * len(row)
    return [" ".join(part.strip() for part in spelled(cell)[:LONGEST_SPELLING].splitlines()) for cell in row]


class _Grid:
    """A sheet's rows from its first, in which a merged cell's value stands in all of its rows."""

    def __init__(self, sheet: Any) -> None:
        self._sheet = sheet
        self._merges: dict[int, list[tuple[int, range]]] = defaultdict(list)  # by first row: last row and columns
        try:
            ranges = sheet.merged_cell_ranges or []
        except (MergedCellsNotSupported, MergedCellsNotLoaded):  # OpenDocument's are not reported
            ranges = []
        left = sheet.start[1] if sheet.height else 0
        for (top, first), (bottom, last) in ranges:
            if 0 <= first - left < sheet.width:
                self._merges[top].append((bottom, range(first - left, min(last - left + 1, sheet.width))))

    def rows(self, across: bool) -> Iterator[list[Any]]:
        """With `across` it stands in all of its columns too, which would make a title look like a header."""
        running: list[tuple[int, range, Any]] = []
        groups: list[Any] = []
        for number, cells in enumerate(self._sheet.iter_rows() if self._sheet.height else ()):
            row = list(map(_plain, cells)) if cells.count("") < len(cells) else [None] * len(cells)
            starting = self._merges.get(number, [])
            running = [merge for merge in running if merge[0] >= number]
            running += [(bottom, columns, row[columns[0]]) for bottom, columns in starting]
            starts_header = self._starts_tall_header(number, row)
            for _, columns, value in running:
                for column in columns if across or starts_header else columns[:1]:
                    row[column] = value
            if groups:
                row = [_under(group, cell) for group, cell in zip(groups, row, strict=True)]
            groups = row if starts_header else []
            yield [None] * len(row) if starts_header else row

    def _starts_tall_header(self, number: int, row: list[Any]) -> bool:
        """Names that span two rows, beside a group's name that spans the names below it, and no such row above."""
        merges = self._merges.get(number, [])
        if number >= TITLE_ROWS or not all(cell is None or isinstance(cell, str) for cell in row):
            return False
        has_tall_name = any(bottom == number + 1 for bottom, _ in merges)
        has_group = any(bottom == number and len(columns) > 1 for bottom, columns in merges)
        return (
            has_tall_name and has_group and not any(top < number and len(own) > 1 for top, own in self._merges.items())
        )


def _under(group: Any, cell: Any) -> Any:
    return cell if group in (None, cell) else f"{group} {spelled(cell)}".strip()


def _data_lines(text: CsvSource, every_row: bool) -> tuple[Array, Counter[str]]:
    lines = [np.empty(0, np.int64)]
    skipped: Counter[str] = Counter()
    for block in text.blocks(every_row):
        lines.append(block.lines)
        skipped += block.skipped
    return np.concatenate(lines), skipped


def _spooled(grid: _Grid, text: CsvSource, lines: Array, skipped: Counter[str], path: Path) -> ArrowSource:
    is_data = np.zeros(lines.max(initial=0), bool)
    is_data[lines - 1] = True
    rows = itertools.compress(grid.rows(across=True), is_data.tolist())
    write_spool(path, row_batches(text.columns, rows))
    source = ArrowSource.open(str(path), text.name, "spool", path.parent)
    return replace(source, skipped=skipped, first_row=int(lines[0]) - 1 if len(lines) else 0, handwritten=True)


def held_bytes(path: str) -> int:
    """About the most that reading a workbook holds at once: the file, its texts, and a sheet."""
    size = size_of(path)
    with open_binary(path) as file:
        if not zipfile.is_zipfile(file):
            return XLS_GROWTH * size
        with zipfile.ZipFile(file) as archive:
            cells = 0
            for member in archive.namelist():
                with archive.open(member) as content:
                    if corner := _DIMENSION.search(content.read(4096)):
                        width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                        cells = max(cells, width * int(corner[2]))
            return 2 * size + 3 * sum(member.file_size for member in archive.infolist()) + CELL_BYTES * cells
