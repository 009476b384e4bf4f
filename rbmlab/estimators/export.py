"""A classifier or a regressor as a module that needs torch alone to run."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rbmlab.core.machines.base import Machine
from rbmlab.core.rbm import side_by_side
from rbmlab.core.supervised.trend import extrapolate
from rbmlab.data.encoder import Affine
from rbmlab.errors import RbmlabError, require
from rbmlab.model.model import Model


class QuantileTransform(nn.Module):
    """The quantile transform of one column of the rows."""

    column: Tensor
    knots: Tensor

    def __init__(self, column: int, knots: Tensor) -> None:
        super().__init__()
        self.register_buffer("column", torch.tensor([column]))
        self.register_buffer("knots", knots.clone())

    def forward(self, rows: Tensor) -> Tensor:
        (knots, mapped), values = self.knots, rows.index_select(1, self.column)
        right = torch.searchsorted(knots, values).clamp(1, len(knots) - 1)
        fraction = (values - knots[right - 1]) / (knots[right] - knots[right - 1])
        interpolated = mapped[right - 1].lerp(mapped[right], fraction)
        inside = (knots[0] < values) & (values < knots[-1])
        return rows.index_copy(1, self.column, interpolated.where(inside, values))


class Preprocessing(nn.Module):
    """(rows[:, columns] - shift) / scale, after quantile transforms, with missing cells filled.

    The columns depend on the rows' width, and a width of None stands for any.
    """

    shift: Tensor
    scale: Tensor
    fill: Tensor

    def __init__(self, affine: Affine) -> None:
        super().__init__()
        self.widths, self.markers = list(affine.columns), affine.markers
        self.needs_float64 = _needs_float64(affine.shift, affine.scale)
        self.evenings = nn.ModuleList(QuantileTransform(*column) for column in affine.knots.items())
        for width, columns in affine.columns.items():
            self.register_buffer(f"columns_of_{width}", torch.tensor(columns))
        for name in ("shift", "scale", "fill"):
            self.register_buffer(name, getattr(affine, name).clone())

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.flatten(1)
        if self.needs_float64 and rows.is_floating_point() and rows.dtype != torch.float64:
            raise RbmlabError("A column's values differ too little for float32. Give float64 rows.")
        width = None if None in self.widths else int(rows.shape[1])
        if width not in self.widths:
            widths = " or ".join(map(str, self.widths))
            raise RbmlabError(f"The model takes {widths} columns, but these rows have {width}.")
        values = rows.index_select(1, getattr(self, f"columns_of_{width}"))
        missing = values.isnan()
        for marker in self.markers:
            missing = missing | (values == marker)
        for quantile_transform in self.evenings:
            values = quantile_transform(values.to(self.shift.dtype))
        scaled = ((values - self.shift) / self.scale).to(self.fill.dtype)
        return torch.where(missing, self.fill, scaled)


class Logits(nn.Module):
    """Preprocessed blocks side by side to the head's outputs, in a given order."""

    def __init__(
        self, machine: Machine, names: list[str], order: list[int], trend: Sequence[Tensor] = ()
    ) -> None:
        super().__init__()
        for name, values in zip(("ends", "slopes"), trend, strict=False):
            self.register_buffer(name, values.clone())
        blocks = machine.blocks
        self.sizes, self.order = {name: blocks[name].size for name in names}, order
        self.units = nn.ModuleDict({name: blocks[name].units for name in names})
        self.network = machine.network
        self.machine = machine if machine.network is None else None

    def forward(self, rows: Tensor) -> Tensor:
        parts = zip(self.sizes, rows.split(list(self.sizes.values()), 1), strict=True)
        visible = {name: self.units[name].from_data(part) for name, part in parts}  # type: ignore[operator]
        if self.machine is not None:
            return self.machine.outputs(visible)[:, self.order]
        values, extrapolated = side_by_side(visible), rows.new_zeros(())
        if hasattr(self, "slopes"):
            values, extrapolated = extrapolate(values, self.ends, self.slopes)  # type: ignore[arg-type]
        logits: Tensor = self.network(values) + extrapolated  # type: ignore[misc]
        return logits[:, self.order]


class Unscaling(nn.Module):
    """Standardised targets to their own units. A single target loses its axis."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shift: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.needs_float64 = _needs_float64(shift, scale)
        self.register_buffer("shift", shift.clone())
        self.register_buffer("scale", scale.clone())

    def forward(self, outputs: Tensor) -> Tensor:
        dtype = torch.float64 if self.needs_float64 else outputs.dtype
        return (outputs.double() * self.scale + self.shift).to(dtype).squeeze(1)


def regressor_module(model: Model, raw: bool) -> nn.Module:
    targets = model.schema.targets
    assert targets is not None
    outputs = _logits_module(model, raw, [*range(len(targets.names))])
    return nn.Sequential(outputs, Unscaling(targets.shift, targets.scale)).eval()


def classifier_module(model: Model, raw: bool) -> nn.Module:
    require(
        model.machine.predicts, "This model was trained without labels, so it does not classify."
    )
    return _logits_module(model, raw, np.argsort(model.schema.classes).tolist())


def _logits_module(model: Model, raw: bool, order: list[int]) -> nn.Module:
    encoder, trend = model.schema.encoder, model.schema.targets and model.schema.targets.trend
    logits = Logits(copy.deepcopy(model.machine).cpu(), list(encoder.blocks()), order, trend or ())
    if not raw:
        return logits.eval()
    if (affine := encoder.affine(model.schema)) is None or model.schema.binarize == "threshold":
        raise RbmlabError(
            "This model's preprocessing is more than scaling. Use to_torch(raw=False) on "
            "preprocess(X)."
        )
    return nn.Sequential(Preprocessing(affine), logits).eval()


def _needs_float64(shift: Tensor, scale: Tensor) -> bool:
    """Whether float32 would round some numbers by over a thousandth of their spread."""
    return bool((shift.abs() * torch.finfo(torch.float32).eps > scale / 1000).any())
