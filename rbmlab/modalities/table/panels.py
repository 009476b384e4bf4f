"""A table's part of the report."""

import numpy as np
import pandas as pd

from rbmlab.data.prepare import Splits
from rbmlab.data.reading import TIME
from rbmlab.data.rows import Rows
from rbmlab.data.times import CLOCKS, DAY, DURATIONS
from rbmlab.evaluation import fidelity
from rbmlab.evaluation.cells import BINS, Cells
from rbmlab.evaluation.copying import Copying
from rbmlab.evaluation.examination import Examination, as_sampled
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.report import plots
from rbmlab.report.fidelity import FEWEST_SAMPLES, fidelity_panels, real_and_sampled_rows
from rbmlab.report.panel import Panel
from rbmlab.report.panels import Panels
from rbmlab.warnings import withheld

COLUMNS_SHOWN = 24
CATEGORIES_SHOWN = 8
MOST_CORRELATED = 300
COMMON_SHARE = 0.02
YEAR = 365.25 * DAY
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

    def likeness(
        self, splits: Splits, held_out: Examples, split: str
    ) -> tuple[list[Panel], list[Panel]]:
        encoder, copies = self.model.schema.encoder, _copies(self.model, splits.train)
        assert isinstance(encoder, TableEncoder)
        if not (raw := real_and_sampled_rows(self.model, splits, held_out, is_wide=False)):
            return copies, []
        with withheld():
            tables = [pd.DataFrame(encoder.numbers(rows)) for rows in raw]
        sizes = {name: len(values) for name, values in encoder.categories.items()}
        points = fidelity.as_points(tables[:3], sizes)
        # Missing cells stay, since anyone could tell real rows from samples by them.
        compared = [table[: len(tables[1])].replace(np.inf, -1).to_numpy() for table in tables[1:]]
        panels = fidelity_panels(points, compared, split)
        column_names = np.array(tables[0].columns).repeat(
            [sizes.get(name, 1) for name in tables[0]]
        )
        columns = [
            _column(encoder, name, tables[1][name], tables[2][name])
            for name in encoder.used[:COLUMNS_SHOWN]
        ]
        return [panels[0], *copies, *panels[1:], *_correlations(points, column_names)], columns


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


def _column(encoder: TableEncoder, name: str, real: pd.Series, samples: pd.Series) -> Panel:
    if name in encoder.categories:
        return _frequencies(name, encoder.categories[name], real, samples)
    form, unit = encoder.reading["forms"][name], ""
    if form["kind"] == TIME and form["pattern"] in CLOCKS:
        real, samples, unit = real % DAY / 3600, samples % DAY / 3600, "hours"
    elif form["kind"] == TIME and form["pattern"] in DURATIONS:
        real, samples, unit = real / 3600, samples / 3600, "hours"
    elif form["kind"] == TIME:
        real, samples, unit = 1970 + real / YEAR, 1970 + samples / YEAR, "year"
    shown = real.dropna().clip(samples.min(), samples.max())  # so that no outlier can be read off
    return Panel(name, image=plots.histograms(shown.to_numpy(), samples.to_numpy(), unit))


def _frequencies(name: str, known: list[str], real: pd.Series, samples: pd.Series) -> Panel:
    both = {"held out": real, "samples": samples}
    shares = pd.DataFrame({title: both[title].value_counts(normalize=True) for title in both})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False).index].fillna(0)
    shares.index = ["(unseen)" if np.isinf(at) else known[int(at)][:40] for at in shares.index]
    if len(shares) > CATEGORIES_SHOWN + 1:
        rest = shares[CATEGORIES_SHOWN:]
        others = rest.sum().to_frame(f"({len(rest)} others)").T
        shares = pd.concat([shares[:CATEGORIES_SHOWN], others])
    shading = (shares * [1, -1]).to_numpy().tolist()
    return Panel(name, table=shares.map("{:.1%}".format), shading=shading)
