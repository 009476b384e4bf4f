"""How many threads may work. Importing this makes torch safe to use after a fork."""

import os
import sys
from functools import cache
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40
_has_lost_threads = False


def usable_threads() -> int:
    """Torch's, within a container's quota, since more would spin at each barrier."""
    import torch

    return 1 if _has_lost_threads else min(torch.get_num_threads(), _quota())


@cache
def _quota() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def _before_fork() -> None:
    """A thread that has just ended may still hold the lock of MKL's allocator, so wait for it."""
    if free := getattr(sys.modules.get("rbmlab.private"), "free_mkl_buffers", None):
        free()


def _after_fork() -> None:
    """OpenMP would wait for ever for the threads of the parent."""
    global _has_lost_threads
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        _has_lost_threads = True
        set_threads(1)


def _was_forked() -> bool:
    """Linux keeps a flag, so that a fork from before this import is noticed too."""
    stat = Path("/proc/self/stat")
    fields = stat.read_bytes().rpartition(b")")[2].split() if stat.exists() else []
    return bool(fields[6:] and int(fields[6]) & _FORKED_WITHOUT_EXEC)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
if _was_forked():
    _after_fork()
