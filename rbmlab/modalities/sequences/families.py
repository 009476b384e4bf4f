"""What a model of a sequence family says of mutations and of contacts."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.likelihood.attribution import score_changes
from rbmlab.core.rbm import RBM, Visible
from rbmlab.data.rows import Rows
from rbmlab.errors import counted, require
from rbmlab.io.examples import Array, Examples
from rbmlab.memory import require_memory
from rbmlab.modalities.sequences.encoder import GAP, SITES, AlignmentEncoder, alignment_in
from rbmlab.model.anomalies import anomaly_table, costliest_columns, mean_filled
from rbmlab.model.energies import free_energies
from rbmlab.model.model import Model
from rbmlab.progress import Bar
from rbmlab.warnings import warn

MOST_ROWS = 5000
"""Over which the variances of the hidden units are averaged."""


def alignment_encoder_of(model: Model) -> AlignmentEncoder:
    return alignment_in(model.schema)


def _first_rbm(model: Model) -> RBM:
    return model.machine.rbm_for("Reading a family")


def _residues(encoder: AlignmentEncoder) -> list[int]:
    return [at for at, letter in enumerate(encoder.letters) if letter != GAP]


@torch.no_grad()
def mutations(model: Model, wild_type: Examples) -> pd.DataFrame:
    """The change of log p, which is that of -F, for each substitution in the first sequence."""
    encoder, machine = alignment_encoder_of(model), model.in_float64().machine
    if len(wild_type) > 1:
        count, first = len(wild_type), (wild_type.source.names or [""])[0]
        warn(f"Of the {counted(count, 'sequence')}, the first is the wild type: {first!r}.")
    data = {SITES: model.encode(wild_type.inputs[:1]).dense()[SITES].double()}
    rbm = machine.rbm_for("Scoring mutations")
    phase, letters = rbm.phase(machine.from_data(data)), np.array([*encoder.letters])
    states = torch.eye(len(letters)).double()[_residues(encoder)]
    effects = [score_changes(rbm, phase, *span, states) for span in model.schema.spans.values()]
    table = pd.DataFrame(
        {
            "position": np.arange(1, encoder.length + 1).repeat(len(states)),
            "from": np.repeat([*encoder.decode(data)[0]], len(states)),
            "to": np.tile(letters[_residues(encoder)], encoder.length),
            "effect": torch.cat(effects).flatten().numpy().round(6),
        }
    )
    return table[table["from"] != table["to"]].reset_index(drop=True)


@torch.no_grad()
def usage_of(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Var(h | v) of the first layer's units, averaged over the training rows by their weights."""
    rbm, rows = _first_rbm(model), rows.spread(MOST_ROWS)

    def variances(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.hidden_field(visible)
        mean = rbm.hidden.mean(field)
        return rbm.hidden.field_slope(field, mean, torch.ones_like(mean))

    weights = torch.ones(len(rows)) if rows.weights is None else rows.weights.cpu()
    return {"variance": weights @ model.apply(variances, rows).cpu() / weights.sum()}


def site_weights(model: Model) -> Tensor:
    """The first layer's weights in the zero-sum gauge: [hidden, sites, letters]."""
    block = _first_rbm(model).blocks[SITES]
    return alignment_encoder_of(model).by_site(block.units.in_gauge(block.weight.detach()).mT).cpu()


def contact_scores(model: Model) -> Tensor:
    """The norm of each pair's couplings without the gap, less the average product correction.

    To second order, the letters a and b are coupled by sum_j W_aj W_bj Var(h_j | v).
    """
    encoder, rbm = alignment_encoder_of(model), _first_rbm(model)
    require(model.usage, "This checkpoint was saved before any training.")
    require(encoder.length > 1, "A single site has no contacts.")
    groups = rbm.hidden.states(rbm.hidden_size)
    is_one_hot = groups and len(groups) != rbm.hidden_size
    require(not is_one_hot, "Contacts need hidden units that are not one-hot.")
    weights = site_weights(model)[..., _residues(encoder)]
    weights = weights * model.usage["variance"].clamp(min=0).sqrt()[:, None, None]
    require_memory(encoder.length, encoder.length, 64, "Contacts need a shorter alignment.")
    norms, flat = torch.zeros(encoder.length, encoder.length), weights.flatten(1)
    with Bar("Finding contacts") as bar:
        for site, own in enumerate(weights.unbind(1)):  # with itself and the later ones
            bar.update(1 - (1 - site / len(norms)) ** 2)
            squares = (own.mT @ flat[:, site * own.shape[1] :]).square_().sum(0)
            norms[site, site:] = squares.view(-1, own.shape[1]).sum(1).sqrt()
    norms = norms + norms.mT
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
    by_site, rbm = alignment_encoder_of(model).by_site, _first_rbm(model)
    energies, filled = free_energies(model, rows), mean_filled(model, rows)
    scores = free_energies(model, filled) if rows.observed else energies

    def costs(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.blocks[SITES].field(rbm.phase(visible).activity)
        return by_site(field).amax(-1) - by_site(field * visible[SITES]).sum(-1)

    reasons = costliest_columns(model.apply(costs, filled), [*model.schema.spans])
    table = anomaly_table(energies, scores, reasons)
    return table.assign(rank=table.anomaly_score.rank(method="min").astype(int))
