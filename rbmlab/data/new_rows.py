"""Reading a new source as the training source was read."""

from typing import Any

import pandas as pd

from rbmlab.data.labels import POOLED, among_classes, label_cells, take_label
from rbmlab.data.rows import Examples
from rbmlab.data.schema import Schema
from rbmlab.data.targets import READING, take_targets
from rbmlab.errors import counted, require, some
from rbmlab.io.alignments import read_alignment
from rbmlab.io.cells import as_text
from rbmlab.io.folders import is_image, stack_images
from rbmlab.io.formats import read_source
from rbmlab.io.frames import first_cells, require_spread
from rbmlab.io.names import find_columns, listed, matching
from rbmlab.io.options import Expected, FileOptions
from rbmlab.modalities.sequences.encoder import AlignmentEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder


def text_columns(frame: pd.DataFrame, wanted: Any) -> list[str]:
    """The columns named or, if there is no doubt, the one that holds prose."""
    if listed(wanted):
        return find_columns(frame.columns, wanted, "the text")
    lengths = [sum(len(cell or "") for cell in cells) for cells in as_text(frame.head(500))]
    prose = frame.columns[[total > 25 * min(500, len(frame)) for total in lengths]]
    found = list(frame.columns if frame.shape[1] == 1 else prose)
    require(
        len(found) == 1,
        f"Name the column that holds the text with --data.text: {some(frame.columns)}.",
    )
    return found


def texts_in(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Each row's document, which has a line for each of the columns."""
    return ["\n".join(filter(None, row)) for row in as_text(frame[names]).T]


def image_column(frame: pd.DataFrame) -> str | None:
    return next((name for name, cell in first_cells(frame).items() if is_image(cell)), None)


def _image_shape(schema: Schema) -> list[int | None] | None:
    shape = schema.encoder.picture_shape
    return None if shape is None else [*shape, None][:3]


def expected_by(schema: Schema, split: str) -> Expected:
    source, encoder = schema.source, schema.encoder
    named = source.get("header", "width" not in source) and schema.input_names is not None
    label = source.get("label")
    width = max(schema.layouts)
    return Expected(
        documents=isinstance(encoder, BagOfWordsEncoder),
        split=split,
        label=label,
        names=(schema.input_names or []) if named else [],
        widths=[width, width + len(listed(label))],
        values=encoder.texts() | {*map(str, schema.classes)},
        unnamed=not named,
        named_classes=source.get("named_classes", True),
        undoes_apostrophes=not schema.legacy,
        separator=source.get("separator"),
        quoted=source.get("quoted", True),
        units_row=source.get("units_row"),
        image_shape=_image_shape(schema),
        first_index=source.get("first_index"),
    )


def open_like(
    schema: Schema, path: Any, options: FileOptions, expected: Expected | None = None
) -> Examples:
    """A new source as it is, but with the training table's names on columns that lack their own."""
    if isinstance(schema.encoder, AlignmentEncoder):
        told = [f"--{key}" for key, own in vars(options).items() if own is not None]
        require({*told} <= {"--encoding"}, f"{' and '.join(told)} cannot apply to sequences.")
        return read_alignment(path, options.encoding, schema.encoder.length)
    return named_like(
        schema, read_source(path, options, expected or expected_by(schema, "train")), options
    )


def named_like(schema: Schema, opened: Examples, options: FileOptions) -> Examples:
    """The same for rows that have been read."""
    frame, source, inputs = opened.inputs, schema.source, schema.input_names
    if not isinstance(frame, pd.DataFrame):
        return opened
    require_spread(frame, schema.encoder.used)
    frame.attrs["decimal"] = options.decimal
    named = source.get("header", True)
    if "separator" not in frame.attrs and (optional := source.get("optional")):
        # A field that is null, or left out, in all of these rows has given no column.
        found = matching(frame.columns, optional)
        absent = [name for name in optional if name not in found]
        opened.inputs = frame = frame.reindex(columns=[*frame.columns, *absent])
    if inputs is None or "width" in source or (named and frame.attrs.get("header", True)):
        return opened
    require(
        not named or options.header is False,
        f"It has no header, and columns are matched by name: {some(inputs)}. Add the header or, "
        "if the columns are in the training file's order, set --data.header false.",
    )
    fitting = [own for own in (source.get("columns", []), inputs) if len(own) == frame.shape[1]]
    require(
        fitting,
        f"The model takes {counted(len(inputs), 'column')}, but this has {frame.shape[1]:,}.",
    )
    frame.attrs["written_names"] = list(frame.columns)
    frame.columns = fitting[0]
    return opened


def _label_in(schema: Schema, inputs: Any) -> list[Any]:
    """The label's columns, if a new source has them."""
    label = listed(schema.source.get("label"))
    is_frame = isinstance(inputs, pd.DataFrame)
    by_name = schema.input_names is not None and "width" not in schema.source
    if is_frame and (
        by_name or isinstance(schema.encoder, BagOfWordsEncoder) or image_column(inputs)
    ):
        wanted = [*map(str, label)]
        found = matching(inputs.columns.tolist(), [*(schema.input_names or []), *wanted])
        return [found[name] for name in wanted] if {*wanted} <= {*found} else []
    if is_frame and len(label) < 2:
        label = [*matching(inputs.columns, ["label"]).values()] or label
    if by_name and schema.source.get("columns") and {*label} <= {*schema.source["columns"]}:
        label = [schema.source["columns"].index(name) for name in label]
    extra = getattr(inputs, "shape", ())[1:] == (max(schema.layouts) + len(label),)
    return label if extra else []


def part_like(schema: Schema, opened: Examples, *, labelled: bool = True) -> Examples:
    """What `open_like` read, as the model's inputs and, if they are wanted, any labels."""
    label, source = _label_in(schema, opened.inputs), schema.source
    if not labelled:
        examples = Examples(label_cells(opened, label)[0].inputs)
    elif schema.targets:
        decimal = getattr(opened.inputs, "attrs", {}).get("decimal")
        examples = take_targets(opened, label, None, decimal, source.get(READING))
    else:
        examples = take_label(opened, label, source.get("missing", ()), schema.classes)
        if source.get(POOLED):
            examples.labels = among_classes(examples.labels, schema.classes)
    frame = examples.inputs
    if not isinstance(frame, pd.DataFrame):
        return examples
    if isinstance(schema.encoder, BagOfWordsEncoder) and (
        "text" in source or "columns" not in source
    ):
        examples.inputs = texts_in(frame, text_columns(frame, source.get("text")))
    elif (shape := _image_shape(schema)) and (name := source.get("images") or image_column(frame)):
        [name] = find_columns(frame.columns, name, "the images")
        examples.inputs = stack_images(frame[name].tolist(), shape)  # type: ignore[arg-type]
    return examples
