"""The stage that trains one RBM, on the data or on the mean activity of the layer below."""

import math
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, cast

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.machines.base import StageSpec
from rbmlab.core.machines.dbn import BELOW
from rbmlab.core.mcmc.chain_init import MEAN
from rbmlab.core.mcmc.gibbs import GibbsSchedule, constant_betas
from rbmlab.core.mcmc.mixing import mixing_of
from rbmlab.core.mcmc.sampling import mixing_warning
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.damping import Damping
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.penalties import SparseCouplings
from rbmlab.core.random import dropout_mask, seeded
from rbmlab.core.rbm import RBM, Chains, side_by_side
from rbmlab.core.samplers.base import Persistent, PersistentSweeps, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.network import weights_of
from rbmlab.data.batches import BATCHES_PER_IMPUTATION, BatchSource, Noise
from rbmlab.data.rows import Rows
from rbmlab.data.streams.reservoir import MOST_VALUES
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.examination import Examination
from rbmlab.evaluation.health import IDLE_UNITS, LOST, NOT_MIXING
from rbmlab.evaluation.measuring import EnergyMonitor, head_metrics, layer_metrics
from rbmlab.model.likelihood import brief_likelihoods
from rbmlab.model.mixing import CHAINS, is_timed
from rbmlab.training import missing_cells
from rbmlab.training.first_weights import initialise, totals
from rbmlab.training.gradients import CLOSED_FORMS, objective_for
from rbmlab.training.snapshots import snapshot_of, snapshot_updates
from rbmlab.training.stage import MONITORED_ROWS, Stage, require_suited
from rbmlab.training.stopping import Review, is_due, is_reviewed

MIXING_STEPS, SCORED_ROWS = 100, 5000
SAMPLED_ROWS = 2000
"""How many rows `Machine.part` and any damping may look at."""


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
            width = machine.layers[layer - 1].output_size
            rows = rows.spread(max(MONITORED_ROWS, MOST_VALUES // width))
        rows = missing_cells.writable_copy(rows.to(self.place.device), self.progress.gaps)
        if layer:
            rows = self._from_below(rows, self._seeded("gaps"))
        rbm = machine.part(self.spec, lambda: machine.from_data(rows.spread(SAMPLED_ROWS).dense()))
        is_blank = not (self.progress.updates or any(weight.any() for weight in weights_of(rbm)))
        if is_blank and self.spec.is_greedy:
            generator = seeded(self.task.seed, self.progress.stage, "weights")
            initialise(machine, layer, rows, self.settings, generator, self.place.ranks)
        return rbm, rows

    def _from_below(self, rows: Rows, generator: Generator) -> Rows:
        self.draw_missing(rows, generator)
        machine, layer = self.model.machine, self.layer
        below = self.model.apply(lambda v, _: machine.input_of(layer, v)[BELOW], rows)
        return Rows({BELOW: below}, rows.labels, rows.weights)

    def prepare_streamed(self, rows: Rows, epoch: int, position: int) -> Rows:
        """A stream's rows are not kept, so their missing cells are drawn afresh each time."""
        rows, rank = super().prepare_streamed(rows, epoch, position), self.place.ranks.rank
        generator = self._seeded("gaps", epoch, position, rank)
        if self.layer:
            return self._from_below(rows, generator)
        if not epoch and rows.is_dense:
            require_suited(self.model.machine, rows)
        if position < self.progress.position and self._stream_fill:  # as the model then drew them
            return missing_cells.writable_copy(rows, self._stream_fill)
        betas = missing_cells.betas_at(0, self._share_done(epoch, position))
        self.draw_missing(rows, generator, betas)
        self._stream_fill = missing_cells.fill_of(rows)
        return rows

    @cached_property
    def _stream_fill(self) -> dict[str, Tensor]:
        """The values of the missing cells in a stream's current rows."""
        saved, ranks = self.progress.ranks, self.place.ranks
        return saved[ranks.rank].get("gaps", {}) if len(saved) == ranks.size else {}

    def rank_state(self) -> dict[str, Any]:
        return {"gaps": self._stream_fill} if self._stream_fill else {}

    def _share_done(self, epoch: int, position: int) -> float:
        return (epoch + position / len(self.source)) / self._planned_epochs

    @property
    def _planned_epochs(self) -> int:
        return self.settings.epochs_for(len(self.source))

    def _seeded(self, *key: object) -> Generator:
        """Alike on all ranks."""
        return seeded(self.task.seed, self.progress.stage, *key, device=self.place.device)

    def draw_missing(
        self, rows: Rows, generator: Generator, betas: Tensor = missing_cells.RESTARTED
    ) -> None:
        """For rows that are seen once, whose missing cells have no chain to carry on."""
        if rows.observed:
            numbers = torch.arange(len(rows))
            missing_cells.redraw(self.model.machine, rows, numbers, generator, betas)

    def prepare_batches(self, count: int) -> int:
        self.model.verdict = self.model.examination = None  # they were of earlier weights
        if self.task.spill or not self.rows.observed:
            return super().prepare_batches(count)
        epoch, position = self.progress.epoch, self.progress.position
        if position % BATCHES_PER_IMPUTATION == 0:
            batches = self.source.batches(epoch, position, position + BATCHES_PER_IMPUTATION)
            generator = self._seeded("gaps", epoch, position)
            numbers = torch.cat([*batches.numbers])
            betas = missing_cells.betas_at(epoch, self._share_done(epoch, position))
            missing_cells.redraw(self.model.machine, self.rows, numbers, generator, betas)
        return min(count, BATCHES_PER_IMPUTATION - position % BATCHES_PER_IMPUTATION)

    @cached_property
    def source(self) -> BatchSource:
        return self.new_source(repeats=True)

    @property
    def is_capturable(self) -> bool:
        is_closed_form = type(self.objective) in CLOSED_FORMS.values()
        ladder_grows = isinstance(self.objective.sampler, Trajectory)
        return super().is_capturable and is_closed_form and not ladder_grows

    @cached_property
    def objective(self) -> ContrastiveGradient:
        objective = objective_for(self.part, self.settings, self.place)
        columns = self.rows.width if self.layer else len(self.model.schema.spans)
        objective.scale_to_data((self.task.spill or self.rows).effective, columns)
        if isinstance(objective, PairwiseGradient) and objective.draws and self.part.hidden_size:
            rows = self.model.machine.from_data(
                self.data.spread(SAMPLED_ROWS).to(self.place.device).dense()
            )
            # Ranks on unlike processors might not agree.
            objective.damping = self.place.ranks.gather(Damping.of(side_by_side(rows)))[0]
        if objective.penalty is not None and self.progress.stage_state:
            objective.penalty.load_state_dict(self.progress.stage_state)
        if objective.centring is not None and self.progress.centring:
            objective.centring.load_state_dict(self.progress.centring)
        return objective

    def first_chains(self) -> Chains:
        rows = self.source.starts(self.objective.sampler.chain_count or self.task.batch_size)
        return self.objective.start(rows, self.generator)

    def store(self) -> None:
        progress, penalty, centring = self.progress, self.objective.penalty, self.objective.centring
        progress.stage_state = {} if penalty is None else dict(penalty.state_dict())
        progress.centring = {} if centring is None else dict(centring.state_dict())
        progress.gaps = missing_cells.fill_of(self.rows)
        self.keep([state["chains"] for state in progress.ranks])
        self._note_usage()
        if self.part.chains and not self.part.has_draws:
            for name, (sums, count) in totals(self.model.machine, self.layer, self.rows).items():
                if count:
                    self.part.chains = self.part.chains | {
                        MEAN + name: (sums / count).float().cpu()
                    }

    def _note_usage(self) -> None:
        if not self.layer and self._usage_at != self.progress.updates:
            self.model.usage = self.model.schema.encoder.usage(self.model, self.rows)
            self._usage_at = self.progress.updates

    def keep(self, by_rank: list[Chains]) -> None:
        """Leave the ranks' chains with the model, if they are ones that sampling can carry on."""
        sampler: Any = self.objective.sampler
        usable = (
            type(sampler) in (Persistent, PersistentSweeps, Tempering, Trajectory)
            and self.objective.draws
        )
        self.part.chains = sampler.joined(by_rank) if usable and self.progress.updates else None

    @property
    def noise(self) -> Noise:
        drawn, dropout = self.model.schema.drawn_blocks, self.model.config.model.word_dropout
        return Noise() if self.layer else Noise(drawn, dropout, super().noise.units)

    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        visible, generator = rows.dense(), generator or self.generator
        if not self.layer:
            visible = self.model.machine.from_data(self.model.schema.drawn(visible, generator))
            if rate := self.noise.dropout:
                [name] = [name for name, block in self.part.blocks.items() if block.has_draws]
                visible[name] = visible[name] * dropout_mask(visible[name], rate, generator)
        return Batch(visible, size, rows.labels)

    @cached_property
    def _monitors(self) -> dict[str, tuple[Rows, EnergyMonitor]]:
        monitors = {}
        for split, rows in {"train": self.data, "val": self.task.val}.items():
            if rows:
                few = rows.spread(MONITORED_ROWS).to(self.place.device)
                monitors[split] = few, EnergyMonitor(self.model, self.part, self.layer, few)
        return monitors

    @cached_property
    def _scored_rows(self) -> dict[str, Rows]:
        splits = {"train": self.data, "val": self.task.val}
        return {split: rows.spread(SCORED_ROWS) for split, rows in splits.items() if rows}

    @cached_property
    def _snapshot_updates(self) -> list[int]:
        total = self._planned_epochs * len(self.source)
        return snapshot_updates(self.model.config.model.snapshots, total) if total else []

    def until_snapshot(self) -> float:
        now = self.progress.updates
        return min((at - now for at in self._snapshot_updates if at > now), default=math.inf)

    def snapshot(self) -> None:
        earlier = [old for old in self.model.snapshots if old["update"] < self.progress.updates]
        self.model.snapshots = [*earlier, snapshot_of(self, self._scored_rows)]

    def measure(self, chains: Chains) -> Metrics:
        metrics: Metrics = {}
        for split, (rows, energies) in self._monitors.items():
            measured = layer_metrics(self.model, self.layer, rows) | energies.metrics()
            if self.objective.label is not None:
                measured |= head_metrics(self.model, rows)
            metrics |= {f"{split}/{name}": value for name, value in measured.items()}
        if steps := self.model.config.model.monitor_steps:
            likelihoods = brief_likelihoods(self.model, self._scored_rows, steps)
            metrics |= {f"{split}/log_likelihood": value for split, value in likelihoods.items()}
        if "val" in self._monitors:
            metrics["free_energy_gap"] = metrics["val/free_energy"] - metrics["train/free_energy"]
        return metrics | self.objective.sampler.statistics(chains)

    def loss(self, rows: Rows) -> Tensor:
        machine = self.model.machine
        visible, _, reconstructed = machine.reconstruct(self.layer, machine.from_data(rows.dense()))
        return (side_by_side(visible) - side_by_side(reconstructed)).square().mean()

    @cached_property
    def _review(self) -> Review | None:
        task, model, rbm = self.task, self.model, self.part
        if self.layer or not rbm.is_plain or rbm.has_draws or task.spill:
            return None
        if is_reviewed(model.config, self.settings, task.pretrain, private=task.private):
            return Review(model, rbm, task.pretrain, task.val)
        return None

    @torch.no_grad()
    def review(self, epoch: int, chains: Chains) -> Chains | None:
        if not is_due(epoch, self._planned_epochs) or self._review is None:
            return None
        progress, ranks = self.progress, self.place.ranks
        by_rank = ranks.gather({name: value.cpu().clone() for name, value in chains.items()})
        self.keep(by_rank)
        passes = self._review(progress.best, by_rank, epoch)
        # Ranks on unlike processors might not agree.
        passes, progress.best = ranks.gather((passes, progress.best))[0]
        goes_back = not passes and (progress.failed or epoch == self._planned_epochs)
        progress.failed = not (passes or goes_back)
        if not goes_back:
            return None
        self.part.load_state_dict(progress.best["weights"])
        saved = progress.best["chains"][ranks.rank % len(progress.best["chains"])]
        return {name: value.to(self.place.device, copy=True) for name, value in saved.items()}

    def examine(self) -> None:
        task, last = self.task, [*self.model.config.model.stages][-1]
        if self.progress.stage == last and self.model.verdict is None and task.examined:
            self.model.examination = Examination.of(task.pretrain, task.val, private=task.private)
            if (name := self.model.schema.encoder.cell_model) and task.examples:
                self.model.cells = resolve_name(name).of(
                    self.model, task.examples, private=task.private
                )

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        problems, objective = super().problems(metrics, chains), self.objective
        if isinstance(objective.penalty, SparseCouplings):  # which is meant to retire units
            problems = {kind: problems[kind] for kind in problems if kind not in IDLE_UNITS}
        if not self.layer:
            self._note_usage()
            problems |= self.model.schema.encoder.problems(self.model, self.settings)
        if chains:
            _, energies = self._monitors["train"]
            if metrics.get("train/pseudo_likelihood", 0) < 2 * energies.uniform_pseudo_likelihood:
                problems["lost"] = LOST
        if self.progress.epoch < self._planned_epochs and isinstance(objective.sampler, Trajectory):
            problems.pop("swaps", None)  # its ladder is still growing
            return problems
        # A document's length keeps its chain correlated with its past, however well it mixes.
        should_mix = chains and objective.draws and not self.part.has_draws
        if isinstance(self.part, SemiRestricted):  # whose modes swing until the rate has fallen
            should_mix = should_mix and self.progress.epoch >= self._planned_epochs
        if should_mix and (evidence := self._poor_mixing(chains)):
            problems["mixing"] = NOT_MIXING.format(evidence)
        return problems

    def _poor_mixing(self, chains: Chains) -> str | None:
        """Any evidence. A new generator and a copy of the chains keep it from changing results."""
        rbm, sampler = self.part, cast(Any, self.objective.sampler)
        generator = seeded("mixing", device=self.place.device)
        rows = self.rows.take(self.source.chain_start_indices(self.task.batch_size))
        data = self.objective.positive(self.batch(rows, len(rows), generator), generator)[0]
        chains = {name: value.clone() for name, value in chains.items()}
        first, chains = sampler.draw(rbm, data, chains, generator)
        is_persistent = type(sampler) in (Persistent, PersistentSweeps)
        if is_persistent and is_timed(self.model) and self.progress.epoch >= self._planned_epochs:
            start = {name: values[:CHAINS] for name, values in first.visible.items()}
            mixing = mixing_of(rbm, start, {}, generator, fastest_chains())
            return mixing_warning(rbm, None, first) if mixing.has_mixed else str(mixing)
        if is_persistent:
            schedule, run_chains = (
                GibbsSchedule(constant_betas(MIXING_STEPS * sampler.steps)),
                fastest_chains(),
            )
            last = rbm.phase(run_chains(rbm, first.visible, schedule, generator).visible)
        else:
            for _ in range(MIXING_STEPS):
                last, chains = sampler.draw(rbm, data, chains, generator)
        return mixing_warning(rbm, first, last)
