"""A step of training, in two parts that threads share.

First, pieces of the batch go forward and back. Then each layer, and the embeddings, learn from the whole batch.
No sum is split between threads, so their number changes no result.
"""

from typing import NamedTuple

from snugfit.trainers.base.arrays import F32, F64, I32, I64, F32x2
from snugfit.trainers.base.draws import mix
from snugfit.trainers.base.jit import helper, kernel
from snugfit.trainers.base.jit.primitives import atomic_add
from snugfit.trainers.base.threads import meet
from snugfit.trainers.losses import Loss, differentiate
from snugfit.trainers.mlp.architecture import INPUTS, OUTPUTS, START
from snugfit.trainers.mlp.layers import Inputs, unembed
from snugfit.trainers.mlp.matrices import multiply, multiply_roughly, transpose
from snugfit.trainers.mlp.network import Network, Pass, forward, gains_start
from snugfit.trainers.mlp.optimiser import Pace, corrected, move, normalise, refresh_axes

PIECE_ROWS = 96  # of a batch, that one thread takes at a time
REFRESH_STEPS = 32  # between refreshes of a layer's axes; before the first such span, at each power of two
EARLY_BLEND = 8  # the running mean spans at most one in this many of the steps so far
SCRATCH_ROWS = 3
SLOPES, TURNED, PACKED = range(SCRATCH_ROWS)  # each thread's own

# Hidden units work at this many times the usual scale, where SiLU has a sharper bend.
SHARPNESS = 3.0
# How many times faster than the layers other weights learn. A batch touches few entries of a table.
CURVE_SPEED = 7.0
CATEGORY_SPEED = 4.0
GAIN_SPEED = 6.0 * SHARPNESS
ENTRY_DECAY = 2.0  # times the layers', for the tables and the gains


class Learning(NamedTuple):
    loss: Loss
    batch: int
    dropout: float
    decay: float
    seed: int
    blend: float  # how fast the running mean of the weights follows them
    curves: int
    curve_size: int
    axes_starts: I64  # of each layer in `axes` and `moments`, and their end. A layer without any is not whitened.


class Workspace(NamedTuple):
    state: F32x2
    axes: F32
    moments: F32
    waves: F32x2  # the basis in which a curve learns, flat, and its transpose
    transposed: F32  # the layers' matrices, laid out like the weights after the tables
    labels: F32x2
    gradient: F32x2
    hessian: F32x2
    flowing: F32x2  # the slopes of each layer's outputs
    leaving: F32  # and those of the first layer's inputs
    scratch: F32x2
    arrivals: I64
    claimed: I64  # how many parts of the network threads have taken in this step


class Examples(NamedTuple):
    inputs: Inputs
    target: F32
    weight: F32


@helper
def _transpose_layer(network: Network, depth: int, space: Workspace) -> None:
    layer = network.layers[depth]
    transposed = space.transposed[layer[START] - network.layers[0, START] :]
    transpose(network.weights[layer[START] :], layer[INPUTS], layer[OUTPUTS], transposed)


@helper
def _differentiate(
    loss: Loss, examples: Examples, picks: I32, first: int, stop: int, work: Pass, space: Workspace
) -> None:
    target = space.labels[0]
    weight = space.labels[1]
    for i in range(first, stop):
        weight[i] = examples.weight[picks[i]]
        for column in range(loss.width):
            target[i * loss.width + column] = examples.target[picks[i] * loss.width + column]
    differentiate(loss, work.scores, target, weight, first, stop, space.gradient, space.hessian)


@helper
def _backward(network: Network, first: int, rows: int, work: Pass, space: Workspace, packed: F32) -> None:
    layers = network.layers
    last = len(layers) - 2
    width = layers[last, OUTPUTS]
    above = space.flowing[last][first * width :]
    for i in range(rows):  # the columns of other members stay 0
        head = (first + i) % network.members * len(space.gradient)
        for k in range(len(space.gradient)):
            above[i * width + head + k] = space.gradient[k, first + i]
    for depth in range(last, -1, -1):
        width_in, width = layers[depth, INPUTS], layers[depth, OUTPUTS]
        onward = (space.flowing[depth - 1] if depth else space.leaving)[first * width_in :]
        transposed = space.transposed[layers[depth, START] - layers[0, START] :]
        multiply_roughly(above, width, 1, transposed, onward, rows, width_in, width, packed)
        if depth:
            derivative = work.derivatives[depth - 1][first * width_in :]
            for at in range(rows * width_in):
                onward[at] *= derivative[at]
        above = onward


@helper
def _teach_layer(
    learning: Learning,
    network: Network,
    depth: int,
    rows: int,
    step: int,
    pace: Pace,
    work: Pass,
    space: Workspace,
    scratch: F32x2,
) -> None:
    layer = network.layers[depth]
    width_in = layer[INPUTS]
    width = layer[OUTPUTS]
    start = layer[START]
    below = work.units[depth - 1] if depth else work.entering
    above = space.flowing[depth]
    slopes = scratch[SLOPES][: width_in * width]
    packed = scratch[PACKED]
    multiply_roughly(below, 1, width_in, above, slopes, width_in, width, rows, packed)
    axes = space.axes[learning.axes_starts[depth] : learning.axes_starts[depth + 1]]
    if axes.size:
        if step % REFRESH_STEPS == 0 or (step < REFRESH_STEPS and step & (step - 1) == 0):
            refresh_axes(axes, space.moments[learning.axes_starts[depth] :], width_in, below, rows, scratch[TURNED])
        turned = scratch[TURNED][: slopes.size]
        multiply_roughly(axes, width_in, 1, slopes, turned, width_in, width, width_in, packed)
        normalise(space.state, start, turned)
        multiply_roughly(axes, 1, width_in, turned, slopes, width_in, width, width_in, packed)
    else:
        normalise(space.state, start, slopes)
    is_last = depth == len(network.layers) - 2
    move(space.state, start, slopes, pace, 1 / SHARPNESS if is_last else 1.0)
    _transpose_layer(network, depth, space)

    bias_slopes = slopes[:width]
    for j in range(width):
        bias_slopes[j] = 0
    for i in range(rows):
        for j in range(width):
            bias_slopes[j] += above[i * width + j]
    normalise(space.state, start + slopes.size, bias_slopes)
    move(space.state, start + slopes.size, bias_slopes, pace, 1.0 if is_last else SHARPNESS)


@helper
def _teach_gains(network: Network, rows: int, pace: Pace, work: Pass, space: Workspace, scratch: F32x2) -> None:
    """It also takes `leaving` back through the gains."""
    width = network.layers[0, INPUTS]
    slopes = scratch[SLOPES][: network.members * width]
    for j in range(slopes.size):
        slopes[j] = 0
    for i in range(rows):
        member = i % network.members
        gains = network.weights[gains_start(network, member) :]
        for j in range(width):
            slopes[member * width + j] += space.leaving[i * width + j] * work.embeddings[i * width + j]
        for j in range(width):
            space.leaving[i * width + j] *= gains[j]
    start = gains_start(network, 0)
    normalise(space.state, start, slopes)
    move(space.state, start, slopes, pace, GAIN_SPEED)


@helper
def _teach_tables(
    learning: Learning, network: Network, inputs: Inputs, picks: I32, pace: Pace, space: Workspace, scratch: F32x2
) -> None:
    slopes = scratch[SLOPES]
    end = network.layers[0, START]
    for j in range(end):
        slopes[j] = 0
    unembed(inputs, picks, space.leaving, network.layers[0, INPUTS], slopes)
    size = learning.curve_size
    categories = learning.curves * size
    normalise(space.state, categories, slopes[categories:end])
    move(space.state, categories, slopes[categories:end], pace, CATEGORY_SPEED)
    if learning.curves:
        turned = scratch[TURNED]
        multiply(slopes, size, 1, space.waves[1], turned, learning.curves, size, size)
        normalise(space.state, 0, turned[:categories])
        multiply(turned, size, 1, space.waves[0], slopes, learning.curves, size, size)
        move(space.state, 0, slopes[:categories], pace, CURVE_SPEED)


@kernel
def learn(
    learning: Learning,
    network: Network,
    examples: Examples,
    order: I32,
    steps_done: int,
    rates: F64,
    work: Pass,
    space: Workspace,
    threads: int,
    thread: int,
) -> None:
    """One step for each rate, on the next batch of the rows in `order`. All threads call it at once."""
    layers = len(network.layers) - 1
    scratch = space.scratch[SCRATCH_ROWS * thread : SCRATCH_ROWS * (thread + 1)]
    for depth in range(thread, layers, threads):
        _transpose_layer(network, depth, space)
    for turn in range(rates.size):
        picks = order[turn * learning.batch : (turn + 1) * learning.batch]
        step = steps_done + turn + 1
        meet(space.arrivals, threads)
        if thread == 0:
            space.claimed[0] = 0
        for first in range(thread * PIECE_ROWS, picks.size, threads * PIECE_ROWS):
            stop = min(first + PIECE_ROWS, picks.size)
            seed = mix(mix(learning.seed, step), first)
            forward(network, examples.inputs, picks[first:stop], first, learning.dropout, seed, work, scratch[PACKED])
            _differentiate(learning.loss, examples, picks, first, stop, work, space)
            _backward(network, first, stop - first, work, space, scratch[PACKED])
        meet(space.arrivals, threads)

        blend = min(1.0, max(learning.blend, EARLY_BLEND / step))
        pace = Pace(corrected(rates[turn], step), rates[turn] * learning.decay, blend)
        part = atomic_add(space.claimed, 0, 1)
        while part <= layers:
            if part < layers:
                _teach_layer(learning, network, part, picks.size, step, pace, work, space, scratch)
            else:
                entry_pace = Pace(pace.rate, ENTRY_DECAY * pace.decay, blend)
                _teach_gains(network, picks.size, entry_pace, work, space, scratch)
                _teach_tables(learning, network, examples.inputs, picks, entry_pace, space, scratch)
            part = atomic_add(space.claimed, 0, 1)
