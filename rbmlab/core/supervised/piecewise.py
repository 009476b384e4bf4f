"""A piecewise-linear encoding of numbers (Gorishniy et al. 2022), as further inputs."""

import math
from typing import Self

import torch
from torch import Tensor, nn

MOST_PIECES, MOST_AUTO_PIECES = 1000, 128
"""In a table, and in one column if the targets decide."""
SURVEYED_ROWS = 50_000
MARGIN = 0.25
"""How far a number may lie beyond its training range, in widths of that range."""
LEAST_GAIN = 2.0
"""In chi-squared, what pieces must explain beyond the 2 that each of them costs."""
TREND_PIECES, STRONG_TREND = 8, 0.05
"""The pieces of a column whose line explains that share of a target's variance."""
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
    def fit(
        cls, values: Tensor, most: int, targets: Tensor | None = None, *, trends: bool = False
    ) -> Self | None:
        """Up to `most` for each column of over two values: fewer for few rows or many columns.

        With `targets`, [rows, outputs], a column gets only as many as they show a use for. With
        `trends`, a strong straight line is such a use, since sigmoids alone would bend its ends.
        """
        uniques = enumerate(column.unique() for column in values.mT)
        distinct = {index: unique for index, unique in uniques if len(unique) > 2}
        most = min(most, math.isqrt(len(values)), MOST_PIECES // max(1, len(distinct)))
        if not distinct or most < 2:
            return None
        counts = dict.fromkeys(distinct, most)
        if targets is not None:
            residuals, shares = _linear_fit(values, targets)
            for index, unique in distinct.items():
                fewest = TREND_PIECES if trends and shares[index] > STRONG_TREND else 0
                useful = _useful_pieces(values[:, index].contiguous(), unique, residuals, most)
                counts[index] = min(most, max(fewest, useful))
        ramps = {i: _ramps(values[:, i], _knots(distinct[i], n)) for i, n in counts.items() if n}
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


def _linear_fit(values: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A ridge regression's residuals, and each column's share of a target's variance."""
    inputs, outputs = values - values.mean(0), (targets - targets.nanmean(0)).nan_to_num()
    squares = inputs.square().sum(0)
    used = squares.topk(min(MOST_PIECES, len(squares))).indices
    inputs, slopes = inputs[:, used], values.new_zeros(len(squares), outputs.shape[1])
    gram = (inputs.mT @ inputs + (1 + 1e-4 * squares[used]).diag()).double()
    slopes[used] = torch.linalg.solve(gram, (inputs.mT @ outputs).double()).to(slopes)
    shares = slopes.square() * squares[:, None] / outputs.square().sum(0).clamp(min=1e-30)
    return outputs.addmm(inputs, -slopes[used]) * targets.isfinite(), shares.amax(1)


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
