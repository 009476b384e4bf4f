"""Finding the columns that are a line in another, with its own rate for each category."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rbmlab.io.examples import Array
from rbmlab.modalities.table.fields import Binning
from rbmlab.modalities.table.formulas import EXACT_SHARE, TOLERANCES, simplest
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.relations import Rates, Values

MOST_LEVELS, FEWEST_ROWS, LOOKED_AT = 60, 12, 2
"""A line is sought in the rows of a category's commonest values, and of that many."""
LEAST_CORRELATION = 0.9999


def likely_rates(values: Values, numbers: list[str]) -> Iterator[tuple[str, str, str]]:
    """A target, a number and a category, within some value of which the two lie on a line."""
    table = pd.DataFrame({name: values[name] for name in numbers})
    for category, cells in values.items() if len(numbers) > 1 else ():
        counts = pd.Series(cells).value_counts()
        pairs: set[tuple[int, int]] = set()
        for level in counts.index[:LOOKED_AT] if 1 < len(counts) <= MOST_LEVELS else ():
            rows = table[cells == level][:200]
            is_line = rows.corr(min_periods=FEWEST_ROWS).abs().to_numpy() > LEAST_CORRELATION
            varies = (rows.nunique() > 3).to_numpy()
            pairs |= {(a, b) for a, b in np.argwhere(is_line & varies).tolist() if a != b}
        for a, b in sorted(pairs):
            if category not in (numbers[a], numbers[b]):
                yield numbers[a], numbers[b], category


def fit_rates(
    y: Array, values: Values, x: str, category: str, grid: Grid, binning: Binning
) -> Rates:
    known = np.isfinite(y + values[x] + values[category])
    levels, lines = np.unique(values[category][known]), []
    for level in levels:
        rows = known & (values[category] == level)
        is_enough = binning.is_enough(rows)
        lines.append(_line(values[x][rows], y[rows], grid) if is_enough else (np.nan, np.nan))
    table = np.array([*lines, (np.nan, np.nan)])
    return Rates([[x]], [1.0], 0.0, False, grid, category=category, levels=levels, lines=table)


def _line(x: Array, y: Array, grid: Grid) -> tuple[float, float]:
    """The roundest that nearly all points lie on, or NaN. Its slope is a median over far pairs."""
    order, half = x.argsort(), len(x) // 2
    runs, rises = (z[order][-half:] - z[order][:half] for z in (x, y)) if half else (x[:0], y[:0])
    slope = float(np.median(rises[runs > 0] / runs[runs > 0])) if runs.any() else 0.0
    margin = 0.500001 * grid.step + 1e-9 * np.abs(y - np.median(y)).max()
    for tolerance in TOLERANCES:
        rate = simplest(slope, tolerance)
        rest = float(np.median(y - rate * x))
        for constant in (0.0, simplest(rest, tolerance), rest):
            if (np.abs(y - rate * x - constant) <= margin).mean() > (1 + EXACT_SHARE) / 2:
                return constant, rate
    return np.nan, np.nan
