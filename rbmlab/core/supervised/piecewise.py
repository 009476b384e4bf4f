"""A piecewise-linear encoding of numbers (Gorishniy et al. 2022), as further inputs."""

import math
from typing import Self

import torch
from torch import Tensor, nn

MOST_IN_ALL = 1000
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
        for name, own in {"ends": ends, "columns": columns, "ramps": ramps}.items():
            self.register_buffer(name, own)

    @classmethod
    def fit(cls, values: Tensor, most: int) -> Self | None:
        """Up to `most` for each column of over two values: fewer for few rows or many columns."""
        distinct = {at: found for at, own in enumerate(values.mT) if len(found := own.unique()) > 2}
        count = min(most, math.isqrt(len(values)), MOST_IN_ALL // max(1, len(distinct)))
        if not distinct or count < 2:
            return None
        ramps = {at: _ramps(values[:, at], _knots(found, count)) for at, found in distinct.items()}
        columns = torch.cat([torch.full(own.shape[1:], at) for at, own in ramps.items()])
        low, high = values.aminmax(dim=0)
        ends = torch.stack([low.lerp(high, -MARGIN), low.lerp(high, 1 + MARGIN)])
        return cls(ends, columns, torch.cat([*ramps.values()], 1))

    def forward(self, values: Tensor) -> Tensor:
        (starts, widths, slopes, heights), values = self.ramps, values.clamp(*self.ends)
        own = values.index_select(-1, self.columns) - starts
        ramps = (own / widths).clamp(0, 1) - heights.addcmul(slopes, own)
        return torch.cat([values, GAIN * ramps], -1)


def _knots(distinct: Tensor, count: int) -> Tensor:
    """Quantiles of the distinct values, and not of the rows, most of which may lie at one value."""
    return distinct[torch.linspace(0, len(distinct) - 1, count + 1).round().long().unique()]


def _ramps(column: Tensor, knots: Tensor) -> Tensor:
    """The starts and widths of a column's ramps, and the slopes and heights of their lines."""
    starts, widths, centred = knots[:-1], knots.diff(), column - column.mean()
    ramps = ((column[:, None] - starts) / widths).clamp_(0, 1)
    slopes = centred @ ramps / centred.square().sum()
    return torch.stack([starts, widths, slopes, ramps.mean(0) - slopes * (column.mean() - starts)])
