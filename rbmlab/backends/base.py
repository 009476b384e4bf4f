"""The interface of a backend, which is also the eager one: plain torch, on any device."""

import os
from collections.abc import Callable
from typing import NamedTuple

from torch import Generator

from rbmlab.backends.eager import Graphed, Update
from rbmlab.core.mcmc import gibbs
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.objectives.gradient import Gradient
from rbmlab.core.rbm import RBM, Visible
from rbmlab.data.batches import Noise


class Work(NamedTuple):
    """A stage's updates, as far as the choice of a backend depends on them."""

    objective: Gradient
    rows: Callable[[], Visible]
    """Gives some of its rows, which show how dense they are."""
    batch_size: int
    is_capturable: bool
    """Whether every update is the same operations on the device, whatever the epoch."""
    noise: Noise = Noise()
    has_unlabelled: bool = False
    """Whether a network's batches hold rows without a target."""


class Backend:
    """A faster one says what it cannot do, so that no option is ignored in silence."""

    name = "the eager path"

    def cannot_update(self, work: Work) -> str | None:
        """The reason, if there is one. It follows from the settings, and never from a timing."""
        return None

    def cannot_walk(self, rbm: RBM) -> str | None:
        return None

    def update_class(self, objective: Gradient) -> type[Update]:
        return Update

    def run_chains(
        self, rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
    ) -> ChainResult:
        return gibbs.run_chains(rbm, visible, schedule, generator)


class CudaGraphs(Backend):
    name = "CUDA graphs"

    def cannot_update(self, work: Work) -> str | None:
        is_wanted = os.environ.get("RBMLAB_CUDA_GRAPHS") == "1"
        is_usable = is_wanted and work.is_capturable and work.objective.trained[0].is_cuda
        return None if is_usable else "there are no graphs"

    def cannot_walk(self, rbm: RBM) -> str | None:
        return "graphs are for updates"

    def update_class(self, objective: Gradient) -> type[Update]:
        return Graphed
