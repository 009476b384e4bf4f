"""Preprocessing for arrays: columns without names, all on one type of units."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.config import Spec
from rbmlab.data.encoder import BlockPlan, Encoder, require_memory, warn_of_missing
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, require

REAL_UNITS = {"class_path": "gaussian", "init_args": {"learn_variance": True}}


def fit_scaling(values: Array, scaling: str) -> tuple[Array, Array, Array]:
    """Each column's shift, scale and mean, ignoring NaNs, for one of `Units.scaling`'s choices."""
    from sklearn.preprocessing import StandardScaler

    moments = StandardScaler()
    rows = max(1, 2**22 // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), rows):
            moments.partial_fit(values[start : start + rows].astype(np.float64))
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


@dataclass
class Matrix(Encoder):
    """(x - shift) / scale for each column. Sparse input stays sparse unless there is a shift."""

    shift: Tensor
    scale: Tensor
    fill: Tensor
    units: Spec
    image_shape: list[int] | None = None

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
        _require_finite(values, bool(np.isfinite([low, high]).all()))
        shape = np.shape(inputs)[1:]
        if units is None and len(shape) > 1 and values.dtype == np.uint8:
            return cls.ranged(shape, 255)
        suited = "bernoulli" if low >= 0 and (sparse or high <= 1) else REAL_UNITS
        spec = registry.full_spec("units", units or suited)
        scaling = registry.create("units", spec).scaling
        if scaling == "fraction" and low >= 0 and high <= 1:
            scaling = "none"
        if sparse:
            peak = abs(values).max(axis=0).toarray().ravel().astype(np.float64)
            fitted = 0 * peak, np.where((peak > 0) & (scaling != "none"), peak, 1), 0 * peak
        else:
            fitted = fit_scaling(values, scaling)
        shift, scale, fill = (torch.tensor(part, dtype=torch.float64) for part in fitted)
        return cls(shift, scale, fill, spec, list(shape) if len(shape) > 1 else None)

    def blocks(self) -> dict[str, BlockPlan]:
        return {"inputs": BlockPlan(len(self.scale), self.units)}

    def encode(self, inputs: Any, *, fill: bool = True) -> dict[str, Any]:
        values = _as_matrix(inputs)
        require(
            values.shape[1] == len(self.scale),
            f"The model takes {len(self.scale):,} columns, but these rows "
            f"have {values.shape[1]:,}.",
        )
        if scipy.sparse.issparse(values):
            if not self.shift.any() and np.isfinite(values.data).all():
                values = values.astype(np.float32)
                values.data /= self.scale.numpy()[values.indices]
                return {"inputs": values}
            require_memory(*values.shape)
            values = values.toarray()
        block = scaled(values, self.shift, self.scale)
        if not block.sum().isfinite():
            _require_finite(values, not block.isinf().any())
            if fill:
                missing = block.isnan()
                warn_of_missing(int(missing.sum()))
                block = torch.where(missing, ((self.fill - self.shift) / self.scale).float(), block)
        return {"inputs": block}

    def decode(self, blocks: dict[str, Tensor]) -> Array:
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


def _require_finite(values: Any, finite: bool) -> None:
    if not finite:
        row, column = divmod(int(np.argmax(abs(values) > 1e37)), values.shape[1])
        raise RbmlabError(f"Row {row + 1:,}, column {column + 1:,} is infinite or far too large.")
