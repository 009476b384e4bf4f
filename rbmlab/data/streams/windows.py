"""A stage's batches from a spill. Like all batches, they follow from the seed and the epoch.

An epoch takes a rank's blocks in an order in which every part of the source is always near. A
window of that order is read and shuffled at a time, and a stretch of the window is made ready at a
time. Each rank gives every batch as many rows as its share of them all says, which may be none.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch

from rbmlab.core.labels import UNLABELLED
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import picks, seeded
from rbmlab.core.ranks import Ranks
from rbmlab.data.batches import BATCHES_WITH_GAPS, BatchSource, Noise, Numbered
from rbmlab.data.rows import Rows
from rbmlab.data.streams.spill import LABELLED, ROWS, WEIGHT, Spill
from rbmlab.io.examples import Array

BYTES_A_STRETCH, MOST_BATCHES_A_STRETCH = 2**23, 500


class Windows:
    """This rank's rows of each batch. By `WEIGHT`, a row comes as often as its weight says."""

    def __init__(self, spill: Spill, measure: int, batch_size: int, *key: object) -> None:
        self.spill, self.measure, self.key = spill, measure, (*key, spill.ranks.rank)
        ends = np.r_[0, spill.shares[:, measure].cumsum()]
        ends = (ends * len(spill) / ends[-1] if measure == WEIGHT else ends).round().astype(int)
        self.first, self.last = ends[spill.ranks.rank :][:2].tolist()
        self.total = int(ends[-1])
        self.count = -(-self.total // batch_size)
        self.largest_share = -(-int(np.diff(ends).max()) // self.count)
        """Of one batch."""
        self._plan: tuple[int, Array, Array] | None = None
        self._held: tuple[tuple[int, int], Rows, torch.Tensor] | None = None

    def _dealt(self, rows: int, batches: int) -> int:
        """How many of that many rows, dealt like cards to all batches, go to the first ones."""
        return rows // self.count * batches + min(rows % self.count, batches)

    def edge(self, batch: int) -> int:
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
            at = self.edge(first)
            parts.append(rows.take(order[self.edge(low) - at : self.edge(high) - at]))
        return Rows.joined(parts)

    def _window(self, epoch: int, start: int, stop: int) -> tuple[Rows, torch.Tensor]:
        if self._held is None or self._held[0] != (epoch, start):
            self._held, (low, high) = None, map(self.edge, (start, stop))
            order, edges = self._blocks(epoch)
            parts = []
            for at in range(edges.searchsorted(low, "right") - 1, edges.searchsorted(high)):
                first, last = edges[at : at + 2].tolist()
                if first < last:
                    own = self._of_block(int(order[at]), last - first, epoch)
                    parts.append(own[max(0, low - first) : high - first])
            shuffled = torch.randperm(high - low, generator=seeded(*self.key, epoch, start))
            self._held = (epoch, start), self.spill.rows(parts), shuffled
        return self._held[1:]

    def _blocks(self, epoch: int) -> tuple[Array, Array]:
        """The blocks in the epoch's order, and how many rows come before each, and after all."""
        if self._plan is None or self._plan[0] != epoch:
            chance = np.random.default_rng(seeded(*self.key, "blocks", epoch).initial_seed())
            # Each load's blocks are spaced evenly over the epoch.
            times = [
                (chance.permutation(n) + chance.random()) / n for n in map(len, self.spill.loads)
            ]
            order = np.concatenate([[], *times]).argsort(kind="stable")
            edges = np.r_[0, self.spill.blocks[order, self.measure].cumsum()]
            if self.measure == WEIGHT and edges[-1]:
                edges = edges / edges[-1] * (self.last - self.first) + 0.999 * chance.random()
            self._plan = epoch, order, edges.astype(int)
        return self._plan[1:]

    def _of_block(self, number: int, count: int, epoch: int) -> pa.RecordBatch:
        block = self.spill.block(number)
        if self.measure == WEIGHT:
            scores = torch.tensor(block["weights"].to_numpy()).log()
            return block.take(picks(scores, count, seeded(*self.key, epoch, "of", number)).numpy())
        is_whole = self.measure == ROWS or count == len(block)
        return block if is_whole else block.filter(block["labels"].to_numpy() != UNLABELLED)


class Dealt(Numbered):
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

    def shares(self, ranks: Ranks) -> Iterator[torch.Tensor]:
        return self.numbers

    def __iter__(self) -> Iterator[Batch]:
        return map(self.to_batch, map(self.rows.take, self.numbers), self.sizes)


@dataclass(kw_only=True)
class Streamed(BatchSource):
    """Its `rows` are a sample, from which chains start. Its batches come from the `spill`."""

    spill: Spill
    labelled: bool
    """Whether rows without a label are left out."""
    ready: Callable[[Rows, int, int], Rows]
    """Makes the data's rows the stage's, given the epoch and the first batch that they are for."""

    def __post_init__(self) -> None:
        by_weight = self.repeats and self.spill.has_weights
        measure = LABELLED if self.labelled else WEIGHT if by_weight else ROWS
        self.windows = Windows(self.spill, measure, self.batch_size, self.seed, self.stage)
        a_row = max(self.spill.bytes_a_row, self.rows.bytes / len(self.rows))
        fitting = BYTES_A_STRETCH // (a_row * self.windows.largest_share)
        most = BATCHES_WITH_GAPS if self.spill.has_gaps else MOST_BATCHES_A_STRETCH
        self.stretch = int(max(1, min(most, fitting)))
        self._ready: tuple[tuple[int, int], Rows] | None = None

    def __len__(self) -> int:
        return self.windows.count

    def at_once(self, position: int) -> int:
        return self.stretch - position % self.stretch

    def batches(self, epoch: int, start: int, stop: int) -> Numbered:
        first, windows = start - start % self.stretch, self.windows
        if self._ready is None or self._ready[0] != (epoch, first):
            self._ready, last = None, min(first + self.stretch, len(self))
            self._ready = (epoch, first), self.ready(windows.rows(epoch, first, last), epoch, first)
        rows, before = self._ready[1], windows.edge(first)
        edges = [windows.edge(at) - before for at in range(start, stop + 1)]
        assert edges[-1] <= len(rows)
        sizes = [*map(windows.size, range(start, stop))]
        return Dealt(rows, edges, sizes, self.to_batch, self.noise)

    def data_of(self, data: Rows, epoch: int, number: int) -> Rows:
        return self.windows.rows(epoch, number, number + 1)
