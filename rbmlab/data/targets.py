"""Columns of numbers that are no input: the quantities to predict, and the rows' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.data.infer_types import infer_types
from rbmlab.data.labels import label_cells
from rbmlab.data.reading import NUMBER, Reading
from rbmlab.data.scaling import heavy_tailed_columns
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import describe_cell
from rbmlab.io.examples import Array, Examples, set_facts
from rbmlab.io.names import find_columns
from rbmlab.warnings import warn


def take_targets(
    examples: Examples,
    label: Any,
    missing: Sequence[str] | None = None,
    decimal: str | None = None,
    reading: dict[str, Any] | None = None,
) -> Examples:
    """Move the label's columns out of the inputs, as numbers. A stored `reading` holds."""
    rest, cells = label_cells(examples, label)
    if rest.labels is not None:  # the source's format sets them apart
        cells = pd.DataFrame({"label": rest.labels}, range(1, len(rest) + 1))
    if cells is None:
        return rest
    set_facts(cells, decimal=decimal)
    if reading is None:
        cells = cells.astype(dict.fromkeys(cells.columns[cells.dtypes == "category"], object))
        reading = vars(infer_types(cells, missing=missing, decimal=decimal, quantities=[*cells]))
    non_numeric = [name for name, form in reading["forms"].items() if form["kind"] != NUMBER]
    require(
        not non_numeric,
        f"Regression needs numbers, and the label {some(non_numeric)} holds something else. For "
        "classes, use table/classifier.",
    )
    numbers = Reading(**reading).cells(cells, dict(zip(reading["forms"], cells, strict=True)))
    source = replace(rest.source, target_reading=reading)
    return replace(rest, labels=None, source=source, targets=pd.DataFrame(numbers))


@dataclass
class Targets:
    """The names of the quantities, with their means and standard deviations in training."""

    names: list[str]
    shift: Tensor
    scale: Tensor
    trend: tuple[Tensor, Tensor] | None = None
    """The inputs' ends, and the slopes with which a fine-tuned network goes on beyond them."""

    @classmethod
    def fit(cls, targets: pd.DataFrame) -> Self:
        empty = targets.columns[targets.isna().all()]
        require(empty.empty, f"The label {some(empty)} is empty in every training row.")
        values = targets.to_numpy()
        mean, deviation = np.nanmean(values, 0), np.nanstd(values, 0)
        if heavy_tailed := heavy_tailed_columns(values, deviation):
            warn(
                f"A few values of the label {some(targets.columns[heavy_tailed])} lie so far out "
                "that they will rule the fit, R² and RMSE. Correct any mistakes, or predict the "
                "logarithm."
            )
        is_constant = np.nanmin(values, 0) == np.nanmax(values, 0)
        scale = np.where(is_constant, 1, deviation)
        return cls([*map(str, targets.columns)], torch.tensor(mean), torch.tensor(scale))

    def encode(self, examples: Examples) -> Tensor:
        """Standardised values, [rows, targets], with NaN for those that are unknown."""
        if examples.targets is None:
            return torch.full((len(examples), len(self.names)), torch.nan)
        require(
            examples.targets.shape[1] == len(self.names),
            f"The model predicts {some(self.names)}, so the label must be as many columns.",
        )
        return ((torch.tensor(examples.targets.to_numpy()) - self.shift) / self.scale).float()


def read_weights(frame: pd.DataFrame, choice: Any, decimal: str | None) -> Array:
    """The numbers in a column, which are read like those of any other."""
    [name] = find_columns(frame.columns, choice, "data.weight")
    cells = frame[[name]]
    reading = infer_types(cells, decimal=decimal, quantities=[name])
    require(reading.forms[name]["kind"] == NUMBER, f"The weights in {name!r} must be numbers.")
    weights: Array = reading.cells(cells)[name]
    if np.isnan(weights).any():
        row = f"{cells.index.name or 'row'} {cells.index[np.isnan(weights).argmax()]}"
        raise RbmlabError(f"The weight at {row}, column {name!r}, is missing. Give each row one.")
    if (weights < 0).any():
        raise RbmlabError(f"The weight {describe_cell(cells, weights[None] < 0)} is below 0.")
    return weights
