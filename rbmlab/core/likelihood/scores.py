"""The log-probability of rows, short of log Z."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.core.labels import LABEL, code_scores
from rbmlab.core.likelihood.conditionals import log_pseudo_likelihood
from rbmlab.core.likelihood.partition import split_blocks, visible_states
from rbmlab.core.likelihood.states import States
from rbmlab.core.mcmc.gibbs import (
    ChainRunner,
    GibbsSchedule,
    annealing_betas,
    base_sample,
    run_chains,
)
from rbmlab.core.mcmc.sampling import with_held
from rbmlab.core.random import choice
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.core.semirestricted import SemiRestricted


def _label_states(rbm: RBM) -> Tensor:
    """Every state of the label units, since Z counts the codes of no class too."""
    states = visible_states(rbm, [LABEL])
    assert states is not None
    return next(states.batches(states.count))


def log_score(rbm: RBM, visible: Visible) -> Tensor:
    """log p(row) + log Z, with any label summed out."""
    if LABEL not in rbm.blocks:
        return -rbm.free_energy(visible)
    scores = code_scores(rbm, visible, _label_states(rbm))
    return rbm.visible_score(visible) + scores.logsumexp(-1)


def marginal_log_score(
    rbm: RBM,
    visible: Visible,
    chains: int,
    steps: int,
    generator: Generator,
    run_chains: ChainRunner = run_chains,
) -> Tensor:
    """The same with the NaNs summed out too, by AIS with the other values held."""
    held = {name: values.repeat_interleave(chains, 0) for name, values in visible.items()}
    start = base_sample(rbm, len(next(iter(held.values()))), rbm.draws(held), generator)
    walked = run_chains(
        rbm, with_held(start, held), GibbsSchedule(annealing_betas(steps), held), generator
    )
    score = walked.log_weights.view(-1, chains).logsumexp(-1) - math.log(chains)
    score += rbm.hidden.log_partition(torch.zeros_like(rbm.bias))
    for name, block in rbm.blocks.items():
        values = visible.get(name, torch.full_like(block.bias, torch.nan)[None])
        known, partitions = values.nan_to_num(), block.units.log_partitions(block.base_field)
        score += known @ block.base_field + block.units.log_base(known)
        score += (values.isnan() * partitions).sum(-1)
    return score


def with_rest_drawn(rbm: RBM, visible: Visible, generator: Generator) -> Visible:
    """The rows with a draw of the blocks that they lack: a label, or a DBM's even layers."""
    if visible.keys() == rbm.blocks.keys():
        return visible
    if LABEL not in rbm.blocks:
        hidden = rbm.hidden.sample(rbm.hidden_field(visible), generator)
        return rbm.sample_visible(hidden, generator) | visible
    states = _label_states(rbm)
    drawn = choice(code_scores(rbm, visible, states).softmax(-1), generator)
    return visible | {LABEL: states[drawn]}


def pseudo_likelihood(rbm: RBM, visible: Visible, states: States, row_numbers: Tensor) -> Tensor:
    """An estimate of sum_i log p(v_i | the rest), from the one group that a row's number picks."""
    if isinstance(rbm, SemiRestricted):  # where all groups cost no more than one
        return log_pseudo_likelihood(rbm, rbm.phase(visible))
    groups = len(states.choices)
    picked = row_numbers * 1_000_003 % groups  # a prime stride spreads a few rows over all groups
    values, changed = side_by_side(visible), states.group == picked[:, None]
    scores = [
        log_score(rbm, split_blocks(rbm, list(visible), torch.where(changed, state, values)))
        for state in states.table
    ]
    repeated = torch.arange(len(scores), device=values.device)[:, None] >= states.choices[picked]
    normaliser = torch.stack(scores).masked_fill(repeated, -torch.inf).logsumexp(0)
    return groups * (log_score(rbm, visible) - normaliser)
