"""What a model of a sequence family says of mutations and of contacts."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.likelihood.attribution import changes
from rbmlab.core.random import seeded
from rbmlab.core.rbm import Visible
from rbmlab.data.rows import Rows
from rbmlab.errors import counted, require
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.sequences.encoder import GAP, SITES, AlignmentEncoder, alignment_in
from rbmlab.model.anomalies import FILLING_STEPS, anomaly_table, costliest
from rbmlab.model.energies import completed, free_energies
from rbmlab.model.model import Model
from rbmlab.warnings import warn

JUDGED_ROWS = 5000


def sites_of(model: Model) -> AlignmentEncoder:
    return alignment_in(model.schema)


def _residues(sites: AlignmentEncoder) -> list[int]:
    return [at for at, letter in enumerate(sites.letters) if letter != GAP]


@torch.no_grad()
def mutations(model: Model, wild: Examples) -> pd.DataFrame:
    """The change of log p, which is that of -F, for each substitution in the first sequence."""
    sites, machine = sites_of(model), model.in_float64().machine
    if len(wild) > 1:
        first = (wild.source.names or [""])[0]
        warn(f"Of the {counted(len(wild), 'sequence')}, the first is the wild type: {first!r}.")
    data = {SITES: model.encode(wild.inputs[:1]).dense()[SITES].double()}
    rbm = machine.rbm_for("Scoring mutations")
    phase, letters = rbm.phase(machine.from_data(data)), np.array([*sites.letters])
    states = torch.eye(len(letters)).double()[_residues(sites)]
    effects = [changes(rbm, phase, *own, states) for own in model.schema.spans.values()]
    table = pd.DataFrame(
        {
            "position": np.arange(1, sites.length + 1).repeat(len(states)),
            "from": np.repeat([*sites.decode(data)[0]], len(states)),
            "to": np.tile(letters[_residues(sites)], sites.length),
            "effect": torch.cat(effects).flatten().numpy().round(6),
        }
    )
    return table[table["from"] != table["to"]].reset_index(drop=True)


@torch.no_grad()
def usage_of(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Var(h | v) of the first layer's units, averaged over the training rows by their weights."""
    rbm, rows = model.machine.rbm_for("Reading a family"), rows.spread(JUDGED_ROWS)

    def variances(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.hidden_field(visible)
        mean = rbm.hidden.mean(field)
        return rbm.hidden.field_slope(field, mean, torch.ones_like(mean))

    found = model.apply(variances, rows).cpu()
    weights = torch.ones(len(rows)) if rows.weights is None else rows.weights.cpu()
    return {"variance": weights @ found / weights.sum()}


def site_weights(model: Model) -> Tensor:
    """The first layer's weights in the zero-sum gauge: [hidden, sites, letters]."""
    block = model.machine.rbm_for("Reading a family").blocks[SITES]
    return sites_of(model).by_site(block.units.in_gauge(block.weight.detach()).mT).cpu()


def contact_scores(model: Model) -> Tensor:
    """The norm of each pair's couplings without the gap, less the average product correction.

    To second order, the letters a and b are coupled by sum_j W_aj W_bj Var(h_j | v).
    """
    sites, hidden = sites_of(model), model.machine.rbm_for("Reading a family").hidden
    require(model.usage, "This checkpoint was saved before any training.")
    require(sites.length > 1, "A single site has no contacts.")
    groups = hidden.states(size := model.machine.rbm_for("Reading a family").hidden_size)
    require(not groups or len(groups) == size, "Contacts need hidden units that are not one-hot.")
    weights = site_weights(model)[..., _residues(sites)]
    weights = weights * model.usage["variance"].clamp(min=0).sqrt()[:, None, None]
    norms = torch.stack(
        [torch.einsum("ha,hjb->jab", own, weights).norm(dim=(1, 2)) for own in weights.unbind(1)]
    )
    totals = norms.fill_diagonal_(0).sum(0)
    expected = totals.outer(totals) / totals.sum().clamp(min=1e-30) * len(norms) / (len(norms) - 1)
    return (norms - expected).fill_diagonal_(0)


def contacts(model: Model, apart: int = 1) -> pd.DataFrame:
    return ranked_pairs(contact_scores(model).numpy(), apart)


def ranked_pairs(scores: Array, apart: int) -> pd.DataFrame:
    """The pairs of sites, from 1, that are at least that far apart, best first."""
    require(0 < apart < len(scores), f"apart must be from 1 to {len(scores) - 1}, not {apart}.")
    first, second = np.triu_indices(len(scores), apart)
    table = pd.DataFrame({"i": first + 1, "j": second + 1, "score": scores[first, second]})
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def anomalies(model: Model, rows: Rows) -> pd.DataFrame:
    """F. A site costs what its best other letter would gain at least: that at the mean activity."""
    sites = sites_of(model)
    rbm, energies = model.machine.rbm_for("Reading a family"), free_energies(model, rows)
    whole = completed(
        model, rows, FILLING_STEPS, seeded("anomalies", device=model.machine.device), mean=True
    )
    scores = free_energies(model, whole) if rows.observed else energies

    def costs(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.blocks[SITES].field(rbm.phase(visible).activity)
        return sites.by_site(field).amax(-1) - sites.by_site(field * visible[SITES]).sum(-1)

    table = anomaly_table(
        energies, scores, costliest(model.apply(costs, whole), [*model.schema.spans])
    )
    return table.assign(rank=table.anomaly_score.rank(method="min").astype(int))
