"""The encoder of a table whose every column is one-hot, for samples that are like its rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Generator, Tensor

from rbmlab.data.encoder import decimals_for
from rbmlab.data.privacy import RARE
from rbmlab.data.reading import Reading
from rbmlab.io.cells import FactorisedText
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table import wording
from rbmlab.modalities.table.coding import Coding, as_plain, from_plain
from rbmlab.modalities.table.discovery import fit_coding
from rbmlab.modalities.table.dtypes import (
    DECIMALS,
    OBJECTS_OF_TIME,
    StoredType,
    in_type,
    stored_type,
)
from rbmlab.modalities.table.encoder import GAP, TableEncoder, to_store
from rbmlab.modalities.table.fields import PLAIN, RESIDUAL, Binning
from rbmlab.modalities.table.groups import Group, fit_categorical
from rbmlab.modalities.table.identifiers import Identifier
from rbmlab.modalities.table.relations import Values
from rbmlab.modalities.table.sampling import uniform_noise
from rbmlab.modalities.table.select_columns import (
    ALIKE,
    CATEGORICAL,
    IDENTIFIER,
    chosen_units,
    select_columns,
    warn_of_left_out,
)

FAR = 0.5
"""In widths of the training range."""


@dataclass
class BinnedEncoder(TableEncoder):
    """Its `coding` gives the one-hot block. Others hold the columns whose units were chosen."""

    kind = "bins"

    coding: Coding = field(default_factory=Coding)
    identifiers: dict[str, Identifier | None] = field(default_factory=dict)
    """The columns that samples make up or, with None, leave empty. A field may hold their gaps."""
    markers: dict[str, str] = field(default_factory=dict)
    """How a column writes its gaps, if it has a word of its own, such as `?`."""
    dtypes: dict[str, StoredType] = field(default_factory=dict)
    """The source's, where it had any."""
    more_decimals: int = 0
    """Beyond those of a column's own values."""

    @classmethod
    def fit_bins(
        cls,
        train: Examples,
        reading: Reading,
        units: Mapping[str, str],
        dtypes: dict[str, Any],
        most: int,
        *,
        merge_lookalikes: bool,
        private: bool,
        all_rows: Examples,
    ) -> Self:
        """Like `fit`, with up to `most` bins for a number."""
        cells, people = reading.cells(train.inputs), train.groups
        binning = Binning(most, train.weights, people, private)
        selected, left_out = select_columns(
            cells, reading, units, people, all_rows, merge=merge_lookalikes, private=private
        )
        for name in left_out.pop(ALIKE, ()):  # whose few other numbers join the common one
            if binning.is_enough(known := ~np.isnan(cells[name])):
                selected[name] = np.unique(cells[name][known])
        made_up = left_out.pop(IDENTIFIER, [])
        made_up += [
            n for n in selected if n not in units and _are_rare_codes(cells[n], selected[n])
        ]
        selected = {name: values for name, values in selected.items() if name not in made_up}
        warn_of_left_out(
            {IDENTIFIER: made_up} if made_up else {}, "made up in samples and never filled"
        )
        warn_of_left_out(left_out, "neither sampled nor filled")
        self = cls(list(train.inputs), {}, {}, [], to_store(reading), merge_lookalikes=True)
        chosen = {name: chosen_units(name, reading, units) for name in selected}
        kinds = {name: kind for name, kind in chosen.items() if kind and kind != CATEGORICAL}
        self.note_values(selected, kinds)
        self.identifiers = {name: None for name in self.names if name not in selected}
        flagged = [name for name in made_up if self._fit_identifier(name, cells[name], binning)]
        modelled = {*selected, *flagged}
        numbers = {n: self._numbers(n, cells[n]) for n in self.names if n in modelled}
        columns = {n: y for n, y in TableEncoder._codes(self, numbers).items() if n not in kinds}
        categories, barred = {*self.categories, *flagged}, self._unwritable(columns)
        self.coding = fit_coding(columns, categories, reading.forms, binning, barred)
        kinds |= dict.fromkeys(self.coding.fields, CATEGORICAL)
        self.fit_groups(self._codes(numbers), kinds if selected else {}, train, private=private)
        for name, coded in self.coding.fields.items():
            marked = reading.forms[name].get("marked", ()) if name in self.categories else ()
            if coded.has_gap and (words := [w for w in marked if w not in reading.among_numbers]):
                self.markers[name] = words[0]
        typed = [name for name in self.names if name in dtypes]
        self.dtypes = {name: stored_type(dtypes[name], self.categories.get(name)) for name in typed}
        return self

    def _fit_identifier(self, name: str, cells: Any, binning: Binning) -> bool:
        """Returns whether it has gaps, for a field to hold."""
        is_gap = pd.isna(texts := FactorisedText.of(cells).cells)
        self.identifiers[name] = None if is_gap.all() else Identifier.fit(texts[~is_gap].tolist())
        return binning.is_enough(is_gap) and not is_gap.all()

    def _unwritable(self, columns: Values) -> dict[str, int]:
        """Among codes of digits, the word for rare ones would be no code, and change their type."""
        return {
            name: known.index(RARE)
            for name, known in self.categories.items()
            if RARE in known
            and name in columns
            and all(value.isdecimal() for value in known if value != RARE)
            and np.mean(columns[name] == known.index(RARE)) < 0.5
        }

    def _fit_categorical(self, columns: dict[str, Array], weights: Array | None) -> Group:
        ordered, spikes, start = [], [], 0
        for coded in self.coding.fields.values():
            for kind, bins in coded.bins.items():
                if (coded.is_ordered or kind == RESIDUAL) and len(bins) > 2:
                    first = start + coded.starts[kind]
                    ordered.append([first, first + len(bins)])
                    spikes += (first + np.flatnonzero(bins.is_spike)).tolist()
            start += len(coded)
        sizes = [*map(len, self.coding.fields.values())]
        return fit_categorical(columns, sizes, weights, ordered=ordered, spikes=spikes)

    def state(self) -> dict[str, Any]:
        forms = {name: form and vars(form) for name, form in self.identifiers.items()}
        return super().state() | {"coding": as_plain(self.coding), "identifiers": forms}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        forms = {name: form and Identifier(**form) for name, form in state["identifiers"].items()}
        objects: dict[str, Any] = {"coding": from_plain(state["coding"]), "identifiers": forms}
        return cls(**state | objects)

    # Rows to blocks

    @property
    def used(self) -> list[str]:
        timed = {calendar.column for calendar in self.coding.calendars}
        used = {*super().used, *timed} - self.identifiers.keys()
        return [name for name in self.names if name in used]

    @property
    def sampled_columns(self) -> list[str]:
        sampled = {*self.identifiers, *self.used}
        return [name for name in self.names if name in sampled]

    def range_of(self, name: str) -> tuple[float, float]:
        if (ends := self.coding.rules.ends.get(name)) is None:
            if name not in self.coding.fields:
                return super().range_of(name)
            ends = self.coding.fields[name].bins[PLAIN].ends
        low, high = self.coding.column(name, {name: np.array(ends)})
        return low, high

    def _cells(self, inputs: pd.DataFrame) -> dict[str, Any]:
        """New rows need not have the identifiers."""
        flagged = [*self.identifiers.keys() & self.coding.fields]
        return super()._cells(inputs) | self.column_reading.as_text(inputs, flagged)

    def _numbers(self, name: str, cells: Any) -> Array:
        """An identifier is 0, unless it is empty."""
        if name in self.identifiers:
            return np.where(pd.isna(FactorisedText.of(cells).cells), np.nan, 0)
        return super()._numbers(name, cells)

    def _complete(self, numbers: Values) -> dict[str, Array]:
        unknown = np.full(len(next(iter(numbers.values()), ())), np.inf)
        return dict.fromkeys(self.identifiers, unknown) | dict(numbers)

    def _codes(self, numbers: Values) -> dict[str, Array]:
        return super()._codes(numbers) | self.coding.states(self._complete(numbers))

    def _rare_share(self, name: str) -> float | None:
        coded = self.coding.fields.get(name)
        if coded is None or coded.relation or RARE not in (states := self._states(name)):
            return None
        shares = self.groups[CATEGORICAL]["fill"][self.spans([])[name].units]
        return float(shares[states.index(RARE)])

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        values, beyond = self.coding.variables(self._complete(self.numbers(inputs))), {}
        for name, coded in self.coding.fields.items():
            beyond[name] = coded.overshoots(values[name], values)
        for name, unseen in super().overshoots(inputs).items():
            beyond[name] = np.fmax(beyond.get(name, 0), unseen)
        for name in self.coding.fields:  # a far value is to blame, and not what follows from it
            ancestors = beyond.keys() & self.coding.ancestors(name)[1:]
            causes = [beyond[ancestor] > FAR for ancestor in ancestors]
            beyond[name] = np.where(np.any(causes, 0), 0, beyond[name])
        return {name: beyond[name] for name in beyond if name not in self.identifiers}

    # Blocks to rows

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> pd.DataFrame:
        codes, coding, spans = self.codes_in(blocks), self.coding, self.spans([])

        def mean(name: str, values: Values) -> Array:
            shares = blocks[CATEGORICAL][:, spans[name].units].double().cpu().numpy()
            return coding.fields[name].mean(shares, values)

        if generator is None:
            values = coding.decode(codes, mean, {})
        else:
            rows = len(next(iter(blocks.values())))
            values = coding.drawn(codes, uniform_noise(coding, rows, generator), {})
        return self.from_numbers({name: coding.column(name, values) for name in self.used})

    def written(self, name: str, numbers: Array) -> Any:
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
        if str(self.dtypes.get(name)).lower().startswith("float") and name in self.whole:
            return numbers
        cells = super().written(name, numbers)
        if marker := self.markers.get(name):
            cells[np.isnan(numbers)] = marker
        return cells

    def sampled_table(self, values: Values, numbers: Array, total: int, seed: int) -> pd.DataFrame:
        table, made = super().sampled_table(values, numbers, total, seed), {}
        for at, (name, form) in enumerate(self.identifiers.items()):
            made[name] = (
                form.made_up(numbers, total, seed + at) if form else np.full(len(table), None)
            )
            if name in self.coding.fields:
                made[name][np.isnan(values[name])] = None
        return (
            pd.concat([table, pd.DataFrame(made)], axis=1)[self.sampled_columns] if made else table
        )

    def typed_column(self, name: str, cells: pd.Series, times: Collection[str] | None) -> pd.Series:
        form, dtype = self.identifiers.get(name), self.dtypes.get(name)
        typed = super().typed_column(name, cells, None if dtype in OBJECTS_OF_TIME else times)
        if marker := self.markers.get(name):
            typed = typed.astype(object).mask(cells == marker, marker)
        if form and form.is_whole_number:
            typed = pd.to_numeric(cells, dtype_backend="numpy_nullable")
            typed = typed if typed.hasnans else typed.astype(np.int64)
        decimals = self.decimals([]).get(name, 0) if dtype == DECIMALS else 0
        return typed if dtype is None else in_type(cells, typed, dtype, decimals)

    # The rest of `Encoder`

    @property
    def is_binned(self) -> bool:
        return True

    def _states(self, name: str) -> list[str]:
        coded = self.coding.fields[name]
        return wording.states(self, name) + [GAP] * coded.has_gap

    def unrounded(self) -> Self:
        return replace(super().unrounded(), more_decimals=2)

    def decimals(self, names: list[str]) -> dict[str, int]:
        digits = super().decimals(names)
        for name, coded in self.coding.fields.items():
            ends = self.range_of(name) if name in self.reading["forms"] else (0, 1)
            places = coded.grid.decimals
            digits[name] = decimals_for(ends[1] - ends[0] or 1) if places is None else places
            digits[name] += self.more_decimals
        return digits

    def _columns_by_units(self) -> dict[str, list[Any]]:
        lists = super()._columns_by_units()
        coded = [name for name in self.used if self.coding.fields_of(name)[0] in self.coding.fields]
        return lists | {
            CATEGORICAL: [name for name in coded if name in self.categories],
            "in bins": [name for name in coded if name not in self.categories],
            "read as hours and minutes": self.coding.clock_numbers,
            "made up from their form": [name for name, form in self.identifiers.items() if form],
        }

    def describe(self) -> list[str]:
        return super().describe() + [f"keeps: {line}" for line in self.relations()]

    def relations(self) -> list[str]:
        return wording.relations(self)


def _are_rare_codes(cells: Any, common: Any) -> bool:
    """Whether a column is of digits, and the word for rare ones would fill half of it."""
    if not isinstance(cells, FactorisedText) or RARE not in common:
        return False
    rare = sum(count for value, count in cells.counts.items() if value not in common)
    return 2 * rare >= cells.counts.total() and all(map(str.isdecimal, cells.counts))
