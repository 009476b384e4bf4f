"""CSV, TSV and their kin, with every cell kept as it was written."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.data.readers.layout import Layout, Record, find_layout, is_empty, records
from rbmlab.data.readers.options import FileOptions, open_text
from rbmlab.errors import RbmlabError, require, some

LINES_TO_LOOK_AT = 500
CELLS_AT_ONCE = 200_000

_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|average|mean):?")


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column_{number}" for number in range(count)]


def read_delimited(path: Path, options: FileOptions, expected: Iterable[object]) -> pd.DataFrame:
    """A frame of text, indexed by line number. Its `attrs` hold `separator` and `header`."""
    with open_text(path, options.encoding, newline="") as file:
        start = list(itertools.islice(file, LINES_TO_LOOK_AT + (options.skip_rows or 0)))
        require(
            "\0" not in "".join(start),
            "This is not text in UTF-8. Set encoding, such as to utf-16-le.",
        )
        layout = find_layout(start, options, expected)
        lines = ["\n"] * (layout.first_line - 1) + start[layout.first_line - 1 :]
        rows = _checked(
            records(itertools.chain(lines, file), layout.separator, options.quoted), layout
        )
        numbers, columns = _columns(rows, layout.width)
    require(len(numbers), "The file has a header and no rows.")
    names = _names(layout)
    frame = pa.table(columns, names=names).to_pandas(
        types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get
    )
    frame.index = pd.Index(numbers, name="line")
    _refuse_totals(frame)
    if layout.title:
        logging.getLogger("rbmlab").info(
            "Passed over a title at line %s of %s.", some(layout.title), path.name
        )
    if layout.names is None and options.header is None:
        logging.getLogger("rbmlab").info("%s has no header: its first row is data.", path.name)
    frame.attrs = {"separator": layout.separator, "header": layout.names is not None}
    return frame


def _checked(rows: Iterator[Record], layout: Layout) -> Iterator[Record]:
    width, header, empty = layout.width, layout.names, []
    for line, cells in rows:
        if width > 1 and is_empty(cells):  # in a single column, "" is a row with a missing cell
            empty += [line] * (len(cells) > 1)
            continue
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise RbmlabError(
                    f"Line {line} has {len(cells)} cells, where the table has {width}, with "
                    f"{layout.separator!r} between them. Correct the line, or set "
                    "separator or skip_rows."
                )
            del cells[width:]
        if cells == header:
            raise RbmlabError(f"Line {line} repeats the header. Delete it.")
        yield line, cells
    if empty:
        logging.getLogger("rbmlab").info("Passed over empty rows at line %s.", some(empty))


def _columns(rows: Iterator[Record], width: int) -> tuple[list[int], list[pa.ChunkedArray]]:
    """The rows in Arrow, a chunk at a time, since Python's strings take far more memory."""
    numbers: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while some_rows := list(itertools.islice(rows, max(1000, CELLS_AT_ONCE // width))):
        lines, cells = zip(*some_rows, strict=True)
        numbers += lines
        for chunk, column in zip(chunks, zip(*cells, strict=True), strict=True):
            chunk.append(pa.array(column, pa.large_string()))
    return numbers, [pa.chunked_array(chunk, pa.large_string()) for chunk in chunks]


def _names(layout: Layout) -> list[str]:
    if layout.names is None:
        return numbered(layout.width)
    names = [name.strip() or f"unnamed_{number}" for number, name in enumerate(layout.names)]
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(
        not twice,
        f"The header has {some(twice)} more than once. Rename one, or set header to false.",
    )
    return names


def _refuse_totals(frame: pd.DataFrame) -> None:
    for name, cell in frame.iloc[-1, :2].items():
        if _TOTAL.fullmatch(cell.strip()) and np.sum(frame[name] == cell) == 1 < len(frame):
            raise RbmlabError(
                f"Line {frame.index[-1]} looks like a row of totals ({cell!r}). Delete it."
            )
