"""Excel's workbooks, read a row at a time, so that cells cost nothing where there are none."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab import limits, private
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import MISSING, as_text
from rbmlab.io.examples import Expected, FileOptions, set_facts
from rbmlab.io.layout import Grid, find_layout, report_empty_rows
from rbmlab.io.names import find_columns
from rbmlab.memory import require_memory, require_room
from rbmlab.progress import Bar
from rbmlab.warnings import ignoring

MOST_LINES = 2**20
_EMPTY = {marker.upper() for marker in MISSING if marker[:1] in "#"}
"""No text, or an error such as #N/A."""
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"')
_FORMULA = re.compile(
    rb"<(?:\w+:)?c( [^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)

Cells = dict[int, dict[int, Any]]
"""By line and column, both from 1."""


def read_workbook(path: Path, options: FileOptions, expected: Expected) -> pd.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive, ignoring([".*(is not supported|no default style)"]):
            parts = [part for part in archive.filelist if part.filename.endswith(".xml")]
            size = sum(part.file_size for part in parts)
            require_room(8 * size, "Reading it needs about", "Save the table as CSV or Parquet.")
            cells, xml = _chosen_sheet(path, options)
            books = (archive.read(part) for part in parts if "workbook" in part.filename)
            is_stale = any(b'fullCalcOnLoad="1"' in book for book in books)
    except RbmlabError:
        raise
    except Exception as error:  # openpyxl lets the errors of zipfile and of XML through
        raise RbmlabError(f"It is not a readable workbook: {error}") from error
    from openpyxl.utils import get_column_letter, range_boundaries

    require(cells, "The sheet has no rows.")
    first, last = min(map(min, cells.values())), max(map(max, cells.values()))
    cure = f"Clear any stray cell in row {max(cells)} or column {get_column_letter(last)}."
    limits.require_within(limits.SHEET_CELLS, max(cells) * last, "cells up to its last", cure)
    require_memory(len(cells), last - first + 1, 64, cure)
    rows = [[row.get(at, np.nan) for at in range(first, last + 1)] for row in cells.values()]
    frame = pd.DataFrame(rows, pd.Index([*cells], name="line"), range(first, last + 1), object)

    merges = _MERGED.findall(xml) if expected.reads_whole else []
    merged = [range_boundaries(name.decode()) for name in merges]
    merged = [(*box, cells[box[1]][box[0]]) for box in merged if box[0] in cells.get(box[1], ())]
    for left, top, _, bottom, value in merged:
        frame.loc[top:bottom, left] = value
    layout = find_layout(grid := _grid(frame), options, expected, path.name)
    if expected.reads_whole:
        _require_results(xml, is_stale, max(layout.first_line - 2, options.skip_rows or 0))
    is_data, _ = layout.data_rows(grid, expected, is_last=True)
    for left, top, right, bottom, value in merged:  # only now, so that a title was one cell
        is_note = top >= layout.first_line and right - left + 1 >= max(3, len(layout.names))
        require(not is_note, f"Line {top} is one cell across the table, like a note. Delete it.")
        frame.loc[top:bottom, left:right] = value
    frame = frame.iloc[is_data, : len(layout.names)].set_axis(layout.names, axis=1)
    empty = np.setdiff1d(np.arange(frame.index[0], frame.index[-1]), frame.index)
    report_empty_rows(empty[:8].tolist(), len(empty))
    set_facts(frame, header=layout.header is not None, units_row=options.units_row)
    return frame


def _chosen_sheet(path: Path, options: FileOptions) -> tuple[Cells, bytes]:
    """The one that is named, or else the only one that holds a table; and its XML."""
    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        names = [sheet.title for sheet in book.worksheets]
        if options.sheet is not None:
            names = find_columns(names, options.sheet, "--data.sheet", "sheet")
        sheets = {name: _cells(book[name], options.skip_rows or 0) for name in names}
        tables = [n for n in names if sum(len(row) > 1 for row in sheets[n].values()) > 1]
        tables = tables or [name for name in names if sheets[name]] or names[:1]
        require(len(tables) == 1, f"Name one of its sheets with --data.sheet: {some(tables)}.")
        return sheets[tables[0]], private.sheet_xml(book[tables[0]])


def _cells(sheet: Any, skipped: int) -> Cells:
    cells, stated = Cells(), sheet.max_row
    sheet.reset_dimensions()  # which some programs state wrongly
    with Bar("Reading") as bar:
        for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
            require(line <= MOST_LINES, f"It has rows beyond Excel's last, {MOST_LINES:,}.")
            if row and line > skipped:
                filled = [(at, cell) for at, cell in enumerate(row, 1) if cell is not None]
                cells[line] = {at: _typed(cell) for at, cell in filled if cell not in _EMPTY}
                bar.update(stated and line / stated)
    return {line: row for line, row in cells.items() if row}


def _typed(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _grid(frame: pd.DataFrame) -> Grid:
    columns = [pa.array(cells, pa.large_string()) for cells in as_text(frame)]
    table = pa.table(columns, [*map(str, frame.columns)])
    return Grid(table, frame.index.to_numpy(), np.full(len(frame), frame.shape[1]))


def _require_results(xml: bytes, is_stale: bool, title_lines: int) -> None:
    """A program that writes formulas stores no results for them, or 0 for all."""
    formulas = _FORMULA.findall(xml)
    all_zero = is_stale and all(result == b"0" for _, result in formulas)
    for attributes, result in formulas:
        if all_zero or not (result or b't="str"' in attributes):
            cell = b"".join(re.findall(rb' r="(\w+)"', attributes)).decode()
            if int(re.sub(r"\D", "", cell) or MOST_LINES) <= title_lines:
                continue
            raise RbmlabError(
                f"The formula in cell {cell} has never been calculated, so the file lacks its "
                "result. Open the workbook in a spreadsheet, recalculate it, and save it."
            )
