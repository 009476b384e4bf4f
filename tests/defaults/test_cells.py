"""A cell means what its own column says, and what is written is what was meant."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rbmlab
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer
from tests.defaults.tables import CLASSIFIER, RBM, SYNTHETIC, samples, saved
from tests.helpers import as_written, metrics, write

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
STEPS = np.random.default_rng(0).permutation(200)


def imputed(cli, path="t.csv", output="o.csv"):
    cli(f"impute --ckpt_path run --input {path} --output {output} --steps 5")
    return as_written(output) if output.endswith(".csv") else None


def regions(quote):
    names, jobs = np.resize(["EU", "NA", "AS"], 90), np.resize([*"xy?xyxy"], 90)
    rows = [f"{quote}{names[n]}{quote},{n or 'NA'}.5,{quote}{jobs[n]}{quote}" for n in range(90)]
    write("t.csv", "region,age,job", *(row.replace("NA.5", "NA") for row in rows))
    return [*names]


def test_a_quoted_na_is_a_region_and_a_question_mark_is_filled(cli):
    names = regions('"')
    cli(f"{RBM} t.csv")
    filled = imputed(cli)
    assert [*filled.region] == names and {*filled.job} == {"x", "y"} and filled.age[0] != "NA"


@pytest.mark.parametrize("draw", ["", "--draw"])
def test_synthetic_rows_have_a_columns_own_marker_and_fills_never_do(draw, cli):
    path = saved({"job": np.resize([*"x??y?"], 200), "age": STEPS % 40})
    cli(f"{SYNTHETIC} {path} --model.epochs 100 --model.sampler.chains 100")
    assert (samples(cli).job == "?").mean() == pytest.approx(0.6, abs=0.08)
    cli(f"impute --ckpt_path run --input t.csv --output o.csv {draw}")
    assert {*as_written("o.csv").job} == {"x", "y"}


def test_a_bare_na_among_quoted_codes_is_missing(cli):
    states = ["NA", '"NY"', '"CA"']
    write("t.csv", '"state","age"', *(f"{states[n % 3]},{n % 11}" for n in range(90)))
    cli(f"{RBM} t.csv")
    assert {*imputed(cli).state} == {"NY", "CA"}


def test_an_na_that_could_be_either_is_asked_about(cli, refused):
    names = regions("")
    assert "--data.missing '[]' for a code" in refused(f"{RBM} t.csv")
    cli(f"{RBM} t.csv --data.missing []")
    assert [*imputed(cli).region] == names


def test_none_among_numbers_removes_no_class_and_no_category(cli):
    pain = np.resize(["None", "Mild", "Severe"], 90)
    saved({"dose": ["None", *STEPS[:89]], "sign": np.resize([*"+-"], 90), "also": pain, "y": pain})
    cli(f"{CLASSIFIER} t.csv --data.label y")
    model, rows = rbmlab.load("run"), as_written("t.csv")
    assert [*model.predict(rows)] == [*pain]


@pytest.mark.parametrize("name", ["area", "year"])
def test_a_feature_of_distinct_whole_numbers_is_used_in_any_order(name):
    values = (
        np.sort(np.random.default_rng(1).choice(5000, 200, replace=False))
        if name == "area"
        else 1800 + np.arange(200)
    )
    for frame in (own := pd.DataFrame({name: values, "noise": STEPS % 7}), own.iloc[STEPS]):
        model = DBNRegressor([16], random_state=0).fit(frame, 2.0 * frame[name])
        assert model.score(frame, 2.0 * frame[name]) > 0.98


DAYS = pd.Timestamp("2023-01-31") + pd.to_timedelta(STEPS, "D")
SPANS = pd.to_timedelta(STEPS * 617, "s")
CLOCK = pd.Timestamp(0) + pd.to_timedelta(STEPS * 7, "min")
TIMES = {
    r"\d\d/\d\d/2023": DAYS.strftime("%d/%m/%Y"),
    r"2023[01]\d[0-3]\d": DAYS.strftime("%Y%m%d"),
    r"[0-2]\d:[0-5]\d": CLOCK.strftime("%H:%M"),
    r"[01]\d:[0-5]\d [AP]M": CLOCK.strftime("%I:%M %p"),
    r"[01] days \d\d:\d\d:\d\d": [*map(str, SPANS)],
    r"\d+:\d\d:\d\d": [
        f"{n * 617 // 3600}:{n * 617 // 60 % 60:02}:{n * 617 % 60:02}" for n in STEPS
    ],
    r"\d+h \d+m( \d+s)?": [f"{n // 6}h {n % 6 * 10}m" for n in STEPS],
    r"PT\d+H\d+M\d+S": [f"PT{n // 6}H{n % 6 * 10}M" for n in STEPS],
}


@pytest.mark.parametrize("form", TIMES)
def test_dates_clock_times_and_durations_are_read_and_written_as_they_were(form, cli):
    frame = pd.DataFrame({"when": TIMES[form], "other": np.arange(200) % 3})
    assert DBNRegressor([16], random_state=0).fit(frame, STEPS).score(frame, STEPS) > 0.98
    cli(f"{SYNTHETIC} {saved(frame)}")
    assert (drawn := samples(cli).when).str.fullmatch(form).all() and drawn.nunique() > 50


@pytest.mark.parametrize(
    "cells", [SPANS, CLOCK.time, DAYS.date, DAYS.strftime("%Y%m%d").astype(int)]
)
def test_typed_times_are_filled_in_their_own_type(cells):
    frame = pd.DataFrame({"when": cells, "x": STEPS % 9}).convert_dtypes()
    model = RBMTransformer(2, n_iter=1, config="table/rbm", random_state=0).fit(frame)
    filled = model.impute(frame.mask(np.eye(200, 2, dtype=bool)))
    assert filled.when.dtype == frame.when.dtype and type(filled.when[0]) is type(frame.when[0])
    assert frame.when.min() < filled.when[0] < frame.when.max()


@pytest.mark.parametrize("fit", [SYNTHETIC, RBM])
def test_codes_stay_codes(fit, cli):
    codes = [f"{n * 3571:05}" for n in range(25)]
    frame = {"a": np.resize(codes, 400), "zip": np.resize([10115, 30159, 94110], 400)}
    cli(f"{fit} {saved(frame | {'x': np.arange(400) / 7})}")
    drawn = samples(cli)
    assert {*drawn.a} == {*codes} and {*drawn.zip} == {"10115", "30159", "94110"}


@pytest.mark.parametrize("stored", [False, True])
def test_a_named_index_is_no_feature(stored, cli):
    labels = np.arange(200) // 100
    noise = pd.DataFrame(
        {"x": np.random.default_rng(1).normal(size=200)}, pd.Index(np.arange(200) * 2.5, name="at")
    )
    if stored:
        noise.assign(y=labels).to_parquet("t.parquet")
        cli(f"{CLASSIFIER} t.parquet --data.label y")
    model = rbmlab.load("run") if stored else DBNClassifier([8], random_state=0).fit(noise, labels)
    assert model.score(noise, labels) < 0.75
    assert (model.predict(noise) == model.predict(noise.reset_index(drop=True))).all()


def test_a_polars_frame_is_read_by_name_and_comes_back_as_one(people):
    frame, labels = pl.from_pandas(people.drop(columns="group")), people.group
    classifier = DBNClassifier([8], random_state=0)
    wanted = classifier.fit(people.drop(columns="group"), labels).predict_proba(people)
    turned = frame.select(reversed(frame.columns))
    assert (classifier.fit(frame, pl.Series(labels)).predict_proba(turned) == wanted).all()
    model = RBMTransformer(2, n_iter=1, config="table/rbm", random_state=0).fit(frame)
    holed = frame.with_columns(pl.when(pl.col("height") > 1.7).then(pl.col("city", "income")))
    for rows in model.impute(holed), model.sample(3):
        assert rows.schema == frame.schema and not any(rows.null_count().row(0))
    assert isinstance(model.anomalies(frame), pl.DataFrame)


@pytest.mark.parametrize("spelling", [str.lower, str.upper, "{}.".format])
def test_a_value_with_one_known_lookalike_is_that_value(spelling):
    frame = pd.DataFrame(
        {"sex": np.resize(["Male", "Female"], 100), "x": np.random.default_rng(1).normal(size=100)}
    )
    model = DBNClassifier([8], random_state=0).fit(frame, frame.sex + "s")
    assert (
        model.score(frame.assign(sex=frame.sex.map(spelling)), (frame.sex + "s").map(spelling)) == 1
    )


@pytest.mark.parametrize("constant", [0, 1, 7.5])
def test_a_constant_column_adds_nothing_to_the_likelihood(constant, cli):
    bits = pd.DataFrame(np.random.default_rng(1).integers(2, size=(1000, 4))).add_prefix("b")
    cli(f"{RBM} {saved(bits.assign(c=constant))} --model.likelihood true")
    cli("test --ckpt_path run")
    assert metrics("run")["test/log_likelihood"] == pytest.approx(-4 * np.log(2), abs=0.05)


def test_only_text_that_could_run_gets_an_apostrophe_and_reading_takes_it_off(cli):
    harmless = ["+ve", "-ve", "+/-", "+44 20 7946 0000", "+1 (555) 010-0000"]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(1)", "+cmd|' /C calc'!A0"]
    saved({"a": np.resize(harmless, 100), "b": np.resize(formulas, 100), "x": STEPS[:100] % 7})
    cli(f"{RBM} t.csv")
    written = imputed(cli)
    assert {*written.a} == {*harmless} and {*written.b} == {f"'{own}" for own in formulas}
    pd.testing.assert_frame_equal(imputed(cli, "o.csv", "again.csv"), written)
    for name in ("t", "o"):
        cli(f"predict --ckpt_path run --input {name}.csv --output {name}.npy")
    assert (np.load("o.npy") == np.load("t.npy")).all()


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize(
    "index",
    [pd.Index(STEPS), pd.Index(STEPS.astype(str), name="key"), pd.RangeIndex(5, 205), None],
    ids=["unnamed", "named", "range", "none"],
)
def test_imputed_parquet_keeps_its_index_and_its_lists(index, pieces, cli, request):
    if pieces:
        request.getfixturevalue("small_chunks")
    frame = pd.DataFrame(
        {
            "x": np.where(STEPS % 9, STEPS / 7, np.nan),
            "v": [*np.random.default_rng(1).random((200, 2))],
        },
        index,
    )
    frame.to_parquet("t.parquet")
    cli(f"{RBM} t.parquet")
    imputed(cli, "t.parquet", "o.parquet")
    filled, whole = pd.read_parquet("o.parquet"), frame.x.notna().to_numpy()
    pd.testing.assert_frame_equal(filled[whole], frame[whole])
    assert filled.x.notna().all()


@pytest.mark.parametrize("pieces", [False, True])
def test_imputed_json_lines_keep_their_objects_and_lists(pieces, cli, request):
    if pieces:
        request.getfixturevalue("small_chunks")
    rows = [
        {
            "a.b": n % 3,
            "home": {"size": n / 7 if n else None, "at": {"x": n % 5}},
            "v": [n % 4, n / 3],
        }
        for n in range(200)
    ]
    write("t.jsonl", *map(json.dumps, rows))
    cli(f"{RBM} t.jsonl")
    imputed(cli, "t.jsonl", "o.jsonl")
    first, *rest = map(json.loads, Path("o.jsonl").read_text().splitlines())
    assert rest == rows[1:] and first["home"]["size"] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_samples_in_parquet_have_types(source, cli):
    frame = pd.DataFrame({"ok": STEPS > 90, "day": DAYS.date, "at": DAYS.tz_localize("+02:00")})
    frame.to_parquet("t.parquet"), saved(frame)
    cli(f"{SYNTHETIC} {source}")
    cli("sample --ckpt_path run --output s.parquet")
    ok, day, at = pq.read_schema("s.parquet").types
    assert (ok, day, at.tz) == (pa.bool_(), pa.date32(), "+02:00")


def test_times_keep_their_zone(cli):
    times = (DAYS + pd.Timedelta("9h15min")).strftime("%Y-%m-%dT%H:%M:%S+02:00")
    cli(f"{RBM} {saved({'ts': ['', *times[1:]], 'x': STEPS % 7})}")
    for given in ("2023-03-05T09:15:00+02:00", "2023-03-05T07:15:00Z", "2023-03-05T09:15:00"):
        assert {*samples(cli, "--given", f"ts={given}").ts} == {"2023-03-05T09:15:00+02:00"}
    assert imputed(cli).ts.str.fullmatch(r"2023-.*T.*\+02:00").all()


@pytest.mark.parametrize("suffix", ["feather", "h5", "sav", "html"])
def test_an_unknown_suffix_is_refused(suffix, cli, refused, people):
    cli(f"{RBM} people.csv")
    assert "cannot be written" in refused(f"sample --ckpt_path run --output s.{suffix}")


def test_no_escape_code_of_a_name_reaches_the_terminal(cli, people):
    saved(people.replace({"north": "\x1b[2Jnorth"}).rename(columns={"city": "\x1b[31mcity"}))
    said = cli(f"{CLASSIFIER} t.csv --data.label group --finetune.keep 'recall_of_\x1b[2Jnorth'")
    said += cli("test --ckpt_path run") + cli("sample --ckpt_path run --given a=1", status=1)
    assert "north" in said and "\x1b" not in said


def test_gaps_in_categories_take_no_pieces_from_the_numbers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "kind": rng.choice([*"abc"], 400)})
    frame.loc[:40, "kind"] = None
    model = DBNClassifier([4], config={"finetune.epochs": 1}).fit(frame, frame.x > 0).model_
    assert len(model.machine.network[0][0].columns.unique()) == 1
