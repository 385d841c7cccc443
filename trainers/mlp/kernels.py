"""What a network does between its matrix products. Activations are laid out [rows, units]."""

import numpy as np

from snugfit.trainers.arrays import F32, I32, F32x2, U8x2, f32, i32
from snugfit.trainers.draws import mix, uniform
from snugfit.trainers.jit import inline, kernel
from snugfit.trainers.losses import exp

EMBEDDING = 4  # numbers for each embedded column


@inline
def _place(code: int, step: float, size: int) -> tuple[int, float]:
    """A table's entry 0 is for missing values. Other codes fall on an entry (categories) or between two."""
    position = min(f32(1) + f32(code - 1) * step, f32(size - 2)) if code else f32(0)
    return i32(position), position - f32(i32(position))


@kernel
def embed(values: F32x2, codes: U8x2, picks: I32, offsets: I32, steps: F32, table: F32x2, inputs: F32x2) -> None:
    """`values` and `codes` are [rows, columns]. Inputs are the values, then the embeddings."""
    for i in range(picks.size):
        row, source = inputs[i], values[picks[i]]
        for j in range(source.size):
            row[j] = source[j]
        for column in range(steps.size):
            entry, rest = _place(codes[picks[i], column], steps[column], offsets[column + 1] - offsets[column])
            entry += offsets[column]
            for e in range(EMBEDDING):
                row[source.size + column * EMBEDDING + e] = (f32(1) - rest) * table[entry, e] + rest * table[
                    entry + 1, e
                ]


@kernel
def unembed(codes: U8x2, picks: I32, offsets: I32, steps: F32, slopes: F32x2, table: F32x2) -> None:
    """Add the slopes of the embedded inputs to those of the table."""
    for i in range(picks.size):
        for column in range(steps.size):
            entry, rest = _place(codes[picks[i], column], steps[column], offsets[column + 1] - offsets[column])
            entry += offsets[column]
            for e in range(EMBEDDING):
                table[entry, e] += (f32(1) - rest) * slopes[i, column * EMBEDDING + e]
                table[entry + 1, e] += rest * slopes[i, column * EMBEDDING + e]


@kernel
def activate(units: F32x2, bias: F32, dropout: float, seed: int, derivative: F32x2) -> None:
    """Bias, SiLU and dropout in place."""
    drop, boost, stream = f32(dropout), f32(1 / (1 - dropout)), mix(seed, 0)
    for i in range(len(units)):
        row, slope = units[i], derivative[i]
        for j in range(row.size):
            x = row[j] + bias[j]
            gate = f32(1) / (f32(1) + exp(-max(x, f32(-20))))
            kept = boost * gate if uniform(stream, i * row.size + j) >= drop else f32(0)
            row[j], slope[j] = x * kept, kept * (f32(1) + x * (f32(1) - gate))


@kernel
def deactivate(slopes: F32x2, derivative: F32x2, bias_slope: F32) -> None:
    for i in range(len(slopes)):
        row, factor = slopes[i], derivative[i]
        for j in range(row.size):
            row[j] *= factor[j]
            bias_slope[j] += row[j]


@kernel
def adam(state: F32x2, start: int, stop: int, rate: float, decay: float, count: int, blend: float) -> None:
    """One AdamW step. `state` holds weights, slopes (zeroed here), both moments and a running mean of the weights."""
    weights, slopes, first, second, mean = state[0], state[1], state[2], state[3], state[4]
    step, keep = f32(rate * np.sqrt(1 - 0.95 ** float(count)) / (1 - 0.9 ** float(count))), f32(1 - rate * decay)
    for i in range(start, stop):
        slope = slopes[i] + f32(1e-15)  # keeps idle moments out of the slow subnormal range
        first[i] = f32(0.9) * first[i] + f32(0.1) * slope
        second[i] = f32(0.95) * second[i] + f32(0.05) * slope * slope
        weights[i] = keep * weights[i] - step * first[i] / (np.sqrt(second[i]) + f32(1e-6))
        mean[i] += f32(blend) * (weights[i] - mean[i])
        slopes[i] = 0
