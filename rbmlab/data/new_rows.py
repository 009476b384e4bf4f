"""Reading a new source as the training source was read."""

from typing import Any

import pandas as pd

from rbmlab.data.labels import among_classes, label_cells, take_label
from rbmlab.data.schema import Schema
from rbmlab.data.targets import take_targets
from rbmlab.errors import counted, require, some
from rbmlab.io.examples import Examples, Expected, FileOptions, facts_of, set_facts
from rbmlab.io.folders import image_column
from rbmlab.io.frames import require_list_lengths
from rbmlab.io.names import as_list, match_names


def expected_by(schema: Schema, split: str) -> Expected:
    source, encoder = schema.source, schema.encoder
    named = source.has_names and schema.input_names is not None
    width = max(schema.layouts)
    categories = {value for name in encoder.known for value in encoder.categories_of(name) or ()}
    return Expected(
        documents=encoder.holds_documents,
        split=split,
        label=source.label,
        names=(schema.input_names or []) if named else [],
        widths=[width, width + len(as_list(source.label))],
        values=categories | {*map(str, schema.classes)},
        unnamed=not named,
        named_classes=source.named_classes,
        undoes_apostrophes=schema.conventions.undoes_apostrophes,
        separator=source.separator,
        quoted=source.quoted is not False,
        units_row=source.units_row,
        image_shape=encoder.picture_shape and [*encoder.picture_shape, None][:3],
        first_index=source.first_index,
    )


def with_training_names(schema: Schema, opened: Examples, options: FileOptions) -> Examples:
    """Rows that have been read, with the training table's names on columns that have none."""
    frame, source, inputs = opened.inputs, schema.source, schema.input_names
    if not isinstance(frame, pd.DataFrame):
        return opened
    require_list_lengths(frame, schema.encoder.used)
    set_facts(frame, decimal=options.decimal)
    named = source.header is not False
    if not facts_of(frame).separator and (optional := source.optional):
        # A field that is null, or left out, in all of these rows has given no column.
        present = match_names(frame.columns, optional)
        absent = [name for name in optional if name not in present]
        opened.inputs = frame = frame.reindex(columns=[*frame.columns, *absent])
    if inputs is None or source.width is not None or (named and facts_of(frame).header):
        return opened
    require(
        not named or options.header is False,
        f"It has no header, and columns are matched by name: {some(inputs)}. Add the header or, "
        "if the columns are in the training file's order, set --data.header false.",
    )
    layouts = [names for names in (source.columns or [], inputs) if len(names) == frame.shape[1]]
    require(
        layouts,
        f"The model takes {counted(len(inputs), 'column')}, but this has {frame.shape[1]:,}.",
    )
    set_facts(frame, written_names=list(frame.columns))
    frame.columns = layouts[0]
    return opened


def _label_in(schema: Schema, inputs: Any) -> list[Any]:
    """The label's columns, if a new source has them."""
    label = as_list(schema.source.label)
    is_frame = isinstance(inputs, pd.DataFrame)
    by_name = schema.input_names is not None and schema.source.width is None
    if is_frame and (by_name or schema.encoder.holds_documents or image_column(inputs)):
        wanted = [*map(str, label)]
        present = match_names(inputs.columns.tolist(), [*(schema.input_names or []), *wanted])
        return [present[name] for name in wanted] if {*wanted} <= {*present} else []
    if is_frame and len(label) < 2:
        label = [*match_names(inputs.columns, ["label"]).values()] or label
    if by_name and (columns := schema.source.columns) and {*label} <= {*columns}:
        label = [columns.index(name) for name in label]
    has_label = getattr(inputs, "shape", ())[1:] == (max(schema.layouts) + len(label),)
    return label if has_label else []


def inputs_and_labels(schema: Schema, opened: Examples, *, labelled: bool = True) -> Examples:
    """Named rows as the model's inputs and, if they are wanted, any labels."""
    label, source = _label_in(schema, opened.inputs), schema.source
    if not labelled:
        examples = Examples(label_cells(opened, label)[0].inputs)
    elif schema.targets:
        decimal = facts_of(opened.inputs).decimal
        examples = take_targets(opened, label, None, decimal, source.target_reading)
    else:
        examples = take_label(opened, label, source.missing, schema.classes)
        if source.pooled_classes:
            examples.labels = among_classes(examples.labels, schema.classes)
    if isinstance(examples.inputs, pd.DataFrame):
        examples.inputs = schema.encoder.inputs_in(examples.inputs, source)
    return examples
