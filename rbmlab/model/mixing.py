"""The steps that a model's samples need, where those are measured."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import torch

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.machines.dbn import DBN
from rbmlab.core.machines.pairwise import Pairwise
from rbmlab.core.mcmc.mixing import MOST_STEPS, Mixing, mixing_of
from rbmlab.core.mcmc.sampling import LAST_STEPS, equilibrate
from rbmlab.core.random import seeded
from rbmlab.core.rbm import Visible
from rbmlab.errors import require
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.model.model import Model

CHAINS = 200


def is_timed(model: Model) -> bool:
    """Other models draw their starts in the right proportions, and need only leave them."""
    machine = model.machine
    if not isinstance(machine, DBN):
        return False
    hidden = (machine.top.chains or {}).get("hidden")
    has_rungs = hidden is not None and hidden.ndim == 3
    return isinstance(machine, Pairwise) or (model.schema.encoder.times_chains and not has_rungs)


@torch.no_grad()
def measure_mixing(model: Model, given: Visible | None = None, most: int = MOST_STEPS) -> Mixing:
    machine, run_chains = model.machine, fastest_chains()
    assert isinstance(machine, DBN)
    generator = seeded("mixing", device=machine.device)
    given = {} if machine.is_deep else given or {}
    start = equilibrate(machine.top, CHAINS, LAST_STEPS, generator, given, None, run_chains).visible
    held = {name: values.expand(CHAINS, -1) for name, values in given.items()}
    return mixing_of(machine.top, start, held, generator, run_chains, most)


def steps_for(model: Model, given: Visible, asked: int | None) -> int:
    """Twice those after which the chains have forgotten their start, unless a number is `asked`."""
    if not is_timed(model):
        return asked or model.machine.usual_steps
    if model.schema.encoder.times_chains and model.config.model.objective["class_path"] == "plm":
        warn(
            "This model was trained by pseudo-likelihood, whose samples may favour a part of the "
            "family. For faithful ones, train with --config sequences/bmdca."
        )
    mixing = measure_mixing(model, given, asked or MOST_STEPS)
    if asked:
        if not mixing.has_mixed:
            warn(f"The samples depend on where their chains began: {mixing}.")
        return asked
    require(
        mixing.has_mixed,
        f"This model's chains do not forget where they began: {mixing}, and {MOST_STEPS:,} would "
        "not be enough. Its samples would show those starts, and not the model. Train with a "
        "stronger penalty or, to take such samples all the same, give a number of steps.",
    )
    steps = 2 * max(mixing.steps, LAST_STEPS)
    logging.getLogger("rbmlab").info(
        f"The chains forget their start within {mixing.steps:,} steps, so each makes {steps:,}."
    )
    return steps
