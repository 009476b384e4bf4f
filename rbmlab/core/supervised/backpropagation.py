"""The gradient of fine-tuning: in closed form, for [..., rows, units], or else by autograd."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.objectives.gradient import Batch, Gradient, Gradients
from rbmlab.core.products import product, rounded
from rbmlab.core.random import dropout_mask
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Chains, side_by_side
from rbmlab.core.supervised.heads import Head
from rbmlab.core.supervised.network import linears_of, weights_of
from rbmlab.core.units import Units

MARGINS, LEAST_MARGIN, MOST_MARGIN = 1.5, 0.03, 0.1
"""The limits are shares of the distance to other classes: classes that overlap have no margin,
and that of tight classes would carry a row into its neighbour's."""


class _Saved(NamedTuple):
    """What the backward pass needs of one linear layer's forward pass."""

    field: Tensor
    """The outputs of the linear layer below, of which `mean` is the activation."""
    mean: Tensor
    mask: Tensor | None
    inputs: Tensor
    weight: Tensor


class Prior(NamedTuple):
    """A normal prior on the network's weights, and not on its biases."""

    means: list[Tensor]
    strength: float
    """Its precision, over the number of rows that share it."""


def adversarial_distance(values: Tensor, labels: Tensor) -> float:
    """By the margin by which two rows in three are nearer to their own class than to another."""
    distances = torch.cdist(values, values).fill_diagonal_(torch.inf)
    is_own = labels[:, None] == labels
    own, other = (distances.masked_fill(mask, torch.inf).amin(1) for mask in (~is_own, is_own))
    margin = (other - own).where(own.isfinite(), torch.nan).nanquantile(1 / 3).nan_to_num(0, 0, 0)
    apart = other[other.isfinite()].median().nan_to_num(1)
    return float(f"{MARGINS * margin.clamp(LEAST_MARGIN * apart, MOST_MARGIN * apart):.2g}")


@dataclass
class Backpropagation(Gradient):
    """The objective of a network from `unroll`: its head's loss, under dropout.

    `dtype`, if given, is the precision of the matrix products alone. With `adversarial`, each row
    is first moved that far in the direction that raises its loss fastest. Unlabelled rows then
    learn the prediction from before that move. Without it they learn any confident pseudo-label.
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
        return [p for linear in self.linears[self.frozen_layers :] for p in linear.parameters()]

    @cached_property
    def _weights(self) -> list[nn.Parameter]:
        return weights_of(self.network)

    @torch.no_grad()
    def outputs(self, values: Tensor) -> Tensor:
        """The network's outputs, with nothing dropped or rounded."""
        return self._forward(self.expand(values), None, None)[0]

    @torch.no_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        values, targets, weights = self._training_rows(batch, generator)
        outputs, saved = self._forward(values, self.dtype, generator)
        row_weights = (1 if weights is None else weights[..., None]) / batch.size
        grad = self.head.grad(outputs, targets)
        noise = self.head.noise_scale(grad) if self.prior else None  # before `grad` is scaled
        gradients = self._parameter_grads(grad.mul_(row_weights), saved)
        if self.prior and noise is not None:
            decay = self.prior.strength * (noise * row_weights).sum(-2, keepdim=True)
            for weight, mean in zip(self._weights, self.prior.means, strict=True):
                if weight in gradients:
                    gradients[weight] = gradients[weight].addcmul(weight - mean, decay)
        return self.ranks.sum_values(gradients), chains

    def _training_rows(
        self, batch: Batch, generator: Generator
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The inputs to train on, with their soft targets and weights."""
        assert batch.targets is not None
        head, unlabelled, weights = self.head, batch.unlabelled, batch.weights
        values, targets = self.expand(side_by_side(batch.visible)), head.soft_targets(batch.targets)
        if unlabelled is None and not self.adversarial:
            return values, targets, weights
        outputs, saved = self._forward(values, self.dtype, None)
        if unlabelled is not None and self.adversarial:
            targets = head.pseudo_targets(outputs, unlabelled).where(unlabelled[..., None], targets)
        elif unlabelled is not None:
            pseudo_labels, confident = head.pseudo_labels(outputs)
            targets = pseudo_labels.where(unlabelled[..., None], targets)
            weights = (confident | ~unlabelled) * (1.0 if weights is None else weights)
        if self.adversarial:
            grad = self._input_grad(head.adversarial_direction(outputs, targets, generator), saved)
            values = values.add(nn.functional.normalize(grad, dim=-1), alpha=self.adversarial)
        return values, targets, weights

    def _forward(
        self, values: Tensor, dtype: torch.dtype | None, generator: Generator | None
    ) -> tuple[Tensor, Any]:
        """The outputs, and what the backward pass needs. Without a generator nothing is dropped."""
        saved = []
        for number, linear in enumerate(self.linears):
            mean = self.units[number - 1].mean(values) if number else values
            mask = self._dropout_mask(number, mean, generator)
            inputs = rounded(mean if mask is None else mean * mask, dtype)
            saved.append(_Saved(values, mean, mask, inputs, rounded(linear.weight, dtype)))
            values = product(inputs, saved[-1].weight.mT, linear.bias)
        return values, saved

    def _dropout_mask(
        self, number: int, inputs: Tensor, generator: Generator | None
    ) -> Tensor | None:
        rate = self.dropout if number else self.input_dropout
        return dropout_mask(inputs, rate, generator).div_(1 - rate) if rate and generator else None

    def _parameter_grads(self, grad: Tensor, saved: Any) -> Gradients:
        gradients: Gradients = {}
        for number, output_grad in self._backward(grad, saved, self.frozen_layers):
            linear = self.linears[number]
            weight_grad = product(rounded(output_grad, self.dtype).mT, saved[number].inputs)
            grads = weight_grad.to(output_grad.dtype), output_grad.sum(-2)
            gradients.update(zip(linear.parameters(), grads, strict=True))
        return gradients

    def _input_grad(self, grad: Tensor, saved: Any) -> Tensor:
        *_, (_, first_grad) = self._backward(grad, saved, 0)
        return product(rounded(first_grad, self.dtype), saved[0].weight).to(grad.dtype)

    def _backward(
        self, grad: Tensor, saved: list[_Saved], last: int
    ) -> Iterator[tuple[int, Tensor]]:
        """Each layer's number from the top to `last`, and the gradient of its outputs."""
        for number in reversed(range(last, len(saved))):
            yield number, grad
            if number > last:
                field, mean, mask, _, weight = saved[number]
                grad = product(rounded(grad, self.dtype), weight).to(grad.dtype)
                grad = grad if mask is None else grad.mul_(mask)
                grad = self.units[number - 1].field_slope(field, mean, grad)


class AutogradBackpropagation(Backpropagation):
    """The same for a network of any layers, in float32. Dropout acts on each layer's inputs."""

    def __post_init__(self) -> None:
        self.expand = nn.Sequential()

    @property
    def trained(self) -> list[nn.Parameter]:
        return [p for p in self.network[self.frozen_layers :].parameters() if p.requires_grad]

    @torch.enable_grad()
    def _forward(
        self, values: Tensor, dtype: torch.dtype | None, generator: Generator | None
    ) -> tuple[Tensor, Any]:
        # Only the pass without dropout is asked for the gradient of its inputs.
        inputs = values = values.detach().requires_grad_(generator is None)
        for number, layer in enumerate(self.network):
            mask = self._dropout_mask(number, values, generator)
            values = layer(values if mask is None else values * mask)
        return values.detach(), (inputs, values)

    def _parameter_grads(self, grad: Tensor, saved: Any) -> Gradients:
        (_, outputs), trained = saved, self.trained
        grads = torch.autograd.grad(outputs, trained, grad, allow_unused=True)
        return {p: g for p, g in zip(trained, grads, strict=True) if g is not None}

    def _input_grad(self, grad: Tensor, saved: Any) -> Tensor:
        inputs, outputs = saved
        input_grad: Tensor = torch.autograd.grad(outputs, inputs, grad)[0]
        return input_grad
