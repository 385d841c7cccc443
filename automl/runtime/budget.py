"""How a memory cap is divided between the command, its worker, and the work."""

from dataclasses import dataclass

from snugfit.automl.errors import BudgetError
from snugfit.automl.events import Listener, Note
from snugfit.automl.runtime import system
from snugfit.automl.units import MIB, format_size

DEFAULT_SHARE = 0.75  # of the available memory, so that the page cache and other programs keep some
LARGEST_SHARE = 0.9  # for a cap that asks for more than there is
MODEL_SHARE = 0.6  # of the room when predicting; the rest is for the rows
PARENT_GROWTH = 4 * MIB  # while one job runs
BUSY_PARENT_GROWTH = 32 * MIB  # more, while jobs run side by side: it goes on proposing, and may import Optuna
FLOOR = 256 * MIB  # compiling the kernels needs this much, and so does a small job
# Fixed allowances, above what was measured, so that plans do not depend on a reading of the moment.
PARENT = 76 * MIB  # Python, numpy, pydantic, Rich and Optuna
IDLE_WORKER = 100 * MIB  # Python, numpy, llvmlite and the kernels
ARROW = 44 * MIB  # more, in a worker that reads or writes through pyarrow
SLACK = 10 * MIB  # code that is paged in later, which no limit on data covers


@dataclass(frozen=True)
class Budget:
    cap: int
    threads: int
    covers_parent: bool = True  # not in a user's own Python process, whose memory is theirs
    sharers: int = 1  # workers that run at once, each in an equal part of the cap

    @property
    def room(self) -> int:
        """For the work itself."""
        return self.cap - PARENT - IDLE_WORKER - SLACK

    @property
    def model_room(self) -> int:
        """For a model that must predict under this cap."""
        return int(MODEL_SHARE * (self.room - ARROW))

    def worker_limit(self) -> int:
        parent = PARENT
        if self.covers_parent:
            parent = max(PARENT, system.resident_bytes() + PARENT_GROWTH)
        if self.sharers > 1:
            parent += BUSY_PARENT_GROWTH
        return (self.cap - parent) // self.sharers

    def workers_with_room(self, room: int) -> int:
        """How many can share the cap if each needs so much for its work."""
        return max((self.cap - PARENT - BUSY_PARENT_GROWTH) // (IDLE_WORKER + SLACK + room), 1)


def check_floor(max_mem: int) -> None:
    if max_mem < FLOOR:
        raise BudgetError(
            f"--max-mem {format_size(max_mem)} is below the floor of {format_size(FLOOR)}. Give at least that."
        )


def make_budget(
    max_mem: int | None,
    threads: int | None,
    listener: Listener,
    covers_parent: bool,
    machine: tuple[int, int] | None = None,
) -> Budget:
    """`machine` gives the memory and the cores of another machine than this."""
    own = system.resident_bytes() if covers_parent else 0
    available, cores = machine or (system.available_memory() + own, system.available_cores())
    if max_mem is not None:
        check_floor(max_mem)
    if available < FLOOR:
        raise BudgetError(
            f"Only {format_size(available)} of memory is available, below the floor of {format_size(FLOOR)}."
        )
    cap = max_mem or max(FLOOR, int(available * DEFAULT_SHARE))
    if cap > available:
        cap = max(FLOOR, int(available * LARGEST_SHARE))
        listener(Note(f"--max-mem is lowered to {format_size(cap)}: only {format_size(available)} is available."))
    return Budget(cap, min(threads or cores, cores), covers_parent)
