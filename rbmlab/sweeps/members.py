"""The rows and weights of a stack's members, side by side."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rbmlab.config.finetuning import FINETUNE
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.objectives.gradient import Batch
from rbmlab.data.batches import BatchSource
from rbmlab.data.rows import Rows


class MemberRows(BatchSource):
    """The members' sources laid end to end. Rows that members share are held once."""

    def __init__(self, members: list[BatchSource], to_batch: Callable[[Rows, int], Batch]) -> None:
        first = members[0]
        super().__init__(first.rows, first.batch_size, 0, first.stage, first.ranks, to_batch)
        keys = [id(next(iter(own.rows.blocks.values()))) for own in members]
        parts = {key: own.rows for key, own in zip(keys, members, strict=True)}
        self.by_seed = {own.seed: own for own in members}
        labels = torch.cat([rows.labels for rows in parts.values()])
        blocks = {
            name: torch.cat([rows.blocks[name] for rows in parts.values()])
            for name in first.rows.blocks
        }
        self.rows = Rows(blocks, labels)
        self.offsets = len(first.rows) * labels.new_tensor([[[*parts].index(k)] for k in keys])
        self.owners = labels.new_tensor([[*self.by_seed].index(own.seed) for own in members])

    def shuffled(self, *key: object) -> Tensor:
        """Each member's own order: [members, rows]."""
        orders = torch.stack([own.shuffled(*key) for own in self.by_seed.values()])
        return orders.to(self.offsets).index_select(0, self.owners).add_(self.offsets)

    def take(self, numbers: Tensor) -> Batch:
        blocks = {k: nn.functional.embedding(numbers, v) for k, v in self.rows.blocks.items()}
        if self.stage == FINETUNE:
            labels = self.rows.labels.take(numbers)
        else:  # no stack has a label block, so its pretraining reads no labels
            labels = numbers.new_full((), UNLABELLED).expand_as(numbers)
        return self.to_batch(Rows(blocks, labels), numbers.shape[-1])


def gather(stack: nn.Module, members: Sequence[nn.Module]) -> None:
    """Give `stack` its members' parameters, along a new first axis."""
    for parameter, *own in zip(*(m.parameters() for m in (stack, *members)), strict=True):
        parameter.data = torch.stack(own)


def scatter(stack: nn.Module, members: Sequence[nn.Module]) -> None:
    """The inverse of `gather`."""
    for parameter, *own in zip(*(m.parameters() for m in (stack, *members)), strict=True):
        for member, values in zip(own, parameter, strict=True):
            member.copy_(values)
