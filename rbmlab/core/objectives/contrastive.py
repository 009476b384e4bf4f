"""The gradient of one update, in closed form.

The loss is  g [mean F(data) - mean F(chains)] - d mean log p(class | row) + penalty.
Each of its terms reaches the weights through the hidden field alone. So the terms' gradients with
respect to that field are added first, and one product of stacked rows gives the whole gradient.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.blocks import Block
from rbmlab.core.labels import LABEL, UNLABELLED, LabelBlock, label_block, posterior
from rbmlab.core.likelihood.unbounded import limit_weights, unbounded_blocks
from rbmlab.core.objectives.centring import Centring
from rbmlab.core.objectives.gradient import Batch, Gradient, Gradients
from rbmlab.core.penalties.base import Penalty, activity_grad, add_weight_grad
from rbmlab.core.products import product, rounded
from rbmlab.core.random import choice
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import RBM, Chains, Phase, Visible
from rbmlab.core.samplers.base import Persistent, Sampler
from rbmlab.core.units import Categorical


def ordered_units(block: Block) -> Categorical | None:
    """A block's units, if some are bins that share their steps."""
    units = block.units
    return units if isinstance(units, Categorical) and units.ordered and block.is_plain else None


@dataclass
class DiscriminativeGrad:
    """The gradient of the discriminative term, for each row and class."""

    label: LabelBlock
    fields: Tensor
    """Each class's hidden field: [..., rows, classes, hidden]."""
    score_grad: Tensor
    """With respect to each class's score: [..., rows, classes]."""
    by_class: Tensor
    """With respect to `fields`."""

    def correct(self, gradients: Gradients, row_codes: Tensor) -> None:
        """The stacked product credited every class's gradient to the row's code: move it."""
        label, by_class = self.label, self.by_class
        moved = label.codes.mT @ by_class.sum(-3) - row_codes.mT @ by_class.sum(-2)
        gradients[label.weight] += label.gain * moved
        gradients[label.bias] += self.score_grad.sum(-2) @ label.codes


@dataclass
class ContrastiveGradient(Gradient):
    """The objective of an RBM: the data's phase against a sampler's.

    `dtype`, if given, is the precision of the matrix products alone. With `keeps_non_negative`, no
    weight but a label's falls below 0.
    """

    rbm: RBM
    sampler: Sampler
    penalty: Penalty | None = None
    centred: bool = False
    dtype: torch.dtype | None = None
    ranks: Ranks = field(default_factory=Ranks)
    keeps_non_negative: bool = False
    offsets_steps: bool = False
    """Whether centring offsets the biases by the weights' step, and not by their gradient."""
    may_round: bool = False
    """Whether a backend may take the products in fixed point."""

    def __post_init__(self) -> None:
        self.label = label_block(self.rbm)
        self.generative = 1.0 if self.label is None else self.label.settings.generative
        self.draws = bool(self.generative)
        """Whether the sampler has a part."""
        units = [units for units, _ in self.rbm.sized_units]
        self.unit_parameters = [p for u in units for p in u.parameters() if p.requires_grad]
        self.centring = Centring(self.rbm) if self.centred else None
        self._parameters = [*self.rbm.parameters()]
        self._signs: dict[tuple[int, int, int], Tensor] = {}

    @property
    def trained(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.rbm.parameters() if parameter.requires_grad]

    @property
    def non_negative(self) -> list[nn.Parameter]:
        blocks = self.rbm.blocks if self.keeps_non_negative else {}
        return [block.weight for name, block in blocks.items() if name != LABEL]

    def scale_to_data(self, rows: float, columns: int) -> None:
        for _, term in self.penalty.terms() if self.penalty else ():
            term.scale_to_data(rows, columns)

    @torch.no_grad()
    def start(self, batch: Batch, generator: Generator) -> Chains:
        """The first chains, from some training rows."""
        return self.sampler.start(self.rbm, self.positive(batch, generator)[0], generator)

    @torch.no_grad()
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        with self.rbm.products_in(self.dtype):
            data, errors = self.positive(batch, generator)
            model = data
            if self.generative:
                model, chains = self.sampler.draw(self.rbm, data, chains, generator)
        return self._contrast(data, model, errors, batch.size), chains

    def positive(
        self, batch: Batch, generator: Generator
    ) -> tuple[Phase, DiscriminativeGrad | None]:
        """The data phase, with any label block filled in, and any discriminative term."""
        if self.label is None:
            return self.rbm.phase(batch.visible), None
        return self.labelled(self.rbm.hidden_field(batch.visible), batch, generator)

    def labelled(
        self, field: Tensor, batch: Batch, generator: Generator
    ) -> tuple[Phase, DiscriminativeGrad | None]:
        """The same, from the hidden field that the other blocks give."""
        assert self.label is not None and batch.targets is not None
        fields, scores = posterior(self.rbm, field, self.label.codes)
        probabilities = scores.softmax(-1)
        known = batch.targets != UNLABELLED
        # A class drawn from its posterior makes the gradient that of log p(row), without bias.
        classes = torch.where(known, batch.targets, choice(probabilities, generator))[..., None]
        class_field = fields.take_along_dim(classes[..., None], -2).squeeze(-2)
        visible = batch.visible | {LABEL: self.label.codes[classes[..., 0]]}
        data = Phase(visible, class_field, self.rbm.hidden.mean(class_field))
        if not self.label.settings.discriminative:
            return data, None
        one_hot = torch.zeros_like(probabilities).scatter_(-1, classes, 1.0)
        weight = self.label.settings.discriminative / batch.size
        score_grad = (probabilities - one_hot) * weight * known[..., None]
        by_class = score_grad.unsqueeze(-1) * self.rbm.hidden.mean(fields)
        return data, DiscriminativeGrad(self.label, fields, score_grad, by_class)

    def _contrast(
        self, data: Phase, model: Phase, errors: DiscriminativeGrad | None, n: int
    ) -> Gradients:
        """The gradients from both phases, for a batch of `n` rows over all ranks."""
        rbm, rows = self.rbm, data.field.shape[-2]
        mean_activity, signs = self._totals(data, model, n)
        stacked = {k: torch.cat([v, model.visible[k]], -2) for k, v in data.visible.items()}
        field_grad = torch.cat([data.activity, model.activity], -2).mul_(signs.unsqueeze(-1))

        penalty_grad = None
        if mean_activity is not None:
            penalty_grad = activity_grad(self.penalty, data.activity, mean_activity)
        if penalty_grad is not None:
            through_units = rbm.hidden.field_slope(data.field, data.activity, penalty_grad)
            field_grad[..., :rows, :].add_(through_units, alpha=1 / n)
        if errors is not None:
            field_grad[..., :rows, :] += errors.by_class.sum(-2)

        gradients = self._linear_gradients(stacked, signs, field_grad)
        if errors is not None:
            errors.correct(gradients, data.visible[LABEL])
        if self.unit_parameters:
            gradients |= self._unit_gradients(data, model, stacked, signs, errors, penalty_grad, n)
        return self.finished(gradients, mean_activity)

    def finished(self, gradients: Gradients, mean_activity: Tensor | None) -> Gradients:
        """The sum of all ranks' gradients, with any penalty on the weights and any centring."""
        gradients = self.ranks.sum_values(gradients)
        if self.penalty is not None:
            self._add_weight_penalty(self.penalty, gradients)
        if self.centring is not None and mean_activity is not None:
            self.centring.observe(mean_activity)
            self.centring.centre_weight_grads(self.rbm, gradients)
            if not self.offsets_steps:
                self.centring.offset_biases(self.rbm, gradients)
        return gradients

    def _add_weight_penalty(self, penalty: Penalty, gradients: Gradients) -> None:
        for name, block in self.rbm.blocks.items():
            if name != LABEL:
                grad = gradients[block.weight]
                add_weight_grad(penalty, block.weight, grad, block.units.in_gauge)

    @cached_property
    def limited_blocks(self) -> list[Block]:
        """Chains that persist would run away from a model without a partition function."""
        return unbounded_blocks(self.rbm) if isinstance(self.sampler, Persistent) else []

    @property
    def shapes_steps(self) -> bool:
        """Whether more is done with the optimiser's step of the weights than to take it."""
        return self.offsets_steps or any(map(ordered_units, self.rbm.blocks.values()))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        blocks = self.rbm.blocks.values() if self.shapes_steps else ()
        before = {block.weight: block.weight.clone() for block in blocks}
        yield
        for block in blocks:
            if units := ordered_units(block):
                old = before[block.weight]
                smoothed = old + units.smooth(block.weight - old)
                block.weight.copy_(smoothed.clamp(min=0) if self.keeps_non_negative else smoothed)
        if self.offsets_steps and self.centring is not None:
            # The biases stand for their changes, so that the offsets act on them in place.
            changes = {p: p - before[p] if p in before else p for p in self._parameters}
            self.centring.offset_biases(self.rbm, changes)
        if self.limited_blocks:
            limit_weights(self.rbm, self.limited_blocks)

    def _totals(self, data: Phase, model: Phase, n: int) -> tuple[Tensor | None, Tensor]:
        """The mean activity over all ranks, if it is needed, and each stacked row's sign.

        The loss weighs a row's -F by its sign: -g/N for the N data rows, +g/M for the M chains.
        """
        needed = self.centred or self.penalty is not None
        mean_activity = data.activity.sum(-2) / n if needed else None
        rows, chains = data.field.shape[-2], model.field.shape[-2]
        shape = rows, chains, n
        if self.ranks.size == 1 and shape in self._signs:
            return mean_activity, self._signs[shape]
        count = data.field.new_full((), chains)
        if mean_activity is None:
            (total,) = self.ranks.sum([count])
        else:
            total, mean_activity = self.ranks.sum([count, mean_activity])
        signs = self._signs[shape] = data.field.new_full((rows + chains,), -self.generative / n)
        signs[rows:] = self.generative / total
        return mean_activity, signs

    def _linear_gradients(self, stacked: Visible, signs: Tensor, field_grad: Tensor) -> Gradients:
        draws = self.rbm.draws(stacked)
        gradients = {self.rbm.bias: (field_grad if draws is None else draws * field_grad).sum(-2)}
        rounded_grad = rounded(field_grad, self.dtype)
        for name, values in stacked.items():
            block = self.rbm.blocks[name]
            grad = product(rounded(values, self.dtype).mT, rounded_grad).to(field_grad.dtype)
            gradients[block.weight] = grad if block.gain == 1 else block.gain * grad
            gradients[block.bias] = signs @ values
        return gradients

    def _unit_gradients(
        self,
        data: Phase,
        model: Phase,
        stacked: Visible,
        signs: Tensor,
        errors: DiscriminativeGrad | None,
        penalty_grad: Tensor | None,
        n: int,
    ) -> Gradients:
        """Autograd for the units' parameters, such as a variance, with the fields fixed."""
        hidden = self.rbm.hidden
        with torch.enable_grad():
            score = hidden.log_partition(torch.cat([data.field, model.field], -2))
            for name, values in stacked.items():
                score = score + self.rbm.blocks[name].units.log_base(values)
            loss = (signs * score).sum()
            if penalty_grad is not None:
                loss = loss + (penalty_grad * hidden.mean(data.field)).sum() / n
            if errors is not None:
                loss = loss + (errors.score_grad * hidden.log_partition(errors.fields)).sum()
            gradients = torch.autograd.grad(loss, self.unit_parameters, materialize_grads=True)
        return dict(zip(self.unit_parameters, gradients, strict=True))
