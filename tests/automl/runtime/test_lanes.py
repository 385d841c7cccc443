"""Several workers under one cap."""

import contextlib
import os
import time

import psutil
import pytest

from snugfit.automl.events import ignore
from snugfit.automl.runtime.budget import Budget
from snugfit.automl.runtime.executor import LocalExecutor
from snugfit.automl.runtime.job import OutOfMemory, OutOfTime

from support import MIB


@pytest.fixture(scope="module")
def executor():
    with contextlib.closing(LocalExecutor(Budget(500 * MIB, 2, covers_parent=False), ignore)) as executor:
        executor.slots = 2
        yield executor


def pids_of_two_jobs(executor):
    code = "__import__('time').sleep(0.2) or __import__('os').getpid()"
    return {job.result().result for job in [executor.submit(eval, code) for _ in range(2)]}


def test_a_job_that_passes_its_share_runs_again_alone(executor):
    pids = pids_of_two_jobs(executor)
    assert len(pids) == 2
    assert executor.submit(eval, "len(b'x' * 200 * 2**20)").result().result == 200 * MIB
    assert not any(map(psutil.pid_exists, pids))  # one was lost at its limit, and the other made room
    assert 200 * MIB < executor.peak <= 500 * MIB


def test_a_job_that_waits_for_its_turn_keeps_its_deadline(executor):
    sleeping = [executor.submit(time.sleep, 1) for _ in range(2)]
    with pytest.raises(OutOfTime):
        executor.submit(os.getpid, seconds=0.1).result()
    assert not any(job.done() for job in sleeping)


def test_a_job_that_passes_the_whole_cap_fails(executor):
    with pytest.raises(OutOfMemory):
        executor.submit(eval, "len(b'x' * 2**29)").result()
