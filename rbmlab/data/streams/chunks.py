"""A reader's batches as frames, a chunk at a time."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.privacy import MOST_CATEGORIES
from rbmlab.io.examples import Array
from rbmlab.io.frames import expand_lists
from rbmlab.io.reader import Batch, Reader, joined

MOST_VALUES, MOST_BYTES = 2**21, 2**25
"""Of the rows that are preprocessed at once."""


class Chunk(NamedTuple):
    frame: pd.DataFrame
    ids: Array
    """For each row, its batch's number in the upper 32 bits, and its place in that batch."""
    file: Any
    checksum: int


def chunks_of(reader: Reader, title: str, ranks: Ranks, width: int = 1) -> Iterator[Chunk]:
    """This rank's rows. Batches of text are joined, since pandas has a cost for each column."""
    pending, rows, size = list[Batch](), 0, 0
    for batch in filter(lambda batch: len(batch.table), reader.tracked(title, ranks)):
        most = rows_at_once(max(width, batch.table.num_columns)) if reader.has_only_text else 0
        if pending and (rows + len(batch.table) > most or size > MOST_BYTES):
            yield _chunk(reader, pending)
            pending, rows, size = [], 0, 0
        pending.append(batch)
        rows, size = rows + len(batch.table), size + batch.table.nbytes
    if pending:
        yield _chunk(reader, pending)


def _chunk(reader: Reader, batches: list[Batch]) -> Chunk:
    frame = reader.frame(*joined(batches))
    ids = np.concatenate([(b.number << 32) + np.arange(len(b.table)) for b in batches])
    return Chunk(frame, ids, batches[0].file, sum(checksum(b, frame) for b in batches))


def checksum(batch: Batch, frame: pd.DataFrame) -> int:
    if (content := batch.content) is not None:
        return zlib.crc32(content.encode() if isinstance(content, str) else content, batch.number)
    total = batch.number
    for values in _numeric_columns(expand_lists(frame.copy(deep=False))):
        total = zlib.crc32(np.ascontiguousarray(values).data, total)
    return total


def rows_at_once(width: int) -> int:
    return max(1, MOST_VALUES // width)


def parts_of(rows: Array, width: int) -> Iterator[Array]:
    """Rows in parts that stay small when each has become that many values."""
    step = rows_at_once(width)
    return (rows[start : start + step] for start in range(0, len(rows), step))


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
