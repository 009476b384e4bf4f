"""Class and sample weights, the metric that picks an epoch, and labels from another file."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.class_weight import compute_sample_weight

import rbmlab
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer
from rbmlab.modalities.table.module import Table
from rbmlab.training.supervision import Weighting
from tests.helpers import INTO, metrics, weights

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

FIT = "fit --config table/classifier --model.hidden_sizes [8] --model.epochs 2"
RARE = f"{FIT} --data.path rare.csv --data.label y"


@pytest.fixture
def rare():
    rng = np.random.default_rng(0)
    fault = rng.random(1500) < 0.04
    frame = pd.DataFrame(rng.normal(size=(1500, 2)) + 0.9 * fault[:, None], columns=["a", "b"])
    frame["y"] = np.where(fault, "no. <1>", "no")
    frame.to_csv("rare.csv", index=False)
    return frame


def test_balanced_weights_find_a_rare_class_that_is_otherwise_missed(cli, rare):
    warnings.simplefilter("always", rbmlab.RbmlabWarning)
    for folder, flag in {"plain": "", "balanced": "--finetune.class_weight balanced"}.items():
        output = cli(f"{RARE} --finetune.epochs 10 {flag} {INTO} {folder}")
        assert ("class_weight to balanced" in output) == (not flag)
        cli(f"test --ckpt_path {folder} --data.test_path rare.csv")
    assert metrics("plain")["test/recall_of_no. <1>"] < 0.2
    assert metrics("balanced")["test/recall_of_no. <1>"] > 0.6
    wanted = balanced_accuracy_score(rare["y"], rbmlab.load("balanced").predict(rare))
    assert metrics("balanced")["test/balanced_accuracy"] == pytest.approx(wanted)
    cli("report balanced")
    page = Path("balanced/report.html").read_text()
    assert "Each class" in page and "no. &lt;1&gt;" in page and "<1>" not in page


@pytest.mark.parametrize("given", ["balanced", {"no. <1>": 7.0}])
def test_class_weights_are_scikit_learns(given, rare):
    data = Table(path="rare.csv", label="y", validation=0, test_fraction=0)
    wanted = compute_sample_weight(given, rare["y"])
    found = Weighting(data.splits.train.by_class(2), data.splits.schema, given)(
        data.splits.train
    ).weights
    np.testing.assert_allclose(found, wanted / wanted.mean(), rtol=1e-6)


def test_balanced_classes_count_alike_whatever_their_rows_weigh(rare):
    data = Table(path=rare.assign(w=rare["a"].abs()), label="y", weight="w")
    rows = Weighting(data.splits.train.by_class(2), data.splits.schema, "balanced")(
        data.splits.train
    )
    assert rows.labels.bincount(rows.weights).tolist() == pytest.approx([len(rows) / 2] * 2, 1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        """--finetune.class_weight '{no: 0.5, "no. <1>": 9}'""",
        "--config weights.yaml",
    ],
)
def test_classes_are_named_as_they_are_written(flags, cli, rare):
    Path("weights.yaml").write_text("finetune:\n  class_weight:\n    no: 0.5\n    no. <1>: 9\n")
    cli(f"{RARE} --finetune.epochs 1 {flags} {INTO} run")
    cli("fit --ckpt_path run/last.ckpt --finetune.epochs 2")
    cli(f"fit --config run/config.yaml {INTO} again")
    for folder in ("run", "again"):
        assert rbmlab.load(folder).class_weight == {"no": 0.5, "no. <1>": 9}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--finetune.class_weight '{maybe: 2}'", "names 'maybe', but the classes are 'no'"),
        ("--finetune.class_weight '{no: -1}'", "a number of 0 or more by class"),
        ("--finetune.class_weight equal", "balanced"),
        ("--finetune.keep recall_of_maybe", "recall_of_no"),
        ("--finetune.adversarial -1", "adversarial"),
    ],
)
def test_bad_settings_are_refused_before_training(flag, message, refused, rare):
    assert message in refused(f"{RARE} {flag}") and not Path("runs").exists()


@pytest.mark.parametrize(
    ("keep", "metric"),
    [
        *((own, own) for own in ("f1_macro", "roc_auc", "recall_of_no")),
        ("accuracy", "balanced_accuracy"),
    ],
)
def test_any_metric_picks_the_epoch(keep, metric, cli, rare):
    flags = "--finetune.class_weight balanced --finetune.schedule constant --finetune.epochs 16"
    cli(f"{RARE} {flags} --finetune.keep {keep} {INTO} run")
    logged = pd.read_csv("run/metrics.csv")[f"finetune/val/{metric}"].dropna()
    [line] = [own for own in cli("validate --ckpt_path run").splitlines() if f"/{metric} " in own]
    assert logged.nunique() > 1 and float(line.split()[1]) == pytest.approx(logged.max(), abs=1e-4)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("kind", [DBNClassifier, DBNRegressor])
def test_sample_weights_decide_between_rows_that_disagree(kind, container):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    truth, honest = (rows[:, 0] > 0) * 1, np.arange(300) % 3 == 0
    model = kind([8], pretrain_epochs=1, finetune_epochs=20, random_state=0)
    model.fit(container(rows), np.where(honest, truth, 1 - truth), np.where(honest, 1, 0.01))
    assert np.mean(model.predict(container(rows)).round() == truth) > 0.9


def test_adversarial_training_carries_a_few_labels_along_their_clusters():
    rows, truth = make_moons(600, noise=0.06, random_state=0)
    tips = [
        rows[:, 0].argmin(),
        rows[:, 0].argmax(),
        *np.flatnonzero(np.abs(rows[:, 0] - 0.5) < 0.01),
    ]
    labels = np.where(np.isin(np.arange(600), tips), truth.astype(object), None)
    scores = [
        DBNClassifier([50], validation=0, finetune_epochs=100, config=config, random_state=0)
        .fit(rows, labels)
        .score(rows, truth)
        for own in (0, 0.3)
        for config in [{"finetune": {"adversarial": own, "prior": 0, "pieces": 0, "dropout": 0}}]
    ]
    assert scores[1] > scores[0] + 0.03


@pytest.mark.parametrize(("recipe", "label"), [("classifier", "group"), ("regressor", "income")])
@pytest.mark.parametrize("start", ["--finetune.start_from pre", "--ckpt_path pre/model.ckpt"])
def test_pretraining_on_one_file_and_tuning_on_another(recipe, label, start, cli, people):
    people.drop(columns=["group", "income"]).to_csv("plain.csv", index=False)
    people[:80][[label, "city", "smoker", "height"]].to_csv("few.csv", index=False)
    cli(
        f"fit --config table/rbm --data.bins null --data.path plain.csv --model.epochs 2 {INTO} pre"
    )
    cli(f"fit --config table/{recipe} {start} --data.path few.csv --data.label {label} {INTO} run")
    before, after = weights("pre"), weights("run")
    assert all(torch.equal(own, after[name]) for name, own in before.items())
    cli("test --ckpt_path run")
    assert metrics("run").get("test/accuracy", 0) > 0.8 or metrics("run")["test/mae"] < 4000


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("kind", [DBNClassifier, DBNRegressor])
def test_an_estimator_and_its_clones_start_from_a_fitted_one(kind, container, rare):
    rows, y = container(rare[["a", "b"]]), (rare["a"][:100] > 0) * 1
    rbm = RBMTransformer(6, n_iter=2, visible_units=None, random_state=0).fit(rows)
    rbm.save("rbm.ckpt")
    for source in (rbm, "rbm.ckpt"):
        model = clone(kind(start_from=source, random_state=0)).fit(rows[:100], y)
        np.testing.assert_array_equal(model.transform(rows), rbm.transform(rows))
        assert model.score(rows[:100], y) > 0.7 and rbm.machine_.network is None
    with pytest.raises(ValueError, match="'hidden_sizes' cannot take effect"):
        kind([3], start_from=rbm).fit(rows[:100], y)
    with pytest.raises(ValueError, match="takes a fitted estimator"):
        kind(start_from=RBMTransformer()).fit(rows[:100], y)
