"""The call that runs a kernel on torch's threads."""

import ctypes
from collections.abc import Callable

import numpy as np

from rbmlab import private
from rbmlab.backends.cpu.loading import address_of
from rbmlab.backends.cpu.records import Call
from rbmlab.backends.cpu.table import Table
from rbmlab.threads import usable_threads

WORK_PER_THREAD = 500_000
"""Multiplications in a pass, counted as if dense, that pay for one more thread."""


def threads_for(models: int, work: int) -> int:
    """As many of torch's threads as pay."""
    wanted = models if models > 1 else work // WORK_PER_THREAD
    return min(usable_threads(), wanted)


class Runner:
    """Calls a `separate` kernel on a job. `work` is that of one pass."""

    def __init__(self, kernel: Callable[[Call], None], job: Table, work: int) -> None:
        self.kernel, self.job, self.work = address_of(kernel), job, work
        self.alone = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.kernel)
        self.call = np.zeros(1, Call.layout)
        self.address = self.call.ctypes.data

    def __call__(self, phases: int, first: int = 0, stop: int = 0) -> None:
        """Go through those phases, for the updates or steps with those numbers."""
        job, threads = self.job, threads_for(self.job.models, self.work)
        args = *[job.address] * 7, job.models, first, stop, phases
        if threads > 1 and (openmp := private.openmp()):
            self.call[0] = *args, *openmp.addresses
            openmp.run(self.kernel, self.address, threads, 0)
        else:
            self.call[0] = *args, 0, 0, 0
            self.alone(self.address)
