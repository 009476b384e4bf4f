"""One `Trainer.fit`: the stages in turn, each an epoch to every one of Lightning's."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks.early_stopping import EarlyStoppingReason
from torch import Tensor
from torch.optim import Optimizer

from rbmlab.config.finetuning import FINETUNE
from rbmlab.core.ranks import Ranks
from rbmlab.evaluation import Metrics
from rbmlab.lightning.guards import callbacks_of, monitor_of
from rbmlab.lightning.hooks import Hooks
from rbmlab.lightning.logs import log_metrics
from rbmlab.lightning.steps import Steps
from rbmlab.model.devices import products_dtype
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.preparation import require_rows_fit
from rbmlab.training.stage import Place, Task
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.lightning.base import Module


@dataclass
class Assignment:
    """What a run asks of a fit: one stage, under the run's settings for it."""

    max_epochs: int | None
    max_steps: int
    validates_every: int | None
    """In epochs. 0 is never, and None is left to the stage."""
    is_alone: bool
    """Whether no callback or subclass of the user's follows the epochs, so steps may span them."""
    before_finish: Callable[[], None]
    """Is called when the stage has ended, and has yet to go back to its best epoch."""
    is_paused: bool = False
    """Set to stop without another update, so that the run resumes exactly."""


class StageOptimizer(Optimizer):
    """What Lightning holds: a view of the current stage's optimiser, whose steps the loop makes.

    Stepping it only has Lightning count that step, and call `on_before_optimizer_step`.
    """

    def __init__(self, current: Optimizer) -> None:
        self.current = current

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["current"], name)

    def step(self, closure: Any = None) -> Any:
        return closure and closure()

    def state_dict(self) -> dict[str, Any]:
        """The module's checkpoint has it."""
        return {}


class Fit:
    def __init__(self, module: Module) -> None:
        self.module, self.trainer, self.assignment = module, module.trainer, module.assignment
        stages, now = module.stages_in(module.model.config), module.progress.stage
        self.later_stages = [] if self.assignment else stages[stages.index(now) + 1 :]
        if module.splits.spill is None:
            require_rows_fit(module.model.machine, module.splits, module.device)
            module.splits = module.splits.spilled(Ranks.current())
        self._open_stage()
        # Named as torch's is, since LearningRateMonitor logs under that name.
        view = type(type(self.loop.optimizer).__name__, (StageOptimizer,), {})
        self.optimizer: StageOptimizer = view(self.loop.optimizer)
        self.callbacks = callbacks_of(self.trainer)
        self.steps = Steps(self)
        self.has_stepped = False

    def _open_stage(self) -> None:
        module, trainer, assignment = self.module, self.trainer, self.assignment
        dtype = products_dtype(trainer.precision)
        may_round = dtype is not None or module.model.origin.get("automatic_precision", True)
        place = Place(module.device, dtype, Ranks.current(), may_round)
        self.loop = loop = Loop(
            stage_of(Task.of(module.model, module.splits, place), module.progress)
        )
        self.is_open, self._first_update, loop.report = True, loop.progress.updates, self._record
        if assignment:
            loop.cap(assignment.max_epochs, assignment.max_steps)
            if assignment.validates_every != 0:
                assignment.validates_every = loop.validate_every(assignment.validates_every)
        elif trainer.limit_val_batches:
            loop.is_validated = partial(is_validated, trainer, loop)

    def begin_stage(self) -> None:
        """Pass over any stages that are done, and get ready for the next update."""
        while self.loop.done and self.later_stages:
            self._close_stage()
            self.module.progress = self.module.progress.then(self.later_stages.pop(0))
            self._open_stage()
        loop, self.optimizer.current = self.loop, self.loop.optimizer
        if loop.done:
            return
        if self.trainer.is_global_zero:
            logging.getLogger("rbmlab").info(
                "%s runs on %s.", loop.progress.stage, loop.stage.backend[1]
            )
        loop.update.before_step = self._before_update if self.steps.are_updates else None

    def step(self, batch: Any) -> dict[str, Tensor] | None:
        module, loop, self.has_stepped = self.module, self.loop, True
        if self.steps.are_updates:
            rows = loop.batch_rows(min(loop.progress.position, loop.batches - 1))
            with torch.no_grad(), module.in_float32():
                self._loss = loop.stage.loss(rows.to(module.device))
        if loop.done:
            module.optimizers().step()  # type: ignore[union-attr]  # since min_steps may wait for it
        elif not self.is_paused and (count := self.steps.updates_due()) is not None:
            loop.run(count)
            if self.steps.are_updates:
                self._call("on_before_zero_grad", loop.optimizer)
            else:
                module.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop |= self.is_paused or (loop.done and not self.later_stages)
        self.admit_monitors()
        return {"loss": self._loss} if self.steps.are_updates else None

    def _before_update(self) -> None:
        self._call("on_before_backward", self._loss)
        self._call("on_after_backward")
        self.module.optimizers().step()  # type: ignore[union-attr]

    def _call(self, hook: str, *arguments: Any) -> None:
        """Lightning calls these only around a backward pass of its own."""
        for callback in callbacks_of(self.trainer):
            getattr(callback, hook)(self.trainer, self.module, *arguments)
        getattr(self.module, hook)(*arguments)

    def admit_monitors(self) -> None:
        """A callback that monitors a stage's metric runs only once that stage has logged some.

        `Hooks` goes first, so that the others see the stage that it has begun or finished.
        """
        stage, stages = self.loop.progress.stage, self.module.model.config.stages

        def is_admitted(callback: Callback) -> bool:
            owner = (monitor := monitor_of(callback)).partition("/")[0]
            if monitor and self.is_paused:  # it would take the last score for a new one
                return False
            has_logged = self.loop.metrics or monitor in self.trainer.callback_metrics
            return owner not in stages or (owner == stage and bool(has_logged))

        admitted = filter(is_admitted, self.callbacks)
        vars(self.trainer)["callbacks"] = sorted(admitted, key=lambda c: not isinstance(c, Hooks))

    def give_callbacks_back(self) -> None:
        vars(self.trainer)["callbacks"] = self.callbacks

    def _record(self, metrics: Metrics) -> None:
        progress = self.loop.progress
        epoch = progress.epoch + progress.position / self.loop.batches
        self.module.model.history.append(metrics | {"epoch": epoch, "step": progress.step})
        log_metrics(self.trainer, metrics, epoch, progress.step)

    def store(self) -> None:
        """Put all that resuming needs into the module's progress."""
        if self.is_open:
            self._note_early_stopping()
            self.loop.store()

    def _note_early_stopping(self) -> None:
        trainer = self.trainer
        reasons = {callback.stopping_reason for callback in trainer.early_stopping_callbacks}
        is_too_early = trainer.current_epoch + 1 < (trainer.min_epochs or 0)
        is_too_early |= trainer.global_step < (trainer.min_steps or 0)
        if trainer.should_stop and not (self.loop.done or is_too_early):
            self.loop.progress.stopped |= bool(reasons - {EarlyStoppingReason.NOT_STOPPED})

    def _close_stage(self) -> None:
        if self.assignment and self.loop.progress.updates > self._first_update:
            self.assignment.before_finish()
        self.store()
        self.loop.stage.finish()
        self.is_open = False

    @property
    def is_paused(self) -> bool:
        return self.assignment is not None and self.assignment.is_paused

    def _reaches_cap(self, epochs: int, steps: int) -> bool:
        trainer = self.trainer
        limit = -1 if trainer.max_epochs is None else trainer.max_epochs
        return 0 <= limit <= epochs or 0 <= trainer.max_steps <= steps

    def end(self) -> None:
        """Finish the stage if it has ended, or if a cap ends the last one. Else it can go on."""
        if not self.is_open:
            return
        loop, progress = self.loop, self.loop.progress
        self._note_early_stopping()
        self.give_callbacks_back()
        is_capped = self._reaches_cap(self.trainer.current_epoch, self.trainer.global_step)
        if self.assignment:
            is_cut = not self.is_paused
        else:
            awaits_a_layer = self.later_stages or not (
                progress.updates or progress.stage == FINETUNE
            )
            is_cut = is_capped and not awaits_a_layer
        is_short = not loop.done
        if has_ended := loop.done or is_cut:
            if progress.updates > self._first_update or not loop.done:
                loop.stop()
            self._close_stage()
        else:
            self.store()
        self.is_open, self.module.unfinished = False, not has_ended or bool(self.later_stages)
        if not self.assignment:
            self._warn_of_stop(is_capped, is_short)
        elif has_ended and loop.planned and not progress.updates:
            warn(f"The trainer's cap of 0 leaves {progress.stage} untrained.")

    def _warn_of_stop(self, is_capped: bool, is_short: bool) -> None:
        progress = self.loop.progress
        cap = " max_epochs and max_steps count over all of a Trainer's stages." if is_capped else ""
        if self.module.unfinished:
            stages = self.later_stages if progress.updates else [progress.stage, *self.later_stages]
            untrained = f", and {', '.join(stages)} untrained" if stages else ""
            warn(
                f"The Trainer was stopped in {progress.stage}, so the model is unfinished"
                f"{untrained}.{cap} To go on, fit it with a new Trainer."
            )
        elif is_short and not progress.updates:
            warn(f"The Trainer's cap leaves {progress.stage} untrained.{cap}")
        elif is_short and not self._reaches_cap(progress.epoch, progress.updates):
            warn(f"{progress.stage} got only {progress.epoch} of {self.loop.planned} epochs.{cap}")


def is_validated(trainer: Trainer, loop: Loop) -> bool:
    """Whether Lightning validates now too, so that its callbacks get this moment's scores."""
    interval = trainer.val_check_interval
    if (epochs := trainer.check_val_every_n_epoch) is None:
        return isinstance(interval, int) and (trainer.fit_loop.total_batch_idx + 1) % interval == 0
    if isinstance(interval, float):
        interval = max(1, int(interval * loop.batches))
    is_due = loop.progress.position % (interval or loop.batches) == 0
    return is_due and (trainer.current_epoch + 1) % epochs == 0
