"""Arrow's tables as DataFrames."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def from_arrow(table: pa.Table, classes: Mapping[str, Sequence[object]]) -> pd.DataFrame:
    """The rows, with the names of `classes` for their numbers. The class -1 has none."""
    for at, field in enumerate(table.schema):
        if pa.types.is_date(field.type) or pa.types.is_timestamp(field.type):
            years = pc.min_max(pc.year(table[at])).values()
            if not all(0 < (year.as_py() or 1) <= 9999 for year in years):  # as Python's must be
                table = table.set_column(at, field.name, table[at].cast(pa.string()))
    if stored := (table.schema.metadata or {}).get(b"pandas"):  # which cannot parse its own names
        stored = re.sub(rb'"numpy_type": "[^"]*<[^"]*"', b'"numpy_type": "object"', stored)
        table = table.replace_schema_metadata({"pandas": stored})
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in classes and name in frame:
            frame[name] = frame[name].map(dict(enumerate(classes[name])))
        elif column.null_count and pa.types.is_integer(column.type) and name in frame:
            # As floats, long ids would lose digits.
            nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
            frame[name] = pd.array(column.to_pylist(), nullable)
    return frame


def cast_to_schema(table: pa.Table, schema: pa.Schema, fills: Mapping[str, object]) -> pa.Table:
    """The table with the schema's columns and types. Any that it lacks has its fill, or nulls."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    present = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        present[name] if name in present else pa.repeat(fills.get(name), len(table))
        for name in schema.names
    ]
    return pa.table(columns, schema.names).cast(schema)
