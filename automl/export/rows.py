"""Rows in the form that the file takes, and the same rows as `predict` reads them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from snugfit.automl.data.cells.decimals import COMMA, POINTS
from snugfit.automl.data.cells.numbers import parse_column
from snugfit.automl.data.cells.strings import Strings, cell_text
from snugfit.automl.data.columns.conventions import Conventions
from snugfit.automl.data.columns.encoder import CATEGORY, ENTRY, Encoded, Encoder
from snugfit.automl.data.columns.encoding import encode
from snugfit.automl.data.sources.source import Block, text_of, vectors_of
from snugfit.automl.export.inputs import Input
from snugfit.trainers.base.arrays import I32, U8, Array, F64x2, indices
from snugfit.trainers.graphs.builder import TEXT

ODD_SHARE = 0.1  # of made-up cells are missing, and as many are on an edge, out of range or unseen
UNSEEN_TEXT = "a value that no training row has"
YEARS_1000_TO_9999 = (-3e10, 2.5e11)  # in seconds; a date outside them has no text to be read from


@dataclass
class InputBlock:
    """A Block. It holds an array of [rows, width] for each input."""

    inputs: list[Input]
    cells: list[Array]
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def rows(self) -> int:
        return len(self.cells[0])

    def numbers(self, columns: I32, styles: U8) -> F64x2:
        values = np.empty((len(columns), self.rows))
        for own, column, style in zip(values, columns.tolist(), styles.tolist(), strict=True):
            if self.inputs[column].spelled is None:
                own[:] = self.cells[column][:, 0]
            else:
                own[:] = parse_column(self.strings(column).cells(), style & ~COMMA)
        return values

    def strings(self, column: int, exact: bool = False) -> Strings:
        return cell_text(Strings.of(_as_texts(self.inputs[column], self.cells[column])).cells(), 0, exact)

    def part(self, span: slice) -> "InputBlock":
        return InputBlock(self.inputs, [cells[span] for cells in self.cells])

    def locate(self, row: int) -> str:
        return f"row {row + 1}"

    def encoded(self, encoder: Encoder) -> Encoded:
        """The inputs are the encoder's columns. A percentage is in points, whether or not it has the sign."""
        features = encoder.features
        styles = np.where(
            features.is_date | (features.part == CATEGORY), features.style, features.style & ~np.uint8(POINTS)
        )
        columns = np.arange(len(self.inputs), dtype=np.int32)
        return encode(encoder.restyled(styles), self, columns, Conventions(new_rows=True))[0]


def _as_texts(own: Input, cells: Array) -> list[str]:
    if own.spelled is not None:
        return list(cells[:, 0])
    if own.is_date:
        zone = "Z" if own.zoned else ""
        return [f"{np.datetime64(int(cell), 's')}{zone}" if cell == cell else "" for cell in cells[:, 0].tolist()]
    return [str(row if own.part == ENTRY else row[0]) for row in cells.tolist()]


def _plain(own: Input, numbers: Array) -> Array:
    """Without the marks that readers leave in a NaN."""
    if own.is_date:
        numbers = np.floor(numbers.clip(*YEARS_1000_TO_9999))
    return np.where(np.isnan(numbers), np.nan, numbers)


def _with_numbers(texts: list[str], numbers: Array) -> list[str]:
    """For a column of numbers and words."""
    return [
        text if np.isnan(number) else f"{np.clip(number, -1e250, 1e250):.15g}"
        for text, number in zip(texts, numbers, strict=True)
    ]


def read_cells(encoder: Encoder, own: Input, place: int, block: Block, conventions: Conventions) -> Array:
    """One input from a block of a file."""
    if own.part == ENTRY:
        return _plain(own, vectors_of(block, place).entries(np.arange(own.width)).T)
    if own.part == CATEGORY:
        return np.array(text_of(block, place, exact=True).texts(range(block.rows)), TEXT)[:, None]
    if own.is_date:
        zone = encoder.zones.get(own.name, "")
        first_year = int(encoder.features.detail[own.places.start])
        return _plain(own, conventions.instants(block, place, own.name, own.style, zone, first_year))[:, None]
    numbers = block.numbers(indices([place]), np.array([own.style], np.uint8))[0]
    if own.spelled is None:
        return _plain(own, numbers)[:, None]
    return np.array(_with_numbers(block.strings(place, exact=True).texts(range(block.rows)), numbers), TEXT)[:, None]


def _made_up_numbers(encoder: Encoder, place: int, rows: int, rng: np.random.Generator) -> Array:
    origin, edges, centres, count = encoder.bins.take(slice(place, place + 1))
    usual = centres[0, 1 : max(count[0], 2)].astype(np.float64)
    odd = np.append(edges[0, np.isfinite(edges[0])], 2 * usual[[0, -1]] - usual[[-1, 0]])
    draws = rng.random(rows)
    numbers = np.where(draws < ODD_SHARE, rng.choice(odd, rows), rng.choice(usual, rows)) + origin[0]
    return np.where(draws > 1 - ODD_SHARE, np.nan, numbers)


def made_up_cells(encoder: Encoder, own: Input, spellings: list[str], rows: int, rng: np.random.Generator) -> Array:
    """One input, with every kind of value that new rows may hold."""
    if own.spelled is None:
        cells = np.full((rows, own.width), np.nan)
        for place in own.places if own.part == ENTRY else own.places[:1]:
            position = encoder.features.detail[place] if own.part == ENTRY else 0
            cells[:, position] = _plain(own, _made_up_numbers(encoder, place, rows, rng))
        return cells
    texts = rng.choice(np.array(spellings, TEXT), rows)
    texts[rng.random(rows) < ODD_SHARE] = UNSEEN_TEXT
    if own.part != CATEGORY:
        numbers = _made_up_numbers(encoder, own.places.start, rows, rng)
        texts[:] = _with_numbers(list(texts), numbers)
    return np.asarray(texts[:, None])
