"""A network's updates by the compiled kernels."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rbmlab.backends.cpu import backpropagation, gradient, optimisers, records, step, weights
from rbmlab.backends.cpu.base import CompiledUpdate, Job
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.records import ALL_PHASES, PACK, UNPACK
from rbmlab.backends.cpu.sources import Sources
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.vectors import LANES
from rbmlab.backends.cpu.workspace import Workspace, find_parameters
from rbmlab.core.blocks import Block
from rbmlab.core.objectives.gradient import Gradients
from rbmlab.core.rbm import RBM, Chains
from rbmlab.core.supervised.backpropagation import Backpropagation
from rbmlab.core.supervised.heads import Classes
from rbmlab.core.supervised.network import Ramp
from rbmlab.core.supervised.piecewise import GAIN
from rbmlab.core.units import Bernoulli
from rbmlab.data.batches import IndexedBatches


class TuningJob(Job):
    """Updates on batches of at most `rows` rows. Each layer has the workspace of an RBM."""

    def __init__(self, objective: Backpropagation, rows: int) -> None:
        self.objective, self.rows, linears = objective, rows, objective.linears
        self.models = models = linears[0].bias.shape[:-1].numel()
        self.gradients, self.parameters = {}, {}
        self.layers = Table(records.Layer, models, len(linears))
        self.spaces = [self._add_layer(*numbered) for numbered in enumerate(linears)]
        self.table = Table(records.Tunings, models).set(
            layers=self.layers,
            layer_count=len(linears),
            frozen=objective.frozen_layers,
            height=rows,
            regression=not isinstance(objective.head, Classes),
            smoothing=getattr(objective.head, "smoothing", 0),
            prior=objective.prior.strength if objective.prior else 0,
            noise=self.spaces[0].hidden.zeros(rows),
        )
        for pieces in objective.expand:
            self._describe_pieces(pieces)
        load(step.step, weights.step_weights, weights.repack, weights.copy_transposed)
        load(gradient.add_outer_products)
        work = rows * sum(space.work for space in self.spaces)
        self.run = Runner(backpropagation.tunings, self.table, work)
        self.sources: Sources | None = None

    def _add_layer(self, number: int, linear: Any) -> Workspace:
        objective, (*stack_shape, outputs, inputs) = self.objective, linear.weight.shape
        block = Block(Bernoulli(), inputs, outputs)
        rbm = RBM({"inputs": block}, Bernoulli(), outputs)
        rbm.bias.data, block.bias.data = linear.bias.data, torch.zeros(*stack_shape, inputs)
        block.weight.data = linear.weight.data
        space = Workspace(rbm, self.rows)
        space.blocks.set(transposed=True)
        space.table.set(goes_down=number > objective.frozen_layers)
        zeros, pitch = space.hidden.zeros, space.hidden.pitch
        weight_grads, bias_grads, means = zeros(inputs, pitch), zeros(pitch), zeros(inputs, pitch)
        if objective.prior:
            means[..., :outputs] = objective.prior.means[number].mT
        self.parameters[linear.weight] = space.parameters[block.weight]
        self.parameters[linear.bias] = space.parameters[rbm.bias]
        if number >= objective.frozen_layers:
            self.gradients[linear.weight] = weight_grads[..., :outputs].mT
            self.gradients[linear.bias] = bias_grads[..., :outputs]
        units = [*objective.units, None][number]
        self.layers.set(
            number,
            net=space.table,
            ramp=float(units.slope) if isinstance(units, Ramp) else 0,
            dropout=objective.dropout if number else objective.input_dropout,
            field_grads=zeros(space.hidden.columns * self.rows),
            weight_grads=weight_grads,
            bias_grads=bias_grads,
            prior_means=means,
        )
        return space

    def _describe_pieces(self, pieces: Any) -> None:
        inputs = pieces.ends.shape[1]
        runs = torch.searchsorted(pieces.columns, torch.arange(inputs + 1))
        ramps = torch.cat([pieces.ramps.flatten(), torch.ones(LANES)])
        self.table.set(input_count=inputs, ramp_count=len(pieces.columns), ramp_gain=GAIN)
        self.table.share(ends=pieces.ends.contiguous(), runs=runs, ramps=ramps)
        load(backpropagation.expand)

    def refresh(self, batches: IndexedBatches, *, resident: bool) -> None:
        """Pass on all that may have changed since the last call."""
        find_parameters(self.parameters)
        for space in self.spaces[self.objective.frozen_layers :]:
            space.keep_resident(resident)
        rows = batches.rows
        if self.sources and rows.blocks is self.sources.blocks:
            return
        starts = accumulate((block.shape[1] for block in rows.blocks.values()), initial=0)
        self.sources = Sources(batches, dict(zip(rows.blocks, starts, strict=False)), self.models)
        self.table.set(sources=self.sources.table, source_count=len(rows.blocks))
        self.table.set(weighted=rows.weights is not None)
        if rows.weights is not None:
            self.table.share(weights=rows.weights.float().contiguous())
        if isinstance(self.objective.head, Classes):
            self.table.share(classes=rows.targets.long().contiguous())
        else:
            self.table.share(targets=rows.targets.float().contiguous())


@dataclass
class CompiledTuning(CompiledUpdate):
    objective: Backpropagation

    def update_all(self, batches: IndexedBatches, chains: Chains) -> Chains:
        ranks, sizes = self.objective.ranks, batches.sizes
        kernels_step = self.kernels_step and not self.settings.max_grad_norm
        if not (hasattr(self, "job") and max(sizes) <= self.job.rows):
            self.job = TuningJob(self.objective, max(sizes) + 1)  # batches differ by one row
        job, is_alone = self.job, ranks.size == 1 and not self.before_step
        job.refresh(batches, resident=kernels_step)
        if kernels_step:
            updates = len(sizes) if is_alone else 0
            optimisers.describe(self.optimizer, job.parameters, self.factors, updates)
        if kernels_step and is_alone:
            self._set_batches(batches.order, batches.edges, 0)
            job.run(ALL_PHASES, 0, len(sizes))
            return chains
        job.run(PACK)
        for numbers, size in zip(batches.shares(ranks), sizes, strict=True):
            self._set_batches(numbers, [0, numbers.shape[-1]], size)
            self.finish(torch_adds=ranks.size > 1, kernels_step=kernels_step)
            job.run(UNPACK)
        return chains

    def _set_batches(self, order: Tensor, edges: list[int], size: int) -> None:
        self.job.set_batches(order, edges, self.generator)
        self.job.table.set(batch_size=size)

    def finished(self, gradients: Gradients) -> Gradients:
        return self.objective.ranks.sum_values(gradients)
