"""A table's part of the report."""

from pathlib import Path

import numpy as np
import pandas as pd

from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.evaluation import fidelity
from rbmlab.evaluation.cells import BINS, Cells
from rbmlab.evaluation.comparison import Comparison
from rbmlab.evaluation.copying import Copying
from rbmlab.evaluation.examination import Examination, as_sampled
from rbmlab.io.examples import Array, Examples
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.report import plots
from rbmlab.report.comparison import column_panels, verdict_panels
from rbmlab.report.fidelity import (
    FEWEST_SAMPLES,
    UNBALANCED,
    plot_panels,
    real_and_sampled_rows,
)
from rbmlab.report.panel import Panel, View
from rbmlab.report.panels import Panels
from rbmlab.warnings import withheld

MOST_CORRELATED = 300
COMMON_SHARE = 0.02
MOST_ERRORS = 12


class TablePanels(Panels):
    def errors(self, rows: Rows, split: str) -> list[Panel]:
        """How well each column of a table comes back from the first layer."""
        model = self.model
        machine, data, real = model.machine, rows.dense(), rows.with_missing()
        reconstructed = machine.to_data(machine.reconstruct(0, machine.from_data(data))[2])
        shares = {}
        for name, (block, units) in model.schema.spans.items():
            column = real[block][:, units]
            error = (column - reconstructed[block][:, units]).square().nansum()
            shares[name] = (error / (column - column.nanmean(0)).square().nansum()).item()
        worst = pd.Series(shares).replace(np.inf, np.nan).dropna().nlargest(MOST_ERRORS)
        caption = (
            f"The squared error with which the first layer reconstructs {split} rows, beside "
            "that of the column's mean. The worst columns come first."
        )
        table = worst.map("{:.0%}".format).to_frame("error")
        return [Panel("Reconstruction errors", caption, table=table)] if len(table) else []

    def add_likeness(self, view: View, splits: Splits, held_out: Examples, split: str) -> None:
        """A model that is there for its samples opens with the verdict of `rbmlab compare`."""
        encoder, reading = self.model.schema.encoder, self.model.schema.reading
        view.likeness = _copies(self.model, splits.train)
        if held_out.groups is not None:  # one row a person, so that none stands out
            held_out = held_out.take(np.sort(np.unique(held_out.groups, return_index=True)[1]))
        if not (raw := real_and_sampled_rows(self.model, splits, held_out, is_wide=False)):
            return
        with withheld():
            train, real, samples, *unbalanced = (
                reading.cells(rows, {name: name for name in encoder.used}) for rows in raw
            )
        left_out = [name for name in encoder.known if name not in encoder.used]
        comparison = Comparison.of([real, samples, train], reading, left_out)
        aucs = [
            Comparison.of([real, rows, train], reading, []).detection_auc for rows in unbalanced
        ]
        more = {UNBALANCED: f"{aucs[0]:.2f}"} if aucs else {}
        opening = view.verdict if self.model.machine.network is None else view.likeness
        opening[:0] = verdict_panels(comparison.scores, more)
        sizes = [len(comparison.categories.get(name, [name])) for name in encoder.used]
        view.likeness += plot_panels(comparison.points, comparison.nearness, split)
        view.likeness += _correlations(comparison.points, np.array(encoder.used).repeat(sizes))
        view.columns = column_panels(comparison)

    def add_model(self, view: View, checkpoint: Path) -> None:
        if lines := self.model.schema.encoder.relations():
            table = pd.DataFrame({"": lines}, range(1, len(lines) + 1))
            caption = "It found these in the training rows, and its samples keep them."
            view.panels.append(Panel("Relations", caption, table=table, wide=True))
        super().add_model(view, checkpoint)


def _copies(model: Model, train: Rows) -> list[Panel]:
    """It needs no held-out rows, and so is there however small the table is."""
    train = Examination.of(train, train, private=True).train
    with withheld():
        drawn = model.encode(sampling.draw(model, FEWEST_SAMPLES, checked=False).rows)
    blocks = as_sampled(model, train)
    shares = Copying(Cells(model.schema.spans, blocks), blocks, train.groups).shares(drawn.dense())
    titles = ["in every cell", *(f"in all but {n}" for n in range(1, shares.shape[1]))]
    table = pd.DataFrame(shares.mT.numpy(), titles, ["samples", "training rows"])
    caption = (
        "The shares that equal a training row or, for training rows, another person's. Numbers "
        f"count as equal within one of {BINS} bins. Samples should be no nearer than real rows."
    )
    return [Panel("Copies", caption, table=table.iloc[[*{0, len(table) - 1}]].map("{:.1%}".format))]


def _correlations(points: list[Array], column_names: Array) -> list[Panel]:
    _, real, samples = points
    common = (real != np.median(real, 0)).mean(0) > COMMON_SHARE
    kept = np.flatnonzero(common)[:MOST_CORRELATED]
    pairs, in_real, in_samples = fidelity.correlations(
        real[:, kept], samples[:, kept], column_names[kept]
    )
    if not len(pairs):
        return []
    worst = np.abs(in_real - in_samples).argmax()
    caption = (
        "A point for each pair of numbers or common categories. The furthest from the line is of "
        f"{' and '.join(pairs[worst])}: {in_real[worst]:.2f} in real rows, and "
        f"{in_samples[worst]:.2f} in samples."
    )
    return [Panel("Pair correlations", caption, plots.agreement(in_real, in_samples))]
