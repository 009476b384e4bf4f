"""The two LightningModules. `config` has their arguments, and `base` their hooks."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, cast

from torch import Tensor

from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE, FinetuningConfig
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.errors import require
from rbmlab.lightning.base import Module
from rbmlab.lightning.cli import teach_names
from rbmlab.model.model import Model
from rbmlab.training.preparation import adopt_data, prepare_further, settings_for, start_model
from rbmlab.training.supervision import require_tunable

P = ParamSpec("P")

teach_names()


def arguments_of_config(cls: Callable[P, Any]) -> Callable[Concatenate[Any, P], None]:
    """A constructor with the config's signature, from which LightningCLI makes the flags."""

    @functools.wraps(cls.__init__)
    def __init__(self: Module, *arguments: P.args, **named: P.kwargs) -> None:
        Module.__init__(self, config := cls(*arguments, **named))
        getattr(config, "stages", None)  # which refuses any bad setting of a layer now

    return cast("Callable[Concatenate[Any, P], None]", __init__)


class Pretraining(Module):
    __doc__ = PretrainingConfig.__doc__
    __init__ = arguments_of_config(PretrainingConfig)

    config: PretrainingConfig
    section, logged_sections = "model", ("seed_everything", "data", "model")

    def forward(self, inputs: Tensor) -> Tensor:
        """The top layer's mean activity."""
        visible = self.visible(inputs)
        return self.machine.features(visible)

    def stages_in(self, config: Config) -> list[str]:
        return [*config.model.stages]

    def start(self, data: DataModule) -> None:
        if self.config.start_from and not hasattr(self, "model"):
            self.hold(Model.load(self.config.start_from))
            self.config = settings_for(self.model, self.config)
        if not hasattr(self, "model"):
            seed = int(os.environ.get("PL_GLOBAL_SEED", data.seed))  # from seed_everything
            model, self.splits = start_model(
                Config(data.spec(), self.config, seed=seed), data, Ranks.current()
            )
            return self.hold(model)
        model, config = self.model, self.config_with_section(finetune=None)
        late = model.comparable(config).late_changes(config, Until.WEIGHTS)
        require(not late, f"{', '.join(late)} cannot change once there are weights.")
        model.config = config
        self.splits = prepare_further(model, data, config.seed, Ranks.current())


class Finetuning(Module):
    __doc__ = FinetuningConfig.__doc__
    __init__ = arguments_of_config(FinetuningConfig)

    config: FinetuningConfig
    section, logged_sections = FINETUNE, (FINETUNE,)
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

    def stages_in(self, config: Config) -> list[str]:
        return [FINETUNE]

    def start(self, data: DataModule) -> None:
        if not hasattr(self, "model"):
            if not self.config.start_from:
                return
            self.on(Model.load(self.config.start_from))
        model, names = self.model, self.model.schema.output_names
        if self._from_the_layers:
            model.machine.network, self._from_the_layers = None, False
        self.splits = adopt_data(model, data, model.config.seed, Ranks.current())
        require_tunable(model, self.splits, self.config)
        model.config = self.config_with_section().stored()
        if names != model.schema.output_names:
            model.machine.network = None
