"""A table's blocks of units, each fitted to the columns that it holds."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.data.scaling import REAL_UNITS, SPIN, are_either, fit_scaling
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.select_columns import CATEGORICAL

Group = dict[str, Any]
"""Its `columns`, `units` and the `fill` for missing cells. Numbers also have `shift`, `scale`,
`range`, whether they are `two_valued` and, in `tails`, the knots of any quantile transform."""


def fit_categorical(
    columns: dict[str, Array], sizes: list[int], weights: Array | None, **arguments: Any
) -> Group:
    """From each cell's index. The `arguments` are further ones of the units."""
    frequencies = []
    for codes, size in zip(columns.values(), sizes, strict=True):
        known = ~np.isnan(codes)
        counts = np.bincount(
            codes[known].astype(int), None if weights is None else weights[known], size
        )
        frequencies.append(counts / counts.sum())
    spec = {"class_path": CATEGORICAL, "sizes": sizes, **arguments}
    fill = torch.tensor(np.concatenate(frequencies)).float()
    return {"columns": list(columns), "units": registry.full_spec("units", spec), "fill": fill}


def fit_scaled(
    kind: str, columns: dict[str, Array], flags: list[bool], train: Examples, *, private: bool
) -> Group:
    """`flags` say which columns are 0 or 1, even if the training rows have only one of them."""
    units = registry.full_spec("units", REAL_UNITS if kind == "gaussian" else kind)
    values, weights, people = np.column_stack([*columns.values()]), train.weights, train.groups
    absent = [_absent_value(kind, *pair) for pair in zip(columns.values(), flags, strict=True)]
    if not np.isnan(absent).all():  # a row without weight widens the range, and not the mean
        weights = np.append(np.ones(len(values)) if weights is None else weights, 0)
        people = None if people is None else np.append(people, 0)
        values = np.vstack([values, absent])
    scaling = registry.create("units", units).scaling
    fitted = fit_scaling(values, scaling, weights, people, private=private)
    shift, scale, mean, ends = map(torch.tensor, fitted[:4])
    group = {"columns": list(columns), "units": units, "fill": ((mean - shift) / scale).float()}
    seen = {"range": ends, "two_valued": [*map(are_either, values.T, *fitted.ends)]}
    return {**group, **seen, "shift": shift, "scale": scale, "tails": fitted.tails}


def _absent_value(kind: str, numbers: Array, is_flag: bool) -> float:
    """Of a column that has two values, any that no training row has; or else NaN."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if low != high:
        return np.nan
    if is_flag and low in (0, 1):
        return float(1 - low)
    return float(-low) if kind == SPIN and are_either(numbers, -1, 1) else np.nan


def widths(kind: str, group: Group) -> list[int]:
    """The number of units of each of a block's columns."""
    if kind == CATEGORICAL:
        return list(group["units"]["init_args"]["sizes"])
    return [1] * len(group["columns"])


def one_hot(codes: Array, sizes: list[int]) -> Tensor:
    """Category indices, [rows, columns], as groups of units. A missing cell's group is all NaN."""
    missing, starts = np.isnan(codes), np.cumsum([0, *sizes[:-1]])
    block = np.zeros((len(codes), sum(sizes)), np.float32)
    np.put_along_axis(block, starts + np.nan_to_num(codes).astype(int), 1, axis=1)
    if missing.any():
        block[missing.repeat(sizes, axis=1)] = np.nan
    return torch.from_numpy(block)
