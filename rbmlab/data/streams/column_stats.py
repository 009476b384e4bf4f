"""The rows that show what a column can hold, which a sample would otherwise miss."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.data.privacy import MOST_CATEGORIES
from rbmlab.io.examples import Array

MOST_NUMBERS = 20
"""A column with more distinct numbers holds a quantity, of which the extremes are enough."""

_NUMBER = r"^ *-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"


class Occurrence(NamedTuple):
    """Of the rows that have a value, the one with the lowest key; and how many they are."""

    key: float
    row_id: int
    rows: int


@dataclass
class DistinctValues:
    """An occurrence of each value. `seen` becomes None once there are more than `limit`."""

    limit: int
    seen: dict[Any, Occurrence] | None = field(default_factory=dict)

    def add(self, cells: Any, keys: Array, ids: Array) -> None:
        if self.seen is not None and len(cells):
            codes, values = pd.factorize(cells)
            if len(values) > self.limit:
                self.seen = None
                return
            counts = np.bincount(codes)
            firsts = np.lexsort([keys, codes])[counts.cumsum() - counts]
            new = map(Occurrence, keys[firsts].tolist(), ids[firsts].tolist(), counts.tolist())
            self.merge(dict(zip(values.tolist(), new, strict=True)))

    def merge(self, others: dict[Any, Occurrence] | None) -> None:
        if self.seen is None or others is None or len({*self.seen, *others}) > self.limit:
            self.seen = None
            return
        for value, new in others.items():
            old = self.seen.get(value, new._replace(rows=0))
            self.seen[value] = min(old, new)._replace(rows=old.rows + new.rows)


@dataclass
class ColumnStats:
    """A row for each word or marker, for each of a few numbers, and for the lowest and highest.

    If the column `holds_codes`, its numbers count as words.
    """

    holds_codes: bool
    words: DistinctValues = field(default_factory=lambda: DistinctValues(MOST_CATEGORIES))
    numbers: DistinctValues = field(default_factory=lambda: DistinctValues(MOST_NUMBERS))
    extremes: list[Occurrence] = field(default_factory=lambda: [Occurrence(np.inf, -1, 0)] * 2)
    """Their keys are the lowest value, and the highest negated."""

    def add(self, cells: pd.Series, keys: Array, ids: Array) -> None:
        if self.words.seen is None:
            return
        known = cells.notna().to_numpy()
        if not known.all():
            cells, keys, ids = cells[known], keys[known], ids[known]
        if cells.dtype == object:
            if len(cells) and np.iterable(cells.iloc[0]) and not isinstance(cells.iloc[0], str):
                self.words.seen = None  # lists and images are no categories
                return
            cells = cells.map(str).astype("string")
        values = np.full(len(cells), np.nan) if self.holds_codes else _numbers(cells)
        if (are_words := np.isnan(values)).any():
            self.words.add(cells[are_words], keys[are_words], ids[are_words])
            values, keys, ids = values[~are_words], keys[~are_words], ids[~are_words]
        self.numbers.add(values, keys, ids)
        if len(values):
            new = [Occurrence(v.min(), int(ids[v.argmin()]), 1) for v in (values, -values)]
            self.extremes = [*map(min, self.extremes, new)]

    def merge(self, other: Self) -> None:
        self.words.merge(other.words.seen)
        self.numbers.merge(other.numbers.seen)
        self.extremes = [*map(min, self.extremes, other.extremes)]

    @property
    def representatives(self) -> list[Occurrence]:
        """The rows that show what the column holds; none if it has too many words."""
        if self.words.seen is None:
            return []
        numbers = self.extremes if self.numbers.seen is None else self.numbers.seen.values()
        return [*self.words.seen.values(), *numbers]


def _numbers(cells: pd.Series) -> Array:
    """NaN for words. They only pick rows, which are then read by the rules, so this is rough."""
    if cells.dtype.kind in "iufM":
        numeric = cells.astype("int64") if cells.dtype.kind == "M" else cells
        return np.asarray(numeric.to_numpy(np.float64))
    if not isinstance(cells.dtype, pd.StringDtype):
        return np.full(len(cells), np.nan)
    text = pa.array(cells, pa.large_string())
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(text, _NUMBER).fill_null(False)
        text = pc.replace_substring(pc.ascii_ltrim_whitespace(text.filter(is_number)), ",", ".")
        values = np.full(len(cells), np.nan)
        values[np.asarray(is_number)] = text.cast(pa.float64())
        return values
