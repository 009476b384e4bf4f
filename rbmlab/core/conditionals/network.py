"""A network that gives the distribution of each hidden cell of a row in one pass.

It is an orderless NADE (Uria, Murray and Larochelle 2014). Rows lie along the last axis of every
tensor, so that a sum over a variable's states adds contiguous memory.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Generator, Tensor
from torch.nn.functional import embedding_bag, hardtanh, silu

WIDTH, BLOCKS = 96, 2
LARGEST_LOGIT = 25.0

Layers = list[tuple[Tensor, Tensor]]
"""Each layer's weight, [outputs, inputs], and its bias, [outputs, 1]."""


def new_layers(inputs: int, outputs: int, generator: Generator) -> Layers:
    shapes = [(WIDTH, inputs), *[(2 * WIDTH, WIDTH)] * BLOCKS, (outputs, WIDTH)]
    gains = [0.6, *[0.6] * BLOCKS, 0.0]
    return [
        (gain / math.sqrt(n) * torch.randn(m, n, generator=generator), torch.zeros(m, 1))
        for gain, (m, n) in zip(gains, shapes, strict=True)
    ]


def forward(layers: Layers, features: Tensor) -> Tensor:
    """A linear layer, gated residual blocks, and another linear layer: [states, rows]."""
    hidden = torch.addmm(layers[0][1], layers[0][0], features)
    for weight, bias in layers[1:-1]:
        normalised = hidden * hidden.square().mean(0).add_(1).rsqrt()
        gate, value = torch.addmm(bias, weight, normalised).chunk(2)
        hidden = torch.addcmul(hidden, silu(gate), value)
    return hardtanh(
        torch.addmm(layers[-1][1], layers[-1][0], hidden), -LARGEST_LOGIT, LARGEST_LOGIT
    )


class Sparse:
    """A sparse matrix that multiplies dense ones, several times as fast as torch's own."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int]) -> None:
        order = rows.argsort(stable=True)
        self.rows, self.columns, self.values = rows[order], columns[order], values[order]
        self.shape, self._starts = shape, torch.searchsorted(self.rows, torch.arange(shape[0]))

    @cached_property
    def transposed(self) -> "Sparse":
        return Sparse(self.columns, self.rows, self.values, self.shape[::-1])

    def __matmul__(self, dense: Tensor) -> Tensor:
        return embedding_bag(
            self.columns, dense, self._starts, mode="sum", per_sample_weights=self.values
        )
