"""Which rows a stage takes when. All of it follows from the seed, so nothing need be stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from rbmlab.core.draws import seeded


def epoch_order(rows: int, seed: int, stage: str, epoch: int) -> Tensor:
    """The order in which an epoch takes the rows."""
    return torch.randperm(rows, generator=seeded(seed, stage, "order", epoch))


def chain_rows(rows: int, seed: int, count: int) -> Tensor:
    """The rows from which `count` chains start."""
    return torch.randperm(rows, generator=seeded(seed, "chains"))[torch.arange(count) % rows]


class Steps:
    """A fixed list of things to do, in the place of a DataLoader."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)
