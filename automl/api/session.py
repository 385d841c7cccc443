"""The workers and scratch space of one command."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from snugfit.automl.errors import InputError
from snugfit.automl.events import Listener, ignore
from snugfit.automl.jobs.staging import scratch_folder
from snugfit.automl.runtime.budget import make_budget
from snugfit.automl.runtime.executor import Executor, LocalExecutor, as_users_see_it
from snugfit.automl.runtime.job import OutOfMemory, WorkerLost
from snugfit.automl.runtime.worker import drop_early

if TYPE_CHECKING:
    from snugfit.automl.runtime.cluster import ClusterExecutor


@dataclass(frozen=True)
class Caller:
    listener: Listener = ignore
    is_command: bool = False  # the process is snugfit's own, so the cap covers it
    started: float | None = None  # on time.monotonic(), if that was before this call


@dataclass
class Session:
    executor: Executor
    scratch: Path
    compile_seconds: float


@contextlib.contextmanager
def session(
    caller: Caller, max_mem: int | None, threads: int | None = None, cluster: str | None = None
) -> Iterator[Session]:
    if caller.is_command:  # its imports are done, and what they made is there to stay
        gc.freeze()
        gc.enable()
    budget = make_budget(max_mem, threads, ignore if cluster else caller.listener, caller.is_command)
    with scratch_folder() as scratch:
        executor: LocalExecutor | ClusterExecutor
        try:
            if cluster:
                drop_early()
                executor = _cluster_executor()(cluster, max_mem, threads, scratch, caller.listener)
            else:
                executor = LocalExecutor(budget, caller.listener)
            budget = executor.budget
            with contextlib.closing(executor):
                yield Session(executor, scratch, executor.compile_seconds)
        except (OutOfMemory, WorkerLost) as error:
            raise as_users_see_it(error, "The work", budget) from None


def _cluster_executor() -> type["ClusterExecutor"]:
    try:
        from snugfit.automl.runtime.cluster import ClusterExecutor
    except ImportError:
        raise InputError(
            '--cluster needs Dask. Install the extra, with `pip install ".[dask]"` in the checkout.'
        ) from None
    return ClusterExecutor
