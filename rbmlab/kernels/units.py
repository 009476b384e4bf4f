"""The mean, a draw and the log-partition function of a side's units, for a range of rows."""

import math

from rbmlab.kernels.language import Floats, kernel
from rbmlab.kernels.noise import branch, fraction, uniform
from rbmlab.kernels.records import BINARY, COUNTS, Side
from rbmlab.kernels.vectors import (
    LANES,
    absolute,
    exp,
    if_less,
    largest,
    load,
    maximum,
    only_first,
    store,
    store_first,
    total,
    total_log,
    vector,
)

FACTORS = 63 * LANES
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
        own = only_first(size - j, exp(field - top), 0.0)
        store_first(out + j, size - j, own)
        sums = sums + own
    return total(sums), top


@kernel
def average(side: Side, first: int, stop: int, beta: float) -> None:
    """Means from fields. Those of counts are for one draw."""
    pitch = side.pitch
    for number in range(side.group_count):
        group = side.groups[number]
        kind, size, base = group.kind, group.size, side.base + group.start
        for row in range(first, stop):
            at = row * pitch + group.start
            fields, means = side.fields + at, side.means + at
            if kind == BINARY:
                for j in range(0, size, LANES):
                    minus = -beta * load(fields + j) + (beta - 1) * load(base + j)
                    store_first(means + j, size - j, 1 / (1 + exp(minus)))
            else:
                scale = 1 / _exponentials(fields, base, size, beta, means)[0]
                for j in range(0, size, LANES):
                    store_first(means + j, size - j, scale * load(means + j))


@kernel
def _search(edges: Floats, step: int, count: int, share: float) -> int:
    """The first of some rising edges to reach that share of the last."""
    point, found = share * edges[(count - 1) * step], 0
    while count > 1:
        half = count >> 1
        found, count = found + half * (edges[(found + half - 1) * step] < point), count - half
    return found


@kernel
def _count(means: Floats, size: int, draws: int, key: int, spare: Floats, out: Floats) -> None:
    """Draws from a softmax. Each picks a lane, and then a unit in it, by their running sums."""
    sums, lanes, edges = vector(0.0), spare, spare + LANES
    for j in range(0, size, LANES):
        sums = sums + only_first(size - j, load(means + j), 0.0)
        store(edges + j, sums)
        store_first(out + j, size - j, 0.0)
    store(lanes, sums)
    for lane in range(1, min(size, LANES)):
        lanes[lane] += lanes[lane - 1]
    for n in range(draws):
        lane = _search(lanes, 1, min(size, LANES), fraction(branch(key, 2 * n)))
        deep = (size - lane + LANES - 1) // LANES
        out[
            lane + LANES * _search(edges + lane, LANES, deep, fraction(branch(key, 2 * n + 1)))
        ] += 1


@kernel
def draw(
    side: Side, first: int, stop: int, shift: int, lengths: Floats, key: int, origin: int
) -> None:
    """States from the means that lie `shift` rows before them. Noise counts rows from `origin`."""
    pitch = side.pitch
    for number in range(side.group_count):
        group = side.groups[number]
        kind, size, own = group.kind, group.size, branch(key, number)
        for row in range(first, stop):
            at, noise = row * pitch + group.start, branch(own, row - origin)
            means, states = side.means + (at - shift * pitch), side.states + at
            if kind == BINARY:
                for j in range(0, size, LANES):
                    state = if_less(uniform(noise, side.offset + j), load(means + j), 1.0, 0.0)
                    store_first(states + j, size - j, state)
            else:
                draws = int(lengths[row]) if kind == COUNTS else 1
                _count(means, size, draws, noise, side.spare + first * (pitch + LANES), states)


@kernel
def log_partition(side: Side, row: int, beta: float) -> float:
    """Of the hidden side at β, whose means it may overwrite."""
    result = 0.0
    for number in range(side.group_count):
        group = side.groups[number]
        size, at = group.size, row * side.pitch + group.start
        fields = side.fields + at
        if group.kind != BINARY:
            sums, top = _exponentials(fields, side.base, size, beta, side.means + at)
            result += top + math.log(sums)
            continue
        for first in range(0, size, FACTORS):  # softplus(x) = max(x, 0) + log(1 + exp(-|x|))
            positive, factors = vector(0.0), vector(1.0)
            for j in range(first, min(first + FACTORS, size), LANES):
                field = beta * load(fields + j)
                positive = positive + only_first(size - j, maximum(field, 0.0), 0.0)
                factors = factors * only_first(size - j, 1 + exp(0 - absolute(field)), 1.0)
            result += total(positive) + total_log(factors)
    return result
