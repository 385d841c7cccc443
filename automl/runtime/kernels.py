"""The one-time compilation, in short-lived processes that stay under the cap."""

import contextlib
import importlib
import queue
import subprocess
import tempfile
import threading
import time
from typing import IO

from snugfit.automl.errors import InputError, SnugfitError
from snugfit.automl.events import Listener, Stage
from snugfit.automl.runtime import system
from snugfit.automl.runtime.worker import Worker
from snugfit.automl.units import MIB
from snugfit.trainers.base.jit.loader import Kernel, KernelError, compile_arguments
from snugfit.trainers.base.jit.store import kernel_folder

# Between them, these import every kernel.
MODULES = (
    "snugfit.automl.model.one_row",
    "snugfit.automl.features.derive",
    "snugfit.automl.data.sources.opening",
    "snugfit.automl.forecasting.local",
)
COMPILER_BYTES = 260 * MIB
# Each takes as long as many of the others, so it is a batch of its own.
SLOWEST = ("snugfit.trainers.gbdt.rounds:boost", "snugfit.automl.forecasting.local:_fit_windows")
BATCH_KERNELS = 15  # of the others: numba frees little, so one process for many more would pass the floor
MOST_COMPILERS = 4  # more would only wait for the slowest
WAIT_SECONDS = 0.2  # on Windows, Ctrl-C is seen only between two waits
THRIFTY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "65536"}


def import_kernels() -> None:
    for module in MODULES:
        importlib.import_module(module)


def missing_kernels() -> list[str]:
    """Those that were never compiled, and those whose files are damaged."""
    return [name for name, kernel in Kernel.registry.items() if not kernel.is_compiled]


def compile_missing(worker: Worker, listener: Listener) -> float:
    """Returns the seconds that it took, which no deadline counts."""
    if not worker.first_call(missing_kernels):
        return 0.0
    from filelock import FileLock  # workers import this module too, and need none

    started = time.monotonic()
    worker.stop()
    try:
        kernel_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(kernel_folder() / ".lock"):
            missing = worker.first_call(missing_kernels)  # another run may have compiled them meanwhile
            worker.stop()
            system.uncache_libraries()
            if worker.budget.covers_parent:
                system.release_library()  # this process only waits now, and a compiler needs nearly all of the floor
            _compile(missing, worker, listener)
    except OSError as error:
        raise InputError(
            f"Cannot write kernels to {kernel_folder()} ({error.strerror}). Set SNUGFIT_KERNELS to a writable folder."
        ) from None
    return time.monotonic() - started


def _batches(names: list[str]) -> list[list[str]]:
    slowest = [[name] for name in names if name in SLOWEST]
    others = [name for name in names if name not in SLOWEST]
    count = -(-len(others) // BATCH_KERNELS)
    batches = [*slowest, *(others[first::count] for first in range(count))]
    return [batch for batch in batches if batch]


class _Compilers:
    """Processes that each compile one batch."""

    def __init__(self, errors: IO[bytes]) -> None:
        self.compiled = 0
        self.running = 0
        self._errors = errors
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lines = queue.SimpleQueue[bytes | None]()  # one for each kernel, and None as a process ends

    def start(self, names: list[str]) -> None:
        process = system.start_python(compile_arguments(names), self._errors, **THRIFTY_MALLOC)
        self._processes.append(process)
        self.running += 1
        threading.Thread(target=self._follow, args=[process], daemon=True).start()

    def _follow(self, process: "subprocess.Popen[bytes]") -> None:
        with process:
            for line in process.stdout or ():
                self._lines.put(line)
        self._lines.put(None)

    def _next_line(self) -> bytes | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._lines.get(timeout=WAIT_SECONDS)

    def wait_for_progress(self) -> None:
        if self._next_line() is not None:
            self.compiled += 1
            return
        self.running -= 1
        if any(process.returncode for process in self._processes):
            raise self.failure()

    def failure(self) -> SnugfitError:
        self._errors.seek(0)
        return SnugfitError(str(KernelError.of_compiler(self._errors.read())))

    def resident_bytes(self) -> int:
        return sum(system.resident_bytes(process.pid) for process in self._processes if process.poll() is None)

    def kill(self) -> None:
        for process in self._processes:
            process.kill()


def _compile(names: list[str], worker: Worker, listener: Listener) -> None:
    that_fit = (worker.budget.cap - system.resident_bytes()) // COMPILER_BYTES
    at_once = max(1, min(worker.budget.threads, MOST_COMPILERS, that_fit))
    waiting = _batches(names)
    with tempfile.TemporaryFile(dir=kernel_folder()) as errors:
        compilers = _Compilers(errors)
        try:
            while waiting or compilers.running:
                listener(Stage("Compiling kernels, once", compilers.compiled, len(names), in_bytes=False))
                while waiting and compilers.running < at_once:
                    compilers.start(waiting.pop(0))
                compilers.wait_for_progress()
                worker.note_use(compilers.resident_bytes())
            if worker.first_call(missing_kernels):  # on Windows no exit code tells of the assembler
                raise compilers.failure()
        finally:
            compilers.kill()
