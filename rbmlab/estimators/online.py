"""Training one RBM an update at a time, under settings that may change between updates."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Generator

from rbmlab.config.changes import Until
from rbmlab.config.config import checking_settings
from rbmlab.config.merging import PlainConfig, differences
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.rbm import Chains
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.evaluation.examination import Examination
from rbmlab.model.model import Model
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task

RECENT_ROWS = 200
_MAY_CHANGE = ("data.batch_size", "trainer.check_val_every_n_epoch")
_ARGUMENT_OF_KEY = dict.fromkeys(["data.units", "data.units.*"], "visible_units")


@dataclass
class Online:
    """The loop of `partial_fit`. After a change of settings or a pickling it resumes anew."""

    model: Model
    fitted_with: PlainConfig
    progress: Progress
    config: PlainConfig = field(default_factory=PlainConfig)
    loop: Loop | None = None
    _recent: Rows | None = None

    def state(self) -> dict[str, Any]:
        """Its progress as plain values, from which a new one goes on."""
        self._store()
        return vars(self.progress)

    def _store(self) -> None:
        if self.loop is not None:
            self.loop.store()
            # Keep the chains without the mean of the loop's rows, which are one batch.
            assert isinstance(self.loop.stage, LayerStage)
            self.loop.stage.keep([self.loop.chains])
        self.progress.gaps = {}  # the next batch has other rows
        self.progress.ranks = []  # the estimator holds the chains and the generator

    def reconfigure(self, config: PlainConfig, chains: Chains) -> Chains:
        """Apply an estimator's settings, and return its chains if they are still valid."""
        if config == self.config:
            return chains
        old, data = self.model.config, config["data"]["init_args"]
        require(
            len(old.model.stages) == 1,
            "partial_fit trains one RBM, and this model has several layers.",
        )
        require(data.get("weight") is None, "partial_fit takes no weights. Call fit.")
        with checking_settings():
            new = replace(old, model=PretrainingConfig(**config["model"] | {"cell_updates": None}))
        late, old_data = old.late_changes(new, Until.RUN_START), old.data["init_args"]
        for section in ("data", "trainer"):
            changed = differences(self.fitted_with[section], config[section], section)
            late += [_ARGUMENT_OF_KEY.get(key, key) for key in changed if key not in _MAY_CHANGE]
        units = (data.get("units") or {}).get("*")
        if units and old_data.get("units"):
            late += differences(old_data["units"].get("*"), units, "visible_units")
        require(
            not late, f"{', '.join(dict.fromkeys(late))} cannot change between updates. Call fit."
        )

        self._store()
        before, after = old.model.stages["layer1"], new.model.stages["layer1"]
        if before.penalty != after.penalty:
            self.progress.stage_state = {}
        if (
            before.optimizer != after.optimizer
            or before.optimizer_args != after.optimizer_args
            or bool(before.momentum) != bool(after.momentum)
        ):
            self.progress.optimizer = {}
        batch_size = data["batch_size"]
        spec = old.data | {"init_args": old_data | {"batch_size": batch_size}}
        self.loop, self.config, self.model.config = None, config, replace(new, data=spec)
        keeps_chains = before.sampler == after.sampler and old_data["batch_size"] == batch_size
        return chains if keeps_chains else {}

    def update(self, rows: Rows, chains: Chains, generator: Generator) -> Chains:
        """One step, with all the rows as its batch. Returns the next chains."""
        no_rows = rows.take(torch.arange(0))
        if self.loop is None:
            batch_size = self.model.config.data["init_args"]["batch_size"]
            task = Task(self.model, Place(), batch_size, pretrain=rows, train=rows, val=no_rows)
            self.loop = Loop(stage_of(task, self.progress))
        loop, stage = self.loop, self.loop.stage
        loop.chains, loop.update.generator = chains or loop.chains, generator
        assert isinstance(stage, LayerStage)
        stage.draw_missing(rows, generator)
        loop.take([stage.batch(rows, len(rows), generator)], 1)
        stage.keep([loop.chains])
        recent = Rows.joined([rows, self._recent]) if self._recent else rows
        self._recent = recent.take(torch.arange(min(len(recent), RECENT_ROWS)))
        # A few batches of a stream cannot show whether it copies, but they show what it can do.
        self.model.examination = Examination.of(self._recent, no_rows, private=False)
        return loop.chains
