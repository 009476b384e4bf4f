"""Closed-form gradients against autograd on the whole loss."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rbmlab import Label, Penalty, Sampler
from rbmlab.core.labels import LABEL
from rbmlab.core.likelihood.scores import log_score
from rbmlab.core.objectives.centring import Centring
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import Combined, CrossEntropy, L1Activity, Laplace, Quadratic
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from rbmlab.testing.penalties import penalty_value
from tests.helpers import random_rbm, some_rows

PAIRS = {
    "binary": lambda: (Bernoulli(), Bernoulli()),
    "real visible": lambda: (Gaussian(learn_variance=True), Bernoulli()),
    "real hidden": lambda: (Bernoulli(), Gaussian(learn_variance=True)),
    "categorical": lambda: (Categorical([1, 3]), Categorical()),
    "counts": lambda: (Counts(), Bernoulli()),
    "counts, real hidden": lambda: (Counts(), Gaussian(learn_variance=True)),
}


class Fixed(Sampler):
    def __init__(self, rows):
        self.rows = rows

    def draw(self, rbm, data, chains, generator):
        return rbm.phase(self.rows), chains


class RowsAndWeights(Penalty):
    def row_cost(self, activity):
        return activity.square().sum(-1).sqrt()

    def weight_cost(self, weight):
        return weight.pow(4).sum()


def make(pair, label=None):
    visible, hidden = PAIRS[pair]()
    return random_rbm(visible, hidden=hidden, label=label)


def closed_form(rbm, rows, chains, penalty=None, labels=None, **options):
    batch = Batch(rows, rows["v"].shape[-2], labels)
    return ContrastiveGradient(rbm, Fixed(chains), penalty, **options).gradients(
        batch, {}, seeded()
    )[0]


def assert_is_gradient(gradients, loss, rbm, **tolerance):
    assert set(gradients) == set(rbm.parameters())
    wanted = torch.autograd.grad(loss, list(gradients), materialize_grads=True)
    assert_close(list(gradients.values()), list(wanted), **{"rtol": 0, "atol": 1e-12} | tolerance)


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize(
    "penalty",
    [None, Laplace(0.7, 0.2, 0.3), Combined([Quadratic(2), RowsAndWeights(0.3)], 0.5)],
)
def test_every_pair_of_units(pair, penalty):
    rbm = make(pair)
    rows, chains = some_rows(rbm, 7), some_rows(rbm, 5, seed=2)
    loss = rbm.free_energy(rows).mean() - rbm.free_energy(chains).mean()
    if penalty is not None:
        loss = loss + penalty_value(penalty, rbm.phase(rows).activity, [rbm.blocks["v"].weight])
    assert_is_gradient(closed_form(rbm, rows, chains, penalty), loss, rbm)


@pytest.mark.parametrize("pair", ["binary", "counts", "real hidden"])
@pytest.mark.parametrize("code", ["one_hot", "binary"])
@pytest.mark.parametrize(("generative", "discriminative"), [(1, 0), (0, 1), (0.5, 3)])
def test_labels(pair, code, generative, discriminative):
    rbm = make(pair, Label(code, weight=2.5, generative=generative, discriminative=discriminative))
    codes, labels = rbm.blocks[LABEL].codes, torch.arange(7) % 3
    rows, chains = some_rows(rbm, 7), some_rows(rbm, 5, seed=2) | {LABEL: codes[labels[:5]]}
    energies = torch.stack([rbm.free_energy(rows | {LABEL: c.expand(7, -1)}) for c in codes], 1)
    joint = energies[range(7), labels].mean() - rbm.free_energy(chains).mean()
    loss = generative * joint + discriminative * torch.nn.functional.cross_entropy(
        -energies, labels
    )
    assert_is_gradient(closed_form(rbm, rows, chains, labels=labels), loss, rbm)


def test_unlabelled_rows_follow_the_gradient_of_their_marginal():
    rbm = make("binary", Label(discriminative=5))
    rows = {"v": some_rows(rbm, 4)["v"].repeat(10_000, 1)}
    chains = some_rows(rbm, 3, seed=2) | {LABEL: rbm.blocks[LABEL].codes}
    loss = -log_score(rbm, rows).mean() - rbm.free_energy(chains).mean()
    gradients = closed_form(rbm, rows, chains, labels=torch.full((40_000,), -1))
    assert_is_gradient(gradients, loss, rbm, atol=0.01)


def test_centred_step_is_the_plain_step_of_the_centred_model():
    rbm = make("binary")
    block, rows, chains = rbm.blocks["v"], some_rows(rbm, 7), some_rows(rbm, 5, seed=2)
    rates, q = block.base_field.sigmoid(), rbm.phase(rows).activity.mean(0).detach()

    def uncentred(weight, a, b):
        return weight, a - weight @ q, b - rates @ weight

    def energy(v, weight, a, b):
        return (-v @ a - torch.nn.functional.softplus(v @ weight + b).sum(-1)).mean()

    centred = [block.weight, block.bias + block.weight @ q, rbm.bias + rates @ block.weight]
    centred = [value.detach().requires_grad_() for value in centred]
    loss = energy(rows["v"], *uncentred(*centred)) - energy(chains["v"], *uncentred(*centred))
    gradients = closed_form(rbm, rows, chains, centred=True)
    found = tuple(gradients[p] for p in (block.weight, block.bias, rbm.bias))
    assert_close(found, uncentred(*torch.autograd.grad(loss, centred)))


def test_doubling_rows_or_chains_changes_nothing():
    rbm, penalty = make("binary"), Laplace()
    rows, chains = some_rows(rbm, 7), some_rows(rbm, 5, seed=2)
    wanted = list(closed_form(rbm, rows, chains, penalty).values())
    twice_rows, twice_chains = ({"v": part["v"].repeat(2, 1)} for part in (rows, chains))
    assert_close(list(closed_form(rbm, twice_rows, chains, penalty).values()), wanted)
    assert_close(list(closed_form(rbm, rows, twice_chains, penalty).values()), wanted)


def test_a_leading_axis_holds_independent_models():
    members = [random_rbm(seed=seed) for seed in range(3)]
    stack = copy.deepcopy(members[0])
    for rbm in members:
        rbm.blocks["v"].base_field = stack.blocks["v"].base_field
    for parameter, *own in zip(*(rbm.parameters() for rbm in (stack, *members)), strict=True):
        parameter.data = torch.stack(own).detach()
    rows, chains = some_rows(members[0], 7), some_rows(members[0], 5, seed=2)
    shared = ({"v": part["v"].expand(3, -1, -1)} for part in (rows, chains))
    together = closed_form(stack, *shared, Laplace(), centred=True).values()
    for number, rbm in enumerate(members):
        alone = closed_form(rbm, rows, chains, Laplace(), centred=True).values()
        assert_close([gradient[number] for gradient in together], list(alone))


def test_running_average_of_cross_entropy():
    penalty = CrossEntropy(1, target=0.1, decay=0.75)
    penalty.setup(1)
    penalty.observe(q := torch.tensor([0.5]))
    assert penalty.mean_slope(q).item() == pytest.approx((0.2 - 0.1) / (0.2 * 0.8))


@pytest.mark.parametrize("penalty", [Laplace(), Quadratic(), L1Activity(), CrossEntropy()])
def test_weights_of_200_stay_finite_in_float32(penalty):
    rbm = random_rbm().float()
    for parameter in rbm.parameters():
        parameter.data = 200 * parameter.data.sign()
    rows = some_rows(rbm, 7)
    gradients = ContrastiveGradient(rbm, ContrastiveDivergence(), penalty).gradients(
        Batch(rows, 7), {}, seeded()
    )
    value = penalty_value(penalty, rbm.phase(rows).activity, [])
    assert all(x.isfinite().all() for x in (rbm.free_energy(rows), value, *gradients[0].values()))


def test_bfloat16_products_give_float32_gradients_close_to_the_exact():
    rbm = random_rbm(size=50, hidden_size=30, deviation=0.2).float()
    rows, chains = some_rows(rbm, 40), some_rows(rbm, 40, seed=2)
    exact = list(closed_form(rbm, rows, chains, Laplace()).values())
    rounded = list(closed_form(rbm, rows, chains, Laplace(), dtype=torch.bfloat16).values())
    assert_close(rounded, exact, rtol=0, atol=0.004)
    assert not torch.equal(rounded[1], exact[1])


@pytest.mark.parametrize("penalty", [None, Laplace()])
def test_an_update_takes_three_products_and_one_for_the_gradient(penalty):
    products = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.mm.default and min(args[0].shape) > 1:
                products.append(function)
            return function(*args, **kwargs or {})

    rbm = random_rbm()
    batch = Batch(some_rows(rbm, 7), 7)
    with Counting():
        ContrastiveGradient(rbm, ContrastiveDivergence(), penalty).gradients(batch, {}, seeded())
    assert len(products) == 4


@pytest.mark.parametrize(
    ("pair", "sampler"),
    [
        ("counts", ContrastiveDivergence(2)),
        ("counts", Persistent()),
        ("real visible", Persistent()),
        ("categorical", Tempering()),
    ],
)
def test_an_update_never_reads_a_value_on_the_host(pair, sampler, monkeypatch):
    """The meta device has shapes and no values, so any such read, or a host tensor, fails."""
    monkeypatch.setattr(torch, "binomial", lambda n, p, generator: n * p)  # it has no meta kernel
    rbm = make(pair, Label(discriminative=1))
    rows, penalty = (
        some_rows(rbm, 7),
        Combined([Laplace(), CrossEntropy(decay=0.9), RowsAndWeights()]),
    )
    penalty.setup(3)
    learner = ContrastiveGradient(
        rbm.to("meta"), sampler, penalty.double().to("meta"), centred=True
    )
    batch = Batch({"v": rows["v"].to("meta")}, 7, torch.zeros(7, dtype=torch.long, device="meta"))
    gradients, _ = learner.gradients(batch, learner.start(batch, None), None)
    assert {gradient.device.type for gradient in gradients.values()} == {"meta"}


def test_the_centre_starts_at_the_first_mean_and_ends_as_a_running_average():
    centring, ones = Centring(random_rbm()), torch.ones(3).double()
    centring.observe(0.5 * ones)
    assert_close(centring.centre, 0.5 * ones)
    centring.observe(0.19 * ones)
    assert_close(centring.centre, 0.2 * ones)  # 30 / 31 of the way
    centring.seen.fill_(10_000)
    centring.observe(ones)
    assert_close(centring.centre, 0.208 * ones)
