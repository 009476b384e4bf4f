"""One-hot units."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.core.random import choice
from rbmlab.core.units.base import Units
from rbmlab.errors import require


class Categorical(Units):
    """Groups of units in which exactly one is on, by a softmax over the group's field.

    Args:
        sizes: The size of each group, or one size for all. By default the block is one group.
    """

    slots: Tensor
    padding: Tensor
    places: Tensor
    starts: Tensor
    widths: Tensor
    owners: Tensor

    def __init__(self, sizes: int | list[int] | None = None) -> None:
        super().__init__()
        self.given_sizes = sizes

    def setup(self, size: int) -> None:
        sizes = size if self.given_sizes is None else self.given_sizes
        self.sizes = [sizes] * (size // max(sizes, 1)) if isinstance(sizes, int) else list(sizes)
        require(
            sum(self.sizes) == size and min(self.sizes) > 0,
            f"Categorical groups of sizes {sizes} do not fill a block of {size} units.",
        )
        # Groups are worked on in bands, padded to a band's widest: at most twice their own width.
        widths = torch.tensor(self.sizes)
        starts, bands = widths.cumsum(0) - widths, widths.log2().ceil()
        members = [bands == band for band in bands.unique()]
        self.shapes = [(int(widths[own].max()), int(own.sum())) for own in members]
        steps = [torch.arange(width)[:, None] for width, _ in self.shapes]
        used = torch.cat(
            [(s < widths[own]).flatten() for s, own in zip(steps, members, strict=True)]
        )
        slots = torch.cat(
            [(s + starts[own]).flatten() for s, own in zip(steps, members, strict=True)]
        )
        buffers = {
            "slots": slots * used,
            "padding": torch.where(used, 0.0, -math.inf),
            "places": used.nonzero()[:, 0][slots[used].argsort()],
            "starts": torch.cat([starts[own] for own in members]),
            "widths": widths,
            "owners": torch.repeat_interleave(widths),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def _bands(self, values: Tensor) -> list[Tensor]:
        """[..., size] -> for each band, [..., its widest group, its groups], padded with -inf."""
        if len(self.sizes) == 1:
            return [values.unsqueeze(-1)]
        padded = _picked(values, self.slots).add_(self.padding)
        parts = padded.split([math.prod(shape) for shape in self.shapes], -1)
        return [own.unflatten(-1, shape) for own, shape in zip(parts, self.shapes, strict=True)]

    def log_partition(self, field: Tensor) -> Tensor:
        return torch.cat([band.logsumexp(-2) for band in self._bands(field)], -1).sum(-1)

    def log_partitions(self, field: Tensor) -> Tensor:
        groups = [
            own.logsumexp(-1, keepdim=True).expand_as(own) for own in field.split(self.sizes, -1)
        ]
        return torch.cat([own / own.shape[-1] for own in groups], -1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        drawn = [choice(band.softmax(-2).mT, generator) for band in self._bands(field)]
        return torch.zeros_like(field).scatter_(-1, self.starts + torch.cat(drawn, -1), 1.0)

    def mean(self, field: Tensor) -> Tensor:
        means = [band.softmax(-2).flatten(-2) for band in self._bands(field)]
        return means[0] if len(self.sizes) == 1 else _picked(torch.cat(means, -1), self.places)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-7).log()

    def states(self, size: int) -> list[Tensor]:
        return [torch.eye(width) for width in self.sizes]

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, 1.0

    def in_gauge(self, weight: Tensor) -> Tensor:
        """The zero-sum gauge: each group's weights less their mean."""
        totals = weight.new_zeros(len(self.sizes), weight.shape[1]).index_add(
            0, self.owners, weight
        )
        return weight - (totals / self.widths[:, None])[self.owners]

    def check(self, values: Tensor) -> None:
        super().check(values)
        require(
            all((band.relu().sum(-2) - 1).abs().max() < 1e-3 for band in self._bands(values)),
            "Categorical units need one-hot data, but some groups do not add up to 1.",
        )


def _picked(values: Tensor, index: Tensor) -> Tensor:
    """values[..., index]. On the last axis, `gather` is the fastest way."""
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
