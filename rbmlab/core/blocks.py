"""A block of visible units, with its share of the weights."""

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.products import product
from rbmlab.core.units import Units

Beta = Tensor | float | None
"""An inverse temperature: 0 is the base rates alone; 1, or None, is the model."""


class Block(nn.Module):
    """Visible units of one type, with their weights W and biases a."""

    base_field: Tensor
    """The field that gives the training rows' base rates, from which annealing starts."""

    def __init__(self, units: Units, size: int, hidden_size: int, gain: float = 1.0) -> None:
        super().__init__()
        units.setup(size)
        self.units, self.size, self.gain = units, size, gain
        self.has_draws = units.draws(torch.zeros(1, size)) is not None
        self.weight = nn.Parameter(torch.zeros(size, hidden_size))
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("base_field", torch.zeros(size))
        self.rounded_weight: Tensor | None = None

    def _times_weight(self, values: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        weight = self.rounded_weight
        if weight is None:
            weight = self.weight
        else:
            values = values.to(weight.dtype)
        values = values if self.gain == 1 else self.gain * values
        return product(values, weight.mT if transposed else weight, bias)

    def up(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """This block's share of the hidden field, with `bias` added."""
        return self._times_weight(values, bias, transposed=False)

    def field(self, hidden: Tensor, beta: Beta = None) -> Tensor:
        """a + W h, or a0 + β (a - a0 + W h)."""
        field = self._times_weight(hidden, self.bias, transposed=True)
        return field if beta is None else self.base_field + beta * (field - self.base_field)

    def sample(self, field: Tensor, draws: Tensor | None, generator: Generator) -> Tensor:
        if self.has_draws and draws is not None:
            return self.units.sample_sum(field, draws, generator)
        return self.units.sample(field, generator)

    def mean(self, field: Tensor, draws: Tensor | None) -> Tensor:
        mean = self.units.mean(field)
        return draws * mean if self.has_draws and draws is not None else mean

    def log_partition(self, field: Tensor, draws: Tensor | None) -> Tensor:
        one = self.units.log_partition(field)
        return draws[..., 0] * one if self.has_draws and draws is not None else one
