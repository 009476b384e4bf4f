"""CSV, TSV and the like: finding their dialect, and parsing every cell as text with Arrow."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import regex

from rbmlab.errors import RbmlabError, require
from rbmlab.io.cells import looks_like_number
from rbmlab.io.examples import Array, Expected, FileOptions, facts_of, open_text, set_facts
from rbmlab.io.layout import HEAD_ROWS, data_rows, empty_rows, find_table, ragged_row, refuse_totals
from rbmlab.io.names import default_names

SEPARATORS = "\t;|,"  # in order of trust: commas also stand inside numbers and prose
ESCAPED_FORMULA = r"'('*(?:\s*[=+\-@]|[\t\r]))"
"""The start of text that has an apostrophe before it, so that a spreadsheet does not run it."""


def read_delimited(path: Path, options: FileOptions, expected: Expected) -> pd.DataFrame:
    """A frame of text, indexed by line."""
    with open_text(path, options.encoding) as file:
        return parse_start(file.read(), options, expected, path.name)[0]


def parse_start(
    text: str, options: FileOptions, expected: Expected, name: str, *, is_last: bool = True
) -> tuple[pd.DataFrame, int]:
    """The table at the start of a file, and the usual number of cells in its lines."""
    skipped = min(options.skip_rows or 0, len(text))
    text = "\n" * skipped + "".join(text.split("\n", skipped)[skipped:]).rstrip("\n")
    if hint := re.match(r'(\n*)"?sep=(.)"?[^\S\n]*(?=\n)', text):  # as Excel writes it
        text = hint[1] + text[hint.end() :]
    require(text.strip(), "The file has no rows.")
    _refuse_nul(text)
    quoted = is_quoted(options, expected)
    head = "\n".join(text.lstrip(" \n").split("\n", HEAD_ROWS)[:HEAD_ROWS])
    separator = options.delimiter or (hint[2] if hint else _separator(head, quoted, expected))
    require(separator.isascii(), f"{separator!r} cannot part cells. Use an ASCII character.")
    width = _usual_width(head, separator, quoted)[0]
    grid, lengths = _grid(text, separator, quoted, width, unescape=expected.undoes_apostrophes)
    table = find_table(grid, lengths, options, expected, name)
    if is_last:
        refuse_totals(table, expected)
    if quoted and "NA" in text and '"' in text:
        set_facts(table, quoted_na=_quoted_na(text, table, width))
    return table, width


def parse_more(
    text: str, lines_before: int, first: pd.DataFrame, width: int, expected: Expected, is_last: bool
) -> pd.DataFrame:
    """Later rows of a file, for whose start `parse_start` gave `first` and `width`."""
    facts, names, text = facts_of(first), list(first.columns), text.rstrip("\n")
    _refuse_nul(text, lines_before)
    separator, quoted = str(facts.separator), bool(facts.quoted)
    grid, lengths = _grid(text, separator, quoted, width, lines_before, expected.undoes_apostrophes)
    filled = ~empty_rows(grid)
    table = data_rows(grid[filled], lengths[filled], names, names if facts.header else None)
    if is_last and len(table):
        refuse_totals(table, expected)
    set_facts(table, **facts._asdict())
    return table


def is_quoted(options: FileOptions, expected: Expected) -> bool:
    return expected.quoted if options.quoted is None else options.quoted


def _quoted_na(text: str, table: pd.DataFrame, width: int) -> dict[str, bool]:
    """Whether each column's NA has quotes, if quotes tell text from a missing cell, as in R."""
    separator = str(facts_of(table).separator)
    without_bare = _grid(text, separator, True, width, nulls=("", "NA"))[0].loc[table.index]
    has_quotes, has_bare = {}, False
    for at, (name, cells) in enumerate(table.items()):
        if total := (cells == "NA").sum():
            in_quotes = (without_bare.iloc[:, at] == "NA").sum()
            has_quotes[name] = bool(in_quotes)
            has_bare |= in_quotes < total
    return has_quotes if has_bare and re.search(r'"[A-Za-z]+"', text.partition("\n")[2]) else {}


def _parse(
    text: str, separator: str, quoted: bool, width: int, nulls: Sequence[str] = ("",)
) -> tuple[pa.Table, list[Any]]:
    """The rows that have `width` cells, and an `InvalidRow` for each of the others."""
    ragged: list[Any] = []
    names, data = default_names(width), (text + "\n").encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=min(len(data), 2**26)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=quoted and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: ragged.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            null_values=nulls,
        ),
    )
    return table, ragged


def _grid(
    text: str,
    separator: str,
    quoted: bool,
    width: int,
    lines_before: int = 0,
    unescape: bool = False,
    nulls: Sequence[str] = ("",),
) -> tuple[pd.DataFrame, Array]:
    """Every row, padded or trimmed to `width`, and the number of cells that it had.

    `unescape` removes the apostrophes that keep a spreadsheet from running text as a formula.
    """
    text = _unpadded(text, separator, quoted)
    if quoted and '"' in text:
        _refuse_stray_quote(text, separator, lines_before)
    table, ragged = _parse(text, separator, quoted, width, nulls)
    lengths = np.full(len(table) + len(ragged), width)
    if ragged:
        positions, padded = [row.number - 1 for row in ragged], []
        lengths[positions] = [row.actual_columns for row in ragged]
        for row in ragged:
            trimmed = row.text.rstrip(f"{separator} ")
            cells = row.actual_columns - row.text[len(trimmed) :].count(separator)
            if cells > width:
                line = text.count("\n", 0, f"\n{text}\n".index(f"\n{row.text}\n")) + 1
                raise ragged_row(lines_before + line, row.actual_columns, width, separator)
            padded.append(trimmed + separator * (width - cells))
        table = pa.concat_tables([table, _parse("\n".join(padded), separator, quoted, width)[0]])
        regular = np.delete(np.arange(len(lengths)), positions)
        table = table.take(np.argsort(np.r_[regular, positions]))
    spans = np.ones(len(table), np.int64)  # the lines of each row
    if text.count("\n") >= len(table):  # some cells hold line breaks
        spans += sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in table)
    if unescape and "'" in text and re.search(ESCAPED_FORMULA, text):
        plain = [pc.replace_substring_regex(cells, f"^{ESCAPED_FORMULA}", r"\1") for cells in table]
        table = pa.table(plain, table.column_names)
    grid = table.to_pandas(types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get)
    set_facts(grid, separator=separator, quoted=quoted)
    return grid.set_axis(pd.Index(lines_before + spans.cumsum() - spans + 1, name="line")), lengths


def _usual_width(head: str, separator: str, quoted: bool) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    single, ragged = _parse(_unpadded(head, separator, quoted), separator, quoted, 1)
    widths = Counter(row.actual_columns for row in ragged if row.text.strip(f"{separator} "))
    widths[1] = sum(bool(cell and cell.strip()) for cell in single[0].to_pylist())
    return widths.most_common(1)[0]


def _separator(head: str, quoted: bool, expected: Expected) -> str:
    def agreement(separator: str) -> int:
        width, rows = _usual_width(head, separator, quoted)
        return rows if width > 1 else 0

    best = max((expected.separator or "").strip(", ") + SEPARATORS, key=agreement)
    if agreement(best):
        return best
    words = head.partition("\n")[2].split() or head.split()
    share = sum(map(looks_like_number, words)) / len(words)
    regular = share > 0.1 and not expected.documents and agreement(" ") > 0.9 * head.count("\n")
    return " " if agreement(" ") and (expected.separator == " " or share > 0.5 or regular) else ","


def _quoted_cell(separator: str) -> str:
    other = r"[^ \t\n]" if separator == " " else rf"[^{re.escape(separator)}\n]"
    padding = "" if separator == " " else " *+"
    return rf'(?<!{other}){padding}("(?:[^"]++|"")*+"){padding}(?!{other})'


def _unpadded(text: str, separator: str, quoted: bool) -> str:
    """The text without the spaces that Arrow would take for cells, or for their start."""
    if separator == " ":
        kept = f"{_quoted_cell(separator)}(*SKIP)(*FAIL)|" if quoted and '"' in text else ""
        text = regex.sub(f"{kept}\t", " ", text)
        return str(regex.sub(rf"(?m){kept}^ +| +$|(?<= ) +", "", text))
    padded = quoted and (' "' in text or '" ' in text)
    return re.sub(_quoted_cell(separator), r"\1", text) if padded else text


def _refuse_stray_quote(text: str, separator: str, lines_before: int) -> None:
    """Arrow would read on to the next quote, and so join rows."""
    opening = rf'(?<![^{re.escape(separator)}\n])"'
    if stray := regex.search(f"{_quoted_cell(separator)}(*SKIP)(*FAIL)|{opening}", text):
        line = lines_before + text.count("\n", 0, stray.start()) + 1
        raise RbmlabError(
            f"The row at line {line} has a stray double quote. Correct it, or set "
            "--data.quoted false if the file never quotes its cells."
        )


def _refuse_nul(text: str, lines_before: int = 0) -> None:
    if "\0" in text:
        require(
            text.count("\0") < len(text) / 3,
            "This is not text in UTF-8. Set --data.encoding, such as to utf-16-le.",
        )
        line = lines_before + text.count("\n", 0, text.index("\0")) + 1
        raise RbmlabError(f"Line {line} has a NUL byte, as damaged and binary files do. Remove it.")
