"""Many models trained at once along a leading axis, by the loop and stages that train one.

Each member has the splits, first weights, batches and noise that `fit` gives its seed.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rbmlab.backends.eager import Update
from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE
from rbmlab.config.merging import PlainConfig
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import StackedGenerator
from rbmlab.core.rbm import Chains, side_by_side
from rbmlab.data.batches import BatchSource
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.metrics.heads import Classification
from rbmlab.model.devices import choose_precision, products_dtype
from rbmlab.model.model import Model
from rbmlab.sweeps.trials import PENALTY_NUMBERS, splits_of, typed_config
from rbmlab.training.finetuning import TuningStage
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.preparation import new_model
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Stage, Task
from rbmlab.training.supervision import require_tunable


class StackedSource(BatchSource):
    """The members' rows laid end to end. Rows that members share are held once."""

    def __init__(self, sources: list[BatchSource], to_batch: Callable[[Rows, int], Batch]) -> None:
        first = sources[0]
        super().__init__(first.rows, first.batch_size, 0, first.stage, first.ranks, to_batch)
        ids = [id(next(iter(source.rows.blocks.values()))) for source in sources]
        distinct = {key: source.rows for key, source in zip(ids, sources, strict=True)}
        labels = torch.cat([rows.labels for rows in distinct.values()])
        blocks = {
            name: torch.cat([rows.blocks[name] for rows in distinct.values()])
            for name in first.rows.blocks
        }
        self.rows = Rows(blocks, labels)
        self.offsets = len(first.rows) * labels.new_tensor([[[*distinct].index(k)] for k in ids])
        self.by_seed = {source.seed: source for source in sources}
        seeds = list(self.by_seed)
        self.seed_numbers = labels.new_tensor([seeds.index(source.seed) for source in sources])

    def shuffled(self, *key: object) -> Tensor:
        """Each member's order: [members, rows]."""
        orders = torch.stack([source.shuffled(*key) for source in self.by_seed.values()])
        return orders.to(self.offsets).index_select(0, self.seed_numbers).add_(self.offsets)

    def take(self, numbers: Tensor) -> Batch:
        blocks = {k: nn.functional.embedding(numbers, v) for k, v in self.rows.blocks.items()}
        if self.stage == FINETUNE:
            labels = self.rows.labels.take(numbers)
        else:  # no stack has a label block, so its pretraining reads no labels
            labels = numbers.new_full((), UNLABELLED).expand_as(numbers)
        return self.to_batch(Rows(blocks, labels), numbers.shape[-1])


class Stacked(Stage):
    """The same stage of several models. One that diverges does no harm to the others."""

    def __init__(self, members: list[Any]) -> None:
        self.members, self.parts = members, [member.part for member in members]
        # An optimiser has one rate. It is the largest, so that scaling each member's step to its
        # own rate never magnifies rounding.
        super().__init__(members[0].task, members[0].progress)
        self.settings = max((member.settings for member in members), key=attrgetter("lr"))

    def prepare(self) -> Any:
        stack = copy.deepcopy(self.parts[0])
        for name, parameter in stack.named_parameters():
            parameter.data = torch.stack([part.get_parameter(name) for part in self.parts])
        return stack, self.members[0].rows

    @cached_property
    def source(self) -> StackedSource:
        return StackedSource([member.source for member in self.members], self.batch)

    @cached_property
    def generator(self) -> StackedGenerator:
        return StackedGenerator.of([member.noise_key for member in self.members], self.place.device)

    def update(self, optimizer: Optimizer) -> Update:
        update = super().update(optimizer)
        rates = [member.settings.lr / self.settings.lr for member in self.members]
        update.factors = None if min(rates) == 1 else self._column(rates)
        return update

    @property
    def is_capturable(self) -> bool:
        return False  # a graph can replay the draws of one generator alone

    def check(self) -> None:
        """Divergence is found for each member, when it is measured after training."""

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        return {}

    def finish(self) -> None:
        super().finish()
        for name, parameter in self.part.named_parameters():
            for part, values in zip(self.parts, parameter, strict=True):
                part.get_parameter(name).copy_(values)

    def _column(self, numbers: list[float]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.float32, device=self.place.device)[:, None]


class StackedLayer(Stacked, LayerStage):
    @cached_property
    def objective(self) -> ContrastiveGradient:
        for name, block in self.part.blocks.items():
            block.base_field = torch.stack([part.blocks[name].base_field for part in self.parts])
        objective = super().objective
        for name in PENALTY_NUMBERS:
            if hasattr(objective.penalty, name):
                specs = [member.settings.penalty for member in self.members]
                values = self._column([spec["init_args"][name] for spec in specs])
                if name == "strength":
                    values = values[..., None]
                setattr(objective.penalty, name, values)
        return objective

    def measure(self, chains: Chains) -> Metrics:
        return {}


class StackedTuning(Stacked, TuningStage):
    @cached_property
    def _val(self) -> StackedSource:
        sources = [
            replace(member.source, rows=member.task.val, batch_size=256) for member in self.members
        ]
        return StackedSource(sources, self.batch)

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
    untrained = {
        seed: _task(typed_config(trial), splits[seed], device) for seed, trial in by_seed.items()
    }
    tasks = []
    for config in map(typed_config, trials):
        task = untrained[config.seed]
        machine = copy.deepcopy(task.model.machine)
        tasks.append(replace(task, model=replace(task.model, machine=machine, config=config)))
    config = tasks[0].model.config
    for name in config.stages:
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
    precision = choose_precision(trainer, model.to(device).machine, batch_size)
    pretrain, train, val = (
        rows.to(device) for rows in (splits.pretrain, splits.train.labelled, splits.val.labelled)
    )
    dtype = products_dtype(precision)
    may_round = dtype is not None or config.trainer.get("precision") is None
    return Task(model, Place(device, dtype, may_round=may_round), batch_size, pretrain, train, val)
