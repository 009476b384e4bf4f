"""Streams of text files, cut where a row begins: delimited text, JSON Lines, and documents."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import accumulate, islice
from pathlib import Path

import pandas as pd

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import BYTES_A_PIECE, FEW_PIECES, Chunk, Stream, done_with, share_of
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
"""Of a block, within `LARGEST`. Each piece has a fixed cost for each of its columns."""
LONGEST_ROW = 2**27

_LINE_END = rb"(?:\n|\r(?=[^\n]))"
_PLAIN = rb"[\w\x80-\xff.!?)\]}>]"  # what no program parts cells with
_ANY_LINE_END = re.compile(_LINE_END)
_CLOSING = re.compile(rb'"(?<=%b")(?:"")*+(?!")' % _PLAIN)
_OPENING = re.compile(rb'"(?<=[\t;|,\r\n]")(?:"")*+ *+[^"\t;|, \r\n]')
_REST_OF_A_ROW = re.compile(
    rb'(?:[^"\r\n]++|(?<=%b)"++|"[^"]*+"|\r(?=\n))*+%b' % (_PLAIN, _LINE_END)
)


class Lines(Stream):
    """A piece runs from the first row that is seen to begin in one block, to that of the next.

    A file that is compressed, or not UTF-8, cannot be entered in the middle. Every rank goes
    through it, and parses its share.
    """

    def __init__(self, path: Path, options: FileOptions, expected: Expected) -> None:
        self.path, self.options, self.expected = path, options, expected
        is_utf8 = (options.encoding or "utf-8").lower() in ("utf-8", "utf8", "utf-8-sig")
        size, is_packed = path.stat().st_size, path.suffix.lower() in OPENERS
        self.can_seek = is_utf8 and not is_packed
        self.block = LARGEST if is_packed else _block_size(path)
        self.count = -(-size // self.block)
        self.is_small = unpacked_size(path) <= FEW_PIECES * BYTES_A_PIECE
        self._lines_read = 0
        self._lines_before: dict[Ranks, int] = {}

    @abstractmethod
    def parse(self, text: str, before: int, is_last: bool) -> pd.DataFrame:
        """The rows of a text that follows that many lines."""

    def parse_first(self, text: str, is_last: bool) -> pd.DataFrame:
        return self.parse(text, 0, is_last)

    def row_start(self, block: bytes, number: int) -> int | None:
        found = _ANY_LINE_END.search(block)
        return found and found.end()

    def pieces(self, ranks: Ranks) -> Iterator[Chunk]:
        share = share_of(self.count, ranks) if self.can_seek else range(2**62)
        # Until the ranks before have counted their lines, this one counts from its own start.
        before = self._lines_before.get(ranks, 0)
        for number, content, is_last in self._contents(share):
            if self.can_seek or number % ranks.size == ranks.rank:
                try:
                    frame = self._rows(number, content, before, is_last)
                except RbmlabError:  # again, with the true line
                    lines = sum(own.count(b"\n") for _, own, _ in self._contents(range(number)))
                    frame = self._rows(number, content, lines, is_last)
                done = done_with(number, share) if self.can_seek else None
                if len(frame):
                    yield Chunk(number, frame, self.path, done, content)
            before += content.count(b"\n")
        self._lines_read = before

    def offset(self, ranks: Ranks) -> int:
        if not self.can_seek or ranks in self._lines_before:
            return 0
        self._lines_before[ranks] = sum(ranks.gather(self._lines_read)[: ranks.rank])
        return self._lines_before[ranks]

    def _blocks(self, first: int) -> Iterator[bytes]:
        if self.can_seek:
            with self.path.open("rb") as file:
                file.seek(first * self.block)
                yield from iter(partial(file.read, self.block), b"")
        else:
            with open_text(self.path, self.options.encoding) as text:
                yield from map(str.encode, iter(partial(text.read, self.block), ""))

    def _contents(self, share: range) -> Iterator[tuple[int, bytes, bool]]:
        """Each piece's number, its bytes, and whether the file ends with it."""
        held, begun = list[bytes](), None
        for number, block in enumerate(self._blocks(share.start) if share else (), share.start):
            cut = self.row_start(block, number) if number else 0
            if cut is None or cut == len(block):
                held.append(block)
                require(
                    len(held) * self.block <= LONGEST_ROW,
                    f"A row goes on for over {LONGEST_ROW // 2**20} MB. Check the file's format.",
                )
                continue
            if begun is not None:
                yield begun, _with_plain_ends([*held, block[:cut]]), False
            if number >= share.stop:
                return
            held, begun = [block[cut:]], number
        if begun is not None:
            yield begun, _with_plain_ends(held), True

    def _rows(self, number: int, content: bytes, before: int, is_last: bool) -> pd.DataFrame:
        try:
            text = content.decode("utf-8" if number else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = before + content.count(b"\n", 0, error.start) + 1
            raise not_text(f"Line {line} of {self.path}", None) from error
        return self.parse(text, before, is_last) if number else self.parse_first(text, is_last)


def _block_size(path: Path) -> int:
    with path.open("rb") as file:
        start = file.read(SMALLEST)
    a_line = len(start) // max(1, len(start.splitlines()))
    return min(LARGEST, max(SMALLEST, path.stat().st_size // BLOCKS, FEWEST_LINES * a_line))


def _with_plain_ends(parts: list[bytes]) -> bytes:
    content = b"".join(parts)
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


class Delimited(Lines):
    """The first piece shows how the table is laid out."""

    _first: tuple[pd.DataFrame, int] | None = None

    def parse_first(self, text: str, is_last: bool) -> pd.DataFrame:
        if self._first is None:
            told = self.options, self.expected, self.path.name
            self._first = delimited.first_rows(text, *told, is_all=is_last)
        return self._first[0].copy(deep=False)

    def parse(self, text: str, before: int, is_last: bool) -> pd.DataFrame:
        if self._first is None:
            self._rows(0, next(self._contents(range(1)))[1], 0, False)
        assert self._first is not None
        return delimited.further_rows(text, before, *self._first, self.expected, is_last=is_last)

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame)

    def row_start(self, block: bytes, number: int) -> int | None:
        """A line may end within a quoted cell, so this goes on from where none can be open."""
        quoted = self.expected.quoted if self.options.quoted is None else self.options.quoted
        if quoted and (quote := _CLOSING.search(block)):
            found = _REST_OF_A_ROW.match(block, quote.end())
        elif quoted and (quote := _OPENING.search(block)):
            found = _REST_OF_A_ROW.match(block, quote.start())
        elif quoted and b'"' in block.replace(b'""', b""):  # each could open a cell or close one
            is_open = self._quotes_before(number) % 2
            found = _REST_OF_A_ROW.match(block, block.index(b'"') + 1 if is_open else 0)
        else:
            return super().row_start(block, number)
        return found and found.end()

    def _quotes_before(self, number: int) -> int:
        counted, rest = self._quotes
        counted += islice(rest, max(0, number + 1 - len(counted)))
        return counted[number]

    @cached_property
    def _quotes(self) -> tuple[list[int], Iterator[int]]:
        return [], accumulate((block.count(b'"') for block in self._blocks(0)), initial=0)


class JsonLines(Lines):
    has_fixed_columns = False

    def parse(self, text: str, before: int, is_last: bool) -> pd.DataFrame:
        if not text.strip():
            return pd.DataFrame()
        return frames.json_rows(enumerate(text.split("\n"), before + 1))

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frames.from_json(frame, self.expected.ignore))


class Prose(Lines):
    """One document a line."""

    keeps_blank_lines = True

    def parse(self, text: str, before: int, is_last: bool) -> pd.DataFrame:
        lines = text.removesuffix("\n").split("\n")
        index = pd.RangeIndex(before + 1, before + 1 + len(lines), name="line")
        frame = pd.DataFrame({"text": lines}, index)
        return frame if self.keeps_blank_lines else frame[[bool(own.strip()) for own in lines]]

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame["text"].tolist())
