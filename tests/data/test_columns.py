"""How a column is read is decided at training, and holds for every later file."""

import datetime
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from rbmlab_units import Spin

import rbmlab
from rbmlab import RbmlabError, RbmlabWarning, registry
from rbmlab.data.new_rows import inputs_and_labels
from rbmlab.data.prepare import prepare
from rbmlab.estimators import DBNClassifier, RBMTransformer, TopicModel
from rbmlab.io.examples import FileOptions
from tests.helpers import (
    CLASSIFIER,
    GENERATIVE,
    INTO,
    as_written,
    assert_same,
    load,
    metrics,
    read_new_source,
    write,
)


def cells(*lines, label=None, **options):
    """A file's columns as training reads them."""
    write("t.csv", *lines)
    return load("t.csv", label, **options).splits.dataset.examples.inputs.to_dict("list")


def later(data, *lines, **options):
    """Another file's columns, as a model of `data` reads them."""
    write("new.csv", *lines)
    frame = inputs_and_labels(
        data.splits.schema, read_new_source(data.splits.schema, "new.csv", FileOptions(**options))
    ).inputs
    reading = data.splits.schema.reading
    cells = reading.cells(frame, data.splits.schema.columns_in(frame))
    return reading.as_frame(cells, frame.index).to_dict("list")


def small(**settings):
    quick = {"pretrain_epochs": 1, "finetune_epochs": 20, "learning_rate": 0.1, "random_state": 0}
    return DBNClassifier([8], **quick | settings)


@pytest.mark.parametrize("flag", ["", "--data.decimal ,"])
def test_rows_without_the_telling_cells_are_predicted_alike(flag, cli):
    incomes = np.random.default_rng(0).integers(1000, 9000, 60)
    rows = [
        f"{x // 1000}.{x % 1000:03};{['1', '2,5'][n % 2]};{'rich' if x > 5000 else 'poor'}"
        for n, x in enumerate(incomes)
    ]
    write("all.csv", "income;rate;y", *rows)
    write("some.csv", "income;rate;y", *rows[::2])
    cli(f"{CLASSIFIER} --data.path all.csv --data.label y {flag} {INTO} run")
    for name in ("all", "some"):
        cli(f"predict --ckpt_path run --input {name}.csv --output {name}.out.csv")
    whole, part = pd.read_csv("all.out.csv"), pd.read_csv("some.out.csv")
    assert part.p_rich.to_numpy() == pytest.approx(whole.p_rich[::2].to_numpy(), abs=1e-6)
    cli("test --ckpt_path run --data.test_path some.csv")
    assert metrics("run")["test/accuracy"] > 0.9


CODES = "w,opts", '1.234,"1,2"', '0.567,"1,3"', "2.5,1"


def test_one_columns_commas_say_nothing_of_a_column_with_points():
    with pytest.raises(RbmlabError, match=r"'0.567'.*'w'.*'1,2'.*--data.units '{opts: categ"):
        cells(*CODES)
    for options in [{"units": {"opts": "categorical"}}, {"ignore": "opts"}, {"decimal": ","}]:
        assert cells(*CODES, **options)["w"] == [1.234, 0.567, 2.5]
    assert cells(*CODES, decimal=",")["opts"] == [1.2, 1.3, 1]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a;b", "1,5;1", "2.5;2", "1.234;3"], "decimal point, but '1,5'.*Correct one"),
        (["a,b", '1.234,"1,2"', '2.345,"1,3"'], "'1.234'.*decimals or thousands"),
        (["a;b", "950;1", "1.234;2"], "'1.234'.*decimals or thousands"),
        (["a\tb", "1,234\t1.234", "2,345\t2.345"], "'1,234'.*decimals or thousands"),
    ],
)
def test_doubt_at_training_is_an_error(lines, message):
    with pytest.raises(RbmlabError, match=message):
        cells(*lines)


def test_a_mark_that_is_taken_from_another_column_is_announced():
    with pytest.warns(RbmlabWarning, match="'7.804' at line 2, column 'a' is read as 7804"):
        assert cells("a;b", "7.804;2,5", "950;1")["a"] == [7804, 950]


def test_a_later_file_in_the_other_convention_is_read_rightly_or_refused():
    write("t.csv", "a,b", "7804,0.5", "950,1.25", "1200,2.125")
    data = load("t.csv", None)
    assert later(data, "a;b", "7.804;2,125", "950;0,5") == {"a": [7804, 950], "b": [2.125, 0.5]}
    assert later(data, "a,b", '"7,804",2.125', "950,0.5") == {"a": [7804, 950], "b": [2.125, 0.5]}
    for row in ("7.804;2", "950;2,125", "1,5;2.125"):
        with pytest.raises(RbmlabError, match="decimals or thousands"):
            later(data, "a;b", row)
    assert later(data, "a;b", "7.804;2,125", decimal=",") == {"a": [7804], "b": [2.125]}


def test_the_quoting_and_the_lack_of_a_header_hold_for_later_files():
    write("t.csv", *['"a,u', "b,v", '"a,w'] * 9)
    data = load("t.csv", None, quoted=False, header=False)
    assert later(data, '"a,u') == {"column_0": ['"a'], "column_1": ["u"]}
    assert later(data, '"a,u', *["b,v"] * 9)["column_1"] == ["u"] + ["v"] * 9


def test_to_torch_knows_the_ignored_columns(cli):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["junk", "a", "b"])
    frame.assign(y=frame.a > 0).to_csv("t.csv", index=False)
    cli(f"{CLASSIFIER} --data.path t.csv --data.label y --data.ignore [junk] {INTO} run")
    model, rows = rbmlab.load("run"), torch.tensor(frame.to_numpy())
    for own in (rows, rows[:, 1:]):
        found = model.to_torch()(own).softmax(1).detach().numpy()
        assert found == pytest.approx(model.predict_proba(frame), abs=1e-5)
        assert model.predict_proba(own.numpy()) == pytest.approx(found, abs=1e-5)
    with pytest.raises(RbmlabError, match="takes 3 or 2 columns, but these rows have 4"):
        model.to_torch()(rows[:, [0, 1, 2, 2]])


def test_a_column_of_an_array_is_ignored_in_later_arrays_too(cli):
    rows = np.random.default_rng(0).normal(size=(60, 4))
    rows[:, 0] = rows[:, 2] > 0
    np.save("t.npy", rows)
    np.savetxt("t.csv", rows, delimiter=",")
    cli(f"{CLASSIFIER} --data.path t.npy --data.label 0 --data.ignore [0] {INTO} run")
    for name in ("t.npy", "t.csv"):
        cli(f"test --ckpt_path run --data.test_path {name}")
        assert metrics("run")["test/accuracy"] > 0.9


@pytest.mark.parametrize("estimator", [RBMTransformer(4, n_iter=1), TopicModel(4, epochs=1)])
def test_a_frame_of_numbers_keeps_its_names_when_saved(estimator, cli):
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 9, (30, 3)), columns=list("abc"))
    wanted = estimator.fit(frame).transform(frame)
    estimator.save("m.ckpt")
    for model in (estimator, rbmlab.load("m.ckpt")):
        assert (model.transform(frame[["c", "a", "b"]]) == wanted).all()
        assert model.feature_names_in_.tolist() == list("abc")
        with pytest.raises(RbmlabError, match="lack the column 'b'"):
            model.transform(frame.rename(columns={"b": "d"}))
    frame[["c", "a", "b"]].to_csv("t.csv", index=False)
    cli("predict --ckpt_path m.ckpt --input t.csv --output out.csv")
    assert pd.read_csv("out.csv").to_numpy() == pytest.approx(wanted, abs=1e-6)


def test_a_topic_model_keeps_to_the_column_that_it_learned_from():
    frame = pd.DataFrame({"tag": ["x", "y"], "body": ["the moon has a long and wide orbit"] * 2})
    model = TopicModel(2, epochs=1).fit(frame)
    other = pd.DataFrame({"tag": ["soup " * 9], "body": ["moon"]})
    assert (model.transform(other) == model.transform(["moon"])).all()


def test_columns_that_differ_in_case_alone_are_not_confused():
    write("t.csv", "a,A", "1,5", "2,7", "3,6")
    data = load("t.csv", None)
    assert later(data, "A,a", "5,1") == {"a": [1], "A": [5]}
    with pytest.raises(RbmlabError, match="lack the column 'A'"):
        later(data, "a,b", "1,5")


def test_swapped_names_are_changed_data_and_a_new_order_is_not(cli, refused, people):
    cli(f"{CLASSIFIER} --data.path people.csv --data.label group {INTO} run")
    people.iloc[:, ::-1].to_csv("people.csv", index=False)
    cli("test --ckpt_path run")
    people.rename(columns={"height": "income", "income": "height"}).to_csv(
        "people.csv", index=False
    )
    assert "data has changed" in refused("test --ckpt_path run")
    assert "data has changed" in refused("fit --ckpt_path run --finetune.epochs 30")


def test_the_digest_covers_words_and_classes():
    def digest(texts, labels):
        rows = rbmlab.Examples(texts, labels)
        return rbmlab.create("datamodules", "text", path=rows).splits.dataset.fingerprint

    first = digest(["moon", "soup"], ["a", "b"])
    assert first != digest(["milk", "soup"], ["a", "b"]) and first != digest(
        ["moon", "soup"], ["a", "c"]
    )


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["1", "1.0", "+1", "2", "2.00"], [1, 2]),
        (["é", unicodedata.normalize("NFD", "é"), "ab", "ab", "ａｂ"], ["ab", "é"]),
        (["true", "True", "True", "false"], ["false", "True"]),
        (["7", "007", "1.1", "1.10"], ["1.1", "1.10", "007", "7"]),
    ],
)
@pytest.mark.parametrize("role", ["label", "category"])
def test_spellings_of_one_value_are_one_class_or_category(spellings, classes, role):
    write("t.csv", "a,y", *(f"{n},{value}" for n, value in enumerate(spellings)))
    if role == "label":
        data = load("t.csv", "y")
        assert (
            data.splits.schema.classes == classes
            and data.splits.train.labels.max() == len(classes) - 1
        )
    else:
        found = load(
            "t.csv", None, units={"y": "categorical"}, public=True
        ).splits.schema.encoder.categories["y"]
        assert sorted(found) == sorted(map(str, classes))


def test_an_estimator_takes_typed_and_written_numbers_for_one_class():
    rows = np.arange(40.0)[:, None]
    labels = np.array([1, 1.0, "1", "1.0"] * 5 + [2, "2"] * 10, object)
    model = small().fit(rows, labels)
    assert len(model.classes_) == 2 and model.score(rows, labels) > 0.9


def test_lookalikes_are_merged_on_request(people):
    clean = load(people)
    odd = people.copy()
    odd.loc[odd.index[odd.city == "Oslo"][0], ["city", "group"]] = "OSLO", "North."
    with pytest.warns(RbmlabWarning, match="look alike.*--data.merge_lookalikes true"):
        assert len(load(odd).splits.schema.classes) == 4
    assert_same(load(odd, merge_lookalikes=True), clean)


def test_codes_match_whether_a_program_has_typed_them_or_not():
    write("t.csv", "zip,flag", "01234,true", "02345,false", "09999,true")
    schema = load("t.csv", None, public=True).splits.schema
    as_text, typed = (rbmlab.Examples(pd.read_csv("t.csv", dtype=own)) for own in (str, None))
    torch.testing.assert_close(schema.encode(typed).blocks, schema.encode(as_text).blocks)
    assert schema.encode(typed).blocks["categorical"].tolist() == torch.eye(3).tolist()


class PlainSpin(Spin):
    scaling = "none"

    def from_data(self, data):
        return data

    to_data = from_data


@pytest.mark.parametrize("width", [4, 300])
def test_visible_units_that_take_values_as_they_are_get_them(width, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    rbmlab.register("plain_spin", PlainSpin)
    spins = np.random.default_rng(0).choice([-1.0, 1.0], (40, width))
    data = load(spins, None)
    model = rbmlab.fit(rbmlab.Pretraining([3], 1, visible_units="plain_spin"), data)
    for rows in (data.splits.train, model.encode(spins)):
        [block] = rows.blocks.values()
        assert block.tolist() == spins.tolist()


@pytest.mark.parametrize("label", ["", "--data.label 0"])
def test_imputing_counts_the_empty_columns_at_the_end(label, cli):
    rows = np.random.default_rng(0).integers(0, 3, (40, 4))
    np.savetxt("t.csv", rows, "%d", ",")
    cli(f"{GENERATIVE} --data.path t.csv {label} {INTO} run")
    write("gaps.csv", "0,1,,", "2,1,,")
    assert "Filled 4 cells" in cli(
        "impute --ckpt_path run --input gaps.csv --output o.csv --steps 5"
    )
    filled = pd.read_csv("o.csv", header=None)
    assert filled.shape == (2, 4) and filled[0].tolist() == [0, 2] and filled.notna().all(axis=None)


@pytest.mark.parametrize(("middle", "spread"), [(1700000025.5, 10), (3e-9, 1e-9), (5e4, 300)])
def test_imputed_numbers_keep_their_digits(middle, spread, cli):
    values = middle + spread * np.random.default_rng(0).normal(size=(60, 2))
    frame = pd.DataFrame(values, columns=["a", "b"])
    frame.to_csv("t.csv", index=False)
    frame.assign(b=np.nan).to_csv("gaps.csv", index=False)
    cli(f"{GENERATIVE} --data.path t.csv {INTO} run")
    cli("impute --ckpt_path run --input gaps.csv --output o.csv --steps 20")
    filled = pd.read_csv("o.csv").b
    assert abs(filled - middle).max() < spread and filled.nunique() > 30


@pytest.mark.parametrize("kind", ["datetime64[ns]", "datetime64[s]", "date"])
def test_dates_as_labels_come_back_as_dates(kind):
    rows, days = np.arange(40.0)[:, None], np.repeat(["2024-01-31", "2024-03-01"], 20)
    labels = [*map(datetime.date.fromisoformat, days)] if kind == "date" else days.astype(kind)
    small().fit(rows, labels).save("m.ckpt")
    model = rbmlab.load("m.ckpt")
    wanted = days if kind == "date" else labels
    assert (model.predict(rows[[0, -1]]) == wanted[[0, -1]]).all() and model.score(
        rows, labels
    ) > 0.9
    assert (model.classes_ == wanted[[0, -1]]).all()


def test_a_label_that_is_named_like_a_column_takes_no_column_away(cli, people):
    inputs = people.drop(columns="group")
    model = small().fit(inputs, people.height > 1.7)
    model.save("m.ckpt")
    cli("predict --ckpt_path m.ckpt --input people.csv --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == model.predict(inputs).tolist()


@pytest.mark.parametrize(
    ("values", "is_text"),
    [
        ([f"K/{n}" if n % 4 == 0 else str(1000 + n) for n in range(40)], True),
        (["2", "3", "4", "5more"] * 10, True),
        ([f"{n}.5" if n % 3 else "unknown" for n in range(40)], False),
        ([f"{n}.5" if n % 3 else f"({n}.5)" for n in range(40)], False),
        ([f"{n}.5" if n % 3 == 0 else f"{n}.5-" for n in range(40)], False),
        (["1", "2"] * 20 + ["x"], False),
    ],
)
def test_a_column_that_is_largely_not_numbers_is_text(values, is_text):
    lines = "a,b", *(f"{value},{n}" for n, value in enumerate(values))
    if is_text:
        assert cells(*lines)["a"] == values
    else:
        with pytest.raises(RbmlabError, match="column 'a' is not a finite number"):
            cells(*lines)


@pytest.mark.parametrize("marker", ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "NA"])
def test_a_marker_among_numbers_is_missing_among_text_and_labels_too(marker):
    write("t.csv", "a,sex,y", f"{marker},f,u", f"1.5,{marker},v", f"2.5,m,{marker}", "3,f,u")
    data = load("t.csv", "y", public=True)
    assert data.splits.dataset.examples.inputs.isna().to_numpy().nonzero()[0].tolist() == [0, 1]
    assert data.splits.schema.encoder.categories == {"sex": ["f", "m"]}
    assert data.splits.train.labels.tolist() == [0, 1, -1, 0]
    assert pd.isna(later(data, "a,sex", f"1,{marker}")["sex"][0])
    assert len(load("t.csv", "y", missing=[]).splits.schema.classes) == 3


def test_given_markers_are_missing_and_are_imputed(cli):
    rows = [f"{-999 if n == 1 else n % 7},{'?' if n % 9 == 2 else 'fm'[n % 2]}" for n in range(40)]
    write("t.csv", "size,sex", *rows)
    cli(f"{GENERATIVE} --data.path t.csv --data.missing [?,-999] {INTO} run")
    assert "Filled 6 cells" in cli("impute --ckpt_path run --input t.csv --output o.csv --steps 5")
    filled = pd.read_csv("o.csv")
    assert set(filled.sex) == {"f", "m"} and filled["size"].between(0, 6).all()


def test_dates_are_read_as_time_however_they_arrive(cli, people):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(people.index * 3 % 100, unit="D")
    people.assign(day=days).to_csv("iso.csv", index=False)
    people.assign(day=days.strftime("%d/%m/%Y")).to_csv("local.csv", index=False)
    numbers = load(people.assign(day=people.index * 3.0 % 100))
    for data in (
        load("iso.csv"),
        load(people.assign(day=days)),
        load(people.assign(day=days.date)),
        load(people.assign(day=days.tz_localize("UTC").tz_convert("Asia/Tokyo"))),
        load("local.csv", dates={"day": "%d/%m/%Y"}),
    ):
        assert_same(data, numbers)
    with pytest.raises(RbmlabError, match="'01/01/2024' at line 2, column 'day' is not a date"):
        later(load("iso.csv"), *Path("local.csv").read_text().splitlines())
    cli(f"{GENERATIVE} --data.path local.csv --data.dates.day %d/%m/%Y {INTO} run")
    cli("sample --ckpt_path run --steps 5")
    drawn = pd.to_datetime(as_written("run/samples.csv").day, format="%d/%m/%Y")
    assert drawn.between(days.min(), days.max()).all() and drawn.nunique() > 10


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%y"])
def test_dates_that_two_formats_fit_are_refused(pattern, people):
    days = pd.date_range("2024-01-01", periods=3).strftime(pattern)
    with pytest.raises(RbmlabError, match="its day or its month"):
        prepare(load(people.assign(day=np.resize(days, 240))), 0)


def test_imputing_keeps_the_types_of_a_parquet_file(cli):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=30, tz="UTC"),
            "kind": pd.Categorical([1, 2, 3] * 10),
            "flag": pd.array([True, False] * 15, "boolean"),
            "count": pd.array([1, 5, 9, 2, 3] * 6, "Int64"),
        }
    )
    frame.mask(np.eye(30, 4, dtype=bool)).to_parquet("t.parquet")
    cli(f"{GENERATIVE} --data.path t.parquet {INTO} run")
    cli("impute --ckpt_path run --input t.parquet --output o.parquet --steps 5")
    filled, before = pd.read_parquet("o.parquet"), pd.read_parquet("t.parquet")
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled[4:], before[4:], check_dtype=False)
    assert filled.dtypes.drop("kind").equals(before.dtypes.drop("kind"))
    assert filled.kind.dtype.kind == "i"


@pytest.mark.parametrize("as_frame", [False, True])
def test_wild_values_are_refused_and_far_ones_pointed_out(as_frame):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    wrap = pd.DataFrame if as_frame else np.array
    model = small().fit(wrap(rows), rows[:, 0] > 0)
    for wild in (1e39, -1e39, 1e30):
        with pytest.raises(RbmlabError, match=r"at row 2, column '?\d'? is infinite or far too"):
            model.predict(wrap([[0, 0], [0, wild]]))
    with pytest.warns(RbmlabWarning, match="1 value lies far outside.*5000 at row 1"):
        assert np.isfinite(model.predict_proba(wrap([[5000.0, 0]]))).all()


def test_a_warning_about_many_columns_is_given_once(cli):
    frame = pd.DataFrame(np.tile([["a"], ["b"], ["B"]], (10, 48))).add_prefix("c")
    frame.to_csv("t.csv", index=False)
    frame[:1].replace("a", "new").to_csv("new.csv", index=False)
    output = cli(f"{GENERATIVE} --data.path t.csv {INTO} run")
    assert output.count("look alike") == 1 and "and 43 more" in output
    output = cli("predict --ckpt_path run --input new.csv --output o.csv")
    assert output.count("no training row has") == 1 and "Wrote 1 row to" in output
