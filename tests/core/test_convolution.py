"""The convolutional RBM against a dense one whose weights are tied by hand."""

import itertools
import math

import pytest
import torch

from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.attribution import attribution_of, score_changes
from rbmlab.core.likelihood.partition import annealed_log_partition, exact_log_partition
from rbmlab.core.machines.convolution import ConvolutionalRBM, Filters
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import L1, Combined, Quadratic
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import ContrastiveDivergence, Tempering
from rbmlab.core.units import Bernoulli, Gaussian
from rbmlab.core.units.pooled import Pooled
from tests.helpers import all_states, frequencies, some_rows

CASES = [
    ((4, 4, 1), 3, 2, Bernoulli),
    ((5, 7, 3), 2, 3, Gaussian),  # whose filters hang over the lower edge
    ((4, 5, 2), 3, 2, Bernoulli),  # and over the right one
    ((3, 4, 2), 2, 1, Gaussian),
    ((3, 3, 1), 3, 1, Bernoulli),
]
cases = pytest.mark.parametrize("case", CASES, ids=str)


@torch.no_grad()
def convolutional(shape, kernel, pool, units, filters=2):
    rbm = ConvolutionalRBM("v", Filters(units(), shape, filters, kernel, pool)).double()
    generator = seeded(shape)
    for parameter in rbm.parameters():
        parameter.normal_(0, 0.7, generator=generator)
    return rbm


def tied(rbm):
    """W, by laying each filter on an empty image at each position in turn."""
    block = rbm.blocks["v"]
    (height, width, channels), kernel, pool = block.shape, block.kernel, block.pool
    columns = []
    for i, j, y, x, number in itertools.product(*map(range, (pool, pool, *block.pools))):
        image = block.weight.new_zeros(height + pool, width + pool, channels)
        top, left = y * pool + i, x * pool + j
        patch = block.weight[:, number].view(kernel, kernel, channels)
        image[top : top + kernel, left : left + kernel] = patch
        columns.append(image[:height, :width].flatten())
    return torch.stack(columns, 1)


@torch.no_grad()
def dense(rbm):
    block, size = rbm.blocks["v"], rbm.hidden_size
    hidden = Bernoulli() if block.pool == 1 else Pooled(block.pool**2)
    twin = RBM({"v": Block(type(block.units)(), block.size, size)}, hidden, size).double()
    twin.blocks["v"].weight.copy_(tied(rbm))
    twin.blocks["v"].bias.copy_(block.bias)
    twin.bias.copy_(rbm.filter_bias[torch.arange(size) % block.pools[2]])
    return twin


@cases
@pytest.mark.parametrize("leading", [(5,), (2, 3), (0,), (2, 0)])
def test_it_is_the_dense_rbm(case, leading):
    rbm = convolutional(*case)
    twin, rows = dense(rbm), some_rows(rbm, math.prod(leading))["v"].unflatten(0, leading)
    torch.testing.assert_close(rbm.phase(rows), twin.phase(rows))
    torch.testing.assert_close(rbm.free_energy(rows), twin.free_energy(rows))
    hidden = rbm.phase(rows).activity
    torch.testing.assert_close(rbm.mean_visible(hidden), twin.mean_visible(hidden))


@cases
def test_its_gradient_is_the_mean_of_the_dense_ones_over_the_positions(case):
    rbm = convolutional(*case)
    twin, batch, block = dense(rbm), Batch(some_rows(rbm, 6), 6), rbm.blocks["v"]
    twin.hidden = rbm.hidden  # so that both draw alike
    found = AutogradGradient(rbm, ContrastiveDivergence(2)).gradients(batch, {}, seeded())[0]
    each = ContrastiveGradient(twin, ContrastiveDivergence(2)).gradients(batch, {}, seeded())[0]
    (summed,) = torch.autograd.grad(tied(rbm), block.weight, each[twin.blocks["v"].weight])
    torch.testing.assert_close(found[block.weight], summed / rbm.positions)
    torch.testing.assert_close(found[rbm.filter_bias], each[twin.bias].view(-1, 2).mean(0))
    torch.testing.assert_close(found[block.bias], each[twin.blocks["v"].bias])


@cases
def test_a_penalty_sees_each_filters_mean_activity_and_its_weights(case):
    rbm = convolutional(*case)
    batch, shared = Batch(some_rows(rbm, 6), 6), rbm.shared_parameters
    plain, pulled = (
        AutogradGradient(rbm, ContrastiveDivergence(), own).gradients(batch, {}, seeded())[0]
        for own in (None, Combined([Quadratic(3, 0.1), L1(0.2)]))
    )
    means = rbm.phase(batch.visible).activity.reshape(-1, 2).mean(0)
    cost = 3 * (means - 0.1).square().sum() + 0.2 * rbm.blocks["v"].weight.abs().sum()
    for own, wanted in zip(shared, torch.autograd.grad(cost, shared), strict=True):
        torch.testing.assert_close(pulled[own] - plain[own], wanted)


def test_pools_against_enumeration():
    units, field = Pooled(3), torch.tensor([0.5, -1.0, 2.0, 0.0, -0.3, 1.0], dtype=torch.float64)
    states = all_states(6)
    states = states[(states.view(-1, 3, 2).sum(1) <= 1).all(-1)]
    shares = (states @ field).softmax(0)
    torch.testing.assert_close(units.log_partition(field), (states @ field).logsumexp(0))
    torch.testing.assert_close(units.mean(field), shares @ states)
    torch.testing.assert_close(units.pooled(field), shares @ states.view(-1, 3, 2).amax(1))
    drawn = units.sample(field.expand(50_000, -1), seeded())
    torch.testing.assert_close(frequencies(drawn, states), shares, atol=0.008, rtol=0)
    assert frequencies(drawn, states).sum().item() == pytest.approx(1)
    assert units.log_partition(1000 * field).item() == pytest.approx(3000)


@torch.no_grad()
def test_chains_and_annealing_reach_its_distribution():
    rbm, states, generator = convolutional((3, 3, 1), 2, 2, Bernoulli), all_states(9), seeded()
    found = annealed_log_partition(rbm, 300, 100, generator).log_z
    torch.testing.assert_close(found, exact_log_partition(dense(rbm)), atol=0.03, rtol=0)
    sampler, rows = Tempering(steps=20, temperatures=2), rbm.phase(states.repeat(20, 1))
    drawn = sampler.draw(rbm, rows, sampler.start(rbm, rows, generator), generator)[0].visible["v"]
    wanted = (-rbm.free_energy(states)).softmax(0) @ states
    torch.testing.assert_close(drawn.mean(0), wanted, atol=0.02, rtol=0)


@cases
@torch.no_grad()
def test_the_blame_of_a_pixel_is_a_close_lower_bound(case):
    rbm = convolutional(*case)
    rbm.blocks["v"].weight.mul_(0.2)
    rows, asked = rbm.phase(some_rows(rbm, 4)), ("v", slice(4, 5), all_states(1))
    gap = score_changes(dense(rbm), rows, *asked) - attribution_of(rbm, rows)(*asked)
    assert gap.min() > -1e-12 and gap.max() < 0.3
