"""The one product that serves both passes and the gradient: states times a matrix in strips.

A strip is 64 columns (16 of a narrow matrix), row after row, so a sum of its rows stays in
registers. States that are mostly zeros add up only the rows that are on, and others take a dense
product. Both add in the same order, so the choice changes no bit of the result.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from rbmlab.backends.cpu.intrinsics import (
    I32,
    I64,
    Builder,
    Floats,
    Ints,
    as_ints,
    kernel,
    llvm,
    never_unroll,
    prefetch,
    primitive,
    stack_array,
)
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
    multiply_add,
    only_first,
    read,
    splat,
    total,
    vector,
    write,
)

ROWS = 128
"""The most rows in one product."""
DEPTH = 208
"""Rows of a strip that are used together, and about fill the first-level cache."""
WIDE_SHARE, NARROW_SHARE = 0.55, 0.1
"""The share of values that may be on before a dense product is the faster."""
MOST_NONZEROS = int(WIDE_SHARE * DEPTH * (ROWS + 4)) + DEPTH + LANES


class Matrix(NamedTuple):
    values: Floats
    pitch: int
    """The distance between rows. With 0, one row stands for all."""


class Csr(NamedTuple):
    """A matrix in compressed rows. `offsets` locate each value's row of weights in a strip."""

    edges: Ints
    offsets: Ints
    values: Floats


@primitive
def _compress(
    b: Builder, row: Floats, first: int, stop: int, width: int, offsets: Ints, values: Floats
) -> int:
    states = read(b, b.gep(row, [first]))
    mask = b.and_(b.fcmp_unordered("!=", states, FLOATS(0.0)), first_lanes(b, b.sub(stop, first)))
    numbers = b.add(LANE_NUMBERS, splat(b, b.trunc(first, I32)))
    numbers = b.mul(numbers, splat(b, b.trunc(width, I32)))
    write(b, values, llvm(b, "x86.avx512.mask.compress.v16f32", FLOATS, states, states, mask))
    write(b, offsets, llvm(b, "x86.avx512.mask.compress.v16i32", INTS, numbers, numbers, mask))
    count: int = llvm(b, "ctpop.i64", I64, b.zext(b.bitcast(mask, ir.IntType(LANES)), I64))
    return count


@kernel
def _append_by_vectors(row: Floats, size: int, width: int, offsets: Ints, values: Floats) -> int:
    count = 0
    for first in range(0, size, LANES):
        count += _compress(row, first, size, width, offsets + count, values + count)
    return count


@primitive
def _nonzero_bits(b: Builder, address: Floats, count: int) -> int:
    """A bit for each of the first `count` of 64 values that is not zero."""
    values = read(b, address, VectorType(WIDE).llvm)
    beyond = b.select(b.icmp_signed("<", count, I64(WIDE)), b.shl(I64(-1), count), I64(0))
    is_nonzero = b.bitcast(b.fcmp_unordered("!=", values, values.type(0.0)), I64)
    bits: int = b.and_(is_nonzero, b.not_(beyond))
    return bits


@primitive
def _lowest_bit(b: Builder, bits: int) -> int:
    number: int = llvm(b, "cttz.i64", I64, bits, ir.IntType(1)(1))
    return number


@kernel
def _append_by_bits(row: Floats, size: int, width: int, offsets: Ints, values: Floats) -> int:
    count = 0
    for first in range(0, size, WIDE):
        bits = _nonzero_bits(row + first, size - first)
        while bits:
            k = first + _lowest_bit(bits)
            offsets[count], values[count] = k * width, row[k]
            bits, count = bits & (bits - 1), count + 1
    return count


_append = _append_by_vectors if AVX512 else _append_by_bits
"""List a row's non-zeros and return their number. It may write one vector past the list's end."""


@kernel
def _all_ones(values: Floats, count: int) -> bool:
    errors = vector(0.0)
    for n in range(0, count, LANES):
        errors = errors + only_first(count - n, absolute(load(values + n) - 1), 0.0)
    return total(errors) == 0


def _products(lanes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The sparse and the dense product for that many columns: out = start + states @ strip."""
    kind = VectorType(lanes)
    Sums: Any = Annotated[Any, kind]

    @primitive
    def get(b: Builder, address: Floats) -> Sums:
        return read(b, address, kind.llvm)

    @primitive
    def put(b: Builder, address: Floats, sums: Sums) -> None:
        write(b, address, sums)

    def scaled(b: Builder, sums: Sums, factor: Floats, row: Sums) -> Sums:
        return multiply_add(b, splat(b, b.load(factor), lanes), row, sums)

    @primitive
    def added(b: Builder, sums: Sums, factor: Floats, row: Sums) -> Sums:
        return scaled(b, sums, factor, row)

    @primitive
    def summed(
        b: Builder, sums: Sums, offsets: Ints, values: Floats, ones: bool, count: int, strip: Floats
    ) -> Sums:
        """Loops that LLVM may not unroll, which would give each a second end to mispredict."""
        slot = cgutils.alloca_once_value(b, sums)
        with b.if_else(ones) as branches:
            for branch, plain in zip(branches, (True, False), strict=True):
                with branch:
                    with cgutils.for_range(b, count) as loop:
                        offset, factor = b.gep(offsets, [loop.index]), b.gep(values, [loop.index])
                        row, sums = read(b, b.gep(strip, [b.load(offset)]), kind.llvm), b.load(slot)
                        b.store(b.fadd(row, sums) if plain else scaled(b, sums, factor, row), slot)
                        body = b.block
                    never_unroll(body)
        return b.load(slot)

    @kernel
    def sparse(
        csr: Csr, ones: bool, rows: int, strip: Floats, ahead: Matrix, start: Matrix, out: Matrix
    ) -> None:
        """Meanwhile it prefetches the next strip, which has `ahead.pitch` values."""
        for row in range(rows):
            if 8 * LANES * row < ahead.pitch:
                for line in range(8):
                    prefetch(ahead.values + (8 * row + line) * LANES)
            first, count = csr.edges[row], csr.edges[row + 1] - csr.edges[row]
            if count or start.pitch != out.pitch:
                sums = get(start.values + row * start.pitch)
                sums = summed(sums, csr.offsets + first, csr.values + first, ones, count, strip)
                put(out.values + row * out.pitch, sums)

    @kernel
    def dense(
        states: Matrix, rows: int, depth: int, strip: Matrix, start: Matrix, out: Matrix
    ) -> None:
        before, step, pitch = start.values, start.pitch, states.pitch
        for a in range(0, rows, 4):  # past the end, the last row is done more than once
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            first, second = get(before + a * step), get(before + b * step)
            third, fourth = get(before + c * step), get(before + d * step)
            for k in range(depth):
                row, column = get(strip.values + k * strip.pitch), states.values + k
                first = added(first, column + a * pitch, row)
                second = added(second, column + b * pitch, row)
                third = added(third, column + c * pitch, row)
                fourth = added(fourth, column + d * pitch, row)
            put(out.values + a * out.pitch, first)
            put(out.values + b * out.pitch, second)
            put(out.values + c * out.pitch, third)
            put(out.values + d * out.pitch, fourth)

    return sparse, dense


_sparse_narrow, _dense_narrow = _products(LANES)
_sparse_wide, _dense_wide = _products(WIDE)


@kernel
def _to_csr(states: Matrix, rows: int, depth: int, width: int, csr: Csr) -> bool:
    """List the non-zeros, but give up if they are too many to gain by it."""
    count, most = 0, depth * (WIDE_SHARE if width == WIDE else NARROW_SHARE)
    csr.edges[0] = 0
    for row in range(rows):
        source = states.values + row * states.pitch
        count += _append(source, depth, width, csr.offsets + count, csr.values + count)
        csr.edges[row + 1] = count
        if count > most * (row + 4):
            return False
    return True


@kernel
def _from(matrix: Matrix, column: int) -> Matrix:
    return Matrix(matrix.values + column, matrix.pitch)


@kernel
def multiply(
    states: Matrix, rows: int, depth: int, strips: Matrix, columns: int, start: Matrix, out: Matrix
) -> None:
    """out[rows, columns] = start + states[rows, depth] @ strips, whose pitch is their height.

    `start` is either `out` itself, or one row for all.
    """
    width, height = LANES if columns <= LANES else WIDE, strips.pitch
    csr = Csr(
        as_ints(stack_array(ROWS + 1)),
        as_ints(stack_array(MOST_NONZEROS)),
        stack_array(MOST_NONZEROS),
    )
    for first in range(0, max(depth, 1), DEPTH):
        part, span = _from(states, first), min(DEPTH, depth - first)
        is_sparse = span > LANES and _to_csr(part, rows, span, width, csr)
        ones = is_sparse and _all_ones(csr.values, csr.edges[rows])
        for j in range(0, columns, width):
            strip, rest = strips.values + (j * height + first * width), min(width, columns - j)
            ahead = Matrix(strip + height * width, span * width if j + width < columns else 0)
            if is_sparse and rest > LANES:
                _sparse_wide(csr, ones, rows, strip, ahead, _from(start, j), _from(out, j))
            elif is_sparse:
                _sparse_narrow(csr, ones, rows, strip, ahead, _from(start, j), _from(out, j))
            elif AVX512 and rest > 2 * LANES:  # fewer registers cannot hold four wide sums
                _dense_wide(part, rows, span, Matrix(strip, width), _from(start, j), _from(out, j))
            else:
                for n in range(j, j + rest, LANES):
                    narrow = Matrix(strip + (n - j), width)
                    _dense_narrow(part, rows, span, narrow, _from(start, n), _from(out, n))
        start = out
