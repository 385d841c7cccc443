"""Finds rows in the middle of a plain text file, without reading what comes before them.

A window holds the rows that start within a range of bytes, so a long row is as likely to be in one as a short row.
Whether a line break lies within quotes is a guess, from the quotes nearby. Whoever needs more than a guess checks it.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from snugfit.automl.data.cells.strings import buffer_of
from snugfit.automl.data.options import MAX_ROW_BYTES, SPACES
from snugfit.automl.data.sources.csv_layout import Layout
from snugfit.automl.data.sources.tokenizer import START, STOP, WHOLE_LINES, tokenize
from snugfit.trainers.base.draws import row_draws

# Of the whole input. In a sorted file a window is worth about one row, and 255 bins need several each.
LEAST_WINDOWS, MOST_WINDOWS = 2**11, 2**14
# Bytes between windows, at least: about what could be read in the time of one seek, on a disk and in an object store.
LOCAL_STRIDE, REMOTE_STRIDE = 2**17, 2**25
LEAST_MARGIN = 256  # bytes that are read past a window, for the end of its last row


def window_stride(input_size: int, is_remote: bool) -> float | None:
    """None for an input that is sooner read whole."""
    least = REMOTE_STRIDE if is_remote else LOCAL_STRIDE
    return max(least, input_size / MOST_WINDOWS) if input_size >= LEAST_WINDOWS * least else None


def _telling_quotes(separator: str) -> re.Pattern[bytes]:
    """An odd run of quotes with text on one side only, which can only close a cell (group 1) or only open one."""
    edges = rb"\r\n " + re.escape(b"\t" if separator == SPACES else separator.encode())
    closing = rb'(?<=[^%s"]")(?:"")*+(?=[%s])' % (edges, edges)
    opening = rb'(?<=[%s]")(?:"")*+(?=[^%s"])' % (edges, edges)
    return re.compile(rb'"(?:(%s)|%s)' % (closing, opening))


@dataclass
class Windows:
    file: IO[bytes]
    size: int
    layout: Layout

    def __post_init__(self) -> None:
        self._has_quoting = self.layout.separator != WHOLE_LINES
        self._telling = _telling_quotes(self.layout.separator)
        self._margin = max(int(self.layout.row_bytes), LEAST_MARGIN)
        self._reach = 0  # how far to look for a quote: twice the longest row of several lines so far

    def draw(self, share: float, stride: float, seed: int) -> Iterator[bytes]:
        """The rows of one window at a random place in each stride. Together they are about `share` of all."""
        body = self.size - self.layout.start
        count = math.ceil(body / max(stride, self.layout.row_bytes / share))  # most windows should hold a row
        length = max(round(share * body / count), 1)
        for number, draw in enumerate(row_draws(seed, 0, count).tolist()):
            start = self.layout.start + int(number * body / count + draw * (body / count - length))
            yield self.rows_within(start, length)

    def rows_within(self, start: int, length: int) -> bytes:
        text = self._read(start, length + self._margin)
        first = self._first_row(start, text)
        if not 0 < first <= length:
            return b""
        end = text.find(b"\n", length)
        if end >= 0 and not (self._has_quoting and b'"' in text):
            return text[first : end + 1]
        while len(text) <= length + 2 * MAX_ROW_BYTES:
            at_end = start - 1 + len(text) >= self.size
            lines = text.count(b"\n") + text.count(b"\r") + 1
            found = tokenize(buffer_of(text), first, len(text), self.layout.separator, 0, lines, at_end, length + 1)
            if at_end or found.consumed > length:
                if found.lines > len(found.rows):
                    longest = int((found.rows[:, STOP] - found.rows[:, START]).max(initial=0))
                    self._reach = max(self._reach, 2 * longest)
                return text[first : found.consumed] + (b"\n" if at_end else b"")
            if len(longer := self._read(start, 2 * len(text))) == len(text):  # the file was cut short
                break
            text = longer
        return b""

    def next_row(self, start: int) -> int | None:
        """Where a row seems to start, at `start` or soon after."""
        length = 2 * self._margin
        while length < 2 * MAX_ROW_BYTES:
            if first := self._first_row(start, self._read(start, length)):
                return start - 1 + first
            length *= 4
        return None

    def _read(self, start: int, length: int) -> bytes:
        """With the byte before, which tells whether a row starts here."""
        if start == self.layout.start:
            self.file.seek(start)
            return b"\n" + self.file.read(length)
        self.file.seek(start - 1)
        return self.file.read(length + 1)

    def _first_row(self, start: int, text: bytes) -> int:
        """The place in `text` after the first line break that seems to lie outside quotes, or 0."""
        if not self._has_quoting or start == self.layout.start:
            return text.find(b"\n") + 1
        telling = self._telling.search(text) if b'"' in text else None
        if telling is None and self._reach > len(text):
            telling = self._telling.search(self._read(start, self._reach))
        if telling is None:
            return text.find(b"\n") + 1
        closes = telling[1] is not None
        quotes = closes + telling.string.count(b'"', 0, telling.start())  # odd while within a cell
        at = 0
        while (end := text.find(b"\n", at)) >= 0:
            quotes += text.count(b'"', at, end)
            at = end + 1
            if quotes % 2 == 0:
                return at
        return 0
