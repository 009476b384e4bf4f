"""Ranks that begin together and fail together, and SLURM's queue.

A rank that waits for a dead one may do so for half an hour, with its GPU held. So the first to fail
leaves its message in the store where the ranks met, and a thread of each other rank looks for it.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_only
from torch.distributed.rendezvous import rendezvous

from rbmlab.core.ranks import Ranks, has_several_ranks
from rbmlab.errors import RbmlabError, counted, require

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_OF_GRACE = 3
"""In which a rank that is about to end can do so in its own way."""
SECONDS_TO_REPORT = 60
"""For which a rank that fails before the ranks have met waits for them."""


@dataclass
class _Meeting:
    store: Any = None
    ranks: Ranks = field(default_factory=Ranks)
    turn: int = 0
    """Counts the jobs, so that a failure that was handled ends no later one."""
    reported: BaseException | None = None

    def open(self, host: str, port: object, ranks: Ranks, **timeout: timedelta) -> None:
        if self.store is None:
            os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
            self.store = next(rendezvous("env://", ranks.rank, ranks.size, **timeout))[0]
            self.ranks = ranks

    def next_key(self) -> str:
        self.turn += 1
        return f"rbmlab/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{self.turn}"

    def failure(self, key: str) -> str | None:
        try:
            return self.store.get(key).decode() if self.store.check([key]) else None
        except dist.DistError:
            return "Rank 0 has ended, so this one does too."

    def leave(self, key: str, count: int = 1) -> int:
        """Count this rank out, and return how many are left."""
        try:
            return int(self.ranks.size - self.store.add(f"{key}/gone", count))
        except dist.DistError:
            return 0

    def report(self, key: str, error: BaseException) -> None:
        self.reported, rank = error, self.ranks.rank
        with suppress(dist.DistError):
            self.store.compare_set(key, "", f"Rank {rank} failed, so all end: {error}")
        self.leave(key)
        # The store may go with rank 0. A traceback must not wait, for a launcher may kill it then.
        waits = rank == 0 and isinstance(error, RbmlabError)
        until = time.monotonic() + (2 * SECONDS_OF_GRACE if waits else 0)
        while time.monotonic() < until and self.leave(key, 0) > 0:
            time.sleep(0.05)


_meeting = _Meeting()


def is_launched(trainer: Trainer) -> bool:
    """Whether the other ranks are there already, and not for this one to start."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    return environment is not None and bool(environment.creates_processes_externally)


@contextmanager
def together(trainer: Trainer) -> Iterator[Ranks]:
    """Start or join the Trainer's ranks. If one fails within this, the others end."""
    strategy: Any = trainer.strategy
    token = has_several_ranks.set(getattr(strategy, "cluster_environment", None) is not None)
    try:
        with _joined(trainer) if has_several_ranks.get() else _alone() as ranks:
            yield ranks
    finally:
        has_several_ranks.reset(token)


@contextmanager
def _alone() -> Iterator[Ranks]:
    """Lightning takes its rank from a launcher's variables, and logs only on the first."""
    lightning: Any = rank_zero_only
    before, lightning.rank = lightning.rank, 0
    try:
        yield Ranks()
    finally:
        lightning.rank = before


@contextmanager
def _joined(trainer: Trainer) -> Iterator[Ranks]:
    strategy: Any = trainer.strategy
    _launch(trainer)
    cluster, ranks = strategy.cluster_environment, Ranks(trainer.global_rank, trainer.world_size)
    _meeting.open(cluster.main_address, cluster.main_port, ranks)
    key, ended = _meeting.next_key(), threading.Event()
    watcher = threading.Thread(target=_watch, args=(key, ended), daemon=True)
    watcher.start()
    try:
        strategy.setup_environment()
        yield ranks
    except Exception as error:
        ended.set()
        if isinstance(error, RuntimeError) and (cause := _meeting.failure(key)):
            _meeting.reported = RbmlabError(cause)  # the lost connection is only its effect
            raise _meeting.reported from error
        _meeting.report(key, error)
        raise
    finally:
        ended.set()
        watcher.join()


def _launch(trainer: Trainer) -> None:
    wanted, launcher = trainer.num_devices * trainer.num_nodes, trainer.strategy.launcher
    require(
        trainer.world_size == wanted,
        f"trainer.devices and trainer.num_nodes ask for {counted(wanted, 'process', 'processes')}, "
        f"but the launcher started {trainer.world_size}. Under SLURM, set --ntasks-per-node to "
        "the devices and --nodes to the nodes.",
    )
    try:
        assert launcher is not None
        launcher.launch(lambda: None)
    except ValueError as error:
        raise RbmlabError(f"The trainer's settings do not fit the job: {error}") from error


def _watch(key: str, ended: threading.Event) -> None:
    while not ended.wait(SECONDS_BETWEEN_LOOKS):
        if (cause := _meeting.failure(key)) and not ended.wait(SECONDS_OF_GRACE):
            print(f"error: {cause}", file=sys.stderr, flush=True)
            _meeting.leave(key)
            os._exit(1)  # the main thread may be in an exchange that nothing interrupts


def tell_the_others(error: BaseException) -> None:
    """Of a failure outside `together`, where the other ranks will wait for this one."""
    if error is _meeting.reported:
        return
    with suppress(RuntimeError, KeyError, ValueError):  # there is nobody to tell
        if "RANK" in os.environ:
            address = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
            ranks = Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        elif (
            "SLURM_PROCID" in os.environ and "SLURM_STEP_ID" in os.environ
        ):  # and so not the script itself
            job = SLURMEnvironment()
            address = job.main_address, str(job.main_port)
            ranks = Ranks(job.global_rank(), job.world_size())
        else:
            return
        _meeting.open(*address, ranks, timeout=timedelta(seconds=SECONDS_TO_REPORT))
        _meeting.report(_meeting.next_key(), error)


def slurm_job() -> str | None:
    """The job that this process is part of. A task of an array goes by its own name."""
    array = [os.environ.get(f"SLURM_ARRAY_{name}_ID") for name in ("JOB", "TASK")]
    return "_".join(filter(None, array)) if all(array) else os.environ.get("SLURM_JOB_ID")


def requeue(job: str) -> str:
    """Put the job back in the queue, and say how that went."""
    try:
        subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip()
        return f"Job {job} could not be requeued ({cause}). Submit its script again."
    return f"Job {job} is requeued, and will go on from here."
