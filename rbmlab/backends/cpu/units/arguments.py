"""What all kinds of units are given."""

from typing import NamedTuple

from rbmlab.backends.cpu.intrinsics import inlined
from rbmlab.backends.cpu.records import Side
from rbmlab.backends.cpu.vectors import Vector, load


class Rows(NamedTuple):
    """States to draw at β, from the fields `shift` rows before them."""

    first: int
    stop: int
    shift: int
    beta: float
    origin: int
    """The row from which the noise counts them."""


@inlined
def field_at(side: Side, row: int, unit: int, beta: float) -> Vector:
    """Of 16 units at β."""
    field = load(side.fields + (row * side.pitch + unit))
    return beta * field + (1 - beta) * load(side.base + unit)
