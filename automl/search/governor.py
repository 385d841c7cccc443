"""The governor: a pure decision to run a trial, shrink it or skip it."""

import itertools
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from snugfit.automl.metrics import MOST_SCORES
from snugfit.automl.units import MIB, format_size
from snugfit.trainers.protocol import Shape, Trainer

OVERHEAD = 3 * MIB  # of any trial: Python objects, and what the allocator keeps
LABEL_BYTES = 19  # for each validation row, held throughout
FURTHER_LABEL_BYTES = 12
RANKING_BYTES = 170  # for each one, while its scores are ranked
MARGIN_BYTES = 16  # for each of its outputs, in the copies that predicting makes
MODEL_COPIES = 2  # a fit's whole path, and the part that is cut from it


@dataclass(frozen=True)
class Decision:
    settings: Any
    planned: int  # bytes above the idle worker
    parallel: int = 1  # fits at once
    threads: int = 1  # for each
    changes: list[str] = field(default_factory=list)
    skipped: str = ""


def govern(
    trainer: Trainer[Any],
    shape: Shape,
    settings: Any,
    fits: int,
    threads: int,
    room: int,
    ranked: bool = False,
    joint: bool = False,
) -> Decision:
    """A tight cap costs threads before it changes a trial, so that results do not depend on the threads.

    `ranked` says that scoring holds a ranking of the rows. The peers of a `joint` trial do one fit at a time.
    """
    valid_rows = shape.valid_rows * fits
    labels = math.prod(shape.objective.target_shape)
    label_bytes = LABEL_BYTES + FURTHER_LABEL_BYTES * (labels - 1)

    def planned_bytes(tried: Any, parallel: int, team: int) -> int:
        """The most that any step takes: fitting, predicting the validation rows, or ranking them."""
        plan = trainer.plan(shape, tried, team)
        fitting = parallel * (plan.working + plan.model)
        predicting = parallel * MODEL_COPIES * plan.model + plan.model // 2 + MARGIN_BYTES * shape.outputs * valid_rows
        ranking = RANKING_BYTES * min(valid_rows * labels, MOST_SCORES) if ranked else 0
        return OVERHEAD + label_bytes * valid_rows + max(fitting, predicting, ranking)

    for smaller in itertools.chain([settings], trainer.shrink(shape, settings)):
        least = planned_bytes(smaller, 1, 1)
        if least <= room:
            break
    else:
        reason = f"needs {format_size(least)} at its smallest; {format_size(max(room, 0))} is free"
        return Decision(settings, least, skipped=reason)
    most_at_once = 1 if joint else min(fits, threads)
    options = [
        (-math.ceil(fits / parallel) / team, parallel, team)  # the least time first, then the most fits at once
        for parallel in range(1, most_at_once + 1)
        for team in range(1, (threads // parallel if trainer.traits.threaded else 1) + 1)
    ]
    for _, parallel, team in sorted(options, reverse=True):
        planned = planned_bytes(smaller, parallel, team)
        if planned <= room:
            break
    before = asdict(settings)
    changes = [f"{name}={value}" for name, value in asdict(smaller).items() if value != before[name]]
    return Decision(smaller, planned, parallel, team, changes)
