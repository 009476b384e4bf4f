"""The one compiled function, and the call that runs it on torch's threads."""

import hashlib
import logging
import pickle
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from rbmlab import private
from rbmlab.backends.cpu.gibbs import walk
from rbmlab.backends.cpu.intrinsics import OPTIONS, Builder, call, link_kernels, primitive
from rbmlab.backends.cpu.records import PACK, UNPACK, Call, Table, Walk
from rbmlab.backends.cpu.threads import share, thread_for
from rbmlab.backends.cpu.update import update
from rbmlab.backends.cpu.weights import pack
from rbmlab.progress import Bar
from rbmlab.threads import usable_threads

WORK_PER_THREAD = 500_000
"""Multiplications in a pass, counted as if dense, that pay for one more thread."""

_lock = threading.Lock()


@primitive
def _call_at(b: Builder, address: int) -> Call:
    return b.inttoptr(address, ir.IntType(8).as_pointer())  # type: ignore[no-any-return]


def _entry(digest: str) -> Any:
    """Numba notices changes to this file alone, but it keeps a closure's values in its key."""

    def entry(address: int) -> None:
        _ = digest
        args = _call_at(address)
        thread_id, threads, barrier = 0, 1, args.barrier
        first, stop = 0, args.models
        if barrier:
            thread_id, threads = call(args.thread_number), call(args.thread_count)
        if args.models > 1:  # each thread takes whole models, and works alone on them
            first, stop = share(0, args.models, thread_id, threads)
            thread_id, threads, barrier = 0, 1, 0
        for model in range(first, stop):
            net = args.walk.net if args.is_walk else args.updates[model].net
            thread = thread_for(net, thread_id, threads, barrier)
            if args.phases & PACK:
                pack(net, thread, False)
            if args.is_walk:
                low, high = share(0, args.walk.rows, thread_id, threads)
                walk(args.walk, low, high, args.first, args.stop)
            else:
                for number in range(args.first, args.stop):
                    update(args.updates[model], thread, number, args.phases)
            if args.phases & UNPACK:
                pack(net, thread, True)
        link_kernels()

    return entry


class _CompileWarning(event.Listener):  # type: ignore[misc]
    """Numba tells its listeners of a compilation, but not of what it finds in its cache."""

    def __init__(self, text: str) -> None:
        self.text = text

    def on_start(self, _: Any) -> None:
        if self.text:
            logging.getLogger("rbmlab").warning(self.text)
        self.text = ""

    def on_end(self, _: Any) -> None: ...


def _compile(text: str, cache: bool) -> Any:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    # The name is that of the cache's files, which Numba would let unlike processors race for.
    entry = _entry(digest)
    processor = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    entry.__qualname__ = f"entry_{hashlib.sha256(processor).hexdigest()[:12]}"
    cfunc = numba.cfunc("void(int64)", cache=cache, **OPTIONS)
    with event.install_listener("numba:compile", _CompileWarning(text)), Bar("Compiling"):
        try:
            return cfunc(entry)
        except (EOFError, pickle.UnpicklingError):  # a full disk or a crash has cut a file short
            FunctionCache(entry).flush()
            return cfunc(entry)


@cache
def _compiled() -> Any:
    text = "Compiling the kernels for this processor, which takes about fifteen seconds."
    try:
        return _compile(f"{text} They are then kept for later runs.", cache=True)
    except (RuntimeError, OSError) as error:  # Numba's, for no folder to write in, or a full one
        logging.getLogger("rbmlab").warning(
            "The kernels cannot be cached (%s). Set NUMBA_CACHE_DIR to a writable folder.", error
        )
        return _compile(text, cache=False)


def compiled() -> Any:
    """The entry point, which the first call compiles or finds in Numba's cache."""
    with _lock:
        return _compiled()


def threads_for(models: int, work: int) -> int:
    """As many of torch's threads as pay."""
    wanted = models if models > 1 else work // WORK_PER_THREAD
    return min(usable_threads(), wanted)


class Runner:
    """Calls the kernels on some `Updates`, or on a `Walk`. `work` is that of one pass."""

    def __init__(self, job: Table, work: int) -> None:
        self.function, self.job, self.work = compiled(), job, work
        self.call = np.zeros(1, Call.layout)
        self.address = self.call.ctypes.data

    def __call__(self, phases: int, first: int = 0, stop: int = 0) -> None:
        """Go through those phases, for the updates or steps with those numbers."""
        job, threads = self.job, threads_for(self.job.models, self.work)
        args = job.address, job.address, job.kind is Walk, job.models, first, stop, phases
        if threads > 1 and (openmp := private.openmp()):
            self.call[0] = *args, *openmp.addresses
            openmp.run(self.function.address, self.address, threads, 0)
        else:
            self.call[0] = *args, 0, 0, 0
            self.function.ctypes(self.address)
