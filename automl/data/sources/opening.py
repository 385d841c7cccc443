"""Opens files as the kinds of source that their contents show, whatever their names."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from snugfit.automl.data.cells.strings import loosely
from snugfit.automl.data.options import MAX_COLUMNS, Dialect
from snugfit.automl.data.sources import archive
from snugfit.automl.data.sources.array_source import NpySource
from snugfit.automl.data.sources.csv_layout import EmptyFile, Layout
from snugfit.automl.data.sources.csv_rows import BAD
from snugfit.automl.data.sources.csv_source import CsvSource
from snugfit.automl.data.sources.files import public_name
from snugfit.automl.data.sources.formats import DATABASES, Format, format_of
from snugfit.automl.data.sources.json_lines import JsonLinesSource
from snugfit.automl.data.sources.libsvm import LibsvmSource
from snugfit.automl.data.sources.names import listed
from snugfit.automl.data.sources.partitions import PartitionedSource, Partitions, written_values
from snugfit.automl.data.sources.source import Source
from snugfit.automl.errors import InputError
from snugfit.automl.units import counted

HINTED_COLUMNS = 100  # of the first file, by which the headers of the others are found
MOST_NOTES = 10


def open_sources(
    paths: list[str],
    dialect: Dialect,
    expected: Collection[str],
    scratch: Path,
    on_note: Callable[[str], object] = warnings.warn,
) -> list[Source]:
    """`expected` names columns that the caller knows of. `scratch` is a folder that outlives the sources."""
    opener = Opener(dialect, scratch, expected, Partitions.of(map(written_values, paths)))
    sources = opener.open_all(paths)
    if not sources:
        raise all_empty(paths)
    for note in opener.notes:
        on_note(note)
    keys = json_keys(sources)
    return [with_json_keys(source, keys) for source in sources]


def all_empty(paths: list[str]) -> InputError:
    others = f", like the other {counted(len(paths) - 1, 'file')}" if len(paths) > 1 else ""
    return InputError(f"{public_name(paths[0])} is empty{others}.")


def json_keys(sources: Iterable[Source]) -> list[str]:
    """Writers leave out the keys of nulls, so the columns of JSON Lines are those of all its files."""
    keys: dict[str, None] = {}
    for source in sources:
        if isinstance(inner := _innermost(source), JsonLinesSource):
            keys.update(dict.fromkeys(inner.columns))
    return list(keys)


def with_json_keys(source: Source, keys: list[str]) -> Source:
    if isinstance(source, PartitionedSource) and keys:
        return replace(source, file=with_json_keys(source.file, [key for key in keys if key not in source.values]))
    return source.with_columns(keys) if isinstance(source, JsonLinesSource) else source


def _innermost(source: Source) -> Source:
    return _innermost(source.file) if isinstance(source, PartitionedSource) else source


def check_options(paths: list[str], dialect: Dialect) -> None:
    """A --query or --sheet that nothing takes would leave rows in that the user meant to leave out."""
    takers = {
        "--query": (dialect.query, DATABASES, "database"),
        "--sheet": (dialect.sheet, [Format.WORKBOOK], "workbook"),
    }
    for option, (given, formats, what) in takers.items():
        if given and not any(format_of(path, public_name(path), dialect) in (*formats, Format.ZIP) for path in paths):
            raise InputError(f"{option} is for a {what}, and {public_name(paths[0])} is none.")


@dataclass
class Opener:
    """Opens the files of one table. What the first has shown helps with the others."""

    dialect: Dialect
    scratch: Path
    expected: Collection[str]  # columns that a header is known by
    partitions: Partitions
    named: Collection[str] | None = None  # in training, all that the options name; other columns become features
    notes: list[str] = field(default_factory=list)
    first_columns: list[str] | None = None
    first_is_json: bool = False
    first_layout: Layout | None = None

    def open_all(self, paths: list[str]) -> list[Source]:
        """Empty files, which Spark writes for empty partitions, give no source."""
        sources = []
        for path in paths:
            name = public_name(path)
            form = format_of(path, name, self.dialect)
            for source in self._open_zip(path, name) if form is Format.ZIP else self._open_file(path, name, form):
                sources.append(self.partitions.add_to(source, written_values(path)))
                self._compare_columns(source)
        return sources

    def _note(self, note: str) -> None:
        if len(self.notes) < MOST_NOTES and note not in self.notes:
            self.notes.append(note)

    def _compare_columns(self, source: Source) -> None:
        if len(source.columns) > MAX_COLUMNS:
            raise InputError(f"{source.name} has {len(source.columns):,} columns; the limit is {MAX_COLUMNS:,}.")
        if self.first_columns is None:
            self.first_columns = source.columns
            self.first_is_json = isinstance(_innermost(source), JsonLinesSource)
        elif self.named is not None and source.columns != self.first_columns and not self._are_json(source):
            known = set(map(loosely, self.first_columns))
            if extra := [column for column in source.columns if loosely(column) not in known]:
                self._note(f"The first file lacks columns that a later one has, so they are left out: {listed(extra)}.")

    def _are_json(self, source: Source) -> bool:
        """Both this file and the first, so that the keys of both are columns."""
        return self.first_is_json and isinstance(_innermost(source), JsonLinesSource)

    def _open_zip(self, path: str, name: str) -> list[Source]:
        members = archive.unpack(path, name, self.scratch)
        if len(members) > 1:
            self._note(f"{name}: {listed(list(members))} are read as one table.")
        written = {member: written_values(f"/{member}") for member in members}
        partitions = Partitions.of(written.values(), self.named)
        sources = []
        for member, copy in members.items():
            form = format_of(copy, f"{name}/{member}", self.dialect)
            if form is Format.ZIP:
                raise InputError(f"{name}/{member} is a zip within a zip. Unpack it first.")
            for source in self._open_file(copy, f"{name}/{member}", form):
                sources.append(partitions.add_to(source, written[member]))
        return sources

    def _open_file(self, path: str, name: str, form: Format) -> list[Source]:
        try:
            source = self._open(path, name, form)
        except EmptyFile:
            return []
        return [source] if source.columns else []

    def _open(self, path: str, name: str, form: Format) -> Source:
        expected = {*self.expected, *(self.first_columns or [])[:HINTED_COLUMNS]}
        match form:
            case Format.DELIMITED:
                return self._open_delimited(path, name, expected)
            case Format.JSON_LINES:
                wanted = {*self.expected, *(self.named or ())} - set(self.partitions.types)
                return JsonLinesSource.over(CsvSource.open_lines(path, name, self.dialect), wanted)
            case Format.LIBSVM:
                return LibsvmSource(CsvSource.open_lines(path, name, self.dialect))
            case Format.NPY:
                return replace(NpySource.open(path), name=name)
            case Format.WORKBOOK:
                from snugfit.automl.data.sources.workbook import open_sheet

                return open_sheet(path, name, self.dialect, expected, self.scratch, self._note)
        return self._open_typed(path, name, form)

    def _open_delimited(self, path: str, name: str, expected: Collection[str]) -> Source:
        source = CsvSource.open(path, name, self.dialect, expected, self.first_layout)
        if self.first_layout is None:
            self.first_layout = source.layout
            if source.layout.row_names:
                self._note(f"{name}: the header is one field short, so the first field is read as the row's name.")
        return source

    def _open_typed(self, path: str, name: str, form: Format) -> Source:
        """These go through pyarrow, which is imported only for them."""
        from snugfit.automl.data.sources.arrow_source import UNNAMED_INDEX, ArrowSource, Form

        if form in DATABASES:
            from snugfit.automl.data.sources.database import query_result

            return ArrowSource.open(
                query_result(path, name, self.dialect.query, self.scratch), name, "spool", self.scratch
            )
        if form is Format.ARFF:
            from snugfit.automl.data.sources.arff import spool_arff

            spool = Path(tempfile.mkdtemp(dir=self.scratch), "rows")
            bad = spool_arff(path, name, self.dialect.encoding, self.dialect.skip_bad_rows, spool)
            return replace(ArrowSource.open(str(spool), name, "spool", self.scratch), skipped=+Counter({BAD: bad}))
        forms: dict[Format, Form] = {
            Format.PARQUET: "parquet",
            Format.ARROW_FILE: "file",
            Format.ARROW_STREAM: "stream",
        }
        source = ArrowSource.open(path, name, forms[form], self.scratch)
        # Outside training, pandas' index is there for --keep, and for a model that has used it.
        wanted = set(map(loosely, (*self.expected, *(self.named or ()))))
        unwanted = [column for column in source.index if loosely(column) not in wanted]
        titled = [column for column in unwanted if not UNNAMED_INDEX.fullmatch(column)]
        if self.named is None:
            unwanted = [column for column in unwanted if column not in titled]
        elif titled:
            self._note(f"pandas' index, {listed(titled)}, is left out. Save it with reset_index() to make it a column.")
        return source.without(unwanted) if unwanted else source
