"""Preprocessing for tables: each column gets the units that suit it."""

from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.data.encoder import Affine, BlockPlan, Encoder, Span, decimals_for, lower_state_of
from rbmlab.data.infer_types import infer_types
from rbmlab.data.privacy import FEWEST, RARE, found_identifiers, holders, named_as_personal
from rbmlab.data.reading import NUMBER, TEXT, TIME, Form, Reading
from rbmlab.data.scaling import (
    REAL_UNITS,
    SPIN,
    TRANSFORMED,
    are_spins,
    check_reach,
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
    Coded,
    Found,
    as_numbers_if_plain,
    numbers_among,
    places,
    value_key,
    warn_of_lookalikes,
    written,
)
from rbmlab.io.examples import Array, Examples
from rbmlab.io.names import require_columns
from rbmlab.memory import STREAM, require_memory
from rbmlab.modalities.table.bins import Bins
from rbmlab.modalities.table.select_columns import (
    CATEGORICAL,
    IDENTIFIER,
    KINDS,
    all_spins,
    suited_units,
    told_units,
    used_values,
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
    """By block: `columns`, `units` and `fill` for gaps. Numbers also have `shift`, `scale`,
    `range` and any `tails`."""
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
    """With bins, any marker of a column's own, such as `?`. It is a category, for samples."""

    @classmethod
    def fit(
        cls,
        train: Examples,
        reading: Reading | None = None,
        chosen: Mapping[str, str] | None = None,
        *,
        merge_lookalikes: bool = False,
        bins: int | None = None,
        private: bool = False,
        source: Examples | None = None,
    ) -> Self:
        """`chosen` holds the user's units. Without a `reading`, these rows decide it.

        If `private`, it holds no category, end or quantile that fewer than five people have.
        """
        frame, chosen = train.inputs.rename(columns=str), chosen or {}
        weights, groups = train.weights, train.groups
        names, decided = {name: name for name in frame.columns}, reading is not None
        columns = (reading := reading or infer_types(frame)).cells(frame, names)
        for name in (
            [] if decided else named_as_personal(frame) + found_identifiers(columns, reading)
        ):
            reading.forms[name]["unfit"] = IDENTIFIER
        masses = np.ones(len(frame)) if weights is None else weights
        found = used_values(
            columns, reading, chosen, merge_lookalikes, groups, private=private, source=source
        )
        stored = replace(reading, forms={n: _to_store(own) for n, own in reading.forms.items()})
        encoder = cls(list(frame.columns), {}, {}, [], vars(stored), merge_lookalikes=True)
        members: dict[str, dict[str, Array]] = {"gaussian": {}}
        spins = all_spins(found, reading)
        for name, values in found.items():
            form, cells = reading.forms[name], columns[name]
            is_text, told = form["kind"] == TEXT, told_units(name, form, chosen)
            kind = told or (SPIN if spins else suited_units(form, len(values)))
            if (
                bins
                and is_text
                and not told
                and (marker := _own_marker(form, cells, reading, groups))
            ):
                kind, values = CATEGORICAL, [*values, marker]
                encoder.markers = (encoder.markers or {}) | {name: marker}
            if is_text or kind == CATEGORICAL:
                encoder._note_categories(name, [str(written(value)) for value in values], kind)
            elif (
                form["kind"] == NUMBER
                and (np.mod(values, 1) == 0).all()
                and (np.abs(values) < 2**53).all()
            ):
                encoder.whole.append(name)
            if bins and not is_text and not told:
                kind, own = CATEGORICAL, Bins.fit(cells, masses, bins, groups, private=private)
                encoder.bins = (encoder.bins or {}) | {name: vars(own)}
            members.setdefault(kind, {})[name] = encoder._placed(name, cells)
        warn_of_lookalikes(encoder.categories)
        encoder.groups = {
            kind: encoder._fit_group(kind, own, weights, groups, private)
            for kind, own in members.items()
            if own
        }
        require(
            encoder.groups, "Every column is empty, an id or prose. For prose, use text/topics."
        )
        return encoder

    def _note_categories(self, name: str, values: list[str], kind: str) -> None:
        require(values, f"The column {name!r} is empty.")
        require(
            kind == CATEGORICAL or len(values) <= 2,
            f"The column {name!r} holds text, so its units must be categorical, not {kind}.",
        )
        self.categories[name] = values

    def _fit_group(
        self,
        kind: str,
        columns: dict[str, Array],
        weights: Array | None,
        groups: Array | None,
        private: bool,
    ) -> dict[str, Any]:
        if kind == CATEGORICAL:
            counts = [
                _counts(own, weights, self.categories.get(k, ())) for k, own in columns.items()
            ]
            sizes = [len(own) for own in counts]
            fill = torch.tensor(np.concatenate([own / own.sum() for own in counts])).float()
            units = registry.full_spec("units", {"class_path": kind, "sizes": sizes})
            return {"columns": list(columns), "units": units, "fill": fill}
        units = registry.full_spec("units", REAL_UNITS if kind == "gaussian" else kind)
        values = np.column_stack(list(columns.values()))
        is_binary = kind == "bernoulli" and {*columns} == {*self.whole} and not self.categories
        others = [self._other_value(n, kind, own, is_binary) for n, own in columns.items()]
        if not np.isnan(others).all():  # a row without weight widens the range, and not the mean
            weights = np.append(np.ones(len(values)) if weights is None else weights, 0)
            values, groups = (
                np.vstack([values, others]),
                groups if groups is None else np.r_[groups, 0],
            )
        scaling = registry.create("units", units).scaling
        fitted = fit_scaling(values, scaling, weights, groups, private=private)
        shift, scale, mean, ends = map(torch.tensor, fitted[:4])
        own = {"shift": shift, "scale": scale, "range": ends, "tails": fitted.tails}
        fill = ((mean - shift) / scale).float()
        return {"columns": list(columns), "units": units, "fill": fill, **own}

    def _other_value(self, name: str, kind: str, numbers: Array, among_binary: bool) -> float:
        """Of a column that has two values, any that no training row has; or else NaN."""
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        if low != high:
            return np.nan
        if len(self.categories.get(name, ())) == 2 or (among_binary and low in (0, 1)):
            return float(1 - low)
        return float(-low) if kind == SPIN and are_spins(numbers) else np.nan

    def unscale(self) -> None:
        group = next(iter(self.groups.values()))
        if "scale" in group:
            shift, scale = group["shift"], group["scale"]
            means = (group["fill"] * scale + shift)[None].numpy()
            group["fill"] = torch.tensor(
                inverse_transformed(means, group.pop("tails", None))[0]
            ).float()
            group["shift"], group["scale"] = torch.zeros_like(shift), torch.ones_like(scale)

    @property
    def is_binned(self) -> bool:
        return bool(self.bins)

    @property
    def lower_state(self) -> int | None:
        own, *others = self.groups.values()
        if others or "shift" not in own:
            return None
        return lower_state_of(own["units"], own["shift"], own["scale"])

    @property
    def _binned(self) -> dict[str, Bins]:
        return {name: Bins(**fields) for name, fields in (self.bins or {}).items()}

    def _numbers(self, name: str, cells: Any) -> Array:
        """A column's numbers, or its values' places among its categories.

        A value that is not among them counts as rare or, if no rare ones were pooled, as infinite.
        """
        if name not in self.categories:
            return np.asarray(cells)
        column, known = _coded(cells), self.categories[name]
        found = places(column.values, known, self.merge_lookalikes)
        other = known.index(RARE) if RARE in known else np.inf
        gap = known.index(self.markers[name]) if self.markers and name in self.markers else np.nan
        numbers = np.select([found < 0, found == len(known)], [gap, other], found)
        own: Array = numbers[column.codes]
        return own

    def _placed(self, name: str, cells: Any) -> Array:
        """The same with a bin's place for its numbers, and an unseen value as missing."""
        numbers = self._numbers(name, cells)
        if self.bins and name in self.bins:
            return Bins(**self.bins[name]).places(numbers)
        if name in self.categories and (unseen := np.isinf(numbers)).any():
            warn_of(
                unseen.sum(),
                ("cell holds", "cells hold"),
                "{count} a value that no training row has, or too few, which counts as missing: "
                "{examples}.",
                [Found(name, (own,)) for own in pd.unique(_coded(cells).cells[unseen])[:1000]],
            )
            numbers[unseen] = np.nan
        return numbers

    def _cells(self, inputs: pd.DataFrame) -> dict[str, Any]:
        found = require_columns(inputs.columns.tolist(), self.used)
        return Reading(**self.reading).cells(inputs, found)

    def numbers(self, inputs: pd.DataFrame) -> dict[str, Array]:
        """Each used column as `_numbers` gives it, with dates in seconds."""
        return {name: self._numbers(name, cells) for name, cells in self._cells(inputs).items()}

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        numbers = self.numbers(inputs)
        found = {name: np.where(np.isinf(numbers[name]), np.inf, 0) for name in self.categories}
        for name, bins in self._binned.items():
            (low, high), own = bins.ends, numbers[name]
            found[name] = np.fmax(np.fmax(low - own, own - high), 0) / (high - low or 1)
        return found

    def fills(self) -> dict[str, Tensor]:
        return {kind: group["fill"] for kind, group in self.groups.items()}

    def ends(self) -> dict[str, Tensor]:
        groups = {kind: own for kind, own in self.groups.items() if "range" in own}
        return {k: ((g["range"] - g["shift"]) / g["scale"]).float() for k, g in groups.items()}

    def spans(self, names: list[str]) -> dict[str, Span]:
        found = {}
        for kind, group in self.groups.items():
            columns = group["columns"]
            sizes = (
                group["units"]["init_args"]["sizes"] if kind == CATEGORICAL else [1] * len(columns)
            )
            for name, edges in zip(columns, pairwise(accumulate(sizes, initial=0)), strict=True):
                found[name] = Span(kind, slice(*edges))
        return {name: found[name] for name in self.used}

    @property
    def known(self) -> list[str]:
        return self.names

    @property
    def used(self) -> list[str]:
        used = {name for group in self.groups.values() for name in group["columns"]}
        return [name for name in self.names if name in used]

    def texts(self) -> set[str]:
        return {value for own in self.categories.values() for value in own}

    def value_names(self, names: list[str]) -> list[str]:
        values = self.categories | {
            name: [" to ".join(dict.fromkeys(f"{end:g}" for end in own)) for own in ends]
            for name, bins in self._binned.items()
            for ends in [bins.quantiles[:, [0, -1]].tolist()]
        }
        return [
            label
            for kind, group in self.groups.items()
            for name in group["columns"]
            for label in (
                [f"{name} = {v}" for v in values[name]] if kind == CATEGORICAL else [name]
            )
        ]

    def decimals(self, names: list[str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for group in filter(lambda own: "scale" in own, self.groups.values()):
            sizes = spreads(group["scale"], group.get("tails"))
            found |= zip(group["columns"], map(decimals_for, sizes), strict=True)
        for name, bins in self._binned.items():
            spread = bins.means.std(correction=0).item() or 1
            found[name] = decimals_for(spread) if bins.decimals is None else bins.decimals
        return found

    def for_filling(self) -> tuple[Self, list[Span]]:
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
            truths = {*keys} <= {"true", "false"}
            own = [key == "true" for key in keys] if truths else as_numbers_if_plain(values)
            table[name] = table[name].map(dict(zip(values, own, strict=True)))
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
        return self.written({name: np.nan_to_num(column) for name, column in numbers.items()})

    def affine(self, schema: Schema) -> Affine | None:
        kinds = {self.reading["forms"][name]["kind"] for name in self.used}
        if kinds != {NUMBER} or self.categories or self.bins:
            return None
        groups = self.groups.values()
        used = [name for group in groups for name in group["columns"]]
        places = {n: pd.Index(names).get_indexer(used) for n, names in schema.layouts.items()}
        shift, scale, fill = (
            torch.cat([g[key] for g in groups]) for key in ("shift", "scale", "fill")
        )
        knots = {
            used.index(g["columns"][at]): k for g in groups for at, k in g.get("tails", {}).items()
        }
        columns: dict[int | None, list[int]] = {
            n: at.tolist() for n, at in places.items() if (at >= 0).all()
        }
        return Affine(columns, shift, scale, fill, numbers_among(self.reading["missing"]), knots)

    def merging_lookalikes(self) -> Self:
        return replace(self, merge_lookalikes=True)

    def blocks(self) -> dict[str, BlockPlan]:
        return {
            kind: BlockPlan(len(own["fill"]), own["units"]) for kind, own in self.groups.items()
        }

    def describe(self) -> list[str]:
        words = {units: f"{kind} ({units})" for kind, units in KINDS.items()}
        forms = {name: self.reading["forms"][name] for name in self.used}
        lists = {
            words.get(kind, kind): [
                name for name in own["columns"] if name not in (self.bins or ())
            ]
            for kind, own in self.groups.items()
        } | {
            TRANSFORMED: [
                g["columns"][at] for g in self.groups.values() for at in g.get("tails", ())
            ],
            "in bins": [*(self.bins or ())],
            "read as time": [name for name in forms if forms[name]["kind"] == TIME],
            "read with decimal commas": [n for n in forms if forms[n].get("decimal") == ","],
            "read as a missing cell": [
                *self.reading["missing"],
                *self.column_reading.among_numbers,
            ]
            + [Found(name, (own,)) for name in forms for own in forms[name].get("marked", ())],
            f"with rare values pooled as {RARE}": [
                name for name, own in self.categories.items() if RARE in own
            ],
        }
        return [f"{title}: {some(own, 12)}" for title, own in lists.items() if own]

    def encode(self, inputs: Any) -> dict[str, Any]:
        require_memory(len(inputs), sum(plan.size for plan in self.blocks().values()), 16, STREAM)
        cells, blocks = self._cells(inputs), {}
        for kind, group in self.groups.items():
            names = group["columns"]
            values = np.column_stack([self._placed(name, cells[name]) for name in names])
            if kind == CATEGORICAL:
                blocks[kind] = _one_hot(values, group["units"]["init_args"]["sizes"])
                self._warn_of_new_values(cells, blocks[kind])
            else:
                blocks[kind] = scaled(values, group["shift"], group["scale"], group.get("tails"))
                cell = partial(_cell, values, inputs.index, names)
                check_reach(blocks[kind], self.ends()[kind], cell)
        return blocks

    def _warn_of_new_values(self, cells: dict[str, Any], block: Tensor) -> None:
        """Far more rare values than in training are a sign of another way of writing them."""
        for name, (kind, units) in self.spans([]).items():
            if kind == CATEGORICAL and RARE in (known := self.categories.get(name, [])):
                unit = units.start + known.index(RARE)
                usual, rare = self.groups[kind]["fill"][unit] * len(block), block[:, unit] == 1
                warn_of(
                    int(rare.sum()) * bool(rare.sum() > 3 * usual + 0.05 * len(block) + 1),
                    ("cell holds", "cells hold"),
                    "{count} a value that no training row has, or too few, which counts as "
                    f"{RARE}: {{examples}}.",
                    [Found(name, (own,)) for own in _coded(cells[name]).cells[rare.numpy()][:9]],
                )

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> pd.DataFrame:
        columns: dict[str, Array] = {}
        for kind, group in self.groups.items():
            block, names = blocks[kind].cpu(), group["columns"]
            if kind != CATEGORICAL:
                values = unscaled(block, group["shift"], group["scale"]).clamp(*group["range"])
                columns |= dict(
                    zip(
                        names,
                        inverse_transformed(values.numpy(), group.get("tails")).T,
                        strict=True,
                    )
                )
                continue
            parts, binned = block.split(group["units"]["init_args"]["sizes"], 1), self._binned
            for name, part in zip(names, parts, strict=True):
                bins = binned.get(name)
                columns[name] = bins.values(part, generator) if bins else part.argmax(1).numpy()
        return self.written(columns)

    def written(self, columns: dict[str, Array]) -> pd.DataFrame:
        """The inverse of `numbers`."""
        columns = dict(columns)
        for name, categories in self.categories.items():
            found = columns[name].round().clip(0, len(categories) - 1).astype(int)
            columns[name] = np.array(categories, dtype=object)[found]
        for name in self.whole:
            columns[name] = columns[name].round().astype(np.int64)
        for name, form in self.reading["forms"].items():
            if form["kind"] == TIME and name in columns:
                columns[name] = as_dates(columns[name], form)
        return pd.DataFrame({name: columns[name] for name in self.used})


def _own_marker(form: Form, cells: Coded, reading: Reading, groups: Array | None) -> str | None:
    """One that enough people have in a column of text, and that the table's numbers do not use."""
    own = [marker for marker in form.get("marked", ()) if marker not in reading.among_numbers]
    gaps = holders(pd.isna(cells.values)[cells.codes].astype(int), groups, 2)[1]
    return own[0] if own and gaps >= FEWEST else None


def _to_store(form: Form) -> Form:
    """How a column is read, without any of its values."""
    return {key: own for key, own in form.items() if key not in ("levels", "unfit")}


def _counts(found: Array, weights: Array | None, categories: Sized) -> Array:
    known = ~np.isnan(found)
    own = None if weights is None else weights[known]
    return np.bincount(found[known].astype(int), own, len(categories))


def _coded(cells: Any) -> Coded:
    return cells if isinstance(cells, Coded) else Coded.of(cells)


def _cell(values: Array, rows: pd.Index, names: list[str], row: int, column: int) -> str:
    return f"{values[row, column]:g} at {rows.name or 'row'} {rows[row]}, column {names[column]!r}"


def _one_hot(found: Array, sizes: list[int]) -> Tensor:
    """Places among categories, [rows, columns], as groups of units. A gap's group is all NaN."""
    gaps, starts = np.isnan(found), np.cumsum([0, *sizes[:-1]])
    block = np.zeros((len(found), sum(sizes)), np.float32)
    np.put_along_axis(block, starts + np.nan_to_num(found).astype(int), 1, axis=1)
    if gaps.any():
        block[gaps.repeat(sizes, axis=1)] = np.nan
    return torch.from_numpy(block)
