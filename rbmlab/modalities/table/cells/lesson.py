"""The rows that a cell model learns from. They are kept only until it has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from rbmlab.core.random import seeded
from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.data.rows import resample_by_weight
from rbmlab.data.schema import Schema
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.bins import USUAL_BINS
from rbmlab.modalities.table.cells.conditionals import Conditionals
from rbmlab.modalities.table.cells.reading import CLASS, Reader
from rbmlab.modalities.table.cells.residuals import SUFFIX, formulas_in, members_of
from rbmlab.modalities.table.cells.variables import Variable
from rbmlab.modalities.table.coding import Coding, Lazy
from rbmlab.modalities.table.discovery import fit_coding
from rbmlab.modalities.table.fields import Binning
from rbmlab.warnings import withheld

MOST_BINS = 20
FEWEST_ROWS, MOST_CELLS = 5000, 2_000_000
"""A table with more of both is sampled."""


@dataclass
class Lesson:
    schema: Schema
    examples: Callable[[], Examples]
    has_label: bool
    private: bool
    updates: int
    seed: int

    @cached_property
    def rows(self) -> Examples:
        """Each as often as its weight says."""
        examples, generator = self.examples(), seeded(self.seed, "cells", "rows")
        people = np.arange(len(examples)) if examples.groups is None else examples.groups
        at = torch.arange(len(examples))
        if examples.weights is not None:
            at = resample_by_weight(torch.tensor(examples.weights), generator)
        most = max(FEWEST_ROWS, MOST_CELLS // len(self.schema.encoder.used))
        taken = at[torch.randperm(len(at), generator=generator)[:most]].numpy()
        rows = examples.take(taken)
        rows.groups = people[taken]
        return rows

    @property
    def people(self) -> Array:
        return np.asarray(self.rows.groups)

    @cached_property
    def reader(self) -> Reader:
        """With the machine's own coding or, if that takes numbers as they are, with a new one."""
        encoder = Reader(self.schema, Coding()).encoder
        if encoder.is_binned:
            return Reader(self.schema, encoder.coding)
        numbers = encoder.numbers(self.rows.inputs)
        columns = {
            name: y
            for name, cells in numbers.items()
            if np.isfinite(y := np.where(np.isinf(cells), np.nan, cells)).any()
        }
        binning = Binning(USUAL_BINS, None, self.people, self.private)
        return Reader(
            self.schema,
            fit_coding(columns, encoder.categories, encoder.reading["forms"], binning, {}),
        )

    @cached_property
    def columns(self) -> dict[str, Array]:
        with withheld():  # the run has given those warnings
            return self.reader.columns(self.rows)

    @cached_property
    def values(self) -> Lazy:
        return self.reader.values(self.columns)

    @cached_property
    def learned(self) -> tuple[Conditionals, list[Array]]:
        """With the rows that each network never saw."""
        coding, categories = self.reader.coding, self.reader.encoder.categories
        is_ordered = {
            n: n not in categories for n in self.reader.used if n not in coding.calendar_of
        }
        is_ordered |= {name: coded.is_ordered for name, coded in coding.fields.items()}
        is_ordered |= {CLASS: False} if self.has_label else {}
        variables = {name: self._variable(name, is_ordered=own) for name, own in is_ordered.items()}
        residuals = {}
        for name in formulas_in(coding):
            sources = [*chain(*members_of(coding, name).values())]
            residuals[name + SUFFIX] = self._variable(name + SUFFIX, is_ordered=True), sources
        conditionals, generator = Conditionals(variables, residuals, []), seeded(self.seed, "cells")
        return conditionals, conditionals.fit(self.values, self.people, self.updates, generator)

    def _variable(self, name: str, *, is_ordered: bool) -> Variable:
        if not np.isfinite(y := self.values[name]).any():  # these rows are but a sample
            y = np.zeros(len(y))
        binning = Binning(MOST_BINS, None, self.people, self.private)
        return Variable.fit(y, binning, is_ordered=is_ordered)

    @property
    def empty_columns(self) -> list[str]:
        """Those that the model leaves out for having next to no cells."""
        filled = self.schema.reading.filled_cells(self.rows.inputs, self.reader.unused)
        return [name for name in filled if filled[name].sum() < min(MIN_PEOPLE, len(self.rows) / 4)]
