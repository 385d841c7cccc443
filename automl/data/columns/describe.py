"""Describes every column, from a pass over all rows that writes nothing."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from snugfit.automl.data.cells.binning import HIGH, LOW, MISSING
from snugfit.automl.data.cells.dates import iso_text
from snugfit.automl.data.columns.conventions import EXAMPLE_LENGTH, Conventions
from snugfit.automl.data.columns.encoder import ENTRY, Encoder
from snugfit.automl.data.columns.encoding import Observed, encode
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.columns.tally import Tally, skipped_note
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import Block, CellType, Chunk, Progress, Source, Span, text_of, typed_column
from snugfit.trainers.base.arrays import I32, Array, F64x2
from snugfit.trainers.base.threads import in_order

EXAMPLES = 3
EXAMPLE_ROWS = 50  # filled ones that are looked through
EXAMPLE_COLUMNS = 5000  # nobody reads more, and each costs a call


class _Seen(NamedTuple):
    block: Block
    observed: Observed
    gaps: Array  # of the ignored columns, which the encoder does not read
    size: float


def _examples(block: Block, column: int) -> list[str]:
    if (typed := typed_column(block, column)) and typed.type == CellType.VECTOR:  # slow to spell out
        block = block.part(slice(0, EXAMPLE_ROWS))
    strings = text_of(block, column)
    texts = strings.texts(np.flatnonzero(strings.lengths)[:EXAMPLE_ROWS])
    return list(dict.fromkeys(text[:EXAMPLE_LENGTH] for text in texts))[:EXAMPLES]


def _add_tallies(described: list[dict[str, Any]], encoder: Encoder, cells: F64x2) -> None:
    features = encoder.features
    for place in np.flatnonzero(features.is_first).tolist():
        entry = described[features.column[place]]
        entry["missing"] = int(cells[place, MISSING])
        own = cells[features.column == features.column[place]] if features.part[place] == ENTRY else cells[place, None]
        low, high = float(own[:, LOW].min()), float(own[:, HIGH].max())
        if entry["kind"] == "number" and low <= high:
            entry["min"], entry["max"] = low, high
        if entry["kind"] == "date" and low <= high:
            entry["min"], entry["max"] = iso_text(low), iso_text(high)


def describe(schema: Schema, sources: list[Source], threads: int, progress: Progress) -> dict[str, Any]:
    encoder = schema.encoder
    tally = Tally()
    examples: list[list[str]] = []
    ignored = [column for column, kind in enumerate(schema.kinds) if kind == "ignored"]
    missing: Counter[int] = Counter()

    def observe(job: tuple[Chunk, I32, Conventions]) -> _Seen:
        chunk, columns, conventions = job
        block = chunk.parse()
        gaps = np.array([np.count_nonzero(block.strings(columns[column]).keys() == 0) for column in ignored], np.int64)
        return _Seen(block, encode(encoder, block, columns, conventions)[1], gaps, chunk.size)

    for source in sources:
        columns = Columns(source.columns, source.name).find_all(schema.names)
        conventions = Conventions.of(source)
        jobs = ((chunk, columns, conventions) for chunk in source.chunks(Span(), columns))
        for seen in in_order(observe, jobs, threads):
            tally.add(seen.block.rows, seen.block.skipped, seen.observed)
            missing.update(dict(zip(ignored, seen.gaps.tolist(), strict=True)))
            if seen.block.rows and not examples:
                examples = [_examples(seen.block, column) for column in columns[:EXAMPLE_COLUMNS].tolist()]
            progress(seen.size)

    described: list[dict[str, Any]] = [
        {"name": name, "kind": kind, "missing": missing[column], "min": None, "max": None, "why": why, "examples": []}
        for column, (name, kind, why) in enumerate(zip(schema.names, schema.kinds, schema.reasons, strict=True))
    ]
    for entry, texts in zip(described, examples, strict=False):
        entry["examples"] = texts
    if tally.cells is not None:
        _add_tallies(described, encoder, tally.cells)
    notes = skipped_note(tally.skipped) + tally.stray_notes(encoder) + tally.unsampled_notes(encoder)
    return {"rows": tally.rows, "skipped": dict(tally.skipped), "columns": described, "notes": notes}
