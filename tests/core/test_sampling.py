"""Draws and Gibbs chains against enumeration."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rbmlab import RBM, Label
from rbmlab.core import random
from rbmlab.core.labels import LABEL
from rbmlab.core.machines.dbn import BELOW, DBN
from rbmlab.core.mcmc.sampling import complete
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from tests.helpers import all_states, frequencies, random_rbm, repeatable, some_rows, two_modes

CHAINS = 20_000
ONE_HOT = torch.tensor([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]).double()


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def near(found, wanted, tolerance=0.015):
    assert_close(found.double(), wanted.double(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("rows", [1, 100_001])  # both sides of the switch to 16-bit draws
def test_bernoulli(rows):
    probability = torch.tensor([0.0, 0.001, 0.3, 0.999, 1.0])
    generator, repeats = seeded(), 1 + 20_000 // rows
    drawn = torch.cat(
        [random.bernoulli(probability.expand(rows, -1), generator) for _ in range(repeats)]
    )
    error = (probability * (1 - probability) / len(drawn)).sqrt()
    assert ((drawn.mean(0) - probability).abs() <= 4 * error).all()


def test_draws_from_one_random_word_are_independent():
    drawn = random.bernoulli(torch.full((CHAINS, 4), 0.5), seeded())
    near(frequencies(drawn, all_states(4)), torch.full((16,), 1 / 16), 0.008)


@pytest.mark.parametrize("method", [random.multinomial_by_search, random.multinomial_by_halving])
def test_multinomial(method):
    probabilities = torch.tensor([0.5, 0.0, 0.2, 0.25, 0.05])
    lengths = torch.tensor([0.0, 3.0, 4000.0] + [3.0] * CHAINS)[:, None]
    counts = method(probabilities.expand(len(lengths), -1), lengths, seeded())
    assert torch.equal(counts.sum(1, keepdim=True), lengths)
    states = all_states(5, (0.0, 1, 2, 3))
    states = states[states.sum(1) == 3]
    wanted = torch.distributions.Multinomial(3, probabilities.double()).log_prob(states).exp()
    near(frequencies(counts[3:], states), wanted, 0.01)


@pytest.mark.parametrize("visible", ["bernoulli", "categorical"])
@pytest.mark.parametrize("hidden", [Bernoulli, Categorical, Gaussian])
def test_gibbs_reaches_the_distribution_of_the_energy(visible, hidden):
    units, states = (
        (Bernoulli(), all_states(4)) if visible == "bernoulli" else (Categorical(2), ONE_HOT)
    )
    rbm = random_rbm(units, hidden=hidden(), deviation=0.5)
    block = rbm.blocks["v"]
    fields = states @ block.weight + rbm.bias
    if hidden is Gaussian:
        summed_out = (rbm.hidden.variance * fields.square()).sum(1) / 2
    else:
        summed_out = (
            fields @ (all_states(3) if hidden is Bernoulli else torch.eye(3).double()).T
        ).logsumexp(1)
    rows = rbm.gibbs(rbm.phase({"v": states[:1].expand(CHAINS, -1)}), seeded(), 30).visible["v"]
    near(frequencies(rows, states), (states @ block.bias + summed_out).softmax(0))


def test_gaussian_rows_have_the_moments_of_their_mixture():
    rbm = random_rbm(Gaussian(learn_variance=True), size=2, deviation=0.5)
    block, hidden = rbm.blocks["v"], all_states(3)
    variance, fields = block.units.variance, hidden @ block.weight.T + block.bias
    shares = (hidden @ rbm.bias + (variance * fields.square()).sum(1) / 2).softmax(0)
    mean = shares @ (variance * fields)
    rows = rbm.gibbs(rbm.phase(some_rows(rbm, CHAINS)), seeded(), 30).visible["v"]
    near(rows.mean(0), mean, 0.05)
    assert_close(
        rows.var(0), variance + shares @ (variance * fields - mean).square(), rtol=0.05, atol=0
    )


@pytest.mark.parametrize(
    "sampler", [ContrastiveDivergence(30), Persistent(30), Tempering(30, None, 2)]
)
def test_documents_keep_their_length_and_follow_the_energy(sampler):
    rbm = random_rbm(Counts(), size=3)
    sequences = torch.eye(3).double()[all_states(2, (0, 1, 2)).long()].sum(1)
    states, which = sequences.unique(dim=0, return_inverse=True)
    wanted = (
        torch.zeros(6).double().index_add(0, which, (-rbm.free_energy({"v": sequences})).softmax(0))
    )
    longer, data = (rbm.phase({"v": n * states[:1].expand(CHAINS, -1)}) for n in (4, 1))
    rows = sampler.draw(rbm, data, sampler.start(rbm, longer, seeded(1)), seeded())[0].visible["v"]
    near(frequencies(rows, states), wanted)


def test_tempering_crosses_between_far_modes_where_persistent_chains_cannot():
    rbm, states = two_modes(), all_states(8)
    wanted = (-rbm.free_energy(states)).softmax(0)[states.sum(1) > 4].sum().item()
    found = {}
    for sampler in (Persistent(), Tempering()):
        data, generator = rbm.phase(torch.zeros(1000, 8)), seeded()
        chains = sampler.start(rbm, data, generator)
        for _ in range(150):
            model, chains = sampler.draw(rbm, data, chains, generator)
        found[type(sampler)] = (model.visible["inputs"].sum(1) > 4).double().mean().item()
    assert 0.6 < wanted < 0.8
    assert found[Tempering] == pytest.approx(wanted, abs=0.05)
    assert found[Persistent] < 0.05
    assert (
        0.1
        < sampler.statistics(chains)["min_swap_rate"]
        < sampler.statistics(chains)["swap_rate"]
        < 1
    )


def test_samples_of_a_class_follow_its_conditional():
    rbm, states = random_rbm(label=Label(weight=3)), all_states(4)
    code = rbm.blocks[LABEL].codes[1]
    wanted = (-rbm.free_energy({"v": states, LABEL: code.expand(16, -1)})).softmax(0)
    rows, _ = DBN().holding([rbm]).sample(CHAINS, 30, seeded(), code=code)
    near(frequencies(rows["v"], states), wanted)


def test_completion_follows_the_exact_conditional_and_keeps_what_was_given():
    rbm, states = random_rbm(deviation=1.2), all_states(4)
    fitting = states[(states[:, 0] == 1) & (states[:, 2] == 0)]
    shares = (-rbm.free_energy({"v": fitting})).softmax(0)
    rows = {"v": torch.tensor([1, torch.nan, 0, torch.nan]).double().expand(CHAINS, -1)}
    near(frequencies(complete(rbm, rows, 20, seeded(), mean=False)["v"], fitting), shares)
    near(
        complete(rbm, {"v": rows["v"][:5]}, 4000, seeded())["v"],
        (shares @ fitting).expand(5, -1),
        0.03,
    )


@pytest.mark.parametrize("layers", [1, 2])
def test_samples_with_given_values_follow_their_conditional(layers):
    first, states, hidden = random_rbm(deviation=1.2), all_states(4), all_states(3)
    top = random_rbm(size=3, hidden_size=2, seed=1)
    top = RBM({BELOW: top.blocks["v"]}, Bernoulli(), 2).double()
    prior = -top.free_energy(hidden) if layers == 2 else -first.hidden_free_energy(hidden)
    on = (hidden @ first.weight.T + first.visible_bias).sigmoid()[:, None]
    joint = prior.softmax(0) @ (on * states + (1 - on) * (1 - states)).prod(-1)
    wanted, held = joint * (states[:, 1] == 1), torch.tensor([[torch.nan, 1, torch.nan, torch.nan]])
    rows, _ = (
        DBN()
        .holding([first, top][:layers])
        .sample(CHAINS, 20, seeded(), given={"v": held.double()})
    )
    near(frequencies(rows["v"], states), wanted / wanted.sum())


@repeatable(30)
@given(st.lists(st.floats(0, 100), min_size=1, max_size=20).filter(any), st.integers(1, 50))
def test_picks_are_within_one_of_their_share(weights, count):
    weights = torch.tensor(weights, dtype=torch.float64)
    counts = random.systematic_resample(weights.log(), count, seeded()).bincount(
        minlength=len(weights)
    )
    assert ((counts - count * (weights / weights.sum())).abs() <= 1).all()
    assert counts.sum() == count and not counts[weights == 0].any()
