"""What pretraining and fine-tuning share: a loop that resumes exactly, on any number of ranks.

A stage picks its own rows. An epoch's batches follow from the seed and the epoch's number, so a
position in the epoch is all that resuming needs. Optimisation is manual, with several updates to
one Lightning step and the gradients summed by `Ranks`, whose order of addition never changes.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from rbmlab.core.component import Component
from rbmlab.core.draws import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.samplers import Chains
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, require
from rbmlab.notices import warn
from rbmlab.training.batches import Steps, epoch_order
from rbmlab.training.checkpoint import Checkpoint, verify
from rbmlab.training.figures import Figures
from rbmlab.training.graphs import Graphs, graphs_wanted
from rbmlab.training.health import diagnose
from rbmlab.training.model import Model
from rbmlab.training.optimisation import Optimisation, step_schedule
from rbmlab.training.progress import Progress

# A step ends with a wait for the device and the other ranks, so it should be long; a signal waits
# for the step, so it should be short. Results do not depend on its length.
MULTIPLICATIONS_A_STEP = 2e9
MOST_UPDATES_A_STEP = 500

MONITORED_ROWS = 1000
LARGEST_WEIGHT = 1e6
DIVERGED = "Training diverged"


class Stage(Component, LightningModule, ABC):
    """One optimiser run over some epochs. Subclasses give the gradients and the figures."""

    picks_rows = True
    repeats_itself = True
    """Whether every update is the same operations, whatever the epoch."""
    loss_name: str
    section: str

    model: Model
    data: DataModule
    progress: Progress
    rows: Rows

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.chains: Chains = {}
        self.figures: Figures = {}
        self._measured_at = -1

    @property
    @abstractmethod
    def settings(self) -> Optimisation: ...

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def begin(self) -> list[nn.Parameter]:
        """Put `rows` on the device, take up `progress.own`, and return what is to be trained."""

    @abstractmethod
    def gradients(self, batch: Rows, size: int) -> dict[nn.Parameter, Tensor]:
        """The gradient of a batch of `size` rows, of which this rank has `batch`."""

    @abstractmethod
    def measure(self) -> Figures:
        """The figures to log, under `train/` and `val/`."""

    @abstractmethod
    def skip(self) -> None:
        """Leave the model as this stage would, when it has no update to make."""

    def first_chains(self) -> Chains:
        return {}

    def problems(self) -> dict[str, str]:
        return diagnose({k.removeprefix("train/"): v for k, v in self.figures.items()})

    def attach(self, model: Model, data: DataModule, progress: Progress) -> None:
        self.model, self.dbn, self.data, self.progress = model, model.dbn, data, progress
        self.sign(model)

    def sign(self, model: Model) -> None:
        """Record a user's subclass in the model, and refuse to carry on the work of another."""
        cls = type(self)
        name = None if cls.__module__.startswith("rbmlab.") else cls.__name__
        earlier = model.origin.get(self.section)
        require(
            earlier in (None, name),
            f"This run was trained by the subclass {earlier}, not by {cls.__name__}. Resume it in "
            f"Python, by giving rbmlab.fit an object of {earlier} and ckpt_path.",
        )
        model.origin[self.section] = name

    @property
    def products_dtype(self) -> torch.dtype | None:
        return torch.bfloat16 if self.trainer.precision == "bf16-mixed" else None

    @property
    def batches(self) -> int:
        return math.ceil(self.row_count / self.data.batch_size)

    @property
    def epochs(self) -> int:
        return self.settings.epochs_for(self.batches)

    @property
    def monitored_loss(self) -> float | None:
        """The loss on validation rows, or else on training rows, if it is up to date."""
        if self._measured_at != self.progress.updates:
            return None
        return self.figures.get(f"val/{self.loss_name}", self.figures[f"train/{self.loss_name}"])

    def configure_optimizers(self) -> Optimizer:
        progress, self.ranks = self.progress, Ranks.current()
        self.trained = self.begin()
        self.optimizer, self.schedule = self.settings.build(self.trained, self.epochs)
        for loss in progress.losses:
            step_schedule(self.schedule, loss)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": progress.optimizer})
        self._take_up_noise()
        self._graphs = Graphs(self) if graphs_wanted(self) else None
        self._order: tuple[int, Sequence[Tensor]] = -1, ()
        self._measured_at, self._warned = -1, set[str]()
        return self.optimizer

    def _take_up_noise(self) -> None:
        progress, ranks = self.progress, self.ranks
        key = self.data.seed, progress.stage, progress.updates, ranks.rank
        self.generator = seeded(*key, device=self.device)
        if [saved["device"] for saved in progress.ranks] == [self.device.type] * ranks.size:
            saved = progress.ranks[ranks.rank]
            self.generator.set_state(saved["generator"])
            self.chains = {name: value.to(self.device) for name, value in saved["chains"].items()}
            return
        self.chains = self.first_chains()
        if progress.ranks and ranks.rank == 0:
            logging.getLogger("rbmlab").info(
                f"The checkpoint is from {len(progress.ranks)} {progress.ranks[0]['device']} "
                f"process(es) and this run has {ranks.size} {self.device.type}: the weights and "
                "the optimiser carry on, while the noise and any chains start afresh."
            )

    def train_dataloader(self) -> Steps:
        work = self.data.batch_size * sum(parameter.numel() for parameter in self.trained)
        length = max(1, min(MOST_UPDATES_A_STEP, int(MULTIPLICATIONS_A_STEP // work)))
        return Steps([*range(length, self.batches, length), self.batches])

    def val_dataloader(self) -> Steps:
        return Steps(["figures"])

    def on_train_start(self) -> None:
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if callback.state_key in self.progress.callbacks:
                callback.load_state_dict(self.progress.callbacks[callback.state_key])

    def training_step(self, end: int) -> None:
        """Update until batch `end` of the epoch. After resuming, early steps have nothing to do."""
        progress, trainer = self.progress, self.trainer
        count = end - progress.position
        if trainer.max_steps >= 0:
            count = min(count, trainer.max_steps - trainer.global_step)
        if count <= 0:
            return
        if self._order[0] != progress.epoch:
            order = epoch_order(len(self.rows), self.data.seed, progress.stage, progress.epoch)
            self._order = progress.epoch, order.tensor_split(self.batches)
        step, gradients = self.settings.step, self._graphs or self.gradients_of
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            for numbers in self._order[1][progress.position : progress.position + count]:
                step(self.optimizer, gradients(numbers))
                progress.updates += 1
        progress.position += count
        # Lightning counts only the steps of its own wrapper, which is too slow for small models.
        trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total.completed += count
        self._refuse_divergence()

    def gradients_of(self, numbers: Tensor) -> dict[nn.Parameter, Tensor]:
        """The gradient of the batch with these row numbers."""
        return self.gradients(self.rows.take(self.ranks.share(numbers)), numbers.shape[0])

    def _refuse_divergence(self) -> None:
        largest = torch.stack([p.detach().abs().max() for p in self.trained]).max().item()
        if not largest < LARGEST_WEIGHT:
            raise RbmlabError(
                f"{DIVERGED} in {self.progress.stage}, epoch {self.progress.epoch + 1}: a "
                f"weight reached {largest:g}. Lower {self.section}.lr (now {self.settings.lr:g}), "
                f"or set {self.section}.max_grad_norm. Any last.ckpt is from before this."
            )

    def validation_step(self, _: str) -> None:
        if not self.trainer.sanity_checking:
            self._record()

    @torch.no_grad()
    def _record(self) -> None:
        progress = self.progress
        with torch.autocast(self.device.type, enabled=False):
            self.figures = self.measure() | {"lr": self.optimizer.param_groups[0]["lr"]}
        self._measured_at = progress.updates
        named = {f"{progress.stage}/{name}": value for name, value in self.figures.items()}
        # The figures are already over all ranks, and `self.log` costs more than a small epoch.
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in named.items()})
        row = named | {"epoch": progress.epoch + progress.position / self.batches}
        self.model.history.append(row | {"step": progress.step})
        for logger in self.loggers:
            logger.log_metrics(row, progress.step)

    def on_train_epoch_end(self) -> None:
        progress, trainer = self.progress, self.trainer
        whole = progress.position == self.batches
        finished = whole and progress.epoch + 1 >= self.epochs
        last = finished or trainer.should_stop or self._at_a_cap()
        if last and self.monitored_loss is None:
            self._record()
        if whole:
            progress.losses.append(self.monitored_loss)
            progress.epoch, progress.position = progress.epoch + 1, 0
            step_schedule(self.schedule, progress.losses[-1])
        halfway = progress.epoch >= self.epochs / 2 >= 10 and "half" not in self._warned
        if last or (halfway and self.monitored_loss is not None):
            self._warn()
        if finished:
            self.finish()

    def _at_a_cap(self) -> bool:
        trainer = self.trainer
        return (
            trainer.global_step == trainer.max_steps
            or trainer.current_epoch + 1 == trainer.max_epochs
        )

    def finish(self) -> None:
        """The stage has had all its epochs."""
        self.trainer.should_stop = True

    @torch.no_grad()
    def _warn(self) -> None:
        stage, problems = self.progress.stage, self.problems()
        self.model.warnings[stage] = list(problems.values())
        for kind, problem in problems.items():
            if kind not in self._warned and self.ranks.rank == 0:
                warn(f"In {stage}, {problem}")
        self._warned |= {"half", *problems}

    def snapshot(self) -> Checkpoint:
        """All that resuming needs. Every rank must call this."""
        progress = self.progress
        stoppers = self.trainer.early_stopping_callbacks
        progress.stopped = any(stopper.stopped_epoch for stopper in stoppers)
        progress.optimizer = self.optimizer.state_dict()["state"]
        mine = {
            "device": self.device.type,
            "generator": self.generator.get_state(),
            "chains": {name: value.cpu() for name, value in self.chains.items()},
        }
        progress.ranks = self.ranks.gather(mine)
        progress.callbacks = {stopper.state_key: stopper.state_dict() for stopper in stoppers}
        return self.model.checkpoint() | {"progress": vars(progress)}

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.update(self.snapshot())

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        if (path := Path(self.trainer.ckpt_path or "")).is_file():
            verify(path)
        self.attach(
            Model.from_checkpoint(checkpoint), self.data, Progress(**checkpoint["progress"])
        )
        checkpoint["state_dict"] = self.state_dict()
