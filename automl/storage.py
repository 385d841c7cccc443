"""Files that are replaced whole or not at all, and archives of arrays that run no code when read."""

import contextlib
import dataclasses
import errno
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from snugfit.automl import disk
from snugfit.automl.packing import pack, unpack, unpacked_size
from snugfit.trainers.base.arrays import Array, Arrays

HEADER = "header.json"
READ_BYTES = 2**18
Record = TypeVar("Record")


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if all goes well.

    If `durable`, it reaches the disk first: otherwise a power cut could leave the name on an empty file.
    """
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield unfinished
        if durable:
            with unfinished.open("r+b") as file:
                os.fsync(file.fileno())
        disk.put_in_place(unfinished, path)
    finally:
        disk.remove(unfinished)


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(value, indent=1), encoding="utf-8")


def write_records(path: Path, records: Iterable[Any]) -> None:
    """A JSON list with one record on each line, which is never whole in memory."""
    with replacing(path) as unfinished, unfinished.open("w", encoding="utf-8") as file:
        file.write("[")
        for place, record in enumerate(records):
            file.write(",\n" if place else "\n")
            file.write(json.dumps(record))
        file.write("\n]\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def typed_record(kind: type[Record], values: dict[str, Any]) -> Record:
    """A dataclass of plain values and lists of them, with the types that it declares. Other values are left out."""
    hints = get_type_hints(kind)
    given = {field.name: values[field.name] for field in dataclasses.fields(kind) if field.name in values}  # type: ignore[arg-type]
    for name, value in given.items():
        of_list = get_args(hints[name])
        wanted = of_list[0] if of_list else hints[name]
        allowed = (int, float) if wanted is float else (wanted,)
        items = value if isinstance(value, list) else [value]
        if bool(of_list) != isinstance(value, list) or any(type(item) not in allowed for item in items):
            raise TypeError(f"{name} has the wrong type")
    return kind(**given)


def checksum(paths: Iterable[Path], start: int = 0) -> int:
    """Of the files' bytes, one file after another."""
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while piece := file.read(READ_BYTES):
                start = zlib.crc32(piece, start)
    return start


def write_archive(
    path: Path, header: Any, groups: Iterable[tuple[str, Arrays]], durable: bool = False, packed: bool = False
) -> None:
    """An uncompressed zip of header.json and GROUP/NAME.npy. Groups are written one at a time.

    Arrays that are `packed` take fewer bytes, and are unpacked as they are read.
    """
    with replacing(path, durable) as unfinished, zipfile.ZipFile(unfinished, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header))
        for group, arrays in groups:
            entries = map(pack, arrays, arrays.values()) if packed else arrays.items()
            for name, array in entries:
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


def read_header(path: Path) -> Any:
    """Raises ValueError if it is damaged."""
    with _opened(path) as archive:
        return json.loads(archive.read(HEADER))


def checked_header(path: Path) -> Any:
    """Raises ValueError if any part of the archive is damaged. Arrays pass in pieces, so it takes no memory."""
    with _opened(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} is damaged")
        return json.loads(archive.read(HEADER))


def replace_header(path: Path, header: Any) -> None:
    """The arrays are copied in pieces, so it takes no memory."""
    with replacing(path) as unfinished, _opened(path) as old, zipfile.ZipFile(unfinished, "w") as new:
        new.writestr(zipfile.ZipInfo(HEADER), json.dumps(header))
        for name in old.namelist()[1:]:
            with old.open(name) as source, new.open(name, "w", force_zip64=True) as copy:
                shutil.copyfileobj(source, copy, READ_BYTES)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except MemoryError:
            raise
        except Exception as error:  # zipfile and numpy raise a dozen kinds on damaged input
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise ValueError(str(error) or type(error).__name__) from error


def read_archive(path: Path) -> tuple[Any, dict[str, Arrays]]:
    """Raises ValueError if it is damaged. Its arrays take no more memory than `unpacked_bytes` says."""
    groups: dict[str, Arrays] = {}
    with _opened(path) as archive:
        entries = archive.infolist()
        if any(e.compress_type for e in entries) or sum(e.file_size for e in entries) > path.stat().st_size:
            raise ValueError("its table of contents is wrong")
        for entry in entries:
            if entry.filename != HEADER:
                name, array = _read_array(archive, entry)
                groups.setdefault(entry.filename.rpartition("/")[0], {})[name] = array
        return json.loads(archive.read(HEADER)), groups


def unpacked_bytes(path: Path) -> int:
    """What an archive's arrays take in memory. A damaged one counts as its length: reading it will fail."""
    with contextlib.suppress(ValueError), _opened(path) as archive:
        return sum(unpacked_size(_array_name(entry), entry.compress_size) for entry in archive.infolist())
    return path.stat().st_size


def group_names(path: Path) -> list[str]:
    with _opened(path) as archive:
        return list(dict.fromkeys(name.rpartition("/")[0] for name in archive.namelist() if name != HEADER))


def read_group(path: Path, group: str) -> Arrays:
    """From an archive that snugfit has just written or checked."""
    with _opened(path) as archive:
        entries = (entry for entry in archive.infolist() if entry.filename.rpartition("/")[0] == group)
        return dict(_read_array(archive, entry) for entry in entries)


def _array_name(entry: zipfile.ZipInfo) -> str:
    return entry.filename.rpartition("/")[2].removesuffix(".npy")


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> tuple[str, Array]:
    with archive.open(entry) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize != entry.file_size - file.tell() or max(shape, default=0) > 2**31:
            raise ValueError(f"{entry.filename} has the wrong length")
        file.seek(0)
        return unpack(_array_name(entry), np.asarray(np.lib.format.read_array(file, allow_pickle=False)))
