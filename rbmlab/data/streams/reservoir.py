"""One pass over a stream for a sample of it, which stands in wherever all rows are not needed.

Each row has a key, a hash of its place, and the sample is the rows with the lowest keys. So it is
the same for every seed and on any number of ranks, and spread over the file however that is sorted.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import Chunk, chunks_of, concat_frames
from rbmlab.data.streams.column_stats import ColumnStats
from rbmlab.data.times import look_like_dates
from rbmlab.errors import require
from rbmlab.io.cells import MISSING, FactorisedText
from rbmlab.io.examples import Array
from rbmlab.io.names import match_choice
from rbmlab.io.reader import Reader

MOST_ROWS, FEWEST_ROWS = 100_000, 2000
MOST_VALUES = 2**23
"""Of the sample, once it is preprocessed."""
MOST_CHARACTERS, SHORT = 2**25, 32
"""Of the sample's cells, in which only what is beyond the length `SHORT` counts."""
LABELLED_DIVISOR = 4
"""Where few rows have a label, the sample has more of those, up to its size over this."""
RARE = 20
"""A value that the sample has more often than this is among its training rows anyway."""
MOST_CLASSES, MOST_COLUMNS_WITH_STATS, MOST_PARTS = 10_000, 256, 200


@dataclass
class Sample:
    """Rows as they were read, in the order of the source."""

    frame: pd.DataFrame
    ids: Array
    places: Array
    """Their numbers among all rows, from 0."""
    must_train: Array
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
    units_per_number: int = 1

    parts: list[tuple[pd.DataFrame, pd.DataFrame]] = field(default_factory=list, init=False)
    """The rows so far that may be in the sample, and their info: id, key, labelled and length."""
    cutoffs: list[int] = field(default_factory=lambda: [np.iinfo(np.uint64).max] * 2, init=False)
    """The lowest key that is known to be out, among all rows and among those with a label."""
    stats: dict[Any, ColumnStats] = field(default_factory=dict, init=False)

    def of(self, reader: Reader, ranks: Ranks) -> Sample:
        """Every rank must call this, and each gets the whole sample."""
        sizes, checksum, rows, length = dict[int, int](), 0, 0, 0
        for chunk in chunks_of(reader, "Sampling the rows", ranks):
            sizes |= dict(zip(*np.unique(chunk.ids >> 32, return_counts=True), strict=True))
            checksum += chunk.checksum
            info = self._add(chunk, reader.has_several_files)
            rows, length = rows + len(info), length + info.length.sum()
            is_full = rows > _capacity(chunk.frame.shape[1]) / 2 or length > MOST_CHARACTERS / 2
            if is_full or len(self.parts) > MOST_PARTS:
                rows = length = 0
                self._prune()
        if offset := reader.line_offset:
            self.parts = [(part.set_axis(part.index + offset), info) for part, info in self.parts]
        frame, info = self._merge_ranks(ranks)
        counts = pd.concat(ranks.gather(pd.Series(sizes, dtype=int))).sort_index()
        ids, total = info.id.to_numpy(), int(counts.sum())
        places = (counts.cumsum() - counts)[ids >> 32].to_numpy() + ids % 2**32
        few = RARE * total / len(ids) if len(ids) < total else 0
        representatives = (row for stats in self.stats.values() for row in stats.representatives)
        rare = [row.row_id for row in representatives if row.rows <= few]
        return Sample(frame, ids, places, np.isin(ids, rare), total, sum(ranks.gather(checksum)))

    def _add(self, chunk: Chunk, names_the_file: bool) -> pd.DataFrame:
        """Keep the chunk's rows that may be in the sample, and return their info."""
        frame, ids = chunk.frame, chunk.ids
        keys, label = pd.util.hash_array(ids), _columns(frame, self.label)
        info = pd.DataFrame({"id": ids, "key": keys, "labelled": False})
        if label:
            cells = FactorisedText.of(frame[label[0]]).without(self.markers)
            known = [value is not None and value.lower() not in MISSING for value in cells.values]
            info["labelled"] = np.array(known)[cells.codes]
        codes = (label if self.has_classes else []) + _columns(frame, self.categorical)
        is_narrow = self.is_table and frame.shape[1] <= MOST_COLUMNS_WITH_STATS
        others = frame.columns.drop(_columns(frame, self.ignore)) if is_narrow else []
        for name in dict.fromkeys([*label, *codes, *others]):
            stats = self.stats.setdefault(name, ColumnStats(name in codes))
            if name in label:
                stats.words.limit = MOST_CLASSES
            stats.add(frame[name], keys, ids)
        kept = self._to_keep(info)
        frame = frame.take(kept)
        if names_the_file:
            rows = [f"{row} of {chunk.file}" for row in frame.index]
            frame.index = pd.Index(rows, object, name=frame.index.name)
        info = info.take(kept).assign(length=_lengths(frame))
        self.parts.append((frame, info))
        return info

    def _to_keep(self, info: pd.DataFrame, *, is_final: bool = False) -> Array:
        """The positions of the rows with a low key, and of those that represent a value."""
        keys, (cutoff, labelled_cutoff) = info.key.to_numpy(), self.cutoffs
        is_low = (keys < cutoff) | (info.labelled.to_numpy() & (keys < labelled_cutoff))
        ids = [row.row_id for stats in self.stats.values() for row in stats.representatives]
        if not is_final:  # a column may yet turn out to hold a quantity
            ids += [row.row_id for stats in self.stats.values() for row in stats.extremes]
        return np.flatnonzero(is_low | info.id.isin(ids).to_numpy())

    def _lower_cutoffs(self, info: pd.DataFrame, width: int) -> None:
        info = info.sort_values("key")
        for at, (rows, divisor) in enumerate([(info, 1), (info[info.labelled], LABELLED_DIVISOR)]):
            is_out = np.arange(len(rows)) >= _capacity(width) // divisor
            is_out |= rows.length.cumsum().to_numpy() > MOST_CHARACTERS // divisor
            self.cutoffs[at] = min([self.cutoffs[at], *rows.key[is_out][:1].tolist()])

    def _prune(self, *, is_final: bool = False) -> None:
        """Join the parts in the order of the source, without the rows that are out."""
        if self.parts:
            frame = concat_frames(part for part, _ in self.parts)
            info = pd.concat(info for _, info in self.parts)
            self.parts.clear()
            self._lower_cutoffs(info, self._encoded_width(frame) if is_final else frame.shape[1])
            kept = self._to_keep(info, is_final=is_final)
            kept = kept[info.id.to_numpy()[kept].argsort()]
            self.parts.append((frame.take(kept), info.take(kept)))

    def _merge_ranks(self, ranks: Ranks) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ranks agree on what is wanted first, so that no more rows travel than that."""
        self._prune()
        state = self.cutoffs, self.stats, [(frame.shape[1], info) for frame, info in self.parts]
        cutoffs_by_rank, stats_by_rank, parts_by_rank = zip(*ranks.gather(state), strict=True)
        require(any(parts_by_rank), "The data has no rows.")
        self.cutoffs, self.stats = [*map(min, zip(*cutoffs_by_rank, strict=True))], {}
        for name, stats in chain.from_iterable(map(dict.items, stats_by_rank)):
            if name in self.stats:
                self.stats[name].merge(stats)
            else:
                self.stats[name] = copy.deepcopy(stats)
        widths, infos = zip(*chain(*parts_by_rank), strict=True)
        self._lower_cutoffs(pd.concat(infos), max(widths))
        self._prune()
        self.parts = [*chain(*ranks.gather(self.parts))]
        self._prune(is_final=True)
        return self.parts.pop()

    def _encoded_width(self, frame: pd.DataFrame) -> int:
        """About how many values a row has, once its categories and bins are one-hot."""
        label, width = _columns(frame, self.label), int(frame.shape[1])
        for name, stats in self.stats.items():
            words = [*map(str, stats.words.seen or ())]
            if name not in label:
                width += max(0 if look_like_dates(words) else len(words), self.units_per_number) - 1
        return width


def _capacity(width: int) -> int:
    return min(MOST_ROWS, max(FEWEST_ROWS, MOST_VALUES // max(1, width)))


def _columns(frame: pd.DataFrame, choice: Any) -> list[Any]:
    return [*match_choice(frame.columns.tolist(), choice).values()]


def _lengths(frame: pd.DataFrame) -> Array:
    """What each row's long cells add to it. No one row can fill the sample."""
    total = np.zeros(len(frame))
    for _, cells in frame.loc[:, [dtype.kind == "O" for dtype in frame.dtypes]].items():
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
