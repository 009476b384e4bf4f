"""Parting a source into inputs and labels: for training, and later in the same way."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from rbmlab.data.cells import as_labels, as_numbers, as_text, find_column, name_key
from rbmlab.data.columns import Columns
from rbmlab.data.matrix import Matrix
from rbmlab.data.readers.formats import naming, read_source
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.rows import Examples
from rbmlab.data.schema import Schema
from rbmlab.data.words import Words
from rbmlab.errors import require, some


def take_label(examples: Examples, label: str | int | None) -> Examples:
    """Move the label's column out of the inputs, and note the layout in `source`."""
    inputs, source = examples.inputs, dict(examples.source)
    source.pop("files", None)
    if isinstance(inputs, pd.DataFrame):
        source |= {"columns": list(inputs.columns), "header": inputs.attrs.get("header", True)}
    if label is None or examples.labels is not None:
        return Examples(inputs, examples.labels, source)
    if isinstance(inputs, pd.DataFrame):
        name = find_column(inputs.columns, label, "the label")
        return Examples(
            inputs.drop(columns=name), as_labels(inputs[name]), source | {"label": name}
        )
    require(
        len(getattr(inputs, "shape", ())) == 2,
        f"This source has no column {label!r} for the label.",
    )
    at = find_column(range(inputs.shape[1]), label, "the label")
    column = inputs[:, [at]]
    column = column.toarray() if scipy.sparse.issparse(column) else column
    # A slice, unlike a list of columns, leaves a memory-mapped file on disk.
    last = inputs.shape[1] - 1
    rest = {0: slice(1, None), last: slice(0, last)}.get(at, np.delete(np.arange(last + 1), at))
    return Examples(inputs[:, rest], as_labels(pd.Series(column[:, 0])), source | {"label": at})


def check_labels(examples: Examples) -> None:
    """Refuse a label column that holds measurements, ids or prose, and not classes."""
    if examples.labels is None or "label" not in examples.source:
        return
    name, counts = examples.source["label"], pd.Series(examples.labels).value_counts()
    require(len(counts), f"The label {name!r} is empty in every row.")
    measured = (pd.to_numeric(counts.index, errors="coerce") % 1 > 0).any()
    require(
        len(counts) <= (20 if measured else max(50, counts.sum() / 3)),
        f"The label {name!r} has {len(counts):,} values in {counts.sum():,} rows, so it does not "
        "hold classes. Group the values, or choose another column.",
    )


def text_column(frame: pd.DataFrame, wanted: str | int | None) -> Any:
    """The column named or, if there is no doubt, the one that holds prose."""
    if wanted is not None:
        return find_column(frame.columns, wanted, "the text")
    prose = [
        name
        for name, cells in frame.items()
        if as_text(cells.head(500)).str.len().fillna(0).mean() > 25
    ]
    found = list(frame.columns) if frame.shape[1] == 1 else prose
    require(
        len(found) == 1,
        f"Name the column that holds the text with data.text: {some(frame.columns)}.",
    )
    return found[0]


def open_like(schema: Schema, path: Any, options: FileOptions) -> Examples:
    """A new source as it is, but with the training table's names on columns that lack their own."""
    encoder, like = schema.encoder, dict(schema.source)
    if isinstance(encoder, Matrix):
        like["width"] = len(encoder.scale)
        like["image_shape"] = encoder.image_shape and [*encoder.image_shape, None][:3]
    elif isinstance(encoder, Columns):
        like["width"] = len(encoder.names)
    in_memory = isinstance(encoder, Columns) and "width" not in schema.source
    columns = like.get("columns", encoder.names if in_memory else [])  # type: ignore[attr-defined]
    named = like.get("header", True)
    opened = read_source(
        path,
        options,
        label=like.get("label"),
        names=columns if named else [],
        documents=isinstance(encoder, Words),
        like=like,
    )
    frame = opened.inputs
    if (
        isinstance(frame, pd.DataFrame)
        and columns
        and not (named and frame.attrs.get("header", True))
    ):
        without_label = [name for name in columns if name != like.get("label")]
        require(
            not named or options.header is False,
            f"It has no header, and columns are matched by name: {some(without_label)}. Add the "
            "header or, if the columns are in the training file's order, set header to false.",
        )
        fitting = [names for names in (columns, without_label) if len(names) == frame.shape[1]]
        require(
            fitting,
            f"The model takes {len(without_label):,} columns, but this has {frame.shape[1]:,}.",
        )
        frame.attrs["written_names"] = list(frame.columns)
        frame.columns = fitting[0]
    return opened


def part_like(schema: Schema, opened: Examples) -> Examples:
    """What `open_like` read, as the model's inputs and any labels."""
    encoder, inputs, label = schema.encoder, opened.inputs, schema.source.get("label")
    is_frame = isinstance(inputs, pd.DataFrame)
    by_position = isinstance(encoder, Matrix) or "width" in schema.source
    if by_position or not is_frame:
        width = schema.source.get("width", sum(plan.size for plan in encoder.blocks().values()))
        extra = getattr(inputs, "shape", ())[1:] == (width + 1,)
        by_name = is_frame and "label" in map(name_key, inputs.columns)
        label = ("label" if by_name else label) if extra else None
    elif label is not None and name_key(label) not in map(name_key, inputs.columns):
        label = None
    examples = take_label(opened, label)
    if is_frame and isinstance(encoder, Words):
        name = text_column(examples.inputs, schema.source.get("text"))
        examples.inputs = as_text(examples.inputs[name]).fillna("").tolist()
    elif is_frame and by_position:
        decimal = inputs.attrs.get("decimal", ".")
        examples.inputs = np.column_stack(
            [as_numbers(c, decimal) for _, c in examples.inputs.items()]
        )
    return examples


def read_like(schema: Schema, path: Any, options: FileOptions) -> Examples:
    """A new source, read as the training source was."""
    with naming(path):
        return part_like(schema, open_like(schema, path, options))
