"""The gradient of fine-tuning: in closed form, for [..., rows, units], or else by autograd."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.objectives.gradient import Batch, Gradient, Gradients
from rbmlab.core.products import product, rounded
from rbmlab.core.random import kept
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Chains, side_by_side
from rbmlab.core.supervised.heads import Head
from rbmlab.core.supervised.network import linears_of, weights_of
from rbmlab.core.units import Units


class _Pass(NamedTuple):
    """What one linear layer met on the way up."""

    below: Tensor
    mean: Tensor
    mask: Tensor | None
    inputs: Tensor
    weight: Tensor


class Prior(NamedTuple):
    """A normal prior on the network's weights, and not on its biases."""

    means: list[Tensor]
    strength: float
    """Its precision, over the number of rows that share it."""


@dataclass
class Backpropagation(Gradient):
    """The objective of a network from `unroll`: its head's loss, under dropout.

    `dtype`, if given, is the precision of the matrix products alone. With `adversarial`, each row
    is first moved that far in the direction that raises its loss fastest. A batch's guessed rows
    then aim at the network's prediction for them as they were and, without it, at any sure guess.
    """

    network: nn.Sequential
    head: Head
    dropout: float = 0.0
    input_dropout: float = 0.0
    frozen_layers: int = 0
    dtype: torch.dtype | None = None
    ranks: Ranks = field(default_factory=Ranks)
    adversarial: float = 0.0
    prior: Prior | None = None

    def __post_init__(self) -> None:
        layers: list[Any] = list(self.network)
        self.linears = linears_of(self.network)
        self.units: list[Units] = [layer[-1].units for layer in layers[:-1]]
        self.expand: nn.Sequential = layers[0][:-2]
        """Any `Pieces`, whose results count as the inputs."""

    @property
    def trained(self) -> list[nn.Parameter]:
        return [p for own in self.linears[self.frozen_layers :] for p in own.parameters()]

    @cached_property
    def _weights(self) -> list[nn.Parameter]:
        return weights_of(self.network)

    @torch.no_grad()
    def outputs(self, values: Tensor) -> Tensor:
        """The network's outputs, with nothing dropped or rounded."""
        return self._up(self.expand(values), None, None)[0]

    @torch.no_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        values, aims, weights = self._lesson(batch, generator)
        outputs, passes = self._up(values, self.dtype, generator)
        shares = (1 if weights is None else weights[..., None]) / batch.size
        slope, prior = self.head.slope(outputs, aims), self.prior
        pull = prior and prior.strength * (self.head.noise(slope) * shares).sum(-2, keepdim=True)
        gradients = self._to_parameters(slope.mul_(shares), passes)
        if prior and pull is not None:
            for weight, mean in zip(self._weights, prior.means, strict=True):
                if weight in gradients:
                    gradients[weight] = gradients[weight].addcmul(weight - mean, pull)
        return self.ranks.sum_values(gradients), chains

    def _lesson(self, batch: Batch, generator: Generator) -> tuple[Tensor, Tensor, Tensor | None]:
        """The inputs to train on, with their aims and weights."""
        assert batch.targets is not None
        head, guessed, weights = self.head, batch.guessed, batch.weights
        values, aims = self.expand(side_by_side(batch.visible)), head.aims(batch.targets)
        if guessed is None and not self.adversarial:
            return values, aims, weights
        outputs, passes = self._up(values, self.dtype, None)
        if guessed is not None and self.adversarial:
            aims = head.own_aims(outputs, guessed).where(guessed[..., None], aims)
        elif guessed is not None:
            guesses, sure = head.guesses(outputs)
            aims = guesses.where(guessed[..., None], aims)
            weights = (sure | ~guessed) * (1.0 if weights is None else weights)
        if self.adversarial:
            slope = self._to_inputs(head.worsening(outputs, aims, generator), passes)
            values = values.add(nn.functional.normalize(slope, dim=-1), alpha=self.adversarial)
        return values, aims, weights

    def _up(
        self, values: Tensor, dtype: torch.dtype | None, dropping: Generator | None
    ) -> tuple[Tensor, Any]:
        """The outputs, and what the way back needs."""
        passes = []
        for number, linear in enumerate(self.linears):
            mean = self.units[number - 1].mean(values) if number else values
            mask = self._mask(number, mean, dropping)
            inputs = rounded(mean if mask is None else mean * mask, dtype)
            passes.append(_Pass(values, mean, mask, inputs, rounded(linear.weight, dtype)))
            values = product(inputs, passes[-1].weight.mT, linear.bias)
        return values, passes

    def _mask(self, number: int, inputs: Tensor, dropping: Generator | None) -> Tensor | None:
        rate = self.dropout if number else self.input_dropout
        return kept(inputs, rate, dropping).div_(1 - rate) if rate and dropping else None

    def _to_parameters(self, slope: Tensor, passes: Any) -> Gradients:
        gradients: Gradients = {}
        for number, own in self._down(slope, passes, self.frozen_layers):
            of_weight = product(rounded(own, self.dtype).mT, passes[number].inputs).to(own.dtype)
            parameters = self.linears[number].parameters()
            gradients.update(zip(parameters, (of_weight, own.sum(-2)), strict=True))
        return gradients

    def _to_inputs(self, slope: Tensor, passes: Any) -> Tensor:
        *_, (_, first) = self._down(slope, passes, 0)
        return product(rounded(first, self.dtype), passes[0].weight).to(slope.dtype)

    def _down(self, slope: Tensor, passes: list[_Pass], last: int) -> Iterator[tuple[int, Tensor]]:
        """Each layer's number from the top to `last`, and the slope with respect to its outputs."""
        for number in reversed(range(last, len(passes))):
            yield number, slope
            if number > last:
                below, mean, mask, _, weight = passes[number]
                slope = product(rounded(slope, self.dtype), weight).to(slope.dtype)
                slope = slope if mask is None else slope.mul_(mask)
                slope = self.units[number - 1].field_slope(below, mean, slope)


class ByAutograd(Backpropagation):
    """The same for a network of any layers, in float32. Dropout acts on each layer's inputs."""

    def __post_init__(self) -> None:
        self.expand = nn.Sequential()

    @property
    def trained(self) -> list[nn.Parameter]:
        return [p for p in self.network[self.frozen_layers :].parameters() if p.requires_grad]

    @torch.enable_grad()
    def _up(
        self, values: Tensor, dtype: torch.dtype | None, dropping: Generator | None
    ) -> tuple[Tensor, Any]:
        # Only the pass without dropout is asked for the slope of its inputs.
        inputs = values = values.detach().requires_grad_(dropping is None)
        for number, layer in enumerate(self.network):
            mask = self._mask(number, values, dropping)
            values = layer(values if mask is None else values * mask)
        return values.detach(), (inputs, values)

    def _to_parameters(self, slope: Tensor, passes: Any) -> Gradients:
        (_, outputs), trained = passes, self.trained
        found = torch.autograd.grad(outputs, trained, slope, allow_unused=True)
        return {p: own for p, own in zip(trained, found, strict=True) if own is not None}

    def _to_inputs(self, slope: Tensor, passes: Any) -> Tensor:
        inputs, outputs = passes
        found: Tensor = torch.autograd.grad(outputs, inputs, slope)[0]
        return found
