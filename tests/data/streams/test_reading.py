"""A stream gives the rows that the whole source gives, however it is cut and shared."""

import csv
import gzip
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import checksum, chunks_of, concat_frames
from rbmlab.data.streams.reservoir import Reservoir
from rbmlab.errors import RbmlabError
from rbmlab.io.examples import Expected, FileOptions
from rbmlab.io.formats import open_source, read_source
from rbmlab.io.reader import Batch
from tests.helpers import many_rows, repeatable, write


@dataclass(frozen=True)
class Threads(Ranks):
    """Ranks within one process."""

    board: list = field(default=None, compare=False)
    barrier: threading.Barrier = field(default=None, compare=False)

    def gather(self, value):
        self.board[self.rank] = value
        self.barrier.wait(60)
        values = list(self.board)
        self.barrier.wait(60)
        return values


def on_threads(size, work):
    board, barrier = [None] * size, threading.Barrier(size)
    with ThreadPoolExecutor(size) as pool:
        jobs = [pool.submit(work, Threads(rank, size, board, barrier)) for rank in range(size)]
        ended = wait(jobs, return_when=FIRST_EXCEPTION).done
        barrier.abort()
        return [job.result() for job in jobs if job in ended]


def save(frame, name):
    """The frame in the format that the name says. Returns the source and its options."""
    options = {}
    match name:
        case "t.csv" | "t.csv.gz":
            frame.to_csv(name, index=False)
        case "excel.csv":
            text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
            Path(name).write_bytes(f"Survey 2024\r\n{text}\r\n".encode("utf-8-sig"))
        case "mac.tsv":
            frame.to_csv(name, index=False, sep="\t", lineterminator="\r")
        case "wide.csv":
            frame.to_csv(name, index=False, encoding="utf-16")
            options = {"encoding": "utf-16"}
        case "t.jsonl":
            frame.to_json(name, orient="records", lines=True)
        case "t.parquet":
            frame.astype({"city": "category"}).to_parquet(name, row_group_size=400)
        case "groups.parquet":
            frame.to_parquet(name, row_group_size=25)
        case "folder":
            frame.to_parquet(name, partition_cols=["group"])
        case "saved":
            datasets.Dataset.from_pandas(frame).class_encode_column("group").save_to_disk(name)
    return name, options


SOURCES = "t.csv t.csv.gz excel.csv mac.tsv wide.csv t.jsonl t.parquet groups.parquet folder saved"


def pieces_of(source, size, expected=Expected(), **options):  # noqa: B008
    is_table = not (str(source).endswith(".npy") or expected.documents)

    def read(ranks):
        stream = open_source(source, FileOptions(**options), expected)
        first, offset = [*chunks_of(stream, "", ranks)], stream.line_offset
        chunks = [*chunks_of(stream, "", ranks)]
        assert [own.frame.index[0] + offset for own in first] == [
            own.frame.index[0] for own in chunks
        ]
        return (
            [own._replace(frame=stream.examples(own.frame).inputs) for own in chunks]
            if is_table
            else chunks
        )

    shares = on_threads(size, read)
    return sorted((piece for own in shares for piece in own), key=lambda p: p.ids[0]), shares


@pytest.mark.parametrize("name", SOURCES.split())
def test_the_pieces_of_all_ranks_are_the_whole_source(name, small_chunks):
    source, options = save(many_rows(), name)
    whole = read_source(source, FileOptions(**options), Expected()).inputs
    found = []
    for size in (1, 4):
        pieces, shares = pieces_of(source, size, **options)
        ids = np.concatenate([piece.ids for piece in pieces])
        frame = concat_frames(piece.frame for piece in pieces).take(ids.argsort())
        if name == "folder":  # each file counts its own rows
            assert frame.index.tolist() == [*range(1, 501)] * 3
            frame.index = whole.index
        pd.testing.assert_frame_equal(frame, whole, check_index_type=False, check_categorical=False)
        assert all(sum(len(p.frame) for p in own) <= 1.4 * len(whole) / size for own in shares)
        found.append((sorted(ids), sum(piece.checksum for piece in pieces)))
    assert found[0] == found[1] and len(np.unique(ids >> 32)) > 8


CELLS = st.lists(st.sampled_from([*'ab1é,;" ', "\n", '""', "\n1,2\n"]), max_size=30).map("".join)


@repeatable(30)
@given(st.lists(CELLS, min_size=1, max_size=6), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_no_cut_falls_within_a_quoted_cell(small_chunks, cells, quoting):
    notes = [f"{cells[at % len(cells)]}x{at}" + " \n"[at % 2] * (at % 3 == 0) for at in range(900)]
    pd.DataFrame({"n": range(900), "note": notes}).to_csv("t.csv", index=False, quoting=quoting)
    pieces, _ = pieces_of("t.csv", 3, header=True, separator=",")
    frame = concat_frames(piece.frame for piece in pieces)
    assert frame.note.tolist() == notes and len(pieces) > 1
    assert frame.index.tolist() == [*np.cumsum([2, *(own.count("\n") + 1 for own in notes[:-1])])]


def test_arrays_lines_and_iterable_data_sets(small_chunks):
    images = np.arange(400 * 6, dtype=np.float32).reshape(400, 2, 3)
    np.save("t.npy", np.asfortranarray(images))
    stream = open_source("t.npy", FileOptions(), Expected())
    assert (
        stream.examples(concat_frames(p.frame for p in pieces_of("t.npy", 3)[0])).inputs == images
    ).all()
    lines = [f"line {number}" * (number % 5) for number in range(2000)]
    Path("t.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert (
        concat_frames(p.frame for p in pieces_of("t.txt.gz", 2, Expected(True))[0])
        .sort_index()
        .text.tolist()
        == lines
    )
    rows = datasets.Dataset.from_dict({"n": range(500)}).to_iterable_dataset()
    assert concat_frames(p.frame for p in pieces_of(rows, 2)[0]).n.tolist() == [*range(500)]


def test_a_later_rank_names_the_true_line(small_chunks):
    write("t.csv", "a,b", *["1,2"] * 5000, "1,2,3", "1,2")
    with pytest.raises(RbmlabError, match="Line 5002 has 3 cells"):
        pieces_of("t.csv", 2)


def test_a_named_range_of_pandas_is_a_column(small_chunks):
    pd.DataFrame({"x": np.ones(300)}, pd.RangeIndex(5, 305, name="id")).to_parquet("t.parquet")
    assert concat_frames(p.frame for p in pieces_of("t.parquet", 1)[0]).id.tolist() == [
        *range(5, 305)
    ]


def sample_of(source, size=1, **settings):
    stream = lambda: open_source(source, FileOptions(), Expected())  # noqa: E731
    return on_threads(
        size, lambda ranks: Reservoir(**{"is_table": True} | settings).of(stream(), ranks)
    )


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.parquet", "folder"])
def test_the_sample_is_spread_over_the_source_and_the_same_on_any_ranks(name, small_chunks):
    frame = many_rows()
    frame.loc[700, "city"], frame.loc[1499, "group"] = "Bern", "d"
    save(frame, name)
    [alone] = sample_of(name, label="group")
    assert alone.total == 1500 and 200 <= len(alone.frame) <= 208
    assert alone.frame.x.astype(float).tolist() == frame.x[alone.places].tolist()
    assert {700, 1499} <= {*alone.places[alone.must_train]}
    assert all(45 < count < 90 for count in np.bincount(alone.places // 500))
    for shared in sample_of(name, 3, label="group") + sample_of(name, 40, label="group")[-1:]:
        pd.testing.assert_frame_equal(shared.frame, alone.frame, check_categorical=False)
        assert (shared.checksum, shared.places.tolist()) == (alone.checksum, alone.places.tolist())


def test_a_sample_has_each_columns_ends_markers_and_words(small_chunks):
    frame = many_rows().astype({"y": str}).assign(seat=np.arange(1500) % 40).astype({"seat": str})
    frame.loc[[11, 1400], "y"], frame.loc[800, "seat"] = ["-99,5", "NA"], "R2"
    save(frame, "t.csv")
    for sample in sample_of("t.csv", 2):
        wanted = {11, 1400, 800, frame.x.argmin(), frame.x.argmax()}
        assert wanted <= {*sample.places[sample.must_train]}


def test_a_sample_keeps_more_of_the_few_rows_that_have_a_label(small_chunks):
    frame = many_rows()
    save(frame.assign(group=frame.group.where(frame.index % 40 == 0, "NA")), "t.csv")
    [sample] = sample_of("t.csv", label=-1)
    assert (sample.frame.group != "NA").sum() == 38


def test_a_sample_of_long_texts_or_of_many_categories_has_fewer_rows(monkeypatch):
    monkeypatch.setattr("rbmlab.data.streams.reservoir.MOST_CHARACTERS", 10**5)
    pd.DataFrame({"text": ["x" * 132] * 3000}).to_parquet("t.parquet")
    assert len(sample_of("t.parquet")[0].frame) == 1000
    codes = [f"k{number % 1000}" for number in range(20_000)]
    pd.DataFrame(dict.fromkeys("abc", codes)).to_parquet("t.parquet")
    frame = sample_of("t.parquet")[0].frame
    assert 2**23 // 3000 <= len(frame) < 3000 and frame.a.nunique() == 1000
    assert len(sample_of("t.parquet", ignore=[*"abc"])[0].frame) == 20_000
    days = pd.date_range("2020-01-01", periods=900).astype(str).repeat(20)
    pd.DataFrame({"day": days}).to_parquet("t.parquet")
    assert len(sample_of("t.parquet")[0].frame) == 18_000


@pytest.mark.parametrize(
    ("name", "checksum", "places"),
    [
        ("t.csv", 14622294811, [0, 29998, 60119, 90013, 120004]),
        ("t.parquet", 8340607202, [0, 30107, 60117, 90107, 119811]),
        ("t.npy", 5877357108, [0, 30107, 60117, 90107, 119811]),
    ],
)
def test_stored_runs_will_find_the_sample_that_they_had(name, checksum, places):
    numbers = np.arange(150_000)
    frame = pd.DataFrame({"a": numbers * 7 % 1009, "b": numbers / 8})
    frame.to_csv("t.csv", index=False), frame.to_parquet("t.parquet"), np.save("t.npy", frame)
    [sample] = sample_of(name)
    assert (sample.checksum, sample.places[::20_000].tolist()) == (checksum, places)


def test_a_wide_file_is_not_cut_into_slivers():
    pd.DataFrame(np.ones((5000, 500), int)).add_prefix("x").to_csv("wide.csv", index=False)
    pieces = open_source("wide.csv", FileOptions(), Expected()).batches(Ranks())
    sizes = [len(piece.table) for piece in pieces]
    assert sum(sizes) == 5000
    assert len(sizes) == 3


@repeatable(30)
@given(st.lists(st.sampled_from(["int64", "float32", "Int64", "string"]), min_size=1, max_size=6))
def test_a_checksum_notices_a_change_in_any_column(types):
    frame = pd.DataFrame({f"x{at}": pd.Series([1, 2]).astype(own) for at, own in enumerate(types)})
    frames = [frame, *(frame.assign(**{name: frame[name].array[::-1]}) for name in frame)]
    assert len({checksum(Batch(0, None, None, "t", None), own) for own in frames}) == len(frames)
