"""Machines with couplings, against enumeration, on both backends."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from rbmlab.backends.choice import fastest_chains
from rbmlab.backends.cpu.couplings import compiled
from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.attribution import attribution_of
from rbmlab.core.likelihood.conditionals import log_pseudo_likelihood
from rbmlab.core.likelihood.partition import (
    annealed_log_partition,
    exact_log_partition,
    reverse_log_partition,
)
from rbmlab.core.likelihood.scores import marginal_log_score
from rbmlab.core.mcmc import gibbs
from rbmlab.core.mcmc.mixing import autocorrelation_time, mixing_of
from rbmlab.core.mcmc.sampling import complete, equilibrate
from rbmlab.core.objectives.damping import Damping
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.losses import Likelihood, PseudoLikelihood
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.penalties import L1, L2
from rbmlab.core.penalties.weights import SimilarLetters, SparseCouplings
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Bernoulli, Categorical, Spin
from tests.core.test_gradients import Fixed
from tests.helpers import all_states, frequencies, two_modes

SITES = [torch.eye(3), torch.eye(1), torch.eye(2), *[torch.tensor([[0.0], [1.0]])] * 2]
SITES += [torch.tensor([[-1.0], [1.0]])]
with_any_hidden = pytest.mark.parametrize("hidden", [0, 2])
on_both = pytest.mark.parametrize(
    "run", [gibbs.run_chains, fastest_chains()], ids=["eager", "fast"]
)


@torch.no_grad()
def pairwise(blocks, hidden, deviation=0.5):
    blocks = {name: Block(units, size, hidden) for name, (units, size) in blocks.items()}
    rbm, generator = SemiRestricted(RBM(blocks, Bernoulli(), hidden)), seeded(0)
    for tensor in (*rbm.parameters(), *(block.base_field for block in blocks.values())):
        tensor.normal_(0, deviation, generator=generator)
    rbm.couplings.copy_(rbm.pairs.tied(rbm.couplings) / 2**0.5)
    return rbm


def mixed(hidden):
    kinds = {"letters": (Categorical([3, 1, 2]), 6), "bits": (Bernoulli(), 2), "spin": (Spin(), 1)}
    return pairwise(kinds, hidden)


def states_of(rbm):
    return torch.stack([torch.cat(sites) for sites in itertools.product(*SITES)]).to(rbm.bias)


def scores_of(rbm, rows, couplings=None):
    """log p + log Z, with each pair once and the hidden states summed one by one."""
    pairs = (rbm.couplings if couplings is None else couplings).triu()
    hidden = all_states(rbm.hidden_size).to(rows)
    through_hidden = ((rows @ rbm.weight + rbm.bias) @ hidden.mT).logsumexp(1)
    return rows @ rbm.visible_bias + ((rows @ pairs) * rows).sum(1) + through_hidden


def pseudo_likelihoods(rbm, rows, couplings=None):
    total = 0
    for site, states in zip(rbm.sites, SITES, strict=True):
        others = rows.repeat(len(states), 1, 1)
        others[..., site.units] = states[:, None].to(rows)
        normaliser = torch.stack([scores_of(rbm, x, couplings) for x in others]).logsumexp(0)
        total = total + scores_of(rbm, rows, couplings) - normaliser
    return total


@with_any_hidden
@torch.no_grad()
def test_scores_and_their_changes(hidden):
    rows = states_of(rbm := mixed(hidden).double())
    scores = scores_of(rbm, rows)
    assert_close(-rbm.free_energy(rows), scores)
    assert_close(exact_log_partition(rbm)[0], scores.logsumexp(0))
    assert_close(log_pseudo_likelihood(rbm, rbm.phase(rows)), pseudo_likelihoods(rbm, rows))
    changes = attribution_of(rbm, rbm.phase(rows))
    first = torch.cat([torch.eye(3)[:1].expand(len(rows), -1), rows[:, 3:]], 1)
    found = changes("letters", slice(0, 3), torch.eye(3).double())[:, 0]
    assert_close(found, scores_of(rbm, first) - scores)
    up = torch.cat([rows[:, :-1], torch.ones(len(rows), 1)], 1)
    found = changes("spin", slice(0, 1), torch.ones(1, 1).double())[:, 0]
    assert_close(found, scores_of(rbm, up) - scores)


@with_any_hidden
@on_both
@torch.no_grad()
def test_samples_fills_and_annealing(hidden, run):
    rows = states_of(rbm := mixed(hidden))
    scores = scores_of(rbm, rows)
    drawn = side_by_side(equilibrate(rbm, 40_000, 20, seeded(), {}, None, run).visible)
    assert_close(frequencies(drawn, rows).float(), scores.softmax(0), atol=0.007, rtol=0)

    log_z = scores.logsumexp(0).item()
    estimate = annealed_log_partition(rbm, 500, 50, seeded(), None, run)
    assert estimate.log_z.item() == pytest.approx(log_z, abs=0.04)
    reverse = reverse_log_partition(rbm, rbm.as_blocks(drawn[:500]), 50, seeded(), run)
    assert reverse.mean().item() == pytest.approx(log_z, abs=0.08)

    row = torch.tensor([[*[torch.nan] * 4, 0, 1, 1, torch.nan, torch.nan]])
    fits = (rows[:, 4:7] == row[:, 4:7]).all(1)
    filled = complete(rbm, rbm.as_blocks(row), 50, seeded(), chains=500, run_chains=run)
    assert_close(side_by_side(filled)[0], scores[fits].softmax(0) @ rows[fits], atol=0.02, rtol=0)
    marginal = marginal_log_score(rbm, rbm.as_blocks(row), 500, 50, seeded(), run)
    assert marginal.item() == pytest.approx(scores[fits].logsumexp(0).item(), abs=0.04)


@with_any_hidden
@pytest.mark.parametrize("backend", [lambda rbm: rbm, compiled], ids=["eager", "fast"])
@pytest.mark.parametrize("objective", [Likelihood(), PseudoLikelihood()])
def test_the_gradient_is_that_of_the_loss_in_each_pair(hidden, backend, objective):
    states = states_of(rbm := mixed(hidden))
    rows, chains = states[::5], states[1::7]
    free = rbm.couplings.detach().triu().requires_grad_()
    if isinstance(objective, Likelihood):
        loss = scores_of(rbm, chains, free).mean() - scores_of(rbm, rows, free).mean()
    else:
        loss = -pseudo_likelihoods(rbm, rows, free).mean()
    loss = loss + 0.3 * (free.square().sum() + rbm.weight.square().sum()) / 2
    others = [p for p in rbm.parameters() if p.numel() and p is not rbm.couplings]
    upper, *wanted = torch.autograd.grad(loss, [free, *others])

    sampler = Fixed(rbm.as_blocks(chains))
    gradient = PairwiseGradient(backend(rbm), sampler, L2(0.3), objective=objective)
    found, _ = gradient.gradients(Batch(rbm.as_blocks(rows), len(rows)), {}, seeded())
    assert_close([found[p] for p in others], wanted)
    assert_close(found[rbm.couplings], (upper + upper.mT) * (rbm.couplings != 0))


@pytest.mark.parametrize("penalty", [L1(0.3), L2(0.3)])
@torch.no_grad()
def test_a_centred_step_keeps_the_symmetry_and_the_field_at_the_base_rates(penalty):
    rows = (rbm := mixed(0)).as_blocks(states_of(rbm)[::5])
    gradient = PairwiseGradient(rbm, Fixed({}), penalty, True, objective=PseudoLikelihood())
    found, _ = gradient.gradients(Batch(rows, len(rows["bits"])), {}, seeded())
    old, before = rbm.couplings.clone(), rbm.visible_bias + rbm.couplings @ gradient.rates
    with gradient.stepping():
        rbm.couplings -= found[rbm.couplings]
    assert_close(rbm.visible_bias + rbm.couplings @ gradient.rates, before)
    assert rbm.couplings.equal(rbm.couplings.mT) and (rbm.couplings == 0).equal(old == 0)


def test_similar_letters_is_the_slope_of_its_gaussian_prior():
    rbm, penalty = pairwise({"letters": (Categorical(4), 24)}, 0), SimilarLetters(1.0)
    log_rates = rbm.blocks["letters"].base_field.view(6, 4)
    centred = log_rates - log_rates.mean(0) - log_rates.mean(1, keepdim=True) + log_rates.mean()
    kernel = 0.3 * torch.eye(4) + 0.7 * centred.mT.corrcoef()
    prior = torch.distributions.MultivariateNormal(torch.zeros(16), kernel.kron(kernel))
    blocks = rbm.couplings.view(6, 4, 6, 4).transpose(1, 2).flatten(2)
    [wanted] = torch.autograd.grad(-prior.log_prob(blocks).sum(), rbm.couplings)
    with torch.no_grad():
        penalty.add_coupling_slope(rbm, found := torch.zeros(24, 24), 1.0)
    assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sizes", [[21] * 9, [3, 150, 2, 64, 1, 5], [2] * 32])
@torch.no_grad()
def test_the_kernels_give_each_site_its_field_across_panels(sizes):
    kinds = {"letters": (Categorical(sizes), sum(sizes)), "spins": (Spin(), 70)}
    rbm, generator = pairwise(kinds, 0, 0.1), seeded()
    old, pairs = side_by_side(gibbs.base_sample(rbm, 300, None, generator)), compiled(rbm).pairs
    assert_close(pairs.field(old), old @ rbm.couplings)
    is_held = torch.zeros_like(old).bool()
    is_held[::2, : sizes[0]] = True
    new, fields = pairs.sweep(old, rbm.visible_bias[None], 0.7, is_held, generator)
    assert new[is_held].equal(old[is_held]) and not new[1::2].equal(old[1::2])
    for site in rbm.sites:
        seen = torch.cat([new[:, : site.start], old[:, site.start :]], 1)
        assert_close(fields[:, site.units], seen @ rbm.couplings[:, site.units])


@torch.no_grad()
def test_sweeps_do_not_depend_on_the_threads_and_take_blends():
    rbm = pairwise({"letters": (Categorical(21), 420)}, 0, 0.1)
    rows, results = side_by_side(gibbs.base_sample(rbm, 600, None, seeded())), []
    threads = torch.get_num_threads()
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(compiled(rbm).gibbs(rows, seeded(), 3))
    torch.set_num_threads(threads)
    assert results[0].equal(results[1])
    rows[:, :21] = 1 / 21
    assert compiled(rbm).gibbs(rows, seeded()).equal(rbm.gibbs(rows, seeded()))


@pytest.mark.parametrize(("coupling", "mixes"), [(1.0, True), (8.0, False)])
def test_chains_in_two_modes_keep_their_start(coupling, mixes):
    start = {"inputs": (torch.arange(200.0) % 2)[:, None].repeat(1, 8).double()}
    with torch.no_grad():
        mixing = mixing_of(two_modes(coupling=coupling), start, {}, seeded(), gibbs.run_chains)
    assert mixing.has_mixed == mixes and (mixing.memory > 0.9) != mixes
    assert mixing.steps == (50 if mixes else 800)


def two_valued(hidden_units, hidden):
    """Two bits and a spin, on the kernel that flips units."""
    rbm = pairwise({"bits": (Bernoulli(), 2), "spin": (Spin(), 1)}, hidden, 0.8)
    rbm.hidden = hidden_units
    return rbm, torch.stack([torch.cat(sites) for sites in itertools.product(*SITES[3:])])


@pytest.mark.parametrize(("units", "hidden"), [(Bernoulli(), 0), (Bernoulli(), 20), (Spin(), 3)])
@torch.no_grad()
def test_flips_sample_and_anneal(units, hidden):
    (rbm, rows), run = two_valued(units, hidden), fastest_chains()
    scores = -rbm.free_energy(rows)
    drawn = side_by_side(equilibrate(rbm, 40_000, 100, seeded(), {}, None, run).visible)
    assert_close(frequencies(drawn, rows).float(), scores.softmax(0), atol=0.007, rtol=0)
    log_z = scores.logsumexp(0).item()
    estimate = annealed_log_partition(rbm, 2000, 1500, seeded(), None, run)
    assert estimate.log_z.item() == pytest.approx(log_z, abs=0.02)
    reverse = reverse_log_partition(rbm, rbm.as_blocks(drawn[:2000]), 1500, seeded(), run)
    assert reverse.mean().item() == pytest.approx(log_z, abs=0.03)


@torch.no_grad()
def test_tightly_bound_units_flip_together():
    """Three one-hot columns, of which the first has two copies. No single flip leaves a state."""
    rbm = pairwise({"bits": (Bernoulli(), 5)}, 2, 0.3)
    bonds = torch.zeros(5, 5)
    bonds[0, 1] = bonds[0, 2] = bonds[1, 2] = -40
    bonds[0, 3] = bonds[0, 4] = 40
    rbm.couplings += bonds + bonds.mT
    rbm.blocks["bits"].bias += torch.tensor([-20, 20, 20, -20, -20])
    rows = all_states(5).float()
    wanted = (-rbm.free_energy(rows)).softmax(0)
    assert wanted.topk(3).values.min() > 0.1
    start = {"bits": rows[wanted.argmax()].repeat(20_000, 1)}
    schedule = gibbs.GibbsSchedule(gibbs.constant_betas(20))
    drawn = fastest_chains()(rbm, start, schedule, seeded()).visible["bits"]
    assert_close(frequencies(drawn, rows).float(), wanted, atol=0.012, rtol=0)


def test_flips_do_not_depend_on_the_threads():
    rbm = pairwise({"bits": (Bernoulli(), 70)}, 9, 1.5)
    start, schedule = {"bits": torch.zeros(300, 70)}, gibbs.GibbsSchedule(gibbs.ais_betas(5))
    results = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        results.append(fastest_chains()(rbm, start, schedule, seeded()))
    assert_close(*results, atol=0, rtol=0)


def test_sparse_products_are_the_dense_ones():
    rbm = pairwise({"bits": (Bernoulli(), 300)}, 0)
    rows, weights = (torch.rand(40, 300, generator=seeded()) < 0.1).float(), torch.arange(40.0)
    wanted = torch.einsum("n,ni,nj->ij", weights, rows, rows)
    assert_close(compiled(rbm).pairs.products(rows, weights), wanted)


def test_sparse_couplings_is_the_slope_of_its_cost():
    rbm, penalty = pairwise({"bits": (Bernoulli(), 6)}, 3), SparseCouplings(1.0, ratio=5)
    cost = rbm.weight.abs().sum() + 5 * rbm.couplings.abs().log1p().sum()
    wanted = torch.autograd.grad(cost, [rbm.weight, rbm.couplings])
    found = torch.zeros(6, 3), torch.zeros(6, 6)
    penalty.add_weight_slope(rbm.weight.detach(), found[0], 1.0)
    penalty.add_coupling_slope(rbm, found[1], 1.0)
    assert_close(found, wanted)


@pytest.mark.parametrize("coupling", [0.0, 1.0, 2.0])
@torch.no_grad()
def test_the_autocorrelation_time_of_two_spins(coupling):
    """A visible and a hidden spin: each step multiplies the correlation by tanh(w)^2."""
    rbm = RBM.from_weights(coupling * torch.eye(40), *torch.zeros(2, 40), Spin(), Spin())
    factor = torch.tensor(coupling).tanh().item() ** 2
    start = {"inputs": torch.ones(4000, 40)}
    found = autocorrelation_time(rbm, start, seeded(), fastest_chains())
    assert found == pytest.approx((1 + factor) / (1 - factor) / 2, rel=0.05)


@torch.no_grad()
def test_damping_shortens_a_step_along_the_principal_directions():
    rbm, generator = pairwise({"bits": (Bernoulli(), 7), "spin": (Spin(), 5)}, 3), seeded()
    rows = torch.randn(500, 12, generator=generator) @ torch.randn(12, 12, generator=generator)
    variances, directions = torch.linalg.eigh(rows.mT.cov(correction=0))
    least = max(variances[-8], variances.mean())
    shorten = directions * (least / variances).sqrt().clamp(max=1) @ directions.mT
    weight, couplings = rbm.weight.clone(), rbm.couplings.clone()
    with Damping.of(rows).stepping(rbm):
        for parameter in rbm.parameters():
            parameter.mul_(2)
    assert_close(rbm.weight - weight, shorten @ weight, atol=1e-3, rtol=0)
    wanted = (shorten @ couplings @ shorten).fill_diagonal_(0)
    assert_close(rbm.couplings - couplings, wanted, atol=1e-3, rtol=0)
    assert rbm.couplings.equal(rbm.couplings.mT)
