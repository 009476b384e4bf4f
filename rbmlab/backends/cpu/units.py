"""The mean, a draw and the log-partition function of a side's units, for a range of rows."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, inlined, kernel, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform, uniform_scalar
from rbmlab.backends.cpu.records import BINARY, ONE_HOT, RELU, SPIN, Group, Side
from rbmlab.backends.cpu.rectified import (
    double_draw,
    double_mean,
    halves_of,
    log_mass,
    quantile,
    shape_of,
    truncate,
)
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    exp,
    if_less,
    largest,
    load,
    log,
    maximum,
    only_first,
    store,
    store_first,
    total,
    total_log,
    transpose,
    vector,
)

MOST_FACTORS = 63 * LANES
"""How many factors of at most 2 `total_log` can take."""


@kernel
def _exponentials(
    fields: Floats, base: Floats, size: int, beta: float, out: Floats
) -> tuple[float, float]:
    """exp(field - top) of a group at β. Returns their sum and top, which is the largest field."""
    tops, sums = vector(-math.inf), vector(0.0)
    for j in range(0, size, LANES):
        field = beta * load(fields + j) + (1 - beta) * load(base + j)
        tops = maximum(tops, only_first(size - j, field, -math.inf))
    top = largest(tops)
    for j in range(0, size, LANES):
        field = beta * load(fields + j) + (1 - beta) * load(base + j)
        powers = only_first(size - j, exp(field - top), 0.0)
        store_first(out + j, size - j, powers)
        sums = sums + powers
    return total(sums), top


@inlined
def _field(side: Side, row: int, unit: int, beta: float) -> Vector:
    """Of 16 units at β."""
    field = load(side.fields + (row * side.pitch + unit))
    return beta * field + (1 - beta) * load(side.base + unit)


@kernel
def _rectified_means(side: Side, group: Group, first: int, stop: int, beta: float) -> None:
    end = group.start + group.size
    for j in range(group.start, end, LANES):
        means = side.means + j
        if group.kind == RELU:
            for row in range(first, stop):
                store_first(
                    means + row * side.pitch, end - j, truncate(_field(side, row, j, beta)).mean
                )
            continue
        shape = shape_of(side, j)
        for row in range(first, stop):
            mean = double_mean(shape, _field(side, row, j, beta))
            store_first(means + row * side.pitch, end - j, mean)


@kernel
def compute_means(side: Side, first: int, stop: int, beta: float, every: bool) -> None:
    """Means from fields: `every` one, or those that `draw` needs. Counts' are for one draw."""
    pitch = side.pitch
    for number in range(side.group_count):
        group = side.groups[number]
        kind, size, base = group.kind, group.size, side.base + group.start
        if not every and (kind == ONE_HOT or kind >= RELU):
            continue
        if kind >= RELU:
            _rectified_means(side, group, first, stop, beta)
            continue
        low = -1.0 if kind == SPIN else 0.0
        for row in range(first, stop):
            at = row * pitch + group.start
            fields, means = side.fields + at, side.means + at
            if kind >= BINARY:
                for j in range(0, size, LANES):
                    field = beta * load(fields + j) + (1 - beta) * load(base + j)
                    store_first(means + j, size - j, low + (1 - low) / (1 + exp((low - 1) * field)))
            else:
                scale = 1 / _exponentials(fields, base, size, beta, means)[0]
                for j in range(0, size, LANES):
                    store_first(means + j, size - j, scale * load(means + j))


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
        store_first(out + j, size - j, 0.0)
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


@kernel
def _draw_one_hot(
    side: Side, group: Group, first: int, stop: int, shift: int, beta: float, key: int, origin: int
) -> None:
    pitch, start, size, picked = side.pitch, group.start, group.size, stack_array(LANES)
    for low in range(first, stop, LANES):
        fields = side.fields + ((low - shift) * pitch + start)
        _categorical(fields, pitch, side.base + start, size, beta, key, low - origin, picked)
        for row in range(low, min(low + LANES, stop)):
            states = side.states + (row * pitch + start)
            for j in range(0, size, LANES):
                store_first(states + j, size - j, 0.0)
            states[int(picked[row - low])] = 1


@kernel
def _draw_rectified(
    side: Side, group: Group, first: int, stop: int, shift: int, beta: float, key: int, origin: int
) -> None:
    end = group.start + group.size
    for j in range(group.start, end, LANES):
        states = side.states + j
        if group.kind == RELU:
            for row in range(first, stop):
                normal, row_key = (
                    truncate(_field(side, row - shift, j, beta)),
                    fold_in(key, row - origin),
                )
                state = quantile(normal.x, normal.rest, normal.tail, uniform(row_key, j))
                store_first(states + row * side.pitch, end - j, state)
            continue
        shape = shape_of(side, j)
        for row in range(first, stop):
            field, row_key = _field(side, row - shift, j, beta), fold_in(key, row - origin)
            state = double_draw(shape, field, uniform(row_key, j), uniform(fold_in(row_key, 0), j))
            store_first(states + row * side.pitch, end - j, state)


@kernel
def draw(
    side: Side, first: int, stop: int, shift: int, beta: float, lengths: Floats, key: int,
    origin: int,
) -> None:  # fmt: skip
    """States from the means or fields `shift` rows before them. Noise counts rows from `origin`."""
    pitch, scratch = side.pitch, side.scratch + first * (side.pitch + LANES)
    for number in range(side.group_count):
        group = side.groups[number]
        kind, size, group_key = group.kind, group.size, fold_in(key, number)
        if kind == ONE_HOT:
            _draw_one_hot(side, group, first, stop, shift, beta, group_key, origin)
            continue
        if kind >= RELU:
            _draw_rectified(side, group, first, stop, shift, beta, group_key, origin)
            continue
        low = -1.0 if kind == SPIN else 0.0
        for row in range(first, stop):
            at, row_key = row * pitch + group.start, fold_in(group_key, row - origin)
            means, states = side.means + (at - shift * pitch), side.states + at
            if kind >= BINARY:
                for j in range(0, size, LANES):
                    noise = low + (1 - low) * uniform(row_key, side.offset + j)
                    store_first(states + j, size - j, if_less(noise, load(means + j), 1.0, low))
            else:
                _multinomial(means, size, int(lengths[row]), row_key, scratch, states)


@kernel
def _rectified_log_partition(side: Side, kind: int, row: int, beta: float) -> float:
    sums = vector(0.0)
    for j in range(0, side.size, LANES):
        field = _field(side, row, j, beta)
        if kind == RELU:
            log_z = log_mass(truncate(field))
        else:
            halves = halves_of(shape_of(side, j), field)
            log_z = halves.peak + log(halves.up_mass + halves.down_mass)
        sums = sums + only_first(side.size - j, log_z, 0.0)
    return total(sums)


@kernel
def log_partition(side: Side, row: int, beta: float) -> float:
    """Of the hidden side at β, whose means it may overwrite."""
    result = 0.0
    for number in range(side.group_count):
        group = side.groups[number]
        size, at = group.size, row * side.pitch + group.start
        fields, low = side.fields + at, -1.0 if group.kind == SPIN else 0.0
        if group.kind >= RELU:
            return _rectified_log_partition(side, group.kind, row, beta)
        if group.kind < BINARY:
            sums, top = _exponentials(fields, side.base, size, beta, side.means + at)
            result += top + math.log(sums)
            continue
        for first in range(0, size, MOST_FACTORS):  # the likelier state's term, times 1 + the odds
            likelier, factors = vector(0.0), vector(1.0)
            for j in range(first, min(first + MOST_FACTORS, size), LANES):
                field = beta * load(fields + j)
                likelier = likelier + only_first(size - j, maximum(field, low * field), 0.0)
                factors = factors * only_first(size - j, 1 + exp((low - 1) * absolute(field)), 1.0)
            result += total(likelier) + total_log(factors)
    return result
