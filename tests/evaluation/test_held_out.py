"""Figures are of the rows that they claim."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

from tests.helpers import CLASSIFIER, INTO, QUICK, metrics

pytestmark = pytest.mark.slow

FIT = f"{CLASSIFIER} --data.label group"


@pytest.fixture(params=["saved", "hf:hub"])
def splits(request, people):
    """A data set whose test split has 40 rows, all with wrong labels."""
    wrong = people[200:].assign(group=np.where(people.group[200:] == "north", "tall", "north"))
    parts = {"train": people[:200], "test": wrong}
    Path("hub").mkdir()
    for name, part in parts.items():
        part.to_csv(f"hub/{name}.csv", index=False)
    own = {k: datasets.Dataset.from_pandas(v, preserve_index=False) for k, v in parts.items()}
    datasets.DatasetDict(own).save_to_disk("saved")
    return request.param


@pytest.mark.parametrize("as_test_path", [False, True])
def test_a_data_set_is_tested_on_its_test_split(splits, as_test_path, cli):
    output = cli(
        f"{FIT} --data.path {splits} {f'--data.test_path {splits}' * as_test_path} {INTO} run"
    )
    assert "180 training rows" in output and "held out" not in output
    cli("test --ckpt_path run")
    assert metrics("run")["test/accuracy"] < 0.2 and metrics("run")["data/rows"].startswith(
        "40 rows"
    )


def test_a_share_can_still_be_held_out_and_a_missing_split_is_an_error(
    cli, refused, splits, people
):
    cli(f"{FIT} --data.path {splits} --data.test_fraction 0.25 {INTO} run")
    assert "50 rows held out of" in cli("test --ckpt_path run")
    datasets.DatasetDict(train=datasets.Dataset.from_pandas(people)).save_to_disk("one")
    assert "no split 'test'" in refused("test --ckpt_path run --data.test_path one")
    assert "240 rows from" in cli("test --ckpt_path run --data.test_path one/train")


def confusion_total(folder):
    page = Path(folder, "report.html").read_text()
    cells = page.partition("<h4>Confusion matrix")[2].partition("</table>")[0].split("</td>")
    return sum(int(text) for cell in cells if (text := cell.rpartition(">")[2]).isdigit())


def test_the_report_is_of_the_rows_that_were_tested(cli, people):
    cli(f"{FIT} --data.path people.csv {INTO} run")
    people[:31].to_csv("other.csv", index=False)
    cli("test --ckpt_path run --data.test_path other.csv")
    assert metrics("run")["data/rows"] == "31 rows from other.csv"
    cli("report run")
    page = Path("run/report.html").read_text()
    assert confusion_total("run") == 31 and "31 rows from" in page and "measured again" not in page
    people[:31].assign(group="north").to_csv("other.csv", index=False)
    cli("report run")
    page = Path("run/report.html").read_text()
    assert "measured again" in page and f"{metrics('run')['test/accuracy']:.2%}" not in page


def test_figures_that_name_no_rows_are_checked_against_the_held_out_ones(cli, people):
    cli(f"{FIT} --data.path people.csv {INTO} run")
    cli("test --ckpt_path run --data.test_path people.csv")
    bare = {name: value for name, value in metrics("run").items() if name.startswith("test/")}
    Path("run/metrics.json").write_text(json.dumps(bare))
    cli("report run")
    assert confusion_total("run") == 48 and "measured again" in Path("run/report.html").read_text()


def test_a_test_files_rows_that_repeat_training_rows_are_counted(cli):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(20, 3))).add_prefix("x").assign(group=[0, 1] * 10)
    rows.to_csv("t.csv", index=False)
    pd.concat([rows[:3], rows[3:].assign(x0=0.5)]).to_csv("other.csv", index=False)
    line = f"{FIT} --data.path t.csv --data.test_path other.csv --data.validation 0 {INTO} run"
    assert "repeat" not in cli(line)
    assert "3 of the 20 test rows repeat" in cli("test --ckpt_path run")


def test_repeated_documents_are_counted(cli):
    Path("t.txt").write_text("moon rocket\nsoup bread\n" * 10)
    cli(f"fit --config text/topics {QUICK} --data.path t.txt --data.test_path t.txt {INTO} run")
    assert "20 of the 20 test rows repeat" in cli("test --ckpt_path run")


def test_a_sweep_is_not_extended_on_other_data(cli, refused, people):
    line = FIT.replace("fit", "sweep", 1) + " --data.path people.csv --sweep.method random"
    cli(f"{line} --sweep.space.model.lr '{{low: 0.001, high: 0.1}}' --sweep.trials 1 {INTO} s")
    people[1:].to_csv("people.csv", index=False)
    assert "data has changed" in refused(f"sweep {INTO} s --sweep.trials 2")
    people.to_csv("people.csv", index=False)
    assert "1 trial to run" in cli(f"sweep {INTO} s --sweep.trials 2")


def test_rows_without_a_label_are_named_beside_the_figures(cli, people):
    people.to_csv("train.csv", index=False)
    people[:9].assign(group=[None] * 2 + [*people.group[2:9]]).to_csv("test.csv", index=False)
    cli(f"{FIT} --data.path train.csv --data.test_path test.csv {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["data/rows"].endswith("test.csv (2 without a label)")
