"""The memory that kernels work in, and the records that tell them where it is."""

import math

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.records import Table
from rbmlab.backends.cpu.vectors import LANES, WIDE
from rbmlab.core.labels import LABEL
from rbmlab.core.objectives.contrastive import ordered_units
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.units import Bernoulli, Categorical, Counts, DoubleReLU, ReLU, Spin, Units

HALVED_FROM = 240
"""Hidden units from which two halves, of whole strips, are about equal."""

KINDS: dict[type, int] = {
    Bernoulli: records.BINARY,
    Counts: records.COUNTS,
    Spin: records.SPIN,
    ReLU: records.RELU,
    DoubleReLU: records.DOUBLE_RELU,
}


def round_up(size: int, multiple: int = LANES) -> int:
    return math.ceil(size / multiple) * multiple


def _groups(units: Units, start: int, size: int) -> list[tuple[int, int, int]]:
    """The kind, the start and the size of each `records.Group`."""
    if isinstance(units, Categorical):
        starts = np.cumsum([start, *units.sizes[:-1]])
        return [(records.ONE_HOT, *group) for group in zip(starts, units.sizes, strict=True)]
    return [(KINDS[type(units)], start, size)]


class Side:
    """A layer's matrices, each with `rows` rows, and then some that kernels read and ignore."""

    def __init__(
        self,
        stack_shape: torch.Size,
        rows: int,
        groups: list[tuple[int, int, int]],
        other_size: int,
        keeps_fields: bool,
        scaled: bool = False,
        unscaled: float = 0.0,
    ) -> None:
        _, last_start, last_size = groups[-1]
        self.stack_shape, self.rows, self.size = stack_shape, rows, last_start + last_size
        self.columns = LANES if self.size <= LANES else round_up(self.size, WIDE)
        # An odd number of cache lines, so that the rows fall into different sets of the cache.
        self.pitch = self.columns if self.size <= LANES else self.columns + LANES
        self.states, self.means = self.matrix(), self.matrix()
        self.base = self.zeros(self.pitch + LANES)
        self.fields = self.matrix() if keeps_fields else self.means
        self.height = round_up(other_size)
        self.weights, self.bias = self.zeros(self.columns * self.height), self.zeros(self.pitch)
        self.scratch = torch.empty(*stack_shape, rows + 1, self.pitch + LANES, dtype=torch.float32)
        self.groups, self.scaled, self.unscaled = groups, scaled, unscaled

    def table(self, offset: int = 0, size: int | None = None) -> Table:
        """Its record, or that of `size` binary units from a strip's start."""
        groups = self.groups if size is None else [(records.BINARY, 0, size)]
        group_table = Table(records.Group, self.stack_shape.numel(), len(groups))
        group_table.records[:] = np.array(groups, records.Group.layout)
        names = "bias", "base", "fields", "means", "states"
        side = Table(records.Side, group_table.models).set(
            size=size or self.size,
            offset=offset,
            pitch=self.pitch,
            groups=group_table,
            group_count=len(groups),
            weights=self.weights,
            height=self.height,
            scaled=self.scaled,
            unscaled=self.unscaled,
            scratch=self.scratch,
            **{name: getattr(self, name) for name in names},
        )
        return side.move(weights=offset * self.height, **dict.fromkeys(names, offset))

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(*self.stack_shape, *shape, dtype=torch.float32)

    def matrix(self, needed: bool = True) -> Tensor:
        return self.zeros(self.rows + LANES if needed else 0, self.pitch)


class Workspace:
    """An RBM, or a stack of them, with room for `rows` rows. Each block starts a new vector."""

    def __init__(self, rbm: RBM, rows: int) -> None:
        self.rbm, stack_shape = rbm, rbm.bias.shape[:-1]
        self.models, self.slices, groups, end = stack_shape.numel(), dict[str, slice](), [], 0
        for name, block in rbm.blocks.items():
            start = round_up(end)
            end = start + block.size
            self.slices[name] = slice(start, end)
            groups += _groups(block.units, start, block.size)
        drawn_from_fields = any(kind in (records.ONE_HOT, records.RELU) for kind, *_ in groups)
        self.visible = Side(
            stack_shape, rows, groups, rbm.hidden_size, keeps_fields=drawn_from_fields
        )
        groups = _groups(rbm.hidden, 0, rbm.hidden_size)
        self.hidden = Side(
            stack_shape,
            rows,
            groups,
            end,
            keeps_fields=True,
            scaled=rbm.has_draws,
            unscaled=rbm.offset,
        )
        self.lengths = self.hidden.zeros(rows + 1) + 1
        self.work = end * rbm.hidden_size
        self.chunk = WIDE if end >= 4 * WIDE else LANES
        self.parameters = {
            parameter: Table(records.Parameter, self.models) for parameter in rbm.parameters()
        }
        self.blocks = Table(records.Block, self.models, len(rbm.blocks))
        for number, (name, block) in enumerate(rbm.blocks.items()):
            self.visible.base[..., self.slices[name]] = block.base_field
            weight, bias = self.parameters[block.weight], self.parameters[block.bias]
            self.blocks.set(number, start=self.slices[name].start, size=block.size)
            self.blocks.set(number, gain=block.gain, weight=weight, bias=bias)
            if units := ordered_units(block):
                runs = torch.zeros(block.size, 2, dtype=torch.int32)
                for start, stop in units.ordered:
                    runs[start:stop] = torch.tensor([start, stop - start])
                self.blocks.share(number, runs=runs, smoothing=units.smoothing)
                self.blocks.set(number, longest_run=units.smoothing.shape[1])
        hidden = self.hidden.table()
        for name, parameter in rbm.hidden.named_parameters():
            hidden.set(**{name: self.parameters[parameter]})
        parts, weights = self._parts(), self.hidden.weights
        strips = Table(records.Parameter, self.models).set(
            values=weights,
            first_moment=torch.empty_like(weights),  # free if unused
            second_moment=torch.empty_like(weights),
        )
        self.table = Table(records.Net, self.models).set(
            visible=self.visible.table(),
            hidden=hidden,
            parts=parts,
            part_count=parts.count,
            blocks=self.blocks,
            block_count=len(rbm.blocks),
            bias=self.parameters[rbm.bias],
            strips=strips,
            lengths=self.lengths,
            chunk=self.chunk,
        )
        self.find_parameters()

    def _parts(self) -> Table:
        """A wide layer of binary units is cut in two. `threads.py` has the reason."""
        visible, hidden = self.visible, self.hidden
        wide = hidden.size >= HALVED_FROM and visible.size >= 2 * WIDE
        is_halved = wide and isinstance(self.rbm.hidden, Bernoulli)
        parts = Table(records.Part, self.models, 2 if is_halved else 1).set(visible=visible.table())
        if not is_halved:
            return parts.set(hidden=hidden.table())
        middle = round(hidden.size / 2 / WIDE) * WIDE
        rest = visible.table().set(fields=visible.matrix(), bias=visible.zeros(visible.pitch))
        rest.move(weights=middle * WIDE)
        parts.set(1, hidden=hidden.table(middle, hidden.size - middle), visible=rest)
        return parts.set(hidden=hidden.table(0, middle))

    def find_parameters(self) -> None:
        """Their memory may have been replaced since the last call."""
        for parameter, table in self.parameters.items():
            if not parameter.is_contiguous():
                parameter.data = parameter.data.contiguous()
            table.set(values=parameter)

    def keep_resident(self, allowed: bool) -> None:
        """Whether the kernels may keep the weights to themselves until UNPACK. Never a label's."""
        for number, (name, block) in enumerate(self.rbm.blocks.items()):
            self.blocks.set(number, resident=allowed and name != LABEL and block.gain == 1)

    def blocks_of(self, matrix: Tensor) -> Visible:
        """Views of a matrix of the visible side."""
        return {name: matrix[..., place] for name, place in self.slices.items()}
