"""The interface of a penalty."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from rbmlab.core.component import Component
from rbmlab.errors import require_non_negative


class Penalty(Component, nn.Module):
    """A term added to the loss: `strength` times the sum of the costs that a subclass defines.

    Define any of `mean_cost`, `row_cost` and `weight_cost`; autograd supplies their slopes.
    State belongs in buffers, which checkpoints store.

    Args:
        strength: The weight of the penalty against the mean negative log-likelihood.
    """

    registry_group = "penalties"

    needs_probabilities: ClassVar[bool] = False
    """Whether to refuse hidden units whose activity can leave 0..1."""

    gauged: ClassVar[bool] = False
    """Whether `weight_cost` gets the weights of each one-hot group less their mean."""

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        require_non_negative(strength=strength)
        self.strength = strength

    def setup(self, size: int) -> None:
        """Create any buffers for a layer of `size` hidden units."""

    def scale_to_data(self, rows: float, columns: int) -> None:
        """Learn the data's size before training: its rows, by weight, and the values in each."""

    def observe(self, mean_activity: Tensor) -> None:
        """Update any state. Called once an update, before the costs, alike on every process."""

    def mean_cost(self, mean_activity: Tensor) -> Tensor:
        """The cost of the units' activity, averaged over all devices' rows: [hidden] -> []."""
        raise NotImplementedError

    def row_cost(self, activity: Tensor) -> Tensor:
        """The cost of each row's activity, to be averaged: [rows, hidden] -> [rows]."""
        raise NotImplementedError

    def weight_cost(self, weight: Tensor) -> Tensor:
        """The cost of each data block's weights in turn: [visible, hidden] -> []."""
        raise NotImplementedError

    def mean_slope(self, mean_activity: Tensor) -> Tensor:
        """The gradient of `mean_cost`. Override it for speed alone."""
        return _gradient(self.mean_cost, mean_activity)

    def add_weight_slope(self, weight: Tensor, grad: Tensor, factor: float) -> None:
        """Add a multiple of the gradient of `weight_cost`. Override it for speed alone."""
        grad.add_(_gradient(self.weight_cost, weight), alpha=factor)

    def terms(self) -> list[tuple[float, "Penalty"]]:
        """The simple penalties that this one adds up, each with its strength."""
        return [(self.strength, self)]


def defines(penalty: Penalty, cost: str) -> bool:
    """Whether the penalty has the method named `cost`."""
    return getattr(type(penalty), cost) is not getattr(Penalty, cost)


def activity_grad(
    penalty: Penalty | None, activity: Tensor, mean_activity: Tensor
) -> Tensor | None:
    """N times the gradient with respect to `activity`, for a whole batch of N rows."""
    grads = []
    for strength, term in [] if penalty is None else penalty.terms():
        term.observe(mean_activity)
        if defines(term, "mean_cost"):
            grads.append(strength * term.mean_slope(mean_activity).unsqueeze(-2))
        if defines(term, "row_cost"):
            grads.append(strength * _gradient(term.row_cost, activity))
    return sum(grads[1:], grads[0]) if grads else None


def add_weight_grad(
    penalty: Penalty,
    weight: Tensor,
    grad: Tensor,
    gauge: Callable[[Tensor], Tensor] = Tensor.detach,
) -> None:
    """Add the gradient with respect to `weight` to `grad`, in place.

    `gauge` is the units' `in_gauge`. As a projection, it is its own chain rule.
    """
    for strength, term in penalty.terms():
        add_term_grad(term, weight, grad, gauge, strength)


def add_term_grad(
    term: Penalty, weight: Tensor, grad: Tensor, gauge: Callable[[Tensor], Tensor], factor: float
) -> None:
    if defines(term, "weight_cost") and term.gauged:
        grad.add_(gauge(_gradient(term.weight_cost, gauge(weight))), alpha=factor)
    elif defines(term, "weight_cost"):
        term.add_weight_slope(weight.detach(), grad, factor)


@torch.enable_grad()
def _gradient(cost: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    point = point.detach().requires_grad_()
    return torch.autograd.grad(cost(point).sum(), point)[0]
