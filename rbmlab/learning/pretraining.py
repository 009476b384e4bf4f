"""The stage that trains one layer on the mean activity of the one below."""

from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor
from torch.optim import Optimizer

from rbmlab import registry
from rbmlab.core.autoencoder import Autoencoder
from rbmlab.core.contracts import set_up
from rbmlab.core.dbn import BELOW
from rbmlab.core.draws import kept, seeded
from rbmlab.core.generation import poorly_mixed
from rbmlab.core.gradients import Learner
from rbmlab.core.labels import LABEL, label_block
from rbmlab.core.machine import Machine, side_by_side
from rbmlab.core.objective import Batch
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers import Chains, Persistent
from rbmlab.core.walks import Route, steady
from rbmlab.data.batches import Noise
from rbmlab.data.encoder import require_memory
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.energies import EnergyMonitor
from rbmlab.evaluation.health import mixing_problem
from rbmlab.evaluation.measuring import head_metrics, layer_metrics
from rbmlab.kernels import choice
from rbmlab.learning.stage import MONITORED_ROWS, Place, Stage
from rbmlab.learning.updates import Update
from rbmlab.settings.layers import Layer

MIXING_STEPS = 100
JUDGED_ROWS = 100
"""How many rows show whether the data is dense."""


def objective_for(rbm: RBM, settings: Layer, place: Place) -> Learner:
    """A layer's objective, with a new sampler and penalty."""
    penalty = None
    if settings.penalty is not None:
        penalty = registry.create("penalties", settings.penalty)
        set_up(penalty, rbm.hidden_size)
        penalty.to(place.device)
    sampler = registry.create("samplers", settings.sampler)
    kind = Autoencoder if settings.autoencoder else Learner
    return kind(rbm, sampler, penalty, settings.centred, place.dtype, place.ranks)


class LayerStage(Stage):
    section, loss_name = "model", "reconstruction_error"
    settings: Layer
    part: RBM

    @cached_property
    def layer(self) -> int:
        return int(self.progress.stage.removeprefix("layer")) - 1

    @property
    def data(self) -> Rows:
        return self.task.pretrain

    @torch.no_grad()
    def prepare(self) -> tuple[RBM, Rows]:
        machine, layer, rows = self.model.machine, self.layer, self.data
        if layer:
            require_memory(len(rows), machine.layers[layer - 1].hidden_size)
            below = self.model.apply(lambda v, _: machine.input_of(layer, v)[BELOW], rows)
            rows = Rows({BELOW: below}, rows.labels, rows.weights)
        rbm, rows = machine.layers[layer], rows.to(self.place.device)
        if not (self.progress.updates or any(block.weight.any() for block in rbm.blocks.values())):
            generator = seeded(self.task.seed, self.progress.stage, "weights")
            initialise(machine, layer, rows, self.settings, generator)
        return rbm, rows

    @cached_property
    def objective(self) -> Learner:
        objective = objective_for(self.part, self.settings, self.place)
        if objective.penalty is not None and self.progress.own:
            objective.penalty.load_state_dict(self.progress.own)
        if objective.centring is not None and self.progress.centring:
            objective.centring.load_state_dict(self.progress.centring)
        return objective

    @cached_property
    def _obstacle(self) -> str | None:
        rows = self.rows.spread(JUDGED_ROWS).dense()
        return choice.training_obstacle(self.objective, rows, self.task.batch_size)

    @property
    def path(self) -> str:
        return choice.path(self._obstacle)

    def update(self, optimizer: Optimizer) -> Update:
        if self._obstacle:
            return super().update(optimizer)
        from rbmlab.learning.compiled import Compiled  # which imports Numba

        return Compiled(self.objective, optimizer, self.settings, self.generator)

    def first_chains(self) -> Chains:
        rows = self.source.starts(self.objective.sampler.chain_count or self.task.batch_size)
        return self.objective.start(rows, self.generator)

    def own_state(self) -> dict[str, Any]:
        return {} if self.objective.penalty is None else dict(self.objective.penalty.state_dict())

    def centring_state(self) -> dict[str, Any]:
        return {} if self.objective.centring is None else dict(self.objective.centring.state_dict())

    @property
    def noise(self) -> Noise:
        first = Noise(self.model.schema.drawn_blocks, self.model.config["model"]["word_dropout"])
        return Noise() if self.layer else first

    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        visible, generator = rows.dense(), generator or self.generator
        if not self.layer:
            visible = self.model.machine.from_data(self.model.schema.drawn(visible, generator))
            if rate := self.model.config["model"]["word_dropout"]:
                [name] = [name for name, block in self.part.blocks.items() if block.has_draws]
                visible[name] = visible[name] * kept(visible[name], rate, generator)
        return Batch(visible, size, rows.labels, rows.weights, rows.observed)

    @cached_property
    def _monitors(self) -> dict[str, tuple[Rows, EnergyMonitor]]:
        splits = {"train": self.data, "val": self.task.val}
        few = {k: v.spread(MONITORED_ROWS).to(self.place.device) for k, v in splits.items() if v}
        return {k: (v, EnergyMonitor(self.model, self.layer, v)) for k, v in few.items()}

    def measure(self, chains: Chains) -> Metrics:
        metrics: Metrics = {}
        for split, (rows, energies) in self._monitors.items():
            own = layer_metrics(self.model, self.layer, rows) | energies.metrics()
            if self.objective.label is not None:
                own |= head_metrics(self.model, rows)
            metrics |= {f"{split}/{name}": value for name, value in own.items()}
        if "val" in self._monitors:
            metrics["free_energy_gap"] = metrics["val/free_energy"] - metrics["train/free_energy"]
        return metrics | self.objective.sampler.statistics(chains)

    def loss(self, rows: Rows) -> Tensor:
        machine = self.model.machine
        seen, _, again = machine.reconstruct(self.layer, machine.from_data(rows.dense()))
        return (side_by_side(seen) - side_by_side(again)).square().mean()

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        problems, objective, rbm = super().problems(metrics, chains), self.objective, self.part
        # A document's length keeps its chain correlated with its past, however well it mixes.
        if chains and objective.generative and not rbm.has_draws:
            # Its own generator and a copy of the chains, so that looking changes no result.
            generator = seeded("mixing", device=self.place.device)
            rows = self.rows.take(self.source.first_numbers(self.task.batch_size))
            data = objective.positive(self.batch(rows, len(rows), generator), generator)[0]
            chains = {name: value.clone() for name, value in chains.items()}
            first, chains = last, _ = objective.sampler.draw(rbm, data, chains, generator)
            if type(sampler := objective.sampler) is Persistent:
                route, walk = Route(steady(MIXING_STEPS * sampler.steps)), choice.fastest_walk(rbm)
                last = rbm.phase(walk(rbm, first.visible, route, generator).visible)
            else:
                for _ in range(MIXING_STEPS):
                    last, chains = sampler.draw(rbm, data, chains, generator)
            if evidence := poorly_mixed(rbm, first, last):
                problems["mixing"] = mixing_problem(evidence)
        return problems


@torch.no_grad()
def initialise(
    machine: Machine, layer: int, rows: Rows, settings: Layer, generator: Generator
) -> None:
    """Give a layer its first weights, and the base rates of its `rows`."""
    rbm = machine.layers[layer]
    sums = {name: torch.zeros_like(block.bias).double() for name, block in rbm.blocks.items()}
    counts = dict.fromkeys(rbm.blocks, 0.0)
    for _, chunk in rows.chunks():
        visible = chunk.dense() if layer else machine.from_data(chunk.dense())
        if (label := label_block(rbm)) is not None:
            visible[LABEL] = label.codes[chunk.labelled.labels]
        for name, values in visible.items():
            draws = rbm.blocks[name].units.draws(values)
            sums[name] += values.sum(0)
            counts[name] += len(values) if draws is None else draws.sum().item()
    units = rbm.hidden_size + sum(block.size for block in rbm.blocks.values())
    deviation = 4 * (2 / units) ** 0.5 if settings.init_std == "auto" else settings.init_std
    for name, block in rbm.blocks.items():
        # One imagined row, or one draw of each word, keeps the field of a constant unit finite.
        prior = block.size if block.has_draws else 1
        neutral = block.units.mean(torch.zeros_like(block.bias))
        rates = (sums[name] + prior * neutral) / (counts[name] + prior)
        block.base_field.copy_(block.units.field_for(rates.to(block.bias.dtype)))
        block.bias.copy_(block.base_field if settings.bias_from_data else 0 * block.bias)
        block.weight.copy_(torch.randn(block.weight.shape, generator=generator) * deviation)
