"""What a run shows: its data and its model, and then one line for each stage."""

import logging
import time
from typing import Any

from pytorch_lightning import Trainer
from rich import progress as rich
from rich.console import Console
from rich.table import Column

from rbmlab.data.prepare import Splits
from rbmlab.lightning.guards import Passive
from rbmlab.model.model import Model
from rbmlab.warnings import SECONDS_BETWEEN_LINES

SHOWN = {
    "reconstruction_error": "reconstruction {:.4f}",
    "sparseness": "sparseness {:.2f}",
    "accuracy": "accuracy {:.2%}",
    "r2": "R² {:.3f}",
}


def describe(model: Model, splits: Splits, precision: str) -> None:
    log = logging.getLogger("rbmlab")
    log.info("Data: %s.", splits.module.summary(splits))
    for line in model.schema.encoder.describe():
        log.info("  %s", line)
    first = model.plan[0]["visible"].values()
    visible = " + ".join(f"{part['size']:,} {part['units']['class_path']}" for part in first)
    hidden = " - ".join(f"{layer['hidden']['size']:,}" for layer in model.plan)
    name = model.config.model.machine["class_path"]
    kind = "" if name == "dbn" else f" ({name})"
    log.info("Model: %s - %s%s, precision %s.", visible, hidden, kind, precision)


class Display(Passive):
    """A live bar on a terminal. In a log file, a plain line now and then and one at the end."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.loop = loop = module.fitting.loop
        self.total = min(loop.epochs * loop.batches, loop.most_updates)
        self.first, self.started = loop.progress.updates, time.monotonic()
        self.printed = self.started
        self.console = Console(stderr=True, highlight=False, markup=False)
        self.bar = rich.Progress(
            rich.TextColumn(f"{loop.progress.stage:<8}", style="bold"),
            rich.BarColumn(bar_width=None),
            rich.TextColumn("{task.description}", table_column=Column(no_wrap=True)),
            console=self.console,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        )
        self.task = self.bar.add_task(self._text(), total=self.total, completed=self.first)
        self.bar.start()

    def _text(self, ended: bool = False) -> str:
        progress, metrics = self.loop.progress, self.loop.metrics
        epoch = progress.epoch + (progress.position > 0)
        parts = [f"epoch {epoch}/{self.loop.epochs}"]
        for name, form in SHOWN.items():
            if (value := metrics.get(f"val/{name}", metrics.get(f"train/{name}"))) is not None:
                parts.append(form.format(value))
        seconds, done = time.monotonic() - self.started, progress.updates - self.first
        if ended and "epoch" in progress.stage_state and "score" in progress.stage_state:
            parts.append(f"kept epoch {progress.stage_state['epoch']}")
        if ended and progress.rate < 1:
            parts.append("held back from learning rows by heart")
        if ended:
            parts.append(f"took {_clock(seconds)}")
        elif done:
            parts.append(f"{_clock(seconds / done * (self.total - progress.updates))} left")
        return "  ".join(parts)

    def _show(self, ended: bool = False) -> None:
        if self.console.is_terminal:
            done = self.loop.progress.updates
            self.bar.update(self.task, completed=done, description=self._text(ended))
        elif ended or time.monotonic() - self.printed > SECONDS_BETWEEN_LINES:
            self.console.print(f"{self.loop.progress.stage:<8} {self._text(ended)}", soft_wrap=True)
            self.printed = time.monotonic()

    def on_train_batch_end(self, *_: Any) -> None:
        self._show()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if not module.unfinished:
            self._show(ended=True)
        self.close()

    def on_exception(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        if hasattr(self, "bar") and self.console.is_terminal:
            self.bar.stop()


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")
