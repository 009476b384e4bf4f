"""How a stage's updates are cut into Lightning's steps. Results do not depend on the cuts.

A step costs more than a small model's whole update, so it holds many, unless something of the
user's could see or count each.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any

from rbmlab.lightning.guards import is_watched

if TYPE_CHECKING:
    from rbmlab.lightning.fitting import Fit

# A step ends with a wait for the device and the other ranks, so it should be long; a signal waits
# for the step, so it should be short.
MULTIPLICATIONS_A_STEP = 2e9
MOST_UPDATES_A_STEP = 500
ONE_STEP = range(1)
"""The loader of work that picks its own rows, on every rank, and is done in one step."""
_HOOKS = (
    *("on_train_batch_start", "training_step", "on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_before_zero_grad", "on_train_batch_end"),
)


class Steps:
    """The loader of a fit. Where steps `are_updates`, it gives each one's inputs and classes."""

    def __init__(self, fit: Fit) -> None:
        self.fit, trainer, stage = fit, fit.trainer, fit.loop.stage
        counts_steps = trainer.max_steps >= 0 or repr(trainer.val_check_interval) != "1.0"
        self.are_updates = counts_steps or is_watched(trainer, _HOOKS)
        layers = stage.model.machine.layers
        weights = sum(parameter.numel() for parameter in stage.objective.trained)
        work = stage.task.batch_size * weights * max([1, *(rbm.positions for rbm in layers)])
        updates = int(fit.loop.update.speedup * MULTIPLICATIONS_A_STEP // work)
        self.length = 1 if self.are_updates else max(1, min(MOST_UPDATES_A_STEP, updates))
        self.span_epochs = bool(fit.assignment and fit.assignment.is_alone and not self.are_updates)
        self.number = 0
        """That of the current step in Lightning's epoch."""

    def loader(self) -> Iterable[Any]:
        return itertools.count() if self.span_epochs else self

    def __len__(self) -> int:
        return math.ceil(self.fit.loop.batches / self.length)

    def __iter__(self) -> Iterator[Any]:
        for number in range(len(self)):
            loop = self.fit.loop
            next_batch = min(loop.progress.position, loop.batches - 1)
            yield loop.batch_rows(next_batch).tensors() if self.are_updates else number

    def updates_due(self) -> int | None:
        """Those that bring the stage's epoch as far as Lightning's. None if it is there already."""
        if self.span_epochs:
            return self.length
        loop, trainer = self.fit.loop, self.fit.trainer
        loader = trainer.train_dataloader
        steps = len(loader) if isinstance(loader, Sized) else loop.batches
        is_last = trainer.is_last_batch and not vars(trainer)["fast_dev_run"]
        target = (
            loop.batches
            if is_last
            else min(loop.batches, (self.number + 1) * loop.batches // steps)
        )
        due = target - loop.progress.position
        return due if due > 0 or (due == 0 and target == loop.batches) else None

    def state_dict(self) -> dict[str, Any]:
        """The module's checkpoint has the position."""
        return {}

    def load_state_dict(self, _: object) -> None: ...
