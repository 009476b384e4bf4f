"""The two LightningModules. `settings` has their arguments, and `staged` their hooks."""

import copy
import os
from typing import Self

from torch import Tensor

from rbmlab.config.finetuning import FINETUNE, FinetuningSettings, Tuning
from rbmlab.config.pretraining import PretrainingSettings
from rbmlab.data.module import DataModule
from rbmlab.errors import require
from rbmlab.lightning.staged import StagedModule
from rbmlab.model.architecture import plan_of
from rbmlab.model.model import Model
from rbmlab.training.preparation import new_model, take_up
from rbmlab.training.stage import require_suited
from rbmlab.training.supervision import require_tunable


class Pretraining(PretrainingSettings, StagedModule):
    __doc__ = PretrainingSettings.__doc__
    logged_sections = ("seed_everything", "data", "model")

    def forward(self, inputs: Tensor) -> Tensor:
        """The top layer's mean activity."""
        visible = self.visible(inputs)
        return self.machine.features(visible)

    def start(self, data: DataModule) -> None:
        if not hasattr(self, "model"):
            data.bind(int(os.environ.get("PL_GLOBAL_SEED", data.seed)))  # from seed_everything
            return self.hold(new_model(self.config, data))
        model = self.model
        require(
            plan_of(self.config, model.schema) == model.plan
            and self.config["machine"] == model.config["model"]["machine"],
            "The machine, hidden_sizes, the units and label cannot change once there are weights.",
        )
        take_up(model, data, model.config["seed_everything"])
        require_suited(model.machine, data.pretrain)
        model.config |= {"model": self.config, FINETUNE: None}
        model.machine.keep_layers_alone()


class Finetuning(FinetuningSettings, StagedModule):
    __doc__ = FinetuningSettings.__doc__
    logged_sections = (FINETUNE,)
    _from_the_layers = False

    def on(self, model: Model) -> Self:
        """Start from a copy of a pretrained model, such as a fitted `Pretraining`'s `model`."""
        require(isinstance(model, Model), "`on` takes a model, such as pretraining.model.")
        self.hold(copy.deepcopy(model))
        self._from_the_layers, self.unfinished = True, False
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        """The logits of the classes or, in regression, the standardised targets."""
        visible = self.visible(inputs)
        return self.model.outputs(visible)

    def start(self, data: DataModule) -> None:
        if not hasattr(self, "model"):
            if not self.config["start_from"]:
                return
            self.on(Model.load(self.config["start_from"]))
        model, names = self.model, self.model.schema.output_names
        if self._from_the_layers:
            model.machine.network, self._from_the_layers = None, False
        take_up(model, data, model.config["seed_everything"])
        require_tunable(model, data, Tuning(**self.config))
        model.config[FINETUNE] = self.config
        if names != model.schema.output_names:
            model.machine.network = None
