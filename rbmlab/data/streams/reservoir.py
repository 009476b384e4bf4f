"""One pass over a stream for a sample of it, which stands in wherever all rows are not needed.

Each row has a key, a hash of its place, and the sample is the rows with the lowest keys. So it is
the same for every seed and on any number of ranks, and spread over the file however that is sorted.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import Chunk, Stream, joined
from rbmlab.data.streams.column_stats import Column
from rbmlab.data.streams.opening import watched
from rbmlab.data.times import look_like_dates
from rbmlab.errors import require
from rbmlab.io.cells import MISSING, Coded
from rbmlab.io.examples import Array
from rbmlab.io.names import listed, matching

MOST_ROWS, FEWEST_ROWS = 100_000, 2000
MOST_VALUES = 2**23
"""Of the sample, once it is preprocessed."""
MOST_CHARACTERS, SHORT = 2**25, 32
"""Of all that its cells have beyond the length of a short one."""
LABELLED_PART = 4
"""Where few rows have a label, the sample has more of those, up to its size over this."""
RARE = 20
"""A value that the sample has more often than this is among its training rows anyway."""
MOST_CLASSES, MOST_WATCHED_COLUMNS, MOST_PARTS = 10_000, 256, 200

_LAST = np.iinfo(np.uint64).max


def ids_of(piece: Chunk) -> Array:
    return (piece.number << 32) + np.arange(len(piece.frame))


@dataclass
class Sample:
    """Rows as they were read, in the order of the source."""

    frame: pd.DataFrame
    ids: Array
    places: Array
    """Their numbers among all rows, from 0."""
    stand_for_a_value: Array
    """Which of them must be training rows, so that preprocessing meets all that a column holds."""
    total: int
    checksum: int


@dataclass
class Reservoir:
    """Columns are named as the user named them. A name that fits none is for others to refuse."""

    label: Any = None
    markers: Sequence[str] = ()
    has_classes: bool = True
    is_table: bool = False
    """Whether its other columns are the model's inputs, less those to `ignore`."""
    ignore: Any = None
    categorical: Sequence[Any] = ()
    units_a_number: int = 1

    parts: list[tuple[pd.DataFrame, pd.DataFrame]] = field(default_factory=list, init=False)
    """The rows so far that may be in the sample, and their marks: id, key, labelled and length."""
    ends: list[int] = field(default_factory=lambda: [_LAST, _LAST], init=False)
    """The lowest key that is known to be out, among all rows and among those with a label."""
    columns: dict[Any, Column] = field(default_factory=dict, init=False)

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
        places, total = (sizes.cumsum() - sizes)[ids >> 32].to_numpy() + ids % 2**32, sizes.sum()
        few = RARE * total / len(ids) * (len(ids) < total)
        rare = [own.id for column in self.columns.values() for own in column if own.rows <= few]
        return Sample(frame, ids, places, np.isin(ids, rare), int(total), sum(checksums))

    def _add(self, piece: Chunk, names_the_file: bool) -> pd.DataFrame:
        frame, ids = piece.frame, ids_of(piece)
        keys, label = pd.util.hash_array(ids), _found(frame, self.label)
        marks = pd.DataFrame({"id": ids, "key": keys, "labelled": False})
        if label:
            cells = Coded.of(frame[label[0]]).without(self.markers)
            known = [own is not None and own.lower() not in MISSING for own in cells.values]
            marks["labelled"] = np.array(known)[cells.codes]
        codes = [*label * self.has_classes, *_found(frame, self.categorical)]
        is_narrow = self.is_table and frame.shape[1] <= MOST_WATCHED_COLUMNS
        others = frame.columns.drop(_found(frame, self.ignore)) if is_narrow else []
        for name in dict.fromkeys([*label, *codes, *others]):
            column = self.columns.setdefault(name, Column(name in codes))
            if name in label:
                column.words.most = MOST_CLASSES
            column.add(frame[name], keys, ids)
        chosen = self._chosen(marks)
        frame = frame.take(np.flatnonzero(chosen))
        if names_the_file:
            rows = [f"{row} of {piece.file}" for row in frame.index]
            frame.index = pd.Index(rows, object, name=frame.index.name)
        marks = marks[chosen].assign(length=_lengths(frame))
        self.parts.append((frame, marks))
        return marks

    def _chosen(self, marks: pd.DataFrame, *, is_final: bool = False) -> Array:
        keys, (end, labelled_end) = marks.key.to_numpy(), self.ends
        low = (keys < end) | (marks.labelled.to_numpy() & (keys < labelled_end))
        each = ([own.id for own in c] if is_final else c.wanted for c in self.columns.values())
        chosen: Array = low | marks.id.isin([own for ids in each for own in ids]).to_numpy()
        return chosen

    def _lower_ends(self, marks: pd.DataFrame, width: int) -> None:
        marks = marks.sort_values("key")
        for at, (own, part) in enumerate([(marks, 1), (marks[marks.labelled], LABELLED_PART)]):
            over = np.arange(len(own)) >= _size(width) // part
            over |= own.length.cumsum().to_numpy() > MOST_CHARACTERS // part
            self.ends[at] = min([self.ends[at], *own.key[over][:1].tolist()])

    def _thin(self, *, is_final: bool = False) -> None:
        if self.parts:
            frames, marks = zip(*self.parts, strict=True)
            frame, whole = joined(frames), pd.concat(marks)
            del frames, self.parts[:]
            self._lower_ends(whole, self._width(frame) if is_final else frame.shape[1])
            chosen = np.flatnonzero(self._chosen(whole, is_final=is_final))
            chosen = chosen[whole.id.to_numpy()[chosen].argsort()]
            self.parts.append((frame.take(chosen), whole.take(chosen)))

    def _of_all(self, ranks: Ranks) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ranks agree on what is wanted first, so that no more rows travel than that."""
        self._thin()
        mine = self.ends, self.columns, [(frame.shape[1], marks) for frame, marks in self.parts]
        ends, columns, parts = zip(*ranks.gather(mine), strict=True)
        require(found := [own for some in parts for own in some], "The data has no rows.")
        self.ends, self.columns = [*map(min, zip(*ends, strict=True))], {}
        for name, column in (own for some in columns for own in some.items()):
            if name in self.columns:
                self.columns[name].merge(column)
            else:
                self.columns[name] = copy.deepcopy(column)
        widths, marks = zip(*found, strict=True)
        self._lower_ends(pd.concat(marks), max(widths))
        self._thin()
        self.parts = [own for some in ranks.gather(self.parts) for own in some]
        self._thin(is_final=True)
        return self.parts.pop()

    def _width(self, frame: pd.DataFrame) -> int:
        """About how many values a row has, once its categories and bins are one-hot."""
        label, more = _found(frame, self.label), 0
        for name, column in self.columns.items():
            words = [*map(str, column.words.seen or ())]
            if name not in label:
                more += max(0 if look_like_dates(words) else len(words), self.units_a_number) - 1
        return int(frame.shape[1]) + more


def _size(width: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_VALUES // max(1, width)))


def _found(frame: pd.DataFrame, choice: Any) -> list[Any]:
    names, columns = [*map(str, listed(choice))], frame.columns.tolist()
    places = {str(at): columns[at] for at in range(-len(columns), len(columns))} if names else {}
    found = places | matching(columns, names)
    return [found[name] for name in names if name in found]


def _lengths(frame: pd.DataFrame) -> Array:
    """What each row's long cells add to it. No one row can fill the sample."""
    total = np.zeros(len(frame))
    for _, cells in frame.loc[:, [own.kind == "O" for own in frame.dtypes]].items():
        if isinstance(cells.dtype, pd.StringDtype):
            lengths = pc.utf8_length(pa.array(cells.array)).to_numpy(zero_copy_only=False)
        else:
            lengths = np.fromiter(map(_length, cells), float)
        total += np.fmax(lengths - SHORT, 0)
    return total.clip(max=MOST_CHARACTERS / 500)


def _length(cell: Any) -> int:
    """A value in a list counts for its share of `MOST_VALUES`."""
    if isinstance(cell, list | np.ndarray):
        return len(cell) and len(cell) * _length(cell[0])
    if isinstance(cell, dict):
        return sum(map(_length, cell.values()))
    return len(cell) if isinstance(cell, str | bytes) else MOST_CHARACTERS // MOST_VALUES
