"""One pass over a stream for a sample of it, which stands in wherever all rows are not needed.

Each row has a key, a hash of its place, and the sample is the rows with the lowest keys. So it is
the same for every seed and on any number of ranks, and spread over the file however that is sorted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.cells import MISSING, Coded
from rbmlab.data.choosing import MOST_CATEGORIES
from rbmlab.data.names import listed, matching
from rbmlab.data.numbers import looks_like_number
from rbmlab.data.rows import Array
from rbmlab.data.streams.opening import watched
from rbmlab.data.streams.pieces import Piece, Stream, joined
from rbmlab.errors import require

MOST_ROWS, FEWEST_ROWS = 100_000, 2000
MOST_VALUES = 2**23
"""Of the sample, once it is preprocessed."""
MOST_CHARACTERS, SHORT = 2**25, 32
"""Of all that its cells have beyond the length of a short one."""
LABELLED_PART = 4
"""Where few rows have a label, the sample has more of those, up to its size over this."""
MOST_CLASSES, MOST_CODES = 10_000, 20
"""The values of a label, and the numbers of another column, up to which each is kept."""
RARE = 20
"""A value that the sample has more often than this is among its training rows anyway."""
MOST_PARTS, MOST_SURVEYED_COLUMNS = 200, 256

_LAST = np.iinfo(np.uint64).max


def ids_of(piece: Piece) -> Array:
    return (piece.number << 32) + np.arange(len(piece.frame))


@dataclass
class Sample:
    """Rows as they were read, in the order of the source."""

    frame: pd.DataFrame
    ids: Array
    places: Array
    """Their numbers among all rows, from 0."""
    stand_for_a_value: Array
    """Which of them must be training rows, so that preprocessing meets every class and category."""
    total: int
    checksum: int


@dataclass
class Survey:
    """Columns are named as the user named them. A name that fits none is for others to refuse."""

    label: Any = None
    markers: Sequence[str] = ()
    categorical: Sequence[Any] = ()
    units_a_number: int = 1
    keeps_rare_rows: bool = True
    has_classes: bool = True

    parts: list[tuple[pd.DataFrame, pd.DataFrame]] = field(default_factory=list, init=False)
    """The rows so far that may be in the sample, and their marks: id, key, labelled and length."""
    ends: list[int] = field(default_factory=lambda: [_LAST, _LAST], init=False)
    """The lowest key that is known to be out, among all rows and among those with a label."""
    varied: set[Any] = field(default_factory=set, init=False)
    """The columns that have too many values for each to be kept."""

    def of(self, stream: Stream, ranks: Ranks) -> Sample:
        """Every rank must call this, and each gets the whole sample."""
        counts, checksum, rows, length = {}, 0, 0, 0
        for piece in watched(stream, "sampling", ranks):
            counts[piece.number], checksum = len(piece.frame), checksum + piece.checksum
            marks = self._add(piece, stream.has_several_files)
            rows, length = rows + len(marks), length + marks.length.sum()
            is_full = rows > _size(piece.frame.shape[1]) / 2 or length > MOST_CHARACTERS / 2
            if is_full or len(self.parts) > MOST_PARTS:
                rows = length = 0
                self._thin()
        if offset := stream.offset(ranks):
            self.parts = [(own.set_axis(own.index + offset), marks) for own, marks in self.parts]
        frame, marks = self._of_all(ranks)
        each, checksums = zip(*ranks.gather((pd.Series(counts, dtype=int), checksum)), strict=True)
        sizes, ids = pd.concat(each).sort_index(), marks.id.to_numpy()
        places = (sizes.cumsum() - sizes)[ids >> 32].to_numpy() + ids % 2**32
        rare = self._first_of_each_value(frame, marks.key.to_numpy(), RARE) & (
            len(ids) < sizes.sum()
        )
        return Sample(frame, ids, places, rare, int(sizes.sum()), sum(checksums))

    def _add(self, piece: Piece, names_the_file: bool) -> pd.DataFrame:
        frame, ids = piece.frame, ids_of(piece)
        marks = pd.DataFrame({"id": ids, "key": pd.util.hash_array(ids), "labelled": False})
        if self.keeps_rare_rows and (label := _found(frame, self.label)):
            cells = Coded.of(frame[label[0]]).without(self.markers)
            known = np.array(
                [own is not None and own.lower() not in MISSING for own in cells.values]
            )
            marks["labelled"] = known[cells.codes]
        chosen = self._chosen(frame, marks)
        frame = frame.take(np.flatnonzero(chosen))
        if names_the_file:
            rows = [f"{row} of {Path(piece.file)}" for row in frame.index]
            frame.index = pd.Index(rows, object, name=frame.index.name)
        marks = marks[chosen].assign(length=_lengths(frame))
        self.parts.append((frame, marks))
        return marks

    def _chosen(self, frame: pd.DataFrame, marks: pd.DataFrame) -> Array:
        keys, (end, labelled_end) = marks.key.to_numpy(), self.ends
        low = (keys < end) | (marks.labelled.to_numpy() & (keys < labelled_end))
        chosen: Array = low | self._first_of_each_value(frame, keys)
        return chosen

    def _first_of_each_value(
        self, frame: pd.DataFrame, keys: Array, times: float = np.inf
    ) -> Array:
        """Which rows have the lowest key of a value that occurs at most that many times."""
        firsts = np.zeros(len(frame), bool)
        label = _found(frame, self.label) * self.has_classes
        named = [*label, *_found(frame, self.categorical)]
        names = named if frame.shape[1] > MOST_SURVEYED_COLUMNS else frame.columns
        for name in [own for own in names if own not in self.varied] * self.keeps_rare_rows:
            most = MOST_CLASSES if name in label else MOST_CATEGORIES
            codes, values = _coded(frame[name])
            if len(values) > most or (name not in named and _numbers_among(values) > MOST_CODES):
                self.varied.add(name)
                continue
            lowest = np.full(len(values) + 1, _LAST)
            np.minimum.at(lowest, codes, keys)
            firsts |= (keys == lowest[codes]) & (np.bincount(codes + 1)[codes + 1] <= times)
        return firsts

    def _lower_ends(self, marks: pd.DataFrame, width: int) -> None:
        marks = marks.sort_values("key")
        for at, (own, part) in enumerate([(marks, 1), (marks[marks.labelled], LABELLED_PART)]):
            over = np.arange(len(own)) >= _size(width) // part
            over |= own.length.cumsum().to_numpy() > MOST_CHARACTERS // part
            self.ends[at] = min([self.ends[at], *own.key[over][:1].tolist()])

    def _thin(self, width: int | None = None) -> None:
        if self.parts:
            frames, marks = zip(*self.parts, strict=True)
            frame, whole = joined(frames), pd.concat(marks)
            del frames, self.parts[:]
            self._lower_ends(whole, width or frame.shape[1])
            chosen = np.flatnonzero(self._chosen(frame, whole))
            chosen = chosen[whole.id.to_numpy()[chosen].argsort()]
            self.parts.append((frame.take(chosen), whole.take(chosen)))

    def _of_all(self, ranks: Ranks) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ranks agree on the ends first, so that no more rows travel than are wanted."""
        self._thin()
        each = ranks.gather((self.ends, self.varied, [(f.shape[1], m) for f, m in self.parts]))
        ends, varied, parts = zip(*each, strict=True)
        require(found := [own for some in parts for own in some], "The data has no rows.")
        self.ends, self.varied = [*map(min, zip(*ends, strict=True))], set().union(*varied)
        widths, marks = zip(*found, strict=True)
        self._lower_ends(pd.concat(marks), max(widths))
        self._thin()
        self.parts = [own for some in ranks.gather(self.parts) for own in some]
        self._thin()
        self._thin(self._width(self.parts[0][0]))
        return self.parts.pop()

    def _width(self, frame: pd.DataFrame) -> int:
        """About how many values a row has, once its categories and bins are one-hot."""
        label, named, total = _found(frame, self.label), _found(frame, self.categorical), 0
        for name, cells in frame.drop(columns=label).items():
            is_plain = name not in named and cells.dtype.kind in "iuf"
            values = () if is_plain else _coded(cells)[1]
            few = len(values) <= MOST_CATEGORIES
            words = few and len(values) - (name not in named) * _numbers_among(values)
            total += max(words, self.units_a_number)
        return max(total, frame.shape[1])


def _size(width: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_VALUES // max(1, width)))


def _found(frame: pd.DataFrame, choice: Any) -> list[Any]:
    names, columns = [*map(str, listed(choice))], frame.columns.tolist()
    places = {str(at): columns[at] for at in range(-len(columns), len(columns))} if names else {}
    found = places | matching(columns, names)
    return [found[name] for name in names if name in found]


def _coded(cells: pd.Series) -> tuple[Array, Any]:
    try:
        return pd.factorize(cells)  # type: ignore[no-any-return]
    except (TypeError, NotImplementedError):  # lists have no hash, and are no categories
        return np.zeros(len(cells), int), range(MOST_CLASSES + 1)


def _numbers_among(values: Any) -> int:
    is_declared = isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)
    return 0 if is_declared else sum(looks_like_number(str(own)) for own in values)


def _lengths(frame: pd.DataFrame) -> Array:
    """What each row's long cells add to it. No one row can fill the sample."""
    total = np.zeros(len(frame))
    for _, cells in frame.loc[:, [own.kind == "O" for own in frame.dtypes]].items():
        text = cells if isinstance(cells.dtype, pd.StringDtype) else cells.astype(object).map(str)
        if len(text):
            total += (text.str.len().to_numpy(float, na_value=0) - SHORT).clip(min=0)
    return total.clip(max=MOST_CHARACTERS / 500)
