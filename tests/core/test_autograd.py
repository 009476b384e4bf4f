"""The gradients by autograd, against the closed forms that they stand in for."""

import copy

import pytest
import torch
from torch.testing import assert_close

from rbmlab.core.labels import Label
from rbmlab.core.objectives.autoencoder import AutoencoderGradient
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.losses import Reconstruction
from rbmlab.core.penalties import L1, Combined, Laplace
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent
from rbmlab.core.supervised.backpropagation import AutogradBackpropagation, Backpropagation, Prior
from rbmlab.core.supervised.heads import Classes
from rbmlab.core.supervised.network import weights_of
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from tests.core.test_gradients import RowsAndWeights
from tests.core.test_tuning import LABELS, NUMBERS, VALUES, gradients, network
from tests.helpers import random_rbm, some_rows

UNITS = [Bernoulli(), Gaussian(0.5), Categorical(2), Counts()]


def assert_alike(rbm, *learners):
    batch, results = Batch(some_rows(rbm, 7), 7, torch.arange(7) % 4 - 1), []
    for learner in learners:
        chains = learner.start(Batch(some_rows(rbm, 3), 3, torch.arange(3)), seeded())
        found, chains = learner.gradients(batch, chains, seeded())
        results.append([chains, *(found[own] for own in rbm.parameters())])
    assert_close(*results)


@pytest.mark.parametrize("units", [*UNITS, Gaussian(learn_variance=True)], ids=repr)
@pytest.mark.parametrize("label", [None, Label(weight=2, generative=0.5, discriminative=3)])
@pytest.mark.parametrize("sampler", [ContrastiveDivergence(2), Persistent()], ids=type)
def test_the_likelihood(units, label, sampler):
    rbm = random_rbm(copy.deepcopy(units), label=label)
    penalty = Combined([Laplace(0.3), RowsAndWeights(), L1(0.1)])
    assert_alike(
        rbm,
        *(kind(rbm, sampler, penalty, True) for kind in (ContrastiveGradient, AutogradGradient)),
    )


@pytest.mark.parametrize("units", UNITS, ids=repr)
def test_the_autoencoder(units):
    told = random_rbm(copy.deepcopy(units)), ContrastiveDivergence(), Laplace(0.3)
    assert_alike(
        told[0], AutoencoderGradient(*told), AutogradGradient(*told, objective=Reconstruction())
    )


@pytest.mark.parametrize("frozen", [0, 1, 2])
@pytest.mark.parametrize("adversarial", [0, 0.3])
@pytest.mark.parametrize(("head", "targets"), [(Classes(3, 0.1), LABELS), (NUMBERS, VALUES)])
def test_fine_tuning(frozen, adversarial, head, targets):
    net = network()
    prior = Prior([torch.full_like(own, 0.2) for own in weights_of(net)], 0.1)
    told = {"frozen_layers": frozen, "adversarial": adversarial, "prior": prior}
    learners = (
        kind(net, head, 0.3, 0.2, **told) for kind in (Backpropagation, AutogradBackpropagation)
    )
    shares = torch.linspace(0, 2, 16).double()
    assert_close(*(gradients(own, targets, shares, LABELS == 0) for own in learners))
