"""Writing `last.ckpt`: on a timer, at the end of each stage, and on a signal."""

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

from rbmlab.training.checkpoint import write_checkpoint
from rbmlab.training.display import Display
from rbmlab.training.stage import Stage


class Saver(Callback):
    """Saves between steps, where the ranks can agree to. Only rank 0's `path` is used."""

    def __init__(self, path: Path, every_seconds: float) -> None:
        self.path, self.every_seconds = path, every_seconds
        self.saved_at, self.signal = time.monotonic(), 0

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

    def on_train_batch_end(self, trainer: Trainer, stage: LightningModule, *_: Any) -> None:
        assert isinstance(stage, Stage)
        ranks = stage.ranks
        due = ranks.rank == 0 and time.monotonic() - self.saved_at >= self.every_seconds
        votes = [due, self.signal == signal.SIGINT, self.signal == signal.SIGTERM]
        if ranks.size > 1:
            votes = ranks.sum([torch.tensor(votes, device=stage.device).float()])[0].tolist()
        if any(votes):
            self._save(trainer, stage)
        if any(votes[1:]):
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, Display):
                    callback.close()
            if ranks.rank == 0:
                command = shlex.join(["rbmlab", "fit", "--ckpt_path", str(self.path)])
                print(f"\nStopped and saved. To resume:\n  {command}", file=sys.stderr, flush=True)
            # Lightning kills every rank as soon as one exits, so none may leave before the save.
            trainer.strategy.barrier()
            raise SystemExit(128 + (signal.SIGTERM if votes[2] else signal.SIGINT))

    def on_train_end(self, trainer: Trainer, stage: LightningModule) -> None:
        assert isinstance(stage, Stage)
        self._save(trainer, stage)

    def _save(self, trainer: Trainer, stage: Stage) -> None:
        checkpoint = stage.snapshot()
        if trainer.is_global_zero:
            write_checkpoint(self.path, checkpoint)
            for logger in trainer.loggers:
                logger.save()
        self.saved_at = time.monotonic()
