"""CSV, TSV and their kin: choosing the options with which Arrow parses them, as text."""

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
from rbmlab.io.examples import Array, Expected, FileOptions, facts_of, note, open_text
from rbmlab.io.layout import (
    ROWS_TO_LOOK_AT,
    empty_rows,
    named,
    ragged,
    refuse_totals,
    table_in,
)
from rbmlab.io.names import numbered

SEPARATORS = "\t;|,"  # in order of trust: commas also stand inside numbers and prose
DEFUSED = r"'('*(?:\s*[=+\-@]|[\t\r]))"
"""The start of text that has an apostrophe before it, so that a spreadsheet does not run it."""


def read_delimited(path: Path, options: FileOptions, expected: Expected) -> pd.DataFrame:
    """A frame of text, indexed by line."""
    with open_text(path, options.encoding) as file:
        return first_rows(file.read(), options, expected, path.name)[0]


def first_rows(
    text: str, options: FileOptions, expected: Expected, name: str, *, is_all: bool = True
) -> tuple[pd.DataFrame, int]:
    """The same for the start of a file, and the usual number of cells in its lines."""
    skipped = min(options.skip_rows or 0, len(text))
    text = "\n" * skipped + "".join(text.split("\n", skipped)[skipped:]).rstrip("\n")
    if hint := re.match(r'(\n*)"?sep=(.)"?[^\S\n]*(?=\n)', text):  # as Excel writes it
        text = hint[1] + text[hint.end() :]
    require(text.strip(), "The file has no rows.")
    _refuse_nul(text)
    quoted = expected.quoted if options.quoted is None else options.quoted
    head = "\n".join(text.lstrip(" \n").split("\n", ROWS_TO_LOOK_AT)[:ROWS_TO_LOOK_AT])
    separator = options.delimiter or (hint[2] if hint else _separator(head, quoted, expected))
    require(separator.isascii(), f"{separator!r} cannot part cells. Use an ASCII character.")
    width = _usual_width(head, separator, quoted)[0]
    grid, lengths = _grid(text, separator, quoted, width, undoes=expected.undoes_apostrophes)
    table = table_in(grid, lengths, options, expected, name)
    if is_all:
        refuse_totals(table, expected)
    if quoted and "NA" in text and '"' in text:
        note(table, quoted_na=_quoted_na(text, table, width))
    return table, width


def _quoted_na(text: str, table: pd.DataFrame, width: int) -> dict[str, bool]:
    """Whether each column's NA has quotes, if the file tells text from gaps by them, as R does."""
    separator = str(facts_of(table).separator)
    bare = _grid(text, separator, True, width, gaps=("", "NA"))[0].loc[table.index]
    found, quotes_text = {}, re.search(r'"[A-Za-z]+"', text.partition("\n")[2])
    for at, (name, cells) in enumerate(table.items()):
        if total := (cells == "NA").sum():
            found[name] = (bare.iloc[:, at] == "NA").sum(), total
    tells = quotes_text and any(own < total for own, total in found.values())
    return {name: bool(own) for name, (own, _) in found.items()} if tells else {}


def further_rows(
    text: str, before: int, first: pd.DataFrame, width: int, expected: Expected, *, is_last: bool
) -> pd.DataFrame:
    """The rows of a text that follows that many lines, in a file that began with `first`."""
    facts, names = facts_of(first), list(first.columns)
    _refuse_nul(text := text.rstrip("\n"), before)
    told = str(facts.separator), bool(facts.quoted), width, before
    grid, lengths = _grid(text, *told, undoes=expected.undoes_apostrophes)
    filled = ~empty_rows(grid)
    table = named(grid[filled], lengths[filled], names, names if facts.header else None)
    if is_last and len(table):
        refuse_totals(table, expected)
    note(table, **facts._asdict())
    return table


def _parse(
    text: str, separator: str, quoted: bool, width: int, gaps: Sequence[str] = ("",)
) -> tuple[pa.Table, list[Any]]:
    """The rows that have `width` cells, and Arrow's account of the others."""
    odd: list[Any] = []
    names, data = numbered(width), (text + "\n").encode()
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
            invalid_row_handler=lambda row: odd.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            null_values=gaps,
        ),
    )
    return table, odd


def _grid(
    text: str,
    separator: str,
    quoted: bool,
    width: int,
    before: int = 0,
    *,
    gaps: Sequence[str] = ("",),
    undoes: bool = False,
) -> tuple[pd.DataFrame, Array]:
    """Every row, filled up or trimmed to `width`, and the number of cells that it had.

    It `undoes` the apostrophes that keep a spreadsheet from running text, if asked.
    """
    text = _unpadded(text, separator, quoted)
    if quoted and '"' in text:
        _refuse_stray_quote(text, separator, before)
    table, odd = _parse(text, separator, quoted, width, gaps)
    lengths = np.full(len(table) + len(odd), width)
    if odd:
        places = np.array([row.number - 1 for row in odd])
        lengths[places] = [row.actual_columns for row in odd]
        trimmed = [row.text.rstrip(f"{separator} ") for row in odd]
        counts = lengths[places] - [
            row.text[len(own) :].count(separator) for row, own in zip(odd, trimmed, strict=True)
        ]
        if (counts > width).any():
            row = odd[(counts > width).argmax()]
            line = text.count("\n", 0, f"\n{text}\n".index(f"\n{row.text}\n")) + 1
            raise ragged(before + line, row.actual_columns, width, separator)
        filled = (own + separator * (width - n) for own, n in zip(trimmed, counts, strict=True))
        table = pa.concat_tables([table, _parse("\n".join(filled), separator, quoted, width)[0]])
        table = table.take(np.argsort(np.r_[np.delete(np.arange(len(lengths)), places), places]))
    spans = np.ones(len(table), np.int64)
    if text.count("\n") >= len(table):  # some cells hold line breaks
        spans += sum(pc.count_substring(own, "\n").fill_null(0).to_numpy() for own in table.columns)
    if undoes and "'" in text and re.search(DEFUSED, text):
        undone = (pc.replace_substring_regex(own, f"^{DEFUSED}", r"\1") for own in table.columns)
        table = pa.table([*undone], table.column_names)
    grid = table.to_pandas(types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get)
    note(grid, separator=separator, quoted=quoted)
    return grid.set_axis(pd.Index(before + spans.cumsum() - spans + 1, name="line")), lengths


def _usual_width(head: str, separator: str, quoted: bool) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    single, odd = _parse(_unpadded(head, separator, quoted), separator, quoted, 1)
    widths = Counter(row.actual_columns for row in odd if row.text.strip(f"{separator} "))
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


def _refuse_stray_quote(text: str, separator: str, before: int) -> None:
    """Arrow would read on to the next quote, and so join rows."""
    opening = rf'(?<![^{re.escape(separator)}\n])"'
    if found := regex.search(f"{_quoted_cell(separator)}(*SKIP)(*FAIL)|{opening}", text):
        line = before + text.count("\n", 0, found.start()) + 1
        raise RbmlabError(
            f"The row at line {line} has a stray double quote. Correct it, or set "
            "--data.quoted false if the file never quotes its cells."
        )


def _refuse_nul(text: str, before: int = 0) -> None:
    if "\0" in text:
        require(
            text.count("\0") < len(text) / 3,
            "This is not text in UTF-8. Set --data.encoding, such as to utf-16-le.",
        )
        line = before + text.count("\n", 0, text.index("\0")) + 1
        raise RbmlabError(f"Line {line} has a NUL byte, as damaged and binary files do. Remove it.")
