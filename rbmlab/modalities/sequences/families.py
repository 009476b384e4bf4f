"""What a model of a sequence family says of its hidden units, and of strange sequences."""

import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.rbm import RBM, Visible
from rbmlab.data.rows import Rows
from rbmlab.modalities.sequences.encoder import SITES, alignment_in
from rbmlab.model.anomalies import anomaly_table, costliest_columns, mean_filled
from rbmlab.model.energies import free_energies
from rbmlab.model.model import Model

MOST_ROWS = 5000
"""Over which the variances of the hidden units are averaged."""


def _first_rbm(model: Model) -> RBM:
    return model.machine.rbm_for("Reading a family")


@torch.no_grad()
def usage_of(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Var(h | v) of the first layer's units, averaged over the training rows by their weights."""
    rbm = _first_rbm(model)
    rows = rows.spread(MOST_ROWS if rbm.hidden_size else 1)

    def variances(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.hidden_field(visible)
        mean = rbm.hidden.mean(field)
        return rbm.hidden.field_slope(field, mean, torch.ones_like(mean))

    weights = torch.ones(len(rows)) if rows.weights is None else rows.weights.cpu()
    return {"variance": weights @ model.apply(variances, rows).cpu() / weights.sum()}


def site_weights(model: Model) -> Tensor:
    """The first layer's weights in the zero-sum gauge: [hidden, sites, letters]."""
    block = _first_rbm(model).blocks[SITES]
    return alignment_in(model.schema).by_site(block.units.in_gauge(block.weight.detach()).mT).cpu()


def anomalies(model: Model, rows: Rows) -> pd.DataFrame:
    """F. A site costs what its best other letter would gain at least: that at the mean activity."""
    by_site, rbm = alignment_in(model.schema).by_site, _first_rbm(model)
    energies, filled = free_energies(model, rows), mean_filled(model, rows)
    scores = free_energies(model, filled) if rows.observed else energies

    def costs(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.fields_at(visible, rbm.phase(visible).activity)[SITES]
        return by_site(field).amax(-1) - by_site(field * visible[SITES]).sum(-1)

    reasons = costliest_columns(model.apply(costs, filled), [*model.schema.spans])
    table = anomaly_table(energies, scores, reasons)
    return table.assign(rank=table.anomaly_score.rank(method="min").astype(int))
