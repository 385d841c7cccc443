"""A real Dask scheduler with two worker processes, and a real S3 server, all on loopback."""

import contextlib
import json
import math
import socket
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from snugfit.automl.errors import SnugfitError
from snugfit.automl.events import ignore
from snugfit.automl.runtime.cluster import ClusterExecutor

from support import MIB, PLAIN, numbers_table, save, snugfit, start, tree_bytes, trials_of, wait_until, with_patch

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
UNGUARDED = """
import sys, snugfit
print("began")
run = snugfit.train(sys.argv[1], label="outcome", trainers=["linear"], trials=1, validation=0, cluster="local")
print(run.summary["rows"])
"""
SMALL_SHARDS = "from snugfit.automl.jobs import sharding\nsharding.LEAST_SHARD = 2**20\n"
FREE_SUMS = "from snugfit.automl.search import spreading\nspreading.talking_seconds = lambda *arguments: 0\n"
SEARCH = [
    "--label",
    "y",
    "--trials",
    4,
    "--trainers",
    "gbdt,linear",
    "--max-mem",
    "300M",
    "--validation",
    0.04,
    "--set",
    "gbdt.trees=60",
    "--set",
    "gbdt.leaves=28",  # else it is learned from whichever trials have ended
]


@pytest.fixture
def cluster(tmp_path):
    """The address, the scheduler and the workers."""
    import distributed

    dask, file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--scheduler-file", file, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = psutil.Popen([*dask, "scheduler", "--port", "0", *local], **QUIET)
    workers = [
        psutil.Popen([*dask, "worker", "--nthreads", "1", "--no-nanny", "--name", name, *local], **QUIET)
        for name in "ab"
    ]
    try:
        wait_until(lambda: file.exists() and file.stat().st_size)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, 60)
        yield address, scheduler, workers
    finally:
        for process in (scheduler, *workers):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "parts").mkdir()
    for number in range(3):
        save(numbers_table(40_000, 6, number), tmp_path / "parts" / f"{number}.csv")
    return tmp_path / "parts"


def test_a_cluster_gives_the_same_cache_and_predictions_under_the_cap(cluster, parts, tmp_path):
    address, _, workers = cluster
    here, there = (
        {"SNUGFIT_CACHE": str(tmp_path / name)} | patch
        for patch in [with_patch(tmp_path, SMALL_SHARDS)]
        for name in ("here", "there")
    )
    snugfit("train", parts, *SEARCH, "--out", tmp_path / "local", env=here)
    process = start(
        "train", "parts", *SEARCH, "--cluster", address, "--out", "remote", env=there, cwd=tmp_path, **QUIET
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, *(tree_bytes(worker.children(recursive=True)) for worker in workers))
        time.sleep(0.05)
    assert process.returncode == 0 and 60 * MIB < peak <= 300 * MIB
    assert {trial["worker"] for trial in trials_of(tmp_path / "remote")} == {"a", "b"}
    shards = [
        {path.name: path.read_bytes() for path in (tmp_path / name).glob("*/*.bin")} for name in ("here", "there")
    ]
    assert shards[0] == shards[1] and len(shards[0]) > 2
    local = snugfit("predict", tmp_path / "local", parts)
    assert snugfit("predict", tmp_path / "remote", parts, "--cluster", address).out == local.out
    snugfit("predict", tmp_path / "remote", parts, "--cluster", address, "--out", tmp_path / "p.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "p.parquet").astype({"prediction": int}), local.table)
    wait_until(lambda: not any(worker.children() for worker in workers), 10)


def test_a_lost_worker_costs_one_job_and_a_lost_scheduler_leaves_a_run_that_resumes(cluster, parts, tmp_path):
    (address, scheduler, workers), run = cluster, tmp_path / "run"
    process = start(
        "train", parts, *SEARCH, "--trials", 30, "--cluster", address, "--out", run, stderr=subprocess.PIPE, text=True
    )
    wait_until(lambda: len(trials_of(run)) >= 2)
    workers[0].kill()
    seen = len(trials_of(run))
    wait_until(lambda: len(trials_of(run)) >= seen + 3)
    scheduler.kill()
    error = process.communicate(timeout=90)[1]
    assert "scheduler was lost" in error and "Traceback" not in error
    before = trials_of(run)
    assert all(trial["state"] in ("completed", "pruned") for trial in before)
    assert snugfit("resume", run, "--trials", 1, "--json").json["trials"]["completed"] == len(before) + 1


def is_linked(worker):
    with contextlib.suppress(psutil.Error):
        ends = [end for child in worker.children() for end in child.net_connections()]
        assert all(end.laddr.ip == "127.0.0.1" for end in ends)
        return any(end.status == psutil.CONN_ESTABLISHED for end in ends)
    return False


def test_one_fit_on_two_workers_learns_from_all_rows_and_outlives_one_of_them(cluster, tmp_path):
    address, _, workers = cluster
    data = save(numbers_table(200_000, 4).sort_values("y"), tmp_path / "sorted.csv")
    command = ["train", data, "--label", "y", "--trainers", "gbdt", "--trials", 1, "--set", "gbdt.trees=60"]
    command += ["--set", "gbdt.learning_rate=0.2", "--validation", 0.04, "--max-mem", "300M", "--cluster", address]
    env = with_patch(tmp_path, FREE_SUMS)  # so that a small table is worth sharing

    result = snugfit(*command, "--out", tmp_path / "two", "--json", env=env)
    assert "on 2 workers" in result.err and result.json["peak_mib"] <= 300
    (two,) = trials_of(tmp_path / "two")
    assert (two["workers"], set(two["worker"].split(", "))) == (2, {"a", "b"})

    process = start(*command, "--out", tmp_path / "one", env=env, **QUIET)
    wait_until(lambda: is_linked(workers[0]))
    workers[0].kill()
    assert process.wait(60) == 0
    (one,) = trials_of(tmp_path / "one")
    assert (one["state"], one["workers"], one["worker"]) == ("completed", 1, "b")
    assert two["losses"] == pytest.approx(one["losses"], rel=0.02)


def test_a_cluster_without_workers_waits_neither_past_a_deadline_nor_for_ever(cluster, tmp_path, monkeypatch):
    address, _, workers = cluster
    with contextlib.closing(ClusterExecutor(address, 300 * MIB, 1, tmp_path, ignore)) as executor:
        for worker in workers:
            worker.kill()
        monkeypatch.setattr("snugfit.automl.runtime.cluster.REJOIN_SECONDS", math.inf)
        with pytest.raises(SnugfitError, match="lost its last worker"):
            executor.submit(int, seconds=0.1).result(30)
        monkeypatch.setattr("snugfit.automl.runtime.cluster.REJOIN_SECONDS", 0.1)
        with pytest.raises(SnugfitError, match="lost its last worker"):
            executor.submit(int).result(30)


def test_a_local_cluster_needs_no_main_guard(table, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED)
    result = subprocess.run([sys.executable, script, table], cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (result.stdout.split(), result.stderr) == (["began", "1500"], "")


def test_an_unreachable_address_and_a_missing_extra(table, tmp_path):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        command = ["train", table, "--label", "outcome", "--cluster", f"tcp://127.0.0.1:{closed.getsockname()[1]}"]
        assert "No Dask scheduler" in snugfit(*command, code=2).err
        assert (
            "needs Dask"
            in snugfit(*command, code=2, env=with_patch(tmp_path, "import sys\nsys.modules['distributed'] = None")).err
        )


def test_s3_for_data_and_output_without_keeping_the_credentials(table, tmp_path, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "hush", "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        store = fs.S3FileSystem(
            access_key="key",
            secret_key="hush",
            endpoint_override=endpoint,
            region="us-east-1",
            allow_bucket_creation=True,
        )
        store.create_dir("bucket")
        with store.open_output_stream("bucket/in/train.csv") as file:
            file.write(table.read_bytes())
        query = f"?endpoint_override={endpoint.removeprefix('http://')}&scheme=http&region=us-east-1"
        options = ["--label", "outcome", *PLAIN, "--out", f"s3://key:hush@bucket/run{query}"]
        trained = snugfit("train", f"s3://key:hush@bucket/in/*.csv{query}", *options, cwd=tmp_path)
        (run,) = (tmp_path / "runs").iterdir()
        assert "already holds a run" in snugfit("train", table, *options, cwd=tmp_path, code=2).err
        snugfit("predict", options[-1], f"s3://bucket/in/train.csv{query}", "--out", f"s3://bucket/p.csv{query}")
        assert store.open_input_stream("bucket/p.csv").read().decode() == snugfit("predict", run, table).out
    finally:
        server.stop()
    assert "hush" not in trained.out + trained.err
    assert not any(b"hush" in path.read_bytes() for path in run.rglob("*") if path.is_file())
