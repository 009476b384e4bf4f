"""What a reader goes by: the user's options, and what the model expects. And opening a text."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TextIO

from rbmlab.errors import RbmlabError, require, require_choice, require_non_negative

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGE = EOFError, OSError, lzma.LZMAError, zlib.error


@dataclass(eq=False, kw_only=True)
class FileOptions:
    """How to read a file. What is left unset is worked out from the file."""

    separator: str | None = None
    """The character between cells, or `tab` or `space`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: int | None = None
    """Lines to pass over at the top, such as a title."""
    units_row: bool | None = None
    """Whether the row below the header holds units, such as kg, and is to be passed over."""
    quoted: bool | None = None
    """Whether a double quote encloses a cell. Turn it off for files that never quote."""
    encoding: str | None = None
    """The text encoding, such as cp1252 or utf-16. The default is UTF-8, with or without a mark."""
    sheet: str | int | None = None
    """The sheet of a workbook, by name or position."""

    @property
    def delimiter(self) -> str | None:
        names = {"tab": "\t", "\\t": "\t", "space": " "}
        return None if self.separator is None else names.get(self.separator, self.separator)

    def check_options(self) -> None:
        require_choice("decimal", self.decimal, [None, ".", ","])
        require_non_negative(skip_rows=self.skip_rows)
        require(
            len(self.delimiter or ",") == 1 and self.delimiter not in ('"', "\n", "\r"),
            "separator must be one character, tab or space.",
        )


@dataclass(frozen=True)
class Expected:
    """What is known of a source before it is read, from the settings or from training."""

    documents: bool = False
    """Whether folders and .txt files hold text."""
    split: str = "train"
    """The part of a data set to take if none is named."""
    label: Any = None
    names: Sequence[Any] = ()
    """Columns that a header would have."""
    ignore: Sequence[Any] = ()
    widths: Sequence[int] = ()
    """The numbers of columns that the model takes."""
    values: Collection[str] = ()
    """The model's categories and classes."""
    unnamed: bool = False
    """Whether the training rows had no header."""
    named_classes: bool = True
    """Whether Hugging Face's classes in Parquet go by their names, and not by their numbers."""
    keeps_index: bool = False
    """Whether an index without a name becomes a column too, to be written again."""
    undoes_apostrophes: bool = True
    """Whether `'=1` is the text `=1`, as it is written for spreadsheets."""
    separator: str | None = None
    quoted: bool = True
    units_row: bool | None = None
    """Whether training passed over a row that looked like units, if it was told."""
    image_shape: Any = None
    first_index: int | None = None
    """The number of the first feature in the libsvm file of training."""


def suffix_of(path: Path) -> str:
    """The suffix that tells the format, below that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in OPENERS else path).suffix.lower()


def unpacked_size(path: Path) -> int:
    """A file's bytes. Those of a compressed one are estimated from its start."""
    size = path.stat().st_size
    if path.suffix.lower() in OPENERS and path.is_file():
        with suppress(*_DAMAGE), path.open("rb") as packed:  # its reader says what is wrong
            start = len(OPENERS[path.suffix.lower()](packed).read(2**22))
            return size * start // max(1, packed.tell())
    return size


def not_text(subject: object, encoding: str | None) -> RbmlabError:
    return RbmlabError(
        f"{subject} is not {(encoding or 'utf-8').removesuffix('-sig')} text. Save it as UTF-8, "
        "or set --data.encoding, such as to cp1252 or utf-16."
    )


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    try:
        opener = OPENERS.get(path.suffix.lower(), open)
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise not_text(path, encoding) from error
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise RbmlabError(f"{path} cannot be read: {cause}.") from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise RbmlabError(f"Unknown encoding {encoding!r}.") from error
