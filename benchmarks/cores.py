"""Where a timed search leaves cores idle, step by step.

python benchmarks/cores.py DATA LABEL [--time 20] [--threads 2] [--one-at-a-time]

On two threads, the idle core seconds of a step are the time in which it ran on one core: its serial part.
"""

import argparse
import contextlib
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import snugfit
from snugfit.automl.search import abreast
from snugfit.automl.search.loop import Search

STEPS = {
    "Derive": "deriving features",
    "Explore": "proposing",
    "Wait": "trials",
    "Reblend": "blending",
    "Conclude": "blending",
    "Save": "saving",
}


def core_seconds():
    """Of this process and its workers, those that have ended too."""
    total = sum(os.times()[:4])
    for worker in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            total += sum(worker.cpu_times()[:2])
    return total


class Account:
    def __init__(self):
        self.wall = Counter()
        self.busy = Counter()
        self._step = "starting and reading"
        self._marks = time.perf_counter(), core_seconds()

    def begin(self, step):
        marks = time.perf_counter(), core_seconds()
        self.wall[self._step] += marks[0] - self._marks[0]
        self.busy[self._step] += marks[1] - self._marks[1]
        self._step = step
        self._marks = marks


def accounted_search(options):
    account = Account()
    carry_out = Search._carry_out
    search = Search.search

    def accounted_action(self, action, schedule):
        step = STEPS.get(type(action).__name__, "trials")
        account.begin("refits" if self.ledger.concluded and step == "trials" else step)
        carry_out(self, action, schedule)

    def accounted_whole(self):
        search(self)
        account.begin("closing")

    Search._carry_out = accounted_action
    Search.search = accounted_whole
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SNUGFIT_CACHE"] = f"{folder}/cache"
        run = snugfit.train(
            options.data,
            label=options.label,
            time=options.time,
            trials=options.trials,
            threads=options.threads,
            **({"test": options.test} if options.test else {}),
            out=f"{folder}/run",
        )
        account.begin("")
        return account, run.summary, json.loads((Path(run.path) / "trials.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("label")
    parser.add_argument("--test")
    parser.add_argument("--time", type=float, default=20)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--one-at-a-time", action="store_true", help="run no trials side by side")
    parser.add_argument("--list", action="store_true", help="list the trials")
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    if options.one_at_a_time:
        abreast.MOST_SLOTS = 1
    account, summary, trials = accounted_search(options)
    if options.list:
        for trial in trials:
            print(
                *(f"{name}={trial[name]}" for name in ("trainer", "origin", "started", "seconds", "score", "hurried"))
            )
    print(f"{'':22}{'seconds':>8}{'idle core seconds':>19}")
    for step, seconds in account.wall.items():
        print(f"{step:22}{seconds:8.2f}{options.threads * seconds - account.busy[step]:19.2f}")
    idle = 1 - account.busy.total() / (options.threads * account.wall.total())
    print(f"{idle:.1%} idle; {summary['trials']}; {summary['validation']}; {summary['metric']} {summary['score']:.4f}")
    if options.test:
        print(f"test {summary['test']['metrics'][summary['metric']]:.4f}")
