"""Leads the reading of a dataset: find, open, scan, infer and encode, in jobs that any worker can run."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from snugfit.automl import disk
from snugfit.automl.data.cache import caches, dataset, keys
from snugfit.automl.data.columns.labels import AMOUNTS, HoldsAmounts
from snugfit.automl.data.options import Dialect, ReadOptions
from snugfit.automl.data.sources import files
from snugfit.automl.data.sources.opening import MOST_NOTES, Opener, all_empty
from snugfit.automl.data.sources.partitions import Partitions, written_values
from snugfit.automl.data.sources.sample import sample_share
from snugfit.automl.data.sources.text_stream import WrongEncoding
from snugfit.automl.errors import BudgetError, InputError
from snugfit.automl.events import Listener, Note, Stage, ignore
from snugfit.automl.jobs import read_jobs, sharding
from snugfit.automl.jobs.meter import Meter
from snugfit.automl.jobs.packed import Packed
from snugfit.automl.jobs.read_jobs import Opened, Scanned, Shard
from snugfit.automl.jobs.sharding import Sharding, Written, plan_shards, shard_size
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import ARROW, IDLE_WORKER
from snugfit.automl.runtime.executor import Executor, run_all, run_one
from snugfit.automl.runtime.job import MemoryShort
from snugfit.automl.units import MIB, format_size

Result = TypeVar("Result")
SHARDS_A_THREAD = 8  # between two checks: threads seldom wait for each other, and a bad row is soon reported
SCAN_IN_FULL = "scan-in-full"  # marks a cache whose files cannot be cut by seeking
RARE_AMOUNTS = "rare-amounts"  # marks one whose label holds amounts that its sample lacks
BATCH_FILES = 256  # in one job, so that the deadline is looked at often and no answer is large
NOTED_CACHE_SHARE = 0.25  # of the cap, for a cache in memory
CAP_STEP = 64 * MIB  # what a suggested cap is rounded up to
LOCK_SECONDS = 0.5


@dataclass
class Files:
    paths: list[str]
    identities: list[str]
    size: int


@dataclass
class Scans:
    own: list[Scanned]  # only these decide the schema
    validation: list[Scanned]
    size: int
    notes: list[str]


@dataclass
class Prepared:
    folder: Path
    reused: bool
    size: int  # of the input


@contextlib.contextmanager
def naming_a_cap(executor: Executor, paths: list[str], dialect: Dialect, held: int = 0) -> Iterator[None]:
    """A refusal for lack of memory says which cap would do. `held` is needed beside the reading."""
    try:
        yield
    except MemoryShort:
        budget = executor.budget
        room = 2 * max(budget.room, CAP_STEP)  # whatever the plan has missed
        with contextlib.suppress(MemoryShort):
            room = max(room, held + run_one(executor, "Reading", read_jobs.needed_room, paths, dialect))
        cap = math.ceil((budget.cap - budget.room + ARROW + room) / CAP_STEP) * CAP_STEP
        raise MemoryShort(
            f"This data needs more memory than {format_size(budget.cap)}. Give --max-mem {cap // MIB}M."
        ) from None


def _forget_shards(folder: Path) -> None:
    for marker in folder.glob("*.info"):
        disk.remove(marker)


@dataclass
class Reading:
    executor: Executor
    options: ReadOptions
    listener: Listener
    scratch: Path
    deadline: float = math.inf

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise BudgetError(f"--time ran out while the data was being read. {Meter.advice}")

    def _run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return run_all(self.executor, "Reading", function, [arguments], None, self._check_deadline)[0]

    def _run_metered(self, meter: Meter, function: Callable[..., Result], jobs: Sequence[Any]) -> list[Result]:
        return run_all(self.executor, "Reading", function, jobs, meter, meter.check)

    def _batches(self, paths: list[str]) -> list[list[str]]:
        step = min(max(len(paths) // (2 * self.executor.slots), 1), BATCH_FILES)
        return [paths[start : start + step] for start in range(0, len(paths), step)]

    def _file_meter(self, name: str, paths: list[str]) -> Meter:
        listener = self.listener if len(paths) > BATCH_FILES else ignore
        return Meter(name, len(paths), listener, self.deadline, in_bytes=False)

    def paths(self, patterns: list[str], is_own: bool = False) -> list[str]:
        """The options are held against the training files; the others may be of any format."""
        if not patterns:
            return []
        paths = self._run(read_jobs.list_files, patterns, self.options.dialect if is_own else None)
        if not files.is_remote(paths[0]):
            self.executor.require_visible(paths[0])
        return paths

    def find(self, patterns: list[str]) -> Files:
        return self._identified(self.paths(patterns))

    def _identified(self, paths: list[str]) -> Files:
        jobs = [(batch, self.options.dialect.query, self.scratch) for batch in self._batches(paths)]
        batches = self._run_metered(self._file_meter("Looking at the files", paths), read_jobs.identify, jobs)
        found = [identity for batch in batches for identity in batch]
        return Files(paths, [identity.digest for identity in found], sum(identity.size for identity in found))

    def _named(self) -> list[str]:
        options = self.options
        roles = (*options.labels, options.group, options.order_by, options.weight)
        if options.panel:
            roles += options.panel.series + options.panel.known
        return [*filter(None, roles), *options.columns, *options.ignore]

    def _partitions(self, paths: list[str]) -> Partitions:
        return Partitions.of(map(written_values, paths), self._named())

    def _open(self, opener: Packed[Opener], paths: list[str], **changes: Any) -> list[Opened]:
        """The first table that is opened helps to find the headers of the rest."""
        meter = self._file_meter("Opening the files", paths)
        waiting = self._batches(paths)
        opened: list[Opened] = []
        while waiting and not any(batch.count for batch in opened):
            opened += self._run_metered(meter, read_jobs.open_files, [(opener, waiting.pop(0), changes)])
        if not any(batch.count for batch in opened):
            raise all_empty(paths)
        opened += self._run_metered(meter, read_jobs.open_files, [(opened[-1].opener, batch, {}) for batch in waiting])
        return [batch for batch in opened if batch.count]

    def scan(self, own_paths: list[str], validation_paths: Sequence[str] = (), may_seek: bool = True) -> Scans:
        opener = Opener(
            dialect=self.options.dialect,
            scratch=self.scratch,
            expected=self.options.labels,
            partitions=self._partitions(own_paths),
            named=self._named(),
        )
        own = self._open(Packed(opener), own_paths)
        batches = list(own)
        if validation_paths:
            partitions = Partitions.of(map(written_values, validation_paths))
            batches += self._open(own[0].opener, [*validation_paths], partitions=partitions, named=None)
        size = sum(batch.size for batch in batches)
        own_size = sum(batch.size for batch in own)
        share = sample_share(sum(batch.estimated_rows for batch in own), own[0].columns, own_size)
        parsing_seconds = 0.0
        if size > sharding.LEAST_SHARD and self.deadline < math.inf:
            rate = self._run(read_jobs.parsing_rate, own[0].sources)
            parsing_seconds = size / self.executor.slots / rate if rate else 0
        meter = Meter("Scanning", size, self.listener, self.deadline, then=parsing_seconds)
        firsts = itertools.accumulate((batch.count for batch in batches), initial=0)
        jobs = [
            (batch, first, share, shard_size(size), own_size if may_seek else 0, self.scratch)
            for batch, first in zip(batches, firsts, strict=False)
        ]
        scanned = self._run_metered(meter, read_jobs.scan, jobs)
        notes = [*dict.fromkeys(note for batch in batches for note in batch.notes)]
        return Scans(scanned[: len(own)], scanned[len(own) :], size, notes[:MOST_NOTES])

    @contextlib.contextmanager
    def cached(
        self, patterns: list[str], validation: list[str], max_disk: int | None, expected_key: str = ""
    ) -> Iterator[Prepared]:
        """The cache of these files, built if need be, and safe from eviction meanwhile.

        `expected_key` names the cache that a run began on. Other data is refused; the same data read anew is not.
        """
        if len(patterns) == 1 and not files.is_remote(patterns[0]) and caches.is_cache(Path(patterns[0])):
            yield self._given_cache(Path(patterns[0]).absolute(), validation)
            return
        own = self._identified(self.paths(patterns, is_own=True))
        external = self.find(validation)
        columns = self._partitions(own.paths).types
        written = [[written_values(path).get(column) for path in own.paths + external.paths] for column in columns]
        key = keys.cache_key(
            self.options, own.identities, external.identities, dict(zip(columns, written, strict=True))
        )
        if expected_key and not keys.same_data(key, expected_key):
            raise InputError("The data has changed since this run began, so it cannot go on. Train a new run.")
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(caches.using(key, " ".join(map(files.public_name, patterns))))
            except OSError as error:
                raise InputError(
                    f"Cannot write to {caches.cache_root()} ({error.strerror}). Set SNUGFIT_CACHE to a writable folder."
                ) from None
            with self._building(folder), naming_a_cap(self.executor, own.paths + external.paths, self.options.dialect):
                reused = (folder / dataset.MANIFEST).exists() and self._is_intact(folder)
                if not reused:
                    self._build(folder, own, external, max_disk)
            yield Prepared(folder, reused, own.size + external.size)

    def _is_intact(self, folder: Path) -> bool:
        meter = Meter("Checking the cache", caches.folder_size(folder), self.listener, self.deadline)
        meter.advice = "Give more time."
        return self._run_metered(meter, read_jobs.is_intact, [(folder,)])[0]

    def _given_cache(self, folder: Path, validation: list[str]) -> Prepared:
        if not self._is_intact(folder):
            raise InputError(
                f"The cache {folder} is unfinished, damaged or of another version. Prepare and copy it again."
            )
        label = dataset.Manifest.load(folder).label
        first, *more = [label] if isinstance(label, str) else label
        if self.options != ReadOptions(first, self.options.task, more_labels=tuple(more)) or validation:
            raise InputError(
                f"The cache {folder} was prepared with --label {label!r}. Give that label, and no other reading option."
            )
        return Prepared(folder, reused=True, size=caches.folder_size(folder))

    @contextlib.contextmanager
    def _building(self, folder: Path) -> Iterator[None]:
        lock = FileLock(folder / "build.lock")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=LOCK_SECONDS)
            except Timeout:
                self.listener(Stage("Waiting for another run that reads the same data"))
                if time.monotonic() > self.deadline:
                    raise BudgetError(
                        "Another run was still reading this data when --time ran out. Try again later."
                    ) from None
        try:
            yield
        finally:
            lock.release()

    def _build(self, folder: Path, own: Files, external: Files, max_disk: int | None) -> None:
        if (folder / dataset.MANIFEST).exists():
            self.listener(Note("The cache was damaged, so its damaged parts are read again."))
            disk.remove(folder / dataset.MANIFEST)
        try:
            self._scan_and_fill(folder, own, external, max_disk)
        except InputError:
            self._check_unchanged(folder, own, external)  # which would explain any error
            raise

    def _scan_and_fill(self, folder: Path, own: Files, external: Files, max_disk: int | None) -> None:
        """A sample may miss what only all rows show: a rare letter that is not UTF-8, or a label's rare amounts."""
        scans = self.scan(own.paths, external.paths, may_seek=not (folder / SCAN_IN_FULL).exists())
        try:
            self._fill(folder, scans, own, external, max_disk)
        except WrongEncoding:
            if self.options.dialect.encoding or not any(batch.guesses for batch in scans.own + scans.validation):
                raise
            marker = SCAN_IN_FULL
        except HoldsAmounts:
            if self.options.more_labels:
                raise
            marker = RARE_AMOUNTS
        else:
            return
        _forget_shards(folder)
        (folder / marker).touch()
        self._scan_and_fill(folder, own, external, max_disk)

    def _write_schema(self, folder: Path, scans: Scans) -> int:
        """Returns about the bytes that the training rows take as shards."""
        self.listener(Stage("Finding the kinds of the columns"))
        options = replace(self.options, task=AMOUNTS) if (folder / RARE_AMOUNTS).exists() else self.options
        return self._run(read_jobs.write_schema, scans.own, options, folder)

    def _fill(self, folder: Path, scans: Scans, own: Files, external: Files, max_disk: int | None) -> None:
        own_bytes = self._write_schema(folder, scans)
        self._make_room(folder, own_bytes * (own.size + external.size) // max(own.size, 1), max_disk)
        training = plan_shards(scans.own, shard_size(scans.size))
        shards = training + plan_shards(scans.validation, shard_size(scans.size), first=len(training))
        meter = Meter("Reading", scans.size, self.listener, self.deadline)
        is_text = all(batch.is_text for batch in scans.own + scans.validation)
        write = functools.partial(self._write_shards, meter, folder, is_text)
        at_once = SHARDS_A_THREAD * self.executor.budget.threads * self.executor.slots
        lines_before = Sharding(shards, write, at_once).write_all()
        self._check_unchanged(folder, own, external)
        self._run(read_jobs.finish, folder, lines_before, len(training), scans.notes)

    def _write_shards(self, meter: Meter, folder: Path, is_text: bool, shards: list[Shard]) -> list[Written]:
        """Several workers get small jobs, so that they end together."""
        step = len(shards)
        if (slots := self.executor.slots) > 1:
            step = max(min(self.executor.budget.threads if is_text else 1, len(shards) // slots), 1)
        jobs = [(folder, shards[first : first + step], is_text) for first in range(0, len(shards), step)]
        return [result for results in self._run_metered(meter, read_jobs.write_shards, jobs) for result in results]

    def _make_room(self, folder: Path, size: int, max_disk: int | None) -> None:
        """Files in memory are outside the cap, but the machine must hold both."""
        budget = self.executor.budget
        if system.is_in_memory(folder):
            in_use = system.resident_bytes() + IDLE_WORKER  # which is part of the cap
            spare = system.available_memory() + in_use + caches.folder_size(folder) - budget.cap
            if size > spare:
                raise BudgetError(
                    f"{folder.parent} is in memory, and a cache of {format_size(size)} does not fit there beside the "
                    f"cap of {format_size(budget.cap)}. Set SNUGFIT_CACHE to a disk, or lower --max-mem."
                )
            if size > NOTED_CACHE_SHARE * budget.cap:
                self.listener(
                    Note(f"{folder.parent} is in memory, which the cap does not cover. Set SNUGFIT_CACHE to a disk.")
                )
        caches.make_room(folder, size, max_disk)

    def _check_unchanged(self, folder: Path, *groups: Files) -> None:
        for group in groups:
            now = self._identified(group.paths).identities
            for path, before, after in zip(group.paths, group.identities, now, strict=True):
                if before != after:
                    _forget_shards(folder)
                    raise files.changed(path)
