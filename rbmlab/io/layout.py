"""Where the table is among the rows of a delimited file or a sheet."""

import logging
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.cells import MISSING, as_text, looks_like_number
from rbmlab.io.examples import Array, Expected, FileOptions, facts_of, set_facts
from rbmlab.io.names import default_names, name_key

HEAD_ROWS = 500

Row = list[str]

_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|average|mean):?")

log = logging.getLogger("rbmlab")


def ragged_row(line: int, cells: int, width: int, separator: str | None) -> RbmlabError:
    between = f", with {separator!r} between them" if separator else ""
    settings = "--data.separator or --data.skip_rows" if separator else "--data.skip_rows"
    return RbmlabError(
        f"Line {line} has {counted(cells, 'cell')}, where the table has {width}{between}. Correct "
        f"the line, or set {settings}."
    )


def find_table(
    grid: pd.DataFrame, lengths: Array, options: FileOptions, expected: Expected, name: str
) -> pd.DataFrame:
    """The data rows of a grid that is indexed by line. `lengths` counts each row's cells."""
    empty = empty_rows(grid)
    empty_lines, lengths, grid = grid.index[empty], lengths[~empty], grid[~empty]
    require(len(grid), "The file has no rows.")
    head = _rows(grid[: max(20, min(HEAD_ROWS, 50_000 // grid.shape[1]))])
    top, header = _find_header(head, lengths, grid.index, options, expected)
    if top:
        log.info("Passed over a title at line %s of %s.", some(grid.index[:top]), name)
    if not header and options.header is None:
        log.info("%s has no header: its first row is data.", name)
    names = _names(head[top]) if header else default_names(_width(grid, expected))
    start = top + header
    require(len(grid) > start, "The file has a header and no rows.")
    if header or options.units_row:
        start += _skips_units(head[start:], options.units_row, expected, grid.index[start])
    require(len(grid) > start, "The file has a header and no rows.")
    table = data_rows(grid[start:], lengths[start:], names, head[top] if header else None)
    if len(skipped := empty_lines[empty_lines > table.index[0]]):
        log.info("Passed over empty rows at line %s.", some(skipped))
    set_facts(table, header=header, units_row=options.units_row)
    return table


def empty_rows(grid: pd.DataFrame) -> Array:
    empty = _rows_equal(grid, [])
    if grid.shape[1] == 1:  # there, a quoted "" is a row with a missing cell
        empty &= grid.iloc[:, 0].fillna(" ").to_numpy() != ""
    return empty


def data_rows(grid: pd.DataFrame, lengths: Array, names: Row, header: Row | None) -> pd.DataFrame:
    """Rows of data under their names. Each must have a cell for each name, and no more."""
    width = len(names)
    is_ragged = (lengths < width) | ~_rows_equal(grid.iloc[:, width:], [])
    if is_ragged.any():
        at = is_ragged.argmax()
        raise ragged_row(grid.index[at], lengths[at], width, facts_of(grid).separator)
    if header and (again := _rows_equal(grid, header)).any():
        raise RbmlabError(f"Line {grid.index[again.argmax()]} repeats the header. Delete it.")
    return grid.iloc[:, :width].set_axis(names, axis=1)


def _rows(grid: pd.DataFrame) -> list[Row]:
    return [[cell or "" for cell in row] for row in as_text(grid).T]


def _rows_equal(grid: pd.DataFrame, row: Row) -> Array:
    """Which rows have these cells and then empty ones. The first column rules most of them out."""
    alike, cells = np.ones(len(grid), bool), (row + [""] * grid.shape[1])[: grid.shape[1]]
    for columns in (slice(0, 1), slice(1, grid.shape[1])):
        if alike.any():
            part = grid.iloc[:, columns].iloc[np.flatnonzero(alike)]
            wanted = np.array([cell or None for cell in cells[columns]], object)
            alike[alike] = (wanted == as_text(part).T).all(1)
    return alike


def _filled_width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((number + 1 for number, cell in enumerate(row) if cell), default=0)


def _width(grid: pd.DataFrame, expected: Expected) -> int:
    """Without a header, empty columns at the end count only if the model has a use for them."""
    used = most = grid.shape[1]
    while used > 1 and _rows_equal(grid.iloc[:, used - 1 : used], [""]).all():
        used -= 1
    return max((width for width in expected.widths if used <= width <= most), default=used)


def _find_header(
    head: list[Row], lengths: Array, lines: pd.Index, options: FileOptions, expected: Expected
) -> tuple[int, bool]:
    """The number of rows of title, and whether a header follows them."""
    width = max(map(_filled_width, head))
    wanted = {name_key(name) for name in expected.names if isinstance(name, str)}
    words = {name for name in wanted if not looks_like_number(name)}

    def is_title(at: int) -> bool:
        filled = [name_key(cell) for cell in head[at] if cell]
        return len(filled) <= width / 2 and not (lengths[at] >= width and words & {*filled})

    rows = range(len(head) - 1 if options.skip_rows is None else 0)
    top = next((at for at in rows if not is_title(at)), len(rows))
    keys, header = {*map(name_key, head[top])}, options.header
    if header is None:
        is_named = bool(words & keys) or (len(wanted) > 2 and wanted <= keys)
        header = is_named or _has_header(head[top:], expected, lines[top])
    if header:
        return top, True
    # With no header to end a title, a sparse row may be data. A line of a few words cannot be.
    data = (at for at in range(top) if lengths[at] >= width / 2 or looks_like_number(head[at][0]))
    return next(data, top), False


def _has_header(table: list[Row], expected: Expected, line: int) -> bool:
    first, body = table[0][: max(map(_filled_width, table))], table[1:]
    counts_up = len(first) > 2 and first[:-1] in [
        [str(n + s) for n in range(len(first) - 1)] for s in (0, 1)
    ]
    is_data = any(cell in expected.values or looks_like_number(cell) for cell in first)
    if expected.unnamed and is_data and not counts_up:
        return False
    # Above a column of numbers, whether the cell is one. Above categories, whether it recurs.
    over_numbers, repeated, unseen = [], 0, 0
    for at, cell in enumerate(first):
        below = _present(row[at] for row in body)
        if cell.lower() in MISSING:
            continue
        if not body or _mostly_numbers(below):
            over_numbers.append(looks_like_number(cell))
        elif cell in below:
            repeated += 1
        elif len(set(below)) <= len(below) / 5:
            unseen += 1
    if not body and any(over_numbers):
        return False
    if over_numbers and not any(over_numbers):
        return True
    if over_numbers and all(over_numbers) and not counts_up and (repeated or not unseen):
        return False
    if not over_numbers and bool(repeated) != bool(unseen):
        return bool(unseen)
    raise RbmlabError(
        f"Line {line} could be a header or data: {', '.join(first[:6])[:80]!r}. "
        "Set --data.header true, or --data.header false."
    )


def _present(cells: Iterable[str]) -> Row:
    return [cell for cell in cells if cell.lower() not in MISSING]


def _mostly_numbers(cells: Row) -> bool:
    return sum(map(looks_like_number, cells)) > len(cells) / 2


def _skips_units(rows: list[Row], setting: bool | None, expected: Expected, line: int) -> bool:
    """Whether the first of `rows` is passed over as units. In doubt, training's answer holds."""
    first, *body = rows
    if setting:
        numeric = _present(cell for at, cell in enumerate(first) if _holds_numbers(body, at))
        require(
            not numeric or not all(map(looks_like_number, numeric)),
            f"Line {line} holds numbers, not units. Set --data.units_row false.",
        )
    if setting is not None or not _holds_units(first, body):
        return bool(setting)
    require(
        expected.units_row is not None,
        f"Line {line} looks like a row of units. Set --data.units_row true to pass over it, or "
        "false if it is data.",
    )
    if expected.units_row:
        log.info("Passed over units at line %s, as in training.", line)
    return bool(expected.units_row)


def _holds_numbers(body: list[Row], at: int) -> bool:
    return _mostly_numbers(_present(row[at] for row in body))


def _holds_units(row: Row, body: list[Row]) -> bool:
    """Whether a row has no number and no value of its column, but words or dashes over numbers."""
    if any(map(looks_like_number, row)):
        return False
    has_unit = False
    for at, cell in enumerate(row):
        if cell:
            if any(cell == other[at] for other in body):
                return False
            is_unit = cell == "-" or cell.lower() not in MISSING
            has_unit |= is_unit and _holds_numbers(body, at)
    return has_unit


def _names(header: Row) -> list[str]:
    names = [
        name or f"unnamed_{number}" for number, name in enumerate(header[: _filled_width(header)])
    ]
    twice = [name for name, count in Counter(names).items() if count > 1]
    require(
        not twice,
        f"The header has {some(twice)} more than once. Rename one, or set --data.header false.",
    )
    return names


def refuse_totals(table: pd.DataFrame, expected: Expected) -> None:
    for at, cell in enumerate(_rows(table.iloc[-1:, :2])[0]):
        if len(table) > 1 and _TOTAL.fullmatch(cell) and cell not in expected.values:
            require(
                _rows_equal(table.iloc[:, [at]], [cell]).sum() > 1,
                f"Line {table.index[-1]} looks like a row of totals ({cell!r}). Delete it.",
            )
