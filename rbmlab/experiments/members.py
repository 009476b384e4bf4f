"""The rows and weights of a stack's members, side by side."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rbmlab.core.rbm import Visible
from rbmlab.data.rows import Rows


class MemberRows:
    """Each member's rows, laid end to end. Rows that members share are held once."""

    def __init__(self, members: list[Rows], seeds: list[int]) -> None:
        self.members, self.count, self.seeds = members, len(members[0]), list(dict.fromkeys(seeds))
        parts = {id(rows): rows for rows in members}
        places = {key: place * self.count for place, key in enumerate(parts)}
        self.labels = torch.cat([rows.labels for rows in parts.values()])
        self.blocks = {
            name: torch.cat([rows.blocks[name] for rows in parts.values()])
            for name in members[0].blocks
        }
        self.starts = self.labels.new_tensor([places[id(rows)] for rows in members])[:, None]
        self.owners = self.labels.new_tensor([self.seeds.index(seed) for seed in seeds])

    def numbers(self, of_seed: Callable[[int], Tensor]) -> Tensor:
        """Row numbers for `take`, [members, rows], from those that each seed picks."""
        picked = torch.stack([of_seed(seed) for seed in self.seeds]).to(self.starts)
        return picked.index_select(0, self.owners).add_(self.starts)

    def take(self, numbers: Tensor) -> Visible:
        return {k: nn.functional.embedding(numbers, v) for k, v in self.blocks.items()}


class Best:
    """Each member's weights at its best score so far. Scores are pairs, compared in order."""

    def __init__(self, trained: list[nn.Parameter]) -> None:
        self.trained = trained
        self.kept: list[Tensor] = []

    def consider(self, scores: Tensor) -> None:
        if not self.kept:
            self.kept = [scores, *(parameter.clone() for parameter in self.trained)]
        first, second = (scores - self.kept[0]).unbind(-1)
        better = (first > 0) | ((first == 0) & (second > 0))
        for old, new in zip(self.kept, [scores, *self.trained], strict=True):
            torch.where(along(better, old), new, old, out=old)

    def restore(self) -> None:
        for parameter, kept in zip(self.trained, self.kept[1:], strict=False):
            parameter.copy_(kept)


def along(numbers: Tensor, like: Tensor) -> Tensor:
    """One number a member, shaped to broadcast against `like`."""
    return numbers.view(-1, *[1] * (like.ndim - 1))


def gather(stack: nn.Module, members: Sequence[nn.Module]) -> list[nn.Parameter]:
    """Give `stack` its members' parameters, along a new first axis."""
    for parameter, *own in zip(*(m.parameters() for m in (stack, *members)), strict=True):
        parameter.data = torch.stack(own)
    return list(stack.parameters())


def scatter(stack: nn.Module, members: Sequence[nn.Module]) -> None:
    """The inverse of `gather`."""
    for parameter, *own in zip(*(m.parameters() for m in (stack, *members)), strict=True):
        torch._foreach_copy_(own, list(parameter))
