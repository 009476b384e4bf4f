"""Gibbs steps at a series of temperatures, of which sampling, imputing and AIS are made."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.rbm import RBM, Visible
from rbmlab.progress import track


@dataclass(frozen=True)
class GibbsSchedule:
    """One step at each of the `betas` but the first, which is where the rows start."""

    betas: Tensor
    held: Visible = field(default_factory=dict)
    """Values that stay as they are, with NaN for the others."""
    averaged: int = 0
    """Over how many of the last steps to average E[v | h], that of counts for one draw."""

    @property
    def steps(self) -> int:
        return len(self.betas) - 1


class ChainResult(NamedTuple):
    visible: Visible
    log_weights: Tensor
    """If the rows were draws at the first β, the mean weight estimates Z(last β) / Z(first β)."""
    means: Visible


ChainRunner = Callable[[RBM, Visible, GibbsSchedule, Generator], ChainResult]
"""`run_chains`, or a faster function with the same meaning."""


def base_sample(rbm: RBM, rows: int, draws: Tensor | None, generator: Generator) -> Visible:
    """Exact draws from the base rates alone (β = 0), where annealing starts."""
    return rbm.sample_visible(rbm.bias.new_zeros(rows, rbm.hidden_size), generator, draws, 0.0)


def base_log_partition(rbm: RBM, draws: Tensor | None) -> Tensor:
    """log Z at β = 0, where the blocks are independent."""
    total = rbm.hidden.log_partition(torch.zeros_like(rbm.bias)).double()
    for block in rbm.blocks.values():
        total = total + block.log_partition(block.base_field.double(), draws)
    return total


def annealing_betas(steps: int) -> Tensor:
    """Betas that anneal from the base rates to the model."""
    return torch.linspace(0, 1, steps + 1, dtype=torch.float64)


def ais_betas(steps: int) -> Tensor:
    """The same, ever more slowly: modes part, and chains slow down, as β nears 1."""
    return 1 - annealing_betas(steps).flip(0).square()


def constant_betas(steps: int) -> Tensor:
    """Betas that stay at the model's temperature."""
    return torch.ones(steps + 1, dtype=torch.float64)


def run_chains(
    rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
) -> ChainResult:
    """Each step weighs the rows for its change of β, and then draws both layers at the new β."""
    rows = next(iter(visible.values())).shape[:-1]
    log_weights = rbm.bias.new_zeros(rows, dtype=torch.float64)
    means = {
        name: torch.zeros_like(values) for name, values in visible.items() if schedule.averaged
    }
    betas = schedule.betas.tolist()
    for step, (last_beta, beta) in enumerate(track(pairwise(betas), total=schedule.steps)):
        upward = rbm.hidden_field(visible)
        tempered = upward if beta == 1 else beta * upward
        if beta != last_beta:
            new = rbm.hidden.log_partition(tempered)
            old = rbm.hidden.log_partition(last_beta * upward)
            log_weights += new - old + (beta - last_beta) * rbm.annealed_score(visible)
        hidden = rbm.hidden.sample(tempered, generator)
        visible, fields = rbm.redraw_visible(visible, hidden, beta, schedule.held, generator)
        if step >= schedule.steps - schedule.averaged:
            for name, block in rbm.blocks.items():
                means[name].add_(block.units.mean(fields[name]), alpha=1 / schedule.averaged)
    return ChainResult(visible, log_weights, means)
