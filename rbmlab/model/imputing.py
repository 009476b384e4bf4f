"""Filling the empty cells of a table from the model's conditional distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rbmlab.backends.choice import fastest_walk
from rbmlab.core.labels import LABEL
from rbmlab.core.random import seeded
from rbmlab.data.new_rows import part_like
from rbmlab.data.reading import NUMBER, TIME, Form, file_mark
from rbmlab.data.schema import Schema
from rbmlab.data.streams.mapping import in_parts
from rbmlab.data.times import typed_times
from rbmlab.errors import require, require_positive
from rbmlab.io.cells import places, written
from rbmlab.io.examples import Array, Examples, FileOptions, facts_of, note
from rbmlab.io.frames import as_frame, tidy
from rbmlab.model.energies import completed
from rbmlab.model.verdict import IMPUTE
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.model.model import Model

FEWEST_STEPS, MOST_STEPS, STEPS_IN_ALL = 500, 4000, 1_000_000
"""By default a few rows get more steps each, which makes their means less noisy."""
BARRED = 50.0


def _imputed(
    model: Model,
    examples: Examples,
    steps: int | None,
    mean: bool,
    seed: int,
    part: int | None = None,
) -> Any:
    """Every row, decoded, with its gaps filled, given any label that the machine sees.

    `part` numbers these rows among those of a long source.
    """
    require_positive(steps=steps)
    model = _for_filling(model)
    generator = seeded("impute", seed, *filter(None, [part]), device=model.machine.device)
    seen = examples if LABEL in model.machine.blocks else Examples(examples.inputs)
    rows = model.schema.encode(seen, of_gaps=None)
    walk = fastest_walk(None if part else "Imputation")
    share = STEPS_IN_ALL // max(1, int(rows.has_gaps.sum())) if mean and part is None else 0
    steps = steps or min(MOST_STEPS, max(FEWEST_STEPS, share))
    blocks = completed(model, rows, steps, generator, mean=mean, walk=walk).dense()
    return model.schema.encoder.decode(blocks, None if mean else generator)


def _for_filling(model: Model) -> Model:
    """A copy whose chains stay off the categories that stand for rare values or for a gap."""
    encoder, barred = model.schema.encoder.for_filling()
    if not barred:
        return model
    machine = copy.deepcopy(model.machine)
    for name, units in barred:
        block = machine.blocks[name]
        for field in block.bias.data, block.base_field:
            field[units] -= BARRED
    return replace(model, machine=machine, schema=replace(model.schema, encoder=encoder))


def impute_source(
    model: Model,
    source: Any,
    options: FileOptions,
    *,
    steps: int | None,
    mean: bool,
    seed: int,
    keeps_index: bool = False,
) -> Iterator[tuple[pd.DataFrame, int]]:
    """In parts, the source's table with only its empty cells changed, and how many those were."""
    require(not (why := model.schema.encoder.why_no_imputation), str(why))
    require(not model.machine.has_draws, "Sums of draws have no empty cells to fill.")
    model.examined().require_fit_for(IMPUTE, model.schema.encoder.generative_recipe)  # at once

    def filled(opened: Examples, part: int | None) -> tuple[pd.DataFrame, int]:
        if len((images := opened.inputs).shape) > 2 and images.dtype.kind == "f":
            model.encode(images[:0])  # which refuses axes in another order
            opened.inputs = images.reshape(len(images), -1)
        require(len(opened.inputs.shape) == 2, "Only a table or a matrix can have empty cells.")
        table, count = impute_table(model, opened, options.decimal, steps, mean, seed, part)
        table.columns = facts_of(table).written_names or table.columns
        return table, count

    return in_parts(model.schema, source, options, filled, "imputing", keeps_index=keeps_index)


def impute_table(
    model: Model,
    opened: Examples,
    decimal: str | None,
    steps: int | None,
    mean: bool,
    seed: int,
    part: int | None = None,
) -> tuple[pd.DataFrame, int]:
    """The same for rows that have been read."""
    schema = model.schema
    model.examined().require_fit_for(IMPUTE, schema.encoder.generative_recipe)
    if model.verdict is None and model.machine.network and not any(model.chains):
        warn(
            "This model was trained to predict, and its fills were not examined. They "
            "may be worse than the column's mean. For imputation, train with --config table/rbm."
        )
    if not isinstance(table := opened.inputs, pd.DataFrame):
        table = as_frame(table)
        if schema.input_names is not None and schema.source.width is None:
            table.columns = _names_by_position(schema, table.shape[1])
        note(table, header=False)
    examples = part_like(schema, Examples(table, opened.labels))
    require(isinstance(examples.inputs, pd.DataFrame), "Images have no empty cells to fill.")
    columns = schema.columns_in(examples.inputs)
    known = schema.reading.cells(examples.inputs, columns)
    guesses = pd.DataFrame(_imputed(model, examples, steps, mean, seed, part))
    guesses = guesses.set_axis(list(columns), axis=1)
    forms, decimals, count = schema.reading.forms, schema.encoder.decimals(schema.plain_names), 0
    shown = decimal or file_mark(
        table[[c for n, c in columns.items() if forms[n]["kind"] == NUMBER]]
    )
    for name, column in columns.items():
        if (gaps := pd.isna(getattr(known[name], "cells", known[name]))).any():
            form = (
                forms[name] | {"places": decimals.get(name)} | ({"decimal": shown} if shown else {})
            )
            table[column] = _filled(table[column], gaps, guesses[name].to_numpy(), form)
            count += int(gaps.sum())
    return table, count


def _names_by_position(schema: Schema, width: int) -> list[str]:
    whole = schema.source.columns or []
    return whole if len(whole) == width else schema.layout(width)


def _filled(cells: pd.Series, gaps: Array, guesses: Array, form: Form) -> pd.Series:
    """A column with its gaps filled, in the type that its other cells have."""
    values: Any = guesses[gaps]
    dtype = cells.dtype
    if dtype.kind in "iuf" and gaps.all() and form["kind"] != NUMBER:  # pandas' type for no cells
        return pd.Series(values, cells.index)
    if dtype.kind == "b":
        values = values >= 0.5 if form["kind"] == NUMBER else np.isin(values, ["True", "true", "1"])
    elif dtype.kind == "M":
        zone = getattr(dtype, "tz", None)
        values = pd.to_datetime(values, format=form.get("pattern"), utc=True).tz_convert(zone)
    elif form["kind"] == TIME and (dtype.kind == "m" or _holds(cells, date | time)):
        values = typed_times(pd.Series(values), form).to_numpy(object)
    elif dtype.kind in "iuf":
        values = pd.to_numeric(values)
        dtype = dtype if dtype.kind == "f" or values.dtype.kind == "i" else np.dtype(float)
    elif form["kind"] == NUMBER:
        if isinstance(dtype, pd.StringDtype):
            values = _written(values, form["places"], form["decimal"])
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
    if isinstance(dtype, pd.CategoricalDtype):  # a fill may be a category that this file lacks
        dtype = pd.CategoricalDtype(
            pd.unique(pd.Series([*dtype.categories, *values])), dtype.ordered
        )
    return result.astype(dtype)


def _holds(cells: pd.Series, kind: Any) -> bool:
    return isinstance(next(iter(cells.dropna()), None), kind)


def _written(values: Array, digits: int, mark: str) -> list[str]:
    if values.dtype.kind == "i":
        return [*map(str, values)]
    digits += digits == 3  # 1.234 could later be taken for 1,234
    return [f"{value:.{digits}f}".replace(".", mark) for value in values]


def impute_rows(model: Model, rows: Any, steps: int | None, mean: bool, seed: int) -> Any:
    """A copy of a pandas frame or of an array, with the same shape and, if they fit, types."""
    if model.machine.has_draws or model.schema.source.images:
        return copy.deepcopy(rows)  # which have no cells to miss
    require(not (why := model.schema.encoder.why_no_imputation), str(why))
    if not isinstance(rows, pd.DataFrame):
        values = rows.toarray() if hasattr(rows, "nnz") else np.asarray(rows)
        flat = Examples(values.reshape(len(values), math.prod(values.shape[1:])))
        table, _ = impute_table(model, flat, None, steps, mean, seed)
        return table.to_numpy().reshape(values.shape).astype(values.dtype)
    before = tidy(rows)
    table, _ = impute_table(model, Examples(before.copy()), None, steps, mean, seed)
    filled, first = rows.copy(), table.shape[1] - rows.shape[1]  # a named index has come in front
    for at in range(first, table.shape[1]):
        if not table.iloc[:, at].equals(before.iloc[:, at]):
            filled.isetitem(at - first, table.iloc[:, at].set_axis(rows.index))
    return filled
