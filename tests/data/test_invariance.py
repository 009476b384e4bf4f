"""Properties: a row means the same in any company and by any route, and any name survives."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rbmlab
from rbmlab.config.merging import merge
from rbmlab.config.recipes import dump_config, parse_setting, read_config
from rbmlab.data.new_rows import inputs_and_labels
from rbmlab.io.examples import FileOptions
from rbmlab.io.names import name_key
from tests.helpers import CLASSIFIER, INTO, load, read_new_source, repeatable, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

NUMBERS = {
    "thousands": st.integers(0, 99_999).map("{:,}".format),
    "three places": st.integers(-9999, 9999).map(lambda n: f"{n / 1000:.3f}"),
    "fractions": st.integers(0, 400).map(lambda n: f"{n / 4:g}"),
    "gaps": st.sampled_from(["1", "2.5", "40", "NA", ""]),
}
OTHERS = {
    "words": st.sampled_from(["a", "b b", "c,d", "NA", "", "é"]),
    "codes": st.sampled_from(["1", "2", "x", "x", "y"]),
    "days": st.dates().filter(lambda day: day.year > 1000).map(str),
}


@st.composite
def tables(draw, kinds):
    """Cells with decimal points, one of which shows it, and a subset of the rows in any order."""
    chosen = draw(st.lists(st.sampled_from(sorted(kinds)), min_size=1, max_size=4, unique=True))
    cells = {kind: draw(st.lists(kinds[kind], min_size=12, max_size=12)) for kind in chosen}
    if "codes" in cells:
        cells["codes"][:7] = "x" * 7
    frame = pd.DataFrame(cells | {"shown": ["0.5"] + [str(n % 3) for n in range(11)]})
    rows = draw(st.lists(st.integers(0, 11), min_size=1, max_size=5))
    return frame, rows, draw(st.permutations(list(frame))), draw(st.booleans())


def save(frame, path, commas):
    swapped = str.maketrans(".,", ",.")
    numeric = [name for name in frame if commas and name in [*NUMBERS, "shown"]]
    frame = frame.assign(**{name: frame[name].str.translate(swapped) for name in numeric})
    frame.to_csv(path, index=False, sep=";" if commas else ",")


@pytest.mark.slow
@repeatable(60)
@given(tables(NUMBERS | OTHERS))
def test_a_rows_encoding_depends_on_no_other_row_nor_on_the_order_of_columns(case):
    frame, rows, order, commas = case
    save(frame, "all.csv", commas)
    save(frame.loc[rows, order], "some.csv", commas)
    data = load("all.csv", None, units_row=False)
    opened = read_new_source(data.splits.schema, "some.csv", FileOptions(units_row=False))
    found = data.splits.schema.encode(inputs_and_labels(data.splits.schema, opened))
    wanted = data.splits.train.take(torch.tensor(rows))
    torch.testing.assert_close(found.blocks, wanted.blocks, rtol=0, atol=0)
    for name in {*frame} & {*NUMBERS}:
        values = pd.to_numeric(frame[name].str.replace(",", ""), errors="coerce")
        np.testing.assert_array_equal(data.splits.dataset.examples.inputs[name], values)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [NUMBERS, NUMBERS | OTHERS], ids=["numbers", "all"])
@repeatable(6)
@given(drawn=st.data())
def test_every_route_gives_one_prediction(kinds, drawn):
    frame, rows, order, commas = drawn.draw(tables(kinds))
    save(frame.assign(junk="0", y=["u", "v"] * 6), "all.csv", commas)
    save(frame.loc[rows, order], "some.csv", commas)
    run = tempfile.mkdtemp(dir=".")
    flags = "--data.path all.csv --data.label y --data.ignore junk --finetune.epochs 3"
    assert not run_cli(f"{CLASSIFIER} {flags} {INTO} {run}")
    for name in ("all", "some"):
        assert not run_cli(f"predict --ckpt_path {run} --input {name}.csv --output {name}.out.csv")
    wanted = pytest.approx(pd.read_csv("all.out.csv").iloc[rows, 1:].to_numpy(), abs=1e-5)
    assert pd.read_csv("some.out.csv").iloc[:, 1:].to_numpy() == wanted
    model, marks = rbmlab.load(run), {"sep": ";", "decimal": ",", "thousands": "."}
    marks = marks if commas else {"thousands": ","}
    as_text = pd.read_csv("some.csv", sep=marks.get("sep", ","), dtype=str, keep_default_na=False)
    gaps = {name: ["NA", ""] if name in NUMBERS else [""] for name in frame}
    typed = pd.read_csv("some.csv", **marks, keep_default_na=False, na_values=gaps)
    assert model.predict_proba(as_text) == wanted and model.predict_proba(typed) == wanted
    raw = kinds is NUMBERS
    inputs = typed[list(frame)].to_numpy(float) if raw else model.preprocess(typed)
    assert model.to_torch(raw=raw)(torch.tensor(inputs)).softmax(1).detach().numpy() == wanted


TRICKY = (
    "no null ~ 010 1e3 1:30 0x1F a.b penalty data class_path init_args [a] {a} a:_b #a &a << = 😀"
)
names = st.one_of(
    st.sampled_from([name.replace(":_", ": ") for name in TRICKY.split()]),
    st.text(
        st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff"),
        min_size=1,
        max_size=6,
    ),
).filter(lambda name: name == name.strip() and name != "*" and name_key(name))


def settings_for(label, ignored, *coded):
    units = dict.fromkeys(coded, "categorical")
    return {"label": label, "ignore": [ignored], "units": units, "missing": [label]}


@repeatable(150)
@given(st.lists(names, min_size=4, max_size=4, unique=True))
def test_any_names_survive_a_config(columns):
    config = {"data": {"class_path": "table", "init_args": settings_for(*columns)}}
    assert merge({}, parse_setting(dump_config(config), "the config")) == config


@pytest.mark.slow
@repeatable(12)
@given(st.lists(names, min_size=4, max_size=4, unique_by=name_key))
def test_any_names_survive_a_run(columns):
    cells = np.array([*itertools.product(["uu", "vv"], [11, 12], [13, 14, 15], [16, 17, 18])])
    pd.DataFrame(cells, columns=columns).to_csv("t.csv", index=False, quoting=1)
    wanted, run = settings_for(*columns), tempfile.mkdtemp(dir=".")
    Path("c.yaml").write_text(dump_config({"data": wanted}), encoding="utf-8")
    flags = "--config c.yaml --data.path t.csv --data.header true --finetune.epochs 1"
    assert not run_cli(f"{CLASSIFIER} {flags} {INTO} {run}")
    assert not run_cli(f"fit --ckpt_path {run} --finetune.epochs 2")
    assert not run_cli(f"test --ckpt_path {run}")
    model = rbmlab.load(run).model_
    for config in (read_config(f"{run}/config.yaml"), model.config.plain()):
        assert {key: config["data"]["init_args"][key] for key in wanted} == wanted
    assert list(model.schema.encoder.categories) == columns[2:]
