"""The hidden units of a convolutional RBM."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from rbmlab.core.random import uniform
from rbmlab.core.units.base import Units


class Pooled(Units):
    """Probabilistic max-pooling: pools of binary units, in each of which at most one is on.

    p(unit i) = exp(field_i) / (1 + sum_j exp(field_j)). The units are ordered as [members, pools].
    """

    def __init__(self, members: int) -> None:
        super().__init__()
        self.members = members

    def _scores(self, field: Tensor) -> Tensor:
        """Each pool's choices, of which the first is to be off: [..., 1 + members, pools]."""
        return pad(field.unflatten(-1, (self.members, -1)), (0, 0, 1, 0))

    def log_partition(self, field: Tensor) -> Tensor:
        return -self._scores(field).log_softmax(-2)[..., 0, :].sum(-1)

    def mean(self, field: Tensor) -> Tensor:
        return self._scores(field).softmax(-2)[..., 1:, :].flatten(-2)

    def pooled(self, field: Tensor) -> Tensor:
        """The probability that each pool has a unit on: [..., pools]."""
        return 1 - self._scores(field).softmax(-2)[..., 0, :]

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        off, *probabilities = self._scores(field).softmax(-2).unbind(-2)
        remaining, drawn = uniform(off, generator), []
        for probability in probabilities:
            drawn.append((remaining >= 0) & (remaining < probability))
            remaining = remaining - probability
        return torch.cat(drawn, -1).to(field.dtype)

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, 1.0
