"""A table of results over seeds, written as CSV, Markdown and a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rbmlab.files import write_bytes
from rbmlab.io.writers import write_table
from rbmlab.report.plots import COLOURS, new_figure, png, shades

Values = Mapping[str, Mapping[str, Sequence[float]]]
"""By row and column, one value for each seed."""


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1))


@dataclass
class Chart:
    """Lines by name: their x values, and the seeds' values at each."""

    lines: Mapping[str, tuple[Sequence[float] | Sequence[str], Sequence[Sequence[float]]]]
    x_label: str
    y_label: str
    log: bool = False

    @classmethod
    def of(cls, table: "ResultTable", x_label: str, y_label: str, *, numeric: bool = False) -> Self:
        lines = {
            name: ([float(column) for column in row] if numeric else [*row], [*row.values()])
            for name, row in table.rows.items()
        }
        return cls(lines, x_label, y_label)

    def draw(self, title: str) -> Figure:
        figure, axes = new_figure(self.x_label, self.y_label, (6, 3.8))
        for (name, (xs, values)), colour, marker in zip(
            self.lines.items(), COLOURS, "os^vDPX*", strict=False
        ):
            means, deviations = [*map(fmean, values)], [*map(_deviation, values)]
            style = {"color": colour, "marker": marker, "markersize": 3.5, "linewidth": 1.2}
            axes.errorbar(xs, means, deviations, label=name, capsize=2, **style)  # type: ignore[arg-type]
        if self.log:
            axes.set_xscale("log")
        axes.set_title(title, fontsize=9)
        axes.legend(fontsize=8, frameon=False)
        return figure


@dataclass
class Tiles:
    """Square filters by the name of their model."""

    filters: Mapping[str, Sequence[Sequence[float]]]

    def draw(self, title: str) -> Figure:
        figure = Figure(figsize=(2.4 * len(self.filters), 2.9), layout="constrained")
        figure.suptitle(title, fontsize=9)
        for number, (name, weights) in enumerate(self.filters.items(), 1):
            count, side = round(len(weights) ** 0.5), round(len(weights[0]) ** 0.5)
            tiles = shades(np.array(weights)).reshape(count, count, side, side)
            tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1)
            axes = figure.add_subplot(1, len(self.filters), number)
            axes.imshow(np.block([[*row] for row in tiles]), cmap="gray", vmin=0, vmax=1)
            axes.set_title(name, fontsize=9)
            axes.axis("off")
        return figure


@dataclass
class ResultTable:
    """The CSV file has every column, and Markdown only those that are `shown`."""

    title: str
    heading: str
    rows: Values
    note: str
    digits: int = 2
    picture: Chart | Tiles | None = None
    shown: Sequence[str] | None = None

    def write(self, stem: Path, label: str) -> None:
        parts = [f"## {label}{self.title}"]
        if self.rows:
            write_table(self._frame(), stem.with_suffix(".csv"))
            parts.append(self._markdown())
        if self.picture is not None:
            write_bytes(stem.with_suffix(".png"), png(self.picture.draw(self.title)))
            parts.append(f"![{self.title}]({stem.name}.png)")
        write_bytes(stem.with_suffix(".md"), "\n\n".join([*parts, self.note + "\n"]).encode())

    def _frame(self) -> pd.DataFrame:
        records = [
            {"row": name, "column": column, "mean": fmean(seeds), "deviation": _deviation(seeds)}
            | {f"seed_{seed}": value for seed, value in enumerate(seeds)}
            for name, row in self.rows.items()
            for column, seeds in row.items()
        ]
        return pd.DataFrame(records).round(6)

    def _markdown(self) -> str:
        columns = list(next(iter(self.rows.values())))
        if self.shown:
            columns = [column for column in columns if column in self.shown]
        lines = [[self.heading, *columns], ["---"] * (len(columns) + 1)]
        for name, row in self.rows.items():
            lines.append([name, *(self._cell(row[column]) for column in columns)])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _cell(self, values: Sequence[float]) -> str:
        text = f"{fmean(values):.{self.digits}f} ± {_deviation(values):.{self.digits}f}"
        return "diverged" if text == "nan ± nan" else text
