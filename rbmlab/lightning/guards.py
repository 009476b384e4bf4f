"""What a Trainer and its callbacks may not ask for. All is refused before the first update."""

import copy
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from pytorch_lightning import Callback, Trainer, callbacks
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_lightning.utilities.model_helpers import is_overridden

from rbmlab import private
from rbmlab.data.prepare import Splits
from rbmlab.errors import RbmlabError, require, some
from rbmlab.model.model import Model
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task

_CLIP = "Set max_grad_norm under model or finetune."
WITHOUT_EFFECT = {
    "accumulate_grad_batches": "Raise data.batch_size.",
    "gradient_clip_algorithm": _CLIP,
    "gradient_clip_val": _CLIP,
    "limit_predict_batches": "Every row is predicted.",
    "limit_test_batches": "Every test row is measured.",
    "limit_train_batches": "Set trainer.max_steps or data.per_class.",
    "log_every_n_steps": "Metrics are logged at each validation: set check_val_every_n_epoch.",
    "min_epochs": "Set model.epochs or finetune.epochs.",
    "min_steps": "Set model.epochs or finetune.epochs.",
    "overfit_batches": "Set data.per_class.",
    "val_check_interval": "Set trainer.check_val_every_n_epoch.",
}

_TRANSFERS = ("on_before_batch_transfer", "on_after_batch_transfer")
_AVERAGE = "it would average across stages, which train different weights. Use a schedule."
_SEARCH = "its trial fits would train the model. Use `rbmlab sweep`."
UNFIT_CALLBACKS: dict[type, str] = {
    callbacks.WeightAveraging: _AVERAGE,
    callbacks.StochasticWeightAveraging: _AVERAGE,
    callbacks.BatchSizeFinder: _SEARCH,
    callbacks.LearningRateFinder: _SEARCH,
    callbacks.BaseFinetuning: "each stage chooses what it trains. Set finetune.frozen_layers.",
    callbacks.ModelPruning: "gradients in closed form do not pass through its masks.",
    callbacks.GradientAccumulationScheduler: "every batch is an update. Raise data.batch_size.",
}


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined, no-any-return]


class Passive(Callback):
    """One of rbmlab's, which needs neither each update nor its batch."""


def overrides(owner: Any, hook: str) -> bool:
    """Whether a callback, a data module or a subclass of ours has its own such hook."""
    if isinstance(owner, Callback):
        return hasattr(owner, hook) and is_overridden(hook, owner, Callback)
    base = next((cls for cls in type(owner).__mro__ if "section" in vars(cls)), None)
    return bool(is_overridden(hook, owner, base))


def is_watched(trainer: Trainer, hooks: Sequence[str]) -> bool:
    """Whether a callback, or a subclass of the module, looks at the batches through these hooks."""

    def needs_no_batch(callback: Callback) -> bool:
        if isinstance(callback, callbacks.ModelCheckpoint):
            return not private.steps_between_saves(callback) or "training_step" not in hooks
        return isinstance(callback, Passive | callbacks.ProgressBar | callbacks.Timer)

    others = [callback for callback in callbacks_of(trainer) if not needs_no_batch(callback)]
    return any(
        overrides(owner, hook) for owner in [trainer.lightning_module, *others] for hook in hooks
    )


def refuse_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key in WITHOUT_EFFECT:
            raise RbmlabError(f"trainer.{key} has no effect in rbmlab. {WITHOUT_EFFECT[key]}")


def refuse_early(trainer: Trainer) -> None:
    """Come before Lightning, which would advise automatic optimisation."""
    if trainer.state.fn == "fit":
        refuse_keys(["gradient_clip_val"] if trainer.gradient_clip_val else [])
        refuse_keys(["accumulate_grad_batches"] if trainer.accumulate_grad_batches != 1 else [])
        require(not private.validates_by_time(trainer), "val_check_interval cannot be a time.")


def refuse_unsuited(trainer: Trainer, work: str = "fit") -> None:
    """Refuse a Trainer that cannot do the `work`: fit, validate, test or predict."""
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, not {trainer.precision}.",
    )
    strategy = trainer.strategy
    require(
        isinstance(strategy, SingleDeviceStrategy)
        or (isinstance(strategy, DDPStrategy) and private.starts_processes_anew(strategy)),
        "trainer.strategy must be ddp, or auto.",
    )
    require(strategy.root_device.type != "mps", "mps lacks float64. Set the accelerator to cpu.")
    limit = {"fit": "limit_train_batches", "test": "limit_test_batches"}.get(work)
    flags = vars(trainer)
    if limit and not flags["fast_dev_run"]:
        refuse_keys(["overfit_batches"] if flags["overfit_batches"] else [])
        refuse_keys([] if repr(flags[limit]) == "1.0" else [limit])  # 1 is one batch
    require(
        not 0 < trainer.limit_val_batches < 1,
        "Validation is one step, so trainer.limit_val_batches can only switch it off, with 0.",
    )
    for owner in filter(None, [trainer.lightning_module, flags["datamodule"]]):
        hooks = [hook for hook in _TRANSFERS if is_overridden(hook, owner)]
        require(not hooks or work == "predict", f"{some(hooks)} cannot change a stage's batches.")
    for callback in callbacks_of(trainer) if work == "fit" else ():
        for kind, reason in UNFIT_CALLBACKS.items():
            require(not isinstance(callback, kind), f"{kind.__name__} cannot be used: {reason}")
        require(
            not (
                isinstance(callback, callbacks.ModelCheckpoint) and private.saves_by_time(callback)
            ),
            "Lightning ignores ModelCheckpoint's train_time_interval under manual optimisation. "
            "Set every_n_train_steps, or give rbmlab.fit a folder and save_every.",
        )


def monitor_of(callback: Callback) -> str:
    return str(getattr(callback, "monitor", None) or "")


def refuse_monitors(
    trainer: Trainer, model: Model, splits: Splits, stages: Iterable[str], subclassed: bool
) -> None:
    """Refuse a callback that monitors what none of the stages logs, as a trial on a copy shows."""
    strict = [callback for callback in callbacks_of(trainer) if getattr(callback, "strict", True)]
    monitors = [name for name in map(monitor_of, strict) if name not in ("", "step", "epoch")]
    if not monitors:
        return
    require(
        trainer.limit_val_batches, f"A callback monitors {monitors[0]!r}, but validation is off."
    )
    if of_validation := [name for name in monitors if "/val/" in name]:
        require(
            len(splits.val),
            f"A callback monitors {of_validation[0]!r}, but no rows are for validation.",
        )
    rows, names = (splits.pretrain, splits.train, splits.val), []
    task = Task(
        copy.deepcopy(model), Place(trainer.strategy.root_device), splits.module.batch_size, *rows
    )
    task.model.machine.to(task.place.device)
    for stage in stages:
        loop = Loop(stage_of(task, Progress(stage)))
        loop.validate()
        names += [f"{stage}/{name}" for name in loop.metrics]
    silent = Passive | callbacks.EarlyStopping | callbacks.Checkpoint | callbacks.ProgressBar
    silent |= callbacks.ModelSummary | callbacks.Timer
    others_log = subclassed or not all(
        isinstance(callback, silent) for callback in callbacks_of(trainer)
    )
    for monitor in monitors:
        meant = [name for name in names if name.endswith(f"/{monitor}".replace("val_", "val/"))]
        meant = meant or get_close_matches(monitor, names, 1, 0.85)
        listed = meant or [name for name in names if "/val/" in name] or names
        require(
            monitor in names or (others_log and not meant),
            f"A callback monitors {monitor!r}, which is not logged. Metrics begin with their "
            f"stage, such as {', '.join(listed)}.",
        )
