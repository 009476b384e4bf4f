"""Fine-tuning a pretrained stack as a classifier."""

import dataclasses
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from rbmlab import registry
from rbmlab.config import Config
from rbmlab.core.backpropagation import Backpropagation
from rbmlab.core.component import arguments_among
from rbmlab.core.dbn import side_by_side
from rbmlab.core.draws import seeded
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.network import unroll
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_choice, require_fraction, require_non_negative, some
from rbmlab.training.checkpoint import stored_trainer
from rbmlab.training.figures import Figures, class_figures
from rbmlab.training.model import Model
from rbmlab.training.optimisation import Arguments, Epochs, Optimisation
from rbmlab.training.progress import Progress
from rbmlab.training.stage import MONITORED_ROWS, Stage

FINETUNE = "finetune"

SURE = 0.95
"""Self-training trusts a guess whose probability reaches this share of a label's target."""


class Finetuning(Stage):
    """Add a softmax layer to the pretrained stack and train it all by backpropagation.

    Args:
        epochs: Passes over the labelled training rows, or auto.
        dropout: The share of hidden units dropped in each row.
        input_dropout: The share of inputs dropped in each row.
        label_smoothing: The share of each target that is spread over all classes.
        self_training: Above 0, rows without a label are trained on too, with this weight, under
            the class that the network is sure of without dropout. An epoch then covers all rows.
        frozen_layers: How many layers, from the bottom, keep their pretrained weights.
        keep: The epoch to keep: that of the best validation `accuracy` or `loss`, or the `last`.
        start_from: An earlier run's checkpoint, whose RBMs take the place of pretraining.
        optimizer: The name of a class in torch.optim.
        lr: The learning rate.
        momentum: The optimiser's momentum (the first beta of Adam); by default its own.
        weight_decay: The optimiser's weight decay, on weights and not on biases.
        optimizer_args: Further arguments of the optimiser.
        schedule: constant, linear or cosine (both down to 0), or the name of a class in
            torch.optim.lr_scheduler. It takes one step an epoch.
        schedule_args: The arguments of such a class.
        max_grad_norm: Clip the gradient to this norm.
        auto_epochs: With `epochs: auto`, this number is divided by the square root of the number
            of batches in an epoch.
        trainer: Settings of the trainer that apply to this stage alone.
    """

    loss_name = "loss"
    section = FINETUNE

    def __init__(
        self,
        epochs: Epochs = 30,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        label_smoothing: float = 0.0,
        self_training: float = 0.0,
        frozen_layers: int = 0,
        keep: Literal["accuracy", "loss", "last"] = "accuracy",
        start_from: str | None = None,
        optimizer: str = "Adam",
        lr: float = 0.001,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        optimizer_args: Arguments | None = None,
        schedule: str = "cosine",
        schedule_args: Arguments | None = None,
        max_grad_norm: float | None = None,
        auto_epochs: int = 300,
        trainer: dict[Any, Any] | None = None,
    ) -> None:
        given = arguments_among(locals(), Finetuning)
        super().__init__()
        require(
            epochs != 0, "finetune.epochs must be above 0. To skip fine-tuning, set it to null."
        )
        require_fraction(
            dropout=dropout, input_dropout=input_dropout, label_smoothing=label_smoothing
        )
        require_non_negative(frozen_layers=frozen_layers, self_training=self_training)
        require_choice("finetune.keep", keep, ["accuracy", "loss", "last"])
        self.config: Config = registry.plain(given | {"trainer": stored_trainer(trainer)})
        self.repeats_itself = not self_training
        self.trainer_settings = dict(trainer or {})
        shared = {field.name: self.config[field.name] for field in dataclasses.fields(Optimisation)}
        self._settings = Optimisation(**shared)

    @property
    def settings(self) -> Optimisation:
        return self._settings

    @property
    def row_count(self) -> int:
        if self.config["self_training"]:
            return len(self.data.pretrain)
        return int((self.data.train.labels != UNLABELLED).sum())

    def on(self, model: Model) -> Self:
        """Start from a pretrained model, such as a fitted `Pretraining`'s `model`."""
        self.model = model
        return self

    def check(self, model: Model, data: DataModule) -> None:
        """Refuse a model or data that cannot be fine-tuned."""
        classes, layers = model.schema.classes, len(model.dbn.layers)
        require(
            classes,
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
            self.config["frozen_layers"] <= layers,
            f"frozen_layers is {self.config['frozen_layers']}, but the model has {layers}.",
        )
        require(
            not self.config["self_training"] or (data.pretrain.labels == UNLABELLED).any(),
            "self_training needs rows without a label: leave some labels empty, or set "
            "data.per_class and data.pretrain_on_all.",
        )
        self.settings.build(model.dbn.layers[-1].parameters())

    def setup(self, stage: str) -> None:
        if hasattr(self, "progress"):
            return
        data: DataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        if not hasattr(self, "model"):
            require(self.config["start_from"], "Give Finetuning a model: use `on` or start_from.")
            self.model = Model.load(self.config["start_from"])
        self.model.origin.pop(FINETUNE, None)
        data.bind(data.seed, self.model.schema)
        if not self.model.schema.classes:
            data.adopt(keep_classes=False)
        self.check(self.model, data)
        self.model.config["finetune"] = self.config
        self.attach(self.model, data, Progress(FINETUNE))

    def begin(self) -> list[nn.Parameter]:
        self.labelled = self.data.train.labelled.to(self.device)
        every_row = self.config["self_training"]
        self.rows = self.data.pretrain.to(self.device) if every_row else self.labelled
        if self.dbn.network is None or self.progress.updates == 0:
            self.dbn.network = unroll(self.dbn.layers, len(self.model.schema.classes))
        self.learner = self.make_learner(self.dbn.network, self.products_dtype)
        self.monitored = {
            "train": self.labelled.spread(MONITORED_ROWS),
            "val": self.data.val.labelled.to(self.device),
        }
        return self.learner.trained

    def make_learner(self, network: nn.Sequential, dtype: torch.dtype | None) -> Backpropagation:
        keys = "dropout", "input_dropout", "label_smoothing", "frozen_layers"
        return Backpropagation(network, **{key: self.config[key] for key in keys}, dtype=dtype)

    def _inputs(self, rows: Rows) -> Tensor:
        return side_by_side(self.model.dbn.from_data(rows.dense()))

    def gradients(self, batch: Rows, size: int) -> dict[nn.Parameter, Tensor]:
        values = self._inputs(batch)
        rows: tuple[Tensor, Tensor, Tensor | float] = values, batch.labels, 1 / size
        if self.config["self_training"]:
            rows = self._with_guesses(values, batch.labels, size)
        return self.ranks.sum_values(self.learner.gradients(*rows, self.generator))

    def _with_guesses(
        self, values: Tensor, labels: Tensor, size: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The batch under the network's own sure guesses, beside as many labelled rows."""
        certainty, guesses = self.learner.logits(values, self.learner.dtype).softmax(-1).max(-1)
        known = labels != UNLABELLED
        sure = known | (certainty > SURE * self.learner.targets[0, 0])
        # Early guesses are poor, so their weight grows over the first half of the stage.
        weight = self.config["self_training"] * min(1, 2 * self.progress.epoch / self.epochs)
        chooser = seeded(self.data.seed, "labelled", self.progress.updates)
        numbers = torch.randint(len(self.labelled), (size,), generator=chooser)
        given = self.labelled.take(self.ranks.share(numbers))
        return (
            torch.cat([values, self._inputs(given)]),
            torch.cat([labels.where(known, guesses), given.labels]),
            torch.cat([weight * sure, values.new_ones(len(given))])[:, None] / size,
        )

    def measure(self) -> Figures:
        figures = {
            f"{split}/{name}": value
            for split, rows in self.monitored.items()
            for name, value in class_figures(self.model, rows).items()
        }
        if "val/loss" in figures and self.config["keep"] != "last":
            self._keep_if_best(figures)
        return figures

    def _keep_if_best(self, figures: Figures) -> None:
        score = [figures["val/accuracy"], -figures["val/loss"]]
        score = score if self.config["keep"] == "accuracy" else score[1:]
        if not self.progress.own or score > self.progress.own["score"]:
            assert self.dbn.network is not None
            weights = {k: v.to("cpu", copy=True) for k, v in self.dbn.network.state_dict().items()}
            self.progress.own = {
                "score": score,
                "epoch": self.progress.epoch + 1,
                "weights": weights,
            }

    def on_fit_end(self) -> None:
        if self.progress.own and self.dbn.network is not None:
            self.dbn.network.load_state_dict(self.progress.own["weights"])

    def skip(self) -> None:
        self.on_fit_end()
