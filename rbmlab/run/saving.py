"""Writing `last.ckpt`: now and then, after each stage, on a signal, and when time is up."""

import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from rbmlab.core.ranks import Ranks
from rbmlab.files import InUse
from rbmlab.lightning.base import Module
from rbmlab.lightning.guards import Passive, callbacks_of
from rbmlab.model.checkpoint import write_checkpoint
from rbmlab.run.cluster import requeue
from rbmlab.run.display import Display
from rbmlab.warnings import warn

REQUEUE = getattr(signal, "SIGUSR1", 0)
"""Windows has none."""
STOPS = signal.SIGTERM, signal.SIGINT, REQUEUE
"""Of several, the first decides what happens."""


class Signals(set[int]):
    """The signals that have come."""

    @contextmanager
    def catching(self, *numbers: int) -> Iterator[None]:
        """Let them only be noted. A second Ctrl-C stops at once."""

        def handle(number: int, _: object) -> None:
            if number == signal.SIGINT and number in self:
                raise KeyboardInterrupt
            self.add(number)

        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in numbers if number and main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


class KeepSignals(Passive):
    """Puts back the run's handler of SIGTERM, which every Trainer replaces.

    Lightning's own broadcasts from one rank alone, which corrupts the next exchange.
    """

    def setup(self, *_: Any, **__: Any) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        if self.handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)
            if trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)

    def on_sanity_check_start(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_start(trainer)


class Saver(Passive):
    """Saves before a step, where the ranks can agree to. Only rank 0's `path` is used.

    `job` is the SLURM job to requeue, if running it again would resume this run.
    """

    def __init__(self, path: Path, every_seconds: float, signals: Signals, job: str | None) -> None:
        self.path, self.every_seconds, self.signals, self.job = path, every_seconds, signals, job
        self.saved_at = time.monotonic()
        self.deadline, self.first_step = math.inf, 0

    @property
    def how_to_resume(self) -> str:
        return f"To resume:\n  {shlex.join(['rbmlab', 'fit', '--ckpt_path', str(self.path)])}"

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        for callback in module.fitting.callbacks:
            if callback.state_key in module.progress.callbacks:
                callback.load_state_dict(module.progress.callbacks[callback.state_key])

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        ranks, now = Ranks.current(), time.monotonic()
        due = ranks.rank == 0 and now - self.saved_at >= self.every_seconds
        has_advanced = module.progress.step > self.first_step  # so each attempt gets further
        late = now >= self.deadline and has_advanced
        votes = [due, late, *(number in self.signals for number in STOPS)]
        if ranks.size > 1:
            votes = ranks.sum([torch.tensor(votes, device=module.device).float()])[0].tolist()
        if any(votes):
            self.save(module, can_wait=not any(votes[1:]))
        if not any(votes[1:]):
            return
        for callback in callbacks_of(trainer):
            if isinstance(callback, Display):
                callback.close()
        number = next(compress(STOPS, votes[2:]), None)
        if number and ranks.rank == 0:
            then = requeue(self.job) if number == REQUEUE and self.job else self.how_to_resume
            print(f"\nStopped and saved. {then}", file=sys.stderr, flush=True)
        # Lightning kills every rank as soon as one exits, so none may leave before the save.
        trainer.strategy.barrier()
        if number:
            raise SystemExit(128 + number)
        module.assignment.is_paused = True

    def save(self, module: Module, *, can_wait: bool = True) -> None:
        trainer = module.trainer
        states = {
            callback.state_key: callback.state_dict() for callback in module.fitting.callbacks
        }
        module.progress.callbacks = {
            key: state for key, state in states.items() if state and _is_plain(state)
        }
        checkpoint = module.snapshot()
        if trainer.is_global_zero:
            try:
                write_checkpoint(self.path, checkpoint)
            except InUse as error:
                if not can_wait:
                    raise
                warn(f"{error} Training goes on.")
            for logger in trainer.loggers:
                logger.save()
        self.saved_at = time.monotonic()


def _is_plain(value: Any) -> bool:
    """Whether a checkpoint that holds `value` still opens without running anything in it."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None), torch.Tensor)
