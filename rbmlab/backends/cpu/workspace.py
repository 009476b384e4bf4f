"""The memory that kernels work in, and the records that tell them where it is."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rbmlab.backends.cpu import documents, fixed_point, gibbs, products, records, weights
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.plugins import Levels, levels_of
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.units import layer
from rbmlab.backends.cpu.vectors import LANES, WIDE
from rbmlab.core.labels import LABEL
from rbmlab.core.objectives.contrastive import ordered_units
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.units import Categorical, Counts, DoubleReLU, Gaussian, ReLU, Units

HALVED_FROM = 240
"""Hidden units from which two halves, of whole strips, are about equal."""
FIXED_FROM = 64
"""The units on each side from which products in fixed point pay."""

KINDS: dict[type, int] = {
    Counts: records.COUNTS,
    Gaussian: records.GAUSSIAN,
    ReLU: records.RELU,
    DoubleReLU: records.DOUBLE_RELU,
}


def round_up(size: int, multiple: int = LANES) -> int:
    return math.ceil(size / multiple) * multiple


def find_parameters(tables: dict[nn.Parameter, Table]) -> None:
    """Their memory may have been replaced since the last call."""
    for parameter, table in tables.items():
        if not parameter.is_contiguous():
            parameter.data = parameter.data.contiguous()
        table.set(values=parameter)


class Group(NamedTuple):
    """What a `records.Group` says of units, but for their parameters."""

    kind: int
    start: int
    size: int
    low: float = 0.0
    high: float = 1.0
    tilt: float = 0.0
    levels: Levels | None = None


def _groups(units: Units, start: int, size: int) -> list[Group]:
    if type(units) is Categorical:
        starts = np.cumsum([start, *units.sizes[:-1]])
        return [Group(records.ONE_HOT, *group) for group in zip(starts, units.sizes, strict=True)]
    if levels := levels_of(units, size):
        (low, *others, high), tilt = levels.values, levels.logits[1] - levels.logits[0]
        kind = records.LEVELS if others else records.BINARY
        return [Group(kind, start, size, low, high, tilt, levels)]
    return [Group(KINDS.get(type(units), records.PLUGIN), start, size)]


class Side:
    """A layer's matrices, each with `rows` rows, and then some that kernels read and ignore."""

    def __init__(
        self,
        stack_shape: torch.Size,
        rows: int,
        groups: list[Group],
        other_size: int,
        keeps_fields: bool,
    ) -> None:
        self.stack_shape, self.rows = stack_shape, rows
        self.size = groups[-1].start + groups[-1].size
        self.columns = LANES if self.size <= LANES else round_up(self.size, WIDE)
        # A vector from any unit of a group stays in its row, and the rows of a wide layer have an
        # odd number of cache lines, so that they fall into different sets of the cache.
        self.pitch = LANES if self.size <= LANES and len(groups) == 1 else self.columns + LANES
        self.states, self.means = self.matrix(), self.matrix()
        self.base = self.zeros(self.pitch + LANES)
        self.fields = self.matrix() if keeps_fields else self.means
        self.height = round_up(other_size)
        self.weights, self.bias = self.zeros(self.columns * self.height), self.zeros(self.pitch)
        self.scratch = torch.empty(*stack_shape, rows + 1, self.pitch + LANES, dtype=torch.float32)
        self.groups, self.kinds = groups, {group.kind for group in groups}
        self.variances = self.matrix(needed=records.LEVELS in self.kinds)
        self.group_table = self._group_table(groups)
        self.settings: dict[str, Any] = {}
        """Further fields of its record."""

    @property
    def suits_fixed_point(self) -> bool:
        is_within_one = all(max(-group.low, group.high) <= 1 for group in self.groups)
        is_bounded = is_within_one and self.kinds <= {
            records.BINARY,
            records.LEVELS,
            records.ONE_HOT,
        }
        return fixed_point.IS_AVAILABLE and is_bounded and self.size >= FIXED_FROM

    def use_fixed_point(self, quantum: float) -> None:
        self.settings |= {
            "is_fixed": True,
            "fixed_weights": torch.zeros_like(self.weights, dtype=torch.int16),
            "quanta": self.zeros(self.pitch) + quantum,
        }

    def _group_table(self, groups: list[Group]) -> Table:
        table = Table(records.Group, self.stack_shape.numel(), len(groups))
        for name, values in zip(Group._fields, zip(*groups, strict=True), strict=True):
            if name != "levels":
                table.records[name] = values
        for number, group in enumerate(groups):
            if group.levels:
                values, logits = torch.tensor(group.levels).float()
                table.share(number, values=values, logits=logits)
                table.set(number, count=len(values))
        return table

    def table(self, offset: int = 0, size: int | None = None) -> Table:
        """Its record, or that of `size` independent units from a strip's start."""
        groups = (
            self._group_table([self.groups[0]._replace(size=size)]) if size else self.group_table
        )
        names = "bias", "base", "fields", "means", "variances", "states"
        side = Table(records.Side, groups.models).set(
            size=size or self.size,
            offset=offset,
            pitch=self.pitch,
            groups=groups,
            group_count=groups.count,
            weights=self.weights,
            height=self.height,
            scratch=self.scratch,
            **{name: getattr(self, name) for name in names},
            **self.settings,
        )
        strips = offset * self.height
        return side.move(weights=strips, fixed_weights=strips, **dict.fromkeys(names, offset))

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(*self.stack_shape, *shape, dtype=torch.float32)

    def matrix(self, needed: bool = True) -> Tensor:
        return self.zeros(self.rows + LANES if needed else 0, self.pitch)


class Workspace:
    """An RBM, or a stack of them, with room for `rows` rows. Each block starts a new vector.

    With a `quantum`, products round the weights to multiples of it, if the units allow that.
    The visible means overwrite the fields, unless it `keeps_fields`.
    """

    def __init__(
        self, rbm: RBM, rows: int, quantum: float | None = None, *, keeps_fields: bool = False
    ) -> None:
        self.rbm, stack_shape = rbm, rbm.bias.shape[:-1]
        self.models, self.slices, groups, end = stack_shape.numel(), dict[str, slice](), [], 0
        for name, block in rbm.blocks.items():
            start = round_up(end)
            end = start + block.size
            self.slices[name] = slice(start, end)
            groups += _groups(block.units, start, block.size)
        visible = self.visible = Side(stack_shape, rows, groups, rbm.hidden_size, keeps_fields)
        hidden = self.hidden = Side(
            stack_shape, rows, _groups(rbm.hidden, 0, rbm.hidden_size), end, True
        )
        hidden.settings |= {"scaled": rbm.has_draws, "unscaled": rbm.offset}
        self.is_fixed = bool(quantum) and visible.suits_fixed_point and hidden.suits_fixed_point
        if quantum and self.is_fixed:
            visible.use_fixed_point(quantum)
            hidden.use_fixed_point(quantum)
        asked = {group.start for group in groups if group.kind == records.PLUGIN}
        self.asked_blocks = [name for name, place in self.slices.items() if place.start in asked]
        self.lengths = self.hidden.zeros(rows + 1) + 1
        self.work = end * rbm.hidden_size
        self.chunk = WIDE if end >= 4 * WIDE else LANES
        self.parameters = {
            parameter: Table(records.Parameter, self.models) for parameter in rbm.parameters()
        }
        self.blocks = Table(records.Block, self.models, len(rbm.blocks))
        for number, name in enumerate(rbm.blocks):
            self._describe_block(number, name)
        self._describe_units(rbm.hidden, hidden, 0)
        parts = self._parts()
        strips = Table(records.Parameter, self.models).set(
            values=hidden.weights,
            first_moment=torch.empty_like(hidden.weights),  # free if unused
            second_moment=torch.empty_like(hidden.weights),
        )
        self.table = Table(records.Net, self.models).set(
            visible=visible.table(),
            hidden=hidden.table(),
            parts=parts,
            part_count=parts.count,
            blocks=self.blocks,
            block_count=len(rbm.blocks),
            bias=self.parameters[rbm.bias],
            strips=strips,
            lengths=self.lengths,
            chunk=self.chunk,
            goes_down=True,
        )
        find_parameters(self.parameters)
        self._load_kernels()

    def _describe_block(self, number: int, name: str) -> None:
        block, place = self.rbm.blocks[name], self.slices[name]
        self.visible.base[..., place] = block.base_field
        weight, bias = self.parameters[block.weight], self.parameters[block.bias]
        self.blocks.set(number, start=place.start, size=block.size, is_label=name == LABEL)
        self.blocks.set(number, gain=block.gain, weight=weight, bias=bias)
        self._describe_units(block.units, self.visible, place.start)
        if units := ordered_units(block):
            runs = torch.zeros(block.size, 2, dtype=torch.int32)
            for start, stop in units.ordered:
                runs[start:stop] = torch.tensor([start, stop - start])
            self.blocks.share(number, runs=runs, smoothing=units.smoothing)
            self.blocks.set(number, longest_run=units.smoothing.shape[1])

    def _describe_units(self, units: Units, side: Side, start: int) -> None:
        """Their own parameters."""
        number = [group.start for group in side.groups].index(start)
        if type(units) is Gaussian:
            excess = Table(records.Parameter, self.models)
            excess.share(values=units.log_excess)
            side.group_table.set(number, floor=units.floor, log_excess=excess)
            side.group_table.set(number, learns=units.learn_variance)
        for name, parameter in units.named_parameters():
            side.group_table.set(number, **{name: self.parameters[parameter]})

    def _load_kernels(self) -> None:
        load(weights.pack, weights.pack_biases, weights.copy_strips, gibbs.compute_fields)
        load(layer.compute_means, layer.draw)
        if self.is_fixed:
            load(fixed_point.multiply_fixed, weights.round_weights)
        else:
            load(products.multiply)
        if self.rbm.has_draws:
            load(documents.document_fields, documents.add_document_products)
        for kind in self.visible.kinds | self.hidden.kinds:
            load(*layer.KERNELS.get(kind, ()))

    def _parts(self) -> Table:
        """A wide layer of binary units is cut in two. `threads.py` has the reason."""
        visible, hidden = self.visible, self.hidden
        wide = hidden.size >= HALVED_FROM and visible.size >= 2 * WIDE
        is_halved = wide and hidden.kinds <= {records.BINARY, records.LEVELS}
        parts = Table(records.Part, self.models, 2 if is_halved else 1).set(visible=visible.table())
        if not is_halved:
            return parts.set(hidden=hidden.table())
        middle = round(hidden.size / 2 / WIDE) * WIDE
        rest = visible.table().set(fields=visible.matrix(), bias=visible.zeros(visible.pitch))
        rest.move(weights=middle * WIDE, fixed_weights=middle * WIDE)
        parts.set(1, hidden=hidden.table(middle, hidden.size - middle), visible=rest)
        return parts.set(hidden=hidden.table(0, middle))

    def keep_resident(self, allowed: bool) -> None:
        """Whether the kernels may keep the weights to themselves until UNPACK. Never a label's."""
        for number, (name, block) in enumerate(self.rbm.blocks.items()):
            self.blocks.set(number, resident=allowed and name != LABEL and block.gain == 1)

    def blocks_of(self, matrix: Tensor) -> Visible:
        """Views of a matrix of the visible side."""
        return {name: matrix[..., place] for name, place in self.slices.items()}
