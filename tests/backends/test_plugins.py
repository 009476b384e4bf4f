"""Plugins on the kernels: what these take over, and what they leave to torch."""

import copy
import math

import pytest
import torch
from rbmlab_penalties import GroupLasso, Normal
from rbmlab_units import Poisson, Spin
from torch.testing import assert_close

from rbmlab import Penalty, Units, bernoulli
from rbmlab.backends.cpu.plugins import Levels, SlopeTable, data_range, levels_of
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import choice, seeded
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent
from rbmlab.core.units import Bernoulli
from rbmlab.data.batches import IndexedBatches, Noise
from rbmlab.data.rows import Rows
from tests.backends.helpers import model, rows_for, update_on
from tests.backends.test_updates import assert_paths_agree

pytestmark = pytest.mark.usefixtures("no_grad")


class Tilted(Units):
    values = (-0.5, 2.0)

    def log_base(self, values):
        return -0.3 * values.sum(-1)

    def log_partition(self, field):
        return torch.logaddexp(-0.5 * (field - 0.3), 2 * (field - 0.3)).sum(-1)

    def sample(self, field, generator):
        return 2.5 * bernoulli(torch.sigmoid(2.5 * (field - 0.3)), generator) - 0.5


class Ternary(Units):
    """It does not declare its values."""

    def log_partition(self, field):
        return torch.stack([-field, 0 * field, field]).logsumexp(0).sum(-1)

    def sample(self, field, generator):
        return choice(torch.stack([-field, 0 * field, field], -1).softmax(-1), generator) - 1.0


class MeanField(Bernoulli):
    def sample(self, field, generator):
        return field.sigmoid()


class Cold(Bernoulli):
    def sample(self, field, generator):
        return super().sample(1.2 * field, generator)


class Uneven(Bernoulli):
    def log_partition(self, field):
        return super().log_partition(field + torch.arange(field.shape[-1]))


def test_only_units_that_are_what_their_values_say_get_a_kernel():
    assert levels_of(Spin(), 7) == ((-1, 1), (0, 0))
    assert levels_of(Ternary(), 7) == ((-1, 0, 1), (0, 0, 0))
    assert levels_of(Tilted(), 7) == ((-0.5, 2), pytest.approx((0, -0.75)))
    assert not any(levels_of(kind(), 7) for kind in (MeanField, Cold, Uneven, Poisson))
    assert data_range(Spin(), 7) == (-1, 1) and data_range(Poisson(), 7) is None


@pytest.mark.parametrize("units", [Spin, Tilted, Ternary, MeanField])
@pytest.mark.parametrize("sampler", [ContrastiveDivergence(2), Persistent(1, 7)])
@pytest.mark.parametrize("size", [5, 250])
def test_the_same_draws_give_the_same_step(units, sampler, size):
    rbm = model([(units, 131), (Poisson, 3)], (units, size), deviation=0.02)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), sampler, Normal(), 1e-4, lr=0.01)


def test_torch_draws_from_the_fields_of_the_same_rows():
    rbm = model([(MeanField, 21)], (MeanField, 19))
    rows, before = rows_for(rbm, 9), copy.deepcopy(rbm)
    update = update_on(rbm, ContrastiveDivergence(3))
    update([Batch(rows, 9, torch.zeros(9))], {})
    drawn = update.job.space.visible.states[update.job.rows :][:9, :21]
    assert_close(drawn, before.gibbs(rows["v0"], steps=3))


@pytest.mark.parametrize("units", [Spin, lambda: Poisson(4)])
def test_rows_pass_through_from_data(units):
    rbm, data = model([(units, 21)], 3), torch.rand(9, 21, generator=seeded())
    update, units = update_on(rbm, ContrastiveDivergence()), rbm.blocks["v0"].units
    rows, noise = Rows({"v0": data}, torch.zeros(9)), Noise(units={"v0": units})
    update(IndexedBatches(rows, torch.arange(9), [0, 9], None, noise), {})
    assert_close(update.job.space.visible.states[:9, :21], units.from_data(data))


def test_an_error_in_a_draw_is_raised_and_changes_no_weight():
    class Failing(MeanField):
        def sample(self, field, generator):
            if len(field) == 9:
                raise KeyboardInterrupt
            return field.sigmoid()

    rbm = model([21], (Failing, 5))
    before = rbm.weight.clone()
    with pytest.raises(KeyboardInterrupt):
        update_on(rbm, ContrastiveDivergence())([Batch(rows_for(rbm, 9), 9, torch.zeros(9))], {})
    assert torch.equal(rbm.weight, before)


def test_units_that_change_go_back_to_torch():
    class Annealed(Bernoulli):
        beta, draws_made = 1.0, 0

        def log_partition(self, field):
            return super().log_partition(self.beta * field)

        def sample(self, field, generator):
            self.draws_made += len(field) == 9
            return super().sample(self.beta * field, generator)

    rbm = model([(Annealed, 21)], 5)
    units, batches = rbm.blocks["v0"].units, [Batch(rows_for(rbm, 9), 9, torch.zeros(9))]
    update = update_on(rbm, ContrastiveDivergence())
    update(batches, {})
    for units.beta, draws in (1.0, 0), (0.5, 1):
        units.draws_made = 0
        update(batches, {})
        assert units.draws_made == draws


def costing(cost):
    return type("Costing", (Penalty,), {"mean_cost": lambda self, q: cost(self, q)})()


def counted(self, q):
    self.calls = getattr(self, "calls", 0) + 1
    return q.sum() * (self.calls > 100)


SEPARATE = {
    "normal": Normal(),
    "own targets": costing(lambda _, q: (q - torch.linspace(0, 1, len(q))).square().sum()),
    "singular": costing(lambda _, q: -(0.1 * q.log() + 0.9 * (1 - q).log()).mean()),
    "kinked": costing(lambda _, q: (q - 0.05).abs().sum()),
}
OTHERS = {
    "rows": GroupLasso(group_size=1),
    "coupled": costing(lambda _, q: q.var()),
    "total": costing(lambda _, q: q.sum().square()),
    "branching": costing(lambda _, q: q.sum() if q.max() > 0.5 else q.square().sum()),
    "narrow": costing(lambda _, q: torch.exp(-(((q - 0.5) / 1e-3) ** 2)).sum()),
    "counting": costing(counted),
}


@pytest.mark.parametrize("name", [*SEPARATE, *OTHERS])
def test_a_penalty_gets_a_table_only_if_that_describes_it(name):
    penalty = (SEPARATE | OTHERS)[name]
    assert SlopeTable(penalty, Levels((0, 1)), 19).holds() == (name in SEPARATE)
    rbm = model([21], 19)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), copy.deepcopy(penalty), 1e-4)


def test_a_table_is_given_up_when_its_penalty_changes():
    table = SlopeTable(penalty := Normal(), Levels((0, 1)), 5)
    penalty.strength = math.pi
    assert table.holds()
    penalty.target = 0.2
    assert not table.holds()
