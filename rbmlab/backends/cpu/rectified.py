"""`core/units/truncated.py` and the rectified units, for sixteen at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu.intrinsics import Builder, inlined, primitive
from rbmlab.backends.cpu.records import Side
from rbmlab.backends.cpu.vectors import (
    FLOATS,
    Vector,
    absolute,
    exp,
    if_less,
    load_first,
    log,
    maximum,
    polynomial,
    sqrt,
)
from rbmlab.core.units import truncated
from rbmlab.core.units.rectified import MOST_SKEW

UNCUT, ROOT, KNEE, DEGREE = truncated.UNCUT, math.sqrt(2 * math.pi), 3.0, 10


def _fitted(exact: Callable[[Tensor], Tensor], low: float, high: float) -> Callable[..., Vector]:
    """A smooth function of z, as a polynomial in 1 / (z + KNEE) that is good to about 1 in 10^7."""
    ends = 1 / (high + KNEE), 1 / (low + KNEE)

    @primitive
    def fitted(b: Builder, t: Vector) -> Vector:
        def at(points: np.ndarray) -> np.ndarray:
            return exact(torch.from_numpy(1 / points - KNEE)).numpy()

        series = np.polynomial.Chebyshev.interpolate(at, DEGREE, ends)
        powers = series.convert(ends, np.polynomial.Polynomial)
        shift, scale = map(float, powers.mapparms())
        return polynomial(
            b, b.fadd(b.fmul(t, FLOATS(scale)), FLOATS(shift)), [*map(float, powers.coef)]
        )

    return fitted


_mean_below = _fitted(
    lambda z: (z + KNEE) * truncated.mean(-z, truncated.log_mass(-z)), 0, math.inf
)
_quantile_gap = _fitted(lambda r: r + torch.special.ndtri(torch.exp(-r * r / 2)), 1.17, 10.5)


class Cut(NamedTuple):
    """A normal around x that is cut off at 0. Its mass is `rest` times exp(max(x, 0)^2 / 2)."""

    x: Vector
    mean: Vector
    rest: Vector
    tail: Vector
    """The uncut normal's share beyond |x|."""


@inlined
def cut(x: Vector) -> Cut:
    z = absolute(x)
    t, bell = 1 / (z + KNEE), exp(-0.5 * z * z)
    below = t * _mean_below(t)
    mass = 1 / (z + below)
    rest = if_less(x, 0.0, mass, ROOT - bell * mass)
    return Cut(x, if_less(x, 0.0, below, x + bell / rest), rest, bell * mass * (1 / ROOT))


@inlined
def _peak(x: Vector) -> Vector:
    return 0.5 * maximum(x, 0.0) * x


@inlined
def log_mass(own: Cut) -> Vector:
    return _peak(own.x) + log(own.rest)


@inlined
def quantile(x: Vector, rest: Vector, tail: Vector, share: Vector) -> Vector:
    """Both ends of the normal are reached through their small tails, which keeps the digits."""
    above = (1 - share) * if_less(x, 0.0, tail, 1 - tail)
    below = share + (1 - share) * if_less(x, 0.0, 1 - tail, tail)
    twice = -2 * log(if_less(x, -UNCUT, 1 - share, if_less(above, below, above, below)))
    root = sqrt(twice)
    distance = root - _quantile_gap(1 / (root + KNEE))
    far = twice * rest / (1 + sqrt(1 + twice * rest * rest))
    return if_less(x, -UNCUT, far, maximum(x + if_less(above, below, distance, 0 - distance), 0.0))


class Shape(NamedTuple):
    """Of some double ReLUs: the gap, the scales of both sides, and their sum."""

    gap: Vector
    up: Vector
    down: Vector
    both: Vector


@inlined
def shape_of(side: Side, unit: int) -> Shape:
    gap = load_first(side.gap.values + unit, side.size - unit)
    skew = load_first(side.skew.values + unit, side.size - unit)
    ratio = exp(if_less(skew, MOST_SKEW, maximum(skew, -MOST_SKEW), MOST_SKEW))
    both = 2 / sqrt(1 + if_less(gap, 0.0, gap * gap, 0.0))
    return Shape(gap, both * ratio / (1 + ratio), both / (1 + ratio), both)


class Sides(NamedTuple):
    """Their masses are `of_up` and `of_down` times exp(`peak`)."""

    up: Cut
    down: Cut
    of_up: Vector
    of_down: Vector
    peak: Vector


@inlined
def sides_of(shape: Shape, field: Vector) -> Sides:
    up, down = cut(shape.up * field - shape.gap), cut(0 - shape.down * field - shape.gap)
    lead = _peak(up.x) - _peak(down.x)
    behind = exp(0 - absolute(lead))
    of_up = shape.up * up.rest * if_less(lead, 0.0, behind, 1.0)
    of_down = shape.down * down.rest * if_less(lead, 0.0, 1.0, behind)
    return Sides(up, down, of_up, of_down, maximum(_peak(up.x), _peak(down.x)))


@inlined
def double_mean(shape: Shape, field: Vector) -> Vector:
    up, down, of_up, of_down, _ = sides_of(shape, field)
    return (of_up * shape.up * up.mean - of_down * shape.down * down.mean) / (of_up + of_down)


@inlined
def double_draw(shape: Shape, field: Vector, first: Vector, second: Vector) -> Vector:
    """From two uniform draws."""
    up, down, of_up, of_down, _ = sides_of(shape, field)
    luck = first * (of_up + of_down)
    x, rest = if_less(luck, of_up, up.x, down.x), if_less(luck, of_up, up.rest, down.rest)
    t = quantile(x, rest, if_less(luck, of_up, up.tail, down.tail), second)
    return t * if_less(luck, of_up, shape.up, 0 - shape.down)


@inlined
def shape_slopes(shape: Shape, field: Vector) -> tuple[Vector, Vector]:
    """Those of the log-partition function, for the gap and for the skew."""
    up, down, of_up, of_down, _ = sides_of(shape, field)
    is_up, is_down = of_up / (of_up + of_down), of_down / (of_up + of_down)
    on_up = is_up * (1 + shape.up * field * up.mean)  # for the logarithm of its scale
    on_down = is_down * (1 - shape.down * field * down.mean)
    widening = maximum(0 - shape.gap, 0.0) * shape.both * shape.both / 4
    on_gap = widening * (on_up + on_down) - is_up * up.mean - is_down * down.mean
    return on_gap, (on_up * shape.down - on_down * shape.up) / shape.both
