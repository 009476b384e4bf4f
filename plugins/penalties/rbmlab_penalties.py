"""More penalties for rbmlab."""

import math

import torch
from torch import Tensor

from rbmlab import Penalty


class Normal(Penalty):
    """Minus the normal density of each unit's mean activity (Keyvanrad and Homayounpour 2017).

    Args:
        strength: The weight of the penalty.
        target: The mean activity wanted of each unit.
        scale: The standard deviation of the density.
    """

    def __init__(self, strength: float = 0.1, target: float = 0.05, scale: float = 0.5) -> None:
        super().__init__(strength)
        if not 0 < target < 1:
            raise ValueError(f"target must lie between 0 and 1, not {target}.")
        if not scale > 0:
            raise ValueError(f"scale must be above 0, not {scale}.")
        self.target, self.scale = target, scale

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        score = (mean_activity - self.target) / self.scale
        return -torch.exp(-score.square() / 2).sum(-1) / (self.scale * math.sqrt(2 * math.pi))


class GroupLasso(Penalty):
    """The Euclidean norm of each group's activity in a row, so that few groups are on at once.

    Args:
        strength: The weight of the penalty.
        group_size: The number of neighbouring hidden units in a group.
    """

    def __init__(self, strength: float = 0.05, group_size: int = 4) -> None:
        super().__init__(strength)
        self.group_size = group_size

    def setup(self, size: int) -> None:
        if self.group_size < 1 or size % self.group_size:
            raise ValueError(f"Groups of {self.group_size} do not divide {size} hidden units.")

    def row_cost(self, activity: Tensor) -> Tensor:
        groups = activity.unflatten(-1, (-1, self.group_size))
        return torch.linalg.vector_norm(groups, dim=-1).sum(-1)
