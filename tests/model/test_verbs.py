"""`rbmlab.Model`: what `fit` returns, estimators wrap and pickles hold."""

import pickle
import pickletools

import pandas as pd
import pytest

import rbmlab
from rbmlab.estimators import DBNClassifier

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


def test_two_models_of_one_data_module_share_its_rows_and_not_its_schema(people):
    data = rbmlab.create("datamodules", "table", path="people.csv", label="height", regression=True)
    first = rbmlab.fit(rbmlab.Pretraining([4], 1), data, rbmlab.Finetuning(2), trainer=QUIET)
    rows, before = data.splits.train, first.predict(people.assign(income=1e6))
    rbmlab.fit(rbmlab.Pretraining([6], 1), data, rbmlab.Finetuning(9), trainer=QUIET)
    assert data.splits.train is rows
    assert (first.predict(people.assign(income=1e6)) == before).all()
