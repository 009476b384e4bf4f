"""Hidden states from training's own chains, at which new chains start.

Gibbs chains seldom leave a mode, so where they start decides their proportions.
"""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.random import normal, picks
from rbmlab.core.rbm import RBM, Chains, Visible
from rbmlab.core.samplers.base import Tempering
from rbmlab.core.samplers.trajectory import exchange, has_ladder, rungs_of, standing_for

MEAN = "mean/"
"""A model's chains hold each block's mean over the training rows under this and its name."""
STATES = 4000
ROUNDS = 200
WORK = 5e10
"""About the most states in a pool, and the most rounds and multiplications that make it."""
DIRECTIONS = 20


class StartStates(NamedTuple):
    hidden: Tensor
    log_weights: Tensor

    def starts(self, rbm: RBM, held: Visible, count: int, generator: Generator) -> Tensor:
        """`count` states for each row of `held`, by Bayes' rule; or `count` in all without any."""
        scores = self.log_weights + suitability(rbm, self.hidden, held)
        return self.hidden[picks(scores, count, generator).flatten()]


def suitability(rbm: RBM, hidden: Tensor, held: Visible) -> Tensor:
    """log p(a row's values that are not NaN | h) for each row and h, less a constant a row."""
    scores = hidden.new_zeros(1, len(hidden))
    for name, values in held.items():
        field = rbm.blocks[name].field(hidden)
        partitions = rbm.blocks[name].units.log_partitions(field)
        scores = scores + values.nan_to_num() @ field.mT
        scores -= values.isfinite().to(field) @ partitions.mT
    return scores


def start_states(rbm: RBM, rounds: int, generator: Generator) -> StartStates | None:
    """None if training left no chains. Those on a ladder go on for at most that many rounds."""
    if not rbm.chains or rbm.has_draws or not rbm.chains["hidden"].numel():
        return None
    chains = {name: own.to(rbm.bias) for name, own in rbm.chains.items()}
    hidden = chains["hidden"]
    if hidden.ndim == 3:
        work = hidden.numel() * rbm.visible_size
        found = _climbed(rbm, chains, max(1, min(rounds, ROUNDS, int(WORK // work))), generator)
        hidden = torch.cat(found[:: -max(1, len(found) * hidden.shape[1] // STATES)])
    return balanced(rbm, hidden, generator)


def balanced(rbm: RBM, hidden: Tensor, generator: Generator) -> StartStates:
    """The states, weighted to give the training rows' mean if the model has kept that."""
    kept = rbm.chains or {}
    means = {k: kept[MEAN + k].to(hidden) for k in rbm.blocks if MEAN + k in kept}
    if not means:
        return StartStates(hidden, hidden.new_zeros(len(hidden)))
    found = rbm.mean_visible(hidden)
    misses = torch.cat([found[k] - own for k, own in means.items()], -1)
    return StartStates(hidden, balancing(misses, generator))


def _climbed(rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> list[Tensor]:
    """The top rung's states after each round."""
    hidden, found = chains["hidden"], []
    if has_ladder(chains):
        stack = deepcopy(rbm)  # so that another thread can use the model meanwhile
        with standing_for(stack, rungs_of(rbm, chains)):
            for number in range(rounds):
                field = exchange(stack, hidden, None, number, generator)[1]
                hidden = stack.hidden.sample(field, generator)
                found.append(hidden[-1].clone())
        return found
    sampler = Tempering(temperatures=len(hidden))
    rows = rbm.phase(rbm.sample_visible(hidden[-1], generator))
    chains = sampler.start(rbm, rows, generator) | {"hidden": hidden}
    for _ in range(rounds):
        chains = sampler.draw(rbm, rows, chains, generator)[1]
        found.append(chains["hidden"][-1].clone())
    return found


def balancing(misses: Tensor, generator: Generator) -> Tensor:
    """The log-weights nearest to equal under which the rows of `misses` average about 0.

    A model at its greatest likelihood has the training rows' mean. A few hundred chains miss it by
    several points of a mode's share, and the weights that they trained do too. This tilts them back
    along the main directions in which they vary, which are those between the modes.
    """
    misses, count = misses.double(), min(DIRECTIONS, *misses.shape)
    basis = normal(misses.new_empty(misses.shape[1], count), generator)
    for _ in range(3):
        basis = torch.linalg.qr(misses.mT @ (misses @ basis)).Q
    points = misses @ basis
    points = points / points.square().mean().sqrt().clamp(min=1e-12)
    ridge, tilt = count / len(points), points.new_zeros(count)  # few states get a gentle tilt
    for _ in range(30):  # Newton's method, damped, on log sum exp(points . tilt) and the ridge
        shares = (points @ tilt).softmax(0)
        mean = shares @ points
        curvature = (points - mean).mT @ (shares[:, None] * (points - mean))
        step = torch.linalg.solve(
            curvature + ridge * torch.eye(count).to(tilt), mean + ridge * tilt
        )
        tilt -= step / (1 + (points @ step).std(correction=0))
    return points @ tilt
