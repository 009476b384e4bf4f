"""`predict`, `sample`, `score` and `impute`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import rbmlab
from tests.helpers import (
    CLASSIFIER,
    CLASSIFY,
    GENERATIVE,
    INTO,
    SOUND,
    as_written,
    documents,
    metrics,
)

MODEL = "fit --config table/rbm --model.hidden_sizes [8] --model.epochs 150"
MODEL += " --trainer.check_val_every_n_epoch 50"


def test_test_predict_and_load_agree_whatever_the_order_of_columns(cli, people):
    people[:160].to_csv("train.csv", index=False)
    new = people[160:].assign(group=people.group[160:].mask(people.index[160:] % 7 == 0, "north"))
    new.to_csv("test.csv", index=False)
    new.drop(columns="group").iloc[:, ::-1].rename(columns=str.upper).assign(more=1).to_csv(
        "new.csv", sep=";", decimal=","
    )
    cli(f"{CLASSIFY} --data.path train.csv --data.test_path test.csv {INTO} run")
    cli("test --ckpt_path run")
    cli("predict --ckpt_path run/model.ckpt --input new.csv --output out.csv")
    written, model = pd.read_csv("out.csv"), rbmlab.load("run/model.ckpt")
    assert list(written) == ["prediction", "p_north", "p_short", "p_tall"]
    assert written.prediction.tolist() == model.predict(new).tolist()
    assert written.iloc[:, 1:].to_numpy() == pytest.approx(model.predict_proba(new), abs=1e-6)
    assert model.predict_proba(new[:1]) == pytest.approx(model.predict_proba(new)[:1], abs=1e-6)
    assert (
        0.8
        < metrics("run")["test/accuracy"]
        == (written.prediction == new.group.to_numpy()).mean()
        < 1
    )


def test_predict_names_what_is_wrong_with_a_file(cli, refused, people):
    cli(f"{CLASSIFY} --data.path people.csv {INTO} run")
    people.drop(columns="city").to_csv("less.csv", index=False)
    people.to_csv("bare.csv", index=False, header=False)
    predict = "predict --ckpt_path run --output out.csv --input"
    assert "less.csv: The rows lack the column 'city'" in refused(f"{predict} less.csv")
    assert "set --header false" in refused(f"{predict} bare.csv")
    assert "no such file" in refused(f"{predict} absent.csv")
    cli(f"{predict} bare.csv --header false")
    assert len(pd.read_csv("out.csv")) == 240
    assert "would overwrite" in refused(f"{predict} out.csv")


@pytest.mark.parametrize(
    ("names", "written"),
    [
        (["007", "+1", "1.50"], ["007", "+1", "1.50"]),
        (["=1+1", "@cmd", "NA"], ["'=1+1", "'@cmd", "NA"]),
    ],
)
def test_labels_come_back_as_written_but_never_as_formulas(names, written, cli, people):
    people.assign(
        group=people.group.map(dict(zip(["north", "tall", "short"], names, strict=True)))
    ).to_csv("t.csv", index=False)
    cli(f"{CLASSIFY} --data.path t.csv {INTO} run")
    cli("predict --ckpt_path run --input t.csv --output out.csv")
    assert set(as_written("out.csv").prediction) == set(written)
    assert set(rbmlab.load("run").predict(people)) == set(names)


def test_any_model_predicts_with_or_without_the_label_column(cli, tiny_data):
    cli(f"fit --config pendigits/ls_rbm --finetune null --trainer.max_epochs 2 {INTO} run")
    rows = np.loadtxt(tiny_data / "pendigits/pendigits.tes", delimiter=",")
    np.save("rows.npy", rows[:, :16])
    for source in ("rows.npy", tiny_data / "pendigits/pendigits.tes"):
        cli(f"predict --ckpt_path run --input {source} --output out.csv")
        features = pd.read_csv("out.csv")
        assert list(features)[-1] == "feature_9"
        assert features.to_numpy() == pytest.approx(
            rbmlab.load("run").transform(rows[:, :16]), abs=1e-6
        )


def test_samples_of_a_class_are_in_the_datas_units(cli, refused, people):
    cli(f"{MODEL} --data.path people.csv --data.label group --model.label '{{}}' {INTO} run")
    cli("sample --ckpt_path run --label north --count 300 --steps 100")
    samples = pd.read_csv("run/samples.csv")
    assert list(samples) == ["height", "income", "smoker", "city", "group"]
    assert set(samples.smoker) == {"yes", "no"}
    assert (samples.city == "Oslo").mean() > 0.8
    assert samples.income.mean() == pytest.approx(people.income.mean(), rel=0.02)
    assert samples.height.between(people.height.min(), people.height.max()).all()
    assert "Known: 'north'" in refused("sample --ckpt_path run --label south")
    assert "not images" in refused("sample --ckpt_path run --output a.png")


def test_synthetic_rows_have_the_label_and_what_is_given(cli, refused, people):
    flags = "--model.hidden_sizes [16] --model.epochs 300 --data.label city"
    cli(f"fit --config table/synthetic --data.path people.csv {flags} {INTO} run")
    cli("sample --ckpt_path run --given group=north smoker=no --given height=1.8 --steps 50")
    samples = pd.read_csv("run/samples.csv")
    assert list(samples) == list(people) and (samples.city == "Oslo").mean() > 0.8
    assert samples[["height", "smoker", "group"]].value_counts().to_dict() == {
        (1.8, "no", "north"): 100
    }
    cli("sample --ckpt_path run --given city=Oslo --steps 50")
    assert (pd.read_csv("run/samples.csv").group == "north").mean() > 0.8
    assert "COLUMN=VALUE" in refused("sample --ckpt_path run --given north")
    assert "twice" in refused("sample --ckpt_path run --given smoker=no smoker=yes")
    assert "twice" in refused("sample --ckpt_path run --given city=Oslo --label Lima")


def test_score_writes_what_python_gives_and_keeps_columns(cli, people):
    cli(f"{GENERATIVE} --data.path people.csv {INTO} run")
    new = people[:5].assign(id=list("abcde"), city=["Atlantis", *people.city[1:5]])
    new.loc[1, "height"] = 170
    new.to_csv("new.csv", index=False)
    assert "warning" not in cli("score --ckpt_path run --input new.csv --output s.csv --keep [id]")
    found, wanted = pd.read_csv("s.csv"), rbmlab.load("run").anomalies(new)
    assert list(found) == ["id", "free_energy", "anomaly_score", "p_value", "strange_columns"]
    assert found.strange_columns[:2].tolist() == ["city", "height"]
    assert found.anomaly_score[:2].min() > found.anomaly_score[2:].max() + 10
    cli("score --ckpt_path run --input new.csv --output s.npy")
    assert np.load("s.npy") == pytest.approx(wanted.iloc[:, :3].to_numpy())


def test_samples_of_images_and_of_words(cli, refused):
    cli(f"fit --config digits/ls_dbn --trainer.max_epochs 1 {INTO} images")
    cli("sample --ckpt_path images --count 4 --steps 5")
    assert Image.open("images/samples.png").size == (121, 121)
    cli("sample --ckpt_path images --count 4 --steps 5 --output rows.npy")
    assert set(np.load("rows.npy").ravel()) == {0, 16}
    assert "no class" in refused("sample --ckpt_path images --label 11")
    cli(f"fit --config newsgroups/rsm --data.log_counts false --trainer.max_epochs 1 {INTO} words")
    cli("sample --ckpt_path words --count 4 --steps 5 --length 7")
    assert pd.read_csv("words/samples.csv").text.str.split().map(len).tolist() == [7] * 4


@pytest.mark.slow
def test_imputing_fills_a_copied_column_and_leaves_the_rest_as_written(cli):
    rng = np.random.default_rng(0)
    colour, size = rng.choice(["red", "green", "blue"], 300), rng.normal(50, 10, 300)
    sizes = [f"{value:.2f}".replace(".", ",") for value in size]
    whole = pd.DataFrame(
        {
            "Colour": colour,
            "copy": colour,
            "size": sizes,
            "again": sizes,
            "id": [f"00{n}" for n in range(300)],
        }
    )
    gaps = np.zeros(whole.shape, bool)
    gaps[::5, 1] = gaps[1::5, 3] = True
    whole.to_csv("whole.csv", sep=";", index=False)
    whole.mask(gaps, "").to_csv("gaps.csv", sep=";", index=False)
    cli(
        f"{MODEL} --data.path whole.csv --data.ignore [id] --model.hidden_sizes [30] "
        f"--model.epochs 300 {INTO} run"
    )
    assert "Filled 120 cells" in cli("impute --ckpt_path run --input gaps.csv --output filled.csv")
    filled = as_written("filled.csv", sep=";")
    assert list(filled) == list(whole) and (filled.to_numpy() == whole.to_numpy())[~gaps].all()
    assert (filled["copy"] == colour)[gaps[:, 1]].mean() > 0.95
    assert (filled.again.str.replace(",", ".").astype(float) - size)[gaps[:, 3]].std() < 6


def test_imputing_an_array_keeps_its_label_column(cli, tiny_data):
    cli(f"fit --config pendigits/ls_rbm --finetune null --trainer.max_epochs 2 {INTO} run")
    rows = np.loadtxt(tiny_data / "pendigits/pendigits.tes", delimiter=",")
    rows[::2, 3] = np.nan
    np.save("gaps.npy", rows)
    cli("impute --ckpt_path run --input gaps.npy --output filled.npy --steps 10")
    filled, known = np.load("filled.npy"), ~np.isnan(rows)
    assert (filled[known] == rows[known]).all() and ((filled > 5) & (filled < 95))[~known].all()


@pytest.mark.slow
def test_the_likelihood_says_how_values_were_binarised_and_when_it_is_unsure(cli, refused):
    cli(f"fit --model.hidden_sizes [30] --model.epochs 15 --model.lr 1 {INTO} run")
    assert "Set data.binarize" in refused("test --ckpt_path run --model.likelihood true")
    test = (
        "test --ckpt_path run --model.likelihood true --data.binarize threshold --model.ais_steps"
    )
    assert "a wide gap" in cli(f"{test} 2")
    assert "uncertain" not in cli(f"{test} 2000")
    found = metrics("run")
    assert found["data/binarize"] == "threshold" and found["test/effective_chains"] > 30
    assert (
        found["test/log_likelihood_low"]
        < found["test/log_likelihood"]
        < found["test/log_likelihood_high"]
        < 0
    )


def test_outputs_never_replace_the_runs_data_nor_hide_behind_a_suffix(cli, refused, people):
    cli(f"{CLASSIFY} --data.path people.csv --trainer.max_epochs 1 {INTO} run")
    shutil.copy("people.csv", "new.csv")
    for command in (
        "sample",
        *(f"{name} --input new.csv" for name in ("predict", "impute", "score")),
    ):
        assert "would overwrite" in refused(f"{command} --ckpt_path run --output people.csv")
        assert "cannot be written" in refused(f"{command} --ckpt_path run --output out.xlsx")


def test_an_empty_document_keeps_its_place_and_an_empty_row_is_reported(cli):
    cli(f"fit --config newsgroups/rsm --trainer.max_epochs 1 {INTO} run")
    pd.DataFrame({"body": ["moon", None, "soup"]}).to_csv("one.csv", index=False)
    cli("predict --ckpt_path run --input one.csv --output out.csv --header true")
    at_rest = 1 / (1 + np.exp(-rbmlab.load("run").machine_.first.offset))
    features = pd.read_csv("out.csv").filter(like="feature")
    assert np.isclose(features, at_rest).all(1).tolist() == [False, True, False]
    Path("two.csv").write_text("id,body\n1,the moon and the rocket and the comet\n,\n")
    assert "empty rows at line 3" in cli("predict --ckpt_path run --input two.csv --output out.csv")


def test_numeric_labels_match_however_they_are_spelled(cli, people):
    people = people.assign(group=pd.factorize(people.group)[0])
    people.to_csv("whole.csv", index=False)
    people.astype({"group": float}).to_csv("commas.csv", index=False, sep=";", decimal=",")
    cli(f"{CLASSIFY} --data.path whole.csv {INTO} run")
    cli("test --ckpt_path run --data.test_path commas.csv")
    assert metrics("run")["test/accuracy"] > 0.9


@pytest.mark.slow
def test_using_a_model_never_imports_lightning(cli, people):
    Path("news.txt").write_text("\n".join(documents(30)[0]))
    people.assign(height=None).to_csv("gaps.csv", index=False)
    cli(f"{CLASSIFIER} {SOUND} --data.path people.csv --data.label group {INTO} table")
    cli(f"fit --config text/topics --data.path news.txt --model.epochs 1 {INTO} text")
    code = """
import sys, pandas, rbmlab
from rbmlab.cli.main import main
for line in sys.argv[1:]:
    main(line.split())
assert "sklearn" not in sys.modules
assert len(rbmlab.load("table").predict(pandas.read_csv("people.csv"))) == 240
assert rbmlab.load("text").transform(["moon"]).shape == (1, 4)
assert not [name for name in sys.modules if "lightning" in name]
"""
    lines = [
        "predict --ckpt_path table --input people.csv --output p.csv --trainer.devices 1",
        "sample --ckpt_path table --steps 2 --given city=Oslo",
        "score --ckpt_path table --input gaps.csv --output s.csv",
        "impute --ckpt_path table --input gaps.csv --output i.csv --steps 2",
        "topics --ckpt_path text",
        "retrieve --ckpt_path text moon",
    ]
    subprocess.run([sys.executable, "-c", code, *lines], check=True)
