"""What samples are to have: values of some columns, and a class."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.rbm import Visible
from rbmlab.data.anonymity import FEWEST
from rbmlab.data.rows import Examples
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import places, written
from rbmlab.io.frames import tidy
from rbmlab.io.names import find_columns, matching
from rbmlab.modalities.sequences.encoder import SITES, AlignmentEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.model.model import Model
from rbmlab.warnings import warn, withheld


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
    name = model.schema.source.get("label")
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
        require(not model.machine.first.has_draws, "Bags of words have no columns to give.")
        if isinstance(schema.encoder, AlignmentEncoder):
            found.visible = model.machine.from_data({SITES: _held_sites(schema.encoder, values)})
        else:
            found.visible, found.cells = _encoded(model, values)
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


def _held_sites(sites: AlignmentEncoder, values: dict[str, Any]) -> Tensor:
    """Each value is one letter, or several for the sites from that one on."""
    row = torch.full((sites.length, len(sites.letters)), torch.nan)
    for name, value in values.items():
        letters = str(value).upper().translate(sites.synonyms)
        require(
            letters and {*letters} <= {*sites.letters},
            f"Give letters of {sites.letters} for site {name}, not {value!r}.",
        )
        require(
            name.isdecimal() and 0 < int(name) <= sites.length + 1 - len(letters),
            f"The sites are numbered from 1 to {sites.length}, so {name}={value} does not fit.",
        )
        for at, letter in enumerate(letters, int(name) - 1):
            require(row[at].isnan().all(), f"Site {at + 1} is given twice.")
            row[at] = torch.tensor([own == letter for own in sites.letters])
    return row.view(1, -1)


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
        known = encoder.categories.get(name) if isinstance(encoder, TableEncoder) else None
        is_new = known and places(np.array([written(value)], object), known, True)[0] == len(known)
        if (own := blocks[block][0, units]).isnan().any() or is_new:
            raise RbmlabError(
                f"No training row has {value!r} in {name!r}."
                + (f" Known: {some(known, 30)}." if known else "")
                + f" A value that fewer than {FEWEST} rows have is not kept." * bool(known)
            )
        if beyond.get(name) or (block in ends and own != own.clamp(*ends[block][:, units])):
            warn(f"{value!r} lies outside the training rows' range of {name!r}.")
    if isinstance(encoder, TableEncoder):
        numbers = encoder.numbers(frame)
        for name in chosen.keys() & encoder.whole:
            require(numbers[name] % 1 == 0, f"{name!r} holds whole numbers, not {chosen[name]!r}.")
        cells = encoder.written({k: np.nan_to_num(v) for k, v in numbers.items()})
    else:
        cells = pd.DataFrame(schema.arranged(frame), columns=names)
    return model.machine.from_data(blocks), {name: cells[name].iloc[0] for name in chosen}
