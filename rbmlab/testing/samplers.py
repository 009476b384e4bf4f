"""The checks of a sampler."""

import torch

from rbmlab.core.contracts import verify_sampler
from rbmlab.core.random import choice, seeded
from rbmlab.core.rbm import RBM, Chains, Phase
from rbmlab.core.samplers.base import Sampler
from rbmlab.core.units import Bernoulli
from rbmlab.testing import tools
from rbmlab.testing.tools import expect, expect_close, expect_mean

CHAINS = 10_000
UPDATES = 30


@tools.as_assertions()
@torch.no_grad()
def check_sampler(sampler: Sampler) -> None:
    """Check on a tiny binary RBM that a sampler reaches the model's distribution, and its state."""
    trial, name = tools.rebuilt(sampler, Sampler), type(sampler).__name__
    rbm = tools.small_rbm(Bernoulli(), 3, Bernoulli(), 2, deviation=1.0)
    states = torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)
    probabilities = (-rbm.free_energy({"rows": states})).softmax(0)
    data = rbm.phase({"rows": states[choice(torch.ones(CHAINS, len(states)), seeded(0))]})
    verify_sampler(tools.rebuilt(sampler, Sampler), rbm, data)

    def draw_once(generator: torch.Generator) -> torch.Tensor:
        fresh = tools.rebuilt(sampler, Sampler)
        return fresh.draw(rbm, data, fresh.start(rbm, data, generator), generator)[0].field

    tools.expect_seeded(draw_once, name)
    model, chains = _run(trial, rbm, data)
    message = f"{name} returns a field that is not its rows'"
    expect_close(model.field, rbm.hidden_field(model.visible), message)
    message = f"{name} returns an activity that is not its field's"
    expect_close(model.activity, model.field.sigmoid(), message)
    is_state = (model.visible["rows"][:, None] == states).all(-1).float()
    message = f"After {UPDATES} updates, the frequencies of {name}'s rows are not the model's"
    expect_mean(is_state, probabilities, message)

    stored = tools.through_a_file(chains, sampler)
    resumed = tools.rebuilt(sampler, Sampler).draw(rbm, data, stored, seeded(2))[0]
    expect(
        torch.equal(resumed.field, trial.draw(rbm, data, chains, seeded(2))[0].field),
        f"{name} differs after a checkpoint. Keep its state in the chains, not in attributes.",
    )
    extreme = tools.small_rbm(Bernoulli(), 3, Bernoulli(), 2, deviation=200.0)
    model, chains = _run(trial, extreme, extreme.phase(data.visible), updates=2)
    expect(
        all(values.isfinite().all() for values in (model.field, model.activity, *chains.values())),
        f"{name} is not finite for weights of ±200.",
    )


def _run(sampler: Sampler, rbm: RBM, data: Phase, updates: int = UPDATES) -> tuple[Phase, Chains]:
    """Each update's rows are the next one's batch, so that a sampler without chains moves."""
    generator = seeded(1)
    chains = sampler.start(rbm, data, generator)
    for _ in range(updates):
        data, chains = sampler.draw(rbm, data, chains, generator)
    return data, chains
