"""Files in the forms in which they are published."""

import bz2
import dataclasses
import io
import lzma
import os
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import rbmlab
from rbmlab import RbmlabError, RbmlabWarning, registry
from tests.helpers import CLASSIFIER, INTO, QUICK, as_written, assert_same, load, metrics, write


def test_more_formats_of_one_table(people):
    text = Path("people.csv").read_bytes()
    Path("t.csv.bz2").write_bytes(bz2.compress(text))
    Path("t.CSV.XZ").write_bytes(lzma.compress(text))
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Notes": ["made in May"]}).to_excel(book, sheet_name="notes", index=False)
        people.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
    Path("parts").mkdir()
    for name, part in [("a.parquet", people[:100]), ("b.parquet", people[100:])]:
        part.to_parquet(f"parts/{name}", index=False)
    Path("parts/_SUCCESS").touch()
    kinds = "real", "INTEGER", "{yes, no}", "string", "{north,short,tall}"
    head = [f"@attribute '{name}' {kind}" for name, kind in zip(people, kinds, strict=True)]
    rows = people.to_csv(index=False, header=False).replace("São Paulo", "'São Paulo'")
    write("t.arff", "% a comment", "@relation people", *head, "@data", rows)
    for source in ("t.csv.bz2", "t.CSV.XZ", "t.xlsx", "parts", "t.arff"):
        assert_same(load(source), load("people.csv"))


@pytest.mark.parametrize("name", ["t.xlsx", "t.arff", "t.parquet", "t.csv.bz2", "t.csv.xz"])
def test_a_damaged_file_gets_a_message(name):
    write(name, "a,group", "1,x")
    with pytest.raises(RbmlabError, match=f"{name}.*(not|damaged)"):
        _ = load(name).splits.train


def test_a_sheets_numbers_are_never_in_doubt_and_its_name_settles_which(people):
    with pd.ExcelWriter("t.xlsx") as book:
        people.to_excel(book, sheet_name="2023", index=False)
        mixed = pd.DataFrame({"a": [1.234, "NA", 7.804], "b": ["2,5", "1,5", "3"]})
        mixed.to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(RbmlabError, match=r"--data.sheet: '2023', '2024'"):
        _ = load("t.xlsx").splits.train
    found = load("t.xlsx", None, sheet="2024").splits.dataset.examples.inputs
    assert found.a.dropna().tolist() == [1.234, 7.804] and found.b.tolist() == [2.5, 1.5, 3]


def test_arffs_declarations_hold():
    head = "@attribute n integer", "@attribute code {1,2,3}", '@attribute day date "yyyy-MM-dd"'
    rows = "2.5,1,2024-01-01", "?,2,2024-01-05", "4,3,?", "5,1,2024-02-01"
    write("t.arff", "@relation t", *head, "@data", *rows)
    data = load("t.arff", None)
    assert data.splits.dataset.examples.inputs.n[1] == 2.5
    groups = {kind: own["columns"] for kind, own in data.splits.schema.encoder.groups.items()}
    assert groups == {"gaussian": ["n", "day"], "categorical": ["code"]}


def test_parquet_parts_bring_their_partitions_and_must_agree(people):
    people.to_parquet("parts", partition_cols=["group"])
    assert_same(load("parts"), load(people.sort_values("group", kind="stable")))
    people[["height"]].to_parquet("parts/group=tall/z.parquet")
    with pytest.raises(RbmlabError, match=r"z\.parquet differ in"):
        _ = load("parts").splits.train
    Path("both").mkdir()
    for split in ("train", "test"):
        people.to_parquet(f"both/{split}-00000.parquet")
    with pytest.raises(RbmlabError, match="both training and test parts"):
        _ = load("both").splits.train


def test_lists_arrays_and_blobs_in_typed_tables(people):
    ragged, blobs = [[1] * (n % 3) for n in range(240)], [bytes([255, n % 4]) for n in range(240)]
    people.assign(tags=ragged, blob=blobs).to_parquet("t.parquet")
    with pytest.warns(RbmlabWarning, match="'tags', 'blob' are left out"):
        assert_same(load("t.parquet"), load(people))
    grids = np.random.default_rng(0).normal(size=(240, 2, 2))
    rows = datasets.Dataset.from_pandas(people).add_column("grid", grids.tolist())
    rows = rows.cast_column("grid", datasets.Array2D((2, 2), "float64"))
    rows.to_parquet("grids.parquet")
    flat = people.join(pd.DataFrame(grids.reshape(240, 4)).add_prefix("grid_"))
    for source in (rows, "grids.parquet"):
        assert_same(load(source), load(flat))
        assert_same(load(source, ignore="grid"), load(people))


def test_every_level_of_the_names_is_kept_and_of_an_index_if_asked(people):
    people.set_index(["smoker", "city"]).to_parquet("t.parquet")
    assert_same(load("t.parquet", units={"smoker": "binary", "city": "categorical"}), load(people))
    two = people.set_axis(pd.MultiIndex.from_product([["all"], people.columns]), axis=1)
    assert_same(load(two, "all_group"), load(people))


@pytest.mark.parametrize("as_parquet", [False, True])
def test_images_and_withheld_labels_of_a_data_set(as_parquet, cli):
    images = [Image.new("L", (4, 4), 200 * (n % 2) + n) for n in range(40)]
    classes = datasets.ClassLabel(names=["dark", "light"])
    rows = datasets.Dataset.from_dict(
        {"id": range(40), "image": images, "y": [0, 1] * 19 + [-1] * 2}
    )
    rows = rows.cast_column("y", classes)
    rows.to_parquet("t.parquet") if as_parquet else rows.save_to_disk("t")
    source = "t.parquet" if as_parquet else "t"
    data = load(source, "y")
    assert data.splits.schema.encoder.image_shape == [4, 4]
    assert data.splits.train.labels.tolist() == [0, 1] * 19 + [-1] * 2
    cli(f"{CLASSIFIER} --data.path {source} --data.label y {INTO} run")
    cli(f"predict --ckpt_path run --input {source} --keep id --output o.csv")
    written = pd.read_csv("o.csv")
    assert (
        written.prediction.tolist() == data.splits.schema.classes * 20
        and written.id.tolist()[-1] == 39
    )


def test_a_column_of_image_files_bytes():
    def png(shade):
        Image.new("L", (3, 2), shade).save(buffer := io.BytesIO(), "png")
        return buffer.getvalue()

    pd.DataFrame({"picture": [png(0), png(255)]}).to_parquet("t.parquet")
    assert load("t.parquet", None).splits.train.blocks["inputs"].tolist() == [[0] * 6, [1] * 6]


def test_a_data_sets_name_is_parted_outside_its_slice_and_its_errors_are_messages(people):
    Path("hub").mkdir()
    people.to_csv("hub/train.csv", index=False)
    assert_same(load("hf:hub:train[:60]"), load(people[:60]))
    Path("broken").mkdir()
    write("broken/train.csv", "a,b", "1,2", "1,2,3,4")
    with pytest.raises(RbmlabError, match=r"(?s)could not be loaded.*Expected 2 fields"):
        _ = load("hf:broken").splits.train


def test_a_test_file_with_a_note_and_stops_needs_no_flag(cli, refused, people):
    people[:160].to_csv("t.data", index=False, header=False)
    rows = people[160:].assign(group=people.group + ".").to_csv(index=False, header=False)
    write("t.test", "|1x3 Cross validator", rows.replace(",", ", "))
    cli(f"{CLASSIFIER} --data.path t.data --data.label -1 --data.test_path t.test {INTO} run")
    assert "80 rows" in cli("test --ckpt_path run")
    assert metrics("run")["test/accuracy"] > 0.8
    cli("report run")
    assert "Confusion matrix" in (page := Path("run/report.html").read_text())
    assert "measured again" not in page
    people.assign(group=people.city).to_csv("other.test", index=False, header=False)
    assert "None of its labels" in refused("test --ckpt_path run --data.test_path other.test")


def test_the_test_file_has_options_of_its_own(cli, refused, people):
    people.to_csv("latin.csv", index=False, encoding="cp1252")
    cli(f"{CLASSIFIER} --data.path people.csv --data.label group {INTO} run")
    line = "test --ckpt_path run --data.test_path latin.csv"
    assert "--data.test_options.encoding" in refused(line)
    assert "no training row" not in cli(f"{line} --data.test_options.encoding cp1252")
    assert "set --encoding" in refused("predict --ckpt_path run --input latin.csv --output o.csv")


def test_a_label_in_one_hot_columns(cli, refused, people):
    hot = pd.get_dummies(people, columns=["group"], prefix="", prefix_sep="", dtype=int)
    assert_same(load(hot, ["north", "short", "tall"]), load(people))
    hot.to_csv("hot.data", index=False, header=False)
    cli(f"{CLASSIFIER} --data.path hot.data --data.label [4,5,6] {INTO} run")
    cli("test --ckpt_path run --data.test_path hot.data")
    assert metrics("run")["test/accuracy"] > 0.8
    message = refused(f"{CLASSIFIER} --data.path hot.data --data.label [1,5,6]")
    assert "must be one-hot" in message and "line 1, column 'column_1'" in message


def test_several_columns_of_text(cli):
    write(
        "t.csv", "y,title,body", *["a,late goal,the striker scored", "b,warm bread,bake dough"] * 9
    )
    cli(f"fit --config text/topics {QUICK} --data.path t.csv --data.text [title,body] {INTO} run")
    model = rbmlab.load("run")
    assert {"goal", "striker"} <= set(model.vocabulary_)
    cli("predict --ckpt_path run --input t.csv --output o.csv")
    wanted = model.transform(["late goal the striker scored"])
    assert pd.read_csv("o.csv")[:1].to_numpy() == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("units", ["m,EUR,,,", "-,-,,,", "[m],-,y/n,name,"])
def test_a_row_of_units_is_never_data_unasked(units, people):
    header, *rows = Path("people.csv").read_text().splitlines()
    write("t.csv", header, units, *rows)
    with pytest.raises(RbmlabError, match=r"Line 2 looks like a row of units.*--data.units_row"):
        _ = load("t.csv").splits.train
    assert_same(load("t.csv", units_row=True), load("people.csv"))


def test_new_files_may_have_the_row_of_units_or_not_and_lose_no_row(people, cli, refused):
    header, *rows = Path("people.csv").read_text().splitlines()
    write("t.csv", header, "m,EUR,,,", *rows)
    cli(f"{CLASSIFIER} --data.path t.csv --data.label group --data.units_row true {INTO} run")
    for name in ("t", "people"):
        cli(f"predict --ckpt_path run --input {name}.csv --output {name}.out.csv")
    assert Path("t.out.csv").read_text() == Path("people.out.csv").read_text()
    assert len(pd.read_csv("t.out.csv")) == len(rows)
    test = "test --ckpt_path run --data.test_path people.csv"
    assert "holds numbers, not units. Set --data.test_options.units_row false" in refused(test)
    assert f"{len(rows)} rows from" in cli(f"{test} --data.test_options.units_row false")


def test_lines_are_counted_across_cells_with_line_breaks():
    write("t.csv", '"a\nb",group', '1,"x\n\ny"', "", "2,z", "3x,z", *["4,z"] * 30)
    with pytest.raises(RbmlabError, match=r"'3x' at line 8, column 'a\\nb'"):
        _ = load("t.csv").splits.train


def test_libsvm_features_that_training_lacks_are_left_out(cli):
    write("train.svm", *[f"{n % 2} 1:{n % 2} 2:{n}" for n in range(30)])
    write("same.svm", "1 1:1 2:3")
    write("more.svm", "1 1:1 2:3 7:5")
    cli(f"{CLASSIFIER} --data.path train.svm {INTO} run")
    cli("predict --ckpt_path run --input same.svm --output same.csv")
    assert "lacks: 7" in cli("predict --ckpt_path run --input more.svm --output more.csv")
    assert Path("more.csv").read_text() == Path("same.csv").read_text()


def test_predict_keeps_columns_as_they_were_written(cli, refused, people):
    cli(f"{CLASSIFIER} --data.path people.csv --data.label group {INTO} run")
    people[:3].assign(Id=["007", "=1", ""], prediction=1).to_csv("new.csv", index=False)
    line = "predict --ckpt_path run --input new.csv --output o.csv --keep"
    cli(f"{line} [id,group]")
    written = as_written("o.csv")
    assert list(written)[:3] == ["Id", "group", "prediction"]
    assert written.Id.tolist() == ["007", "'=1", ""]
    assert "no column 'nothing' for --keep" in refused(f"{line} nothing")
    assert "has that name already" in refused(f"{line} prediction")


@dataclasses.dataclass(eq=False, kw_only=True)
class Bits(rbmlab.DataModule):
    """A row of bits a line, whose first is its class."""

    file: str = ""
    locations = ("file",)

    def read(self):
        rows = np.array([[*map(int, line)] for line in Path(self.file).read_text().split()])
        return rbmlab.Examples(rows, rows[:, 0])


def test_predict_reads_through_a_plugins_data_module(cli, refused, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    rbmlab.register("bits", Bits)
    write("train.bits", *[f"{n:05b}" for n in range(32)])
    write("new.bits", "10000", "01111")
    write("new.csv", "1,0,0,0,0", "0,1,1,1,1")
    cli(f"{CLASSIFIER} --data bits --data.file train.bits {INTO} run")
    for name in ("new.bits", "new.csv"):
        cli(f"predict --ckpt_path run --input {name} --output o.csv")
        assert pd.read_csv("o.csv").prediction.tolist() == [1, 0]
    assert "would overwrite" in refused("sample --ckpt_path run --output train.bits")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "classes", "accuracy"),
    [
        ("titanic.csv", "--data.label Survived", [0, 1], 0.72),
        ("penguins.csv", "--data.label sex", ["female", "male"], 0.8),
        ("adult.data", "--data.label -1 --data.merge_lookalikes true", ["<=50K", ">50K"], 0.83),
    ],
)
def test_the_published_files(name, flags, classes, accuracy, cli, real_data):
    if not (path := real_data / "user-files" / name).exists():
        pytest.skip(f"needs user-files/{name} in RBMLAB_DATA")
    test = path.with_suffix(".test") if name == "adult.data" else path
    if test != path:
        flags += f" --data.test_path {os.fspath(test)} --finetune.epochs 2"
    cli(f"{CLASSIFIER} --data.path {path} {flags} {INTO} run")
    cli("test --ckpt_path run")
    cli(f"predict --ckpt_path run --input {test} --output o.csv")
    assert metrics("run")["test/accuracy"] > accuracy
    assert sorted(set(pd.read_csv("o.csv").prediction)) == classes
