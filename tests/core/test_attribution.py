"""Free energies with values summed out or changed, against enumeration and quadrature."""

import pytest
import torch
from torch.testing import assert_close

from rbmlab import Label
from rbmlab.core.likelihood.attribution import score_changes
from rbmlab.core.likelihood.scores import log_score, marginal_log_score
from rbmlab.core.random import seeded
from rbmlab.core.units import Bernoulli, Categorical, Gaussian, Units
from tests.helpers import all_states, random_rbm, some_rows

pytestmark = pytest.mark.usefixtures("no_grad")

GRID = torch.linspace(-15, 15, 601, dtype=torch.float64)[:, None]
CASES = {
    "binary": (Bernoulli, all_states(2), 1.0),
    "one-hot": (lambda: Categorical(2), torch.eye(2).double(), 1.0),
    "real": (lambda: Gaussian(learn_variance=True), GRID, 0.05),
}
"""The units, the values that the last one or two can take, and the space between those."""


def with_each(row, values):
    return torch.cat([row[: -values.shape[1]].expand(len(values), -1), values], 1)


@pytest.mark.parametrize("label", [None, Label()], ids=["plain", "labelled"])
@pytest.mark.parametrize("kind", CASES)
def test_gaps_are_summed_out(kind, label):
    units, values, spacing = CASES[kind]
    rbm = random_rbm(units(), label=label)
    rows = some_rows(rbm, 3)["v"]
    wanted = [(spacing * log_score(rbm, {"v": with_each(row, values)}).exp()).sum() for row in rows]
    rows[:, -values.shape[1] :] = torch.nan
    found = marginal_log_score(rbm, {"v": rows}, 200, 50, seeded())
    assert_close(found, torch.stack(wanted).log(), rtol=0, atol=0.05)


@pytest.mark.parametrize("kind", CASES)
def test_a_change_of_some_values_gains_what_the_free_energy_loses(kind):
    units, values, _ = CASES[kind]
    rbm = random_rbm(units())
    rows = some_rows(rbm, 3)["v"]
    wanted = [rbm.free_energy(row[None]) - rbm.free_energy(with_each(row, values)) for row in rows]
    found = score_changes(rbm, rbm.phase(rows), "v", slice(4 - values.shape[1], 4), values)
    assert_close(found, torch.stack(wanted))


@pytest.mark.parametrize("kind", CASES)
def test_the_units_shares_add_up_to_their_log_partition(kind):
    block = random_rbm(CASES[kind][0]()).blocks["v"]
    fields = block.weight.T
    assert_close(block.units.log_partitions(fields).sum(-1), block.units.log_partition(fields))


def test_a_plugins_units_get_their_shares_from_the_sum():
    fields = random_rbm().weight
    assert_close(Units.log_partitions(Bernoulli(), fields), (1 + fields.exp()).log())
