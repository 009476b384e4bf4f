"""How many threads may work. Importing this makes torch safe to use after a fork."""

import os
import sys
import threading
import time
from functools import cache
from pathlib import Path

MOST_WAIT = 0.2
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


def _status(task: Path) -> list[bytes]:
    """What Linux tells of a thread, from its state on; nothing elsewhere, or if it has ended."""
    try:
        return (task / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _before_fork() -> None:
    """Wait briefly for other threads to rest. One that is ending locks MKL's allocator."""
    deadline, own = time.monotonic() + MOST_WAIT, str(threading.get_native_id())
    while "torch" in sys.modules and time.monotonic() < deadline:
        tasks = [task for task in Path("/proc/self/task").glob("*") if task.name != own]
        if all(_status(task)[:1] == [b"S"] for task in tasks):
            return
        time.sleep(0.001)


def _after_fork() -> None:
    """OpenMP would wait for ever for the threads of the parent."""
    global _has_lost_threads
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        _has_lost_threads = True
        set_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
# Linux keeps a flag, so that a fork from before this import is noticed too.
if any(int(flags) & _FORKED_WITHOUT_EXEC for flags in _status(Path("/proc/self"))[6:7]):
    _after_fork()
