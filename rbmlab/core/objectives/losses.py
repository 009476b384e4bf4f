"""What a layer can be trained for. An objective gives a loss, and autograd the rest."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Generator, Tensor

from rbmlab.core.component import Component
from rbmlab.core.likelihood.conditionals import log_pseudo_likelihood
from rbmlab.core.rbm import RBM, Phase


class Objective(Component, ABC):
    """What a layer is trained for: the mean of `loss`, plus that of any `chain_loss`.

    Each gets a `Phase` of this device's rows, whose field and activity carry gradients, and returns
    one number for each row, from that row alone.
    """

    registry_group = "objectives"

    @abstractmethod
    def loss(self, rbm: RBM, data: Phase, generator: Generator) -> Tensor:
        """The loss of each training row: [rows]."""

    def chain_loss(self, rbm: RBM, model: Phase, generator: Generator) -> Tensor:
        """The loss of each row that the sampler draws: [rows]. Without it, none is drawn."""
        raise NotImplementedError


def uses_sampler(kind: type[Any]) -> bool:
    return kind.chain_loss is not Objective.chain_loss


def losses_of(objective: Objective) -> list[str]:
    """The names of the losses that it defines."""
    return ["loss", "chain_loss"] if uses_sampler(type(objective)) else ["loss"]


class Likelihood(Objective):
    """-log p(v), by the free energy of the data less that of the sampler's rows."""

    def loss(self, rbm: RBM, data: Phase, generator: Generator) -> Tensor:
        return -rbm.visible_score(data.visible) - rbm.hidden.log_partition(data.field)

    def chain_loss(self, rbm: RBM, model: Phase, generator: Generator) -> Tensor:
        return rbm.visible_score(model.visible) + rbm.hidden.log_partition(model.field)


class PseudoLikelihood(Objective):
    """-log p(site | the other sites), summed over the sites. It needs no chains."""

    def loss(self, rbm: RBM, data: Phase, generator: Generator) -> Tensor:
        return -log_pseudo_likelihood(rbm, data)


class Reconstruction(Objective):
    """An autoencoder with tied weights: -log p(v | h), where h is the mean activity given v."""

    def loss(self, rbm: RBM, data: Phase, generator: Generator) -> Tensor:
        costs, draws = [], rbm.draws(data.visible)
        for name, values in data.visible.items():
            block = rbm.blocks[name]
            field = block.field(data.activity)
            score = (field * values).sum(-1) + block.units.log_base(values)
            costs.append(block.log_partition(field, draws) - score)
        return sum(costs[1:], costs[0])
