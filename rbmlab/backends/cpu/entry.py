"""The one compiled function, and the team of threads that runs it.

The team is torch's own. Numba's would be a second one, and each spins on the other's cores for
milliseconds after every piece of work.
"""

import hashlib
import logging
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import event

from rbmlab import private
from rbmlab.backends.cpu.gibbs import walk
from rbmlab.backends.cpu.intrinsics import OPTIONS, Builder, call, link_kernels, primitive
from rbmlab.backends.cpu.records import PACK, UNPACK, Call, Walk
from rbmlab.backends.cpu.tables import Table
from rbmlab.backends.cpu.threads import share, team_for
from rbmlab.backends.cpu.update import update
from rbmlab.backends.cpu.weights import pack

WORK_A_THREAD = 500_000
"""Multiplications in a pass, counted as if dense, that pay for one more thread."""

_lock, _first_process = threading.Lock(), os.getpid()


@primitive
def _call_at(b: Builder, address: int) -> Call:
    return b.inttoptr(address, ir.IntType(8).as_pointer())  # type: ignore[no-any-return]


def _entry(digest: str) -> Any:
    """Numba notices changes to this file alone, but it keeps a closure's values in its key."""

    def entry(address: int) -> None:
        _ = digest
        own = _call_at(address)
        thread, threads, barrier, (first, stop) = 0, 1, own.barrier, (0, own.models)
        if barrier:
            thread, threads = call(own.thread_number), call(own.thread_count)
        if own.models > 1:  # each thread takes whole models
            (first, stop), thread, threads, barrier = share(0, stop, thread, threads), 0, 1, 0
        for model in range(first, stop):
            net = own.walk.net if own.walks else own.updates[model].net
            team = team_for(net, thread, threads, barrier)
            if own.phases & PACK:
                pack(net, team, False)
            if own.walks:
                low, high = share(0, own.walk.rows, thread, threads)
                walk(own.walk, low, high, own.first, own.stop)
            else:
                for number in range(own.first, own.stop):
                    update(own.updates[model], team, number, own.phases)
            if own.phases & UNPACK:
                pack(net, team, True)
        link_kernels()

    return entry


class _Notice(event.Listener):  # type: ignore[misc]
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
    with event.install_listener("numba:compile", _Notice(text)):
        return numba.cfunc("void(int64)", cache=cache, **OPTIONS)(_entry(digest))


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
    """As many of torch's threads as pay. A forked process has lost them, and works alone."""
    wanted = models if models > 1 else work // WORK_A_THREAD
    return min(torch.get_num_threads(), wanted) if os.getpid() == _first_process else 1


class Runner:
    """Calls the kernels on some `Updates`, or on a `Walk`. `work` is that of one pass."""

    def __init__(self, job: Table, work: int) -> None:
        self.function, self.job, self.work = compiled(), job, work
        self.call = np.zeros(1, Call.layout)
        self.place = self.call.ctypes.data

    def __call__(self, phases: int, first: int = 0, stop: int = 0) -> None:
        """Go through those phases, for the updates or steps with those numbers."""
        job, threads = self.job, threads_for(self.job.models, self.work)
        own = job.address, job.address, job.kind is Walk, job.models, first, stop, phases
        if threads > 1 and (team := private.openmp()):
            self.call[0] = *own, *team.addresses
            team.run(self.function.address, self.place, threads, 0)
        else:
            self.call[0] = *own, 0, 0, 0
            self.function.ctypes(self.place)
