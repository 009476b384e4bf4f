"""Parquet, JSON Lines and Hugging Face data sets, whose cells have types."""

import json
from decimal import Decimal
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rbmlab import RbmlabError
from tests.helpers import CLASSIFIER, GENERATIVE, INTO, as_written, assert_same, load, write

STORED = Path(__file__).absolute().parents[1] / "checkpoints"
ROWS = [{"a": n % 7 / 2, "b": n % 5 / 4, "group": "xy"[n % 2]} for n in range(35)]


def save(rows, name):
    if name.endswith(".jsonl"):
        write(name, *map(json.dumps, rows))
    elif name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    else:
        datasets.Dataset.from_list(rows).save_to_disk(name)


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet", "saved"])
def test_long_ids_beside_a_gap_keep_their_digits(name, cli):
    ids = [None, *range(1234567890123456789, 1234567890123456789 + 34)]
    save([row | {"id": own} for row, own in zip(ROWS, ids, strict=True)], name)
    cli(f"{GENERATIVE} --data.path {name} --data.ignore id {INTO} run")
    for command in ("predict --keep id", "impute"):
        cli(f"{command} --ckpt_path run --input {name} --output out.csv")
        assert as_written("out.csv")["id"].tolist() == ["", *map(str, ids[1:])]


@pytest.mark.parametrize(
    ("name", "value"), [("t.jsonl", 0.5), ("t.jsonl", {"x": 0.5}), ("t.parquet", [0.5, 2.0])]
)
def test_a_field_that_training_rows_lacked_may_be_absent_from_a_file(name, value, cli, refused):
    rows = [row | {"extra": value if n % 3 else None} for n, row in enumerate(ROWS)]
    save(rows, name)
    cli(f"{GENERATIVE} --data.path {name} {INTO} run")
    cli(f"predict --ckpt_path run --input {name} --output all.csv")
    save(ROWS[:1], name)
    cli(f"predict --ckpt_path run --input {name} --output one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("one.csv"), pd.read_csv("all.csv")[:1], atol=1e-6)
    save([{"a": 1.0, "group": "x"}], name)
    assert "lack the column 'b'" in refused(
        f"predict --ckpt_path run --input {name} --output o.csv"
    )


@pytest.mark.parametrize(
    "names",
    [("data/train-0-of-1", "data/test-0-of-1"), ("x_train", "x_test"), ("train", "validation")],
)
def test_the_parts_of_two_splits_are_never_pooled(names):
    Path("set/data").mkdir(parents=True)
    for name in names:
        save(ROWS, f"set/{name}.parquet")
    with pytest.raises(RbmlabError, match="both training and test parts"):
        _ = load("set").splits.train


def test_classes_have_their_names_in_parquet_too():
    rows = datasets.Dataset.from_list([row | {"group": n % 4 - 1} for n, row in enumerate(ROWS)])
    rows = rows.cast_column("group", datasets.ClassLabel(names=["3", "1", "2"]))
    rows.save_to_disk("saved")
    rows.to_parquet("t.parquet")
    assert_same(load("t.parquet"), load("saved"))
    assert load("t.parquet").splits.train.labels[:4].tolist() == [-1, 2, 0, 1]


def test_a_first_format_model_keeps_the_numbers_of_those_classes(cli):
    rows = datasets.Dataset.from_pandas(pd.read_csv(STORED / "v1/table.csv"))
    rows.cast_column("flag", datasets.ClassLabel(names=["no", "yes"])).to_parquet("t.parquet")
    for source, output in [("t.parquet", "a.csv"), (STORED / "v1/table.csv", "b.csv")]:
        cli(f"predict --ckpt_path {STORED / 'v1/table'} --input {source} --output {output}")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()


@pytest.mark.parametrize(("label", "withheld"), [("group", "absent"), (2, "empty")])
def test_rows_are_held_out_if_the_test_split_has_no_labels(label, withheld, cli):
    rows = datasets.Dataset.from_list(ROWS)
    test = rows.remove_columns("group")
    test = test if withheld == "absent" else test.add_column("group", [None] * len(rows))
    datasets.DatasetDict(train=rows, test=test).save_to_disk("saved")
    assert "7 held out" in cli(f"{CLASSIFIER} --data.path saved --data.label {label} {INTO} run")


def test_imputing_keeps_decimals_and_tiny_numbers(cli):
    prices = [None, *(Decimal(f"{n}.25") for n in range(34))]
    rows = [
        row | {"price": own, "h": 6.62607015e-15} for row, own in zip(ROWS, prices, strict=True)
    ]
    save(rows, "t.parquet")
    cli(f"{GENERATIVE} --data.path t.parquet --data.ignore h {INTO} run")
    for name in ("out.parquet", "out.jsonl"):
        cli(f"impute --ckpt_path run --input t.parquet --output {name}")
    filled, *others = pq.read_table("out.parquet")["price"].to_pylist()
    assert others == prices[1:] and 0 < filled < 34
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["h"] == 6.62607015e-15
