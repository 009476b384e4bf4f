"""Many models trained at once along a leading axis, by the learners that train one.

Each member has the splits, first weights, batches and noise that `fit` gives its seed.
"""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from rbmlab.config import Config
from rbmlab.core.dbn import side_by_side
from rbmlab.core.draws import Streams, seeded
from rbmlab.core.gradients import Batch, Gradients
from rbmlab.core.network import unroll
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.experiments.members import Best, MemberRows, along, gather, scatter
from rbmlab.experiments.trials import PENALTY_NUMBERS, data_of
from rbmlab.training.batches import chain_rows, epoch_order
from rbmlab.training.finetuning import FINETUNE, Finetuning
from rbmlab.training.layers import layers_of
from rbmlab.training.model import Model
from rbmlab.training.optimisation import Optimisation, step_schedule
from rbmlab.training.preparation import initialise, layer_rows, make_learner, new_model
from rbmlab.training.trainers import choose_precision


class Stack:
    """Complete configs with one `stack_key`, whose data has the same shape for every seed."""

    def __init__(self, configs: Sequence[Config], device: torch.device) -> None:
        self.configs, self.device = configs, device
        self.seeds: list[int] = [config["seed_everything"] for config in configs]
        by_seed = dict(zip(self.seeds, configs, strict=True))
        self.data: dict[int, DataModule] = {s: data_of(c) for s, c in by_seed.items()}
        blanks = {s: new_model(c["model"], self.data[s]) for s, c in by_seed.items()}
        self.models: list[Model] = [
            dataclasses.replace(blanks[seed], dbn=copy.deepcopy(blanks[seed].dbn), config=config)
            for seed, config in zip(self.seeds, configs, strict=True)
        ]
        self.dbn = blanks[self.seeds[0]].dbn.to(device)
        self.batch_size = self.data[self.seeds[0]].batch_size
        trainer = configs[0]["trainer"] | {"accelerator": device.type}
        precision = choose_precision(trainer, self.dbn, self.batch_size)
        self.dtype = torch.bfloat16 if precision == "bf16-mixed" else None

    @torch.no_grad()
    def train(self) -> list[Model]:
        """Every member after all its stages. One that diverges does no harm to the others."""
        for model in self.models:
            model.dbn.to(self.device)
        for layer in range(len(self.dbn.layers)):
            self._pretrain(layer)
        if self.configs[0]["finetune"] is not None:
            self._finetune()
        return self.models

    def _pretrain(self, layer: int) -> None:
        stage, rbm = f"layer{layer + 1}", self.dbn.layers[layer]
        settings = [layers_of(config["model"])[layer] for config in self.configs]
        rows = self._rows(lambda data: data.pretrain)
        if layer:
            pairs = zip(self.models, rows.members, strict=True)
            rows = MemberRows([layer_rows(model, layer, own) for model, own in pairs], self.seeds)
        for model, own, mine, seed in zip(
            self.models, rows.members, settings, self.seeds, strict=True
        ):
            initialise(model.dbn, layer, own, mine, seeded(seed, stage, "weights"))
        members = [model.dbn.layers[layer] for model in self.models]
        trained = gather(rbm, members)
        for name, block in rbm.blocks.items():
            block.base_field = torch.stack([own.blocks[name].base_field for own in members])
        learner = make_learner(rbm, settings[0])
        learner.dtype = self.dtype
        for name in PENALTY_NUMBERS:
            if hasattr(learner.penalty, name):
                numbers = self._column([(own.penalty or {})["init_args"][name] for own in settings])
                setattr(
                    learner.penalty, name, numbers[..., None] if name == "strength" else numbers
                )

        def batch(numbers: Tensor) -> Batch:
            visible = rows.take(numbers)
            return Batch(visible if layer else self.dbn.from_data(visible), numbers.shape[-1])

        noise, count = self._noise(stage), learner.sampler.chain_count or self.batch_size
        first = rows.numbers(lambda seed: chain_rows(rows.count, seed, count))
        chains = learner.start(batch(first), noise)

        def gradients(numbers: Tensor) -> Gradients:
            nonlocal chains
            found, chains = learner.gradients(batch(numbers), chains, noise)
            return found

        for _ in self._epochs(stage, settings, trained, rows, gradients):
            pass
        scatter(rbm, members)

    def _finetune(self) -> None:
        stage = Finetuning(**self.configs[0]["finetune"])
        stage.check(self.models[0], self.data[self.seeds[0]])
        members = [unroll(model.dbn.layers, len(model.schema.classes)) for model in self.models]
        network = copy.deepcopy(members[0])
        gather(network, members)
        learner, noise = stage.make_learner(network, self.dtype), self._noise(FINETUNE)
        rows, val = self._rows(lambda d: d.train.labelled), self._rows(lambda d: d.val.labelled)

        def inputs(source: MemberRows, numbers: Tensor) -> tuple[Tensor, Tensor]:
            return side_by_side(self.dbn.from_data(source.take(numbers))), source.labels[numbers]

        def gradients(numbers: Tensor) -> Gradients:
            return learner.gradients(*inputs(rows, numbers), 1 / numbers.shape[-1], noise)

        def scores() -> Tensor:
            total = self._column([0.0] * len(members)).double().repeat(1, 2)
            for numbers in val.numbers(lambda _: torch.arange(val.count)).split(256, -1):
                values, labels = inputs(val, numbers)
                logs, labels = learner.logits(values).mT.log_softmax(-2), labels[:, None]
                own = logs.gather(-2, labels)
                right = (own == logs.amax(-2, keepdim=True)) & (keep == "accuracy")
                total += torch.cat([right.double(), own.double()], -2).sum(-1)
            return total

        keep, best = stage.config["keep"], Best(learner.trained)
        trainer = self.configs[0]["trainer"] | stage.trainer_settings
        settings = [dataclasses.replace(stage.settings, lr=c[FINETUNE]["lr"]) for c in self.configs]
        for epoch, last in self._epochs(FINETUNE, settings, learner.trained, rows, gradients):
            due = last or epoch % trainer.get("check_val_every_n_epoch", 1) == 0
            if due and keep != "last" and val.count:
                best.consider(scores())
        best.restore()
        scatter(network, members)
        for model, member in zip(self.models, members, strict=True):
            model.dbn.network = member

    def _epochs(
        self,
        stage: str,
        settings: Sequence[Optimisation],
        trained: list[nn.Parameter],
        rows: MemberRows,
        gradients: Callable[[Tensor], Gradients],
    ) -> Iterator[tuple[int, bool]]:
        """Train, and yield each epoch's number, from 1, and whether it is the last."""
        shared = max(settings, key=lambda own: own.lr)
        batches = math.ceil(rows.count / self.batch_size)
        epochs = shared.epochs_for(batches)
        optimizer, schedule = shared.build(trained, epochs, leading_axes=1)
        # An optimiser has one rate. It is the largest, so that scaling each member's step to its
        # own rate never magnifies rounding.
        factors = self._column([own.lr / shared.lr for own in settings])
        scaled = [] if (factors == 1).all() else trained
        for epoch in range(epochs):
            order = rows.numbers(partial(epoch_order, rows.count, stage=stage, epoch=epoch))
            for numbers in order.tensor_split(batches, -1):
                before = [parameter.clone() for parameter in scaled]
                shared.step(optimizer, gradients(numbers))
                for parameter, old in zip(scaled, before, strict=True):
                    torch.lerp(old, parameter, along(factors, old), out=parameter)
            step_schedule(schedule, None)
            yield epoch + 1, epoch + 1 == epochs

    def _rows(self, split: Callable[[DataModule], Rows]) -> MemberRows:
        parts = {seed: split(data).to(self.device) for seed, data in self.data.items()}
        return MemberRows([parts[seed] for seed in self.seeds], self.seeds)

    def _noise(self, stage: str) -> Streams:
        return Streams.of([(seed, stage, 0, 0) for seed in self.seeds], self.device)

    def _column(self, numbers: list[float]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.float32, device=self.device)[:, None]
