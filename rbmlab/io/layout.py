"""Where the table is among the rows of a delimited file or a sheet, given their cells as text."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.cells import MISSING, looks_like_number
from rbmlab.io.examples import Array, Expected, FileOptions
from rbmlab.io.names import default_names, name_key

HEAD_ROWS = 500

Row = list[str]

_TOTAL = r"(?i:(grand |sub)?(totals?|sum|average|mean):?)"

log = logging.getLogger("rbmlab")


class Grid(NamedTuple):
    """Rows of one width, with the line of each and the number of cells that it was written with."""

    table: pa.Table
    lines: Array
    lengths: Array
    separator: str | None = None

    def rows_like(self, row: Row, first: int = 0, stop: int | None = None) -> Array:
        """Which rows have these cells, and then empty ones, in those columns."""
        alike = np.ones(len(self.table), bool)
        for column, cell in zip(
            self.table.columns[first:stop], chain(row, repeat("")), strict=False
        ):
            if not alike.any():  # the first column rules most rows out
                break
            cells = pc.utf8_trim_whitespace(column.filter(alike).fill_null(""))
            alike[alike] = pc.equal(cells, cell).to_numpy()
        return alike

    @property
    def empty(self) -> Array:
        empty = self.rows_like([])
        if self.table.num_columns == 1:  # there, a quoted "" is a row with a missing cell
            empty &= pc.not_equal(self.table[0].fill_null(" "), "").to_numpy()
        return empty

    def rows(self, numbers: Array) -> list[Row]:
        columns = [column.take(numbers).to_pylist() for column in self.table]
        return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]


class Layout(NamedTuple):
    names: Row
    header: Row | None
    first_line: int
    """That of the first row of data."""
    has_row_names: bool = False
    words: frozenset[str] = frozenset()
    """Those like `total` that earlier rows of data have."""

    def with_more(self, grid: Grid, expected: Expected, is_last: bool) -> "Layout":
        """Later rows may fill a last column without a name, or show that `mean` is a value."""
        width = 0 if self.header else _width(grid, expected)
        names = default_names(width) if width > len(self.names) else self.names
        cells = () if is_last else grid.table.columns[:2]
        found = (c.filter(pc.match_substring_regex(c, f"^{_TOTAL}$")).to_pylist() for c in cells)
        return self._replace(names=names, words=self.words.union(*found))

    def data_rows(self, grid: Grid, expected: Expected, is_last: bool) -> tuple[Array, Array]:
        """Which rows are data, and the lines of the empty rows among them."""
        empty, in_body, width = grid.empty, grid.lines >= self.first_line, len(self.names)
        is_data = in_body & ~empty
        if (ragged := is_data & ((grid.lengths < width) | ~grid.rows_like([], width))).any():
            at = int(ragged.argmax())
            raise ragged_row(grid.lines[at], grid.lengths[at], width, grid.separator)
        if self.header and (again := is_data & grid.rows_like(self.header)).any():
            raise RbmlabError(f"Line {grid.lines[again.argmax()]} repeats the header. Delete it.")
        last = np.flatnonzero(is_data)[1:][-1:] if is_last else np.empty(0)
        for at, cell in enumerate(grid.rows(last)[0][:2] if len(last) else ()):
            if re.fullmatch(_TOTAL, cell) and cell not in {*expected.values, *self.words}:
                require(
                    (is_data & grid.rows_like([cell], at, at + 1)).sum() > 1,
                    f"Line {grid.lines[last[0]]} looks like a row of totals ({cell!r}). Delete it.",
                )
        return is_data, grid.lines[in_body & empty]


def ragged_row(line: int, cells: int, width: int, separator: str | None) -> RbmlabError:
    between = f", with {separator!r} between them" if separator else ""
    settings = "--data.separator or --data.skip_rows" if separator else "--data.skip_rows"
    return RbmlabError(
        f"Line {line} has {counted(cells, 'cell')}, where the table has {width}{between}. Correct "
        f"the line, or set {settings}."
    )


def report_empty_rows(first_lines: list[int], count: int) -> None:
    if count:
        more = f" and {count - 8:,} more" if count > 8 else ""
        log.info("Passed over empty rows at line %s%s.", some(first_lines[:8]), more)


def find_layout(
    grid: Grid, options: FileOptions, expected: Expected, name: str, as_from_r: bool = False
) -> Layout:
    """By the first rows. In a file that is written `as_from_r`, the rows may have names."""
    width = grid.table.num_columns
    filled = np.flatnonzero(~grid.empty)[: max(20, min(HEAD_ROWS, 50_000 // width))]
    require(len(filled), "The file has no rows.")
    head, lines, lengths = grid.rows(filled), grid.lines[filled].tolist(), grid.lengths[filled]
    has_row_names = as_from_r and options.header is not False and _names_rows(head, lengths)
    if has_row_names:
        log.info("The header of %s has no name for the first column, which names the rows.", name)
        head[0], top, header = ["", *head[0][:-1]], 0, True
    else:
        top, header = _find_header(head, lengths, lines, options, expected)
    if top:
        log.info("Passed over a title at line %s of %s.", some(lines[:top]), name)
    if not header and options.header is None:
        log.info("%s has no header: its first row is data.", name)
    names = _names(head[top]) if header else default_names(_width(grid, expected))
    start = top + header
    require(len(head) > start, "The file has a header and no rows.")
    if header or options.units_row:
        start += _skips_units(head[start:], options.units_row, expected, lines[start])
    require(len(head) > start, "The file has a header and no rows.")
    return Layout(names, head[top] if header else None, lines[start], has_row_names)


def _names_rows(head: list[Row], lengths: Array) -> bool:
    """R's rule: the header is one cell short, and the first column has no value twice."""
    firsts = {row[0] for row in head[1:] if row[0] and not re.fullmatch(r"-?\d*\.\d+", row[0])}
    is_short = lengths[0] == len(head[0]) - 1 > 1 and not _mostly_numbers(head[0][:-1])
    is_full = sum(bool(row[-1]) for row in head) >= len(head) / 2
    return bool(is_short and is_full and len(firsts) == len(head) - 1)


def _filled_width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((number + 1 for number, cell in enumerate(row) if cell), default=0)


def _width(grid: Grid, expected: Expected) -> int:
    """Without a header, empty columns at the end count only if the model has a use for them."""
    used = most = grid.table.num_columns
    while used > 1 and grid.rows_like([], used - 1, used).all():
        used -= 1
    return max((width for width in expected.widths if used <= width <= most), default=used)


def _find_header(
    head: list[Row], lengths: Array, lines: list[int], options: FileOptions, expected: Expected
) -> tuple[int, bool]:
    """The number of rows of title, and whether a header follows them."""
    width = sorted(map(_filled_width, head))[-2 if len(head) > 5 else -1]  # one cell may be astray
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
    is_numbered = first[3:4] == ["2"] or [row[0] for row in body[:3]] == [*"012"]
    if first[:3] == ["", "0", "1"] and is_numbered and expected.reads_whole:
        return True  # as pandas writes an array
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
