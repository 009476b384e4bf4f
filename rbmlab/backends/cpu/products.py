"""The one product that serves both passes and the gradient: states times a matrix in strips.

A strip is 64 columns (16 of a narrow matrix), row after row, so a sum of its rows stays in
registers. States that are mostly zeros add up only the rows that are on, and others take a dense
product. Both add in the same order, so the choice changes no bit of the result.
"""

from collections.abc import Callable
from typing import Annotated, Any

from numba.core import cgutils

from rbmlab.backends.cpu.intrinsics import (
    Builder,
    Floats,
    Ints,
    as_ints,
    kernel,
    never_unroll,
    prefetch,
    primitive,
    separate,
    stack_array,
)
from rbmlab.backends.cpu.nonzeros import Csr, Matrix, all_ones, to_csr
from rbmlab.backends.cpu.vectors import (
    AVX512,
    LANES,
    WIDE,
    VectorType,
    multiply_add,
    read,
    splat,
    write,
)

ROWS = 128
"""The most rows in one product."""
DEPTH = 208
"""Rows of a strip that are used together, and about fill the first-level cache."""
WIDE_SHARE, NARROW_SHARE = 0.55, 0.1
"""The share of values that may be on before a dense product is the faster."""
MOST_NONZEROS = int(WIDE_SHARE * DEPTH * (ROWS + 4)) + DEPTH + LANES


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
def _from(matrix: Matrix, column: int) -> Matrix:
    return Matrix(matrix.values + column, matrix.pitch)


@separate
def multiply(
    states: Matrix, rows: int, depth: int, strips: Matrix, columns: int, start: Matrix, out: Matrix
) -> None:
    """out[rows, columns] = start + states[rows, depth] @ strips, whose pitch is their height.

    `start` is either `out` itself, or one row for all.
    """
    width, height = LANES if columns <= LANES else WIDE, strips.pitch
    share = WIDE_SHARE if width == WIDE else NARROW_SHARE
    csr = Csr(
        as_ints(stack_array(ROWS + 1)),
        as_ints(stack_array(MOST_NONZEROS)),
        stack_array(MOST_NONZEROS),
    )
    for first in range(0, max(depth, 1), DEPTH):
        part, span = _from(states, first), min(DEPTH, depth - first)
        is_sparse = span > LANES and to_csr(part, rows, span, width, share, csr)
        ones = is_sparse and all_ones(csr.values, csr.edges[rows])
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
