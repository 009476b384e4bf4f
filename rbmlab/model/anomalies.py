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
from rbmlab.data.rows import Rows
from rbmlab.io.examples import Array, Examples
from rbmlab.model.cells import Strangeness
from rbmlab.model.energies import fill_missing, free_energies
from rbmlab.model.verdict import SCORE
from rbmlab.progress import titled
from rbmlab.warnings import withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

UNSEEN_COST = 10.0
"""The nats that an unseen category costs, times the root of the number of columns.

That is how the spread of ordinary rows' free energies grows, and it is several times that spread.
"""
NOTABLE_RATIO = 10
"""A column is named if a change makes its row this many times the number of columns likelier."""
MOST_NAMED = 3
ALARM = 0.05
"""The p-value from which a row counts as strange."""
GRID_POINTS = 21
FILLING_STEPS = 200


@dataclass
class Clipped:
    """Rows within the training range, and the nats that each column costs for lying outside it."""

    rows: Rows
    costs: dict[str, Tensor]

    @property
    def total_cost(self) -> Tensor:
        return sum(self.costs.values(), torch.zeros(len(self.rows), dtype=torch.float64))


def clip_rows(model: Model, inputs: Any, *, all_numbers: bool = False) -> Clipped:
    """Unseen categories become missing. Numbers are clipped, by default only on bounded units."""
    schema = model.schema
    inputs = schema.arranged(inputs)
    rows, spans = schema.encode(Examples(inputs), missing_note=None), schema.spans
    overshoots = {
        column: torch.tensor(values) for column, values in schema.encoder.overshoots(inputs).items()
    }
    blocks = dict(rows.blocks)
    for name, (low, high) in schema.encoder.ends().items():
        block, values = model.machine.blocks[name], blocks[name]
        if not all_numbers:
            if not block.units.is_bounded(block.size):
                continue
            low, high = low.clamp(max=0), high.clamp(min=1)
        if isinstance(values, Tensor):
            blocks[name] = values.clamp(low, high)
            excess = (values - blocks[name]).abs_().div_((high - low).clamp(min=1))
        else:
            blocks[name], units = values.copy(), values.indices
            blocks[name].data = values.data.clip(low.numpy()[units], high.numpy()[units])
            excess = abs(values - blocks[name])
        columns = [column for column, span in spans.items() if span.block == name]
        for at in np.unique(np.asarray((excess > 0).sum(0)).nonzero()[-1]).tolist():
            cells = excess[:, at] if isinstance(excess, Tensor) else excess[:, [at]].toarray()[:, 0]
            overshoots[columns[at]] = torch.as_tensor(cells)
    unseen_cost = UNSEEN_COST * math.sqrt(len(spans))
    # Half the range's width beyond it costs as much as an unseen category.
    costs = {
        column: unseen_cost * (1 + 2 * widths.double().nan_to_num(0, 0.5)).log2()
        for column, widths in overshoots.items()
    }
    return Clipped(replace(rows, blocks=blocks), costs)


def free_energy(model: Model, inputs: Any) -> Tensor:
    """F of raw rows. What the units cannot take adds its cost, so it makes no row likelier."""
    clipped = clip_rows(model, inputs)
    return free_energies(model, clipped.rows) + clipped.total_cost


@torch.no_grad()
def anomalies(model: Model, inputs: Any) -> pd.DataFrame:
    """What `rbmlab score` writes of each raw row."""
    model.require_fit_for(SCORE)
    if (table := model.schema.encoder.explain(model, inputs)) is not None:
        return table
    with withheld():  # unseen and far values are what is being looked for
        if model.cells:
            table = cell_table(model.cells.strangeness(model, inputs), model.cells.held_out_scores)
            table.insert(0, "free_energy", free_energy(model, inputs).numpy())
            return table
        table = _explained_by_column(model, inputs)
    if held_out := model.examined().held_out_scores:
        table.insert(2, "p_value", p_values(table["anomaly_score"].to_numpy(), np.array(held_out)))
    return table


def p_values(scores: Array, held_out: Array) -> Array:
    """Conformal: (1 + the sorted held-out scores that are no lower) / (1 + all of them)."""
    return np.asarray(1 - held_out.searchsorted(scores) / (1 + len(held_out)))


def threshold(held_out: Array) -> float:
    """The score above which the p-value is `ALARM` or less or, with few rows, as low as can be."""
    return float(held_out[-max(1, int(ALARM * (1 + len(held_out))))])


def cell_table(strangeness: Strangeness, held_out: Array) -> pd.DataFrame:
    """Only a row above the `threshold` has strange columns, and it has at least one."""
    scores, names = strangeness.scores, [*strangeness.costs]
    costs = np.column_stack([*strangeness.costs.values()])
    reasons = np.full(len(scores), "", object)
    for row in np.flatnonzero(scores > threshold(held_out)):
        first, *others = np.argsort(-costs[row])[:MOST_NAMED]
        least = max(math.log(NOTABLE_RATIO * len(names)), costs[row, first] * 0.6)
        reasons[row] = "; ".join(
            [names[first], *(names[at] for at in others if costs[row, at] >= least)]
        )
    columns = {"anomaly_score": scores, "p_value": p_values(scores, held_out)}
    return pd.DataFrame(columns | {"strange_columns": pd.array(reasons, dtype="str")})


def anomaly_table(energies: Tensor, scores: Tensor, reasons: list[str]) -> pd.DataFrame:
    columns = {"free_energy": energies.cpu().numpy(), "anomaly_score": scores.cpu().numpy()}
    return pd.DataFrame(columns).assign(strange_columns=pd.Series(reasons, dtype=str))


def costliest_columns(costs: Tensor, names: list[str]) -> list[str]:
    """For each row of costs, [rows, columns], the names of the highest that are notable."""
    top = costs.topk(min(MOST_NAMED, len(names)))
    least = math.log(NOTABLE_RATIO * len(names))
    return [
        "; ".join(names[at] for cost, at in zip(row, columns, strict=True) if cost >= least)
        for row, columns in zip(top.values.tolist(), top.indices.tolist(), strict=True)
    ]


def mean_filled(model: Model, rows: Rows) -> Rows:
    generator = seeded("anomalies", device=model.machine.device)
    return fill_missing(model, rows, FILLING_STEPS, generator, mean=True)


@titled("Finding strange columns")
def _explained_by_column(model: Model, inputs: Any) -> pd.DataFrame:
    """The score is F with missing cells filled. A column costs what its best other value gains."""
    machine, spans, energies = model.machine, model.schema.spans, free_energy(model, inputs)
    clipped = clip_rows(model, inputs, all_numbers=True)
    rows, candidates, reasons = mean_filled(model, clipped.rows), candidate_values(model), []
    for numbers, chunk in rows.chunks(copies=machine.growth):
        changes = machine.attribution(machine.from_data(chunk.to(machine.device).dense()))
        costs = torch.zeros(len(chunk), len(spans), dtype=torch.float64)
        for at, (name, span) in enumerate(spans.items()):
            gains = [changes(*span, states) for states in candidates[name].split(GRID_POINTS)]
            costs[:, at] = torch.cat(gains, -1).amax(-1).cpu()
            if (observed := (clipped.rows.observed or {}).get(span.block)) is not None:
                costs[:, at] *= observed[numbers, span.units.start]
            if name in clipped.costs:
                costs[:, at] += clipped.costs[name][numbers]
        reasons += costliest_columns(costs, list(spans))
    scores = energy_scores(model, replace(rows, observed=None)) + clipped.total_cost
    return anomaly_table(energies, scores, reasons)


def energy_scores(model: Model, rows: Rows) -> Tensor:
    """F with any missing cells filled."""
    filled = mean_filled(model, rows)
    return -model.apply(lambda visible, _: model.machine.log_score(visible), filled).cpu()


def candidate_values(model: Model) -> dict[str, Tensor]:
    """Each column's states or, if it is continuous, a grid over its range in training."""
    candidates, ends, device = {}, model.schema.encoder.ends(), model.machine.device
    for name, block in model.machine.blocks.items():
        spans = {column: span for column, span in model.schema.spans.items() if span.block == name}
        states = block.units.states(block.size) or []
        if len(states) != len(spans):
            low, high = ends.get(name, torch.tensor([[-3.0], [3.0]]).expand(2, block.size))
            grid = low.lerp(high, torch.linspace(0, 1, GRID_POINTS)[:, None])
            grid = block.units.from_data(grid.to(device))
            states = [grid[:, span.units] for span in spans.values()]
        for column, values in zip(spans, states, strict=True):
            candidates[column] = values.to(device)
    return candidates
