"""torch's SGD and Adam."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, kernel
from rbmlab.backends.cpu.records import SGD, Parameter
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    if_less,
    load,
    load_first,
    sqrt,
    store_first,
)

NEGLIGIBLE = 1e-35
"""A moment whose gradient stays at 0 decays to denormal numbers, which are slow. It ends here."""


@kernel
def _moment(place: Floats, count: int, kept: float, new: Vector) -> Vector:
    moment = kept * load_first(place, count) + new
    moment = if_less(absolute(moment), NEGLIGIBLE, 0.0, moment)
    store_first(place, count, moment)
    return moment


@kernel
def step(
    own: Parameter, memory: Parameter, at: int, rows: int, size: int, stride: int,
    gradient: Floats, pitch: int, update: int,
) -> None:  # fmt: skip
    """Step rows of `size` values, which lie `stride` apart in `memory` from the value `at` on."""
    rule, rate, decay, shrink, epsilon = own.rule, own.rate, own.decay, own.shrink, own.epsilon
    beta, second_beta, correction = own.momentum, own.second_momentum, 1.0
    non_negative = own.non_negative
    values, first, second = memory.values, memory.first, memory.second
    if rule != SGD:
        steps = float(own.steps + update + 1)
        rate, correction = rate / (1 - beta**steps), 1 / math.sqrt(1 - second_beta**steps)
    for row in range(rows):
        for j in range(0, size, LANES):
            n, count = at + row * stride + j, size - j
            value = load_first(values + n, count)
            change = load(gradient + (row * pitch + j)) + decay * value
            if rule != SGD:
                square = _moment(
                    second + n, count, second_beta, (1 - second_beta) * change * change
                )
                mean = _moment(first + n, count, beta, (1 - beta) * change)
                change = mean / (correction * sqrt(square) + epsilon)
            elif beta:
                change = _moment(first + n, count, beta, change)
            value = shrink * value - rate * change
            if non_negative:
                value = if_less(value, 0.0, 0.0, value)
            store_first(values + n, count, value)
