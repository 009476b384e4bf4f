"""What a message tells the user to set does what it says, and good rows are not refused."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import rbmlab
from rbmlab.estimators import DBNClassifier, RBMTransformer
from tests.helpers import CLASSIFIER, GENERATIVE, INTO, load, metrics, write

pytestmark = pytest.mark.slow


def cure(key, message):
    return re.search(rf"--data\.{key} '.*?'", message)[0]


def table(name, cells, separator=","):
    rows = (separator.join([cell, str(n % 7), "xy"[n % 2]]) for n, cell in enumerate(cells))
    write(name, separator.join(["a", "b", "group"]), *rows)


@pytest.mark.parametrize("markers", [["---"], ["[x]"], ["z", ".."], ["#"]])
def test_the_markers_that_an_error_names(markers, cli, refused):
    table("t.csv", [*markers, "NA", *(f"{n}.5" for n in range(40))])
    fit = f"{GENERATIVE} --data.path t.csv {INTO} run"
    cli(f"{fit} {cure('missing', refused(fit))}")
    filled = cli("impute --ckpt_path run --input t.csv --output out.csv")
    assert f"Filled {len(markers) + 1} cells" in filled


@pytest.mark.parametrize(
    "pattern", ["%Y/%m/%d", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%d.%m.%y", "%b %Y", "%b-%y"]
)
def test_dates_that_one_format_fits_are_read(pattern, cli):
    table("t.csv", pd.date_range("2023-01-04", periods=40, freq="11D").strftime(pattern))
    assert "read as time: 'a'" in cli(f"{GENERATIVE} --data.path t.csv {INTO} run")


def test_the_date_format_that_an_error_names(cli, refused):
    table("t.csv", [f"{n % 12 + 1:02}/{n % 11 + 1:02}/2023" for n in range(40)])
    flag = cure("dates", refused(f"{GENERATIVE} --data.path t.csv"))
    assert "read as time: 'a'" in cli(f"{GENERATIVE} --data.path t.csv {flag} {INTO} run")


def test_months_are_times_and_a_bad_date_is_named(cli, refused):
    table("t.csv", [f"2024-{n % 12 + 1:02}" for n in range(30)])
    assert "read as time: 'a'" in cli(f"{GENERATIVE} --data.path t.csv {INTO} run")
    table("t.csv", [f"2024-02-{n + 1:02}" for n in range(30)])
    assert "'2024-02-30' at line 31" in refused(f"{GENERATIVE} --data.path t.csv {INTO} other")


def test_the_decimal_mark_of_training_settles_a_doubt_when_it_is_given_again(cli, refused):
    table("t.csv", [f"{n}.5" for n in range(30)])
    cli(f"{CLASSIFIER} --data.path t.csv --data.label group --data.decimal . {INTO} run")
    write("new.csv", "a,b,group", '1.234,"2,5",x')
    write("clean.csv", "a,b,group", "1.234,2.5,x")
    predict = "predict --ckpt_path run --input new.csv --output"
    assert "--decimal ." in refused(f"{predict} a.csv")
    cli(f"{predict} a.csv --decimal .")
    cli("predict --ckpt_path run --input clean.csv --output b.csv")
    assert pd.read_csv("a.csv").equals(pd.read_csv("b.csv"))
    test = "test --ckpt_path run --data.test_path new.csv"
    assert "--data.test_options.decimal ." in refused(test)
    cli(f"{test} --data.test_options.decimal .")


@pytest.mark.parametrize("marker", ["-999,9", "9,999"])
def test_a_marker_with_a_decimal_comma(marker, cli):
    table("t.csv", [marker, *(f"{n},5" for n in range(30))], ";")
    cli(f"{GENERATIVE} --data.path t.csv --data.missing {marker} {INTO} run")
    assert "Filled 1 cell," in cli("impute --ckpt_path run --input t.csv --output out.csv")


def test_a_class_that_looks_like_a_marker_counts_in_any_file(cli):
    rows = [f"{n % 4 + n / 99},{['none', '1', '2', '3+'][n % 4]}" for n in range(80)]
    write("t.csv", "a,y", *rows)
    cli(f"{CLASSIFIER} --data.path t.csv --data.label y {INTO} run")
    write("new.csv", "a,y", *rows[::4])
    assert "without a label" not in cli("test --ckpt_path run --data.test_path new.csv")
    right = rbmlab.load("run").predict(pd.read_csv("new.csv")) == "none"
    assert metrics("run")["test/accuracy"] == pytest.approx(right.mean())


def test_a_classifier_says_what_it_cannot_do(cli, refused):
    table("t.csv", ["Good", "Average", "Poor"] * 10)
    cli(f"{CLASSIFIER} --data.path t.csv --data.label group {INTO} run")
    write("new.csv", "a,b,target", "Good,,x", "Average,2,y")  # a category, and no row of totals
    output = cli("test --ckpt_path run --data.test_path new.csv")
    assert "no accuracy. Check that they have the column 'group'" in output
    assert "table/rbm" in refused("impute --ckpt_path run --input new.csv --output out.csv")


def test_space_takes_tabs_too():
    write("t.data", *(f'{n}.5  {n % 3}\t\t"a\tb {n % 2}"' for n in range(9)))
    assert load("t.data", -1, separator="space").splits.schema.classes == ["a\tb 0", "a\tb 1"]


def test_columns_named_by_numbers_go_by_name_and_others_by_position():
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 3)))
    fitted = RBMTransformer(4, n_iter=1, random_state=0).fit(frame)
    fitted.save("m.ckpt")
    for model in (fitted, rbmlab.load("m.ckpt")):
        for rows in (frame[[2, 0, 1]], frame.to_numpy(), frame.add_prefix("x")):
            np.testing.assert_allclose(model.transform(rows), fitted.transform(frame), atol=1e-6)


def test_to_torch_asks_for_float64_where_float32_loses_a_column():
    rows, labels = 1700000000.5 + np.arange(60.0)[:, None], np.arange(60) // 30
    model = DBNClassifier([4], pretrain_epochs=1, finetune_epochs=2).fit(rows, labels)
    with pytest.raises(rbmlab.RbmlabError, match="float64"):
        model.to_torch()(torch.tensor(rows).float())
    found = model.to_torch()(torch.tensor(rows)).softmax(1).detach()
    np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-5)
