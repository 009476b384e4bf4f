"""Regression, adversarial rows, pieces and the prior, against autograd and worked values."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.supervised.backpropagation import Backpropagation, Prior, adversarial_distance
from rbmlab.core.supervised.heads import Classes, Quantities
from rbmlab.core.supervised.network import add_pieces, linears_of, rectify, unroll
from rbmlab.core.supervised.piecewise import GAIN, MOST_PIECES, Pieces
from tests.helpers import random_rbm

ROWS = torch.randn(16, 4, generator=seeded("rows"), dtype=torch.float64)
LABELS = torch.arange(16) % 3
VALUES = torch.randn(16, 3, generator=seeded("values"), dtype=torch.float64)
NUMBERS = Quantities(3, torch.zeros(3), torch.ones(3))


def network(pieces=0):
    made = unroll([random_rbm(), random_rbm(size=3, hidden_size=5)], 3)
    if pieces:
        add_pieces(made, Pieces.fit(ROWS, pieces))
    for linear in linears_of(made):
        linear.weight.data.normal_(generator=seeded())
    return made


def gradients(learner, targets, weights=None, unlabelled=None, rows=ROWS):
    batch = Batch({"v": rows}, len(rows), targets, weights, unlabelled)
    found, _ = learner.gradients(batch, {}, seeded())
    return [found[own] for own in learner.trained]


def assert_gradient_of(loss, learner, found):
    assert_close(found, list(torch.autograd.grad(loss, learner.trained)), atol=1e-6, rtol=1e-6)


def moved(loss_of, distance):
    rows = ROWS.clone().requires_grad_()
    return ROWS + distance * normalize(torch.autograd.grad(loss_of(rows), rows)[0], dim=1)


def test_a_rectified_network_has_the_sigmoids_tangents_and_their_gradient():
    rectify(net := network())
    fields = torch.tensor([-3.0, -2.0, 0.0, 1.0, 6.0])
    assert_close(net[0][-1](fields), torch.tensor([0, 0, 0.5, 0.75, 2]))
    learner = Backpropagation(net, Classes(3))
    assert_gradient_of(cross_entropy(net(ROWS), LABELS), learner, gradients(learner, LABELS))


@pytest.mark.parametrize("pieces", [0, 3])
def test_regression_skips_the_targets_that_are_missing(pieces):
    learner, known = Backpropagation(net := network(pieces), NUMBERS), VALUES > -0.5
    loss = (net(ROWS) - VALUES)[known].square().sum() / 2 / 16
    assert_gradient_of(loss, learner, gradients(learner, VALUES.where(known, torch.nan)))


@pytest.mark.parametrize("frozen", [0, 2])
def test_rows_move_along_the_gradient_of_the_unsmoothed_loss(frozen):
    net = network()
    learner = Backpropagation(net, Classes(3, 0.4), frozen_layers=frozen, adversarial=0.7)
    rows = moved(lambda own: cross_entropy(net(own), LABELS), 0.7)
    loss = cross_entropy(net(rows), LABELS, label_smoothing=0.4)
    assert_gradient_of(loss, learner, gradients(learner, LABELS))


def test_a_regressors_rows_move_too():
    learner = Backpropagation(net := network(), NUMBERS, adversarial=0.3)
    rows = moved(lambda own: (net(own) - VALUES).square().sum(), 0.3)
    assert_gradient_of(
        (net(rows) - VALUES).square().sum() / 32, learner, gradients(learner, VALUES)
    )


def test_a_row_that_is_beyond_doubt_still_has_a_direction():
    away = Classes(3).adversarial_direction(
        torch.tensor([[500.0, 0, 0]]), torch.eye(3)[:1], seeded()
    )
    assert away.tolist() == [[-1, 0.5, 0.5]]


def test_rows_without_a_label_aim_at_the_sharpened_prediction():
    learner, unlabelled = Backpropagation(net := network(), Classes(3), adversarial=0.5), LABELS > 0
    own = (net(ROWS).detach() / Classes.TEMPERATURE).softmax(1)
    aims = own.where(unlabelled[:, None], torch.eye(3)[LABELS])
    rows = moved(lambda rows: cross_entropy(net(rows), aims.argmax(1)), 0.5)
    found = gradients(learner, LABELS.where(~unlabelled, -1), unlabelled=unlabelled)
    assert_gradient_of(cross_entropy(net(rows), aims), learner, found)


def test_pseudo_targets_lean_against_a_class_that_has_grown_too_large():
    outputs, unlabelled = (
        torch.tensor([[0.8, 0.2]] * 1000).log(),
        torch.ones(1000, dtype=torch.bool),
    )
    for labels, wanted in [([0, 1], 0.5), ([0, 0, 0, 0, 1], 1 / (1 + 0.25 ** (1 / 0.7)))]:
        aims = Classes(2).for_training(torch.tensor(labels), 0).pseudo_targets(outputs, unlabelled)
        assert aims[0, 0].item() == pytest.approx(wanted, abs=0.01)


def test_a_regressors_own_prediction_is_held_under_a_move_either_way():
    learner, unlabelled = Backpropagation(network(), NUMBERS, adversarial=0.3), LABELS >= 0
    found = gradients(learner, VALUES * torch.nan, unlabelled=unlabelled)
    assert all(own.isfinite().all() and own.any() for own in found)


@pytest.mark.parametrize("regression", [False, True])
def test_the_prior_weighs_as_the_noise_does(regression):
    net = network()
    means = [torch.full_like(linear.weight, 0.2) for linear in linears_of(net)]
    learner = Backpropagation(net, NUMBERS if regression else Classes(3), prior=Prior(means, 0.1))
    errors = (net(ROWS) - VALUES).square()
    loss = errors.sum() / 32 if regression else cross_entropy(net(ROWS), LABELS)
    distance = sum((linear.weight - 0.2).square().sum() for linear in linears_of(net))
    loss = loss + 0.1 * (errors.sqrt().mean().item() if regression else 1) * distance / 2
    assert_gradient_of(loss, learner, gradients(learner, VALUES if regression else LABELS))


@pytest.mark.parametrize("targets", [LABELS, VALUES])
def test_a_weight_is_so_many_copies_of_its_row(targets):
    head, counts = NUMBERS if targets is VALUES else Classes(3), torch.arange(16) % 4
    learner, copies = Backpropagation(network(), head), torch.repeat_interleave(counts)
    weighted = gradients(learner, targets, counts / counts.double().mean())
    assert_close(weighted, gradients(learner, targets[copies], rows=ROWS[copies]))


def test_pieces_of_a_worked_column():
    rows = torch.tensor([[0.0, 0], [1, 1], [2, 0], [6, 1], [10, 0]])
    found = Pieces.fit(rows, 2)(torch.tensor([[1.0, 0], [6, 1], [1000, -1000]]))
    assert found[:, :2].tolist() == [[1, 0], [6, 1], [12.5, -0.25]]
    slope, height = np.polyfit(rows[:, 0], [[0, 0], [0.5, 0], [1, 0], [1, 0.5], [1, 1]], 1)
    wanted = [[0.5, 0], [1, 0.5], [1, 1]] - (height + np.outer([1, 6, 12.5], slope))
    np.testing.assert_allclose(found[:, 2:], GAIN * wanted, atol=1e-6)


def test_pieces_leave_the_pretrained_network_as_it_was():
    net = unroll([random_rbm()], 2)
    before = net[0](ROWS)
    add_pieces(net, Pieces.fit(ROWS, 4))
    assert_close(net[0](ROWS), before)


def test_the_adversarial_distance_follows_the_margin():
    values = torch.tensor([[0.0], [1], [2], [11], [12], [13]])
    apart, mixed = torch.tensor([0, 0, 0, 1, 1, 1]), torch.tensor([0, 1, 0, 1, 0, 1])
    assert adversarial_distance(values, apart) == 1.5  # the other class is a median 10 away
    pairs, classes = torch.tensor([[0.0], [10], [20.8], [30.8]]), torch.tensor([0, 0, 1, 1])
    assert adversarial_distance(pairs, classes) == 1.2  # the margins are 0.8 and 10.8, twice each
    assert adversarial_distance(values, mixed) == pytest.approx(1.5 * 0.03, rel=0.02)
    assert adversarial_distance(values, torch.arange(6)) > 0


def test_the_targets_decide_which_columns_get_pieces():
    rows = torch.randn(5000, 4, generator=seeded("rows"))
    noise = torch.randn(5000, generator=seeded("noise"))
    steps = (20 * rows[:, 2]).floor() % 2
    targets = (2 * rows[:, 0] + rows[:, 1].abs() + steps + noise)[:, None]

    def counts(**options):
        return Pieces.fit(rows, 128, targets, **options).columns.bincount(minlength=4).tolist()

    straight, bent, jagged, idle = counts()
    assert straight == idle == 0 and 2 < bent < 40 < jagged
    assert counts(trends=True) == [8, bent, jagged, 0]
    assert Pieces.fit(rows, 128, rows[:, :1] + noise[:, None]) is None


def test_wide_and_binary_tables_get_few_pieces_or_none():
    wide = torch.randn(400, 600, generator=seeded())
    assert len(Pieces.fit(wide[:, :3], 128).columns) == 3 * 20
    assert len(Pieces.fit(wide[:, :100], 128).columns) == MOST_PIECES
    assert Pieces.fit(wide, 128) is None and Pieces.fit(wide[:, :3].sign(), 128) is None
