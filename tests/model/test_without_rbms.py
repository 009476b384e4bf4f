"""A machine that has no RBM, with a stage of its own, goes through a whole run."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

import rbmlab
from rbmlab.core.likelihood.partition import Estimate
from rbmlab.core.machines.base import StageSpec
from rbmlab.core.objectives.gradient import Batch, Gradient
from rbmlab.core.rbm import side_by_side
from rbmlab.training.loop import STAGES
from rbmlab.training.stage import Stage
from tests.helpers import INTO, metrics


class Coins(rbmlab.Machine):
    """Each bit is independent of the others."""

    def build(self, rbms, layout):
        [(self.name, self.block)] = rbms[0].blocks.items()
        return []

    def stages(self, settings):
        return [StageSpec("tossing", 0, kind="coins")]

    @property
    def blocks(self):
        return {self.name: self.block}

    def _draw(self, rows, generator):
        return rbmlab.bernoulli(self.block.bias.sigmoid().expand(rows, -1), generator)

    def sample(self, rows, steps, generator, **_):
        return {self.name: self._draw(rows, generator)}, {}

    def completion(self, steps, generator, run_chains=None):
        def fill(visible, labels, *, mean, chains):
            bits = visible[self.name]
            fills = self.block.bias.sigmoid() if mean else self._draw(len(bits), generator)
            return {self.name: torch.where(bits.isnan(), fills, bits)}

        return fill

    def log_score(self, visible):
        return visible[self.name] @ self.block.bias

    def attribution(self, visible):
        def gains(name, units, candidates):
            logits = self.block.bias[units]
            return candidates @ logits - (visible[name][:, units] @ logits)[:, None]

        return gains

    def log_z(self, *_, **__):
        exact = softplus(self.block.bias.double()).sum().reshape(1)
        return Estimate(exact, torch.zeros(1), torch.full((1,), torch.inf), "exact")

    has_exact_z = True
    input_of = features = decode = outputs = unrolled = None
    redraw = marginal_log_score = reverse_log_z = None


class CoinGradient(Gradient):
    def __init__(self, logits):
        self.logits = logits

    @property
    def trained(self):
        return [self.logits]

    def gradients(self, batch, chains, generator):
        return {self.logits: self.logits.sigmoid() - side_by_side(batch.visible).mean(0)}, chains


class Tossing(Stage):
    loss_name = "loss"

    def prepare(self):
        return self.model.machine, self.data.to(self.place.device)

    @property
    def data(self):
        return self.task.pretrain

    @cached_property
    def objective(self):
        return CoinGradient(self.part.block.bias)

    def batch(self, rows, size, generator=None):
        return Batch(rows.dense(), size)

    def measure(self, chains):
        return {"train/loss": self.loss(self.rows).item()}

    def loss(self, rows):
        return self.part.log_z().log_z[0] - self.part.log_score(rows.dense()).mean()


def test_it_is_trained_saved_tested_reported_and_used(cli, monkeypatch):
    rbmlab.register("coins", Coins)
    monkeypatch.setitem(STAGES, "coins", Tossing)
    rates = np.array([0.1, 0.5, 0.8])
    np.save("bits.npy", (np.random.default_rng(0).random((8000, 3)) < rates).astype(np.float32))
    cli(
        "fit --data table --data.path bits.npy --model.machine coins --model.lr 1 "
        f"--model.epochs 10 --model.likelihood true {INTO} run"
    )
    cli("test --ckpt_path run")
    entropy = -(rates * np.log(rates) + (1 - rates) * np.log(1 - rates)).sum()
    assert metrics("run")["test/log_likelihood"] == pytest.approx(-entropy, abs=0.05)
    cli("report run --show_rows")
    assert "tossing" in Path("run/report.html").read_text()

    model = rbmlab.Model.load("run")
    assert model.sample(4000, random_state=0).mean(0) == pytest.approx(rates, abs=0.04)
    assert model.impute(np.array([[np.nan, 1, np.nan]])).tolist() == [[0, 1, 1]]
    usual, strange = model.anomalies(np.array([[0, 1, 1], [1, 1, 0]]))["anomaly_score"]
    assert strange > usual
