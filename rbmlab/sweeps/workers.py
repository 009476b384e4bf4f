"""One process for each device, each taking the next task when it is free."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from typing import Any, Self, TypeVar

import torch

from rbmlab import private
from rbmlab.errors import require
from rbmlab.model.devices import accelerator_of
from rbmlab.run.trainers import end_with_parent, make_trainer, quiet_lightning
from rbmlab.sweeps.trials import forget_data

T = TypeVar("T")


class Workers:
    """The devices of some trainer settings. With one device, tasks run in this process."""

    def __init__(self, trainer: Mapping[str, Any]) -> None:
        place = {"accelerator": accelerator_of(trainer), "devices": trainer.get("devices", 1)}
        with quiet_lightning():
            numbers = make_trainer(place | {"logger": False}).device_ids
        self.kind = "cuda" if place["accelerator"] == "gpu" else place["accelerator"]
        require(self.kind in ("cpu", "cuda"), "Trials run on the accelerator cpu or cuda.")
        self.devices = [
            torch.device(f"cuda:{n}" if self.kind == "cuda" else "cpu") for n in numbers
        ]
        self.pools: dict[int, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        forget_data()
        for pool in self.pools.values():
            private.kill_workers(pool)
            pool.shutdown()

    def run(
        self, tasks: Sequence[Callable[[torch.device], T]], *, here: bool = False
    ) -> Iterator[tuple[int, T | Exception]]:
        """Each task's number with its result, or with what it raised, as it ends.

        With `here`, they run one after another in this process.
        """
        if here or len(self.devices) == 1:
            for number, task in enumerate(tasks):
                yield number, _caught(task, self.devices[0])
            return
        waiting, free = list(enumerate(tasks)), list(range(len(self.devices)))
        running: dict[Future[T], tuple[int, int]] = {}
        while waiting or running:
            while waiting and free:
                (number, task), worker = waiting.pop(0), free.pop()
                running[self._pool(worker).submit(task, self.devices[worker])] = number, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, worker = running.pop(future)
                free.append(worker)
                if isinstance(future.exception(), BrokenExecutor):  # the task killed its process
                    self.pools.pop(worker).shutdown()
                yield number, _caught(future.result)

    def _pool(self, worker: int) -> ProcessPoolExecutor:
        if worker not in self.pools:
            threads = max(1, torch.get_num_threads() // len(self.devices))
            context = multiprocessing.get_context("spawn")
            self.pools[worker] = ProcessPoolExecutor(1, context, _start, (threads,))
        return self.pools[worker]


def _start(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    torch.set_num_threads(threads)
    end_with_parent()


def _caught(function: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error
