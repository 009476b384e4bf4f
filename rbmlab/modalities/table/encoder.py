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

from rbmlab import registry
from rbmlab.data import privacy
from rbmlab.data.encoder import Affine, BlockPlan, Encoder, Span, decimals_for, lower_state_of
from rbmlab.data.infer_types import infer_types
from rbmlab.data.privacy import RARE
from rbmlab.data.reading import NUMBER, TEXT, TIME, Reading
from rbmlab.data.scaling import (
    REAL_UNITS,
    SPIN,
    TRANSFORMED,
    are_spins,
    check_range,
    fit_scaling,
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
from rbmlab.modalities.table.bins import Bins
from rbmlab.modalities.table.select_columns import (
    CATEGORICAL,
    IDENTIFIER,
    KINDS,
    all_spins,
    common_marker,
    default_units,
    select_columns,
    sorted_categories,
)
from rbmlab.warnings import warn_of


@dataclass
class TableEncoder(Encoder):
    """One block for each type of units, holding its columns scaled or one-hot."""

    kind = "columns"
    panels = "rbmlab.modalities.table.panels:TablePanels"

    names: list[str]
    """Every column of the training rows, in order, whether it is used or not."""
    groups: dict[str, dict[str, Any]]
    """By block: `columns`, `units` and the `fill` for missing cells. Numbers also have `shift`,
    `scale`, `range` and, in `tails`, the knots of any quantile transform."""
    categories: dict[str, list[str]]
    """The values of each text column, and of any other that is categorical."""
    whole: list[str]
    """The columns that held whole numbers only."""
    reading: dict[str, Any]
    """The fields of the table's `Reading`."""
    merge_lookalikes: bool = False
    """Whether a value that it does not know stands for its one known lookalike."""
    bins: dict[str, dict[str, Any]] | None = None
    """The fields of the `Bins` of each column of numbers that is one-hot."""
    markers: dict[str, str] | None = None
    """With bins, any marker of a single column, such as `?`. It is a category, for samples."""

    @classmethod
    def fit(
        cls,
        train: Examples,
        reading: Reading | None = None,
        units: Mapping[str, str] | None = None,
        *,
        merge_lookalikes: bool = False,
        bins: int | None = None,
        private: bool = False,
        all_rows: Examples | None = None,
    ) -> Self:
        """`units` are the user's choice by column. Without a `reading`, these rows decide it.

        If `private`, it holds no category, end or quantile that fewer than five people have.
        For categories, people are counted in `all_rows`, which include the held-out ones.
        """
        frame, units = train.inputs.rename(columns=str), units or {}
        weights, people = train.weights, train.groups
        if reading is None:
            reading = infer_types(frame)
            columns = reading.cells(frame)
            by_value = privacy.identifiers_by_value(columns, reading)
            for name in privacy.named_as_personal(frame) + by_value:
                reading.forms[name]["unfit"] = IDENTIFIER
        else:
            columns = reading.cells(frame)
        selected = select_columns(
            columns, reading, units, people, all_rows, merge=merge_lookalikes, private=private
        )
        encoder = cls(list(frame.columns), {}, {}, [], _to_store(reading), merge_lookalikes=True)
        blocks: dict[str, dict[str, Array]] = {"gaussian": {}}
        is_spins = all_spins(selected, reading)
        for name, values in selected.items():
            form, cells = reading.forms[name], columns[name]
            is_text = form["kind"] == TEXT
            chosen = units.get(name, units.get("*") if form["kind"] == NUMBER else None)
            kind = chosen or (SPIN if is_spins else default_units(is_text, len(values)))
            keeps_marker = bins and is_text and not chosen
            if keeps_marker and (marker := common_marker(form, cells, reading, people)):
                kind, values = CATEGORICAL, [*values, marker]
                encoder.markers = (encoder.markers or {}) | {name: marker}
            if is_text or kind == CATEGORICAL:
                encoder.categories[name] = sorted_categories(name, values, kind)
            elif form["kind"] == NUMBER and ((values % 1 == 0) & (abs(values) < 2**53)).all():
                encoder.whole.append(name)
            if bins and not chosen and not is_text:
                kind, fitted = CATEGORICAL, Bins.fit(cells, weights, bins, people, private=private)
                encoder.bins = (encoder.bins or {}) | {name: vars(fitted)}
            blocks.setdefault(kind, {})[name] = encoder._codes(name, cells)
        warn_of_lookalikes(encoder.categories)
        for kind, members in blocks.items():
            if kind == CATEGORICAL:
                encoder.groups[kind] = encoder._fit_categorical(members, weights)
            elif members:
                encoder.groups[kind] = encoder._fit_scaled(kind, members, weights, people, private)
        require(
            encoder.groups, "Every column is empty, an id or prose. For prose, use text/topics."
        )
        return encoder

    def _fit_categorical(self, columns: dict[str, Array], weights: Array | None) -> dict[str, Any]:
        frequencies = []
        for name, codes in columns.items():
            known = ~np.isnan(codes)
            counts = np.bincount(
                codes[known].astype(int),
                None if weights is None else weights[known],
                minlength=len(self.categories.get(name, ())),
            )
            frequencies.append(counts / counts.sum())
        spec = {"class_path": CATEGORICAL, "sizes": [*map(len, frequencies)]}
        fill = torch.tensor(np.concatenate(frequencies)).float()
        return {"columns": list(columns), "units": registry.full_spec("units", spec), "fill": fill}

    def _fit_scaled(
        self,
        kind: str,
        columns: dict[str, Array],
        weights: Array | None,
        people: Array | None,
        private: bool,
    ) -> dict[str, Any]:
        units = registry.full_spec("units", REAL_UNITS if kind == "gaussian" else kind)
        values = np.column_stack(list(columns.values()))
        are_bits = kind == "bernoulli" and {*columns} == {*self.whole} and not self.categories
        absent = [self._absent_value(name, kind, columns[name], are_bits) for name in columns]
        if not np.isnan(absent).all():  # a row without weight widens the range, and not the mean
            weights = np.append(np.ones(len(values)) if weights is None else weights, 0)
            people = None if people is None else np.append(people, 0)
            values = np.vstack([values, absent])
        scaling = registry.create("units", units).scaling
        fitted = fit_scaling(values, scaling, weights, people, private=private)
        shift, scale, mean, ends = map(torch.tensor, fitted[:4])
        fill = ((mean - shift) / scale).float()
        group = {"columns": list(columns), "units": units, "fill": fill}
        return group | {"shift": shift, "scale": scale, "range": ends, "tails": fitted.tails}

    def _absent_value(self, name: str, kind: str, numbers: Array, are_bits: bool) -> float:
        """Of a column that has two values, any that no training row has; or else NaN."""
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        if low != high:
            return np.nan
        if len(self.categories.get(name, ())) == 2 or (are_bits and low in (0, 1)):
            return float(1 - low)
        return float(-low) if kind == SPIN and are_spins(numbers) else np.nan

    # Rows to blocks

    def blocks(self) -> dict[str, BlockPlan]:
        return {
            kind: BlockPlan(len(group["fill"]), group["units"])
            for kind, group in self.groups.items()
        }

    def encode(self, inputs: Any) -> dict[str, Any]:
        require_memory(
            len(inputs), sum(plan.size for plan in self.blocks().values()), 16, STREAM_ADVICE
        )
        cells, blocks = self._cells(inputs), {}
        for kind, group in self.groups.items():
            names = group["columns"]
            values = np.column_stack([self._codes(name, cells[name]) for name in names])
            if kind == CATEGORICAL:
                blocks[kind] = _one_hot(values, _widths(kind, group))
                self._warn_of_many_rare(cells, blocks[kind])
            else:
                blocks[kind] = scaled(values, group["shift"], group["scale"], group.get("tails"))
                describe_cell = partial(_describe_cell, values, inputs.index, names)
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
        column, known = _as_text(cells), self.categories[name]
        indices = indices_in(column.values, known, self.merge_lookalikes)
        unseen = known.index(RARE) if RARE in known else np.inf
        marker = (self.markers or {}).get(name)
        missing = np.nan if marker is None else known.index(marker)
        numbers = np.select([indices < 0, indices == len(known)], [missing, unseen], indices)
        return np.asarray(numbers[column.codes])

    def _codes(self, name: str, cells: Any) -> Array:
        """Like `_numbers`, but a binned number is its bin's index, and an unseen value is NaN."""
        numbers = self._numbers(name, cells)
        if self.bins and name in self.bins:
            return Bins(**self.bins[name]).places(numbers)
        if name in self.categories and (unseen := np.isinf(numbers)).any():
            _warn_of_unseen(
                name, pd.unique(_as_text(cells).cells[unseen])[:1000], unseen, "missing"
            )
            numbers[unseen] = np.nan
        return numbers

    def _warn_of_many_rare(self, cells: dict[str, Any], block: Tensor) -> None:
        """Far more rare values than in training are a sign of another way of writing them."""
        for name, (kind, units) in self.spans([]).items():
            known = self.categories.get(name, [])
            if kind == CATEGORICAL and RARE in known:
                unit = units.start + known.index(RARE)
                expected, rare = self.groups[kind]["fill"][unit] * len(block), block[:, unit] == 1
                if rare.sum() > 3 * expected + 0.05 * len(block) + 1:
                    _warn_of_unseen(name, _as_text(cells[name]).cells[rare.numpy()][:9], rare, RARE)

    # Blocks to rows

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> pd.DataFrame:
        columns: dict[str, Array] = {}
        binned = self._binned
        for kind, group in self.groups.items():
            block, names = blocks[kind].cpu(), group["columns"]
            if kind == CATEGORICAL:
                for name, units in zip(names, block.split(_widths(kind, group), 1), strict=True):
                    if name in binned:
                        columns[name] = binned[name].values(units, generator)
                    else:
                        columns[name] = units.argmax(1).numpy()
            else:
                clamped = unscaled(block, group["shift"], group["scale"]).clamp(*group["range"])
                values = inverse_transformed(clamped.numpy(), group.get("tails"))
                columns.update(zip(names, values.T, strict=True))
        return self._from_numbers(columns)

    def _from_numbers(self, columns: dict[str, Array]) -> pd.DataFrame:
        """The inverse of `numbers`."""
        for name, categories in self.categories.items():
            indices = columns[name].round().clip(0, len(categories) - 1).astype(int)
            columns[name] = np.array(categories, dtype=object)[indices]
        for name in self.whole:
            columns[name] = columns[name].round().astype(np.int64)
        for name, form in self.reading["forms"].items():
            if form["kind"] == TIME and name in columns:
                columns[name] = as_dates(columns[name], form)
        return pd.DataFrame({name: columns[name] for name in self.used})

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
    def is_binned(self) -> bool:
        return bool(self.bins)

    @property
    def lower_state(self) -> int | None:
        group, *others = self.groups.values()
        if others or "shift" not in group:
            return None
        return lower_state_of(group["units"], group["shift"], group["scale"])

    @property
    def _binned(self) -> dict[str, Bins]:
        return {name: Bins(**fields) for name, fields in (self.bins or {}).items()}

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        numbers = self.numbers(inputs)
        beyond = {name: np.where(np.isinf(numbers[name]), np.inf, 0) for name in self.categories}
        for name, bins in self._binned.items():
            (low, high), column = bins.ends, numbers[name]
            beyond[name] = np.fmax(np.fmax(low - column, column - high), 0) / (high - low or 1)
        return beyond

    def fills(self) -> dict[str, Tensor]:
        return {kind: group["fill"] for kind, group in self.groups.items()}

    def ends(self) -> dict[str, Tensor]:
        return {
            kind: ((group["range"] - group["shift"]) / group["scale"]).float()
            for kind, group in self.groups.items()
            if "range" in group
        }

    def spans(self, names: list[str]) -> dict[str, Span]:
        spans = {}
        for kind, group in self.groups.items():
            edges = pairwise(accumulate(_widths(kind, group), initial=0))
            for name, (start, stop) in zip(group["columns"], edges, strict=True):
                spans[name] = Span(kind, slice(start, stop))
        return {name: spans[name] for name in self.used}

    @property
    def known(self) -> list[str]:
        return self.names

    @property
    def used(self) -> list[str]:
        used = {name for group in self.groups.values() for name in group["columns"]}
        return [name for name in self.names if name in used]

    def value_names(self, names: list[str]) -> list[str]:
        values = self.categories | {name: bins.names for name, bins in self._binned.items()}
        labels = []
        for kind, group in self.groups.items():
            for name in group["columns"]:
                labels += [f"{name} = {v}" for v in values[name]] if kind == CATEGORICAL else [name]
        return labels

    def decimals(self, names: list[str]) -> dict[str, int]:
        digits: dict[str, int] = {}
        for group in self.groups.values():
            if "scale" in group:
                sizes = spreads(group["scale"], group.get("tails"))
                digits |= zip(group["columns"], map(decimals_for, sizes), strict=True)
        for name, bins in self._binned.items():
            spread = bins.means.std(correction=0).item() or 1
            digits[name] = decimals_for(spread) if bins.decimals is None else bins.decimals
        return digits

    def for_imputation(self) -> tuple[Self, list[Span]]:
        spans, markers = self.spans([]), self.markers or {}
        barred = [
            Span(spans[name].block, slice(at, at + 1))
            for name, values in self.categories.items()
            for at, value in enumerate(values, spans[name].units.start)
            if spans[name].block == CATEGORICAL and value in (RARE, markers.get(name))
        ]
        return replace(self, markers=None), barred

    def typed(self, table: pd.DataFrame, times: Collection[str] | None = None) -> pd.DataFrame:
        """Of the columns of times, only those in `times` if that is given."""
        table = table.copy()
        for name, values in self.categories.items():
            keys = [*map(value_key, values)]
            is_boolean = {*keys} <= {"true", "false"}
            typed = [key == "true" for key in keys] if is_boolean else as_numbers_if_plain(values)
            table[name] = table[name].map(dict(zip(values, typed, strict=True)))
        for name in self.used:
            form = self.reading["forms"][name]
            if form["kind"] == TIME and (times is None or name in times):
                table[name] = typed_times(table[name], form)
        return table

    def as_given(self, rows: Any, schema: Schema, *, as_table: bool = False) -> Any:
        rows = self.typed(rows, schema.source.zones or ())
        return rows if schema.source.width is None or as_table else rows.to_numpy()

    @property
    def column_reading(self) -> Reading:
        return Reading(**self.reading)

    def categories_of(self, column: str) -> list[str] | None:
        return self.categories.get(column)

    def as_sampled(self, row: pd.DataFrame, given: Mapping[str, Any]) -> pd.DataFrame:
        numbers = self.numbers(row)
        for name in given.keys() & self.whole:
            require(numbers[name] % 1 == 0, f"{name!r} holds whole numbers, not {given[name]!r}.")
        return self._from_numbers({name: np.nan_to_num(column) for name, column in numbers.items()})

    def affine(self, schema: Schema) -> Affine | None:
        kinds = {self.reading["forms"][name]["kind"] for name in self.used}
        if kinds != {NUMBER} or self.categories or self.bins:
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

    def merging_lookalikes(self) -> Self:
        return replace(self, merge_lookalikes=True)

    def describe(self) -> list[str]:
        titles = {units: f"{word} ({units})" for word, units in KINDS.items()}
        reading, binned = self.column_reading, self.bins or {}
        forms = {name: reading.forms[name] for name in self.used}
        marked = [
            ColumnValues(name, (word,)) for name in forms for word in forms[name].get("marked", ())
        ]
        pooled = [name for name, values in self.categories.items() if RARE in values]
        lists: dict[str, list[Any]] = {
            titles.get(kind, kind): [name for name in group["columns"] if name not in binned]
            for kind, group in self.groups.items()
        }
        lists |= {
            TRANSFORMED: list(self._knots),
            "in bins": list(binned),
            "read as time": [name for name in forms if forms[name]["kind"] == TIME],
            "read with decimal commas": [n for n in forms if forms[n].get("decimal") == ","],
            "read as a missing cell": [*reading.missing, *reading.among_numbers, *marked],
            f"with rare values pooled as {RARE}": pooled,
        }
        return [f"{title}: {some(names, 12)}" for title, names in lists.items() if names]


def _to_store(reading: Reading) -> dict[str, Any]:
    """How the columns are read, without any of their values."""
    forms = {
        name: {key: form[key] for key in form if key not in ("levels", "unfit")}
        for name, form in reading.forms.items()
    }
    return vars(reading) | {"forms": forms}


def _widths(kind: str, group: dict[str, Any]) -> list[int]:
    """The number of units of each of a block's columns."""
    if kind == CATEGORICAL:
        return list(group["units"]["init_args"]["sizes"])
    return [1] * len(group["columns"])


def _as_text(cells: Any) -> FactorisedText:
    return cells if isinstance(cells, FactorisedText) else FactorisedText.of(cells)


def _one_hot(codes: Array, sizes: list[int]) -> Tensor:
    """Category indices, [rows, columns], as groups of units. A missing cell's group is all NaN."""
    missing, starts = np.isnan(codes), np.cumsum([0, *sizes[:-1]])
    block = np.zeros((len(codes), sum(sizes)), np.float32)
    np.put_along_axis(block, starts + np.nan_to_num(codes).astype(int), 1, axis=1)
    if missing.any():
        block[missing.repeat(sizes, axis=1)] = np.nan
    return torch.from_numpy(block)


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
