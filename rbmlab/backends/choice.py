"""The one place where a backend is chosen."""

import logging
from collections.abc import Callable

from torch import Generator

from rbmlab.backends.base import Backend, CudaGraphs, Work
from rbmlab.backends.cpu.backend import Kernels
from rbmlab.core.mcmc.gibbs import ChainResult, ChainRunner, GibbsSchedule
from rbmlab.core.rbm import RBM, Visible

BACKENDS = Kernels(), CudaGraphs(), Backend()
"""Fastest first. The last can do everything."""


def _first_that_can(cannot: Callable[[Backend], str | None]) -> tuple[Backend, str]:
    """The backend, and its name with any reason why it is not the fastest."""
    fastest, *slower = BACKENDS
    if not (reason := cannot(fastest)):
        return fastest, fastest.name
    chosen = next(backend for backend in slower if not cannot(backend))
    return chosen, f"{chosen.name}: {reason}"


def for_updates(work: Work) -> tuple[Backend, str]:
    return _first_that_can(lambda backend: backend.cannot_update(work))


def fastest_chains(purpose: str | None = None) -> ChainRunner:
    """Gibbs steps by the backend that suits each RBM. With a `purpose`, it says once which."""

    def run_chains(
        rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
    ) -> ChainResult:
        nonlocal purpose
        backend, name = _first_that_can(lambda backend: backend.cannot_walk(rbm))
        if purpose:
            logging.getLogger("rbmlab").info("%s runs on %s.", purpose, name)
            purpose = None
        return backend.run_chains(rbm, visible, schedule, generator)

    return run_chains
