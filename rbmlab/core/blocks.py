"""A block of visible units, with its share of the weights."""

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.products import product
from rbmlab.core.units import Units

Beta = Tensor | float | None
"""An inverse temperature: 0 is the base rates alone; 1, or None, is the model."""


def add_zeros(module: nn.Module, name: str, *shape: int) -> None:
    """Give a module that parameter, unless its class computes it from others."""
    if not hasattr(type(module), name):
        module.register_parameter(name, nn.Parameter(torch.zeros(shape)))


class Block(nn.Module):
    """Visible units of one type, with their weights W and biases a.

    A subclass may define `weight` as a property, computed from parameters of its own.

    Args:
        units: Their type, a `Units`. It is also an attribute, as is `size`.
        size: Their number.
        hidden_size: The number of hidden units.
        gain: A factor on the weights.
    """

    weight: nn.Parameter
    base_field: Tensor
    """The field that gives the training rows' base rates, from which annealing starts."""

    def __init__(self, units: Units, size: int, hidden_size: int, gain: float = 1.0) -> None:
        super().__init__()
        units.setup(size)
        self.units, self.size, self.gain = units, size, gain
        self.has_draws = units.draws(torch.zeros(1, size)) is not None
        add_zeros(self, "weight", size, hidden_size)
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("base_field", torch.zeros(size))
        self.rounded_weight: Tensor | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is known to be a matrix of free weights."""
        return type(self) is Block

    @property
    def patch_shape(self) -> list[int] | None:
        """The part of an image that a column of W covers, if that is not all of it."""
        return None

    def _times_weight(self, values: Tensor, bias: Tensor | None, down: bool) -> Tensor:
        weight = self.rounded_weight
        if weight is None:
            weight = self.weight
        else:
            values = values.to(weight.dtype)
        return self._product(values if self.gain == 1 else self.gain * values, weight, bias, down)

    def _product(self, values: Tensor, weight: Tensor, bias: Tensor | None, down: bool) -> Tensor:
        return product(values, weight.mT if down else weight, bias)

    def up(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """This block's share of the hidden field, with `bias` added."""
        return self._times_weight(values, bias, down=False)

    def field(self, hidden: Tensor, beta: Beta = None) -> Tensor:
        """a + W h, or a0 + β (a - a0 + W h)."""
        field = self._times_weight(hidden, self.bias, down=True)
        return field if beta is None else self.base_field + beta * (field - self.base_field)

    def sample(self, field: Tensor, draws: Tensor | None, generator: Generator) -> Tensor:
        if self.has_draws and draws is not None:
            return self.units.sample_sum(field, draws, generator)
        return self.units.sample(field, generator)

    def mean(self, field: Tensor, draws: Tensor | None) -> Tensor:
        mean = self.units.mean(field)
        return draws * mean if self.has_draws and draws is not None else mean

    def log_partition(self, field: Tensor, draws: Tensor | None) -> Tensor:
        per_draw = self.units.log_partition(field)
        return draws[..., 0] * per_draw if self.has_draws and draws is not None else per_draw
