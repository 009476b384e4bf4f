"""An optimiser's settings, told to the kernels. Its state stays where torch keeps it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.tables import Table
from rbmlab.errors import require

_VARIANTS = ("nesterov", "dampening", "amsgrad", "maximize")


def has_kernel(optimizer: Optimizer, parameters: Mapping[nn.Parameter, Table]) -> bool:
    """Whether it is a plain SGD or Adam, of these parameters and no others."""
    groups = optimizer.param_groups
    return (
        type(optimizer) in (SGD, Adam, AdamW)
        and not any(group.get(name) for group in groups for name in _VARIANTS)
        and {own for group in groups for own in group["params"]} == {*parameters}
    )


def describe(
    optimizer: Optimizer,
    parameters: Mapping[nn.Parameter, Table],
    factors: Tensor | None,
    updates: int,
) -> None:
    """Tell the kernels the settings as they now are, and count the updates that are to follow."""
    for group in optimizer.param_groups:
        rate, decay = float(group["lr"]), group["weight_decay"]
        rate = rate if factors is None else rate * factors.numpy()[:, 0]
        decoupled = bool(group.get("decoupled_weight_decay"))
        shared = {
            "rate": rate,
            "decay": decay * (not decoupled),
            "shrink": 1 - rate * decay * decoupled,
        }
        for parameter in group["params"]:
            rule = _sgd if type(optimizer) is SGD else _adam
            parameters[parameter].set(**shared, **rule(optimizer, group, parameter, updates))


def _sgd(
    optimizer: Optimizer, group: dict[str, Any], parameter: Tensor, updates: int
) -> dict[str, Any]:
    if not group["momentum"]:
        return {"rule": records.SGD, "momentum": 0}
    first = _moment(optimizer.state[parameter], "momentum_buffer", parameter)
    return {"rule": records.SGD, "momentum": group["momentum"], "first": first}


def _adam(
    optimizer: Optimizer, group: dict[str, Any], parameter: Tensor, updates: int
) -> dict[str, Any]:
    state = optimizer.state[parameter]
    steps = int(state.get("step", 0))
    state["step"] = torch.tensor(steps + updates, dtype=torch.float32)
    return {
        "rule": records.ADAM,
        "momentum": group["betas"][0],
        "second_momentum": group["betas"][1],
        "epsilon": group["eps"],
        "steps": steps,
        "first": _moment(state, "exp_avg", parameter),
        "second": _moment(state, "exp_avg_sq", parameter),
    }


def _moment(state: dict[str, Any], name: str, parameter: Tensor) -> Tensor:
    if state.get(name) is None:
        state[name] = torch.zeros_like(parameter)
    moment: Tensor = state[name]
    require(moment.shape == parameter.shape, f"The optimiser's {name} does not fit the model.")
    return moment
