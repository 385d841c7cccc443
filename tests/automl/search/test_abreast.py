"""Trials side by side on one machine."""

import itertools
import math

import numpy as np
import pytest

from snugfit.automl.config import Config
from snugfit.automl.events import Trial
from snugfit.automl.folds.splits import Splits
from snugfit.automl.runtime.budget import Budget
from snugfit.automl.search.abreast import awaited_trials, best_division
from snugfit.automl.search.costs import limits_of
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.planner import Planner
from snugfit.automl.search.proposals import Proposer
from snugfit.automl.search.rooms import Rooms
from snugfit.automl.search.schedule import Schedule
from snugfit.automl.tasks.classes import Binary
from snugfit.trainers.protocol import Shape

from support import MIB, numbers_table, snugfit, trials_of, with_patch

TASK = Binary("roc_auc", ["no", "yes"], [0.5, 0.5], positive=1)
SIXTEEN_CORES = """
from snugfit.automl.runtime import system
system.available_cores = lambda: 16
"""


def division(rows, folds, threads, seconds=60.0, trials=math.inf, mib=16_000, **facts):
    flags = np.zeros(20, np.uint8)
    shape = Shape(rows, rows // 6, np.full(20, 256, np.int32), flags, flags, TASK.objective, 2048)
    config = Config(data=["d.csv"])
    splits = Splits([rows // 6] * folds, rows, False, "")
    planner = Planner(Proposer(config, shape, TASK), splits, shape, shape, shape, threads)
    budget = Budget(mib * MIB, threads)
    rooms = Rooms.of(budget, config, 0, only_trial=False)
    ledger = Ledger(search_seconds=seconds, **facts)
    return best_division(planner, ledger, Schedule(splits, seconds, trials), budget, rooms)[:2]


DIVISIONS = {
    "one thread": ({"rows": 1000, "folds": 6, "threads": 1}, (1, 1)),
    "two threads": ({"rows": 1000, "folds": 6, "threads": 2}, (2, 1)),
    "many cores, and small trials": ({"rows": 1000, "folds": 6, "threads": 64, "seconds": 600}, (16, 4)),
    "a short run keeps two threads for a trial": ({"rows": 30_000, "folds": 6, "threads": 2, "seconds": 10}, (1, 2)),
    "long trials keep a thread for each fold": ({"rows": 150_000, "folds": 6, "threads": 12, "seconds": 5}, (2, 6)),
    "a large holdout keeps them all": ({"rows": 5_000_000, "folds": 1, "threads": 16}, (1, 16)),
    "a plain fit": ({"rows": 1000, "folds": 0, "threads": 16}, (1, 16)),
    "the floor": ({"rows": 1000, "folds": 6, "threads": 16, "mib": 256}, (1, 16)),
    "few trials": ({"rows": 1000, "folds": 6, "threads": 16, "trials": 4}, (2, 8)),
    "a limit on latency": ({"rows": 1000, "folds": 6, "threads": 16, "limits": limits_of(None, 1e-4)}, (1, 16)),
    "no deadline": ({"rows": 1000, "folds": 6, "threads": 16, "seconds": math.inf, "trials": 50}, (2, 8)),
}


@pytest.mark.parametrize(("case", "expected"), DIVISIONS.values(), ids=DIVISIONS)
def test_slots_and_their_threads(case, expected):
    assert division(**case) == expected


def test_short_memory_means_fewer_slots():
    slots = [division(1000, 6, 16, seconds=600, mib=mib)[0] for mib in (300, 1000, 16_000)]
    assert slots[0] == 1 < slots[1] < slots[2] == 16


def test_without_a_deadline_a_trial_waits_for_what_could_change_it():
    quick = Trial(1, "gbdt", {}, "quick", state="completed", losses=[10])
    better = Trial(2, "gbdt", {}, "portfolio", derived=True, state="completed", losses=[9])
    boosting = Trial(3, "gbdt", {}, "portfolio", derived=True)
    assert awaited_trials("gbdt", Ledger([quick, better, boosting])) == [boosting]
    assert awaited_trials("mlp", Ledger([quick, better, boosting])) == []
    assert awaited_trials("mlp", Ledger([quick, boosting])) == [boosting]  # it may show that features mislead


def test_sixteen_threads_keep_the_cap_and_make_the_model_of_one(tmp_path):
    data = tmp_path / "d.csv"
    numbers_table(400, 5).to_csv(data, index=False)
    options = ["--label", "y", "--trials", 18, "--folds", 3, "--max-mem", "600M", "--trainers", "gbdt,linear,mlp"]
    options += ["--set", "gbdt.trees=40", "--set", "mlp.epochs=2", "--set", "mlp.members=1", "--json"]
    environment = with_patch(tmp_path, SIXTEEN_CORES)
    many = snugfit("train", data, *options, "--threads", 16, "--out", tmp_path / "many", env=environment)
    one = snugfit("train", data, *options, "--threads", 1, "--out", tmp_path / "one")

    def results(run):
        return [(trial["number"], trial["settings"], trial["losses"]) for trial in trials_of(tmp_path / run)]

    trials = trials_of(tmp_path / "many")
    assert any(later["started"] < t["started"] + t["seconds"] - 0.1 for t, later in itertools.pairwise(trials))
    assert any(trial["origin"] == "tpe" for trial in trials)
    assert results("many") == results("one")
    assert many.json["members"] == one.json["members"]
    assert one.peak_mib + 40 < many.peak_mib <= 600
    assert many.json["peak_mib"] > 0.9 * many.peak_mib  # the summary counts every worker
