"""What kernels are written in: pointers, records of them, and four kinds of function.

Kernels see no arrays and check no bounds. That keeps them quick to compile, and lets one C
function, which takes one address, be handed to torch's threads.
"""

import ctypes
import operator
from collections.abc import Callable, Iterable
from typing import (
    Annotated,
    Any,
    ClassVar,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    get_args,
    get_origin,
)

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, ConcreteTemplate, infer_global

P = ParamSpec("P")
R = TypeVar("R")

Floats = Annotated[Any, types.CPointer(types.float32)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Shorts = Annotated[Any, types.CPointer(types.int16)]
Ints = Annotated[Any, types.CPointer(types.int32)]
Longs = Annotated[Any, types.CPointer(types.int64)]
Builder = Any
"""llvmlite's writer of instructions."""

F32, F64 = ir.FloatType(), ir.DoubleType()
I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
OPTIONS = {"error_model": "numpy", "_nrt": False}  # nothing raises, and nothing allocates


class Record:
    """Named numbers and addresses, of eight bytes each, which Python writes and kernels read.

    A field that is itself a record holds the address of the first of any number of them.
    """

    layout: ClassVar[np.dtype[Any]]
    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        fields = cls.__annotations__.items()
        cls.layout = np.dtype([(name, "f8" if hint is float else "i8") for name, hint in fields])
        Record.kinds[cls.__name__] = cls

    def __getitem__(self, number: int) -> Self:
        raise TypeError("Only a kernel can follow an address.")


class _RecordType(types.Type):  # type: ignore[misc]
    """Has the name of its class."""


def _numba_type(hint: Any) -> Any:
    plain = {int: types.int64, float: types.float64, bool: types.boolean, None: types.void}
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([*map(_numba_type, get_args(hint))])
    if hasattr(hint, "_fields"):
        return types.BaseTuple.from_types([*map(_numba_type, hint.__annotations__.values())], hint)
    return plain[hint] if hint in plain else _RecordType(hint.__name__)


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, record: Any, name: str) -> Any:
        return _numba_type(Record.kinds[record.name].__annotations__[name])


def _field(context: Any, b: Builder, record: Any, address: Any, name: str) -> Any:
    hints = Record.kinds[record.name].__annotations__
    kind = context.get_value_type(_numba_type(hints[name]))
    pointer = b.gep(address, [I64(8 * [*hints].index(name))])
    return b.load(b.bitcast(pointer, kind.as_pointer()))


def _offset(context: Any, b: Builder, signature: Any, values: Any) -> Any:
    """`pointer + n`, and `record[n]`."""
    (kind, integer), (address, count) = signature.args, values
    size = Record.kinds[kind.name].layout.itemsize if isinstance(kind, _RecordType) else 1
    return b.gep(address, [b.mul(context.cast(b, count, integer, types.int64), I64(size))])


def _allow_offsets(operation: Any, kind: type) -> None:
    def typer(first: Any, second: Any) -> Any:
        return first if isinstance(first, kind) and isinstance(second, types.Integer) else None

    extending.type_callable(operation)(lambda context: typer)
    extending.lower_builtin(operation, kind, types.Integer)(_offset)


extending.register_model(_RecordType)(extending.models.OpaqueModel)
extending.infer_getattr(_Fields)
extending.lower_getattr_generic(_RecordType)(_field)
_allow_offsets(operator.getitem, _RecordType)
_allow_offsets(operator.add, types.CPointer)


def _define(function: Callable[..., Any], hints: Iterable[Any], write: Callable[..., Any]) -> None:
    """Give a function one signature, to which Numba converts the arguments of each call."""
    *arguments, result = map(_numba_type, hints)
    cases = {"key": staticmethod(function), "cases": [result(*arguments)]}
    infer_global(function, types.Function(type(function.__name__, (ConcreteTemplate,), cases)))
    extending.lower_builtin(function, *arguments)(write)


def primitive(function: Callable[Concatenate[Builder, P], R]) -> Callable[P, R]:
    """A function that writes its own instructions wherever a kernel calls it."""

    def write(context: Any, b: Builder, signature: Any, values: Any) -> Any:
        written = function(b, *values)  # type: ignore[call-arg]
        return context.get_dummy_value() if written is None else written

    _define(function, [*function.__annotations__.values()][1:], write)
    return function  # type: ignore[return-value]


_libraries: dict[Callable[..., Any], Any] = {}
"""The kernels that have been compiled, each after all those that it calls."""
_callees: dict[Callable[..., Any], set[Callable[..., Any]]] = {}
"""All the kernels that each one needs, itself included."""
_callers: list[Callable[..., Any]] = []
"""Those that are being compiled."""


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Python that Numba compiles, when and if a `separate` function that needs it is compiled.

    A kernel only names those that it calls. Numba would copy them in, and so optimise the
    innermost once again for every level above them, which doubles the time of the compilation.
    """
    compiled = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    needed = _callees[function] = {function}

    def write(context: Any, b: Builder, signature: Any, values: Any) -> Any:
        _callers.append(function)
        try:
            compiled.compile(signature)
        finally:
            _callers.pop()
        result = compiled.overloads[signature.args]
        _libraries[function] = result.library
        if _callers:
            _callees[_callers[-1]] |= needed
        else:
            context.add_linking_libs(_libraries[f] for f in reversed(_libraries) if f in needed)
        return context.call_internal(b, result.fndesc, signature, values)

    _define(function, function.__annotations__.values(), write)
    return function


class Slot(NamedTuple):
    """Where callers find the address of a `separate` function, once it is loaded."""

    signature: Any
    address: ctypes.c_void_p


SLOTS: dict[Callable[..., Any], Slot] = {}


def separate(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that is compiled and cached on its own, so only runs that use it wait for it.

    It must be given to `loading.load` before any kernel calls it.
    """
    *arguments, result = map(_numba_type, function.__annotations__.values())
    slot = SLOTS[function] = Slot(result(*arguments), ctypes.c_void_p())
    name = f"{function.__module__}.{function.__name__}"
    binding.add_symbol(name, ctypes.addressof(slot.address))

    def write(context: Any, b: Builder, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(result), [value.type for value in values])
        symbol = b.module.globals.get(name) or ir.GlobalVariable(b.module, I64, name)
        return b.call(b.inttoptr(b.load(symbol), kind.as_pointer()), values)

    _define(function, function.__annotations__.values(), write)
    return function


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A few lines on vectors, whose values stay in the registers of the kernel that calls them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return njit(**options, **OPTIONS)(function)  # type: ignore[no-any-return]


def llvm(b: Builder, name: str, result: Any, *values: Any, **options: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return b.call(cgutils.get_or_insert_function(b.module, kind, f"llvm.{name}"), values, **options)


def never_unroll(body: Any) -> None:
    """Mark the loop that ends in `body`. Its metadata must refer to itself, and so be unique."""
    module = body.module
    metadata = ir.MDValue(module, [], name=str(len(module.metadata)))
    metadata.operands = metadata, module.add_metadata(["llvm.loop.unroll.disable"])
    body.terminator.set_metadata("llvm.loop", metadata)


@primitive
def stack_array(b: Builder, count: int) -> Floats:
    """Memory on the stack, which lasts until the kernel returns."""
    memory = b.alloca(F32, count)
    memory.align = 64
    return memory


@primitive
def as_ints(b: Builder, memory: Floats) -> Ints:
    return b.bitcast(memory, I32.as_pointer())


@primitive
def as_floats(b: Builder, memory: Shorts) -> Floats:
    return b.bitcast(memory, F32.as_pointer())


@primitive
def prefetch(b: Builder, address: Floats) -> None:
    """Ask for a line of memory in the second-level cache. Any address is safe."""
    llvm(b, "prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


@primitive
def call(b: Builder, address: int) -> int:
    """Call a C function without arguments."""
    function = b.inttoptr(address, ir.FunctionType(I32, []).as_pointer())
    return b.sext(b.call(function, []), I64)  # type: ignore[no-any-return]
