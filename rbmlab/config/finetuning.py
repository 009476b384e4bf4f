"""The section `finetune` of a config."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from rbmlab import registry
from rbmlab.config.changes import Until, setting
from rbmlab.config.merging import PlainConfig, stored_trainer
from rbmlab.config.optimisation import Arguments, Epochs, Optimisation
from rbmlab.errors import require, require_fraction, require_non_negative

FINETUNE = "finetune"
BALANCED = "balanced"


@dataclass(frozen=True)
class FinetuningConfig(Optimisation):
    """Add a layer of outputs to the pretrained stack and train it all by backpropagation.

    Args:
        epochs: Passes over the labelled training rows, or auto.
        dropout: The share of hidden units dropped in each row.
        input_dropout: The share of inputs dropped in each row.
        label_smoothing: The share of each target that is spread over all classes.
        self_training: Above 0, rows without a label are trained on too, with this weight, under
            the class that the network is sure of without dropout. An epoch then covers all rows.
        frozen_layers: How many layers, from the bottom, keep their pretrained weights.
        keep: The epoch to keep: the `last`, or the best by a metric on validation rows, such as
            `loss`, `f1_macro`, `recall_of_CLASS` or `mae`. Under class weights `accuracy` is the
            balanced one, and in regression it stands for `r2`.
        start_from: An earlier run's checkpoint, whose RBMs take the place of pretraining.
        optimizer: The name of a class in torch.optim.
        lr: The learning rate.
        momentum: The optimiser's momentum (the first beta of Adam); by default its own.
        weight_decay: The optimiser's weight decay, on weights and not on biases.
        optimizer_args: Further arguments of the optimiser.
        schedule: constant, linear or cosine (both down to 0), warm_cosine (which first rises for
            a fifth of the stage), or the name of a class in torch.optim.lr_scheduler. It takes one
            step an epoch; all but a class also one every 1,000 updates of a longer epoch.
        schedule_args: The arguments of such a class.
        max_grad_norm: Clip the gradient to this norm.
        auto_epochs: With `epochs: auto`, this number is divided by the square root of the number
            of batches in an epoch.
        trainer: Settings of the trainer that apply to this stage alone.
        class_weight: How much each class's rows count: `balanced`, which makes all classes count
            alike, or by class, as in {fraud: 20}.
        adversarial: Before each update, move each row this far in the direction that raises its
            loss fastest. Rows without a label then take part, under the network's own prediction.
            With auto, the distance follows from how far apart the classes lie.
        pieces: Give the network each column of numbers also in up to this many linear pieces,
            between its quantiles. With auto, a column gets as many as the targets show a use for.
        prior: The precision of a normal prior around the pretrained weights. Unlike weight decay,
            it holds them the more firmly, the fewer and the noisier the labels are.
        rectified: Give the network, in place of each sigmoid, that sigmoid's tangent at 0 cut off
            below. Like any ReLU it does not saturate, which helps adversarial training.
    """

    section = FINETUNE

    epochs: Epochs = setting("auto", Until.STAGE_END)
    dropout: float = setting(0.0, Until.STAGE_END)
    input_dropout: float = setting(0.0, Until.STAGE_END)
    label_smoothing: float = setting(0.0, Until.STAGE_END)
    self_training: float = 0.0
    frozen_layers: int = 0
    keep: str = "accuracy"
    start_from: str | None = None
    optimizer: str = "Adam"
    lr: float = setting(0.02, Until.STAGE_END)
    momentum: float | None = None
    weight_decay: float = 0.0
    optimizer_args: Arguments | None = None
    schedule: str = setting("warm_cosine", Until.STAGE_END)
    schedule_args: Arguments | None = setting(None, Until.STAGE_END)
    max_grad_norm: float | None = setting(None, Until.STAGE_END)
    auto_epochs: int = setting(600, Until.STAGE_END)
    trainer: dict[Any, Any] | None = setting(None, Until.STAGE_END)
    class_weight: Literal["balanced"] | dict[Any, Any] | None = None
    adversarial: float | Literal["auto"] = 0.0
    pieces: int | Literal["auto"] = 0
    prior: float = 0.0
    rectified: bool = False

    def __post_init__(self) -> None:
        given = self.arguments | {"class_weight": _checked(self.class_weight), "trainer": None}
        self._settle(**registry.plain(given) | {"trainer": dict(self.trainer or {})})
        super().__post_init__()
        require(
            self.epochs, "finetune.epochs must be above 0. To skip fine-tuning, set it to null."
        )
        for key in ("dropout", "input_dropout", "label_smoothing"):
            require_fraction(**{key: given[key]})
        for key in ("frozen_layers", "self_training", "prior"):
            require_non_negative(**{key: given[key]})
        for key, kind in {"pieces": int, "adversarial": Real}.items():
            value: Any = given[key]
            is_valid = value == "auto" or (issubclass(type(value), kind) and 0 <= value < math.inf)
            require(is_valid, f"{key} must be auto or a number of 0 or more, not {value!r}.")

    def plain(self) -> PlainConfig:
        return copy.deepcopy(self.arguments | {"trainer": stored_trainer(self.trainer)})


def _checked(class_weight: Any) -> Any:
    """With the classes as text and their weights as floats."""
    if not class_weight or class_weight == BALANCED:
        return class_weight or None
    require(
        isinstance(class_weight, Mapping)
        and all(
            isinstance(weight, Real) and 0 <= float(weight) < math.inf
            for weight in class_weight.values()
        ),
        "finetune.class_weight takes balanced, or a number of 0 or more by class, as in "
        f"'{{fraud: 20}}', not {class_weight!r}.",
    )
    return {str(name): float(weight) for name, weight in class_weight.items()}
