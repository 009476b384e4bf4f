"""Many models trained at once along a leading axis, by the loop and stages that train one.

Each member has the splits, first weights, batches and noise that `fit` gives its seed.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rbmlab.backends.eager import Update
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.random import Streams
from rbmlab.core.rbm import Chains, side_by_side
from rbmlab.data.prepare import Splits
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.metrics.heads import Classification
from rbmlab.model.devices import choose_precision, products_dtype
from rbmlab.model.model import Model
from rbmlab.sweeps.members import MemberRows, gather, scatter
from rbmlab.sweeps.trials import PENALTY_NUMBERS, parsed, splits_of
from rbmlab.training.finetuning import TuningStage
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.preparation import new_model
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Stage, Task
from rbmlab.training.supervision import require_tunable


class Stacked(Stage):
    """The same stage of several models. One that diverges does no harm to the others."""

    def __init__(self, members: list[Any]) -> None:
        self.members, self.parts = members, [own.part for own in members]
        # An optimiser has one rate. It is the largest, so that scaling each member's step to its
        # own rate never magnifies rounding.
        super().__init__(members[0].task, members[0].progress)
        self.settings = max((member.settings for member in members), key=lambda own: own.lr)

    def prepare(self) -> Any:
        gather(part := copy.deepcopy(self.parts[0]), self.parts)
        return part, self.members[0].rows

    @cached_property
    def source(self) -> MemberRows:
        return MemberRows([own.source for own in self.members], self.batch)

    @cached_property
    def generator(self) -> Streams:
        return Streams.of([own.noise_key for own in self.members], self.place.device)

    def update(self, optimizer: Optimizer) -> Update:
        update = super().update(optimizer)
        rates = [own.settings.lr / self.settings.lr for own in self.members]
        update.factors = None if min(rates) == 1 else self._column(rates)
        return update

    @property
    def repeats_itself(self) -> bool:
        return False  # a graph can replay the draws of one generator alone

    def check(self) -> None:
        """Whoever measures a member finds that it has diverged."""

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        return {}

    def finish(self) -> None:
        super().finish()
        scatter(self.part, self.parts)

    def _column(self, numbers: list[float]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.float32, device=self.place.device)[:, None]


class StackedLayer(Stacked, LayerStage):
    @cached_property
    def objective(self) -> ContrastiveGradient:
        for name, block in self.part.blocks.items():
            block.base_field = torch.stack([own.blocks[name].base_field for own in self.parts])
        objective = super().objective
        for name in PENALTY_NUMBERS:
            if hasattr(objective.penalty, name):
                own = self._column([m.settings.penalty["init_args"][name] for m in self.members])
                setattr(objective.penalty, name, own[..., None] if name == "strength" else own)
        return objective

    def measure(self, chains: Chains) -> Metrics:
        return {}


class StackedTuning(Stacked, TuningStage):
    @cached_property
    def _val(self) -> MemberRows:
        sources = [replace(m.source, rows=m.task.val, batch_size=256) for m in self.members]
        return MemberRows(sources, self.batch)

    def measure(self, chains: Chains) -> Metrics:
        """Only what chooses the best epoch is measured, and nothing is logged."""
        if (keep := self.settings.keep) != "last" and len(self._val):
            head, names = self.objective.head, self.model.schema.output_names
            metric = Classification(head, names, len(self.members), ranked=keep == "roc_auc")
            metric.to(self.place.device)
            for batch in self._val.batches(0, 0, len(self._val)):
                assert batch.targets is not None
                metric.update(self.objective.outputs(side_by_side(batch.visible)), batch.targets)
            self.keep_if_best({f"val/{name}": value for name, value in metric.compute().items()})
        return {}


STACKED: dict[type[Stage], type[Stacked]] = {LayerStage: StackedLayer, TuningStage: StackedTuning}


@torch.no_grad()
def train_stack(trials: Sequence[PlainConfig], device: torch.device) -> list[tuple[Model, Splits]]:
    """Train complete configs with one `stack_key`, whose data has one shape for every seed."""
    by_seed = {trial["seed_everything"]: trial for trial in trials}
    splits = {seed: splits_of(trial) for seed, trial in by_seed.items()}
    blanks = {seed: _task(parsed(trial), splits[seed], device) for seed, trial in by_seed.items()}
    tasks = []
    for config in map(parsed, trials):
        task = blanks[config.seed]
        machine = copy.deepcopy(task.model.machine)
        tasks.append(replace(task, model=replace(task.model, machine=machine, config=config)))
    for name in (config := tasks[0].model.config).stages:
        progress = Progress(name)
        members = [stage_of(task, progress) for task in tasks]
        loop = Loop(STACKED[type(members[0])](members))
        loop.validate_every(config.trainer_of(name).get("check_val_every_n_epoch", 1))
        while not loop.done:
            loop.run()
        loop.stage.finish()
    return [(task.model, splits[task.seed]) for task in tasks]


def _task(config: Config, splits: Splits, device: torch.device) -> Task:
    """An untrained model, with rows on the device that all the members of its seed share."""
    model, batch_size = new_model(config, splits), splits.module.batch_size
    if config.finetune:
        require_tunable(model, splits, config.finetune)
    trainer = config.trainer | {"accelerator": device.type}
    place = Place(
        device, products_dtype(choose_precision(trainer, model.to(device).machine, batch_size))
    )
    pretrain, train, val = (
        rows.to(device) for rows in (splits.pretrain, splits.train.labelled, splits.val.labelled)
    )
    return Task(model, place, batch_size, pretrain, train, val)
