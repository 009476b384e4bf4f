"""One-hot units."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.core.draws import choice
from rbmlab.core.units.base import Units
from rbmlab.errors import require


class Categorical(Units):
    """Groups of units in which exactly one is on, by a softmax over the group's field.

    Args:
        sizes: The size of each group, or one size for all. By default the block is one group.
    """

    slots: Tensor
    starts: Tensor

    def __init__(self, sizes: int | list[int] | None = None) -> None:
        super().__init__()
        self.given_sizes = sizes

    def setup(self, size: int) -> None:
        sizes = size if self.given_sizes is None else self.given_sizes
        self.sizes = [sizes] * (size // max(sizes, 1)) if isinstance(sizes, int) else list(sizes)
        require(
            sum(self.sizes) == size and min(self.sizes) > 0,
            f"Categorical groups of sizes {sizes} do not fill a block of {size} units.",
        )
        widths = torch.tensor(self.sizes)
        used = torch.arange(max(self.sizes)) < widths[:, None]
        self.register_buffer("slots", used.flatten().nonzero()[:, 0], persistent=False)
        self.register_buffer("starts", widths.cumsum(0) - widths, persistent=False)

    def _grouped(self, values: Tensor, padding: float = -math.inf) -> Tensor:
        """[..., size] -> [..., groups, the widest group]"""
        shape = len(self.sizes), max(self.sizes)
        padded = values.new_full((*values.shape[:-1], math.prod(shape)), padding)
        return padded.index_copy(-1, self.slots, values).view(*values.shape[:-1], *shape)

    def log_partition(self, field: Tensor) -> Tensor:
        return self._grouped(field).logsumexp(-1).sum(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        drawn = choice(self._grouped(field).softmax(-1), generator)
        return torch.zeros_like(field).scatter_(-1, self.starts + drawn, 1.0)

    def mean(self, field: Tensor) -> Tensor:
        return self._grouped(field).softmax(-1).flatten(-2).index_select(-1, self.slots)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-7).log()

    def states(self, size: int) -> list[Tensor]:
        return [torch.eye(width) for width in self.sizes]

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, 1.0

    def check(self, values: Tensor) -> None:
        super().check(values)
        require(
            (self._grouped(values, 0.0).sum(-1) - 1).abs().max() < 1e-3,
            "Categorical units need one-hot data, but some groups do not add up to 1.",
        )
