"""A regressor beyond its training range, where its sigmoids would level off."""

from collections.abc import Callable

from torch import Tensor

OUTER = 0.25
"""The part of a range, at each end, whose slope goes on beyond it."""


def fit_trend(network: Callable[[Tensor], Tensor], rows: Tensor, ends: Tensor) -> Tensor:
    """The outputs' slope at each input's `ends`, as a mean over the rows: [2, inputs, outputs].

    An input whose ends are infinite has none.
    """
    slopes = rows.new_zeros(*ends.shape, network(rows[:1]).shape[-1])
    for column in (ends.isfinite().all(0) & (ends[0] < ends[1])).nonzero()[:, 0].tolist():
        low, high = ends[:, column]
        points = low.lerp(high, rows.new_tensor([0, OUTER, 1 - OUTER, 1]))
        moved = rows.repeat(len(points), 1, 1)
        moved[..., column] = points[:, None]
        means = network(moved.flatten(0, 1)).unflatten(0, (2, 2, -1)).mean(2)
        slopes[:, column] = (means[:, 1] - means[:, 0]) / (OUTER * (high - low))
    return slopes


def extrapolate(values: Tensor, ends: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs within their ends, and what the rest of them adds to the outputs."""
    inside, (below, above) = values.clamp(*ends.to(values)), slopes.to(values)
    beyond = values - inside
    return inside, beyond.clamp(max=0) @ below + beyond.clamp(min=0) @ above
