"""Units with a few values."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, inlined, separate, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.plugins import MOST_LEVELS
from rbmlab.backends.cpu.records import Group, Side
from rbmlab.backends.cpu.units.arguments import Rows, field_at
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    exp,
    if_less,
    load,
    log,
    maximum,
    only_first,
    store,
    store_in_row,
    total,
    vector,
)


@inlined
def _weigh(group: Group, field: Vector, weights: Floats) -> tuple[Vector, Vector]:
    """Each level's weight over the largest. Returns their sum, and the logarithm of the largest."""
    top, sums = vector(-math.inf), vector(0.0)
    for n in range(group.count):
        top = maximum(top, group.values[n] * field + group.logits[n])
    for n in range(group.count):
        weight = exp(group.values[n] * field + group.logits[n] - top)
        store(weights + n * LANES, weight)
        sums = sums + weight
    return sums, top


@separate
def means(side: Side, group: Group, first: int, stop: int, beta: float) -> None:
    """And their variances."""
    weights = stack_array(MOST_LEVELS * LANES)
    for row in range(first, stop):
        for j in range(0, group.size, LANES):
            sums, _ = _weigh(group, field_at(side, row, group.start + j, beta), weights)
            mean, square, at = vector(0.0), vector(0.0), row * side.pitch + group.start + j
            for n in range(group.count):
                term = group.values[n] * load(weights + n * LANES)
                mean, square = mean + term, square + group.values[n] * term
            mean = mean / sums
            store_in_row(side.means + at, group.size - j, mean)
            store(side.variances + at, square / sums - mean * mean)


@separate
def draw(side: Side, group: Group, rows: Rows, key: int) -> None:
    weights = stack_array(MOST_LEVELS * LANES)
    for row in range(rows.first, rows.stop):
        row_key = fold_in(key, row - rows.origin)
        for j in range(0, group.size, LANES):
            field = field_at(side, row - rows.shift, group.start + j, rows.beta)
            rest = _weigh(group, field, weights)[0] * uniform(row_key, side.offset + j)
            state = vector(group.low)
            for n in range(1, group.count):
                rest = rest - load(weights + (n - 1) * LANES)
                state = if_less(0.0, rest, group.values[n], state)
            store_in_row(side.states + (row * side.pitch + group.start + j), group.size - j, state)


@separate
def log_partition(side: Side, group: Group, row: int, beta: float) -> float:
    """Less a constant."""
    weights, result = stack_array(MOST_LEVELS * LANES), vector(0.0)
    for j in range(0, group.size, LANES):
        sums, top = _weigh(group, field_at(side, row, group.start + j, beta), weights)
        result = result + only_first(group.size - j, top + log(sums), 0.0)
    return total(result)
