"""Numbers as people write them, and what each cell shows of the decimal mark."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.io.cells import FEW_ROWS, MISSING, Coded, written
from rbmlab.io.examples import Array

CELLS_AT_ONCE = 500_000
LARGEST = 1e150  # its square must be finite

# The kinds of cell. A plain one reads the same under both marks; a marked one is a number under
# one alone (2.5); a doubtful one is a thousand times as much under one as under the other (1.234).
PLAIN, EMPTY, MARKER, WRONG = range(4)
MARKED = {".": 4, ",": 5}
DOUBTFUL = {".": 6, ",": 7}

_SPACES = " \u00a0\u2009\u202f'’"
_NUMBER_LIKE = re.compile(rf"[+\-−]?[.,]?\d[\d.,{_SPACES}]*(?:[eE][+-]?\d+)?")


def looks_like_number(cell: str) -> bool:
    """Whether a cell is a number under some convention."""
    return bool(_NUMBER_LIKE.fullmatch(cell.strip()))


@dataclass
class Numbers:
    """Each cell's value, or NaN, and its kind. A doubtful cell holds the smaller of its values."""

    values: Array
    kinds: Array

    @classmethod
    def of(cls, frame: pd.DataFrame, missing: Sequence[str] = ()) -> Self:
        """`missing` holds markers beside the usual ones, which may be numbers such as -999."""
        values, kinds = np.empty(frame.shape[::-1]), np.zeros(frame.shape[::-1], np.int8)
        typed = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
        for part in _in_steps(np.flatnonzero(typed), len(frame)):
            values[part] = own = frame.iloc[:, part].to_numpy(np.float64, na_value=np.nan).T
            kinds[part] = np.isnan(own) * np.int8(EMPTY)
        for part in _in_steps(np.flatnonzero(~typed), len(frame)):
            found = _read(frame.iloc[:, part], missing)
            values[part], kinds[part] = (own.reshape(len(part), len(frame)) for own in found)
        kinds[(values > LARGEST) | (values < -LARGEST)] = WRONG
        if codes := numbers_among(missing):
            coded = np.isin(values, codes)
            values[coded], kinds[coded] = np.nan, MARKER
        return cls(values, kinds)

    def shown(self, kind: int) -> Array:
        """Whether each column has a cell of that kind."""
        found: Array = (self.kinds == kind).any(1)
        return found

    def under(self, marks: Array) -> Array:
        """The values, with each column's doubtful cells read by its decimal mark."""
        grouping = np.where(marks == ",", DOUBTFUL["."], DOUBTFUL[","])
        thousands = self.kinds == grouping[:, None]
        values = self.values.copy() if thousands.any() else self.values
        values[thousands] = np.round(1000 * values[thousands])
        return values


def _in_steps(columns: Array, rows: int) -> Iterator[Array]:
    step = max(1, CELLS_AT_ONCE // max(1, rows))
    return (columns[start : start + step] for start in range(0, len(columns), step))


def numbers_among(markers: Sequence[str]) -> list[float]:
    found = []
    for marker in markers:
        with suppress(ValueError):
            found.append(float(re.sub(r",(?!\d{3}$)", ".", marker)))
    return found


def _read(frame: pd.DataFrame, missing: Sequence[str]) -> tuple[Array, Array]:
    """The values and kinds of all cells, column after column."""
    if len(frame) > FEW_ROWS and all(isinstance(own, pd.StringDtype) for own in frame.dtypes):
        columns = pa.table({str(n): own for n, (_, own) in enumerate(frame.items())}).columns
        chunks = [chunk.cast(pa.large_string()) for own in columns for chunk in own.chunks]
        return _parse_each_once(pa.concat_arrays(chunks), missing)
    cells = frame.to_numpy(object).T.ravel()
    if pd.api.types.infer_dtype(cells) == "string":
        return _parse_each_once(pa.array(cells, pa.large_string(), from_pandas=True), missing)
    # As in a spreadsheet, some cells have a type.
    typed = np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in cells], bool)
    text = [None if own else written(cell) for own, cell in zip(typed, cells, strict=True)]
    values, kinds = _parse(pa.array(text, pa.large_string()), missing)
    values[typed] = cells[typed]
    kinds[typed] = np.where(np.isnan(values[typed]), EMPTY, PLAIN)
    return values, kinds


def _parse_each_once(text: pa.Array, missing: Sequence[str]) -> tuple[Array, Array]:
    found = text.fill_null("").dictionary_encode()
    values, kinds = _parse(found.dictionary, missing)
    return values[found.indices], kinds[found.indices]


def _matches(text: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(False)
    return found


def _parse(text: pa.Array, missing: Sequence[str]) -> tuple[Array, Array]:
    text = pc.replace_substring(pc.utf8_trim_whitespace(text.fill_null("")), "−", "-")
    values, kinds = np.full(len(text), np.nan), np.full(len(text), WRONG, np.int8)

    def take(pattern: str, kind: int, mark: str = ".", dropped: str = "") -> None:
        """Of the cells that are still unread, read those that match."""
        left = np.flatnonzero(kinds == WRONG)
        found = left[_matches(text.take(left), f"[+-]?(?:{pattern})")]
        if len(found):
            digits = text.take(found)
            digits = pc.replace_substring_regex(digits, f"[{dropped}]", "") if dropped else digits
            values[found] = pc.replace_substring(digits, mark, ".").cast(pa.float64()).to_numpy()
            kinds[found] = kind

    kinds[pc.is_in(text, pa.array(missing, pa.large_string())).to_numpy(False)] = MARKER
    exponent, thousands = r"(?:[eE][+-]?\d+)?", r"[1-9]\d{0,2}(?:[%s]\d{3})+"
    take(rf"\d+{exponent}", PLAIN)
    for mark in ".,":
        take(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}", DOUBTFUL[mark], mark)
        take(rf"(?:\d+[{mark}]\d*|[{mark}]\d+){exponent}", MARKED[mark], mark)
    take(thousands % _SPACES, PLAIN, dropped=_SPACES)
    for mark, grouping in [(".", "," + _SPACES), (",", "." + _SPACES)]:
        take(rf"{thousands % grouping}(?:[{mark}]\d*)?", MARKED[mark], mark, grouping)
    left = np.flatnonzero(kinds == WRONG)
    rest = text.take(left)
    kinds[left[pc.is_in(pc.ascii_lower(rest), pa.array(MISSING)).to_numpy(False)]] = MARKER
    kinds[pc.equal(text, "").to_numpy(False)] = EMPTY
    return values, kinds


def as_numbers_if_plain(names: list[Any]) -> list[Any]:
    """Labels as whole numbers or as floats, if they would all be written again as they are."""
    for kind in (int, float):
        try:
            numbers = [None if name is None else kind(name) for name in names]
        except ValueError:
            continue
        if [None if number is None else str(number) for number in numbers] == names:
            return numbers
    return names


def as_labels(cells: pd.Series, missing: Sequence[str] = (), classes: Sequence[Any] = ()) -> Array:
    """Labels as they were written, and None where one is missing. Known `classes` never are."""
    codes, found = pd.factorize(Coded.of(cells.to_numpy(object)).without(missing).cells)
    names: list[Any] = list(found)
    markers = MISSING - {str(name).lower() for name in classes}
    if all(looks_like_number(name) or name.lower() in markers for name in names):
        names = as_numbers_if_plain([None if name.lower() in markers else name for name in names])
    if pd.api.types.is_bool_dtype(cells):
        names = [name == "True" for name in names]
    return np.array([*names, None], dtype=object).take(np.asarray(codes, np.intp))
