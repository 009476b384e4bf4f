"""Compiling the `separate` kernels, or finding them in Numba's cache."""

import hashlib
import logging
import pickle
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from rbmlab.backends.cpu.intrinsics import OPTIONS, SLOTS
from rbmlab.collection import without_collection
from rbmlab.progress import Bar

_lock = threading.Lock()
_loaded: dict[Callable[..., Any], Any] = {}


@cache
def _say_once(text: str) -> None:
    logging.getLogger("rbmlab").warning(text)


class _CompileWarning(event.Listener):  # type: ignore[misc]
    """Numba tells its listeners of a compilation, but not of what it finds in its cache."""

    def on_start(self, _: Any) -> None:
        _say_once("Compiling the kernels for this processor, which takes about ten seconds, once.")

    def on_end(self, _: Any) -> None: ...


@cache
def _digest() -> str:
    """Numba notices changes to one file alone, and lets unlike processors race for its files."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    processor = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    return hashlib.sha256(sources + processor).hexdigest()[:12]


def _compile(function: Any, cache: bool) -> Any:
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{_digest()}"  # which names the cache's files
    cfunc = numba.cfunc(SLOTS[function].signature, cache=cache, **OPTIONS)
    try:
        return cfunc(named)
    except (EOFError, pickle.UnpicklingError):  # a full disk or a crash has cut a file short
        FunctionCache(named).flush()
        return cfunc(named)


def _load(function: Callable[..., Any]) -> None:
    try:
        compiled = _compile(function, cache=True)
    except (RuntimeError, OSError):  # Numba's, for no folder to write in, or a full one
        _say_once("The kernels cannot be cached. Set NUMBA_CACHE_DIR to a writable folder.")
        compiled = _compile(function, cache=False)
    SLOTS[function].address.value, _loaded[function] = compiled.address, compiled


def load(*functions: Callable[..., Any]) -> None:
    """Make them ready for kernels to call."""
    if all(function in _loaded for function in functions):
        return
    listening = event.install_listener("numba:compile", _CompileWarning())
    with _lock, listening, Bar("Compiling"), without_collection():
        for function in functions:
            if function not in _loaded:
                _load(function)


def address_of(function: Callable[..., Any]) -> int:
    load(function)
    return int(_loaded[function].address)
