"""A model with everything needed to use it: what `model.ckpt` holds."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.config.merging import PlainConfig, Spec
from rbmlab.config.stages import stages_of
from rbmlab.core.likelihood.partition import split_blocks
from rbmlab.core.machines.base import Machine, side_by_side
from rbmlab.core.rbm import Visible
from rbmlab.core.supervised.network import shape_as_stored
from rbmlab.core.supervised.trend import continued
from rbmlab.data.locations import paths_in
from rbmlab.data.rows import Examples, Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, require
from rbmlab.io.corpora import vocabulary_of
from rbmlab.model.architecture import Plan, build_machine
from rbmlab.model.checkpoint import (
    Checkpoint,
    PathLike,
    read_checkpoint,
    stamped,
    write_checkpoint,
)
from rbmlab.model.paths import without_folders
from rbmlab.model.verdict import Verdict
from rbmlab.warnings import warn


@dataclass
class Model:
    """A machine with its settings, its preprocessing and the record of its training."""

    machine: Machine
    plan: Plan
    schema: Schema
    config: PlainConfig
    history: list[dict[str, float]] = field(default_factory=list)
    """What was logged, one row for each validation."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """What was wrong at the end of each stage."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Beyond the config: any subclass of a section, `automatic_precision`, and the data's files."""
    usage: dict[str, Tensor] | None = None
    """How the training rows use the first layer's units. See `topics.py` and `families.py`."""
    verdict: Verdict | None = None
    """None until its pretraining has ended and been examined, and before checkpoint format 10."""
    examination: Callable[["Model"], Verdict] | None = None
    """Gives the verdict when it is first needed, so that a fit for features does not wait."""

    def examined(self) -> Verdict:
        if (examination := self.examination) is not None:
            self.verdict, self.examination = examination(self), None
        return self.verdict or Verdict()

    def __getstate__(self) -> dict[str, Any]:
        self.examined()  # which lets go of the training rows
        return vars(self)

    def source_files(self) -> list[Path]:
        """The files that it was trained on, in this run or in one that it started from."""
        own = self.origin["files"] if "files" in self.origin else _named_files(self.config["data"])
        return [*map(Path, own), *map(Path, self.origin.get("earlier_files", ()))]

    def checkpoint(self) -> Checkpoint:
        self.examined()
        content = {
            "config": self.config,
            "plan": {"layers": self.plan},
            "schema": self.schema.state(),
            "state_dict": {key: value.cpu() for key, value in self.machine.state_dict().items()},
            "chains": [rbm.chains for rbm in self.machine.every_rbm],
            "history": self.history,
            "warnings": self.warnings,
            "origin": self.origin,
            "usage": self.usage,
            "verdict": self.verdict and vars(self.verdict),
        }
        return stamped(content)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *, resuming: bool = False) -> Self:
        try:
            stored, plan = checkpoint["schema"], checkpoint["plan"]["layers"]
            schema = Schema.from_state(stored)
            settings, state = checkpoint["config"]["model"], checkpoint["state_dict"]
            machine = build_machine(settings, plan, schema)
            if any(key.startswith("network.") for key in state):
                machine.network = machine.new_network(schema.head.size)
                shape_as_stored(machine.network, state)
            machine.load_state_dict(state)
            for rbm, chains in zip(machine.every_rbm, checkpoint.get("chains", ()), strict=False):
                rbm.chains = chains
            _require_sound(machine, schema)
            verdict = checkpoint.get("verdict") and Verdict(**checkpoint["verdict"])
            record = checkpoint["history"], checkpoint["warnings"], checkpoint.get("origin", {})
        except (KeyError, TypeError, RuntimeError) as error:
            raise RbmlabError(
                f"The checkpoint is damaged: {' '.join(str(error).split())}"
            ) from error
        *earlier, last = stages_of(checkpoint["config"])
        if (stage := checkpoint.get("progress", {}).get("stage")) in earlier and not resuming:
            warn(
                f"This checkpoint was saved during {stage}, before {last} was trained, so it is "
                "not the finished model. Resume it to finish that."
            )
        usage = checkpoint.get("usage")
        return cls(machine, plan, schema, checkpoint["config"], *record, usage, verdict)

    def save(self, path: PathLike) -> None:
        """Write it as finished, and so fit to be shared. One that copies its rows is refused."""
        self.examined().require_no_copies()
        write_checkpoint(path, without_folders(self.checkpoint())[0])

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_checkpoint(read_checkpoint(path))

    def in_float64(self) -> Self:
        """A copy for results. In float32, a row's last digit depends on its place in the batch."""
        return replace(self, machine=copy.deepcopy(self.machine).double())

    @torch.no_grad()
    def apply(self, function: Callable[[Visible, Tensor], Tensor], rows: Rows) -> Tensor:
        """`function(visible, labels)` over the rows, a chunk at a time, on the model's device."""
        like, result = self.machine.first.bias, torch.empty(0)
        for numbers, chunk in rows.chunks(copies=self.machine.growth):
            chunk = chunk.to(like.device)
            data = {name: block.to(like.dtype) for name, block in chunk.dense().items()}
            part = function(self.machine.from_data(data), chunk.labels)
            if not result.numel():
                result = part.new_empty(len(rows), *part.shape[1:])
            result[numbers] = part
        return result

    def features_of(self, rows: Rows) -> Tensor:
        """The top RBM's mean activity. The rows' labels never reach the model."""
        return self.apply(lambda visible, _: self.machine.features(visible), rows)

    def predictions_of(self, rows: Rows) -> Tensor:
        """What the head makes of the outputs, such as p(class | row), by `schema.output_names`."""
        head = self.schema.head
        return self.apply(lambda visible, _: head.predictions(self.outputs(visible)), rows)

    def outputs(self, visible: Visible) -> Tensor:
        """The machine's, with a regressor's trends carried on beyond the training range."""
        if not (targets := self.schema.targets) or targets.trend is None:
            return self.machine.outputs(visible)
        inside, beyond = continued(side_by_side(visible), *targets.trend)
        return (
            self.machine.outputs(split_blocks(self.machine.first, list(visible), inside)) + beyond
        )

    def results_of(self, rows: Rows) -> Tensor:
        """What `predict` gives: predictions or, from a machine that makes none, features."""
        return self.predictions_of(rows) if self.machine.predicts else self.features_of(rows)

    def encode(self, inputs: Any) -> Rows:
        """Raw rows, preprocessed as the training rows were."""
        return self.schema.encode(Examples(inputs))


def _require_sound(machine: Machine, schema: Schema) -> None:
    """Refuse what would predict from NaN, or make the kernels read beyond their arrays."""
    numbers = [*machine.state_dict().values(), *schema.encoder.fills().values()]
    numbers += [own for rbm in machine.every_rbm for own in (rbm.chains or {}).values()]
    numbers += [schema.targets.shift, schema.targets.scale] if schema.targets else []
    require(
        all(own.isfinite().all() for own in numbers),
        "The checkpoint is damaged: some of its numbers are NaN or infinite.",
    )
    for rbm in machine.every_rbm:
        require(
            not rbm.chains or rbm.chains["hidden"].shape[-1] == rbm.hidden_size,
            "The checkpoint is damaged: its chains are not of its hidden units.",
        )


def _named_files(data: Spec) -> list[Path]:
    """The absolute paths in a data module's spec, for a checkpoint that lists no files."""
    # The `root` of the standard sets holds more than them, and often the user's own work.
    shared = "root" if registry.is_built_in("datamodules", data["class_path"]) else None
    paths = [p for key, own in data["init_args"].items() if key != shared for p in paths_in(own)]
    return [own for path in paths if path.is_absolute() for own in (path, vocabulary_of(path))]
