"""The first paper's tables for one data set under one protocol."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from rbmlab.config.merging import PlainConfig
from rbmlab.evaluation import Metrics
from rbmlab.papers.cache import ResultCache
from rbmlab.papers.protocols import DEEP, Protocol, Setting, Size, one_layer
from rbmlab.papers.tables import Chart, ResultTable, Tiles, Values
from rbmlab.sweeps.running import train_singly

SYMBOLS = {"strength": "λ", "target": "p", "scale": "u"}
SPARSENESS = {
    "sparseness": "sparseness",
    "mean_activity": "mean activity",
    "dead_units": "dead units",
}


class Choice(NamedTuple):
    method: str
    trial: int
    size: Size


Runs = dict[Choice, list[Metrics]]
"""The metrics of each seed."""


class Comparison:
    """Settings are chosen by mean validation accuracy; the tables show figures on test rows."""

    def __init__(self, protocol: Protocol, cache: ResultCache) -> None:
        self.protocol, self.cache = protocol, cache

    def sparseness(self) -> ResultTable:
        runs = self._runs(self._best(list(DEEP.values()), self.protocol.sizes))
        rows = {
            f"{method}, {label}": _row(runs, method, f"test/{name}")
            for name, label in SPARSENESS.items()
            for method in DEEP.values()
        }
        return self._table("Sparseness of the chosen one-layer models", "Method", rows, digits=3)

    def settings(self, method: str) -> ResultTable:
        rows: dict[str, dict[str, list[float]]] = {}
        for (_, trial, size), seeds in self._search([method]).items():
            row = rows.setdefault(_label(self.protocol.trials[method][trial]), {})
            row[_column(size)] = [100 * run["test/accuracy"] for run in seeds]
        return self._table(f"Accuracy of {method} over its settings, %", "Setting", rows)

    def accuracy(self, methods: Sequence[str]) -> ResultTable:
        runs = self._runs(self._best(methods, self.protocol.sizes))
        rows = {method: _row(runs, method, "test/accuracy", 100) for method in methods}
        is_deep = methods[0] in DEEP
        depth = "deep" if is_deep else "one-layer"
        table = self._table(f"Accuracy of the {depth} methods, %", "Method", rows)
        table.picture = Chart.of(table, "training rows a class", "test accuracy, %")
        if is_deep:  # it has no settings to choose
            return table
        table.note += "\n\nChosen settings:\n"
        for method in methods:
            settings = [
                f"{_label(self.protocol.trials[method][trial])} ({_column(size)})"
                for name, trial, size in runs
                if name == method and size in self.protocol.searched
            ]
            table.note += f"\n- {method}: {'; '.join(settings)}"
        return table

    def filters(self) -> ResultTable:
        size = self.protocol.largest
        chosen = self._best(list(DEEP.values()), [size])
        configs = [self.protocol.config(*choice, seed=0) | {"finetune": None} for choice in chosen]
        weights = self.cache.map(f"{self.protocol.title}: filters", _filters, configs)
        tiles = Tiles(dict(zip(DEEP.values(), weights, strict=True)))
        note = f"The first units of the chosen models, seed 0, {size:,} rows a class."
        return ResultTable(f"Filters ({self.protocol.title})", "", {}, note, picture=tiles)

    def _runs(self, choices: Iterable[Choice]) -> Runs:
        protocol = self.protocol
        jobs = [(choice, seed) for choice in choices for seed in protocol.seeds_of(choice.size)]
        configs = [protocol.config(*choice, seed) for choice, seed in jobs]
        runs: Runs = {}
        for (choice, _), run in zip(jobs, self.cache.trials(protocol.title, configs), strict=True):
            runs.setdefault(choice, []).append(run)
        return runs

    def _search(self, methods: Sequence[str]) -> Runs:
        """Every trial of each method's one-layer form, at every size that is searched."""
        return self._runs(
            Choice(one_layer(method), trial, size)
            for size in self.protocol.searched
            for method in methods
            for trial in range(self.protocol.trial_count)
        )

    def _best(self, methods: Sequence[str], sizes: Sequence[Size]) -> list[Choice]:
        runs, searched = self._search(methods), self.protocol.searched

        def best(method: str, size: Size) -> int:
            method, size = one_layer(method), size if size in searched else searched[-1]
            scores = [
                fmean(run["val/accuracy"] for run in runs[Choice(method, trial, size)])
                for trial in range(self.protocol.trial_count)
            ]
            return int(np.nan_to_num(scores, nan=-1).argmax())  # a trial that diverged comes last

        return [Choice(method, best(method, size), size) for size in sizes for method in methods]

    def _table(self, title: str, heading: str, rows: Values, digits: int = 2) -> ResultTable:
        protocol = self.protocol
        on_all = f" ({len(protocol.seeds_of(None))} on all rows)" if None in protocol.sizes else ""
        validation = protocol.base["data"]["init_args"]["validation"]
        note = (
            "Columns are training rows a class. Mean ± deviation on test rows over "
            f"{protocol.seeds} seeds{on_all}; {protocol.trial_count} trials a method, chosen on "
            f"{validation:,} further labelled rows. "
        )
        if protocol.unsearched:
            note += (
                f"Beyond {protocol.searched[-1]:,} rows a class, each method keeps that choice. "
            )
        note += f"Departures from the paper: {protocol.departures}."
        return ResultTable(f"{title} ({protocol.title})", heading, rows, note, digits)


def _row(runs: Runs, method: str, metric: str, factor: float = 1) -> dict[str, list[float]]:
    return {
        _column(choice.size): [factor * run[metric] for run in seeds]
        for choice, seeds in runs.items()
        if choice.method == method
    }


def _column(size: Size) -> str:
    return "all" if size is None else f"{size:,}"


def _label(setting: Setting) -> str:
    names = {key: key.rpartition(".")[2] for key in setting}
    return ", ".join(f"{SYMBOLS.get(name, name)} {setting[key]}" for key, name in names.items())


def _filters(config: PlainConfig, device: torch.device) -> list[list[float]]:
    model, _ = train_singly(config, device)
    (block,) = model.machine.blocks.values()
    weights: list[list[float]] = block.weight.detach().mT[:36].double().round(decimals=4).tolist()
    return weights
