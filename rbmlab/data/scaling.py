"""Scaling columns of numbers, and checking new values against the training range."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rbmlab.data.anonymity import blurred, blurred_ends, ends_of, rounded_out
from rbmlab.data.quantile_transform import (
    QuantileKnots,
    fit_knots,
    heavy_tailed_columns,
    quantile_transformed,
    with_outer_knots,
)
from rbmlab.errors import RbmlabError
from rbmlab.io.examples import Array
from rbmlab.memory import STREAM, require_memory
from rbmlab.warnings import Verbatim, warn_of

SPIN = "spin"
REAL_UNITS = {"class_path": "gaussian", "init_args": {"learn_variance": True}}
TRANSFORMED = "quantile-transformed, for outliers or heavy tails"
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


def are_spins(values: Array) -> bool:
    """Whether all that are known are -1 or +1."""
    parts = np.array_split(values, 1 + values.size // 2**20)  # other data is soon seen to be so
    return all(((own == 1) | (own == -1) | (own != own)).all() for own in parts)
