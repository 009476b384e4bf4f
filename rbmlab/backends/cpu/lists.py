"""Lists of the values that are not zero, with the places of the rows of weights that they pick."""

from llvmlite import ir

from rbmlab.backends.cpu.intrinsics import I32, I64, Builder, Floats, Ints, kernel, llvm, primitive
from rbmlab.backends.cpu.vectors import (
    AVX512,
    FLOATS,
    INTS,
    LANE_NUMBERS,
    LANES,
    WIDE,
    VectorType,
    absolute,
    first_lanes,
    load,
    only_first,
    read,
    splat,
    total,
    vector,
    write,
)


@primitive
def _compress(
    b: Builder, row: Floats, first: int, stop: int, width: int, places: Ints, values: Floats
) -> int:
    own = read(b, b.gep(row, [first]))
    mask = b.and_(b.fcmp_unordered("!=", own, FLOATS(0.0)), first_lanes(b, b.sub(stop, first)))
    numbers = b.add(LANE_NUMBERS, splat(b, b.trunc(first, I32)))
    numbers = b.mul(numbers, splat(b, b.trunc(width, I32)))
    write(b, values, llvm(b, "x86.avx512.mask.compress.v16f32", FLOATS, own, own, mask))
    write(b, places, llvm(b, "x86.avx512.mask.compress.v16i32", INTS, numbers, numbers, mask))
    count: int = llvm(b, "ctpop.i64", I64, b.zext(b.bitcast(mask, ir.IntType(LANES)), I64))
    return count


@kernel
def _by_vectors(row: Floats, size: int, width: int, places: Ints, values: Floats) -> int:
    count = 0
    for first in range(0, size, LANES):
        count += _compress(row, first, size, width, places + count, values + count)
    return count


@primitive
def _nonzero(b: Builder, place: Floats, count: int) -> int:
    """A bit for each of the first `count` of 64 values that is not zero."""
    values = read(b, place, VectorType(WIDE).llvm)
    beyond = b.select(b.icmp_signed("<", count, I64(WIDE)), b.shl(I64(-1), count), I64(0))
    on = b.bitcast(b.fcmp_unordered("!=", values, values.type(0.0)), I64)
    bits: int = b.and_(on, b.not_(beyond))
    return bits


@primitive
def _lowest(b: Builder, bits: int) -> int:
    number: int = llvm(b, "cttz.i64", I64, bits, ir.IntType(1)(1))
    return number


@kernel
def _by_bits(row: Floats, size: int, width: int, places: Ints, values: Floats) -> int:
    count = 0
    for first in range(0, size, WIDE):
        bits = _nonzero(row + first, size - first)
        while bits:
            k = first + _lowest(bits)
            places[count], values[count] = k * width, row[k]
            bits, count = bits & (bits - 1), count + 1
    return count


append = _by_vectors if AVX512 else _by_bits
"""List a row's values and return their number. It may write one vector past the list's end."""


@kernel
def all_ones(values: Floats, count: int) -> bool:
    misses = vector(0.0)
    for n in range(0, count, LANES):
        misses = misses + only_first(count - n, absolute(load(values + n) - 1), 0.0)
    return total(misses) == 0
