"""Parquet, and the Arrow tables that it and Hugging Face data sets hold."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rbmlab.errors import RbmlabError, require, some
from rbmlab.memory import STREAM, require_memory

BYTES_A_CELL = 40
"""At the peak of preprocessing, which holds several copies of a number as float64."""

_SPLITS = {"train", "test", "validation", "valid", "val", "dev"}


def from_arrow(table: pa.Table, classes: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The rows, with the names of `classes` for their numbers. The class -1 has none."""
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in classes and name in frame:
            frame[name] = frame[name].map(dict(enumerate(classes[name])))
        elif column.null_count and pa.types.is_integer(column.type) and name in frame:
            frame[name] = pd.array(column.to_pylist())  # as floats, long ids would lose digits
    return frame


def conformed(table: pa.Table, schema: pa.Schema, fills: Mapping[str, object]) -> pa.Table:
    """The table with the schema's columns and types. Any that it lacks has its fill, or nulls."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    own = dict(zip(table.column_names, table.columns, strict=True))
    columns = [own[n] if n in own else pa.repeat(fills.get(n), len(table)) for n in schema.names]
    return pa.table(columns, schema.names).cast(schema)


@contextmanager
def as_parquet(subject: str = "It") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise RbmlabError(f"{subject} is not readable as Parquet: {error}") from error


def open_parquet(files: list[Path], folder: Path | None) -> Any:
    """One file, or the parts in a folder, where a subfolder `year=2024` gives a column."""
    import pyarrow.dataset

    paths = [own.relative_to(folder or own.parent).as_posix().lower() for own in files]
    splits = {frozenset(_SPLITS.intersection(re.findall("[a-z]+", path))) for path in paths}
    require(
        len(splits) == 1 or not any("train" in own for own in splits),
        "It holds both training and test parts. Name one split's file or folder.",
    )
    place = {"partitioning": "hive", "partition_base_dir": str(folder)} if folder else {}
    parts = pyarrow.dataset.dataset([*map(str, files)], **place)
    schemas = [part.physical_schema for part in parts.get_fragments()]
    for file, schema in zip(files, schemas, strict=True):
        if other := set(schema.names) ^ set(schemas[0].names):
            first, second = (own.relative_to(folder or own.parent) for own in (files[0], file))
            raise RbmlabError(f"{first} and {second} differ in {some(other)}.")
    schema = pa.unify_schemas([parts.schema, *schemas], promote_options="permissive")
    return parts.replace_schema(schema)


def read_parquet(files: list[Path], named_classes: bool, folder: Path | None) -> pd.DataFrame:
    with as_parquet():
        parts = open_parquet(files, folder)
        groups = [group for part in parts.get_fragments() for group in part.row_groups]
        require_table(parts.count_rows(), len(parts.schema), sum(g.total_byte_size for g in groups))
        return from_arrow(parts.to_table(), classes_in(parts.schema, named_classes))


def require_table(rows: int, columns: int, size: int) -> None:
    """Refuse a table of `size` bytes whose copies, on its way to the model, would not fit."""
    require_memory(rows, columns, max(BYTES_A_CELL, 4 * size // max(1, rows * columns)), STREAM)


def classes_in(schema: pa.Schema, named: bool) -> dict[str, Sequence[object]]:
    """The classes that Hugging Face has noted in a file, by name or as their numbers."""
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        name: own["names"] if named else range(len(own["names"]))
        for name, own in about.get("info", {}).get("features", {}).items()
        if isinstance(own, dict) and own.get("_type") == "ClassLabel" and "names" in own
    }
