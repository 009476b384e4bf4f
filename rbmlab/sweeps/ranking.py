"""What a sweep leaves: a ranked table, a plot and the best config."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from optuna.trial import FrozenTrial

from rbmlab.config.recipes import dump_config
from rbmlab.errors import require
from rbmlab.files import write_bytes
from rbmlab.io.writers import write_table
from rbmlab.model.folder import BEST, PLOT, TRIALS
from rbmlab.report.plots import COLOURS, png, style_axes
from rbmlab.sweeps.space import settings_of
from rbmlab.sweeps.sweep import Sweep

TIE_BREAKER = "val/loss"


def summarise(sweep: Sweep, trials: Sequence[FrozenTrial]) -> pd.DataFrame:
    """Write the three files, and return the table: best first, and failures last."""
    rows = {}
    for trial in trials:
        settings = {
            key: value if type(value) in (int, float, str) else trial.params[key]
            for key, value in settings_of({k: trial.params[k] for k in sweep.search.space}).items()
        }
        result = trial.user_attrs.get("result", {"scores": [], "figures": {}})
        deviation = np.std(result["scores"], ddof=1) if len(result["scores"]) > 1 else None
        rows[trial.number] = settings | {sweep.metric: trial.value, "deviation": deviation}
        rows[trial.number] |= result["figures"] | {"error": trial.user_attrs.get("error")}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("trial").reset_index()
    ascending = {sweep.metric: sweep.search.direction_of(sweep.metric) == "minimize"}
    if TIE_BREAKER in table:
        ascending.setdefault(TIE_BREAKER, True)
    table = table.sort_values([*ascending], ascending=[*ascending.values()], kind="stable")
    table.insert(0, "rank", range(1, len(table) + 1))
    write_table(table, sweep.folder / TRIALS)
    require(table["error"].isna().any(), f"Every trial failed. The first: {table['error'].iloc[0]}")
    best = sweep.config_of(trials[table["trial"].iloc[0]].params)
    write_bytes(sweep.folder / BEST, dump_config(best).encode())
    write_bytes(sweep.folder / PLOT, png(_plot(sweep, table[table["error"].isna()])))
    return table


def _plot(sweep: Sweep, table: pd.DataFrame) -> Figure:
    """The score against each key. Every trial is a dot in every panel, and the best a star."""
    space, scores = sweep.search.space, table[sweep.metric]
    columns = min(3, len(space))
    rows = math.ceil(len(space) / columns)
    figure = Figure(figsize=(0.6 + 3.2 * columns, 2.9 * rows), layout="constrained")
    for number, (key, domain) in enumerate(space.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        style_axes(axes, key, "" if number % columns else sweep.metric)
        values = table[key]
        if not pd.api.types.is_numeric_dtype(values):
            values, names = pd.factorize(values.astype(str), sort=True)
            shown = [name[:24] for name in names]
            axes.set_xticks(range(len(names)), shown, rotation=20, ha="right", parse_math=False)
        elif _is_logarithmic(domain, values):
            axes.set_xscale("log")
        values = np.asarray(values)
        axes.scatter(values, scores, 14, COLOURS[0], alpha=0.5, linewidths=0)
        axes.scatter(values[0], scores.iloc[0], 110, COLOURS[1], marker="*")
    return figure


def _is_logarithmic(domain: object, values: pd.Series) -> bool:
    """A range says so itself. A list is, if it spans a factor of 30."""
    if isinstance(domain, dict):
        return bool(domain.get("log"))
    return bool(0 < 30 * values.min() < values.max())
