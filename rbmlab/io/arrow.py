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
from rbmlab.memory import STREAM_ADVICE, require_memory

BYTES_PER_CELL = 40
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


def cast_to_schema(table: pa.Table, schema: pa.Schema, fills: Mapping[str, object]) -> pa.Table:
    """The table with the schema's columns and types. Any that it lacks has its fill, or nulls."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    present = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        present[name] if name in present else pa.repeat(fills.get(name), len(table))
        for name in schema.names
    ]
    return pa.table(columns, schema.names).cast(schema)


@contextmanager
def parquet_errors(subject: str = "It") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise RbmlabError(f"{subject} is not readable as Parquet: {error}") from error


def open_parquet(path: Path, files: list[Path]) -> Any:
    """The `files` at a path as an Arrow dataset. A subfolder `year=2024` gives a column."""
    import pyarrow.dataset

    is_folder = path.is_dir()
    names = [file.relative_to(path if is_folder else path.parent) for file in files]
    splits = {frozenset(re.findall("[a-z]+", str(name).lower())) & _SPLITS for name in names}
    require(
        len(splits) == 1 or not any("train" in words for words in splits),
        "It holds both training and test parts. Name one split's file or folder.",
    )
    partitioning = {"partitioning": "hive", "partition_base_dir": str(path)} if is_folder else {}
    dataset = pyarrow.dataset.dataset([*map(str, files)], **partitioning)
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    for name, schema in zip(names, schemas, strict=True):
        if unshared := set(schema.names) ^ set(schemas[0].names):
            raise RbmlabError(f"{names[0]} and {name} differ in {some(unshared)}.")
    schema = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
    return dataset.replace_schema(schema)


def read_parquet(path: Path, files: list[Path], named_classes: bool) -> pd.DataFrame:
    with parquet_errors():
        dataset = open_parquet(path, files)
        size = sum(g.total_byte_size for file in dataset.get_fragments() for g in file.row_groups)
        require_table_fits(dataset.count_rows(), len(dataset.schema), size)
        return from_arrow(dataset.to_table(), classes_in(dataset.schema, named_classes))


def require_table_fits(rows: int, columns: int, size: int) -> None:
    """Refuse a table of `size` bytes whose copies, on its way to the model, would not fit."""
    require_memory(
        rows, columns, max(BYTES_PER_CELL, 4 * size // max(1, rows * columns)), STREAM_ADVICE
    )


def classes_in(schema: pa.Schema, named: bool) -> dict[str, Sequence[object]]:
    """The classes that Hugging Face has noted in a file, by name or as their numbers."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        name: feature["names"] if named else range(len(feature["names"]))
        for name, feature in metadata.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
    }
