"""How much memory this process may still take, and refusing what needs more."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from rbmlab.errors import counted, require

STREAM_ADVICE = "To read it in chunks, set --data.stream true."
SHRINK_ADVICE = "Use fewer rows, columns or units."
BYTES_PER_CELL = 40
"""At the peak of preprocessing, which holds several copies of a number as float64."""
BYTES_PER_WEIGHT = 32
"""With its gradient, the optimiser's moments, the kernels' copies and a checkpoint's."""
BYTES_PER_UNIT = 40
"""Of one row or chain: its fields, means and states, and the copies that a step makes."""
UNCHECKED_BYTES = 2**20
"""Up to this size, the system is not asked what is free."""

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_VERSIONS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, the files of a cgroup's limit and use, and the prefix of its statistics."""


def _cgroups() -> Iterator[tuple[int, int]]:
    """The limit of each cgroup around this process, and what is taken of it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _VERSIONS:
            continue
        limit_file, usage_file, prefix = _VERSIONS[controller]
        innermost = Path(path.lstrip("/"))
        # A container may see its group as the root, and none of those that the line names.
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # it is not there, or its limit is `max`
                folder = CGROUPS / controller / group
                limit, used = (int((folder / f).read_text()) for f in (limit_file, usage_file))
                yield limit, used - _cached(folder / "memory.stat", prefix)


def _cached(statistics: Path, prefix: str) -> int:
    """The bytes of files that a cgroup would drop to make room."""
    words = statistics.read_text().split() if statistics.exists() else []
    names = f"{prefix}active_file", f"{prefix}inactive_file"
    return sum(int(words[at + 1]) for at, word in enumerate(words) if word in names)


def _job_limit() -> int | None:
    """What SLURM grants on this machine, which it may enforce without a cgroup."""
    names = "MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"
    per_node, per_core, cores = (int(os.environ.get(f"SLURM_{name}") or 0) for name in names)
    return (per_node or per_core * (cores or 1)) * 2**20 or None


def _local_ranks() -> int:
    """The ranks on this machine, each of which is about to need as much."""
    tasks = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1").replace(",", "(").partition("(")[0]
    return int(os.environ.get("LOCAL_WORLD_SIZE", tasks))


def free_memory() -> tuple[int, str]:
    """The bytes that are left under the tightest limit, and where that is."""
    machine, process, ranks = psutil.virtual_memory(), psutil.Process(), _local_ranks()
    usage = process.memory_info()
    limits = [(machine.total, machine.total - machine.available, "")]
    limits += [(*cgroup, " within the limit of this container or job") for cgroup in _cgroups()]
    if job_limit := _job_limit():
        limits.append((job_limit, 0, " within the limit of this SLURM job"))
    free = [(min(limit - used, limit // ranks - usage.rss), where) for limit, used, where in limits]
    for name, measure in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) > 0:
            used = getattr(usage, measure, usage.rss)
            free.append((limit - used, " within this process's ulimit"))
    return min(free)


def _free_on(device: torch.device) -> tuple[int, str]:
    if device.type != "cuda":
        return free_memory()
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare, f" on the GPU {device}"


def require_room(
    needed: float, subject: str, cure: str, device: torch.device | None = None
) -> None:
    """Refuse at once what cannot fit. `subject` goes before the number of bytes."""
    if needed > UNCHECKED_BYTES:
        free, where = _free_on(device or torch.device("cpu"))
        sizes = f"{_format_bytes(needed)} of memory, and {_format_bytes(free)} is free"
        require(needed <= free, f"{subject} {sizes}{where}. {cure}")


def require_memory(rows: int, columns: int, bytes_each: int = 4, cure: str = SHRINK_ADVICE) -> None:
    """Refuse a matrix that cannot fit."""
    subject = f"For {counted(rows, 'row')} of {counted(columns, 'value')}, it would need"
    require_room(rows * columns * bytes_each, subject, cure)


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(0, count) / 1e6:.0f} MB"
