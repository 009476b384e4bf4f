"""The product of `products.py` on strips of 16-bit whole numbers, for states within -1 and 1.

A register holds twice as many of them, and a cache too. Each run of `DEPTH` rows is summed on its
own. A sum that would overflow stays at the end of the range.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from rbmlab.backends.cpu.intrinsics import (
    I16,
    I64,
    Builder,
    Floats,
    Ints,
    Shorts,
    as_floats,
    as_ints,
    llvm,
    never_unroll,
    prefetch,
    primitive,
    separate,
    stack_array,
)
from rbmlab.backends.cpu.nonzeros import Csr, Matrix, all_ones, to_csr
from rbmlab.backends.cpu.products import DEPTH, ROWS
from rbmlab.backends.cpu.vectors import (
    AVX512,
    FEATURES,
    FLOATS,
    INTS,
    LANES,
    WIDE,
    Vector,
    joined,
    load,
    multiply_add,
    read,
    shuffled,
    splat,
    write,
    write_transposed,
)

IS_AVAILABLE = "+avx2" in FEATURES
LARGEST = 2**15 - 1
_SUMS = ir.VectorType(I16, WIDE)
_MOST_NONZEROS = DEPTH * ROWS + LANES


class FixedStrips(NamedTuple):
    values: Shorts
    height: int
    quanta: Floats
    """What a 1 stands for in each column."""


def _rounded(b: Builder, values: Any) -> Any:
    for order, limit in ("<", LARGEST), (">", -LARGEST - 1):
        values = b.select(b.fcmp_ordered(order, values, FLOATS(limit)), values, FLOATS(limit))
    shifted = b.fadd(values, FLOATS(1.5 * 2**23))  # which leaves the number in the last bits
    return b.trunc(b.bitcast(shifted, INTS), ir.VectorType(I16, LANES))


@primitive
def store_rounded(b: Builder, address: Shorts, values: Vector) -> None:
    write(b, address, _rounded(b, values))


@primitive
def transpose_fixed(
    b: Builder, source: Shorts, step: int, target: Shorts, target_step: int
) -> None:
    write_transposed(b, source, step, target, target_step)


@primitive
def _store_factors(b: Builder, address: Floats, states: Vector) -> None:
    """Each as two copies of -2^15 times it, since +2^15 would not fit."""
    factors = b.zext(_rounded(b, b.fmul(states, FLOATS(-(2.0**15)))), INTS)
    write(b, address, b.or_(factors, b.shl(factors, INTS(16))))


def _times(b: Builder, row: Any, factor: Any) -> Any:
    """row × factor / 2^15, rounded."""
    name, lanes = ("avx512.pmul.hr.sw.512", 32) if AVX512 else ("avx2.pmul.hr.sw", 16)
    kind = ir.VectorType(I16, lanes)
    factors = b.bitcast(splat(b, b.load(factor), lanes // 2), kind)
    parts = (shuffled(b, row, row, range(at, at + lanes)) for at in range(0, WIDE, lanes))
    return joined(b, [llvm(b, f"x86.{name}", kind, part, factors) for part in parts])


@primitive
def _sum_row(
    b: Builder, offsets: Ints, factors: Floats, ones: bool, count: int, strip: Shorts,
    quanta: Floats, start: Floats, out: Floats,
) -> None:  # fmt: skip
    slot = cgutils.alloca_once(b, _SUMS)
    b.store(_SUMS(None), slot)
    with b.if_else(ones) as branches:
        for branch, plain in zip(branches, (True, False), strict=True):
            with branch:
                with cgutils.for_range(b, count) as loop:
                    row = read(b, b.gep(strip, [b.load(b.gep(offsets, [loop.index]))]), _SUMS)
                    term = row if plain else _times(b, row, b.gep(factors, [loop.index]))
                    name = f"{'sadd' if plain else 'ssub'}.sat.v{WIDE}i16"
                    b.store(llvm(b, name, _SUMS, b.load(slot), term), slot)
                    body = b.block
                never_unroll(body)
    sums = b.load(slot)
    for at in range(0, WIDE, LANES):
        part = b.sitofp(shuffled(b, sums, sums, range(at, at + LANES)), FLOATS)
        scale, before = (read(b, b.gep(values, [I64(at)])) for values in (quanta, start))
        write(b, b.gep(out, [I64(at)]), multiply_add(b, part, scale, before))


@separate
def multiply_fixed(
    states: Matrix, rows: int, depth: int, strips: FixedStrips, columns: int, start: Matrix,
    out: Matrix,
) -> None:  # fmt: skip
    """As `multiply`, for wide strips."""
    edges, offsets = as_ints(stack_array(ROWS + 1)), as_ints(stack_array(_MOST_NONZEROS))
    factors = stack_array(_MOST_NONZEROS)
    for first in range(0, max(depth, 1), DEPTH):
        part, span = Matrix(states.values + first, states.pitch), min(DEPTH, depth - first)
        to_csr(part, rows, span, WIDE, 1.0, Csr(edges, offsets, factors))
        ones = all_ones(factors, edges[rows])
        for n in range(0, 0 if ones else edges[rows], LANES):
            _store_factors(factors + n, load(factors + n))
        for j in range(0, columns, WIDE):
            strip = strips.values + (j * strips.height + first * WIDE)
            ahead = as_floats(strip + strips.height * WIDE)
            for row in range(rows):
                if 4 * row < span:
                    for line in range(8):
                        prefetch(ahead + (8 * row + line) * LANES)
                at, count = edges[row], edges[row + 1] - edges[row]
                if count or start.pitch != out.pitch:
                    before, after = start.values + row * start.pitch, out.values + row * out.pitch
                    _sum_row(
                        offsets + at, factors + at, ones, count, strip, strips.quanta + j,
                        before + j, after + j,
                    )  # fmt: skip
        start = out
