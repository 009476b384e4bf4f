"""JSON Lines and JSON. Arrow's reader would refuse a field with both numbers and words."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rbmlab import limits
from rbmlab.errors import RbmlabError, require
from rbmlab.io.examples import Array, Examples, Expected, set_facts
from rbmlab.io.frames import expand_lists, numbered_rows
from rbmlab.io.names import default_names
from rbmlab.io.text import Lines, pieces_of
from rbmlab.memory import BYTES_PER_CELL, require_memory
from rbmlab.progress import track


class JsonLines(Lines):
    has_fixed_columns = keeps_blank_lines = False

    def frame(self, table: pa.Table, lines: Array) -> pd.DataFrame:
        texts = track(table["text"].to_pylist(), "Reading")
        rows = [_loaded(text, f"Line {line}") for text, line in zip(texts, lines, strict=True)]
        for row, line in zip(rows, lines, strict=True):
            require(isinstance(row, dict), f"Line {line} is not one JSON object.")
        return _flat(rows).set_axis(pd.Index(lines, name="line"))

    def examples(self, frame: pd.DataFrame) -> Examples:
        return _examples(frame, self.expected)


def read_json(path: Path, encoding: str | None, expected: Expected) -> Examples:
    """One value: a list of rows, or laid out in another of the ways of pandas' `to_json`."""
    match rows := _loaded("".join(pieces_of(path, encoding, b",")), "It"):
        case {"columns": list(names), "data": list(lists)} if _are_alike([names, *lists]):
            rows = [dict(zip(map(str, names), row, strict=True)) for row in lists]
        case {"schema": {"primaryKey": ["index"]}, "data": [*objects]} if _are_objects(objects):
            rows = [{key: row[key] for key in row if key != "index"} for row in objects]
        case dict() if _are_alike([*rows.values()]) and (rows_in := _table_in(rows, expected)):
            rows = rows_in
        case dict() if not rows.keys() & {*expected.names}:  # the rows may be one of its fields
            tables = [value for value in rows.values() if _are_objects(value)]
            rows = tables[0] if len(tables) == 1 else rows
    rows = rows if isinstance(rows, list) else [rows]
    if is_unnamed := _are_alike(rows) and isinstance(rows[0], list):
        rows = [dict(zip(default_names(len(row)), row, strict=True)) for row in rows]
    require(_are_objects(rows), "It holds no table. Give a list of objects.")
    examples = _examples(_flat(rows), expected)
    set_facts(examples.inputs, header=not is_unnamed)
    return examples


def _table_in(parts: dict[str, Any], expected: Expected) -> list[Any]:
    """The rows of an object of columns, or of an object of rows; none if it is one row itself."""
    table = pd.DataFrame(parts, dtype=object)
    for side in (table, table.T):
        numbered = ["".join(map(str, keys)).isdecimal() for keys in side.axes]
        is_plain = len(side) >= side.shape[1] or side.infer_objects().dtypes.nunique() > 1
        if numbered == [True, False] and is_plain and (len(parts) > 1 or table.index.dtype != int):
            return [*side.to_dict("records")]
    require(
        expected.widths or len(parts) == 1,
        "Its keys could name rows or columns. Save it as a list of rows, with orient='records'.",
    )
    return []


def _are_objects(values: Any) -> bool:
    return type(values) is list and {*map(type, values)} == {dict}


def _are_alike(values: list[Any]) -> bool:
    """Whether all are lists of one length, or objects with the same keys."""
    shapes = {len(v) if type(v) is list else type(v) is dict and frozenset(v) for v in values}
    return len(shapes) == 1 and all(shapes)


def _loaded(text: str, subject: str) -> Any:
    too_deep = f"{subject} nests over {limits.NESTING} levels deep, which is the limit."
    try:
        value = json.loads(text)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(value, ensure_ascii=False).encode()  # refuses half of a surrogate pair
    except RecursionError as error:
        raise RbmlabError(too_deep) from error
    except ValueError as error:
        cause = getattr(error, "msg", error) if "\n" not in text else error
        raise RbmlabError(f"{subject} is not JSON ({cause}). Give one object a line.") from error
    if text.count("[") + text.count("{") > limits.NESTING:
        level = [value]
        for _ in range(limits.NESTING):
            inner = (v.values() if type(v) is dict else v for v in level)
            level = [v for values in inner for v in values if type(v) in (list, dict)]
        require(not level, too_deep)
    return value


def _flat(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """A column for each field, also within objects."""

    def fields(row: dict[str, Any], path: str = "") -> Any:
        for key, cell in row.items():
            yield from fields(cell, f"{path}{key}.") if type(cell) is dict else [(path + key, cell)]

    # Nested fields come last.
    flat = [
        {k: v for k, v in row.items() if type(v) is not dict} | dict(fields(row))
        if dict in map(type, row.values())
        else row
        for row in rows
    ]
    names = {name for row in flat for name in row}
    limits.require_within(limits.COLUMNS, len(names), "fields")
    require_memory(len(rows), len(names), BYTES_PER_CELL, "Give all rows the same fields.")
    frame = pd.DataFrame(flat)
    for name, cells in frame.select_dtypes("float").items():
        if cells.hasnans:  # integers among missing cells became floats, and lost digits
            exact = [row.get(name) for row in flat]
            if pd.api.types.infer_dtype(exact) == "integer":
                frame[name] = pd.array(exact)
    frame = numbered_rows(frame)
    paths = names.difference(key for row in rows for key in row)
    set_facts(frame, paths=[name for name in frame.columns if name in paths])
    return frame


def _examples(frame: pd.DataFrame, expected: Expected) -> Examples:
    frame = expand_lists(frame, expected.ignore)
    set_facts(frame, optional=frame.columns[frame.isna().any()].tolist())
    return Examples(frame)
