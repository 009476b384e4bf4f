"""Streams whose rows can be found by their numbers: Parquet, .npy and Hugging Face data sets."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import (
    BYTES_A_PIECE,
    CELLS_A_PIECE,
    FEW_PIECES,
    Chunk,
    Stream,
    done_with,
    rows_a_piece,
    share_of,
)
from rbmlab.errors import RbmlabError, require
from rbmlab.io import arrow, hub
from rbmlab.io.arrays import read_numpy
from rbmlab.io.cells import LARGEST
from rbmlab.io.examples import Examples, Expected
from rbmlab.io.frames import numbered_rows, with_named_index
from rbmlab.warnings import reworded

ROWS_OF_UNKNOWN_SIZE = 2000


def _are_few(cells: int, size: int) -> bool:
    return cells <= FEW_PIECES * CELLS_A_PIECE and size <= FEW_PIECES * BYTES_A_PIECE


def _from_row(frame: pd.DataFrame, before: int) -> pd.DataFrame:
    frame = numbered_rows(frame)
    frame.index += before
    return frame


def _values_a_row(group: Any) -> int:
    values = sum(group.column(at).num_values for at in range(group.num_columns))
    return int(values // max(1, group.num_rows))


class Run(NamedTuple):
    """Row groups of a file that are read in one go, in pieces of `step` rows."""

    file: int
    groups: tuple[int, ...]
    before: int
    step: int


class Parquet(Stream):
    """A row group can be read from its start alone, so a rank may pass over some of one."""

    def __init__(self, files: list[Path], folder: Path | None, expected: Expected) -> None:
        from pyarrow.dataset import get_partition_keys

        self.files, self.ignore, self.has_several_files = files, expected.ignore, len(files) > 1
        self.keeps_index = expected.keeps_index
        self.keys: list[dict[str, Any]] = []
        self.cuts: list[tuple[Run, int]] = []
        cells = size = 0
        with arrow.as_parquet():
            self.parts = arrow.open_parquet(files, folder)
            self.classes = arrow.classes_in(self.parts.schema, expected.named_classes)
            for file, part in enumerate(self.parts.get_fragments()):
                self.keys.append(get_partition_keys(part.partition_expression))
                about = part.metadata
                groups = [about.row_group(at) for at in range(about.num_row_groups)]
                own = sum(group.total_byte_size for group in groups)
                width = _values_a_row(groups[0]) if groups else 1
                step = rows_a_piece(width, own / max(1, about.num_rows))
                self._cut(file, [group.num_rows for group in groups], step)
                cells, size = cells + about.num_rows * width, size + own
        self.is_small = _are_few(cells, size)

    def _cut(self, file: int, sizes: list[int], step: int) -> None:
        """Small groups share a piece, and a large one has several."""
        first = before = rows = 0
        for group, size in enumerate(sizes):
            rows += size
            if group + 1 == len(sizes) or rows + sizes[group + 1] > step:
                run = Run(file, tuple(range(first, group + 1)), before, step)
                self.cuts += [(run, start) for start in range(0, rows, step)]
                first, before, rows = group + 1, before + rows, 0

    def pieces(self, ranks: Ranks) -> Iterator[Chunk]:
        share = share_of(len(self.cuts), ranks)
        for run, numbers in groupby(share, lambda number: self.cuts[number][0]):
            tables, file = self._tables(run), self.files[run.file]
            for number in numbers:
                start = self.cuts[number][1]
                with arrow.as_parquet(f"From row {run.before + start + 1:,}, {file}"):
                    table = next(own for at, own in tables if at == start)
                    frame = self._frame(table, run.file, run.before + start)
                yield Chunk(number, frame, file, done_with(number, share))

    def _tables(self, run: Run) -> Iterator[tuple[int, pa.Table]]:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.files[run.file], buffer_size=2**16, pre_buffer=False) as file:
            start, held = 0, file.schema_arrow.empty_table()
            for batch in file.iter_batches(run.step, run.groups, use_threads=False):
                held = pa.concat_tables([held, pa.Table.from_batches([batch])])
                if len(held) >= run.step:  # Arrow may give fewer rows than it is asked for
                    yield start, held[: run.step]
                    start, held = start + run.step, held[run.step :]
            yield start, held

    def _frame(self, table: pa.Table, file: int, before: int) -> pd.DataFrame:
        schema = self.parts.schema
        frame = arrow.from_arrow(arrow.conformed(table, schema, self.keys[file]), self.classes)
        for index in (schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and len(self.files) == 1:  # pandas stores a range as such
                whole = pd.RangeIndex(*(index[k] for k in ("start", "stop", "step")))
                if len(own := whole[before : before + len(frame)]) == len(frame):
                    is_plain = (whole.start, whole.step, index["name"]) == (0, 1, None)
                    frame.index = frame.index if is_plain else own.rename(index["name"])
        return _from_row(with_named_index(frame) if self.keeps_index else frame, before)


class Numpy(Stream):
    """An array's rows, flattened."""

    def __init__(self, path: Path) -> None:
        self.path, whole = path, read_numpy(path, None).inputs
        require(whole.ndim > 1, f"Expected rows of values, but the array has shape {whole.shape}.")
        self.count, self.shape = len(whole), whole.shape[1:]
        self.step = rows_a_piece(whole[:1].size, whole[:1].nbytes)
        self.is_small = _are_few(whole.size, whole.nbytes)

    def pieces(self, ranks: Ranks) -> Iterator[Chunk]:
        for number in (share := share_of(-(-self.count // self.step), ranks)):
            start = number * self.step
            # Each piece maps the file anew, since pages stay with a process while they are mapped.
            values = read_numpy(self.path, None).inputs[start : start + self.step]
            values = np.array(values, order="C").reshape(len(values), -1)
            rows = pd.RangeIndex(start + 1, start + 1 + len(values), name="row")
            if values.dtype.kind == "f" and (wild := abs(values) > np.float64(LARGEST)).any():
                row, column = np.argwhere(wild)[0]
                raise RbmlabError(
                    f"{values[row, column]:g} at row {rows[row]:,}, column {column + 1:,} is "
                    "infinite or far too large."
                )
            frame = pd.DataFrame(values, rows, copy=False)
            yield Chunk(number, frame, self.path, done_with(number, share), values.data)

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame.to_numpy().reshape(-1, *self.shape))

    def numbering(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        def place(found: re.Match[str]) -> str:
            return f"{found[1]} {frame.index[int(found[2].replace(',', '')) - 1]:,}"

        return reworded(partial(re.sub, r"(at row|but document) (\d+(?:,\d{3})*)", place))


class Hub(Stream):
    """A `Dataset`, or an `IterableDataset`, which every rank has to go through."""

    def __init__(self, source: Any, expected: Expected) -> None:
        self.source, self.ignore = source, expected.ignore
        self.dataset = hub.split_of(source, expected.split).with_format("arrow")
        self.step, self.is_small = ROWS_OF_UNKNOWN_SIZE, False
        if hasattr(self.dataset, "num_rows"):
            stored = self.dataset.data
            self.step = rows_a_piece(stored.num_columns, stored.nbytes / max(1, len(stored)))
            self.is_small = _are_few(len(stored) * stored.num_columns, stored.nbytes)

    def pieces(self, ranks: Ranks) -> Iterator[Chunk]:
        rows, step = self.dataset, self.step
        tables: Iterator[tuple[int, pa.Table, float | None]]
        if hasattr(rows, "num_rows"):
            share = share_of(-(-len(rows) // step), ranks)
            tables = ((n, rows[n * step : (n + 1) * step], done_with(n, share)) for n in share)
        else:
            every = enumerate(rows.iter(step))
            tables = ((n, own, None) for n, own in every if n % ranks.size == ranks.rank)
        for number, table, done in tables:
            frame = arrow.from_arrow(table, hub.classes_of(rows))
            yield Chunk(number, _from_row(frame, number * step), self.source, done)
