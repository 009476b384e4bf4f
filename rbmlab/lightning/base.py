"""A model as a LightningModule: forward, validate, test, predict, and checkpoints."""

import inspect
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.core.hooks import DataHooks
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor

from rbmlab import private
from rbmlab.core.ranks import has_several_ranks
from rbmlab.core.rbm import Visible
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.evaluation.measuring import measure, rows_to_measure
from rbmlab.lightning.guards import is_watched, refuse_early, refuse_unsuited
from rbmlab.modalities.array.loaders import Tensors, taken_apart
from rbmlab.model.checkpoint import Checkpoint, read_checkpoint
from rbmlab.model.model import Model

ONE_STEP = range(1)
"""The loader of work that picks its own rows, on every rank, and is done in one step."""


class Verified(TorchCheckpointIO):
    """Opens a Trainer's `ckpt_path` with rbmlab's checks, and so also the files of a run."""

    def load_checkpoint(self, path: Any, *more: Any, **options: Any) -> Checkpoint:
        if options.get("weights_only") is False or not Path(path).exists():  # trusted, or remote
            return super().load_checkpoint(path, *more, **options)
        return {"pytorch-lightning_version": version("pytorch-lightning")} | read_checkpoint(path)


class Module(LightningModule):
    """Holds a `model`, from the time it is fitted or loaded, and the `data` that it was given."""

    section: str
    model: Model
    """The model, once it is fitted or loaded. Its `save(path)` writes a checkpoint."""
    data: DataModule

    def __init__(self) -> None:
        super().__init__()
        # Lightning's users override hooks without calling super(), so a hook's own work stands in
        # a method such as `_hook_setup`, which runs before whatever the class has for `setup`.
        for own in dir(type(self)):
            if own.startswith("_hook_"):
                setattr(self, name := own.removeprefix("_hook_"), partial(self._both, name))

    def _both(self, hook: str, *arguments: Any, **named: Any) -> Any:
        getattr(self, f"_hook_{hook}")(*arguments, **named)
        return getattr(type(self), hook)(self, *arguments, **named)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds neither the rows nor their Trainer."""
        return {k: v for k, v in super().__getstate__().items() if k not in ("data", "_measured")}

    def hold(self, model: Model) -> None:
        self.model, self.machine = model, model.machine

    def _require_model(self) -> None:
        name = type(self).__name__
        require(
            hasattr(self, "model"),
            f"This {name} has no model yet. Fit it, or use {name}.load_from_checkpoint.",
        )

    def visible(self, inputs: Tensor) -> Visible:
        """Preprocessed rows, as a data module's loaders give them, for the first layer."""
        self._require_model()
        return self.machine.from_data(self.model.schema.split(inputs))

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
        if any(own.kind is own.VAR_KEYWORD for own in takes.values()):
            known |= {*(checkpoint["config"][cls.section] or ())}
        module = cls(**{name: stored[name] for name in known & {*stored}} | settings)
        module.on_load_checkpoint(checkpoint)
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    def own_state(self) -> dict[str, Tensor]:
        """The parameters and buffers that a subclass has added."""
        return {k: v.cpu() for k, v in self.state_dict().items() if not k.startswith("machine.")}

    def restore_own_state(self, checkpoint: Checkpoint) -> None:
        self.load_state_dict(checkpoint.get("subclass", {}).get(self.section, {}), strict=False)

    def _hook_on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.hold(Model.from_checkpoint(checkpoint, resuming=private.is_fitting(self)))
        self.restore_own_state(checkpoint)
        # A stage restores its own position and optimiser, so Lightning is left nothing to do.
        checkpoint.pop("loops", None)
        checkpoint.update(state_dict=self.state_dict(), optimizer_states=[], lr_schedulers=[])

    # Without data of its own, a call to the Trainer takes the data that the module was fitted on.
    def train_dataloader(self) -> Any: ...

    def val_dataloader(self) -> Any: ...

    def test_dataloader(self) -> Any: ...

    def predict_dataloader(self) -> Any: ...

    def given_data(self, *splits: str) -> DataModule:
        """The Trainer's data for these splits, whose loaders then serve only to count steps."""
        given = {split: private.given_loader(self.trainer, split) for split in splits}
        if isinstance(first := given[splits[0]], DataModule):
            return first
        for split, own in given.items():
            if isinstance(own, DataHooks):
                hook = f"{split}_dataloader"
                given[split] = getattr(own, hook)() if is_overridden(hook, own) else None
        if given[splits[0]] is not None:
            return Tensors(loaders=given)
        require(hasattr(self, "data"), "Give the Trainer a data module or a DataLoader.")
        return self.data

    def _hook_configure_callbacks(self) -> None:
        refuse_early(self.trainer)

    def _hook_setup(self, stage: str) -> None:
        trainer = self.trainer
        refuse_unsuited(trainer, stage)
        has_several_ranks.set(trainer.world_size > 1)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = Verified()
        if stage in ("validate", "test"):
            self._split = "test" if stage == "test" else "val"
            self._measured = self.given_data(self._split)
            self.serve(self._split, self._measured)
        elif stage == "predict":
            given = private.given_loader(trainer, "predict")
            if isinstance(given, DataModule) or (given is self and not self.predict_dataloader()):
                data = self.given_data("predict")
                require(not isinstance(data, Tensors), "Give Trainer.predict a DataLoader.")
                private.replace_loader(trainer, "predict", _Batches(self, data, "predict"))

    def serve(self, split: str, data: DataModule) -> None:
        """Measuring takes no steps, so the split's batches are made only if a hook wants them."""
        name = "test" if split == "test" else "validation"
        hooks = f"on_{name}_batch_start", f"{name}_step", f"on_{name}_batch_end"
        loader = _Batches(self, data, split) if is_watched(self.trainer, hooks) else ONE_STEP
        private.replace_loader(self.trainer, split, loader)

    def validation_step(self, *_: Any) -> None: ...

    def test_step(self, *_: Any) -> None: ...

    def _hook_on_validation_epoch_start(self) -> None:
        self._measure()

    def _hook_on_test_epoch_start(self) -> None:
        self._measure()

    def _measure(self) -> None:
        """Log what `rbmlab validate` or `rbmlab test` prints."""
        self._require_model()
        model, data, split = self.model, self._measured, self._split
        # Plugins' units get their means from autograd, which inference mode would switch off.
        with torch.inference_mode(False), torch.no_grad(), self.in_float32():
            metrics = measure(model, data, rows_to_measure(model, data, split))
        for name, value in metrics.items():  # every rank has the same, so their largest is exact
            exact = torch.tensor(value, dtype=torch.float64, device=self.device)
            self.log(f"{split}/{name}", exact, batch_size=1, sync_dist=True, reduce_fx="max")

    def in_float32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)

    def predict_step(self, batch: Any, *_: Any) -> Tensor:
        """What `rbmlab predict` writes: predictions or, failing those, features."""
        self._require_model()
        inputs = taken_apart(batch)[0]
        with torch.inference_mode(False), self.in_float32():
            rows = Rows(self.model.schema.split(inputs), inputs.new_zeros(len(inputs)))
            results = self.model.results_of(rows)
        return results if self.model.schema.targets else results.float()


@dataclass
class _Batches:
    """A split of a data module, preprocessed for whatever model the module holds by then."""

    module: Module
    data: DataModule
    split: str

    def __iter__(self) -> Any:
        self.module._require_model()
        if not private.is_fitting(self.module):
            self.data.bind(self.module.model.config["seed_everything"], self.module.model.schema)
        with torch.inference_mode(False):  # the data module keeps the rows, for any later use
            return iter(getattr(self.data, f"{self.split}_dataloader")())
