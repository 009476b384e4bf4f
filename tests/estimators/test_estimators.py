"""The scikit-learn face."""

import inspect
import os
import pickle
import random
import signal
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from packaging.version import Version
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import rbmlab
from rbmlab.core.penalties import Laplace
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer, TopicModel
from tests.helpers import documents, metrics

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

PIXELS, DIGITS = (part[:400] for part in load_digits(return_X_y=True))
BITS = (PIXELS > 7).astype(float)


def small_classifier(**settings):
    return DBNClassifier(
        [8],
        **{"pretrain_epochs": 1, "finetune_epochs": 8, "learning_rate": 0.2, "random_state": 0}
        | settings,
    )


@pytest.mark.slow
@parametrize_with_checks(
    [
        RBMTransformer(4, n_iter=1, batch_size=50),
        small_classifier(validation=0),
        DBNRegressor([8], pretrain_epochs=1, finetune_epochs=20, validation=0),
        TopicModel(3, epochs=1),
    ],
    # As for scikit-learn's own SGD. test_tuning.py holds the equivalence of the gradients.
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "copies of rows give other batches"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    old = Version(version("scikit-learn")) < Version("1.7.1")
    if old and isinstance(estimator, TopicModel) and "positive_only_tag" in repr(check):
        pytest.skip("This check fails on its own integer data, before it calls the estimator.")
    check(estimator)


@pytest.mark.parametrize(
    ("cls", "method"),
    [(DBNClassifier, "predict_proba"), (DBNClassifier, "transform"), (DBNRegressor, "predict")],
)
def test_a_row_has_one_result_wherever_it_stands(cls, method):
    rows = 3 * np.random.default_rng(0).random((23, 3))
    fitted = cls([37], pretrain_epochs=1, finetune_epochs=5, validation=0, random_state=0)
    results = getattr(fitted.fit(rows, rows[:, 0].astype(int)), method)
    alone = np.concatenate([results(row[None]) for row in rows])
    np.testing.assert_allclose(results(rows), alone, rtol=1e-12)
    many = results(np.tile(rows, (4000, 1)))  # which are computed in float32
    np.testing.assert_allclose(many[-23:], alone, atol=1e-5)


def test_the_transformer_takes_the_place_of_bernoulli_rbm():
    ours, theirs = (inspect.signature(cls).parameters for cls in (RBMTransformer, BernoulliRBM))
    assert {name: ours[name].default for name in theirs} == {
        n: p.default for n, p in theirs.items()
    }
    rbm, peer = (
        cls(16, n_iter=5, random_state=0).fit(BITS) for cls in (RBMTransformer, BernoulliRBM)
    )
    for name in ("components_", "intercept_hidden_", "intercept_visible_", "h_samples_"):
        assert getattr(rbm, name).shape == getattr(peer, name).shape
    assert rbm.transform(BITS) == pytest.approx(
        expit(BITS @ rbm.components_.T + rbm.intercept_hidden_), abs=1e-5
    )
    assert rbm.gibbs(BITS).dtype == bool and 0.6 < (rbm.gibbs(BITS) == BITS).mean() < 1
    many = np.random.default_rng(0).permuted(np.tile(BITS, (10, 1)), axis=1)
    peer.components_, peer.intercept_hidden_, peer.intercept_visible_ = (
        rbm.components_,
        rbm.intercept_hidden_,
        rbm.intercept_visible_,
    )
    assert rbm.score_samples(many).mean() == pytest.approx(peer.score_samples(many).mean(), rel=0.1)


def test_a_rows_pseudo_likelihood_does_not_depend_on_its_batch(monkeypatch):
    rbm, rows = RBMTransformer(3, n_iter=1, random_state=0).fit(BITS), BITS[:100]
    together = rbm.score_samples(rows)
    assert together.tolist() == [rbm.score_samples([row])[0] for row in rows]
    monkeypatch.setattr("rbmlab.model.model.FLOAT64_BELOW", 0)
    assert rbm.score_samples(rows) == pytest.approx(together, abs=1e-2)


def test_partial_fit_learns_and_survives_pickling():
    rbm = RBMTransformer(16, random_state=0).partial_fit(BITS[:10])
    before = rbm.score_samples(BITS).mean()
    for batch in np.split(BITS, 40):
        rbm.partial_fit(batch)
    assert rbm.score_samples(BITS).mean() > before + 10
    twin = pickle.loads(pickle.dumps(rbm))
    assert (twin.partial_fit(BITS).components_ == rbm.partial_fit(BITS).components_).all()


def test_pipelines_and_grid_search():
    pipeline = make_pipeline(
        RBMTransformer(n_iter=8, penalty=Laplace(0.01), random_state=0),
        LogisticRegression(C=100, max_iter=999),
    )
    search = GridSearchCV(pipeline, {"rbmtransformer__n_components": [1, 30]}, cv=2).fit(
        BITS, DIGITS
    )
    assert search.best_params_ == {"rbmtransformer__n_components": 30} and search.best_score_ > 0.6


def test_fitting_is_quiet_and_leaves_nothing_behind(capfd):
    def state():
        generators = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        return (
            generators,
            dict(os.environ),
            signal.getsignal(signal.SIGTERM),
            torch.get_num_threads(),
        )

    before = state()
    small_classifier(random_state=None).fit(PIXELS, DIGITS).predict(PIXELS)
    assert state() == before and not list(Path().iterdir()) and capfd.readouterr() == ("", "")


def test_frames_with_text_sparse_matrices_and_missing_labels(people):
    labels = people.group.astype(object).where(people.index % 2 == 0, None)
    model = small_classifier(finetune_epochs=30).fit(people.drop(columns="group"), labels)
    assert (
        model.classes_.tolist() == ["north", "short", "tall"]
        and model.score(people, people.group) > 0.9
    )
    sparse = scipy.sparse.csr_matrix(PIXELS)
    assert DBNClassifier([30], random_state=0).fit(sparse, DIGITS).score(sparse, DIGITS) > 0.9


def test_a_saved_estimator_opens_on_the_command_line_and_clones_with_its_settings(
    cli, refused, people
):
    inputs = people.drop(columns="group")
    model = small_classifier().fit(inputs, people.group)
    model.save("run/model.ckpt")
    cli("predict --ckpt_path run/model.ckpt --input people.csv --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == model.predict(people).tolist()
    assert "data.test_path" in refused("test --ckpt_path run")
    cli("test --ckpt_path run --data.test_path people.csv")
    assert metrics("run")["test/accuracy"] == model.score(people, people.group)
    cli("report run")
    again = clone(rbmlab.load("run")).fit(inputs, people.group)
    assert (again.predict_proba(people) == model.predict_proba(people)).all()


@pytest.mark.parametrize("config", [None, {"finetune": None, "model.label": {"discriminative": 1}}])
@pytest.mark.parametrize("as_frame", [False, True])
def test_the_network_exports_and_takes_raw_rows(config, as_frame):
    inputs, labels = load_wine(return_X_y=True, as_frame=as_frame)
    model = small_classifier(config=config).fit(inputs, np.array(["10", "9", "8"])[labels])
    rows = torch.tensor(np.array(inputs), dtype=torch.float32)
    exported = torch.export.export(model.to_torch(), (rows,)).module()
    assert exported(rows).softmax(1).detach().numpy() == pytest.approx(
        model.predict_proba(inputs), abs=1e-4
    )


def test_the_network_of_a_table_with_text_takes_preprocessed_rows(people):
    model = small_classifier().fit(people.drop(columns="group"), people.group)
    with pytest.raises(rbmlab.RbmlabError, match="raw=False"):
        model.to_torch()
    logits = model.to_torch(raw=False)(torch.tensor(model.preprocess(people)))
    assert model.classes_[logits.argmax(1)].tolist() == model.predict(people).tolist()


def test_a_topic_model_classifies_only_when_supervised():
    texts, labels = documents(90)
    assert not hasattr(TopicModel(4, epochs=1).fit(texts, labels), "predict")
    model = TopicModel(6, supervised=True, epochs=40, learning_rate=0.02, random_state=0).fit(
        pd.Series(texts), labels
    )
    assert model.predict(["soup and bread", "moon rocket"]).tolist() == ["food", "space"]
    assert model.components_.shape == (6, len(model.vocabulary_)) and len(model.topics(3)[0]) == 3


def test_an_estimator_can_start_from_an_earlier_ones_layers():
    rows, labels = np.eye(3)[np.arange(30) % 3], np.arange(30) % 3
    first = DBNClassifier([6], config={"model.epochs": 1, "finetune.epochs": 1}).fit(rows, labels)
    first.save("first.ckpt")
    tuning = {"start_from": "first.ckpt", "epochs": 30, "lr": 0.1}
    second = DBNClassifier([6], config={"finetune": tuning}, random_state=0).fit(rows, labels)
    assert (second.transform(rows) == first.transform(rows)).all()
    assert second.score(rows, labels) == 1
