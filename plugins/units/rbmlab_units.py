"""More visible unit types for rbmlab."""

import math

import torch
from torch import Generator, Tensor

from rbmlab import Units, bernoulli


class Spin(Units):
    """Units that take the values -1 and +1, for data in 0..1."""

    values = (-1.0, 1.0)

    def log_partition(self, field: Tensor) -> Tensor:
        return torch.logaddexp(field, -field).sum(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return 2 * bernoulli(torch.sigmoid(2 * field), generator) - 1

    def from_data(self, data: Tensor) -> Tensor:
        return 2 * data - 1

    def to_data(self, values: Tensor) -> Tensor:
        return (values + 1) / 2


class Poisson(Units):
    """Counts, each with the rate exp(field).

    Args:
        scale: The data is multiplied by this and rounded, such as 16 for pixels in 0..1.
    """

    scaling = "none"
    LARGEST_FIELD = 12.0  # above it the rate stays level, at about 160,000, and so stays finite

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        if not scale > 0:
            raise ValueError(f"scale must be above 0, not {scale}.")
        self.scale = scale

    def mean(self, field: Tensor) -> Tensor:
        return field.clamp(max=self.LARGEST_FIELD).exp()

    def log_partition(self, field: Tensor) -> Tensor:
        return (self.mean(field) * (1 + torch.relu(field - self.LARGEST_FIELD))).sum(-1)

    def log_base(self, values: Tensor) -> Tensor:
        return -torch.lgamma(values + 1).sum(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return torch.poisson(self.mean(field).nan_to_num(), generator)

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, math.inf

    def from_data(self, data: Tensor) -> Tensor:
        return (data * self.scale).round()

    def to_data(self, values: Tensor) -> Tensor:
        return values / self.scale
