"""Text files, compressed or not, in pieces that begin where a row does."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice, repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rbmlab import limits
from rbmlab.core.ranks import Ranks
from rbmlab.errors import RbmlabError, require
from rbmlab.io.examples import Array, Examples, Expected, FileOptions
from rbmlab.io.reader import Batch, Reader, done_with, is_small, share_of
from rbmlab.memory import require_room

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SMALLEST, LARGEST, BLOCKS, FEWEST_LINES = 2**18, 2**22, 128, 2000
"""The bytes of a stream's block; and how many blocks, of how many lines, if there is a choice."""
WHOLE = 2**23
"""The bytes of a block of a file that is read whole."""
LINE_END = rb"(?:\n|\r(?=[^\n]))"
_UNCOUNTED = 2**50
"""Where a rank begins to number its lines, until the lower ranks have counted theirs."""
_TOO_LONG = (
    f"A line or a record goes on for over {limits.LINE // 2**20} MiB, which is the limit. Check "
    "the file's format, and that its quotes are closed."
)


def suffix_of(path: Path) -> str:
    """The suffix that tells the format, below that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in OPENERS else path).suffix.lower()


@contextmanager
def decoded(
    raw: IO[bytes], encoding: str | None, path: Path, lines_before: int | None = None
) -> Iterator[IO[str]]:
    """The one place where a data file's bytes become text."""
    try:
        yield io.TextIOWrapper(raw, encoding or "utf-8-sig")
    except UnicodeError as error:
        where = str(path)
        if lines_before is not None and isinstance(error, UnicodeDecodeError):
            where = f"Line {lines_before + _line_ends(error.object[: error.start]) + 1} of {path}"
        raise RbmlabError(
            f"{where} is not {encoding or 'utf-8'} text. Save it as UTF-8, or set --data.encoding, "
            "such as to cp1252 or utf-16."
        ) from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise RbmlabError(f"{path} cannot be read: {cause}.") from error


def _line_ends(content: bytes) -> int:
    lone = content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0
    return content.count(b"\n") + lone


def _unpacked(raw: IO[bytes], path: Path) -> Any:
    return OPENERS[suffix](raw) if (suffix := path.suffix.lower()) in OPENERS else raw


def start_of(path: Path, encoding: str | None, length: int = 10_000) -> str:
    """Nothing of a pipe, which can be read but once."""
    if not path.is_file():
        return ""
    with path.open("rb") as raw, decoded(_unpacked(raw, path), encoding, path) as file:
        return without_mark(file.read(length))


class Lines(Reader):
    """A row for each line. A batch runs from the first row that begins in one block to the next's.

    A file that is compressed, or not UTF-8, cannot be entered in the middle. Every rank goes
    through it, and parses its share.
    """

    memory_per_byte, row_end = 8, LINE_END
    keeps_blank_lines = True

    def __init__(self, path: Path, options: FileOptions, expected: Expected) -> None:
        self.path, self.options, self.expected = path, options, expected
        self.size, self._lines_before = path.stat().st_size, dict[Ranks, int]()
        self.unpacked_size: float = self.size
        self.is_pipe, self.block_size = not path.is_file(), LARGEST
        self.can_seek = not self.is_pipe and path.suffix.lower() not in OPENERS
        if self.can_seek:
            with path.open("rb") as file:
                start = file.read(SMALLEST)
            lines = FEWEST_LINES * (len(start) // max(1, len(start.splitlines())))
            self.block_size = min(LARGEST, max(SMALLEST, self.size // BLOCKS, lines))
        elif not self.is_pipe:  # going by its first megabyte, or by 64 that it unpacks to
            for blocks, (block, done) in enumerate(islice(self.blocks(0), 16)):
                self.unpacked_size = (blocks * LARGEST + len(block)) / done
                if done * self.size > 2**20:
                    break
        self.can_seek &= (options.encoding or "utf-8").lower() in ("utf-8", "utf8", "utf-8-sig")
        self.is_small = is_small(0, self.unpacked_size)

    def parse(self, text: str, before: int, is_last: bool) -> tuple[Any, Array]:
        """The rows of a text that follows that many lines, and the line of each."""
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
        lines = lines[:-1] if text.endswith("\n") or not text else lines
        is_blank = np.asarray(pc.binary_length(pc.utf8_trim_whitespace(lines))) == 0
        kept = np.flatnonzero(~is_blank | self.keeps_blank_lines)
        return pa.table({"text": lines.take(kept)}), before + 1 + kept

    def frame(self, table: pa.Table, lines: Array) -> pd.DataFrame:
        return pd.DataFrame({"text": table["text"].to_pylist()}, pd.Index(lines, name="line"))

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame["text"].tolist())

    def row_start(self, block: bytes, number: int, before: list[bytes]) -> int | None:
        """Where the first row that is sure to begin in the block does so."""
        end = re.search(self.row_end, block)
        return end and end.end()

    def within_memory(self) -> Iterator[Batch]:
        needed, self.block_size = self.memory_per_byte * self.unpacked_size, WHOLE
        require_room(needed, "Reading it needs about", self.memory_advice)
        return super().within_memory()

    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        blocks = -(-self.size // self.block_size)
        share = share_of(blocks, ranks) if self.can_seek else range(2**62)
        first = before = self._lines_before.get(ranks, _UNCOUNTED if share.start else 0)
        for number, content, done, is_last in self.contents(share):
            if self.can_seek or number % ranks.size == ranks.rank:
                try:
                    text = self.text(content, before)
                    rows = self.parse(text if number else without_mark(text), before, is_last)
                except RbmlabError:
                    if first == _UNCOUNTED:  # again, so that the message has the true line
                        before = sum(_line_ends(c) for _, c, *_ in self.contents(range(number)))
                        self.parse(self.text(content, before), before, is_last)
                    raise
                yield Batch(number, *rows, self.path, done or done_with(number, share), text)
            before += _line_ends(content)
        if self.can_seek:
            self._lines_before[ranks] = sum(ranks.gather(before - first)[: ranks.rank])
            self.line_offset = self._lines_before[ranks] - first

    def blocks(self, first: int) -> Iterator[tuple[bytes, float]]:
        """UTF-8 from that block on and, if it cannot seek, how much of the file has been read."""
        with self.path.open("rb") as raw:
            if self.can_seek:
                raw.seek(first * self.block_size)
                yield from zip(iter(partial(raw.read, self.block_size), b""), repeat(0))
                return
            with decoded(_unpacked(raw, self.path), self.options.encoding, self.path) as file:
                while text := file.read(self.block_size):
                    yield text.encode(), 1 if self.is_pipe else raw.tell() / self.size

    def contents(self, share: range) -> Iterator[tuple[int, bytes, float, bool]]:
        """Each batch's number and bytes, how much has been read, and whether it is the last."""
        parts, start, length = list[bytes](), None, 0
        for number, (block, done) in zip(
            count(share.start), self.blocks(share.start) if share else ()
        ):
            cut = self.row_start(block, number, parts if start is not None else []) if number else 0
            length += len(block) if cut is None else cut - 1
            require(length <= limits.LINE, _TOO_LONG)
            if cut is None or cut == len(block):
                parts.append(block)
                continue
            if start is not None:
                yield start, b"".join([*parts, block[:cut]]), done, False
            if number >= share.stop:
                return
            parts, start, length = [block[cut:]], number, len(block) - block.rfind(b"\n") - 1
        if start is not None:
            yield start, b"".join(parts), 1.0, True

    def text(self, content: bytes, lines_before: int) -> str:
        with decoded(io.BytesIO(content), "utf-8", self.path, lines_before) as file:
            return file.read()


def without_mark(text: str) -> str:
    return text.removeprefix("\ufeff")


class _Unparsed(Lines):
    memory_advice = "Use fewer rows. Only CSV, JSON Lines, Parquet and .npy can be streamed."

    def parse(self, text: str, before: int, is_last: bool) -> tuple[Any, Array]:
        return pa.table({}), np.empty(0)


def pieces_of(path: Path, encoding: str | None, row_end: bytes = LINE_END) -> Iterator[str]:
    """The text of a format that cannot be streamed, within the limits."""
    reader = _Unparsed(path, FileOptions(encoding=encoding), Expected())
    reader.row_end = row_end
    return (without_mark(batch.content) for batch in reader.within_memory())


def lines_of(path: Path, encoding: str | None, row_end: bytes = LINE_END) -> Iterator[str]:
    return (line for piece in pieces_of(path, encoding, row_end) for line in io.StringIO(piece))
