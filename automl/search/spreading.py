"""What one fit gains and loses on several workers of a cluster."""

import math
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from snugfit.automl.folds.dealing import largest_hand, most_holders
from snugfit.trainers.protocol import Shape, Trainer

MEETING_SECONDS = 0.5  # to import Dask's connections, and to open them
# One step of a sum. These are for a network of 10 Gbit/s; loopback takes a third as long.
STEP_SECONDS = 200e-6
BYTE_SECONDS = 1e-9
SLOW_NETWORK = 3  # on one that is so many times slower, a joint trial must still be no slower than one worker


@runtime_checkable
class StatesTraffic(Protocol):
    """What a trainer with the trait `joint` may also offer. Without it, its sums count as free."""

    def traffic(self, shape: Shape, settings: Any) -> tuple[float, int]:
        """Of a joint fit on the whole shape: about how many sums, and the bytes of one."""


def most_workers(trainer: Trainer[Any], shape: Shape, available: int) -> int:
    return min(available, most_holders(shape)) if trainer.traits.joint else 1


def work_share(trainer: Trainer[Any], shape: Shape, settings: Any, workers: int) -> float:
    """Of one worker's time, that each of so many takes. It is more than its share of the rows if each holds a sample.

    Without validation rows, the estimates are for equally many steps.
    """
    if workers == 1:
        return 1.0
    whole = replace(shape, valid_rows=0)
    return trainer.cost(largest_hand(whole, workers), settings) / trainer.cost(whole, settings)


def holds_fewer_rows(trainer: Trainer[Any], asked: Any, governed: Any) -> bool:
    name = trainer.traits.rows_setting
    return name is not None and getattr(governed, name) != getattr(asked, name)


def talking_seconds(trainer: Trainer[Any], shape: Shape, settings: Any, workers: int, fits: int) -> float:
    if workers == 1:
        return 0.0
    sums, size = trainer.traffic(shape, settings) if isinstance(trainer, StatesTraffic) else (0.0, 0)
    steps = math.floor(math.log2(workers))
    if workers > 2**steps:
        steps += 2
    return MEETING_SECONDS + fits * sums * steps * (STEP_SECONDS + BYTE_SECONDS * size)
