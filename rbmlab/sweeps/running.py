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

from rbmlab.config.merging import PlainConfig
from rbmlab.data.prepare import Part, Splits
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure
from rbmlab.model.architecture import plan_of, sizes_of
from rbmlab.model.model import Model
from rbmlab.run.fit import Run
from rbmlab.sweeps.stack import train_stack
from rbmlab.sweeps.trials import data_of, is_stackable, parsed, splits_of, stack_key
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
    configs: Sequence[PlainConfig], workers: Workers, parts: Sequence[Part] = ("val",)
) -> Iterator[tuple[int, Outcome]]:
    """Each complete config's number and outcome, as it finishes. A failure ends no other trial."""
    jobs = list(_jobs(configs, workers))
    tasks = [
        partial(_run, [configs[number] for number in numbers], stacked, parts)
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
        count = max(math.ceil(len(numbers) / group[1]), len(workers.devices) // len(groups))
        size = math.ceil(len(numbers) / count)
        yield from ((numbers[at : at + size], True) for at in range(0, len(numbers), size))


def _shape(config: PlainConfig, key: str, device: str) -> tuple[str, int] | None:
    """The key with the shapes that the data gives, and how many such models fit in a stack."""
    try:
        with withheld():
            splits, typed = splits_of(config), parsed(config)
            plan, rows = plan_of(typed.model, splits.schema), splits.pretrain
    except RbmlabError:
        return None  # the trial itself will report it
    private = splits.dataset.is_private
    if any(
        is_reviewed(typed, stage, rows, private=private) for stage in typed.model.stages.values()
    ):
        return None
    visible = plan[0]["visible"].values()
    if rows.extras or not rows.is_dense or not all(is_stackable(v["units"]) for v in visible):
        return None
    sizes = sizes_of(plan)
    values = splits.module.batch_size * sum(sizes) + sum(map(math.prod, itertools.pairwise(sizes)))
    stored = len(rows) * max(sizes)
    most = min(VALUES_A_STACK[device] // values, STORED_VALUES_A_STACK // stored)
    return f"{key} {plan}", max(1, most)


def _run(
    configs: list[PlainConfig], stacked: bool, parts: Sequence[Part], device: torch.device
) -> list[Outcome]:
    with withheld():
        if not stacked:
            return [_outcome(*train_singly(configs[0], device), parts)]
        return [_outcome(*trained, parts) for trained in train_stack(configs, device)]


def train_singly(config: PlainConfig, device: torch.device) -> tuple[Model, Splits]:
    """The trial by `fit`, quietly and without files."""
    place = {"accelerator": device.type, "devices": 1 if device.index is None else [device.index]}
    trainer = config["trainer"] | place | {"enable_progress_bar": False}
    run = Run(parsed(config | {"trainer": trainer}), data_of(config))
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
    data, metrics = splits.module, Metrics()
    for part in parts:
        rows = splits.val if part == "val" else splits.held_out(part).rows
        metrics |= {
            f"{part}/{k}": v for k, v in measure(model, data, rows, draws_grey=True).items()
        }
    return Outcome(metrics, data=splits.dataset.fingerprint)


def _failure(error: Exception) -> Outcome:
    known = isinstance(error, RbmlabError)
    return Outcome(error=str(error) if known else f"{type(error).__name__}: {error}")
