"""The checks of an objective."""

import torch
from torch import Tensor

from rbmlab.core.contracts import verify_objective
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.losses import Objective, losses_of
from rbmlab.core.random import bernoulli, seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import ContrastiveDivergence
from rbmlab.core.units import Bernoulli
from rbmlab.testing import tools
from rbmlab.testing.tools import expect, expect_close

ROWS, SIZE = 6, 5


@tools.as_assertions()
def check_objective(objective: Objective) -> None:
    """Check an objective on a tiny binary RBM: its gradient, its draws, its range and its rows."""
    objective, name = tools.rebuilt(objective, Objective), type(objective).__name__
    rbm = tools.small_rbm(Bernoulli(), SIZE, Bernoulli(), 3, deviation=0.7).double()
    rows = bernoulli(rbm.bias.new_full((ROWS, SIZE), 0.5), seeded(0))
    verify_objective(objective, rbm, {"rows": rows})
    for method in losses_of(objective):
        _check_loss(objective, method, rbm, rows)
    for deviation, count, case in [(200.0, ROWS, "weights of ±200"), (0.7, 0, "an empty share")]:
        rbm = tools.small_rbm(Bernoulli(), SIZE, Bernoulli(), 3, deviation)
        gradient = AutogradGradient(rbm, ContrastiveDivergence(), objective=objective)
        gradients, _ = gradient.gradients(Batch({"rows": rows[:count].float()}, ROWS), {}, seeded())
        expect(
            all(grad.isfinite().all() for grad in gradients.values()),
            f"The gradient of {name} is not finite for {case}.",
        )


def _check_loss(objective: Objective, method: str, rbm: RBM, rows: Tensor) -> None:
    name = f"{type(objective).__name__}.{method}"

    def losses(values: Tensor, generator: torch.Generator) -> Tensor:
        per_row: Tensor = getattr(objective, method)(rbm, rbm.phase({"rows": values}), generator)
        return per_row

    tools.expect_seeded(lambda generator: losses(rows, generator), name)
    expect(
        torch.autograd.gradcheck(
            lambda *_: losses(rows, seeded()), [*rbm.parameters()], raise_exception=False
        ),
        f"The gradient of {name} disagrees with finite differences. Is part of it detached? The "
        "loss of rows that the model draws belongs in chain_loss.",
    )
    others = torch.cat([rows[:1], 1 - rows[1:]])
    message = f"{name} mixes rows, which would differ on several devices"
    expect_close(losses(others, seeded())[0], losses(rows, seeded())[0], message, 1e-9)
