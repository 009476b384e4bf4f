"""A model's samples, fills and scores beside those of independent columns.

Each function returns the evidence that the model is clearly the worse, or None.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Generator, Tensor

from rbmlab.data.rows import Rows
from rbmlab.evaluation.cells import Cells, independent
from rbmlab.model.anomalies import FILLING_STEPS
from rbmlab.model.energies import fill_missing
from rbmlab.model.model import Model

PAIRED_COLUMNS = 64
CORRUPTED = 0.2
"""The share of cells that are hidden to be filled, or corrupted to be detected."""
MARGIN = 0.05
DEVIATIONS = 2


def check_samples(
    cells: Cells, real: dict[str, Tensor], samples: dict[str, Tensor], generator: Generator
) -> str | None:
    """By the total variation between the tables of each pair of columns."""
    columns = cells.by_column(real)[:PAIRED_COLUMNS]
    drawn = cells.by_column(samples)[:PAIRED_COLUMNS]
    sizes = torch.tensor([column.shape[1] for column in columns])
    owners = torch.eye(len(columns)).repeat_interleave(sizes, 0)

    def tables(parts: list[Tensor]) -> Tensor:
        rows = torch.cat(parts, 1)
        counts = rows.mT @ rows
        return counts / (owners @ (owners.mT @ counts @ owners) @ owners.mT).clamp(min=1)

    wanted = tables(columns)
    distance, baseline = (
        (tables(parts) - wanted).abs().sum().item() / (2 * len(columns) ** 2)
        for parts in (drawn, independent(columns, len(drawn[0]), generator))
    )
    if distance <= (1 + 3 * MARGIN) * baseline + 1.5 / min(len(drawn[0]), len(columns[0])) ** 0.5:
        return None
    return (
        f"{distance:.0%} of its samples are misplaced in a pair of columns, against {baseline:.0%}"
    )


def check_fills(model: Model, train: Rows, parts: list[Rows], generator: Generator) -> str | None:
    """By the squared error in hidden cells, on any one of the `parts`."""
    rows = Rows.joined(parts)
    truth, hidden = rows.with_missing(), _chosen_cells(model, rows, generator)
    observed = {name: block.isfinite() & ~hidden[name] for name, block in truth.items()}
    means = {name: block.nanmean(0).nan_to_num() for name, block in train.with_missing().items()}
    by_means = {name: block.where(observed[name], means[name]) for name, block in truth.items()}
    masked = Rows(by_means, torch.full_like(rows.labels, -1), observed=observed)
    by_model = fill_missing(model, masked, FILLING_STEPS, generator, mean=True).blocks

    def squared_errors(fills: dict[str, Tensor]) -> Tensor:
        return sum((fills[name] - truth[name]).square().nansum(1) for name in truth)  # type: ignore[return-value]

    both = torch.stack([squared_errors(by_model), squared_errors(by_means)])
    for errors, baseline in both.split([*map(len, parts)], 1):
        noise = ((errors - baseline).std() / len(baseline) ** 0.5).nan_to_num(1e9)
        if not errors.mean() <= (1 + MARGIN) * baseline.mean() + DEVIATIONS * noise + 1e-3:
            return f"its fills have {errors.mean() / baseline.mean():.1f} times the squared error"
    return None


def check_scores(model: Model, train: Rows, rows: Rows, generator: Generator) -> str | None:
    """By how often a corrupted row gets a higher anomaly score than the real rows."""
    real, seen, chosen = rows.dense(), train.dense(), _chosen_cells(model, rows, generator)
    others = rows.take(torch.randperm(len(rows), generator=generator)).dense()
    random = {name: _uniform(model, name, seen[name], len(rows), generator) for name in seen}

    surprises = [*map(_surprise, seen.values())]

    def anomaly_scores(blocks: dict[str, Tensor]) -> Tensor:
        """The model's and the baseline's: [2, rows]."""
        scored = replace(rows, blocks=blocks)
        scores = -model.apply(lambda visible, _: model.machine.log_score(visible), scored)
        by_block = [of(values) for of, values in zip(surprises, blocks.values(), strict=True)]
        return torch.stack([scores.float(), torch.stack(by_block).sum(0)])

    before = anomaly_scores(real)
    for kind, blocks in {"cells of other rows": others, "random cells": random}.items():
        corrupted = {name: block.where(chosen[name], real[name]) for name, block in blocks.items()}
        after = anomaly_scores(corrupted)
        wins = (after[..., None] - before[:, None]).sign().add(1).div(2).mean(-1)
        auc, baseline = wins.mean(1).tolist()
        noise = ((wins[0] - wins[1]).std() / len(rows) ** 0.5).nan_to_num(1)
        if not auc >= baseline - MARGIN - DEVIATIONS * noise:
            return f"it finds rows with {kind} with an AUC of {auc:.2f}, against {baseline:.2f}"
    return None


def _chosen_cells(model: Model, rows: Rows, generator: Generator) -> dict[str, Tensor]:
    """For each block, the units of some cells, and of at least one in each row."""
    spans = model.schema.spans.values()
    noise = torch.rand(len(rows), len(spans), generator=generator)
    chosen = (noise < CORRUPTED) | (noise == noise.amin(1, keepdim=True))
    owners = {name: torch.zeros(block.shape[1]).long() for name, block in rows.blocks.items()}
    for column, (name, units) in enumerate(spans):
        owners[name][units] = column
    return {name: chosen[:, columns] for name, columns in owners.items()}


def _is_discrete(values: Tensor) -> bool:
    return bool((values * (1 - values)).count_nonzero() < 0.1 * values.numel())


def _uniform(model: Model, name: str, train: Tensor, count: int, generator: Generator) -> Tensor:
    """A block's states, all equally likely, or its numbers anywhere in their range."""
    units = model.machine.blocks[name].units
    if _is_discrete(train) and units.states(train.shape[1]):
        return units.to_data(units.sample(train.new_zeros(count, train.shape[1]), generator))
    low, high = train.aminmax(dim=0)
    return low.lerp(high, torch.rand(count, len(low), generator=generator))


def _surprise(train: Tensor) -> Callable[[Tensor], Tensor]:
    """-log p under independent bits or independent normal numbers, less a constant."""
    if _is_discrete(train):
        logits = ((train.clamp(0, 1).sum(0) + 0.5) / (len(train) + 1)).logit()
        return lambda values: -values @ logits
    mean = train.mean(0)
    variance = (train - mean).square_().mean(0)
    return lambda values: ((values - mean).square() / (2 * variance + 1e-3)).sum(1)
