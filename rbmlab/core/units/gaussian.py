"""Real-valued units."""

import math

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.random import normal
from rbmlab.core.units.base import Units
from rbmlab.errors import require, require_positive


class Gaussian(Units):
    """Real units, normal with mean `variance * field`.

    Args:
        variance: The variance of each unit, or its first value if it is learned.
        learn_variance: Learn one variance for each unit.
        min_variance: The floor of a learned variance, which a constant column would drive to 0.
    """

    scaling = "standard"
    log_excess: Tensor

    def __init__(
        self, variance: float = 1.0, learn_variance: bool = False, min_variance: float = 0.01
    ) -> None:
        super().__init__()
        require_positive(variance=variance, min_variance=min_variance)
        self.floor = min_variance if learn_variance else 0.0
        require(variance > self.floor, f"variance must be above min_variance ({min_variance}).")
        self.first_variance = variance
        self.learn_variance = learn_variance

    def setup(self, size: int) -> None:
        log_excess = torch.full((size,), math.log(self.first_variance - self.floor))
        if self.learn_variance:
            self.log_excess = nn.Parameter(log_excess)
        else:
            self.register_buffer("log_excess", log_excess)

    @property
    def variance(self) -> Tensor:
        return self.floor + self.log_excess.exp()

    def log_partition(self, field: Tensor) -> Tensor:
        return self.log_partitions(field).sum(-1)

    def log_partitions(self, field: Tensor) -> Tensor:
        variance = self.variance
        return (variance * field.square() + (2 * math.pi * variance).log()) / 2

    def log_base(self, values: Tensor) -> Tensor:
        return -(values.square() / self.variance).sum(-1) / 2

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.mean(field) + self.variance.sqrt() * normal(field, generator)

    def mean(self, field: Tensor) -> Tensor:
        return self.variance * field

    def field_for(self, mean: Tensor) -> Tensor:
        return mean / self.variance

    def bounds(self, size: int) -> tuple[float, float]:
        return -math.inf, math.inf
