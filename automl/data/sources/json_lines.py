"""JSON Lines as a source: one object on each line, whose keys name the columns."""

import contextlib
import functools
import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from snugfit.automl.context import context
from snugfit.automl.data.cells.strings import loosely
from snugfit.automl.data.options import MAX_COLUMNS
from snugfit.automl.data.sources.csv_rows import BAD
from snugfit.automl.data.sources.csv_source import CsvSource, Piece
from snugfit.automl.data.sources.json_tokenizer import BLANK, BROKEN, OBJECT, Keys, Values, make_keys, split_objects
from snugfit.automl.data.sources.names import shared_names
from snugfit.automl.data.sources.source import BLOCK_CELLS, MOST_BLOCK_ROWS, Block, Chunk, Progress, Scan, Span, Wanted
from snugfit.automl.data.sources.tokenizer import LINE
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import I32, U8, Array

# Keys take more of a line than values do, and each column of each block costs a call, so more is read than of CSV.
LEAST_READ, MOST_READ = 2**21, 2**23
READ_SHARE = 24  # of the room
LEAST_BLOCK_ROWS = 8


@dataclass(frozen=True, slots=True)
class JsonLinesSource:
    lines: CsvSource  # of one column
    keys: tuple[str, ...]
    spellings: dict[bytes, int]  # the column of each key as it is written, escapes and all
    usual_kinds: bytes  # of each column, in the first lines
    separator = None

    @staticmethod
    def over(lines: CsvSource, wanted: Collection[str]) -> "JsonLinesSource":
        """It knows the keys of the first lines, and looks further only for those that are `wanted`."""
        from snugfit.automl.data.sources.json_columns import kinds_by_slot

        source = JsonLinesSource(lines, (), {}, b"")
        missing = set(map(loosely, wanted))
        for number, piece in enumerate(lines.pieces(Span(), MOST_BLOCK_ROWS)):
            known = len(source.keys)
            source = source._with_keys_of(piece)
            if number == 0:
                first = piece.rows.rows[: _block_rows(len(source.keys))]
                values = split_objects(piece.data, first, source._table(range(len(source.keys))), len(source.keys))
                source = replace(source, usual_kinds=kinds_by_slot(values).tobytes())
            missing -= set(map(loosely, source.keys[known:]))
            if source.keys and not missing:
                break
        if not source.keys:
            raise InputError(f"{lines.name} holds no JSON object with a key.")
        return source

    @property
    def name(self) -> str:
        return self.lines.name

    @property
    def columns(self) -> list[str]:
        return shared_names(self.keys)

    @property
    def size(self) -> int:
        return self.lines.size

    @property
    def estimated_rows(self) -> float:
        return self.lines.estimated_rows

    def with_columns(self, names: Collection[str]) -> "JsonLinesSource":
        """A key that a file never has is a gap in every row, as in a line that lacks it."""
        own = set(map(loosely, self.columns))
        return replace(self, keys=(*self.keys, *(name for name in names if loosely(name) not in own)))

    def _table(self, columns: Collection[int]) -> Keys:
        slots = {column: slot for slot, column in enumerate(columns)}
        return make_keys(list(self.spellings), [slots.get(column, -1) for column in self.spellings.values()])

    def _new_spellings(self, piece: Piece) -> list[bytes]:
        """Of keys, in the order of their first use."""
        known = dict.fromkeys(self.spellings)
        rows = piece.rows.rows
        while len((found := split_objects(piece.data, rows, make_keys(list(known), [-1] * len(known)), 0)).strangers):
            if (found.lines != OBJECT).any():  # what looks like a key there may be anything
                rows = rows[found.lines == OBJECT]
                continue
            content = piece.data.data
            known |= dict.fromkeys(bytes(content[start:stop]) for start, stop in found.strangers.tolist())
            if len(known) > MAX_COLUMNS:
                raise InputError(f"{self.name} has more than {MAX_COLUMNS:,} different keys, the limit of columns.")
        return list(known)[len(self.spellings) :]

    def _with_keys_of(self, piece: Piece) -> "JsonLinesSource":
        columns = {key: column for column, key in enumerate(self.keys)}
        new = {own: columns.setdefault(_decoded(own), len(columns)) for own in self._new_spellings(piece)}
        return replace(self, keys=tuple(columns), spellings=self.spellings | new) if new else self

    def _with_spellings_of(self, piece: Piece) -> tuple["JsonLinesSource", list[str]]:
        """A key that is new to the file may still be a column: another file had it, or it had other escapes here.

        The keys that are no columns are returned too.
        """
        spelled = set(self.spellings.values())
        exact = {key: column for column, key in enumerate(self.keys)}
        loose = {loosely(key): column for key, column in exact.items() if column not in spelled}
        spellings = dict(self.spellings)
        left_out = []
        for spelling in self._new_spellings(piece):
            key = _decoded(spelling)
            if (column := exact.get(key, loose.get(loosely(key)))) is None:
                left_out.append(key)
            else:
                spellings[spelling] = column
        return replace(self, spellings=spellings), left_out

    def scan(self, wanted: Wanted, progress: Progress) -> Scan:
        scan = self.lines.scan(wanted, progress)
        assert isinstance(scan.source, CsvSource) and isinstance(scan.sample, CsvSource)
        source = replace(self, lines=scan.source)
        for piece in scan.sample.pieces(Span(), MOST_BLOCK_ROWS):
            source = source._with_keys_of(piece)
        return replace(
            scan, source=source, sample=source if scan.sample is scan.source else replace(source, lines=scan.sample)
        )

    def chunks(self, span: Span, columns: I32, every_row: bool = False) -> Iterator[Chunk]:
        wanted = sorted(set(columns.tolist()))
        usual_kinds = np.frombuffer(self.usual_kinds.ljust(len(self.keys), b"\0"), np.uint8)[wanted]
        parse = functools.partial(self._parse, span.called(self.name), self._table(wanted), wanted, usual_kinds)
        read_bytes = int(np.clip(context.room // READ_SHARE, LEAST_READ, MOST_READ))
        for piece in self.lines.pieces(span, _block_rows(len(wanted)), read_bytes):
            yield Chunk(functools.partial(parse, piece), piece.size, piece.reached)

    def _parse(self, name: str, keys: Keys, columns: list[int], usual_kinds: U8, piece: Piece) -> Block:
        from snugfit.automl.data.sources.arrow_block import ArrowBlock
        from snugfit.automl.data.sources.json_columns import BrokenValues, typed_arrays

        values = split_objects(piece.data, piece.rows.rows, keys, len(columns))
        left_out: list[str] = []
        if len(values.strangers):
            source, left_out = self._with_spellings_of(piece)
            if len(source.spellings) > len(self.spellings):
                values = split_objects(piece.data, piece.rows.rows, source._table(columns), len(columns))
        while True:
            self._refuse_broken(name, values.lines, piece)
            kept = np.flatnonzero(values.lines == OBJECT)
            try:
                arrays = typed_arrays(piece.data, _rows_of(values, kept), usual_kinds)
                break
            except BrokenValues as broken:
                values.lines[kept[broken.rows]] = BROKEN
        counts = np.bincount(values.lines, minlength=BROKEN + 1).tolist()
        skipped = +Counter({"blank": counts[BLANK], BAD: counts[BROKEN]})
        by_column = dict(zip(columns, arrays, strict=True))
        return ArrowBlock(name, piece.line, len(kept), by_column, skipped, left_out=left_out)

    def _refuse_broken(self, name: str, lines: Array, piece: Piece) -> None:
        broken = np.flatnonzero(lines == BROKEN)
        if len(broken) and not self.lines.skip_bad_rows:
            line = piece.line + int(piece.rows.rows[broken[0], LINE]) + 1
            raise InputError(f"{name}, line {line:,}: it is not one JSON object. Fix it, or pass --skip-bad-rows.")


def _block_rows(columns: int) -> int:
    return int(np.clip(2 * BLOCK_CELLS // max(columns, 1), LEAST_BLOCK_ROWS, MOST_BLOCK_ROWS))


def _rows_of(values: Values, kept: Array) -> Values:
    if len(kept) == len(values.lines):
        return values
    return values._replace(bounds=values.bounds[kept], kinds=values.kinds[kept])


def _decoded(spelling: bytes) -> str:
    text = spelling.decode(errors="replace")
    with contextlib.suppress(ValueError):
        text = json.loads(f'"{text}"', strict=False)
    return text.encode(errors="replace").decode()
