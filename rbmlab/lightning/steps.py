"""How a stage's updates are cut into Lightning's steps, and a Trainer set to follow them.

A step costs more than a small model's whole update, so it holds many unless something needs to
see each. Results do not depend on the cuts.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint, Timer
from torch import Tensor

from rbmlab import private
from rbmlab.lightning.guards import callbacks_of, is_watched, monitor_of
from rbmlab.training.loop import Loop

# A step ends with a wait for the device and the other ranks, so it should be long; a signal waits
# for the step, so it should be short.
MULTIPLICATIONS_A_STEP = 2e9
MOST_UPDATES_A_STEP = 500

_HOOKS = (
    *("on_train_batch_start", "training_step", "on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_before_zero_grad", "on_train_batch_end"),
)


class Steps:
    """The loader of a stage: the number of updates in each step that its epoch still has.

    Where each update is `watched`, it gives that update's inputs and class numbers instead.
    """

    def __init__(self, trainer: Trainer, loop: Loop) -> None:
        self.loop, stage = loop, loop.stage
        work = stage.task.batch_size * sum(own.numel() for own in stage.objective.trained)
        work *= max(rbm.positions for rbm in stage.model.machine.layers)
        updates = int(loop.update.pace * MULTIPLICATIONS_A_STEP // work)
        self.length = max(1, min(MOST_UPDATES_A_STEP, updates))
        self.watched = is_watched(trainer, _HOOKS)
        if self.watched or isinstance(trainer.val_check_interval, int):
            self.length = 1
        self.cuts: list[tuple[int, int]] = []
        """A step ends wherever `global_step`, plus the second number, divides by the first."""
        for own in callbacks_of(trainer):
            if isinstance(own, ModelCheckpoint):
                self.cuts.append((private.steps_between_saves(own), 0))
            elif isinstance(own, LearningRateMonitor) and own.logging_interval != "epoch":
                self.cuts.append((vars(trainer)["log_every_n_steps"], 1))

        # Lightning's work around an epoch, too, can cost more than a small model's epoch.
        owners = [trainer.lightning_module, *callbacks_of(trainer)]
        self.unseen = all(type(own).__module__.startswith("rbmlab.") for own in owners) and not (
            self.watched or private.validates_by_time(trainer)
        )
        """Whether nothing but rbmlab itself follows the epochs."""
        self.between_checks = trainer.check_val_every_n_epoch or 1

    def earlier_epochs(self, count: int) -> int:
        """The whole epochs, none of them validated, that a step makes before `count` updates."""
        loop, progress = self.loop, self.loop.progress
        if not self.unseen or count != loop.batches:
            return 0
        until_check = self.between_checks - progress.epoch % self.between_checks
        updates = min(self.length, loop.most_updates - progress.updates)
        return int(min(updates // count, until_check, loop.epochs - progress.epoch)) - 1

    def counts(self) -> list[int]:
        first = self.loop.progress.step
        last = first + self.loop.left
        starts = {first, *range(first, last, self.length)}
        for period, ahead in self.cuts:
            starts |= {*range(first + -(first + ahead) % period, last, period)} if period else set()
        return [end - start for start, end in pairwise([*sorted(starts), last])]

    def __iter__(self) -> Iterator[int | tuple[Tensor, Tensor]]:
        loop, counts = self.loop, self.counts()
        if not self.watched:
            return iter(counts)
        first = min(loop.progress.position, loop.batches - 1)  # a step may have nothing to do
        return (loop.rows_of(first + number).tensors() for number in range(len(counts)))


class Borrowed:
    """A Trainer that is set for one stage after another, and then given back as it was."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.callbacks = trainer, callbacks_of(trainer)
        self.limits = trainer.max_epochs, trainer.max_steps
        self.interval = trainer.val_check_interval

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._set(self.callbacks, self.interval)
        private.set_limits(self.trainer, *self.limits)

    def _set(self, callbacks: object, interval: object) -> None:
        vars(self.trainer).update(callbacks=callbacks, val_check_interval=interval)

    def follow(self, loop: Loop, other_stages: set[str]) -> Steps:
        """Count epochs within the loop's stage, and steps over all stages, as its metrics do."""
        trainer, progress, interval = self.trainer, loop.progress, self.interval
        if isinstance(interval, float) and interval < 1:
            interval = max(1, int(interval * loop.batches))
        own = [c for c in self.callbacks if monitor_of(c).partition("/")[0] not in other_stages]
        self._set(own, interval)
        cap = self.limits[1]
        private.set_limits(trainer, loop.epochs, cap if cap < 0 else progress.earlier_updates + cap)
        private.set_position(trainer, progress.epoch, progress.step)
        private.replace_loader(trainer, "train", steps := Steps(trainer, loop))
        for timer in _timers_of(trainer):
            private.restart_timer(timer, timer.time_elapsed())
        return steps


def _timers_of(trainer: Trainer) -> list[Timer]:
    return [own for own in callbacks_of(trainer) if isinstance(own, Timer)]


def time_limits(trainer: Trainer) -> list[Timer]:
    return [own for own in _timers_of(trainer) if own.time_remaining() is not None]
