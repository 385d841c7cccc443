"""Every trainer, by name."""

from typing import Any

from snugfit.trainers.forest import Forest
from snugfit.trainers.gbdt.trainer import Gbdt
from snugfit.trainers.linear import Linear
from snugfit.trainers.mlp.trainer import Mlp
from snugfit.trainers.protocol import Trainer

TRAINERS: dict[str, Trainer[Any]] = {"gbdt": Gbdt(), "forest": Forest(), "linear": Linear(), "mlp": Mlp()}
