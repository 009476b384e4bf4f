"""Shorter steps along the directions in which the rows vary most.

An optimiser that scales each weight by itself moves all of them together along such a direction.
That swings the balance between the model's modes, and drives hidden units into saturation. So the
step Δ becomes P Δ for W, and P Δ P for J, where P = I - Q S Q'. P has an inverse, so the optimum
stays where it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rbmlab.core.random import seeded
from rbmlab.core.semirestricted import SemiRestricted

DIRECTIONS, ITERATIONS = 8, 10


class Damping(NamedTuple):
    directions: Tensor
    """Q, the rows' leading principal directions: [units, directions]."""
    shares: Tensor
    """S: each is 1 less the last direction's deviation over its own."""

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        """By subspace iteration. No direction is shortened to below a unit's mean variance."""
        rows = (rows - rows.mean(0)).cpu() / len(rows) ** 0.5
        basis = torch.randn(rows.shape[1], 2 * DIRECTIONS, generator=seeded("damping"))
        for _ in range(ITERATIONS):
            basis = torch.linalg.qr(rows.mT @ (rows @ basis)).Q
        variances, turn = torch.linalg.eigh((rows @ basis).mT @ (rows @ basis))
        variances, turn = variances[-DIRECTIONS:], turn[:, -DIRECTIONS:]
        least = max(variances[0].item(), rows.square().sum(0).mean().item(), 1e-6)
        return cls(basis @ turn, 1 - (least / variances.clamp(min=least)).sqrt())

    @contextmanager
    def stepping(self, rbm: SemiRestricted) -> Iterator[None]:
        directions, shares = (tensor.to(rbm.bias) for tensor in self)
        weight, couplings = directions.mT @ rbm.weight, rbm.couplings @ directions
        yield
        damped = directions * shares
        excess = damped @ (directions.mT @ rbm.weight - weight)
        for name, part in rbm.as_blocks(excess.mT).items():
            rbm.blocks[name].weight.sub_(part.mT)
        change = rbm.couplings @ directions - couplings
        change -= damped @ (directions.mT @ change) / 2
        rbm.couplings.sub_(rbm.pairs.tied(change @ damped.mT))
