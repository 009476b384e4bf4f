"""Preprocessing for arrays: columns without names, all on one type of units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import torch
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.data.anonymity import blurred, blurred_ends, ends_of, rounded_out
from rbmlab.data.encoder import BlockPlan, Encoder, decimals_for, lower_state_of
from rbmlab.data.quantile_transform import (
    QuantileKnots,
    fit_knots,
    heavy_tailed_columns,
    inverse_transformed,
    quantile_transformed,
    spreads,
    with_outer_knots,
)
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io import numbers
from rbmlab.memory import STREAM, require_memory
from rbmlab.modalities.table.select_columns import SPIN, are_spins
from rbmlab.warnings import Verbatim, warn_of

REAL_UNITS = {"class_path": "gaussian", "init_args": {"learn_variance": True}}

TRANSFORMED = "evened out, for outliers or heavy tails"

FAR = 10
"""A value is far out if it lies this many times the training range's width beyond that range."""
LARGEST = 1e15
"""Scaled values beyond this would overflow float32 in the model's products and squares."""


class Scaling(NamedTuple):
    """For each column. A wild one has knots, and its line and its mean are of evened numbers."""

    shift: Array
    scale: Array
    mean: Array
    ends: Array
    tails: QuantileKnots


def fit_scaling(
    values: Array,
    scaling: str,
    weights: Array | None = None,
    groups: Array | None = None,
    *,
    private: bool = False,
    evens: bool = True,
) -> Scaling:
    """For one of `Units.scaling`'s choices. If `private`, no end or knot is a single row's."""
    ends = blurred_ends(values, groups) if private else ends_of(values)
    fitted, deviations = _fit_line(values, scaling, weights, ends)
    wild = heavy_tailed_columns(values, deviations) if evens and scaling != "none" else []
    tails = QuantileKnots()
    for at in wild:
        column = blurred(values[:, at], groups) if private else values[:, at]
        if np.nanmin(column) < np.nanmax(column):
            tails[at] = with_outer_knots(fit_knots(column)) if private else fit_knots(column)
            ends[:, at] = ends_of(column)
            own = quantile_transformed(values[:, [at]], tails[at])
            fitted[:, [at]] = _fit_line(own, scaling, weights, ends[:, [at]])[0]
    shift, scale, mean = fitted
    return Scaling(shift, scale, mean, np.nan_to_num(ends), tails)


def _fit_line(
    values: Array, scaling: str, weights: Array | None, ends: Array
) -> tuple[Array, Array]:
    """The shifts, scales and means; and the standard deviations. `ends` are those to be stored."""
    from sklearn.preprocessing import StandardScaler

    moments = StandardScaler()
    rows = max(1, 2**22 // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), rows):
            own = None if weights is None else weights[start : start + rows]
            moments.partial_fit(values[start : start + rows].astype(np.float64), sample_weight=own)
    mean = np.nan_to_num(moments.mean_)
    if scaling == "standard":
        line = mean, np.nan_to_num(moments.scale_, nan=1.0)
    elif scaling == "none":
        line = np.zeros_like(mean), np.ones_like(mean)
    else:
        exact = np.nan_to_num(ends_of(values))
        low, high = np.where(exact == ends, exact, rounded_out(exact))
        line = low, np.where(high == low, 1, high - low)
    return np.stack([*line, mean]), np.sqrt(moments.var_.clip(min=0))


def scaled(
    values: Array, shift: Tensor, scale: Tensor, tails: QuantileKnots | None = None
) -> Tensor:
    """(values - shift) / scale as float32, computed a few rows at a time in float64."""
    require_memory(len(values), values.shape[1], cure=STREAM)
    result = torch.empty(values.shape)
    rows = max(1, 2**20 // values.shape[1])
    for start in range(0, len(values), rows):
        part = np.array(values[start : start + rows], dtype=np.float64)
        for at, knots in (tails or {}).items():
            part[:, at] = quantile_transformed(part[:, at], knots)
        result[start : start + rows] = torch.from_numpy(part).sub_(shift).div_(scale)
    return result


def unscaled(block: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """The inverse, with 0 for what only float32's rounding keeps from it."""
    values = block * scale + shift
    return values.masked_fill(values.abs() < torch.finfo(torch.float32).eps * shift.abs(), 0)


def check_reach(block: Any, ends: Tensor | None, describe: Callable[[int, int], str]) -> None:
    """Refuse scaled values that no model can take, and warn of those far beyond `ends`.

    `describe(row, column)` names a cell.
    """
    sparse = scipy.sparse.issparse(block)
    values = block.data if sparse else block.numpy()

    def first(mask: Array) -> str:
        at = int(mask.argmax())
        if sparse:
            return describe(int(block.indptr.searchsorted(at, "right")) - 1, block.indices[at])
        return describe(*divmod(at, values.shape[1]))

    if (wild := (values > LARGEST) | (values < -LARGEST)).any():
        raise RbmlabError(f"{first(wild)} is infinite or far too large. Correct or empty it.")
    if ends is not None:
        margin = FAR * (ends[1] - ends[0]).clamp(min=1)
        low, high = (own.float().numpy() for own in (ends[0] - margin, ends[1] + margin))
        columns = block.indices if sparse else slice(None)
        if (far := (values < low[columns]) | (values > high[columns])).any():
            warn_of(
                far.sum(),
                ("value lies", "values lie"),
                "{count} far outside the training rows' range, such as {examples}. Check the "
                "units: results for such rows mean little.",
                [Verbatim(first(far))],
            )


@dataclass
class ArrayEncoder(Encoder):
    """(x - shift) / scale for each column. Sparse input stays sparse unless there is a shift."""

    shift: Tensor
    scale: Tensor
    fill: Tensor
    units: Spec
    image_shape: list[int] | None = None
    reach: Tensor | None = None
    """Each column's lowest and highest training value, unless they were known beforehand."""
    tails: QuantileKnots | None = None

    @classmethod
    def ranged(cls, shape: tuple[int, ...], highest: float, units: Any = "bernoulli") -> Self:
        """For rows of `shape` whose values are known to run from 0 to `highest`."""
        zeros = torch.zeros(math.prod(shape), dtype=torch.float64)
        image_shape = list(shape) if len(shape) > 1 else None
        return cls(zeros, zeros + highest, zeros, registry.full_spec("units", units), image_shape)

    @classmethod
    def fit(
        cls, inputs: Any, units: Any = None, groups: Array | None = None, *, private: bool = False
    ) -> Self:
        """Bernoulli units for bytes and for values in 0..1, spins for -1 and +1, else Gaussian.

        Sparse values that are never negative get Bernoulli units, over each column's maximum.
        """
        sparse = scipy.sparse.issparse(inputs)
        values = _as_matrix(inputs)
        stored = values.data if sparse else values
        low, high = (f.reduce(stored, axis=None, initial=0) for f in (np.fmin, np.fmax))
        if not -numbers.LARGEST < float(low) <= float(high) < numbers.LARGEST:
            rows, columns = (abs(values.astype(np.float64)) >= numbers.LARGEST).nonzero()
            raise RbmlabError(f"{_cell(values, rows[0], columns[0])} is infinite or far too large.")
        shape = np.shape(inputs)[1:]
        if units is None and len(shape) > 1 and values.dtype == np.uint8:
            return cls.ranged(shape, 255)
        suited = "bernoulli" if low >= 0 and (sparse or high <= 1) else REAL_UNITS
        spins = (low, high) == (-1, 1) and not sparse and are_spins(values)
        spec = registry.full_spec("units", units or (SPIN if spins else suited))
        scaling = registry.create("units", spec).scaling
        if scaling == "fraction" and low >= 0 and high <= 1:
            scaling = "none"
        if sparse:
            ends = np.stack([f(axis=0).toarray().ravel() for f in (values.nanmin, values.nanmax)])
            ends = rounded_out(ends.astype(np.float64)) if private else ends
            peak = abs(ends.astype(np.float64)).max(0)
            scales = np.where((peak > 0) & (scaling != "none"), peak, 1)
            fitted = Scaling(0 * peak, scales, 0 * peak, ends, QuantileKnots())
        elif private and scaling == "none" and low >= 0 and high <= 1:
            fitted = fit_scaling(values, scaling)
            fitted.ends[:] = np.floor(fitted.ends[0]), np.ceil(fitted.ends[1])
        else:
            evens = len(shape) == 1 and not spins
            fitted = fit_scaling(values, scaling, None, groups, private=private, evens=evens)
            if spins and scaling == "fraction":  # also where a column never flips
                fitted.ends[:], fitted.shift[:], fitted.scale[:] = [[-1], [1]], -1, 2
        shift, scale, fill, reach = (torch.tensor(own, dtype=torch.float64) for own in fitted[:4])
        image_shape = list(shape) if len(shape) > 1 else None
        return cls(shift, scale, fill, spec, image_shape, reach.nan_to_num(), fitted.tails or None)

    def unscale(self) -> None:
        if self.reach is not None:
            self.shift, self.scale = torch.zeros_like(self.shift), torch.ones_like(self.scale)
            self.fill = torch.tensor(inverse_transformed(self.fill[None].numpy(), self.tails)[0])
            self.tails = None

    @property
    def lower_state(self) -> int | None:
        return lower_state_of(self.units, self.shift, self.scale)

    @property
    def picture_shape(self) -> list[int] | None:
        return self.image_shape

    def decimals(self, names: list[str]) -> dict[str, int]:
        return dict(zip(names, map(decimals_for, spreads(self.scale, self.tails)), strict=True))

    def describe(self) -> list[str]:
        columns = [at + 1 for at in self.tails or ()]
        return [f"{TRANSFORMED}: the columns {some(columns, 12)}"] if columns else []

    def fills(self) -> dict[str, Tensor]:
        return {"inputs": ((self.fill - self.shift) / self.scale).float()}

    def ends(self) -> dict[str, Tensor]:
        return {} if self._ends is None else {"inputs": self._ends.float()}

    @property
    def _ends(self) -> Tensor | None:
        """The scaled range of each column, if it is known."""
        if self.reach is not None:
            return (self.reach - self.shift) / self.scale
        fractions = self.units["class_path"] == "bernoulli"
        return torch.tensor([[0.0], [1.0]]).expand(2, len(self.scale)) if fractions else None

    def blocks(self) -> dict[str, BlockPlan]:
        return {"inputs": BlockPlan(len(self.scale), self.units)}

    def encode(self, inputs: Any) -> dict[str, Any]:
        values, shape = _as_matrix(inputs), [*np.shape(inputs)[1:]]
        require(
            values.shape[1] == len(self.scale),
            f"The model takes {counted(len(self.scale), 'column')}, but these rows "
            f"have {values.shape[1]:,}.",
        )
        given, own = ([n for n in sides if n > 1] for sides in (shape, self.image_shape or ()))
        require(
            given == own or min(len(given), len(own)) < 2,
            f"The model takes images of the shape {self.image_shape}, but these have {shape}. Put "
            "their axes in the same order.",
        )
        if scipy.sparse.issparse(values):
            if not (self.shift.any() or self.tails) and np.isfinite(values.data).all():
                data = values.data / self.scale.numpy()[values.indices]
                parts = data.clip(-1e30, 1e30).astype(np.float32), values.indices, values.indptr
                rows = scipy.sparse.csr_array(parts, values.shape, copy=True)
                check_reach(rows, self._ends, partial(_cell, values))
                return {"inputs": rows}
            require_memory(*values.shape)
            values = values.toarray()
        block = scaled(values, self.shift, self.scale, self.tails)
        check_reach(block, self._ends, partial(_cell, values))
        return {"inputs": block}

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Array:
        values = unscaled(blocks["inputs"].cpu(), self.shift, self.scale)
        if self.tails and self.reach is not None:
            wild = list(self.tails)
            values[:, wild] = values[:, wild].clamp(*self.reach[:, wild])
        return inverse_transformed(values.numpy(), self.tails)


def _as_matrix(inputs: Any) -> Any:
    if scipy.sparse.issparse(inputs):
        return scipy.sparse.csr_array(inputs)
    values = np.asarray(inputs)
    require(values.ndim > 1, f"Expected rows of values, but the array has shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise RbmlabError(f"The model takes numbers only: {error}.") from error
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _cell(values: Any, row: int, column: int) -> str:
    return f"{values[row, column]:g} at row {row + 1:,}, column {column + 1:,}"
