"""A stage's optimiser and schedule, from plain settings."""

import copy
import inspect
import math
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer, lr_scheduler

from rbmlab import private
from rbmlab.config.merging import PlainConfig
from rbmlab.errors import (
    RbmlabError,
    require,
    require_choice,
    require_fraction,
    require_non_negative,
    require_positive,
)
from rbmlab.warnings import ignoring

Epochs = int | Literal["auto"]
Arguments = dict[str, bool | int | float | str | list[int] | list[float] | None]

SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    # Adam's first steps are all of full size, which would saturate the units behind a wide layer.
    "warm_cosine": lambda done: min(1, 0.05 + 5 * done) * SHAPES["cosine"](done),
}


UNFIT = {
    "LBFGS": "a closure",
    "SparseAdam": "sparse gradients",
    "Muon": "a model without biases",
    **dict.fromkeys(["LambdaLR", "MultiplicativeLR"], "a function"),
    **dict.fromkeys(["ChainedScheduler", "SequentialLR"], "other schedulers as objects"),
}
"""The classes of torch.optim that cannot be used, with what they would need."""


def _classes(module: ModuleType, base: type) -> dict[str, type]:
    found = inspect.getmembers(module, lambda c: isinstance(c, type) and issubclass(c, base))
    return {n: cls for n, cls in found if cls is not base and n[0] != "_" and n not in UNFIT}


OPTIMIZERS = _classes(torch.optim, Optimizer)
SCHEDULERS = _classes(lr_scheduler, lr_scheduler.LRScheduler)


class Optimisation:
    """What the frozen dataclasses of pretraining and fine-tuning share."""

    section: ClassVar[str]
    epochs: Epochs
    auto_epochs: int
    optimizer: str
    lr: float
    momentum: float | None
    weight_decay: float
    optimizer_args: Arguments | None
    schedule: str
    schedule_args: Arguments | None
    max_grad_norm: float | None

    def __post_init__(self) -> None:
        require(
            self.epochs == "auto" or (isinstance(self.epochs, int) and self.epochs >= 0),
            f"epochs must be auto or a whole number of 0 or more, not {self.epochs!r}.",
        )
        require_non_negative(weight_decay=self.weight_decay)
        require_positive(auto_epochs=self.auto_epochs, lr=self.lr, max_grad_norm=self.max_grad_norm)
        require_fraction(momentum=self.momentum)
        for name in (self._optimizer_name, self._schedule_name):
            require(name not in UNFIT, f"{name} cannot be used: it needs {UNFIT.get(name)}.")
        require_choice("optimizer", self._optimizer_name, OPTIMIZERS)
        require_choice("schedule", self._schedule_name, [*SHAPES, *SCHEDULERS])
        require(
            not (self.schedule_args and self.schedule in SHAPES),
            f"The schedule {self.schedule} takes no schedule_args.",
        )

    def _settle(self, **values: Any) -> None:
        """For `__post_init__`, which gives each field its one full form."""
        vars(self).update(values)

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # type: ignore[attr-defined]

    def plain(self) -> PlainConfig:
        """As a checkpoint holds it."""
        return copy.deepcopy(self.arguments)

    @property
    def _optimizer_name(self) -> str:
        return self.optimizer.removeprefix("torch.optim.")

    @property
    def _schedule_name(self) -> str:
        return self.schedule.removeprefix("torch.optim.lr_scheduler.")

    @property
    def is_adaptive(self) -> bool:
        """Whether its step is other than a sum of gradients."""
        return self._optimizer_name not in ("SGD", "ASGD")

    def epochs_for(self, batches: int) -> int:
        """With `auto`, small data gets many epochs, and large data more updates in fewer."""
        return math.ceil(self.auto_epochs / batches**0.5) if self.epochs == "auto" else self.epochs

    def build(
        self, parameters: Iterable[nn.Parameter], epochs: int = 1
    ) -> tuple[Optimizer, lr_scheduler.LRScheduler]:
        """The optimiser, whose weight decay spares biases, and its schedule over epochs."""
        try:
            optimizer = self._optimizer(list(parameters))
            if shape := SHAPES.get(self.schedule):
                return optimizer, lr_scheduler.LambdaLR(
                    optimizer, lambda e: shape(e / max(epochs, 1))
                )
            return optimizer, SCHEDULERS[self._schedule_name](optimizer, **self.schedule_args or {})
        except (TypeError, ValueError, RuntimeError) as error:
            raise RbmlabError(
                f"Cannot set up {self.optimizer} with the schedule {self.schedule}: {error}. "
                "Check momentum, weight_decay, optimizer_args and schedule_args."
            ) from error

    def step(self, optimizer: Optimizer, gradients: dict[nn.Parameter, Tensor]) -> None:
        """One update, under `no_grad`."""
        group, *others = optimizer.param_groups
        extras = others or self.optimizer_args or self.max_grad_norm
        if type(optimizer) is SGD and not (extras or group["momentum"]):
            # The bookkeeping of `optimizer.step` takes as long as a small model's gradient.
            private.add_to_each([*gradients], [*gradients.values()], alpha=-group["lr"])
            return
        for parameter, gradient in gradients.items():
            parameter.grad = gradient.contiguous()  # fused optimisers ignore strides
        if self.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(gradients, self.max_grad_norm)
        optimizer.step()

    def _optimizer(self, parameters: list[nn.Parameter]) -> Optimizer:
        bias_axes = min(p.ndim for p in parameters) or 1  # more than one in a stack of models
        cls = OPTIMIZERS[self._optimizer_name]
        takes = inspect.signature(cls).parameters
        arguments: dict[str, Any] = {"lr": self.lr}
        can_fuse = parameters[0].is_cpu or cls is not torch.optim.Adagrad  # as in torch 2.11
        if can_fuse and "fused" in takes and "foreach" not in (self.optimizer_args or {}):
            arguments["fused"] = True
        if self.momentum is not None and "betas" in takes:
            arguments["betas"] = (float(self.momentum), takes["betas"].default[1])
        elif self.momentum is not None:
            arguments["momentum"] = self.momentum
        if self.weight_decay or "weight_decay" in takes:
            arguments["weight_decay"] = self.weight_decay
        groups: list[dict[str, Any]] = [{"params": [p for p in parameters if p.ndim > bias_axes]}]
        others = [p for p in parameters if p.ndim <= bias_axes]
        if self.weight_decay:
            groups.append({"params": others, "weight_decay": 0.0})
        else:
            groups[0]["params"] += others
        optimizer: Optimizer = cls(groups, **arguments | (self.optimizer_args or {}))
        return optimizer


def step_schedule(schedule: lr_scheduler.LRScheduler, loss: float | None) -> None:
    """End an epoch, whose monitored `loss` is None if it was not measured."""
    if not isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
        with ignoring([".*`lr_scheduler.step"]):  # torch may not have seen the updates
            schedule.step()
    elif loss is not None:
        schedule.step(loss)
