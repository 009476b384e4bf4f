"""Hidden states from the chains of training, at which new chains start.

Gibbs chains seldom leave a mode, so where they start decides their proportions.
"""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.random import normal, systematic_resample
from rbmlab.core.rbm import RBM, VISIBLE, Chains, Visible
from rbmlab.core.samplers.base import Tempering
from rbmlab.core.samplers.trajectory import as_ladder, has_ladder, replica_exchange, rungs_of

MEAN = "mean/"
"""A model's chains hold each block's mean over the training rows under this and its name."""
MOST_STATES, MOST_ROUNDS, MOST_MULTIPLICATIONS = 4000, 200, 5e10
"""Rough limits on the states that a ladder gives, and on the work of getting them."""
DIRECTIONS = 20


class ChainInit(NamedTuple):
    hidden: Tensor
    log_weights: Tensor

    def draw(self, rbm: RBM, held: Visible, count: int, generator: Generator) -> Visible:
        """`count` starts for each row of `held`, by Bayes' rule; without any, `count` in all."""
        scores = self.log_weights + held_log_likelihood(rbm, self.hidden, held)
        return rbm.sample_visible(
            self.hidden[systematic_resample(scores, count, generator).flatten()], generator
        )


def held_log_likelihood(rbm: RBM, hidden: Tensor, held: Visible) -> Tensor:
    """log p(a row's values that are not NaN | h) for each row and h, less a constant a row."""
    scores = hidden.new_zeros(1, len(hidden))
    for name, values in held.items():
        field = rbm.blocks[name].field(hidden)
        partitions = rbm.blocks[name].units.log_partitions(field)
        scores = scores + values.nan_to_num() @ field.mT
        scores -= values.isfinite().to(field) @ partitions.mT
    return scores


def chain_init_of(rbm: RBM, rounds: int, generator: Generator) -> ChainInit | None:
    """None if training left no hidden states. A ladder's go on for at most that many rounds."""
    if not rbm.chains or rbm.has_draws or VISIBLE in rbm.chains or not rbm.chains["hidden"].numel():
        return None
    chains = {name: values.to(rbm.bias) for name, values in rbm.chains.items()}
    hidden = chains["hidden"]
    if hidden.ndim == 3:
        affordable = int(MOST_MULTIPLICATIONS // (hidden.numel() * rbm.visible_size))
        rounds = max(1, min(rounds, MOST_ROUNDS, affordable))
        states = _top_rung_states(rbm, chains, rounds, generator)
        thinning = max(1, rounds * hidden.shape[1] // MOST_STATES)
        hidden = torch.cat(states[::-thinning])
    return reweighted(rbm, hidden, generator)


def reweighted(
    rbm: RBM, hidden: Tensor, generator: Generator, directions: int = DIRECTIONS
) -> ChainInit:
    """The states, weighted to give the training rows' mean if the model has kept that."""
    chains = rbm.chains or {}
    data_means = {k: chains[MEAN + k].to(hidden) for k in rbm.blocks if MEAN + k in chains}
    if not data_means:
        return ChainInit(hidden, hidden.new_zeros(len(hidden)))
    means = rbm.mean_visible(hidden)
    residuals = torch.cat([means[name] - data_means[name] for name in data_means], -1)
    return ChainInit(hidden, moment_matching(residuals, generator, directions))


def _top_rung_states(rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> list[Tensor]:
    """One set after each round of trajectory or parallel tempering."""
    hidden, states = chains["hidden"], []
    if has_ladder(chains):
        ladder = deepcopy(rbm)  # so that another thread can use the model meanwhile
        with as_ladder(ladder, rungs_of(rbm, chains)):
            for number in range(rounds):
                _, field = replica_exchange(ladder, hidden, None, number, generator)
                hidden = ladder.hidden.sample(field, generator)
                states.append(hidden[-1].clone())
        return states
    sampler = Tempering(temperatures=len(hidden))
    rows = rbm.phase(rbm.sample_visible(hidden[-1], generator))
    chains = sampler.start(rbm, rows, generator) | {"hidden": hidden}
    for _ in range(rounds):
        _, chains = sampler.draw(rbm, rows, chains, generator)
        states.append(chains["hidden"][-1].clone())
    return states


def moment_matching(
    residuals: Tensor, generator: Generator, directions: int = DIRECTIONS
) -> Tensor:
    """The log-weights nearest to equal under which the rows of `residuals` average about 0.

    A model at its greatest likelihood has the training rows' mean. A few hundred chains miss it by
    several points of a mode's share, and the weights that they trained do too. This tilts them back
    along the main directions in which they vary, which are those between the modes.
    """
    count = min(directions, *residuals.shape)
    basis = normal(residuals.new_empty(residuals.shape[1], count), generator)
    for _ in range(3):
        basis = torch.linalg.qr(residuals.mT @ (residuals @ basis)).Q
    points = (residuals @ basis).double()
    points = points / points.square().mean().sqrt().clamp(min=1e-12)
    ridge, tilt = count / len(points), points.new_zeros(count)  # few states get a gentle tilt
    for _ in range(30):  # Newton's method, damped, on log sum exp(points . tilt) and the ridge
        weights = (points @ tilt).softmax(0)
        mean = weights @ points
        covariance = (points - mean).mT @ (weights[:, None] * (points - mean))
        hessian = covariance + ridge * torch.eye(count).to(tilt)
        step = torch.linalg.solve(hessian, mean + ridge * tilt)
        tilt -= step / (1 + (change := (points @ step).std(correction=0)))
        if change < 0.01:
            break
    return points @ tilt
