"""Running many trials: stacked where they can be, and spread over devices."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import torch
from rich.console import Console
from rich.progress import track

from rbmlab.config.layers import layers_of
from rbmlab.config.merging import PlainConfig
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Data
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure
from rbmlab.lightning.modules import Finetuning, Pretraining
from rbmlab.model.architecture import plan_of, sizes_of
from rbmlab.model.model import Model
from rbmlab.run.fit import fit
from rbmlab.sweeps.stack import train_stack
from rbmlab.sweeps.trials import data_of, is_stackable, stack_key
from rbmlab.sweeps.workers import Workers
from rbmlab.training.stage import DIVERGED, LARGEST_WEIGHT
from rbmlab.training.stopping import is_reviewed
from rbmlab.warnings import SECONDS_BETWEEN_LINES, withheld

T = TypeVar("T")

NO_VALIDATION = "A search needs rows in data.validation."

# A CPU stack should stay in the cache; beyond that, models train no faster for being together.
VALUES_A_STACK = {"cpu": 1_000_000, "cuda": 100_000_000}
STORED_VALUES_A_STACK = 100_000_000


@dataclass
class Outcome:
    """A trial's metrics, named as in `metrics.json`, or why it has none."""

    metrics: Metrics = field(default_factory=dict)
    error: str | None = None
    data: str = ""
    """The digest of the rows that it ran on."""

    @property
    def diverged(self) -> bool:
        return (self.error or "").startswith(DIVERGED)


def tracked(results: Iterator[T], title: str, total: int) -> Iterator[T]:
    """A progress bar on a terminal; in a log file, a line now and then."""
    console, printed = Console(stderr=True, markup=False, highlight=False), time.monotonic()
    live = console.is_terminal
    for done, result in enumerate(
        track(results, title, total, console=console, disable=not live), 1
    ):
        yield result
        if not live and time.monotonic() - printed > SECONDS_BETWEEN_LINES:
            console.print(f"{title}: {done:,} of {total:,}")
            printed = time.monotonic()


def run_trials(
    configs: Sequence[PlainConfig], workers: Workers, splits: Sequence[str] = ("val",)
) -> Iterator[tuple[int, Outcome]]:
    """Each complete config's number and outcome, as it finishes. A failure ends no other trial."""
    jobs = list(_jobs(configs, workers))
    tasks = [
        partial(_run, [configs[number] for number in numbers], stacked, splits)
        for numbers, stacked in jobs
    ]
    for job, result in workers.run(tasks):
        numbers = jobs[job][0]
        outcomes = [_failure(result)] * len(numbers) if isinstance(result, Exception) else result
        yield from zip(numbers, outcomes, strict=True)


def _jobs(configs: Sequence[PlainConfig], workers: Workers) -> Iterator[tuple[list[int], bool]]:
    """The numbers of the trials that run as one job, and whether they do so as a stack."""
    groups: dict[tuple[str, int] | int, list[int]] = {}
    shapes: dict[tuple[str, int], tuple[str, int] | None] = {}
    for number, config in enumerate(configs):
        shape = None
        if key := stack_key(config):
            if (key, config["seed_everything"]) not in shapes:
                shapes[key, config["seed_everything"]] = _shape(config, key, workers.kind)
            shape = shapes[key, config["seed_everything"]]
        groups.setdefault(shape or number, []).append(number)
    for group, numbers in groups.items():
        if isinstance(group, int):
            yield numbers, False
            continue
        parts = max(math.ceil(len(numbers) / group[1]), len(workers.devices) // len(groups))
        size = math.ceil(len(numbers) / parts)
        yield from ((numbers[at : at + size], True) for at in range(0, len(numbers), size))


def _shape(config: PlainConfig, key: str, device: str) -> tuple[str, int] | None:
    """The key with the shapes that the data gives, and how many such models fit in a stack."""
    try:
        with withheld():
            data = data_of(config)
            plan, rows = plan_of(config["model"], data.schema), data.pretrain
    except RbmlabError:
        return None  # the trial itself will report it
    if any(
        is_reviewed(config, own, rows, private=data.is_private)
        for own in layers_of(config["model"])
    ):
        return None
    visible = plan[0]["visible"].values()
    if rows.extras or not rows.is_dense or not all(is_stackable(v["units"]) for v in visible):
        return None
    sizes = sizes_of(plan)
    values = data.batch_size * sum(sizes) + sum(map(math.prod, itertools.pairwise(sizes)))
    stored = (len(data.split.train) + data.pretrain_on_all * len(data.split.spare)) * max(sizes)
    most = min(VALUES_A_STACK[device] // values, STORED_VALUES_A_STACK // stored)
    return f"{key} {plan}", max(1, most)


def _run(
    configs: list[PlainConfig], stacked: bool, splits: Sequence[str], device: torch.device
) -> list[Outcome]:
    with withheld():
        if not stacked:
            return [_outcome(*train_singly(configs[0], device), splits)]
        return [_outcome(*trained, splits) for trained in train_stack(configs, device)]


def train_singly(config: PlainConfig, device: torch.device) -> tuple[Model, DataModule]:
    """The trial by `fit`, quietly and without files."""
    data, finetune = data_of(config), config["finetune"]
    place = {"accelerator": device.type, "devices": 1 if device.index is None else [device.index]}
    trainer = config["trainer"] | place | {"enable_progress_bar": False}
    stages = Pretraining(**config["model"]), data, finetune and Finetuning(**finetune)
    log = logging.getLogger("rbmlab")
    level = log.level
    try:
        log.setLevel(logging.WARNING)
        with withheld():
            model = fit(*stages, trainer=trainer, seed=config["seed_everything"])
    finally:
        log.setLevel(level)
    model.machine.to(device)
    return model, data


@torch.no_grad()
def _outcome(model: Model, data: Data, splits: Sequence[str]) -> Outcome:
    if not all(parameter.abs().max() < LARGEST_WEIGHT for parameter in model.machine.parameters()):
        return Outcome(error=f"{DIVERGED}.")
    require(len(data.val), NO_VALIDATION)
    return Outcome(
        {
            f"{split}/{name}": value
            for split in splits
            for name, value in measure(model, data, getattr(data, split), draws_grey=True).items()
        },
        data=data.fingerprint,
    )


def _failure(error: Exception) -> Outcome:
    known = isinstance(error, RbmlabError)
    return Outcome(error=str(error) if known else f"{type(error).__name__}: {error}")
