"""Missing cells as latent variables: each has a Gibbs chain, which training carries on."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.machines.base import Machine
from rbmlab.core.mcmc.gibbs import annealing_betas, constant_betas
from rbmlab.data.rows import Rows

PERSISTENT = constant_betas(5)
"""The steps that a row's missing cells make before each use of the row."""
RESTARTED = torch.cat([annealing_betas(30), PERSISTENT[1:]])
"""The same after annealing from the base rates."""
FROM_BASE_RATES = torch.zeros(2)
WARM_UP = 0.1
RESTART_EVERY = 5


def betas_at(epoch: int, done: float) -> Tensor:
    """The temperatures of a redraw, once that share of the stage is done.

    The model learns its draws as data, so bad ones would keep it bad. A young model therefore
    draws from the base rates, and chains restart so that none stays stuck for long.
    """
    return FROM_BASE_RATES if done < WARM_UP else PERSISTENT if epoch % RESTART_EVERY else RESTARTED


def writable_copy(rows: Rows, state: dict[str, Tensor]) -> Rows:
    """A copy whose missing cells `redraw` may write to. They start from any stored `state`."""
    blocks = dict(rows.blocks)
    for name, known in (rows.observed or {}).items():
        blocks[name] = blocks[name].clone(memory_format=torch.contiguous_format)
        if name in state:
            blocks[name][~known] = state[name].to(known.device)
    return replace(rows, blocks=blocks)


def fill_of(rows: Rows) -> dict[str, Tensor]:
    """By block, the values that the missing cells now have."""
    return {name: rows.blocks[name][~known].cpu() for name, known in (rows.observed or {}).items()}


@torch.no_grad()
def redraw(
    machine: Machine, rows: Rows, numbers: Tensor, generator: Generator, betas: Tensor
) -> None:
    """Move the missing cells of those rows on, by Gibbs steps with all else held."""
    numbers = numbers.unique()
    numbers = numbers[rows.has_missing.cpu()[numbers]]
    if not len(numbers):
        return
    for chunk_numbers, chunk in rows.chunks(numbers, machine.growth):
        start, held = machine.from_data(chunk.dense()), machine.from_data(chunk.with_missing())
        drawn = machine.redraw(start, held, chunk.labels, betas, generator, fastest_chains())
        for name, values in chunk.filled_from(machine.to_data(drawn)).items():
            rows.blocks[name][chunk_numbers] = values
