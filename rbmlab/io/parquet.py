"""A Parquet file, or a folder of parts, in which a subfolder `year=2024` gives a column."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.core.ranks import Ranks
from rbmlab.errors import RbmlabError, require
from rbmlab.io.arrow import cast_to_schema, from_arrow
from rbmlab.io.examples import Array, Expected
from rbmlab.io.folders import files_in, require_one_split
from rbmlab.io.frames import UNNAMED_INDEX, numbered_rows, with_named_index
from rbmlab.io.reader import Batch, Reader, done_with, is_small, rows_per_batch, share_of
from rbmlab.memory import require_room

SUFFIXES = (".parquet", ".pq")
_HIDDEN = re.compile(r"(^|[/\\])_[^=/\\]*([/\\]|$)")
_VARIES = re.compile("^(?!dictionary).*(string|binary)")
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@contextmanager
def _errors(subject: str = "It") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise RbmlabError(f"{subject} is not readable as Parquet: {error}") from error


def parts_in(path: Path, expected: Expected) -> list[Path]:
    """By their suffix or, since Hive and Athena give them none, by their first bytes."""
    files = files_in(path, expected) if path.is_dir() else [path]
    named = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not expected.reads_whole or not (named or any(map(_begins_as_parquet, files[:9]))):
        return named
    if path.is_dir():
        from pyarrow.dataset import dataset

        for pattern, kind in _VERSIONED.items():
            require(
                not any(path.glob(pattern)),
                f"It is a table of {kind}, whose folder also keeps deleted and earlier rows. "
                "Export the table as plain Parquet.",
            )
        with _errors():
            found = dataset(path, pa.schema([]), "parquet", ignore_prefixes=["."]).files
        # Spark's rule, by which `_year=2024` is a partition.
        files = sorted(Path(f) for f in found if not _HIDDEN.search(os.path.relpath(f, path)))
    return [file for file in files if file.suffix.lower() in SUFFIXES or _begins_as_parquet(file)]


def _begins_as_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"


class Parquet(Reader):
    """A row group can be read from its start alone, so a rank may pass over some of one."""

    def __init__(self, path: Path, files: list[Path], expected: Expected) -> None:
        from pyarrow.dataset import dataset
        from pyarrow.parquet import ParquetFile, read_schema

        self.expected, self.has_several_files = expected, len(files) > 1
        self.cuts: list[tuple[Any, int, int, int]] = []
        """For each batch: its row groups, the rows before them, their step, and its start."""
        names = [file.relative_to(path if path.is_dir() else path.parent) for file in files]
        require_one_split(map(str, names), is_partitioned="=" in str(names[0].parent))
        cells = size = self.count = 0
        with _errors():
            # Polars keeps a partition's column in the files too.
            keys = {folder.partition("=")[0] for folder in names[0].parts[:-1] if "=" in folder}
            hive = None if keys and keys <= {*read_schema(files[0]).names} else "hive"
            parts = dataset([*map(str, files)], partitioning=hive, partition_base_dir=str(path))
            schemas = [fragment.physical_schema for fragment in parts.get_fragments()]
            self.schema = pa.unify_schemas([parts.schema, *schemas], promote_options="permissive")
            for name, schema in zip(names, schemas, strict=True):
                for column in set(schema.names) ^ set(schemas[0].names):
                    is_index = column.startswith(UNNAMED_INDEX)  # which pandas stores only at times
                    require(is_index, f"{names[0]} and {name} differ in {column!r}.")
                    kept = [field for field in self.schema if field.name != column]
                    self.schema = pa.schema(kept, self.schema.metadata)
            for part in parts.get_fragments():
                groups = [*map(part.metadata.row_group, range(part.num_row_groups))]
                part_size, rows = sum(g.total_byte_size for g in groups), part.metadata.num_rows
                width = _values_per_row(groups[0]) if groups else 1
                step = rows_per_batch(width, part_size / max(1, rows))
                self._cut(part, [group.num_rows for group in groups], step)
                cells, size, self.count = cells + rows * width, size + part_size, self.count + rows
            if self.cuts and (texts := [f.name for f in schemas[0] if _VARIES.search(str(f.type))]):
                # The file stores a value that repeats once, however long it is.
                groups, _, step, _ = self.cuts[0]
                few = next(
                    ParquetFile(groups.path, buffer_size=2**16).iter_batches(16, None, texts)
                )
                needed = 4 * few.nbytes / len(few) * min(step, groups.count_rows())
                require_room(needed, "One batch of its rows needs", "Leave out its long texts.")
        self.is_small = is_small(cells, size)

    def _cut(self, part: Any, sizes: list[int], step: int) -> None:
        """Small groups share a batch, and a large one has several."""
        first = before = rows = 0
        for group, size in enumerate(sizes):
            rows += size
            if group + 1 == len(sizes) or rows + sizes[group + 1] > step:
                groups = part.subset(row_group_ids=range(first, group + 1))
                self.cuts += [(groups, before, step, start) for start in range(0, rows, step)]
                first, before, rows = group + 1, before + rows, 0

    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        share = share_of(len(self.cuts), ranks)
        for (groups, before, step), numbers in groupby(share, lambda at: self.cuts[at][:3]):
            tables = self._tables(groups, step)
            for number in numbers:
                start = self.cuts[number][3]
                with _errors(f"From row {before + start + 1:,}, {groups.path}"):
                    table = next(table for at, table in tables if at == start)
                lines = before + start + 1 + np.arange(len(table))
                yield Batch(number, table, lines, Path(groups.path), done_with(number, share))

    def _tables(self, groups: Any, step: int) -> Iterator[tuple[int, pa.Table]]:
        """Not by the data set's scanner, which reads ahead without bound."""
        from pyarrow.dataset import get_partition_keys
        from pyarrow.parquet import ParquetFile

        fills, numbers = get_partition_keys(groups.partition_expression), groups.row_groups
        with ParquetFile(groups.path, buffer_size=2**16, pre_buffer=False) as file:
            start, pending = 0, file.schema_arrow.empty_table()
            for batch in file.iter_batches(step, [g.id for g in numbers], use_threads=False):
                pending = pa.concat_tables([pending, pa.Table.from_batches([batch])])
                if len(pending) >= step:  # Arrow may give fewer rows than it is asked for
                    yield start, cast_to_schema(pending[:step], self.schema, fills)
                    start, pending = start + step, pending[step:]
            yield start, cast_to_schema(pending, self.schema, fills)

    def frame(self, table: pa.Table, lines: Array) -> pd.DataFrame:
        with _errors():
            frame, stored = from_arrow(table, self._classes), self.schema.pandas_metadata or {}
        for column in stored.get("columns", ()) if self.expected.reads_whole else ():
            # Parquet keeps only a categorical of text as one.
            if column["pandas_type"] == "categorical" and column["name"] in frame:
                frame[column["name"]] = frame[column["name"]].astype("category")
        for index in stored.get("index_columns", ()):
            if isinstance(index, dict) and not self.has_several_files:  # a RangeIndex
                whole = pd.RangeIndex(index["start"], index["stop"], index["step"])
                is_default = (whole.start, whole.step, index["name"]) == (0, 1, None)
                if len(whole) == self.count and not is_default:
                    frame.index = whole[lines[0] - 1 : lines[-1]].rename(index["name"])
        frame = with_named_index(frame) if self.expected.keeps_index else frame
        return numbered_rows(frame, int(lines[0]))

    @property
    def _classes(self) -> dict[str, Sequence[object]]:
        """Those that Hugging Face has noted in the file, by name or as their numbers."""
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        return {
            name: kind["names"] if self.expected.named_classes else range(len(kind["names"]))
            for name, kind in metadata.get("info", {}).get("features", {}).items()
            if isinstance(kind, dict) and kind.get("_type") == "ClassLabel" and "names" in kind
        }


def _values_per_row(group: Any) -> int:
    values = sum(group.column(at).num_values for at in range(group.num_columns))
    return int(values // max(1, group.num_rows))
