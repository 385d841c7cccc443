"""The cache gives the right result or a clear error, whatever happens to it."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from snugfit.automl.data.cache import caches, keys
from snugfit.automl.data.cache.dataset import Manifest
from snugfit.automl.data.options import ReadOptions

from support import PLAIN, numbers_table, save, snugfit, start, wait_until, with_patch

SMALL_SHARDS = "from snugfit.automl.jobs import sharding\nsharding.LEAST_SHARD = 2**20\n"
DURING_READING = """
from snugfit.automl.data.cache import shard
write = shard.write_shard

def write_shard(path, *arguments):
    {}
    return write(path, *arguments)

shard.write_shard = write_shard
"""


@pytest.fixture
def data(tmp_path):
    return save(numbers_table(80_000, 10), tmp_path / "data.csv")


def prepare(*arguments, **options):
    return snugfit("prepare", *arguments, "--label", "y", "--json", **options)


def contents(cache):
    return {path.name: path.read_bytes() for path in cache.glob("*/*.bin")}


def test_it_is_private_reused_and_rebuilt_when_the_file_changes(data, cache, tmp_path):
    assert not prepare(data).json["cache_reused"]
    assert all(path.stat().st_mode & 0o77 == 0 for path in (cache, *(p for p in cache.iterdir() if p.is_dir())))
    assert snugfit("train", data, "--label", "y", *PLAIN, "--out", tmp_path / "run", "--json").json["cache_reused"]
    data.write_bytes(data.read_bytes().replace(b",1\n", b",0\n", 1))
    assert not prepare(data).json["cache_reused"]


def test_it_does_not_depend_on_threads_or_the_cap(data, cache):
    prepare(data, "--threads", 1, "--max-mem", "256M")
    first = contents(cache)
    shutil.rmtree(cache)
    prepare(data)
    assert contents(cache) == first


def test_only_a_damaged_or_unfinished_shard_is_read_again(data, cache, tmp_path):
    environment = with_patch(tmp_path, SMALL_SHARDS)
    prepare(data, env=environment)
    whole, (first, second, third, *_) = contents(cache), sorted(cache.glob("*/*.bin"))
    written = first.stat().st_mtime_ns
    second.write_bytes(b"x" + second.read_bytes()[1:])
    third.with_suffix(".info").unlink()
    assert "damaged" in prepare(data, env=environment).err
    assert contents(cache) == whole and first.stat().st_mtime_ns == written


def test_a_file_that_changes_while_it_is_read_is_refused(data, cache, tmp_path):
    environment = with_patch(tmp_path, DURING_READING.format(f"open({str(data)!r}, 'a').write('0,' * 10 + '1\\n')"))
    assert "changed while it was read" in prepare(data, env=environment, code=2).err


def test_a_full_disk(data, cache, tmp_path):
    environment = with_patch(tmp_path, DURING_READING.format("raise OSError(28, 'No space left on device')"))
    assert "disk is full" in prepare(data, env=environment, code=3).err
    assert prepare(data).json["rows"] == 80_000


def test_two_runs_at_once_share_one_cache(data, cache, tmp_path):
    runs = [
        start("train", data, "--label", "y", *PLAIN, "--out", tmp_path / name, stdout=subprocess.DEVNULL)
        for name in "ab"
    ]
    assert [run.wait() for run in runs] == [0, 0] and len(caches.list_caches()) == 1
    assert (tmp_path / "a" / "model.snug").read_bytes() == (tmp_path / "b" / "model.snug").read_bytes()


def test_eviction_takes_the_oldest_idle_cache_and_nothing_else(data, cache):
    (cache / ("f" * 20)).mkdir(parents=True)  # named like a cache, but not one
    busy, old, new = (prepare(data, "--ignore", column).json["cache"] for column in ("x0", "x1", "x2"))
    size = caches.list_caches()[0].size
    with caches.using(Path(busy).name, "busy"):
        assert "--max-disk" in prepare(data, "--max-disk", f"{size * 3 // 2}B", code=3).err
        latest = prepare(data, "--max-disk", f"{size * 7 // 2}B").json["cache"]
        assert (
            {entry["folder"] for entry in snugfit("cache", "list", "--json").json["caches"]}
            == {busy, new, latest}
            != {old}
        )
        snugfit("cache", "clear")
    assert {path.name for path in cache.iterdir() if path.is_dir()} == {Path(busy).name, "f" * 20}


def test_a_copied_cache_folders_and_globs_serve_as_data(cache, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "_SUCCESS").touch()
    for number in range(3):
        save(numbers_table(100, 3, number), tmp_path / "parts" / f"{number}.csv")
    folder = prepare(tmp_path / "parts").json["cache"]
    assert prepare(tmp_path / "parts" / "*.csv").json["cache_reused"]
    shutil.move(folder, tmp_path / "copy")
    assert (
        snugfit("train", tmp_path / "copy", "--label", "y", *PLAIN, "--out", tmp_path / "run", "--json").json["rows"]
        == 300
    )


def test_the_scratch_of_a_killed_command_goes_and_that_of_a_live_one_stays(data, cache):
    waiting = start("inspect", "-", stdin=subprocess.PIPE)
    wait_until(lambda: list(cache.glob("scratch-*/pipe-0")))
    (cache / "scratch-of-a-user").mkdir()
    prepare(data)
    assert len(list(cache.glob("scratch-*"))) == 2
    waiting.kill()
    waiting.wait()
    prepare(data)
    assert [path.name for path in cache.glob("scratch-*")] == ["scratch-of-a-user"]


def test_other_reading_code_gives_another_cache_of_the_same_data(monkeypatch):
    options = ReadOptions("y")
    key = keys.cache_key(options, ["a"], [])
    assert keys.same_data(key, "72141b839b23feeca994")  # as the first stored runs hold it
    assert not keys.same_data(key, keys.cache_key(options, ["b"], []))
    assert not keys.same_data(key, keys.cache_key(replace(options, weight="w"), ["a"], []))
    monkeypatch.setattr(keys, "reader_digest", lambda: "0" * 8)
    later = keys.cache_key(options, ["a"], [])
    assert later != key and keys.same_data(later, key)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_rows_of_weight_zero_are_left_out_and_the_rest_count_by_weight(cache, tmp_path, task):
    frame = numbers_table(200, 3).assign(w=np.arange(200) % 4)
    frame.loc[frame.w == 0, "y"] = 999
    found = prepare(save(frame, tmp_path / "data.csv"), "--weight", "w", "--task", task).json
    manifest = Manifest.load(Path(found["cache"]))
    assert (manifest.rows, manifest.read, manifest.skipped) == (150, 150, {"of weight 0": 50})
    assert manifest.mean_weight == 2
    if task == "binary":
        assert manifest.labels[0].class_weights == [frame.w[frame.y == value].sum() for value in (0, 1)]
    else:
        assert manifest.labels[0].moments["high"] == 1
        assert manifest.labels[0].moments["mean"] == pytest.approx(np.average(frame.y, weights=frame.w))
