"""Writing files so that a crash or a full disk leaves the old one whole."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from rbmlab.errors import RbmlabError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` once it is safely on disk.

    As with any other write, a link is followed, and a file keeps its permissions.
    """
    try:
        is_stream = path.exists() and not path.is_file()  # such as /dev/stdout
        with path.open("wb") if is_stream else _beside(Path(os.path.realpath(path))) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RbmlabError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact."
        ) from error


@contextmanager
def _beside(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name[:50]}.{uuid4().hex[:8]}.partial")  # one for each writer
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            if path.exists():
                _inherit(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _inherit(old: Path, new: Path) -> None:
    if not os.access(old, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    with suppress(OSError, AttributeError):  # not every user or system can
        os.chown(new, old.stat().st_uid, old.stat().st_gid)
    with suppress(PermissionError):  # some file systems have no modes
        shutil.copymode(old, new)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
