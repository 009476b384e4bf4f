"""Trajectory tempering, its log Z, and the states that samples start from, against enumeration."""

import pytest
import torch

import rbmlab
from rbmlab import RbmlabError
from rbmlab.core.likelihood.partition import (
    exact_log_partition,
    ladder_log_partition,
    log_partition,
)
from rbmlab.core.machines.dbn import DBN
from rbmlab.core.mcmc.chain_init import MEAN, chain_init_of, moment_matching
from rbmlab.core.mcmc.sampling import complete
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import Persistent, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.units import Bernoulli, Gaussian
from rbmlab.testing import check_sampler
from tests.helpers import all_states, random_rbm, some_rows, two_modes

pytestmark = pytest.mark.usefixtures("no_grad")

STATES = all_states(8)


def on_share(rows):
    return (rows.sum(1) > 4).double().mean().item()


def exact_share(rbm):
    return (-rbm.free_energy(STATES)).softmax(0)[STATES.sum(1) > 4].sum().item()


def followed(sampler, rbm, rows, growing=100, updates=200):
    """The last rows and chains of a sampler that follows the model as it grows from nothing."""
    final, generator = [own.clone() for own in rbm.parameters()], seeded()
    chains = None
    for update in range(updates):
        for own, values in zip(rbm.parameters(), final, strict=True):
            own.copy_(values * min(1, (update + 1) / growing))
        chains = chains or sampler.start(rbm, rbm.phase(rows), generator)
        model, chains = sampler.draw(rbm, rbm.phase(rows), chains, generator)
    return model.visible, chains


def test_it_passes_the_checks_of_a_sampler():
    check_sampler(rbmlab.create("samplers", "trajectory"))


@pytest.mark.parametrize("growing", [100, 1], ids=["trained", "ready-made"])
def test_far_modes_get_their_shares_and_the_ladder_gives_log_z(growing):
    rbm, off = two_modes(), torch.zeros(600, 8)
    rows, rbm.chains = followed(Trajectory(), rbm, off, growing)
    assert 0.6 < exact_share(rbm) == pytest.approx(on_share(rows["inputs"]), abs=0.06)
    assert on_share(followed(Persistent(), rbm, off, 1)[0]["inputs"]) < 0.05
    assert 2 < Trajectory().statistics(rbm.chains)["rungs"] < 10
    estimate, exact = ladder_log_partition(rbm, 60, seeded()), exact_log_partition(rbm)
    assert (estimate.log_z - exact).abs() < 3 * estimate.error < 0.1


def test_the_rungs_keep_their_own_variances():
    rbm = random_rbm(Gaussian(learn_variance=True), size=3, hidden_size=5, deviation=1.5)
    before = {name: own.clone() for name, own in rbm.named_parameters()}
    _, rbm.chains = followed(Trajectory(), rbm, some_rows(rbm, 300))
    torch.testing.assert_close(dict(rbm.named_parameters()), before)
    assert rbm.chains["ladder/visible.v.units.log_excess"].std(0).min() > 0
    estimate = ladder_log_partition(rbm, 90, seeded())
    assert (estimate.log_z - exact_log_partition(rbm)).abs() < 3 * estimate.error < 0.3


def test_a_model_too_large_to_enumerate_takes_log_z_from_its_ladder():
    rbm = two_modes(24, 22, coupling=1.5, tilt=0.03)
    _, rbm.chains = followed(Trajectory(), rbm, torch.zeros(100, 24))
    on = torch.arange(25).double()  # the free energy depends on the number of units that are on
    ways = -(on + 1).lgamma() - (25 - on).lgamma() + on[-1].add(1).lgamma()
    exact = (ways - rbm.free_energy(torch.arange(24) < on[:, None])).logsumexp(0).item()
    assert rbm.log_partition(steps=1000) == pytest.approx(exact, abs=0.15)
    assert log_partition(rbm, 2, 2, seeded()).method == "ladder"


def test_the_ladder_stays_within_its_rungs():
    _, chains = followed(Trajectory(swap_rate=0.9, rungs=4), two_modes(), torch.zeros(50, 8))
    assert len(chains["hidden"]) == len(chains["ladder/bias"]) + 1 == 4


def test_units_whose_parameters_do_not_broadcast_are_refused():
    class Mixing(Bernoulli):
        def setup(self, size):
            self.shift = torch.nn.Parameter(torch.zeros(size))

        def log_base(self, values):
            return values @ self.shift

    rbm = random_rbm(Mixing())
    with pytest.raises(RbmlabError, match="Use tempering"):
        Trajectory().start(rbm, rbm.phase(some_rows(rbm, 5)), seeded())
    assert rbm.bias.ndim == 1


@pytest.mark.parametrize("sampler", [Trajectory(), Tempering()], ids=["trajectory", "tempering"])
def test_samples_and_fills_go_on_from_the_ladder(sampler):
    rbm = two_modes(coupling=6.0)
    rbm.chains = sampler.joined([followed(sampler, rbm, torch.zeros(300, 8))[1]])
    rows = DBN().holding([rbm]).sample(3000, 100, seeded())[0]["inputs"]
    assert on_share(rows) == pytest.approx(exact_share(rbm), abs=0.05)
    given = torch.tensor([[0.0] + [torch.nan] * 7]).double()
    rows = DBN().holding([rbm]).sample(100, 10, seeded(), given={"inputs": given})[0]["inputs"]
    assert on_share(rows) == 0


def test_a_fill_weighs_the_modes_by_what_is_known():
    rbm = two_modes(coupling=6.0, tilt=0.0)
    rbm.blocks["inputs"].weight[0], rbm.blocks["inputs"].bias[0] = 0.5, -1.0
    rbm.bias.copy_(-rbm.weight.sum(0) / 2)
    wanted = (-rbm.free_energy(known := STATES[STATES[:, 0] == 1])).softmax(0) @ known
    rbm.chains = {"hidden": torch.arange(2).double()[:, None].expand(2, 4)}
    given, init = torch.tensor([[1.0] + [torch.nan] * 7]).double(), chain_init_of(rbm, 1, seeded())
    found = complete(rbm, {"inputs": given}, 10, seeded(), chains=100, init=init)["inputs"]
    assert wanted[1] > 0.7 and found[0] == pytest.approx(wanted, abs=0.02)


def test_chains_in_the_wrong_proportions_are_tilted_to_the_training_mean():
    rbm = two_modes(coupling=8.0)
    hidden = (torch.arange(500) < 400).double()[:, None].expand(-1, 4)
    rbm.chains = {"hidden": hidden, f"{MEAN}inputs": torch.full((8,), 0.3)}
    assert on_share(DBN().holding([rbm]).sample(2000, 5, seeded())[0]["inputs"]) == pytest.approx(
        0.3, abs=0.01
    )


def test_a_long_walk_does_not_drift_from_the_training_mean():
    rbm = two_modes(coupling=1.7)
    hidden = (torch.arange(500) < 150).double()[:, None].expand(-1, 4)
    rbm.chains = {"hidden": hidden}
    drifted = on_share(DBN().holding([rbm]).sample(1000, 2000, seeded())[0]["inputs"])
    rbm.chains[f"{MEAN}inputs"] = torch.full((8,), 0.3)
    found = on_share(DBN().holding([rbm]).sample(1000, 2000, seeded())[0]["inputs"])
    assert drifted > 0.55 and found == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("rows", [torch.zeros(5, 3), torch.ones(1, 3), torch.ones(40, 30)])
def test_a_mean_that_no_tilt_can_reach_leaves_the_weights_equal(rows):
    weights = moment_matching(rows, seeded()).softmax(0)
    assert weights == pytest.approx(torch.full((len(rows),), 1 / len(rows)))
