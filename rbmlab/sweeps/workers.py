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
from rbmlab.sweeps.trials import clear_data_cache
from rbmlab.threads import usable_threads

T = TypeVar("T")


class Workers:
    """The devices of some trainer settings. With one device, tasks run in this process."""

    def __init__(self, trainer: Mapping[str, Any]) -> None:
        accelerator, devices = accelerator_of(trainer), trainer.get("devices", 1)
        with quiet_lightning():
            settings = {"accelerator": accelerator, "devices": devices, "logger": False}
            device_ids = make_trainer(settings).device_ids
        self.accelerator = "cuda" if accelerator == "gpu" else accelerator
        require(self.accelerator in ("cpu", "cuda"), "Trials run on the accelerator cpu or cuda.")
        is_cuda = self.accelerator == "cuda"
        self.devices = [torch.device(f"cuda:{index}" if is_cuda else "cpu") for index in device_ids]
        self.pools: dict[int, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        clear_data_cache()
        for pool in self.pools.values():
            private.kill_workers(pool)
            pool.shutdown()

    def run(
        self, tasks: Sequence[Callable[[torch.device], T]], *, in_process: bool = False
    ) -> Iterator[tuple[int, T | Exception]]:
        """Each task's number with its result, or with what it raised, as it ends.

        With `in_process`, they run one after another in this process.
        """
        if in_process or len(self.devices) == 1:
            for number, task in enumerate(tasks):
                yield number, _result_or_error(task, self.devices[0])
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
                yield number, _result_or_error(future.result)

    def _pool(self, worker: int) -> ProcessPoolExecutor:
        if worker not in self.pools:
            threads = max(1, usable_threads() // len(self.devices))
            context = multiprocessing.get_context("spawn")
            self.pools[worker] = ProcessPoolExecutor(1, context, _init_worker, (threads,))
        return self.pools[worker]


def _init_worker(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    torch.set_num_threads(threads)
    end_with_parent()


def _result_or_error(function: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        return function(*arguments)
    except Exception as error:
        return error
