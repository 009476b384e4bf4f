"""The papers' baseline: an RBM's weights trained as an autoencoder with tied weights.

The loss is  -mean log p(v | h) + penalty,  where h is the mean hidden activity given v.
"""

import torch
from torch import Generator

from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch, Gradients
from rbmlab.core.penalties.base import activity_grad
from rbmlab.core.products import product, rounded
from rbmlab.core.rbm import Chains
from rbmlab.errors import require


class AutoencoderGradient(ContrastiveGradient):
    """It draws nothing, and so uses no sampler."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.draws = False
        require(
            self.label is None and not self.unit_parameters and not self.centred,
            "An autoencoder takes no label block, no centring, and no units with parameters of "
            "their own, such as a learned variance.",
        )

    def start(self, batch: Batch, generator: Generator) -> Chains:
        return {}

    @torch.no_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        rbm, n = self.rbm, batch.size
        with rbm.products_in(self.dtype):
            data, draws = rbm.phase(batch.visible), rbm.draws(batch.visible)
            means = rbm.mean_visible(data.activity, draws)
            errors = {name: (means[name] - v).div_(n) for name, v in batch.visible.items()}
            grad = torch.zeros_like(data.activity)
            for name, error in errors.items():
                grad += rbm.blocks[name].up(error)
        (mean_activity,) = self.ranks.sum([data.activity.sum(-2) / n])
        penalty_grad = activity_grad(self.penalty, data.activity, mean_activity)
        grad = grad if penalty_grad is None else grad.add_(penalty_grad, alpha=1 / n)
        grad = rbm.hidden.field_slope(data.field, data.activity, grad)

        gradients = {rbm.bias: (grad if draws is None else draws * grad).sum(-2)}
        hidden = rounded(torch.cat([grad, data.activity], -2), self.dtype)
        for name, error in errors.items():
            visible = rounded(torch.cat([batch.visible[name], error], -2), self.dtype)
            gradients[rbm.blocks[name].weight] = product(visible.mT, hidden).to(grad.dtype)
            gradients[rbm.blocks[name].bias] = error.sum(-2)
        return self.finished(gradients, mean_activity), chains
