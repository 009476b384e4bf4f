"""`Learner` for the commonest model, with the same draws and gradients in fewer operations.

Binary units on both sides need no fields, and both phases fit in tensors that are made once.
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rbmlab.core.draws import fill_for_bernoulli
from rbmlab.core.gradients import Learner, centre
from rbmlab.core.objective import Batch, Gradients
from rbmlab.core.penalties.base import activity_slope
from rbmlab.core.products import product, rounded
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers import Chains, ContrastiveDivergence, Persistent, Sampler
from rbmlab.core.units import Bernoulli


def is_binary(rbm: RBM, sampler: Sampler) -> bool:
    """Whether `BinaryLearner` can train the model."""
    units = [rbm.hidden, *(block.units for block in rbm.blocks.values())]
    plain = type(sampler) in (ContrastiveDivergence, Persistent)
    return plain and [type(own) for own in units] == [Bernoulli, Bernoulli]


class _Phases:
    """Room for the rows of the data and, below them, those of the chains."""

    def __init__(self, weight: Tensor, rows: int, chains: int, dtype: torch.dtype | None) -> None:
        *lead, visible, hidden = weight.shape
        self.visible = weight.new_empty(*lead, rows + chains, visible, dtype=dtype)
        self.activity = weight.new_empty(*lead, rows + chains, hidden)
        self.data, self.model = self.visible.split([rows, chains], -2)
        self.positive, self.negative = self.activity.split([rows, chains], -2)
        self.hidden_noise = weight.new_empty(*lead, chains, hidden)
        self.visible_noise = weight.new_empty(*lead, chains, visible)
        self.signs = weight.new_full((rows + chains,), -1 / rows)
        self.signs[rows:] = 1 / chains
        self.row_signs, self.columns = self.signs[:, None], self.visible.mT
        if lead:  # broadcasting along a short last axis is slow
            self.row_signs = self.row_signs.repeat(1, hidden)


@dataclass
class BinaryLearner(Learner):
    """One block of Bernoulli units against Bernoulli hidden units, by CD or persistent CD."""

    def __post_init__(self) -> None:
        super().__post_init__()
        (block,) = self.rbm.blocks.values()
        self._parameters = block.weight, block.bias, self.rbm.bias
        self._room: dict[tuple[int, int], _Phases] = {}

    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        if self.ranks.size > 1 or torch.is_grad_enabled():
            return super().gradients(batch, chains, generator)
        (data,), (W, a, b) = batch.visible.values(), self._parameters
        shape = batch.size, chains["hidden"].shape[-2] if chains else batch.size
        room = self._room.get(shape) or self._room.setdefault(shape, _Phases(W, *shape, self.dtype))
        up = rounded(W, self.dtype)

        def draw_hidden(activity: Tensor) -> Tensor:
            return fill_for_bernoulli(room.hidden_noise, generator).lt_(activity)

        torch.sigmoid(product(room.data.copy_(data), up, b), out=room.positive)
        hidden = chains["hidden"] if chains else None
        for step in range(self.sampler.steps):  # type: ignore[attr-defined]
            if step or hidden is None:
                hidden = draw_hidden(room.negative if step else room.positive)
            means = product(rounded(hidden, self.dtype), up.mT, a).sigmoid_()
            torch.lt(fill_for_bernoulli(room.visible_noise, generator), means, out=room.model)
            torch.sigmoid(product(room.model, up, b), out=room.negative)
        if chains:
            chains = {"hidden": draw_hidden(room.negative)}

        if needed := self.centred or self.penalty is not None:
            mean_activity = room.positive.sum(-2).div_(batch.size)
            pull = activity_slope(self.penalty, room.positive, mean_activity)
            if pull is not None:
                change = room.positive.addcmul(room.positive, room.positive, value=-1)
                room.positive.addcmul_(change, pull, value=-1)
        slopes = room.activity.mul_(room.row_signs)
        gradients = {
            b: slopes.sum(-2),
            W: product(room.columns, rounded(slopes, self.dtype)).to(W.dtype),
            a: room.signs @ room.visible.to(W.dtype),
        }
        if needed:
            gradients = self._over_ranks(gradients)
            if self.centred:
                centre(self.rbm, gradients, mean_activity)
        return gradients, chains
