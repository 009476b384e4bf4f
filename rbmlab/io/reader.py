"""What reads a format: numbered batches of rows, which memory joins and a stream does not.

Where a stream is cut follows from the source alone, never from the ranks. Its sample goes by those
cuts, and a stored run finds its test rows by that sample, so they must not move.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.core.ranks import Ranks
from rbmlab.errors import counted, require
from rbmlab.io.examples import Array, Examples, Expected
from rbmlab.io.frames import expand_lists
from rbmlab.memory import BYTES_PER_CELL, STREAM_ADVICE, require_room
from rbmlab.progress import Bar

CELLS_PER_BATCH, BYTES_PER_BATCH, MOST_ROWS = 2**20, 2**23, 2**16
FEW_BATCHES = 4
"""A source of up to about this many full batches is small enough to be read whole."""
BYTES_PER_LINE = 64


class Batch(NamedTuple):
    number: int
    """Rises through the source, though not always by 1."""
    table: Any
    """Arrow's table of its rows. Those of an array stay an array."""
    lines: Array
    """Each row's line or number in the `file`, from 1."""
    file: Any
    done: float | None
    """The share of this rank's work that ends with it, if that is known."""
    content: Any = None
    """The text or the bytes that it was made of, if they are at hand."""


class Reader(ABC):
    is_small: bool
    is_pipe = has_several_files = False
    has_fixed_columns = True
    has_only_text = False
    """Whether joining batches changes no column's type."""
    line_offset = 0
    """What to add to the lines of the pass that has just ended."""
    memory_per_byte, memory_advice = 4, STREAM_ADVICE
    expected: Expected

    @abstractmethod
    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        """This rank's share."""

    @abstractmethod
    def frame(self, table: Any, lines: Array) -> pd.DataFrame:
        """Rows by their lines. A list is still one cell."""

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(expand_lists(frame, self.expected.ignore))

    def source_row_numbers(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        """Within it, messages about those `examples` name their rows as the source does."""
        return nullcontext()

    def tracked(self, title: str, ranks: Ranks) -> Iterator[Batch]:
        """The batches, under a progress bar that also covers what is done with each."""
        with Bar(title) as bar:
            rows, done = 0, 0.0
            for batch in self.batches(ranks):
                if not self.is_small:
                    step = (batch.done or 0) - done
                    bar.update(batch.done and done, step, counted(rows, "row") * bool(rows))
                yield batch
                rows, done = rows + len(batch.table), batch.done or 0

    def within_memory(self) -> Iterator[Batch]:
        """All batches, but refused as soon as they show that the whole would not fit."""
        needed = held = 0
        for batch in self.tracked("Reading", Ranks()):
            text, cells = batch.content or "", len(batch.table) * batch.table.num_columns
            size = len(text) or batch.table.nbytes
            by_count = BYTES_PER_CELL * cells, BYTES_PER_LINE * text.count("\n")
            needed, held = needed + max(*by_count, self.memory_per_byte * size), held + size
            whole = needed / (batch.done or 1) - held
            require_room(whole, "Reading it needs about", self.memory_advice)
            yield batch

    def read(self) -> Examples:
        batches = [batch._replace(content=None) for batch in self.within_memory()]
        require(any(len(batch.table) for batch in batches), "It has no rows.")
        table, lines = joined(batches)
        lines = np.arange(len(lines)) + 1 if self.has_several_files else lines
        return self.examples(self.frame(table, lines))


def joined(batches: Sequence[Batch]) -> tuple[Any, Array]:
    """Their table and their lines."""
    tables = [batch.table for batch in batches]
    table = pa.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
    return table, np.concatenate([batch.lines for batch in batches])


def rows_per_batch(columns: int, bytes_per_row: float) -> int:
    fitting = min(CELLS_PER_BATCH // max(1, columns), BYTES_PER_BATCH // max(1, bytes_per_row))
    return max(1, int(min(fitting, MOST_ROWS)))


def is_small(cells: int, size: float) -> bool:
    return cells <= FEW_BATCHES * CELLS_PER_BATCH and size <= FEW_BATCHES * BYTES_PER_BATCH


def share_of(count: int, ranks: Ranks) -> range:
    """This rank's run of that many batches."""
    return range(count * ranks.rank // ranks.size, count * (ranks.rank + 1) // ranks.size)


def done_with(number: int, share: range) -> float:
    return min(1, (number + 1 - share.start) / len(share))
