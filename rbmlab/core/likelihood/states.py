"""The states of discrete units, numbered."""

import math
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from rbmlab.core.units import Units


class States:
    """Independent groups of units, each with a few states.

    `table[k]` holds every group's k-th state side by side (its last, if it has fewer), and
    `group` holds the group of each unit.
    """

    def __init__(self, groups: list[Tensor], like: Tensor) -> None:
        sizes = [len(group) for group in groups]
        self.count = math.prod(sizes)
        rows = torch.arange(max(sizes))
        padded = {g: g[rows.clamp(max=len(g) - 1)] for g in {*groups}}  # most are one tensor
        self.table = torch.cat([padded[group] for group in groups], -1).to(like)
        self.choices = torch.tensor(sizes, device=like.device)
        widths = torch.tensor([group.shape[1] for group in groups], device=like.device)
        self.group = torch.repeat_interleave(widths)

    @classmethod
    def of(cls, blocks: list[tuple[Units, int]], like: Tensor) -> Self | None:
        """The states of several (units, size) side by side, or None if any has infinitely many."""
        groups: list[Tensor] = []
        for units, size in blocks:
            if (states := units.states(size)) is None:
                return None
            groups += states
        return cls(groups, like)

    def batches(self, rows: int) -> Iterator[Tensor]:
        """Every state, `rows` at a time."""
        strides = self.choices.cumprod(0) // self.choices
        for start in range(0, self.count, rows):
            numbers = torch.arange(start, min(start + rows, self.count), device=strides.device)
            digits = numbers[:, None] // strides % self.choices
            yield self.table.gather(0, digits[:, self.group])

    def contains(self, values: Tensor) -> Tensor:
        """Whether each row of `values` is a state, and not a blend of states such as grey."""
        matched = torch.zeros(len(values), len(self.choices), device=values.device).bool()
        for state in self.table:
            distance = torch.zeros_like(matched, dtype=values.dtype)
            matched |= distance.index_add_(1, self.group, (values - state).abs()) < 1e-4
        return matched.all(-1)
