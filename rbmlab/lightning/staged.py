"""Lightning's hooks around the training loop: one `Trainer.fit` goes through a module's stages."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from pytorch_lightning.callbacks.early_stopping import EarlyStoppingReason
from torch import Tensor
from torch.optim import Optimizer

from rbmlab import private
from rbmlab.config.merging import PlainConfig
from rbmlab.config.optimisation import Optimisation
from rbmlab.config.stages import as_begun, stages_of
from rbmlab.core.component import Named
from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.evaluation import Metrics
from rbmlab.lightning.base import Module
from rbmlab.lightning.guards import callbacks_of, refuse_monitors
from rbmlab.lightning.logs import log_metrics, log_settings
from rbmlab.lightning.steps import Borrowed, time_limits
from rbmlab.model.checkpoint import Checkpoint
from rbmlab.model.devices import products_dtype
from rbmlab.model.model import Model
from rbmlab.training.loop import Loop, in_order, stage_of
from rbmlab.training.preparation import require_rows_fit, take_up_again
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task
from rbmlab.warnings import ignoring, warn

_AFTER_THE_UPDATE = "Using ModelCheckpoint with manual optimization"  # which is as it should be


class Halt(Exception):
    """Ends a fit from a callback, with no further hook of the epoch, so that it resumes exactly."""


class StagedModule(Named, Module, ABC):
    """Optimisation is manual: a step asks the `loop` of the current stage for some updates."""

    config: PlainConfig
    stages: dict[str, Optimisation]
    progress: Progress
    loop: Loop
    """There is one from `configure_optimizers` to the end of its stage."""
    logged_sections: tuple[str, ...]

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.hparams.update(self.config)
        self.in_run = False
        """Whether a run has attached it, and sees to the checks and the loggers."""
        self.unfinished = False
        """Whether its last fit was stopped on the way, so that the next goes on from there."""

    @abstractmethod
    def start(self, data: DataModule) -> None:
        """Hold a model that is ready for the first stage on this data."""

    @property
    def subclass(self) -> str | None:
        return None if type(self).__module__.startswith("rbmlab.") else type(self).__name__

    def sign(self, model: Model) -> None:
        """Record a user's subclass in the model, and refuse to carry on the work of another."""
        earlier = model.origin.get(self.section)
        require(
            earlier in (None, self.subclass),
            f"This run was trained by the subclass {earlier}, not by {type(self).__name__}. Resume "
            f"it in Python, by giving rbmlab.fit an object of {earlier} and ckpt_path.",
        )
        model.origin[self.section] = self.subclass

    def keep_stored_defaults(self, model: Model) -> None:
        """Before resuming a run that an earlier release began under other defaults."""
        stored = as_begun(model.config).get(self.section, {}) if model.schema.legacy else {}
        self.config = self.config | {k: v for k, v in stored.items() if k not in self._named}
        stages = stages_of(model.config | {self.section: self.config})
        self.stages = {name: stages[name] for name in self.stages}

    def attach(self, model: Model, data: DataModule, progress: Progress) -> None:
        self.hold(model)
        self.sign(model)
        self.data, self.progress = data, progress

    def _hook_setup(self, stage: str) -> None:
        super()._hook_setup(stage)
        if stage != "fit":
            return
        if left_by_an_exception := vars(self).pop("loop", None):
            left_by_an_exception.store()
        if not self.in_run:
            with (data := self.given_data("train", "val")).among(Ranks.current()):
                self._take(data)
        self.serve("val", self.data)
        private.around_epochs(self.trainer, self._train_stages)

    def _take(self, data: DataModule) -> None:
        """Go on with a fit that was stopped, or else begin at the first stage."""
        self.data = data
        if self.unfinished:
            return self._resume(self.progress)
        self.start(data)
        if hasattr(self, "model"):  # or it may yet come from the Trainer's ckpt_path
            self.model.origin.pop(self.section, None)
            earlier = int(self.model.history[-1]["step"]) if self.model.history else 0
            first = Progress(next(iter(self.stages)), earlier_updates=earlier)
            self.attach(self.model, data, first)

    def _resume(self, progress: Progress) -> None:
        self.keep_stored_defaults(self.model)
        config = self.model.config | {self.section: self.config, "data": self.data.spec()}
        take_up_again(self.model, progress, config, self.data)
        self.attach(self.model, self.data, progress)

    def _hook_on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super()._hook_on_load_checkpoint(checkpoint)
        vars(self).pop("progress", None)
        self.unfinished = False
        if private.is_fitting(self):
            require(
                checkpoint.get("progress", {}).get("stage") in self.stages,
                f"ckpt_path was not saved during {', '.join(self.stages)}, so it cannot be "
                "resumed. To start from its weights, use load_from_checkpoint.",
            )
            self._resume(Progress(**checkpoint["progress"]))

    def _hook_on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.update(self.snapshot())

    def snapshot(self) -> Checkpoint:
        """The model, with all that resuming needs. Every rank must call this."""
        if hasattr(self, "loop"):
            self._store()
        progress = {"progress": vars(self.progress)} if hasattr(self, "progress") else {}
        own = {"subclass": {self.section: state}} if (state := self.own_state()) else {}
        return self.model.checkpoint() | progress | own

    def _store(self) -> None:
        self.progress.stopped |= self.trainer.should_stop and any(
            own.stopping_reason != EarlyStoppingReason.NOT_STOPPED
            for own in self.trainer.early_stopping_callbacks
        )
        self.loop.store()

    def configure_optimizers(self) -> Optimizer:
        """Make the loop of the current stage, and return its optimiser."""
        require(hasattr(self, "model"), "Give Finetuning a model: use `on` or start_from.")
        trainer = self.trainer
        place = Place(self.device, products_dtype(trainer.precision), Ranks.current())
        if not self.in_run:
            require_rows_fit(self.model.machine, self.data, self.device)
        with self.data.among(place.ranks):
            task, settings = Task.of(self.model, self.data, place), self.stages[self.progress.stage]
        self.loop = Loop(stage_of(task, settings, self.progress))
        self.loop.report = self._record
        return self.loop.optimizer

    def _hook_on_fit_start(self) -> None:
        if self.in_run:
            return
        trainer = self.trainer
        require(
            len({*Ranks.current().gather(self.data.fingerprint)}) == 1,
            "The ranks were given different rows. Give each all: they share each batch.",
        )
        refuse_monitors(trainer, self.model, self.data, self.stages, bool(self.subclass))
        if trainer.enable_autolog_hparams:
            log_settings(trainer.loggers, {k: self.model.config[k] for k in self.logged_sections})

    def _train_stages(self, run_epochs: Callable[[], None]) -> None:
        trainer = self.trainer
        self.unfinished = True
        names = {*stages_of(self.model.config)}
        with Borrowed(trainer) as borrowed, ignoring([_AFTER_THE_UPDATE]), suppress(Halt):
            for self.progress in in_order(self.stages, self.progress):  # noqa: B020
                if not hasattr(self, "loop"):
                    trainer.optimizers = [self.configure_optimizers()]
                self._require_own_optimizer()
                loop, name = self.loop, self.progress.stage
                loop.cap(*borrowed.limits)
                if not loop.done:
                    self._steps = borrowed.follow(loop, names - {name})
                    self._train_stage(run_epochs)
                self._store()
                loop.stage.finish()
                del self.loop
                if not (loop.done or self.in_run):
                    return warn(
                        f"The Trainer was stopped in {name}, so the model is unfinished and any "
                        "later layer untrained. To go on, fit it with a new Trainer."
                    )
                if self.progress.stopped:
                    trainer.should_stop = False
            self.unfinished = False

    def _require_own_optimizer(self) -> None:
        own = hasattr(self, "loop") and self.trainer.optimizers == [self.loop.optimizer]
        require(
            own and not self.trainer.lr_scheduler_configs,
            "configure_optimizers must return the optimiser of super(). Choose it, and its "
            "schedule, with the arguments optimizer and schedule.",
        )

    def _train_stage(self, run_epochs: Callable[[], None]) -> None:
        trainer, loop = self.trainer, self.loop
        if self.in_run:  # which goes on to its last stage, whatever stops one
            trainer.should_stop = False
            for timer in time_limits(trainer):
                private.restart_timer(timer, 0)
        if trainer.is_global_zero and (path := loop.stage.path):
            logging.getLogger("rbmlab").info("%s runs on %s.", self.progress.stage, path)
        loop.update.get_ready()
        if self._steps.watched:
            loop.watch(self._before_step)
        self._stepped = False
        run_epochs()
        del self._steps
        if loop.metrics:
            loop.warn_of_problems()

    def _hook_on_train_start(self) -> None:
        private.set_epoch_length(self.trainer, len(self._steps.counts()))

    def training_step(self, batch: Any, *_: Any) -> dict[str, Tensor] | None:
        loop, watched, self._stepped = self.loop, self._steps.watched, True
        if watched:
            with torch.no_grad(), self.in_float32():
                self._loss = loop.stage.loss(Rows(self.model.schema.split(batch[0]), batch[1]))
        count = min(1, loop.left) if watched else batch
        for _epoch in range(self._steps.earlier_epochs(count)):
            loop.advance(count)
            loop.end_epoch()
            if loop.progress.stopped:
                self.trainer.should_stop, count = True, 0
                break
        if loop.progress.epoch != self.current_epoch:
            private.set_position(self.trainer, loop.progress.epoch, loop.progress.step)
        loop.advance(count)
        private.count_updates(self.trainer, count)
        if not watched:
            return None
        self._call("on_before_zero_grad", loop.optimizer)
        return {"loss": self._loss}

    def _before_step(self) -> None:
        self._call("on_before_backward", self._loss)
        self._call("on_after_backward")
        self._call("on_before_optimizer_step", self.loop.optimizer)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in callbacks_of(self.trainer):
            getattr(callback, hook)(self.trainer, self, *arguments)
        getattr(self, hook)(*arguments)

    def _measure(self) -> None:
        if not private.is_fitting(self):
            super()._measure()
        elif not self.trainer.sanity_checking:
            self.loop.validate()

    def _record(self, metrics: Metrics) -> None:
        progress = self.progress
        epoch = progress.epoch + progress.position / self.loop.batches
        self.model.history.append(metrics | {"epoch": epoch, "step": progress.step})
        log_metrics(self.trainer, metrics, epoch, progress.step)

    def _hook_on_train_epoch_end(self) -> None:
        require(
            self._stepped or self.trainer.should_stop,
            "training_step must call super().training_step(batch), which makes the update. A loss "
            "that it returns is not trained on: to add a term, write a penalty.",
        )
        self.loop.end_epoch(self.trainer.should_stop)
        self.trainer.should_stop |= self.progress.stopped
        private.set_epoch_length(self.trainer, len(self._steps.counts()))

    def _hook_teardown(self, stage: str) -> None:
        if self.in_run:  # Lightning would finalise them after each module
            self.trainer.loggers = []
