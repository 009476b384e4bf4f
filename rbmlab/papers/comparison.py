"""The first paper's tables for one data set under one protocol."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean

import numpy as np
import torch

from rbmlab.config.merging import PlainConfig
from rbmlab.evaluation import Metrics
from rbmlab.papers.cache import Cells
from rbmlab.papers.protocols import DEEP, METHODS, Protocol, Setting, Size
from rbmlab.papers.sheets import Chart, Sheet, Tiles
from rbmlab.sweeps.running import train_singly

SYMBOLS = {"strength": "λ", "target": "p", "scale": "u"}
SPARSENESS = {
    "sparseness": "sparseness",
    "mean_activity": "mean activity",
    "dead_units": "dead units",
}

Cell = tuple[str, int, Size]
"""A method, the number of its trial, and the rows a class."""


class Comparison:
    """Settings are chosen by mean validation accuracy; the sheets show figures on test rows."""

    def __init__(self, protocol: Protocol, cells: Cells) -> None:
        self.protocol, self.cells = protocol, cells

    def sparseness(self) -> Sheet:
        runs = self._winners(list(DEEP.values()))
        rows = {
            f"{method}, {label}": self._row(runs, method, f"test/{name}")
            for name, label in SPARSENESS.items()
            for method in DEEP.values()
        }
        return self._sheet("Sparseness of the chosen one-layer models", "Method", rows, digits=3)

    def settings(self, method: str) -> Sheet:
        runs = self._search([method])
        rows = {
            _written(setting): {
                _column(size): [100 * run["test/accuracy"] for run in runs[method, trial, size]]
                for size in self.protocol.searched
            }
            for trial, setting in enumerate(self.protocol.trials[method])
        }
        return self._sheet(f"Accuracy of {method} over its settings, %", "Setting", rows)

    def accuracy(self, methods: Sequence[str]) -> Sheet:
        runs = self._winners(methods)
        rows = {method: self._row(runs, method, "test/accuracy", 100) for method in methods}
        depth = "deep" if methods[0] in DEEP else "one-layer"
        sheet = self._sheet(f"Accuracy of the {depth} methods, %", "Method", rows)
        sheet.picture = Chart.of(sheet, "training rows a class", "test accuracy, %")
        chosen = [
            f"- {method}: "
            + "; ".join(
                f"{_written(self._setting(method, trial))} ({_column(size)})"
                for own, trial, size in runs
                if own == method and size in self.protocol.searched
            )
            for method in methods
            if method in METHODS
        ]
        sheet.note += "\n\n" + "\n".join(["Chosen settings:\n", *chosen]) if chosen else ""
        return sheet

    def filters(self) -> Sheet:
        size = self.protocol.largest
        chosen = self._chosen(list(DEEP.values()), [size])
        configs = [self._config(cell, 0) | {"finetune": None} for cell in chosen]
        weights = self.cells.each(f"{self.protocol.title}: filters", _filters, configs)
        tiles = Tiles(dict(zip(DEEP.values(), weights, strict=True)))
        note = f"The first units of the chosen models, seed 0, {size:,} rows a class."
        return Sheet(f"Filters ({self.protocol.title})", "", {}, note, picture=tiles)

    def _setting(self, method: str, trial: int) -> Setting:
        return self.protocol.trials[DEEP.get(method, method)][trial]

    def _config(self, cell: Cell, seed: int) -> PlainConfig:
        method, trial, size = cell
        return self.protocol.config(method, self._setting(method, trial), size, seed)

    def _runs(self, cells: Iterable[Cell]) -> dict[Cell, list[Metrics]]:
        pairs = [(cell, seed) for cell in cells for seed in self.protocol.seeds_of(cell[2])]
        found = self.cells.trials(self.protocol.title, [self._config(*pair) for pair in pairs])
        runs: dict[Cell, list[Metrics]] = {}
        for (cell, _), metrics in zip(pairs, found, strict=True):
            runs.setdefault(cell, []).append(metrics)
        return runs

    def _search(self, methods: Sequence[str]) -> dict[Cell, list[Metrics]]:
        sizes = self.protocol.searched
        return self._runs((m, t, size) for size in sizes for m in methods for t in self._trials)

    def _chosen(self, methods: Sequence[str], sizes: Sequence[Size]) -> list[Cell]:
        runs, searched = self._search([DEEP.get(m, m) for m in methods]), self.protocol.searched

        def best(method: str, size: Size) -> int:
            method, size = DEEP.get(method, method), size if size in searched else searched[-1]
            scores = [
                fmean(run["val/accuracy"] for run in runs[method, trial, size])
                for trial in self._trials
            ]
            return int(np.nan_to_num(scores, nan=-1).argmax())  # a trial that diverged comes last

        return [(method, best(method, size), size) for size in sizes for method in methods]

    def _winners(self, methods: Sequence[str]) -> dict[Cell, list[Metrics]]:
        return self._runs(self._chosen(methods, self.protocol.sizes))

    @cached_property
    def _trials(self) -> range:
        (count,) = {len(own) for own in self.protocol.trials.values()}
        return range(count)

    def _row(
        self, runs: dict[Cell, list[Metrics]], method: str, name: str, factor: float = 1
    ) -> dict[str, list[float]]:
        return {
            _column(size): [factor * run[name] for run in own]
            for (owner, _, size), own in runs.items()
            if owner == method
        }

    def _sheet(
        self, title: str, heading: str, rows: dict[str, dict[str, list[float]]], digits: int = 2
    ) -> Sheet:
        own = self.protocol
        on_all = f" ({len(own.seeds_of(None))} on all rows)" if None in own.sizes else ""
        note = (
            f"Columns are training rows a class. Mean ± deviation on test rows over {own.seeds} "
            f"seeds{on_all}; {len(self._trials)} trials a method, chosen on "
            f"{own.base['data']['init_args']['validation']:,} further labelled rows. "
        )
        if own.carried:
            note += f"Beyond {own.searched[-1]:,} rows a class, each method keeps that choice. "
        note += f"Departures from the paper: {own.departures}."
        return Sheet(f"{title} ({own.title})", heading, rows, note, digits)


def _column(size: Size) -> str:
    return "all" if size is None else f"{size:,}"


def _written(setting: Setting) -> str:
    names = {key: key.rpartition(".")[2] for key in setting}
    return ", ".join(f"{SYMBOLS.get(name, name)} {setting[key]}" for key, name in names.items())


def _filters(config: PlainConfig, device: torch.device) -> list[list[float]]:
    (block,) = train_singly(config, device)[0].machine.blocks.values()
    weights: list[list[float]] = block.weight.detach().mT[:36].double().round(decimals=4).tolist()
    return weights
