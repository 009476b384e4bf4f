"""Units with two values."""

from rbmlab.backends.cpu.intrinsics import inlined, kernel
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import Group, Side
from rbmlab.backends.cpu.units.arguments import Rows
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    exp,
    if_less,
    load,
    maximum,
    only_first,
    store_in_row,
    total,
    total_log,
    vector,
)

MOST_FACTORS = 63 * LANES
"""How many factors of at most 2 `total_log` can take."""


@inlined
def _odds_against(group: Group, beta: float) -> tuple[Vector, Vector, Vector]:
    """The log-odds of the lower value: factors on the field and on the base, and a constant."""
    span = group.low - group.high
    return vector(span * beta), vector(span * (1 - beta)), vector(-group.tilt)


@kernel
def means(side: Side, group: Group, first: int, stop: int, beta: float) -> None:
    size, pitch, start = group.size, side.pitch, group.start
    fields, out, base = side.fields + start, side.means + start, side.base + start
    low, span = vector(group.low), vector(group.high - group.low)
    of_field, of_base, constant = _odds_against(group, beta)
    for j in range(0, size, LANES):
        rest = of_base * load(base + j) + constant
        for at in range(first * pitch + j, stop * pitch + j, pitch):
            odds = exp(of_field * load(fields + at) + rest)
            store_in_row(out + at, size - j, low + span / (1 + odds))


@kernel
def draw(side: Side, group: Group, rows: Rows, key: int) -> None:
    size, pitch, offset, base = group.size, side.pitch, side.offset, side.base + group.start
    low, high = vector(group.low), vector(group.high)
    of_field, of_base, constant = _odds_against(group, rows.beta)
    for row in range(rows.first, rows.stop):
        at, row_key = row * pitch + group.start, fold_in(key, row - rows.origin)
        fields, states = side.fields + (at - rows.shift * pitch), side.states + at
        for j in range(0, size, LANES):
            odds = exp(of_field * load(fields + j) + (of_base * load(base + j) + constant))
            noise = uniform(row_key, offset + j)
            store_in_row(states + j, size - j, if_less(noise * odds + noise, 1.0, high, low))


@kernel
def log_partition(side: Side, group: Group, row: int, beta: float) -> float:
    """Less a constant: the likelier state's term, times 1 + the odds against it."""
    size, fields, result = group.size, side.fields + (row * side.pitch + group.start), 0.0
    low, high, tilt = vector(beta * group.low), vector(beta * group.high), vector(group.tilt)
    for first in range(0, size, MOST_FACTORS):
        likelier, factors = vector(0.0), vector(1.0)
        for j in range(first, min(first + MOST_FACTORS, size), LANES):
            of_low, of_high = low * load(fields + j), high * load(fields + j) + tilt
            likelier = likelier + only_first(size - j, maximum(of_low, of_high), 0.0)
            factors = factors * only_first(size - j, 1 + exp(0 - absolute(of_high - of_low)), 1.0)
        result += total(likelier) + total_log(factors)
    return result
