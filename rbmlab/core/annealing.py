"""Annealing between the base rates (β = 0) and the model (β = 1)."""

from itertools import pairwise

import torch
from torch import Generator, Tensor

from rbmlab.core.rbm import RBM, Visible


def base_log_partition(rbm: RBM, draws: Tensor | None) -> Tensor:
    """log Z at β = 0, where the blocks are independent."""
    total = rbm.hidden.log_partition(torch.zeros_like(rbm.bias)).double()
    for block in rbm.blocks.values():
        total = total + block.log_partition(block.base_field.double(), draws)
    return total


def base_sample(rbm: RBM, rows: int, draws: Tensor | None, generator: Generator) -> Visible:
    """Exact draws at β = 0."""
    return rbm.sample_visible(rbm.bias.new_zeros(rows, rbm.hidden_size), generator, draws, 0.0)


def anneal(
    rbm: RBM,
    visible: Visible,
    steps: int,
    generator: Generator,
    *,
    reverse: bool = False,
    clamped: Visible | None = None,
) -> tuple[Visible, Tensor]:
    """Carry rows from β = 0 to 1, or back; return them with their log importance weights.

    If the rows start as draws at the first β, the mean weight estimates Z(last β) / Z(first β).
    """
    betas = torch.linspace(0, 1, steps + 1, dtype=torch.float64).tolist()
    if reverse:
        betas.reverse()
    draws = rbm.draws(visible)
    log_weights = rbm.bias.new_zeros((), dtype=torch.float64)
    for before, beta in pairwise(betas):
        field = rbm.hidden_field(visible)
        tempered = beta * field
        gain = rbm.hidden.log_partition(tempered) - rbm.hidden.log_partition(before * field)
        log_weights = log_weights + (gain + (beta - before) * rbm.tilt(visible)).double()
        hidden = rbm.hidden.sample(tempered, generator)
        visible = rbm.sample_visible(hidden, generator, draws, beta) | (clamped or {})
    return visible, log_weights
