"""One-hot groups, and counts."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform, uniform_scalar
from rbmlab.backends.cpu.records import (
    Group,
    Side,
)
from rbmlab.backends.cpu.units.arguments import Rows
from rbmlab.backends.cpu.vectors import (
    LANES,
    exp,
    if_less,
    largest,
    load,
    maximum,
    only_first,
    store,
    store_in_row,
    total,
    transpose,
    vector,
)


@kernel
def _exponentials(
    fields: Floats, base: Floats, size: int, beta: float, out: Floats
) -> tuple[float, float]:
    """exp(field - top) of a group at β. Returns their sum and top, which is the largest field."""
    tops, sums = vector(-math.inf), vector(0.0)
    for j in range(0, size, LANES):
        field = beta * load(fields + j) + (1 - beta) * load(base + j)
        tops = maximum(tops, field if j + LANES <= size else only_first(size - j, field, -math.inf))
    top = largest(tops)
    for j in range(0, size, LANES):
        field = beta * load(fields + j) + (1 - beta) * load(base + j)
        powers = only_first(size - j, exp(field - top), 0.0)
        store_in_row(out + j, size - j, powers)
        sums = sums + powers
    return total(sums), top


@kernel
def _search(edges: Floats, step: int, count: int, share: float) -> int:
    """The first of some rising edges to reach that share of the last."""
    point, index = share * edges[(count - 1) * step], 0
    while count > 1:
        half = count >> 1
        index, count = index + half * (edges[(index + half - 1) * step] < point), count - half
    return index


@kernel
def _multinomial(
    means: Floats, size: int, draws: int, key: int, scratch: Floats, out: Floats
) -> None:
    """Draws from a softmax. Each picks a lane, and then a unit in it, by their running sums."""
    sums, lanes, edges = vector(0.0), scratch, scratch + LANES
    for j in range(0, size, LANES):
        sums = sums + only_first(size - j, load(means + j), 0.0)
        store(edges + j, sums)
        store_in_row(out + j, size - j, 0.0)
    store(lanes, sums)
    for lane in range(1, min(size, LANES)):
        lanes[lane] += lanes[lane - 1]
    for n in range(draws):
        lane = _search(lanes, 1, min(size, LANES), uniform_scalar(fold_in(key, 2 * n)))
        depth = (size - lane + LANES - 1) // LANES
        level = _search(edges + lane, LANES, depth, uniform_scalar(fold_in(key, 2 * n + 1)))
        out[lane + LANES * level] += 1


@kernel
def _categorical(
    fields: Floats,
    pitch: int,
    base: Floats,
    size: int,
    beta: float,
    key: int,
    row: int,
    out: Floats,
) -> None:
    """One draw from each of 16 rows' softmax, with a row in each lane.

    The units come 16 at a time, and take over the draw with their share of the mass so far.
    """
    transposed = stack_array(LANES * LANES)
    top, sums, picked = vector(-math.inf), vector(0.0), vector(0.0)
    for j in range(0, size, LANES):
        end, before, mass, passed = LANES * min(LANES, size - j), top, vector(0.0), vector(j)
        transpose(fields + j, pitch, transposed, LANES)
        for at in range(0, end, LANES):
            field = beta * load(transposed + at) + (1 - beta) * base[j + at // LANES]
            store(transposed + at, field)
            top = maximum(top, field)
        for at in range(0, end, LANES):
            mass = mass + exp(load(transposed + at) - top)
            store(transposed + at, mass)
        sums = sums * exp(before - top) + mass
        point = sums * uniform(fold_in(key, j), row)
        for at in range(0, end, LANES):
            passed = passed + if_less(load(transposed + at), point, 1.0, 0.0)
        picked = if_less(mass, point, picked, passed)
    store(out, picked)


@separate
def draw_one_hot(side: Side, group: Group, rows: Rows, key: int) -> None:
    first, stop, shift, beta, origin = rows
    pitch, start, size, picked = side.pitch, group.start, group.size, stack_array(LANES)
    for low in range(first, stop, LANES):
        fields = side.fields + ((low - shift) * pitch + start)
        _categorical(fields, pitch, side.base + start, size, beta, key, low - origin, picked)
        for row in range(low, min(low + LANES, stop)):
            states = side.states + (row * pitch + start)
            for j in range(0, size, LANES):
                store_in_row(states + j, size - j, 0.0)
            states[int(picked[row - low])] = 1


@separate
def draw_counts(side: Side, group: Group, rows: Rows, key: int, lengths: Floats) -> None:
    """It overwrites the means."""
    scratch, base = side.scratch + rows.first * (side.pitch + LANES), side.base + group.start
    for row in range(rows.first, rows.stop):
        at, row_key = row * side.pitch + group.start, fold_in(key, row - rows.origin)
        _exponentials(side.fields + at, base, group.size, rows.beta, side.means + at)
        means, states = side.means + at, side.states + at
        _multinomial(means, group.size, int(lengths[row]), row_key, scratch, states)


@separate
def means(side: Side, group: Group, first: int, stop: int, beta: float) -> float:
    """Those of counts are for one draw. Returns the last row's log-partition function."""
    size, base, sums, top = group.size, side.base + group.start, 1.0, 0.0
    for row in range(first, stop):
        at = row * side.pitch + group.start
        out = side.means + at
        sums, top = _exponentials(side.fields + at, base, size, beta, out)
        for j in range(0, size, LANES):
            store_in_row(out + j, size - j, 1 / sums * load(out + j))
    return top + math.log(sums)
