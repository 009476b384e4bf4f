"""Partition functions and bounds against enumeration."""

import math

import pytest
import torch
from pytest import approx
from rbmlab_units import Poisson, Spin

from rbmlab import Label
from rbmlab.core.likelihood.partition import (
    annealed_log_partition,
    exact_log_partition,
    reverse_log_partition,
    visible_states,
)
from rbmlab.core.likelihood.scores import log_score, pseudo_likelihood, with_rest_drawn
from rbmlab.core.machines.dbn import BELOW, DBN
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from tests.helpers import all_states, random_rbm, some_rows

MODELS = {
    "bernoulli": lambda: random_rbm(size=7, hidden_size=5, deviation=2.0),
    "gaussian": lambda: random_rbm(Gaussian(learn_variance=True)),
    "gaussian hidden": lambda: random_rbm(hidden=Gaussian()),
    "categorical": lambda: random_rbm(Categorical([1, 3]), hidden=Categorical()),
    "counts": lambda: random_rbm(Counts(), offset=-1.0),
    "spin": lambda: random_rbm(Spin()),
    "poisson": lambda: random_rbm(Poisson(), deviation=0.4),
    "label": lambda: random_rbm(label=Label("binary", weight=2)),
}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def lengths_of(rbm):
    return torch.tensor([4.0]).double() if rbm.has_draws else None


@pytest.mark.parametrize("name", MODELS)
def test_exact_probabilities_add_up_to_one(name):
    rbm = MODELS[name]()
    rows = {
        "bernoulli": lambda: all_states(7),
        "gaussian": lambda: (
            all_states(4, range(-12, 13)) + rbm.mean_visible(rbm.bias[None] * 0 + 0.5)["v"]
        ),
        "categorical": lambda: torch.cat([torch.ones(3, 1), torch.eye(3)], 1).double(),
        "counts": lambda: torch.eye(4).double()[all_states(4, range(4)).long()].sum(1),
        "spin": lambda: all_states(4, (-1, 1)),
        "poisson": lambda: all_states(4, range(16)),
    }.get(name, lambda: all_states(4))()
    total = (log_score(rbm, {"v": rows}) - exact_log_partition(rbm, lengths_of(rbm))).exp().sum()
    assert total.item() == approx(1, abs=1e-9 if name not in ("gaussian", "poisson") else 0.01)


@pytest.mark.parametrize("name", MODELS)
def test_the_interval_of_ais_covers_the_exact_value(name):
    rbm = MODELS[name]()
    exact, scores = exact_log_partition(rbm, lengths_of(rbm)), []
    for seed in range(20):
        estimate = annealed_log_partition(rbm, 100, 40, seeded(seed), lengths_of(rbm))
        scores.append(((estimate.log_z - exact) / estimate.error).item())
        assert 1 <= estimate.effective_chains.item() <= 100
    assert sum(abs(score) < 3 for score in scores) >= 19
    assert 0.5 < torch.tensor(scores).std() < 1.7  # nor is it needlessly wide


@pytest.mark.parametrize("name", MODELS)
def test_reverse_ais_errs_high_and_converges(name):
    rbm, generator = MODELS[name](), seeded()
    start = {"v": torch.ones(500, 4).double()} if rbm.has_draws else some_rows(rbm, 500)
    rows = rbm.gibbs(rbm.phase(with_rest_drawn(rbm, start, generator)), generator, 300).visible
    exact = exact_log_partition(rbm, lengths_of(rbm)).item()
    rough, fine = (reverse_log_partition(rbm, rows, n, generator).mean().item() for n in (2, 500))
    assert rough > exact + 0.05
    assert fine == approx(exact, abs=0.08)


def test_ais_gives_each_length_its_own_value():
    rbm, lengths = random_rbm(Counts()), torch.tensor([0.0, 1, 8, 40]).double()
    estimate = annealed_log_partition(rbm, 100, 300, seeded(), lengths)
    assert estimate.log_z.tolist() == approx(exact_log_partition(rbm, lengths).tolist(), abs=0.15)


def test_large_layers_are_not_enumerated():
    assert exact_log_partition(random_rbm(size=30, hidden_size=30)) is None


def test_the_bound_of_a_dbn_is_its_definition_and_lies_below_the_truth():
    lower, top = random_rbm(), random_rbm(size=3, hidden_size=2, seed=5)
    top = RBM({BELOW: top.blocks["v"]}, Bernoulli(), 2).double()
    row, hidden, block = torch.tensor([[1.0, 0, 1, 1]]).double(), all_states(3), lower.blocks["v"]

    def log_bernoulli(field, values):
        return torch.distributions.Bernoulli(logits=field).log_prob(values).sum(-1)

    log_joint = log_bernoulli(hidden @ block.weight.T + block.bias, row)
    log_joint += (-top.free_energy({BELOW: hidden})).log_softmax(0)
    log_q = log_bernoulli(row @ block.weight + lower.bias, hidden)
    wanted = (log_q.exp() * (log_joint - log_q)).sum().item()
    above, terms = (
        DBN().holding([lower, top]).sample_upward({"v": row.expand(50_000, -1)}, seeded())
    )
    found = (terms + log_score(top, above) - exact_log_partition(top)).mean().item()
    assert found == approx(wanted, abs=0.02)
    assert found < log_joint.logsumexp(0).item()


def test_pseudo_likelihood_averages_to_the_sum_of_the_conditionals():
    rbm = random_rbm(Categorical([2, 3]), size=5)
    states = torch.cat(
        [torch.eye(2).repeat_interleave(3, 0), torch.eye(3).repeat(2, 1)], 1
    ).double()
    table = (-rbm.free_energy({"v": states})).softmax(0).view(2, 3)
    wanted = math.log(table[1, 2] / table[:, 2].sum() * table[1, 2] / table[1].sum())
    rows = {"v": states[-1:].expand(2, -1)}
    found = pseudo_likelihood(rbm, rows, visible_states(rbm, ["v"]), torch.arange(2))
    assert found.mean().item() == approx(wanted)
