"""The training loop. Its driver decides only how many updates to make at a time.

An epoch's batches follow from the seed and the epoch's number, and each rank has a private
generator, so a position and a generator's state are all that exact resuming needs.
"""

import logging
import math
from collections.abc import Callable, Iterable

import torch

from rbmlab.config.optimisation import SHAPES, step_schedule
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.rbm import Chains
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.training.finetuning import TuningStage
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.restoring import require_fitting_state, require_like, restoring
from rbmlab.training.stage import Stage, Task
from rbmlab.training.stopping import SLOWER, SLOWEST
from rbmlab.warnings import warn

STAGES: dict[str, type[Stage]] = {"rbm": LayerStage}
"""By the `kind` that a machine declares."""
UPDATES_A_RATE = 1000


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
        with restoring(self.progress):
            trained = stage.objective.trained
        self.optimizer, self.schedule = stage.settings.build(trained, self.planned)
        self._scale_rate(self.progress.rate)
        for loss in self.progress.losses:
            step_schedule(self.schedule, loss)
        state = self.optimizer.state_dict()
        require_fitting_state(self.optimizer, self.progress.optimizer)
        state["state"] |= self.progress.optimizer  # some optimisers start with a state
        self.optimizer.load_state_dict(state)
        self.chains = self._take_up_chains()
        self.update = stage.update(self.optimizer)
        self.metrics: Metrics = {}
        self.report: Callable[[Metrics], None] = lambda row: None
        """Is given each validation's metrics, under their full names."""
        self._measured_at, self._checked_at, self._warned = -1, -1, set[str]()

    @torch.no_grad()
    def _take_up_chains(self) -> Chains:
        stage, saved = self.stage, self.progress.ranks
        device, ranks = stage.place.device, stage.place.ranks
        if [own["device"] for own in saved] == [device.type] * ranks.size:
            fresh = stage.first_chains()
            with restoring(self.progress):
                stage.generator.set_state(saved[ranks.rank]["generator"])
            chains = saved[ranks.rank]["chains"]
            require_like(chains, fresh)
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
            self.schedule.base_lrs = [own * factor for own in self.schedule.base_lrs]

    def cap(self, epochs: int | None, updates: int) -> None:
        """End the stage sooner than planned, on the same schedule. A negative cap is none."""
        self.epochs = self.planned if epochs is None or epochs < 0 else min(self.planned, epochs)
        self.most_updates = math.inf if updates < 0 else updates

    def validate_every(self, epochs: int) -> None:
        at = self.progress
        self.is_validated = lambda: at.position == self.batches and (at.epoch + 1) % epochs == 0

    def rows_of(self, number: int) -> Rows:
        """This rank's rows of the data in that batch of this epoch."""
        return self.stage.source.data_of(self.stage.data, self.progress.epoch, number)

    @property
    def done(self) -> bool:
        own = self.progress
        return own.stopped or own.epoch >= self.epochs or own.updates >= self.most_updates

    @property
    def left(self) -> int:
        """The updates that this epoch still has."""
        own = self.progress
        return int(max(0, min(self.batches - own.position, self.most_updates - own.updates)))

    def advance(self, count: int) -> None:
        """Make the epoch's next `count` updates."""
        own = self.progress
        stop = own.position + count
        while own.position < stop:
            count = self.stage.make_ready(min(stop - own.position, self._set_rate()))
            self.take(
                self.stage.source.batches(own.epoch, own.position, own.position + count), count
            )
            own.position += count

    def _set_rate(self) -> int:
        """A shape also falls within a long epoch. Returns for how many updates the rate holds."""
        own, shape = self.progress, SHAPES.get(self.stage.settings.schedule)
        if self.batches <= UPDATES_A_RATE or shape is None or shape(1) == 1:
            return self.batches
        since = own.position % UPDATES_A_RATE
        done = (own.epoch + (own.position - since) / self.batches) / self.planned
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * shape(done)
        return UPDATES_A_RATE - since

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
        whole = progress.position == self.batches
        if whole and (earlier := self.stage.review(progress.epoch + 1, self.chains)) is not None:
            self.chains, self._measured_at, progress.rate = earlier, -1, progress.rate * SLOWER
            self._scale_rate(SLOWER)
            progress.stopped |= progress.rate < SLOWEST
        last = self.done or (whole and progress.epoch + 1 >= self.epochs)
        if last and self._measured_at != progress.updates:
            self.validate()
        fresh = self.metrics if self._measured_at == progress.updates else {}
        if whole:
            progress.losses.append(fresh.get(f"val/{name}", fresh.get(f"train/{name}")))
            progress.epoch, progress.position = progress.epoch + 1, 0
            step_schedule(self.schedule, progress.losses[-1])
        if last or (fresh and progress.epoch >= self.planned / 2 >= 10 and self._checked_at < 0):
            self.warn_of_problems()

    @torch.no_grad()
    def warn_of_problems(self) -> None:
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
            self.advance(made := int(min(count, self.left)))
            count -= made
            if validates := self.is_validated():
                self.validate()
            if not self.left:
                self.end_epoch()
            if validates or not count:
                return

    def end_here(self) -> None:
        """Cap the stage where it stands, for a driver that stops it."""
        self.most_updates = self.progress.updates
        if self.progress.updates and self._measured_at != self.progress.updates:
            self.validate()
        if self.metrics:
            self.warn_of_problems()

    def store(self) -> None:
        """Put into `progress` all that resuming needs. Every rank must call this."""
        stage, progress = self.stage, self.progress
        mine = {
            "device": stage.place.device.type,
            "generator": stage.generator.get_state(),
            "chains": {name: value.cpu() for name, value in self.chains.items()},
            **stage.rank_state(),
        }
        progress.ranks, progress.own = stage.place.ranks.gather(mine), stage.own_state()
        stage.store()
        if self.done:
            stage.examine()
        progress.optimizer = self.optimizer.state_dict()["state"]
