"""Samples of one class of a fine-tuned network, against enumeration."""

import pytest
import torch

from rbmlab import DBN
from rbmlab.core.machines.guided import sample_class
from rbmlab.core.mcmc.gibbs import run_chains
from rbmlab.core.random import seeded
from tests.helpers import all_states, frequencies, random_rbm


@pytest.mark.parametrize("number", [0, 2])
@torch.no_grad()
def test_rows_follow_the_model_times_the_probability_of_their_class(number):
    rbm, states = random_rbm(), all_states(4)
    dbn = DBN().holding([rbm])
    dbn.network = torch.nn.Sequential(torch.nn.Linear(4, 3).double())
    dbn.network[0].weight.normal_(0, 2, generator=seeded())
    dbn.network[0].bias.zero_()
    plain = -rbm.free_energy(states)
    wanted = (plain + dbn.network(states).log_softmax(-1)[:, number]).softmax(0)
    rows = sample_class(dbn, number, 3, 20_000, 40, seeded(), run_chains).rows["v"]
    assert (wanted - plain.softmax(0)).abs().max() > 0.05
    assert frequencies(rows, states) == pytest.approx(wanted, abs=0.015)
