"""The gradient of one update by autograd, for any objective and any layer."""

from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from rbmlab.core.contracts import call
from rbmlab.core.labels import LABEL, UNLABELLED, code_scores
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch, Gradients
from rbmlab.core.objectives.losses import Likelihood, Objective, uses_sampler
from rbmlab.core.penalties.base import Penalty, activity_grad, add_weight_grad, defines
from rbmlab.core.rbm import Chains, Phase


@dataclass
class AutogradGradient(ContrastiveGradient):
    """Where hidden units share weights, each of their positions counts as a separate row.

    So the penalty sees one activity for each filter, and the shared parameters get the mean of
    their positions' gradients, which lets the usual strengths and rates serve.
    """

    objective: Objective = field(default_factory=Likelihood)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.draws = bool(self.generative) and uses_sampler(type(self.objective))

    def start(self, batch: Batch, generator: Generator) -> Chains:
        return super().start(batch, generator) if self.draws else {}

    @torch.enable_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        rbm, n, visible = self.rbm, batch.size, batch.visible
        if self.label is not None:
            with torch.no_grad():
                visible = self.positive(batch, generator)[0].visible
        data = rbm.phase(visible)
        loss = call(self.objective, "loss", rbm, data, generator).sum() / n
        if self.draws:
            with torch.no_grad(), rbm.products_in(self.dtype):
                start = Phase(visible, data.field.detach(), data.activity.detach())
                model, chains = self.sampler.draw(rbm, start, chains, generator)
            (count,) = self.ranks.sum([loss.new_full((), len(model.field))])
            losses = call(self.objective, "chain_loss", rbm, rbm.phase(model.visible), generator)
            loss = loss + losses.sum() / count.clamp(min=1)
        loss = self.generative * loss + self._discriminative_loss(batch) / n

        filters = rbm.hidden_size // rbm.positions
        activity = data.activity.reshape(len(data.activity) * rbm.positions, filters)
        (mean_activity,) = self.ranks.sum([activity.detach().sum(0) / (n * rbm.positions)])
        penalty_grad = activity_grad(self.penalty, activity.detach(), mean_activity)
        if penalty_grad is not None:
            loss = loss + (penalty_grad * activity).sum() / n
        gradients = self._gradients_of(loss)
        with torch.no_grad():
            for parameter in rbm.shared_parameters:
                gradients[parameter] = gradients[parameter] / rbm.positions
            return self.finished(gradients, mean_activity), chains

    def _gradients_of(self, loss: Tensor) -> Gradients:
        grads = torch.autograd.grad(loss, self.trained, materialize_grads=True)
        return dict(zip(self.trained, (grad.contiguous() for grad in grads), strict=True))

    def _discriminative_loss(self, batch: Batch) -> Tensor | float:
        """Any discriminative term, summed over the rows that have a label."""
        if self.label is None or not (weight := self.label.settings.discriminative):
            return 0.0
        assert batch.targets is not None
        scores = code_scores(self.rbm, batch.visible, self.label.codes)
        return weight * torch.nn.functional.cross_entropy(
            scores, batch.targets, ignore_index=UNLABELLED, reduction="sum"
        )

    @torch.enable_grad()
    def _add_weight_penalty(self, penalty: Penalty, gradients: Gradients) -> None:
        """By the chain rule, since a block may compute its weights from other parameters."""
        if not any(defines(term, "weight_cost") for _, term in penalty.terms()):
            return
        for name, block in self.rbm.blocks.items():
            if name != LABEL and (weight := block.weight).requires_grad:
                weight_grad = torch.zeros_like(weight)
                add_weight_grad(penalty, weight.detach(), weight_grad, block.units.in_gauge)
                for parameter, grad in self._gradients_of((weight_grad * weight).sum()).items():
                    gradients[parameter] = gradients[parameter] + grad
