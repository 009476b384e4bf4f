"""An objective and a machine, written with rbmlab's public names alone."""

import torch
from torch import Generator, Tensor, nn

from rbmlab import DBN, RBM, Block, Layout, Objective, Phase, Units


class PseudoLikelihood(Objective):
    """-sum_i log p(v_i | the other values), which needs neither chains nor log Z.

    Args:
        flips: For each row, the units drawn from each block to stand for the sum.
    """

    def __init__(self, flips: int = 8) -> None:
        if flips < 1:
            raise ValueError(f"flips must be 1 or more, not {flips}.")
        self.flips = flips

    def loss(self, rbm: RBM, data: Phase, generator: Generator) -> Tensor:
        energy, total = rbm.free_energy(data.visible), 0
        for name, values in data.visible.items():
            block = rbm.blocks[name]
            if len(block.units.values or ()) != 2:
                raise ValueError(f"It flips units of two values, and the block {name} has others.")
            low, high = sorted(block.units.values)
            if ((values != low) & (values != high)).any():
                raise ValueError(
                    "It cannot flip fractions. For data, set data.binarize to sample, and give an "
                    "upper layer another objective, as in --model.layers.2.objective likelihood."
                )
            shape = self.flips, len(values), 1
            places = torch.randint(block.size, shape, generator=generator, device=values.device)
            copies = {k: values.expand(self.flips, -1, -1) for k, values in data.visible.items()}
            flipped = copies[name].scatter(-1, places, low + high - copies[name].gather(-1, places))
            gaps = energy - rbm.free_energy(copies | {name: flipped})
            total = total + block.size * nn.functional.softplus(gaps).mean(0)
        return total


class Masked(Block):
    """A block whose weights are zero wherever the mask, [visible, hidden], is."""

    def __init__(self, units: Units, mask: Tensor) -> None:
        super().__init__(units, *mask.shape)
        self.free = nn.Parameter(torch.zeros(mask.shape))
        self.register_buffer("mask", mask, persistent=False)

    @property
    def weight(self) -> Tensor:
        return self.free * self.mask


class Graph(DBN):
    """A stack whose first layer has weights along the edges of a graph, and nowhere else.

    Args:
        neighbours: For each hidden unit, the columns that it sees, by name or by number from 1.
    """

    def __init__(self, neighbours: list[list[int | str]]) -> None:
        super().__init__()
        self.neighbours = neighbours

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        first, size = rbms[0], len(self.neighbours)
        if first.hidden_size != size:
            raise ValueError(f"The graph has {size} hidden units, so hidden_sizes must begin so.")
        columns = {**layout.columns, **dict(enumerate(layout.columns.values(), 1))}
        masks = {name: torch.zeros(first.blocks[name].size, size) for name, _ in columns.values()}
        for unit, seen in enumerate(self.neighbours):
            for column in seen:
                if column not in columns:
                    raise ValueError(f"The data has no column {column!r}. Numbers count from 1.")
                name, units = columns[column]
                masks[name][units, unit] = 1
        masked = {name: Masked(first.blocks[name].units, mask) for name, mask in masks.items()}
        return [RBM(first.blocks | masked, first.hidden, size, first.offset), *rbms[1:]]
