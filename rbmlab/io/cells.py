"""A table's cells as text, and when two spellings are one value.

Cells are worked on in arrays shaped [columns, rows], so that a table costs its cells.
"""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rbmlab.config.yaml import dump_yaml
from rbmlab.errors import some
from rbmlab.io.examples import Array
from rbmlab.io.names import name_key
from rbmlab.warnings import warn

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "?", "-", "--", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
"""What stands for a missing number or date, in any letter case."""

FEW_ROWS = 50
"""Up to this many rows, a call to pandas for a column costs more than the column's cells."""

_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:\.0+)?")


class Found(NamedTuple):
    """Some values of a column, as an example in a message."""

    column: str
    values: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"{' and '.join(repr(value)[:60] for value in self.values)} in {self.column!r}"


def written(cell: Any) -> str | None:
    """A cell as trimmed text, or None if it is empty. A typed whole number has no point."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, bytes):
        return written(cell.decode(errors="backslashreplace"))
    if pd.isna(cell) is True:
        return None
    ending = " 00:00:00" if isinstance(cell, datetime) else ".0"
    return str(cell).removesuffix(ending)


@dataclass
class Coded:
    """A column of text, in which each spelling is worked on once. `values` ends in None."""

    codes: Array
    values: Array

    @classmethod
    def of(cls, cells: Array | pd.Series) -> Self:
        codes, found = np.arange(len(cells)), cells
        if len(cells) > FEW_ROWS:
            with suppress(TypeError, NotImplementedError):  # lists have no hash
                codes, found = pd.factorize(cells)
        return cls(codes, np.array([*map(written, found.tolist()), None], object))

    def without(self, markers: Sequence[str]) -> "Coded":
        return Coded(self.codes, without(self.values, markers))

    @property
    def cells(self) -> Array:
        cells: Array = self.values[self.codes]
        return cells

    @property
    def categorical(self) -> pd.Categorical:
        codes, found = pd.factorize(self.values)
        return pd.Categorical.from_codes(codes[self.codes], pd.Index(found, object))

    @property
    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        found = np.bincount(self.codes % len(self.values), minlength=len(self.values))
        for value, count in zip(self.values, found.tolist(), strict=True):
            if value is not None and count:
                counts[value] += count
        return counts


def coded(frame: pd.DataFrame) -> list[Coded]:
    if len(frame) <= FEW_ROWS:
        return [Coded.of(column) for column in frame.to_numpy(object).T]
    return [Coded.of(column) for _, column in frame.items()]


def as_text(frame: pd.DataFrame) -> Array:
    """Every cell, `written`."""
    return np.array([own.cells for own in coded(frame)], object).reshape(frame.shape[::-1])


def place(frame: pd.DataFrame, mask: Array) -> str:
    """The first cell that a mask picks and where it is, for a message."""
    row, column = divmod(int(mask.T.argmax()), len(mask))
    cell = str(written(frame.iat[row, column]))[:60]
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


def places(values: Array, known: Sequence[Any], merge_lookalikes: bool = False) -> Array:
    """Each value's place in `known`: -1 for None, and `len(known)` if it is not there."""
    keys: list[Callable[[object], object]] = [str, value_key, _number_key]
    found: dict[Any, int] = {None: -1}
    left = set(values) - {None}
    for key in keys + [_lookalike_key] * merge_lookalikes:
        if left:
            owners: dict[object, int | None] = {}
            for number, own in enumerate(map(key, known)):
                owners[own] = None if own in owners else number
            found |= {value: at for value in left if (at := owners.get(key(value))) is not None}
            left.difference_update(found)
    found |= dict.fromkeys(left, len(known))
    return np.fromiter(map(found.__getitem__, values), np.int64, len(values))


def without(values: Array, markers: Sequence[str]) -> Array:
    """A column with None in place of the markers."""
    keys = set(map(value_key, markers))
    gone = {value for value in set(values) - {None} if value_key(value) in keys} if keys else ()
    return np.array([None if v in gone else v for v in values], object) if gone else values


def flag(key: str, value: object) -> str:
    """A setting of the data, as it can be pasted into a shell."""
    return f"--data.{key} {shlex.quote(dump_yaml(value, inline=True))}"


def warn_of_lookalikes(columns: Mapping[str, Iterable[Any]]) -> None:
    """Values that a reader might take for one are each learned as written: say so."""
    alike: list[Found] = []
    for name, values in columns.items():
        spellings: dict[str, list[Any]] = {}
        for value in values:
            spellings.setdefault(_lookalike_key(value), []).append(value)
        alike += [Found(name, tuple(own)) for own in spellings.values() if len(own) > 1]
    if alike:
        warn(
            f"Some values look alike but count as different: {some(alike, 5)}. To merge them, "
            "set --data.merge_lookalikes true."
        )
