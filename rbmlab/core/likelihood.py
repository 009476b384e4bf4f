"""The log-probability of rows, short of log Z."""

import torch
from torch import Generator, Tensor

from rbmlab.core.draws import choice
from rbmlab.core.labels import LABEL, code_scores
from rbmlab.core.machine import side_by_side
from rbmlab.core.partition import split_blocks, visible_states
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.states import States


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


def with_drawn_label(rbm: RBM, visible: Visible, generator: Generator) -> Visible:
    """The rows with any label block drawn from p(label | row)."""
    if LABEL not in rbm.blocks:
        return visible
    states = _label_states(rbm)
    drawn = choice(code_scores(rbm, visible, states).softmax(-1), generator)
    return visible | {LABEL: states[drawn]}


def pseudo_likelihood(rbm: RBM, visible: Visible, states: States, row_numbers: Tensor) -> Tensor:
    """An estimate of sum_i log p(v_i | the rest), from the one group that a row's number picks."""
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
