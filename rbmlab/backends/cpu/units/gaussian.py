"""Gaussian units."""

from rbmlab.backends.cpu.intrinsics import Floats, inlined, separate
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import Group, Side
from rbmlab.backends.cpu.units.arguments import Rows, field_at
from rbmlab.backends.cpu.units.truncated import normal_quantile
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    exp,
    load,
    load_first,
    only_first,
    sqrt,
    store,
    store_in_row,
    total,
    vector,
)


@inlined
def variance_of(group: Group, j: int) -> Vector:
    """Of 16 units, counted from the group's first."""
    return group.floor + exp(load_first(group.log_excess.values + j, group.size - j))


@separate
def means(side: Side, group: Group, first: int, stop: int, beta: float) -> None:
    for j in range(0, group.size, LANES):
        unit, variance = group.start + j, variance_of(group, j)
        for row in range(first, stop):
            mean = variance * field_at(side, row, unit, beta)
            store_in_row(side.means + (row * side.pitch + unit), group.size - j, mean)


@separate
def draw(side: Side, group: Group, rows: Rows, key: int) -> None:
    for j in range(0, group.size, LANES):
        unit, variance = group.start + j, variance_of(group, j)
        deviation = sqrt(variance)
        for row in range(rows.first, rows.stop):
            noise = normal_quantile(uniform(fold_in(key, row - rows.origin), j))
            state = variance * field_at(side, row - rows.shift, unit, rows.beta) + deviation * noise
            store_in_row(side.states + (row * side.pitch + unit), group.size - j, state)


@separate
def log_partition(side: Side, group: Group, row: int, beta: float) -> float:
    """Less a constant."""
    sums = vector(0.0)
    for j in range(0, group.size, LANES):
        field = field_at(side, row, group.start + j, beta)
        sums = sums + only_first(group.size - j, variance_of(group, j) * field * field, 0.0)
    return total(sums) / 2


@separate
def log_base(group: Group, states: Floats) -> float:
    """Of one row."""
    sums = vector(0.0)
    for j in range(0, group.size, LANES):
        state = load_first(states + (group.start + j), group.size - j)
        sums = sums + state * state / variance_of(group, j)
    return -total(sums) / 2


@separate
def variance_gradient(side: Side, group: Group, first: int, rows: int, weight: float) -> None:
    """Of visible units' `log_excess`: the data's share, or the chains' from row `first` on."""
    for j in range(0, group.size, LANES):
        grads, variance, sums = group.log_excess.grads + j, variance_of(group, j), vector(0.0)
        for row in range(first, first + rows):
            state = load(side.states + (row * side.pitch + group.start + j))
            sums = sums + state * state
        grad = weight / 2 * sums * (variance - group.floor) / (variance * variance)
        store(grads, grad + load(grads) if first else grad)
