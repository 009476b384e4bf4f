"""A table that pandas, Arrow or rbmlab writes reads back as the same rows, whole and streamed."""

import shutil
from datetime import date
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.io.cells import Numbers
from rbmlab.io.examples import Expected
from rbmlab.io.writers import write_parts
from tests.helpers import repeatable, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def by_rbmlab(frame, name):
    write_parts((frame[at : at + 70] for at in range(0, len(frame), 70)), Path(name))


def as_parts(frame, name):
    options = {"max_rows_per_file": 40, "max_rows_per_group": 15, "use_threads": False}
    pyarrow.dataset.write_dataset(arrow(frame), name, format="parquet", **options)


STREAMED = {
    "pandas.csv": lambda t, name: t.to_csv(name, index=False),
    "pandas.tsv.gz": lambda t, name: t.to_csv(name, index=False, sep="\t", lineterminator="\r\n"),
    "pandas.csv.xz": lambda t, name: t.to_csv(name, index=False, sep=";", encoding="utf-8-sig"),
    "pandas.jsonl": lambda t, name: t.to_json(name, orient="records", lines=True),
    "lines.json": lambda t, name: t.to_json(name, orient="records", lines=True, force_ascii=False),
    "pandas.parquet": lambda t, name: t.to_parquet(name, row_group_size=100),
    "arrow.csv": lambda t, name: pyarrow.csv.write_csv(arrow(t), name),
    "arrow.parquet": lambda t, name: pyarrow.parquet.write_table(arrow(t), name),
    "parts": as_parts,
    "saved": lambda t, name: datasets.Dataset.from_pandas(t).save_to_disk(name),
    **{f"rbmlab.{suffix}": by_rbmlab for suffix in ("csv", "tsv", "jsonl", "parquet")},
}
WHOLE = {
    "pandas.xlsx": lambda t, name: t.to_excel(name, index=False),
    **{
        f"{orient}.json": lambda t, name: t.to_json(name, orient=Path(name).stem, indent=len(t) % 2)
        for orient in ("records", "columns", "index", "split", "table")
    },
}

words = st.text(st.sampled_from("ab é中,;|\t\"'\n\\#=\u2028"), max_size=8).map(lambda w: f"w{w}w")
numbers = st.integers(-(10**6), 10**6).map(lambda n: n / 16)
rows = st.tuples(
    st.integers(-(2**50), 2**50),
    st.none() | numbers,
    st.none() | words,
    st.dates(date(1990, 1, 1), date(2100, 1, 1)).map(str),
)


@pytest.mark.parametrize("name", [*STREAMED, *WHOLE])
@repeatable(6)
@given(st.lists(rows, min_size=1, max_size=8), st.integers(2, 300))
def test_a_written_table_reads_back(name, small_chunks, distinct, count):
    table = [(0, 0.5, "word", "2024-01-31"), *(distinct * count)][:count]
    frame = pd.DataFrame(table, columns=["whole", "real", "text", "day"])
    shutil.rmtree(name, ignore_errors=True)
    (STREAMED | WHOLE)[name](frame, name)
    for streamed in (False, True)[: 1 + (name in STREAMED)]:
        found = rows_of(name, streamed, Expected(names=["whole"]))
        assert [*found] == [*frame]
        np.testing.assert_array_equal(Numbers.of(found.iloc[:, :2]).values.T, frame.iloc[:, :2])
        for column in ("text", "day"):
            assert found[column].fillna("").tolist() == frame[column].fillna("").tolist()


@repeatable(20)
@given(st.sampled_from(["<f4", ">f8", "i2", "?"]), st.sampled_from("CF"), st.integers(1, 300))
def test_a_written_array_reads_back(small_chunks, dtype, order, count):
    array = np.asarray(np.random.default_rng(count).integers(2, size=(count, 3)), dtype, order)
    np.save("numpy.npy", array)
    np.savez_compressed("numpy.npz", array)
    by_rbmlab(pd.DataFrame(array.astype(float)), "rbmlab.npy")
    for name, streamed in [
        ("numpy.npz", 0),
        *((n, s) for n in ("numpy.npy", "rbmlab.npy") for s in (0, 1)),
    ]:
        np.testing.assert_array_equal(rows_of(name, streamed), array)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_carriage_return_in_a_written_cell_ends_no_row(name):
    by_rbmlab(pd.DataFrame({"a": [1, 2, 3], "b": ["x\ry", "z", "z"]}), name)
    assert rows_of(name).b.tolist() == ["x\ny", "z", "z"]
