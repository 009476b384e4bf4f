"""A piecewise-linear encoding of numbers (Gorishniy et al. 2022), as further inputs."""

import math
from typing import Self

import torch
from torch import Tensor, nn

MOST_PIECES = 1000
SURVEYED_ROWS = 50_000
MARGIN = 0.25
"""How far a number may lie beyond its training range, in widths of that range."""
LEAST_GAIN = 2.0
"""In chi-squared, what pieces must explain beyond the 2 that each of them costs."""
GAIN = 0.6
"""A ramp's height. Beside a standardised column, it makes a bend cost more than a slope."""


class Pieces(nn.Module):
    """The inputs, held near their training range, and then a ramp for each piece of a column.

    A ramp rises between two of the column's quantiles and is flat elsewhere, so the layer
    above can give the column a response of any shape. Each ramp is given less its best
    straight line, which leaves the trend to the column itself, and so goes on beyond its range.
    """

    ends: Tensor
    columns: Tensor
    ramps: Tensor

    def __init__(self, ends: Tensor, columns: Tensor, ramps: Tensor) -> None:
        """`ends` is [2, inputs], and `ramps` has their starts, widths, and lines: [4, ramps]."""
        super().__init__()
        self.register_buffer("ends", ends)
        self.register_buffer("columns", columns)
        self.register_buffer("ramps", ramps)

    @classmethod
    def fit(cls, values: Tensor, targets: Tensor, most: int) -> Self | None:
        """For each column of over two values, as many as the targets show a use for, up to `most`.

        There are fewer for few rows or many columns. `targets` is [rows, outputs], with any NaNs.
        """
        uniques = enumerate(column.unique() for column in values.mT)
        distinct = {index: unique for index, unique in uniques if len(unique) > 2}
        most = min(most, math.isqrt(len(values)), MOST_PIECES // max(1, len(distinct)))
        if not distinct or most < 2:
            return None
        residuals, ramps = _linear_residuals(values, targets), {}
        for index, unique in distinct.items():
            column = values[:, index].contiguous()
            if count := _useful_pieces(column, unique, residuals, most):
                ramps[index] = _ramps(column, _knots(unique, count))
        if not ramps:
            return None
        columns = torch.cat([torch.full(ramps[index].shape[1:], index) for index in ramps])
        low, high = values.aminmax(dim=0)
        ends = torch.stack([low.lerp(high, -MARGIN), low.lerp(high, 1 + MARGIN)])
        return cls(ends, columns, torch.cat([*ramps.values()], 1))

    def forward(self, values: Tensor) -> Tensor:
        starts, widths, slopes, heights = self.ramps
        values = values.clamp(*self.ends)
        offsets = values.index_select(-1, self.columns) - starts
        ramps = (offsets / widths).clamp(0, 1) - heights.addcmul(slopes, offsets)
        return torch.cat([values, GAIN * ramps], -1)


def _linear_residuals(values: Tensor, targets: Tensor) -> Tensor:
    """What a ridge regression on the columns leaves of the targets."""
    inputs = (values - values.mean(0))[:, :MOST_PIECES]
    outputs = (targets - targets.nanmean(0)).nan_to_num()
    gram = (inputs.mT @ inputs).double()
    gram += (1 + 1e-4 * gram.diagonal()).diag()
    slopes = torch.linalg.solve(gram, (inputs.mT @ outputs).double()).float()
    return (outputs - inputs @ slopes) * targets.isfinite()


def _useful_pieces(column: Tensor, distinct: Tensor, residuals: Tensor, most: int) -> int:
    """The number whose intervals explain the residuals best by Akaike's criterion, or 0."""
    gains = {0: LEAST_GAIN}
    moments = torch.cat([residuals, residuals.square()], 1)
    for count in (math.ceil(most / 2**n) for n in range(most.bit_length() - 1)):
        intervals = torch.bucketize(column, _knots(distinct, count)[1:-1])
        sums, squares = (
            moments.new_zeros(count, moments.shape[1]).index_add_(0, intervals, moments).chunk(2, 1)
        )
        gains[count] = float((sums.square() / squares - 2).nansum())
    return max(gains, key=gains.__getitem__)


def _knots(distinct: Tensor, count: int) -> Tensor:
    """Quantiles of the distinct values, and not of the rows, most of which may lie at one value."""
    return distinct[torch.linspace(0, len(distinct) - 1, count + 1).round().long().unique()]


def _ramps(column: Tensor, knots: Tensor) -> Tensor:
    """The starts and widths of a column's ramps, and the slopes and heights of their lines."""
    starts, widths, centred = knots[:-1], knots.diff(), column - column.mean()
    ramps = ((column[:, None] - starts) / widths).clamp_(0, 1)
    slopes = centred @ ramps / centred.square().sum()
    return torch.stack([starts, widths, slopes, ramps.mean(0) - slopes * (column.mean() - starts)])
