"""What every stream is: numbered pieces, of which a rank reads its share.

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
from rbmlab.io.frames import spread

CELLS_A_PIECE, BYTES_A_PIECE, MOST_ROWS = 2**20, 2**23, 2**16
FEW_PIECES = 4
"""A source of up to about this many full pieces is small enough to be read whole."""


@dataclass
class Chunk:
    """Consecutive rows, indexed by their line or row in `file`. A list is still one cell."""

    number: int
    """Rises through the source."""
    frame: pd.DataFrame
    file: Any
    done: float | None = None
    """How much of this rank's share has been read with it, if that is known."""
    content: Any = None
    """The bytes that it was made of, if they are at hand."""

    @property
    def checksum(self) -> int:
        if self.content is not None:
            return zlib.crc32(self.content, self.number)
        total = self.number
        for values in _as_numbers(spread(self.frame.copy(deep=False))):
            total = zlib.crc32(np.ascontiguousarray(values).data, total)
        return total


def _as_numbers(frame: pd.DataFrame) -> Iterator[Any]:
    """The columns in order, with hashes for what is no number. Like ones come together."""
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
    def pieces(self, ranks: Ranks) -> Iterator[Chunk]:
        """This rank's share."""

    def offset(self, ranks: Ranks) -> int:
        """What the index of the pieces just read was too low by. Every rank must ask, or none."""
        return 0

    def examples(self, frame: pd.DataFrame) -> Examples:
        """Some of its rows, as the reader of the whole source would give them."""
        return Examples(spread(frame, self.ignore))

    def numbering(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        """Within it, messages about those `examples` name their rows as the source does."""
        return nullcontext()


def rows_a_piece(columns: int, bytes_a_row: float) -> int:
    most = min(CELLS_A_PIECE // max(1, columns), BYTES_A_PIECE // max(1, bytes_a_row), MOST_ROWS)
    return max(1, int(most))


def share_of(count: int, ranks: Ranks) -> range:
    """This rank's run of that many pieces."""
    return range(count * ranks.rank // ranks.size, count * (ranks.rank + 1) // ranks.size)


def done_with(number: int, share: range) -> float:
    return min(1, (number + 1 - share.start) / len(share))


def joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One below the other. A column of categories stays one, though each part has its own."""
    frames = list(frames)
    whole = pd.concat(frames)
    for name, dtype in frames[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            cells = whole[name].astype("category").cat.remove_unused_categories()
            levels = pd.Index([], object)
            for own in [*(frame[name] for frame in frames), cells]:
                levels = levels.union(own.cat.categories, sort=False)
            few = len(levels) <= MOST_CATEGORIES
            whole[name] = cells.cat.set_categories(levels) if few else cells
    whole.attrs = dict(frames[0].attrs)
    return whole
