"""Ising spins."""

import torch
from torch import Generator, Tensor

from rbmlab.core.random import bernoulli
from rbmlab.core.units.base import Units


class Spin(Units):
    """Units that are -1 or +1, with the mean tanh(field)."""

    values = (-1.0, 1.0)

    def log_partition(self, field: Tensor) -> Tensor:
        return self.log_partitions(field).sum(-1)

    def log_partitions(self, field: Tensor) -> Tensor:
        return torch.logaddexp(field, -field)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.from_data(bernoulli(torch.sigmoid(2 * field), generator))

    def mean(self, field: Tensor) -> Tensor:
        return field.tanh()

    def field_slope(self, field: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
        return (1 - mean.square()) * slope

    def field_for(self, mean: Tensor) -> Tensor:
        return self.to_data(mean).logit(eps=1e-7) / 2

    def from_data(self, data: Tensor) -> Tensor:
        return 2 * data - 1

    def to_data(self, values: Tensor) -> Tensor:
        return (values + 1) / 2
