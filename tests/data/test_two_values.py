"""Data of -1 and +1, and the levels that a categorical declares."""

import numpy as np
import pandas as pd
import pytest

import rbmlab
from rbmlab.estimators import RBMTransformer
from rbmlab.io.examples import Examples
from tests.helpers import GENERATIVE, INTO, load


def spins(*shape):
    """With one that is always up, and one that is always down."""
    values = np.random.default_rng(0).choice([-1, 1], (80, np.prod(shape)))
    values[:, :2] = 1, -1
    return values.reshape(-1, *shape)


@pytest.mark.parametrize("shape", [(9,), (300,), (4, 4)], ids=str)
@pytest.mark.parametrize("flags", ["", "--model.visible_units spin --data.binarize sample"])
def test_spins_reach_the_model_as_they_are(shape, flags, cli):
    np.save("spins.npy", values := spins(*shape))
    output = cli(f"{GENERATIVE} --data.path spins.npy --model.sampler cd {flags} {INTO} run")
    model = rbmlab.load("run")
    assert "spin - 8" in output and "compiled" in output
    machine, flat = model.machine_, values.reshape(80, -1)
    [seen] = machine.from_data(model.model_.encode(values).dense()).values()
    assert (seen.numpy() == flat).all() and (model.score_samples(values) < 0).all()
    assert {*np.unique(model.sample(20, steps=5))} == {-1, 1}
    assert machine.visible_bias[0] > 1 > -1 > machine.visible_bias[1]


def test_a_table_with_other_columns_keeps_binary_units():
    frame = pd.DataFrame(spins(4)).assign(height=np.linspace(0, 2, 80))
    assert [*load(Examples(frame), None).splits.schema.encoder.blocks()] == [
        "gaussian",
        "bernoulli",
    ]


@pytest.mark.parametrize("levels", ["ACDW", "CW", "AC"])
@pytest.mark.filterwarnings("error:.*(missing|outside)")
def test_a_declared_level_that_no_row_has_is_unlikely_and_not_missing(levels):
    rng, kind = np.random.default_rng(0), pd.CategoricalDtype([*levels])
    frame = pd.DataFrame({"kept": ["C"] * 300, "free": rng.choice([*levels], 300)}, dtype=kind)
    model = RBMTransformer(4, n_iter=5, visible_units=None, random_state=0)
    model.set_params(config={"data.public": True}).fit(frame)
    new = pd.DataFrame({"kept": ["C", levels.replace("C", "")[-1]], "free": "C"})
    usual, unseen = model.free_energy(new)
    assert 3 < unseen - usual < 10
    assert {*model.sample(5, {"kept": new.kept[1]}, steps=2).kept} == {new.kept[1]}


def test_plain_text_declares_nothing_of_the_test_rows():
    pd.DataFrame({"a": [*"xy" * 20, *"pqrstuvw"], "b": [*"mn" * 24]}).to_csv("t.csv", index=False)
    data = rbmlab.create("datamodules", "table", path="t.csv", test_fraction=0.5, public=True)
    assert {*data.splits.schema.encoder.categories["a"]} == {
        *data.splits.dataset.examples.inputs.a.iloc[data.splits.split.train]
    }
