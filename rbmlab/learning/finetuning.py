"""The stage that trains the unrolled layers and a head by backpropagation."""

from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.backpropagation import Backpropagation
from rbmlab.core.draws import seeded
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.machine import side_by_side
from rbmlab.core.objective import Batch
from rbmlab.core.rbm import Chains
from rbmlab.data.prepared import Data
from rbmlab.data.rows import Rows
from rbmlab.errors import require, some
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import head_metrics
from rbmlab.learning.stage import MONITORED_ROWS, Stage
from rbmlab.models.model import Model
from rbmlab.settings.finetuning import FINETUNE, Tuning


def require_tunable(model: Model, data: Data, settings: Tuning) -> None:
    """Refuse a model or data that cannot be fine-tuned."""
    classes, layers = model.schema.classes, len(model.machine.layers)
    require(
        classes and (data.train.labels != UNLABELLED).any(),
        "Fine-tuning needs labels, and the data has none. Give data.label (for a folder, "
        "one subfolder a class), or set finetune to null.",
    )
    require(
        len(classes) > 1,
        f"Fine-tuning needs two or more classes, not the one class {some(classes)}.",
    )
    require(
        (data.train.labels < len(classes)).all(),
        f"The data has classes that the model lacks. It knows {some(classes)}.",
    )
    require(
        settings.frozen_layers <= layers,
        f"frozen_layers is {settings.frozen_layers}, but the model has {layers}.",
    )
    require(
        not settings.self_training or (data.pretrain.labels == UNLABELLED).any(),
        "self_training needs rows without a label: leave some labels empty, or set "
        "data.per_class and data.pretrain_on_all.",
    )
    settings.build(model.machine.top.parameters())


class TuningStage(Stage):
    section, loss_name = FINETUNE, "loss"
    settings: Tuning
    part: nn.Sequential
    _is_new = False

    @cached_property
    def data(self) -> Rows:
        return self.task.pretrain if self.settings.self_training else self._labelled

    @cached_property
    def _labelled(self) -> Rows:
        return self.task.train.labelled.to(self.place.device)

    def prepare(self) -> tuple[nn.Sequential, Rows]:
        machine, self._made = self.model.machine, self.progress.updates  # batches so far
        self._is_new = machine.network is None
        if machine.network is None:
            machine.network = machine.unrolled(self.model.schema.head.size)
        return machine.network, self.data.to(self.place.device)

    @cached_property
    def objective(self) -> Backpropagation:
        own, place = self.settings, self.place
        head = self.model.schema.head.smoothed(own.label_smoothing)
        rates = own.dropout, own.input_dropout
        return Backpropagation(self.part, head, *rates, own.frozen_layers, place.dtype, place.ranks)

    @property
    def repeats_itself(self) -> bool:
        return super().repeats_itself and not self.settings.self_training

    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        visible = self.model.machine.from_data(rows.dense())
        batch = Batch(visible, size, rows.labels, rows.weights)
        return self._with_guesses(batch, rows.labels) if self.settings.self_training else batch

    def _with_guesses(self, batch: Batch, labels: Tensor) -> Batch:
        """The batch under the network's own sure guesses, beside as many labelled rows."""
        objective, progress = self.objective, self.progress
        outputs = objective.outputs(side_by_side(batch.visible), objective.dtype)
        (guesses, sure), known = objective.head.guesses(outputs), labels != UNLABELLED
        # Early guesses are poor, so their weight grows over the first half of the stage.
        done = progress.epoch / max(1, self.settings.epochs_for(len(self.source)))
        weights = self.settings.self_training * min(1, 2 * done) * (known | sure)
        chooser = seeded(self.task.seed, "labelled", self._made)
        self._made += 1
        numbers = torch.randint(len(self._labelled), (batch.size,), generator=chooser)
        given = self._labelled.take(self.place.ranks.share(numbers))
        others = self.model.machine.from_data(given.dense())
        theirs = outputs.new_ones(len(given)) if given.weights is None else given.weights
        return Batch(
            {name: torch.cat([values, others[name]]) for name, values in batch.visible.items()},
            batch.size,
            torch.cat([labels.where(known, guesses), given.labels]),
            torch.cat([weights if batch.weights is None else weights * batch.weights, theirs]),
        )

    @cached_property
    def _monitored(self) -> dict[str, Rows]:
        val = self.task.val.labelled.to(self.place.device)
        return {"train": self._labelled.spread(MONITORED_ROWS), "val": val}

    def measure(self, chains: Chains) -> Metrics:
        metrics = {
            f"{split}/{name}": value
            for split, rows in self._monitored.items()
            for name, value in head_metrics(self.model, rows).items()
        }
        self.keep_if_best(metrics)
        return metrics

    def loss(self, rows: Rows) -> Tensor:
        machine, rows = self.model.machine, rows.labelled
        outputs = machine.outputs(machine.from_data(rows.dense()))
        return self.objective.head.losses(outputs, rows.labels).mean()

    def keep_if_best(self, metrics: dict[str, Any]) -> None:
        """Keep the weights of the best epoch so far: for a stack of models, each one's own."""
        if "val/loss" not in metrics or (keep := self.settings.keep) == "last":
            return
        signed = {keep: metrics[f"val/{keep}"]} | {"loss": -metrics["val/loss"]}  # it breaks ties
        score = torch.stack([torch.as_tensor(x, dtype=torch.float64) for x in signed.values()], -1)
        now = {"score": score.cpu(), "epoch": torch.full(score.shape[:-1], self.progress.epoch + 1)}
        weights = {name: own.detach().clone() for name, own in self.part.named_parameters()}
        if best := self.progress.own:
            gain = now["score"] - now["score"].new_tensor(best["score"])
            better = (gain[..., 0] > 0) | ((gain[..., 0] == 0) & (gain[..., -1] > 0))
            now = {k: _where(better, v, v.new_tensor(best[k])) for k, v in now.items()}
            weights = {k: _where(better, v, best["weights"][k]) for k, v in weights.items()}
        self.progress.own = {k: v.tolist() for k, v in now.items()} | {"weights": weights}

    def finish(self) -> None:
        self.part.load_state_dict(self.progress.own.get("weights", {}), strict=False)
        if self._is_new and not self.progress.updates:  # capped at nothing
            self.model.machine.network = None


def _where(better: Tensor, new: Tensor, old: Tensor) -> Tensor:
    better = better.view(better.shape + (1,) * (new.ndim - better.ndim))
    return new.where(better.to(new.device), old.to(new.device))
