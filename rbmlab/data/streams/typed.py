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
    BYTES_PER_CHUNK,
    CELLS_PER_CHUNK,
    FEW_CHUNKS,
    Chunk,
    Stream,
    progress_at,
    rows_per_chunk,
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


def _is_small(cells: int, size: int) -> bool:
    return cells <= FEW_CHUNKS * CELLS_PER_CHUNK and size <= FEW_CHUNKS * BYTES_PER_CHUNK


def _numbered_after(frame: pd.DataFrame, rows_before: int) -> pd.DataFrame:
    frame = numbered_rows(frame)
    frame.index += rows_before
    return frame


def _values_per_row(group: Any) -> int:
    values = sum(group.column(at).num_values for at in range(group.num_columns))
    return int(values // max(1, group.num_rows))


class RowGroups(NamedTuple):
    """Row groups of a file that are read in one go, in chunks of `step` rows."""

    file: Path
    partition: dict[str, Any]
    """The columns that the file's folders give it."""
    numbers: range
    rows_before: int
    step: int


class Parquet(Stream):
    """A row group can be read from its start alone, so a rank may pass over some of one."""

    def __init__(self, path: Path, files: list[Path], expected: Expected) -> None:
        from pyarrow.dataset import get_partition_keys

        self.ignore, self.keeps_index = expected.ignore, expected.keeps_index
        self.has_several_files = len(files) > 1
        self.cuts: list[tuple[RowGroups, int]] = []
        """For each chunk, its row groups and its first row among them."""
        cells = size = 0
        with arrow.parquet_errors():
            dataset = arrow.open_parquet(path, files)
            self.schema = dataset.schema
            self.classes = arrow.classes_in(self.schema, expected.named_classes)
            for file, fragment in zip(files, dataset.get_fragments(), strict=True):
                metadata = fragment.metadata
                groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
                file_size = sum(group.total_byte_size for group in groups)
                width = _values_per_row(groups[0]) if groups else 1
                step = rows_per_chunk(width, file_size / max(1, metadata.num_rows))
                partition = get_partition_keys(fragment.partition_expression)
                self._cut(file, partition, [group.num_rows for group in groups], step)
                cells, size = cells + metadata.num_rows * width, size + file_size
        self.is_small = _is_small(cells, size)

    def _cut(self, file: Path, partition: dict[str, Any], sizes: list[int], step: int) -> None:
        """Small groups share a chunk, and a large one has several."""
        first = rows_before = rows = 0
        for group, size in enumerate(sizes):
            rows += size
            if group + 1 == len(sizes) or rows + sizes[group + 1] > step:
                groups = RowGroups(file, partition, range(first, group + 1), rows_before, step)
                self.cuts += [(groups, start) for start in range(0, rows, step)]
                first, rows_before, rows = group + 1, rows_before + rows, 0

    def chunks(self, ranks: Ranks) -> Iterator[Chunk]:
        share = share_of(len(self.cuts), ranks)
        for groups, numbers in groupby(share, lambda number: self.cuts[number][0]):
            tables = self._tables(groups)
            for number in numbers:
                start = self.cuts[number][1]
                rows_before = groups.rows_before + start
                with arrow.parquet_errors(f"From row {rows_before + 1:,}, {groups.file}"):
                    table = next(table for at, table in tables if at == start)
                    table = arrow.cast_to_schema(table, self.schema, groups.partition)
                    frame = self._frame(table, rows_before)
                yield Chunk(number, frame, groups.file, progress_at(number, share))

    def _tables(self, groups: RowGroups) -> Iterator[tuple[int, pa.Table]]:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(groups.file, buffer_size=2**16, pre_buffer=False) as file:
            start, step, pending = 0, groups.step, file.schema_arrow.empty_table()
            for batch in file.iter_batches(step, groups.numbers, use_threads=False):
                pending = pa.concat_tables([pending, pa.Table.from_batches([batch])])
                if len(pending) >= step:  # Arrow may give fewer rows than it is asked for
                    yield start, pending[:step]
                    start, pending = start + step, pending[step:]
            yield start, pending

    def _frame(self, table: pa.Table, rows_before: int) -> pd.DataFrame:
        frame = arrow.from_arrow(table, self.classes)
        for stored in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(stored, dict) and not self.has_several_files:  # a RangeIndex
                whole = pd.RangeIndex(stored["start"], stored["stop"], stored["step"])
                index = whole[rows_before : rows_before + len(frame)].rename(stored["name"])
                is_default = (whole.start, whole.step, stored["name"]) == (0, 1, None)
                if len(index) == len(frame) and not is_default:
                    frame.index = index
        return _numbered_after(with_named_index(frame) if self.keeps_index else frame, rows_before)


class Numpy(Stream):
    """An array's rows, flattened."""

    def __init__(self, path: Path) -> None:
        self.path, whole = path, read_numpy(path, None).inputs
        require(whole.ndim > 1, f"Expected rows of values, but the array has shape {whole.shape}.")
        self.count, self.shape = len(whole), whole.shape[1:]
        self.step = rows_per_chunk(whole[:1].size, whole[:1].nbytes)
        self.is_small = _is_small(whole.size, whole.nbytes)

    def chunks(self, ranks: Ranks) -> Iterator[Chunk]:
        share = share_of(-(-self.count // self.step), ranks)
        for number in share:
            start = number * self.step
            # Each chunk maps the file anew, since pages stay with a process while they are mapped.
            values = read_numpy(self.path, None).inputs[start : start + self.step]
            values = np.array(values, order="C").reshape(len(values), -1)
            rows = pd.RangeIndex(start + 1, start + 1 + len(values), name="row")
            if values.dtype.kind == "f" and (too_large := abs(values) > np.float64(LARGEST)).any():
                row, column = np.argwhere(too_large)[0]
                raise RbmlabError(
                    f"{values[row, column]:g} at row {rows[row]:,}, column {column + 1:,} is "
                    "infinite or far too large."
                )
            frame = pd.DataFrame(values, rows, copy=False)
            yield Chunk(number, frame, self.path, progress_at(number, share), values.data)

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame.to_numpy().reshape(-1, *self.shape))

    def source_row_numbers(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        def renumber(match: re.Match[str]) -> str:
            return f"{match[1]} {frame.index[int(match[2].replace(',', '')) - 1]:,}"

        return reworded(partial(re.sub, r"(at row|but document) (\d+(?:,\d{3})*)", renumber))


class Hub(Stream):
    """A `Dataset`, or an `IterableDataset`, which every rank has to go through."""

    def __init__(self, source: Any, expected: Expected) -> None:
        self.source, self.ignore = source, expected.ignore
        self.dataset = hub.open_split(source, expected.split).with_format("arrow")
        self.step, self.is_small = ROWS_OF_UNKNOWN_SIZE, False
        if hasattr(self.dataset, "num_rows"):
            stored = self.dataset.data
            self.step = rows_per_chunk(stored.num_columns, stored.nbytes / max(1, len(stored)))
            self.is_small = _is_small(len(stored) * stored.num_columns, stored.nbytes)

    def chunks(self, ranks: Ranks) -> Iterator[Chunk]:
        if hasattr(self.dataset, "num_rows"):
            share = share_of(-(-len(self.dataset) // self.step), ranks)
            for number in share:
                table = self.dataset[number * self.step : (number + 1) * self.step]
                yield self._chunk(number, table, progress_at(number, share))
        else:
            for number, table in enumerate(self.dataset.iter(self.step)):
                if number % ranks.size == ranks.rank:
                    yield self._chunk(number, table, None)

    def _chunk(self, number: int, table: pa.Table, progress: float | None) -> Chunk:
        frame = arrow.from_arrow(table, hub.classes_of(self.dataset))
        return Chunk(number, _numbered_after(frame, number * self.step), self.source, progress)
