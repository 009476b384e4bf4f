"""`rbmlab.Model`: what `fit` returns, estimators wrap and pickles hold."""

import pickle
import pickletools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rbmlab
from rbmlab.core.likelihood.partition import Estimate
from rbmlab.estimators import DBNClassifier, RBMTransformer

QUIET = {"enable_progress_bar": False}


@pytest.fixture
def data(people):
    return rbmlab.create("datamodules", "table", path="people.csv", label="group")


@pytest.fixture
def model(data):
    return rbmlab.fit(rbmlab.Pretraining([8], 20), data, rbmlab.Finetuning(), trainer=QUIET)


def test_fit_gives_a_model_whose_verbs_agree_with_the_commands(model, people, cli):
    assert isinstance(model, rbmlab.Model)
    assert (model.predict(people) == people["group"]).mean() > 0.9
    assert (model.classes[model.predict_proba(people).argmax(1)] == model.predict(people)).all()
    model.save("m.ckpt")
    cli("predict --ckpt_path m.ckpt --input people.csv --output p.csv")
    assert (pd.read_csv("p.csv")["prediction"] == model.predict(people)).all()
    assert (rbmlab.Model.load("m.ckpt").transform(people) == model.transform(people)).all()


def test_evaluate_takes_a_model_or_the_estimator_around_it(model, data):
    model.save("m.ckpt")
    estimator = rbmlab.load("m.ckpt")
    assert isinstance(estimator, DBNClassifier) and isinstance(estimator.model_, rbmlab.Model)
    metrics = rbmlab.evaluate(model, data)
    assert metrics["test/accuracy"] > 0.8 and rbmlab.evaluate(estimator, data) == metrics
    with pytest.raises(rbmlab.RbmlabError, match="a fitted estimator"):
        rbmlab.evaluate(DBNClassifier(), data)


def test_a_pickle_names_nothing_of_ours_but_the_estimator_and_one_function(people):
    rows = people.drop(columns="group")
    estimator = DBNClassifier([8], pretrain_epochs=1, finetune_epochs=2).fit(rows, people["group"])
    content = pickle.dumps(estimator, protocol=2)
    named = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert {name for name in named if name.startswith("rbmlab")} == {
        f"{DBNClassifier.__module__} DBNClassifier",
        "rbmlab.model.model unpickled",
    }
    assert (pickle.loads(content).predict_proba(rows) == estimator.predict_proba(rows)).all()


class Independent(rbmlab.Machine):
    """A machine without an RBM: each bit is a coin of its own."""

    def __init__(self, block, rates):
        super().__init__()
        self.layers, self.block, self.logits = [], block, nn.Parameter(rates.logit())

    @property
    def blocks(self):
        return {"inputs": self.block}

    def _draw(self, rows, generator):
        return rbmlab.bernoulli(self.logits.sigmoid().expand(rows, -1), generator)

    def sample(self, rows, steps, generator, **_):
        return {"inputs": self._draw(rows, generator)}, {}

    def completion(self, steps, generator, run_chains=None):
        def fill(visible, labels, *, mean, chains):
            bits = visible["inputs"]
            fills = self.logits.sigmoid() if mean else self._draw(len(bits), generator)
            return {"inputs": torch.where(bits.isnan(), fills, bits)}

        return fill

    def log_score(self, visible):
        return visible["inputs"] @ self.logits

    def attribution(self, visible):
        def gains(name, units, candidates):
            logits = self.logits[units]
            return candidates @ logits - (visible[name][:, units] @ logits)[:, None]

        return gains

    def log_z(self, *_, **__):
        exact = nn.functional.softplus(self.logits).sum().reshape(1)
        return Estimate(exact, torch.zeros(1), torch.full((1,), torch.inf), "exact")

    has_exact_z, feature_count = True, 0
    input_of = features = decode = outputs = unrolled = None
    redraw = marginal_log_score = reverse_log_z = None


def test_the_verbs_ask_the_machine_and_need_no_rbm():
    rates = np.array([0.1, 0.5, 0.8], np.float32)
    bits = (np.random.default_rng(0).random((300, 3)) < rates).astype(np.float32)
    fitted = RBMTransformer(2, n_iter=1, random_state=0).fit(bits).model_
    machine = Independent(fitted.machine.blocks["inputs"], torch.tensor(rates))
    model = replace(fitted, machine=machine, verdict=None, examination=None)

    assert model.sample(4000, random_state=0).mean(0) == pytest.approx(rates, abs=0.03)
    assert model.impute(np.array([[np.nan, 1, np.nan]]))[0] == pytest.approx([0.1, 1, 0.8])
    rows = np.array([[0, 1, 1], [1, 1, 0]], np.float32)
    expected = np.log([0.9 * 0.5 * 0.8, 0.1 * 0.5 * 0.2])
    assert model.log_likelihood(rows) == pytest.approx(expected, abs=1e-5)
    usual, strange = model.anomalies(rows)["anomaly_score"]
    assert strange > usual
