"""torch's SGD and Adam, and its clipping of the gradient."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate
from rbmlab.backends.cpu.records import SGD, Grads, Parameter
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    if_less,
    load,
    load_first,
    sqrt,
    store_first,
    total,
    vector,
)

NEGLIGIBLE = 1e-35
"""A moment whose gradient stays at 0 decays to denormal numbers, which are slow. It ends here."""


@separate
def clip(grads: Grads, count: int, max_norm: float) -> None:
    """Scale some gradients down together, to that norm."""
    squares = 0.0
    for number in range(count):
        grad = grads[number]
        for row in range(grad.rows):
            sums = vector(0.0)
            for j in range(0, grad.size, LANES):
                value = load_first(grad.values + (row * grad.pitch + j), grad.size - j)
                sums = sums + value * value
            squares += total(sums)
    factor = max_norm / (math.sqrt(squares) + 1e-6)
    for number in range(count if factor < 1 else 0):
        grad = grads[number]
        for row in range(grad.rows):
            for j in range(0, grad.size, LANES):
                at = grad.values + (row * grad.pitch + j)
                store_first(at, grad.size - j, factor * load_first(at, grad.size - j))


@kernel
def _moment(address: Floats, count: int, beta: float, new: Vector) -> Vector:
    moment = beta * load_first(address, count) + new
    moment = if_less(absolute(moment), NEGLIGIBLE, 0.0, moment)
    store_first(address, count, moment)
    return moment


@separate
def step(
    parameter: Parameter, memory: Parameter, at: int, rows: int, size: int, stride: int,
    gradient: Floats, pitch: int, update: int,
) -> None:  # fmt: skip
    """Step rows of `size` values, which lie `stride` apart in `memory` from the value `at` on."""
    rule, rate, decay, shrink = parameter.rule, parameter.rate, parameter.decay, parameter.shrink
    beta1, beta2, correction = parameter.momentum, parameter.second_momentum, 1.0
    epsilon, non_negative = parameter.epsilon, parameter.non_negative
    values, first, second = memory.values, memory.first_moment, memory.second_moment
    if rule != SGD:
        steps = float(parameter.steps + update + 1)
        rate, correction = rate / (1 - beta1**steps), 1 / math.sqrt(1 - beta2**steps)
    for row in range(rows):
        for j in range(0, size, LANES):
            n, count = at + row * stride + j, size - j
            value = load_first(values + n, count)
            change = load(gradient + (row * pitch + j)) + decay * value
            if rule != SGD:
                square = _moment(second + n, count, beta2, (1 - beta2) * change * change)
                mean = _moment(first + n, count, beta1, (1 - beta1) * change)
                change = mean / (correction * sqrt(square) + epsilon)
            elif beta1:
                change = _moment(first + n, count, beta1, change)
            value = shrink * value - rate * change
            if non_negative:
                value = if_less(value, 0.0, 0.0, value)
            store_first(values + n, count, value)
