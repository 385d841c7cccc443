"""The worker process: it runs one job at a time under a limit on its growth, and ends with its parent.

Requests and messages are pickles on its standard input and output, which only its parent holds. For each request it
sends ("idle", bytes), any number of ("progress", amount), and ("answer", an Outcome or an exception).
"""

import errno
import gc
import os
import pickle
import queue
import sys
import threading
import time
import traceback
import warnings
from types import FrameType
from typing import IO, Any

import numpy as np

from snugfit.automl.context import context
from snugfit.automl.errors import BudgetError, InputError, SnugfitError
from snugfit.automl.runtime import system
from snugfit.automl.runtime.budget import SLACK
from snugfit.automl.runtime.job import JobFailed, Outcome, OutOfMemory, Request
from snugfit.automl.runtime.kernels import import_kernels, missing_kernels
from snugfit.automl.runtime.streams import protect_streams
from snugfit.automl.units import MIB
from snugfit.trainers.base.jit import KernelError
from snugfit.trainers.base.jit.target import engine
from snugfit.trainers.base.threads import as_team

PROGRESS_SECONDS = 0.1
STACK_BYTES = MIB  # the limit on growth counts each thread's whole stack, which is 8 MiB by default
BLAS_SIDE = 192  # of a matrix that is too large for BLAS's unbuffered path
BLAS_SECONDS = 0.004  # for each thread: long enough that all are inside BLAS at once
OPPORTUNISTS = ("pyarrow", "numba", "snugfit")  # pyarrow's compiled code has no frames, so it looks like its caller
# How Python and the dynamic linkers report an allocation that the limit refused.
REFUSALS = (
    "can't start new thread",
    "failed to map segment",
    "cannot map zero-fill pages",
    "paging file is too small",
    "[WinError 1455]",  # the same, in any language
)


class _Channel:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._unsent = 0.0
        self._sent_at = 0.0

    def send(self, kind: str, value: Any) -> None:
        message = pickle.dumps((kind, value))
        with self._lock:
            self._file.write(message)
            self._file.flush()

    def progress(self, amount: float) -> None:
        with self._lock:
            self._unsent += amount
        if time.monotonic() - self._sent_at > PROGRESS_SECONDS:
            self.flush_progress()

    def flush_progress(self) -> None:
        with self._lock:
            amount = self._unsent
            self._unsent = 0.0
        if amount:
            self._sent_at = time.monotonic()
            self.send("progress", amount)


class _WithoutPandas:
    """pyarrow and numba import pandas and scipy just for being there, at 70 MB. A plugin that needs them gets them."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "scipy") and _importing_package(sys._getframe(1)) in OPPORTUNISTS:
            raise ModuleNotFoundError(name=name)


def _importing_package(innermost: FrameType) -> str:
    """The package whose import statement is being carried out."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(innermost))
    packages = (module.partition(".")[0] for module in modules)
    return next((package for package in packages if "importlib" not in package), "snugfit")


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Request]) -> None:
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:  # the parent is gone, however it ended
        os._exit(0)


def _connect() -> tuple[_Channel, queue.SimpleQueue[Request]]:
    """Take the parent's pipes off the standard streams."""
    protect_streams()
    channel = _Channel(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # a stray print must not reach the channel
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a library waits for any read of standard input
    requests = queue.SimpleQueue[Request]()
    threading.Thread(target=_listen, args=[pipe, requests], daemon=True).start()
    return channel, requests


def _reserve_blas_buffers(threads: int) -> None:
    """BLAS maps a large, mostly untouched buffer for each caller, and aborts if it cannot. So do that first."""

    def multiply(thread: int) -> None:
        square = np.ones((BLAS_SIDE, BLAS_SIDE), np.float32)
        until = time.monotonic() + BLAS_SECONDS * threads
        while (square @ square).any() and time.monotonic() < until:
            pass

    as_team(multiply, threads)


def _typed(error: BaseException) -> BaseException:
    """The failure as the parent should see it."""
    if isinstance(error, SnugfitError):
        return error
    if isinstance(error, KernelError):
        return SnugfitError(str(error))
    if isinstance(error, MemoryError) or any(refusal in str(error) for refusal in REFUSALS):
        return OutOfMemory()
    if not isinstance(error, OSError):
        return JobFailed.of(error)
    if error.errno == errno.ENOMEM:
        return OutOfMemory()
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BudgetError("The disk is full. Free some space, or point SNUGFIT_CACHE and --out to another disk.")
    return InputError(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _run(request: Request, channel: _Channel) -> Outcome[Any]:
    function, arguments = pickle.loads(request.job)  # this imports the job's modules, which count as idle memory
    idle = system.resident_bytes()
    earlier_peak = system.high_water_mark()
    context.threads = request.threads
    context.room = request.limit - idle - SLACK
    channel.send("idle", idle)
    system.limit_growth(context.room)
    try:
        result = function(*arguments)
    finally:
        system.limit_growth(None)
    peak = system.high_water_mark()
    return Outcome(result, idle, peak if peak > earlier_peak else idle)


def _answer(request: Request, channel: _Channel) -> None:
    answer: Outcome[Any] | BaseException
    try:
        answer = _run(request, channel)
    except BaseException as error:
        answer = _typed(error)
    channel.flush_progress()
    channel.send("answer", answer)


def main() -> None:
    system.end_with_parent()
    sys.meta_path.insert(0, _WithoutPandas())
    warnings.simplefilter("ignore", RuntimeWarning)  # infinities and NaN are ordinary data
    threading.stack_size(STACK_BYTES)
    channel, requests = _connect()
    context.progress = channel.progress
    import_kernels()
    engine()
    system.release_library("llvmlite")  # starting LLVM touches 40 to 120 MB of it, and loading kernels very little
    if requests.empty():  # a command that is still starting will ask this first, and the kernels' digests are kept
        missing_kernels()
    gc.freeze()
    gc.enable()
    blas_threads = 0
    while True:
        request = requests.get()
        if request.threads > blas_threads:
            blas_threads = request.threads
            _reserve_blas_buffers(blas_threads)
        _answer(request, channel)
        del request
        gc.collect(1)
        system.release_free_memory()
