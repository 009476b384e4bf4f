"""How strange each row is to the first RBM, and which of its columns make it so."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.labels import LABEL, code_scores, label_block
from rbmlab.core.likelihood.attribution import changes_of, word_costs
from rbmlab.core.likelihood.scores import log_score
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Phase, Visible
from rbmlab.data.encoder import Span
from rbmlab.data.rows import Examples, Rows
from rbmlab.modalities.sequences.encoder import SITES, AlignmentEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.model.energies import completed, free_energies
from rbmlab.model.model import Model
from rbmlab.model.verdict import SCORE
from rbmlab.warnings import withheld

UNSEEN = 10.0
"""The nats that an unseen category costs, times the root of the number of columns.

That is how the spread of ordinary rows' free energies grows, and it is several times that spread.
"""
NOTABLE = 10
"""A column is named if a change makes its row this many times the number of columns likelier."""
NAMED = 3
GRID = 21
STEPS = 200


@dataclass
class Surveyed:
    """Rows within what training saw, and the nats that each column costs for lying beyond that."""

    rows: Rows
    beyond: dict[str, Tensor]

    @property
    def total(self) -> Tensor:
        return sum(self.beyond.values(), torch.zeros(len(self.rows), dtype=torch.float64))


def surveyed(model: Model, inputs: Any, *, all_numbers: bool) -> Surveyed:
    """Unseen categories become gaps. Numbers are clipped, unless units without bounds take them."""
    schema, machine = model.schema, model.machine
    inputs = schema.arranged(inputs)
    rows, spans = schema.encode(Examples(inputs), of_gaps=None), schema.spans
    beyond = {name: torch.tensor(own) for name, own in schema.encoder.overshoots(inputs).items()}
    blocks = dict(rows.blocks)
    for name, (low, high) in schema.encoder.ends().items():
        block, values = machine.first.blocks[name], blocks[name]
        if not all_numbers:
            if not block.units.is_bounded(block.size):
                continue
            low, high = low.clamp(max=0), high.clamp(min=1)
        if isinstance(values, Tensor):
            blocks[name] = values.clamp(low, high)
            excess = (values - blocks[name]).abs_().div_((high - low).clamp(min=1))
        else:
            blocks[name], excess = _clipped(values, low, high)
        columns = [column for column, span in spans.items() if span.block == name]
        for at in np.unique(np.asarray((excess > 0).sum(0)).nonzero()[-1]).tolist():
            own = excess[:, at] if isinstance(excess, Tensor) else excess[:, [at]].toarray()[:, 0]
            beyond[columns[at]] = torch.as_tensor(own)
    unseen = UNSEEN * math.sqrt(len(spans))
    # Half the range's width beyond it costs as much as an unseen category.
    costs = {k: unseen * (1 + 2 * v.double().nan_to_num(0, 0.5)).log2() for k, v in beyond.items()}
    return Surveyed(replace(rows, blocks=blocks), costs)


def _clipped(values: Any, low: Tensor, high: Tensor) -> tuple[Any, Any]:
    """A sparse block within its ends, and how far each value was moved."""
    inside, ends = values.copy(), [own.numpy()[values.indices] for own in (low, high)]
    inside.data = inside.data.clip(*ends)
    return inside, abs(values - inside)


def free_energy(model: Model, inputs: Any) -> Tensor:
    """F of raw rows. What the units cannot take adds its cost, so it makes no row likelier."""
    found = surveyed(model, inputs, all_numbers=False)
    return free_energies(model, found.rows) + found.total


@torch.no_grad()
def anomalies(model: Model, inputs: Any) -> pd.DataFrame:
    """Each raw row's `free_energy`, `anomaly_score` and `strange_columns`; a sequence's `rank`."""
    model.examined().require_fit_for(SCORE, model.schema.encoder.generative_recipe)
    if isinstance(encoder := model.schema.encoder, AlignmentEncoder):
        return _of_sequences(model, encoder, model.encode(inputs))
    with withheld():  # unseen and far values are what is being looked for
        energies = free_energy(model, inputs)
        is_text = isinstance(encoder, BagOfWordsEncoder)
        scores, reasons = (_of_documents if is_text else _of_cells)(model, inputs)
    return _table(energies, scores, reasons)


def _table(energies: Tensor, scores: Tensor, reasons: list[str]) -> pd.DataFrame:
    columns = {"free_energy": energies, "anomaly_score": scores}
    table = pd.DataFrame({name: own.numpy() for name, own in columns.items()})
    return table.assign(strange_columns=pd.Series(reasons, dtype=str))


def _phase(rbm: RBM, visible: Visible) -> Phase:
    """With any label block at its likeliest class."""
    if (label := label_block(rbm)) is not None:
        visible = visible | {LABEL: label.codes[code_scores(rbm, visible, label.codes).argmax(-1)]}
    return rbm.phase(visible)


def _named(costs: Tensor, names: list[str]) -> list[str]:
    values, places = (own.tolist() for own in costs.topk(min(NAMED, len(names))))
    least = math.log(NOTABLE * len(names))
    return [
        "; ".join(names[at] for cost, at in zip(*own, strict=True) if cost >= least)
        for own in zip(values, places, strict=True)
    ]


def _of_cells(model: Model, inputs: Any) -> tuple[Tensor, list[str]]:
    """F with the gaps filled. A column costs what the row would gain by its best other value."""
    found, spans = surveyed(model, inputs, all_numbers=True), model.schema.spans
    machine, rbm, reasons = model.machine, model.machine.first, []
    rows = completed(model, found.rows, STEPS, seeded("anomalies"), mean=True)
    candidates = candidates_of(model)
    for numbers, chunk in rows.chunks(copies=machine.growth):
        changes = changes_of(rbm, _phase(rbm, machine.from_data(chunk.dense())))
        costs = torch.zeros(len(chunk), len(spans), dtype=torch.float64)
        for at, (name, span) in enumerate(spans.items()):
            parts = candidates[name].split(GRID)
            costs[:, at] = torch.cat([changes(*span, c) for c in parts], -1).amax(-1)
            if (known := (found.rows.observed or {}).get(span.block)) is not None:
                costs[:, at] *= known[numbers, span.units.start]
            if name in found.beyond:
                costs[:, at] += found.beyond[name][numbers]
        reasons += _named(costs, list(spans))
    return found.total - model.apply(lambda v, _: log_score(rbm, v), rows), reasons


def candidates_of(model: Model) -> dict[str, Tensor]:
    """Each column's states or, if they have no end, a grid over its range in training."""
    found, ends = dict[str, Tensor](), model.schema.encoder.ends()
    for name, block in model.machine.first.blocks.items():
        spans: dict[str, Span] = {k: v for k, v in model.schema.spans.items() if v.block == name}
        states = block.units.states(block.size) or []
        if len(states) != len(spans):
            low, high = ends.get(name, torch.tensor([[-3.0], [3.0]]).expand(2, block.size))
            grid = block.units.from_data(low.lerp(high, torch.linspace(0, 1, GRID)[:, None]))
            states = [grid[:, span.units] for span in spans.values()]
        found |= dict(zip(spans, states, strict=True))
    return found


def _of_sequences(model: Model, sites: AlignmentEncoder, rows: Rows) -> pd.DataFrame:
    """F. A site costs what its best other letter would gain at least: that at the mean activity."""
    rbm, energies = model.machine.first, free_energies(model, rows)
    whole = completed(model, rows, STEPS, seeded("anomalies"), mean=True)
    scores = free_energies(model, whole) if rows.observed else energies

    def costs(visible: Visible, _: Tensor) -> Tensor:
        field = rbm.blocks[SITES].field(rbm.phase(visible).activity)
        return sites.by_site(field).amax(-1) - sites.by_site(field * visible[SITES]).sum(-1)

    table = _table(energies, scores, _named(model.apply(costs, whole), [*model.schema.spans]))
    return table.assign(rank=table.anomaly_score.rank(method="min").astype(int))


def _of_documents(model: Model, inputs: Any) -> tuple[Tensor, list[str]]:
    """The nats that a word costs on average. One outside the vocabulary counts as its rarest."""
    encoder, rbm = model.schema.encoder, model.machine.first
    assert isinstance(encoder, BagOfWordsEncoder)
    rows, unknown = model.encode(inputs), encoder.unknown(model.schema.arranged(inputs))
    rarest = -rbm.blocks["words"].base_field.log_softmax(-1).min().item()
    scores, reasons = torch.empty(len(rows), dtype=torch.float64), []
    for numbers, chunk in rows.chunks():
        counts = (visible := model.machine.from_data(chunk.dense()))["words"]
        each = word_costs(rbm, _phase(rbm, visible), "words")
        others = counts.new_tensor([sum(unknown[number].values()) for number in numbers])
        mean = ((counts * each).sum(-1) + others * rarest) / (counts.sum(-1) + others)
        scores[numbers] = mean.nan_to_num(rarest).double()
        worst = (each * (counts > 0)).topk(min(NAMED, counts.shape[1]))
        for number, costs, places in zip(*(own.tolist() for own in (numbers, *worst)), strict=True):
            words = {
                encoder.vocabulary[at]: cost for at, cost in zip(places, costs, strict=True) if cost
            }
            words |= {word: rarest + count for word, count in unknown[number].items()}
            reasons.append("; ".join(sorted(words, key=words.__getitem__, reverse=True)[:NAMED]))
    return scores, reasons
