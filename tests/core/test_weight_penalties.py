"""The penalties on the weights, their gauge, and the centred step under Adam."""

import copy

import pytest
import torch
from torch.testing import assert_close

from rbmlab import Sampler
from rbmlab.backends.eager import Update
from rbmlab.core.objectives.centring import base_rates
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import L1, L1Squared
from rbmlab.core.samplers.base import Persistent
from rbmlab.core.units import DoubleReLU
from tests.backends.helpers import model, rows_for, update_on


class Still(Sampler):
    """The data as its own negative phase, which leaves the penalty's gradient alone."""

    def draw(self, rbm, data, chains, generator):
        return data, chains


def test_worked_values():
    weight = torch.tensor([[1.0, -2.0], [-3.0, 0.0]])
    assert L1().weight_cost(weight) == 6
    assert L1Squared().weight_cost(weight) == (4**2 + 2**2) / (2 * 2)


@pytest.mark.parametrize("penalty", [L1(0.3), L1Squared(0.3)], ids=str)
def test_the_gradient_is_that_of_the_cost_in_the_zero_sum_gauge(penalty):
    rbm = model([[3, 4, 1], 2], 5)
    update = update_on(rbm, Still(), penalty, Update)
    found, _ = update.objective.gradients(Batch(rows_for(rbm, 4), 4), {}, update.generator)
    sites, plain = (block.weight for block in rbm.blocks.values())
    gauged = torch.cat([own - own.mean(0) for own in sites.split([3, 4, 1])])
    cost = 0.3 * (penalty.weight_cost(gauged) + penalty.weight_cost(plain))
    assert_close((found[sites], found[plain]), torch.autograd.grad(cost, [sites, plain]))


def test_the_automatic_strength_follows_the_size_of_the_data():
    automatic, fixed = L1Squared("auto"), L1Squared(0.3)
    for own in (automatic, fixed):
        own.scale_to_data(2500, 100)
    assert (automatic.strength, fixed.strength) == pytest.approx((0.2, 0.3))


@torch.no_grad()
def test_adam_moves_the_fields_at_the_centre_no_further_than_its_rate():
    """With offsets in the gradient they move by the rate times the units that are on."""
    rbm = model([[4] * 30], (DoubleReLU, 20), deviation=0.05)
    update = update_on(rbm, Persistent(), None, Update, optimizer="Adam", lr=0.01, centred=True)
    batch, before = Batch(rows_for(rbm, 50), 50), copy.deepcopy(rbm)
    update([batch], update.objective.start(batch, update.generator))
    rates, centre = base_rates(rbm.blocks["v0"])[None], update.objective.centring.centre[None]
    for field in (
        lambda own: own.hidden_field({"v0": rates}),
        lambda own: own.blocks["v0"].field(centre),
    ):
        assert (field(rbm) - field(before)).abs().max() == pytest.approx(0.01, rel=0.01)
