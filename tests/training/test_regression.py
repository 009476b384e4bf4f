"""Regression, from a file to its predictions."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, r2_score

import rbmlab
from rbmlab.estimators import DBNClassifier, DBNRegressor
from rbmlab.evaluation.metrics_file import read_metrics
from tests.helpers import INTO, assert_same_weights, metrics, on_ranks, weights, write

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

FIT = "fit --config table/regressor --model.hidden_sizes [16] --model.epochs 2"
PRICE = f"{FIT} --data.path houses.csv --data.label price --data.ignore rent"
BOTH = f"{FIT} --data.path houses.csv --data.label [price,rent]"


@pytest.fixture
def houses():
    rng = np.random.default_rng(0)
    area, age = rng.uniform(30, 200, 300).round(1), rng.uniform(0, 90, 300).round(1)
    price, rent = 1e9 + 3000 * area - 2000 * age, np.abs(age - 45) / 1000
    frame = pd.DataFrame({"area": area, "age": age, "price": price.round(), "rent": rent.round(4)})
    frame.to_csv("houses.csv", index=False)
    return frame


def test_predictions_and_metrics_are_in_the_targets_own_units(cli, houses):
    assert "predicting 'price'" in cli(f"{PRICE} {INTO} run")
    cli("test --ckpt_path run --data.test_path houses.csv")
    cli("predict --ckpt_path run --input houses.csv --output out.csv")
    [(name, found)] = pd.read_csv("out.csv").items()
    assert name == "prediction" and r2_score(houses["price"], found) > 0.99
    wanted = mean_absolute_error(houses["price"], found)
    assert metrics("run")["test/mae"] == pytest.approx(wanted, rel=1e-3)
    model = rbmlab.load("run")
    assert isinstance(model, DBNRegressor)
    np.testing.assert_allclose(model.predict(houses), found, rtol=0, atol=0.1)
    assert model.score(houses, houses["price"]) == pytest.approx(metrics("run")["test/r2"])
    assert clone(model).fit(houses[["area", "age"]], houses["price"]).predict(houses).ndim == 1


def test_several_targets_with_gaps_and_their_report(cli, houses):
    holed = houses.assign(price=houses["price"].mask(houses.index % 3 == 0))
    holed.loc[::5, "rent"] = np.nan
    holed.to_csv("houses.csv", index=False, na_rep="NA")
    assert "216 training rows (14 without a label)" in cli(f"{BOTH} {INTO} run")
    cli("test --ckpt_path run")
    assert min(metrics("run")[f"test/r2_of_{name}"] for name in ("price", "rent")) > 0.95
    cli("predict --ckpt_path run --input houses.csv --output out.csv")
    assert list(pd.read_csv("out.csv")) == ["prediction_price", "prediction_rent"]
    cli("report run")
    page = Path("run/report.html").read_text()
    assert page.count("Of price, on test rows") == 1 and "Each target" in page


def test_a_test_file_is_read_with_the_training_files_decimal_mark(cli):
    write("train.csv", "x;y", *(f"{n % 17};{n % 17},{n:03}5" for n in range(60)))
    write("test.csv", "x;y", "1;1,250", "9;9,125", "15;15,000")
    cli(f"{FIT} --data.path train.csv --data.label y --data.test_path test.csv {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["test/mae"] < 1


@pytest.mark.parametrize("name", ["rows.svm", "rows.npy", "rows.npz"])
def test_formats_without_a_header(name, cli, houses):
    rows = houses[["area", "age", "rent"]].to_numpy()
    write("rows.svm", *(f"{y} 1:{a} 2:{b}" for a, b, y in rows))
    np.save("rows.npy", rows)
    np.savez("rows.npz", x=rows[:, :2], y=rows[:, 2])
    label = {"rows.npy": "--data.label -1", "rows.npz": "--data.label y"}.get(name, "")
    cli(f"{FIT} --data.path {name} {label} --data.test_path {name} {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["test/r2"] > 0.95


@pytest.mark.parametrize("extra", ["", "--finetune.adversarial 0.1 --finetune.keep mae"])
def test_resuming_is_exact(extra, cli, houses):
    houses.assign(price=houses["price"].mask(houses.index % 4 == 0)).to_csv("houses.csv")
    cli(f"{PRICE} {extra} --finetune.epochs 6 {INTO} whole")
    cli(f"{PRICE} {extra} --finetune.epochs 6 --trainer.max_steps 7 {INTO} cut")
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_steps -1")
    assert_same_weights("whole", "cut")


def test_the_held_out_rows_are_not_the_lowest_draws_of_the_seed_0(houses):
    data = rbmlab.create("datamodules", "table", path=houses, label="price", regression=True)
    assert np.ptp(houses["area"][data.splits.split.test]) > 150


def test_a_trend_goes_on_a_little_beyond_the_training_rows(houses):
    rows, small = houses[["area", "age"]], houses["area"] < 50
    model = DBNRegressor(random_state=0).fit(rows[~small], houses["price"][~small])
    assert (
        np.abs(model.predict(rows[small]) - houses["price"][small]).mean() < 15_000
    )  # flat: 30,000


def test_a_changed_target_is_not_resumed(cli, refused, houses):
    cli(f"{PRICE} --finetune.epochs 1 {INTO} run")
    houses.assign(price=houses["price"] + 1).to_csv("houses.csv", index=False)
    assert "data has changed" in refused("fit --ckpt_path run/last.ckpt")


@pytest.mark.parametrize(("metric", "rising"), [("", False), ("--sweep.metric val/rmse", True)])
def test_a_sweep_puts_the_best_first(metric, rising, cli, houses):
    space = f"--sweep.space.finetune.lr [0.00001,0.03] --finetune.epochs 10 {metric}"
    cli(f"{PRICE.replace('fit', 'sweep')} {space} {INTO} sweep")
    table = pd.read_csv("sweep/trials.csv")
    assert table["finetune.lr"][0] == 0.03 and table.columns[3] == (
        "val/rmse" if rising else "val/r2"
    )


@pytest.mark.slow
def test_two_ranks_train_and_measure_as_one_does(cli, houses):
    cli(f"{BOTH} --finetune null {INTO} pre")
    tune = f"{BOTH.split(' --model')[0]} --ckpt_path pre/model.ckpt --finetune.epochs 3"
    tune += " --finetune.optimizer SGD --finetune.adversarial 0.1 --trainer.accelerator cpu"
    cli(f"{tune} {INTO} one")
    on_ranks(2, f"{tune} {INTO} two")
    torch.testing.assert_close(weights("two"), weights("one"))
    cli("test --ckpt_path one")
    on_ranks(2, "test --ckpt_path two --trainer.accelerator cpu")
    one, two = (read_metrics(Path(name, "metrics.json"))[0] for name in ("one", "two"))
    assert "test/r2" in one and two == pytest.approx(one, rel=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.label city", "For classes, use table/classifier"),
        ("--data.label height --finetune.class_weight balanced", "is for classes"),
        ("--data.label height --finetune.keep f1_macro", "Known: accuracy, last, r2, rmse"),
        ("--data.label height --data.per_class 3", "labels that are classes"),
        ("", "Give data.label"),
    ],
)
def test_what_cannot_be_a_regression_is_refused(flags, message, refused, people):
    assert message in refused(f"{FIT} --data.path people.csv {flags}")


def test_a_mistyped_target_is_named(refused):
    write("a.csv", "x,y", *(f"{n % 7},{n / 3:.2f}" for n in range(40)), "1,2.5x")
    assert "'2.5x' at line 42" in refused(f"{FIT} --data.path a.csv --data.label y")


def test_a_wild_target_gets_a_warning(houses):
    with pytest.warns(rbmlab.RbmlabWarning, match="'rent' lie so far out"):
        rent = houses["rent"].mask(houses.index < 3, 999999)
        DBNRegressor([2], finetune_epochs=1, validation=0).fit(houses[["age"]], rent)


@pytest.mark.parametrize("label", [["rent"], ["rent", "area"]])
def test_the_estimator_its_torch_module_and_its_checkpoint_agree(label, cli, houses):
    rows, y = houses[["age"]], houses[label].squeeze()
    model = DBNRegressor([8], finetune_epochs=20, random_state=0).fit(rows, y)
    wanted, tensor = model.predict(rows), torch.tensor(rows.to_numpy()).float()
    assert wanted.shape == y.shape
    exported = torch.export.export(model.to_torch(), (tensor,)).module()
    np.testing.assert_allclose(exported(tensor).detach(), wanted, rtol=1e-4, atol=1e-6)
    plain = model.to_torch(raw=False)(torch.tensor(model.preprocess(rows)))
    np.testing.assert_allclose(plain.detach(), wanted, rtol=1e-4, atol=1e-6)
    model.save("model.ckpt")
    cli("test --ckpt_path model.ckpt --data.test_path houses.csv")
    assert metrics(".")["test/r2"] == pytest.approx(model.score(rows, y))


@pytest.mark.parametrize(
    ("labels", "is_quantity"),
    [
        (np.arange(300) % 20, False),
        (np.arange(300) % 6 + 3, False),
        (np.arange(300) % 20 + 18, True),
        (np.arange(300) % 5 / 2, True),
        (np.arange(300) ** 0.5 // 1, True),
    ],
)
def test_a_classifier_says_when_its_label_looks_like_a_quantity(labels, is_quantity, cli, houses):
    warnings.simplefilter("always", rbmlab.RbmlabWarning)
    houses.assign(y=labels).to_csv("a.csv", index=False)
    flags = "--data.path a.csv --data.label y --trainer.max_steps 1"
    output = cli(f"fit --config table/classifier {flags}")
    assert output.count("use table/regressor") == is_quantity


def test_measurements_are_refused_as_classes(refused, houses):
    flags = "--data.path houses.csv --data.label price"
    assert "use table/regressor" in refused(f"fit --config table/classifier {flags}")
    with pytest.raises(ValueError, match="use DBNRegressor"):
        DBNClassifier().fit(houses[["age"]], houses["rent"])
