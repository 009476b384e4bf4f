"""Where batches come from. They follow from the seed and the epoch, so none need be stored."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor

from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.units import Units
from rbmlab.data.rows import Rows, resample_by_weight

BATCHES_PER_IMPUTATION = 100
"""The missing cells of this many batches are drawn together: the model must not move far."""


class Noise(NamedTuple):
    """What is done to rows each time that they are taken."""

    drawn: Sequence[str] = ()
    """The blocks whose fractions are drawn as 0 or 1."""
    dropout: float = 0.0
    """The share of a document's distinct words that is left out."""
    units: Mapping[str, Units] = {}
    """The units through whose `from_data` its blocks have yet to pass."""


@dataclass
class IndexedBatches:
    """Batches as row indices, from which a fast update can gather them itself."""

    rows: Rows
    order: Tensor
    edges: list[int]
    """Where each batch begins in `order`, and where the last ends."""
    take: Callable[[Tensor], Batch]
    noise: Noise = Noise()  # noqa: RUF009

    @classmethod
    def of(cls, batch: Batch) -> Self:
        """A whole batch that is already made."""
        assert batch.targets is not None and len(batch.targets) == batch.size
        rows = Rows(batch.visible, batch.targets, batch.weights)
        return cls(rows, torch.arange(batch.size), [0, batch.size], lambda _: batch)

    @property
    def numbers(self) -> Iterator[Tensor]:
        return (self.order[..., start:stop] for start, stop in pairwise(self.edges))

    @property
    def sizes(self) -> list[int]:
        """Of the batches, over all ranks."""
        return [stop - start for start, stop in pairwise(self.edges)]

    def between(self, start: int, stop: int) -> Self:
        """Those with these numbers, as far as there are any."""
        some = copy.copy(self)
        some.edges = self.edges[start : stop + 1]
        return some

    def shares(self, ranks: Ranks) -> Iterator[Tensor]:
        """This rank's indices of each batch."""
        return map(ranks.share, self.numbers)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.take, self.numbers)


@dataclass
class BatchSource:
    """This rank's share of each batch of a stage. Its length is the batches in an epoch.

    The rows are shuffled for each epoch, and cut into equal batches of at most `batch_size`.
    """

    rows: Rows
    batch_size: int
    seed: int
    stage: str
    ranks: Ranks
    to_batch: Callable[[Rows, int], Batch]
    """Makes a batch of this rank's rows and the size over all ranks."""
    noise: Noise = Noise()  # noqa: RUF009
    """What `to_batch` does."""
    repeats: bool = False
    """Whether rows with weights come as often as those say, and not once each."""

    def __post_init__(self) -> None:
        self._epoch, self._order = -1, torch.empty(0)
        count = math.ceil(len(self.rows) / self.batch_size)
        size, longer = divmod(len(self.rows), max(count, 1))
        self._edges = [number * size + min(number, longer) for number in range(count + 1)]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def batches(self, epoch: int, start: int, stop: int) -> IndexedBatches:
        """Some consecutive batches of an epoch, each made when it is asked for."""
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self.shuffled(self.stage, "order", epoch)
        return IndexedBatches(
            self.rows, self._order, self._edges[start : stop + 1], self.take, self.noise
        )

    def at_once(self, position: int) -> int:
        """How many batches from that one on can be asked for together."""
        return len(self) - position

    def data_of(self, data: Rows, epoch: int, number: int) -> Rows:
        """This rank's part of a batch, as the rows of the `data` that its own rows stand for."""
        return data.take(*self.batches(epoch, number, number + 1).shares(self.ranks))

    def starts(self, count: int) -> Batch:
        """The rows from which `count` chains start."""
        return self.take(self.chain_start_indices(count))

    def chain_start_indices(self, count: int) -> Tensor:
        order = self.shuffled("chains")
        return order[..., torch.arange(count, device=order.device) % order.shape[-1]]

    def shuffled(self, *key: object) -> Tensor:
        """The row indices in an order that follows from the seed and the key."""
        generator = seeded(self.seed, *key)
        if self.repeats and self.rows.weights is not None:
            return resample_by_weight(self.rows.weights, generator)
        return torch.randperm(len(self.rows), generator=generator)

    def take(self, indices: Tensor) -> Batch:
        return self.to_batch(self.rows.take(self.ranks.share(indices)), indices.shape[-1])
