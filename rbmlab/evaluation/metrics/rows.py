"""Metrics that are means over rows."""

import math

import torch
from torch import Tensor

from rbmlab.evaluation.metrics.base import Metric, weights_for

DEAD_BELOW = 0.001


class RowMean(Metric):
    """The mean over rows of values shaped [rows, *shape], added up in float64."""

    total: Tensor
    rows: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.add_sum("total", *shape)
        self.add_sum("rows")

    def update(self, values: Tensor, weights: Tensor | None = None) -> None:
        weights = weights_for(values.shape[:1], weights, values)
        self.total += torch.tensordot(weights, values.double(), 1)
        self.rows += weights.sum()

    def compute(self) -> Tensor:
        return self.total / self.rows


def hoyer(activity: Tensor) -> Tensor:
    """(sqrt(n) - |x|_1 / |x|_2) / (sqrt(n) - 1) for each row: 0 if flat, 1 if one unit is on."""
    root = math.sqrt(activity.shape[-1])
    # Dividing by the largest keeps the squares of tiny activities from rounding to zero.
    x = activity.abs() / activity.abs().amax(-1, keepdim=True)
    return ((root - x.sum(-1) / x.square().sum(-1).sqrt()) / (root - 1)).nan_to_num(0.0, 0.0, 0.0)


class Activity(Metric):
    """Hoyer's sparseness of a hidden layer, with the figures needed to trust it.

    A layer whose units are all off is sparse too, hence `mean_activity` and `dead_units`.
    `saturated_units` are always on, and `spread` is the units' mean deviation between rows.
    For these three, a filter at several `positions` counts as one unit.
    """

    sums: Tensor
    sparseness: Tensor
    rows: Tensor

    def __init__(
        self, units: int, bounds: tuple[float, float] = (0.0, 1.0), positions: int = 1
    ) -> None:
        super().__init__()
        self.bounds, self.positions = bounds, positions
        self.add_sum("sums", 2, units)
        self.add_sum("sparseness")
        self.add_sum("rows")

    def update(self, activity: Tensor, weights: Tensor | None = None) -> None:
        precise, weights = activity.double(), weights_for(activity.shape[:1], weights, activity)
        self.sums += torch.stack([weights @ precise, weights @ precise.square()])
        self.sparseness += weights @ hoyer(activity).double()
        self.rows += weights.sum()

    def compute(self) -> dict[str, Tensor]:
        mean, square = self.sums.view(2, self.positions, -1).mean(1) / self.rows
        low, high = self.bounds
        return {
            "sparseness": self.sparseness / self.rows,
            "mean_activity": mean.mean(),
            "dead_units": (mean < low + DEAD_BELOW).double().mean(),
            "saturated_units": (mean > high - DEAD_BELOW).double().mean(),
            "spread": (square - mean.square()).clamp(min=0).sqrt().mean(),
        }
