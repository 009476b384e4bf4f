"""Writing `last.ckpt`: now and then, after each stage, on a signal, and when time is up."""

import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer

from rbmlab.models.checkpoint import write_checkpoint
from rbmlab.training.display import Display
from rbmlab.training.guards import callbacks_of
from rbmlab.training.staged import Halt, StagedModule
from rbmlab.training.steps import time_limits


class Saver(Callback):
    """Saves between steps, where the ranks can agree to. Only rank 0's `path` is used."""

    def __init__(self, path: Path, every_seconds: float) -> None:
        self.path, self.every_seconds = path, every_seconds
        self.saved_at, self.signal = time.monotonic(), 0
        self.timers: list[Timer] = []
        self.first_step = 0

    @property
    def how_to_resume(self) -> str:
        return f"To resume:\n  {shlex.join(['rbmlab', 'fit', '--ckpt_path', str(self.path)])}"

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Let SIGTERM and Ctrl-C only set a flag. A second Ctrl-C stops at once."""

        def handle(number: int, _: object) -> None:
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number

        main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGTERM, signal.SIGINT] if main else []
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Take over any time limit, which would cut every stage short."""
        self.timers += time_limits(trainer)
        vars(trainer)["callbacks"] = [c for c in callbacks_of(trainer) if c not in self.timers]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, StagedModule)
        for timer in self.timers:
            if timer.start_time() is None:
                timer.on_train_start(trainer, module)
                self.first_step = module.progress.step
        for callback in callbacks_of(trainer):
            if callback.state_key in module.progress.callbacks:
                callback.load_state_dict(module.progress.callbacks[callback.state_key])

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, StagedModule)
        ranks = module.loop.stage.place.ranks
        due = ranks.rank == 0 and time.monotonic() - self.saved_at >= self.every_seconds
        late = any((timer.time_remaining() or 0) <= 0 for timer in self.timers)
        late &= module.progress.step > self.first_step  # so that every attempt gets further
        votes = [due, late, self.signal == signal.SIGINT, self.signal == signal.SIGTERM]
        if ranks.size > 1:
            votes = ranks.sum([torch.tensor(votes, device=module.device).float()])[0].tolist()
        if any(votes):
            self._save(trainer, module)
        if not any(votes[1:]):
            return
        for callback in callbacks_of(trainer):
            if isinstance(callback, Display):
                callback.close()
        if any(votes[2:]) and ranks.rank == 0:
            print(f"\nStopped and saved. {self.how_to_resume}", file=sys.stderr, flush=True)
        # Lightning kills every rank as soon as one exits, so none may leave before the save.
        trainer.strategy.barrier()
        if any(votes[2:]):
            raise SystemExit(128 + (signal.SIGTERM if votes[3] else signal.SIGINT))
        raise Halt

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, StagedModule)
        self._save(trainer, module)

    def _save(self, trainer: Trainer, module: StagedModule) -> None:
        states = {own.state_key: own.state_dict() for own in callbacks_of(trainer)}
        module.progress.callbacks = {k: own for k, own in states.items() if own and _is_plain(own)}
        checkpoint = module.snapshot()
        if trainer.is_global_zero:
            write_checkpoint(self.path, checkpoint)
            for logger in trainer.loggers:
                logger.save()
        self.saved_at = time.monotonic()


def _is_plain(value: Any) -> bool:
    """Whether a checkpoint that holds `value` still opens without running anything in it."""
    if type(value) in (dict, list, tuple):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, float, str, type(None), torch.Tensor)
