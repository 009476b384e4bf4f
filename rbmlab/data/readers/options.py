"""The options that settle how a text file is read, and opening one."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

from rbmlab.errors import RbmlabError, require, require_choice, require_non_negative


@dataclass(eq=False, kw_only=True)
class FileOptions:
    """How to read a text file. What is left unset is worked out from the file."""

    separator: str | None = None
    """The character between cells, or `tab` or `space`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: int | None = None
    """Lines to pass over at the top, such as a title."""
    quoted: bool = True
    """Whether a double quote encloses a cell. Turn it off for files that never quote."""
    encoding: str = "utf-8-sig"
    """The text encoding, such as cp1252 or utf-16. The default is UTF-8, with or without a mark."""

    @property
    def delimiter(self) -> str | None:
        names = {"tab": "\t", "\\t": "\t", "space": " "}
        return None if self.separator is None else names.get(self.separator, self.separator)

    def check_options(self) -> None:
        require_choice("decimal", self.decimal, [None, ".", ","])
        require_non_negative(skip_rows=self.skip_rows)
        require(len(self.delimiter or ",") == 1, "separator must be one character, tab or space.")


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, newline=newline) as file:
            yield file
    except UnicodeError as error:
        raise RbmlabError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, "
            "or set encoding, such as to cp1252 or utf-16."
        ) from error
    except (EOFError, gzip.BadGzipFile) as error:
        raise RbmlabError(f"{path} is damaged: {error}.") from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise RbmlabError(f"Unknown encoding {encoding!r}.") from error
