"""One shard of the cache: the encoded rows of some spans of the input.

N.bin holds blocks of rows, one after another. In a block, each section is stored a column at a time:

    codes   uint8    [features, rows padded to 64]
    fine    float32  [fine features, rows]
    keys    int32    [keyed features, rows]
    target  [labels or tags, rows]: amounts, places in the shard's list of spellings, or whether a row has a tag.
            NaN where a row lacks one of several labels. float64 if there are amounts, and else float32.
    weight  float32, with --weight
    group   int32, with --group
    for each text: int32 offsets [rows + 1], then its bytes

N.info is written last, and says what N.bin holds. Rows with no label, or of weight 0, are counted and left out.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.strings import Strings, buffer
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import Encoded
from snugfit.automl.data.columns.encoding import Observed, encode
from snugfit.automl.data.columns.labels import LabelRule, Targets, too_many_classes
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.columns.tally import Tally
from snugfit.automl.data.options import MAX_CLASSES
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import Block, Chunk, Progress, Reached, Source, Span
from snugfit.automl.errors import InputError
from snugfit.automl.storage import read_archive, write_archive
from snugfit.trainers.base.arrays import I32, LANES, Array, Arrays, indices, padded
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.base.threads import in_order

BLOCK_BYTES = 8 * 2**20
MOST_ROWS, LEAST_ROWS = 2**15, 192
OFFSET_BYTES = 4  # of each text
COLUMNS_A_WRITE = 4096  # a short block is copied to be written, so not all at once
LARGEST_WEIGHT = 1e30  # sums of them must stay finite in float32
SPELLINGS_A_CLASS = 5  # at most, on average
CHECKED_BYTES = 2**18  # at a time
WEIGHTLESS = "of weight 0"  # a cause of skipped rows


def sections(schema: Schema) -> dict[str, tuple[np.dtype[Any], int]]:
    """The type and the number of columns of each section."""
    features = schema.encoder.features
    amounts = any(rule.amounts for rule in schema.labels)
    table: dict[str, tuple[str, Any]] = {
        "codes": ("u1", len(features.part)),
        "fine": ("<f4", np.count_nonzero(features.fine)),
        "keys": ("<i4", np.count_nonzero(features.keyed)),
        "target": ("<f8" if amounts else "<f4", sum(len(rule.tags) or 1 for rule in schema.labels)),
        "weight": ("<f4", schema.weight is not None),
        "group": ("<i4", schema.group is not None),
    }
    return {name: (np.dtype(dtype), int(count)) for name, (dtype, count) in table.items()}


def row_bytes(schema: Schema) -> int:
    """Apart from texts."""
    return sum(dtype.itemsize * count for dtype, count in sections(schema).values())


def _block_rows(schema: Schema) -> int:
    return int(np.clip(BLOCK_BYTES // row_bytes(schema) // LANES * LANES, LEAST_ROWS, MOST_ROWS))


def writer_plan(schema: Schema) -> Plan:
    """One block, whose buffers are named after its sections."""
    plan = Plan(passing=BLOCK_BYTES if schema.encoder.texts else 0)
    for name, (dtype, count) in sections(schema).items():
        plan.add(dtype.type, **{name: (count, _block_rows(schema))})
    return plan


class Part(NamedTuple):
    """Some of a shard's rows."""

    source: Source
    span: Span
    witness: Source  # the file itself, or its sample if it has many spans, each of which may want a look at it


class _Parsed(NamedTuple):
    block_rows: int
    skipped: Counter[str]
    observed: Observed
    arrays: Arrays  # by section, of the rows with a label
    texts: list[Strings]
    targets: list[Targets]  # by label
    size: float
    reached: Reached | None


def _parse(schema: Schema, columns: I32, conventions: Conventions, chunk: Chunk) -> _Parsed:
    block = chunk.parse()
    encoded, observed = encode(schema.encoder, block, columns, conventions)
    targets = [rule.read(block, columns[schema.names.index(rule.name)], conventions) for rule in schema.labels]
    values = np.vstack([own.values for own in targets])
    labelled = np.asarray(~np.isnan(values).all(axis=0))
    arrays = _section_arrays(schema, block, columns, encoded, labelled) | {"target": values}
    kept = labelled
    if schema.weight is not None:
        kept = labelled & (arrays["weight"][0].astype(np.float32) > 0)
    weightless = int(np.count_nonzero(labelled) - np.count_nonzero(kept))
    skipped = block.skipped + Counter({WEIGHTLESS: weightless})
    texts = encoded.texts
    if not kept.all():
        arrays = {name: array[:, kept] for name, array in arrays.items()}
        texts = [text.take(kept) for text in texts]
    return _Parsed(block.rows - weightless, skipped, observed, arrays, texts, targets, chunk.size, chunk.reached)


def _section_arrays(schema: Schema, block: Block, columns: I32, encoded: Encoded, labelled: Array) -> Arrays:
    arrays: Arrays = {"codes": encoded.codes, "fine": encoded.fine, "keys": encoded.keys}
    if schema.weight is not None:
        place = columns[[schema.names.index(schema.weight)]]
        arrays["weight"] = weights = block.numbers(place, np.full(1, schema.mark, np.uint8))
        if (bad := labelled & ~((weights[0] >= 0) & (weights[0] < LARGEST_WEIGHT))).any():
            raise InputError(
                f"{block.locate(int(bad.argmax()))}: the weight {schema.weight!r} must be a number, 0 or more."
            )
    if schema.group is not None:
        arrays["group"] = block.strings(columns[schema.names.index(schema.group)]).keys()[None]
    return arrays


@dataclass
class Writer:
    schema: Schema
    file: IO[bytes]
    blocks: list[list[int]] = field(default_factory=list)  # rows, then the bytes of each text
    checksum: int = 0

    def __post_init__(self) -> None:
        self.capacity = _block_rows(self.schema)
        self.buffers = writer_plan(self.schema).allocate()
        self.texts: list[list[Strings]] = []
        self.filled = self.text_bytes = 0

    def append(self, arrays: Arrays, texts: list[Strings]) -> None:
        rows = arrays["target"].shape[1]
        done = 0
        while done < rows:
            span = slice(done, min(rows, done + self.capacity - self.filled))
            for name, array in arrays.items():
                self.buffers[name][:, self.filled : self.filled + span.stop - done] = array[:, span]
            self.texts.append([text if span.stop - done == rows else text.take(span) for text in texts])
            self.text_bytes += sum(len(text.data) for text in self.texts[-1])
            self.filled += span.stop - done
            done = span.stop
            if self.filled == self.capacity or self.text_bytes > BLOCK_BYTES:
                self.flush()

    def flush(self) -> None:
        if not self.filled:
            return
        for name, section in self.buffers.items():
            length = padded(self.filled) if name == "codes" else self.filled
            for first in range(0, len(section), COLUMNS_A_WRITE):
                self._write(section[first : first + COLUMNS_A_WRITE, :length])
        self.blocks.append([self.filled])
        for text in map(Strings.join, zip(*self.texts, strict=True)):
            self._write(text.offsets)
            self._write(text.data[: text.offsets[-1]])
            self.blocks[-1].append(int(text.offsets[-1]))
        self.texts = []
        self.filled = self.text_bytes = 0

    def _write(self, array: Array) -> None:
        array = np.ascontiguousarray(array)
        self.checksum = zlib.crc32(array.data, self.checksum)
        self.file.write(array.data)


def _chunks(schema: Schema, parts: Iterable[Part], notes: dict[str, str]) -> Iterator[tuple[I32, Conventions, Chunk]]:
    used = np.union1d(schema.encoder.features.column, indices(list(schema.encoder.texts.values())))
    roles = (*(rule.name for rule in schema.labels), schema.weight, schema.group)
    aside = [schema.names.index(name) for name in roles if name]
    for source, span, witness in parts:
        columns = Columns(source.columns, source.name).find_all(schema.names)
        conventions = Conventions.of(source, witness, notes)
        for chunk in source.chunks(span, columns[np.union1d(used, indices(aside))]):
            yield columns, conventions, chunk


@dataclass
class _Seen:
    """What one label's cells in a shard were like."""

    rule: LabelRule
    unreadable: str | None = None
    places: dict[str, int] = field(default_factory=dict)  # of spellings
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, targets: Targets, values: Array) -> None:
        """Changes `values` from places in the block's spellings to places in the shard's."""
        self.unreadable = self.unreadable or targets.unreadable
        if not self.rule.holds_classes:
            return
        found = targets.spellings
        given = ~np.isnan(values)
        own = values[given].astype(np.intp)
        values[given] = indices([self.places.setdefault(text, len(self.places)) for text in found])[own]
        self.counts.update(dict(zip(found, np.bincount(own, minlength=len(found)).tolist(), strict=True)))
        if len(self.places) > SPELLINGS_A_CLASS * MAX_CLASSES:
            raise too_many_classes(self.rule.name, len(self.places), found[0][:1].isdigit())

    def stored(self) -> dict[str, Any]:
        return {"spellings": [(text, self.counts[text]) for text in self.places], "unreadable": self.unreadable}


def write_shard(
    path: Path, schema: Schema, parts: Iterable[Part], start: int, threads: int, progress: Progress
) -> Reached:
    """Returns where its rows end, if that is in a text file. `start` is where they begin, if that is a guess."""
    path.with_suffix(".info").unlink(missing_ok=True)
    reached = Reached(start, lines=0)
    notes: dict[str, str] = {}
    tally = Tally()
    seen = list(map(_Seen, schema.labels))
    with path.with_suffix(".bin").open("wb") as file:
        writer = Writer(schema, file)
        for parsed in in_order(lambda job: _parse(schema, *job), _chunks(schema, parts, notes), threads):
            tally.add(parsed.block_rows, parsed.skipped, parsed.observed)
            for label, targets, values in zip(seen, parsed.targets, parsed.arrays["target"], strict=False):
                label.add(targets, values)
            writer.append(parsed.arrays, parsed.texts)
            reached = parsed.reached or reached
            progress(parsed.size)
        writer.flush()
    info = {"blocks": writer.blocks, "checksum": writer.checksum, "read": tally.rows, "skipped": tally.skipped}
    info["labels"] = [label.stored() for label in seen]
    info |= {"start": start, "reached": reached, "left_out": tally.left_out, "notes": notes}
    arrays = {} if tally.cells is None else {"cells": tally.cells}
    write_archive(path.with_suffix(".info"), info | {"strays": list(tally.strays.items())}, [("tally", arrays)])
    return reached


def kept_shard(path: Path, start: int) -> Reached | None:
    """As `write_shard` gave it, if an earlier read left the shard whole, and from the same start."""
    if not is_intact(path):
        return None
    info = read_archive(path.with_suffix(".info"))[0]
    return Reached(*info["reached"]) if info["start"] == start else None


def is_intact(path: Path, progress: Progress = lambda size: None) -> bool:
    try:
        expected = read_archive(path.with_suffix(".info"))[0]["checksum"]
        checksum = 0
        with path.with_suffix(".bin").open("rb", buffering=0) as file:
            space = memoryview(bytearray(CHECKED_BYTES))
            while count := file.readinto(space):
                checksum = zlib.crc32(space[:count], checksum)
                progress(count)
    except (OSError, ValueError):
        return False
    return bool(checksum == expected)


class StoredBlock:
    """Reads columns with plain reads into fresh buffers: mapped pages would count as memory."""

    def __init__(self, path: str, offset: int, layout: dict[str, tuple[np.dtype[Any], int]], entry: list[int]) -> None:
        self.path = path
        self.layout = layout
        self.rows, *self._text_bytes = entry
        self._offsets = {}
        for name, (dtype, count) in layout.items():
            self._offsets[name] = offset
            offset += count * self._length(name) * dtype.itemsize
        self._texts = offset
        self.end = offset + sum(self._text_bytes) + OFFSET_BYTES * (self.rows + 1) * len(self._text_bytes)

    def _length(self, name: str) -> int:
        return padded(self.rows) if name == "codes" else self.rows

    def section(self, name: str, places: I32) -> Array:
        result = np.empty((len(places), self._length(name)), self.layout[name][0])
        read_rows(self.path, self._offsets[name], places, result)
        return result

    def text_bytes(self, place: int) -> int:
        return self._text_bytes[place]

    def text(self, place: int, span: slice) -> Strings:
        start = self._texts + sum(self._text_bytes[:place]) + OFFSET_BYTES * (self.rows + 1) * place
        offsets = np.empty((1, span.stop - span.start + 1), np.int32)
        only = indices([0])
        read_rows(self.path, start + OFFSET_BYTES * span.start, only, offsets)
        text = Strings(buffer(offsets[0, -1] - offsets[0, 0]), offsets[0] - offsets[0, 0])
        read_rows(
            self.path,
            start + OFFSET_BYTES * (self.rows + 1) + int(offsets[0, 0]),
            only,
            text.data[None, : text.offsets[-1]],
        )
        return text


def read_rows(path: str, offset: int, places: I32, result: Array, stride: int | None = None) -> None:
    """Fill each row of `result` from its place in a stored matrix. Consecutive places are one read."""
    if not result.size:
        return
    length = result[0].nbytes
    starts = [0, *(np.flatnonzero(np.diff(places) != 1) + 1).tolist()] if stride is None else list(range(len(places)))
    space = result.data.cast("B")
    offsets = (offset + places[starts].astype(np.int64) * (stride or length)).tolist()
    with open(path, "rb", buffering=0) as file:
        for start, stop, at in zip(starts, [*starts[1:], len(places)], offsets, strict=True):
            file.seek(at)
            if file.readinto(space[start * length : stop * length]) != (stop - start) * length:
                raise InputError(f"{path} was cut short while in use. Run the command again to rebuild it.")
