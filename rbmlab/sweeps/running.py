"""Running many trials: stacked where they can be, and spread over devices."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch

from rbmlab.config.merging import PlainConfig
from rbmlab.data.prepare import Part, Splits
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure
from rbmlab.model.architecture import plan_of, sizes_of
from rbmlab.model.model import Model
from rbmlab.run.fit import Run
from rbmlab.sweeps.stack import train_stack
from rbmlab.sweeps.trials import data_of, is_stackable, splits_of, stack_key, typed_config
from rbmlab.sweeps.workers import Workers
from rbmlab.training.stage import DIVERGED, LARGEST_WEIGHT
from rbmlab.training.stopping import is_reviewed
from rbmlab.warnings import withheld

NO_VALIDATION = "A search needs rows in data.validation."

# A CPU stack should stay in the cache; beyond that, models train no faster for being together.
MAX_STACK_VALUES = {"cpu": 1_000_000, "cuda": 100_000_000}
MAX_STORED_VALUES = 100_000_000


@dataclass
class Outcome:
    """A trial's metrics, named as in `metrics.json`, or why it has none."""

    metrics: Metrics = field(default_factory=dict)
    error: str | None = None
    data_digest: str = ""

    @property
    def diverged(self) -> bool:
        return (self.error or "").startswith(DIVERGED)


class _StackShape(NamedTuple):
    key: str
    """The `stack_key`, with the layers' shapes, which depend on the data."""
    capacity: int
    """How many such models fit in a stack."""


def run_trials(
    configs: Sequence[PlainConfig], workers: Workers, parts: Sequence[Part] = ("val",)
) -> Iterator[tuple[int, Outcome]]:
    """Each complete config's number and outcome, as it finishes. A failure ends no other trial."""
    jobs = list(_jobs(configs, workers))
    tasks = [
        partial(_run_job, [configs[number] for number in numbers], stacked, parts)
        for numbers, stacked in jobs
    ]
    for job, result in workers.run(tasks):
        numbers = jobs[job][0]
        outcomes = [_failure(result)] * len(numbers) if isinstance(result, Exception) else result
        yield from zip(numbers, outcomes, strict=True)


def _jobs(configs: Sequence[PlainConfig], workers: Workers) -> Iterator[tuple[list[int], bool]]:
    """The numbers of the trials that run as one job, and whether they do so as a stack."""
    groups: dict[_StackShape | int, list[int]] = {}  # a trial that runs singly is its own group
    shapes: dict[tuple[str, int], _StackShape | None] = {}
    for number, config in enumerate(configs):
        key, seed = stack_key(config), config["seed_everything"]
        if key and (key, seed) not in shapes:
            shapes[key, seed] = _stack_shape(config, key, workers.accelerator)
        shape = shapes[key, seed] if key else None
        groups.setdefault(shape or number, []).append(number)
    for group, numbers in groups.items():
        if isinstance(group, int):
            yield numbers, False
            continue
        stacks = max(math.ceil(len(numbers) / group.capacity), len(workers.devices) // len(groups))
        size = math.ceil(len(numbers) / stacks)
        for start in range(0, len(numbers), size):
            yield numbers[start : start + size], True


def _stack_shape(config: PlainConfig, key: str, accelerator: str) -> _StackShape | None:
    """None if the data makes the trial run singly after all."""
    try:
        with withheld():
            splits, typed = splits_of(config), typed_config(config)
            plan, rows = plan_of(typed.model, splits.schema), splits.pretrain
    except RbmlabError:
        return None  # the trial itself will report it
    private, stages = splits.dataset.is_private, typed.model.stages.values()
    if any(is_reviewed(typed, stage, rows, private=private) for stage in stages):
        return None
    units = [block["units"] for block in plan[0]["visible"].values()]
    if rows.extras or not rows.is_dense or not all(map(is_stackable, units)):
        return None
    sizes = sizes_of(plan)
    values = splits.module.batch_size * sum(sizes) + sum(map(math.prod, itertools.pairwise(sizes)))
    stored = len(rows) * max(sizes)
    capacity = min(MAX_STACK_VALUES[accelerator] // values, MAX_STORED_VALUES // stored)
    return _StackShape(f"{key} {plan}", max(1, capacity))


def _run_job(
    configs: list[PlainConfig], stacked: bool, parts: Sequence[Part], device: torch.device
) -> list[Outcome]:
    with withheld():
        trained = train_stack(configs, device) if stacked else [train_singly(configs[0], device)]
        return [_outcome(model, splits, parts) for model, splits in trained]


def train_singly(config: PlainConfig, device: torch.device) -> tuple[Model, Splits]:
    """The trial by `fit`, quietly and without files."""
    devices = 1 if device.index is None else [device.index]
    trainer = {"accelerator": device.type, "devices": devices, "enable_progress_bar": False}
    if config["trainer"].keys().isdisjoint(["accelerator", "devices"]) and device.index == 0:
        trainer = {"enable_progress_bar": False}  # so that a small model stays on the CPU
    run = Run(typed_config(config | {"trainer": config["trainer"] | trainer}), data_of(config))
    log = logging.getLogger("rbmlab")
    level = log.level
    try:
        log.setLevel(logging.WARNING)
        with withheld():
            return run.fit().to(device), run.splits
    finally:
        log.setLevel(level)


@torch.no_grad()
def _outcome(model: Model, splits: Splits, parts: Sequence[Part]) -> Outcome:
    if not all(parameter.abs().max() < LARGEST_WEIGHT for parameter in model.machine.parameters()):
        return Outcome(error=f"{DIVERGED}.")
    require(len(splits.val), NO_VALIDATION)
    metrics = Metrics()
    for part in parts:
        rows = splits.val if part == "val" else splits.held_out(part).rows
        for name, value in measure(model, splits.module, rows, draws_grey=True).items():
            metrics[f"{part}/{name}"] = value
    return Outcome(metrics, data_digest=splits.dataset.fingerprint)


def _failure(error: Exception) -> Outcome:
    is_explained = isinstance(error, RbmlabError)
    return Outcome(error=str(error) if is_explained else f"{type(error).__name__}: {error}")
