"""The verdict on a table's synthetic rows, for `rbmlab compare` and for a run's report."""

from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.reading import TIME
from rbmlab.data.times import CLOCKS, DAY, DURATIONS, as_wall_clock
from rbmlab.errors import counted
from rbmlab.evaluation.comparison import Comparison
from rbmlab.evaluation.marginals import Marginal
from rbmlab.report import plots
from rbmlab.report.panel import Panel

COLUMNS_SHOWN, CATEGORIES_SHOWN = 24, 8
GRADES = {0.6: "hard", 0.75: "fairly hard", 0.9: "fairly easy", 1.1: "easy"}
"""How it is to tell the rows apart, below each AUC."""
MOST_NEARER, MOST_COPIED = 0.55, 0.01


def verdict(scores: dict[str, Any]) -> str:
    """The scores in a few sentences."""
    grade = next(word for auc, word in GRADES.items() if scores["detection_auc"] < auc)
    text = (
        f"It is {grade} to tell {counted(scores['synthetic_rows'], 'synthetic row')} from "
        f"{counted(scores['real_rows'], 'real one')}."
    )
    if scores["nearer_share"] is None:
        return f"{text} Without the training rows, copying cannot be checked."
    noise = 2 * (1 / 12 / scores["real_rows"] + 1 / 12 / scores["synthetic_rows"]) ** 0.5
    copied, by_chance = scores["copied_share"], scores["real_copied_share"]
    if copied > by_chance + MOST_COPIED + 4 * noise * by_chance**0.5:
        return f"{text} Too many are copies of training rows."
    if scores["nearer_share"] > max(MOST_NEARER, 0.5 + noise):
        return f"{text} They lie nearer to the training rows than new real rows do."
    return f"{text} They are no nearer to the training rows than new real rows are."


def figures(scores: dict[str, Any]) -> dict[str, str]:
    shown = {"ROC AUC of a classifier that tells them apart": f"{scores['detection_auc']:.2f}"}
    if scores["nearer_share"] is None:
        return shown
    return shown | {
        "A synthetic row is the nearer to a training row": f"{scores['nearer_share']:.0%}",
        "Synthetic rows that repeat a training row": f"{scores['copied_share']:.1%}",
        "Real rows that do": f"{scores['real_copied_share']:.1%}",
    }


def findings_table(findings: list[dict[str, Any]]) -> pd.DataFrame:
    titles = {
        "distance": "misplaced",
        "by_chance": "by chance",
        "where": "most of all where",
        "real_share": "real",
        "synthetic_share": "synthetic",
    }
    names = [found.get("column") or " and ".join(found["columns"]) for found in findings]
    table = pd.DataFrame(findings, names, list(titles)).rename(columns=titles)
    return table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.1%}")


def verdict_panels(scores: dict[str, Any], more: dict[str, str] | None = None) -> list[Panel]:
    """`more` are further figures."""
    caption = (
        f"{verdict(scores)} Faithful rows have an AUC of 0.5, and are the nearer in 50% of pairs. "
        "No figure here is a guarantee of privacy."
    )
    if scores["left_out"]:
        caption += f" Not compared: {', '.join(scores['left_out'][:12])}."
    table = pd.DataFrame({"": figures(scores) | (more or {})})
    captions = {
        "columns": "Misplaced rows would have to move to another category, or another decile.",
        "pairs": "The same for how two columns go together, beyond the errors of each alone.",
    }
    return [Panel("Likeness", caption, table=table, wide=True)] + [
        Panel(f"The worst {kind}", text, table=findings_table(scores[f"worst_{kind}"]), wide=True)
        for kind, text in captions.items()
        if scores[f"worst_{kind}"]
    ]


def column_panels(comparison: Comparison) -> list[Panel]:
    shown = comparison.marginals[:COLUMNS_SHOWN]
    return [
        _histograms(m) if m.categories is None else _frequencies(m, m.categories) for m in shown
    ]


def _histograms(marginal: Marginal) -> Panel:
    form, unit = marginal.form, ""
    real, synthetic = (cells[~np.isnan(cells)] for cells in (marginal.real, marginal.synthetic))
    gaps = [np.isnan(cells).mean() for cells in (marginal.real, marginal.synthetic)]
    caption = "Empty in {:.1%} of real rows, and {:.1%} of synthetic.".format(*gaps) * any(gaps)
    if not len(synthetic):
        return Panel(marginal.name, caption)
    if form.get("kind") == TIME and form["pattern"] in CLOCKS:
        real, synthetic, unit = real % DAY / 3600, synthetic % DAY / 3600, "hours"
    elif form.get("kind") == TIME and form["pattern"] in DURATIONS:
        real, synthetic, unit = real / 3600, synthetic / 3600, "hours"
    elif form.get("kind") == TIME:
        real, synthetic = (
            as_wall_clock(cells, form.get("zone")) / DAY for cells in (real, synthetic)
        )
        unit = plots.DATES
    real = real.clip(synthetic.min(), synthetic.max())  # so that no outlier can be read off
    return Panel(marginal.name, caption, plots.histograms(real, synthetic, unit))


def _frequencies(marginal: Marginal, categories: list[str]) -> Panel:
    both = {"real": marginal.real, "synthetic": marginal.synthetic}
    counts = {key: pd.Series(both[key]).value_counts(True, dropna=False) for key in both}
    shares = pd.DataFrame(counts).fillna(0)
    shares = shares.iloc[np.argsort(-shares.max(axis=1).to_numpy(), kind="stable")]
    shares.index = ["(empty)" if np.isnan(at) else categories[int(at)][:40] for at in shares.index]
    if len(shares) > CATEGORIES_SHOWN + 1:
        rest = shares[CATEGORIES_SHOWN:]
        others = rest.sum().to_frame(f"({len(rest)} others)").T
        shares = pd.concat([shares[:CATEGORIES_SHOWN], others])
    shading = (shares * [1, -1]).to_numpy().tolist()
    return Panel(marginal.name, table=shares.map("{:.1%}".format), shading=shading)
