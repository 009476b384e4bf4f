"""Any tool's synthetic rows beside real ones."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from rbmlab.data import privacy
from rbmlab.data.infer_types import infer_types
from rbmlab.data.privacy import MIN_PEOPLE, RARE
from rbmlab.data.reading import TEXT, TIME, Form, Reading
from rbmlab.data.times import CLOCKS, DAY, DURATIONS, WEEKDAYS, as_wall_clock, weekday
from rbmlab.errors import RbmlabError, require, some
from rbmlab.evaluation import fidelity
from rbmlab.evaluation.marginals import Marginal, worst_columns, worst_pairs
from rbmlab.io.cells import FactorisedText, distinct, indices_in
from rbmlab.io.examples import Array, Expected, FileOptions, set_facts
from rbmlab.io.formats import errors_naming, read_source
from rbmlab.io.frames import as_frame
from rbmlab.io.names import match_names
from rbmlab.progress import titled
from rbmlab.warnings import gathered, warn

FEWEST_ROWS = 20
MOST_DETECTED, MOST_QUERIES = 20_000, 5000
"""The rows of each kind that the classifier sees, and whose nearest training row is found."""
MOST_TRAINING_VALUES = 5 * 10**7


def compare(real: Any, synthetic: Any, train: Any = None) -> dict[str, Any]:
    """How like real rows some synthetic ones are, whichever tool made them.

    Each argument is a pandas or polars frame, a matrix, or the path of a table. Identifiers are
    left out, and categories with fewer than five rows count as one.

    Args:
        real: Rows that the tool was not trained on.
        synthetic: Its rows.
        train: The rows that it was trained on.

    Returns:
        `detection_auc`, the ROC AUC with which boosting tells the synthetic rows from the real
        ones, where 0.5 is ideal; `copied_share`, the synthetic rows that equal a training row, with
        `real_copied_share` beside it; `nearer_share`, how often a synthetic row lies nearer to a
        training row than a real row does, where much over 0.5 means copying; `worst_columns` and
        `worst_pairs`; and the columns that were `left_out`. Without `train`, the shares are None.
    """
    return Comparison.read(real, synthetic, train, FileOptions()).scores


@dataclass
class Comparison:
    """Tables of floats, in which a category is its index, a time is in seconds, and NaN a gap."""

    real: pd.DataFrame
    synthetic: pd.DataFrame
    train: pd.DataFrame | None
    categories: dict[str, list[str]]
    forms: dict[str, Form]
    left_out: list[str] = field(default_factory=list)

    @classmethod
    @gathered()
    def read(cls, real: Any, synthetic: Any, train: Any, options: FileOptions) -> Self:
        """The real rows decide how each column is read."""
        sources = {"real": real, "synthetic": synthetic, "training": train}
        frames = {role: _frame(s, role, options) for role, s in sources.items() if s is not None}
        model = frames.get("training", frames["real"])
        with errors_naming(real if train is None else train, "--"):
            personal = privacy.named_as_personal(model)
            reading = infer_types(model.drop(columns=personal), decimal=options.decimal)
            personal += privacy.identifiers_by_value(
                reading.cells(model.drop(columns=personal)), reading
            )
        names = [
            n for n, form in reading.forms.items() if n not in personal and "unfit" not in form
        ]
        for role, frame in frames.items():
            found = match_names(frame.columns, names)
            require(found, f"The {role} rows have none of the columns {some(names or model)}.")
            if absent := [name for name in names if name not in found]:
                warn(f"The {role} rows lack {some(absent)}, so the others are compared alone.")
            names = [name for name in names if name in found]
        # A tool may hide a rare number or date behind a word.
        numbers = [name for name in names if reading.forms[name]["kind"] != TEXT]
        for name in match_names((made := frames["synthetic"]).columns, numbers).values():
            if made[name].dtype.kind == "O":
                made[name] = made[name].mask(made[name].isin([RARE, RARE.upper()]))
        cells = []
        for role, frame in frames.items():
            with errors_naming(sources[role], "--"):
                cells.append(reading.cells(frame, match_names(frame.columns, names)))
        return cls.of(cells, reading, [name for name in model if name not in names])

    @classmethod
    def of(cls, cells: list[dict[str, Any]], reading: Reading, left_out: list[str]) -> Self:
        """From the parsed cells of real rows, synthetic ones, and any training rows."""
        categories = {}
        for name in cells[0]:
            if reading.forms[name]["kind"] == TEXT:
                spelt = distinct(sum((t[name].counts for t in cells[::2]), Counter[str]()))
                spelt = [*(value for value in spelt if value != RARE), RARE]
                indices = np.concatenate([_indices(t[name], spelt) for t in cells[2:] or cells])
                counts = np.bincount(indices[indices >= 0].astype(int), minlength=len(spelt))
                categories[name] = [*compress(spelt[:-1], counts >= MIN_PEOPLE), RARE]
        real, synthetic, *train = (
            pd.DataFrame(
                {n: _indices(c, categories[n]) if n in categories else c for n, c in t.items()}
            )
            for t in cells
        )
        return cls(
            real, synthetic, train[0] if train else None, categories, reading.forms, left_out
        )

    @cached_property
    @titled("Comparing")
    def scores(self) -> dict[str, Any]:
        copied = real_copied = nearer = None
        if self.train is not None:
            known = _digests(self.train)
            copied, real_copied = (
                float(np.isin(_digests(rows), known).mean()) for rows in (self.synthetic, self.real)
            )
            nearer = self.nearness.nearer
            if real_copied == 1 and len({*known}) > 0.9 * len(known):
                warn("All real rows are training rows. Give held-out ones, or copying cannot show.")
        return {
            "detection_auc": self.detection_auc,
            "copied_share": copied,
            "real_copied_share": real_copied,
            "nearer_share": nearer,
            "worst_columns": worst_columns(self.marginals),
            "worst_pairs": worst_pairs(self.marginals),
            "left_out": self.left_out,
            "real_rows": len(self.real),
            "synthetic_rows": len(self.synthetic),
        }

    @property
    def detection_auc(self) -> float:
        count = min(len(self.real), len(self.synthetic), MOST_DETECTED)
        tables = (self.with_cycles(_drawn(rows, count)) for rows in (self.real, self.synthetic))
        return fidelity.detection_auc(*(table.to_numpy() for table in tables))

    @cached_property
    def points(self) -> list[Array]:
        """Some training, real and synthetic rows, between which distances are Euclidean."""
        assert self.train is not None
        sizes = {name: len(values) for name, values in self.categories.items()}
        most = MOST_TRAINING_VALUES // (sum(sizes.values()) + self.train.shape[1])
        queries = [_drawn(rows, MOST_QUERIES) for rows in (self.real, self.synthetic)]
        return fidelity.as_points([_drawn(self.train, most), *queries], sizes)

    @cached_property
    def nearness(self) -> fidelity.Nearness:
        return fidelity.nearness(*self.points)

    def with_cycles(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the weekday and any hour of each time, which the time itself would hide."""
        cycles = {}
        for name in table.columns:
            form = self.forms[name]
            if form["kind"] == TIME and form["pattern"] not in (*CLOCKS, *DURATIONS):
                days, clock = np.divmod(
                    as_wall_clock(table[name].to_numpy(), form.get("zone")), DAY
                )
                cycles[f"{name} (weekday)"] = weekday(days)
                cycles |= {} if form["whole_days"] else {f"{name} (hour)": clock // 3600}
        return table.assign(**cycles)

    @cached_property
    def marginals(self) -> list[Marginal]:
        real, synthetic = map(self.with_cycles, (self.real, self.synthetic))
        weekdays = [
            n for n in real.columns.difference(self.real.columns) if n.endswith("(weekday)")
        ]
        categories = self.categories | {name: list(WEEKDAYS) for name in weekdays}
        return [
            Marginal(
                name,
                real[name].to_numpy(),
                synthetic[name].to_numpy(),
                categories.get(name),
                self.forms.get(name, {}),
            )
            for name in real.columns
        ]


def _frame(source: Any, role: str, options: FileOptions) -> pd.DataFrame:
    with errors_naming(source, "--"):
        rows = read_source(source, options, Expected()).inputs
        if len(getattr(rows, "shape", ())) != 2:
            raise RbmlabError(f"The {role} rows must be a table.")
    where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
    require(
        rows.shape[0] >= (1 if role == "training" else FEWEST_ROWS),
        f"There are only {rows.shape[0]} {role} rows{where}. A comparison needs {FEWEST_ROWS}.",
    )
    frame = rows if isinstance(rows, pd.DataFrame) else as_frame(rows)
    set_facts(frame, decimal=options.decimal)
    return frame


def _indices(cells: FactorisedText, known: list[str]) -> Array:
    """The last of `known` stands for all others."""
    indices = np.minimum(indices_in(cells.values, known), len(known) - 1)
    return np.asarray(np.where(indices < 0, np.nan, indices)[cells.codes])


def _drawn(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    return rows if len(rows) <= most else rows.sample(most, random_state=0)


def _digests(rows: pd.DataFrame) -> Array:
    """The same for rows that differ only in the last digits, which a file may lose."""
    mantissas, exponents = np.frexp(rows.to_numpy() + 0.0)
    rounded = pd.DataFrame(np.ldexp(mantissas.round(12), exponents)).fillna(np.inf)
    return np.asarray(pd.util.hash_pandas_object(rounded, index=False))
