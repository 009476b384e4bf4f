"""`core/units/truncated.py` and the rectified units, for 16 at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu.intrinsics import Builder, inlined, primitive
from rbmlab.backends.cpu.records import Group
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
_quantile_offset = _fitted(lambda r: r + torch.special.ndtri(torch.exp(-r * r / 2)), 1.17, 10.5)


class Truncated(NamedTuple):
    """A normal around x that is truncated at 0. Its mass is `rest` times exp(max(x, 0)^2 / 2)."""

    x: Vector
    mean: Vector
    rest: Vector
    tail: Vector
    """The untruncated normal's share beyond |x|."""


@inlined
def truncate(x: Vector) -> Truncated:
    z = absolute(x)
    t, bell = 1 / (z + KNEE), exp(-0.5 * z * z)
    below = t * _mean_below(t)
    mass = 1 / (z + below)
    rest = if_less(x, 0.0, mass, ROOT - bell * mass)
    return Truncated(x, if_less(x, 0.0, below, x + bell / rest), rest, bell * mass * (1 / ROOT))


@inlined
def _peak(x: Vector) -> Vector:
    return 0.5 * maximum(x, 0.0) * x


@inlined
def log_mass(normal: Truncated) -> Vector:
    return _peak(normal.x) + log(normal.rest)


@inlined
def _distance(twice: Vector) -> Vector:
    """Beyond which the standard normal has a tail of exp(-twice / 2)."""
    root = sqrt(twice)
    return root - _quantile_offset(1 / (root + KNEE))


@inlined
def normal_quantile(share: Vector) -> Vector:
    """Of the standard normal."""
    distance = _distance(-2 * log(if_less(share, 0.5, share, 1 - share)))
    return if_less(share, 0.5, 0 - distance, distance)


@inlined
def quantile(x: Vector, rest: Vector, tail: Vector, share: Vector) -> Vector:
    """Both ends of the normal are reached through their small tails, which keeps the digits."""
    above = (1 - share) * if_less(x, 0.0, tail, 1 - tail)
    below = share + (1 - share) * if_less(x, 0.0, 1 - tail, tail)
    twice = -2 * log(if_less(x, -UNCUT, 1 - share, if_less(above, below, above, below)))
    distance = _distance(twice)
    far = twice * rest / (1 + sqrt(1 + twice * rest * rest))
    return if_less(x, -UNCUT, far, maximum(x + if_less(above, below, distance, 0 - distance), 0.0))


class Shape(NamedTuple):
    """Of some double ReLUs: the gap, the scales of both halves, and their sum."""

    gap: Vector
    up: Vector
    down: Vector
    both: Vector


@inlined
def shape_of(group: Group, unit: int) -> Shape:
    gap = load_first(group.gap.values + unit, group.size - unit)
    skew = load_first(group.skew.values + unit, group.size - unit)
    ratio = exp(if_less(skew, MOST_SKEW, maximum(skew, -MOST_SKEW), MOST_SKEW))
    both = 2 / sqrt(1 + if_less(gap, 0.0, gap * gap, 0.0))
    return Shape(gap, both * ratio / (1 + ratio), both / (1 + ratio), both)


class Halves(NamedTuple):
    """A double ReLU's two halves. Their masses are `up_mass` and `down_mass` times exp(`peak`)."""

    up: Truncated
    down: Truncated
    up_mass: Vector
    down_mass: Vector
    peak: Vector


@inlined
def halves_of(shape: Shape, field: Vector) -> Halves:
    up, down = truncate(shape.up * field - shape.gap), truncate(0 - shape.down * field - shape.gap)
    lead = _peak(up.x) - _peak(down.x)
    behind = exp(0 - absolute(lead))
    up_mass = shape.up * up.rest * if_less(lead, 0.0, behind, 1.0)
    down_mass = shape.down * down.rest * if_less(lead, 0.0, 1.0, behind)
    return Halves(up, down, up_mass, down_mass, maximum(_peak(up.x), _peak(down.x)))


@inlined
def double_mean(shape: Shape, field: Vector) -> Vector:
    up, down, up_mass, down_mass, _ = halves_of(shape, field)
    return (up_mass * shape.up * up.mean - down_mass * shape.down * down.mean) / (
        up_mass + down_mass
    )


@inlined
def double_draw(shape: Shape, field: Vector, first: Vector, second: Vector) -> Vector:
    """From two uniform draws."""
    up, down, up_mass, down_mass, _ = halves_of(shape, field)
    point = first * (up_mass + down_mass)
    x, rest = if_less(point, up_mass, up.x, down.x), if_less(point, up_mass, up.rest, down.rest)
    t = quantile(x, rest, if_less(point, up_mass, up.tail, down.tail), second)
    return t * if_less(point, up_mass, shape.up, 0 - shape.down)


@inlined
def shape_grads(shape: Shape, field: Vector) -> tuple[Vector, Vector]:
    """The log-partition function's gradients for the gap and for the skew."""
    up, down, up_mass, down_mass, _ = halves_of(shape, field)
    up_share, down_share = up_mass / (up_mass + down_mass), down_mass / (up_mass + down_mass)
    up_grad = up_share * (1 + shape.up * field * up.mean)  # for the logarithm of its scale
    down_grad = down_share * (1 - shape.down * field * down.mean)
    widening = maximum(0 - shape.gap, 0.0) * shape.both * shape.both / 4
    gap_grad = widening * (up_grad + down_grad) - up_share * up.mean - down_share * down.mean
    return gap_grad, (up_grad * shape.down - down_grad * shape.up) / shape.both
