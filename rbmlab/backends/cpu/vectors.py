"""Sixteen floats as one value, which LLVM lays out in whatever registers the processor has.

Vectors have the four arithmetic operators, and a number serves wherever a vector is wanted.
"""

import math
import operator
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import codegen
from numba.core.typeconv import Conversion

from rbmlab.backends.cpu.intrinsics import F32, F64, I32, I64, Builder, Floats, llvm, primitive

LANES = 16
WIDE = 4 * LANES
_FEATURES = config.CPU_FEATURES
FEATURES = codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES
AVX512 = "+avx512f" in FEATURES and "+avx512bw" in FEATURES
LARGEST_POWER = 80.0
"""Powers of two are held within this, so that no result is infinite or denormal."""
_SERIES = np.polynomial.Chebyshev.interpolate(lambda r: np.expm1(r * np.log(2)) / r, 5, (-0.5, 0.5))
_POWERS_OF_TWO = [1.0, *map(float, _SERIES.truncate(5).convert(kind=np.polynomial.Polynomial).coef)]


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.llvm = ir.VectorType(F32, lanes)
        super().__init__(f"Vector{lanes}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


class _Model(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


_VECTOR = VectorType(LANES)
Vector = Annotated[Any, _VECTOR]
FLOATS, INTS = _VECTOR.llvm, ir.VectorType(I32, LANES)
LANE_NUMBERS = INTS(list(range(LANES)))


def splat(b: Builder, value: Any, lanes: int = LANES) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    return b.shuffle_vector(
        b.insert_element(empty, value, I32(0)), empty, ir.VectorType(I32, lanes)(None)
    )


def _from_number(context: Any, b: Builder, number: Any, kind: VectorType, value: Any) -> Any:
    return splat(b, context.cast(b, value, number, types.float32), kind.llvm.count)


def _allow(operation: Any, instruction: str) -> None:
    def write(context: Any, b: Builder, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = (context.cast(b, *pair, _VECTOR) for pair in pairs)
        return getattr(b, instruction)(*operands, flags=["contract"])

    extending.type_callable(operation)(
        lambda _: lambda x, y: _VECTOR if _VECTOR in (x, y) else None
    )
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(operation, *pair)(write)


extending.register_model(VectorType)(_Model)
extending.lower_cast(types.Number, VectorType)(_from_number)
_allow(operator.add, "fadd")
_allow(operator.sub, "fsub")
_allow(operator.mul, "fmul")
_allow(operator.truediv, "fdiv")


def read(b: Builder, address: Floats, kind: Any = FLOATS) -> Any:
    return b.load(b.bitcast(address, kind.as_pointer()), align=4)


def write(b: Builder, address: Floats, values: Any) -> None:
    b.store(values, b.bitcast(address, values.type.as_pointer()), align=4)


def multiply_add(b: Builder, x: Any, y: Any, z: Any) -> Any:
    return llvm(b, f"fmuladd.v{x.type.count}f32", x.type, x, y, z)


def shuffled(b: Builder, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Those lanes of both vectors, laid end to end."""
    numbers = list(lanes)
    return b.shuffle_vector(first, second, ir.VectorType(I32, len(numbers))(numbers))


def joined(b: Builder, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [shuffled(b, *pair, lanes) for pair in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def polynomial(b: Builder, x: Any, coefficients: list[float]) -> Any:
    """The constant comes first."""
    series, *terms = map(FLOATS, reversed(coefficients))
    for term in terms:
        series = multiply_add(b, series, x, term)
    return series


def first_lanes(b: Builder, count: int) -> Any:
    return b.icmp_signed("<", LANE_NUMBERS, splat(b, b.trunc(count, I32)))


@primitive
def vector(b: Builder, number: Vector) -> Vector:
    return number


@primitive
def load(b: Builder, address: Floats) -> Vector:
    return read(b, address)


@primitive
def store(b: Builder, address: Floats, values: Vector) -> None:
    write(b, address, values)


@primitive
def load_first(b: Builder, address: Floats, count: int) -> Vector:
    """Reads `count` values at most, and has zeros in any other lanes."""
    pointer, mask = b.bitcast(address, FLOATS.as_pointer()), first_lanes(b, count)
    return llvm(b, "masked.load.v16f32.p0", FLOATS, pointer, I32(4), mask, FLOATS(0.0))


@primitive
def store_first(b: Builder, address: Floats, count: int, values: Vector) -> None:
    """Writes `count` values at most."""
    with b.if_else(b.icmp_signed(">=", count, I64(LANES))) as (whole, part):
        with whole:  # AMD's AVX2 processors are slow to store through a mask
            write(b, address, values)
        with part:
            pointer, mask = b.bitcast(address, FLOATS.as_pointer()), first_lanes(b, count)
            llvm(b, "masked.store.v16f32.p0", ir.VoidType(), values, pointer, I32(4), mask)


@primitive
def store_in_row(b: Builder, address: Floats, count: int, values: Vector) -> None:
    """A faster `store_first`, which writes the other lanes back, so they must be this thread's."""
    with b.if_else(b.icmp_signed(">=", count, I64(LANES))) as (whole, part):
        with whole:
            write(b, address, values)
        with part:
            write(b, address, b.select(first_lanes(b, count), values, read(b, address)))


@primitive
def only_first(b: Builder, count: int, values: Vector, rest: Vector) -> Vector:
    return b.select(first_lanes(b, count), values, rest)


@primitive
def if_less(b: Builder, x: Vector, y: Vector, then: Vector, otherwise: Vector) -> Vector:
    """A NaN is not less."""
    return b.select(b.fcmp_ordered("<", x, y), then, otherwise)


@primitive
def maximum(b: Builder, x: Vector, y: Vector) -> Vector:
    return b.select(b.fcmp_ordered(">", x, y), x, y)


@primitive
def absolute(b: Builder, x: Vector) -> Vector:
    return llvm(b, "fabs.v16f32", FLOATS, x)


@primitive
def sign(b: Builder, x: Vector) -> Vector:
    above, below = (b.uitofp(b.fcmp_ordered(order, x, FLOATS(0.0)), FLOATS) for order in "><")
    return b.fsub(above, below)


@primitive
def sqrt(b: Builder, x: Vector) -> Vector:
    return llvm(b, "sqrt.v16f32", FLOATS, x)


@primitive
def exp(b: Builder, x: Vector) -> Vector:
    """2^n times a polynomial for 2^r, where n is whole and |r| <= 1/2: good to 3 in 10^7."""
    power = b.fmul(x, FLOATS(1 / math.log(2)))
    for order, limit in ("<", LARGEST_POWER), (">", -LARGEST_POWER):
        power = b.select(b.fcmp_ordered(order, power, FLOATS(limit)), power, FLOATS(limit))
    shifted = b.fadd(power, FLOATS(1.5 * 2**23))  # which leaves n in the last bits
    rest = b.fsub(power, b.fsub(shifted, FLOATS(1.5 * 2**23)))
    series = polynomial(b, rest, _POWERS_OF_TWO)
    exponent = b.shl(b.bitcast(shifted, INTS), INTS(23))
    return b.bitcast(b.add(b.bitcast(series, INTS), exponent), FLOATS)


@primitive
def log(b: Builder, x: Vector) -> Vector:
    """Of x = 2^n m above 0, with m near 1, by the series of log m = 2 atanh((m - 1) / (m + 1))."""
    bits = b.bitcast(x, INTS)
    power = b.ashr(b.sub(bits, b.bitcast(FLOATS(0.5**0.5), INTS)), INTS(23))
    near = b.bitcast(b.sub(bits, b.shl(power, INTS(23))), FLOATS)
    ratio = b.fdiv(b.fsub(near, FLOATS(1.0)), b.fadd(near, FLOATS(1.0)))
    series = b.fmul(ratio, polynomial(b, b.fmul(ratio, ratio), [2 / k for k in range(1, 11, 2)]))
    return multiply_add(b, b.sitofp(power, FLOATS), FLOATS(math.log(2)), series)


def _reduce(b: Builder, values: Any, join: Any) -> Any:
    """The lanes joined in halves, in an order that is the same on every processor."""
    for half in (8, 4, 2, 1):
        values = join(*(shuffled(b, values, values, range(at, at + half)) for at in (0, half)))
    return b.fpext(b.extract_element(values, I32(0)), F64)


@primitive
def total(b: Builder, values: Vector) -> float:
    return _reduce(b, values, b.fadd)  # type: ignore[no-any-return]


@primitive
def largest(b: Builder, values: Vector) -> float:
    return _reduce(b, values, lambda x, y: b.select(b.fcmp_ordered(">", x, y), x, y))  # type: ignore[no-any-return]


@primitive
def total_log(b: Builder, values: Vector) -> float:
    """The sum of the logarithms of values from 1 to 2^63, whose product fits in a double."""
    product = _reduce(b, b.fpext(values, ir.VectorType(F64, LANES)), b.fmul)
    return llvm(b, "log.f64", F64, product)  # type: ignore[no-any-return]


def write_transposed(b: Builder, source: Any, step: int, target: Any, target_step: int) -> None:
    """Values move only within 128 bits, which is the shuffle that every processor does fast."""
    element = source.type.pointee
    few = 4 if element == F32 else 8

    def piece(row: int, column: int) -> Any:
        address = b.gep(source, [b.add(b.mul(step, I64(row)), I64(column))])
        return read(b, address, ir.VectorType(element, few))

    halves = [
        [n - n % few + at + n % few // 2 + LANES * (n % 2) for n in range(LANES)]
        for at in (0, few // 2)
    ]
    for first in range(0, LANES, few):
        rows = [joined(b, [piece(k, first) for k in range(n, LANES, few)]) for n in range(few)]
        for _ in range(few.bit_length() - 1):
            pairs = zip(rows[: few // 2], rows[few // 2 :], strict=True)
            rows = [shuffled(b, *pair, half) for pair in pairs for half in halves]
        for n, row in enumerate(rows, first):
            write(b, b.gep(target, [b.mul(target_step, I64(n))]), row)


@primitive
def transpose(b: Builder, source: Floats, step: int, target: Floats, target_step: int) -> None:
    """Copy 16 rows of 16 values as columns. The steps are the distances between rows."""
    write_transposed(b, source, step, target, target_step)
