"""What both LightningModules are: a model, and a training loop that each step moves on."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from rbmlab.config.config import Config
from rbmlab.config.finetuning import FinetuningConfig
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.component import RemembersArguments
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Visible
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.lightning.fitting import Assignment, Fit
from rbmlab.lightning.guards import callbacks_of, refuse_early
from rbmlab.lightning.hooks import Hooks
from rbmlab.lightning.steps import ONE_STEP
from rbmlab.modalities.array.loaders import Tensors, split_batch
from rbmlab.model.checkpoint import Checkpoint, read_checkpoint
from rbmlab.model.model import Model
from rbmlab.training.preparation import prepare_resume
from rbmlab.training.progress import Progress


class Module(RemembersArguments, LightningModule, ABC):
    """Optimisation is manual, since the gradients are in closed form.

    A `Fit` goes through its stages. `Hooks`, a callback, does the rest, so that a subclass's hooks
    need not call `super()`.
    """

    config: PretrainingConfig | FinetuningConfig
    model: Model
    """The `rbmlab.Model`, once it is fitted or loaded."""
    data: DataModule
    """What it was last fitted on, which serves any later call that brings no data."""
    splits: Splits
    progress: Progress
    fitting: Fit
    """There is one from `configure_optimizers` to the end of training."""

    def __init__(self, config: PretrainingConfig | FinetuningConfig) -> None:
        super().__init__()
        self.config, self.automatic_optimization = config, False
        self.hparams.update(config.plain())
        self.assignment: Assignment | None = None
        """Within a run, which sees to the data, the checks and the loggers."""
        self.unfinished = False
        """Whether its last fit was stopped on the way, so that the next goes on from there."""

    # Lightning's hooks

    def configure_callbacks(self) -> list[Callback]:
        refuse_early(self.trainer)
        return [] if any(isinstance(c, Hooks) for c in callbacks_of(self.trainer)) else [Hooks()]

    def configure_optimizers(self) -> Optimizer:
        require(
            any(isinstance(callback, Hooks) for callback in callbacks_of(self.trainer)),
            "configure_callbacks must also return the callbacks of super().",
        )
        require(hasattr(self, "model"), "Give Finetuning a model: use `on` or start_from.")
        self.fitting = Fit(self)
        return self.fitting.optimizer

    def training_step(self, batch: Any, *_: Any) -> dict[str, Tensor] | None:
        return self.fitting.step(batch)

    def validation_step(self, *_: Any) -> None:
        """rbmlab's own metrics pick their rows themselves."""

    def test_step(self, *_: Any) -> None: ...

    def predict_step(self, batch: Any, *_: Any) -> Tensor:
        """What `rbmlab predict` writes: predictions or, failing those, features."""
        self.require_model()
        inputs = split_batch(batch)[0]
        with torch.inference_mode(False), self.in_float32():
            rows = Rows(self.model.schema.split(inputs), inputs.new_zeros(len(inputs)))
            results = self.model.results_of(rows)
        return results if self.model.schema.targets else results.float()

    def train_dataloader(self) -> Any:
        return self.data.train_dataloader()

    def val_dataloader(self) -> Any:
        return ONE_STEP if isinstance(self.data, Tensors) else self.data.val_dataloader()

    def test_dataloader(self) -> Any:
        return self.data.test_dataloader()

    def predict_dataloader(self) -> Any:
        require(not isinstance(self.data, Tensors), "Give Trainer.predict a DataLoader.")
        return self.data.predict_dataloader()

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        require(
            self.assignment is None, "Lightning found an hpc_ckpt file of SLURM's to load. Move it."
        )
        resuming = self.is_to_be_fitted
        self.hold(Model.from_checkpoint(checkpoint, resuming=resuming))
        self.restore_subclass_state(checkpoint)
        vars(self).pop("progress", None)
        self.unfinished = False
        if resuming:
            stages = self.stages_in(self.model.config)
            require(
                checkpoint.get("progress", {}).get("stage") in stages,
                f"ckpt_path was not saved during {', '.join(stages)}, so it cannot be resumed. To "
                "start from its weights, use load_from_checkpoint.",
            )
            self.resume(Progress(**checkpoint["progress"]))
        elif self.evaluated is not None:
            self.evaluated.use(self.model.config.seed, self.model.schema)
        # The weights are in place, and a stage restores its own optimiser.
        checkpoint.update(state_dict=self.state_dict(), optimizer_states=[], lr_schedulers=[])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **settings: Any,
    ) -> Self:
        """The model and the settings in any of rbmlab's checkpoints, or in a run folder."""
        require(hparams_file is None, "hparams_file has no effect. Give settings by name.")
        checkpoint, takes = read_checkpoint(checkpoint_path), inspect.signature(cls).parameters
        stored = checkpoint.get("hyper_parameters", {}) | (checkpoint["config"][cls.section] or {})
        known = {*takes}
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
            known |= {*(checkpoint["config"][cls.section] or ())}
        module = cls(**{name: stored[name] for name in known & {*stored}} | settings)
        module.on_load_checkpoint(checkpoint)
        require(hasattr(module, "model"), "on_load_checkpoint must call that of super().")
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    # Its model

    section: ClassVar[str]
    logged_sections: ClassVar[tuple[str, ...]]
    evaluated: DataModule | None = None
    is_to_be_fitted = False
    """Whether a Trainer's `fit` has set it up, and may now load a `ckpt_path`."""

    @abstractmethod
    def start(self, data: DataModule) -> None:
        """Hold a model and splits that are ready for the first stage."""

    @abstractmethod
    def stages_in(self, config: Config) -> list[str]: ...

    def set_up_fit(self, data: DataModule) -> None:
        """Go on with a fit that was stopped, or else begin at the first stage."""
        self.data, self.is_to_be_fitted = data, True
        if self.unfinished:
            return self.resume(self.progress)
        self.start(data)
        if hasattr(self, "model"):  # or it may yet come from the Trainer's ckpt_path
            self.model.origin.pop(self.section, None)
            earlier = int(self.model.history[-1]["step"]) if self.model.history else 0
            first = Progress(self.stages_in(self.model.config)[0], earlier_updates=earlier)
            self.attach(self.model, self.splits, first)

    def resume(self, progress: Progress) -> None:
        self.keep_stored_defaults(self.model)
        config = self.config_with_section(data=self.data.spec())
        splits = prepare_resume(self.model, progress, config, self.data, Ranks.current())
        self.attach(self.model, splits, progress)

    def config_with_section(self, **others: Any) -> Config:
        """Its model's config, with this module's section."""
        return replace(self.model.config, **{self.section: self.config}, **others)  # type: ignore[arg-type]

    def keep_stored_defaults(self, model: Model) -> None:
        """Before resuming a run that began under other defaults."""
        stored = model.origin.get("defaults", {}).get(self.section, {})
        self.config = replace(
            self.config, **{k: v for k, v in stored.items() if k not in self._named}
        )

    def evaluates(self, data: DataModule | None) -> None:
        """Note the data of a Trainer's other calls, whose loaders must follow its model."""
        if self.evaluated is not None:
            self.evaluated.loader_overrides.clear()
        self.evaluated = data
        if data is not None and hasattr(self, "model"):
            data.use(self.model.config.seed, self.model.schema)

    def attach(self, model: Model, splits: Splits, progress: Progress) -> None:
        self.hold(model)
        self.sign(model)
        self.data, self.splits, self.progress = splits.module, splits, progress
        self.data.use(splits.seed, model.schema, splits)

    def hold(self, model: Model) -> None:
        self.model, self.machine = model, model.machine

    def require_model(self) -> None:
        name = type(self).__name__
        require(
            hasattr(self, "model"),
            f"This {name} has no model yet. Fit it, or use {name}.load_from_checkpoint.",
        )

    def visible(self, inputs: Tensor) -> Visible:
        """Preprocessed rows, as a data module's loaders give them, for the first layer."""
        self.require_model()
        return self.machine.from_data(self.model.schema.split(inputs))

    def in_float32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    # Subclasses, checkpoints and copies

    @property
    def subclass(self) -> str | None:
        return None if Module in type(self).__bases__ else type(self).__name__

    def sign(self, model: Model) -> None:
        """Record a user's subclass in the model, and refuse to carry on the work of another."""
        earlier = model.origin.get(self.section)
        require(
            earlier in (None, self.subclass),
            f"This run was trained by the subclass {earlier}, not by {type(self).__name__}. Resume "
            f"it in Python, by giving rbmlab.fit an object of {earlier} and ckpt_path.",
        )
        model.origin[self.section] = self.subclass

    def subclass_state(self) -> dict[str, Tensor]:
        """The parameters and buffers that a subclass has added."""
        return {k: v.cpu() for k, v in self.state_dict().items() if not k.startswith("machine.")}

    def restore_subclass_state(self, checkpoint: Checkpoint) -> None:
        self.load_state_dict(checkpoint.get("subclass", {}).get(self.section, {}), strict=False)

    def snapshot(self) -> Checkpoint:
        """The model, with all that resuming needs. Every rank must call this."""
        if hasattr(self, "fitting"):
            self.fitting.store()
        progress = {"progress": vars(self.progress)} if hasattr(self, "progress") else {}
        added = {"subclass": {self.section: state}} if (state := self.subclass_state()) else {}
        return self.model.checkpoint() | progress | added

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds neither the rows nor their Trainer."""
        dropped = "data", "splits", "fitting"
        return {k: v for k, v in super().__getstate__().items() if k not in dropped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if hasattr(self, "model"):
            self.hold(self.model)
