"""How likely rows are, short of log Z. Missing cells are summed out."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu.backend import fastest_walk
from rbmlab.core.labels import with_label
from rbmlab.core.likelihood.scores import log_score, marginal_log_score
from rbmlab.core.mcmc.chain_init import start_states
from rbmlab.core.mcmc.sampling import complete
from rbmlab.core.random import seeded
from rbmlab.data.rows import Rows
from rbmlab.model.model import Model

CHAINS, ANNEALING_STEPS = 10, 100
"""With which a row's gaps are summed out."""
STEPS_A_CHAIN, MOST_CHAINS = 50, 50
"""With which their mean is found."""


def _with_gaps(model: Model, rows: Rows, chains: int) -> Iterator[tuple[Tensor, Rows]]:
    return rows.chunks(rows.has_gaps.nonzero()[:, 0].cpu(), chains * model.machine.growth)


@torch.no_grad()
def completed(model: Model, rows: Rows, steps: int, generator: Generator, *, mean: bool) -> Rows:
    """The rows with their gaps filled by the first RBM, given any label that it sees.

    For the mean, the steps are shared among several chains, which may lie in different modes.
    """
    if not rows.observed:
        return rows
    machine, blocks = model.machine, {name: own.clone() for name, own in rows.blocks.items()}
    rbm, walk = machine.first, fastest_walk(machine.first)
    pool = start_states(rbm, steps, generator)
    chains = max(1, min(MOST_CHAINS, steps // STEPS_A_CHAIN)) if mean else 1
    for numbers, chunk in _with_gaps(model, rows, chains):
        chunk = chunk.to(machine.device)
        visible = with_label(rbm, machine.from_data(chunk.with_gaps()), chunk.labels)
        filled = complete(
            rbm, visible, steps // chains, generator, mean=mean, chains=chains, pool=pool, walk=walk
        )
        for name, values in chunk.filled_from(machine.to_data(filled)).items():
            blocks[name][numbers] = values.to(blocks[name].device)
    return Rows(blocks, rows.labels, rows.weights)


@torch.no_grad()
def free_energies(model: Model, rows: Rows) -> Tensor:
    """The first RBM's F, in float64, with any label and any gaps summed out."""
    machine, rbm = model.machine, model.machine.first
    scores = model.apply(lambda visible, _: log_score(rbm, visible).double(), rows)
    if rows.observed:
        generator, walk = seeded("gaps", device=machine.device), fastest_walk(rbm)
        for numbers, chunk in _with_gaps(model, rows, CHAINS):
            visible = machine.from_data(chunk.to(machine.device).with_gaps())
            own = marginal_log_score(rbm, visible, CHAINS, ANNEALING_STEPS, generator, walk)
            scores[numbers] = own
    return -scores
