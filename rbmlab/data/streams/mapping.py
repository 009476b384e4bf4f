"""Working through a new source of any length."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd

from rbmlab.data.new_rows import expected_by, read_new_source, with_training_names
from rbmlab.data.schema import Schema
from rbmlab.data.streams.opening import open_stream, parts_of, with_progress
from rbmlab.errors import require
from rbmlab.io.examples import Examples, FileOptions
from rbmlab.io.formats import errors_naming

T = TypeVar("T")


def map_chunks(
    schema: Schema,
    source: Any,
    options: FileOptions,
    use: Callable[[Examples, int | None], T],
    title: str,
    width: int = 0,
    *,
    keeps_index: bool = False,
) -> Iterator[T]:
    """What `use` makes of each part, given its number; or of a small source, given None.

    `width` is how many values it makes of a row, if more than the model takes.
    """
    with errors_naming(source, "--"):
        can_stream = schema.encoder.reader() is None
        expected = replace(expected_by(schema, "train"), keeps_index=keeps_index)
        stream = open_stream(source, options, expected) if can_stream else None
        if stream is None or stream.is_small:
            source = getattr(stream, "dataset", source)  # so that none is loaded twice
            yield use(read_new_source(schema, source, options, expected), None)
            return
        number, columns = 0, pd.Index([])
        if not stream.has_fixed_columns:
            for chunk in with_progress(stream, "finding the fields"):
                columns = _align_columns(stream.examples(chunk.frame), columns)
        for chunk in with_progress(stream, title):
            for part in parts_of(chunk.frame, max(width, schema.width)):
                with errors_naming(chunk.file, "--"), stream.source_row_numbers(part):
                    opened = stream.examples(part)
                    columns = _align_columns(opened, columns)
                    result = use(with_training_names(schema, opened, options), number)
                number += 1
                yield result
        require(number, "It has no rows.")


def _align_columns(opened: Examples, columns: pd.Index) -> pd.Index:
    """Give a part the columns that others had, since it may lack any that is null in it."""
    if isinstance(frame := opened.inputs, pd.DataFrame):
        columns = columns.union(frame.columns, sort=False)
        opened.inputs = frame.reindex(columns=columns)
    return columns
