"""Large inputs are sampled and cut by seeking. Here small ones are, and the result is held against a full scan."""

import json
import shutil
import sys
from concurrent.futures import Future
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

from snugfit.automl.context import context
from snugfit.automl.data.cache import dataset
from snugfit.automl.data.options import Dialect, ReadOptions
from snugfit.automl.data.sources import arrow_source, files, sample, windows
from snugfit.automl.data.sources.opening import open_sources
from snugfit.automl.data.sources.source import Span, Wanted
from snugfit.automl.errors import InputError
from snugfit.automl.events import ignore
from snugfit.automl.jobs import reading, sharding
from snugfit.automl.runtime.job import Outcome

ROWS = 20_000


@dataclass
class InProcess:
    """An executor whose jobs see this process's patches."""

    budget: SimpleNamespace
    slots: int

    def submit(self, function, *arguments, progress=None):
        future = Future()
        future.set_result(Outcome(function(*arguments), 0, 0))
        return future

    def require_visible(self, path):
        pass


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(windows, "LOCAL_STRIDE", 2**10)
    monkeypatch.setattr(windows, "LEAST_WINDOWS", 100)
    monkeypatch.setattr(sample, "MOST_ROWS", 1500)
    monkeypatch.setattr(sharding, "LEAST_SHARD", 2**16)


@pytest.fixture
def prepare(tmp_path, cache, monkeypatch):
    def prepare(*paths, label="y", threads=1, slots=1, **dialect):
        shutil.rmtree(cache, ignore_errors=True)
        dataset.open_dataset.cache_clear()
        monkeypatch.setattr(context, "threads", threads)
        monkeypatch.setattr(reading.read_jobs, "TINY_FILE", 0)
        executor = InProcess(SimpleNamespace(threads=threads, cap=2**30), slots)
        reader = reading.Reading(executor, ReadOptions(label, dialect=Dialect(**dialect)), ignore, tmp_path)
        with reader.cached(list(map(str, paths)), [], None) as data:
            return dataset.open_dataset(data.folder)

    return prepare


@pytest.fixture
def write(tmp_path):
    def write(lines, name="data.csv", encoding="utf-8", end="\n"):
        (tmp_path / name).write_bytes("".join(line + end for line in lines).encode(encoding))
        return tmp_path / name

    return write


def labels(data):
    return np.concatenate([page.target() for page in data.pages])


def stored(data):
    return {path.name: path.read_bytes() for path in data.folder.glob("*.bin")}, data.manifest


def plain(cell=lambda row: row % 7):
    return ["x,y", *(f"{cell(row)},{row}.5" for row in range(ROWS))]


def scan(path, share=1 / 16):
    [source] = open_sources([str(path)], Dialect(), ["y"], path.parent)
    return source.scan(Wanted(share, 0, path.parent / "sample", 2**16, source.size), lambda size: None)


def sampled_labels(found):
    place = np.array([found.sample.columns.index("y")], np.int32)
    chunks = found.sample.chunks(Span(), place)
    return np.concatenate([chunk.parse().numbers(place, np.zeros(1, np.uint8))[0] for chunk in chunks])


CELLS = {
    "plain": lambda row: row % 7,
    "quoted": lambda row: f'"a, ""b"" {row % 7}"',
    "line breaks": lambda row: f'"one\n2,3\n""four"" {row % 7}"',
    "inches": lambda row: f'{row % 7}" disk' if row % 3 else f'a {row % 7}"',
    "short and long": lambda row: "long " * 30 if row < ROWS / 2 else "a",
}


@pytest.mark.parametrize(("kind", "end"), [*((kind, "\n") for kind in CELLS), ("line breaks", "\r\n")])
def test_windows_hold_whole_rows_from_all_over_a_sorted_file(write, kind, end):
    found = scan(write(plain(CELLS[kind]), end=end))
    values = sampled_labels(found)
    assert all(span.is_guess for span in found.spans)
    assert (values % 1 == 0.5).all() and (np.diff(values) > 0).all()
    assert np.quantile(values, [0.1, 0.5, 0.9]) / ROWS == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    if kind != "inches":  # such quotes pass for the ends of cells, so some rows before them are passed over
        assert found.rows == pytest.approx(ROWS, rel=0.1)


def test_a_file_whose_windows_cannot_be_trusted_is_scanned_in_full(write):
    essay = '"' + "just words\n" * 5000 + '"'
    for path in (
        write(plain(lambda row: essay if row % 5000 == 2500 else 1), "essays.csv"),
        write(plain(), "old mac.csv", end="\r"),
        write(plain(lambda row: "é" if row > ROWS / 2 else "e"), "windows.csv", encoding="cp1252"),
    ):
        found = scan(path)
        assert found.rows == ROWS and not any(span.is_guess for span in found.spans)


def test_wrong_guesses_are_put_right_alike_on_any_threads_and_workers(write, prepare, monkeypatch):
    monkeypatch.setattr(windows.Windows, "next_row", lambda self, start: start)  # anywhere, even within a number
    table = '"' + "1,2\n" * 40_000 + '"'  # it holds whole spans, which look like rows
    path = write(plain(lambda row: table if row == 9000 else CELLS["line breaks"](row)))
    monkeypatch.setattr("snugfit.automl.data.sources.csv_source.MOST_RAGGED_SHARE", 1)
    data = prepare(path)
    assert list(data.folder.glob("*.info"))[5:] and scan(path).spans[1].is_guess
    assert (labels(data) == np.arange(ROWS) + 0.5).all() and not data.manifest.skipped
    first = stored(data)
    assert stored(prepare(path, threads=3)) == first == stored(prepare(path, threads=2, slots=3))


def test_lines_are_counted_from_the_start_of_the_file(write, prepare):
    lines = plain()
    lines[15_000] = "oops,1"
    lines[16_000] = "1,none of it"
    lines[17_000] = ","
    lines[100] += "\n"
    manifest = prepare(write([*lines, "Total,9"]), threads=2).manifest
    assert "data.csv, line 15,002" in manifest.notes[1] and "data.csv, line 16,002" in manifest.notes[2]
    assert (manifest.read, manifest.skipped) == (ROWS - 1, {"blank": 1, "title or note": 1})
    lines[12_000] = lines[19_000] = "1,2,3"
    with pytest.raises(InputError, match=r"data.csv, line 12,002: it has 3 fields"):
        prepare(write(lines), threads=2)
    assert prepare(write(lines), skip_bad_rows=True).manifest.skipped["bad"] == 2


def test_one_late_letter_of_another_encoding_and_one_rare_class(write, prepare):
    lines = ["x,y", *(f"{row},{'café' if row == 17_001 else 'ab'[row % 2] * 3}" for row in range(ROWS))]
    for encoding in ("utf-8", "cp1252"):
        [label] = prepare(write(lines, encoding=encoding)).manifest.labels
        assert (label.classes, label.class_counts) == (["aaa", "bbb", "café"], [ROWS // 2, ROWS // 2 - 1, 1])


def test_amounts_that_the_sample_lacks_make_a_regression_and_widen_the_range(write, prepare):
    rare = {10_001: 12.5, 10_002: 990.25, 10_003: -3.75}
    data = prepare(write(["x,y", *(f"{rare.get(row, row % 7)},{rare.get(row, 0)}" for row in range(ROWS))]))
    assert (data.folder / reading.RARE_AMOUNTS).exists()
    assert data.schema.label.amounts and labels(data).sum() == sum(rare.values())
    assert data.schema.encoder.profile.ranges.tolist() == [[-3.75, 990.25]]


def test_categories_that_lie_between_windows_are_reported(write, prepare):
    runs = lambda row: f"rare{row // 2}" if 10_000 <= row < 10_200 else "usual"  # noqa: E731
    assert "values that a sample of the rows lacked" in prepare(write(plain(runs))).manifest.notes[0]


def test_json_lines_and_libsvm(write, prepare):
    records = [json.dumps({"x": row % 7, "y": row + 0.5}) for row in range(ROWS)]
    pairs = [f"{row}.5 {row % 7}:1 9:2" for row in range(ROWS)]
    for lines, label in ((records, "y"), (pairs, "label")):
        data = prepare(write(lines), label=label, threads=2)
        assert len(data.manifest.blocks) > 4 and (labels(data) == np.arange(ROWS) + 0.5).all()
        lines[15_000] = "1,2 {"
        with pytest.raises(InputError, match="csv, line 15,001"):
            prepare(write(lines), label=label)


def test_json_keys_that_the_sample_lacks_are_read_or_reported(write, prepare, monkeypatch):
    monkeypatch.setattr("snugfit.automl.data.sources.json_lines.MOST_BLOCK_ROWS", 1000)
    late = [json.dumps({"x": row % 7, "y": row + 0.5}) for row in range(ROWS)]
    late[15_000] = json.dumps({"x": 1, "y": 2.5, "seldom": 1, "z": 5})
    late[15_001] = '{"\\u0078": 1, "y": 2.5}'
    first = [json.dumps({"x": 1, "z": row, "y": row + 0.5}) for row in range(500)]
    data = prepare(write(first, "a"), write(late, "b"))
    assert data.manifest.notes == ["Keys too rare to turn up in a sample of the rows are left out: 'seldom'."]
    places = np.array([data.schema.names.index(name) for name in "xz"])
    features = np.searchsorted(data.schema.encoder.features.column, places).astype(np.int32)
    codes = np.hstack([page.store.section("codes", features)[:, : page.rows] for page in data.pages])
    assert np.count_nonzero(codes, axis=1).tolist() == [ROWS + 500, 501]
    assert "'z'" in prepare(write(["x,y", "1,2.5"], "c"), write(first, "a")).manifest.notes[0]


@pytest.mark.parametrize("unit", [1, 100])
def test_a_sorted_file_has_one_unit_for_percentages(write, prepare, unit):
    """Its first blocks are small enough to pass for fractions."""
    shares = np.round(np.linspace(0.01, 99, ROWS) ** 2 / 99, 4) + 0.01
    signed = write(["x,y", *(f"{share:.4f}%,{share:.4f}%" for share in shares[::10])], "signed.csv")
    unsigned = write(["x,y", *(f"{share / unit:.8f},{share / unit:.8f}" for share in shares)], "unsigned.csv")
    data = prepare(signed, unsigned)
    values = np.concatenate([page.store.section("fine", np.zeros(1, np.int32))[0] for page in data.pages])
    assert labels(data)[-ROWS:] == pytest.approx(shares) and values[-ROWS:] == pytest.approx(shares, rel=1e-4)
    assert data.schema.label.median == pytest.approx(np.median(shares), rel=0.2)


def test_parquet_is_sampled_from_some_of_its_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_source, "SAMPLED_GROUPS", 50)
    parquet.write_table(pa.table({"y": np.arange(ROWS)}), tmp_path / "data", row_group_size=100)
    values = sampled_labels(scan(tmp_path / "data"))
    assert (np.unique(values // 100) // 4).tolist() == list(range(50))
    assert len(values) == pytest.approx(ROWS / 16, rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that come from the page cache")
def test_a_plain_file_is_read_about_once(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(windows, "LOCAL_STRIDE", 2**17)
    monkeypatch.setattr(sharding, "LEAST_SHARD", 2**23)
    monkeypatch.setattr(files, "SMALL_FILE", 2**20)
    cells = np.random.default_rng(0).normal(size=(1000, 16)).tolist()
    rows = "".join(",".join(map(str, [*row, number % 2])) + "\n" for number, row in enumerate(cells))
    header = ",".join("abcdefghijklmnopy") + "\n"
    (path := tmp_path / "data.csv").write_text(header + rows * 200)
    (tmp_path / "first.csv").write_text(header + rows)
    prepare(tmp_path / "first.csv")  # modules and kernels are read too
    before = psutil.Process().io_counters().read_chars
    data = prepare(path)
    assert 1 < (psutil.Process().io_counters().read_chars - before) / path.stat().st_size < 1.1
    assert data.manifest.rows == 200_000
