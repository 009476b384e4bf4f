"""Scaling columns of numbers, and checking new values against the training range.

A heavy-tailed column first gets a quantile transform, which maps its range onto itself by a rising
line through some knots. Numbers beyond the knots stay as they are, so all that asks how far out a
new number lies needs no special case.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rbmlab.data.privacy import blurred_ends, ends_of, microaggregated, rounded_out
from rbmlab.errors import RbmlabError
from rbmlab.io.examples import Array
from rbmlab.memory import STREAM_ADVICE, require_memory
from rbmlab.warnings import Verbatim, warn_of

SPIN = "spin"
REAL_UNITS = {"class_path": "gaussian", "init_args": {"learn_variance": True}}
TRANSFORMED = "quantile-transformed, for outliers or heavy tails"
FAR = 10
"""A value is far out if it lies this many times the training range's width beyond that range."""
LARGEST = 1e15
"""Scaled values beyond this would overflow float32 in the model's products and squares."""
QuantileKnots = dict[int, Tensor]
"""By a column's index, its knots: the numbers, above what they become."""
HEAVY_TAILED = 2.5
"""A column is heavy-tailed if its standard deviation is this many robust ones. Normal: 0.9."""
SAMPLED_ROWS = 2000
KNOTS = 65
WIDE_INTERVAL = 10
"""An interval between knots is wide at this many times the width of all on its inner side."""
LOG_WEIGHT = 0.5
"""The weight of a number's logarithm beside its normal score. It keeps outliers apart."""
OUTER_KNOTS = ((0.1, 0.03), (1, 0.1), (10, 0.17), (100, 0.24), (1e4, 0.3), (1e6, 0.36), (1e9, 0.45))
"""Distances from a range in its widths, and what they become."""


class Scaling(NamedTuple):
    """For each column. A heavy-tailed one has knots, and the rest applies after their transform."""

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
    quantile_transform: bool = True,
) -> Scaling:
    """For one of `Units.scaling`'s choices. If `private`, no end or knot is a single row's.

    `quantile_transform` says whether heavy-tailed columns get a quantile transform.
    """
    ends = blurred_ends(values, groups) if private else ends_of(values)
    fitted, deviations = _fit_affine(values, scaling, weights, ends)
    heavy_tailed = (
        heavy_tailed_columns(values, deviations) if quantile_transform and scaling != "none" else []
    )
    knots = QuantileKnots()
    for at in heavy_tailed:
        column = microaggregated(values[:, at], groups) if private else values[:, at]
        if np.nanmin(column) < np.nanmax(column):
            knots[at] = _with_outer_knots(fit_knots(column)) if private else fit_knots(column)
            ends[:, at] = ends_of(column)
            transformed = quantile_transformed(values[:, [at]], knots[at])
            fitted[:, [at]] = _fit_affine(transformed, scaling, weights, ends[:, [at]])[0]
    shift, scale, mean = fitted
    return Scaling(shift, scale, mean, np.nan_to_num(ends), knots)


def _fit_affine(
    values: Array, scaling: str, weights: Array | None, ends: Array
) -> tuple[Array, Array]:
    """The shifts, scales and means; and the standard deviations. `ends` are those to be stored."""
    from sklearn.preprocessing import StandardScaler

    moments = StandardScaler()
    rows = max(1, 2**22 // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), rows):
            chunk = slice(start, start + rows)
            chunk_weights = None if weights is None else weights[chunk]
            moments.partial_fit(values[chunk].astype(np.float64), sample_weight=chunk_weights)
    mean = np.nan_to_num(moments.mean_)
    if scaling == "standard":
        shift, scale = mean, np.nan_to_num(moments.scale_, nan=1.0)
    elif scaling == "none":
        shift, scale = np.zeros_like(mean), np.ones_like(mean)
    else:
        exact = np.nan_to_num(ends_of(values))
        low, high = np.where(exact == ends, exact, rounded_out(exact))
        shift, scale = low, np.where(high == low, 1, high - low)
    return np.stack([shift, scale, mean]), np.sqrt(moments.var_.clip(min=0))


def scaled(
    values: Array, shift: Tensor, scale: Tensor, tails: QuantileKnots | None = None
) -> Tensor:
    """(values - shift) / scale as float32, computed a few rows at a time in float64."""
    require_memory(len(values), values.shape[1], cure=STREAM_ADVICE)
    result = torch.empty(values.shape)
    rows = max(1, 2**20 // values.shape[1])
    for start in range(0, len(values), rows):
        chunk = np.array(values[start : start + rows], dtype=np.float64)
        for at, knots in (tails or {}).items():
            chunk[:, at] = quantile_transformed(chunk[:, at], knots)
        result[start : start + rows] = torch.from_numpy(chunk).sub_(shift).div_(scale)
    return result


def unscaled(block: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """The inverse, with 0 for what only float32's rounding keeps from it."""
    values = block * scale + shift
    return values.masked_fill(values.abs() < torch.finfo(torch.float32).eps * shift.abs(), 0)


def check_range(block: Any, ends: Tensor | None, describe: Callable[[int, int], str]) -> None:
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

    if (huge := (values > LARGEST) | (values < -LARGEST)).any():
        raise RbmlabError(f"{first(huge)} is infinite or far too large. Correct or empty it.")
    if ends is not None:
        margin = FAR * (ends[1] - ends[0]).clamp(min=1)
        low, high = (ends[0] - margin).float().numpy(), (ends[1] + margin).float().numpy()
        columns = block.indices if sparse else slice(None)
        if (far := (values < low[columns]) | (values > high[columns])).any():
            warn_of(
                far.sum(),
                ("value lies", "values lie"),
                "{count} far outside the training rows' range, such as {examples}. Check the "
                "units: results for such rows mean little.",
                [Verbatim(first(far))],
            )


def are_either(values: Array, low: float, high: float) -> bool:
    """Whether all that are known are one of two numbers."""
    chunks = np.array_split(values, 1 + values.size // 2**20)  # to stop early on other data
    return all(((chunk == high) | (chunk == low) | (chunk != chunk)).all() for chunk in chunks)


def _robust_deviations(values: Array) -> Array:
    """The distance from a column's median within which lie three in four of the other values."""
    numbers = torch.from_numpy(np.array(values, np.float64))
    distances = (numbers - numbers.nanmedian(0).values).abs_()
    distances.masked_fill_(distances == 0, torch.nan)
    quartile = ((~distances.isnan()).sum(0, keepdim=True) - 1).clamp_(min=0) * 3 // 4
    return distances.sort(0).values.gather(0, quartile)[0].numpy()


def heavy_tailed_columns(values: Array, deviations: Array) -> list[int]:
    """The columns whose standard `deviations` are made by a few of their cells."""
    count = min(len(values), SAMPLED_ROWS)
    sample = values[np.arange(count) * len(values) // count]
    return np.flatnonzero(deviations > HEAVY_TAILED * _robust_deviations(sample)).tolist()


def fit_knots(column: Array) -> Tensor:
    """Quantiles that lie evenly on the normal scale, and so close together in the tails."""
    known = torch.from_numpy(np.sort(column[~np.isnan(column)].astype(np.float64)))
    count = len(known)
    farthest = -torch.special.ndtri(torch.tensor(0.5 / count, dtype=torch.float64)).item()
    levels = torch.special.ndtr(torch.linspace(-farthest, farthest, KNOTS, dtype=torch.float64))
    numbers = known[(levels * count).long()].unique()
    ranks = torch.searchsorted(known, numbers) + torch.searchsorted(known, numbers, right=True)
    median, deviation = known.median(), _robust_deviations(known.numpy()).item()
    scores = torch.special.ndtri(ranks.double() / (2 * count))
    scores += LOG_WEIGHT * ((numbers - median) / deviation).asinh()
    numbers, scores = _with_knots_before_outliers(numbers, scores, median, deviation)
    shares = (scores - scores[0]) / (scores[-1] - scores[0])
    return torch.stack([numbers, numbers[0].lerp(numbers[-1], shares)])


def _with_knots_before_outliers(
    numbers: Tensor, scores: Tensor, median: Tensor, deviation: float
) -> Tensor:
    """With a further knot in each wide interval before an outlier, near the ordinary numbers.

    Without it, a draw that overshoots those by a hair would come back halfway to the outlier.
    """
    knots = torch.stack([numbers, scores])
    rising = numbers[1:] > median
    near, far = knots[:, :-1].where(rising, knots[:, 1:]), knots[:, 1:].where(rising, knots[:, :-1])
    step = ((near[0] - median).abs() + deviation) * (far[0] - near[0]).sign()
    added = torch.stack([near[0] + step, near[1].lerp(far[1], 0.75)])
    knots = torch.cat([knots, added[:, numbers.diff() > WIDE_INTERVAL * step.abs()]], 1)
    return knots[:, knots[0].argsort()]


def _with_outer_knots(knots: Tensor) -> Tensor:
    """For a range that leaves out the most extreme training rows, which must still come near it."""
    steps = knots.new_tensor(OUTER_KNOTS).mT * (knots[0, -1] - knots[0, 0])
    return torch.cat([knots[:, :1] - steps.flip(1), knots, knots[:, -1:] + steps], 1)


def quantile_transformed(column: Array, knots: Tensor) -> Array:
    """The numbers as the knots move them."""
    old, new = knots.numpy()
    return np.where((old[0] < column) & (column < old[-1]), np.interp(column, old, new), column)


def inverse_transformed(values: Array, tails: QuantileKnots | None) -> Array:
    """Quantile-transformed rows, changed in place to the data's units, within its range."""
    for at, knots in (tails or {}).items():
        values[:, at] = np.interp(values[:, at], *knots.flip(0).numpy())
    return values


def spreads(scale: Tensor, tails: QuantileKnots | None) -> list[float]:
    """Each column's scale, but for a heavy-tailed one the scale of its ordinary numbers."""
    scales: list[float] = scale.tolist()
    for at, knots in (tails or {}).items():
        scales[at] = min(scales[at], KNOTS / 4 * knots[0].diff().median().item())
    return scales
