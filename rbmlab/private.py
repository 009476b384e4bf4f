"""Every use of a private part of another library. A new version may break any of them.

Each has a test. Lightning's are only read, and it is not imported here.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

add_to_each = torch._foreach_add_


def is_initialised(module: torch.nn.Module) -> bool:
    return "_parameters" in vars(module)


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def cpu_has_avx512() -> bool:
    return torch.cpu._is_avx512_supported()


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


def output_container(transformer: Any) -> str:
    """What scikit-learn's `set_output` asks of it: default, pandas or polars."""
    from sklearn.utils._set_output import _get_output_config

    return str(_get_output_config("transform", transformer)["dense"])


class OpenMP(NamedTuple):
    """OpenMP's functions, as GCC calls them."""

    run: Callable[[int, int, int, int], None]
    """(function, its argument, threads, flags)"""
    addresses: tuple[int, ...]
    """Of those that give a thread's number, give the number of threads, and wait for the others."""


@cache
def openmp() -> OpenMP | None:
    """The OpenMP runtime that torch is linked with, if it has these functions."""
    library = ctypes.CDLL(torch._C.__file__)
    names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier"
    if not all(hasattr(library, name) for name in names):
        return None
    run, *others = (getattr(library, name) for name in names)
    run.argtypes, run.restype = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2, None
    return OpenMP(
        run, tuple(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in others)
    )


def newsgroup_rules() -> Any:
    """The module with scikit-learn's `strip_newsgroup_header`, `_footer` and `_quoting`."""
    from sklearn.datasets import _twenty_newsgroups

    return _twenty_newsgroups


def sheet_xml(sheet: Any) -> bytes:
    """Of a sheet that openpyxl has opened as read-only, and whose merged cells it then ignores."""
    with sheet._get_source() as source:
        return bytes(source.read())


def kill_workers(pool: ProcessPoolExecutor) -> None:
    for process in list(pool._processes.values()):
        process.kill()


def starts_processes_anew(strategy: Any) -> bool:
    """Whether a DDP strategy runs the program again, and does not fork or spawn a function."""
    return bool(strategy._start_method == "popen")


def given_loader(trainer: Any, split: str) -> Any:
    """The loader or data module that a Trainer was given for a split, or else its module."""
    in_a_fit = split == "val" and trainer.state.fn == "fit"
    name = {"train": "fit", "val": "validate"}.get(split, split)
    loop = trainer.fit_loop.epoch_loop.val_loop if in_a_fit else getattr(trainer, f"{name}_loop")
    return loop._data_source.instance


def steps_between_saves(model_checkpoint: Any) -> int:
    return int(model_checkpoint._every_n_train_steps)


def saves_by_time(model_checkpoint: Any) -> bool:
    return model_checkpoint._train_time_interval is not None


def validates_by_time(trainer: Any) -> bool:
    return trainer._val_check_time_interval is not None
