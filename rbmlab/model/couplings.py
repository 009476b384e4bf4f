"""The couplings between a model's columns, whether it has them or its hidden units give them.

Two binary columns are coupled by what flipping both does to log p, beyond what flipping each does.
With hidden units that depends on the rest of the row, so it is averaged over the model's samples.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Categorical
from rbmlab.errors import require
from rbmlab.io.examples import Array
from rbmlab.memory import require_memory
from rbmlab.progress import track

if TYPE_CHECKING:
    from rbmlab.data.schema import Schema
    from rbmlab.model.model import Model

FEWEST_SAMPLES, MOST_SAMPLES, STEPS = 8, 500, 100
MOST_FIELDS = 1e9
"""The hidden units' fields that are tried, for all pairs and samples."""


@torch.no_grad()
def couplings(model: Model) -> Array:
    width, encoder = model.schema.width, model.schema.encoder
    require_memory(width, width, 12, "Couplings need fewer columns.")
    if (found := encoder.couplings(model)) is not None:
        return found
    rbm = model.machine.rbm_for("Reading couplings")
    contrasts = _contrasts(model).to(rbm.bias)
    matrix = contrasts.new_zeros(len(contrasts), len(contrasts))
    if rbm.hidden_size:
        matrix += _through_hidden(model, rbm, contrasts)
    if isinstance(rbm, SemiRestricted):
        matrix += contrasts @ rbm.couplings @ contrasts.mT
    scales = _scales(model, contrasts.cpu())
    upper = (matrix.cpu() * scales.outer(scales)).triu(1)
    return (upper + upper.mT).numpy()


def _through_hidden(model: Model, rbm: RBM, contrasts: Tensor) -> Tensor:
    """Above the diagonal."""
    blocks = {name: rbm.blocks[name] for name in model.schema.encoder.blocks()}
    directions = contrasts @ torch.cat([block.weight for block in blocks.values()])
    count = int(2 * MOST_FIELDS / (len(directions) * directions.numel()))
    count, generator = min(MOST_SAMPLES, max(FEWEST_SAMPLES, count)), seeded(device=rbm.bias.device)
    rows, _ = model.machine.sample(count, STEPS, generator, run_chains=fastest_chains())
    flips = {k: sum(block.units.bounds(block.size)) - 2 * rows[k] for k, block in blocks.items()}
    steps = side_by_side(flips) @ contrasts.relu().mT
    steps = steps.where(steps != 0, 1)
    total = directions.new_zeros(len(directions), len(directions))
    log_partition = rbm.hidden.log_partition
    fields, moves = rbm.phase(rows).field[:, None], steps[..., None] * directions
    alone = log_partition(fields + moves) - log_partition(fields)
    for i in track(range(len(directions) - 1), "Reading couplings"):
        moved, later = fields + moves[:, i, None], slice(i + 1, None)
        together = log_partition(moved + moves[:, later]) - log_partition(moved) - alone[:, later]
        total[i, later] = (together / (steps[:, i, None] * steps[:, later])).mean(0)
    return total


def _columns(schema: Schema) -> list[str]:
    names = schema.input_names or []
    return names if {*schema.spans} <= {*names} else [*schema.spans]


def _scales(model: Model, contrasts: Tensor) -> Tensor:
    """From each column's units to its values: -1 and 1 if it has those, and otherwise 0 and 1."""
    schema, machine, plans = model.schema, model.machine, model.schema.encoder.blocks()
    states = torch.stack([contrasts.neg().relu().sum(0), contrasts.relu().sum(0)])
    ends = {}
    for name, own in zip(plans, states.split([p.size for p in plans.values()], 1), strict=True):
        values = machine.blocks[name].units.values or (0, 1)
        ends[name] = min(values) + (max(values) - min(values)) * own
    steps = contrasts.relu() @ side_by_side(ends).diff(dim=0)[0].abs()
    rows = schema.encoder.decode(machine.to_data(ends))
    if isinstance(rows, pd.DataFrame):
        rows = rows.reindex(columns=_columns(schema))
        rows = rows.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    first, second = torch.tensor(rows).flatten(1)
    is_spin = (first.abs() == 1) & (first == -second)
    return torch.where(first > second, -steps, steps) / torch.where(is_spin, 2, 1)


def _contrasts(model: Model) -> Tensor:
    """[columns, units]: how the units change with each column. One that was left out has zeros."""
    schema, blocks = model.schema, model.machine.blocks
    sizes = {name: plan.size for name, plan in schema.encoder.blocks().items()}
    numbers = dict(zip(sizes, torch.arange(schema.width).split([*sizes.values()]), strict=True))
    names = _columns(schema)
    gaps = {
        n
        for span in schema.encoder.never_filled()
        for n in numbers[span.block][span.units].tolist()
    }
    contrasts = torch.zeros(len(names), schema.width)
    for row, name in zip(contrasts, names, strict=True):
        if (span := schema.spans.get(name)) is None:
            continue
        kind = blocks[span.block].units
        units = [n for n in numbers[span.block][span.units].tolist() if n not in gaps]
        is_binary = (
            len(units) <= 2 if isinstance(kind, Categorical) else len(kind.values or ()) == 2
        )
        require(
            is_binary,
            f"Couplings are for sequences and for columns of two values, and {name!r} has others.",
        )
        row[units[-1]] += 1
        row[units[0]] -= int(isinstance(kind, Categorical))
    return contrasts
