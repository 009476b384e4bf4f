"""Training on rows with missing cells, and on rows with weights."""

import numpy as np
import pandas as pd
import pytest
import torch

import rbmlab
from rbmlab import RbmlabError
from rbmlab.data.prepare import prepare
from rbmlab.estimators import RBMTransformer
from tests.helpers import BY_GIBBS, INTO, assert_same_weights, documents, load, on_ranks, write

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

BITS = {
    "model.sampler": {"class_path": "persistent", "steps": 3, "chains": 300},
    "model.centred": True,
    "model.schedule": "linear",
    "model.bias_from_data": True,
}
FIT = "fit --config table/rbm --data.path rows.csv --model.hidden_sizes [6] --data.batch_size 20"
FIT += f" {BY_GIBBS}"


def twins(count=1000):
    """Two bits that agree in nine rows of ten."""
    rng = np.random.default_rng(0)
    first = rng.random(count) < 0.5
    return np.c_[first, first ^ (rng.random(count) < 0.1)].astype(float)


def probabilities(rows, **settings):
    own = {"batch_size": 100, "n_iter": 150, "learning_rate": 1.0, "random_state": 0}
    model = RBMTransformer(3, **own, config=BITS | settings).fit(rows)
    states = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    return np.exp(model.log_likelihood(states))


@pytest.mark.parametrize("path", ["kernels", "eager"])
def test_cells_that_are_missing_by_another_column_leave_the_distribution_right(path, request):
    if path == "eager":
        request.getfixturevalue("eager")
    rows = twins()
    wanted = np.bincount((rows @ [2, 1]).astype(int)) / len(rows)
    rows[(rows[:, 0] == 1) & (np.arange(len(rows)) % 5 < 3), 1] = np.nan
    assert probabilities(rows) == pytest.approx(wanted, abs=0.03)
    filled = np.nan_to_num(rows, nan=np.nanmean(rows[:, 1]))
    assert probabilities(filled)[3] < wanted[3] - 0.1


def test_a_young_model_is_not_asked_for_fills_which_would_be_wild(cli, people):
    messy(people)
    cli(f"{FIT} --model.init_std 3 --model.epochs 20 --trainer.max_epochs 1 {INTO} run")
    fills = torch.load("run/last.ckpt", weights_only=True)["progress"]["gaps"]["gaussian"]
    assert fills.std().item() == pytest.approx(1, abs=0.3) and fills.abs().max() < 4


def test_weights_give_the_distribution_of_rows_repeated():
    rows = pd.DataFrame([[0, 0, 50], [0, 1, 0], [1, 0, 15], [1, 1, 35]] * 200, columns=[*"abw"])
    assert probabilities(rows, **{"data.weight": "w"}) == pytest.approx(
        [0.5, 0, 0.15, 0.35], abs=0.03
    )


def test_weights_count_in_the_means_and_the_base_rates_and_are_no_input():
    rows = pd.DataFrame({"x": [1.0, 2, 6, 99], "c": [*"abcd"], "w": [1, 1, 2, 0]})
    data = load(pd.concat([rows] * 250), None, weight="W")
    encoder = data.splits.schema.encoder
    assert encoder.used == ["x", "c"] and encoder.categories["c"] == [*"abc"]
    assert encoder.groups["gaussian"]["shift"].item() == pytest.approx(3.75)
    block = rbmlab.fit(rbmlab.Pretraining([2], 0), data).machine.first.blocks["categorical"]
    assert block.base_field.softmax(0).tolist() == pytest.approx([0.25, 0.25, 0.5], abs=0.002)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "line 3, column 'w', is missing"), ("-1", "'-1' at line 3"), ("2kg", "'2kg' at line 3")],
)
def test_a_bad_weight_is_named(cell, message):
    write("rows.csv", "x,w", "0.5,1", f"1.5,{cell}", *["2.5,2"] * 20)
    with pytest.raises(RbmlabError, match=message):
        prepare(load("rows.csv", None, weight="w"), 0)


def test_weights_are_read_as_other_numbers_are_and_belong_to_the_data():
    write("rows.csv", "x;w", "0,5;0,5", "1,5;1,5")
    first = load("rows.csv", None, weight=-1)
    assert first.splits.train.weights.tolist() == [0.5, 1.5]
    write("other.csv", "x;w", "0,5;1,5", "1,5;0,5")
    assert (
        load("other.csv", None, weight=-1).splits.dataset.fingerprint
        != first.splits.dataset.fingerprint
    )
    with pytest.raises(RbmlabError, match="weight 0"):
        prepare(load(pd.DataFrame({"x": [1.5, 2], "w": 0}), None, weight="w"), 0)


def test_documents_have_weights_too():
    table = pd.DataFrame({"body": documents(4)[0], "w": [1, 1, 2, 4]})
    data = rbmlab.create(
        "datamodules", "text", path=table, weight="w", validation=0, test_fraction=0
    )
    assert data.splits.train.weights.tolist() == [0.5, 0.5, 1, 2]


def test_the_datas_own_rows_keep_their_means_and_partial_fit_draws_its_gaps():
    rows = twins(200)
    rows[::2, 1] = np.nan
    data = load(rows, None)
    before = data.splits.train.blocks["bernoulli"].clone()
    rbmlab.fit(rbmlab.Pretraining([3, 2], 2), data)
    assert torch.equal(data.splits.train.blocks["bernoulli"], before)
    model = RBMTransformer(
        3, batch_size=200, learning_rate=1.0, random_state=0, config=BITS | {"model.init_std": 1}
    )
    for _ in range(200):
        model.partial_fit(rows)
    assert model.impute(np.array([[0, np.nan], [1, np.nan]]))[:, 1] == pytest.approx(
        [0.1, 0.9], abs=0.12
    )


def messy(people):
    table = people.mask(np.random.default_rng(0).random(people.shape) < 0.2)
    table.assign(w=np.arange(len(table)) % 3).to_csv("rows.csv", index=False)


@pytest.mark.parametrize("flags", ["", "--data.bins 4 --model.sampler persistent"])
def test_a_run_with_gaps_weights_and_a_ladder_resumes_exactly(flags, cli, people, monkeypatch):
    monkeypatch.setattr("rbmlab.training.pretraining.BATCHES_PER_IMPUTATION", 4)
    messy(people)
    fit = f"{FIT} --data.weight w --model.epochs 4 --model.lr 0.1 {flags}"
    cli(f"{fit} {INTO} whole")
    cli(f"{fit} --trainer.max_steps 15 {INTO} cut")
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_steps -1")
    assert_same_weights("whole", "cut")
    first, second = (
        rbmlab.load(run).sample(5, steps=2, random_state=0) for run in ("whole", "cut")
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "chains"), [("trajectory", 10), ("tempering", 20)])
def test_two_ranks_train_on_them_and_leave_their_chains(sampler, chains, people):
    messy(people)
    flags = f"--data.weight w --model.epochs 4 --model.sampler {sampler} --trainer.accelerator cpu"
    on_ranks(2, f"{FIT} {flags} {INTO} run")
    model = rbmlab.load("run")
    assert model.machine_.first.chains["hidden"].shape[1:] == (chains, 6)
    assert model.sample(5, steps=2).notna().all(axis=None)
