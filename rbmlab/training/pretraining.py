"""The stage that trains one RBM, on the data or on the mean activity of the layer below."""

from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_walk
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.machines.base import StageSpec
from rbmlab.core.machines.dbn import BELOW
from rbmlab.core.mcmc.chain_init import MEAN
from rbmlab.core.mcmc.gibbs import Route, steady
from rbmlab.core.mcmc.sampling import poorly_mixed
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import kept, seeded
from rbmlab.core.rbm import RBM, Chains, side_by_side
from rbmlab.core.samplers.base import Persistent, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.supervised.network import weights_of
from rbmlab.data.batches import BATCHES_WITH_GAPS, BatchSource, Noise
from rbmlab.data.rows import Rows
from rbmlab.data.streams.reservoir import MOST_VALUES
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.energies import EnergyMonitor
from rbmlab.evaluation.examination import Examination
from rbmlab.evaluation.health import LOST, mixing_problem
from rbmlab.evaluation.measuring import head_metrics, layer_metrics
from rbmlab.training import missing_cells
from rbmlab.training.first_weights import initialise, totals
from rbmlab.training.gradients import CLOSED_FORMS, objective_for
from rbmlab.training.stage import MONITORED_ROWS, Stage, require_suited
from rbmlab.training.stopping import Review, is_due, is_reviewed

MIXING_STEPS = 100
SURVEYED_ROWS = 2000
"""What a part may look at when it is made."""


class LayerStage(Stage):
    loss_name = "reconstruction_error"
    settings: PretrainingConfig
    part: RBM
    _usage_at = -1

    @cached_property
    def spec(self) -> StageSpec:
        return self.model.config.model.declared[self.progress.stage]

    @property
    def layer(self) -> int:
        return self.spec.layer

    @property
    def data(self) -> Rows:
        return self.task.pretrain

    @torch.no_grad()
    def prepare(self) -> tuple[RBM, Rows]:
        machine, layer, rows = self.model.machine, self.layer, self.data
        if layer and self.task.spill:
            rows = rows.spread(
                max(MONITORED_ROWS, MOST_VALUES // machine.layers[layer - 1].output_size)
            )
        rows = missing_cells.with_own_fill(rows.to(self.place.device), self.progress.gaps)
        if layer:
            rows = self._from_below(rows, self._seeded("gaps"))
        rbm = machine.part(self.spec, lambda: machine.from_data(rows.spread(SURVEYED_ROWS).dense()))
        is_blank = not (self.progress.updates or any(weight.any() for weight in weights_of(rbm)))
        if is_blank and self.spec.is_greedy:
            generator = seeded(self.task.seed, self.progress.stage, "weights")
            initialise(machine, layer, rows, self.settings, generator, self.place.ranks)
        return rbm, rows

    def _from_below(self, rows: Rows, generator: Generator) -> Rows:
        self.draw_gaps(rows, generator)
        machine, layer = self.model.machine, self.layer
        below = self.model.apply(lambda v, _: machine.input_of(layer, v)[BELOW], rows)
        return Rows({BELOW: below}, rows.labels, rows.weights)

    def ready(self, rows: Rows, epoch: int, position: int) -> Rows:
        """A stream's rows are not kept, so their gaps are drawn afresh each time."""
        rows, rank = super().ready(rows, epoch, position), self.place.ranks.rank
        generator = self._seeded("gaps", epoch, position, rank)
        if self.layer:
            return self._from_below(rows, generator)
        if not epoch and rows.is_dense:
            require_suited(self.model.machine, rows)
        if position < self.progress.position and self._fill:  # as the model then drew them
            return missing_cells.with_own_fill(rows, self._fill)
        self.draw_gaps(rows, generator, missing_cells.steps_at(0, self._done(epoch, position)))
        self._fill = missing_cells.fill_of(rows)
        return rows

    @cached_property
    def _fill(self) -> dict[str, Tensor]:
        """The gaps of a stream's current rows."""
        saved, ranks = self.progress.ranks, self.place.ranks
        return saved[ranks.rank].get("gaps", {}) if len(saved) == ranks.size else {}

    def rank_state(self) -> dict[str, Any]:
        return {"gaps": self._fill} if self._fill else {}

    def _done(self, epoch: int, position: int) -> float:
        return (epoch + position / len(self.source)) / self._planned

    @property
    def _planned(self) -> int:
        return self.settings.epochs_for(len(self.source))

    def _seeded(self, *key: object) -> Generator:
        """Alike on all ranks."""
        return seeded(self.task.seed, self.progress.stage, *key, device=self.place.device)

    def draw_gaps(
        self, rows: Rows, generator: Generator, betas: Tensor = missing_cells.AFRESH
    ) -> None:
        """For rows that are seen once, so that their gaps have no chain to carry on."""
        if rows.observed:
            missing_cells.redraw(
                self.model.machine, rows, torch.arange(len(rows)), generator, betas
            )

    def make_ready(self, count: int) -> int:
        self.model.verdict = self.model.examination = None  # they were of earlier weights
        if self.task.spill or not self.rows.observed:
            return super().make_ready(count)
        epoch, position = self.progress.epoch, self.progress.position
        if position % BATCHES_WITH_GAPS == 0:
            batches = self.source.batches(epoch, position, position + BATCHES_WITH_GAPS)
            generator = self._seeded("gaps", epoch, position)
            numbers = torch.cat([*batches.numbers])
            betas = missing_cells.steps_at(epoch, self._done(epoch, position))
            missing_cells.redraw(self.model.machine, self.rows, numbers, generator, betas)
        return min(count, BATCHES_WITH_GAPS - position % BATCHES_WITH_GAPS)

    @cached_property
    def source(self) -> BatchSource:
        return self.new_source(repeats=True)

    @property
    def repeats_itself(self) -> bool:
        known = type(self.objective) in CLOSED_FORMS.values()
        return (
            super().repeats_itself and known and not isinstance(self.objective.sampler, Trajectory)
        )

    @cached_property
    def objective(self) -> ContrastiveGradient:
        objective = objective_for(self.part, self.settings, self.place)
        for _, term in objective.penalty.terms() if objective.penalty else ():
            columns = self.rows.width if self.layer else len(self.model.schema.spans)
            term.scale_to_data((self.task.spill or self.rows).effective, columns)
        if objective.penalty is not None and self.progress.own:
            objective.penalty.load_state_dict(self.progress.own)
        if objective.centring is not None and self.progress.centring:
            objective.centring.load_state_dict(self.progress.centring)
        return objective

    def first_chains(self) -> Chains:
        rows = self.source.starts(self.objective.sampler.chain_count or self.task.batch_size)
        return self.objective.start(rows, self.generator)

    def own_state(self) -> dict[str, Any]:
        return {} if self.objective.penalty is None else dict(self.objective.penalty.state_dict())

    def store(self) -> None:
        progress, centring = self.progress, self.objective.centring
        progress.centring = {} if centring is None else dict(centring.state_dict())
        progress.gaps = missing_cells.fill_of(self.rows)
        self.keep([own["chains"] for own in progress.ranks])
        self._note_usage()
        if self.part.chains and not self.part.has_draws:
            found = totals(self.model.machine, self.layer, self.rows).items()
            means = {
                MEAN + name: (sums / count).float().cpu() for name, (sums, count) in found if count
            }
            self.part.chains = self.part.chains | means

    def _note_usage(self) -> None:
        if not self.layer and self._usage_at != self.progress.updates:
            self.model.usage = self.model.schema.encoder.usage(self.model, self.rows)
            self._usage_at = self.progress.updates

    def keep(self, each: list[Chains]) -> None:
        """Leave the ranks' chains with the model, if they are ones that sampling can carry on."""
        sampler: Any = self.objective.sampler
        usable = type(sampler) in (Persistent, Tempering, Trajectory) and self.objective.draws
        self.part.chains = sampler.joined(each) if usable and self.progress.updates else None

    @property
    def noise(self) -> Noise:
        drawn, dropout = self.model.schema.drawn_blocks, self.model.config.model.word_dropout
        return Noise() if self.layer else Noise(drawn, dropout, as_data=True)

    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        visible, generator = rows.dense(), generator or self.generator
        if not self.layer:
            visible = self.model.machine.from_data(self.model.schema.drawn(visible, generator))
            if rate := self.noise.dropout:
                [name] = [name for name, block in self.part.blocks.items() if block.has_draws]
                visible[name] = visible[name] * kept(visible[name], rate, generator)
        return Batch(visible, size, rows.labels)

    @cached_property
    def _monitors(self) -> dict[str, tuple[Rows, EnergyMonitor]]:
        splits = {"train": self.data, "val": self.task.val}
        few = {k: v.spread(MONITORED_ROWS).to(self.place.device) for k, v in splits.items() if v}
        return {k: (v, EnergyMonitor(self.model, self.part, self.layer, v)) for k, v in few.items()}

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

    @cached_property
    def _review(self) -> Review | None:
        task, model, rbm = self.task, self.model, self.part
        applies = not self.layer and rbm.is_plain and not (rbm.has_draws or task.spill)
        if applies and is_reviewed(
            model.config, self.settings, task.pretrain, private=task.private
        ):
            return Review(model, rbm, task.pretrain, task.val)
        return None

    @torch.no_grad()
    def review(self, epoch: int, chains: Chains) -> Chains | None:
        if not is_due(epoch, self._planned) or self._review is None:
            return None
        progress, ranks = self.progress, self.place.ranks
        each = ranks.gather({name: own.cpu().clone() for name, own in chains.items()})
        self.keep(each)
        # Ranks on unlike processors might not agree.
        passes, progress.best = ranks.gather(
            (self._review(progress.best, each, epoch), progress.best)
        )[0]
        goes_back = not passes and (progress.failed or epoch == self._planned)
        progress.failed = not (passes or goes_back)
        if not goes_back:
            return None
        self.part.load_state_dict(progress.best["weights"])
        own = progress.best["chains"][ranks.rank % len(progress.best["chains"])]
        return {name: value.to(self.place.device, copy=True) for name, value in own.items()}

    def examine(self) -> None:
        *_, last = self.model.config.model.stages
        if self.progress.stage == last and self.model.verdict is None and self.task.examined:
            task = self.task
            self.model.examination = Examination.of(task.pretrain, task.val, private=task.private)

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        problems, objective, rbm = super().problems(metrics, chains), self.objective, self.part
        unfinished = self.progress.epoch < self._planned
        if not self.layer:
            self._note_usage()
            problems |= self.model.schema.encoder.problems(self.model, self.settings)
        if (
            chains
            and metrics.get("train/pseudo_likelihood", 0) < 2 * self._monitors["train"][1].guessing
        ):
            problems["lost"] = LOST
        if unfinished and isinstance(objective.sampler, Trajectory):  # its ladder is still growing
            return {kind: text for kind, text in problems.items() if kind != "swaps"}
        # A document's length keeps its chain correlated with its past, however well it mixes.
        if chains and objective.draws and not rbm.has_draws:
            # Its own generator and a copy of the chains, so that looking changes no result.
            generator = seeded("mixing", device=self.place.device)
            rows = self.rows.take(self.source.first_numbers(self.task.batch_size))
            data = objective.positive(self.batch(rows, len(rows), generator), generator)[0]
            chains = {name: value.clone() for name, value in chains.items()}
            first, chains = last, _ = objective.sampler.draw(rbm, data, chains, generator)
            if type(sampler := objective.sampler) is Persistent:
                route, walk = Route(steady(MIXING_STEPS * sampler.steps)), fastest_walk()
                last = rbm.phase(walk(rbm, first.visible, route, generator).visible)
            else:
                for _ in range(MIXING_STEPS):
                    last, chains = sampler.draw(rbm, data, chains, generator)
            if evidence := poorly_mixed(rbm, first, last):
                problems["mixing"] = mixing_problem(evidence)
        return problems
