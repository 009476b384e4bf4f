"""Truncated normals and the units made of them, against quadrature and mpmath."""

from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from scipy.stats import kstest, truncnorm
from sklearn.datasets import load_wine
from torch.testing import assert_close

from rbmlab import RBM, RbmlabError
from rbmlab.core.likelihood.unbounded import LARGEST_FACTOR, limit_weights, unbounded_blocks
from rbmlab.core.random import seeded
from rbmlab.core.units import DoubleReLU, Gaussian, ReLU, Spin
from rbmlab.estimators import DBNClassifier, RBMTransformer
from rbmlab.testing import check_units

FIELDS = [-1e6, -300, -16.1, -15.9, -8.1, -7.9, -2, 0, 2, 7.9, 8.1, 300, 1e6]


@pytest.mark.parametrize("field", FIELDS)
def test_a_relu_keeps_its_digits_in_both_tails(field):
    with mpmath.workdps(50):
        mass = mpmath.ncdf(field) / mpmath.npdf(field)
        wanted = float(mpmath.log(mass)), float(field + 1 / mass)
    units, x = ReLU(), torch.tensor([float(field)])
    assert units.log_partition(x).item() == pytest.approx(wanted[0], rel=1e-6, abs=1e-6)
    assert units.mean(x).item() == pytest.approx(wanted[1], rel=2e-4)
    assert 0 <= units.field_slope(x, units.mean(x), torch.ones(1)) <= 1.0001


@pytest.mark.parametrize("field", FIELDS[1:-1])
def test_a_relu_is_drawn_from_its_distribution(field):
    values = ReLU().sample(torch.full((50_000,), float(field)), seeded()).double()
    assert kstest(values, truncnorm(-field, float("inf"), field).cdf).pvalue > 1e-4


def double(gap, skew):
    units = DoubleReLU()
    units.setup(1)
    units.gap.data.fill_(gap), units.skew.data.fill_(skew)
    return units.requires_grad_(False)


@pytest.mark.parametrize(("gap", "skew"), [(0, 0), (2, 0), (-3, 1), (5, -2), (-20, 0)])
@pytest.mark.parametrize("field", [-9.0, -0.3, 0.0, 4.0])
def test_a_double_relu_against_quadrature(gap, skew, field):
    units, x = double(gap, skew), torch.tensor([field])
    grid = torch.linspace(-50, 50, 1_000_001, dtype=torch.float64)
    scores = field * grid + units.log_base(grid[:, None])
    shares = scores.softmax(0)
    wanted = scores.logsumexp(0).item() + torch.tensor(1e-4).log().item()
    assert units.log_partition(x).item() == pytest.approx(wanted, rel=1e-5, abs=1e-4)
    assert units.mean(x).item() == pytest.approx((shares @ grid).item(), rel=1e-4, abs=1e-4)
    values, below = units.sample(x.expand(20_000, 1), seeded())[:, 0].double(), shares.cumsum(0)
    assert kstest(below[torch.searchsorted(grid, values)], "uniform").pvalue > 1e-4


def test_a_double_relu_starts_as_a_normal_and_ends_as_a_spin():
    fields, normal = torch.linspace(-3, 3, 13)[:, None], Gaussian()
    normal.setup(1)
    assert_close(double(0, 0).log_partition(fields), normal.log_partition(fields))
    assert_close(double(-30, 0).mean(fields), Spin().mean(fields), atol=0.01, rtol=0)


@pytest.mark.parametrize(("gap", "skew"), [(0, 0), (300, 200), (-300, -200), (-300, 0)])
def test_no_gradient_is_lost_in_the_tails(gap, skew):
    units = double(gap, skew).requires_grad_()
    fields = torch.tensor(FIELDS)[:, None].requires_grad_()
    loss = units.log_partition(fields).sum() + units.mean(fields).sum()
    slopes = torch.autograd.grad(loss, [fields, *units.parameters()])
    assert all(own.isfinite().all() for own in (loss, *slopes, units.sample(fields, seeded())))


def test_the_built_in_spin_passes_the_checks_whoever_has_its_name():
    check_units(Spin())


@pytest.mark.parametrize("visible", [Gaussian(), ReLU()], ids=str)
def test_only_rectified_units_may_face_unbounded_ones(visible):
    weights = torch.zeros(2, 3), torch.zeros(2), torch.zeros(3)
    assert RBM.from_weights(*weights, visible, ReLU()).free_energy(torch.ones(1, 2)).isfinite()
    with pytest.raises(RbmlabError, match="both unbounded"):
        RBM.from_weights(*weights, visible, Gaussian())


def facing(weight):
    return RBM.from_weights(weight, [0.0], [0.0] * len(weight[0]), Gaussian(4.0), ReLU())


def test_a_model_without_a_partition_function_is_refused_and_can_be_confined():
    """It has one while the square of each side's weights, times the variance, is below 1."""
    assert facing([[0.45, -0.45]]).log_partition(steps=10) > 0
    with pytest.raises(RbmlabError, match="no partition function"):
        (rbm := facing([[0.4, 0.4]])).log_partition(steps=10)
    with torch.no_grad():
        limit_weights(rbm, unbounded_blocks(rbm))
    assert_close(rbm.weight, torch.full((1, 2), (LARGEST_FACTOR / 8) ** 0.5))


@pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
@pytest.mark.parametrize("visible", ["gaussian", "relu"])
def test_persistent_chains_keep_two_unbounded_layers_in_hand(visible):
    X = load_wine().data
    settings = {"model.hidden_units": "relu", "model.init_std": 1}
    model = RBMTransformer(
        20, learning_rate=0.01, visible_units=visible, config=settings, random_state=0
    ).fit(X)
    assert np.isfinite(model.log_likelihood(X, steps=100)).all()
    chains, _ = model.model_.machine.sample(50, 200, torch.Generator())
    assert all(own.isfinite().all() for own in chains.values())


def test_a_stack_of_relus_classifies_and_says_that_it_cannot_sample(cli, refused):
    X, y = load_wine(return_X_y=True)
    model = DBNClassifier([32, 16], config={"model.hidden_units": "relu"}, random_state=0)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    model.save("run/model.ckpt")
    assert "no partition function" in refused("sample --ckpt_path run")
    cli("report run")
    assert "no partition function" in Path("run/report.html").read_text()
