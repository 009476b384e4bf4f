"""Preprocessing for tables: each column gets the units that suit it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.data import privacy
from rbmlab.data.encoder import Affine, BlockPlan, Encoder, Span, decimals_for, lower_state_of
from rbmlab.data.infer_types import infer_types
from rbmlab.data.privacy import RARE
from rbmlab.data.reading import NUMBER, TEXT, TIME, Reading
from rbmlab.data.scaling import (
    SPIN,
    TRANSFORMED,
    check_range,
    inverse_transformed,
    scaled,
    spreads,
    unscaled,
)
from rbmlab.data.schema import Schema
from rbmlab.data.times import as_dates, typed_times
from rbmlab.errors import require, some
from rbmlab.io.cells import (
    ColumnValues,
    FactorisedText,
    as_numbers_if_plain,
    indices_in,
    numbers_among,
    value_key,
    warn_of_lookalikes,
)
from rbmlab.io.examples import Array, Examples
from rbmlab.io.names import require_columns
from rbmlab.memory import STREAM_ADVICE, require_memory
from rbmlab.modalities.table.coding import Coding
from rbmlab.modalities.table.groups import Group, fit_categorical, fit_scaled, one_hot, widths
from rbmlab.modalities.table.relations import Values
from rbmlab.modalities.table.select_columns import (
    CATEGORICAL,
    IDENTIFIER,
    KINDS,
    all_spins,
    chosen_units,
    default_units,
    select_columns,
    sorted_categories,
    warn_of_left_out,
)
from rbmlab.warnings import warn_of

GAP = "(empty)"
"""The name of a state that stands for an empty cell."""


@dataclass
class TableEncoder(Encoder):
    """One block for each type of units, holding its columns scaled or one-hot."""

    kind = "columns"
    panels = "rbmlab.modalities.table.panels:TablePanels"
    sampler = "rbmlab.modalities.table.sampling:TableSampler"
    cell_model = "rbmlab.modalities.table.cells.model:TableCellModel"
    coding = Coding()  # which leaves every column as it is
    names: list[str]
    """Every column of the training rows, in order, whether it is used or not."""
    groups: dict[str, Group]
    """By block, which is named after its units."""
    categories: dict[str, list[str]]
    """The values of each text column, and of any other that is categorical."""
    whole: list[str]
    """The columns that held whole numbers only."""
    reading: dict[str, Any]
    """The fields of the table's `Reading`."""
    merge_lookalikes: bool = False
    """Whether a value that it does not know stands for its one known lookalike."""

    @classmethod
    def fit(
        cls,
        train: Examples,
        reading: Reading | None = None,
        units: Mapping[str, str] | None = None,
        *,
        merge_lookalikes: bool = False,
        private: bool = False,
        all_rows: Examples | None = None,
    ) -> Self:
        """`units` are the user's choice by column. Without a `reading`, these rows decide it.

        If `private`, it holds no category, end or quantile that fewer than five people have.
        For categories, people are counted in `all_rows`, which include the held-out ones.
        """
        frame = train.inputs.rename(columns=str)
        if reading is None:
            reading = infer_types(frame)
            by_value = privacy.identifiers_by_value(reading.cells(frame), reading)
            for name in privacy.named_as_personal(frame) + by_value:
                reading.forms[name]["unfit"] = IDENTIFIER
        cells, units = reading.cells(frame), units or {}
        selected, left_out = select_columns(
            cells, reading, units, train.groups, all_rows, merge=merge_lookalikes, private=private
        )
        warn_of_left_out(left_out)
        encoder = cls(list(frame.columns), {}, {}, [], to_store(reading), merge_lookalikes=True)
        is_spins = all_spins(selected, reading)
        kinds = {
            name: chosen_units(name, reading, units)
            or (
                SPIN
                if is_spins
                else default_units(reading.forms[name]["kind"] == TEXT, len(values))
            )
            for name, values in selected.items()
        }
        encoder.note_values(selected, kinds)
        numbers = {name: encoder._numbers(name, cells[name]) for name in selected}
        encoder.fit_groups(encoder._codes(numbers), kinds, train, private=private)
        return encoder

    def note_values(self, selected: Mapping[str, Any], kinds: Mapping[str, str]) -> None:
        """Keep each column's categories, or that its numbers are whole."""
        for name, values in selected.items():
            kind = self.reading["forms"][name]["kind"]
            if kind == TEXT or kinds.get(name) == CATEGORICAL:
                self.categories[name] = sorted_categories(
                    name, values, kinds.get(name, CATEGORICAL)
                )
            elif kind == NUMBER and ((values % 1 == 0) & (abs(values) < 2**53)).all():
                self.whole.append(name)
        warn_of_lookalikes(self.categories)

    def fit_groups(
        self, codes: Values, kinds: Mapping[str, str], train: Examples, *, private: bool
    ) -> None:
        require(kinds, "Every column is empty, an id or prose. For prose, use text/topics.")
        for kind in sorted(dict.fromkeys(kinds.values()), key=lambda kind: kind != "gaussian"):
            columns = {name: codes[name] for name in kinds if kinds[name] == kind}
            if kind == CATEGORICAL:
                self.groups[kind] = self._fit_categorical(columns, train.weights)
                continue
            are_bits = kind == "bernoulli" and {*columns} == {*self.whole} and not self.categories
            flags = [are_bits or len(self.categories.get(name, ())) == 2 for name in columns]
            self.groups[kind] = fit_scaled(kind, columns, flags, train, private=private)

    def _fit_categorical(self, columns: dict[str, Array], weights: Array | None) -> Group:
        return fit_categorical(columns, [len(self.categories[name]) for name in columns], weights)

    # Rows to blocks

    def blocks(self) -> dict[str, BlockPlan]:
        return {
            kind: BlockPlan(len(group["fill"]), group["units"])
            for kind, group in self.groups.items()
        }

    def encode(self, inputs: Any) -> dict[str, Any]:
        width = sum(plan.size for plan in self.blocks().values())
        require_memory(len(inputs), width, 16, STREAM_ADVICE)
        return self.blocks_of(self._codes(self.checked_numbers(inputs)), inputs.index)

    def checked_numbers(self, inputs: pd.DataFrame) -> dict[str, Array]:
        """Like `numbers`, with a warning of values that training did not have."""
        cells = self._cells(inputs)
        numbers = {name: self._numbers(name, cells[name]) for name in cells}
        for name in self.categories:
            self._warn_of_new_values(name, cells[name], numbers[name])
        return numbers

    def blocks_of(self, codes: Values, rows: pd.Index) -> dict[str, Tensor]:
        """From the indices of one-hot columns, and the numbers of the others."""
        blocks = {}
        for kind, group in self.groups.items():
            names = group["columns"]
            values = np.column_stack([codes[name] for name in names])
            if kind == CATEGORICAL:
                blocks[kind] = one_hot(values, widths(kind, group))
            else:
                blocks[kind] = scaled(values, group["shift"], group["scale"], group.get("tails"))
                describe_cell = partial(_describe_cell, values, rows, names)
                check_range(blocks[kind], self.ends()[kind], describe_cell)
        return blocks

    def _cells(self, inputs: pd.DataFrame) -> dict[str, Any]:
        columns = require_columns(inputs.columns.tolist(), self.used)
        return self.column_reading.cells(inputs, columns)

    def numbers(self, inputs: pd.DataFrame) -> dict[str, Array]:
        """Each used column as `_numbers` gives it, with dates in seconds."""
        return {name: self._numbers(name, cells) for name, cells in self._cells(inputs).items()}

    def _numbers(self, name: str, cells: Any) -> Array:
        """A column's numbers, or its values' indices among its categories.

        A value that is not among them counts as rare or, if no rare ones were pooled, as infinite.
        """
        if name not in self.categories:
            return np.asarray(cells)
        column, known = FactorisedText.of(cells), self.categories[name]
        indices = indices_in(column.values, known, self.merge_lookalikes)
        unseen = known.index(RARE) if RARE in known else np.inf
        numbers = np.select([indices < 0, indices == len(known)], [np.nan, unseen], indices)
        return np.asarray(numbers[column.codes])

    def _codes(self, numbers: Values) -> dict[str, Array]:
        """What each group of units is to hold. An unseen value is missing."""
        return {name: np.where(np.isinf(cells), np.nan, cells) for name, cells in numbers.items()}

    def _warn_of_new_values(self, name: str, cells: Any, indices: Array) -> None:
        """Far more rare values than in training are a sign of another way of writing them."""
        if (unseen := np.isinf(indices)).any():
            _warn_of_unseen(
                name, pd.unique(FactorisedText.of(cells).cells[unseen])[:1000], unseen, "missing"
            )
        if RARE in self.categories[name] and (share := self._rare_share(name)) is not None:
            rare = indices == self.categories[name].index(RARE)
            if rare.sum() > (3 * share + 0.05) * len(rare) + 1:
                _warn_of_unseen(name, FactorisedText.of(cells).cells[rare][:9], rare, RARE)

    def _rare_share(self, name: str) -> float | None:
        kind, units = self.spans([])[name]
        if kind != CATEGORICAL:
            return None
        return float(self.groups[kind]["fill"][units][self.categories[name].index(RARE)])

    # Blocks to rows

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> pd.DataFrame:
        return self.from_numbers(self.codes_in(blocks))

    def codes_in(self, blocks: Mapping[str, Tensor]) -> dict[str, Array]:
        """The inverse of `blocks_of`, with the likeliest index of each one-hot column."""
        codes: dict[str, Array] = {}
        for kind, group in self.groups.items():
            block, names = blocks[kind].cpu(), group["columns"]
            if kind == CATEGORICAL:
                parts = block.split(widths(kind, group), 1)
                codes.update(zip(names, (part.numpy().argmax(1) for part in parts), strict=True))
            else:
                clamped = unscaled(block, group["shift"], group["scale"]).clamp(*group["range"])
                values = inverse_transformed(clamped.numpy(), group.get("tails"))
                codes.update(zip(names, values.T, strict=True))
        for name in codes.keys() & {*self.whole, *self.categories}:
            codes[name] = codes[name].round()
        return codes

    def from_numbers(self, numbers: Values) -> pd.DataFrame:
        """The inverse of `numbers`."""
        return pd.DataFrame({name: self.written(name, numbers[name]) for name in self.used})

    def sampled_table(self, values: Values, numbers: Array, total: int, seed: int) -> pd.DataFrame:
        """From the coding's variables, the samples with those `numbers` among a `total`."""
        return self.from_numbers({name: self.coding.column(name, values) for name in self.used})

    def written(self, name: str, numbers: Array) -> Any:
        form, is_gap = self.reading["forms"][name], np.isnan(numbers)
        if known := self.categories.get(name):
            indices = np.where(is_gap, -1, numbers.clip(0, len(known) - 1)).astype(int)
            return np.array([*known, None], object)[indices]
        if name in self.whole:
            whole = np.nan_to_num(numbers).round().astype(np.int64)
            return pd.arrays.IntegerArray(whole, is_gap) if is_gap.any() else whole
        return as_dates(numbers, form) if form["kind"] == TIME else numbers.astype(float)

    # The rest of `Encoder`

    def unscale(self) -> None:
        group = next(iter(self.groups.values()))
        if "scale" in group:
            shift, scale = group["shift"], group["scale"]
            means = (group["fill"] * scale + shift)[None].numpy()
            [fill] = inverse_transformed(means, group.pop("tails", None))
            group["fill"] = torch.tensor(fill).float()
            group["shift"], group["scale"] = torch.zeros_like(shift), torch.ones_like(scale)

    @property
    def lower_state(self) -> int | None:
        group, *others = self.groups.values()
        if others or "shift" not in group:
            return None
        return lower_state_of(group["units"], group["shift"], group["scale"])

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        numbers = self.numbers(inputs)
        return {name: np.where(np.isinf(numbers[name]), np.inf, 0) for name in self.categories}

    def fills(self) -> dict[str, Tensor]:
        return {kind: group["fill"] for kind, group in self.groups.items()}

    def ends(self) -> dict[str, Tensor]:
        return {
            kind: ((group["range"] - group["shift"]) / group["scale"]).float()
            for kind, group in self.groups.items()
            if "range" in group
        }

    def two_valued(self) -> dict[str, list[bool]]:
        return {kind: g["two_valued"] for kind, g in self.groups.items() if "two_valued" in g}

    def spans(self, names: list[str]) -> dict[str, Span]:
        spans = {}
        for kind, group in self.groups.items():
            edges = pairwise(accumulate(widths(kind, group), initial=0))
            for name, (start, stop) in zip(group["columns"], edges, strict=True):
                spans[name] = Span(kind, slice(start, stop))
        return spans if self.is_binned else {name: spans[name] for name in self.used}

    @property
    def known(self) -> list[str]:
        return self.names

    @property
    def used(self) -> list[str]:
        used = {name for group in self.groups.values() for name in group["columns"]}
        return [name for name in self.names if name in used]

    @property
    def sampled_columns(self) -> list[str]:
        return self.used

    def range_of(self, name: str) -> tuple[float, float]:
        """The lowest and the highest number that samples have in a column."""
        block, units = self.spans([])[name]
        group = self.groups[block]
        low, high = inverse_transformed(group["range"].numpy().copy(), group.get("tails"))[
            :, units.start
        ]
        return low, high

    def value_names(self, names: list[str]) -> list[str]:
        labels = []
        for kind, group in self.groups.items():
            for name in group["columns"]:
                is_one_hot = kind == CATEGORICAL
                labels += [f"{name} = {v}" for v in self._states(name)] if is_one_hot else [name]
        return labels

    def _states(self, name: str) -> list[str]:
        return self.categories[name]

    def decimals(self, names: list[str]) -> dict[str, int]:
        digits: dict[str, int] = {}
        for group in self.groups.values():
            if "scale" in group:
                sizes = spreads(group["scale"], group.get("tails"))
                digits |= zip(group["columns"], map(decimals_for, sizes), strict=True)
        return digits

    def never_filled(self) -> list[Span]:
        spans = self.spans([])
        return [
            Span(CATEGORICAL, slice(at, at + 1))
            for name in self.groups.get(CATEGORICAL, {}).get("columns", ())
            for at, state in enumerate(self._states(name), spans[name].units.start)
            if state in (RARE, GAP)
        ]

    def typed(self, table: pd.DataFrame, times: Collection[str] | None = None) -> pd.DataFrame:
        columns = {name: self.typed_column(name, cells, times) for name, cells in table.items()}
        return pd.DataFrame(columns, table.index)

    def typed_column(self, name: str, cells: pd.Series, times: Collection[str] | None) -> pd.Series:
        if values := self.categories.get(name):
            keys = [*map(value_key, values)]
            is_boolean = {*keys} <= {"true", "false"}
            typed = [key == "true" for key in keys] if is_boolean else as_numbers_if_plain(values)
            cells = cells if typed == values else cells.map(dict(zip(values, typed, strict=True)))
        form = self.reading["forms"].get(name, {})
        if form.get("kind") == TIME and (times is None or name in times) and name in self.used:
            return typed_times(cells, form)
        return cells

    def as_given(self, rows: Any, schema: Schema, *, as_table: bool = False) -> Any:
        rows = self.typed(rows, schema.source.zones or ())
        return rows if schema.source.width is None or as_table else rows.to_numpy()

    @property
    def column_reading(self) -> Reading:
        return Reading(**self.reading)

    def categories_of(self, column: str) -> list[str] | None:
        return self.categories.get(column)

    def affine(self, schema: Schema) -> Affine | None:
        kinds = {self.reading["forms"][name]["kind"] for name in self.used}
        if kinds != {NUMBER} or CATEGORICAL in self.groups or self.categories:
            return None
        groups = self.groups.values()
        used = [name for group in groups for name in group["columns"]]
        columns: dict[int | None, list[int]] = {
            width: pd.Index(names).get_indexer(used).tolist()
            for width, names in schema.layouts.items()
            if {*used} <= {*names}
        }
        shift, scale, fill = (
            torch.cat([group[key] for group in groups]) for key in ("shift", "scale", "fill")
        )
        knots = {used.index(name): knots for name, knots in self._knots.items()}
        return Affine(columns, shift, scale, fill, numbers_among(self.reading["missing"]), knots)

    @property
    def _knots(self) -> dict[str, Tensor]:
        """By the name of each quantile-transformed column."""
        groups = self.groups.values()
        return {g["columns"][at]: knots for g in groups for at, knots in g.get("tails", {}).items()}

    def unrounded(self) -> Self:
        return replace(self, whole=[])

    def merging_lookalikes(self) -> Self:
        return replace(self, merge_lookalikes=True)

    def describe(self) -> list[str]:
        reading = self.column_reading
        forms = {name: reading.forms[name] for name in self.used}
        marked = [
            ColumnValues(name, (word,)) for name in forms for word in forms[name].get("marked", ())
        ]
        pooled = [name for name, values in self.categories.items() if RARE in values]
        lists: dict[str, list[Any]] = self._columns_by_units() | {
            TRANSFORMED: list(self._knots),
            "read as time": [name for name in forms if forms[name]["kind"] == TIME],
            "read with decimal commas": [n for n in forms if forms[n].get("decimal") == ","],
            "read as a missing cell": [*reading.missing, *reading.among_numbers, *marked],
            f"with rare values pooled as {RARE}": pooled,
        }
        return [f"{title}: {some(names, 12)}" for title, names in lists.items() if names]

    def _columns_by_units(self) -> dict[str, list[Any]]:
        titles = {units: f"{word} ({units})" for word, units in KINDS.items()}
        return {titles.get(kind, kind): group["columns"] for kind, group in self.groups.items()}


def to_store(reading: Reading) -> dict[str, Any]:
    """How the columns are read, without any of their values."""
    forms = {
        name: {key: form[key] for key in form if key not in ("levels", "unfit")}
        for name, form in reading.forms.items()
    }
    return vars(reading) | {"forms": forms}


def _warn_of_unseen(name: str, examples: Array, mask: Array | Tensor, counts_as: str) -> None:
    warn_of(
        int(mask.sum()),
        ("cell holds", "cells hold"),
        "{count} a value that no training row has, or too few, which counts as "
        f"{counts_as}: {{examples}}.",
        [ColumnValues(name, (value,)) for value in examples],
    )


def _describe_cell(values: Array, rows: pd.Index, names: list[str], row: int, column: int) -> str:
    return f"{values[row, column]:g} at {rows.name or 'row'} {rows[row]}, column {names[column]!r}"
