"""Noise as a hash of (key, row, unit). It has no state, so no result depends on the threads."""

from typing import Any

from rbmlab.backends.cpu.intrinsics import F64, I32, I64, Builder, primitive
from rbmlab.backends.cpu.vectors import FLOATS, INTS, LANE_NUMBERS, Vector, splat


def _scrambled(b: Builder, bits: Any, kind: Any, shift: int, factor: int) -> Any:
    return b.mul(b.xor(bits, b.lshr(bits, kind(shift))), kind(factor))


@primitive
def fold_in(b: Builder, key: int, number: int) -> int:
    """A new key for each number, by the mixing function of SplitMix64."""
    bits = b.add(key, b.mul(b.add(number, I64(1)), I64(0x9E3779B97F4A7C15)))
    bits = _scrambled(b, bits, I64, 30, 0xBF58476D1CE4E5B9)
    bits = _scrambled(b, bits, I64, 27, 0x94D049BB133111EB)
    return b.xor(bits, b.lshr(bits, I64(31)))  # type: ignore[no-any-return]


@primitive
def uniform_scalar(b: Builder, key: int) -> float:
    """A key as one uniform draw, strictly between 0 and 1."""
    odd = b.or_(b.lshr(key, I64(11)), I64(1))
    return b.fmul(b.sitofp(odd, F64), F64(2.0**-53))  # type: ignore[no-any-return]


@primitive
def uniform(b: Builder, key: int, unit: int) -> Vector:
    """Draws for 16 units from that one on: odd multiples of 2^-24, so never 0 or 1."""
    low, high = (splat(b, b.trunc(half, I32)) for half in (key, b.lshr(key, I64(32))))
    bits = b.add(b.mul(b.add(splat(b, b.trunc(unit, I32)), LANE_NUMBERS), INTS(0x9E3779B9)), low)
    bits = b.add(_scrambled(b, bits, INTS, 16, 0x7FEB352D), high)
    bits = _scrambled(b, bits, INTS, 15, 0x846CA68B)
    return b.fmul(b.sitofp(b.or_(b.lshr(bits, INTS(8)), INTS(1)), FLOATS), FLOATS(2.0**-24))
