"""A stage's batches from a spill. Like all batches, they follow from the seed and the epoch.

An epoch takes a rank's blocks in an order that interleaves all parts of the source. It reads and
shuffles a window of that order at a time, and prepares a stretch of consecutive batches at a time.
Each rank gives every batch rows in proportion to its share of them all, which may be none.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from rbmlab.core.labels import UNLABELLED
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded, systematic_resample
from rbmlab.core.ranks import Ranks
from rbmlab.data.batches import BATCHES_PER_IMPUTATION, BatchSource, IndexedBatches, Noise
from rbmlab.data.rows import Rows
from rbmlab.data.streams.spill import LABELLED, ROWS, WEIGHT, Spill
from rbmlab.io.examples import Array

BYTES_PER_STRETCH, MOST_BATCHES_PER_STRETCH = 2**23, 500


class Windows:
    """This rank's rows of each batch. By `WEIGHT`, a row comes as often as its weight says."""

    def __init__(self, spill: Spill, measure: int, batch_size: int, *key: object) -> None:
        self.spill, self.measure, self.key = spill, measure, (*key, spill.ranks.rank)
        ends = np.r_[0, spill.shares[:, measure].cumsum()]
        ends = (ends * len(spill) / ends[-1] if measure == WEIGHT else ends).round().astype(int)
        self.first, self.last = int(ends[spill.ranks.rank]), int(ends[spill.ranks.rank + 1])
        self.total = int(ends[-1])
        self.count = -(-self.total // batch_size)
        self.largest_share = -(-int(np.diff(ends).max()) // self.count)
        """The most rows that any rank gives to one batch."""
        self._cached_order: tuple[int, Array, Array] | None = None
        self._cached_window: tuple[tuple[int, int], Rows, torch.Tensor] | None = None

    def _dealt(self, rows: int, batches: int) -> int:
        """How many of that many rows, dealt like cards to all batches, go to the first ones."""
        return rows // self.count * batches + min(rows % self.count, batches)

    def rows_before(self, batch: int) -> int:
        """This rank's rows before that batch."""
        return self._dealt(self.last, batch) - self._dealt(self.first, batch)

    def size(self, batch: int) -> int:
        return self._dealt(self.total, batch + 1) - self._dealt(self.total, batch)

    def rows(self, epoch: int, start: int, stop: int) -> Rows:
        """A new copy of those batches' rows."""
        length, parts = max(1, self.spill.window // self.largest_share), []
        cuts = [start, *range(start - start % length + length, stop, length), stop]
        for low, high in pairwise(cuts):
            first = low - low % length
            rows, order = self._window(epoch, first, min(first + length, self.count))
            begin, end = (self.rows_before(at) - self.rows_before(first) for at in (low, high))
            parts.append(rows.take(order[begin:end]))
        return Rows.joined(parts)

    def _window(self, epoch: int, start: int, stop: int) -> tuple[Rows, torch.Tensor]:
        if self._cached_window is None or self._cached_window[0] != (epoch, start):
            self._cached_window = None  # so that two are never in memory at once
            low, high = self.rows_before(start), self.rows_before(stop)
            order, edges = self._block_order(epoch)
            parts = []
            for at in range(edges.searchsorted(low, "right") - 1, edges.searchsorted(high)):
                first, last = edges[at : at + 2].tolist()
                if first < last:
                    block = self._rows_of_block(int(order[at]), last - first, epoch)
                    parts.append(block[max(0, low - first) : high - first])
            shuffled = torch.randperm(high - low, generator=seeded(*self.key, epoch, start))
            self._cached_window = (epoch, start), self.spill.rows(parts), shuffled
        return self._cached_window[1:]

    def _block_order(self, epoch: int) -> tuple[Array, Array]:
        """The blocks in the epoch's order, and how many rows come before each, and after all."""
        if self._cached_order is None or self._cached_order[0] != epoch:
            generator = np.random.default_rng(seeded(*self.key, "blocks", epoch).initial_seed())
            # Each segment's blocks are spaced evenly over the epoch.
            counts = map(len, self.spill.segments)
            times = [(generator.permutation(n) + generator.random()) / n for n in counts]
            order = np.concatenate([[], *times]).argsort(kind="stable")
            edges = np.r_[0, self.spill.blocks[order, self.measure].cumsum()]
            if self.measure == WEIGHT and edges[-1]:
                edges = edges / edges[-1] * (self.last - self.first) + 0.999 * generator.random()
            self._cached_order = epoch, order, edges.astype(int)
        return self._cached_order[1:]

    def _rows_of_block(self, number: int, count: int, epoch: int) -> pa.RecordBatch:
        block = self.spill.block(number)
        if self.measure == WEIGHT:
            scores = torch.tensor(block["weights"].to_numpy()).log()
            return block.take(
                systematic_resample(scores, count, seeded(*self.key, epoch, "of", number)).numpy()
            )
        is_whole = self.measure == ROWS or count == len(block)
        return block if is_whole else block.filter(block["labels"].to_numpy() != UNLABELLED)


class LocalBatches(IndexedBatches):
    """Batches of rows that are all this rank's, and in order."""

    def __init__(
        self,
        rows: Rows,
        edges: list[int],
        sizes: list[int],
        to_batch: Callable[[Rows, int], Batch],
        noise: Noise,
    ) -> None:
        self.rows, self.order, self.edges = rows, torch.arange(len(rows)), edges
        self._sizes, self.to_batch, self.noise = sizes, to_batch, noise

    @property
    def sizes(self) -> list[int]:
        return self._sizes

    def between(self, start: int, stop: int) -> Self:
        some = super().between(start, stop)
        some._sizes = self._sizes[start:stop]
        return some

    def shares(self, ranks: Ranks) -> Iterator[torch.Tensor]:
        return self.numbers

    def __iter__(self) -> Iterator[Batch]:
        return map(self.to_batch, map(self.rows.take, self.numbers), self.sizes)


@dataclass(kw_only=True)
class StreamedBatches(BatchSource):
    """Its `rows` are a sample, from which chains start. Its batches come from the `spill`."""

    spill: Spill
    labelled: bool
    """Whether rows without a label are left out."""
    ready: Callable[[Rows, int, int], Rows]
    """Makes the data's rows the stage's, given the epoch and the first batch that they are for."""

    def __post_init__(self) -> None:
        resample_by_weight = self.repeats and self.spill.has_weights
        measure = LABELLED if self.labelled else WEIGHT if resample_by_weight else ROWS
        self.windows = Windows(self.spill, measure, self.batch_size, self.seed, self.stage)
        bytes_per_row = max(self.spill.bytes_per_row, self.rows.bytes / len(self.rows))
        fitting = BYTES_PER_STRETCH // (bytes_per_row * self.windows.largest_share)
        most = BATCHES_PER_IMPUTATION if self.spill.has_missing else MOST_BATCHES_PER_STRETCH
        self.stretch = int(max(1, min(most, fitting)))
        self._cached_stretch: tuple[tuple[int, int], Rows] | None = None

    def __len__(self) -> int:
        return self.windows.count

    def at_once(self, position: int) -> int:
        return self.stretch - position % self.stretch

    def batches(self, epoch: int, start: int, stop: int) -> IndexedBatches:
        first, windows = start - start % self.stretch, self.windows
        if self._cached_stretch is None or self._cached_stretch[0] != (epoch, first):
            self._cached_stretch = None  # so that two are never in memory at once
            rows = windows.rows(epoch, first, min(first + self.stretch, len(self)))
            self._cached_stretch = (epoch, first), self.ready(rows, epoch, first)
        rows, before = self._cached_stretch[1], windows.rows_before(first)
        edges = [windows.rows_before(at) - before for at in range(start, stop + 1)]
        assert edges[-1] <= len(rows)
        sizes = [*map(windows.size, range(start, stop))]
        return LocalBatches(rows, edges, sizes, self.to_batch, self.noise)

    def data_of(self, data: Rows, epoch: int, number: int) -> Rows:
        return self.windows.rows(epoch, number, number + 1)
