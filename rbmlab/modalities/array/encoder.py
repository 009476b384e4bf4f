"""Preprocessing for arrays: columns without names, all on one type of units."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from PIL.Image import Image
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.data.encoder import Affine, BlockPlan, Encoder, decimals_for, lower_state_of
from rbmlab.data.privacy import rounded_out
from rbmlab.data.scaling import (
    REAL_UNITS,
    SPIN,
    TRANSFORMED,
    QuantileKnots,
    Scaling,
    are_either,
    check_range,
    fit_scaling,
    inverse_transformed,
    scaled,
    spreads,
    unscaled,
)
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io import cells
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.folders import image_column, stack_images
from rbmlab.io.names import find_columns
from rbmlab.io.pictures import grid
from rbmlab.memory import require_memory


@dataclass
class ArrayEncoder(Encoder):
    """(x - shift) / scale for each column. Sparse input stays sparse unless there is a shift."""

    kind = "matrix"

    shift: Tensor
    scale: Tensor
    fill: Tensor
    units: Spec
    image_shape: list[int] | None = None
    reach: Tensor | None = None
    """Each column's lowest and highest training value, unless they were known beforehand."""
    tails: QuantileKnots | None = None
    """The quantile transform of each heavy-tailed column."""
    is_two_valued: bool = False
    """Whether all its columns share two values, as bits and spins do."""

    @classmethod
    def ranged(cls, shape: tuple[int, ...], highest: float, units: Any = "bernoulli") -> Self:
        """For rows of `shape` whose values are known to run from 0 to `highest`."""
        zeros = torch.zeros(math.prod(shape), dtype=torch.float64)
        image_shape = list(shape) if len(shape) > 1 else None
        return cls(zeros, zeros + highest, zeros, registry.full_spec("units", units), image_shape)

    @classmethod
    def fit(cls, train: Examples, units: Any = None, *, private: bool = False) -> Self:
        """Bernoulli units for bytes and for values in 0..1, spins for -1 and +1, else Gaussian.

        Sparse values that are never negative get Bernoulli units, over each column's maximum.
        """
        values, shape = _as_matrix(train.inputs), np.shape(train.inputs)[1:]
        sparse = scipy.sparse.issparse(values)
        stored = values.data if sparse else values
        low = np.fmin.reduce(stored, axis=None, initial=0)
        high = np.fmax.reduce(stored, axis=None, initial=0)
        if not -cells.LARGEST < float(low) <= float(high) < cells.LARGEST:
            rows, columns = (abs(values.astype(np.float64)) >= cells.LARGEST).nonzero()
            raise RbmlabError(f"{_cell(values, rows[0], columns[0])} is infinite or far too large.")
        if units is None and len(shape) > 1 and values.dtype == np.uint8 and high > 1:
            return cls.ranged(shape, 255)
        fractions = low >= 0 and high <= 1
        two_valued = are_either(stored, low, high)
        spins = (low, high) == (-1, 1) and not sparse and two_valued
        suited = "bernoulli" if fractions or (sparse and low >= 0) else REAL_UNITS
        spec = registry.full_spec("units", units or (SPIN if spins else suited))
        scaling = registry.create("units", spec).scaling
        if scaling == "fraction" and fractions:
            scaling = "none"
        if sparse:
            lows, highs = values.nanmin(axis=0), values.nanmax(axis=0)
            ends = np.stack([lows.toarray().ravel(), highs.toarray().ravel()])
            ends = rounded_out(ends.astype(np.float64)) if private else ends
            peak = abs(ends.astype(np.float64)).max(0)
            scales = np.where((peak > 0) & (scaling != "none"), peak, 1)
            fitted = Scaling(0 * peak, scales, 0 * peak, ends, QuantileKnots())
        elif private and scaling == "none" and fractions:
            fitted = fit_scaling(values, scaling)
            fitted.ends[:] = np.floor(fitted.ends[0]), np.ceil(fitted.ends[1])
        else:
            groups, transforms = train.groups, len(shape) == 1 and not spins
            fitted = fit_scaling(
                values, scaling, None, groups, private=private, quantile_transform=transforms
            )
            if spins and scaling == "fraction":  # also where a column never flips
                fitted.ends[:], fitted.shift[:], fitted.scale[:] = [[-1], [1]], -1, 2
        shift, scale, fill, reach = map(partial(torch.tensor, dtype=torch.float64), fitted[:4])
        image_shape = list(shape) if len(shape) > 1 else None
        reach, tails = reach.nan_to_num(), fitted.tails or None
        return cls(shift, scale, fill, spec, image_shape, reach, tails, two_valued)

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

    def picture(self, rows: Array, columns: int | None = None) -> Image:
        assert self.image_shape is not None
        low, high = self.shift.min().item(), (self.shift + self.scale).max().item()
        return grid((rows - low) / (high - low), self.image_shape, columns)

    def inputs_in(self, table: pd.DataFrame, source: SourceFacts) -> Any:
        if not self.image_shape or not (name := source.images or image_column(table)):
            return table
        [name] = find_columns(table.columns, name, "the images")
        shape: Any = [*self.image_shape, None][:3]
        return stack_images(table[name].tolist(), shape)

    def accepted(self, inputs: Any, source: SourceFacts) -> Any:
        has_images = source.images and isinstance(inputs, pd.DataFrame)
        return self.inputs_in(inputs, source) if has_images else inputs

    def affine(self, schema: Schema) -> Affine:
        width, fill = len(self.scale), self.fills()["inputs"]
        return Affine({width: [*range(width)]}, self.shift, self.scale, fill, [], self.tails or {})

    def decimals(self, names: list[str]) -> dict[str, int]:
        return dict(zip(names, map(decimals_for, spreads(self.scale, self.tails)), strict=True))

    def describe(self) -> list[str]:
        columns = [at + 1 for at in self.tails or ()]
        return [f"{TRANSFORMED}: the columns {some(columns, 12)}"] if columns else []

    def fills(self) -> dict[str, Tensor]:
        return {"inputs": ((self.fill - self.shift) / self.scale).float()}

    def ends(self) -> dict[str, Tensor]:
        return {} if self._ends is None else {"inputs": self._ends.float()}

    def two_valued(self) -> dict[str, list[bool]]:
        return {"inputs": [True] * len(self.scale)} if self.is_two_valued else {}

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
        sides = [side for side in shape if side > 1]
        trained_sides = [side for side in self.image_shape or () if side > 1]
        require(
            sides == trained_sides or min(len(sides), len(trained_sides)) < 2,
            f"The model takes images of the shape {self.image_shape}, but these have {shape}. Put "
            "their axes in the same order.",
        )
        if scipy.sparse.issparse(values):
            if not (self.shift.any() or self.tails) and np.isfinite(values.data).all():
                data = values.data / self.scale.numpy()[values.indices]
                csr = data.clip(-1e30, 1e30).astype(np.float32), values.indices, values.indptr
                rows = scipy.sparse.csr_array(csr, values.shape, copy=True)
                check_range(rows, self._ends, partial(_cell, values))
                return {"inputs": rows}
            require_memory(*values.shape)
            values = values.toarray()
        block = scaled(values, self.shift, self.scale, self.tails)
        check_range(block, self._ends, partial(_cell, values))
        return {"inputs": block}

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Array:
        values = unscaled(blocks["inputs"].cpu(), self.shift, self.scale)
        if self.tails and self.reach is not None:
            columns = list(self.tails)
            values[:, columns] = values[:, columns].clamp(*self.reach[:, columns])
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
