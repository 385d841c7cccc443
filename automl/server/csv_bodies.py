"""Rows from a CSV body. It is read as a file is, but from memory, and no line is taken for a title or a footer."""

import contextlib
import io
from dataclasses import dataclass, replace
from http import HTTPStatus

import numpy as np

from snugfit.automl.data.cells.strings import buffer_of
from snugfit.automl.data.options import Dialect
from snugfit.automl.data.sources.csv_layout import Layout, find_layout
from snugfit.automl.data.sources.csv_rows import CsvBlock, RowRules
from snugfit.automl.data.sources.csv_source import CsvSource, Piece
from snugfit.automl.data.sources.matching import Columns
from snugfit.automl.data.sources.source import Span
from snugfit.automl.data.sources.text_stream import COMPRESSIONS, TextStream
from snugfit.automl.errors import InputError
from snugfit.automl.model.model import Model
from snugfit.automl.model.reading import Table
from snugfit.automl.server.json_bodies import NAME
from snugfit.automl.server.limits import Limits, Refusal

SEPARATORS = b",;\t|\n"
MOST_HEADERS = 8  # that are remembered: to find a layout takes longer than to predict a row
LONGEST_HEADER = 2**14


@dataclass(frozen=True, slots=True)
class _Body(CsvSource):
    content: bytes = b""

    def _stream(self, span: Span) -> contextlib.AbstractContextManager[TextStream]:
        return TextStream(self.name, io.BytesIO(self.content), self.encoding)

    def _parse(self, rules: RowRules, piece: Piece) -> CsvBlock:
        """In a file, the cells that a short row lacks are empty. Here it has more likely been cut off."""
        block = CsvSource._parse(self, rules, piece)
        is_lacking = np.diff(block.cells.bounds) <= 0
        if is_lacking.any():
            row, column = np.argwhere(is_lacking)[0].tolist()
            raise InputError(f"{block.locate(row)}: the row ends before column {self.columns[column][:100]!r}.")
        return block


def _as_utf8(body: bytes, charset: str) -> bytes:
    if any(pattern.match(body) for pattern in COMPRESSIONS.values()):
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "The body is compressed. Send it as it is.")
    try:
        return body.decode(charset).encode()
    except LookupError:
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "The body's charset is not known. Send UTF-8.") from None
    except ValueError:
        raise InputError(f"The body is not {charset} text. Send UTF-8, or name its charset in Content-Type.") from None


class CsvBodies:
    def __init__(self, model: Model) -> None:
        self._names: list[str] = model.encoder.names
        self._trained_columns: list[str] = model.about["columns"]
        self._layouts: dict[bytes, Layout] = {}

    def _found_layout(self, body: bytes, has_header: bool) -> Layout:
        layout = find_layout(buffer_of(body), len(body), True, NAME, Dialect(header=has_header), self._names)
        if layout.titles:
            raise InputError("The body must start with its header, and go on with rows of data alone.")
        return replace(layout, dense=False)

    def _with_header(self, body: bytes) -> Layout:
        first_line = body[: body.find(b"\n", 0, LONGEST_HEADER) + 1]
        if known := self._layouts.get(first_line):
            return known
        layout = self._found_layout(body, has_header=True)
        try:
            Columns(layout.columns, NAME).find_all(self._names, ", which the model uses")
        except InputError as error:
            raise InputError(f"{error} For rows with no header, send Content-Type: text/csv; header=absent.") from None
        if first_line and layout.opening == first_line and not layout.row_names and len(self._names) > 1:
            if len(self._layouts) >= MOST_HEADERS:
                self._layouts.clear()
            self._layouts[first_line] = layout
        return layout

    def _without_header(self, body: bytes) -> Layout:
        layout = self._found_layout(body, has_header=False)
        names = self._trained_columns
        if len(layout.columns) != len(names):
            raise InputError(f"With no header, a row must have {len(names):,} cells: {', '.join(names)[:500]}.")
        return replace(layout, columns=names)

    def plain_record(self, body: bytes) -> dict[str, str] | None:
        """The cells of one whole row of ASCII with no quotes, under a known header. None for any other body."""
        header, _, line = body.partition(b"\n")
        layout = self._layouts.get(header + b"\n")
        if layout is None or not line.isascii() or b'"' in line:
            return None
        cells = line.decode().removesuffix("\n").removesuffix("\r").split(layout.separator)
        content = "".join(cells)
        if len(cells) != len(layout.columns) or not content.isprintable() or not content.strip():
            return None
        return None if cells[0].strip() == layout.columns[0] else dict(zip(layout.columns, cells, strict=True))

    def table(self, body: bytes, charset: str, has_header: bool, limits: Limits) -> Table:
        body = _as_utf8(body, charset)
        if len(body) > limits.cells:
            limits.check_cells(sum(map(body.count, SEPARATORS)), of="request")
        layout = self._with_header(body) if has_header else self._without_header(body)
        source = _Body(
            path="",
            name=NAME,
            size=len(body),
            layout=layout,
            encoding="utf-8",
            skip_bad_rows=False,
            estimated_rows=0,
            content=body,
        )
        return Table.of(source, every_row=True)._replace(of_records=True)
