"""When a trial gets several workers, and how it waits for them and loses them. No worker runs."""

from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from snugfit.automl.config import Config
from snugfit.automl.folds.splits import Splits
from snugfit.automl.folds.work import WorkFolder
from snugfit.automl.runtime.job import Outcome, WorkerLost
from snugfit.automl.search.fitting import TrialResult
from snugfit.automl.search.ledger import Ledger
from snugfit.automl.search.planner import Planned, Planner
from snugfit.automl.search.proposals import Proposal, Proposer
from snugfit.automl.search.rooms import Rooms
from snugfit.automl.search.runner import Runner
from snugfit.automl.search.schedule import Schedule
from snugfit.automl.tasks.classes import Binary
from snugfit.trainers.protocol import Shape

from support import MIB

TASK = Binary("roc_auc", ["no", "yes"], [0.5, 0.5], positive=1)
TALL = 20_000_000
AMPLE = Rooms(0, 8000 * MIB, 100 * MIB)
TIGHT = Rooms(0, 600 * MIB, 100 * MIB)


def planner(rows, workers):
    flags = np.zeros(16, np.uint8)
    shape = Shape(rows, 1000, np.full(16, 256, np.int32), flags, flags, TASK.objective, 2**15)
    settings = {"gbdt": {"resident_rows": rows, "row_share": 1.0}}
    proposer = Proposer(Config(data=["d.csv"], trainers=["gbdt"], settings=settings), shape, TASK)
    return Planner(proposer, Splits([1000], rows, False, ""), shape, shape, shape, threads=1, workers=workers)


def governed(planner, origin, rooms, trainer="gbdt", ledger=None):
    proposal = Proposal(trainer, planner.proposer.pins(trainer), origin)
    return planner.governed(Planned(proposal, 100), ledger or Ledger(), rooms)


@pytest.mark.parametrize(
    ("rows", "origin", "trainer", "workers"),
    [
        (TALL, "plain", "gbdt", 4),
        (TALL, "refit", "gbdt", 4),
        (TALL, "portfolio", "gbdt", 1),
        (TALL, "plain", "linear", 1),
        (300_000, "plain", "gbdt", 1),
    ],
)
def test_a_large_fit_that_runs_by_itself_takes_the_idle_workers(rows, origin, trainer, workers):
    assert governed(planner(rows, 4), origin, AMPLE, trainer)[0].workers == workers


def test_a_trial_takes_just_the_workers_that_hold_its_rows():
    trial, _ = governed(planner(TALL, 16), "portfolio", TIGHT)
    assert 1 < trial.workers < 16 and trial.settings["resident_rows"] == TALL
    short, _ = governed(planner(TALL, trial.workers - 1), "portfolio", TIGHT)
    assert short.workers == trial.workers - 1 and short.settings["resident_rows"] < TALL / short.workers


def test_a_slow_trial_gets_workers_before_it_is_hastened_and_few_trials_share_the_workers():
    def first(workers, **budget):
        own = planner(TALL, workers)
        return own.next(Ledger(), Schedule(own.splits, **budget)).proposal

    unhurried = first(8, seconds=1e7)
    seconds = 0.7 * planner(TALL, 1).cost(unhurried) / 0.16
    assert unhurried.workers == 1 and first(1, seconds=seconds).values != unhurried.values
    assert first(8, seconds=seconds) == replace(unhurried, workers=2)
    assert [first(4, trials=trials).workers for trials in (1, 2, 3)] == [4, 2, 1]


class Cluster:
    """Keeps what is sent: the count of workers, the job and its future."""

    def __init__(self, workers):
        self.slots = workers
        self.sent = []

    @property
    def peers(self):
        return self.slots

    def submit_joint(self, count, function, run, job, **options):
        self.sent.append(SimpleNamespace(count=count, job=job, future=Future()))
        return self.sent[-1].future

    def submit(self, *arguments, **options):
        return self.submit_joint(1, *arguments)


@pytest.fixture
def bench(tmp_path):
    """A search's parts, on four workers."""
    own = planner(TALL, 4)
    ledger = Ledger()
    cluster = Cluster(4)
    runner = Runner(SimpleNamespace(work=WorkFolder(tmp_path)), cluster, lambda *asked: own.narrowed(*asked, TIGHT))

    def start(origin, trainer="gbdt"):
        trial, job = governed(own, origin, TIGHT, trainer, ledger)
        ledger.trials.append(trial)
        runner.submit(trial, job, 100)
        return trial

    def collect(spent=0):
        return list(runner.collect(ledger, lambda: Schedule(own.splits, seconds=100, spent=spent)))

    return SimpleNamespace(ledger=ledger, cluster=cluster, sent=cluster.sent, start=start, collect=collect)


@pytest.mark.parametrize(("spent", "state", "counts"), [(50, "running", [1, 4]), (99, "skipped", [1])])
def test_a_joint_trial_waits_for_its_workers_and_gets_the_time_that_is_left(bench, spent, state, counts):
    other = bench.start("portfolio", "linear")
    joint = bench.start("plain")
    bench.sent[0].future.set_result(Outcome(TrialResult(), 0, 0))
    assert bench.ledger.claimed_workers == 5 and bench.ledger.busy_workers == 1
    assert bench.collect() == [other] and len(bench.sent) == 1
    bench.ledger.whole.add(other.number)
    bench.collect(spent)
    assert (joint.state, [sent.count for sent in bench.sent]) == (state, counts)
    assert all(sent.job.seconds < 100 - spent for sent in bench.sent[1:])


def test_a_joint_trial_is_planned_again_for_the_workers_that_are_left_but_not_for_ever(bench):
    trial = bench.start("plain")
    bench.cluster.slots = 3
    while trial.state == "running":
        bench.sent[-1].future.set_exception(WorkerLost("lost"))
        bench.collect(spent=90)
    assert [sent.count for sent in bench.sent] == [4, 3, 1] and trial.reason == "lost"
    assert trial.settings["resident_rows"] == bench.sent[-1].job.settings.resident_rows < TALL / 2
    assert trial.planned_mib <= 600
