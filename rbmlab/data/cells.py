"""What a table's cells mean: numbers as people write them, categories, and missing values."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, RbmlabWarning, require, some

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "\\n"]
"""What stands for a missing value among numbers, in any letter case. Text is missing if empty."""

_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d*)?"
_SPACES = " \u00a0\u202f'"
_DECORATED = r"[(+-]?[$€£¥]? ?[+-]?\d+(?:[.,]\d{3})*(?:[.,]\d+)? ?[%$€£¥]?\)?"
_NUMBER_LIKE = re.compile(rf"[+\-−]?[.,]?\d[\d.,{_SPACES}]*(?:[eE][+-]?\d+)?")


def looks_like_number(cell: str) -> bool:
    """Whether a cell is a number under some convention."""
    return bool(_NUMBER_LIKE.fullmatch(cell.strip()))


def name_key(name: object) -> str:
    """Column names match whatever their letter case and spacing."""
    return " ".join(str(name).split()).casefold()


def find_column(columns: Iterable[Any], wanted: str | int, role: str) -> Any:
    """A column by its name or else by its position, from 0, or from -1 for the last."""
    columns = list(columns)
    found = [c for c in columns if c == wanted] or [
        c for c in columns if name_key(c) == name_key(wanted)
    ]
    if found:
        return found[0]
    require(
        re.fullmatch(r"-?\d+", str(wanted)) and -len(columns) <= int(wanted) < len(columns),
        f"There is no column {wanted!r} for {role}. The columns are {some(columns, 15)}; "
        "a position from 0, or -1 for the last, works too.",
    )
    return columns[int(wanted)]


def place(cells: pd.Series, at: int) -> str:
    """Where the cell at position `at` of a column is, for a message."""
    return f"{cells.index.name or 'row'} {cells.index[at]}, column {cells.name!r}"


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as trimmed text, with whole numbers written without a point, and NA where empty."""
    text = cells.astype("string[pyarrow]").str.strip()
    if is_numeric_dtype(cells):
        text = text.str.removesuffix(".0")
    return text.mask(text == "")


def warn_of_lookalikes(values: Iterable[Any], where: str) -> None:
    """Values that a reader would take for one, or for missing, count as written: say so."""
    spellings: dict[str, list[Any]] = {}
    for value in values:
        key = name_key(unicodedata.normalize("NFKC", str(value))).rstrip(".")
        if key in MISSING and key != "none":
            message = f"In {where}, {value!r} counts as a value. If it means missing, empty it."
            warnings.warn(message, RbmlabWarning, stacklevel=2)
        spellings.setdefault(key, []).append(value)
    if alike := [value for group in spellings.values() if len(group) > 1 for value in group]:
        message = f"In {where}, {some(alike)} look alike but count as different values."
        warnings.warn(message, RbmlabWarning, stacklevel=2)


def decimal_mark(frame: pd.DataFrame) -> str:
    """The decimal mark that a table's text shows, or an error if it could be either."""
    points = commas = 0
    doubtful = None
    for name in frame.columns:
        if is_numeric_dtype(frame[name]):
            continue
        text = as_text(frame[name]).dropna()
        if not text.head(200).map(looks_like_number).astype(float).mean() > 0.5:
            continue
        if not text.str.contains(",", regex=False).any():
            points += int(text.str.contains(".", regex=False).any())
            continue
        either = text.str.fullmatch(r"[+\-−]?[1-9]\d{0,2},\d{3}")
        last_is_comma = text.str.fullmatch(r"[^,]*,\d+(?:[eE][+-]?\d+)?") & ~either
        commas += int(last_is_comma.sum() > text.str.contains(r"\.\d*$").sum())
        points += int(text.str.contains(r"\.\d*$|,.*,").sum() >= max(1, last_is_comma.sum()))
        if either.any() and doubtful is None:
            at = int(either.to_numpy(bool).argmax())
            doubtful = f"{text.iloc[at]!r} at {place(text, at)}"
    if commas or points or doubtful is None:
        return "," if commas else "."
    raise RbmlabError(
        f"The comma in {doubtful} could mark decimals or thousands. Set decimal to ',' or '.'."
    )


def _parsed(cells: pd.Series, decimal: str) -> tuple[Array, Array]:
    """The numbers, with NaN elsewhere, and which cells are neither a number nor missing."""
    if is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
        return values, np.isinf(values)
    text = as_text(cells).fillna("")
    plain = text.str.fullmatch(_PLAIN).to_numpy(bool)
    if decimal == "," or not plain.all():
        text = text.str.replace("−", "-")
        separators = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
        grouped = text.str.fullmatch(_GROUPED % (separators, re.escape(decimal)))
        text = text.mask(grouped, text.str.replace(separators, "", regex=True))
        text = text.str.replace(decimal, ".")
        plain = text.str.fullmatch(_PLAIN).to_numpy(bool)
    values = text.where(plain).astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    wrong = np.isinf(values)
    wrong[~plain] = ~text[~plain].str.lower().isin(MISSING).to_numpy(bool)
    return values, wrong


def as_numbers(cells: pd.Series, decimal: str = ".") -> Array:
    """A column that must hold numbers, with NaN where one is missing."""
    values, wrong = _parsed(cells, decimal)
    if wrong.any():
        raise _not_a_number(cells, wrong, "Correct or empty the cell.")
    return values


def _not_a_number(cells: pd.Series, wrong: Array, cure: str) -> RbmlabError:
    at, more = int(wrong.argmax()), int(wrong.sum()) - 1
    others = f" (nor are {more:,} more cells there)" if more else ""
    return RbmlabError(
        f"{str(cells.iloc[at])!r} at {place(cells, at)} is not a finite number{others}. {cure}"
    )


def typed(cells: pd.Series, decimal: str = ".") -> pd.Series:
    """A column as numbers or as text. One that is mostly numbers is never taken for text."""
    if isinstance(cells.dtype, pd.CategoricalDtype) or is_bool_dtype(cells):
        return as_text(cells)
    values, wrong = _parsed(cells, decimal)
    if not wrong.any():
        return pd.Series(values, cells.index, name=cells.name)
    cure = f"If the column holds categories, set data.units to '{{{cells.name}: categorical}}'."
    if np.isfinite(values).sum() >= wrong.sum() or is_numeric_dtype(cells):
        raise _not_a_number(cells, wrong, f"Correct or empty the cell. {cure}")
    text = as_text(cells)
    if text.dropna().str.fullmatch(_DECORATED).mean() > 0.9 and text.nunique() > 2:
        raise _not_a_number(cells, wrong, f"Remove signs such as % and $, or set decimal. {cure}")
    return text


def as_labels(cells: pd.Series) -> Array:
    """Labels as they were written, and None where empty. Plainly written numbers become numbers."""
    codes, found = pd.factorize(as_text(cells))
    names: list[Any] = list(found)
    if all(looks_like_number(name) or name.lower() in MISSING for name in names):
        names = [None if name.lower() in MISSING else name for name in names]
    for kind in (int, float):
        if all(name is None or _round_trips(kind, name) for name in names):
            names = [name and kind(name) for name in names]
            break
    if is_bool_dtype(cells):
        names = [name == "True" for name in names]
    return np.array([*names, None], dtype=object).take(np.asarray(codes, np.intp))


def _round_trips(kind: type, text: str) -> bool:
    try:
        return str(kind(text)) == text
    except ValueError:
        return False
