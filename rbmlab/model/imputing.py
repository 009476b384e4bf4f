"""Filling the empty cells of a table from the model's conditional distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.labels import LABEL
from rbmlab.core.random import seeded
from rbmlab.data.fills import holds_text, shows_no_type, with_fills
from rbmlab.data.new_rows import inputs_and_labels
from rbmlab.data.reading import NUMBER, file_mark
from rbmlab.data.streams.mapping import map_chunks
from rbmlab.errors import RbmlabError, require, require_choice, require_positive
from rbmlab.io.examples import Examples, FileOptions, facts_of, set_facts
from rbmlab.io.frames import as_array, as_frame, collapse_lists, normalise_frame
from rbmlab.limits import require_at_most
from rbmlab.model.cells import DRAW, MEAN, VALUE, Fills
from rbmlab.model.energies import fill_missing
from rbmlab.model.verdict import IMPUTE
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.model.model import Model

FEWEST_STEPS, MOST_STEPS, STEPS_IN_ALL = 500, 4000, 1_000_000
"""By default a few rows get more steps each, which makes their means less noisy."""
BIAS_PENALTY = 50.0
"""Taken from the bias of a category with which no cell may be filled."""


def for_filling(model: Model) -> Model:
    """A copy whose chains stay off the states that stand for rare values or for gaps."""
    if not (barred := model.schema.encoder.never_filled()):
        return model
    machine = copy.deepcopy(model.machine)
    for name, units in barred:
        machine.blocks[name].bias.data[units] -= BIAS_PENALTY
        machine.blocks[name].base_field[units] -= BIAS_PENALTY
    return replace(model, machine=machine)


def fill_of(fill: str, *, draw: bool) -> str:
    require_choice("fill", fill, [VALUE, MEAN])
    require(not (draw and fill == MEAN), "A cell gets either a draw or the mean. Ask for one.")
    return DRAW if draw else fill


def _fills(
    model: Model, examples: Examples, steps: int | None, fill: str, seed: int, part: int | None
) -> Fills:
    """Given any label that the machine sees."""
    require_positive(steps=steps)
    require_at_most(steps=steps)
    schema, keys = model.schema, [seed, part] if part else [seed]
    generator = seeded("impute", *keys, device=model.machine.device)
    if LABEL not in model.machine.blocks:
        examples = Examples(examples.inputs)
    if model.cells:
        return model.cells.filled(model, examples, fill, generator.initial_seed())
    require(
        not (schema.encoder.is_binned and schema.conventions.protects),
        "This model learns to fill cells at the end of its pretraining. Resume it to get there.",
    )
    rows, mean = schema.encode(examples, missing_note=None), fill != DRAW
    run_chains, model = fastest_chains(None if part else "Imputation"), for_filling(model)
    share = STEPS_IN_ALL // max(1, int(rows.has_missing.sum())) if mean and part is None else 0
    steps = steps or min(MOST_STEPS, max(FEWEST_STEPS, share))
    blocks = fill_missing(model, rows, steps, generator, mean=mean, run_chains=run_chains).dense()
    encoder = schema.encoder.unrounded() if fill == MEAN else schema.encoder
    for name, two_valued in encoder.two_valued().items() if fill != MEAN else ():
        block, (low, high) = blocks[name].cpu(), encoder.ends()[name]
        likelier = high.where(2 * block > low + high, low)
        blocks[name] = likelier.where(torch.tensor(two_valued), block)
    table = pd.DataFrame(encoder.decode(blocks, None if mean else generator))
    parsed = schema.reading.cells(examples.inputs, schema.columns_in(examples.inputs))
    gaps = (pd.isna(getattr(cells, "cells", cells)) for cells in parsed.values())
    return {
        name: (missing, table.iloc[:, at].to_numpy()[missing])
        for at, (name, missing) in enumerate(zip(parsed, gaps, strict=True))
        if missing.any()
    }


def impute_source(
    model: Model,
    source: Any,
    options: FileOptions,
    *,
    steps: int | None,
    fill: str,
    seed: int,
    keeps_index: bool = False,
) -> Iterator[tuple[pd.DataFrame, int]]:
    """In parts, the source's table with only its empty cells changed, and how many those were."""
    if reason := model.schema.encoder.why_no_imputation:
        raise RbmlabError(reason)
    require(not model.machine.has_draws, "Sums of draws have no empty cells to fill.")
    model.require_fit_for(IMPUTE)  # at once

    def filled(opened: Examples, part: int | None) -> tuple[pd.DataFrame, int]:
        if len((images := opened.inputs).shape) > 2 and images.dtype.kind == "f":
            model.encode(images[:0])  # which refuses axes in another order
            opened.inputs = images.reshape(len(images), -1)
        require(len(opened.inputs.shape) == 2, "Only a table or a matrix can have empty cells.")
        table, counts = _impute_table(model, opened, steps, fill, seed, options.decimal, part)
        table.columns = facts_of(table).written_names or table.columns
        return table, sum(counts.values())

    return map_chunks(model.schema, source, options, filled, "Imputing", keeps_index=keeps_index)


def _impute_table(
    model: Model,
    opened: Examples,
    steps: int | None,
    fill: str,
    seed: int,
    decimal: str | None = None,
    part: int | None = None,
) -> tuple[pd.DataFrame, dict[Any, int]]:
    """The same for rows that have been read, by column. `part` numbers them in a long source."""
    schema, places = model.schema, dict[str, int]()
    model.require_fit_for(IMPUTE)
    if (
        not model.cells
        and model.verdict is None
        and model.machine.network
        and not any(model.chains)
    ):
        warn(
            "This model was trained to predict, and its fills were not examined. They "
            "may be worse than the column's mean. For imputation, train with --config table/rbm."
        )
    if not isinstance(table := opened.inputs, pd.DataFrame):
        table = as_frame(table)
        if schema.input_names is not None and schema.source.width is None:
            names, width = schema.source.columns or [], table.shape[1]
            table.columns = names if len(names) == width else schema.layout(width)
        set_facts(table, header=False)
    examples = inputs_and_labels(schema, Examples(table, opened.labels))
    require(isinstance(examples.inputs, pd.DataFrame), "Images have no empty cells to fill.")
    columns, forms = schema.columns_in(examples.inputs), schema.reading.forms
    fills = _fills(model, examples, steps, fill, seed, part)
    for name, (missing, cells) in fills.items():
        form, column = forms[name], table[columns[name]]
        writer = schema.encoder.unrounded() if fill == MEAN else schema.encoder
        if form["kind"] == NUMBER and holds_text(column):
            numeric = [columns[other] for other in columns if forms[other]["kind"] == NUMBER]
            decimal = decimal or file_mark(table[numeric]) or ""
            places = places or writer.decimals(schema.plain_names)
            form = form | {"places": places.get(name), "decimal": decimal or form["decimal"]}
        elif shows_no_type(column, form) and (fill != MEAN or form["kind"] != NUMBER):
            cells = writer.typed_column(name, pd.Series(cells), schema.source.zones or ())
        table[columns[name]] = with_fills(column, missing, cells, form)
    return table, {columns[name]: int(missing.sum()) for name, (missing, _) in fills.items()}


def impute_rows(model: Model, rows: Any, steps: int | None, fill: str, seed: int) -> Any:
    """A copy of a pandas frame or of an array, with the same shape and, if they fit, types."""
    if model.machine.has_draws or model.schema.source.images:
        return copy.deepcopy(rows)  # which have no cells to miss
    if reason := model.schema.encoder.why_no_imputation:
        raise RbmlabError(reason)
    if not isinstance(rows, pd.DataFrame):
        values = rows.toarray() if hasattr(rows, "nnz") else as_array(rows)
        flat = Examples(values.reshape(len(values), math.prod(values.shape[1:])))
        table, _ = _impute_table(model, flat, steps, fill, seed)
        return table.to_numpy().reshape(values.shape).astype(values.dtype)
    table, counts = _impute_table(model, Examples(normalise_frame(rows)), steps, fill, seed)
    lists = [*facts_of(table).lists]
    table = collapse_lists(table) if lists else table
    filled, first = rows.copy(), table.shape[1] - rows.shape[1]  # a named index has come in front
    for at, name in enumerate(table.columns[first:]):
        if name in counts or (name in lists and counts.keys() - {*table.columns}):
            filled.isetitem(at, table[name].set_axis(rows.index))
    return filled
