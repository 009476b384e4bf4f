"""Training one RBM an update at a time, under settings that may change between updates."""

import torch
from torch import Generator

from rbmlab.config import Config, differences
from rbmlab.core.gradients import Batch
from rbmlab.core.samplers import Chains
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.estimators.settings import checking_settings
from rbmlab.training.layers import layers_of
from rbmlab.training.model import Model
from rbmlab.training.preparation import make_learner
from rbmlab.training.pretraining import Pretraining

_FIXED = ("hidden_sizes", "hidden_units", "visible_units", "label", "word_dropout")
_FREE = ("data.batch_size", "trainer.check_val_every_n_epoch")
_ARGUMENTS = dict.fromkeys(["data.units", "data.units.*"], "visible_units")
_OF_THE_LEARNER = ("penalty", "sampler", "centred", "autoencoder")


class Online:
    """The learner and the optimiser of `partial_fit`."""

    def __init__(self, model: Model, fitted_with: Config) -> None:
        self.fitted_with = fitted_with
        self.model, self.rbm, self.config = model, model.dbn.layers[0], Config()
        layers = layers_of(model.config["model"])
        require(len(layers) == 1, "partial_fit trains one RBM, and this model has several layers.")
        self.layer, self.learner = layers[0], make_learner(self.rbm, layers[0])
        self.optimizer = self.layer.build(self.rbm.parameters())[0]

    def follow(self, config: Config, chains: Chains) -> Chains:
        """Take up an estimator's settings, and return its chains if they still serve."""
        if config == self.config:
            return chains
        stored, data = self.model.config, config["data"]["init_args"]
        with checking_settings():
            settings, before = Pretraining(**config["model"]).config, stored["data"]["init_args"]
        late = [f"model.{key}" for key in _FIXED if settings[key] != stored["model"][key]]
        for section in ("data", "trainer"):
            changed = differences(self.fitted_with[section], config[section], section)
            late += [_ARGUMENTS.get(key, key) for key in changed if key not in _FREE]
        if (units := (data.get("units") or {}).get("*")) and before.get("units"):
            late += differences(before["units"].get("*"), units, "visible_units")
        require(
            not late, f"{', '.join(dict.fromkeys(late))} cannot change between updates. Call fit."
        )
        earlier, [self.layer] = self.layer, layers_of(settings)
        if any(getattr(earlier, key) != getattr(self.layer, key) for key in _OF_THE_LEARNER):
            self.learner = make_learner(self.rbm, self.layer)
        kinds = [(n.optimizer, n.optimizer_args, not n.momentum) for n in (earlier, self.layer)]
        state = self.optimizer.state if kinds[0] == kinds[1] else {}
        self.optimizer = self.layer.build(self.rbm.parameters())[0]
        self.optimizer.state.update(state)
        same = earlier.sampler == self.layer.sampler and before["batch_size"] == data["batch_size"]
        self.config, stored["model"], before["batch_size"] = config, settings, data["batch_size"]
        return chains if same else {}

    @torch.no_grad()
    def update(self, rows: Rows, chains: Chains, generator: Generator) -> Chains:
        """One step, with all the rows as its batch. Returns the next chains."""

        def batch(own: Rows) -> Batch:
            drawn = self.model.schema.drawn(own.dense(), generator)
            return Batch(self.model.dbn.from_data(drawn), len(own))

        if not chains:
            usual = self.model.config["data"]["init_args"]["batch_size"]
            first = torch.arange(self.learner.sampler.chain_count or usual) % len(rows)
            chains = self.learner.start(batch(rows.take(first)), generator)
        gradients, chains = self.learner.gradients(batch(rows), chains, generator)
        self.layer.step(self.optimizer, gradients)
        return chains
