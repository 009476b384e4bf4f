"""Files as common tools write them give the clean file's rows, or a message with the cause."""

import json
import logging
import os
import re
import threading
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from PIL import Image

from rbmlab import RbmlabError
from tests.data.streams.test_reading import pieces_of
from tests.helpers import CLASSIFIER, GENERATIVE, INTO, assert_same, load, rows_of, write

both_ways = pytest.mark.parametrize("stream", [False, True])


def refusal(source, label="group", **options):
    with pytest.raises(RbmlabError) as error:
        _ = load(source, label, **options).splits
    return str(error.value)


# Delimited text


@both_ways
@pytest.mark.parametrize("form", ["tabs", "spaces", "commas", "bare"])
def test_rs_rows_have_names_that_its_header_lacks(form, stream, people, small_chunks):
    separator = {"spaces": " ", "commas": ","}.get(form, "\t")
    named = people.set_axis(np.random.default_rng(0).permutation(900)[:240].astype(str))
    named.to_csv("t.txt", sep=separator, index_label=False, quoting=0 if form == "bare" else 2)
    assert_same(load("t.txt"), load("people.csv"))
    assert rows_of("t.txt", stream).iloc[:, 1:].to_numpy().tolist() == (
        rows_of("people.csv").to_numpy().tolist()
    )


@pytest.mark.parametrize(
    "lines",
    [
        ("id,x,y", "1,2,5,1", "2,3,5,0"),
        ("a\tb", "1\t2\t3", "1\t4\t5"),
        ("id\tx\ty", "1\t2\t3\tnote", *(f"{n}\t2\t3\t" for n in range(2, 9))),
    ],
)
def test_no_other_short_header_shifts_the_columns(lines):
    write("t.csv", *lines)
    assert "Line 2 has" in refusal("t.csv", None)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("notes", ["", "Measured in May\n", "a b c\n\n"])
def test_numpys_header_is_a_comment(delimiter, notes):
    values = np.arange(90).reshape(30, 3) / 7
    np.savetxt("t.txt", values, delimiter=delimiter, header=notes + delimiter.join("xyz"))
    found = rows_of("t.txt")
    assert [*found] == [*"xyz"] and (found.astype(float) == values).all(axis=None)
    np.savetxt("t.txt", values, delimiter=delimiter, header="Measured on the first of May")
    assert rows_of("t.txt").shape == (30, 3)


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_header_of_numbers_from_numpy_or_pandas_is_no_row(delimiter):
    values = np.arange(90).reshape(30, 3) / 7
    np.savetxt("t.txt", values, delimiter=delimiter, header=delimiter.join(["400", "410", "420"]))
    assert [*rows_of("t.txt")] == ["400", "410", "420"]
    pd.DataFrame(values).to_csv("t.csv")
    assert (
        len(rows_of("t.txt", header=False)) == len(rows_of("t.txt")) == len(rows_of("t.csv")) == 30
    )


def test_cells_that_begin_like_comments_stay():
    write("t.csv", "# rooms,price", "3,5.5", "4,6.5")
    assert [*rows_of("t.csv")] == ["# rooms", "price"]
    write("t.csv", "# Title,a", "# Next,b", "plain,a")
    assert len(rows_of("t.csv", header=False)) == 3


def test_a_cell_of_many_lines_may_be_longer_than_a_block(small_chunks):
    notes = ["short", "a line\n" * 5000 + 'a "word"\n' * 2000, "short too"] * 2
    pd.DataFrame({"n": range(6), "note": notes}).to_csv("t.csv", index=False)
    for streamed in (False, True):
        assert rows_of("t.csv", streamed).note.tolist() == notes


@both_ways
def test_what_only_some_batches_show_counts_for_all(stream, small_chunks):
    write("t.csv", "mean,1,", *["a,2,"] * 4000, "a,3,7", "mean,4,")
    found = rows_of("t.csv", stream, header=False)
    assert found.shape == (4003, 3) and found.column_2.dropna().tolist() == ["7"]


@pytest.mark.parametrize("ranks", [0, 1, 3])
def test_all_empty_rows_are_reported_once(ranks, small_chunks, caplog):
    write("t.csv", "a,b", *["1,2\n" * 499 + "," for _ in range(10)], "3,4")
    with caplog.at_level(logging.INFO, "rbmlab"):
        pieces_of("t.csv", ranks) if ranks else rows_of("t.csv")
    lines = ", ".join(str(1 + 500 * n) for n in range(1, 9))
    assert caplog.messages == [f"Passed over empty rows at line {lines} and 2 more."]


def test_a_stream_knows_rs_missing_cells_by_all_its_rows(small_chunks):
    write("t.csv", '"n","region"', *['1,"EU"'] * 3000, 'NA,"NA"', '2,"AS"')
    for stream in (False, True):
        reading = load("t.csv", None, stream=stream, public=True).splits.schema.reading
        assert "NA" not in reading.forms["region"]["missing"]


@pytest.mark.parametrize("others", [0, 3000])
def test_a_stream_says_how_it_reads_a_doubtful_number(others, small_chunks, cli):
    rows = [f"{n % 700 * 3};{n % 9}.5;{'ab'[n % 2]}" for n in range(60 + others)]
    write("t.csv", "x;y;group", *rows[:41], "1,234;2.5;a", *rows[41:])
    for stream in ("false", "true"):
        line = f"{CLASSIFIER} --data.path t.csv --data.label group --data.stream {stream}"
        said = cli(f"{line} --data.test_fraction 0 {INTO} {stream}")
        assert said.count("'1,234' at line 43, column 'x' is read as 1234") == 1


@pytest.mark.parametrize("name", ["pipe", "pipe.csv"])
def test_a_pipe_loses_no_row(name, people):
    os.mkfifo(name)
    content = Path("people.csv").read_bytes()
    threading.Thread(target=Path(name).write_bytes, args=[content], daemon=True).start()
    assert_same(load(name), load("people.csv"))


@both_ways
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.txt"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_stated_and_never_guessed(name, encoding, stream, people):
    as_json = people.to_json(orient="records", lines=True, force_ascii=False)
    Path(name).write_text(as_json if "json" in name else people.to_csv(index=False), encoding)
    assert "--data.encoding" in refusal(name, stream=stream)
    assert_same(load(name, encoding=encoding, stream=stream), load("people.csv"))


# JSON


def test_lists_of_json(people):
    Path("columns.json").write_text(json.dumps(people.to_dict("list")))
    Path("wrapped.json").write_text(
        json.dumps({"results": people.to_dict("records"), "next": None})
    )
    people.to_json("values.json", orient="values")
    people.to_json("list.jsonl", orient="records")
    for other in (
        *map(load, ["columns.json", "wrapped.json", "list.jsonl"]),
        load("values.json", -1),
    ):
        assert_same(other, load("people.csv"))
    write("one.json", '{"a": 1, "b": [2, 3]}')
    assert rows_of("one.json").to_dict("records") == [{"a": 1, "b_0": 2, "b_1": 3}]


@pytest.mark.parametrize("orient", ["columns", "index"])
@pytest.mark.parametrize("numbered", ["rows", "columns", "both", "neither"])
def test_json_is_never_transposed(orient, numbered):
    frame = pd.DataFrame(np.arange(90).reshape(30, 3))
    frame = frame if numbered in ("rows", "both") else frame.add_prefix("r", axis=0)
    frame = frame if numbered in ("columns", "both") else frame.add_prefix("c")
    frame.to_json("t.json", orient=orient)
    if numbered == "rows":
        assert (rows_of("t.json") == frame.to_numpy()).all(axis=None)
    else:
        assert "could name rows or columns" in refusal("t.json", None)


def test_json_keeps_a_lone_column_and_one_that_is_called_index():
    frame = pd.DataFrame({"index": [5, 6, 8]})
    for options in ({}, {"orient": "table", "index": False}):
        frame.to_json("t.json", **options)
        assert rows_of("t.json").to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no table"),
        ("[1, 2]", "no table"),
        ('[{"a": 1},\n{"a": }]', "not JSON.*line 2"),
        ('[{"a": "\\ud83d"}]', "not JSON"),
        ('[{"a": ' + "9" * 5000 + "}]", "not JSON"),
    ],
    ids=range(5),
)
def test_json_that_is_no_table(text, message):
    write("t.json", text)
    assert re.search(message, refusal("t.json", None))


# Parquet


@both_ways
def test_a_folder_from_spark_or_hive_has_each_row_once(stream, people):
    Path("t/_temporary/0").mkdir(parents=True)
    people[:100].to_parquet("t/000000_0", index=False)
    people[100:].to_parquet("t/part-1.snappy.parquet", index=False)
    people[100:].to_parquet("t/_temporary/0/part-1.snappy.parquet", index=False)
    for name in ("_SUCCESS", ".part-1.crc", "README.md", "000002_0"):
        Path("t", name).touch()
    assert_same(load("t", stream=stream), load("people.csv"))
    assert len(rows_of("t/000000_0", stream)) == 100
    Path("t/000002_0").write_bytes(Path("t/000000_0").read_bytes()[:500])
    assert "000002_0" in refusal("t", stream=stream)


@both_ways
@pytest.mark.parametrize("writer", ["polars", "underscore", "slices"])
def test_partitions_and_parts_of_other_writers(writer, stream, people):
    people = people.replace("north", "train").sort_values("group", kind="stable", ignore_index=True)
    label = "_group" if writer == "underscore" else "group"
    if writer == "polars":
        polars.from_pandas(people).write_parquet("t", partition_by="group")
    elif writer == "underscore":
        people.rename(columns={"group": label}).to_parquet("t", partition_cols=[label])
    else:
        Path("t").mkdir()
        people[:9].to_parquet("t/a.parquet"), people[9:].to_parquet("t/b.parquet", index=True)
    assert_same(load("t", label, stream=stream), load(people))


@both_ways
def test_pandas_notes_on_a_table_are_not_trusted_beyond_its_rows(stream):
    lists = pd.array([[1, 2]] * 4, pd.ArrowDtype(pa.list_(pa.int64())))
    frame = pd.DataFrame({"a": lists}, pd.RangeIndex(5, 9, name="id"))
    pq.write_table(pa.Table.from_pandas(frame).take([1, 3]), "t.parquet")
    assert rows_of("t.parquet", stream).to_dict("list") == {"a_0": [1, 1], "a_1": [2, 2]}


def test_a_folder_with_a_tables_history_is_refused(people):
    Path("t/_delta_log").mkdir(parents=True)
    people.to_parquet("t/part-0.parquet")
    assert "Delta Lake" in refusal("t")


@both_ways
def test_a_categorical_of_whole_numbers_stays_one(stream, people):
    people = people.assign(seat=pd.Categorical(np.arange(240) % 4 * 10))
    people.to_parquet("t.parquet")
    assert_same(load("t.parquet", stream=stream), load(people))
    assert "seat" in load("t.parquet").splits.schema.encoder.groups["categorical"]["columns"]


NESTED = {
    "map": pa.array([[("a", 1), ("b", 2)], [("c", 3), ("d", 4)]], pa.map_(pa.string(), pa.int8())),
    "ragged map": pa.array([[], [("c", 3)]], pa.map_(pa.string(), pa.int8())),
    "struct": pa.array([{"a": 1, "b": [1]}, {"a": 2, "b": []}]),
    "list of structs": pa.array([[{"a": 1}], [{"a": 2}]]),
    "list of maps": pa.array(
        [[[("a", 1)]], [[("b", 2)]]], pa.list_(pa.map_(pa.string(), pa.int8()))
    ),
    "empty lists": pa.array([[], []], pa.list_(pa.int8())),
    "list of dates": pa.array([[date(2020, 1, 1)], [date(2021, 1, 1)]]),
    "nothing": pa.array([None, None]),
    "decimal": pa.array([Decimal("1.5"), None], pa.decimal256(50, 2)),
    "clock": pa.array([1, 5000], pa.time32("s")),
    "duration": pa.array([1, 5000], pa.duration("ms")),
    "last day": pa.array([date(9999, 12, 31), date(2020, 1, 1)]),
    "first time": pa.array([-62135596800, 0], pa.timestamp("s", "UTC")),
    "binary": pa.array([b"\xff" * 16, b"\0" * 16], pa.binary(16)),
    "large": pa.array([2**64 - 1, None], pa.uint64()),
}


@pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
@pytest.mark.parametrize("kind", NESTED)
def test_a_column_of_any_type_is_learned_or_left_out_and_can_be_written_again(kind, people, cli):
    if kind in ("last day", "first time") and pd.__version__ < "3":
        pytest.skip("this pandas parses only the years 1677 to 2262")
    table = pa.Table.from_pandas(people).append_column("odd", NESTED[kind].take([0, 1] * 120))
    pq.write_table(table, "t.parquet")
    cli(f"{GENERATIVE} --data.path t.parquet --data.stream {len(kind) % 2 == 0} {INTO} run")
    for name in ("o.parquet", "o.jsonl", "o.csv"):
        cli(f"impute --ckpt_path run --input t.parquet --output {name} --steps 5")
        assert len(rows_of(name)) == 240
    if kind in ("map", "ragged map", "struct", "list of structs", "last day", "binary"):
        assert pq.read_table("o.parquet")["odd"].to_pylist() == table["odd"].to_pylist()


@both_ways
@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("ms")])
def test_a_date_beyond_the_year_9999_is_named(kind, stream, people):
    days = pa.array(np.r_[np.arange(239), 4_000_000].astype("int32")).cast(pa.date32())
    pq.write_table(pa.Table.from_pandas(people).append_column("day", days.cast(kind)), "t.parquet")
    assert "at row 240, column 'day' is not a date" in refusal("t.parquet", stream=stream)
    assert_same(load("t.parquet", ignore="day", stream=stream), load(people))


# Folders


def images(*folders):
    for folder in folders:
        Path(folder).mkdir(parents=True)
        for shade in range(3):
            Image.new("L", (2, 2), shade * 50).save(f"{folder}/{shade}.png")


def test_a_linked_folder_is_a_class_like_any_other():
    images("all/cat", "all/train", "elsewhere")
    Path("all/dog").symlink_to("../elsewhere")
    assert load("all", None).splits.schema.classes == ["cat", "dog", "train"]
    for target, message in [
        ("..", "are one folder"),
        ("cat", "are one"),
        ("gone", "leads nowhere"),
    ]:
        Path("all/link").symlink_to(target)
        assert message in refusal("all", None)
        Path("all/link").unlink()


@pytest.mark.parametrize(
    "folders", ["train/cat test/cat", "Training/a seg_val/b", "train test", "x/train/a x/testing/a"]
)
def test_the_folders_of_two_splits_are_never_pooled(folders):
    images(*(f"all/{folder}" for folder in folders.split()))
    assert "both training and test parts" in refusal("all", None)


# Workbooks


def edited(people, change):
    people.to_excel("t.xlsx", index=False)
    book = openpyxl.load_workbook("t.xlsx")
    change(book, book.active)
    book.save("t.xlsx")
    return "t.xlsx"


def test_merged_cells_hold_their_value_in_every_row_and_a_title_once(people):
    people = people.sort_values("city", ignore_index=True)

    def merge(book, sheet):
        sheet.insert_rows(1)
        sheet.insert_rows(1)
        sheet["A1"], sheet["A2"] = "Survey", "=TODAY()"
        sheet.merge_cells("A1:E1")
        for rows in people.groupby("city").groups.values():
            sheet.merge_cells(f"D{rows[0] + 4}:D{rows[-1] + 4}")

    assert_same(load(edited(people, merge)), load(people))
    noted = edited(people, lambda _, sheet: sheet.merge_cells("A241:E241"))
    assert "Line 241 is one cell across the table" in refusal(noted)
    frame = pd.DataFrame({"a": [1, 2], "b": [3, None]})
    assert rows_of(edited(frame, lambda _, sheet: sheet.merge_cells("A3:B3"))).b.tolist() == [3, 2]


@pytest.mark.parametrize(("result", "wanted"), [("", None), ("0", None), ("7", 7)])
def test_a_formula_gives_its_result_or_a_message(result, wanted, people):
    with zipfile.ZipFile(edited(people, lambda _, sheet: sheet.cell(3, 2, "=A3*2"))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, content in parts.items():
            archive.writestr(
                name, re.sub(rb"<v ?/>|<v></v>", b"<v>%b</v>" % result.encode(), content)
            )
    if wanted is None:
        assert "formula in cell B3 has never been calculated" in refusal("t.xlsx")
    else:
        assert rows_of("t.xlsx").income[3] == wanted


def test_a_stray_cell_is_named_unless_it_is_on_another_sheet(people):
    def notes(book, _):
        sheet = book.create_sheet("notes")
        sheet["A1"], sheet["XFD1048576"] = "=1+1", "x"

    assert_same(load(edited(people, notes)), load(people))
    assert "Line 5 has" in refusal(edited(people, lambda _, sheet: sheet.cell(5, 40, "x")), None)


# ARFF, Hugging Face and SciPy


def test_arffs_levels_and_date_formats_hold(cli):
    def save(name, pattern, form):
        days = pd.date_range("2020-02-01", periods=12).repeat(3).strftime(form)
        head = (
            f'@attribute day date "{pattern}"',
            "@attribute c {x,y,?,unseen}",
            "@attribute n real",
        )
        rows = (f'"{day}",{"xy"[n % 2]},{n % 7}' for n, day in enumerate(days))
        write(name, "@relation t", *head, "@data", *rows)

    save("a.arff", "dd/MM/yyyy", "%d/%m/%Y")
    save("b.arff", "MM/dd/yyyy", "%m/%d/%Y")
    save("c.arff", "d MMM yy 'at' hh:mm a", "%d %b %y at %I:%M %p")
    encoder = load("a.arff", None, public=True).splits.schema.encoder
    assert encoder.categories["c"] == ["unseen", "x", "y"]
    for name in ("a.arff", "b.arff", "c.arff"):
        assert_same(load(name, None), load("a.arff", None))
        seconds = encoder.numbers(rows_of(name))["day"]
        assert pd.Timestamp(seconds[-1], unit="s") == pd.Timestamp("2020-02-12")


@both_ways
def test_a_data_sets_chosen_columns_and_its_transform_count(stream, people):
    rows = datasets.Dataset.from_pandas(people).class_encode_column("group")
    chosen = rows.with_format("torch", columns=["height", "group"])
    assert_same(load(chosen, stream=stream), load(people[["height", "group"]]))
    squared = rows.with_transform(lambda t: {"x": np.square(t["height"]), "group": t["group"]})
    wanted = pd.DataFrame({"x": people.height**2, "group": people.group})
    assert_same(load(squared, stream=stream), load(wanted))
    recoded = rows.with_transform(lambda t: dict(t) | {"group": np.equal(t["group"], 0) * 1})
    assert load(recoded, stream=stream).splits.schema.classes == [0, 1]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_matrix_whose_indices_start_at_1_is_refused(form):
    scipy.sparse.save_npz("t.npz", scipy.sparse.eye_array(40, format=form))
    arrays = dict(np.load("t.npz"))
    shifted = {key: arrays[key] + 1 for key in ("indices", "row", "coords") if key in arrays}
    np.savez("t.npz", **arrays | shifted)
    assert re.search("ind(ex|ices)", refusal("t.npz", None))
    if form != "coo":
        matrix = scipy.sparse.eye_array(40, format=form)
        matrix.indices += 1
        assert "Indices start at 0" in refusal(matrix, None)


@both_ways
def test_an_array_of_records_is_a_table(stream, people):
    np.save("t.npy", people.to_records(False, dict.fromkeys(["smoker", "city", "group"], "U9")))
    assert_same(load("t.npy", stream=stream), load(people))
    np.save("t.npy", np.zeros(4, [("a", "f4", (2,)), ("b", "i4")]))
    assert "Its records hold arrays" in refusal("t.npy", None, stream=stream)
