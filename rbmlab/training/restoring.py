"""Checks on the state that a stage resumes from.

Fused optimisers and the kernels write to it without checking its size.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rbmlab.core.rbm import Chains
from rbmlab.errors import RbmlabError, require
from rbmlab.training.progress import Progress

_SCALARS = ("step", "mu_product", "eta", "mu")
_DAMAGED = "The checkpoint is damaged: {} does not fit the model. Restore it from a copy."


@contextmanager
def restoring(progress: Progress) -> Iterator[None]:
    """Turn torch's complaint about a stored state into a message."""
    try:
        yield
    except RuntimeError as error:
        if not progress.updates:
            raise
        raise RbmlabError(_DAMAGED.format("the state of its training")) from error


def require_fitting_state(optimizer: Optimizer, stored: dict[int, Any]) -> None:
    parameters = [own for group in optimizer.param_groups for own in group["params"]]
    for number, state in stored.items():
        require(number in range(len(parameters)), _DAMAGED.format("the optimiser's state"))
        for name, own in state.items():
            shape = () if name in _SCALARS else parameters[number].shape
            is_factor = name.endswith("_var")  # Adafactor's have shapes of their own
            require(
                not isinstance(own, Tensor)
                or ((own.shape == shape or is_factor) and own.isfinite().all()),
                _DAMAGED.format("the optimiser's state"),
            )


def require_like(chains: Chains, fresh: Chains) -> None:
    """A ladder may have grown, but each of its rungs has the same chains."""
    if "hidden" in fresh:
        own = chains.get("hidden", torch.empty(0))
        fits = own.shape[-2:] == fresh["hidden"].shape[-2:] and own.ndim == fresh["hidden"].ndim
        require(fits and own.isfinite().all(), _DAMAGED.format("the state of the chains"))
