"""A run's Trainers. Each stage is a `fit` of its own, so that stopping one ends no other."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, LearningRateMonitor, Timer
from pytorch_lightning.loggers import CSVLogger

from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE
from rbmlab.data.prepare import Splits
from rbmlab.errors import require
from rbmlab.io.names import as_list
from rbmlab.lightning.base import Module
from rbmlab.lightning.fitting import Assignment
from rbmlab.lightning.guards import Passive, callbacks_of, refuse_monitors
from rbmlab.lightning.hooks import Hooks
from rbmlab.lightning.logs import log_settings
from rbmlab.model.model import Model
from rbmlab.progress import hidden
from rbmlab.run.display import Display
from rbmlab.run.saving import KeepSignals, Saver
from rbmlab.run.trainers import instantiate, make_trainer
from rbmlab.warnings import warn

_OF_THE_LOOP = {"max_epochs", "max_steps", "check_val_every_n_epoch"}
"""Settings that need no other Trainer, and so let Lightning's counters run on."""


class StageTrainers:
    """Making it refuses bad settings of the trainer, before any data is read."""

    def __init__(self, config: Config, folder: Path | None) -> None:
        self.settings, self.folder = instantiate(config.trainer), folder
        self.of_finetuning = instantiate((config.finetune and config.finetune.trainer) or {})
        require(
            "default_root_dir" not in self.of_finetuning,
            "A run has one folder. Set trainer.default_root_dir, and not finetune.trainer's.",
        )
        sections = ["model", FINETUNE] if config.finetune else ["model"]
        self.as_given = {section: self._trainer(section) for section in sections}
        self.first = self.as_given["model"]
        self.saver: Saver | None = None
        self._current: Trainer | None = None

    def _settings(self, section: str) -> dict[str, Any]:
        return self.settings | (self.of_finetuning if section == FINETUNE else {})

    def _trainer(self, section: str, **changes: Any) -> Trainer:
        settings = {"logger": False} | self._settings(section) | {"default_root_dir": self.folder}
        endless = {"max_epochs": -1} if settings.get("max_epochs") is None else {}
        return make_trainer(settings | endless | changes)

    def check(self, model: Model, splits: Splits, subclassed: bool, has_folder: bool) -> None:
        for trainer in self.as_given.values():
            refuse_monitors(trainer, model, splits, model.config.stages, subclassed)
            rates = any(
                isinstance(callback, LearningRateMonitor) for callback in callbacks_of(trainer)
            )
            logs = trainer.loggers or (has_folder and self.settings.get("logger") is not False)
            require(logs or not rates, "LearningRateMonitor needs trainer.logger or a run folder.")
        if min(map(_seconds_allowed, self.as_given.values())) < math.inf and not has_folder:
            warn("Without trainer.default_root_dir to save in, the time limit caps each stage.")

    @contextmanager
    def training(self, model: Model, saver: Saver | None, first_step: int) -> Iterator[None]:
        """Within it, all stages write to one log, and any time limit is that of them all."""
        self.saver, self._started = saver, time.monotonic()
        is_default = self.settings.get("logger", True) in (True, None)
        given = {id(logger): logger for t in self.as_given.values() for logger in t.loggers}
        loggers = [*given.values()] if self.settings.get("logger") is not True else []
        log_settings(loggers if self.first.enable_autolog_hparams else [], model.config.plain())
        if is_default:
            self.settings["logger"] = False
        if saver is not None:
            self.folder, saver.first_step = saver.path.parent, first_step
            if is_default:  # the folder's own log has config.yaml beside it
                self.settings["logger"] = log = CSVLogger(self.folder, name="", version="")
                for row in model.history:  # since it empties its file
                    log.log_metrics({**row}, int(row["step"]))
                loggers.append(log)
        yield
        for logger in loggers:
            logger.finalize("success")

    def fit(self, module: Module, *, shows: bool) -> None:
        """Train the stage at which the module stands. The loop, not the Trainer, holds any caps."""
        given, settings = self.as_given[module.section], self._settings(module.section)
        callbacks = [
            callback for callback in as_list(settings.get("callbacks")) if not _limits(callback)
        ]
        saver = self.saver
        seconds = _seconds_allowed(given)
        if saver is not None:
            saver.deadline = min(saver.deadline, self._started + seconds)
        timer = Timer(timedelta(seconds=seconds)) if saver is None and seconds < math.inf else None
        shows &= (
            settings.get("enable_progress_bar") is not False and not given.progress_bar_callback
        )
        differs = module.section == FINETUNE and {*self.of_finetuning} - _OF_THE_LOOP
        if self._current is None or differs or settings.get("fast_dev_run"):
            unlimited = {"max_epochs": -1, "max_steps": -1, "max_time": None}
            self._current = self._trainer(module.section, callbacks=callbacks, **unlimited)
        trainer, loggers, before = self._current, self._current.loggers, callbacks_of(self._current)
        added = [timer, saver, Hooks(), Display() if shows else None, _KeepLoggers()]
        savers = [callback for callback in before if isinstance(callback, Checkpoint)]
        others = [callback for callback in before if callback not in savers]
        vars(trainer)["callbacks"] = [KeepSignals(), *others, *filter(None, added), *savers]
        trainer.check_val_every_n_epoch = given.check_val_every_n_epoch
        module.assignment = Assignment(
            given.max_epochs,
            given.max_steps,
            given.check_val_every_n_epoch if given.limit_val_batches else 0,
            is_alone=not (callbacks or module.subclass),
            before_finish=partial(saver.save, module) if saver else lambda: None,
        )
        try:
            with hidden(not shows):
                trainer.fit(module)
        finally:
            module.assignment, trainer.loggers, vars(trainer)["callbacks"] = None, loggers, before


class _KeepLoggers(Passive):
    def teardown(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.loggers = []  # or Lightning would finalise them after each stage


def _limits(callback: Callback) -> bool:
    return isinstance(callback, Timer) and callback.time_remaining() is not None


def _seconds_allowed(trainer: Trainer) -> float:
    timers: list[Any] = [*filter(_limits, callbacks_of(trainer))]
    return min([math.inf, *(timer.time_remaining() for timer in timers)])
