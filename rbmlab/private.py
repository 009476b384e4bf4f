"""Every call into a private part of another library. A new version may break any of them.

Each has a test. Lightning is not imported here: the functions work on the objects that they get.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

add_to_each = torch._foreach_add_


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def cpu_has_avx512() -> bool:
    return torch.cpu._is_avx512_supported()


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


class Team(NamedTuple):
    """OpenMP's functions, as GCC calls them."""

    run: Callable[[int, int, int, int], None]
    """(function, its argument, threads, flags)"""
    addresses: tuple[int, ...]
    """Of those that give a thread's number, give the number of threads, and wait for the others."""


@cache
def openmp() -> Team | None:
    """The OpenMP runtime that torch is linked with, if it has these functions."""
    library = ctypes.CDLL(torch._C.__file__)
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier"
    if not all(hasattr(library, name) for name in names):
        return None
    run, *others = (getattr(library, name) for name in names)
    run.argtypes, run.restype = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2, None
    return Team(run, tuple(ctypes.cast(own, ctypes.c_void_p).value or 0 for own in others))


def newsgroup_rules() -> Any:
    """The module with scikit-learn's `strip_newsgroup_header`, `_footer` and `_quoting`."""
    from sklearn.datasets import _twenty_newsgroups

    return _twenty_newsgroups


def kill_workers(pool: ProcessPoolExecutor) -> None:
    for process in list(pool._processes.values()):
        process.kill()


def starts_processes_anew(strategy: Any) -> bool:
    """Whether a DDP strategy runs the program again, and does not fork or spawn a function."""
    return bool(strategy._start_method == "popen")


def leave_signals_alone(trainer: Any) -> None:
    trainer._signal_connector.register_signal_handlers = lambda: None


def ignore_cluster_checkpoints(trainer: Any) -> None:
    """Under SLURM, Lightning would load any `hpc_ckpt_N.ckpt` of the working folder unasked."""
    trainer._checkpoint_connector._select_ckpt_path = lambda *_, **__: None


def is_fitting(module: Any) -> bool:
    return module._trainer is not None and module._trainer.state.fn == "fit"


def given_loader(trainer: Any, split: str) -> Any:
    """The loader or data module that a Trainer was given for a split, or else its module."""
    return _loop_of(trainer, split)._data_source.instance


def replace_loader(trainer: Any, split: str, loader: Any) -> None:
    _loop_of(trainer, split)._data_source.instance = loader


def _loop_of(trainer: Any, split: str) -> Any:
    if split == "val" and trainer.state.fn == "fit":
        return trainer.fit_loop.epoch_loop.val_loop
    name = {"train": "fit", "val": "validate"}.get(split, split)
    return getattr(trainer, f"{name}_loop")


def set_limits(trainer: Any, epochs: int | None, steps: int) -> None:
    trainer.fit_loop.max_epochs, trainer.fit_loop.epoch_loop.max_steps = epochs, steps


def set_position(trainer: Any, epoch: int, step: int) -> None:
    """Set `current_epoch`, `global_step` and the step at which callbacks log."""
    counts = dict.fromkeys(["ready", "started", "processed", "completed"], epoch)
    trainer.fit_loop.epoch_progress.current.load_state_dict(counts)
    loop = trainer.fit_loop.epoch_loop
    loop.manual_optimization.optim_step_progress.total.completed = loop._batches_that_stepped = step


def count_updates(trainer: Any, count: int) -> None:
    """From within a training step, which Lightning will count as one batch and as no update."""
    loop = trainer.fit_loop.epoch_loop
    loop.manual_optimization.optim_step_progress.total.completed += count
    loop._batches_that_stepped += count - 1


def set_epoch_length(trainer: Any, steps: int) -> None:
    trainer.fit_loop.max_batches = steps


def around_epochs(trainer: Any, drive: Callable[[Callable[[], None]], None]) -> None:
    """Have this fit call `drive` with a function that runs `on_train_start` to `on_train_end`."""
    loop = trainer.fit_loop

    def run_epochs() -> None:
        loop._combined_loader = None
        loop.run()

    def run() -> None:
        del loop.run
        drive(run_epochs)

    loop.run = run


def restart_timer(timer: Any, elapsed: float) -> None:
    """A Timer that is started a second time would otherwise count backwards."""
    timer._offset, timer._start_time["train"], timer._end_time["train"] = elapsed, None, None


def steps_between_saves(model_checkpoint: Any) -> int:
    return int(model_checkpoint._every_n_train_steps)


def saves_by_time(model_checkpoint: Any) -> bool:
    return model_checkpoint._train_time_interval is not None


def validates_by_time(trainer: Any) -> bool:
    return trainer._val_check_time_interval is not None
