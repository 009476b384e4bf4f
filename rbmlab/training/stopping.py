"""Early stopping, which keeps a stage from memorising a small table.

It is reviewed at growing intervals. When it fails twice in a row, it goes back to its best review
and on at a lower rate. So it homes in on the best held-out fit that copies nothing, and a failure
that was only the noise of a high rate ends nothing.
"""

from typing import Any

import torch
from torch import Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.config.config import Config
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.labels import with_label
from rbmlab.core.likelihood.attribution import attribution_of
from rbmlab.core.likelihood.scores import with_rest_drawn
from rbmlab.core.mcmc.gibbs import GibbsSchedule, constant_betas
from rbmlab.core.mcmc.sampling import equilibrate
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Chains
from rbmlab.data.rows import Rows
from rbmlab.evaluation.cells import Cells
from rbmlab.evaluation.copying import Copying
from rbmlab.evaluation.examination import as_sampled
from rbmlab.model.anomalies import candidate_values
from rbmlab.model.devices import CPU
from rbmlab.model.model import Model

MOST_REVIEWED_ROWS = 3000
"""More are not memorised in the epochs that `auto` gives them."""
SCORED_ROWS, SCORED_COLUMNS = 200, 32
GROWTH, FIRST_SHARE = 1.25, 0.005
"""Each review comes this much later than the one before, from that share of the stage on."""
CHAINS, STEPS = 1000, 10
MOST_COPIES = 0.002
STRICT_FROM = 10
"""With fewer columns, equal rows are common and tell little, so the doubt goes to the model."""
LR_FACTOR, MIN_LR_FACTOR = 0.25, 0.01
"""What going back multiplies the rate by, and the factor below which the stage ends."""
MARGIN = 0.01
"""Nats a cell by which held-out rows may do worse than at their best, beyond the noise."""


def is_reviewed(config: Config, settings: PretrainingConfig, rows: Rows, *, private: bool) -> bool:
    """A number of epochs that the user gave is trained in full, and examined afterwards.

    So is the brief training, without lasting chains, of layers that are to be fine-tuned.
    """
    for_features = config.finetune and settings.sampler["class_path"] == "cd"
    return (
        private
        and not for_features
        and settings.epochs == "auto"
        and len(rows) <= MOST_REVIEWED_ROWS
    )


def is_due(epoch: int, planned: int) -> bool:
    due = planned
    while due > max(epoch, FIRST_SHARE * planned):
        due = int(due / GROWTH)
    return epoch == due


class Review:
    """Checks the first RBM by how it predicts held-out cells, and by its samples' copying."""

    def __init__(self, model: Model, rbm: RBM, train: Rows, val: Rows) -> None:
        self.model, self.rbm, self.rows = model, rbm, train.to(model.machine.device)
        self.scored = [rows.spread(SCORED_ROWS).to(model.machine.device) for rows in (train, val)]
        train = train.to(CPU)
        blocks = as_sampled(model, train)
        self.cells = Cells(model.schema.spans, blocks)
        self.copying = Copying(self.cells, blocks, train.groups)
        candidates = candidate_values(model)
        self.candidates = [
            (span, candidates[name])
            for name, span in model.schema.spans.items()
            if span in self.cells.spans[:SCORED_COLUMNS]
        ]

    def losses(self, rows: Rows) -> Tensor:
        """About -log p(cell | the rest of its row) of each known cell."""
        machine, rbm = self.model.machine, self.rbm
        if not len(rows):
            return torch.empty(0)
        visible = with_label(rbm, machine.from_data(rows.dense()), rows.labels)
        visible = {name: values.nan_to_num() for name, values in visible.items()}
        changes = attribution_of(rbm, rbm.phase(with_rest_drawn(rbm, visible, self._generator)))
        blocks, losses = rows.with_missing(), []
        for span, candidates in self.candidates:
            is_known = blocks[span.block][:, span.units.start].isfinite()
            losses.append(changes(*span, candidates).logsumexp(-1).clamp(min=0)[is_known])
        return torch.cat(losses).cpu()

    @property
    def _generator(self) -> torch.Generator:
        return seeded("review", device=self.model.machine.device)

    def copies(self) -> bool:
        """A model without chains starts at the rows themselves, and so errs on the safe side."""
        machine, rbm, generator = self.model.machine, self.rbm, self._generator
        run_chains = fastest_chains()
        if rbm.chains:
            visible = equilibrate(rbm, CHAINS, STEPS, generator, {}, None, run_chains).visible
        else:
            rows = self.rows.take(torch.arange(CHAINS // 4) % len(self.rows))
            start = with_rest_drawn(rbm, machine.from_data(rows.dense()), generator)
            visible = run_chains(
                rbm, start, GibbsSchedule(constant_betas(STEPS)), generator
            ).visible
        samples = {name: values.cpu() for name, values in machine.to_data(visible).items()}
        return self.copying.excess(samples, strict=len(self.cells) >= STRICT_FROM) > MOST_COPIES

    def __call__(self, best: dict[str, Any], chains: list[Chains], epoch: int) -> bool:
        """Whether the model passes. If it is also the best so far, `best` records it."""
        train, val = map(self.losses, self.scored)
        if best:
            worse = val - best["val"]
            noise = worse.std() / len(worse) ** 0.5 if len(worse) > 1 else torch.inf
            overfits = train.mean() < best["train"] and worse.mean() > 2 * noise + MARGIN
            if overfits or self.copies():
                return False
            if worse.mean() > 0:
                return True
        weights = {name: value.cpu().clone() for name, value in self.rbm.state_dict().items()}
        best.update(epoch=epoch, train=train.mean().item(), val=val, weights=weights, chains=chains)
        return True
