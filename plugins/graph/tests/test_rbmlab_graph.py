import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from rbmlab_graph import Graph, PseudoLikelihood

import rbmlab
from rbmlab.estimators import DBNClassifier, RBMTransformer
from rbmlab.testing import check_machine, check_objective


def test_passes_the_checks():
    check_objective(PseudoLikelihood())
    check_machine(Graph([[1, 2, 3], [3, 4], [5, 9]]), hidden_sizes=[3, 2])


def test_the_loss_averages_to_the_pseudo_likelihood():
    generator = torch.Generator().manual_seed(0)
    weights = (torch.randn(shape, generator=generator) for shape in [(3, 2), (3,), (2,)])
    rbm = rbmlab.RBM.from_weights(*weights)
    states = torch.tensor([*itertools.product([0.0, 1.0], repeat=3)])
    scores = -rbm.free_energy(states).view(2, 2, 2)
    wanted = -sum(scores.log_softmax(axis) for axis in range(3)).flatten()
    found = PseudoLikelihood(flips=50_000).loss(rbm, rbm.phase(states), generator)
    torch.testing.assert_close(found, wanted, atol=0.05, rtol=0)


def pairs(count=400):
    """b repeats a, and d repeats c."""
    return pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(count, 2)).repeat(2, 1)
    ).set_axis([*"abcd"], axis=1)


@pytest.mark.parametrize("objective", ["likelihood", "pseudo_likelihood"])
def test_a_graph_learns_along_its_edges_alone(objective, tmp_path):
    config = {"model.machine": Graph([["a", "b"], ["c", "d"]]), "model.objective": objective}
    config |= {"model.sampler": "cd", "model.init_std": 0.5}
    model = RBMTransformer(2, learning_rate=0.5, random_state=0, config=config).fit(pairs())
    model.save(tmp_path / "model.ckpt")
    model = pickle.loads(pickle.dumps(rbmlab.load(tmp_path / "model.ckpt")))
    assert (model.components_ != 0).tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    assert model.log_likelihood(pairs()).mean() > -1.7  # the best is -1.39, and a guess -2.77
    rows = model.sample(500, given={"a": 1}, steps=50, random_state=0)
    assert rows.b.mean() > 0.9 and 0.2 < rows.d.mean() < 0.8


def test_fine_tuning_keeps_to_the_graph():
    rows = pairs()
    config = {"model.machine": Graph([["a"], ["b"]]), "model.centred": False, "finetune.pieces": 0}
    model = DBNClassifier([2], config=config, random_state=0)
    assert model.fit(rows, rows.a).score(rows, rows.a) == 1
    assert model.fit(rows, rows.c).score(rows, rows.c) < 0.6


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model.machine": Graph([["a"], ["z"]])}, "no column 'z'"),
        ({"model.machine": Graph([["a"]])}, "has 1 hidden units"),
        ({"model.objective": "pseudo_likelihood"}, "draws nothing"),
        (
            {"model": {"objective": "pseudo_likelihood", "sampler": "cd", "hidden_sizes": [2, 2]}},
            "In layer2: PseudoLikelihood: It cannot flip fractions",
        ),
    ],
)
def test_what_cannot_work_is_refused(config, message):
    with pytest.raises(rbmlab.RbmlabError, match=message):
        RBMTransformer(2, config=config).fit(pairs())
