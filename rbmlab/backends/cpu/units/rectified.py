"""ReLUs and double ReLUs. The second are only ever a whole hidden layer."""

from rbmlab.backends.cpu.intrinsics import separate
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import RELU, Group, Side
from rbmlab.backends.cpu.units.arguments import Rows, field_at
from rbmlab.backends.cpu.units.truncated import (
    double_draw,
    double_mean,
    halves_of,
    log_mass,
    quantile,
    shape_grads,
    shape_of,
    truncate,
)
from rbmlab.backends.cpu.vectors import (
    LANES,
    load,
    log,
    only_first,
    store,
    store_in_row,
    total,
    vector,
)


@separate
def means(side: Side, group: Group, first: int, stop: int, beta: float) -> None:
    end = group.start + group.size
    for j in range(group.start, end, LANES):
        out = side.means + j
        if group.kind == RELU:
            for row in range(first, stop):
                normal = truncate(field_at(side, row, j, beta))
                store_in_row(out + row * side.pitch, end - j, normal.mean)
            continue
        shape = shape_of(group, j)
        for row in range(first, stop):
            mean = double_mean(shape, field_at(side, row, j, beta))
            store_in_row(out + row * side.pitch, end - j, mean)


@separate
def draw(side: Side, group: Group, rows: Rows, key: int) -> None:
    (first, stop, shift, beta, origin), end = rows, group.start + group.size
    for j in range(group.start, end, LANES):
        states = side.states + j
        if group.kind == RELU:
            for row in range(first, stop):
                normal = truncate(field_at(side, row - shift, j, beta))
                noise = uniform(fold_in(key, row - origin), j)
                state = quantile(normal.x, normal.rest, normal.tail, noise)
                store_in_row(states + row * side.pitch, end - j, state)
            continue
        shape = shape_of(group, j)
        for row in range(first, stop):
            field, row_key = field_at(side, row - shift, j, beta), fold_in(key, row - origin)
            state = double_draw(shape, field, uniform(row_key, j), uniform(fold_in(row_key, 0), j))
            store_in_row(states + row * side.pitch, end - j, state)


@separate
def log_partition(side: Side, group: Group, row: int, beta: float) -> float:
    sums = vector(0.0)
    for j in range(0, side.size, LANES):
        field = field_at(side, row, j, beta)
        if group.kind == RELU:
            log_z = log_mass(truncate(field))
        else:
            halves = halves_of(shape_of(group, j), field)
            log_z = halves.peak + log(halves.up_mass + halves.down_mass)
        sums = sums + only_first(side.size - j, log_z, 0.0)
    return total(sums)


@separate
def shape_gradient(side: Side, unit: int, first: int, rows: int, weight: float) -> None:
    """Of 16 double ReLUs' gaps and skews: the data's share, or the chains' from row `first` on."""
    shape, gap_sums, skew_sums = shape_of(side.groups, unit), vector(0.0), vector(0.0)
    gap_grads, skew_grads = side.groups.gap.grads + unit, side.groups.skew.grads + unit
    if first:
        gap_sums, skew_sums = load(gap_grads), load(skew_grads)
    for row in range(first, first + rows):
        gap_grad, skew_grad = shape_grads(shape, load(side.fields + (row * side.pitch + unit)))
        gap_sums, skew_sums = gap_sums + weight * gap_grad, skew_sums + weight * skew_grad
    store(gap_grads, gap_sums)
    store(skew_grads, skew_sums)
