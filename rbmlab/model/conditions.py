"""What samples are to have: values of some columns, and a class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rbmlab.core.rbm import Visible
from rbmlab.data.privacy import FEWEST
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import places, written
from rbmlab.io.examples import Examples
from rbmlab.io.frames import tidy
from rbmlab.io.names import find_columns, matching
from rbmlab.warnings import warn, withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model


@dataclass
class Given:
    label: int | None = None
    """The class's number."""
    label_is_column: bool = False
    visible: Visible = field(default_factory=dict)
    """One row of the first layer, with NaN for the values that are free."""
    cells: dict[str, Any] = field(default_factory=dict)
    """The same by column, as samples are written."""


def label_column(model: Model) -> str:
    name = model.schema.source.label
    return name if isinstance(name, str) else "label"


def read_given(model: Model, given: Mapping[Any, Any] | None, label: Any) -> Given:
    """Refuse what no sample can have, and encode the rest. The label may be among the columns."""
    require(given is None or isinstance(given, Mapping), "given takes {column: value}.")
    values, schema = {str(name): value for name, value in (given or {}).items()}, model.schema
    named = matching(values, [*schema.spans, label_column(model)]).get(label_column(model))
    is_column = bool(schema.classes) and named is not None and named not in schema.spans
    if is_column:
        require(label is None, f"The class is given twice: as the label, and as {named!r}.")
        label = values.pop(str(named))
    found = Given(None if label is None else _class_number(model, label), is_column)
    if values:
        require(not model.machine.has_draws, "Bags of words have no columns to give.")
        if (blocks := schema.encoder.condition(values)) is None:
            blocks, found.cells = _encoded(model, values)
        device = model.machine.device
        found.visible = model.machine.from_data({k: v.to(device) for k, v in blocks.items()})
    return found


def _class_number(model: Model, label: Any) -> int:
    require(
        model.machine.predicts and model.schema.classes,
        "Sampling a class needs a label block or a classifier. Train with model.label, or without "
        "data.label so that the class is a column like any other.",
    )
    classes = model.schema.classes
    [number] = model.schema.class_numbers(np.array([label], dtype=object), 1)
    require(0 <= number < len(classes), f"There is no class {label!r}. Known: {some(classes, 30)}.")
    return int(number)


def _encoded(model: Model, values: dict[str, Any]) -> tuple[Visible, dict[str, Any]]:
    schema, encoder, names = model.schema, model.schema.encoder, list(model.schema.spans)
    chosen = dict(zip(find_columns(names, list(values), "given"), values.values(), strict=True))
    require(len(chosen) == len(values), "A column is given twice.")
    for name, value in chosen.items():
        require(np.ndim(value) == 0, f"Give one value for {name!r}, not {value!r}.")
    frame = tidy(pd.DataFrame([[chosen.get(name) for name in names]], columns=names, dtype=object))
    try:
        with withheld():
            rows = schema.encode(Examples(frame), of_gaps=None)
    except RbmlabError as error:
        raise RbmlabError(
            f"In what is given, {str(error).replace(' at row 1,', ' for the')}"
        ) from error
    blocks, ends, beyond = rows.with_gaps(), encoder.ends(), encoder.overshoots(frame)
    for name, value in chosen.items():
        block, units = schema.spans[name]
        known = encoder.categories_of(name)
        is_new = known and places(np.array([written(value)], object), known, True)[0] == len(known)
        if (own := blocks[block][0, units]).isnan().any() or is_new:
            raise RbmlabError(
                f"No training row has {value!r} in {name!r}."
                + (f" Known: {some(known, 30)}." if known else "")
                + f" A value that fewer than {FEWEST} rows have is not kept." * bool(known)
            )
        if beyond.get(name) or (block in ends and own != own.clamp(*ends[block][:, units])):
            warn(f"{value!r} lies outside the training rows' range of {name!r}.")
    if (cells := encoder.as_sampled(frame, chosen)) is None:
        cells = pd.DataFrame(schema.arranged(frame), columns=names)
    return blocks, {name: cells[name].iloc[0] for name in chosen}
