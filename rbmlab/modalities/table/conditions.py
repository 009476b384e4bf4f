"""What samples are to have: values and ranges, for all rows or for each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.data.reading import TIME
from rbmlab.data.times import DAY, has_time_of_day
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import cell_text, indices_in
from rbmlab.io.examples import Array, FrameFacts, facts_of, set_facts
from rbmlab.io.names import find_columns
from rbmlab.warnings import warn, withheld

if TYPE_CHECKING:
    from rbmlab.modalities.table.encoder import TableEncoder

TO = ".."


@dataclass
class Conditions:
    """By column, each row's ends, as `TableEncoder.numbers` gives cells. NaN leaves a cell free."""

    low: dict[str, Array]
    high: dict[str, Array]
    is_usual: Array
    """Whether a row's conditions lie within the training range."""
    empty: list[str] = field(default_factory=list)
    """The columns that are to have a gap."""
    copied: dict[str, Array] = field(default_factory=dict)
    """The user's own cells for columns that would be made up."""

    def __len__(self) -> int:
        return len(self.is_usual)

    def take(self, rows: Array) -> Self:
        low, high, copied = (
            {name: cells[rows] for name, cells in part.items()}
            for part in (self.low, self.high, self.copied)
        )
        return replace(self, low=low, high=high, is_usual=self.is_usual[rows], copied=copied)

    @property
    def values(self) -> dict[str, Array]:
        """The cells that are given as one value."""
        return {n: np.where(low == self.high[n], low, np.nan) for n, low in self.low.items()}

    @classmethod
    def parse(
        cls, encoder: TableEncoder, given: Mapping[str, Any], rows: pd.DataFrame | None
    ) -> Self:
        """`given` holds for all rows, and there an empty value asks for a gap."""
        for name, value in given.items():
            require(
                np.ndim(value) == 0 or (isinstance(value, tuple) and len(value) == 2),
                f"Give one value for {name!r}, or a range as a tuple, not {value!r}.",
            )
        table = pd.DataFrame(index=pd.RangeIndex(1, 2, name="row")) if rows is None else rows
        names = find_columns(encoder.sampled_columns, [*table.columns, *given], "given")
        require(len({*names}) == len(table.columns) + len(given), "A column is given twice.")
        cells = [*(column.to_numpy(object) for _, column in table.items())]
        cells += [np.fromiter([value] * len(table), object) for value in given.values()]
        chosen = dict(zip(names, cells, strict=True))
        copied = {name: chosen.pop(name) for name in names if name not in encoder.used}
        ends = {name: [_ends(encoder, name, cell) for cell in chosen[name]] for name in chosen}
        low, high = (
            _numbers(
                encoder, {n: [pair[side] for pair in ends[n]] for n in ends}, table, rows is None
            )
            for side in (0, 1)
        )
        conditions = cls(low, high, np.ones(len(table), bool), copied=copied)
        for name in chosen:
            conditions._settle(encoder, name, chosen[name], ends[name])
            if name in names[len(table.columns) :] and np.isnan(low[name]).all():
                conditions._ask_for_gap(encoder, name, chosen[name][0])
        return conditions

    def _ask_for_gap(self, encoder: TableEncoder, name: str, value: Any) -> None:
        coded = encoder.coding.fields.get(encoder.coding.fields_of(name)[0])
        require(coded and coded.has_gap, f"No training row has {value!r} in {name!r}.")
        self.empty.append(name)

    def _settle(
        self, encoder: TableEncoder, name: str, cells: Array, ends: list[tuple[Any, Any]]
    ) -> None:
        """Refuse what no row can have, and let a missing end stand for no limit."""
        low, high = self.low[name], self.high[name]
        if known := encoder.categories.get(name):
            texts = np.array([*map(cell_text, cells)], object)
            is_new = (indices_in(texts, known, True) == len(known)) & ~np.isnan(low)
            require(
                not is_new.any(),
                f"No training row has {cells[is_new.argmax()]!r} in {name!r}. Known: "
                f"{some(known, 30)}. A value that fewer than {MIN_PEOPLE} rows have is not kept.",
            )
            return
        is_given = ~np.isnan(np.fmin(low, high))
        is_range = np.array([_is_range(cell) for cell in cells])
        if name in encoder.whole and (fractional := (low % 1 > 0) & ~is_range).any():
            raise RbmlabError(f"{name!r} holds whole numbers, not {cells[fractional.argmax()]!r}.")
        form = encoder.reading["forms"][name]
        if form["kind"] == TIME and name in encoder.coding.calendar_of and not form["whole_days"]:
            # A range that ends on a date takes in that day.
            high += (DAY - 1) * (is_range & ~np.array([has_time_of_day(end) for _, end in ends]))
        low[is_given & np.isnan(low)], high[is_given & np.isnan(high)] = -np.inf, np.inf
        require(not (low > high).any(), f"The range {cells[(low > high).argmax()]!r} is backwards.")
        least, most = encoder.range_of(name)
        if (outside := (high < least) | (low > most)).any():
            message = (
                f"{cells[outside.argmax()]!r} lies outside the training rows' range of {name!r}."
            )
            require(not (outside & is_range).any(), message)
            warn(message)
            self.is_usual &= ~outside


def _ends(encoder: TableEncoder, name: str, cell: Any) -> tuple[Any, Any]:
    if isinstance(cell, tuple):
        require(name not in encoder.categories, f"{name!r} holds categories, and so has no range.")
        return cell[0], cell[1]
    if _is_range(cell) and name not in encoder.categories:
        low, _, high = cell.partition(TO)
        return low, high
    return cell, cell


def _is_range(cell: Any) -> bool:
    return isinstance(cell, tuple) or (isinstance(cell, str) and TO in cell)


def _numbers(
    encoder: TableEncoder, cells: dict[str, list[Any]], table: pd.DataFrame, is_one_row: bool
) -> dict[str, Array]:
    frame = pd.DataFrame(
        {name: cells.get(name) for name in encoder.used}, table.index, dtype=object
    )
    facts: FrameFacts = facts_of(table)
    set_facts(frame, separator=facts.separator, decimal=facts.decimal)
    try:
        with withheld():
            numbers = encoder.numbers(frame)
    except RbmlabError as error:
        reason = str(error).replace(" at row 1,", " for the") if is_one_row else error
        raise RbmlabError(f"In what is given, {reason}") from error
    return {name: numbers[name].astype(float) for name in cells}
