"""A matrix of states as lists of those that are on."""

from typing import Any, NamedTuple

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
    shuffled,
    splat,
    total,
    vector,
    write,
)

_PLACES = [sorted(range(8), key=lambda n: not bits >> n & 1) for bits in range(256)]
"""For each pattern of eight bits, the places of those that are set, and then the others."""


class Matrix(NamedTuple):
    values: Floats
    pitch: int
    """The distance between rows. With 0, one row stands for all."""


class Csr(NamedTuple):
    """A matrix in compressed rows. `offsets` locate each value's row of weights in a strip."""

    edges: Ints
    offsets: Ints
    values: Floats


def _count(b: Builder, mask: Any) -> Any:
    return llvm(b, "ctpop.i64", I64, b.zext(b.bitcast(mask, ir.IntType(mask.type.count)), I64))


def _places(b: Builder, mask: Any) -> Any:
    row = ir.VectorType(I32, 8)
    if (table := b.module.globals.get("places")) is None:
        table = ir.GlobalVariable(b.module, ir.ArrayType(row, len(_PLACES)), "places")
        table.initializer = table.value_type([*map(row, _PLACES)])
        table.global_constant, table.linkage = True, "internal"
    return b.load(b.gep(table, [I64(0), b.zext(b.bitcast(mask, ir.IntType(8)), I64)]))


def _list(
    b: Builder, states: Any, mask: Any, first: Any, shift: Any, offsets: Any, values: Any
) -> Any:
    """List the states under the mask, and return their number. It writes whole vectors."""
    first, shift = b.trunc(first, I32), b.trunc(shift, I32)
    if AVX512:
        numbers = b.shl(b.add(LANE_NUMBERS, splat(b, first)), splat(b, shift))
        write(b, values, llvm(b, "x86.avx512.mask.compress.v16f32", FLOATS, states, states, mask))
        write(b, offsets, llvm(b, "x86.avx512.mask.compress.v16i32", INTS, numbers, numbers, mask))
        return _count(b, mask)
    count = I64(0)
    for at in (0, 8):
        half, half_mask = (shuffled(b, both, both, range(at, at + 8)) for both in (states, mask))
        places, picked = _places(b, half_mask), half
        for lane in map(I32, range(8)):
            value = b.extract_element(half, b.extract_element(places, lane))
            picked = b.insert_element(picked, value, lane)
        numbers = b.add(places, splat(b, b.add(first, I32(at)), 8))
        write(b, b.gep(offsets, [count]), b.shl(numbers, splat(b, shift, 8)))
        write(b, b.gep(values, [count]), picked)
        count = b.add(count, _count(b, half_mask))
    return count


@primitive
def _list_all(
    b: Builder, row: Floats, first: int, shift: int, offsets: Ints, values: Floats
) -> int:
    states = read(b, b.gep(row, [first]))
    mask = b.fcmp_unordered("!=", states, FLOATS(0.0))
    count: int = _list(b, states, mask, first, shift, offsets, values)
    return count


@primitive
def _list_last(
    b: Builder, row: Floats, first: int, stop: int, shift: int, offsets: Ints, values: Floats
) -> int:
    states = read(b, b.gep(row, [first]))
    mask = b.and_(b.fcmp_unordered("!=", states, FLOATS(0.0)), first_lanes(b, b.sub(stop, first)))
    count: int = _list(b, states, mask, first, shift, offsets, values)
    return count


@primitive
def nonzero_bits(b: Builder, address: Floats, count: int) -> int:
    """A bit for each of the first `count` of 64 values that is not zero."""
    values = read(b, address, VectorType(WIDE).llvm)
    beyond = b.select(b.icmp_signed("<", count, I64(WIDE)), b.shl(I64(-1), count), I64(0))
    is_nonzero = b.bitcast(b.fcmp_unordered("!=", values, values.type(0.0)), I64)
    bits: int = b.and_(is_nonzero, b.not_(beyond))
    return bits


@primitive
def lowest_bit(b: Builder, bits: int) -> int:
    number: int = llvm(b, "cttz.i64", I64, bits, ir.IntType(1)(1))
    return number


@kernel
def to_csr(states: Matrix, rows: int, depth: int, width: int, share: float, csr: Csr) -> bool:
    """List the non-zeros for strips that wide, but give up if they are more than that share."""
    count, whole, shift = 0, depth - depth % LANES, 4 if width == LANES else 6
    edges, offsets, values = csr
    edges[0] = 0
    for row in range(rows):
        source = states.values + row * states.pitch
        for first in range(0, whole, LANES):
            count += _list_all(source, first, shift, offsets + count, values + count)
        if whole < depth:
            count += _list_last(source, whole, depth, shift, offsets + count, values + count)
        edges[row + 1] = count
        if count > share * depth * (row + 4):
            return False
    return True


@kernel
def all_ones(values: Floats, count: int) -> bool:
    errors = vector(0.0)
    for n in range(0, count, LANES):
        errors = errors + only_first(count - n, absolute(load(values + n) - 1), 0.0)
    return total(errors) == 0
