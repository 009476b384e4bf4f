"""A model's samples, fills and scores beside those of independent columns.

Each function returns the evidence that the model is clearly the worse, or None.
"""

from dataclasses import replace

import torch
from torch import Generator, Tensor

from rbmlab.data.rows import Rows
from rbmlab.evaluation.cells import Cells, independent
from rbmlab.model.energies import completed
from rbmlab.model.model import Model

PAIRED_COLUMNS = 64
SPOILED = 0.2
"""The share of cells that are hidden to be filled, or changed to be found."""
FILLING_STEPS = 200
MARGIN = 0.05
DEVIATIONS = 2


def of_samples(
    cells: Cells, real: dict[str, Tensor], samples: dict[str, Tensor], generator: Generator
) -> str | None:
    """By the total variation between the tables of each pair of columns."""
    columns, drawn = (cells.by_column(own)[:PAIRED_COLUMNS] for own in (real, samples))
    sizes = torch.tensor([own.shape[1] for own in columns])
    owners = torch.eye(len(columns)).repeat_interleave(sizes, 0)

    def tables(parts: list[Tensor]) -> Tensor:
        counts = (rows := torch.cat(parts, 1)).mT @ rows
        return counts / (owners @ (owners.mT @ counts @ owners) @ owners.mT).clamp(min=1)

    wanted = tables(columns)
    found, trivial = (
        (tables(own) - wanted).abs().sum().item() / (2 * len(columns) ** 2)
        for own in (drawn, independent(columns, len(drawn[0]), generator))
    )
    if found <= (1 + 3 * MARGIN) * trivial + 1.5 / min(len(drawn[0]), len(columns[0])) ** 0.5:
        return None
    return f"{found:.0%} of its samples are misplaced in a pair of columns, against {trivial:.0%}"


def of_fills(model: Model, train: Rows, parts: list[Rows], generator: Generator) -> str | None:
    """By the squared error in hidden cells, on any one of the `parts`."""
    rows = Rows.joined(parts)
    truth, hidden = rows.with_gaps(), _chosen_cells(model, rows, generator)
    observed = {name: own.isfinite() & ~hidden[name] for name, own in truth.items()}
    means = {name: own.nanmean(0).nan_to_num() for name, own in train.with_gaps().items()}
    trivial = {name: own.where(observed[name], means[name]) for name, own in truth.items()}
    holed = Rows(trivial, torch.full_like(rows.labels, -1), observed=observed)
    fills = completed(model, holed, FILLING_STEPS, generator, mean=True).blocks
    errors = torch.stack(
        [sum((own[k] - truth[k]).square().nansum(1) for k in truth) for own in (fills, trivial)]  # type: ignore[misc]
    )
    for found, base in errors.split([*map(len, parts)], 1):
        noise = (found - base).std() / len(base) ** 0.5
        if (
            not found.mean()
            <= (1 + MARGIN) * base.mean() + DEVIATIONS * noise.nan_to_num(1e9) + 1e-3
        ):
            return f"its fills have {found.mean() / base.mean():.1f} times the squared error"
    return None


def of_scores(model: Model, train: Rows, rows: Rows, generator: Generator) -> str | None:
    """By how often a spoiled row is found stranger than the real one that it was made of."""
    real, usual, chosen = rows.dense(), train.dense(), _chosen_cells(model, rows, generator)
    others = rows.take(torch.randperm(len(rows), generator=generator)).dense()
    spoiled = {
        "cells of other rows": others,
        "random cells": {k: _uniform(model, k, v, len(rows), generator) for k, v in usual.items()},
    }

    def strangeness(blocks: dict[str, Tensor]) -> Tensor:
        own = replace(rows, blocks=blocks)
        scores = -model.apply(lambda visible, _: model.machine.log_score(visible), own)
        return torch.stack([scores.float(), sum(map(_surprise, blocks.values(), usual.values()))])  # type: ignore[list-item]

    before = strangeness(real)
    for kind, blocks in spoiled.items():
        after = strangeness({k: own.where(chosen[k], real[k]) for k, own in blocks.items()})
        wins = (after[..., None] - before[:, None]).sign().add(1).div(2).mean(-1)
        (found, base), noise = wins.mean(1).tolist(), (wins[0] - wins[1]).std() / len(rows) ** 0.5
        if not found >= base - MARGIN - DEVIATIONS * noise.nan_to_num(1):
            return f"it finds rows with {kind} with an AUC of {found:.2f}, against {base:.2f}"
    return None


def _chosen_cells(model: Model, rows: Rows, generator: Generator) -> dict[str, Tensor]:
    """For each block, the units of some cells, and of at least one in each row."""
    spans = model.schema.spans.values()
    luck = torch.rand(len(rows), len(spans), generator=generator)
    chosen = (luck < SPOILED) | (luck == luck.amin(1, keepdim=True))
    owners = {
        name: torch.zeros(own.shape[1], dtype=torch.long) for name, own in rows.blocks.items()
    }
    for at, (name, units) in enumerate(spans):
        owners[name][units] = at
    return {name: chosen[:, own] for name, own in owners.items()}


def _is_discrete(values: Tensor) -> bool:
    return bool(((values == 0) | (values == 1)).float().mean() > 0.9)


def _uniform(model: Model, name: str, usual: Tensor, count: int, generator: Generator) -> Tensor:
    """A block's states, all equally likely, or its numbers anywhere in their range."""
    units = model.machine.blocks[name].units
    if _is_discrete(usual) and units.states(usual.shape[1]):
        return units.to_data(units.sample(usual.new_zeros(count, usual.shape[1]), generator))
    low, high = usual.aminmax(dim=0)
    return low.lerp(high, torch.rand(count, len(low), generator=generator))


def _surprise(values: Tensor, usual: Tensor) -> Tensor:
    """-log p under independent bits or independent normal numbers, less a constant."""
    if _is_discrete(usual):
        shares = (usual.clamp(0, 1).sum(0) + 0.5) / (len(usual) + 1)
        return -values @ shares.logit()
    return ((values - usual.mean(0)).square() / (2 * usual.var(0, correction=0) + 1e-3)).sum(1)
