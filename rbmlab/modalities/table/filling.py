"""Filling the gaps of a binned table. A row's known cells are the conditions of some samples."""

import numpy as np
import pandas as pd
import torch
from torch import Generator

from rbmlab.backends.choice import fastest_chains
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.conditions import Conditions
from rbmlab.modalities.table.sampling import TableSampler
from rbmlab.modalities.table.steering import Plan
from rbmlab.model.imputing import for_filling
from rbmlab.model.model import Model
from rbmlab.progress import track
from rbmlab.warnings import withheld

DRAWS_FOR_MEAN, DRAWS_FOR_ONE = 24, 4
"""Of a row's draws, only those count that break the fewest rules."""


@torch.no_grad()
def fill_gaps(
    model: Model, examples: Examples, steps: int | None, generator: Generator, *, mean: bool
) -> pd.DataFrame:
    sampler = TableSampler(model, None, steps, None, False, generator, fastest_chains())
    encoder, coding = sampler.encoder, sampler.encoder.coding
    with withheld():
        numbers = encoder.numbers(model.schema.arranged(examples.inputs))
    cells = {
        name: np.where(np.isinf(numbers[name]), np.nan, numbers[name]) for name in encoder.used
    }
    if not len(incomplete := np.flatnonzero(np.isnan(sum(cells.values())))):
        return encoder.from_numbers(cells)
    conditions = Conditions(cells, cells, np.ones(len(examples), bool))
    labels = torch.from_numpy(model.schema.class_numbers(examples.labels, len(examples)))
    steering = sampler.steering({}, for_filling(model).machine.rbm_for("Imputation"))
    copies, size = DRAWS_FOR_MEAN if mean else DRAWS_FOR_ONE, sampler.most_chains // DRAWS_FOR_MEAN
    for rows in track(np.array_split(incomplete, 1 + len(incomplete) // size)):
        plan = Plan.of(sampler, conditions.take(rows))
        _, values, faults = steering.run(plan, labels[rows].to(generator.device), copies)
        for name in cells:
            draws = values[name].reshape(-1, copies)
            costs = np.where(np.isfinite(draws), faults.reshape(-1, copies), np.inf)
            counts = costs == costs.min(1, keepdims=True)
            draws = np.where(np.isfinite(draws), draws, _median(steering.pool_values[name]))
            if mean and name not in encoder.categories:
                fills = np.average(draws, 1, counts)
                fills = coding.fields[name].grid.round(fills) if name in coding.fields else fills
            else:
                votes = ((draws[..., None] == draws[:, None]) & counts[:, None]).sum(-1)
                fills = draws[np.arange(len(rows)), (votes if mean else counts).argmax(1)]
            cells[name][rows] = coding.column(name, {name: fills})
    return encoder.from_numbers(cells)


def _median(cells: Array) -> float:
    known = np.sort(cells[np.isfinite(cells)])
    return float(known[len(known) // 2]) if len(known) else np.nan
