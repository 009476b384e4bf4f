"""Predictions for a new file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.readers.formats import naming
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.sources import open_like, part_like
from rbmlab.training.evaluation import predict_rows
from rbmlab.training.model import Model


def predictions(
    model: Model, source: Any, options: FileOptions, trainer: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """One row for each input row: `prediction` and a `p_CLASS` for each class, or features."""
    with naming(source):
        opened = open_like(model.schema, source, options)
        rows = model.encode(part_like(model.schema, opened).inputs)
    outputs, classes = predict_rows(model, rows, trainer).float().numpy(), model.schema.classes
    if model.dbn.classifies:
        table = pd.DataFrame(outputs, columns=[f"p_{name}" for name in classes])
        table.insert(0, "prediction", np.array(classes)[outputs.argmax(1)])
    else:
        table = pd.DataFrame(outputs).add_prefix("feature_")
    if "files" in opened.source:
        table["file"] = opened.source["files"]
    return table
