"""Which device a model runs on, and in what precision."""

from collections.abc import Mapping
from typing import Any

import torch

from rbmlab import private
from rbmlab.core.machines.base import Machine
from rbmlab.core.rbm import RBM
from rbmlab.core.semirestricted import SemiRestricted

# Below about this many multiplications in a product, rounding to bfloat16 costs what it saves.
BFLOAT16_FROM = 4_000_000

GPU_FROM = 50_000_000
"""Multiplications in a layer's pass over a batch, below which a GPU would wait for its launches."""

CPU = torch.device("cpu")


def accelerator_of(settings: Mapping[str, Any]) -> Any:
    # Lightning's own choice may be Apple's GPU, which lacks the float64 that metrics need.
    if (accelerator := settings.get("accelerator", "auto")) != "auto":
        return accelerator
    return "cuda" if torch.cuda.is_available() else "cpu"


def _weights(rbm: RBM) -> int:
    return rbm.weight.numel() + (rbm.couplings.numel() if isinstance(rbm, SemiRestricted) else 0)


def on_cpu_if_small(
    settings: Mapping[str, Any], machine: Machine, batch_size: int
) -> dict[str, Any]:
    """The settings, with the CPU for a small model if they leave the device open."""
    is_open = settings.get("accelerator", "auto") == "auto"
    is_any_one = is_one_process(settings) and settings.get("devices", 1) in (1, "1")
    if not (is_open and is_any_one) or accelerator_of(settings) == "cpu":
        return {**settings}
    weights = max((_weights(rbm) * rbm.positions for rbm in machine.layers), default=GPU_FROM)
    return {**settings, "accelerator": "cpu"} if weights * batch_size < GPU_FROM else {**settings}


def is_one_process(settings: Mapping[str, Any]) -> bool:
    """Whether a Trainer's settings ask for a single device, as they do by default."""
    devices, nodes = settings.get("devices", 1), settings.get("num_nodes", 1)
    is_one_device = devices in (1, "1") or (isinstance(devices, list) and len(devices) == 1)
    return is_one_device and nodes == 1 and settings.get("strategy", "auto") == "auto"


def one_device(settings: Mapping[str, Any]) -> torch.device | None:
    """The device of a Trainer's settings, unless they ask for more or for what may not be there."""
    kind = "cuda" if accelerator_of(settings) == "gpu" else accelerator_of(settings)
    is_single = all(value in (1, "auto") for key, value in settings.items() if key != "accelerator")
    return torch.device(kind) if is_single and kind in ("cpu", accelerator_of({})) else None


def has_native_bfloat16(accelerator: Any) -> bool:
    if accelerator in ("cuda", "gpu"):
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return accelerator == "cpu" and private.cpu_has_bfloat16()


def emulates_bfloat16(settings: Mapping[str, Any]) -> bool:
    is_asked_for = str(settings.get("precision")).startswith("bf16")
    return is_asked_for and not has_native_bfloat16(accelerator_of(settings))


def choose_precision(settings: Mapping[str, Any], machine: Machine, batch_size: int) -> str:
    """The precision given or, by default, bfloat16 where it is native and the products large."""
    if settings.get("precision") is not None:
        return str(settings["precision"])
    weights = max((rbm.weight.numel() for rbm in machine.layers if rbm.is_plain), default=0)
    is_large = weights * batch_size >= BFLOAT16_FROM
    return "bf16-mixed" if is_large and has_native_bfloat16(accelerator_of(settings)) else "32-true"


def products_dtype(precision: str) -> torch.dtype | None:
    return torch.bfloat16 if precision == "bf16-mixed" else None
