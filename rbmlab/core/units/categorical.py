"""One-hot units."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.core.random import choice
from rbmlab.core.units.base import Units
from rbmlab.errors import require

ALONE = 0.15
NEIGHBOURS = {0.25: 1.3, 0.06: 0.6}
"""A bin takes `ALONE` times its own step, and these gains times the mean step around it, by the
width of that neighbourhood as a share of the run."""


class Categorical(Units):
    """Groups of units in which exactly one is on, by a softmax over the group's field.

    Args:
        sizes: The size of each group, or one size for all. By default the block is one group.
        ordered: The start and the stop of each run of units that stand for a number's bins, in
            their order. Neighbours in a run share the steps of their weights.
        spikes: The units in those runs that stand for one common value, and so learn more alone.
    """

    slots: Tensor
    padding: Tensor
    places: Tensor
    starts: Tensor
    widths: Tensor
    owners: Tensor
    smoothing: Tensor
    """For each unit in a run, what it takes of the step of each unit in that run."""

    def __init__(
        self,
        sizes: int | list[int] | None = None,
        ordered: list[list[int]] | None = None,
        spikes: list[int] | None = None,
    ) -> None:
        super().__init__()
        self.given_sizes, self.ordered, self.spikes = sizes, ordered or [], spikes or []

    def setup(self, size: int) -> None:
        sizes = size if self.given_sizes is None else self.given_sizes
        self.sizes = [sizes] * (size // max(sizes, 1)) if isinstance(sizes, int) else list(sizes)
        require(
            sum(self.sizes) == size and min(self.sizes) > 0,
            f"Categorical groups of sizes {sizes} do not fill a block of {size} units.",
        )
        stops = [0, *(end for run in self.ordered for end in run), size]
        require(
            stops == sorted(stops) and all(len(run) == 2 for run in self.ordered),
            f"ordered must list rising pairs from 0 to {size}, not {self.ordered}.",
        )
        # Groups are worked on in bands, padded to a band's widest: at most twice their width.
        widths = torch.tensor(self.sizes)
        starts, bands = widths.cumsum(0) - widths, widths.log2().ceil()
        self.shapes, slot_parts, used_parts, band_starts = [], [], [], []
        for band in bands.unique():
            in_band = bands == band
            steps = torch.arange(int(widths[in_band].max()))[:, None]
            self.shapes.append((len(steps), int(in_band.sum())))
            slot_parts.append((steps + starts[in_band]).flatten())
            used_parts.append((steps < widths[in_band]).flatten())
            band_starts.append(starts[in_band])
        slots, used = torch.cat(slot_parts), torch.cat(used_parts)
        buffers = {
            "slots": slots * used,
            "padding": torch.where(used, 0.0, -math.inf),
            "places": used.nonzero()[:, 0][slots[used].argsort()],
            "starts": torch.cat(band_starts),
            "widths": widths,
            "owners": torch.repeat_interleave(widths),
            "smoothing": _smoothing(self.ordered, self.spikes, size),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def _bands(self, values: Tensor) -> list[Tensor]:
        """[..., size] -> for each band, [..., its widest group, its groups], padded with -inf."""
        if len(self.sizes) == 1:
            return [values.unsqueeze(-1)]
        if len(self.shapes) == 1 and math.prod(self.shapes[0]) == values.shape[-1]:
            return [torch.unflatten(values, -1, self.shapes[0][::-1]).mT]
        padded = _gather(values, self.slots).add_(self.padding)
        parts = padded.split([math.prod(shape) for shape in self.shapes], -1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def log_partition(self, field: Tensor) -> Tensor:
        return torch.cat([band.logsumexp(-2) for band in self._bands(field)], -1).sum(-1)

    def log_partitions(self, field: Tensor) -> Tensor:
        groups = field.split(self.sizes, -1)
        totals = [group.logsumexp(-1, keepdim=True).expand_as(group) for group in groups]
        return torch.cat([total / total.shape[-1] for total in totals], -1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        drawn = [choice(band.softmax(-2).mT, generator) for band in self._bands(field)]
        return torch.zeros_like(field).scatter_(-1, self.starts + torch.cat(drawn, -1), 1.0)

    def mean(self, field: Tensor) -> Tensor:
        means = [band.softmax(-2).flatten(-2) for band in self._bands(field)]
        return means[0] if len(self.sizes) == 1 else _gather(torch.cat(means, -1), self.places)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-7).log()

    def states(self, size: int) -> list[Tensor]:
        return [torch.eye(width) for width in self.sizes]

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, 1.0

    def in_gauge(self, weight: Tensor) -> Tensor:
        """The zero-sum gauge: each group's weights less their mean."""
        zeros = weight.new_zeros(len(self.sizes), weight.shape[1])
        totals = zeros.index_add(0, self.owners, weight)
        return weight - (totals / self.widths[:, None])[self.owners]

    def smooth(self, step: Tensor) -> Tensor:
        """S × step, in place, where S mixes the rows of neighbouring bins: [..., size, hidden]."""
        for start, stop in self.ordered:
            rows = step[..., start:stop, :]
            rows.copy_(self.smoothing[start:stop, : stop - start] @ rows)
        return step

    def check(self, values: Tensor) -> None:
        super().check(values)
        require(
            all((band.relu().sum(-2) - 1).abs().max() < 1e-3 for band in self._bands(values)),
            "Categorical units need one-hot data, but some groups do not add up to 1.",
        )


def _smoothing(runs: list[list[int]], spikes: list[int], size: int) -> Tensor:
    smoothing = torch.zeros(size, max((stop - start for start, stop in runs), default=0))
    alone = torch.full([size], ALONE).index_fill(0, torch.tensor(spikes, dtype=torch.long), 1)
    for start, stop in runs:
        ranks, matrix = torch.arange(stop - start) / (stop - start), alone[start:stop].diag()
        for width, gain in NEIGHBOURS.items():
            matrix += gain * (-(((ranks[:, None] - ranks) / width) ** 2) / 2).softmax(-1)
        smoothing[start:stop, : stop - start] = matrix
    return smoothing


def _gather(values: Tensor, index: Tensor) -> Tensor:
    """values[..., index]. On the last axis, `gather` is the fastest way."""
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
