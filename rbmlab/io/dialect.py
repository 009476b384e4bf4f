"""The dialect of delimited text: finding it, and parsing every cell by it as text, with Arrow."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import regex

from rbmlab import limits
from rbmlab.errors import RbmlabError, require
from rbmlab.io.cells import looks_like_number
from rbmlab.io.examples import Expected, FileOptions
from rbmlab.io.layout import HEAD_ROWS, Grid, ragged_row
from rbmlab.io.names import default_names
from rbmlab.memory import require_memory

SEPARATORS = "\t;|,"  # in order of trust: commas also stand inside numbers and prose


class Dialect(NamedTuple):
    separator: str
    quoted: bool
    width: int = 1
    """The usual number of cells in a row."""
    comment_is_header: bool = False

    def grid(self, text: str, lines_before: int, nulls: Sequence[str] = ("",)) -> Grid:
        """Every row, padded or trimmed to the usual width."""
        separator, width, text = self.separator, self.width, self._unpadded(text)
        require_memory(breaks := text.count("\n"), width, 16, "Delete its empty lines.")
        self._refuse_stray_quote(text, lines_before)
        table, ragged = self._parse(text, nulls)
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
            table = pa.concat_tables([table, self._parse("\n".join(padded), nulls)[0]])
            regular = np.delete(np.arange(len(lengths)), positions)
            table = table.take(np.argsort(np.r_[regular, positions]))
        spans = np.ones(len(table), np.int64)  # the lines of each row
        if breaks >= len(table):  # some cells hold line breaks
            spans += sum(pc.count_substring(cells, "\n").fill_null(0).to_numpy() for cells in table)
        return Grid(table, lines_before + spans.cumsum() - spans + 1, lengths, separator)

    def usual_width(self, head: str) -> tuple[int, int]:
        """The commonest number of cells in a row, and how many rows have it."""
        single, ragged = self._replace(width=1)._parse(self._unpadded(head))
        blank = f"{self.separator} "
        widths = Counter(row.actual_columns for row in ragged if row.text.strip(blank))
        widths[1] = sum(bool(cell and cell.strip()) for cell in single[0].to_pylist())
        [(width, rows)] = widths.most_common(1)
        limits.require_within(limits.COLUMNS, width, "columns")
        return width, rows

    def _parse(self, text: str, nulls: Sequence[str] = ("",)) -> tuple[pa.Table, list[Any]]:
        """The rows that have the usual width, and an `InvalidRow` for each of the others."""
        ragged: list[Any] = []
        names, data = default_names(self.width), (text + "\n").encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quoted and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: ragged.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.large_string()),
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                null_values=nulls,
            ),
        )
        return table, ragged

    @property
    def _quoted_cell(self) -> str:
        if self.separator == " ":
            return r"""(?<![^ \t\n])("(?:[^"]++|"")*+")(?![^ \t\n])"""
        other = rf"[^{re.escape(self.separator)}\n]"
        return rf'(?<!{other}) *+("(?:[^"]++|"")*+") *+(?!{other})'

    def _unpadded(self, text: str) -> str:
        """The text without the spaces that Arrow would take for cells, or for their start."""
        has_quotes = self.quoted and '"' in text
        if self.separator == " ":
            kept = f"{self._quoted_cell}(*SKIP)(*FAIL)|" if has_quotes else ""
            text = regex.sub(f"{kept}\t", " ", text)
            return str(regex.sub(rf"(?m){kept}^ +| +$|(?<= ) +", "", text))
        is_padded = has_quotes and (' "' in text or '" ' in text)
        return re.sub(self._quoted_cell, r"\1", text) if is_padded else text

    def _refuse_stray_quote(self, text: str, lines_before: int) -> None:
        """Arrow would read on to the next quote, and so join rows."""
        pattern = rf'{self._quoted_cell}(*SKIP)(*FAIL)|(?<![^{re.escape(self.separator)}\n])"'
        if self.quoted and '"' in text and (stray := regex.search(pattern, text)):
            line = lines_before + text.count("\n", 0, stray.start()) + 1
            raise RbmlabError(
                f"The row at line {line} has a stray double quote. Correct it, or set "
                "--data.quoted false if the file never quotes its cells."
            )


def find_dialect(
    text: str, options: FileOptions, expected: Expected, quoted: bool
) -> tuple[Dialect, str]:
    """That of a file's start; and that start with empty lines for those that are passed over."""
    skipped = min(options.skip_rows or 0, len(text))
    text = "\n" * skipped + "".join(text.split("\n", skipped)[skipped:])
    if hint := re.match(r'(\n*)"?sep=(.)"?[^\S\n]*(?=\n)', text):  # as Excel writes it
        text = hint[1] + text[hint.end() :]
    comments = regex.match(r"(?:\n*#(?:[ #].*)?\n)*", text)[0] if expected.reads_whole else ""
    text = text[len(comments) :]
    lines = text.lstrip(" \n").split("\n", HEAD_ROWS)[:HEAD_ROWS]
    require(any(map(str.strip, lines)), "The file has no rows.")
    head = "\n".join(lines)
    separator = options.delimiter or (hint[2] if hint else _separator(head, quoted, expected))
    require(separator.isascii(), f"{separator!r} cannot part cells. Use an ASCII character.")
    dialect = Dialect(separator, quoted, Dialect(separator, quoted).usual_width(head)[0])
    *above, last = comments.split("\n")[:-1] or [""]
    fits = [dialect.usual_width(line) == (dialect.width, 1) for line in (*above[-1:], last)]
    if not comments or (separator != " " and fits == [True, True]):  # its first cells begin so
        return dialect, comments + text
    # The last comment may be the header, as NumPy writes it above numbers.
    bare, cells = last.lstrip("# "), re.split(rf"[\s{re.escape(separator)}]+", lines[0].strip())
    if separator == " ":
        is_numpys = dialect.usual_width(bare) == (dialect.width, 1) and any(
            map(looks_like_number, cells)
        )
    else:
        is_numpys = fits[-1] and all(re.fullmatch(r"[-\d]+\.[-+\de]+|nan", cell) for cell in cells)
    if is_numpys:
        last = "" if options.header is False else bare
    elif separator == " " or not fits[-1]:
        last = ""
    return dialect._replace(comment_is_header=is_numpys), "\n" * len(above) + f"{last}\n{text}"


def _separator(head: str, quoted: bool, expected: Expected) -> str:
    def agreement(separator: str) -> int:
        width, rows = Dialect(separator, quoted).usual_width(head)
        return rows if width > 1 else 0

    if quoted and re.match(r'("[^"\n]*" )+"[^"\n]*"\n', head):  # as R writes a header
        return " "
    best = max((expected.separator or "").strip(", ") + SEPARATORS, key=agreement)
    if agreement(best):
        return best
    words = head.partition("\n")[2].split(None, 10**5) or head.split(None, 10**5)
    share = sum(map(looks_like_number, words)) / len(words)
    regular = share > 0.1 and not expected.documents and agreement(" ") > 0.9 * head.count("\n")
    return " " if agreement(" ") and (expected.separator == " " or share > 0.5 or regular) else ","
