"""Sampling, scoring and imputing from Python, in raw rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import rbmlab
from rbmlab import RbmlabError, RbmlabWarning
from rbmlab.estimators import DBNClassifier, RBMTransformer, TopicModel
from tests.helpers import INTO, TOPICS, all_states, documents, frequencies, metrics
from tests.model.test_checkpoints import STORED, table

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

SHARES = {"x": 0.6, "y": 0.3, "z": 0.1}


def clusters(count=300, seed=0):
    """Three far groups, in each of which `b` is about `a`. `paid` is mostly 0."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.repeat([0, 1, 2], [round(count * own) for own in SHARES.values()]))
    a = 10 * kinds + rng.normal(size=count)
    return pd.DataFrame(
        {
            "kind": np.array([*SHARES])[kinds],
            "a": a.round(1),
            "b": (a + rng.normal(size=count)).round(2),
            "paid": np.where(np.arange(count) % 10 < 7, 0, 5 * rng.integers(1, 99, count)),
        }
    )


@pytest.fixture(scope="module", params=["table/rbm", "table/synthetic"])
def model(request):
    own = {"n_iter": 400, "random_state": 0, "config": request.param}
    return RBMTransformer(24, **own).fit(clusters())


def test_samples_have_the_groups_in_their_shares(model):
    """Over four fits, since about one in eight misses by more, and rounding decides which."""
    others = [clone(model).set_params(random_state=seed).fit(clusters()) for seed in (1, 2, 3)]
    kinds = [own.sample(5000, steps=100, random_state=0).kind for own in (model, *others)]
    misses = [max(abs((own == k).mean() - share) for k, share in SHARES.items()) for own in kinds]
    assert np.mean(misses) < 0.05


def test_samples_have_the_groups_in_their_places(model):
    rows = model.sample(1500, steps=100, random_state=0)
    assert list(rows) == list(clusters()) and rows.paid.dtype == int
    assert rows.groupby("kind").a.median().tolist() == pytest.approx([0, 10, 20], abs=4)
    if model.config == "table/synthetic":
        assert (rows.paid == 0).mean() == pytest.approx(0.7, abs=0.04)
        assert not (rows.paid % 5).any() and (rows.a == rows.a.round(1)).all()


def test_what_is_given_is_kept_and_decides_the_rest(model):
    rows = model.sample(200, given={"KIND": "z"}, steps=50, random_state=0)
    assert (rows.kind == "z").all() and rows.a.median() > 15
    rows = model.sample(200, {"a": "10.25", "paid": 35}, steps=50, random_state=0)
    assert (rows.a == 10.25).all() and (rows.paid == 35).all() and (rows.kind == "y").mean() > 0.7
    with pytest.warns(RbmlabWarning, match="outside the training rows' range of 'a'"):
        model.sample(2, {"a": 40}, steps=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"given": {"kind": "w"}}, "No training row has 'w' in 'kind'. Known: 'x', 'y', 'z'"),
        ({"given": {"colour": "red"}}, "no column 'colour'"),
        ({"given": {"a": "tall"}}, "'tall' for the column 'a' is not a finite number"),
        ({"given": {"a": [1, 2]}}, "one value"),
        ({"given": {"paid": 0.5}}, "whole numbers"),
        ({"given": "kind=x"}, "column: value"),
        ({"label": "x"}, "label block"),
        ({"count": 0}, "above 0"),
        ({"count": 2.5}, "whole number"),
    ],
)
def test_what_no_sample_can_have_is_refused(model, settings, message):
    with pytest.raises(RbmlabError, match=message):
        model.sample(**settings)


def test_a_seed_gives_its_samples_again_after_saving_and_pickling(model):
    model.save("model.ckpt")
    models = model, rbmlab.load("model.ckpt"), pickle.loads(pickle.dumps(model))
    found = [own.sample(5, steps=3, random_state=1) for own in models]
    assert found[0].equals(found[1]) and found[0].equals(found[2])
    assert not found[0].equals(model.sample(5, steps=3))


def test_strange_rows_stand_out_and_their_columns_are_named(model):
    usual = clusters(100, seed=1).set_axis(range(500, 600))
    row = pd.DataFrame({"kind": "x", "a": 0.0, "b": 0.0, "paid": 0}, [0])
    changed = [{"kind": "new"}, {"a": 500.0}, {"paid": -3000}, {"kind": "z"}, {}, {"b": np.nan}]
    found = model.anomalies(pd.concat([usual, *(row.assign(**own) for own in changed)]))
    ordinary, odd = found[:100], found[100:]
    assert found.index[0] == 500 and (ordinary.strange_columns == "").mean() > 0.6
    assert odd.anomaly_score[:3].min() > ordinary.anomaly_score.max()
    assert odd.free_energy[:3].min() > ordinary.free_energy.max()
    assert odd.anomaly_score.iloc[3] > ordinary.anomaly_score.quantile(0.8)
    assert odd.anomaly_score[4:].max() < ordinary.anomaly_score.quantile(0.8)
    assert [own.split(";")[0] for own in odd.strange_columns] == [
        "kind",
        "a",
        "paid",
        "kind",
        "",
        "",
    ]


def test_imputing_changes_the_gaps_alone(model):
    whole = clusters(100, seed=1).assign(note="kept", kind=lambda own: own.kind.astype("category"))
    whole = whole.set_axis(pd.Index(range(100, 0, -1), name="id"))
    gaps = pd.DataFrame(False, whole.index, whole.columns)
    gaps.iloc[::2, 0] = gaps.iloc[::3, 1] = True
    holed = whole.mask(gaps)
    filled = model.impute(holed)
    pd.testing.assert_frame_equal(filled.mask(gaps), whole.mask(gaps))
    assert holed.isna().equals(gaps) and filled.notna().all(axis=None)
    assert (filled.kind == whole.kind).mean() > 0.95 and (filled.a - whole.a).std() < 2
    first, second = (model.impute(holed, draw=True, steps=20, random_state=n).a for n in (1, 2))
    assert (first != second)[gaps.a].mean() > 0.8


def test_features_go_back_to_their_rows(model):
    rows = clusters(100, seed=1)
    again = model.inverse_transform(model.transform(rows))
    if model.config == "table/rbm":  # the other has relations, and so little to learn of these rows
        assert (again.kind == rows.kind).mean() > 0.95 and again.a.corr(rows.a) > 0.9
    assert again.a.corr(rows.a) > 0.5
    with pytest.raises(RbmlabError, match="24 features"):
        model.inverse_transform(np.zeros((1, 3)))


def test_a_named_recipe_replaces_an_estimators_own_and_serves_partial_fit():
    rows = clusters(40)
    model = DBNClassifier([3], pretrain_epochs=1, config="table/synthetic").fit(
        rows[["a"]], rows.kind
    )
    assert (model.model_.config.model.optimizer, model.machine_.network) == ("Adam", None)
    assert len(RBMTransformer(3, config="table/rbm").partial_fit(rows).sample(steps=2)) == 1


def test_pickling_between_updates_changes_no_sample():
    model = RBMTransformer(3, random_state=0).partial_fit(np.ones((5, 4))).partial_fit(bits())
    before = model.sample(200, steps=1, random_state=0)
    for own in (pickle.loads(pickle.dumps(model)), model):
        assert (own.sample(200, steps=1, random_state=0) == before).all()


def test_a_clone_trains_with_the_recipe_and_the_arguments_that_were_changed(model):
    settings = clone(model).set_params(n_iter=1).fit(clusters()).model_.config.plain()
    assert (settings["model"]["hidden_sizes"], settings["model"]["schedule"]) == (
        [24],
        model.model_.config.model.schedule,
    )
    assert settings["data"]["init_args"]["batch_size"] >= 100


def bits(count=300):
    return (np.random.default_rng(0).random((count, 1)) < [0.2, 0.4, 0.6, 0.8]).astype(float)


def test_likelihoods_add_up_to_one_and_are_the_samples_frequencies():
    model = RBMTransformer(3, learning_rate=0.5, random_state=0).fit(bits())
    states, machine = all_states(4).numpy(), model.machine_
    found = np.exp(model.log_likelihood(states))
    assert found.sum() == pytest.approx(1)
    assert found == pytest.approx(np.exp(-model.free_energy(states) - machine.log_partition()))
    assert machine.free_energy(states).tolist() == pytest.approx(model.free_energy(states))
    assert machine.weight.T.tolist() == model.components_.tolist()
    rows = torch.tensor(model.sample(20_000, steps=100, random_state=0))
    assert frequencies(rows, all_states(4)) == pytest.approx(found, abs=0.015)
    gap = np.exp(model.log_likelihood(np.array([[0, 1, np.nan, np.nan]] * 20))).mean()
    assert gap == pytest.approx(found[4:8].sum(), rel=0.1)
    assert model.log_likelihood([[0, 0, 0, 5]]) < np.log(found.min())


def test_a_deep_models_bound_lies_below_one_and_grey_values_get_a_warning():
    model = RBMTransformer(random_state=0, config={"model.hidden_sizes": [3, 2]}).fit(bits())
    bounds = model.log_likelihood(np.repeat(all_states(4).numpy(), 100, 0)).reshape(16, -1).mean(1)
    assert 0.5 < np.exp(bounds).sum() < 1.02
    with pytest.warns(RbmlabWarning, match="in between"):
        assert model.log_likelihood(bits() / 2).max() < 0


def test_the_mean_likelihood_is_that_of_test_with_gaps_too(cli):
    rows = clusters().assign(b=lambda own: own.b.mask(own.index % 9 == 0))
    rows.to_csv("rows.csv", index=False)
    flags = "--data.bins null --model.hidden_sizes [5] --model.epochs 20 --data.test_path rows.csv"
    cli(f"fit --config table/rbm --data.path rows.csv {flags} {INTO} run")
    cli("test --ckpt_path run --model.likelihood true")
    found = rbmlab.load("run").log_likelihood(rows).mean()
    assert found == pytest.approx(metrics("run")["test/log_likelihood"])


def test_a_classifier_draws_a_class_with_or_without_a_label_block():
    rows = clusters()
    for config in (
        ["table/rbm", {"finetune.keep": "last", "model.epochs": 150}],
        ["table/rbm", {"model.label": {}, "model.epochs": 150}],
    ):
        model = DBNClassifier([16], config=config, random_state=0).fit(rows[["a", "b"]], rows.kind)
        drawn = model.sample(300, label="z", steps=30, random_state=0)
        assert list(drawn) == ["a", "b"] and drawn.a.median() > 12
        drawn = model.sample(50, {"kind": "x"}, steps=30, random_state=0)
        assert (drawn.kind == "x").all() and drawn.a.median() < 5
        drawn = model.sample(200, labelled=True, steps=30, random_state=0)
        assert (model.predict(drawn) == drawn.kind).mean() > 0.7


def test_arrays_images_and_sparse_rows_come_back_as_they_went_in():
    images = (255 * bits().reshape(-1, 2, 2)).astype(np.uint8)
    model = RBMTransformer(3, random_state=0).fit(images)
    assert {*model.sample(20, {0: 255}, steps=5)[:, 0]} == {255}
    holed = np.where([[True, False], [False, False]], np.nan, images[:5])
    filled = model.impute(holed)
    assert filled.shape == holed.shape and np.isfinite(filled).all()
    assert (filled == holed).sum() == 15
    model = RBMTransformer(3, random_state=0).fit(sparse := scipy.sparse.csr_array(bits()))
    far = scipy.sparse.csr_array([[0, 0, 0, 9.0], [0, 0, 0, 1]])
    pd.testing.assert_frame_equal(model.anomalies(far), model.anomalies(far.toarray()))
    assert model.anomalies(far).strange_columns[0].startswith("column_3")
    assert model.free_energy(sparse) == pytest.approx(model.free_energy(bits()))


def test_samples_have_the_types_of_the_training_columns():
    numbers = np.arange(40)
    days = pd.date_range("2024-01-01", periods=40, tz="Asia/Tokyo")
    rows = pd.DataFrame({"on": numbers % 3 == 0, "day": days, "code": numbers % 4, "pin": "x7"})
    model = RBMTransformer(3, config={"data.bins": 4, "data.units": {"code": "categorical"}})
    drawn = model.fit(rows).sample(30, {"on": True}, steps=2)
    assert drawn.on.dtype == bool and drawn.on.all()
    assert all(drawn[name].isin(rows[name]).all() for name in rows)
    empty = rows[:1].assign(on=pd.array([None], "boolean"), day=np.nan, pin=np.nan)
    filled = model.impute(empty, steps=5)
    assert filled.notna().all(axis=None) and (filled.on.dtype, filled.pin[0]) == ("boolean", "x7")
    model = RBMTransformer(3, config={"data.bins": 4}).fit(bits())
    assert isinstance(model.sample(steps=2), np.ndarray)


def test_texts_are_drawn_and_scored():
    texts = documents(150)[0]
    model = TopicModel(6, epochs=100, learning_rate=0.03, batch_size=20, random_state=0).fit(texts)
    words = {word for own in TOPICS.values() for word in own} | {"today", "really"}
    assert all({*text.split()} <= words for text in model.sample(5, steps=5))
    odd = ["moon orbit rocket planet launch soup", "zebra quartz moon", ""]
    found = model.anomalies(texts[:30] + odd)
    assert found.anomaly_score[30:].min() > found.anomaly_score[:30].median()
    assert found.anomaly_score[31:].min() > found.anomaly_score[:30].max()
    assert [own.split(";")[0] for own in found.strange_columns[30:]] == ["soup", "zebra", ""]
    assert np.exp(model.log_likelihood(sorted(words))).sum() == pytest.approx(1, abs=1e-4)
    with pytest.raises(RbmlabError, match="no columns"):
        model.sample(given={"moon": 1})


def test_log_z_between_the_lengths_that_were_annealed_is_near_the_exact_one(monkeypatch):
    counts = np.random.default_rng(0).poisson(np.linspace(0.2, 8, 60)[:, None] * [1, 2, 0.5])
    model = TopicModel(4, config={"data.log_counts": False}, epochs=5, random_state=0).fit(counts)
    exact = model.log_likelihood(counts)
    monkeypatch.setattr("rbmlab.core.likelihood.partition.MOST_STATES", 1)
    found = model.log_likelihood(counts, steps=200)
    assert (found != exact).any() and found == pytest.approx(exact, abs=0.15)
    assert model.sample(2, steps=2).shape == (2, 3)


@pytest.mark.parametrize("folder", sorted(STORED.glob("v1/*/")), ids=lambda path: path.name)
def test_the_first_releases_models_have_it_all(folder):
    model = rbmlab.load(Path(folder, "model.ckpt"))
    rows = np.arange(128).reshape(2, 64) % 17 if folder.name in ("dbn", "rbm") else table()[:2]
    drawn = model.sample(3, steps=2)
    assert len(drawn) == len(model.inverse_transform(model.transform(drawn))) == 3
    found = [
        model.free_energy(rows),
        model.log_likelihood(rows),
        model.anomalies(rows).anomaly_score,
    ]
    assert np.isfinite(found).all() and np.shape(found) == (3, 2)
    assert np.array_equal(model.impute(rows), rows)


def test_nothing_is_offered_before_fitting():
    assert not hasattr(RBMTransformer(), "machine_")
    with pytest.raises(NotFittedError):
        RBMTransformer().sample()
