"""A model with everything needed to use it: what `model.ckpt` holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.config import Config
from rbmlab.core.contracts import set_up, verify_units
from rbmlab.core.dbn import DBN
from rbmlab.core.labels import LABEL, Label, LabelBlock
from rbmlab.core.network import unroll
from rbmlab.core.rbm import RBM, Block, Visible
from rbmlab.core.units import Units
from rbmlab.data.legacy import upgraded
from rbmlab.data.rows import Examples, Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError
from rbmlab.training.checkpoint import (
    Checkpoint,
    PathLike,
    read_checkpoint,
    stamped,
    write_checkpoint,
)

Plan = list[dict[str, Any]]
"""For each layer: `visible` {name: {size, units}}, `hidden` {size, units} and `label`."""


def _units(part: dict[str, Any]) -> Units:
    trial: Units = registry.create("units", part["units"])
    set_up(trial, part["size"])
    verify_units(trial, part["size"])
    units: Units = registry.create("units", part["units"])
    return units


def build_dbn(plan: Plan, classes: int) -> DBN:
    """RBMs of the planned shapes, with all weights at zero."""
    rbms = []
    for layer in plan:
        size = layer["hidden"]["size"]
        blocks = {
            k: Block(_units(part), part["size"], size) for k, part in layer["visible"].items()
        }
        if layer["label"] is not None:
            blocks[LABEL] = LabelBlock(Label(**layer["label"]), classes, size)
        rbms.append(RBM(blocks, _units(layer["hidden"]), size))
    return DBN(rbms)


@dataclass
class Model:
    """A DBN with its settings, its preprocessing and the record of its training."""

    dbn: DBN
    plan: Plan
    schema: Schema
    config: Config
    history: list[dict[str, float]] = field(default_factory=list)
    """What was logged, one row for each validation."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """What was wrong at the end of each stage."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Beyond the config: any subclass of a section, `automatic_precision`, `earlier_files`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "origin" not in state:  # pickled in the days of the first checkpoint format
            self.origin = {}
            self.schema = Schema.from_state(upgraded(self.schema.state(), self.config))

    def source_files(self) -> list[Path]:
        """The files that it was trained on, in this run or in one that it started from."""
        own: list[Path] = registry.create("datamodules", self.config["data"]).source_files()
        return [*own, *map(Path, self.origin.get("earlier_files", ()))]

    def checkpoint(self) -> Checkpoint:
        content = {
            "config": self.config,
            "plan": {"layers": self.plan},
            "schema": self.schema.state(),
            "state_dict": {key: value.cpu() for key, value in self.dbn.state_dict().items()},
            "history": self.history,
            "warnings": self.warnings,
            "origin": self.origin,
        }
        return stamped(content)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        try:
            stored, plan = checkpoint["schema"], checkpoint["plan"]["layers"]
            if checkpoint["format_version"] == 1:
                stored = upgraded(stored, checkpoint["config"])
            schema = Schema.from_state(stored)
            dbn, state = build_dbn(plan, len(schema.classes)), checkpoint["state_dict"]
            if any(key.startswith("network.") for key in state):
                dbn.network = unroll(dbn.layers, len(schema.classes))
            dbn.load_state_dict(state)
            record = checkpoint["history"], checkpoint["warnings"], checkpoint.get("origin", {})
        except (KeyError, TypeError, RuntimeError) as error:
            raise RbmlabError(
                f"The checkpoint is damaged: {' '.join(str(error).split())}"
            ) from error
        return cls(dbn, plan, schema, checkpoint["config"], *record)

    def save(self, path: PathLike) -> None:
        write_checkpoint(path, self.checkpoint())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_checkpoint(read_checkpoint(path))

    @torch.no_grad()
    def apply(self, function: Callable[[Visible, Tensor], Tensor], rows: Rows) -> Tensor:
        """`function(visible, labels)` over the rows, a chunk at a time, on the model's device."""
        device, result = self.dbn.layers[0].bias.device, torch.empty(0)
        for numbers, chunk in rows.chunks():
            chunk = chunk.to(device)
            part = function(self.dbn.from_data(chunk.dense()), chunk.labels)
            if not result.numel():
                result = part.new_empty(len(rows), *part.shape[1:])
            result[numbers] = part
        return result

    def features_of(self, rows: Rows) -> Tensor:
        """The top RBM's mean activity. The rows' labels never reach the model."""
        return self.apply(lambda visible, _: self.dbn.features(visible), rows)

    def probabilities_of(self, rows: Rows) -> Tensor:
        """p(class | row), in the order of `schema.classes`."""
        return self.apply(lambda visible, _: self.dbn.logits(visible).double().softmax(-1), rows)

    def encode(self, inputs: Any) -> Rows:
        """Raw rows, preprocessed as the training rows were."""
        return self.schema.encode(Examples(inputs))
