"""The autoencoder, backpropagation and the fast forms, against autograd and the plain forms."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rbmlab.core import products
from rbmlab.core.objectives.autoencoder import AutoencoderGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import Laplace
from rbmlab.core.random import dropout_mask, seeded
from rbmlab.core.samplers.base import ContrastiveDivergence
from rbmlab.core.supervised.backpropagation import Backpropagation
from rbmlab.core.supervised.heads import Classes
from rbmlab.core.supervised.network import unroll
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from rbmlab.testing.penalties import penalty_value
from tests.helpers import random_rbm, some_rows


@pytest.mark.parametrize("units", [Bernoulli(), Gaussian(0.5), Categorical(2), Counts()])
def test_the_autoencoder_against_autograd(units):
    rbm, penalty = random_rbm(copy.deepcopy(units)), Laplace(0.3)
    rows, block = some_rows(rbm, 7), rbm.blocks["v"]
    activity = rbm.phase(rows).activity
    field = block.field(activity)
    loss = (block.log_partition(field, rbm.draws(rows)) - (field * rows["v"]).sum(-1)).mean()
    (loss + penalty_value(penalty, activity, [])).backward()
    learner = AutoencoderGradient(rbm, ContrastiveDivergence(), penalty)
    found, _ = learner.gradients(Batch(rows, 7), {}, seeded())
    assert_close([found[p] for p in rbm.parameters()], [p.grad for p in rbm.parameters()])


@pytest.mark.parametrize("frozen", [0, 1, 2])
@pytest.mark.parametrize("hidden", [Bernoulli(), Gaussian(0.5), Categorical(3)])
def test_backpropagation_against_autograd(hidden, frozen):
    rbms = [random_rbm(hidden=copy.deepcopy(hidden)), random_rbm(size=3, hidden_size=5)]
    network = unroll(rbms, 3)
    network[-1].weight.data.normal_(generator=seeded())
    inputs, labels = some_rows(rbms[0], 6)["v"], torch.arange(6) % 3
    shares = torch.linspace(0, 1, 6).double()
    learner = Backpropagation(network, Classes(3, 0.1), 0.3, 0.2, frozen)
    found, _ = learner.gradients(Batch({"v": inputs}, 6, labels, shares), {}, seeded(5))
    values, generator = inputs, seeded(5)
    for layer, rate in zip(network, [0.2, 0.3, 0.3], strict=True):
        values = layer(values * dropout_mask(values, rate, generator) / (1 - rate))
    losses = cross_entropy(values, labels, reduction="none", label_smoothing=0.1)
    wanted = torch.autograd.grad(losses @ shares / 6, learner.trained)
    assert len(found) == 2 * (3 - frozen)
    assert_close([found[p] for p in learner.trained], list(wanted), atol=1e-6, rtol=1e-6)
    assert_close(learner.outputs(inputs), network(inputs))


@pytest.mark.parametrize("onednn", {False, products.ONEDNN})
@pytest.mark.parametrize("shape", [(100, 200, 150), (3, 4, 5), (2, 30, 20, 9), (2, 30, 20, 40)])
@torch.no_grad()
def test_every_kernel_gives_the_plain_product(shape, onednn, monkeypatch):
    monkeypatch.setattr(products, "ONEDNN", onednn)
    *lead, rows, inner, columns = shape
    left, right = torch.randn(*lead, inner, rows).mT, torch.randn(*lead, inner, columns)
    bias, plain = torch.randn(*lead, columns), left.double() @ right.double()
    for a, b in [(left, right), (left.contiguous(), right.mT.contiguous().mT)]:
        assert_close(products.product(a, b), plain.float(), atol=1e-4, rtol=0)
        wanted = (plain + bias.unsqueeze(-2)).float()
        assert_close(products.product(a, b, bias), wanted, atol=1e-4, rtol=0)
