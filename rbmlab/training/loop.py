"""The training loop. Its driver decides only how many updates to make at a time.

An epoch's batches follow from the seed and the epoch's number, and each rank has a private
generator, so a position and a generator's state are all that exact resuming needs.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rbmlab.config.optimisation import SHAPES, step_schedule
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.rbm import VISIBLE, Chains
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation import Metrics
from rbmlab.training.finetuning import TuningStage
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Stage, Task
from rbmlab.training.stopping import LR_FACTOR, MIN_LR_FACTOR
from rbmlab.warnings import warn

STAGES: dict[str, type[Stage]] = {"rbm": LayerStage}
"""By the `kind` that a machine declares."""
UPDATES_PER_RATE = 1000
_DAMAGED = "The checkpoint is damaged: {} does not fit the model. Restore it from a copy."


def stage_of(task: Task, progress: Progress) -> Stage:
    declared = task.model.config.model.declared.get(progress.stage)
    return (TuningStage if declared is None else STAGES[declared.kind])(task, progress)


class Loop:
    """A stage's epochs, from where its progress stands."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.progress, self.batches = stage, stage.progress, len(stage.source)
        self.planned = self.epochs = stage.settings.epochs_for(self.batches)
        self.most_updates = math.inf
        self.is_validated: Callable[[], bool] = lambda: False
        """Whether a validation is due where it now stands."""
        self.is_examined = True
        """Whether its end is validated, and searched for problems."""
        with self._restoring():
            trained = stage.objective.trained
        self.optimizer, self.schedule = stage.settings.build(trained, self.planned)
        self._scale_rate(self.progress.rate)
        for loss in self.progress.losses:
            step_schedule(self.schedule, loss)
        self._restore_optimizer()
        self.chains = self._restore_chains()
        self.update = stage.update(self.optimizer)
        self.metrics: Metrics = {}
        self.report: Callable[[Metrics], None] = lambda row: None
        """Is given each validation's metrics, under their full names."""
        self._measured_at, self._checked_at, self._warned = -1, -1, set[str]()

    @contextmanager
    def _restoring(self) -> Iterator[None]:
        """Turn torch's error about a stored state into a message."""
        try:
            yield
        except RuntimeError as error:
            if not self.progress.updates:
                raise
            raise RbmlabError(_DAMAGED.format("the state of its training")) from error

    def _restore_optimizer(self) -> None:
        """Fused optimisers and the kernels write to its state without checking the size."""
        groups, message = self.optimizer.param_groups, _DAMAGED.format("the optimiser's state")
        parameters = [parameter for group in groups for parameter in group["params"]]
        for number, stored in self.progress.optimizer.items():
            require(number in range(len(parameters)), message)
            for name, value in stored.items():
                if isinstance(value, Tensor):
                    is_scalar = name in ("step", "mu_product", "eta", "mu")
                    fits = value.shape == (() if is_scalar else parameters[number].shape)
                    is_factored = name.endswith("_var")  # Adafactor's have other shapes
                    require((fits or is_factored) and value.isfinite().all(), message)
        state = self.optimizer.state_dict()
        state["state"] |= self.progress.optimizer  # some optimisers start with a state
        self.optimizer.load_state_dict(state)

    @torch.no_grad()
    def _restore_chains(self) -> Chains:
        stage, saved = self.stage, self.progress.ranks
        device, ranks = stage.place.device, stage.place.ranks
        if [state["device"] for state in saved] == [device.type] * ranks.size:
            fresh = stage.first_chains()
            with self._restoring():
                stage.generator.set_state(saved[ranks.rank]["generator"])
            chains = saved[ranks.rank]["chains"]
            for name in fresh.keys() & {"hidden", VISIBLE}:
                states, wanted = chains.get(name, torch.empty(0)), fresh[name]
                # A ladder may have grown, but each rung has the same chains.
                fits = states.shape[-2:] == wanted.shape[-2:] and states.ndim == wanted.ndim
                require(
                    fits and states.isfinite().all(), _DAMAGED.format("the state of the chains")
                )
            return {name: value.to(device) for name, value in chains.items()}
        if saved and ranks.rank == 0:
            logging.getLogger("rbmlab").info(
                f"The checkpoint is from {len(saved)} {saved[0]['device']} process(es) and this "
                f"run has {ranks.size} {device.type}: the weights and the optimiser carry on, "
                "while the noise and any chains start afresh."
            )
        return stage.first_chains()

    def _scale_rate(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group |= {key: group[key] * factor for key in ("lr", "initial_lr") if key in group}
        if hasattr(self.schedule, "base_lrs"):
            self.schedule.base_lrs = [lr * factor for lr in self.schedule.base_lrs]

    def cap(self, epochs: int | None, updates: int) -> None:
        """End the stage sooner than planned, on the same schedule. A negative cap is none."""
        self.epochs = self.planned if epochs is None or epochs < 0 else min(self.planned, epochs)
        self.most_updates = math.inf if updates < 0 else updates

    def validate_every(self, epochs: int | None) -> int:
        """With None, it is each tenth of the stage. Returns that number of epochs."""
        progress, every = self.progress, epochs or max(1, math.ceil(self.planned / 10))
        self.is_validated = lambda: (
            progress.position == self.batches and (progress.epoch + 1) % every == 0
        )
        return every

    def batch_rows(self, number: int) -> Rows:
        """This rank's rows of the data in that batch of this epoch."""
        return self.stage.source.data_of(self.stage.data, self.progress.epoch, number)

    @property
    def done(self) -> bool:
        progress = self.progress
        is_capped = progress.updates >= self.most_updates
        return progress.stopped or progress.epoch >= self.epochs or is_capped

    @property
    def left(self) -> int:
        """The updates that this epoch still has."""
        in_epoch = self.batches - self.progress.position
        return int(max(0, min(in_epoch, self.most_updates - self.progress.updates)))

    def advance(self, count: int) -> None:
        """Make the epoch's next `count` updates."""
        progress, stop = self.progress, self.progress.position + count
        while (start := progress.position) < stop:
            due = self.stage.until_snapshot()
            count = self.stage.prepare_batches(int(min(stop - start, self._set_rate(), due)))
            self.take(self.stage.source.batches(progress.epoch, start, start + count), count)
            progress.position += count
            if count == due:
                with torch.autocast(self.stage.place.device.type, enabled=False):
                    self.stage.snapshot()

    def _set_rate(self) -> int:
        """The rate also falls within a long epoch. Returns for how many updates it holds."""
        progress, shape = self.progress, SHAPES.get(self.stage.settings.schedule)
        if self.batches <= UPDATES_PER_RATE or shape is None or shape(1) == 1:
            return self.batches
        since = progress.position % UPDATES_PER_RATE
        done = (progress.epoch + (progress.position - since) / self.batches) / self.planned
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * shape(done)
        return UPDATES_PER_RATE - since

    def take(self, batches: Iterable[Batch], count: int) -> None:
        """Make an update with each of `count` batches."""
        with torch.no_grad(), torch.autocast(self.stage.place.device.type, enabled=False):
            self.chains = self.update(batches, self.chains)
        self.progress.updates += count
        self.stage.check()

    def validate(self) -> None:
        progress = self.progress
        with torch.no_grad(), torch.autocast(self.stage.place.device.type, enabled=False):
            self.metrics = self.stage.measure(self.chains)
        self.metrics["lr"] = self.optimizer.param_groups[0]["lr"]
        self._measured_at = progress.updates
        self.report({f"{progress.stage}/{name}": value for name, value in self.metrics.items()})

    def end_epoch(self) -> None:
        """Follow the last update of an epoch, whole or cut short. The last is always validated."""
        progress, name = self.progress, self.stage.loss_name
        is_whole = progress.position == self.batches
        if is_whole and (earlier := self.stage.review(progress.epoch + 1, self.chains)) is not None:
            self.chains, self._measured_at = earlier, -1
            progress.rate *= LR_FACTOR
            self._scale_rate(LR_FACTOR)
            progress.stopped |= progress.rate < MIN_LR_FACTOR
        is_last = self.done or (is_whole and progress.epoch + 1 >= self.epochs)
        is_last &= self.is_examined
        if is_last and self._measured_at != progress.updates:
            self.validate()
        metrics = self.metrics if self._measured_at == progress.updates else {}
        if is_whole:
            progress.losses.append(metrics.get(f"val/{name}", metrics.get(f"train/{name}")))
            progress.epoch, progress.position = progress.epoch + 1, 0
            step_schedule(self.schedule, progress.losses[-1])
        is_halfway = self.planned >= 20 and progress.epoch >= self.planned / 2
        if is_last or (metrics and is_halfway and self._checked_at < 0):
            self._warn_of_problems()

    @torch.no_grad()
    def _warn_of_problems(self) -> None:
        stage, name = self.stage, self.progress.stage
        if self._checked_at == self.progress.updates:
            return
        problems = stage.problems(self.metrics, self.chains)
        stage.model.warnings[name] = list(problems.values())
        for kind, problem in problems.items():
            if kind not in self._warned and stage.place.ranks.rank == 0:
                warn(f"In {name}, {problem}")
        self._checked_at, self._warned = self.progress.updates, self._warned | {*problems}

    def run(self, count: float = math.inf) -> None:
        """Make up to `count` updates, through the ends of epochs, but not beyond a validation."""
        while not self.done:
            made = int(min(count, self.left))
            self.advance(made)
            count -= made
            if validates := self.is_validated():
                self.validate()
            if not self.left:
                self.end_epoch()
            if validates or not count:
                return

    def stop(self) -> None:
        """Cap the stage where it stands, for a driver that stops it."""
        self.most_updates = self.progress.updates
        if self.progress.updates and self._measured_at != self.progress.updates:
            self.validate()
        if self.metrics:
            self._warn_of_problems()

    def store(self) -> None:
        """Put into `progress` all that resuming needs. Every rank must call this."""
        stage, progress = self.stage, self.progress
        state = {
            "device": stage.place.device.type,
            "generator": stage.generator.get_state(),
            "chains": {name: value.cpu() for name, value in self.chains.items()},
            **stage.rank_state(),
        }
        progress.ranks = stage.place.ranks.gather(state)
        stage.store()
        if self.done:
            stage.examine()
        progress.optimizer = self.optimizer.state_dict()["state"]
