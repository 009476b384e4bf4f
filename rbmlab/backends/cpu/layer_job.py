"""What the kernels need to know of an objective, its rows and its chains."""

import math
from typing import Any

import torch
from torch import Tensor

from rbmlab.backends.cpu import gibbs, gradient, labels, records, shaping, step, update, weights
from rbmlab.backends.cpu.answers import Answers
from rbmlab.backends.cpu.base import Job
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.penalties import add_l1_gradient, l1_gradient
from rbmlab.backends.cpu.sources import Sources
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.units.gaussian import variance_gradient
from rbmlab.backends.cpu.units.layer import log_partition
from rbmlab.backends.cpu.vectors import LANES
from rbmlab.backends.cpu.workspace import Side, Workspace, find_parameters
from rbmlab.core import penalties
from rbmlab.core.labels import LABEL, LabelBlock
from rbmlab.core.objectives import centring
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.rbm import Chains
from rbmlab.data.batches import IndexedBatches

PENALTIES: dict[type, int] = {
    penalties.Laplace: records.LAPLACE,
    penalties.Quadratic: records.QUADRATIC,
    penalties.L1Activity: records.L1_ACTIVITY,
    penalties.CrossEntropy: records.CROSS_ENTROPY,
}
WEIGHT_PENALTIES: dict[type, str] = {penalties.L1: "l1", penalties.L1Squared: "l1_squared"}
QUANTUM = 2**-9
"""In fixed point, weights are rounded to multiples of this, which leaves room for sums of ±64."""

Terms = list[tuple[float, penalties.Penalty, Tensor | None]]
"""Penalties, each with its strength and any table of its slopes."""


class LayerJob(Job):
    """Updates of an RBM on batches of at most `rows` rows, with chains shaped like these."""

    def __init__(self, objective: ContrastiveGradient, rows: int, chains: Chains) -> None:
        rbm, self.objective, self.rows = objective.rbm, objective, rows
        self.chain_shape = chains["hidden"].shape if chains else None
        self.turns = getattr(objective.sampler, "turns", 1)
        self.chains = chains["hidden"].shape[-2] // self.turns if chains else rows
        self.rungs = getattr(objective.sampler, "temperatures", 1)
        quantum = QUANTUM if objective.may_round else None
        self.space = space = Workspace(rbm, rows + self.rungs * self.chains, quantum)
        self.parameters = space.parameters
        visible, hidden = space.visible, space.hidden
        states = hidden.states[..., rows : hidden.rows, : hidden.size]
        waiting = hidden.zeros(self.turns * self.chains * (self.turns > 1), hidden.pitch)
        states = waiting[..., : hidden.size] if self.turns > 1 else states
        self.chain_states = states.view(self.chain_shape or states.shape)
        self.extra_grads = hidden.zeros(rows + 1, hidden.pitch)
        self.swaps = hidden.zeros(self.rungs - 1, self.chains)
        chunks = sum(math.ceil(block.size / space.chunk) for block in rbm.blocks.values())
        # Twice the rows, so that the threads of each half of the hidden layer have their scratch.
        weight_grads = hidden.zeros(2 * chunks * space.chunk, hidden.pitch)
        visible_grads, base_rates = hidden.zeros(visible.pitch), hidden.zeros(visible.pitch)
        hidden_grads, mean = hidden.zeros(hidden.pitch), hidden.zeros(hidden.pitch)
        self.mean = mean[..., : hidden.size]
        self.gradients = {rbm.bias: hidden_grads[..., : hidden.size]}
        for name, block in rbm.blocks.items():
            columns = space.slices[name]
            self.gradients[block.weight] = weight_grads[..., columns, : hidden.size]
            self.gradients[block.bias] = visible_grads[..., columns]
            base_rates[..., columns] = centring.base_rates(block)
        for parameter in objective.unit_parameters:
            grads = hidden.zeros(parameter.shape[-1] + LANES)
            self.gradients[parameter] = grads[..., :-LANES]
            space.parameters[parameter].set(grads=grads)
        for weight in objective.non_negative:
            space.parameters[weight].set(non_negative=True)
        field_grads = hidden.zeros(hidden.columns * (rows + self.chains))
        self.table = Table(records.Updates, space.models).set(
            net=space.table,
            generative=objective.generative,
            persistent=bool(chains),
            chains=self.chains,
            first_chain=rows,
            turns=self.turns,
            waiting=waiting,
            rungs=self.rungs,
            shapes_steps=objective.shapes_steps,
            offsets_steps=objective.offsets_steps,
            swaps=self.swaps,
            mean=mean,
            extra_grads=self.extra_grads,
            field_grads=field_grads,
            fixed_grads=torch.zeros_like(field_grads, dtype=torch.int16),
            grad_quanta=hidden.zeros(hidden.pitch),
            height=rows + self.chains,
            centre=objective.centring.centre if objective.centring else hidden.zeros(hidden.size),
            base_rates=base_rates,
            hidden_shifts=hidden.zeros(chunks, hidden.pitch),
            visible_shifts=hidden.zeros(2, visible.pitch),
            weight_grads=weight_grads,
            visible_grads=visible_grads,
            hidden_grads=hidden_grads,
            signs=torch.empty(*hidden.stack_shape, visible.size, hidden.pitch),  # free if unused
            factors=hidden.zeros(len(rbm.blocks), hidden.pitch),
            learns_variances=records.GAUSSIAN in visible.kinds,
        )
        self._labels = objective.label and self._describe_labels(objective.label)
        self._load_kernels()
        self.run = Runner(update.updates, self.table, (rows + self.chains) * space.work // 2)
        self.sources: Sources | None = None
        self.answers = Answers(space) if records.PLUGIN in visible.kinds | hidden.kinds else None
        self._terms = Table(records.Term, space.models, 0)
        self._grads: Table | None = None

    def _describe_labels(self, label: LabelBlock) -> Table:
        space, hidden, count = self.space, self.space.hidden, len(label.codes)
        tried = count if label.settings.discriminative else 1
        trials = Side(hidden.stack_shape, self.rows * tried, hidden.groups, 0, keeps_fields=True)
        trials.group_table = hidden.group_table
        table = Table(records.Labels, 1).set(
            count=count,
            codes=label.codes,
            discriminative=label.settings.discriminative,
            trials=trials.table(),
            shifts=hidden.zeros(count, hidden.pitch),
            score_grads=hidden.zeros(self.rows, count),
            corrections=hidden.zeros(label.size, hidden.pitch),
            block=space.blocks[[*space.slices].index(LABEL)],
        )
        self.table.set(has_labels=True, labels=table)
        return table

    def _load_kernels(self) -> None:
        objective, blocks = self.objective, self.objective.rbm.blocks.values()
        load(step.step, weights.step_weights, weights.repack, gradient.add_outer_products)
        optional: list[tuple[Any, ...]] = [
            (self.space.is_fixed, gradient.round_grads),
            (objective.centring or any(b.gain != 1 for b in blocks), gradient.centre_rows),
            (objective.shapes_steps, shaping.plain_step, shaping.shape_steps),
            (self.turns > 1, gibbs.take_turn),
            (self.rungs > 1, gibbs.swap, log_partition),
            (
                records.GAUSSIAN in self.space.visible.kinds,
                update.update_variances,
                variance_gradient,
            ),
            (objective.label, labels.add_labels, log_partition),
            (objective.label, labels.discriminative_gradient, labels.correct_gradient),
        ]
        for is_needed, *kernels in optional:
            if is_needed:
                load(*kernels)

    def fits(self, rows: int, chains: Chains) -> bool:
        shape = chains["hidden"].shape if chains else None
        return rows <= self.rows and shape == self.chain_shape

    def refresh(self, chains: Chains, terms: Terms) -> None:
        """Pass on all that may have changed since the last call."""
        find_parameters(self.parameters)
        self.table.set(steps=vars(self.objective.sampler)["steps"])
        if chains:
            self.chain_states.copy_(chains["hidden"])
        for kind, name in WEIGHT_PENALTIES.items():
            total = sum(strength for strength, term, _ in terms if type(term) is kind)
            self.table.set(**{name: total})
            if total:
                load(l1_gradient, add_l1_gradient)
        terms = [term for term in terms if type(term[1]) not in WEIGHT_PENALTIES]
        if self._terms.count != len(terms):
            self._terms = Table(records.Term, self.space.models, len(terms))
            self.table.set(terms=self._terms, term_count=len(terms))
        for number, (strength, term, slopes) in enumerate(terms):
            kind_number = PENALTIES.get(type(term), records.TABULATED)
            self._terms.set(number, kind=kind_number, strength=_by_model(strength))
            if slopes is not None:
                self._terms.share(number, table=slopes)
                continue
            for name in ("target", "scale", "decay"):
                self._terms.set(number, **{name: _by_model(vars(term).get(name, 0))})
            if isinstance(term, penalties.CrossEntropy):
                self._terms.set(number, average=term.average, margin=term.MARGIN)

    def clip_to(self, max_grad_norm: float | None) -> None:
        self.table.set(max_grad_norm=max_grad_norm or 0)
        if max_grad_norm and not self._grads:
            load(step.clip)
            self._grads = Table(records.Grads, 1, len(self.gradients))
            for number, grad in enumerate(map(torch.atleast_2d, self.gradients.values())):
                self._grads.set(number, values=grad[0], rows=len(grad), size=grad.shape[1])
                self._grads.set(number, pitch=grad.stride(0))
            self.table.set(grads=self._grads, grad_count=self._grads.count)

    def pass_turns(self, updates: int) -> None:
        """A call's first update takes the first set of chains, so those that have moved go back."""
        if moved := updates % self.turns * self.chains:
            self.chain_states.copy_(self.chain_states.roll(-moved, -2))

    def read_from(self, batches: IndexedBatches) -> None:
        """The rows that batches are gathered from, and the noise that they get."""
        if self.sources and batches.rows.blocks is self.sources.blocks:
            return
        space, blocks = self.space, self.objective.rbm.blocks
        starts = {name: place.start for name, place in space.slices.items()}
        self.sources = sources = Sources(batches, starts, space.models)
        for number, (name, rows) in enumerate(sources.blocks.items()):
            assert rows.shape[1] == blocks[name].size
            if blocks[name].has_draws:
                sources.table.set(number, counts=True, dropout=batches.noise.dropout)
        self.table.set(sources=sources.table, source_count=sources.table.count)
        if self._labels:
            assert (batches.rows.labels < len(blocks[LABEL].get_buffer("codes"))).all()
            self._labels.set(classes=batches.rows.labels.long().contiguous())
        if sources.unconverted or self.answers:
            self.answers = self.answers or Answers(space)
            self.answers.unconverted = sources.unconverted

    def data(self, rows: int) -> tuple[Tensor, Tensor]:
        """The batch's hidden field and activity."""
        hidden = self.space.hidden
        used = ..., slice(rows), slice(hidden.size)
        return hidden.fields[used], hidden.means[used]

    def set_chain_lengths(self, draws: Tensor) -> None:
        self.space.lengths[self.rows : self.space.hidden.rows] = draws[:, 0].repeat(self.rungs)

    def set_extra_grads(self, grads: Tensor | None) -> None:
        """Any part of the gradient for the data's hidden field that the kernels do not find."""
        self.table.set(has_extra_grads=grads is not None)
        if grads is not None:
            self.extra_grads[..., : grads.shape[-2], : grads.shape[-1]] = grads


def _by_model(number: float | Tensor) -> Any:
    """In a stack, a setting has one value for each model."""
    return number.detach().numpy().ravel() if isinstance(number, Tensor) else number
