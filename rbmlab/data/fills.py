"""Putting fills into a user's column, in the type and the spelling of its other cells."""

from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.reading import NUMBER, TEXT, TIME, Form
from rbmlab.data.times import typed_times, zone_of
from rbmlab.io.cells import cell_text, indices_in
from rbmlab.io.examples import Array


def holds_text(cells: pd.Series) -> bool:
    return bool(pd.api.types.infer_dtype(cells) == "string")


def shows_no_type(cells: pd.Series, form: Form) -> bool:
    """Whether its fills should have the type that the column had in training."""
    if cells.dtype == object and form["kind"] == TEXT:
        return not holds_text(cells)
    return _is_blank(cells, form)


def _is_blank(cells: pd.Series, form: Form) -> bool:
    """Whether it has no cells, and only the type that pandas then gives it."""
    is_default = cells.dtype == object or (cells.dtype == float and form["kind"] != NUMBER)
    return bool(is_default and cells.isna().all())


def with_fills(cells: pd.Series, missing: Array, fills: Any, form: Form) -> pd.Series:
    """A copy of a column. For numbers as text, the `form` also gives their `places`."""
    dtype, is_number = cells.dtype, form["kind"] == NUMBER
    if _is_blank(cells, form):
        return pd.Series(fills).set_axis(cells.index)
    fills = np.asarray(fills, None if is_number else object)
    if dtype == np.float64 and is_number:
        numbers = cells.to_numpy(copy=True)
        numbers[missing] = fills
        return pd.Series(numbers, cells.index)
    if dtype.kind == "b":
        fills = fills >= 0.5 if is_number else np.isin(fills, ["True", "true", "1"])
    elif dtype.kind == "M":
        fills = pd.to_datetime(fills, format=form.get("pattern"), utc=True)
        fills = fills.tz_convert(zone_of(dtype))
    elif form["kind"] == TIME and (
        dtype.kind == "m" or isinstance(next(iter(cells.dropna()), None), date | time)
    ):
        fills = typed_times(pd.Series(fills), form).to_numpy(object)
    elif dtype.kind == "f":
        fills = pd.to_numeric(fills)
    elif dtype.kind in "iu":
        fills, dtype = _among_whole_numbers(cells, pd.to_numeric(fills))
    elif not is_number:
        fills = _as_spelled_in(cells, missing, fills)
    elif holds_text(cells):
        fills = _as_text(fills, form["places"], form["decimal"])
    elif isinstance(example := next(iter(cells[~missing]), None), Decimal):
        digits = max(0, -int(example.as_tuple().exponent))
        fills = [Decimal(f"{fill:.{digits}f}") for fill in fills]
    result = cells.astype(object)
    result[missing] = np.array(fills, object)
    # A fill may be a category that these rows lack.
    if isinstance(dtype, pd.CategoricalDtype) and (added := {*fills} - {*dtype.categories}):
        dtype = pd.CategoricalDtype([*dtype.categories, *sorted(added)], dtype.ordered)
    return result.astype(dtype)


def _among_whole_numbers(cells: pd.Series, fills: Array) -> tuple[Any, Any]:
    """With the column's type: floats if the fills need them, unless its cells would lose digits."""
    dtype, limits = cells.dtype, np.iinfo(getattr(cells.dtype, "numpy_dtype", cells.dtype))
    do_fit = ((fills == fills.round()) & (limits.min <= fills) & (fills <= limits.max)).all()
    if do_fit or (cells.abs() > 2**53).any():
        return [min(max(round(fill), limits.min), limits.max) for fill in fills.tolist()], dtype
    return fills, float if isinstance(dtype, np.dtype) else pd.Float64Dtype()


def _as_spelled_in(cells: pd.Series, missing: Array, fills: Array) -> list[Any]:
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    known = (cells.cat.categories if is_categorical else cells[~missing].unique()).tolist()
    matches = zip(indices_in(fills, [*map(cell_text, known)]), fills, strict=True)
    return [known[at] if at < len(known) else fill for at, fill in matches]


def _as_text(values: Array, digits: int, mark: str) -> list[str]:
    if values.dtype.kind == "i":
        return [*map(str, values)]
    if digits == 3:  # 1.234 could later be taken for 1,234
        digits = 4
    return [f"{value:.{digits}f}".replace(".", mark) for value in values]
