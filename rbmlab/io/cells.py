"""A table's cells as text and as numbers, and when two spellings are one value.

Cells are worked on in arrays shaped [columns, rows], so that a table costs its cells.
"""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.config.yaml import dump_yaml
from rbmlab.errors import some
from rbmlab.io.examples import Array
from rbmlab.io.names import name_key
from rbmlab.progress import track
from rbmlab.warnings import warn

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "?", "-", "--", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
"""What stands for a missing number or date, in any letter case."""

FEW_ROWS = 50
"""Up to this many rows, a call to pandas for a column costs more than the column's cells."""

_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:\.0+)?")
CELLS_AT_ONCE = 500_000
LARGEST = 1e150  # its square must be finite
# The kinds of cell. PLAIN is the same number under both decimal marks, MARKER stands for a missing
# value, and WRONG is no number. MARKED is a number under one mark alone (2.5), and DOUBTFUL is a
# thousand times as much under one mark as under the other (1.234).
PLAIN, EMPTY, MARKER, NOT_A_NUMBER = range(4)
MARKED = {".": 4, ",": 5}
AMBIGUOUS = {".": 6, ",": 7}
_SPACES = " \u00a0\u2009\u202f'’"
_NUMBER_LIKE = re.compile(rf"[+\-−]?[.,]?\d[\d.,{_SPACES}]*(?:[eE][+-]?\d+)?")


class ColumnValues(NamedTuple):
    """Some values of a column, as an example in a message."""

    column: str
    values: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{' and '.join(repr(value)[:60] for value in self.values)} in {self.column!r}"


def cell_text(cell: Any) -> str | None:
    """A cell as trimmed text, or None if it is empty. A typed whole number has no point."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, bytes):
        return cell_text(cell.decode(errors="backslashreplace"))
    if pd.isna(cell) is True:
        return None
    ending = " 00:00:00" if isinstance(cell, datetime) else ".0"
    return str(cell).removesuffix(ending)


@dataclass
class FactorisedText:
    """A factorised column of text. `values` ends in None, for the code -1 of a missing cell."""

    codes: Array
    values: Array

    @classmethod
    def of(cls, cells: "Array | pd.Series | FactorisedText") -> "FactorisedText":
        if isinstance(cells, FactorisedText):
            return cells
        codes, uniques = np.arange(len(cells)), cells
        if len(cells) > FEW_ROWS:
            with suppress(TypeError, NotImplementedError):  # lists have no hash
                codes, uniques = pd.factorize(cells)
        return cls(codes, np.array([*map(cell_text, uniques.tolist()), None], object))

    def without(self, markers: Sequence[str]) -> "FactorisedText":
        return FactorisedText(self.codes, without(self.values, markers))

    @property
    def cells(self) -> Array:
        cells: Array = self.values[self.codes]
        return cells

    @property
    def categorical(self) -> pd.Categorical:
        codes, categories = pd.factorize(self.values)
        return pd.Categorical.from_codes(codes[self.codes], pd.Index(categories, object))

    @property
    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        by_code = np.bincount(self.codes % len(self.values), minlength=len(self.values))
        for value, count in zip(self.values, by_code.tolist(), strict=True):
            if value is not None and count:
                counts[value] += count
        return counts


def factorise_columns(frame: pd.DataFrame) -> list[FactorisedText]:
    if len(frame) <= FEW_ROWS:
        return [FactorisedText.of(column) for column in frame.to_numpy(object).T]
    return [FactorisedText.of(column) for _, column in frame.items()]


def as_text(frame: pd.DataFrame) -> Array:
    """Every cell as trimmed text or None: [columns, rows]."""
    return np.array([column.cells for column in factorise_columns(frame)], object).reshape(
        frame.shape[::-1]
    )


def describe_cell(frame: pd.DataFrame, mask: Array) -> str:
    """The first cell that a mask picks and where it is, for a message."""
    row, column = divmod(int(mask.T.argmax()), len(mask))
    cell = str(cell_text(frame.iat[row, column]))[:60]
    where = f"{frame.index.name or 'row'} {frame.index[row]}"
    return f"{cell!r} at {where}, column {frame.columns[column]!r}"


def value_key(value: object) -> str:
    """The same for 1, 1.0 and "1", for true and True, and for all Unicode forms of a text."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def _lookalike_key(value: object) -> str:
    """The same also whatever the letter case, the spacing, a final full stop or final zeros."""
    key = name_key(value_key(value)).rstrip(".")
    return key.rstrip("0") if re.fullmatch(r"-?\d+\.\d+", key) else key


def _number_key(value: object) -> object:
    """What is left of a spelling once a program has typed it: 7 of 007, and 1 of True or 1,0."""
    key = value_key(value)
    try:
        number = float({"true": "1", "false": "0"}.get(key, key).replace(",", "."))
    except ValueError:
        return key
    return number if abs(number) < 2**53 else key


def distinct(values: Iterable[Any], merge_lookalikes: bool = False) -> list[Any]:
    """One spelling of each value, in order: the shortest, and of those the commonest.

    `values` may also be their counts.
    """
    counts, key = Counter(values), _lookalike_key if merge_lookalikes else value_key
    counts.pop(None, None)
    best_last = sorted(counts, key=lambda v: (len(str(v)), -counts[v], repr(v)), reverse=True)
    return sorted({key(value): value for value in best_last}.values(), key=value_key)


def indices_in(values: Array, known: Sequence[Any], merge_lookalikes: bool = False) -> Array:
    """Each value's index in `known`: -1 for None, and `len(known)` if it is not there."""
    keys: list[Callable[[object], object]] = [str, value_key, _number_key]  # strictest first
    indices: dict[Any, int] = {None: -1}
    unmatched = set(values) - {None}
    for key in [*keys, _lookalike_key] if merge_lookalikes else keys:
        if unmatched:
            by_key: dict[object, int | None] = {}  # None for a key that two known values share
            for index, spelling in enumerate(map(key, known)):
                by_key[spelling] = None if spelling in by_key else index
            indices |= {v: at for v in unmatched if (at := by_key.get(key(v))) is not None}
            unmatched.difference_update(indices)
    indices |= dict.fromkeys(unmatched, len(known))
    return np.fromiter(map(indices.__getitem__, values), np.int64, len(values))


def without(values: Array, markers: Sequence[str]) -> Array:
    """A column with None in place of the markers."""
    keys = set(map(value_key, markers))
    marked = {value for value in set(values) - {None} if value_key(value) in keys} if keys else ()
    return np.array([None if v in marked else v for v in values], object) if marked else values


def flag(key: str, value: object) -> str:
    """A setting of the data, as it can be pasted into a shell."""
    return f"--data.{key} {shlex.quote(dump_yaml(value, inline=True))}"


def warn_of_lookalikes(columns: Mapping[str, Iterable[Any]]) -> None:
    """Values that a reader might take for one are each learned as written: say so."""
    alike: list[ColumnValues] = []
    for name, values in columns.items():
        spellings: dict[str, list[Any]] = {}
        for value in values:
            spellings.setdefault(_lookalike_key(value), []).append(value)
        alike += [
            ColumnValues(name, tuple(group)) for group in spellings.values() if len(group) > 1
        ]
    if alike:
        warn(
            f"Some values look alike but count as different: {some(alike, 5)}. To merge them, "
            "set --data.merge_lookalikes true."
        )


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
        for columns in _column_batches(typed, len(frame)):
            numbers = frame.iloc[:, columns].to_numpy(np.float64, na_value=np.nan).T
            values[columns], kinds[columns] = numbers, np.isnan(numbers) * np.int8(EMPTY)
        for columns in _column_batches(~typed, len(frame)):
            parsed = _parse_frame(frame.iloc[:, columns], missing)
            values[columns], kinds[columns] = (flat.reshape(len(columns), -1) for flat in parsed)
        kinds[(values > LARGEST) | (values < -LARGEST)] = NOT_A_NUMBER
        if sentinels := numbers_among(missing):
            is_sentinel = np.isin(values, sentinels)
            values[is_sentinel], kinds[is_sentinel] = np.nan, MARKER
        return cls(values, kinds)

    def has_kind(self, kind: int) -> Array:
        """Whether each column has a cell of that kind."""
        return np.asarray((self.kinds == kind).any(1))

    def with_decimal_marks(self, marks: Array) -> Array:
        """The values, with each column's doubtful cells read by its decimal mark."""
        grouping = np.where(marks == ",", AMBIGUOUS["."], AMBIGUOUS[","])
        thousands = self.kinds == grouping[:, None]
        values = self.values.copy() if thousands.any() else self.values
        values[thousands] = np.round(1000 * values[thousands])
        return values


def _column_batches(mask: Array, rows: int) -> Iterator[Array]:
    columns, step = np.flatnonzero(mask), max(1, CELLS_AT_ONCE // max(1, rows))
    return track([columns[start : start + step] for start in range(0, len(columns), step)])


def numbers_among(markers: Sequence[str]) -> list[float]:
    numbers = []
    for marker in markers:
        with suppress(ValueError):
            numbers.append(float(re.sub(r",(?!\d{3}$)", ".", marker)))
    return numbers


def _parse_frame(frame: pd.DataFrame, missing: Sequence[str]) -> tuple[Array, Array]:
    """The values and kinds of all cells, column after column."""
    if len(frame) > FEW_ROWS and all(isinstance(dtype, pd.StringDtype) for dtype in frame.dtypes):
        columns = pa.table({str(n): cells for n, (_, cells) in enumerate(frame.items())}).columns
        chunks = [chunk.cast(pa.large_string()) for column in columns for chunk in column.chunks]
        return _parse_uniques(pa.concat_arrays(chunks), missing)
    cells = frame.to_numpy(object).T.ravel()
    if pd.api.types.infer_dtype(cells) == "string":
        return _parse_uniques(pa.array(cells, pa.large_string(), from_pandas=True), missing)
    # As in a spreadsheet, some cells have a type.
    typed = np.array([isinstance(cell, Real | Decimal | np.bool_) for cell in cells], bool)
    text = [None if skip else cell_text(cell) for skip, cell in zip(typed, cells, strict=True)]
    values, kinds = _parse(pa.array(text, pa.large_string()), missing)
    values[typed] = cells[typed]
    kinds[typed] = np.where(np.isnan(values[typed]), EMPTY, PLAIN)
    return values, kinds


def _parse_uniques(text: pa.Array, missing: Sequence[str]) -> tuple[Array, Array]:
    encoded = text.fill_null("").dictionary_encode()
    values, kinds = _parse(encoded.dictionary, missing)
    return values[encoded.indices], kinds[encoded.indices]


def _parse(text: pa.Array, missing: Sequence[str]) -> tuple[Array, Array]:
    text = pc.replace_substring(pc.utf8_trim_whitespace(text.fill_null("")), "−", "-")
    values, kinds = np.full(len(text), np.nan), np.full(len(text), NOT_A_NUMBER, np.int8)

    def take(pattern: str, kind: int, mark: str = ".", dropped: str = "") -> None:
        """Of the cells that are still unread, read those that match."""
        unread = np.flatnonzero(kinds == NOT_A_NUMBER)
        is_match = pc.match_substring_regex(text.take(unread), f"^[+-]?(?:{pattern})$")
        matched = unread[is_match.to_numpy(False)]
        if len(matched):
            digits = text.take(matched)
            digits = pc.replace_substring_regex(digits, f"[{dropped}]", "") if dropped else digits
            values[matched] = pc.replace_substring(digits, mark, ".").cast(pa.float64()).to_numpy()
            kinds[matched] = kind

    kinds[pc.is_in(text, pa.array(missing, pa.large_string())).to_numpy(False)] = MARKER
    exponent, thousands = r"(?:[eE][+-]?\d+)?", r"[1-9]\d{0,2}(?:[%s]\d{3})+"
    take(rf"\d+{exponent}", PLAIN)
    for mark in ".,":
        take(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}", AMBIGUOUS[mark], mark)
        take(rf"(?:\d+[{mark}]\d*|[{mark}]\d+){exponent}", MARKED[mark], mark)
    take(thousands % _SPACES, PLAIN, dropped=_SPACES)
    for mark, grouping in [(".", "," + _SPACES), (",", "." + _SPACES)]:
        take(rf"{thousands % grouping}(?:[{mark}]\d*)?", MARKED[mark], mark, grouping)
    unread = np.flatnonzero(kinds == NOT_A_NUMBER)
    is_marker = pc.is_in(pc.ascii_lower(text.take(unread)), pa.array(MISSING))
    kinds[unread[is_marker.to_numpy(False)]] = MARKER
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
    codes, uniques = pd.factorize(FactorisedText.of(cells.to_numpy(object)).without(missing).cells)
    names: list[Any] = list(uniques)
    markers = MISSING - {str(name).lower() for name in classes}
    if all(looks_like_number(name) or name.lower() in markers for name in names):
        names = as_numbers_if_plain([None if name.lower() in markers else name for name in names])
    if pd.api.types.is_bool_dtype(cells):
        names = [name == "True" for name in names]
    return np.array([*names, None], dtype=object).take(np.asarray(codes, np.intp))
