"""The layers of a network, as views of one vector of weights."""

import itertools
from typing import NamedTuple

import numpy as np

from snugfit.trainers.arrays import F32, I32, Array, F32x2, U8x2, indices
from snugfit.trainers.mlp.kernels import EMBEDDING, activate, deactivate, embed, unembed
from snugfit.trainers.protocol import Shape

MOST_EMBEDDED_NUMBERS = 160  # past this, embeddings cost more time than they gain


class Architecture(NamedTuple):
    numbers: I32  # columns that enter as scaled values
    embedded: I32  # columns that enter through a table
    offsets: I32  # of each table
    steps: F32  # table entries for each code
    sizes: I32  # of the hidden layers, and the output

    @staticmethod
    def of(shape: Shape, knots: int, width: int, layers: int) -> "Architecture":
        numbers = indices(np.flatnonzero(shape.categorical == 0))
        few = knots > 1 and len(numbers) <= MOST_EMBEDDED_NUMBERS
        embedded = indices(np.flatnonzero(shape.categorical | few))
        codes = np.maximum(shape.bins[embedded] - 1, 2)
        entries = np.where(shape.categorical[embedded], codes, np.minimum(codes, knots))
        offsets, steps = np.append(0, np.cumsum(entries + 2)), (entries - 1) / (codes - 1)
        sizes = indices([width] * layers + [shape.outputs])
        return Architecture(numbers, embedded, indices(offsets), steps.astype(np.float32), sizes)

    @property
    def widths(self) -> list[int]:
        return [len(self.numbers) + EMBEDDING * len(self.embedded), *self.sizes.tolist()]

    @property
    def table_size(self) -> int:
        return EMBEDDING * int(self.offsets[-1])

    @property
    def products(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(self.widths))

    @property
    def size(self) -> int:
        return self.table_size + self.products


class Layers(NamedTuple):
    table: F32x2
    matrices: list[F32x2]
    biases: list[F32]

    @staticmethod
    def over(vector: F32, architecture: Architecture) -> "Layers":
        at = architecture.table_size
        layers = Layers(vector[:at].reshape(-1, EMBEDDING), [], [])
        for inputs, outputs in itertools.pairwise(architecture.widths):
            block = vector[at : at + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            layers.matrices.append(block[:-1])
            layers.biases.append(block[-1])
            at += block.size
        return layers

    def initialise(self, baseline: F32, rng: np.random.Generator) -> None:
        self.table[:] = 0.1 * rng.standard_normal(self.table.shape, np.float32)
        for matrix in self.matrices:
            rng.standard_normal(dtype=np.float32, out=matrix)
            matrix *= (0.1 if matrix is self.matrices[-1] else 1.2) / len(matrix) ** 0.5
        self.biases[-1][:] = baseline


class Pass:
    """Buffers for a batch on its way through the network and back."""

    def __init__(self, architecture: Architecture, rows: int) -> None:
        self.architecture = architecture
        self.units = [np.empty((rows, width), np.float32) for width in architecture.widths[:-1]]
        self.derivatives = [np.empty_like(units) for units in self.units[1:]]

    @staticmethod
    def size(architecture: Architecture, rows: int) -> int:
        return 4 * rows * 4 * sum(architecture.widths)

    def forward(
        self, layers: Layers, values: F32x2, codes: U8x2, picks: I32, dropout: float = 0, seed: int = 0
    ) -> F32x2:
        """Scores, [outputs, picks]."""
        units = [buffer[: len(picks)] for buffer in self.units]
        embed(values, codes, picks, self.architecture.offsets, self.architecture.steps, layers.table, units[0])
        for depth, derivative in enumerate(self.derivatives):
            np.matmul(units[depth], layers.matrices[depth], out=units[depth + 1])
            activate(units[depth + 1], layers.biases[depth], dropout, seed + depth, derivative)
        return np.ascontiguousarray((units[-1] @ layers.matrices[-1] + layers.biases[-1]).T)

    def backward(self, layers: Layers, codes: U8x2, picks: I32, gradient: F32x2, slopes: Layers) -> None:
        flowing: Array = gradient.T
        slopes.biases[-1][:] = gradient.sum(axis=1)
        for depth in range(len(self.units) - 1, -1, -1):
            np.matmul(self.units[depth][: len(picks)].T, flowing, out=slopes.matrices[depth])
            if depth:
                flowing = np.dot(flowing, layers.matrices[depth].T)
                deactivate(flowing, self.derivatives[depth - 1], slopes.biases[depth - 1])
        if len(self.architecture.embedded):
            flowing = flowing @ layers.matrices[0][len(self.architecture.numbers) :].T
            unembed(codes, picks, self.architecture.offsets, self.architecture.steps, flowing, slopes.table)
