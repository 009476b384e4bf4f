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
from rbmlab.core.mcmc.mixing import mixing_of
from rbmlab.core.mcmc.sampling import complete, equilibrate
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.losses import Likelihood, PseudoLikelihood
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.penalties import L1, L2
from rbmlab.core.penalties.weights import SimilarLetters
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
