"""Missing cells as latent variables: each has a chain of its own, which training carries on."""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_walk
from rbmlab.core.machines.base import Machine
from rbmlab.core.mcmc.gibbs import rising, steady
from rbmlab.data.rows import Rows

ONWARD = steady(5)
"""The steps that a row's gaps make before each use of the row."""
AFRESH = torch.cat([rising(30), ONWARD[1:]])
FROM_BASE_RATES = torch.zeros(2)
WARM_UP = 0.1
FRESH_EVERY = 5


def steps_at(epoch: int, done: float) -> Tensor:
    """The temperatures of a redraw, once that share of the stage is done.

    The model learns its own draws as data, so wild ones would keep it wild. A young model is
    therefore not asked, and no chain stays for long where it once got stuck.
    """
    return FROM_BASE_RATES if done < WARM_UP else ONWARD if epoch % FRESH_EVERY else AFRESH


def with_own_fill(rows: Rows, state: dict[str, Tensor]) -> Rows:
    """A copy whose gaps `redraw` may write to. They start from any stored `state`."""
    blocks = dict(rows.blocks)
    for name, known in (rows.observed or {}).items():
        blocks[name] = blocks[name].clone(memory_format=torch.contiguous_format)
        if name in state:
            blocks[name][~known] = state[name].to(known.device)
    return replace(rows, blocks=blocks)


def fill_of(rows: Rows) -> dict[str, Tensor]:
    return {name: rows.blocks[name][~own].cpu() for name, own in (rows.observed or {}).items()}


@torch.no_grad()
def redraw(
    machine: Machine, rows: Rows, numbers: Tensor, generator: Generator, betas: Tensor
) -> None:
    """Move the gaps of those rows on, by Gibbs steps with all else held."""
    numbers = numbers.unique()
    numbers = numbers[rows.has_gaps.cpu()[numbers]]
    for own, chunk in rows.chunks(numbers, machine.growth) if len(numbers) else ():
        start, held = machine.from_data(chunk.dense()), machine.from_data(chunk.with_gaps())
        drawn = machine.redraw(start, held, chunk.labels, betas, generator, fastest_walk())
        for name, values in chunk.filled_from(machine.to_data(drawn)).items():
            rows.blocks[name][own] = values
