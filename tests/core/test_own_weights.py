"""An RBM from a researcher's own numbers, through public names alone."""

import numpy as np
import pytest
import torch

import rbmlab
from rbmlab import RBM, RbmlabError
from tests.helpers import all_states, frequencies

W, A, B = np.array([[1, -0.5], [-1, 2], [0.5, 0.25]]), [0.1, -0.2, 0.3], [-0.4, 0.2]


def energies():
    """E of every v down and every h across."""
    v, h = all_states(3).numpy(), all_states(2).numpy()
    return torch.tensor(-(v @ A)[:, None] - h @ B - v @ W @ h.T)


def test_energies_and_log_z_have_their_worked_values():
    rbm = RBM.from_weights(W, A, B)
    assert rbm.log_partition() == pytest.approx(4.480997)
    found = -rbm.free_energy([[1, 0, 1], [0, 1, 1]]) - rbm.log_partition()
    assert found.tolist() == pytest.approx([-2.025202, -1.507072])
    torch.testing.assert_close(rbm.energy(all_states(3)[:, None], all_states(2)), energies())
    assert rbm.weight.tolist() == W.tolist() and rbm.weight.data_ptr() != W.ctypes.data
    assert [*rbm.visible_bias.tolist(), *rbm.hidden_bias.tolist()] == pytest.approx(A + B)


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_gibbs_steps_reach_the_distribution_at_their_temperature(temperature):
    rbm, generator = RBM.from_weights(W, A, B), torch.Generator().manual_seed(0)
    rows = rbm.gibbs(np.zeros((20_000, 3)), generator, steps=30, temperature=temperature)
    wanted = (-energies() / temperature).logsumexp(1).softmax(0)
    assert frequencies(rows, all_states(3)) == pytest.approx(wanted, abs=0.012)


def test_without_a_generator_the_steps_follow_torchs_seed():
    rbm, rows = RBM.from_weights(W, A, B), torch.zeros(50, 3)
    with torch.random.fork_rng():
        found = [(torch.manual_seed(seed), rbm.gibbs(rows))[1].tolist() for seed in (1, 1, 2)]
    assert found[0] == found[1] != found[2]


def test_other_units_and_the_length_of_a_document():
    rbm = RBM.from_weights(W, A, B, visible=rbmlab.create("units", "counts"))
    assert rbm.log_partition(length=3) == pytest.approx(7.220658)
    with pytest.raises(RbmlabError, match="length"):
        rbm.log_partition()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBM.from_weights(W.T, A, B), r"not \[2, 3\], \[3\], \[2\]"),
        (lambda: RBM.from_weights(W * np.nan, A, B), "finite"),
        (lambda: RBM.from_weights(W, A, B, hidden="gaussian"), "rbmlab.create"),
        (lambda: RBM.from_weights(W, A, B).free_energy([[0, 1]]), "rows of 3 visible"),
        (lambda: RBM.from_weights(W, A, B).gibbs([[0, 1, 0]], temperature=0), "above 0"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(RbmlabError, match=message):
        call()
