"""Preprocessing for arrays: columns without names, all on one type of units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.config import Spec
from rbmlab.data import numbers
from rbmlab.data.encoder import BlockPlan, Encoder, decimals_for, require_memory
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.notices import Verbatim, warn_of

REAL_UNITS = {"class_path": "gaussian", "init_args": {"learn_variance": True}}

FAR = 10
"""A value is far out if it lies this many times the training range's width beyond that range."""
LARGEST = 1e15
"""Scaled values beyond this would overflow float32 in the model's products and squares."""


def fit_scaling(
    values: Array, scaling: str, weights: Array | None = None
) -> tuple[Array, Array, Array]:
    """Each column's shift, scale and mean, ignoring NaNs, for one of `Units.scaling`'s choices."""
    from sklearn.preprocessing import StandardScaler

    moments = StandardScaler()
    rows = max(1, 2**22 // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), rows):
            own = None if weights is None else weights[start : start + rows]
            moments.partial_fit(values[start : start + rows].astype(np.float64), sample_weight=own)
    mean = np.nan_to_num(moments.mean_)
    if scaling == "standard":
        return mean, np.nan_to_num(moments.scale_, nan=1.0), mean
    if scaling == "none":
        return np.zeros_like(mean), np.ones_like(mean), mean
    low, high = (np.nan_to_num(f.reduce(values).astype(np.float64)) for f in (np.fmin, np.fmax))
    return low, np.where(high == low, 1, high - low), mean


def scaled(values: Array, shift: Tensor, scale: Tensor) -> Tensor:
    """(values - shift) / scale as float32, computed a few rows at a time in float64."""
    require_memory(*values.shape)
    result = torch.empty(values.shape)
    rows = max(1, 2**20 // values.shape[1])
    for start in range(0, len(values), rows):
        part = torch.from_numpy(np.array(values[start : start + rows], dtype=np.float64))
        result[start : start + rows] = part.sub_(shift).div_(scale)
    return result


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
class Matrix(Encoder):
    """(x - shift) / scale for each column. Sparse input stays sparse unless there is a shift."""

    shift: Tensor
    scale: Tensor
    fill: Tensor
    units: Spec
    image_shape: list[int] | None = None
    reach: Tensor | None = None
    """Each column's lowest and highest training value, unless they were known beforehand."""

    @classmethod
    def ranged(cls, shape: tuple[int, ...], highest: float, units: Any = "bernoulli") -> Self:
        """For rows of `shape` whose values are known to run from 0 to `highest`."""
        zeros = torch.zeros(math.prod(shape), dtype=torch.float64)
        image_shape = list(shape) if len(shape) > 1 else None
        return cls(zeros, zeros + highest, zeros, registry.full_spec("units", units), image_shape)

    @classmethod
    def fit(cls, inputs: Any, units: Any = None) -> Self:
        """Bernoulli units for bytes of images and for values in 0..1, else Gaussian units.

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
        spec = registry.full_spec("units", units or suited)
        scaling = registry.create("units", spec).scaling
        if scaling == "fraction" and low >= 0 and high <= 1:
            scaling = "none"
        if sparse:
            ends = np.stack([f(axis=0).toarray().ravel() for f in (values.nanmin, values.nanmax)])
            peak = abs(ends.astype(np.float64)).max(0)
            fitted = 0 * peak, np.where((peak > 0) & (scaling != "none"), peak, 1), 0 * peak
        else:
            ends = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
            fitted = fit_scaling(values, scaling)
        shift, scale, fill, reach = (torch.tensor(x, dtype=torch.float64) for x in (*fitted, ends))
        image_shape = list(shape) if len(shape) > 1 else None
        return cls(shift, scale, fill, spec, image_shape, reach.nan_to_num())

    def unscale(self) -> None:
        if self.reach is not None:
            self.shift, self.scale = torch.zeros_like(self.shift), torch.ones_like(self.scale)

    @property
    def picture_shape(self) -> list[int] | None:
        return self.image_shape

    def decimals(self, names: list[str]) -> dict[str, int]:
        return dict(zip(names, map(decimals_for, self.scale.tolist()), strict=True))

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
        values = _as_matrix(inputs)
        require(
            values.shape[1] == len(self.scale),
            f"The model takes {counted(len(self.scale), 'column')}, but these rows "
            f"have {values.shape[1]:,}.",
        )
        if scipy.sparse.issparse(values):
            if not self.shift.any() and np.isfinite(values.data).all():
                data = values.data / self.scale.numpy()[values.indices]
                parts = data.clip(-1e30, 1e30).astype(np.float32), values.indices, values.indptr
                rows = scipy.sparse.csr_array(parts, values.shape, copy=True)
                check_reach(rows, self._ends, partial(_cell, values))
                return {"inputs": rows}
            require_memory(*values.shape)
            values = values.toarray()
        block = scaled(values, self.shift, self.scale)
        check_reach(block, self._ends, partial(_cell, values))
        return {"inputs": block}

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Array:
        return (blocks["inputs"].cpu() * self.scale + self.shift).numpy()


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
