"""Where single columns and pairs of columns differ between real and synthetic rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE, roundest
from rbmlab.data.reading import TIME, Form
from rbmlab.data.times import as_dates
from rbmlab.io.examples import Array

BINS, MOST_CATEGORIES = 10, 20
MOST_PAIRED, MOST_PAIRED_ROWS = 100, 20_000
MOST_LISTED = 5


@dataclass
class Marginal:
    """One column of both tables."""

    name: str
    real: Array
    synthetic: Array
    categories: list[str] | None
    form: Form

    @cached_property
    def groups(self) -> tuple[list[str], Array, Array]:
        """Words for a few groups of cells, and the group of each real and each synthetic one."""
        both, known = (self.real, self.synthetic), self.real[~np.isnan(self.real)]
        if self.categories is None:
            edges = _edges(known) if len(known) else np.empty(0)
            ends = pairwise([None, *self._written(edges), None])
            labels = [_interval(low, high) for low, high in ends]
            places = [edges.searchsorted(cells) for cells in both]
        else:
            counts = np.bincount(known.astype(int), minlength=len(self.categories))
            common = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            labels = [*(f"is {self.categories[at]}" for at in common), "is something else"]
            group_of = np.full(len(counts), len(common))
            group_of[common] = np.arange(len(common))
            places = [group_of[np.nan_to_num(cells).astype(int)] for cells in both]
        real, synthetic = (
            np.where(np.isnan(cells), len(labels), at)
            for cells, at in zip(both, places, strict=True)
        )
        return [f"{self.name} {label}" for label in (*labels, "is empty")], real, synthetic

    def _written(self, numbers: Array) -> list[str]:
        if self.form.get("kind") == TIME:
            return [*as_dates(numbers, self.form)]
        return [f"{number:.12g}" for number in numbers]


def _edges(numbers: Array) -> Array:
    """Round numbers near the deciles, so that none is a single row's."""
    levels = np.arange(1, BINS) / BINS
    lows, highs = (np.quantile(numbers, levels + side, method="nearest") for side in (-0.03, 0.03))
    edges = np.unique([*map(roundest, lows, highs)])
    return edges[edges < numbers.max()] if len(edges) > 1 else edges


def _interval(low: str | None, high: str | None) -> str:
    if low is None:
        return "is not empty" if high is None else f"is at most {high}"
    return f"is above {low}" + ("" if high is None else f" and at most {high}")


def _finding(
    labels: list[str], real: Array, synthetic: Array, differences: Array, counts: tuple[int, int]
) -> dict[str, Any]:
    """From each group's share. `by_chance` is how far apart two samples of one table lie."""
    pooled = np.average([real, synthetic], 0, counts)
    noise = np.sqrt(pooled * (1 - pooled) * (1 / counts[0] + 1 / counts[1]))
    is_few = (real > 0) & (real * counts[0] < MIN_PEOPLE - 0.5)  # who must not be singled out
    worst = int(np.where(is_few | (pooled == 0), -9, np.abs(synthetic - real) - 2 * noise).argmax())
    return {
        "distance": float(np.abs(differences).sum() / 2),
        "by_chance": float(noise.sum() / np.sqrt(2 * np.pi)),
        "where": labels[worst],
        "real_share": float(real[worst]),
        "synthetic_share": float(synthetic[worst]),
    }


def _worst(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(findings, key=lambda found: found["by_chance"] - found["distance"])[:MOST_LISTED]


def worst_columns(marginals: list[Marginal]) -> list[dict[str, Any]]:
    """By the total variation: the share of rows that would have to move to another group."""
    findings = []
    for marginal in marginals:
        labels, *groups = marginal.groups
        real, synthetic = (np.bincount(at, minlength=len(labels)) / len(at) for at in groups)
        counts = len(marginal.real), len(marginal.synthetic)
        found = _finding(labels, real, synthetic, synthetic - real, counts)
        findings.append({"column": marginal.name} | found)
    return _worst(findings)


def worst_pairs(marginals: list[Marginal]) -> list[dict[str, Any]]:
    """The same for how two columns depend on each other, beyond the errors of each alone."""
    findings = []
    for first, second in combinations(marginals[:MOST_PAIRED], 2):
        if second.name.startswith(f"{first.name} ("):  # a time, and its own weekday or hour
            continue
        (rows, *down), (columns, *across) = first.groups, second.groups
        tables, counts = [], []
        for i, j in zip(down, across, strict=True):
            every = slice(None, None, 1 + len(i) // MOST_PAIRED_ROWS)
            cells = np.bincount(i[every] * len(columns) + j[every], None, len(rows) * len(columns))
            tables.append(cells.reshape(len(rows), -1) / cells.sum())
            counts.append(cells.sum())
        real, synthetic = (table - np.outer(table.sum(1), table.sum(0)) for table in tables)
        labels = [f"{row}, and {column}" for row in rows for column in columns]
        shares = [table.ravel() for table in (*tables, synthetic - real)]
        found = _finding(labels, shares[0], shares[1], shares[2], (counts[0], counts[1]))
        findings.append({"columns": [first.name, second.name]} | found)
    return _worst(findings)
