"""What the metrics share."""

import torch
import torchmetrics
from torch import Tensor

from rbmlab.core.ranks import Ranks


class Metric(torchmetrics.Metric):
    """Adds up over the ranks of rbmlab's run, and never over another group of processes."""

    full_state_update = False

    def __init__(self) -> None:
        super().__init__(distributed_available_fn=_has_ranks)

    def add_sum(self, name: str, *shape: int) -> None:
        self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")


def _has_ranks() -> bool:
    return Ranks.current().size > 1


def weights_for(shape: torch.Size, weights: Tensor | None, beside: Tensor) -> Tensor:
    """The rows' weights in float64, or ones."""
    return beside.new_ones(shape, dtype=torch.float64) if weights is None else weights.double()
