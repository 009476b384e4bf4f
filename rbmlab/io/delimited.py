"""CSV, TSV and the like."""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate, chain, compress, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab.core.ranks import Ranks
from rbmlab.errors import RbmlabError
from rbmlab.io.dialect import Dialect, find_dialect
from rbmlab.io.examples import Array, Examples, Expected, FileOptions, set_facts
from rbmlab.io.layout import Grid, Layout, find_layout, report_empty_rows
from rbmlab.io.reader import Batch
from rbmlab.io.text import LINE_END, Lines, without_mark

ESCAPED_FORMULA = r"'('*(?:\s*[=+\-@]|[\t\r]))"
"""The start of text that has an apostrophe before it, so that a spreadsheet does not run it."""

_unescaped = partial(pc.replace_substring_regex, pattern=f"^{ESCAPED_FORMULA}", replacement=r"\1")
_NOT_A_SEPARATOR = rb"[\w\x80-\xff.!?)\]}>]"
_CLOSING_QUOTE = re.compile(rb'"(?<=%b")(?:"")*+(?!")' % _NOT_A_SEPARATOR)
_OPENING_QUOTE = re.compile(rb'"(?<=[\t;|,\r\n]")(?:"")*+ *+[^"\t;|, \r\n]')
_OPEN_CELL = re.compile(rb'"(?<![^\t;|,\r\n]")(?:[^"]++|"")*+\Z')
_REST_OF_A_ROW = re.compile(
    rb'(?:[^"\r\n]++|(?<=%b)"++|"[^"]*+"|\r(?=\n))*+%b' % (_NOT_A_SEPARATOR, LINE_END)
)


class Delimited(Lines):
    """The first batch shows the dialect and the layout."""

    has_only_text = is_first_pass = True
    dialect: Dialect
    layout: Layout

    def __init__(self, path: Path, options: FileOptions, expected: Expected) -> None:
        super().__init__(path, options, expected)
        self.quoted = expected.quoted if options.quoted is None else options.quoted
        self._empty_lines, self._empty_count, self._quotes_text = list[int](), 0, False
        self._na = set[tuple[str, bool]]()
        """Each column that has an NA, with whether that is in quotes."""

    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        if ranks.size > 1 and self.is_first_pass:  # every rank needs the file's beginning
            for _, content, _, is_last in self.contents(range(1)):
                self._grid(without_mark(self.text(content, 0)), 0, is_last)
        yield from super().batches(ranks)
        if self.is_first_pass:
            empty = [line + self.line_offset for line in self._empty_lines]
            found = empty, self._empty_count, self._na, self._quotes_text
            lines, counts, na, quotes = zip(*ranks.gather(found), strict=True)
            self._na, self._quotes_text, self.is_first_pass = set().union(*na), any(quotes), False
            report_empty_rows(sorted(chain(*lines)), 0 if ranks.rank else sum(counts))

    def parse(self, text: str, before: int, is_last: bool) -> tuple[Any, Array]:
        grid, text = self._grid(text, before, is_last)
        self.layout = self.layout.with_more(grid, self.expected, is_last)
        is_data, empty = self.layout.data_rows(grid, self.expected, is_last)
        names = self.layout.names
        names = _unescaped(names).to_pylist() if self.expected.undoes_apostrophes else names
        table = grid.table.select(range(len(names))).rename_columns(names)
        table = table if is_data.all() else table.filter(is_data)
        self._empty_lines = [*self._empty_lines, *empty[:8].tolist()][:8]
        self._empty_count += len(empty)
        if self.is_first_pass and self.quoted and not self.expected.widths and '"' in text:
            self._note_quotes(text, table, is_data)
        if self.expected.undoes_apostrophes and "'" in text and re.search(ESCAPED_FORMULA, text):
            table = pa.table([*map(_unescaped, table)], names)
        return table, grid.lines[is_data]

    def _grid(self, text: str, before: int, is_last: bool) -> tuple[Grid, str]:
        """Every row of a text, and that text as it was parsed."""
        text = text.rstrip("\n") if is_last else text.removesuffix("\n")
        if (at := text.find("\0")) >= 0:
            line = before + text.count("\n", 0, at) + 1
            raise RbmlabError(
                f"Line {line} has a NUL byte, as binary files and UTF-16 do. Remove it, or set "
                "--data.encoding."
            )
        if not before:
            self.dialect, text = find_dialect(text, self.options, self.expected, self.quoted)
        grid = self.dialect.grid(text, before)
        if not hasattr(self, "layout"):
            as_from_r = self.dialect.separator in "\t " or text.startswith('"')
            options = self.options
            if self.dialect.comment_is_header and options.header is None:
                options = FileOptions(header=True, skip_rows=0, units_row=options.units_row)
            self.layout = find_layout(grid, options, self.expected, self.path.name, as_from_r)
        return grid, text

    def _note_quotes(self, text: str, table: pa.Table, is_data: Array) -> None:
        """R quotes its text, and not the NA of a missing cell."""
        self._quotes_text |= bool(re.search(r'"[A-Za-z]+"', text.partition("\n")[2]))
        if "NA" in text:
            without_bare = self.dialect.grid(text, 0, ("", "NA")).table.filter(is_data)
            for name, *columns in zip(table.column_names, table, without_bare, strict=False):
                total, quoted = (pc.sum(pc.equal(c, "NA")).as_py() or 0 for c in columns)
                self._na |= {*compress([(name, True), (name, False)], [quoted, total - quoted])}

    def frame(self, table: pa.Table, lines: Array) -> pd.DataFrame:
        frame = table.to_pandas(types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get)
        frame.index = pd.Index(lines, name="line")
        return frame

    def examples(self, frame: pd.DataFrame) -> Examples:
        layout, tells = self.layout, self._quotes_text and not all(q for _, q in self._na)
        set_facts(
            frame,
            separator=self.dialect.separator,
            quoted=self.quoted,
            quoted_na=dict(sorted(self._na)) if tells else {},
            header=layout.header is not None,
            units_row=self.options.units_row,
            index_columns=layout.names[: layout.has_row_names],
        )
        return Examples(frame)

    def row_start(self, block: bytes, number: int, before: list[bytes]) -> int | None:
        """A line may end within a quoted cell, so this goes on from where none can be open."""
        if not self.quoted:
            return super().row_start(block, number, before)
        if quote := _CLOSING_QUOTE.search(block):
            row_end = _REST_OF_A_ROW.match(block, quote.end())
        elif quote := _OPENING_QUOTE.search(block):
            row_end = _REST_OF_A_ROW.match(block, quote.start())
        elif b'"' in block.replace(b'""', b""):  # each could open a cell or close one
            is_open = self._quotes_before(number, before) % 2
            row_end = _REST_OF_A_ROW.match(block, block.index(b'"') + 1 if is_open else 0)
        else:
            earlier = b"".join(part for part in before if b'"' in part)
            in_a_cell = earlier.count(b'"') % 2 and _OPEN_CELL.search(earlier)
            return None if in_a_cell else super().row_start(block, number, before)
        return row_end and row_end.end()

    def _quotes_before(self, number: int, before: list[bytes]) -> int:
        if self.is_pipe:
            return sum(part.count(b'"') for part in before)
        totals, later_totals = self._quote_totals
        totals += islice(later_totals, max(0, number + 1 - len(totals)))
        return totals[number]

    @cached_property
    def _quote_totals(self) -> tuple[list[int], Iterator[int]]:
        """The quotes before each block, as far as they have been counted, and beyond."""
        return [], accumulate((block.count(b'"') for block, _ in self.blocks(0)), initial=0)
