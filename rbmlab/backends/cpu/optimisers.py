"""An optimiser's settings, passed to the kernels. Its state stays where torch keeps it."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.table import Table
from rbmlab.errors import require

_VARIANTS = ("nesterov", "dampening", "amsgrad", "maximize")


def has_kernel(optimizer: Optimizer, parameters: Iterable[nn.Parameter]) -> bool:
    """Whether it is a plain SGD or Adam, of these parameters and no others."""
    groups = optimizer.param_groups
    return (
        type(optimizer) in (SGD, Adam, AdamW)
        and not any(group.get(name) for group in groups for name in _VARIANTS)
        and {parameter for group in groups for parameter in group["params"]} == {*parameters}
    )


def describe(
    optimizer: Optimizer,
    parameters: Mapping[nn.Parameter, Table],
    factors: Tensor | None,
    updates: int,
) -> None:
    """Give the kernels the settings as they now are, and count the updates that are to follow."""
    for group in optimizer.param_groups:
        rate, decay = float(group["lr"]), group["weight_decay"]
        if factors is not None:
            rate = rate * factors.numpy()[:, 0]
        decay, shrink = (0, 1 - rate * decay) if group.get("decoupled_weight_decay") else (decay, 1)
        for parameter in group["params"]:
            table = parameters[parameter].set(rate=rate, decay=decay, shrink=shrink)
            if type(optimizer) is SGD:
                table.set(rule=records.SGD, momentum=group["momentum"])
                if group["momentum"]:
                    state = optimizer.state[parameter]
                    table.set(first_moment=_moment(state, "momentum_buffer", parameter))
                continue
            state = optimizer.state[parameter]
            steps = int(state.get("step", 0))
            state["step"] = torch.full((), steps + updates, dtype=torch.float32)
            table.set(
                rule=records.ADAM,
                momentum=group["betas"][0],
                second_momentum=group["betas"][1],
                epsilon=group["eps"],
                steps=steps,
                first_moment=_moment(state, "exp_avg", parameter),
                second_moment=_moment(state, "exp_avg_sq", parameter),
            )


def _moment(state: dict[str, Any], name: str, parameter: Tensor) -> Tensor:
    if state.get(name) is None:
        state[name] = torch.zeros_like(parameter)
    moment: Tensor = state[name]
    require(moment.shape == parameter.shape, f"The optimiser's {name} does not fit the model.")
    return moment
