"""Training one RBM an update at a time, under settings that may change between updates."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Generator

from rbmlab.config.changes import Until
from rbmlab.config.merging import PlainConfig, differences
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.rbm import Chains
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.estimators.settings import checking_settings
from rbmlab.evaluation.examination import Examination
from rbmlab.model.model import Model
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.pretraining import LayerStage
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task

_FREE = ("data.batch_size", "trainer.check_val_every_n_epoch")
_ARGUMENTS = dict.fromkeys(["data.units", "data.units.*"], "visible_units")


RECENT_ROWS = 200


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
            self._keep_chains()  # without the mean of the loop's rows, which are one batch
        self.progress.gaps = {}  # the next rows are others
        self.progress.ranks = []  # the estimator holds the chains and the generator

    def follow(self, config: PlainConfig, chains: Chains) -> Chains:
        """Take up an estimator's settings, and return its chains if they still serve."""
        if config == self.config:
            return chains
        stored, data = self.model.config, config["data"]["init_args"]
        require(
            len(stored.model.stages) == 1,
            "partial_fit trains one RBM, and this model has several layers.",
        )
        require(data.get("weight") is None, "partial_fit takes no weights. Call fit.")
        with checking_settings():
            new = replace(stored, model=PretrainingConfig(**config["model"]))
        late, before = stored.late_changes(new, Until.RUN_START), stored.data["init_args"]
        for section in ("data", "trainer"):
            changed = differences(self.fitted_with[section], config[section], section)
            late += [_ARGUMENTS.get(key, key) for key in changed if key not in _FREE]
        if (units := (data.get("units") or {}).get("*")) and before.get("units"):
            late += differences(before["units"].get("*"), units, "visible_units")
        require(
            not late, f"{', '.join(dict.fromkeys(late))} cannot change between updates. Call fit."
        )

        self._store()
        earlier, layer = stored.model.stages["layer1"], new.model.stages["layer1"]
        if earlier.penalty != layer.penalty:
            self.progress.own = {}
        kinds = [(own.optimizer, own.optimizer_args, not own.momentum) for own in (earlier, layer)]
        if kinds[0] != kinds[1]:
            self.progress.optimizer = {}
        same = earlier.sampler == layer.sampler and before["batch_size"] == data["batch_size"]
        spec = stored.data | {"init_args": before | {"batch_size": data["batch_size"]}}
        self.loop, self.config, self.model.config = None, config, replace(new, data=spec)
        return chains if same else {}

    def update(self, rows: Rows, chains: Chains, generator: Generator) -> Chains:
        """One step, with all the rows as its batch. Returns the next chains."""
        if self.loop is None:
            config, none = self.model.config, rows.take(torch.arange(0))
            size = config.data["init_args"]["batch_size"]
            task = Task(self.model, Place(), size, rows, rows, none)
            self.loop = Loop(stage_of(task, self.progress))
        loop, stage = self.loop, self.loop.stage
        loop.chains, loop.update.generator = chains or loop.chains, generator
        assert isinstance(stage, LayerStage)
        stage.draw_gaps(rows, generator)
        loop.take([stage.batch(rows, len(rows), generator)], 1)
        self._keep_chains()
        self._recent = Rows.joined([rows, self._recent]) if self._recent else rows
        self._recent = self._recent.take(torch.arange(min(len(self._recent), RECENT_ROWS)))
        none = rows.take(torch.arange(0))
        # A few batches of a stream cannot show whether it copies, but they show what it can do.
        self.model.examination = Examination.of(self._recent, none, private=False)
        return loop.chains

    def _keep_chains(self) -> None:
        assert self.loop is not None and isinstance(self.loop.stage, LayerStage)
        self.loop.stage.keep([self.loop.chains])
