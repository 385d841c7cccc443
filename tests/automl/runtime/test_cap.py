"""The cap and the deadline, watched from outside."""

import sys

import numpy as np
import pandas as pd
import pytest

from support import PLAIN, compile_at_the_floor, numbers_table, save, snugfit, trials_of, with_patch

RUNAWAY = """
import numpy
from snugfit.trainers.forest import Forest

def fit(*arguments):
    hoard = []
    while True:
        hoard.append(numpy.ones(2**18))

Forest.fit = fit
"""
STUCK = """
import time
from snugfit.automl.api import training
from snugfit.trainers.forest import Forest

Forest.fit = lambda *arguments: time.sleep(999)
training.TEST_BYTES_A_SECOND = 1  # the most time is kept, so that a busy machine passes too
"""
WHOLE_LIBRARIES = """
import ctypes, sys, psutil
if "-c" in sys.orig_argv:  # a worker: as if the system had cached LLVM in huge pieces
    import llvmlite.binding
    for part in psutil.Process().memory_maps(grouped=False):
        if "libllvmlite" in part.path and "r" in part.perms:
            start, stop = (int(address, 16) for address in part.addr.split("-"))
            for address in range(start, min(stop, start + 50 * 2**20), 4096):
                ctypes.string_at(address, 1)
"""
WITHOUT_BACKSTOP = """
from snugfit.automl.runtime import system
import time
system.limit_growth = lambda more: None
ones = numpy.ones
numpy.ones = lambda *arguments: time.sleep(0.01) or ones(*arguments)
"""


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    return save(numbers_table(1_500_000, 16), tmp_path_factory.mktemp("tall") / "tall.csv")


def test_the_cap_holds_while_the_kernels_compile(compiling_peak, tmp_path):
    assert (compiling_peak or compile_at_the_floor(tmp_path / "kernels", tmp_path / "run")) <= 256


def test_every_command_holds_the_floor_on_data_that_does_not_fit(tall, tmp_path):
    run, cap = tmp_path / "run", ["--max-mem", "256M"]
    trained = snugfit(
        "train", tall, "--label", "y", "--trials", 1, "--set", "gbdt.trees=30", "--out", run, "--json", *cap
    )
    assert trained.json["trials"]["shrunk"] == 1 and trained.json["score"] > 0.85 and "resident_rows" in trained.err
    trial = trials_of(run)[0]
    assert trial["measured_mib"] <= trial["planned_mib"]
    others = [
        ("predict", run, tall, "--out", tmp_path / "p.parquet"),
        ("evaluate", run, tall),
        ("inspect", tall),
        ("report", run),
    ]
    assert max(result.peak_mib for result in (trained, *(snugfit(*command, *cap) for command in others))) <= 256
    assert len(pd.read_parquet(tmp_path / "p.parquet")) == 1_500_000


def test_a_dry_run_shows_the_sample_that_boosting_draws_under_any_cap(tall):
    options = ["--label", "y", "--validation", 0, "--set", "gbdt.leaves=31", "--max-mem", "2G", "--dry-run", "--json"]
    (trial,) = snugfit("train", tall, tall, *options).json["trials"]
    assert (trial["resident_rows"], trial["streams"], trial["shrunk"]) == (1_000_000, True, [])


def test_a_trial_that_cannot_fit_is_skipped_and_does_not_count(tmp_path):
    data = tmp_path / "wide.npy"
    matrix = np.random.default_rng(0).normal(size=(400, 60_000)).astype(np.float32)
    np.save(data, np.column_stack([matrix[:, 1] > 0, matrix]))
    options = ["--label", "column_1", "--trainers", "gbdt,mlp", "--trials", 3, "--max-mem", "300M", "--validation", 0.3]
    options += ["--set", "gbdt.trees=5", "--set", "features=[]"]
    plan = snugfit("train", data, *options, "--dry-run", "--json").json
    assert {trial["trainer"] for trial in plan["trials"] if trial["skipped"]} == {"mlp"}
    result = snugfit("train", data, *options, "--out", tmp_path / "run", "--json")
    assert result.json["trials"]["skipped"] >= 1 and result.json["trials"]["completed"] == 3
    assert result.peak_mib <= 300 and result.json["score"] > 0.95


@pytest.mark.parametrize("layer", ["backstop", "watch"])
def test_a_runaway_trainer_is_stopped_and_the_search_goes_on(table, tmp_path, layer):
    if layer == "backstop" and sys.platform != "linux":
        pytest.skip("only Linux has RLIMIT_DATA")
    environment = with_patch(tmp_path, RUNAWAY + WITHOUT_BACKSTOP if layer == "watch" else RUNAWAY)
    options = [
        "--label",
        "outcome",
        "--trainers",
        "gbdt,forest",
        "--trials",
        7,
        "--set",
        "gbdt.trees=20",
        "--max-mem",
        "300M",
        "--out",
        tmp_path / "run",
    ]
    assert snugfit("train", table, *options, env=environment).peak_mib <= 300
    states = [trial["state"] for trial in trials_of(tmp_path / "run")]
    assert "completed" in states[states.index("failed") :]


def test_the_floor_is_named(table):
    assert "floor of 256M" in snugfit("train", table, "--label", "outcome", "--max-mem", "100M", code=3).err


def test_an_endless_trial_ends_with_the_budget(table, tmp_path):
    pins = ["--set", "gbdt.trees=1000000", "--set", "gbdt.patience=1000000", "--set", "gbdt.learning_rate=0.0001"]
    result = snugfit(
        "train",
        table,
        "--label",
        "outcome",
        "--time",
        "5s",
        "--trainers",
        "gbdt",
        *pins,
        "--out",
        tmp_path / "run",
        "--json",
    )
    assert result.json["score"] > 0.7 and result.json["seconds"] < 6


def test_reading_that_cannot_end_in_time_is_refused_with_the_time_it_needs(tall, tmp_path, cache):
    result = snugfit("train", *[tall] * 400, "--label", "y", "--time", "6s", "--out", tmp_path / "run", code=3)
    assert "Reading the data needs about" in result.err and not (tmp_path / "run").exists()


def test_a_trial_that_overruns_leaves_the_time_for_the_test_rows(table, tmp_path):
    options = ["--label", "outcome", "--trainers", "gbdt,forest", "--time", "15s", "--test", table, "--json"]
    result = snugfit("train", table, *options, "--out", tmp_path / "run", env=with_patch(tmp_path, STUCK)).json
    assert result["trials"]["failed"] in (1, 2) and result["test"]["rows"] == 1500  # one for each slot


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets go of a library's pages")
def test_the_floor_holds_when_all_of_a_librarys_pages_count(run, table, tmp_path):
    environment = with_patch(tmp_path, WHOLE_LIBRARIES)
    result = snugfit("predict", run, table, "--max-mem", "256M", "--out", tmp_path / "p.parquet", env=environment)
    assert len(pd.read_parquet(tmp_path / "p.parquet")) == 1500 and result.peak_mib <= 256


def test_parquet_as_pandas_writes_it_is_read_at_the_floor(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 40))).add_prefix("x")
    frame.assign(y=frame.x0 > 0).to_parquet(data := tmp_path / "d.parquet")
    trained = snugfit("train", data, "--label", "y", *PLAIN, "--max-mem", "256M", "--out", tmp_path / "run")
    predicted = snugfit("predict", tmp_path / "run", data, "--max-mem", "256M")
    assert max(trained.peak_mib, predicted.peak_mib) <= 256
    assert (predicted.table.prediction == (frame.x0 > 0)).mean() > 0.99


def test_a_model_of_many_classes_is_explained_under_the_cap_that_trained_it(tmp_path):
    frame = numbers_table(6000, 3).assign(y=[f"c{row % 2000}" for row in range(6000)])
    data, run = save(frame, tmp_path / "d.csv"), tmp_path / "run"
    forest = ["--trainers", "forest", "--set", "forest.trees=2", "--trials", 1, "--validation", 0]
    snugfit("train", data, "--label", "y", *forest, "--max-mem", "256M", "--out", run)
    result = snugfit("explain", run, "--max-mem", "256M", "--json")
    assert result.peak_mib <= 256 and len(result.json["importances"]) == 3
