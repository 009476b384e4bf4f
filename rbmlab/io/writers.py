"""Writing tables, in which users' text stays text."""

import io
import json
import math
import operator
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.errors import RbmlabError, require, some
from rbmlab.files import replacing, scratch_folder
from rbmlab.io import parquet
from rbmlab.io.arrow import cast_to_schema
from rbmlab.io.cells import cell_text
from rbmlab.io.delimited import ESCAPED_FORMULA
from rbmlab.io.examples import FrameFacts, facts_of
from rbmlab.io.formats import FASTA_SUFFIXES
from rbmlab.io.frames import UNNAMED_INDEX, collapse_lists
from rbmlab.warnings import warn_of

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(
    r" *(?:[+-](?:[\d.,]+(?:[eE][+-]?\d+)?|-?)"  # a number, or a sign alone
    r"|[+-](?:[^\W\d]|[ ,./+-])+"  # signs and letters, as in +/- or -ve
    r"|\+(?=(?:\D*\d){7})[\d ()./-]+"  # a phone number
    r"|[+-](?![A-Za-z]{1,3}\d+\b)\w[\w .%]*) *"  # words, but for a cell's address
)
"""Text that begins like a formula, but can neither call anything nor read a cell."""
_ESCAPED = re.compile(ESCAPED_FORMULA)
_TYPED = (*parquet.SUFFIXES, ".jsonl", ".ndjson")
_SUFFIXES = (*_TYPED, ".npy", ".csv", ".tsv", ".txt", "")
_ADVICE = "Use .csv, .tsv, .parquet, .jsonl or .npy."


def check_suffix(path: Path) -> None:
    """Refuse a name that promises a format which the file would not have."""
    suffix = path.suffix.lower()
    require(suffix not in FASTA_SUFFIXES, f"{path.suffix} is for samples of sequences. {_ADVICE}")
    require(suffix in _SUFFIXES, f"{path.suffix} files cannot be written. {_ADVICE}")


def has_types(path: Path) -> bool:
    """Whether the format tells booleans, numbers and dates from text."""
    return path.suffix.lower() in _TYPED


def write_fasta(sequences: list[str], path: Path) -> None:
    with replacing(path) as file:
        file.writelines(f">sample_{n}\n{text}\n".encode() for n, text in enumerate(sequences, 1))


def write_table(frame: pd.DataFrame, path: Path) -> None:
    write_parts([frame], path)


def write_parts(parts: Iterable[pd.DataFrame], path: Path, *, as_read: bool = False) -> int:
    """Write Parquet, JSON Lines, .npy or else delimited text, as the suffix says; count the rows.

    Rows `as_read` keep their source's separator, any lack of a header, its index, its lists and
    its nested objects, as far as the format has them.
    """
    suffix, rest, count = path.suffix.lower(), iter(parts), 0

    def tally(frame: pd.DataFrame) -> pd.DataFrame:
        nonlocal count
        count += len(frame)
        return frame

    first = next(rest)  # so that most mistakes show before anything is made
    frames = map(tally, chain([first], rest))
    facts = facts_of(first) if as_read else FrameFacts()
    with replacing(path) as file:
        frames = map(collapse_lists, frames) if as_read and has_types(path) else frames
        if suffix in parquet.SUFFIXES:
            _write_parquet(frames, file, [*facts.index_columns])
        elif has_types(path):
            file.writelines(chain.from_iterable(map(_json_lines, frames)))
        elif suffix == ".npy":
            _write_numpy(_with_same_columns(frames, first), file, path.name)
        else:
            separator = "\t" if suffix == ".tsv" else facts.separator or ","
            for at, frame in enumerate(_with_same_columns(frames, first)):
                header = facts.header and not at
                safe = _escape_formulas(frame, header)
                to_csv = partial(safe.to_csv, sep=separator, header=header, index=False)
                # A cell with a carriage return gets quotes only if lines end in one.
                text = to_csv(lineterminator="\r\n") if "\r" in (text := to_csv()) else text
                file.write(text.encode())
    return count


def _with_same_columns(
    frames: Iterable[pd.DataFrame], first: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    for frame in frames:
        late = frame.columns.difference(first.columns)
        require(late.empty, f"Only later rows have {some(late)}. Write .jsonl or .parquet.")
        yield frame if frame.columns.equals(first.columns) else frame[first.columns]


def _write_parquet(frames: Iterable[pd.DataFrame], file: BinaryIO, index: list[str]) -> None:
    """The parts wait on the disk, since a column's type is known only once all have been seen."""
    from pyarrow.parquet import ParquetWriter

    with tempfile.TemporaryFile(dir=scratch_folder()) as scratch:
        schemas, filled = [], []
        for table in (_as_arrow(frame, index) for frame in frames):
            schemas.append(table.schema)
            filled.append(pa.schema(compress(table.schema, (c.null_count < len(c) for c in table))))
            with pa.ipc.new_stream(scratch, table.schema) as stream:
                stream.write_table(table)
        scratch.seek(0)
        schema = _common_schema(schemas, filled)
        with ParquetWriter(file, schema) as writer:
            for fields in filled:
                table = pa.ipc.open_stream(scratch).read_all().select(fields.names)
                writer.write_table(cast_to_schema(table, schema, {}))


def _as_arrow(frame: pd.DataFrame, index: list[str]) -> pa.Table:
    if index:
        names = [None if name.startswith(UNNAMED_INDEX) else name for name in index]
        frame = frame.set_index(index).rename_axis(names)
    objects = frame.loc[:, frame.dtypes == "object"]
    frame = frame.assign(**dict.fromkeys(objects))
    frame.attrs = {}  # which Arrow would store
    table = pa.Table.from_pandas(frame, preserve_index=bool(index))
    for name, cells in objects.items():
        table = table.set_column(frame.columns.get_loc(name), name, _column(cells))
    return table


def _column(cells: pd.Series) -> pa.Array:
    """Pairs are a map. What has no one type, as a sheet's numbers among words, becomes text."""
    pairs = [pair for cell in cells if type(cell) is list for pair in cell if type(pair) is tuple]
    try:
        kind = pa.map_(*map(pa.infer_type, zip(*pairs, strict=True))) if pairs else None
        return pa.array(cells, kind, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(cells.map(str, na_action="ignore"), pa.large_string(), from_pandas=True)


def _common_schema(schemas: list[pa.Schema], filled: list[pa.Schema]) -> pa.Schema:
    """Each column's type, by the parts in which it is `filled` (not all null) if there are any."""
    if all(map(schemas[0].equals, schemas)):
        return schemas[0]
    types = {field.name: field.type for schema in schemas for field in schema}
    variants = defaultdict(list)
    for field in dict.fromkeys(chain.from_iterable(filled)):
        variants[field.name].append(pa.schema([field]))
    for name in variants:
        try:
            [types[name]] = pa.unify_schemas(variants[name], promote_options="permissive").types
        except pa.ArrowException:  # as in `_column`
            types[name] = pa.large_string()
    return pa.schema(types, schemas[0].metadata)


def _write_numpy(frames: Iterable[pd.DataFrame], file: BinaryIO, name: str) -> None:
    """The header has room for any number of rows, and is written again when that is known."""
    rows = 0
    for frame in frames:
        try:
            values = np.ascontiguousarray(frame.to_numpy(np.float64))
        except ValueError as error:
            raise RbmlabError(f"{name} can hold numbers only. Write .csv or .parquet.") from error
        if rows:
            file.seek(0)
        header = np.lib.format.header_data_from_array_1_0(values)
        shape = rows + len(values), values.shape[1]
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
        if rows:
            file.seek(0, io.SEEK_END)
        file.write(values.data)
        rows += len(values)


def _json_lines(frame: pd.DataFrame) -> Iterator[bytes]:
    """Not by `to_json`, which cuts floats at 15 decimals and drops time zones."""
    nested, names = {*facts_of(frame).paths}, [*map(str, frame.columns)]
    for cells in frame.to_numpy(object):
        row = _plain(dict(zip(names, cells, strict=True)))
        row = _nested(row, nested) if nested else row
        yield f"{json.dumps(row, ensure_ascii=False, separators=(',', ':'))}\n".encode()


def _plain(cell: Any) -> Any:
    """A cell in JSON's own types."""
    match cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell:
        case str() | int() as value:
            return value
        case float() | Decimal() as value:
            return float(value) if math.isfinite(value) else None
        case dict(fields):
            return {str(key): _plain(value) for key, value in fields.items()}
        case [*values]:
            return [*map(_plain, values)]
        case value if not pd.isna(value):
            return value.isoformat() if hasattr(value, "isoformat") else cell_text(value)
    return None


def _nested(row: dict[str, Any], paths: set[str]) -> dict[str, Any]:
    """With each key of those `paths`, such as `a.b`, as one within an object."""
    whole: dict[str, Any] = {}
    for key, cell in row.items():
        *outer, last = key.split(".") if key in paths else [key]
        inner = whole
        for name in outer:
            inner[name] = inner.get(name) or {}
            inner = inner[name]
        inner.setdefault(last, cell)
    return whole


def _escape_formulas(frame: pd.DataFrame, header: bool) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run. Reading takes it off."""
    changed = 0

    def escaped(cell: object) -> object:
        nonlocal changed
        if isinstance(cell, str) and (
            _ESCAPED.match(cell) or (_FORMULA.match(cell) and not _HARMLESS.fullmatch(cell))
        ):
            changed += 1
            return f"'{cell}"
        return cell

    safe = frame.set_axis([*map(escaped if header else str, frame.columns)], axis=1)
    texts = np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes])
    cells = frame.iloc[:, texts].to_numpy(object)
    new = np.frompyfunc(escaped, 1, 1)(cells)
    for at in np.flatnonzero(np.frompyfunc(operator.is_not, 2, 1)(new, cells).any(0)):
        safe.isetitem(texts[at], new[:, at])
    warn_of(
        changed,
        ("cell that begins", "cells that begin"),
        "An apostrophe was put before {count} like a spreadsheet formula. Write .parquet or .jsonl "
        "to keep the text as it is.",
    )
    return safe
