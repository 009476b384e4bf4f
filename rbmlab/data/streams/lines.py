"""Streams of text files, cut where a row begins: delimited text, JSON Lines, and documents."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate, islice
from pathlib import Path

import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import (
    BYTES_PER_CHUNK,
    FEW_CHUNKS,
    Chunk,
    Stream,
    progress_at,
    share_of,
)
from rbmlab.errors import RbmlabError, require
from rbmlab.io import delimited, frames
from rbmlab.io.examples import (
    OPENERS,
    Examples,
    Expected,
    FileOptions,
    not_text,
    open_text,
    unpacked_size,
)

SMALLEST, LARGEST, BLOCKS = 2**18, 2**22, 128
"""The bytes of a block, and how many blocks a file has where that leaves a choice."""
FEWEST_LINES = 2000
"""Of a block, within `LARGEST`. Each chunk has a fixed cost for each of its columns."""
LONGEST_ROW = 2**27

_LINE_END = rb"(?:\n|\r(?=[^\n]))"
_NOT_A_SEPARATOR = rb"[\w\x80-\xff.!?)\]}>]"
_CLOSING_QUOTE = re.compile(rb'"(?<=%b")(?:"")*+(?!")' % _NOT_A_SEPARATOR)
_OPENING_QUOTE = re.compile(rb'"(?<=[\t;|,\r\n]")(?:"")*+ *+[^"\t;|, \r\n]')
_REST_OF_A_ROW = re.compile(
    rb'(?:[^"\r\n]++|(?<=%b)"++|"[^"]*+"|\r(?=\n))*+%b' % (_NOT_A_SEPARATOR, _LINE_END)
)


class Lines(Stream):
    """A chunk runs from the first row that is seen to begin in one block, to that of the next.

    A file that is compressed, or not UTF-8, cannot be entered in the middle. Every rank goes
    through it, and parses its share.
    """

    def __init__(self, path: Path, options: FileOptions, expected: Expected) -> None:
        self.path, self.options, self.expected = path, options, expected
        is_utf8 = (options.encoding or "utf-8").lower() in ("utf-8", "utf8", "utf-8-sig")
        size, is_compressed = path.stat().st_size, path.suffix.lower() in OPENERS
        self.can_seek = is_utf8 and not is_compressed
        self.block_size = LARGEST if is_compressed else _block_size(path)
        self.block_count = -(-size // self.block_size)
        self.is_small = unpacked_size(path) <= FEW_CHUNKS * BYTES_PER_CHUNK
        self._lines_read = 0
        self._lines_before: dict[Ranks, int] = {}

    @abstractmethod
    def parse(self, text: str, lines_before: int, is_last: bool) -> pd.DataFrame:
        """The rows of a text that follows that many lines."""

    def parse_first(self, text: str, is_last: bool) -> pd.DataFrame:
        return self.parse(text, 0, is_last)

    def row_start(self, block: bytes, number: int) -> int | None:
        """Where the first row that is sure to begin in the block does so."""
        line_end = re.search(_LINE_END, block)
        return line_end and line_end.end()

    def chunks(self, ranks: Ranks) -> Iterator[Chunk]:
        share = share_of(self.block_count, ranks) if self.can_seek else range(2**62)
        # Until the lower ranks have counted their lines, this one counts from its share's start.
        lines_before = self._lines_before.get(ranks, 0)
        for number, content, is_last in self._contents(share):
            if self.can_seek or number % ranks.size == ranks.rank:
                try:
                    frame = self._rows(number, content, lines_before, is_last)
                except RbmlabError:  # again, so that the message has the true line
                    lines = sum(text.count(b"\n") for _, text, _ in self._contents(range(number)))
                    frame = self._rows(number, content, lines, is_last)
                progress = progress_at(number, share) if self.can_seek else None
                if len(frame):
                    yield Chunk(number, frame, self.path, progress, content)
            lines_before += content.count(b"\n")
        self._lines_read = lines_before

    def index_offset(self, ranks: Ranks) -> int:
        if not self.can_seek or ranks in self._lines_before:
            return 0
        self._lines_before[ranks] = sum(ranks.gather(self._lines_read)[: ranks.rank])
        return self._lines_before[ranks]

    def _blocks(self, first: int) -> Iterator[bytes]:
        if self.can_seek:
            with self.path.open("rb") as file:
                file.seek(first * self.block_size)
                yield from iter(partial(file.read, self.block_size), b"")
        else:
            with open_text(self.path, self.options.encoding) as text:
                yield from map(str.encode, iter(partial(text.read, self.block_size), ""))

    def _contents(self, share: range) -> Iterator[tuple[int, bytes, bool]]:
        """Each chunk's number, its bytes, and whether the file ends with it."""
        pending, pending_number = list[bytes](), None
        for number, block in enumerate(self._blocks(share.start) if share else (), share.start):
            cut = self.row_start(block, number) if number else 0
            if cut is None or cut == len(block):
                pending.append(block)
                require(
                    len(pending) * self.block_size <= LONGEST_ROW,
                    f"A row goes on for over {LONGEST_ROW // 2**20} MB. Check the file's format.",
                )
                continue
            if pending_number is not None:
                yield pending_number, _join_with_unix_newlines([*pending, block[:cut]]), False
            if number >= share.stop:
                return
            pending, pending_number = [block[cut:]], number
        if pending_number is not None:
            yield pending_number, _join_with_unix_newlines(pending), True

    def _rows(self, number: int, content: bytes, lines_before: int, is_last: bool) -> pd.DataFrame:
        try:
            text = content.decode("utf-8" if number else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = lines_before + content.count(b"\n", 0, error.start) + 1
            raise not_text(f"Line {line} of {self.path}", None) from error
        if number == 0:
            return self.parse_first(text, is_last)
        return self.parse(text, lines_before, is_last)


def _block_size(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(SMALLEST)
    line_length = len(start) // max(1, len(start.splitlines()))
    return min(LARGEST, max(SMALLEST, path.stat().st_size // BLOCKS, FEWEST_LINES * line_length))


def _join_with_unix_newlines(parts: list[bytes]) -> bytes:
    content = b"".join(parts)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


class Delimited(Lines):
    """The first chunk shows how the table is laid out."""

    _first: tuple[pd.DataFrame, int] | None = None

    def parse_first(self, text: str, is_last: bool) -> pd.DataFrame:
        if self._first is None:
            self._first = delimited.parse_start(
                text, self.options, self.expected, self.path.name, is_last=is_last
            )
        return self._first[0].copy(deep=False)

    def parse(self, text: str, lines_before: int, is_last: bool) -> pd.DataFrame:
        if self._first is None:
            self._rows(0, next(self._contents(range(1)))[1], 0, False)
        assert self._first is not None
        first, width = self._first
        return delimited.parse_more(text, lines_before, first, width, self.expected, is_last)

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame)

    def row_start(self, block: bytes, number: int) -> int | None:
        """A line may end within a quoted cell, so this goes on from where none can be open."""
        quoted = delimited.is_quoted(self.options, self.expected)
        if quoted and (quote := _CLOSING_QUOTE.search(block)):
            row_end = _REST_OF_A_ROW.match(block, quote.end())
        elif quoted and (quote := _OPENING_QUOTE.search(block)):
            row_end = _REST_OF_A_ROW.match(block, quote.start())
        elif quoted and b'"' in block.replace(b'""', b""):  # each could open a cell or close one
            is_open = self._quotes_before(number) % 2
            row_end = _REST_OF_A_ROW.match(block, block.index(b'"') + 1 if is_open else 0)
        else:
            return super().row_start(block, number)
        return row_end and row_end.end()

    def _quotes_before(self, number: int) -> int:
        totals, later_totals = self._quote_totals
        totals += islice(later_totals, max(0, number + 1 - len(totals)))
        return totals[number]

    @cached_property
    def _quote_totals(self) -> tuple[list[int], Iterator[int]]:
        """The quotes before each block, as far as they have been counted, and beyond."""
        return [], accumulate((block.count(b'"') for block in self._blocks(0)), initial=0)


class JsonLines(Lines):
    has_fixed_columns = False

    def parse(self, text: str, lines_before: int, is_last: bool) -> pd.DataFrame:
        if not text.strip():
            return pd.DataFrame()
        return frames.json_rows(enumerate(text.split("\n"), lines_before + 1))

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frames.expand_json(frame, self.expected.ignore))


class Prose(Lines):
    """One document a line."""

    keeps_blank_lines = True

    def parse(self, text: str, lines_before: int, is_last: bool) -> pd.DataFrame:
        lines = text.removesuffix("\n").split("\n")
        index = pd.RangeIndex(len(lines), name="line") + lines_before + 1
        frame = pd.DataFrame({"text": lines}, index)
        return frame if self.keeps_blank_lines else frame[[bool(line.strip()) for line in lines]]

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame["text"].tolist())
