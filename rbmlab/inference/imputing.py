"""Filling the empty cells of a table from the model's conditional distribution."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype

from rbmlab.core.draws import seeded
from rbmlab.core.generation import complete
from rbmlab.core.labels import LABEL, label_block
from rbmlab.data.cells import as_numbers, as_text
from rbmlab.data.columns import Columns
from rbmlab.data.readers.formats import naming
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.rows import Examples
from rbmlab.data.sources import open_like, part_like
from rbmlab.errors import require, require_positive
from rbmlab.training.model import Model


@torch.no_grad()
def imputed(model: Model, examples: Examples, steps: int, mean: bool, seed: int) -> Any:
    """Every row, decoded, with its gaps filled by the first RBM, given any label that it sees."""
    require_positive(steps=steps)
    rbm, generator = model.dbn.layers[0], seeded("impute", seed)
    seen = examples if LABEL in rbm.blocks else Examples(examples.inputs)
    rows = model.schema.encode(seen, fill=False)
    blocks = rows.dense()
    gaps = torch.stack([values.isnan().any(1) for values in blocks.values()]).any(0)
    for numbers, chunk in rows.chunks(gaps.nonzero()[:, 0]):
        visible = model.dbn.from_data(chunk.dense())
        if (label := label_block(rbm)) is not None:
            unknown = torch.full_like(label.codes[:1], torch.nan)  # serves for unseen classes too
            visible[LABEL] = torch.cat([label.codes, unknown])[chunk.labels]
        for name, values in model.dbn.to_data(
            complete(rbm, visible, steps, generator, mean=mean)
        ).items():
            blocks[name][numbers] = values
    return model.schema.encoder.decode(blocks)


def impute_source(
    model: Model, source: Any, options: FileOptions, *, steps: int, mean: bool, seed: int
) -> tuple[pd.DataFrame, int]:
    """The source's table with only its empty cells changed, and how many those were."""
    require(not model.dbn.layers[0].has_draws, "Bags of words have no empty cells to fill.")
    encoder = model.schema.encoder
    with naming(source):
        opened = open_like(model.schema, source, options)
        require(len(opened.inputs.shape) == 2, "Only a table or a matrix can have empty cells.")
        filled = imputed(model, part_like(model.schema, opened), steps, mean, seed)
    table = opened.inputs
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(table.toarray() if hasattr(table, "nnz") else np.array(table))
        table.attrs["header"] = False
    columns = _destinations(model, table)
    if not isinstance(encoder, Columns):
        filled = pd.DataFrame(filled)
    decimal, count = table.attrs.get("decimal", "."), 0
    for own, column in columns.items():
        cells, guesses = table[column], filled[own]
        is_text = not is_numeric_dtype(guesses)
        gaps = as_text(cells).isna().to_numpy() if is_text else np.isnan(as_numbers(cells, decimal))
        values = guesses[gaps]
        if is_numeric_dtype(cells):
            values = pd.to_numeric(values).astype(cells.dtype)
        elif not is_text:
            values = values.map(_written).str.replace(".", decimal) if gaps.any() else values
        if gaps.any():
            table.loc[gaps, column] = values.to_numpy()
        count += int(gaps.sum())
    table.columns = table.attrs.get("written_names", table.columns)
    return table, count


def _written(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"


def _destinations(model: Model, table: pd.DataFrame) -> dict[Any, Any]:
    """The table's column for each column of the decoded rows."""
    schema, encoder = model.schema, model.schema.encoder
    if isinstance(encoder, Columns) and "width" not in schema.source:
        return encoder.matched(table)
    # Matched by position: parting a row of the columns' numbers shows where each one went.
    numbers = pd.DataFrame([range(table.shape[1])], columns=table.columns)
    kept = [table.columns[int(n)] for n in part_like(schema, Examples(numbers)).inputs[0]]
    if isinstance(encoder, Columns):
        return {name: kept[encoder.names.index(name)] for name in encoder.used}
    return dict(enumerate(kept))
