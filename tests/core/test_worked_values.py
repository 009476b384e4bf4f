"""Values found by enumeration and finite differences in float64, independently of this code."""

import math

import pytest
import torch
from pytest import approx

from rbmlab.core.blocks import Block
from rbmlab.core.labels import LABEL, Label, LabelBlock, hidden_activity, posterior
from rbmlab.core.likelihood.partition import exact_log_partition
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import CrossEntropy, L1Activity, Laplace, Quadratic
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import ContrastiveDivergence
from rbmlab.core.units import Bernoulli, Counts
from rbmlab.evaluation.metrics.rows import hoyer
from rbmlab.testing.penalties import penalty_value

ROWS = {"v": torch.tensor([[1.0, 0, 1], [0, 1, 1]]).double()}
DOCUMENT = {"v": torch.tensor([[2.0, 0, 1]]).double()}


def close(wanted):
    return approx(wanted, abs=1e-6)


@torch.no_grad()
def worked(units, labelled=False):
    blocks = {"v": Block(units, 3, 2)}
    blocks["v"].weight.copy_(torch.tensor([[1, -0.5], [-1, 2], [0.5, 0.25]]))
    blocks["v"].bias.copy_(torch.tensor([0.1, -0.2, 0.3]))
    if labelled:
        blocks[LABEL] = LabelBlock(Label(code="binary"), 3, 2)
        blocks[LABEL].weight.copy_(torch.tensor([[0.7, -0.3], [-0.6, 0.9]]))
        blocks[LABEL].bias.copy_(torch.tensor([0.2, -0.1]))
    rbm = RBM(blocks, Bernoulli(), 2)
    rbm.bias.copy_(torch.tensor([-0.4, 0.2]))
    return rbm.double()


def test_binary_rbm():
    rbm = worked(Bernoulli())
    log_z, activity = exact_log_partition(rbm), rbm.phase(ROWS).activity
    assert log_z.item() == close(4.480997)
    assert (-rbm.free_energy(ROWS) - log_z).tolist() == close([-2.025202, -1.507072])
    assert activity.mean(0).tolist() == close([0.519655, 0.704032])
    assert hoyer(activity).mean().item() == close(0.231034)


@pytest.mark.parametrize(
    ("penalty", "wanted"),
    [
        (Laplace(1, 0.05, 0.5), [-0.661240, 0.153572, 0.087313, 0.073242]),
        (Quadratic(1, 0.05), [0.648334, 0.184514, 0.211234, 0.087999]),
        (L1Activity(1), [1.223687, 0.196435, 0.161486, 0.093685]),
        (CrossEntropy(1, 0.05), [1.903494, 0.369598, 0.506870, 0.176271]),
    ],
)
def test_penalties(penalty, wanted):
    rbm = worked(Bernoulli())
    block = rbm.blocks["v"]
    plain, penalised = (
        ContrastiveGradient(rbm, ContrastiveDivergence(), own).gradients(
            Batch(ROWS, 2), {}, seeded()
        )[0]
        for own in (None, penalty)
    )
    added = {parameter: penalised[parameter] - plain[parameter] for parameter in plain}
    value = penalty_value(penalty, rbm.phase(ROWS).activity, [])
    assert [value.item(), *added[rbm.bias].tolist(), added[block.weight][0, 0].item()] == close(
        wanted
    )
    assert not added[block.bias].any()


def test_laplace_has_no_slope_at_the_target():
    assert Laplace(1, 0.25, 0.5).mean_slope(torch.tensor([0.25])).item() == 0


def test_replicated_softmax():
    rbm = worked(Counts())
    log_z = exact_log_partition(rbm, torch.tensor([3.0])).item()
    log_p = -rbm.free_energy(DOCUMENT).item() - log_z
    assert [log_z, log_p, math.exp(-log_p / 3)] == close([7.220658, -4.558692, 4.570233])
    assert rbm.phase(DOCUMENT).activity[0].tolist() == close([0.785835, 0.462570])


def test_supervised_replicated_softmax():
    rbm = worked(Counts(), labelled=True)
    codes = rbm.blocks[LABEL].codes
    assert codes.tolist() == [[0, 1], [1, 0], [1, 1]]
    probabilities = posterior(rbm, rbm.hidden_field(DOCUMENT), codes)[1].softmax(-1)
    assert probabilities[0].tolist() == close([0.214490, 0.423428, 0.362082])
    assert hidden_activity(rbm, DOCUMENT)[0].tolist() == close([0.806730, 0.531645])
