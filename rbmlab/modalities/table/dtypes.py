"""The types of a source's columns, as plain values, and samples in those types."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd

from rbmlab.io.cells import cell_text
from rbmlab.io.examples import facts_of

StoredType = str | dict[str, Any]
"""The name of a dtype; or a categorical's `levels`, what type they are `of`, and if `ordered`."""
UNCASTABLE = ValueError, TypeError, OverflowError, NotImplementedError
DECIMALS = "object of decimal"
OBJECTS_OF_TIME = [f"object of {kind}" for kind in ("date", "time", "datetime", "timedelta")]


def types_in(frame: pd.DataFrame) -> dict[str, Any]:
    """Of a text file, only which columns write whole numbers with a point, as in 510.0."""
    if facts_of(frame).separator:
        cells = frame[:1000].astype("string")
        return {name: "float64" for name in cells if cells[name].str.fullmatch(r"-?\d+\.0").any()}
    types = {str(name): dtype for name, dtype in frame.dtypes.items()}
    objects = [name for name, dtype in types.items() if dtype == "object"]
    return types | {name: f"object of {pd.api.types.infer_dtype(frame[name])}" for name in objects}


def stored_type(dtype: Any, known: Sequence[str] | None) -> StoredType:
    """Of declared categories, it keeps only those that the model knows."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return str(dtype)
    if known is None:
        return "category"
    levels = [level for level in map(cell_text, dtype.categories.tolist()) if level in known]
    levels = [*dict.fromkeys([*levels, *known])]
    return {"levels": levels, "ordered": bool(dtype.ordered), "of": str(dtype.categories.dtype)}


def in_type(text: pd.Series, typed: pd.Series, dtype: StoredType, decimals: int) -> pd.Series:
    """A column in the source's type, from its cells as they are written and in their usual type."""
    if dtype == str(text.dtype) != "object":
        return text
    if isinstance(dtype, dict):
        places = pd.Index(dtype["levels"]).get_indexer(text)
        levels = pd.Series(dtype["levels"], dtype=object)
        with suppress(*UNCASTABLE):
            levels = levels.isin(["True"]) if dtype["of"] == "bool" else levels.astype(dtype["of"])
        if not levels.is_unique:
            levels = pd.Series(dtype["levels"])
        return pd.Series(pd.Categorical.from_codes(places, levels, dtype["ordered"]), text.index)
    if dtype == DECIMALS:
        return text.map(lambda cell: Decimal(f"{float(cell):.{decimals}f}"), "ignore")
    if dtype.startswith("object"):
        cells = _as_strings(text) if dtype == "object of string" else typed
        return cells.astype(object).where(cells.notna(), None)
    with suppress(*UNCASTABLE):  # as for a made-up key that is too long
        return (_as_strings(text) if dtype.startswith("str") else typed).astype(dtype)
    return typed


def _as_strings(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(str, "ignore")
