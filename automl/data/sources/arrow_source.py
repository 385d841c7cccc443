"""Parquet files, Arrow files and spools as a source."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from snugfit.automl.data.sources import spool
from snugfit.automl.data.sources.arrow_block import ArrowBlock, batch_blocks
from snugfit.automl.data.sources.files import is_remote, open_binary, size_of
from snugfit.automl.data.sources.names import shared_names
from snugfit.automl.data.sources.source import Chunk, Progress, Scan, Span, Wanted, even_spans
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import I32
from snugfit.trainers.base.draws import row_draws, subseed

Form = Literal["parquet", "file", "stream", "spool"]
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
SAMPLED_GROUPS = 512  # of the whole input, if it has many more. In a sorted table, each is worth about one row.
MOST_WAITING_ARRAYS = 20_000  # of the sample, before they are joined and written; each takes about 400 bytes
MOST_WAITING_BATCHES = 32  # their small buffers, strewn among large ones, keep freed memory from being reused


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{name} cannot be read; it may be cut short or damaged: {error}") from None


def _pandas_facts(schema: Any) -> tuple[set[str], set[str]]:
    """The names of the stored index, and of the categoricals, whose type Parquet keeps only for text."""
    try:
        facts = schema.pandas_metadata or {}
        index = {name for name in facts.get("index_columns", []) if isinstance(name, str)}
        return index, {c["field_name"] for c in facts.get("columns", []) if c["pandas_type"] == "categorical"}
    except (ValueError, KeyError, TypeError, AttributeError):  # the columns are readable without it
        return set(), set()


@dataclass(frozen=True, slots=True)
class ArrowSource:
    path: str
    name: str
    size: int
    form: Form
    scratch: Path
    columns: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)  # rows of each row group, or of the whole file
    places: list[int] | None = None  # of the columns in the file, if some are left out
    index: tuple[str, ...] = ()  # the columns that pandas stored its index in
    categorical: frozenset[int] = frozenset()  # places in the file
    types: list[Any] | None = None  # of a spool's columns, over all its batches
    skipped: Counter[str] | None = None  # rows that were left out of a spool
    first_row: int = 0  # rows above those of a spool
    handwritten: bool = False  # people typed the cells, so words such as N/A stand for gaps
    separator = None

    @staticmethod
    def open(path: str, name: str, form: Form, scratch: Path) -> "ArrowSource":
        source = ArrowSource(path, name, size_of(path), form, scratch)
        if form == "spool":
            return source._with_spooled_columns()
        with source._reader() as reader:
            if form == "parquet":
                schema = reader.schema_arrow
                counts = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
            else:
                schema = reader.schema
                counts = [sum(batch.num_rows for batch in source._ipc_batches([0]))] if schema.names else []
        stored = schema.names
        columns = shared_names(tuple(stored))
        index, categorical = _pandas_facts(schema)
        return replace(
            source,
            columns=columns,
            counts=counts,
            index=tuple(
                own for own, raw in zip(columns, stored, strict=True) if raw in index or UNNAMED_INDEX.fullmatch(raw)
            ),
            categorical=frozenset(place for place, raw in enumerate(stored) if raw in categorical),
        )

    def _with_spooled_columns(self) -> "ArrowSource":
        rows = 0
        names: list[str] = []
        types: list[Any] = []
        for batch in spool.read_spool(self.path):
            rows += batch.num_rows
            names = names or batch.schema.names
            types = list(map(spool.wider_type, types or batch.schema.types, batch.schema.types))
        return replace(self, columns=shared_names(tuple(names)), counts=[rows], types=types)

    def without(self, names: list[str]) -> "ArrowSource":
        places = [place for place, name in enumerate(self.columns) if name not in names]
        return replace(self, columns=shared_names(tuple(self.columns[place] for place in places)), places=places)

    @property
    def estimated_rows(self) -> int:
        return sum(self.counts)

    @contextlib.contextmanager
    def _reader(self, places: list[int] | None = None) -> Iterator[Any]:
        remote = is_remote(self.path)
        with _explained(self.name), open_binary(self.path, in_order=False) if remote else pa.OSFile(self.path) as file:
            if self.form == "parquet":
                from snugfit.automl.data.sources.parquet import open_parquet

                yield open_parquet(file, remote)
            else:
                options = pa.ipc.IpcReadOptions(included_fields=places, use_threads=False)
                yield (pa.ipc.open_file if self.form == "file" else pa.ipc.open_stream)(file, options=options)

    def _ipc_batches(self, places: list[int]) -> Iterator[Any]:
        if self.form == "spool":
            yield from (batch.select(places) for batch in spool.read_spool(self.path))
            return
        with self._reader(places) as reader:
            yield from map(reader.get_batch, range(reader.num_record_batches)) if self.form == "file" else reader

    def _stored_blocks(self, groups: Sequence[int], places: list[int]) -> Iterator[ArrowBlock]:
        """Their arrays are keyed by place in the file."""
        if self.form != "parquet":
            start = self.first_row
            for batch in self._ipc_batches(places):
                yield from batch_blocks(self.name, start, batch, {place: at for at, place in enumerate(places)})
                start += batch.num_rows
            return
        from snugfit.automl.data.sources.parquet import RowGroups

        with self._reader() as reader:
            stored = RowGroups(reader, places, self.scratch)
            starts = list(itertools.accumulate(self.counts, initial=self.first_row))
            for group in groups:
                start = starts[group]
                for arrays in stored.batches(group):
                    yield ArrowBlock(self.name, start, len(arrays[0]), dict(zip(places, arrays, strict=True)))
                    start += len(arrays[0])

    def _blocks(self, groups: Sequence[int], columns: list[int]) -> Iterator[ArrowBlock]:
        if not self.estimated_rows:
            return
        places = [self.places[column] for column in columns] if self.places else columns
        for block in self._stored_blocks(groups, places):
            arrays = {
                column: self._typed(block.arrays[place], place) for column, place in zip(columns, places, strict=True)
            }
            skipped = Counter(self.skipped if block.start == self.first_row else None)
            yield ArrowBlock(self.name, block.start, block.rows, arrays, skipped, self.handwritten)

    def _typed(self, array: Any, place: int) -> Any:
        if place in self.categorical and not pa.types.is_dictionary(array.type):
            return array if pa.types.is_nested(getattr(array, "storage", array).type) else array.dictionary_encode()
        return spool.widened(array, self.types[place]) if self.types else array

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        rows = self.estimated_rows
        spans = even_spans(len(self.counts), self.size, wanted.span_size)
        if wanted.share >= 1 or not rows:
            progress(self.size)
            return Scan(self, self, spans, rows, rows)
        sampled = 0
        groups = self._sampled_groups(wanted)
        share = wanted.share * len(self.counts) / len(groups)
        picks = self._picks(groups, share, wanted.seed, progress)
        with pa.OSFile(str(wanted.sample_path), "wb") as file:
            for batch in _joined(picks, most=min(int(1 / share), MOST_WAITING_BATCHES)):
                spool.write_batch(file, batch)
                sampled += batch.num_rows
        sample = ArrowSource(
            path=str(wanted.sample_path),
            name=self.name,
            size=self.size,
            form="spool",
            scratch=self.scratch,
            columns=self.columns,
            counts=[sampled],
            handwritten=self.handwritten,
        )
        return Scan(self, sample, spans, rows, sampled)

    def _sampled_groups(self, wanted: Wanted) -> Sequence[int]:
        """One at random from each stretch of row groups, or all. Within a group, Arrow cannot seek."""
        total = len(self.counts)
        part = self.size / wanted.input_size if wanted.input_size else math.inf
        count = math.ceil(min(max(SAMPLED_GROUPS * part, wanted.share * total), total))
        if 2 * count > total:
            return range(total)
        edges = np.arange(count + 1) * total // count
        draws = row_draws(subseed(wanted.seed, total), 0, count).astype(float)
        return [int(group) for group in edges[:-1] + draws * np.diff(edges)]

    def _picks(self, groups: Sequence[int], share: float, seed: int, progress: Progress) -> Iterator[Any]:
        rows = sum(self.counts[group] for group in groups)
        for block in self._blocks(groups, list(range(len(self.columns)))):
            picks = np.flatnonzero(row_draws(seed, block.start - self.first_row, block.rows) < share)
            batch = pa.RecordBatch.from_arrays(list(block.arrays.values()), self.columns)
            yield batch.take(pa.Array.from_buffers(pa.int64(), len(picks), [None, pa.py_buffer(picks)]))
            progress(self.size * block.rows / rows)

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        groups = range(len(self.counts))[span.start : span.stop]
        for block in self._blocks(groups, sorted(set(columns.tolist())) or [0]):
            yield Chunk.of(block, self.size * block.rows / self.estimated_rows)


def _joined(batches: Iterator[Any], most: int) -> Iterator[Any]:
    """Up to `most` batches as one, while their types agree."""
    waiting: list[Any] = []
    for batch in batches:
        full = len(waiting) >= most or len(waiting) * batch.num_columns > MOST_WAITING_ARRAYS
        if waiting and (full or batch.schema != waiting[0].schema):
            yield pa.concat_batches(waiting)
            waiting = []
        waiting.append(batch)
    if waiting:
        yield pa.concat_batches(waiting)
