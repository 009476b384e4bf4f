"""Files as people save them give the clean file's rows, or a message."""

import csv
import gzip
import io
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import dump_svmlight_file

from rbmlab import RbmlabError, RbmlabWarning
from rbmlab.io.examples import Examples
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.table.module import Table
from tests.helpers import assert_same, load, repeatable

seeded = repeatable(60)


def content(data):
    return data.splits.train.blocks, data.splits.train.labels


def lines(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: lines(
        text, lambda s: '"' + s.replace(",", '","').replace(".", ",") + '"'
    ),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old mac line ends": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,\n", 3) + "  \n",
    "trailing separators": lambda text: lines(text, lambda line: line + ",,"),
    "trailing separators below the header": lambda text: lines(
        text, lambda s: s + "," * s[0].isdigit()
    ),
    "stray spaces": lambda text: lines(text, lambda line: f" {line.replace(',', ' , ')} "),
    "spaces around quotes": lambda text: lines(
        text, lambda s: '"' + s.replace(",", '" , "') + '" '
    ),
    "upper-case header": lambda text: text[:31].upper() + text[31:],
    "title": lambda text: "Survey of 2024, final\n\n" + text,
    "padded title": lambda text: "Survey,,,,\n,,,,\n" + text,
    "a line break in the header": lambda text: text.replace("height", '"height\n"', 1),
    "some trailing separators": lambda text: text.replace("north\n", "north,\n"),
    "runs of spaces": lambda text: lines(
        text.replace("São Paulo", '"São Paulo"'), lambda s: f" {s.replace(',', '   ')} "
    ),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_forms_of_one_table(form, people):
    Path("saved.csv").write_bytes(SAVED_AS[form](Path("people.csv").read_text()).encode())
    assert_same(load("saved.csv"), load("people.csv"))


def test_other_formats_of_one_table(people):
    people.to_parquet("t.parquet")
    people.to_json("t.jsonl", orient="records", lines=True)
    people.to_csv("no [header].csv", index=False, header=False)
    people.to_csv("latin.csv", index=False, encoding="cp1252")
    people.assign(income=people.income.map("{:,}".format)).to_csv("thousands.csv", index=False)
    Path("t.csv.gz").write_bytes(gzip.compress(Path("people.csv").read_bytes()))
    dataset = datasets.Dataset.from_pandas(people).class_encode_column("group")
    dataset.save_to_disk("saved")
    others = [
        load(source)
        for source in (
            "t.parquet",
            "t.jsonl",
            "t.csv.gz",
            "thousands.csv",
            "saved",
            dataset,
            people,
        )
    ]
    for other in [*others, load("no [header].csv", "-1"), load("latin.csv", 4, encoding="cp1252")]:
        assert_same(other, load("people.csv"))


def test_a_hub_name_reaches_the_datasets_library(people, monkeypatch):
    asked = []

    def load_dataset(*names, split):
        asked.append((*names, split))
        return datasets.Dataset.from_pandas(people)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert_same(load("hf:some/people:all:test"), load("people.csv"))
    assert asked == [("some/people", "all", "test")]


def test_each_column_gets_its_units_and_the_user_can_override_them(people):
    def groups(**options):
        return {
            kind: own["columns"]
            for kind, own in load("people.csv", **options).splits.schema.encoder.groups.items()
        }

    assert groups() == {
        "gaussian": ["height", "income"],
        "bernoulli": ["smoker"],
        "categorical": ["city"],
    }
    assert groups(ignore=["CITY", 2], units={"income": "categorical", "*": "binary"}) == {
        "bernoulli": ["height"],
        "categorical": ["income"],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.7x,50000,yes,Oslo,north", r"'1.7x' at line 8, column 'height' is not a finite number"),
        ("(1.7),50000,yes,Oslo,north", "at line 8, column 'height'.*write negative numbers"),
        ("1.7,50000,yes,Os\0lo,north", "Line 8 has a NUL byte"),
        ("1e999,50000,yes,Oslo,north", "at line 8, column 'height'"),
        ("1.7,50000,yes,Oslo", "Line 8 has 4 cells"),
        ("1.7,50000,yes,Oslo,north,more", "Line 8 has 6 cells"),
        ('1.7,50000,yes,Oslo,"north', "line 8 has a stray double quote"),
        ("height,income,smoker,city,group", "Line 8 repeats the header"),
    ],
)
def test_a_bad_line_is_named(line, message, people):
    rows = Path("people.csv").read_text().splitlines()
    Path("bad.csv").write_text("\n".join([*rows[:7], line, *rows[7:]]))
    with pytest.raises(RbmlabError, match=message):
        content(load("bad.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,group\n", "header and no rows"),
        ("a,a,group\n1,2,x\n", "'a' more than once"),
        ("a,b\n1,2\n", "no column 'group' for the label"),
        ("a;group\n1,234;x\n2,345;y\n", "decimals or thousands. Set --data.decimal"),
        ("0,1,2,3\n5.5,6,7,8\n1.5,2,3,4\n", "header or data.*Set --data.header"),
        ("2019,2020,total\n5.5,6,7\n1.5,2,3\n", "header or data"),
        ("a,group\n5%,x\n7%,y\n9%,x\n", "Remove signs"),
        ("group,a\nx,1\ny,2\nTotal,3\n", "Line 4 looks like a row of totals"),
        ("a,group\n" + "".join(f"1,{n % 30 / 4}\n" for n in range(999)), "does not hold classes"),
        ("a,group\n1,\n2,\n", "empty in every row"),
        ("a,group\n" + "".join(f"1,{n / 7}\n" for n in range(99)), "does not hold classes"),
        ("a,group\ncaf\udce9,x\n", "not utf-8 text.*set --data.encoding"),
    ],
)
def test_doubt_gets_a_message(text, message):
    Path("bad.csv").write_text(text, errors="surrogateescape")
    with pytest.raises(RbmlabError, match=message):
        content(load("bad.csv"))


@pytest.mark.parametrize(("decimal", "wanted"), [(",", [1.234, 2.5]), (".", [1234, 2500])])
def test_the_option_settles_the_decimal_mark(decimal, wanted):
    Path("t.csv").write_text("a;group\n1,234;x\n2,500;y\n")
    assert load("t.csv", decimal=decimal).splits.dataset.examples.inputs.a.tolist() == wanted


def test_a_first_decimal_far_down_is_read():
    Path("t.csv").write_text("a,group\n" + "1,x\n2,y\n" * 6000 + "2.5,x\n")
    assert load("t.csv").splits.dataset.examples.inputs.a.iloc[-1] == 2.5


@pytest.mark.parametrize(
    "ids",
    [range(240), [f"u{n}" for n in range(240)], np.random.default_rng(0).permutation(240) * 977],
)
def test_an_id_is_left_out_with_a_word(ids, people):
    people.assign(user_id=ids).to_csv("ids.csv", index=False)
    with pytest.warns(RbmlabWarning, match="'user_id'.* left out"):
        assert_same(load("ids.csv"), load("people.csv"))


def test_missing_cells_get_the_training_mean_and_empty_labels_stay_unknown():
    Path("t.csv").write_text("a,b,group\n1,u,x\n2,v,y\n6,w,x\nNA,w,\n3,,y\n")
    with pytest.warns(RbmlabWarning, match="2 missing cells"):
        blocks, labels = content(load("t.csv", public=True))
    assert blocks["gaussian"][3].item() == 0
    assert blocks["categorical"][4].tolist() == [0.25, 0.25, 0.5]
    assert labels.tolist() == [0, 1, 0, -1, 1]


def test_scaling_is_fitted_on_training_rows_alone(people):
    data = Table(path="people.csv", label="group", validation=0.3)
    shift = data.splits.schema.encoder.groups["gaussian"]["shift"][0].item()
    assert (
        shift
        == pytest.approx(people.height[data.splits.split.train].mean())
        != people.height.mean()
    )


@pytest.mark.parametrize("width", [5, 300])  # typed column by column, and one block
def test_arrays(width):
    rng = np.random.default_rng(0)
    inputs, labels = (
        rng.random((30, width)).round(3) * (rng.random((30, width)) < 0.5),
        np.arange(30) % 3,
    )
    np.save("t.npy", np.c_[inputs, labels])
    np.savez("t.npz", X=inputs, y=labels)
    scipy.sparse.save_npz("s.npz", scipy.sparse.csr_array(np.c_[labels, inputs]))
    dump_svmlight_file(inputs, labels, "t.svm", zero_based=False)
    for path, label in [("t.npy", "-1"), ("t.npz", "y"), ("s.npz", "0"), ("t.svm", None)]:
        data = load(path, label, public=True)
        assert np.asarray(
            data.splits.schema.encoder.decode(data.splits.train.dense())
        ) == pytest.approx(inputs, abs=1e-6)
        assert (
            data.splits.train.labels.tolist() == labels.tolist()
            and data.splits.schema.classes == [0, 1, 2]
        )
    assert scipy.sparse.issparse(next(iter(data.splits.train.blocks.values()))) == (width == 300)


def test_pickles_and_arrays_too_large_for_memory_are_refused():
    np.save("objects.npy", np.array([[{}]], dtype=object))
    with pytest.raises(RbmlabError, match="Python objects"):
        content(load("objects.npy", None))
    with pytest.raises(RbmlabError, match=r"need 6,400\.0 GB of memory"):
        content(load(np.broadcast_to(0.0, (10**9, 200)), None))


def test_a_folder_of_images(cli):
    for number in range(12):
        folder = Path("images", ["test", "=dark"][number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + number, 6), (200 - 180 * (number % 2),) * 3).save(
            folder / f"{number}.png"
        )
    Path("images/.DS_Store").touch()
    data = load("images", None)
    assert data.splits.schema.classes == [
        "=dark",
        "test",
    ] and data.splits.schema.encoder.image_shape == [6, 9]
    cli(
        "fit --config table/classifier --data.path images --model.epochs 2 --finetune.epochs "
        "40 --trainer.default_root_dir run"
    )
    cli("predict --ckpt_path run --input images/test --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == ["test"] * 6
    Path("images/test/broken.png").write_bytes(b"no")
    with pytest.raises(RbmlabError, match=r"broken\.png is not a readable image"):
        content(load("images", None))


def test_a_data_set_of_images():
    images = [Image.new("RGB", (4, 4), (255, 0, 51 * n)) for n in range(4)]
    data = load(datasets.Dataset.from_dict({"image": images, "group": list("abab")}))
    assert data.splits.train.blocks["inputs"][1, :3].tolist() == pytest.approx([1, 0, 0.2])


numbers = st.floats(-1e6, 1e6, allow_subnormal=False).map(lambda x: round(x, 2) + 0.0)
words = st.text(st.sampled_from("abé中 ,;|\"\n='"), max_size=6).map(lambda text: f"w{text}w")


@seeded
@given(
    rows=st.lists(st.tuples(numbers, words, numbers), min_size=3, max_size=30),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_written_table_reads_back(rows, separator, decimal, ending, quoting):
    text = io.StringIO()
    written = [
        [f"{a:.2f}".replace(".", decimal), word, f"{b:.2f}".replace(".", decimal)]
        for a, word, b in rows
    ]
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(
        [["a", "w", "b"], *written]
    )
    Path("any.csv").write_bytes(text.getvalue().encode())
    assert (
        list(
            load("any.csv", None).splits.dataset.examples.inputs.itertuples(index=False, name=None)
        )
        == rows
    )


@seeded
@given(
    rows=st.lists(
        st.tuples(numbers, st.sampled_from(["x", "y", "z"]), st.booleans()), min_size=2, max_size=15
    )
)
def test_decoding_inverts_encoding(rows):
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])
    encoder = TableEncoder.fit(Examples(frame))
    back = encoder.decode(encoder.encode(frame[["c", "b", "a"]]))
    assert back.a.tolist() == pytest.approx(frame.a.tolist(), abs=1e-6 * frame.a.abs().max())
    assert back.b.tolist() == frame.b.tolist() and back.c.tolist() == frame.c.map(str).tolist()


@seeded
@given(
    rows=st.lists(st.tuples(numbers, numbers), min_size=1, max_size=15),
    units=st.sampled_from([None, "bernoulli"]),
)
def test_a_row_is_encoded_alike_alone_and_in_a_batch(rows, units):
    values = np.array(rows)
    encoder = ArrayEncoder.fit(Examples(values), units)
    block = encoder.encode(values)["inputs"]
    assert torch.equal(encoder.encode(values[-1:])["inputs"], block[-1:]) and block.isfinite().all()
    assert units is None or 0 <= block.min() <= block.max() <= 1


@pytest.mark.parametrize("spelling", ["oslo", "Oslo."])
@pytest.mark.parametrize("label", ["city", "group"])
def test_values_that_look_alike_are_pointed_out(spelling, label, people):
    people.loc[:5, "city"] = spelling
    with pytest.warns(RbmlabWarning, match="look alike"):
        content(load(people, label))
