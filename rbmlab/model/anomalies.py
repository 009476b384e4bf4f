"""How strange each row is to the model, and which of its columns make it so."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.random import seeded
from rbmlab.data.encoder import Span
from rbmlab.data.rows import Rows
from rbmlab.io.examples import Examples
from rbmlab.model.energies import completed, free_energies
from rbmlab.model.verdict import SCORE
from rbmlab.warnings import withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

UNSEEN = 10.0
"""The nats that an unseen category costs, times the root of the number of columns.

That is how the spread of ordinary rows' free energies grows, and it is several times that spread.
"""
NOTABLE = 10
"""A column is named if a change makes its row this many times the number of columns likelier."""
NAMED = 3
GRID = 21
FILLING_STEPS = 200


@dataclass
class Clipped:
    """Rows within what training saw, and the nats that each column costs for lying beyond that."""

    rows: Rows
    beyond: dict[str, Tensor]

    @property
    def total(self) -> Tensor:
        return sum(self.beyond.values(), torch.zeros(len(self.rows), dtype=torch.float64))


def clipped(model: Model, inputs: Any, *, all_numbers: bool) -> Clipped:
    """Unseen categories become gaps. Numbers are clipped, unless units without bounds take them."""
    schema, machine = model.schema, model.machine
    inputs = schema.arranged(inputs)
    rows, spans = schema.encode(Examples(inputs), of_gaps=None), schema.spans
    beyond = {name: torch.tensor(own) for name, own in schema.encoder.overshoots(inputs).items()}
    blocks = dict(rows.blocks)
    for name, (low, high) in schema.encoder.ends().items():
        block, values = machine.blocks[name], blocks[name]
        if not all_numbers:
            if not block.units.is_bounded(block.size):
                continue
            low, high = low.clamp(max=0), high.clamp(min=1)
        if isinstance(values, Tensor):
            blocks[name] = values.clamp(low, high)
            excess = (values - blocks[name]).abs_().div_((high - low).clamp(min=1))
        else:
            blocks[name], excess = _clipped_sparse(values, low, high)
        columns = [column for column, span in spans.items() if span.block == name]
        for at in np.unique(np.asarray((excess > 0).sum(0)).nonzero()[-1]).tolist():
            own = excess[:, at] if isinstance(excess, Tensor) else excess[:, [at]].toarray()[:, 0]
            beyond[columns[at]] = torch.as_tensor(own)
    unseen = UNSEEN * math.sqrt(len(spans))
    # Half the range's width beyond it costs as much as an unseen category.
    costs = {k: unseen * (1 + 2 * v.double().nan_to_num(0, 0.5)).log2() for k, v in beyond.items()}
    return Clipped(replace(rows, blocks=blocks), costs)


def _clipped_sparse(values: Any, low: Tensor, high: Tensor) -> tuple[Any, Any]:
    """A sparse block within its ends, and how far each value was moved."""
    inside, ends = values.copy(), [own.numpy()[values.indices] for own in (low, high)]
    inside.data = inside.data.clip(*ends)
    return inside, abs(values - inside)


def free_energy(model: Model, inputs: Any) -> Tensor:
    """F of raw rows. What the units cannot take adds its cost, so it makes no row likelier."""
    found = clipped(model, inputs, all_numbers=False)
    return free_energies(model, found.rows) + found.total


@torch.no_grad()
def anomalies(model: Model, inputs: Any) -> pd.DataFrame:
    """Each raw row's `free_energy`, `anomaly_score` and `strange_columns`; a sequence's `rank`."""
    model.examined().require_fit_for(SCORE, model.schema.encoder.generative_recipe)
    if (table := model.schema.encoder.explain(model, inputs)) is not None:
        return table
    with withheld():  # unseen and far values are what is being looked for
        return anomaly_table(free_energy(model, inputs), *_of_cells(model, inputs))


def anomaly_table(energies: Tensor, scores: Tensor, reasons: list[str]) -> pd.DataFrame:
    columns = {"free_energy": energies, "anomaly_score": scores}
    table = pd.DataFrame({name: own.cpu().numpy() for name, own in columns.items()})
    return table.assign(strange_columns=pd.Series(reasons, dtype=str))


def costliest(costs: Tensor, names: list[str]) -> list[str]:
    values, places = (own.tolist() for own in costs.topk(min(NAMED, len(names))))
    least = math.log(NOTABLE * len(names))
    return [
        "; ".join(names[at] for cost, at in zip(*own, strict=True) if cost >= least)
        for own in zip(values, places, strict=True)
    ]


def _of_cells(model: Model, inputs: Any) -> tuple[Tensor, list[str]]:
    """F with the gaps filled. A column costs what the row would gain by its best other value."""
    found, spans = clipped(model, inputs, all_numbers=True), model.schema.spans
    machine, reasons = model.machine, []
    rows = completed(
        model, found.rows, FILLING_STEPS, seeded("anomalies", device=machine.device), mean=True
    )
    candidates = candidates_of(model)
    for numbers, chunk in rows.chunks(copies=machine.growth):
        changes = machine.attribution(machine.from_data(chunk.to(machine.device).dense()))
        costs = torch.zeros(len(chunk), len(spans), dtype=torch.float64)
        for at, (name, span) in enumerate(spans.items()):
            parts = candidates[name].split(GRID)
            costs[:, at] = torch.cat([changes(*span, c) for c in parts], -1).amax(-1).cpu()
            if (known := (found.rows.observed or {}).get(span.block)) is not None:
                costs[:, at] *= known[numbers, span.units.start]
            if name in found.beyond:
                costs[:, at] += found.beyond[name][numbers]
        reasons += costliest(costs, list(spans))
    return found.total - model.apply(lambda v, _: machine.log_score(v), rows).cpu(), reasons


def candidates_of(model: Model) -> dict[str, Tensor]:
    """Each column's states or, if they have no end, a grid over its range in training."""
    found, ends = dict[str, Tensor](), model.schema.encoder.ends()
    for name, block in model.machine.blocks.items():
        spans: dict[str, Span] = {k: v for k, v in model.schema.spans.items() if v.block == name}
        states = block.units.states(block.size) or []
        if len(states) != len(spans):
            low, high = ends.get(name, torch.tensor([[-3.0], [3.0]]).expand(2, block.size))
            grid = block.units.from_data(
                low.lerp(high, torch.linspace(0, 1, GRID)[:, None]).to(model.machine.device)
            )
            states = [grid[:, span.units] for span in spans.values()]
        found |= {k: own.to(model.machine.device) for k, own in zip(spans, states, strict=True)}
    return found
