"""The interface of a unit type."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.component import Component
from rbmlab.errors import require


class Units(Component, nn.Module, ABC):
    """An exponential family: p(x | field) = exp(field . x + log_base(x) - log_partition(field)).

    Fields and values are shaped [..., size]. Only `log_partition` and `sample` are required.
    Parameters that `setup` creates are learned.
    """

    registry_group = "units"

    values: tuple[float, ...] | None = None
    """The values that one unit can take, if they are few. They give exact likelihoods."""

    scaling: ClassVar[Literal["fraction", "standard", "none"]] = "fraction"
    """How a table's column reaches `from_data`: as a `fraction` in 0..1, which is the default,
    `standard` for standardised, or `none` for as it is."""

    def setup(self, size: int) -> None:
        """Create any parameters for `size` units. Use them in `log_base` or `log_partition`."""

    @abstractmethod
    def log_partition(self, field: Tensor) -> Tensor:
        """The log of the normaliser, summed over the units: [..., size] -> [...].

        It must be finite for fields of ±200.
        """

    @abstractmethod
    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        """One draw, shaped like `field`."""

    def mean(self, field: Tensor) -> Tensor:
        """E[x | field]. Autograd finds it from `log_partition`, so override it for speed alone."""
        mean: Tensor = torch.func.grad(lambda f: self.log_partition(f).sum())(field)
        return mean

    def log_partitions(self, field: Tensor) -> Tensor:
        """Each unit's share of `log_partition`, shaped like `field`. A group's units share alike.

        The default tries each unit's field alone, which suits independent units of one kind.
        """
        size, at_zero = field.shape[-1], self.log_partition(torch.zeros_like(field))
        alone = [self.log_partition(field * one_hot) for one_hot in torch.eye(size).to(field)]
        return torch.stack(alone, -1) - at_zero.unsqueeze(-1) * (1 - 1 / size)

    def log_base(self, values: Tensor) -> Tensor:
        """The log of the base measure, summed over the units: [...]. By default it is 0."""
        return values.new_zeros(values.shape[:-1])

    def field_slope(self, field: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
        """The chain rule: turn a `slope` with respect to the mean into one for the field."""
        result: Tensor = torch.func.grad(lambda f: (self.mean(f) * slope).sum())(field)
        return result

    def field_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`. The default bisects, which suits independent units."""
        field = torch.zeros_like(mean)
        for step in range(6, -20, -1):
            field = field + 2.0**step * torch.sign(mean - self.mean(field))
        return field

    def draws(self, values: Tensor) -> Tensor | None:
        """For units whose rows are sums of draws, the number of draws in each: [..., 1].

        `log_partition`, `mean` and `sample` then describe one draw.
        """
        return None

    def sample_sum(self, field: Tensor, draws: Tensor, generator: Generator) -> Tensor:
        """The sum of `draws` draws. Required of units that define `draws`."""
        raise NotImplementedError(f"{type(self).__name__} defines draws but not sample_sum.")

    def states(self, size: int) -> list[Tensor] | None:
        """For each independent group of units, in order, its states as rows; None if endless."""
        return None if self.values is None else [torch.tensor(self.values).float()[:, None]] * size

    def bounds(self, size: int) -> tuple[float, float]:
        """The lowest and highest value of a unit: by default, the limits of its mean."""
        if self.values is not None:
            return min(self.values), max(self.values)
        device = [*self.parameters(), *self.buffers(), torch.empty(0)][0].device
        limits = []
        for sign in (-1, 1):
            fields = (torch.full((size,), sign * f, device=device) for f in (1e4, 1e6))
            near, far = (self.mean(field)[0].item() for field in fields)
            limits.append(round(far, 3) if abs(far - near) < 1e-3 else sign * math.inf)
        return limits[0], limits[1]

    def is_bounded(self, size: int) -> bool:
        return all(map(math.isfinite, self.bounds(size)))

    def can_face(self, visible: "Units") -> bool:
        """Whether these may be the hidden units of `visible` ones, when neither has bounds.

        Both need normal tails. By default they may not.
        """
        return False

    def in_gauge(self, weight: Tensor) -> Tensor:
        """[size, hidden] weights, less any part that adds the same to every row's hidden field."""
        return weight

    def check(self, values: Tensor) -> None:
        """Raise `ValueError` if these units cannot take `values`; by default, by the bounds."""
        low, high = self.bounds(values.shape[-1])
        least, most = values.min().item(), values.max().item()
        require(
            low - 1e-6 <= least and most <= high + 1e-6,
            f"{type(self).__name__} units take values from {low:g} to {high:g}, but the data runs "
            f"from {least:g} to {most:g}. Scale the data or choose other units.",
        )

    def from_data(self, data: Tensor) -> Tensor:
        """Map preprocessed data to the units' values, such as 0..1 to -1..1."""
        return data

    def to_data(self, values: Tensor) -> Tensor:
        """The inverse of `from_data`."""
        return values
