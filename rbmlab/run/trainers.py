"""The Trainers that rbmlab makes itself, with the defaults that suit RBMs."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil
import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar

from rbmlab import registry
from rbmlab.errors import RbmlabError
from rbmlab.io.names import as_list
from rbmlab.lightning.guards import refuse_keys, refuse_unsuited
from rbmlab.model.devices import accelerator_of, is_one_process
from rbmlab.warnings import ignoring

DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0}

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"

_NOISE = [
    ".*LeafSpec",
    ".*Experiment logs directory .* exists",
    ".*Checkpoint directory .* exists",
    ".*`max_epochs` was not set",
    ".*GPU available but not used",
    ".*Found .* module.s. in eval mode",
    ".*LightningCLI's args parameter",
    ".*`training_step` returned `None`",
    ".*The number of training batches",
    ".*The `srun` command is available",
]


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence the log lines and warnings of Lightning that no user of rbmlab can act on."""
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


def instantiate(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Trainer settings with each `class_path` among them, such as a logger's, made an object."""
    specs = {key: value for key, value in settings.items() if any(registry.specs_in(value))}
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


def make_trainer(settings: Mapping[str, Any]) -> Trainer:
    """A Trainer on one device or on DDP."""
    # Only callbacks, such as LearningRateMonitor, log by steps.
    refuse_keys({*settings} - ({"log_every_n_steps"} if settings.get("callbacks") else set()))
    callbacks = as_list(settings.get("callbacks"))
    arguments = {
        **DEFAULTS,
        "enable_checkpointing": any(hasattr(c, "dirpath") for c in callbacks),
        "enable_model_summary": False,
        **settings,
        "callbacks": callbacks,
        "accelerator": accelerator_of(settings),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "use_distributed_sampler": False,
    }
    if not (
        arguments.get("default_root_dir")
        or arguments["enable_checkpointing"]
        or "profiler" in arguments
    ):
        # Under SLURM, Lightning would load any `hpc_ckpt_N.ckpt` of the working folder unasked.
        arguments["default_root_dir"] = os.devnull
    if is_one_process(arguments):  # whatever job or launcher this process belongs to
        plugins = as_list(arguments.get("plugins"))
        if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
            arguments["plugins"] = [*plugins, LightningEnvironment()]
    try:
        trainer = Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise RbmlabError(f"The trainer's settings are not valid: {error}") from error
    refuse_unsuited(trainer)
    if trainer.local_rank > 0:
        end_with_parent()
    return trainer


@cache
def end_with_parent() -> None:
    """Exit if the process that started this one dies, for no exchange with it would ever end."""
    parent = psutil.Process(os.getppid())

    def watch() -> None:
        while os.getppid() == parent.pid and parent.is_running():  # Windows keeps the number
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
