"""Preprocessing for tables: each column gets the units that suit it."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from rbmlab import registry
from rbmlab.data.cells import as_numbers, as_text, find_column, name_key, typed, warn_of_lookalikes
from rbmlab.data.encoder import BlockPlan, Encoder, require_memory, warn_of_missing
from rbmlab.data.matrix import REAL_UNITS, fit_scaling, scaled
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabWarning, require, some

CATEGORICAL = "categorical"
KINDS = {"real": "gaussian", "binary": "bernoulli"}
MOST_CATEGORIES = 1000

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|number)$|^id[\W_]|^unnamed)|[a-z]I[dD]$")


def chosen_units(columns: list[str], units: Mapping[str, str] | None) -> dict[str, str]:
    """The user's units by column. The key `*` stays, for all other columns of numbers."""
    return {
        key if key == "*" else find_column(columns, key, "data.units"): KINDS.get(name, name)
        for key, name in (units or {}).items()
    }


def _suited(cells: pd.Series) -> tuple[str | None, str]:
    """The units that suit a column, or None and the reason to leave it out."""
    known = cells.dropna()
    distinct = known.nunique()
    if distinct == 0:
        return None, "is empty"
    if distinct == 2:
        return "bernoulli", ""
    if not is_numeric_dtype(cells):
        many = distinct > MOST_CATEGORIES or distinct > max(20, len(known) / 2)
        return (
            (None, "is text with few repeats, like ids, dates or prose")
            if many
            else (CATEGORICAL, "")
        )
    if distinct == len(known) >= 20 and (known % 1 == 0).all():
        in_order = known.is_monotonic_increasing or known.is_monotonic_decreasing
        if in_order or known.max() - known.min() < 2 * distinct or _ID_NAME.search(str(cells.name)):
            return None, "looks like an id"
    return "gaussian", ""


@dataclass
class Columns(Encoder):
    """One block for each type of units, holding its columns scaled or one-hot."""

    names: list[str]
    """Every column of the training rows, in order, whether it is used or not."""
    groups: dict[str, dict[str, Any]]
    """By block: `columns`, `units`, `fill` for gaps and, for numbers, `shift`, `scale`, `range`."""
    categories: dict[str, list[str]]
    """The values of each text column, and of any other that is categorical."""
    whole: list[str]
    """The columns that held whole numbers only."""

    @classmethod
    def fit(cls, frame: pd.DataFrame, units: Mapping[str, str] | None = None) -> Self:
        names = [str(name) for name in frame.columns]
        chosen = chosen_units(names, units)
        encoder = cls(names, {}, {}, [])
        members: dict[str, dict[str, pd.Series]] = {"gaussian": {}}
        for name, (_, cells) in zip(names, frame.items(), strict=True):
            cells = as_text(cells) if chosen.get(name) == CATEGORICAL else typed(cells)
            kind, reason = (chosen[name], "") if name in chosen else _suited(cells)
            if kind is None:
                warnings.warn(
                    f"The column {name!r} {reason}, so it is left out. To use it, name its "
                    "units in data.units; to silence this, name it in data.ignore.",
                    RbmlabWarning,
                    stacklevel=2,
                )
                continue
            if name not in chosen and is_numeric_dtype(cells):
                kind = chosen.get("*", kind)
            encoder._note_values(name, cells, kind)
            members.setdefault(kind, {})[name] = cells
        encoder.groups = {
            kind: encoder._fit_group(kind, own) for kind, own in members.items() if own
        }
        require(
            encoder.groups, "Every column is empty, an id or prose. For prose, use text/topics."
        )
        return encoder

    def _note_values(self, name: str, cells: pd.Series, kind: str) -> None:
        if kind == CATEGORICAL or not is_numeric_dtype(cells):
            self.categories[name] = sorted(as_text(cells).dropna().unique())
            require(self.categories[name], f"The column {name!r} is empty.")
            warn_of_lookalikes(self.categories[name], f"the column {name!r}")
            require(
                kind == CATEGORICAL or len(self.categories[name]) <= 2,
                f"The column {name!r} holds text, so its units must be categorical, not {kind}.",
            )
        elif (cells.dropna() % 1 == 0).all():
            self.whole.append(name)

    def _fit_group(self, kind: str, columns: dict[str, pd.Series]) -> dict[str, Any]:
        if kind == CATEGORICAL:
            sizes = [len(self.categories[name]) for name in columns]
            codes = (self._numbers(name, cells, ".") for name, cells in columns.items())
            counts = [np.bincount(own[~np.isnan(own)].astype(int)) for own in codes]
            fill = torch.tensor(np.concatenate([own / own.sum() for own in counts])).float()
            units = registry.full_spec("units", {"class_path": kind, "sizes": sizes})
            return {"columns": list(columns), "units": units, "fill": fill}
        units = registry.full_spec("units", REAL_UNITS if kind == "gaussian" else kind)
        values = np.column_stack(
            [self._numbers(name, cells, ".") for name, cells in columns.items()]
        )
        fitted = fit_scaling(values, registry.create("units", units).scaling)
        shift, scale, mean = (torch.tensor(part, dtype=torch.float64) for part in fitted)
        fill = ((mean - shift) / scale).float()
        ends = torch.tensor(np.stack([np.fmin.reduce(values), np.fmax.reduce(values)]))
        scaling = {"shift": shift, "scale": scale, "range": ends.nan_to_num()}
        return {"columns": list(columns), "units": units, "fill": fill, **scaling}

    def _numbers(self, name: str, cells: pd.Series, decimal: str) -> Array:
        """A column's numbers, or the places of its values among its categories."""
        if name not in self.categories:
            return as_numbers(cells, decimal)
        text = as_text(cells)
        places = pd.Index(self.categories[name]).get_indexer(text)
        if (unseen := (places < 0) & text.notna().to_numpy()).any():
            warnings.warn(
                f"{unseen.sum():,} cells of the column {name!r} hold a value that no training row "
                f"has ({some(text[unseen].unique(), 3)}). They count as missing.",
                RbmlabWarning,
                stacklevel=2,
            )
        return np.where(places < 0, np.nan, places)

    @property
    def used(self) -> list[str]:
        used = {name for group in self.groups.values() for name in group["columns"]}
        return [name for name in self.names if name in used]

    def blocks(self) -> dict[str, BlockPlan]:
        return {
            kind: BlockPlan(len(own["fill"]), own["units"]) for kind, own in self.groups.items()
        }

    def describe(self) -> list[str]:
        words = {units: f"{kind} ({units})" for kind, units in KINDS.items()}
        return [f"{words.get(k, k)}: {some(own['columns'], 12)}" for k, own in self.groups.items()]

    def matched(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The frame's column for each one that the model uses."""
        present = {name_key(c): c for c in frame.columns} | {str(c): c for c in frame.columns}
        found = {name: present.get(name, present.get(name_key(name))) for name in self.used}
        absent = [name for name, column in found.items() if column is None]
        require(
            not absent,
            f"The rows lack the column{'s' * (len(absent) > 1)} {some(absent)}. They "
            f"have {some(frame.columns)}.",
        )
        return found

    def encode(self, inputs: Any, *, fill: bool = True) -> dict[str, Any]:
        if not isinstance(inputs, pd.DataFrame):
            require(np.ndim(inputs) == 2, "Expected a DataFrame or a matrix, even for one row.")
            inputs = pd.DataFrame(inputs.toarray() if hasattr(inputs, "nnz") else inputs)
            names = self.used if inputs.shape[1] == len(self.used) else self.names
            require(
                inputs.shape[1] == len(names),
                f"The model takes {len(names):,} columns, but these rows have {inputs.shape[1]:,}.",
            )
            inputs.columns = names
        require_memory(len(inputs), sum(plan.size for plan in self.blocks().values()), 16)
        found, decimal = self.matched(inputs), inputs.attrs.get("decimal", ".")
        blocks, missing = {}, 0
        for kind, group in self.groups.items():
            columns = [
                self._numbers(name, inputs[found[name]], decimal) for name in group["columns"]
            ]
            missing += sum(int(np.isnan(column).sum()) for column in columns)
            if kind == CATEGORICAL:
                sizes = group["units"]["init_args"]["sizes"]
                block = torch.cat([_one_hot(*pair) for pair in zip(columns, sizes, strict=True)], 1)
            else:
                block = scaled(np.column_stack(columns), group["shift"], group["scale"])
            blocks[kind] = (
                torch.where(block.isnan(), group["fill"], block) if fill and missing else block
            )
        warn_of_missing(missing if fill else 0)
        return blocks

    def decode(self, blocks: dict[str, Tensor]) -> pd.DataFrame:
        columns: dict[str, Array] = {}
        for kind, group in self.groups.items():
            block = blocks[kind].cpu()
            if kind == CATEGORICAL:
                parts = block.split(group["units"]["init_args"]["sizes"], 1)
                values = torch.stack([part.argmax(1) for part in parts], 1)
            else:
                values = (block * group["scale"] + group["shift"]).clamp(*group["range"])
            columns |= dict(zip(group["columns"], values.T.numpy(), strict=True))
        for name, categories in self.categories.items():
            places = columns[name].round().clip(0, len(categories) - 1).astype(int)
            columns[name] = np.array(categories, dtype=object)[places]
        for name in self.whole:
            columns[name] = columns[name].round().astype(np.int64)
        return pd.DataFrame(columns)[self.used]


def _one_hot(places: Array, size: int) -> Tensor:
    column = torch.tensor(places)[:, None]
    return (column == torch.arange(size)).float().masked_fill_(column.isnan(), torch.nan)
