"""What a run shows: its data and its model, and then one line for each stage."""

import logging
import sys
import time
from typing import Any

import torch
from pytorch_lightning import Trainer

from rbmlab.data.prepare import Splits
from rbmlab.lightning.guards import Passive
from rbmlab.model.architecture import sizes_of
from rbmlab.model.model import Model
from rbmlab.progress import Bar, clock

SHOWN = {
    "log_likelihood": "log-likelihood {:.3f}",
    "reconstruction_error": "reconstruction {:.4f}",
    "sparseness": "sparseness {:.2f}",
    "accuracy": "accuracy {:.2%}",
    "r2": "R² {:.3f}",
}


def describe(model: Model, splits: Splits, precision: str, device: torch.device) -> None:
    log = logging.getLogger("rbmlab")
    log.info("Data: %s.", splits.module.summary(splits))
    for line in model.schema.encoder.describe():
        log.info("  %s", line)
    first = model.plan[0]["visible"].values()
    visible = " + ".join(f"{part['size']:,} {part['units']['class_path']}" for part in first)
    hidden = "".join(f" - {size:,}" for size in sizes_of(model.plan)[1:])
    name = model.config.model.machine["class_path"]
    kind = "" if name == "dbn" else f" ({name})"
    where = "the CPU" if device.type == "cpu" else f"the GPU {device}"
    log.info("Model: %s%s%s, precision %s, on %s.", visible, hidden, kind, precision, where)


def _print(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Display(Passive):
    """A bar while a stage trains, and a line at its end."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.loop = loop = module.fitting.loop
        self.total = max(1, min(loop.epochs * loop.batches, loop.most_updates))
        self.bar = Bar(loop.progress.stage, _print).__enter__()
        self.on_train_batch_end()

    def _text(self, ended: bool = False) -> str:
        progress, metrics = self.loop.progress, self.loop.metrics
        epoch = progress.epoch + (progress.position > 0)
        parts = [f"epoch {epoch}/{self.loop.epochs}"]
        for name, form in SHOWN.items():
            if (value := metrics.get(f"val/{name}", metrics.get(f"train/{name}"))) is not None:
                parts.append(form.format(value))
        if ended and "epoch" in progress.stage_state and "score" in progress.stage_state:
            parts.append(f"kept epoch {progress.stage_state['epoch']}")
        if ended and progress.rate < 1:
            parts.append("held back from learning rows by heart")
        if ended:
            parts.append(f"took {clock(time.monotonic() - self.bar.started)}")
        return "  ".join(parts)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update(self.loop.progress.updates / self.total, text=self._text())

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.close()
        if not module.unfinished:
            _print(f"{self.loop.progress.stage:<8} {self._text(ended=True)}")

    def on_exception(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self, "bar"):
            self.bar.__exit__()
