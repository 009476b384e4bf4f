"""How some columns fix another, or nearly. The model then learns only what is left: a residual."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from rbmlab.io.examples import Array
from rbmlab.modalities.table.grid import Grid

Values = Mapping[str, Array]
"""Columns as floats, with NaN for a gap. A category is its index, and a time is in seconds."""
ROUNDING = 1e-12
"""The relative error that arithmetic leaves."""


def logarithm(values: Array) -> Array:
    return np.asarray(np.log(np.where(values > 0, values, np.nan)))


def _times(factor: float, name: str) -> str:
    if 0 < factor < 1 and len(f"{1 / factor:.6g}") + 2 < len(f"{factor:.6g}") > 6:
        return f"{name} / {1 / factor:.6g}"
    return name if factor == 1 else f"{factor:.6g} × {name}"


@dataclass
class Formula:
    """y = constant + Σ coefficient × term + residual, where a term is a product of columns.

    With `is_power`, y = constant × Π term^coefficient × exp(residual). The prediction is rounded
    as the column is, so that an exact rule leaves a residual of 0.
    """

    terms: list[list[str]]
    coefficients: list[float]
    constant: float
    is_power: bool
    grid: Grid
    period: float | None = None
    """That of a time of day, which goes round."""
    spike: float | None = None
    """A value, such as 0, that the column takes whatever the formula says."""
    window: tuple[float, float] = (-np.inf, np.inf)
    """The residuals of the rows that follow it, where others do not."""

    @property
    def parents(self) -> list[str]:
        return [*dict.fromkeys(name for term in self.terms for name in term)]

    def predict(self, values: Values) -> Array:
        terms = np.array([prod(values[name] for name in term) for term in self.terms])
        total = np.dot(self.coefficients, logarithm(terms) if self.is_power else terms)
        return np.asarray(self.constant * np.exp(total) if self.is_power else self.constant + total)

    def residual(self, y: Array, predicted: Array) -> Array:
        """NaN where there is none. A half may have been rounded either way."""
        is_met = np.abs(y - predicted) <= (0.5 + 1e-6) * self.grid.step + ROUNDING * np.abs(y)
        predicted = self.grid.round(predicted)
        if self.is_power:
            residual = logarithm(y) - logarithm(predicted)
        elif self.period:
            residual = (y - predicted + self.period / 2) % self.period - self.period / 2
        else:
            residual = y - predicted
        if not (self.is_power or self.grid.decimals is None):
            residual = residual.round(self.grid.decimals)
        residual, (low, high) = np.where(is_met, 0.0, residual), self.window
        return np.where((y == self.spike) | (residual < low) | (residual > high), np.nan, residual)

    def restore(self, predicted: Array, residual: Array) -> Array:
        predicted = self.grid.round(predicted)
        y = self.grid.round(predicted * np.exp(residual) if self.is_power else predicted + residual)
        return y % self.period if self.period else y

    def __str__(self) -> str:
        pairs = [*zip(self.coefficients, map(" × ".join, self.terms), strict=True)]
        if self.is_power:
            factors = [f"{name}^{power:.4g}".removesuffix("^1") for power, name in pairs]
            return " × ".join([f"{self.constant:.4g}"] * (self.constant != 1) + factors)
        text = "".join(f" {'-' if f < 0 else '+'} {_times(abs(f), name)}" for f, name in pairs)
        text += f" {'-' if self.constant < 0 else '+'} {abs(self.constant):.6g}" * bool(
            self.constant
        )
        return re.sub(r"^ (?:\+ |(-) )", r"\1", text)


@dataclass(kw_only=True)
class Rates(Formula):
    """y = constant + coefficient × x, where each of a category's values has its own two."""

    category: str
    levels: Array
    lines: Array
    """Each level's constant and coefficient, and then NaN for any other: [levels + 1, 2]."""

    @property
    def parents(self) -> list[str]:
        return [*super().parents, self.category]

    def predict(self, values: Values) -> Array:
        cells = values[self.category]
        constants, coefficients = self.lines[
            np.where(np.isin(cells, self.levels), self.levels.searchsorted(cells), -1)
        ].T
        return np.asarray(constants + coefficients * values[self.terms[0][0]])

    def __str__(self) -> str:
        has_constant, has_rate = (self.lines[:-1] != [0, 1]).any(0)
        line = "a rate × " * bool(has_rate) + self.terms[0][0] + " + an amount" * bool(has_constant)
        return f"{line}, by {self.category}"


@dataclass
class Lookup:
    """A table of the value that goes with each category, or interval, of one or two columns."""

    parents: list[str]
    cuts: list[Array]
    """For each parent, where its intervals begin. One more follows them, for a gap."""
    table: Array
    """NaN where the parents leave the value open, and infinite where too few rows have them."""

    def keys(self, values: Values) -> Array:
        """Each row's place in the flattened table."""
        places = [
            np.where(
                np.isnan(values[name]), len(cuts) + 1, cuts.searchsorted(values[name], "right")
            )
            for name, cuts in zip(self.parents, self.cuts, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(places, self.table.shape))

    def predict(self, values: Values) -> Array:
        return np.asarray(self.table.ravel()[self.keys(values)])

    def residual(self, y: Array, predicted: Array) -> Array:
        return np.where((y == predicted) | (np.isinf(predicted) & ~np.isnan(y)), 0.0, np.nan)

    def restore(self, predicted: Array, residual: Array) -> Array:
        return predicted


Relation = Formula | Lookup
