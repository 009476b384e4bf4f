"""The rows that show what a column can hold, which a sample would otherwise miss."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.data.privacy import MOST_CATEGORIES
from rbmlab.io.examples import Array

MOST_NUMBERS = 20
"""A column with more distinct ones holds a quantity, of which the ends are enough."""

_NUMBER = r"^ *-?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"


class Seen(NamedTuple):
    """Of the rows that have a value, the one with the lowest key; and how many they are."""

    key: float
    id: int
    rows: int


@dataclass
class Values:
    """Each distinct value, until there are more than `most`."""

    most: int
    seen: dict[Any, Seen] | None = field(default_factory=dict)

    def add(self, cells: Any, keys: Array, ids: Array) -> None:
        if self.seen is not None and len(cells):
            codes, values = pd.factorize(cells)
            if len(values) > self.most:
                return self.merge(None)
            order = np.lexsort([keys, codes])
            counts = np.bincount(codes)
            firsts = order[counts.cumsum() - counts]
            each = map(Seen, keys[firsts].tolist(), ids[firsts].tolist(), counts.tolist())
            self.merge(dict(zip(values.tolist(), each, strict=True)))

    def merge(self, others: dict[Any, Seen] | None) -> None:
        if self.seen is None or others is None or len({*self.seen, *others}) > self.most:
            self.seen = None
            return
        for value, new in others.items():
            old = self.seen.get(value, new._replace(rows=0))
            self.seen[value] = min(old, new)._replace(rows=old.rows + new.rows)


@dataclass
class Column:
    """A row for each word or marker, for each of a few numbers, and for the lowest and highest.

    If it `holds_codes`, its numbers count as words.
    """

    holds_codes: bool
    words: Values = field(default_factory=lambda: Values(MOST_CATEGORIES))
    numbers: Values = field(default_factory=lambda: Values(MOST_NUMBERS))
    ends: list[Seen] = field(default_factory=lambda: [Seen(np.inf, -1, 0)] * 2)

    def add(self, cells: pd.Series, keys: Array, ids: Array) -> None:
        if self.words.seen is None:
            return
        known = cells.notna().to_numpy()
        if not known.all():
            cells, keys, ids = cells[known], keys[known], ids[known]
        if cells.dtype == object:
            if len(cells) and np.iterable(cells.iloc[0]) and not isinstance(cells.iloc[0], str):
                return self.words.merge(None)  # lists and images are no categories
            cells = cells.map(str).astype("string")
        values = np.full(len(cells), np.nan) if self.holds_codes else _numbers(cells)
        if (are_words := np.isnan(values)).any():
            self.words.add(cells[are_words], keys[are_words], ids[are_words])
            values, keys, ids = values[~are_words], keys[~are_words], ids[~are_words]
        self.numbers.add(values, keys, ids)
        for at, own in enumerate((values, -values) if len(values) else ()):
            self.ends[at] = min(self.ends[at], Seen(own.min(), int(ids[own.argmin()]), 1))

    def merge(self, other: Self) -> None:
        self.words.merge(other.words.seen)
        self.numbers.merge(other.numbers.seen)
        self.ends = [*map(min, self.ends, other.ends)]

    def __iter__(self) -> Iterator[Seen]:
        if self.words.seen is not None:
            yield from self.words.seen.values()
            yield from self.ends if self.numbers.seen is None else self.numbers.seen.values()

    @property
    def wanted(self) -> list[int]:
        """The rows that are its witnesses now, or may become so."""
        return [own.id for own in (*self, *self.ends)]


def _numbers(cells: pd.Series) -> Array:
    """NaN for words. They only pick rows, which are then read by the rules, so this is rough."""
    if cells.dtype.kind in "iuf":
        values: Array = cells.to_numpy(np.float64)
    elif cells.dtype.kind == "M":
        values = cells.astype("int64").to_numpy(np.float64)
    elif isinstance(cells.dtype, pd.StringDtype):
        text = pa.array(cells, pa.large_string())
        try:
            values = np.asarray(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(text, _NUMBER).fill_null(False)
            text = pc.replace_substring(pc.ascii_ltrim_whitespace(text.filter(is_number)), ",", ".")
            values = np.full(len(cells), np.nan)
            values[np.asarray(is_number)] = text.cast(pa.float64())
    else:
        values = np.full(len(cells), np.nan)
    return values
