"""What every stream is: numbered chunks, of which a rank reads its share.

Where a source is cut follows from the source alone, never from the ranks. A stream's sample goes by
those cuts, and a stored run finds its test rows by that sample, so they must not move.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.privacy import MOST_CATEGORIES
from rbmlab.io.examples import Examples
from rbmlab.io.frames import expand_lists

CELLS_PER_CHUNK, BYTES_PER_CHUNK, MOST_ROWS = 2**20, 2**23, 2**16
FEW_CHUNKS = 4
"""A source of up to about this many full chunks is small enough to be read whole."""


@dataclass
class Chunk:
    """Consecutive rows, indexed by their line or row in `file`. A list is still one cell."""

    number: int
    """Rises through the source, though not always by 1."""
    frame: pd.DataFrame
    file: Any
    progress: float | None = None
    """How much of this rank's share has been read with it, if that is known."""
    content: Any = None
    """The bytes that it was made of, if they are at hand."""

    @property
    def checksum(self) -> int:
        if self.content is not None:
            return zlib.crc32(self.content, self.number)
        total = self.number
        for values in _numeric_columns(expand_lists(self.frame.copy(deep=False))):
            total = zlib.crc32(np.ascontiguousarray(values).data, total)
        return total


def _numeric_columns(frame: pd.DataFrame) -> Iterator[Any]:
    """The columns in order, with hashes for what is no number. Numbers of one dtype are batched."""
    stop = 0
    for dtype, run in groupby(frame.dtypes):
        start, stop = stop, stop + len([*run])
        part = frame.iloc[:, start:stop]
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            yield part.to_numpy().T
            continue
        for _, cells in part.items():
            cells = cells.map(str) if cells.dtype == object else cells
            yield pd.util.hash_pandas_object(cells, index=False, categorize=False)


class Stream(ABC):
    is_small: bool
    has_several_files = False
    has_fixed_columns = True
    ignore: Sequence[Any] = ()

    @abstractmethod
    def chunks(self, ranks: Ranks) -> Iterator[Chunk]:
        """This rank's share."""

    def index_offset(self, ranks: Ranks) -> int:
        """What to add to the index of the chunks just read. Every rank must call it, or none."""
        return 0

    def examples(self, frame: pd.DataFrame) -> Examples:
        """Some of its rows, as the reader of the whole source would give them."""
        return Examples(expand_lists(frame, self.ignore))

    def source_row_numbers(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        """Within it, messages about those `examples` name their rows as the source does."""
        return nullcontext()


def rows_per_chunk(columns: int, bytes_per_row: float) -> int:
    fitting = min(CELLS_PER_CHUNK // max(1, columns), BYTES_PER_CHUNK // max(1, bytes_per_row))
    return max(1, int(min(fitting, MOST_ROWS)))


def share_of(count: int, ranks: Ranks) -> range:
    """This rank's run of that many chunks."""
    return range(count * ranks.rank // ranks.size, count * (ranks.rank + 1) // ranks.size)


def progress_at(number: int, share: range) -> float:
    return min(1, (number + 1 - share.start) / len(share))


def concat_frames(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """As `pd.concat`, but a categorical column stays so, though its parts' categories differ."""
    frames = list(frames)
    combined = pd.concat(frames)
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            cells = combined[name].astype("category").cat.remove_unused_categories()
            levels = pd.Index([], object)
            for part in [*(frame[name] for frame in frames), cells]:
                levels = levels.union(part.cat.categories, sort=False)
            few = len(levels) <= MOST_CATEGORIES
            combined[name] = cells.cat.set_categories(levels) if few else cells
    combined.attrs = dict(frames[0].attrs)
    return combined
