"""A piecewise-linear encoding of numbers (Gorishniy et al. 2022), as further inputs."""

import math
from typing import Self

import torch
from torch import Tensor, nn

MOST_PIECES = 1000
SURVEYED_ROWS = 50_000
MARGIN = 0.25
"""How far a number may lie beyond its training range, in widths of that range."""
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
    def fit(cls, values: Tensor, most: int) -> Self | None:
        """Up to `most` for each column of over two values: fewer for few rows or many columns."""
        uniques = enumerate(column.unique() for column in values.mT)
        distinct = {index: unique for index, unique in uniques if len(unique) > 2}
        count = min(most, math.isqrt(len(values)), MOST_PIECES // max(1, len(distinct)))
        if not distinct or count < 2:
            return None
        ramps = {index: _ramps(values[:, index], distinct[index], count) for index in distinct}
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


def _ramps(column: Tensor, distinct: Tensor, count: int) -> Tensor:
    """The starts and widths of a column's ramps, and the slopes and heights of their lines."""
    # Quantiles of the distinct values, and not of the rows, most of which may lie at one value.
    knots = distinct[torch.linspace(0, len(distinct) - 1, count + 1).round().long().unique()]
    starts, widths, centred = knots[:-1], knots.diff(), column - column.mean()
    ramps = ((column[:, None] - starts) / widths).clamp_(0, 1)
    slopes = centred @ ramps / centred.square().sum()
    return torch.stack([starts, widths, slopes, ramps.mean(0) - slopes * (column.mean() - starts)])
