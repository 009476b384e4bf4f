"""Where batches come from. They follow from the seed and the epoch, so none need be stored."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rbmlab.core.draws import seeded
from rbmlab.core.objective import Batch
from rbmlab.core.ranks import Ranks
from rbmlab.data.rows import Rows


@dataclass
class Numbered:
    """Batches by their rows' numbers, from which a fast update can gather them itself."""

    numbers: Sequence[Tensor]
    take: Callable[[Tensor], Batch]

    def __iter__(self) -> Iterator[Batch]:
        return map(self.take, self.numbers)


@dataclass
class Source:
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

    def __post_init__(self) -> None:
        self._epoch = -1
        self._numbers: Sequence[Tensor] = ()

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def batches(self, epoch: int, start: int, stop: int) -> Numbered:
        """Some consecutive batches of an epoch, each made when it is asked for."""
        if epoch != self._epoch:
            order = self.shuffled(self.stage, "order", epoch)
            self._epoch, self._numbers = epoch, order.tensor_split(len(self), -1)
        return Numbered(self._numbers[start:stop], self.take)

    def starts(self, count: int) -> Batch:
        """The rows from which `count` chains start."""
        return self.take(self.first_numbers(count))

    def first_numbers(self, count: int) -> Tensor:
        order = self.shuffled("chains")
        return order[..., torch.arange(count, device=order.device) % len(self.rows)]

    def shuffled(self, *key: object) -> Tensor:
        """The rows' numbers in an order that follows from the seed and the key."""
        return torch.randperm(len(self.rows), generator=seeded(self.seed, *key))

    def take(self, numbers: Tensor) -> Batch:
        return self.to_batch(self.rows.take(self.ranks.share(numbers)), numbers.shape[-1])
