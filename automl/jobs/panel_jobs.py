"""The jobs that turn files into a cache of series."""

from collections.abc import Sequence
from pathlib import Path

from snugfit.automl.context import context
from snugfit.automl.data.cache import keys
from snugfit.automl.data.cache.dataset import MANIFEST, SCHEMA
from snugfit.automl.data.columns.schema import Schema
from snugfit.automl.data.columns.tally import left_out_note
from snugfit.automl.data.options import Dialect, PanelOptions
from snugfit.automl.data.panel import store
from snugfit.automl.data.panel.buckets import WAITING_BYTES, Buckets, bucket_count
from snugfit.automl.data.panel.panel import RowFault
from snugfit.automl.data.panel.rows import Roles, RowReader, find_roles
from snugfit.automl.data.panel.store import PanelCache
from snugfit.automl.data.sources.files import public_name
from snugfit.automl.data.sources.opening import open_sources
from snugfit.automl.errors import InputError
from snugfit.automl.forecasting.origins import SPARE_STEPS
from snugfit.automl.jobs.read_jobs import Scanned, reading_threads
from snugfit.automl.storage import write_json
from snugfit.automl.units import counted

DEALING_COPIES = 4  # of the records that wait: joined, sorted, and with their buckets' numbers


def row_reader(
    roles: Roles, paths: Sequence[str], dialect: Dialect, scratch: Path, notes: list[str], held: int = 0
) -> RowReader:
    sources = open_sources(list(paths), dialect, roles.names, scratch, notes.append)
    return RowReader(roles, sources, reading_threads(len(sources[0].columns), held + DEALING_COPIES * WAITING_BYTES))


def write_roles(folder: Path, scans: list[Scanned], options: PanelOptions, path: str) -> tuple[int, int, list[str]]:
    """From the schema. Returns the most rows that there are, the bytes of each, and any notes."""
    roles, notes = find_roles(Schema.load(folder / SCHEMA), options, Path(public_name(path)).name)
    store.save_roles(folder, roles)
    return sum(scan.rows for batch in scans for scan in batch.scans.unpacked()), roles.record.itemsize, notes


def deal(folder: Path, paths: list[str], dialect: Dialect, scratch: Path, rows: int) -> tuple[Buckets, int, list[str]]:
    """Returns the buckets, the rows that were skipped, and any notes."""
    roles = store.load_roles(folder)
    reader = row_reader(roles, paths, dialect, scratch, [])
    buckets = Buckets(scratch / "buckets", bucket_count(rows, roles.record), roles.record)
    buckets.fill(reader, context.progress)
    if not buckets.labelled:
        raise InputError(f"No row has a label in {roles.label.name!r}, so there is nothing to learn about it.")
    sampled = set(Schema.load(folder / SCHEMA).names)
    left_out = [key for key in reader.tally.left_out if key not in sampled]
    return buckets, reader.tally.skipped.total(), reader.notes + left_out_note(left_out)


def arrange(folder: Path, buckets: Buckets, paths: list[str], dialect: Dialect, skipped: int, notes: list[str]) -> None:
    roles = store.load_roles(folder)
    threads = store.arranging_threads(buckets)
    step = store.step_of(buckets, roles)
    try:
        census = store.write_panels(folder, buckets, roles, step, threads)
    except RowFault as fault:
        raise fault.located(row_reader(roles, paths, dialect, buckets.folder.parent, [])) from None
    cache = PanelCache(
        folder=folder,
        roles=roles,
        step=step,
        census=census,
        buckets=buckets.count,
        read=buckets.rows,
        labelled=buckets.labelled,
        latest=buckets.latest,
        skipped=skipped,
        notes=notes,
        reader=keys.reader_digest(),
    )
    write_json(folder / MANIFEST, cache.manifest())


def is_intact(folder: Path) -> bool:
    try:
        cache = PanelCache.open(folder / MANIFEST)
        cache.check()
    except (OSError, ValueError, TypeError, KeyError):
        return False
    return cache.reader == keys.reader_digest()


def rows_and_notes(folder: Path) -> tuple[int, list[str]]:
    cache = PanelCache.open(folder / MANIFEST)
    return cache.labelled, cache.notes + cache.census.gap_notes(cache.roles, cache.step)


def check_horizon(folder: Path, horizon: int, paths: list[str], dialect: Dialect, scratch: Path) -> None:
    cache = PanelCache.open(folder / MANIFEST)
    longest = cache.census.longest
    assert longest
    if longest.amount >= horizon + SPARE_STEPS:
        return
    advice = ""
    if longest.amount > SPARE_STEPS:
        advice = f"a --horizon of at most {longest.amount - SPARE_STEPS:,}, or "
    problem = (
        f"{cache.roles.series_text(longest.names)} ends at {cache.step.text(longest.time)} after "
        f"{counted(longest.amount, 'step')}, and none is longer. A horizon of {horizon:,} needs "
        f"{horizon + SPARE_STEPS:,} to learn and validate. Give {advice}more history."
    )
    raise RowFault(longest.key, longest.time, problem).located(row_reader(cache.roles, paths, dialect, scratch, []))
