"""The callback that a module brings along, for its work before, between and after the steps."""

from __future__ import annotations

import sys
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.core.hooks import DataHooks
from pytorch_lightning.plugins import TorchCheckpointIO

from rbmlab import private
from rbmlab.core.ranks import Ranks, has_several_ranks
from rbmlab.data.module import DataModule
from rbmlab.errors import require
from rbmlab.evaluation.measuring import measure, rows_to_measure
from rbmlab.lightning.guards import Passive, is_watched, overrides, refuse_monitors, refuse_unsuited
from rbmlab.lightning.logs import log_settings
from rbmlab.lightning.steps import ONE_STEP
from rbmlab.modalities.array.loaders import Tensors
from rbmlab.model.checkpoint import Checkpoint, read_checkpoint

if TYPE_CHECKING:
    from rbmlab.lightning.base import Module


class Verified(TorchCheckpointIO):
    """Opens a Trainer's `ckpt_path` with rbmlab's checks, and so also the files of a run."""

    def load_checkpoint(self, path: Any, *more: Any, **options: Any) -> Checkpoint:
        if options.get("weights_only") is False or not Path(path).exists():  # trusted, or remote
            return super().load_checkpoint(path, *more, **options)
        return {"pytorch-lightning_version": version("pytorch-lightning")} | read_checkpoint(path)


class Hooks(Passive):
    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        refuse_unsuited(trainer, stage)
        has_several_ranks.set(trainer.world_size > 1)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = Verified()
        if left_by_an_exception := vars(module).pop("fitting", None):
            left_by_an_exception.store()
        if stage == "fit":
            if module.assignment is None:
                module.set_up_fit(given_data(trainer, module, "train", "val"))
            return
        part = {"validate": "val", "test": "test"}.get(stage, "predict")
        is_plain = part == "predict" and not isinstance(
            private.given_loader(trainer, part), DataModule | type(module)
        )
        data = None if is_plain else given_data(trainer, module, part)
        self.part: Any = part
        module.evaluates(data)
        name = "test" if part == "test" else "validation"
        if data is not None and part != "predict" and not is_watched(trainer, _hooks_of(name)):
            data.loader_overrides[part] = ONE_STEP

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        module.evaluates(None)
        if stage == "fit":
            del module.fitting

    def on_exception(self, trainer: Trainer, module: Any, _: BaseException) -> None:
        module.evaluates(None)
        module.is_to_be_fitted = False
        if hasattr(module, "fitting"):
            module.fitting.give_callbacks_back()

    # Training

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        module.is_to_be_fitted = False
        require(
            hasattr(module, "fitting")
            and trainer.optimizers == [module.fitting.optimizer]
            and not trainer.lr_scheduler_configs,
            "configure_optimizers must return the optimiser of super(). Choose it, and its "
            "schedule, with the arguments optimizer and schedule.",
        )
        fit, model, splits = module.fitting, module.model, module.splits
        if module.assignment is None:
            require(
                len({*Ranks.current().gather(splits.dataset.fingerprint)}) == 1,
                "The ranks were given different rows. Give each all: they share each batch.",
            )
            refuse_monitors(
                trainer, model, splits, module.stages_in(model.config), bool(module.subclass)
            )
            if trainer.enable_autolog_hparams:
                settings = model.config.plain()
                log_settings(
                    trainer.loggers, {key: settings[key] for key in module.logged_sections}
                )
        module.unfinished = True
        fit.begin_stage()
        trainer.should_stop = fit.loop.done
        if fit.loop.done:  # Lightning will make no step
            fit.end()
        module.data.loader_overrides["train"] = fit.steps.loader()
        if not is_watched(trainer, _hooks_of("validation")):
            module.data.loader_overrides["val"] = ONE_STEP

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        module.data.loader_overrides.clear()

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if (fit := module.fitting).is_open and fit.loop.done:
            fit.begin_stage()
        fit.admit_monitors()
        if every := module.assignment and module.assignment.validates_every:
            # A run's Trainer validates when its stage does, whichever epoch Lightning has reached.
            is_due = (module.progress.epoch + 1) % every == 0
            trainer.check_val_every_n_epoch = 1 if is_due else sys.maxsize

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, number: int) -> None:
        module.fitting.steps.number = number

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        require(
            module.fitting.has_stepped,
            "training_step must call super().training_step(batch), which makes the update. A loss "
            "that it returns is not trained on: to add a term, write a penalty.",
        )

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        module.fitting.end()

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        """A Trainer that is at its cap already makes no step, and calls no `on_train_end`."""
        if module.fitting.is_open:
            device = module.device  # Lightning has moved it off the stage's
            module.to(trainer.strategy.root_device).fitting.end()
            module.to(device)

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: Checkpoint) -> None:
        checkpoint.update(module.snapshot())

    # Validating and testing

    def on_validation_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":  # there, the loop validates
            self.on_test_epoch_start(trainer, module)

    def on_test_epoch_start(self, trainer: Trainer, module: Any) -> None:
        """Log what `rbmlab validate` or `rbmlab test` prints."""
        module.require_model()
        model, data, part = module.model, module.evaluated, self.part
        # Plugins' units get their means from autograd, which inference mode would switch off.
        with torch.inference_mode(False), torch.no_grad(), module.in_float32():
            metrics = measure(model, data, rows_to_measure(model, data, part).rows)
        for name, value in metrics.items():  # every rank has the same, so their largest is exact
            exact = torch.tensor(value, dtype=torch.float64, device=module.device)
            module.log(f"{part}/{name}", exact, batch_size=1, sync_dist=True, reduce_fx="max")


def _hooks_of(name: str) -> tuple[str, ...]:
    return f"on_{name}_batch_start", f"{name}_step", f"on_{name}_batch_end"


def given_data(trainer: Trainer, module: Module, *splits: str) -> DataModule:
    """The Trainer's data for these splits, as one of rbmlab's data modules."""
    given = {split: private.given_loader(trainer, split) for split in splits}
    if isinstance(first := given[splits[0]], DataModule):
        return first
    for split, owner in given.items():
        if isinstance(owner, DataHooks):
            hook = f"{split}_dataloader"
            given[split] = getattr(owner, hook)() if overrides(owner, hook) else None
    if given[splits[0]] is not None:
        return Tensors(loaders=given, units=getattr(module.config, "visible_units", None))
    require(hasattr(module, "data"), "Give the Trainer a data module or a DataLoader.")
    return module.data
