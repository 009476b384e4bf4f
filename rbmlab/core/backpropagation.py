"""The gradient of fine-tuning, in closed form, for tensors shaped [..., rows, units]."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.draws import kept
from rbmlab.core.heads import Head
from rbmlab.core.machine import side_by_side
from rbmlab.core.objective import Batch, Gradients, Objective
from rbmlab.core.products import product, rounded
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Chains
from rbmlab.core.units import Units


@dataclass
class Backpropagation(Objective):
    """The objective of a network from `unroll`: its head's loss, under dropout.

    `dtype`, if given, is the precision of the matrix products alone.
    """

    network: nn.Sequential
    head: Head
    dropout: float = 0.0
    input_dropout: float = 0.0
    frozen_layers: int = 0
    dtype: torch.dtype | None = None
    ranks: Ranks = field(default_factory=Ranks)

    def __post_init__(self) -> None:
        layers: list[Any] = list(self.network)
        self.linears: list[nn.Linear] = [*(linear for linear, _ in layers[:-1]), layers[-1]]
        self.units: list[Units] = [activation.units for _, activation in layers[:-1]]

    @property
    def trained(self) -> list[nn.Parameter]:
        return [p for own in self.linears[self.frozen_layers :] for p in own.parameters()]

    @torch.no_grad()
    def outputs(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The network's outputs, with nothing dropped."""
        for number, linear in enumerate(self.linears):
            values = self.units[number - 1].mean(values) if number else values
            values = product(rounded(values, dtype), rounded(linear.weight, dtype).mT, linear.bias)
        return values

    @torch.no_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        assert batch.targets is not None
        values = side_by_side(batch.visible)
        weights = [rounded(linear.weight, self.dtype) for linear in self.linears]
        inputs, passes = [], []
        for number, (linear, weight) in enumerate(zip(self.linears, weights, strict=True)):
            mean = self.units[number - 1].mean(values) if number else values
            rate = self.dropout if number else self.input_dropout
            mask = kept(mean, rate, generator).div_(1 - rate) if rate else None
            passes.append((values, mean, mask))
            inputs.append(rounded(mean if mask is None else mean * mask, self.dtype))
            values = product(inputs[-1], weight.mT, linear.bias)

        shares = (1 if batch.weights is None else batch.weights[..., None]) / batch.size
        slope = self.head.slope(values, batch.targets).mul_(shares)
        gradients: Gradients = {}
        for number in reversed(range(self.frozen_layers, len(weights))):
            linear, low = self.linears[number], rounded(slope, self.dtype)
            own = product(low.mT, inputs[number]).to(slope.dtype), slope.sum(-2)
            gradients.update(zip(linear.parameters(), own, strict=True))
            if number > self.frozen_layers:
                below, mean, mask = passes[number]
                slope = product(low, weights[number]).to(slope.dtype)
                slope = slope if mask is None else slope.mul_(mask)
                slope = self.units[number - 1].field_slope(below, mean, slope)
        return self.ranks.sum_values(gradients), chains
