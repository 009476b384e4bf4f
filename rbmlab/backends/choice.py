"""The one place where a backend is chosen."""

import logging
from collections.abc import Callable

from torch import Generator

from rbmlab.backends.base import Backend, CudaGraphs, Work
from rbmlab.backends.cpu.backend import Kernels
from rbmlab.core.mcmc.gibbs import Route, Walk, Walked
from rbmlab.core.rbm import RBM, Visible

BACKENDS = Kernels(), CudaGraphs(), Backend()
"""Fastest first. The last can do everything."""


def _first_that_can(cannot: Callable[[Backend], str | None]) -> tuple[Backend, str]:
    """With its name, and why it is not the fastest."""
    reason = cannot(BACKENDS[0])
    chosen = next(b for b in BACKENDS[1:] if not cannot(b)) if reason else BACKENDS[0]
    return chosen, f"{chosen.name}: {reason}" if reason else chosen.name


def for_updates(work: Work) -> tuple[Backend, str]:
    return _first_that_can(lambda backend: backend.cannot_update(work))


def fastest_walk(purpose: str | None = None) -> Walk:
    """Gibbs steps by the backend that suits each RBM. With a `purpose`, it says once which."""

    def walk(rbm: RBM, visible: Visible, route: Route, generator: Generator) -> Walked:
        nonlocal purpose
        backend, name = _first_that_can(lambda backend: backend.cannot_walk(rbm))
        if purpose:
            logging.getLogger("rbmlab").info("%s runs on %s.", purpose, name)
            purpose = None
        return backend.walk(rbm, visible, route, generator)

    return walk
