"""Writing files so that a crash or a full disk leaves the old one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from rbmlab.errors import RbmlabError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a sibling of `path`, which takes its place once it is safely on disk."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")  # one for each writer
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RbmlabError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact."
        ) from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
