"""The pass forward through a network."""

from typing import NamedTuple

import numpy as np

from snugfit.trainers.base.arrays import F32, I32, F32x2, I64x2
from snugfit.trainers.base.draws import mix
from snugfit.trainers.base.jit import helper, inline, kernel
from snugfit.trainers.base.jit.primitives import BLOCK_ROWS
from snugfit.trainers.base.plan import Plan
from snugfit.trainers.mlp.architecture import INPUTS, OUTPUTS, START, Architecture
from snugfit.trainers.mlp.layers import Inputs, activate, embed
from snugfit.trainers.mlp.matrices import multiply, multiply_roughly

SCORING_ROWS = 96  # at a time: whole blocks of the matrix product, which stay in cache


class Network(NamedTuple):
    layers: I64x2
    members: int
    weights: F32


class Pass(NamedTuple):
    """What a batch leaves behind. The members take its rows in turn."""

    embeddings: F32
    entering: F32  # the embeddings times the gains
    units: F32x2  # what each layer puts out
    derivatives: F32x2
    scores: F32x2


def plan_pass(plan: Plan, architecture: Architecture, rows: int) -> None:
    rows += BLOCK_ROWS  # a product of fewer rows than a block writes past them
    entering, *later = architecture.widths
    by_layer = len(later), rows * max(later)
    plan.add(np.float32, embeddings=rows * entering, entering=rows * entering, units=by_layer, derivatives=by_layer)
    plan.add(np.float32, scores=(int(architecture.sizes[-1]), rows))


@inline
def gains_start(network: Network, member: int) -> int:
    return int(network.layers[len(network.layers) - 1, START] + member * network.layers[0, INPUTS])


@helper
def _enter(network: Network, inputs: Inputs, picks: I32, first: int, work: Pass) -> None:
    width = network.layers[0, INPUTS]
    embed(inputs, picks, network.weights, work.embeddings[first * width :], width)
    for i in range(first, first + picks.size):
        gains = network.weights[gains_start(network, i % network.members) :]
        for j in range(width):
            work.entering[i * width + j] = work.embeddings[i * width + j] * gains[j]


@helper
def forward(
    network: Network, inputs: Inputs, picks: I32, first: int, dropout: float, seed: int, work: Pass, packed: F32
) -> None:
    """Fills `work` from row `first` on. With room in `packed`, products after the first layer's are rough."""
    layers = network.layers
    last = len(layers) - 2
    _enter(network, inputs, picks, first, work)
    below = work.entering[first * layers[0, INPUTS] :]
    for depth in range(last + 1):
        width_in = layers[depth, INPUTS]
        width = layers[depth, OUTPUTS]
        start = layers[depth, START]
        matrix = network.weights[start:]
        bias = matrix[width_in * width : (width_in + 1) * width]
        units = work.units[depth][first * width :]
        if depth and packed.size:
            multiply_roughly(below, width_in, 1, matrix, units, picks.size, width, width_in, packed)
        else:
            multiply(below, width_in, 1, matrix, units, picks.size, width, width_in)
        if depth < last:
            activate(units, picks.size, bias, dropout, mix(seed, depth), work.derivatives[depth][first * width :])
        else:
            for i in range(picks.size):
                head = (first + i) % network.members * len(work.scores)
                for k in range(len(work.scores)):
                    work.scores[k, first + i] = units[i * width + head + k] + bias[head + k]
        below = units


@kernel
def score_rows(network: Network, inputs: Inputs, picks: I32, work: Pass, scores: F32x2) -> None:
    """The mean of the members. Each row fills as many rows of a batch as there are members."""
    members = network.members
    most_rows = picks.size // members
    for start in range(0, scores.shape[1], most_rows):
        rows = min(most_rows, scores.shape[1] - start)
        for i in range(rows * members):
            picks[i] = start + i // members
        forward(network, inputs, picks[: rows * members], 0, 0.0, 0, work, work.entering[:0])
        for k in range(len(scores)):
            for i in range(rows):
                total = 0.0
                for member in range(members):
                    total += work.scores[k, i * members + member]
                scores[k, start + i] = total / members


def scoring_plan(architecture: Architecture, rows: int) -> Plan:
    batch = min(rows * architecture.members, SCORING_ROWS)
    plan = Plan()
    plan.add(np.int32, picks=max(batch, architecture.members))
    plan_pass(plan, architecture, max(batch, architecture.members))
    return plan


def scoring_buffers(architecture: Architecture, rows: int) -> tuple[I32, Pass]:
    buffers = scoring_plan(architecture, rows).allocate()
    return buffers.pop("picks"), Pass(**buffers)


def score(architecture: Architecture, network: Network, inputs: Inputs) -> F32x2:
    rows = len(inputs.values)
    scores = np.empty((architecture.sizes[-1], rows), np.float32)
    picks, work = scoring_buffers(architecture, rows)
    score_rows(network, inputs, picks, work, scores)
    return scores
