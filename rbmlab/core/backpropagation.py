"""The gradient of fine-tuning, in closed form, for tensors shaped [..., rows, units]."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.draws import kept
from rbmlab.core.gradients import Gradients
from rbmlab.core.products import product, rounded
from rbmlab.core.units import Units


@dataclass
class Backpropagation:
    """How a network from `unroll` turns batches into gradients of the cross-entropy.

    `dtype`, if given, is the precision of the matrix products alone.
    """

    network: nn.Sequential
    dropout: float = 0.0
    input_dropout: float = 0.0
    label_smoothing: float = 0.0
    frozen_layers: int = 0
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        layers: list[Any] = list(self.network)
        self.linears: list[nn.Linear] = [*(linear for linear, _ in layers[:-1]), layers[-1]]
        self.units: list[Units] = [activation.units for _, activation in layers[:-1]]
        self.trained = [p for own in self.linears[self.frozen_layers :] for p in own.parameters()]
        classes = self.linears[-1].out_features
        eye = torch.eye(classes).to(self.trained[0])
        self.targets = eye * (1 - self.label_smoothing) + self.label_smoothing / classes

    @torch.no_grad()
    def logits(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The class scores, with nothing dropped."""
        for number, linear in enumerate(self.linears):
            values = self.units[number - 1].mean(values) if number else values
            values = product(rounded(values, dtype), rounded(linear.weight, dtype).mT, linear.bias)
        return values

    @torch.no_grad()
    def gradients(
        self, values: Tensor, labels: Tensor, shares: Tensor | float, generator: Generator
    ) -> Gradients:
        """The gradient of the rows' losses, each weighed by its share: a number, or [rows, 1]."""
        weights = [rounded(linear.weight, self.dtype) for linear in self.linears]
        inputs, passes = [], []
        for number, (linear, weight) in enumerate(zip(self.linears, weights, strict=True)):
            mean = self.units[number - 1].mean(values) if number else values
            rate = self.dropout if number else self.input_dropout
            mask = kept(mean, rate, generator).div_(1 - rate) if rate else None
            passes.append((values, mean, mask))
            inputs.append(rounded(mean if mask is None else mean * mask, self.dtype))
            values = product(inputs[-1], weight.mT, linear.bias)

        # Softmax along the last axis is many times slower when that axis is short.
        probabilities = values.mT.softmax(-2).mT
        slope = (probabilities - nn.functional.embedding(labels, self.targets)).mul_(shares)
        gradients: Gradients = {}
        for number in reversed(range(self.frozen_layers, len(weights))):
            linear, low = self.linears[number], rounded(slope, self.dtype)
            own = product(low.mT, inputs[number]).to(slope.dtype), slope.sum(-2)
            gradients.update(zip(linear.parameters(), own, strict=True))
            if number > self.frozen_layers:
                field, mean, mask = passes[number]
                slope = product(low, weights[number]).to(slope.dtype)
                slope = slope if mask is None else slope.mul_(mask)
                slope = self.units[number - 1].field_slope(field, mean, slope)
        return gradients
