"""A Lightning Trainer for each stage, with the defaults that suit RBMs."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from rbmlab import registry
from rbmlab.core.dbn import DBN
from rbmlab.errors import RbmlabError, require
from rbmlab.notices import ignoring

DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0}

# Below about this many multiplications in a product, rounding to bfloat16 costs what it saves.
BFLOAT16_FROM = 4_000_000

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_CLIP = "Set max_grad_norm under model or finetune."
WITHOUT_EFFECT = {
    "accumulate_grad_batches": "Raise data.batch_size.",
    "gradient_clip_algorithm": _CLIP,
    "gradient_clip_val": _CLIP,
    "limit_predict_batches": "Every row is predicted.",
    "limit_test_batches": "Every test row is measured.",
    "limit_train_batches": "Set trainer.max_steps or data.per_class.",
    "log_every_n_steps": "Figures are logged at each validation: set check_val_every_n_epoch.",
    "min_epochs": "Set model.epochs or finetune.epochs.",
    "min_steps": "Set model.epochs or finetune.epochs.",
    "overfit_batches": "Set data.per_class.",
    "val_check_interval": "Set trainer.check_val_every_n_epoch.",
}

_NOISE = [
    ".*LeafSpec",
    ".*Experiment logs directory .* exists",
    ".*Checkpoint directory .* exists",
    ".*`max_epochs` was not set",
    ".*The number of training batches .* is smaller than the logging interval",
    ".*GPU available but not used",
    ".*Found .* module.s. in eval mode",
    ".*LightningCLI's args parameter",
    ".*`training_step` returned `None`",
]


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence the notices and warnings of Lightning that no user of rbmlab can act on."""
    names = ["pytorch_lightning", "lightning_fabric"]
    names += [f"{name}.utilities.rank_zero" for name in names]
    with ignoring(_NOISE, names):
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C out of a Trainer, which would exit with SIGINT ignored from then on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as exit:
        if not isinstance(exit.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise exit.__context__ from None


@contextmanager
def keeping_torch_flags() -> Iterator[None]:
    """Put back the switches that a Trainer sets for the whole process."""
    strict, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    workspace = os.environ.get(_WORKSPACE)
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.set_deterministic_debug_mode(strict)
        torch.backends.cudnn.benchmark = benchmark
        os.environ.pop(_WORKSPACE, None)
        os.environ.update({} if workspace is None else {_WORKSPACE: workspace})


def accelerator_of(settings: Mapping[str, Any]) -> Any:
    # Lightning's own choice may be Apple's GPU, which lacks the float64 that metrics need.
    given = settings.get("accelerator", "auto")
    return given if given != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


def has_native_bfloat16(accelerator: Any) -> bool:
    if accelerator in ("cuda", "gpu"):
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return accelerator == "cpu" and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )


def emulates_bfloat16(settings: Mapping[str, Any]) -> bool:
    asked = str(settings.get("precision")).startswith("bf16")
    return asked and not has_native_bfloat16(accelerator_of(settings))


def choose_precision(settings: Mapping[str, Any], dbn: DBN, batch_size: int) -> str:
    """The precision given or, by default, bfloat16 where it is native and the products large."""
    if settings.get("precision") is not None:
        return str(settings["precision"])
    weights = max(sum(b.weight.numel() for b in rbm.blocks.values()) for rbm in dbn.layers)
    gains = weights * batch_size >= BFLOAT16_FROM and has_native_bfloat16(accelerator_of(settings))
    return "bf16-mixed" if gains else "32-true"


def instantiate(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Trainer settings with each `class_path` among them, such as a logger's, made an object."""
    specs = {key: value for key, value in settings.items() if any(registry.named_in(value))}
    if not specs:
        return dict(settings)
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Trainer)
    try:
        objects = parser.instantiate(parser.parse_object(specs))
    except (ArgumentError, ImportError, ValueError) as error:
        raise RbmlabError(f"The trainer's settings are not valid: {error}") from error
    return {**settings, **{key: objects[key] for key in specs}}


def written(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that YAML can hold. Objects given in Python, such as callbacks, are left out."""
    plain = {}
    for key, value in settings.items():
        with suppress(RbmlabError):
            plain[key] = registry.plain(value)
    return plain


def callbacks_of(stage: str, stages: list[str], given: Any) -> list[Callback]:
    """The user's callbacks, less those that watch another stage's figure and would fail here."""
    callbacks = []
    for callback in given if isinstance(given, list) else filter(None, [given]):
        monitor = getattr(callback, "monitor", None) or stage
        watched = monitor.partition("/")[0]
        require(
            watched in stages,
            f"A callback monitors {monitor!r}, but figures begin with their stage, such as "
            f"{stages[-1]}/val/...",
        )
        if watched == stage:
            callbacks.append(callback)
    return callbacks


def make_trainer(settings: Mapping[str, Any]) -> Trainer:
    """A Trainer on one device or on DDP, which leaves signals and checkpoints to the run."""
    for key, cure in WITHOUT_EFFECT.items():
        require(key not in settings, f"trainer.{key} has no effect in rbmlab. {cure}")
    arguments = {
        **DEFAULTS,
        "enable_checkpointing": any(hasattr(c, "dirpath") for c in settings.get("callbacks", ())),
        "enable_model_summary": False,
        **settings,
        "accelerator": accelerator_of(settings),
        "enable_progress_bar": False,
        "use_distributed_sampler": False,
    }
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise RbmlabError(f"The trainer's settings are not valid: {error}") from error
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, not {trainer.precision}.",
    )
    strategy = trainer.strategy
    require(
        isinstance(strategy, SingleDeviceStrategy)
        or (isinstance(strategy, DDPStrategy) and strategy._start_method == "popen"),
        "trainer.strategy must be ddp, or auto.",
    )
    # Lightning's SIGTERM handler broadcasts from one rank alone, which corrupts the next exchange.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    if trainer.local_rank > 0:
        end_with_parent()
    return trainer


@cache
def end_with_parent() -> None:
    """Exit if the process that started this one dies, for no exchange with it would ever end."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
