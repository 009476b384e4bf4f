"""What fine-tuning asks of the labels, and how much each of them counts."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmlab.config.finetuning import BALANCED, FinetuningConfig
from rbmlab.core.contracts import verify_network
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.supervised.network import is_plain, sigmoids_of
from rbmlab.data.labels import look_like_a_quantity
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import require, require_choice, some
from rbmlab.evaluation.measuring import head_metrics_for
from rbmlab.model.model import Model
from rbmlab.warnings import warn

USUAL = "accuracy"
"""As `finetune.keep`, it stands for the `usual_metric`."""


def usual_metric(schema: Schema, class_weight: Any) -> str:
    """The metric that chooses a predictor's best epoch, unless the user names another."""
    return "r2" if schema.targets else "balanced_accuracy" if class_weight else USUAL


class Weighting:
    """Labelled rows' weights times those of their classes, with a mean of 1.

    `sums` is what `Rows.by_class` gives for all of them.
    """

    def __init__(self, sums: Tensor, schema: Schema, class_weight: Any) -> None:
        rows, weights, squares = sums
        self.has_effect = bool(class_weight)
        factors = torch.ones_like(weights)
        if class_weight == BALANCED:
            factors = weights.reciprocal().nan_to_num_(posinf=0)
        elif isinstance(class_weight, dict):
            factors[: len(schema.classes)] = _by_class(schema, class_weight)
        require(factors @ weights > 0, "Every row that has a label has the weight 0.")
        self.factors = factors * rows.sum() / (factors @ weights)
        self.count = (rows.sum() ** 2 / (self.factors.square() @ squares)).item()
        """The effective sample size."""

    def __call__(self, rows: Rows) -> Rows:
        if not self.has_effect and rows.weights is None:
            return rows
        weights = self.factors.to(rows.labels.device)[rows.labels]
        if rows.weights is not None:
            weights = weights * rows.weights
        return replace(rows, weights=weights.float())


def _by_class(schema: Schema, given: dict[str, float]) -> Tensor:
    names, classes = np.array([*given], object), schema.classes
    numbers = schema.class_numbers(names, len(names))
    unknown = names[(numbers < 0) | (numbers == len(classes))]
    require(
        not len(unknown),
        f"class_weight names {some(unknown)}, but the classes are {some(classes, 30)}.",
    )
    weights = np.ones(len(classes))
    weights[numbers] = [*given.values()]
    return torch.from_numpy(weights)


def require_tunable(model: Model, splits: Splits, settings: FinetuningConfig) -> None:
    """Refuse a model or data that cannot be fine-tuned."""
    schema, layers = model.schema, len(model.machine.layers)
    require(
        schema.output_names and (splits.train.labels != UNLABELLED).any(),
        "Fine-tuning needs labels, and the data has none. Give data.label (for a folder, "
        "one subfolder a class), or set finetune to null.",
    )
    if schema.targets:
        for key in ("class_weight", "label_smoothing"):
            require(not getattr(settings, key), f"finetune.{key} is for classes, not regression.")
        require(
            settings.adversarial != "auto", "In regression, give finetune.adversarial a number."
        )
    else:
        _require_classes(splits, schema.classes)
    Weighting(splits.train.by_class(len(schema.classes)), schema, settings.class_weight)
    choices = dict.fromkeys([USUAL, "last", *head_metrics_for(model).reported])
    require_choice("finetune.keep", settings.keep, choices)
    require(
        settings.frozen_layers <= layers,
        f"frozen_layers is {settings.frozen_layers}, but the model has {layers}.",
    )
    verify_network(model.machine)
    network = model.machine.new_network(1)
    require(
        not settings.rectified or sigmoids_of(network),
        "finetune.rectified cannot take effect: it is for plain layers of bernoulli units.",
    )
    require(
        not settings.pieces or schema.encoder.picture_shape or is_plain(network),
        "finetune.pieces adds inputs, for which this machine's layers have no place. Set it to 0.",
    )
    require(
        not settings.self_training or (splits.pretrain.labels == UNLABELLED).any(),
        "self_training needs rows without a label: leave some labels empty, or set "
        "data.per_class and data.pretrain_on_all.",
    )
    settings.build(network.parameters())


def _require_classes(splits: Splits, classes: list[Any]) -> None:
    require(
        len(classes) > 1,
        f"Fine-tuning needs two or more classes, not the one class {some(classes)}.",
    )
    require(
        (splits.train.labels < len(classes)).all(),
        f"The data has classes that the model lacks. It knows {some(classes)}.",
    )
    counts = splits.train.labels.cpu().add(1).bincount(minlength=len(classes) + 1)[1:]
    if not splits.module.is_standard and look_like_a_quantity(classes, counts.numpy()):
        warn(
            f"The label looks like a quantity, but its {len(classes):,} values from {classes[0]} "
            f"to {classes[-1]} are taken for classes without an order. To predict a number, use "
            "table/regressor or DBNRegressor."
        )
