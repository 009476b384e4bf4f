"""Columns of numbers with outliers or heavy tails, which are evened out before they are scaled.

Such a column's range is mapped onto itself by a rising line through some knots. Numbers beyond
the knots stay as they are, so all that asks how far out a new number lies needs no special case.
"""

import numpy as np
import torch
from torch import Tensor

from rbmlab.io.examples import Array

QuantileKnots = dict[int, Tensor]
"""By a column's place, its knots: the numbers, above what they become."""

WILD = 2.5
"""A column is wild if its standard deviation is this many times its usual one. Normal: 0.9."""
SURVEYED_ROWS = 2000
KNOTS = 65
GULF = 10
"""A gap between knots is a gulf if it is this many times as wide as all on its near side."""
APART = 0.5
"""The weight of a number's logarithm beside its normal score. It keeps outliers apart."""
BEYOND = ((0.1, 0.03), (1, 0.1), (10, 0.17), (100, 0.24), (1e4, 0.3), (1e6, 0.36), (1e9, 0.45))
"""Distances from a range in its widths, and what they become."""


def _usual_deviations(values: Array) -> Array:
    """The distance from a column's median within which lie three in four of the other values."""
    own = torch.from_numpy(np.array(values, np.float64))
    distances = (own - own.nanmedian(0).values).abs_()
    distances.masked_fill_(distances == 0, torch.nan)
    places = ((~distances.isnan()).sum(0, keepdim=True) - 1).clamp_(min=0) * 3 // 4
    return distances.sort(0).values.gather(0, places)[0].numpy()


def heavy_tailed_columns(values: Array, deviations: Array) -> list[int]:
    """The columns whose standard `deviations` are made by a few of their cells."""
    count = min(len(values), SURVEYED_ROWS)
    some = values[np.arange(count) * len(values) // count]
    return np.flatnonzero(deviations > WILD * _usual_deviations(some)).tolist()


def fit_knots(column: Array) -> Tensor:
    """Quantiles that lie evenly on the normal scale, and so close together in the tails."""
    known = torch.from_numpy(np.sort(column[~np.isnan(column)].astype(np.float64)))
    count = len(known)
    farthest = -torch.special.ndtri(torch.tensor(0.5 / count, dtype=torch.float64)).item()
    levels = torch.special.ndtr(torch.linspace(-farthest, farthest, KNOTS, dtype=torch.float64))
    numbers = known[(levels * count).long()].unique()
    ranks = torch.searchsorted(known, numbers) + torch.searchsorted(known, numbers, right=True)
    middle, usual = known.median(), _usual_deviations(known.numpy()).item()
    scores = torch.special.ndtri(ranks.double() / (2 * count))
    scores += APART * ((numbers - middle) / usual).asinh()
    numbers, scores = _bridged(numbers, scores, middle, usual)
    shares = (scores - scores[0]) / (scores[-1] - scores[0])
    return torch.stack([numbers, numbers[0].lerp(numbers[-1], shares)])


def _bridged(numbers: Tensor, scores: Tensor, middle: Tensor, usual: float) -> Tensor:
    """With a further knot in each gulf before an outlier, near the ordinary numbers.

    Without it, a draw that overshoots those by a hair would come back halfway to the outlier.
    """
    knots = torch.stack([numbers, scores])
    rising = numbers[1:] > middle
    near, far = knots[:, :-1].where(rising, knots[:, 1:]), knots[:, 1:].where(rising, knots[:, :-1])
    step = ((near[0] - middle).abs() + usual) * (far[0] - near[0]).sign()
    added = torch.stack([near[0] + step, near[1].lerp(far[1], 0.75)])
    knots = torch.cat([knots, added[:, numbers.diff() > GULF * step.abs()]], 1)
    return knots[:, knots[0].argsort()]


def with_outer_knots(knots: Tensor) -> Tensor:
    """For a range that leaves out the most extreme training rows, which must still come near it."""
    steps = knots.new_tensor(BEYOND).mT * (knots[0, -1] - knots[0, 0])
    return torch.cat([knots[:, :1] - steps.flip(1), knots, knots[:, -1:] + steps], 1)


def quantile_transformed(column: Array, knots: Tensor) -> Array:
    """The numbers as the knots move them."""
    old, new = knots.numpy()
    return np.where((old[0] < column) & (column < old[-1]), np.interp(column, old, new), column)


def inverse_transformed(values: Array, tails: QuantileKnots | None) -> Array:
    """Rows of evened numbers, changed in place to the data's own, within its range."""
    for at, knots in (tails or {}).items():
        values[:, at] = np.interp(values[:, at], *knots.flip(0).numpy())
    return values


def spreads(scale: Tensor, tails: QuantileKnots | None) -> list[float]:
    """Each column's scale, but for a wild one the scale of its ordinary numbers."""
    found: list[float] = scale.tolist()
    for at, knots in (tails or {}).items():
        found[at] = min(found[at], KNOTS / 4 * knots[0].diff().median().item())
    return found
