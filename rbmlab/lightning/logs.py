"""Settings and metrics for loggers, callbacks and Lightning's progress bars."""

from collections.abc import Iterable

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger

from rbmlab.config.merging import PlainConfig, as_flags
from rbmlab.evaluation import Metrics


def log_settings(loggers: Iterable[Logger], config: PlainConfig) -> None:
    """Each setting under its flag's name. Columns' names, which may not do as keys, are text."""
    flags = {
        key: str(value) if isinstance(value, dict) else value for key, value in as_flags(config)
    }
    for logger in loggers:
        logger.log_hyperparams(flags)


def log_metrics(trainer: Trainer, metrics: Metrics, epoch: float, step: int) -> None:
    """Do what `self.log` does, which costs more than a small epoch. All ranks have the same."""
    tensors = {name: torch.tensor(value) for name, value in metrics.items()}
    trainer.callback_metrics.update(tensors)
    trainer.logged_metrics.update(tensors)
    shown = [(name, value) for name, value in metrics.items() if "balanced" not in name]
    # A bar has room for few words. Validation rows come last, and so take the place of the others.
    short = {name.replace("_", "/").rpartition("/")[2]: value for name, value in shown}
    trainer.progress_bar_metrics.clear()
    trainer.progress_bar_metrics.update(
        {k: short[k] for k in ("error", "accuracy", "r2") if k in short}
    )
    for logger in trainer.loggers:
        logger.log_metrics(metrics | {"epoch": epoch}, step)
