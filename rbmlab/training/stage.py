"""A stage: what is trained, on which rows, and how it is measured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import torch
from torch import Generator, Tensor, nn
from torch.optim import Optimizer

from rbmlab.backends.base import Backend, Work
from rbmlab.backends.choice import for_updates
from rbmlab.backends.eager import Update
from rbmlab.core.machines.base import Machine
from rbmlab.core.objectives.gradient import Batch, Gradient
from rbmlab.core.random import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Chains
from rbmlab.data.batches import BatchSource, Noise
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.data.streams.spill import Spill
from rbmlab.data.streams.windows import StreamedBatches
from rbmlab.errors import RbmlabError
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.health import diagnose
from rbmlab.io.examples import Examples
from rbmlab.model.devices import CPU
from rbmlab.model.model import Model
from rbmlab.training.progress import Progress

MONITORED_ROWS = 1000
DENSITY_ROWS = 100
"""How many rows show whether the data is dense."""
LARGEST_WEIGHT = 1e6
DIVERGED = "Training diverged"


@dataclass(frozen=True)
class Place:
    """Where the work is done. `dtype`, if given, is the precision of the matrix products alone."""

    device: torch.device = CPU
    dtype: torch.dtype | None = None
    ranks: Ranks = field(default_factory=Ranks)
    may_round: bool = False
    """Whether the kernels may use fixed point, as they do unless the user asked for float32."""


@dataclass(frozen=True)
class Task:
    """A model on its device, with the rows that it is trained and validated on."""

    model: Model
    place: Place
    batch_size: int
    pretrain: Rows
    train: Rows
    val: Rows
    spill: Spill | None = None
    """In a stream, all of this rank's training rows. The others are then a sample."""
    private: bool = False
    """Whether the model must not give a row away."""
    examined: bool = False
    """Whether it gets a verdict at the end of its pretraining."""
    examples: Callable[[], Examples] | None = None
    """Gives the training and validation rows as they were read, for a cell model."""

    @classmethod
    def of(cls, model: Model, splits: Splits, place: Place) -> Self:
        return cls(
            model,
            place,
            splits.module.batch_size,
            splits.pretrain,
            splits.train,
            splits.val,
            splits.spill,
            private=splits.dataset.is_private,
            examined=splits.dataset.conventions.protects,
            examples=partial(splits.dataset.take, splits.split.train, splits.split.val),
        )

    @property
    def seed(self) -> int:
        return self.model.config.seed


def require_suited(machine: Machine, rows: Rows) -> None:
    """Refuse values that the first layer's units cannot take."""
    for _, chunk in rows.chunks() if len(rows) else ():
        for name, values in machine.from_data(chunk.to(machine.device).dense()).items():
            try:
                machine.blocks[name].units.check(values)
            except ValueError as error:
                raise RbmlabError(f"The data's block {name!r} does not suit: {error}") from error


class Stage(ABC):
    """One objective under one optimiser. Making it gives its part any first weights."""

    loss_name: ClassVar[str]
    """The metric that a schedule may follow."""

    def __init__(self, task: Task, progress: Progress) -> None:
        self.task, self.progress = task, progress
        self.settings = task.model.settings_of(progress.stage)
        self.model, self.place = task.model, task.place
        self.part, self.rows = self.prepare()

    @abstractmethod
    def prepare(self) -> tuple[nn.Module, Rows]:
        """The part of the model that is trained, and the rows that it takes, on the device."""

    @property
    @abstractmethod
    def data(self) -> Rows:
        """The data's rows that `rows` stand for, in the same order."""

    @property
    @abstractmethod
    def objective(self) -> Gradient: ...

    @abstractmethod
    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        """Some of `rows` as the objective takes them, with any noise from the stage's generator."""

    @abstractmethod
    def measure(self, chains: Chains) -> Metrics:
        """The metrics to log, most of them under `train/` and `val/`."""

    @abstractmethod
    def loss(self, rows: Rows) -> Tensor:
        """The metric `loss_name` of some of the `data`."""

    @cached_property
    def source(self) -> BatchSource:
        return self.new_source()

    def new_source(self, *, repeats: bool = False, labelled: bool = False) -> BatchSource:
        """Batches of `rows` or, in a stream, of all the rows that those are a sample of."""
        task, name, ranks = self.task, self.progress.stage, self.place.ranks
        kind: Callable[..., BatchSource] = BatchSource
        if (spill := task.spill) is not None:
            kind = partial(
                StreamedBatches, spill=spill, labelled=labelled, ready=self.prepare_streamed
            )
        rows, size = self.rows, task.batch_size
        return kind(rows, size, task.seed, name, ranks, self.batch, self.noise, repeats)

    def prepare_streamed(self, rows: Rows, epoch: int, position: int) -> Rows:
        """A stream's rows for the batches from `position` on, made like the stage's `rows`."""
        return rows.to(self.place.device)

    @property
    def noise(self) -> Noise:
        """What `batch` adds, for an update that gathers the rows itself."""
        return Noise(units={name: block.units for name, block in self.model.machine.blocks.items()})

    @cached_property
    def backend(self) -> tuple[Backend, str]:
        """The backend of its updates, and the name to log for it."""
        return for_updates(self.work)

    @property
    def work(self) -> Work:
        rows = self.rows.spread(DENSITY_ROWS).dense
        return Work(self.objective, rows, self.task.batch_size, self.is_capturable, self.noise)

    @cached_property
    def generator(self) -> Generator:
        return seeded(*self.noise_key, device=self.place.device)

    @property
    def noise_key(self) -> tuple[object, ...]:
        return self.task.seed, self.progress.stage, self.progress.updates, self.place.ranks.rank

    @property
    def is_capturable(self) -> bool:
        """Whether every update is the same operations on the device, whatever the epoch."""
        return self.rows.is_dense and self.place.ranks.size == 1 and self.task.spill is None

    def first_chains(self) -> Chains:
        return {}

    def prepare_batches(self, count: int) -> int:
        """Do what the next batches need first. Returns how many of `count` can now be made."""
        return min(count, self.source.at_once(self.progress.position))

    def update(self, optimizer: Optimizer) -> Update:
        kind = self.backend[0].update_class(self.objective)
        return kind(self.objective, optimizer, self.settings, self.generator)

    @cached_property
    def _trained(self) -> list[nn.Parameter]:
        return self.objective.trained

    def check(self) -> None:
        """Stop a run that has diverged."""
        with torch.no_grad():
            ends = [end for parameter in self._trained for end in parameter.aminmax()]
        largest = torch.stack(ends).abs().max().item()
        if not largest < LARGEST_WEIGHT:
            section = self.settings.section
            raise RbmlabError(
                f"{DIVERGED} in {self.progress.stage}, epoch {self.progress.epoch + 1}: a "
                f"weight reached {largest:g}. Lower {section}.lr (now {self.settings.lr:g}), "
                f"or set {section}.max_grad_norm. Any last.ckpt is from before this."
            )

    def until_snapshot(self) -> float:
        """The updates after which `snapshot` is next due."""
        return math.inf

    def snapshot(self) -> None:  # noqa: B027
        """Have the model keep its weights as they now are."""

    def review(self, epoch: int, chains: Chains) -> Chains | None:
        """After that many epochs. If it goes back to earlier weights, it returns their chains."""
        return None

    def problems(self, metrics: Metrics, chains: Chains) -> dict[str, str]:
        """What has gone wrong without an error, by kind."""
        return diagnose({name.removeprefix("train/"): value for name, value in metrics.items()})

    def rank_state(self) -> dict[str, Any]:
        """What resuming needs of this rank, beside its generator and its chains."""
        return {}

    def store(self) -> None:  # noqa: B027
        """Put whatever else it needs into `progress`, which has all ranks' chains by now."""

    def examine(self) -> None:  # noqa: B027
        """Once it is done, have the model examined if it is now complete as a generative one."""

    def finish(self) -> None:  # noqa: B027
        """Leave the model as the next stage, or the user, is to get it."""
