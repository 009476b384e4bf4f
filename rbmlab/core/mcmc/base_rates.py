"""The base rates alone (β = 0), from which annealing starts."""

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
