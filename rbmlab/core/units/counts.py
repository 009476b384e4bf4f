"""Word counts: the replicated softmax."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.core.random import multinomial
from rbmlab.core.units.base import Units
from rbmlab.errors import require


class Counts(Units):
    """Word counts (the replicated softmax): a row is D draws from softmax(field)."""

    scaling = "none"

    def log_partition(self, field: Tensor) -> Tensor:
        return field.logsumexp(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return self.sample_sum(field, field.new_ones(1), generator)

    def sample_sum(self, field: Tensor, draws: Tensor, generator: Generator) -> Tensor:
        return multinomial(field.softmax(-1), draws, generator)

    def mean(self, field: Tensor) -> Tensor:
        return field.softmax(-1)

    def draws(self, values: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-12).log()

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, math.inf

    def check(self, values: Tensor) -> None:
        require(values.min() >= 0, f"Counts cannot be negative, but one is {values.min():g}.")
        fractional = values[values != torch.round(values)].tolist()
        require(
            not fractional,
            f"Counts must be whole numbers, but one is {max(fractional, default=0):g}. "
            "Give raw counts, not tf-idf or scaled values.",
        )
