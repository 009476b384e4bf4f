"""The memory that kernels work in, and the records that tell them where it is."""

import math

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.tables import Table
from rbmlab.backends.cpu.vectors import LANES, WIDE
from rbmlab.core.labels import LABEL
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


def whole(size: int, multiple: int = LANES) -> int:
    return math.ceil(size / multiple) * multiple


def _groups(units: Units, start: int, size: int) -> list[tuple[int, int, int]]:
    if isinstance(units, Categorical):
        starts = np.cumsum([start, *units.sizes[:-1]])
        return [(records.ONE_HOT, *own) for own in zip(starts, units.sizes, strict=True)]
    return [(KINDS[type(units)], start, size)]


class Side:
    """A layer's matrices, each with `rows` rows, and then some that kernels read and ignore."""

    def __init__(
        self,
        lead: torch.Size,
        rows: int,
        groups: list[tuple[int, int, int]],
        other: int,
        keeps_fields: bool,
        scaled: bool = False,
        unscaled: float = 0.0,
    ) -> None:
        self.lead, self.rows, self.size = lead, rows, sum(groups[-1][1:])
        self.columns = LANES if self.size <= LANES else whole(self.size, WIDE)
        # An odd number of cache lines, so that the rows fall into different sets of the cache.
        self.pitch = self.columns if self.size <= LANES else self.columns + LANES
        self.states, self.means = self.matrix(), self.matrix()
        self.base = self.zeros(self.pitch + LANES)
        self.fields = self.matrix() if keeps_fields else self.means
        self.height = whole(other)
        self.weights, self.bias = self.zeros(self.columns * self.height), self.zeros(self.pitch)
        self.spare = torch.empty(*lead, rows + 1, self.pitch + LANES, dtype=torch.float32)
        self.groups, self.scaled, self.unscaled = groups, scaled, unscaled

    def table(self, offset: int = 0, size: int | None = None) -> Table:
        """Its record, or that of `size` binary units from a strip's start."""
        groups = self.groups if size is None else [(records.BINARY, 0, size)]
        table = Table(records.Group, self.lead.numel(), len(groups))
        table.records[:] = np.array(groups, records.Group.layout)
        names = "bias", "base", "fields", "means", "states"
        own = Table(records.Side, table.models).set(
            size=size or self.size,
            offset=offset,
            pitch=self.pitch,
            groups=table,
            group_count=len(groups),
            weights=self.weights,
            height=self.height,
            scaled=self.scaled,
            unscaled=self.unscaled,
            spare=self.spare,
            **{name: getattr(self, name) for name in names},
        )
        return own.move(weights=offset * self.height, **dict.fromkeys(names, offset))

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(*self.lead, *shape, dtype=torch.float32)

    def matrix(self, needed: bool = True) -> Tensor:
        return self.zeros(needed * (self.rows + LANES), self.pitch)


class Workspace:
    """An RBM, or a stack of them, with room for `rows` rows. Each block starts a new vector."""

    def __init__(self, rbm: RBM, rows: int) -> None:
        self.rbm, lead = rbm, rbm.bias.shape[:-1]
        self.models, self.places, groups, end = lead.numel(), dict[str, slice](), [], 0
        for name, block in rbm.blocks.items():
            self.places[name] = slice(whole(end), end := whole(end) + block.size)
            groups += _groups(block.units, self.places[name].start, block.size)
        drawn_from_fields = any(kind in (records.ONE_HOT, records.RELU) for kind, *_ in groups)
        self.visible = Side(lead, rows, groups, rbm.hidden_size, keeps_fields=drawn_from_fields)
        groups = _groups(rbm.hidden, 0, rbm.hidden_size)
        self.hidden = Side(
            lead, rows, groups, end, keeps_fields=True, scaled=rbm.has_draws, unscaled=rbm.offset
        )
        self.lengths = self.hidden.zeros(rows + 1) + 1
        self.work = end * rbm.hidden_size
        self.chunk = WIDE if end >= 4 * WIDE else LANES
        self.parameters = {own: Table(records.Parameter, self.models) for own in rbm.parameters()}
        self.blocks = Table(records.Block, self.models, len(rbm.blocks))
        for number, (name, block) in enumerate(rbm.blocks.items()):
            self.visible.base[..., self.places[name]] = block.base_field
            own = {"weight": self.parameters[block.weight], "bias": self.parameters[block.bias]}
            self.blocks.set(
                number, start=self.places[name].start, size=block.size, gain=block.gain, **own
            )
        shapes = {name: self.parameters[own] for name, own in rbm.hidden.named_parameters()}
        strips = self.hidden.weights
        moments = {name: torch.empty_like(strips) for name in ("first", "second")}  # free if unused
        self.table = Table(records.Net, self.models).set(
            visible=self.visible.table(),
            hidden=self.hidden.table().set(**shapes),
            parts=(parts := self._parts()),
            part_count=parts.count,
            blocks=self.blocks,
            block_count=len(rbm.blocks),
            bias=self.parameters[rbm.bias],
            strips=Table(records.Parameter, self.models).set(values=strips, **moments),
            lengths=self.lengths,
            chunk=self.chunk,
        )
        self.find_parameters()

    def _parts(self) -> Table:
        """A wide layer of binary units is cut in two. `team.py` has the reason."""
        visible, hidden = self.visible, self.hidden
        wide = hidden.size >= HALVED_FROM and visible.size >= 2 * WIDE
        halves = wide and isinstance(self.rbm.hidden, Bernoulli)
        parts = Table(records.Part, self.models, 1 + halves).set(visible=visible.table())
        if not halves:
            return parts.set(hidden=hidden.table())
        cut = round(hidden.size / 2 / WIDE) * WIDE
        rest = visible.table().set(fields=visible.matrix(), bias=visible.zeros(visible.pitch))
        parts.set(
            1, hidden=hidden.table(cut, hidden.size - cut), visible=rest.move(weights=cut * WIDE)
        )
        return parts.set(hidden=hidden.table(0, cut))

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
        return {name: matrix[..., place] for name, place in self.places.items()}
