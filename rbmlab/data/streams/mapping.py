"""Working through a new source of any length."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.new_rows import expected_by, with_training_names
from rbmlab.data.schema import Schema
from rbmlab.data.streams.chunks import chunks_of, parts_of
from rbmlab.errors import require
from rbmlab.io.examples import Examples, FileOptions
from rbmlab.io.formats import errors_naming, open_source, read_opened
from rbmlab.io.reader import Reader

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
        if read := schema.encoder.reader():
            yield use(read(source, options), None)
            return
        expected = replace(expected_by(schema, "train"), keeps_index=keeps_index)
        reader = open_source(source, options, expected)
        if not isinstance(reader, Reader) or reader.is_small:
            yield use(with_training_names(schema, read_opened(reader), options), None)
            return
        number, columns, width = 0, pd.Index([]), max(width, schema.width)
        if not reader.has_fixed_columns:
            for chunk in chunks_of(reader, "Finding the fields", Ranks()):
                columns = _align_columns(reader.examples(chunk.frame), columns)
        for chunk in chunks_of(reader, title, Ranks(), width):
            for part in map(chunk.frame.take, parts_of(np.arange(len(chunk.frame)), width)):
                with errors_naming(chunk.file, "--"), reader.source_row_numbers(part):
                    opened = reader.examples(part)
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
