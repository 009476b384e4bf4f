"""Penalties on q, each hidden unit's activity averaged over the batch."""

import torch
from torch import Tensor

from rbmlab.core.penalties.base import Penalty
from rbmlab.errors import require, require_fraction, require_positive


class Targeted(Penalty):
    """A penalty that pulls q towards a target.

    Args:
        strength: The weight of the penalty (λ).
        target: The mean activity wanted of each unit (p).
    """

    def __init__(self, strength: float = 1.0, target: float = 0.05) -> None:
        super().__init__(strength)
        require(0 < target < 1, f"target must lie between 0 and 1, not {target}.")
        self.target = target


class Laplace(Targeted):
    """Minus the Laplace density of q: -exp(-|q - target| / scale) / (2 scale).

    Args:
        strength: The weight of the penalty (λ).
        target: The mean activity wanted of each unit (p).
        scale: How far from the target the pull reaches (u).
    """

    def __init__(self, strength: float = 0.05, target: float = 0.05, scale: float = 0.5) -> None:
        super().__init__(strength, target)
        require_positive(scale=scale)
        self.scale = scale

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        distance = (mean_activity - self.target).abs()
        return -(torch.exp(-distance / self.scale) / (2 * self.scale)).sum(-1)

    def mean_slope(self, mean_activity: Tensor) -> Tensor:
        excess = mean_activity - self.target
        return excess.abs().div_(-self.scale).exp_().mul_(excess.sign()).div_(2 * self.scale**2)


class Quadratic(Targeted):
    """The squared distance of q from the target: (q - target)^2."""

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        return (mean_activity - self.target).square().sum(-1)

    def mean_slope(self, mean_activity: Tensor) -> Tensor:
        return 2 * (mean_activity - self.target)


class L1Activity(Penalty):
    """The activity itself, q, which is its L1 norm for units that are never negative.

    Args:
        strength: The weight of the penalty (λ).
    """

    needs_probabilities = True

    def __init__(self, strength: float = 0.05) -> None:
        super().__init__(strength)

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        return mean_activity.sum(-1)

    def mean_slope(self, mean_activity: Tensor) -> Tensor:
        return torch.ones_like(mean_activity)


class CrossEntropy(Targeted):
    """The cross-entropy of q with the target: -target log q - (1 - target) log(1 - q).

    Args:
        strength: The weight of the penalty (λ).
        target: The mean activity wanted of each unit (p).
        decay: Above 0, the cost is read at a running average of q with this decay.
    """

    needs_probabilities = True
    average: Tensor
    MARGIN = 1e-6

    def __init__(self, strength: float = 0.1, target: float = 0.05, decay: float = 0.0) -> None:
        super().__init__(strength, target)
        require_fraction(decay=decay)
        self.decay = decay

    def setup(self, size: int) -> None:
        self.register_buffer("average", torch.full((size,), self.target))

    def observe(self, mean_activity: Tensor) -> None:
        if self.decay:
            self.average.lerp_(mean_activity, 1 - self.decay)

    def _estimate(self, mean_activity: Tensor) -> Tensor:
        return (self.average if self.decay else mean_activity).clamp(self.MARGIN, 1 - self.MARGIN)

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        # The estimate's value with the batch's full gradient, so that decay does not weaken it.
        q = self._estimate(mean_activity).detach() + (mean_activity - mean_activity.detach())
        return -(self.target * q.log() + (1 - self.target) * torch.log1p(-q)).sum(-1)

    def mean_slope(self, mean_activity: Tensor) -> Tensor:
        q = self._estimate(mean_activity)
        return (q - self.target) / (q * (1 - q))
