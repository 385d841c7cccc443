from dataclasses import asdict

import numpy as np
import pytest

from snugfit.automl.config import Config
from snugfit.automl.events import Trial
from snugfit.automl.folds.splits import Splits
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.planner import Planner
from snugfit.automl.search.proposals import Proposer
from snugfit.automl.search.schedule import Schedule
from snugfit.automl.tasks.classes import Binary
from snugfit.trainers.gbdt.settings import GbdtSettings
from snugfit.trainers.protocol import Shape

TASK = Binary("roc_auc", ["no", "yes"], [0.5, 0.5], positive=1)


def planner(rows, columns, **options):
    flags = np.zeros(columns, np.uint8)
    shape = Shape(rows, 1000, np.full(columns, 256, np.int32), flags, flags, TASK.objective, 2048)
    return Planner(
        Proposer(Config(data=["d.csv"], **options), shape, TASK),
        Splits([1000], rows, False, ""),
        shape,
        shape,
        shape,
        2,
    )


def finished(number, origin, loss, **more):
    return Trial(number, "gbdt", {}, origin, state="completed", losses=[loss], cost=1, seconds=1, **more)


@pytest.mark.parametrize(("left", "all_rows"), [(3000, True), (30, False)])
def test_samples_are_promoted_to_the_rows_that_the_time_allows(left, all_rows):
    trials = [finished(1, "quick", 9, portion=1e-4), finished(2, "portfolio", 8, portion=1e-3, derived=True)]
    proposal = planner(10**8, 1000).promotion(Ledger(trials), left)
    assert proposal.derived and proposal.portion > 2e-3 and (proposal.portion == 1) == all_rows


def test_no_settings_are_promoted_twice():
    tall = planner(10**8, 1000)
    trials = [finished(1, "quick", 7, portion=1e-4)]
    trials += [finished(number, "portfolio", loss, portion=1e-3) for number, loss in ((2, 9), (3, 8))]
    order = []
    while proposal := tall.promotion(Ledger(trials), 3000):
        order.append(proposal.promotes)
        trials.append(finished(len(trials) + 1, "promoted", 6, promotes=proposal.promotes))
    assert order == [3, 2]


def test_the_last_allowed_trial_gets_the_rows_that_the_time_allows():
    tall = planner(10**8, 1000)
    first, only = (tall.next(Ledger([]), Schedule(tall.splits, seconds=600, trials=n)).proposal for n in (10, 1))
    assert only.portion > 10 * first.portion


@pytest.mark.parametrize(("loss", "derived"), [(9.5, True), (15, False)])
def test_derived_features_are_dropped_if_they_do_far_worse_than_none(loss, derived):
    small = planner(10**4, 10)
    ledger = Ledger([finished(1, "quick", 9), finished(2, "portfolio", loss, derived=True)])
    assert small.next(ledger, Schedule(small.splits)).proposal.derived == derived


def boosted(number, origin, loss, steps=100, seconds=1, **settings):
    values = asdict(GbdtSettings(**{"leaves": 28, "learning_rate": 0.04} | settings))
    facts = {"state": "completed", "losses": [loss], "cost": seconds, "seconds": seconds, "steps": steps}
    return Trial(number, "gbdt", values, origin, derived=True, **facts)


def next_boosting(trials, seconds):
    modest = planner(30_000, 10, trainers=["gbdt"])
    return modest.next(Ledger(trials), Schedule(modest.splits, seconds=seconds)).proposal


@pytest.mark.parametrize(
    ("trials", "leaves"),
    [
        ([boosted(1, "portfolio", 9)], 7),
        ([boosted(1, "portfolio", 9, steps=3000)], 112),
        ([boosted(1, "portfolio", 9), boosted(2, "portfolio", 9.1, leaves=7)], 32),
        ([boosted(1, "portfolio", 9), boosted(2, "portfolio", 8.99, leaves=7)], 16),
        ([boosted(1, "portfolio", 9), boosted(2, "portfolio", 8, leaves=112)], 128),
    ],
)
def test_a_probe_finds_how_large_the_trees_should_be(trials, leaves):
    assert next_boosting(trials, 600).values["leaves"] == leaves


@pytest.mark.parametrize(
    ("earlier", "latest", "origin", "rate"),
    [
        ([], [9, 8, 9], "tpe", 0.12),
        ([], [9, 8, 9, 9], "promoted", 0.02),
        ([8.01], [9, 8, 9, 9], "promoted", 0.02),
        ([7], [9, 8, 9, 9], "tpe", 0.12),
    ],
)
def test_costly_trials_explore_in_haste_and_the_best_are_fitted_thoroughly(earlier, latest, origin, rate):
    runs = [("portfolio", 9)] * 12 + [run for loss in earlier for run in (("tpe", loss), ("promoted", loss))]
    runs += [("tpe", loss) for loss in latest]
    trials = [boosted(n + 1, kind, loss, seconds=20, l2=loss) for n, (kind, loss) in enumerate(runs)]
    proposal = next_boosting(trials, 600)
    assert (proposal.origin, proposal.values["learning_rate"]) == (origin, rate)
    assert origin == "tpe" or proposal.values["l2"] == 8
