"""A text file as a stream of UTF-8, whatever its compression and encoding."""

import codecs
import contextlib
import importlib
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from snugfit.automl.data.sources.files import changed, open_binary
from snugfit.automl.errors import InputError
from snugfit.trainers.base.arrays import U8

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),  # the level, then a block or the end
    "lzma": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd begins with a frame to skip
}
MAGIC_BYTES = 10
JUDGED_BYTES, CONTEXT_BYTES = 2**14, 64  # from the first that is not ASCII, and before it
SKIPPED_AT_ONCE = 2**20


class WrongEncoding(InputError):
    """The bytes are not text in the encoding that was named or assumed."""


def _detect(content: bytes) -> str:
    import chardet

    found = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content))["encoding"]
    return codecs.lookup(found or "utf-8").name


def _decompressed(file: IO[bytes], compression: str | None) -> Any:
    if compression == "zstd":
        import pyarrow

        return pyarrow.CompressedInputStream(file, "zstd")
    return importlib.import_module(compression).open(file) if compression else file


class TextStream(io.RawIOBase):
    """Until a byte that is not ASCII comes, `encoding` may be None: it makes no difference."""

    def __init__(self, name: str, raw: IO[bytes], encoding: str | None) -> None:
        self.name = name
        self.encoding = encoding and codecs.lookup(encoding).name
        self.stored_size = raw.seek(0, os.SEEK_END)
        raw.seek(0)
        magic = raw.read(MAGIC_BYTES)
        raw.seek(0)
        self.compression = next((kind for kind, pattern in COMPRESSIONS.items() if pattern.match(magic)), None)
        self._raw = raw
        self._file = _decompressed(raw, self.compression)
        self._pending = b""
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder(encoding)() if encoding else None

    @property
    def _unchanged(self) -> bool:
        return self.encoding in (None, "utf-8", "utf-8-sig")

    @property
    def is_direct(self) -> bool:
        """Whether places in the stream are places in the file."""
        return self._unchanged and not self.compression

    @property
    def stored_position(self) -> int:
        return self._raw.tell()

    def skip_to(self, offset: int) -> None:
        if self.is_direct:
            self._offset = self._file.seek(offset)
        else:
            for done in range(0, offset, SKIPPED_AT_ONCE):
                self.fill(np.empty(min(SKIPPED_AT_ONCE, offset - done), np.uint8))

    def readable(self) -> bool:
        return True

    def readinto(self, space: Any) -> int:
        return self.fill(np.frombuffer(space, np.uint8))

    def fill(self, space: U8) -> int:
        """Fill `space`, unless the file ends first. Returns the bytes written."""
        done = 0
        while done < len(space):
            if self._pending:
                count = min(len(self._pending), len(space) - done)
                space[done : done + count] = np.frombuffer(self._pending, np.uint8, count)
                self._pending = self._pending[count:]
                done += count
            elif fresh := self._read(space[done:]):
                done += self._convert(space[done : done + fresh])
            else:
                break
        return done

    def unconverted(self, most: int) -> bytes:
        """The next bytes, decompressed but in their own encoding."""
        space = np.empty(most, np.uint8)
        done = 0
        while done < most and (fresh := self._read(space[done:])):
            done += fresh
        return space[:done].tobytes()

    def _read(self, space: U8) -> int:
        try:
            count = int(self._file.readinto(space.data))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.name} is cut short or damaged ({error}). Fetch or write it again.") from None
        self._offset += count
        return count

    def _convert(self, fresh: U8) -> int:
        """Returns how many of the fresh bytes stand as they are; the rest is left pending."""
        is_start = self._offset == len(fresh)
        two_byte = is_start and np.count_nonzero(fresh[:CONTEXT_BYTES] == 0) > 2  # UTF-16 can look like ASCII
        if self._unchanged and fresh.max() < 128 and not two_byte:
            return len(fresh)
        content = fresh.tobytes()
        if self._decoder is None:
            first = 0 if two_byte else max(int((fresh > 127).argmax()) - CONTEXT_BYTES, 0)
            content += self.unconverted(max(first + JUDGED_BYTES - len(content), 0))  # a letter may lie across reads
            self.encoding = _detect(content[first : first + JUDGED_BYTES])
            self._decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            text = self._decoder.decode(content)
        except UnicodeError as error:
            place = self._offset - len(content) + getattr(error, "start", 0)
            advice = "Name its encoding with --encoding, or save it as UTF-8."
            raise WrongEncoding(f"{self.name} is not {self.encoding} text near byte {place:,}. {advice}") from None
        if self._unchanged:
            self._pending = content[len(fresh) :]
            return len(fresh)
        self._pending = text.encode()
        return 0


@contextlib.contextmanager
def open_text(path: str, name: str, encoding: str | None, size: int | None = None) -> Iterator[TextStream]:
    """`size` is what the file had when it was first opened."""
    with open_binary(path) as raw:
        stream = TextStream(name, raw, encoding)
        if size not in (None, stream.stored_size):
            raise changed(name)
        yield stream
