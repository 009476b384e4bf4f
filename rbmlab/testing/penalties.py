"""The checks of a penalty."""

import copy
from functools import partial

import torch
from torch import Tensor

from rbmlab.core.contracts import COSTS, verify_penalty
from rbmlab.core.penalties.base import Penalty, activity_grad, add_weight_grad, defines
from rbmlab.core.random import seeded
from rbmlab.core.units import Bernoulli
from rbmlab.testing import tools
from rbmlab.testing.tools import expect, expect_close

ROWS = 5


@tools.as_assertions()
def check_penalty(penalty: Penalty, size: int = 12) -> None:
    """Check a penalty on `size` hidden units: its gradients, its range and its state.

    Its gradients are held against autograd and finite differences.
    """
    fresh = partial(tools.rebuilt_for, penalty, Penalty, size)
    verify_penalty(fresh(), size, Bernoulli())
    generator = seeded(0)
    activities = torch.rand(4, ROWS, size, generator=generator) * 0.9 + 0.05
    weight = torch.randn(7, size, generator=generator)
    for _, term in fresh().double().terms():
        _check_gradients(term, activities[0].double(), weight.double())
    for activity in (0.0, 1.0):
        for scale in (0.0, 200.0):
            trial, rows = fresh(), torch.full((ROWS, size), activity)
            grads = _grads(trial, rows, scale * weight)
            value = penalty_value(trial, rows, [scale * weight])
            expect(
                all(result.isfinite().all() for result in (*grads, value)),
                f"{type(penalty).__name__} or its gradient is not finite when every activity is "
                f"{activity:g} and the weights are about {scale:g}. Clamp inside "
                "logs, roots and divisions.",
            )
    _check_state(fresh(), fresh(), activities, weight)


def penalty_value(penalty: Penalty, activity: Tensor, weights: list[Tensor]) -> Tensor:
    """The penalty on one whole batch, with `weights` as they are. Training needs only gradients."""
    value = activity.new_zeros(())
    for strength, term in penalty.terms():
        if defines(term, "mean_cost"):
            value = value + strength * term.mean_cost(activity.mean(-2))
        if defines(term, "row_cost"):
            value = value + strength * term.row_cost(activity).mean(-1)
        if defines(term, "weight_cost"):
            value = value + strength * sum(map(term.weight_cost, weights))
    return value


def _grads(penalty: Penalty, activity: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """What one update takes from the penalty."""
    grad = activity_grad(penalty, activity, activity.mean(0))
    weight_grad = torch.zeros_like(weight)
    add_weight_grad(penalty, weight, weight_grad)
    return torch.zeros(()) if grad is None else grad, weight_grad


def _check_gradients(term: Penalty, activity: Tensor, weight: Tensor) -> None:
    name, mean = type(term).__name__, activity.mean(0)
    before = copy.deepcopy(term.state_dict())
    term.observe(mean)
    # A cost that is read at a running state is meant to differ from its finite differences.
    stateless = all(torch.equal(before[key], value) for key, value in term.state_dict().items())
    if defines(term, "mean_cost"):
        message = f"{name}.mean_slope disagrees with autograd"
        expect_close(term.mean_slope(mean), Penalty.mean_slope(term, mean), message, 1e-6)
    for cost, point in zip(COSTS, (mean, activity, weight), strict=True):
        if defines(term, cost) and stateless:
            point = point.clone().requires_grad_()
            expect(
                torch.autograd.gradcheck(getattr(term, cost), point, raise_exception=False),
                f"The gradient of {name}.{cost} disagrees with finite differences. "
                "Is part of it detached?",
            )
    if defines(term, "row_cost"):
        message = (
            f"{name}.row_cost mixes rows, which would differ on several devices; use mean_cost"
        )
        expect_close(term.row_cost(activity[:2]), term.row_cost(activity)[:2], message, 1e-9)


def _check_state(penalty: Penalty, fresh: Penalty, activities: Tensor, weight: Tensor) -> None:
    for activity in activities[:-1]:
        _grads(penalty, activity, weight)
    fresh.load_state_dict(tools.through_a_file(penalty.state_dict(), penalty))
    message = f"{type(penalty).__name__} differs after a checkpoint; keep its state in buffers"
    resumed, unbroken = (_grads(twin, activities[-1], weight) for twin in (fresh, penalty))
    for actual, expected in zip(resumed, unbroken, strict=True):
        expect_close(actual, expected, message, 1e-7)
