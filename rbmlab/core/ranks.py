"""The processes that share a batch."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
has_several_ranks = ContextVar("has_several_ranks", default=False)


@dataclass(frozen=True)
class Ranks:
    """This process's place among all of them. The default is a single process."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        """The running Trainer's ranks. A process group that the user's code made is ignored."""
        active = has_several_ranks.get() and dist.is_available() and dist.is_initialized()
        return cls(dist.get_rank(), dist.get_world_size()) if active else cls()

    def share(self, rows: Tensor) -> Tensor:
        """This rank's part of `rows`, unpadded and so perhaps empty."""
        return rows if self.size == 1 else rows.tensor_split(self.size)[self.rank]

    def sum(self, tensors: list[Tensor]) -> list[Tensor]:
        """Each tensor summed over the ranks, in one exchange."""
        if self.size == 1:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def sum_values(self, tensors: dict[T, Tensor]) -> dict[T, Tensor]:
        """The same for a dictionary of tensors."""
        if self.size == 1:
            return tensors
        return dict(zip(tensors, self.sum(list(tensors.values())), strict=True))

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values
