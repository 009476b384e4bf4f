"""What the kernels draw, against enumeration."""

import itertools

import pytest
import torch
from scipy.stats import chi2, kstest, norm, truncnorm
from torch.testing import assert_close

from rbmlab.backends.cpu import chains, entry, fixed_point
from rbmlab.backends.cpu.chains import run_chains
from rbmlab.backends.cpu.ladder import LadderJob
from rbmlab.core.likelihood.partition import (
    annealed_log_partition,
    exact_log_partition,
    reverse_log_partition,
    split_blocks,
    visible_states,
)
from rbmlab.core.mcmc import gibbs
from rbmlab.core.mcmc.gibbs import GibbsSchedule, annealing_betas, constant_betas
from rbmlab.core.mcmc.sampling import complete
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.samplers.trajectory import (
    LADDER,
    Trajectory,
    as_ladder,
    rung_differences,
    rungs_of,
)
from rbmlab.core.units import DoubleReLU, Gaussian, ReLU, Spin, truncated
from tests.backends.helpers import model, rows_for, update_on
from tests.backends.test_plugins import Ternary, Tilted
from tests.helpers import frequencies, two_modes

pytestmark = pytest.mark.usefixtures("no_grad")

CHAINS = 20_000
DECLARED = type("Declared", (Ternary,), {"values": (-1.0, 0.0, 1.0)})
SHAPES = [([3], 2), ([2, [3]], 67), ([[17]], [2, 3]), ([1, [2, 2]], 5)]
SHAPES += [([(Spin, 3)], (Spin, 2)), ([[3, 2]], (ReLU, 2)), ([[3, 2]], (DoubleReLU, 2))]
SHAPES += [([3], (Gaussian, 2)), ([(Tilted, 3)], (Tilted, 2)), ([(DECLARED, 2)], (Ternary, 2))]


def exact(rbm):
    """Every visible state, with its probability."""
    states = visible_states(rbm, list(rbm.blocks))
    states = next(states.batches(states.count))
    return states, (-rbm.free_energy(split_blocks(rbm, list(rbm.blocks), states))).softmax(0)


def assert_drawn_from(rows, states, probabilities):
    found, wanted = frequencies(rows, states) * len(rows), probabilities.double() * len(rows)
    assert found.sum() == pytest.approx(len(rows))
    assert ((found - wanted).square() / (wanted + 1e-3)).sum() < chi2.isf(1e-5, len(states) - 1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_walk_reaches_the_model(shape):
    rbm = model(*shape, deviation=0.25 if shape[1] == 67 else 0.8)
    rows = run_chains(
        rbm, rows_for(rbm, CHAINS), GibbsSchedule(constant_betas(25)), seeded()
    ).visible
    assert_drawn_from(side_by_side(rows), *exact(rbm))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    "sampler", [ContrastiveDivergence(25), Persistent(5), Tempering(5, None, 3)]
)
def test_training_chains_reach_the_model(shape, sampler):
    rbm = model(*shape, deviation=0.25 if shape[1] == 67 else 0.8)
    update, batch = (
        update_on(rbm, sampler, lr=1e-20),
        Batch(rows_for(rbm, 5000), 5000, torch.zeros(5000)),
    )
    chains = update.objective.start(batch, seeded())
    update([batch] * (5 if chains else 1), chains)
    job = update.job
    rows = job.space.visible.states[job.rows + (job.rungs - 1) * job.chains :][:5000]
    assert_drawn_from(side_by_side(job.space.blocks_of(rows)), *exact(rbm))


def test_tempering_crosses_between_modes_and_swaps_as_often_as_the_eager_path():
    rbm = model([6], 6)
    [block] = rbm.blocks.values()
    block.weight.fill_(4), block.bias.fill_(-12), rbm.bias.fill_(-11.9), block.base_field.zero_()
    sampler, batch = (
        Tempering(150, None, 8),
        Batch({"v0": torch.zeros(500, 6)}, 500, torch.zeros(500)),
    )
    update = update_on(rbm, sampler, lr=1e-20)
    start = update.objective.start(batch, seeded())
    chains, eager = update([batch], start), update.objective.gradients(batch, start, seeded())[1]
    states, probabilities = exact(rbm)
    wanted = (probabilities @ states).mean().item()
    assert chains["hidden"][-1].mean().item() == pytest.approx(wanted, abs=0.07)
    assert_close(
        chains["swaps"] / chains["tries"], eager["swaps"] / eager["tries"], atol=0.02, rtol=0
    )


@pytest.mark.parametrize(("words", "length"), [(3, 4), (18, 2)])
def test_documents_keep_their_length_and_reach_the_model(words, length):
    rbm = model([str(words)], 3, deviation=0.5)
    draws = torch.tensor([*itertools.combinations_with_replacement(range(words), length)])
    states = torch.nn.functional.one_hot(draws).sum(1).float()
    orders = -(states + 1).lgamma().sum(-1)
    rows = run_chains(
        rbm, {"v0": states[:1].expand(CHAINS, -1)}, GibbsSchedule(constant_betas(20)), seeded()
    ).visible
    assert_drawn_from(rows["v0"], states, (orders - rbm.free_energy({"v0": states})).softmax(0))


@pytest.mark.parametrize("field", [-300, -8.1, -7.9, -3, -0.5, 0, 0.5, 3, 7, 300])
def test_a_relu_has_its_mean_and_its_distribution_at_any_field(field):
    rbm = model([(ReLU, 20)], 1, deviation=0)
    rbm.blocks["v0"].bias.fill_(field)
    found = run_chains(
        rbm, rows_for(rbm, 5000), GibbsSchedule(constant_betas(1), averaged=1), seeded()
    )
    x = torch.tensor(field).double()
    wanted = truncated.mean(x, truncated.log_mass(x)).item()
    assert found.means["v0"][0].tolist() == pytest.approx([wanted] * 20, rel=2e-6)
    values = found.visible["v0"].double().flatten()
    assert kstest(values, truncnorm(-field, float("inf"), field).cdf).pvalue > 1e-4


def test_gaussian_units_are_normal():
    rbm = model([(lambda: Gaussian(2.5), 20)], 1, deviation=0)
    rbm.blocks["v0"].bias.fill_(-0.4)
    schedule = GibbsSchedule(constant_betas(1), averaged=1)
    found = run_chains(rbm, rows_for(rbm, 20_000), schedule, seeded())
    assert found.means["v0"][0].tolist() == pytest.approx([-1] * 20)
    assert kstest(found.visible["v0"].double().flatten(), norm(-1, 2.5**0.5).cdf).pvalue > 1e-4


@pytest.mark.skipif(not fixed_point.IS_AVAILABLE, reason="needs AVX2")
def test_annealing_is_unbiased_however_coarse_the_rounding(monkeypatch):
    rbm = model([70], 64, deviation=0.1)
    rbm.weight[:, 6:] = 0
    small = RBM.from_weights(rbm.weight[:, :6], rbm.visible_bias, rbm.bias[:6])
    rest = torch.nn.functional.softplus(rbm.bias[6:]).sum()
    wanted = exact_log_partition(small) + rest
    monkeypatch.setattr(chains, "_quantum", lambda _: 1 / 16)
    small.weight.copy_((16 * small.weight).round() / 16)
    assert (exact_log_partition(small) + rest - wanted).abs() > 0.05
    found = annealed_log_partition(rbm, 4000, 50, seeded(), None, run_chains).log_z
    assert_close(found, wanted, rtol=0, atol=0.02)


def test_weights_are_rounded_finely_or_not_at_all():
    rbm = model([500], 300, deviation=0.1)
    assert 2**-11 < chains._quantum(rbm) <= 2**-10
    rbm.weight[:200, 0] = 2
    assert chains._quantum(rbm) is None and chains._quantum(model([500], 30)) is None


@pytest.mark.parametrize(
    "visible", [[21], [(lambda: Gaussian(learn_variance=True), 5), [3, 2]], ["9"]]
)
def test_a_climb_compares_rungs_as_the_eager_path_does(visible):
    rbm, sampler = model(visible, 19), Trajectory()
    ladder = sampler.start(rbm, rbm.phase(rows_for(rbm, 7)), seeded())
    for name, parameter in rbm.named_parameters():
        ladder[LADDER + name] = torch.stack([share * parameter for share in (0, 0.5, 0.8)])
    ladder["hidden"] = ladder["hidden"].repeat(2, 1, 1)
    job = LadderJob(rbm, ladder, None)
    differences = job.climb(rbm, ladder, 4, seeded()).differences
    rows = job.space.blocks_of(job.space.visible.states[:, :7])
    with as_ladder(rbm, rungs_of(rbm, ladder)):
        wanted = [rung_differences(rbm, rows, apart) for apart in (1, 2)]
    assert_close(differences, wanted, atol=1e-4, rtol=1e-4)


def test_every_rung_of_a_ladder_reaches_its_own_model():
    rbm = two_modes(coupling=2.0).float()
    ladder = Trajectory().start(rbm, rbm.phase(torch.zeros(5000, 8)), seeded())
    shares = 0, 0.1, 0.25, 0.5
    for name, parameter in rbm.named_parameters():
        ladder[LADDER + name] = torch.stack([share * parameter for share in shares])
    ladder["hidden"] = ladder["hidden"][:1].repeat(5, 1, 1)
    job = LadderJob(rbm, ladder, None)
    job.climb(rbm, ladder, 200, seeded())
    for rows, share in zip(job.space.visible.states[:, :5000, :8], (*shares, 1), strict=True):
        rung = RBM.from_weights(*(share * p for p in (rbm.weight, rbm.visible_bias, rbm.bias)))
        states, probabilities = exact(rung)
        wanted = torch.zeros(9).index_add(0, states.sum(1).long(), probabilities)
        assert_drawn_from(rows.sum(1, keepdim=True), torch.arange(9.0)[:, None], wanted)


def test_a_large_vocabulary_is_drawn_in_proportion():
    rbm = model(["1003"], 1, deviation=1)
    block = rbm.blocks["v0"]
    block.weight.zero_()
    rows = run_chains(
        rbm, {"v0": torch.ones(300, 1003)}, GibbsSchedule(constant_betas(1)), seeded()
    ).visible["v0"]
    wanted = block.bias.softmax(0) * rows.sum()
    assert ((rows.sum(0) - wanted).square() / wanted).sum() < chi2.isf(1e-5, 1002)


def test_noise_is_independent_between_units_rows_and_steps():
    rbm = model([400], 1, deviation=0)
    start = {"v0": torch.zeros(400, 400)}
    first, second = (
        2 * run_chains(rbm, start, GibbsSchedule(constant_betas(n)), seeded()).visible["v0"] - 1
        for n in (1, 2)
    )
    for left, right in (first, first), (first.T, first.T), (first, second):
        scores = (left @ right.T / 20)[torch.ones(400, 400).triu(1).bool()]
        assert scores.std().item() == pytest.approx(1, abs=0.02) and scores.abs().max() < 5.5
    assert (first * second).mean().abs() < 4 / 400


@pytest.mark.parametrize("shape", [([21], 19), ([[3, 18]], [4, 17]), (["21"], 19)], ids=str)
def test_weights_of_200_leave_no_choice(shape):
    rbm = model(*shape, deviation=200)
    rows = rows_for(rbm, 40)
    found, wanted = (
        own(rbm, rows, GibbsSchedule(constant_betas(2), averaged=1), seeded())
        for own in (run_chains, gibbs.run_chains)
    )
    # A row is left to chance only where two fields happen to lie close.
    same = (found.visible["v0"] == wanted.visible["v0"]).all(-1)
    assert same.float().mean() >= 0.75 and found.means["v0"].isfinite().all()


@pytest.mark.parametrize(
    "shape",
    [
        ([70], 1100),
        ([5, [3, 18]], [4, 17]),
        (["40"], 19),
        *(([[5] * 3], (own, 19)) for own in (Spin, ReLU, DoubleReLU, Gaussian, Ternary, Tilted)),
    ],
    ids=str,
)
@pytest.mark.parametrize("deviation", [0.1, 200])
def test_one_step_weighs_rows_as_the_eager_path_does(shape, deviation):
    rbm = model(*shape, deviation=deviation)
    rows, route = rows_for(rbm, 9), GibbsSchedule(torch.tensor([0.25, 0.75], dtype=torch.float64))
    found, wanted = (
        own(rbm, rows, route, seeded()).log_weights for own in (run_chains, gibbs.run_chains)
    )
    assert_close(found, wanted, rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize("shape", [([67], 9), ([5, [3, 18]], [4, 17]), (["21"], 7)], ids=str)
def test_annealing_finds_the_partition_function(shape):
    rbm = model(*shape)
    lengths = torch.tensor([0.0, 3.0, 8.0]) if rbm.has_draws else None
    wanted = exact_log_partition(rbm, lengths)
    found = annealed_log_partition(rbm, 200, 300, seeded(), lengths, run_chains).log_z
    assert_close(found, wanted, rtol=0, atol=0.06)
    if lengths is None:
        rows = run_chains(
            rbm, rows_for(rbm, 200), GibbsSchedule(constant_betas(50)), seeded()
        ).visible
        reverse = reverse_log_partition(rbm, rows, 500, seeded(), run_chains).mean()
        assert reverse.item() == pytest.approx(wanted.item(), abs=0.06)


def test_gaps_are_filled_from_their_conditional():
    rbm = model([3, [3]], 4, deviation=0.8)
    states, probabilities = exact(rbm)
    row = torch.tensor([1, torch.nan, 0, *[torch.nan] * 3])
    fits = ((states == row) | row.isnan()).all(-1)
    states, shares = states[fits], probabilities[fits] / probabilities[fits].sum()
    rows = split_blocks(rbm, ["v0", "v1"], row.expand(CHAINS, -1))
    drawn = complete(rbm, rows, 20, seeded(), mean=False, run_chains=run_chains)
    assert_drawn_from(side_by_side(drawn), states, shares)
    means = side_by_side(complete(rbm, rows, 20, seeded(), run_chains=run_chains))
    assert_close(means.mean(0), shares @ states, atol=0.005, rtol=0)


def test_a_walk_repeats_however_it_is_shared_and_cut(monkeypatch):
    rbm = model([70, [3, 18]], 250)
    parts = rbm, rows_for(rbm, 300), GibbsSchedule(annealing_betas(7), averaged=3)
    wanted = run_chains(*parts, seeded())
    assert not torch.equal(run_chains(*parts, seeded(1)).log_weights, wanted.log_weights)
    monkeypatch.setattr(chains, "WORK_PER_CALL", 1)
    for threads in (2, 3):
        monkeypatch.setattr(entry, "threads_for", lambda *_, own=threads: own)
        assert_close(run_chains(*parts, seeded()), wanted, rtol=0, atol=0)
