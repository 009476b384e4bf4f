"""The gradient of a machine with couplings, for any objective."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property

import torch
from torch import Generator, Tensor

from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.centring import base_rates
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.damping import Damping
from rbmlab.core.objectives.gradient import Batch, Gradients
from rbmlab.core.objectives.losses import Likelihood
from rbmlab.core.penalties.base import Penalty, add_term_grad
from rbmlab.core.penalties.weights import CouplingPenalty
from rbmlab.core.rbm import Chains, Visible, side_by_side
from rbmlab.core.semirestricted import SemiRestricted

PRIOR_ROWS = 5
"""Rows of neutral letters that the biases also see, so that an unseen letter's stays finite.

A unit with two values gets one such row."""


class PairwiseGradient(AutogradGradient):
    """J's entries are first taken as free, and `finished` ties each pair's together.

    The likelihood's gradient is in closed form, and any other is by autograd.

    Centring writes the model in (v - base rates), so that a step of J leaves the mean field alone.
    """

    rbm: SemiRestricted
    rows = math.inf
    """How many there are in training, by weight."""
    damping: Damping | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rbm.hidden_size:
            self.centring, self.offsets_steps = None, False
        for _, term in self.penalty.terms() if self.penalty else ():
            if isinstance(term, CouplingPenalty):
                term.require_suited(self.rbm)

    def scale_to_data(self, rows: float, columns: int) -> None:
        super().scale_to_data(rows, columns)
        self.rows = rows

    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        if type(self.objective) is Likelihood:
            return ContrastiveGradient.gradients(self, batch, chains, generator)
        return super().gradients(batch, chains, generator)

    def _linear_gradients(self, stacked: Visible, signs: Tensor, field_grad: Tensor) -> Gradients:
        rbm, gradients = self.rbm, super()._linear_gradients(stacked, signs, field_grad)
        rows = side_by_side({name: stacked[name] for name in rbm.blocks})
        gradients[rbm.couplings] = rbm.pairs.products(rows, signs / 2)
        return gradients

    def _add_weight_penalty(self, penalty: Penalty, gradients: Gradients) -> None:
        if self.rbm.hidden_size:
            ContrastiveGradient._add_weight_penalty(self, penalty, gradients)

    @cached_property
    def rates(self) -> Tensor:
        return torch.cat([base_rates(block) for block in self.rbm.blocks.values()])

    def _mean_fields(self) -> Visible:
        """Those at the base rates."""
        centre = self.centring.centre if self.centring else torch.zeros_like(self.rbm.bias)
        return self.rbm.fields_at(self.rbm.as_blocks(self.rates[None]), centre[None])

    def _add_prior(self, gradients: Gradients) -> None:
        for name, (field,) in self._mean_fields().items():
            block = self.rbm.blocks[name]
            excess = block.units.mean(field) - block.units.mean(torch.zeros_like(field))
            rows = 1 if block.units.values else PRIOR_ROWS
            gradients[block.bias].add_(excess, alpha=rows / (self.rows + rows))

    def finished(self, gradients: Gradients, mean_activity: Tensor | None) -> Gradients:
        rbm, gradients = self.rbm, super().finished(gradients, mean_activity)
        grad, blocks = gradients[rbm.couplings], rbm.blocks.values()
        for strength, term in self.penalty.terms() if self.penalty else ():
            factor = strength / 2  # each pair stands twice in the matrix
            if isinstance(term, CouplingPenalty):
                term.add_coupling_slope(rbm, grad, factor)
            else:
                add_term_grad(term, rbm.couplings, grad, rbm.in_gauge, factor)
        if self.centred:
            grad.addr_(self.rates, torch.cat([gradients[b.bias] for b in blocks]), alpha=-1)
        gradients[rbm.couplings] = rbm.pairs.tied(grad)
        self._add_prior(gradients)
        return {parameter: grad for parameter, grad in gradients.items() if parameter.requires_grad}

    @contextmanager
    def stepping(self) -> Iterator[None]:
        rbm = self.rbm
        before = rbm.pairs.field(self.rates[None])
        with super().stepping(), self.damping.stepping(rbm) if self.damping else nullcontext():
            yield
        rbm.pairs.renew()
        if self.centred:
            for name, (change,) in rbm.as_blocks(
                rbm.pairs.field(self.rates[None]) - before
            ).items():
                rbm.blocks[name].bias.sub_(change)

    @property
    def shapes_steps(self) -> bool:
        return bool(self.rbm.hidden_size) and super().shapes_steps
