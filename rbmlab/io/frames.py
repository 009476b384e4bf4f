"""DataFrames, whose cells have types and may be lists."""

import math
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab import limits
from rbmlab.errors import counted, require, some
from rbmlab.io.arrow import from_arrow
from rbmlab.io.examples import Array, facts_of, set_facts
from rbmlab.io.names import default_names, match_names
from rbmlab.memory import BYTES_PER_CELL, require_memory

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


def as_array(rows: Any) -> Array:
    """In lists that hold text too, numbers stay numbers."""
    has_dicts = isinstance(rows, list) and any(isinstance(row, dict) for row in rows)
    require(not has_dicts, "A list of dicts is not taken. Give pandas.DataFrame(rows).")
    array = np.asarray(rows)
    is_mixed = array.dtype.kind == "U" and not isinstance(rows, np.ndarray)
    return np.array(rows, object) if is_mixed else array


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


def numbered_rows(frame: pd.DataFrame, first: int = 1) -> pd.DataFrame:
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
    limits.require_within(limits.COLUMNS, frame.shape[1], "columns")
    twice = [name for name, times in Counter(frame.columns.tolist()).items() if times > 1]
    require(not twice, f"The table has the column {some(twice)} more than once. Rename one.")
    frame.index = pd.RangeIndex(first, first + len(frame), name="row")
    return frame


def expand_lists(frame: pd.DataFrame, ignore: Sequence[Any] = ()) -> pd.DataFrame:
    """Replace each column `a` of lists of one length by columns `a_0`, `a_1` and so on."""
    ignored = match_names(frame.columns.tolist(), [*map(str, ignore)]).values()
    optional: list[str] = []
    facts, lists = facts_of(frame), {}
    for name, cell in first_cells(frame).items():
        if _is_list(cell) and name not in ignored:
            at, expanded = frame.columns.get_loc(name), _as_columns(frame[name])
            optional += [*expanded.columns] if frame[name].hasnans else []
            frame = pd.concat([frame.iloc[:, :at], expanded, frame.iloc[:, at + 1 :]], axis=1)
            if name not in frame:
                lists[name] = _shape_of(cell)
    frame.attrs = {}
    set_facts(frame, index_columns=facts.index_columns, paths=facts.paths)
    set_facts(frame, lists=lists, optional=optional or None)
    return frame


def _is_list(cell: Any) -> bool:
    """Arrow gives a map as a list of pairs, which is no more a list than a dict is."""
    return isinstance(cell, list | np.ndarray) and not (len(cell) and isinstance(cell[0], tuple))


def _shape_of(cell: Any) -> list[int]:
    return [len(cell), *_shape_of(cell[0])] if _is_list(cell) and len(cell) else []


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
    require(
        type(inputs).__name__ != "LazyFrame", "A LazyFrame has no rows yet. Call its collect()."
    )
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
        if _is_list(cell):
            return [leaf for element in cell for leaf in leaves(element)]
        return [np.fromiter([cell], object)]

    return {row: np.concatenate(leaves(c) or [[]]) for row, c in cells.items() if np.iterable(c)}


def _as_columns(cells: pd.Series) -> pd.DataFrame:
    """Lists or arrays as columns, or as they are if their lengths differ."""
    rows = _flattened(cells)
    if len({len(row) for row in rows.values()}) > 1:
        return cells.to_frame()
    width = len(next(iter(rows.values())))
    limits.require_within(limits.COLUMNS, width, f"values in a list of {cells.name!r}")
    require_memory(len(cells), width, BYTES_PER_CELL)
    columns = pd.DataFrame(np.stack([*rows.values()]), list(rows)).infer_objects()
    return columns.reindex(cells.index).add_prefix(f"{cells.name}_")


def is_polars(rows: Any) -> bool:
    return type(rows).__module__.startswith("polars.")


def as_polars(frame: pd.DataFrame) -> Any:
    """Categories that have an order become an Enum."""
    polars = import_module("polars")
    enums = {
        name: polars.Enum([*map(str, dtype.categories)])
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    }
    return polars.from_pandas(frame).cast(enums)


def frame_like(rows: Any, given: Any) -> Any:
    """A pandas frame of results in the library of the `given` rows, or with their index."""
    if not isinstance(rows, pd.DataFrame):
        return rows
    if is_polars(given):
        decimals = {n: t for n, t in given.schema.items() if t.is_decimal() and n in rows}
        return as_polars(rows).cast(decimals)
    return rows.set_axis(given.index) if isinstance(given, pd.DataFrame | pd.Series) else rows
