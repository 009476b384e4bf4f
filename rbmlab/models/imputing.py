"""Filling the empty cells of a table from the model's conditional distribution."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab.core import walks
from rbmlab.core.draws import seeded
from rbmlab.core.generation import complete
from rbmlab.core.labels import LABEL, label_block
from rbmlab.data.cells import places, written
from rbmlab.data.names import numbered
from rbmlab.data.readers.formats import naming
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.reading import NUMBER, Form, file_mark
from rbmlab.data.rows import Array, Examples
from rbmlab.data.schema import Schema
from rbmlab.data.sources import open_like, part_like
from rbmlab.errors import require, require_positive
from rbmlab.kernels.choice import fastest_walk
from rbmlab.models.model import Model
from rbmlab.notices import warn


@torch.no_grad()
def imputed(model: Model, examples: Examples, steps: int, mean: bool, seed: int) -> Any:
    """Every row, decoded, with its gaps filled by the first RBM, given any label that it sees."""
    require_positive(steps=steps)
    rbm, generator = model.machine.first, seeded("impute", seed)
    seen = examples if LABEL in rbm.blocks else Examples(examples.inputs)
    rows = model.schema.encode(seen, fill=False)
    blocks = rows.dense()
    gaps = torch.stack([values.isnan().any(1) for values in blocks.values()]).any(0)
    walk = fastest_walk(rbm, "Imputation") if gaps.any() else walks.walk
    for numbers, chunk in rows.chunks(gaps.nonzero()[:, 0]):
        visible = model.machine.from_data(chunk.dense())
        if (label := label_block(rbm)) is not None:
            unknown = torch.full_like(label.codes[:1], torch.nan)  # serves for unseen classes too
            visible[LABEL] = torch.cat([label.codes, unknown])[chunk.labels]
        for name, values in model.machine.to_data(
            complete(rbm, visible, steps, generator, mean=mean, walk=walk)
        ).items():
            blocks[name][numbers] = values
    return model.schema.encoder.decode(blocks)


def impute_source(
    model: Model, source: Any, options: FileOptions, *, steps: int, mean: bool, seed: int
) -> tuple[pd.DataFrame, int]:
    """The source's table with only its empty cells changed, and how many those were."""
    require(not model.machine.first.has_draws, "Bags of words have no empty cells to fill.")
    schema = model.schema
    if model.machine.network is not None:
        warn(
            "This model was trained to classify, so it may fill cells worse than their column's "
            "mean would. For imputation, train with --config table/rbm."
        )
    with naming(source, "--"):
        opened = open_like(schema, source, options)
        require(len(opened.inputs.shape) == 2, "Only a table or a matrix can have empty cells.")
        if not isinstance(table := opened.inputs, pd.DataFrame):
            values = table.toarray() if hasattr(table, "nnz") else np.array(table)
            table = pd.DataFrame(values, range(1, len(values) + 1), numbered(values.shape[1]))
            if schema.input_names is not None and "width" not in schema.source:
                table.columns = _names_by_position(schema, table.shape[1])
            table.attrs["header"] = False
        examples = part_like(schema, Examples(table, opened.labels))
        require(isinstance(examples.inputs, pd.DataFrame), "Images have no empty cells to fill.")
        columns = schema.columns_in(examples.inputs)
        known = schema.reading.cells(examples.inputs, columns)
        guesses = imputed(model, examples, steps, mean, seed)
    guesses = pd.DataFrame(guesses).set_axis(list(columns), axis=1)
    forms, spreads, count = schema.reading.forms, schema.encoder.spreads(schema.plain_names), 0
    shown = options.decimal or file_mark(
        table[[c for n, c in columns.items() if forms[n]["kind"] == NUMBER]]
    )
    for name, column in columns.items():
        if (gaps := pd.isna(getattr(known[name], "cells", known[name]))).any():
            form = (
                forms[name] | {"spread": spreads.get(name)} | ({"decimal": shown} if shown else {})
            )
            table[column] = _filled(table[column], gaps, guesses[name].to_numpy(), form)
            count += int(gaps.sum())
    table.columns = table.attrs.get("written_names", table.columns)
    return table, count


def _names_by_position(schema: Schema, width: int) -> list[str]:
    whole: list[str] = schema.source.get("columns", [])
    return whole if len(whole) == width else schema.layout(width)


def _filled(cells: pd.Series, gaps: Array, guesses: Array, form: Form) -> pd.Series:
    """A column with its gaps filled, in the type that its other cells have."""
    values: Any = guesses[gaps]
    dtype = cells.dtype
    if dtype.kind == "M":
        zone = getattr(dtype, "tz", None)
        values = pd.to_datetime(values, format=form.get("pattern"), utc=True).tz_convert(zone)
    elif dtype.kind in "iuf":
        values = pd.to_numeric(values)
        dtype = dtype if dtype.kind == "f" or values.dtype.kind == "i" else np.dtype(float)
    elif form["kind"] == NUMBER:
        if isinstance(dtype, pd.StringDtype):
            values = _written(values, form["spread"], form["decimal"])
        elif isinstance(like := next(iter(cells[~gaps]), None), Decimal):
            values = [
                Decimal(f"{value:.{max(0, -int(like.as_tuple().exponent))}f}") for value in values
            ]
    else:
        own = cells[~gaps].unique().tolist()
        found = places(values, [*map(written, own)])
        values = [own[at] if at < len(own) else new for at, new in zip(found, values, strict=True)]
    result = cells.astype(object)
    result[gaps] = np.array(values, object)
    return result if isinstance(dtype, pd.CategoricalDtype) else result.astype(dtype)


def _written(values: Array, spread: float, mark: str) -> list[str]:
    """Numbers to five digits of their column's spread in training, however far that lies from 0."""
    if values.dtype.kind == "i":
        return [*map(str, values)]
    digits = max(0, 4 - math.floor(math.log10(spread)))
    digits += digits == 3  # 1.234 could later be taken for 1,234
    return [f"{value:.{digits}f}".replace(".", mark) for value in values]
