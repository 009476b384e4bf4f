"""Which device a model runs on, and in what precision."""

from collections.abc import Mapping
from typing import Any

import torch

from rbmlab import private
from rbmlab.core.machines.base import Machine

# Below about this many multiplications in a product, rounding to bfloat16 costs what it saves.
BFLOAT16_FROM = 4_000_000


def accelerator_of(settings: Mapping[str, Any]) -> Any:
    # Lightning's own choice may be Apple's GPU, which lacks the float64 that metrics need.
    given = settings.get("accelerator", "auto")
    return given if given != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


def is_one_process(settings: Mapping[str, Any]) -> bool:
    """Whether a Trainer's settings ask for a single device, as they do by default."""
    devices = settings.get("devices", 1)
    is_single = devices in (1, "1") or (isinstance(devices, list) and len(devices) == 1)
    return (
        is_single
        and settings.get("num_nodes", 1) == 1
        and settings.get("strategy", "auto") == "auto"
    )


def one_device(settings: Mapping[str, Any]) -> torch.device | None:
    """The device of a Trainer's settings, unless they ask for more or for what may not be there."""
    kind = {"gpu": "cuda"}.get(accelerator_of(settings), accelerator_of(settings))
    alone = all(own in (1, "auto") for key, own in settings.items() if key != "accelerator")
    return torch.device(kind) if alone and kind in ("cpu", accelerator_of({})) else None


def has_native_bfloat16(accelerator: Any) -> bool:
    if accelerator in ("cuda", "gpu"):
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return accelerator == "cpu" and private.cpu_has_bfloat16()


def emulates_bfloat16(settings: Mapping[str, Any]) -> bool:
    asked = str(settings.get("precision")).startswith("bf16")
    return asked and not has_native_bfloat16(accelerator_of(settings))


def choose_precision(settings: Mapping[str, Any], machine: Machine, batch_size: int) -> str:
    """The precision given or, by default, bfloat16 where it is native and the products large."""
    if settings.get("precision") is not None:
        return str(settings["precision"])
    weights = max([0, *(rbm.weight.numel() * rbm.is_plain for rbm in machine.layers)])
    gains = weights * batch_size >= BFLOAT16_FROM and has_native_bfloat16(accelerator_of(settings))
    return "bf16-mixed" if gains else "32-true"


def products_dtype(precision: str) -> torch.dtype | None:
    return torch.bfloat16 if precision == "bf16-mixed" else None
