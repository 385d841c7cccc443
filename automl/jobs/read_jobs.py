"""The jobs that turn files into a cache or a description."""

import functools
import itertools
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.context import context
from snugfit.automl.data.cache import dataset, keys, shard
from snugfit.automl.data.columns.describe import describe
from snugfit.automl.data.columns.schema import Schema, infer_schema
from snugfit.automl.data.options import TAGS, Dialect, ReadOptions
from snugfit.automl.data.sources import files, formats
from snugfit.automl.data.sources.csv_source import WIDE
from snugfit.automl.data.sources.footprint import reading_plan
from snugfit.automl.data.sources.opening import Opener, check_options, json_keys, with_json_keys
from snugfit.automl.data.sources.sample import Sample
from snugfit.automl.data.sources.source import Reached, Scan, Source, Span, Wanted
from snugfit.automl.errors import InputError
from snugfit.automl.jobs.packed import Packed
from snugfit.automl.units import MIB
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.base.threads import in_order

TINY_FILE = 2**16
TIMED_CHUNKS = 4  # the first ones also pay for loading kernels
ROOM_A_SAMPLED_CELL = 64  # a cell takes about 24 bytes while it is judged, within half of the room
MOST_SAMPLED_CELLS = 2**24  # at once


class Identity(NamedTuple):
    digest: str
    size: int


@dataclass
class Opened:
    """The sources of a batch of files."""

    sources: Packed[list[Source]]
    opener: Packed[Opener]  # with what it has learned
    count: int
    columns: int  # of the first
    size: int
    estimated_rows: float
    notes: list[str]


@dataclass
class Scanned:
    scans: Packed[list[Scan]]
    span_sizes: list[float]  # of all its sources, in order
    guesses: dict[int, int]  # the start of each of those spans that is a guess, by its place
    is_text: bool


class Stretch(NamedTuple):
    """Consecutive spans of a batch."""

    scans: Packed[list[Scan]]
    start: int
    stop: int


@dataclass
class Shard:
    number: int
    stretches: list[Stretch]
    size: float
    start: int  # of its only span, if that is a guess; else 0


def _thread_plan(columns: int) -> Plan:
    plan = Plan(passing=2 * MIB)
    if columns <= WIDE:
        plan.add(np.uint8, text=2 * MIB, cell_bounds=2 * MIB, numbers=2 * MIB, codes=2 * MIB)
    else:
        plan.add(np.uint8, text=4 * MIB, cell_bounds=6 * MIB, numbers=8 * MIB, codes=4 * MIB)
    return plan


def _shared_plan(columns: int) -> Plan:
    plan = Plan(passing=16 * MIB)
    plan.add(np.uint8, names=(columns, 100), bins_and_tallies=(columns, 400))
    return plan


def reading_threads(columns: int, reserved: int = 0) -> int:
    return context.threads_for(_thread_plan(columns).working, reserved + _shared_plan(columns).working)


def _threads_for(size: float, pieces: int, columns: int, reserved: int = 0) -> int:
    """On tiny files, threads would only wait for each other's turn in Python."""
    return 1 if size < TINY_FILE * pieces else reading_threads(columns, reserved)


def needed_room(paths: list[str], dialect: Dialect) -> int:
    return reading_plan(paths, dialect).working + _thread_plan(0).working + _shared_plan(0).working


def list_files(patterns: list[str], dialect: Dialect | None = None) -> list[str]:
    """Given a `dialect`, it also checks that the files have a use for it."""
    paths = files.expand(patterns)
    if dialect:
        check_options(paths, dialect)
    return paths


def stamps(paths: list[str]) -> list[files.Stamp]:
    return list(map(files.stamp_of, paths))


def identify(paths: list[str], query: str | None, scratch: Path) -> list[Identity]:
    """A database is known by the rows that the query gives, which may change while its file does not."""
    known: dict[object, Identity] = {}  # links to one file are read once
    identities = []
    for path in paths:
        key = path if files.is_remote(path) else ((status := os.stat(path)).st_dev, status.st_ino or path)
        if key not in known and formats.is_database(path):
            from snugfit.automl.data.sources.database import query_result

            result = query_result(path, files.public_name(path), query, scratch)
            known[key] = Identity(files.content_digest(result), files.size_of(result))
        elif key not in known:
            known[key] = Identity(files.identity(path), files.size_of(path))
        identities.append(known[key])
        context.progress(1)
    return identities


def open_files(packed: Packed[Opener], paths: list[str], changes: dict[str, Any]) -> Opened:
    """`changes` replace fields of the opener."""
    opener = replace(packed.unpacked(), notes=[], **changes)
    sources = opener.open_all(paths)
    context.progress(len(paths))
    return Opened(
        sources=Packed(sources),
        opener=Packed(opener),
        count=len(sources),
        columns=len(sources[0].columns) if sources else 0,
        size=sum(source.size for source in sources),
        estimated_rows=sum(source.estimated_rows for source in sources),
        notes=opener.notes,
    )


def parsing_rate(sources: Packed[list[Source]]) -> float:
    """Stored bytes a second that all threads could turn into numbers, at best."""
    source = sources.unpacked()[0]
    columns = np.arange(len(source.columns), dtype=np.int32)
    rate = 0.0
    for chunk in itertools.islice(source.chunks(Span(), columns), TIMED_CHUNKS):
        started = time.thread_time()
        chunk.parse().numbers(columns, np.zeros(len(columns), np.uint8))
        rate = max(rate, chunk.size / max(time.thread_time() - started, 1e-9))
    return context.threads * rate


def scan(opened: Opened, first: int, share: float, span_size: int, input_size: int, scratch: Path) -> Scanned:
    """Sources are numbered from `first`, which seeds their samples."""

    def one(numbered: tuple[int, Source]) -> Scan:
        number, source = numbered
        wanted = Wanted(
            share=share,
            seed=number,
            sample_path=scratch / f"sample-{number}",
            span_size=span_size,
            input_size=input_size,
        )
        return source.scan(wanted, context.progress)

    threads = _threads_for(opened.size, opened.count, opened.columns)
    scans = list(in_order(one, enumerate(opened.sources.unpacked(), first), threads))
    spans = [span for scan in scans for span in scan.spans]
    return Scanned(
        scans=Packed(scans),
        span_sizes=[span.size for span in spans],
        guesses={place: span.start for place, span in enumerate(spans) if span.is_guess},
        is_text=all(scan.is_text for scan in scans),
    )


def _all_scans(batches: list[Scanned]) -> list[Scan]:
    scans = [scan for batch in batches for scan in batch.scans.unpacked()]
    if names := json_keys(scan.source for scan in scans):
        for scan in scans:
            is_whole = scan.sample is scan.source
            scan.source = with_json_keys(scan.source, names)
            scan.sample = scan.source if is_whole else with_json_keys(scan.sample, names)
    return scans


def _infer(scans: list[Scan], options: ReadOptions, every_column: bool) -> Schema:
    names = scans[0].source.columns
    threads = reading_threads(len(names), reserved=context.room // 2)
    cells = min(context.room // ROOM_A_SAMPLED_CELL, MOST_SAMPLED_CELLS)
    return infer_schema(Sample(scans, names, threads, cells), options, every_column)


def write_schema(batches: list[Scanned], options: ReadOptions, folder: Path) -> int:
    """Returns about the bytes that the cache will take."""
    scans = _all_scans(batches)
    schema = _infer(scans, options, every_column=False)
    schema.save(folder / dataset.SCHEMA)
    text_bytes = 0.0
    if schema.encoder.texts:
        texts = Sample(scans, scans[0].source.columns, 1).texts(np.array(list(schema.encoder.texts.values())))
        text_bytes = sum(shard.OFFSET_BYTES + text.lengths.mean() for _, text in texts)
    return int(sum(scan.rows for scan in scans) * (shard.row_bytes(schema) + text_bytes))


@functools.lru_cache(1)
def _schema(path: Path, stamp: files.Stamp) -> Schema:
    """The `stamp` tells it from one that an earlier attempt wrote."""
    return Schema.load(path)


def _parts(own: Shard, names: list[str]) -> Iterator[shard.Part]:
    for stretch in own.stretches:
        spans = ((scan, span) for scan in stretch.scans.unpacked() for span in scan.spans)
        for scan, span in itertools.islice(spans, stretch.start, stretch.stop):
            source = with_json_keys(scan.source, names)
            witness = with_json_keys(scan.sample, names) if len(scan.spans) > 1 else source
            yield shard.Part(source, span._replace(start=own.start) if span.is_guess else span, witness)


def write_shards(folder: Path, shards: list[Shard], is_text: bool) -> list[Reached | InputError | None]:
    """Of text, each thread reads, parses and writes a shard of its own. Those that are left over share the threads.

    Bad input is returned, since a wrong guess may be its cause, and no more shards are begun after it.
    """
    schema = _schema(folder / dataset.SCHEMA, files.stamp_of(str(folder / dataset.SCHEMA)))
    columns = len(schema.names)
    writer = shard.writer_plan(schema).working
    size = sum(own.size for own in shards)
    spans = sum(stretch.stop - stretch.start for own in shards for stretch in own.stretches)
    threads = _threads_for(size, spans, columns, reserved=writer)
    lanes = 1
    if is_text:
        lanes = min(threads, context.threads_for(_thread_plan(columns).working + writer, _shared_plan(columns).working))
    failed = threading.Event()

    def write(own: Shard, threads: int) -> Reached | InputError | None:
        path = dataset.shard_path(folder, own.number)
        if failed.is_set() and own is not shards[0]:
            return None
        if reached := shard.kept_shard(path, own.start):
            context.progress(own.size)
            return reached
        try:
            return shard.write_shard(path, schema, _parts(own, schema.names), own.start, threads, context.progress)
        except InputError as error:
            failed.set()
            return error.with_traceback(None)

    if lanes == 1:
        return [write(own, threads) for own in shards]
    left = len(shards) % lanes
    results = list(in_order(functools.partial(write, threads=1), shards[: len(shards) - left], lanes))
    if left:
        results += in_order(functools.partial(write, threads=lanes // left), shards[-left:], left)
    return results


def finish(folder: Path, lines_before: list[int], training_shards: int, notes: list[str]) -> None:
    _schema.cache_clear()
    dataset.finish(folder, lines_before, training_shards, notes)


def is_intact(folder: Path) -> bool:
    try:
        manifest = dataset.open_dataset(folder).manifest
    except (OSError, ValueError, TypeError, KeyError):
        return False
    paths = [dataset.shard_path(folder, number) for number in range(len(manifest.blocks))]
    checks = in_order(lambda path: shard.is_intact(path, context.progress), paths, context.threads)
    intact = manifest.reader == keys.reader_digest() and all(checks)
    if not intact:
        dataset.open_dataset.cache_clear()
    return intact


def inspect(batches: list[Scanned], options: ReadOptions) -> dict[str, Any]:
    scans = _all_scans(batches)
    schema = _infer(scans, options, every_column=True)
    described = describe(schema, [scan.source for scan in scans], reading_threads(len(schema.names)), context.progress)
    task = schema.label and ("regression" if schema.label.amounts else "classes")
    if schema.label and schema.label.tags:
        task = TAGS
    labels = [rule.name for rule in schema.labels]
    return described | {"label": schema.label and schema.label.name, "labels": labels, "label_holds": task}
