"""The checks of a penalty."""

import copy

import torch
from torch import Tensor

from rbmlab.core.contracts import COSTS, set_up, verify_penalty
from rbmlab.core.penalties.base import (
    Penalty,
    activity_slope,
    add_weight_slope,
    defines,
    penalty_value,
)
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
    verify_penalty(_set_up(penalty, size), size, Bernoulli())
    generator = seeded(0)
    activities = torch.rand(4, ROWS, size, generator=generator) * 0.9 + 0.05
    weight = torch.randn(7, size, generator=generator)
    for _, term in _set_up(penalty, size).double().terms():
        _check_gradients(term, activities[0].double(), weight.double())
    for activity in (0.0, 1.0):
        for scale in (0.0, 200.0):
            own, rows = _set_up(penalty, size), torch.full((ROWS, size), activity)
            results = [
                *_slopes(own, rows, scale * weight),
                penalty_value(own, rows, [scale * weight]),
            ]
            expect(
                all(result.isfinite().all() for result in results),
                f"{type(penalty).__name__} or its gradient is not finite when every activity is "
                f"{activity:g} and the weights are about {scale:g}. Clamp inside "
                "logs, roots and divisions.",
            )
    _check_state(_set_up(penalty, size), _set_up(penalty, size), activities, weight)


def _set_up(penalty: Penalty, size: int) -> Penalty:
    own = tools.rebuilt(penalty, Penalty)
    set_up(own, size)
    return own


def _slopes(penalty: Penalty, activity: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """What one update takes from the penalty."""
    on_activity = activity_slope(penalty, activity, activity.mean(0))
    on_weight = torch.zeros_like(weight)
    add_weight_slope(penalty, weight, on_weight)
    return torch.zeros(()) if on_activity is None else on_activity, on_weight


def _check_gradients(term: Penalty, activity: Tensor, weight: Tensor) -> None:
    name, mean = type(term).__name__, activity.mean(0)
    before = copy.deepcopy(term.state_dict())
    term.observe(mean)
    # A cost that is read at a running state is meant to differ from its finite differences.
    stateless = all(torch.equal(before[key], value) for key, value in term.state_dict().items())
    if defines(term, "mean_cost"):
        wanted = Penalty.mean_slope(term, mean)
        expect_close(
            term.mean_slope(mean), wanted, f"{name}.mean_slope disagrees with autograd", 1e-6
        )
    for cost, point in zip(COSTS, (mean, activity, weight), strict=True):
        if defines(term, cost) and stateless:
            expect(
                torch.autograd.gradcheck(
                    getattr(term, cost), point.clone().requires_grad_(), raise_exception=False
                ),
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
        _slopes(penalty, activity, weight)
    fresh.load_state_dict(tools.through_a_file(penalty.state_dict(), penalty))
    message = f"{type(penalty).__name__} differs after a checkpoint; keep its state in buffers"
    found, wanted = (_slopes(own, activities[-1], weight) for own in (fresh, penalty))
    for own, right in zip(found, wanted, strict=True):
        expect_close(own, right, message, 1e-7)
