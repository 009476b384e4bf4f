"""Binary units."""

import torch
from torch import Generator, Tensor

from rbmlab.core.random import bernoulli
from rbmlab.core.units.base import Units


class Bernoulli(Units):
    """Units that are 0 or 1, with p(1) = sigmoid(field)."""

    values = (0.0, 1.0)

    def log_partition(self, field: Tensor) -> Tensor:
        return torch.nn.functional.softplus(field, threshold=40).sum(-1)

    def log_partitions(self, field: Tensor) -> Tensor:
        return torch.nn.functional.softplus(field, threshold=40)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return bernoulli(field.sigmoid(), generator)

    def mean(self, field: Tensor) -> Tensor:
        return field.sigmoid()

    def field_slope(self, field: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
        return mean.addcmul(mean, mean, value=-1).mul_(slope)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.logit(eps=1e-7)
