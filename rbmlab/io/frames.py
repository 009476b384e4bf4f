"""Tables whose cells have types: DataFrames, JSON Lines, xlsx and ARFF."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.arrow import from_arrow
from rbmlab.io.examples import Expected, FileOptions, facts_of, open_text, set_facts
from rbmlab.io.layout import find_table, refuse_totals
from rbmlab.io.names import default_names, find_columns, match_names
from rbmlab.warnings import ignoring

UNNAMED_INDEX = "__index_level_"


def with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """With Arrow's names for an index that has none, so that it is kept like any other."""
    if isinstance(frame.index, pd.RangeIndex) and frame.index.start == 0 and frame.index.step == 1:
        return frame
    names = [name or f"{UNNAMED_INDEX}{at}__" for at, name in enumerate(frame.index.names)]
    return frame.rename_axis(names)


def as_frame(matrix: Any) -> pd.DataFrame:
    """A dense or sparse matrix as a table, with its rows numbered from 1 and its columns from 0."""
    frame = pd.DataFrame(matrix.toarray() if hasattr(matrix, "nnz") else matrix)
    frame.index, frame.columns = frame.index + 1, default_names(frame.shape[1])
    return frame


def first_cells(frame: pd.DataFrame) -> dict[str, Any]:
    """The first cell that is not empty, of each column that may hold more than text or numbers."""
    plain = pd.StringDtype | pd.CategoricalDtype
    mixed = frame.loc[:, [t.kind == "O" and not isinstance(t, plain) for t in frame.dtypes]]
    cells = mixed.to_numpy(object)
    firsts = cells[pd.notna(cells).argmax(0), np.arange(cells.shape[1])] if len(cells) else []
    return dict(zip(mixed.columns, firsts, strict=False))


def normalise_frame(frame: pd.DataFrame, ignore: Sequence[Any] = ()) -> pd.DataFrame:
    """Rows numbered from 1, names as text, and a column of equal lists as one for each place."""
    return expand_lists(numbered_rows(frame), ignore)


def numbered_rows(frame: pd.DataFrame) -> pd.DataFrame:
    names = [
        "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)
        for name in frame.columns
    ]
    frame = frame.set_axis(names, axis=1)
    frame.attrs = {}
    levels = [level for level in frame.index.names if level is not None and str(level) not in names]
    if levels:
        frame = frame.reset_index(levels).rename(columns=str)
        set_facts(frame, index_columns=[*map(str, levels)])
    require(frame.shape[1], "The table has no columns.")
    twice = [name for name, times in Counter(frame.columns.tolist()).items() if times > 1]
    require(not twice, f"The table has the column {some(twice)} more than once. Rename one.")
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame


def expand_lists(frame: pd.DataFrame, ignore: Sequence[Any] = ()) -> pd.DataFrame:
    """Replace each column `a` of lists of one length by columns `a_0`, `a_1` and so on."""
    ignored = match_names(frame.columns.tolist(), [*map(str, ignore)]).values()
    optional: list[str] = []
    facts, lists = facts_of(frame), {}
    for name, cell in first_cells(frame).items():
        if isinstance(cell, list | np.ndarray) and name not in ignored:
            at, expanded = frame.columns.get_loc(name), _as_columns(frame[name])
            optional += [*expanded.columns] if frame[name].hasnans else []
            frame = pd.concat([frame.iloc[:, :at], expanded, frame.iloc[:, at + 1 :]], axis=1)
            if name not in frame:
                lists[name] = _shape_of(cell)
    frame.attrs = {}
    set_facts(frame, index_columns=facts.index_columns, paths=facts.paths)
    set_facts(frame, lists=lists, optional=optional or None)
    return frame


def _shape_of(cell: Any) -> list[int]:
    return [len(cell), *_shape_of(cell[0])] if np.ndim(cell) and len(cell) else []


def collapse_lists(frame: pd.DataFrame) -> pd.DataFrame:
    """The inverse of `expand_lists`. A list whose cells are all empty is itself missing."""
    facts = facts_of(frame)
    for name, shape in facts.lists.items():
        names = [f"{name}_{at}" for at in range(math.prod(shape))]
        if names and {*names} <= {*frame.columns}:
            cells, at = frame[names].astype(object), frame.columns.get_loc(names[0])
            rows = cells.where(cells.notna(), None).to_numpy().reshape(-1, *shape).tolist()
            frame = frame.drop(columns=names)
            frame.insert(at, name, pd.Series(rows, frame.index).where(cells.notna().any(axis=1)))
    set_facts(frame, **facts._asdict())
    return frame


def as_pandas(inputs: Any) -> Any:
    """A table of polars, Arrow or the like as a DataFrame. Anything else is left as it is."""
    is_table = hasattr(inputs, "__arrow_c_stream__") and hasattr(inputs, "columns")
    if not is_table or isinstance(inputs, pd.DataFrame):
        return inputs
    return from_arrow(pa.table(inputs), {})


def require_list_lengths(frame: pd.DataFrame, names: Sequence[Any]) -> None:
    """Refuse lists of unequal length, where `names` has a column for each of their places."""
    for name, cell in first_cells(frame).items():
        if isinstance(cell, list | np.ndarray) and f"{name}_0" in names and name not in names:
            wanted = next(at for at in count() if f"{name}_{at}" not in names)
            for row, values in _flattened(frame[name]).items():
                require(
                    len(values) == wanted,
                    f"The list at {frame.index.name} {row}, column {name!r}, has "
                    f"{counted(len(values), 'value')}, where the model takes {wanted:,}.",
                )


def _flattened(cells: pd.Series) -> dict[Any, Any]:
    """Each row's nested list as a flat array, by the row's index."""

    def leaves(cell: Any) -> list[Any]:
        if isinstance(cell, np.ndarray) and cell.dtype != object:
            return [cell.ravel()]
        if isinstance(cell, list | np.ndarray):
            return [leaf for element in cell for leaf in leaves(element)]
        return [np.array([cell], object)]

    return {row: np.concatenate(leaves(c) or [[]]) for row, c in cells.items() if np.iterable(c)}


def _as_columns(cells: pd.Series) -> pd.DataFrame:
    """Lists or arrays as columns, or as they are if their lengths differ."""
    rows = _flattened(cells)
    if len({len(row) for row in rows.values()}) > 1:
        return cells.to_frame()
    columns = pd.DataFrame(np.stack([*rows.values()]), list(rows)).infer_objects()
    return columns.reindex(cells.index).add_prefix(f"{cells.name}_")


def read_json_lines(path: Path, encoding: str | None, ignore: Sequence[Any]) -> pd.DataFrame:
    with open_text(path, encoding) as file:
        return expand_json(json_rows(enumerate(file, 1)), ignore)


def json_rows(lines: Iterable[tuple[int, str]]) -> pd.DataFrame:
    """A row for each of the numbered lines that is not blank."""
    rows = {}
    for number, line in lines:
        if line.strip():
            try:
                rows[number] = json.loads(line)
            except json.JSONDecodeError as error:
                message = f"Line {number} is not JSON ({error.msg}). Give one object a line."
                raise RbmlabError(message) from error
            require(isinstance(rows[number], dict), f"Line {number} is not one JSON object.")
    frame = pd.json_normalize([*rows.values()])
    floats = frame.select_dtypes("float")
    if rounded := floats.columns[floats.isna().any()].tolist():
        # Integers among missing cells became floats. Beside a text, each cell keeps its type.
        exact = pd.json_normalize([*rows.values(), dict.fromkeys(rounded, "")])[rounded][:-1]
        for name, cells in exact.where(exact.notna(), None).items():
            if pd.api.types.infer_dtype(cells) == "integer":
                frame[name] = pd.array(cells.tolist())
    frame = numbered_rows(frame).set_axis(pd.Index(list(rows), name="line"))
    if dotted := [name for name in frame.columns if "." in name]:
        flat = {key for row in rows.values() for key in row}
        set_facts(frame, paths=[name for name in dotted if name not in flat])
    return frame


def expand_json(frame: pd.DataFrame, ignore: Sequence[Any]) -> pd.DataFrame:
    frame = expand_lists(frame, ignore)
    set_facts(frame, optional=frame.columns[frame.isna().any()].tolist())
    return frame


def read_workbook(path: Path, options: FileOptions, expected: Expected) -> pd.DataFrame:
    """The sheet that is named, or else the only one that holds a table."""
    try:
        with ignoring([".*(extension is not supported|no default style)"]):
            sheets = pd.read_excel(
                path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:  # openpyxl lets the errors of zipfile and of XML through
        raise RbmlabError(f"It is not a readable workbook: {error}") from error
    grids = {}
    for name, grid in sheets.items():
        grid = grid.set_axis(pd.RangeIndex(1, len(grid) + 1, name="line"))[options.skip_rows :]
        grids[name] = grid.mask(grid == "").loc[:, (grid != "").any().cummax()]
    if options.sheet is None:
        tables = [name for name, grid in grids.items() if min(grid.shape) > 1]
        tables = tables or [name for name, grid in grids.items() if grid.size]
        require(tables, "The file has no rows.")
        require(len(tables) == 1, f"Name one of its sheets with --data.sheet: {some(tables)}.")
    else:
        tables = find_columns(grids, options.sheet, "--data.sheet", "sheet")
    grid = grids[tables[0]]
    require(grid.size, "The sheet has no rows.")
    table = find_table(grid, np.full(len(grid), grid.shape[1]), options, expected, path.name)
    refuse_totals(table, expected)
    return table


def read_arff(path: Path, encoding: str | None) -> pd.DataFrame:
    import arff

    with open_text(path, encoding) as file:
        text = file.read()
    # The library has no dates, and would cut the fractions off a column declared as integer.
    attribute = r"""(?im)^(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)"""
    text = re.sub(attribute + r"date\b.*", r"\1string", text)
    try:
        parsed = arff.loads(re.sub(attribute + r"(?:integer|real|numeric)\b.*", r"\1real", text))
    except (arff.ArffException, ValueError) as error:
        raise RbmlabError(f"It is not valid ARFF: {error}") from error
    kinds = dict(parsed["attributes"])
    nominal = {name: "category" for name, kind in kinds.items() if isinstance(kind, list)}
    return pd.DataFrame(parsed["data"], columns=list(kinds)).astype(nominal)


def is_polars(rows: Any) -> bool:
    return type(rows).__module__.startswith("polars.")


def as_polars(frame: pd.DataFrame) -> Any:
    return import_module("polars").from_pandas(frame)


def frame_like(rows: Any, given: Any) -> Any:
    """A pandas frame of results in the library of the `given` rows, or with their index."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    if is_polars(given):
        return as_polars(rows)
    return rows.set_axis(given.index) if isinstance(given, pd.DataFrame | pd.Series) else rows
