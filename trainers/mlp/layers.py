"""The pieces of a network. Activations are flat arrays laid out [rows, units], with units padded to 16."""

from typing import NamedTuple

from snugfit.trainers.base.arrays import F32, I32, F32x2, U8x2, f32, i32
from snugfit.trainers.base.draws import uniform
from snugfit.trainers.base.jit import helper, inline
from snugfit.trainers.losses import exp

EMBEDDING = 4  # numbers for each embedded column


class Inputs(NamedTuple):
    values: F32x2  # [rows, numbers], scaled
    codes: U8x2  # [rows, embedded columns]
    offsets: I32  # of each column's table
    steps: F32  # table entries for each code


@inline
def _place(inputs: Inputs, row: int, column: int) -> tuple[int, float]:
    """A table's entry 0 is for missing values. Other codes fall on an entry (categories) or between two."""
    code = inputs.codes[row, column]
    last = inputs.offsets[column + 1] - inputs.offsets[column] - 2
    position = min(f32(1) + f32(code - 1) * inputs.steps[column], f32(last)) if code else f32(0)
    return EMBEDDING * (inputs.offsets[column] + i32(position)), position - f32(i32(position))


@inline
def _entry(values: F32, at: int) -> tuple[float, float, float, float]:
    """Read whole before anything is written, an entry is one vector to the compiler."""
    return values[at], values[at + 1], values[at + 2], values[at + 3]


@helper
def embed(inputs: Inputs, picks: I32, table: F32, units: F32, width: int) -> None:
    """Embeddings come first, and values after."""
    for i in range(picks.size):
        row = picks[i]
        for column in range(inputs.steps.size):
            at, rest = _place(inputs, row, column)
            low = _entry(table, at)
            high = _entry(table, at + EMBEDDING)
            for e in range(EMBEDDING):
                units[i * width + column * EMBEDDING + e] = low[e] + rest * (high[e] - low[e])
        first = i * width + inputs.steps.size * EMBEDDING
        for j in range(inputs.values.shape[1]):
            units[first + j] = inputs.values[row, j]


@helper
def unembed(inputs: Inputs, picks: I32, slopes: F32, width: int, table: F32) -> None:
    """Adds the slopes of the rows' embeddings to those of the table."""
    for i in range(picks.size):
        row = picks[i]
        for column in range(inputs.steps.size):
            at, rest = _place(inputs, row, column)
            slope = _entry(slopes, i * width + column * EMBEDDING)
            low = _entry(table, at)
            high = _entry(table, at + EMBEDDING)
            for e in range(EMBEDDING):
                table[at + e] = low[e] + (f32(1) - rest) * slope[e]
                table[at + EMBEDDING + e] = high[e] + rest * slope[e]


@helper
def activate(units: F32, rows: int, bias: F32, dropout: float, seed: int, derivative: F32) -> None:
    """Bias, SiLU and dropout in place."""
    drop, boost = f32(dropout), f32(1 / (1 - dropout))
    for i in range(rows):
        for j in range(bias.size):
            units[i * bias.size + j] += bias[j]
    for at in range(rows * bias.size):
        x = units[at]
        gate = f32(1) / (f32(1) + exp(-max(x, f32(-20))))
        kept = boost * gate if uniform(seed, at) >= drop else f32(0)
        units[at] = x * kept
        derivative[at] = kept * (f32(1) + x * (f32(1) - gate))
