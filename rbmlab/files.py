"""Writing files so that a crash, a full disk or another process leaves the old one whole."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from filelock import FileLock, SoftFileLease

from rbmlab.errors import RbmlabError

ATTEMPTS, PAUSE = 20, 0.1
LEASE_SECONDS = 20.0


class InUse(RbmlabError):
    """A file that could not be replaced now, and may be later."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` once it is safely on disk.

    As with any other write, a link is followed, and a file keeps its permissions.
    """
    try:
        is_stream = path.exists() and not path.is_file()  # such as /dev/stdout
        with path.open("wb") if is_stream else _partial_file(Path(os.path.realpath(path))) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RbmlabError(
            f"Could not write {path}: {error.strerror or error}. Any earlier version is intact."
        ) from error


@contextmanager
def _partial_file(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name[:50]}.{uuid4().hex[:8]}.partial")  # one for each writer
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            if path.exists():
                _copy_permissions(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        # Windows replaces no file while another program, such as a virus scanner, has it open.
        for _ in range(ATTEMPTS):
            with suppress(PermissionError):
                partial.replace(path)
                return
            time.sleep(PAUSE)
        raise InUse(f"Could not replace {path}, which another program may have open. It is intact.")
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    if not os.access(old, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    with suppress(OSError, AttributeError):  # not every user or system can
        os.chown(new, old.stat().st_uid, old.stat().st_gid)
    with suppress(PermissionError):  # some file systems have no modes
        shutil.copymode(old, new)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def lock(path: Path, timeout: float = -1) -> AbstractContextManager[object]:
    """One that is freed if its holder dies. Without `flock`, that takes a lease's length."""
    try:
        return FileLock(path, fallback_to_soft=False).acquire(timeout)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    lease = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    return lease.acquire(timeout if timeout < 0 else timeout + 1.5 * LEASE_SECONDS)


def scratch_folder() -> str:
    """For large temporary files. /tmp may be held in memory, which /var/tmp never is."""
    is_chosen = any(map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    return tempfile.gettempdir() if is_chosen or not os.access("/var/tmp", os.W_OK) else "/var/tmp"
