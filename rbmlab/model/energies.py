"""How likely rows are, short of log Z. Missing cells are summed out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.machines.dbn import MARGINAL_CHAINS
from rbmlab.core.mcmc.gibbs import ChainRunner
from rbmlab.core.random import seeded
from rbmlab.data.rows import Rows
from rbmlab.errors import counted
from rbmlab.memory import BYTES_PER_UNIT, require_room
from rbmlab.progress import titled

if TYPE_CHECKING:
    from rbmlab.model.model import Model

STEPS_PER_CHAIN, MOST_CHAINS = 50, 50
"""Of the chains that estimate the mean of a row's missing cells."""


def require_chains_fit(model: Model, chains: int) -> None:
    units = model.schema.width + model.machine.feature_count * model.machine.growth
    subject = f"For {counted(chains, 'chain')} of {counted(units, 'unit')}, it would need"
    require_room(BYTES_PER_UNIT * chains * units, subject, "Ask for fewer.", model.machine.device)


def _incomplete_chunks(model: Model, rows: Rows, chains: int) -> Iterator[tuple[Tensor, Rows]]:
    return rows.chunks(rows.has_missing.nonzero()[:, 0].cpu(), chains * model.machine.growth)


@titled("Filling missing cells")
@torch.no_grad()
def fill_missing(
    model: Model,
    rows: Rows,
    steps: int,
    generator: Generator,
    *,
    mean: bool,
    run_chains: ChainRunner | None = None,
) -> Rows:
    """The rows with their missing cells filled, given any label that the machine sees with them.

    For the mean, the steps are shared among several chains, which may lie in different modes.
    """
    if not rows.observed:
        return rows
    machine, blocks = model.machine, {name: block.clone() for name, block in rows.blocks.items()}
    fill = machine.completion(steps, generator, run_chains or fastest_chains())
    chains = max(1, min(MOST_CHAINS, steps // STEPS_PER_CHAIN)) if mean else 1
    for numbers, chunk in _incomplete_chunks(model, rows, chains):
        chunk = chunk.to(machine.device)
        filled = fill(
            machine.from_data(chunk.with_missing()), chunk.labels, mean=mean, chains=chains
        )
        for name, values in chunk.filled_from(machine.to_data(filled)).items():
            blocks[name][numbers] = values.to(blocks[name].device)
    return Rows(blocks, rows.labels, rows.weights)


@titled("Scoring")
@torch.no_grad()
def free_energies(model: Model, rows: Rows) -> Tensor:
    """F, in float64, with any label and any missing cells summed out."""
    machine = model.machine
    scores = model.apply(lambda visible, _: machine.log_score(visible).double(), rows)
    if rows.observed:
        generator = seeded("gaps", device=machine.device)
        for numbers, chunk in _incomplete_chunks(model, rows, MARGINAL_CHAINS):
            visible = machine.from_data(chunk.to(machine.device).with_missing())
            scores[numbers] = machine.marginal_log_score(visible, generator, fastest_chains())
    return -scores.cpu()
