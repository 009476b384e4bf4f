"""The column that says how much each row counts."""

from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.infer_types import infer_types
from rbmlab.data.reading import NUMBER
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, require
from rbmlab.io.cells import place
from rbmlab.io.names import find_columns


def read_weights(frame: pd.DataFrame, choice: Any, decimal: str | None) -> Array:
    """The numbers in a column, which are read like those of any other."""
    [name] = find_columns(frame.columns, choice, "data.weight")
    cells = frame[[name]]
    reading = infer_types(cells, decimal=decimal, quantities=[name])
    require(reading.forms[name]["kind"] == NUMBER, f"The weights in {name!r} must be numbers.")
    weights: Array = reading.cells(cells, {name: name})[name]
    if np.isnan(weights).any():
        row = f"{cells.index.name or 'row'} {cells.index[np.isnan(weights).argmax()]}"
        raise RbmlabError(f"The weight at {row}, column {name!r}, is missing. Give each row one.")
    if (weights < 0).any():
        raise RbmlabError(f"The weight {place(cells, weights[None] < 0)} is below 0.")
    return weights
