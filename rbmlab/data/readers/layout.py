"""Where the table is in a delimited file: its separator, any title, and any header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rbmlab.data.cells import MISSING, looks_like_number, name_key
from rbmlab.data.readers.options import FileOptions
from rbmlab.errors import RbmlabError, require

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

SEPARATORS = "\t;|,"  # in order of trust: commas also stand inside numbers and prose


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None
    width: int
    first_line: int
    """Where the data starts."""
    title: list[int]
    """The lines above the table that were passed over unasked."""


def _unpadded(lines: Iterable[str], separator: str) -> Iterator[str]:
    """The lines without spaces after a closing quote, which the csv module would refuse."""
    cell = re.compile(rf'("(?:[^"]|"")*+"?)(?: +(?={re.escape(separator)}|\r?$))?')
    inside = False
    for line in lines:
        yield cell.sub(r"\1", line) if '" ' in line and not inside else line
        inside ^= line.count('"') % 2 == 1


def records(
    lines: Iterable[str], separator: str, quoted: bool, strict: bool = True
) -> Iterator[Record]:
    """The rows, less blank lines."""
    reader = csv.reader(
        _unpadded(lines, separator) if quoted and separator != " " else lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line, limit = 1, csv.field_size_limit(2**31 - 1)
    try:
        for cells in reader:
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise RbmlabError(
            f"The row at line {line} has a stray double quote ({error}). "
            "Correct it, or set quoted to false if the file never quotes its cells."
        ) from error
    finally:
        csv.field_size_limit(limit)


def is_empty(cells: list[str]) -> bool:
    return not (cells[0].strip() or "".join(cells).strip())


def _filled(lines: list[str], separator: str, quoted: bool) -> list[Record]:
    rows = records(lines, separator, quoted, strict=False)
    return [(line, cells) for line, cells in rows if not is_empty(cells)]


def _used(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((number + 1 for number, cell in enumerate(cells) if cell.strip()), default=0)


def _separator(lines: list[str], quoted: bool) -> str:
    def agreement(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in _filled(lines, separator, quoted))
        width, rows = widths.most_common(1)[0] if widths else (1, 0)
        return rows if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    if agreement(best):
        return best
    words = [word for line in lines[1:] for word in line.split()]
    spaced = agreement(" ") and sum(map(looks_like_number, words)) > 0.5 * len(words)
    return " " if spaced else ","


def find_layout(lines: list[str], options: FileOptions, expected: Iterable[object]) -> Layout:
    """The layout that a file's first lines show. `expected` holds names that a header has."""
    lines = ["\n"] * (options.skip_rows or 0) + lines[options.skip_rows or 0 :]
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # as Excel writes it
    if hint:
        lines[0] = "\n"
    separator = options.delimiter or (hint[1] if hint else _separator(lines, options.quoted))
    rows = _filled(lines, separator, options.quoted)
    require(rows, "The file has no rows.")
    usual = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    width = max(_used(cells) for _, cells in rows if len(cells) == usual)
    names = {
        name_key(name) for name in expected if isinstance(name, str) and not looks_like_number(name)
    }

    def is_title(record: Record) -> bool:
        filled = [cell for cell in record[1] if cell.strip()]
        return len(filled) <= width / 2 and not (
            len(record[1]) == width and names & {*map(name_key, filled)}
        )

    title = list(itertools.takewhile(is_title, rows[:-1])) if options.skip_rows is None else []
    table = [cells for _, cells in rows[len(title) :]]
    header = options.header
    if header is None:
        header = _has_header(table, names, rows[len(title)][0])
    if not header:
        # Without a header nothing marks the end of a title, and a sparse row may be data.
        return Layout(separator, None, width, rows[0][0], [])
    line, cells = rows[len(title)]
    return Layout(separator, cells[: _used(cells)], _used(cells), line + 1, [n for n, _ in title])


def _has_header(table: list[list[str]], names: set[str], line: int) -> bool:
    first, body = [cell.strip() for cell in table[0]], table[1:]
    if names & {name_key(cell) for cell in first}:
        return True
    columns = [[row[n].strip() for row in body if n < len(row)] for n in range(len(first))]
    over_numbers, repeated, fresh = [], 0, 0
    for cell, column in zip(first, columns, strict=True):
        known = [value for value in column if value.lower() not in MISSING]
        if cell.lower() in MISSING:
            continue
        if not body or sum(map(looks_like_number, known)) > len(known) / 2:
            over_numbers.append(looks_like_number(cell))
        elif cell in known:
            repeated += 1
        elif len(set(known)) <= len(known) / 5:
            fresh += 1
    counts_up = len(first) > 2 and first[:-1] in [
        [str(n + s) for n in range(len(first) - 1)] for s in (0, 1)
    ]
    if not body and any(over_numbers):
        return False
    if over_numbers and not any(over_numbers):
        return True
    if over_numbers and all(over_numbers) and not counts_up and (repeated or not fresh):
        return False
    if not over_numbers and bool(repeated) != bool(fresh):
        return bool(fresh)
    raise RbmlabError(
        f"Line {line} could be a header or data: {', '.join(first[:6])[:80]!r}. "
        "Set header to true or false."
    )
