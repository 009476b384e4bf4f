"""Filling a table's gaps, one variable after another.

The network gives each fill, unless a relation gives it more exactly: see solving.py.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rbmlab.io.examples import Array
from rbmlab.modalities.table.calendars import DATE, WEEKDAY
from rbmlab.modalities.table.cells.conditionals import Conditionals, Prediction
from rbmlab.modalities.table.cells.residuals import members_of, with_residuals
from rbmlab.modalities.table.cells.solving import solved
from rbmlab.modalities.table.coding import Coding, Lazy, taken
from rbmlab.modalities.table.relations import Values
from rbmlab.model.cells import DRAW, MEAN

ATTEMPTS, REDRAWS = 8, 24
SHOULD_BE_EMPTY = 0.25
"""Below this probability of being filled."""


@dataclass
class Filling:
    coding: Coding
    conditionals: Conditionals
    given: Values
    """The rows' variables as they were read."""
    names: list[str]
    """Those that may be filled."""
    barred: dict[str, int]
    """A category that is no fill."""
    fill: str
    keys: Array
    """Each row's seed for its draws."""
    is_redraw: bool = False
    """Whether the members of exact relations are drawn, whatever the `fill`."""

    def __post_init__(self) -> None:
        self.fills = {name: self.given[name].copy() for name in self.conditionals.variables}
        self.cells = {name: cells.copy() for name, cells in self.fills.items()}
        """The `fills` on which others may depend."""
        self.gaps = {n: gaps for n in self.names if (gaps := np.isnan(self.cells[n])).any()}
        """Those that are still open."""
        self.predictions = self._predicted(slice(None), [*self.gaps])
        """From the given cells alone."""
        self.has_guessed = False
        self.misfits = np.zeros(len(self.keys), bool)
        """The rows in which a guess left an exact relation no possible solution."""

    def run(self) -> Lazy:
        """The variables without their gaps."""
        self._follow_relations([*self.gaps])
        self.has_guessed = True
        for name in sorted(self.gaps, key=self._turn):
            if len(rows := np.flatnonzero(self.gaps[name])):
                self._fill(name, rows)
                self._follow_relations([name])
        self._mend_dates()
        if self.misfits.any() and not self.is_redraw:
            self._redraw(np.flatnonzero(self.misfits))
        return self.values(slice(None), self.fills)

    def _turn(self, name: str) -> tuple[int, float]:
        """Parents come first. Of those, one with few values is better guessed than solved for."""
        return len(self.coding.ancestors(name)), self.conditionals.variables[name].choices

    def _redraw(self, rows: Array) -> None:
        """Each row takes the first of several drawn guesses that fits, if any does."""
        copies = rows.repeat(REDRAWS)
        keys = pd.util.hash_array(self.keys[rows, None] + np.arange(REDRAWS, dtype=np.uint64))
        tries = replace(self, given=taken(self.given, copies), keys=keys.ravel(), is_redraw=True)
        tries.run()
        fits = ~tries.misfits.reshape(-1, REDRAWS)
        firsts = (REDRAWS * np.arange(len(rows)) + fits.argmax(1))[fits.any(1)]
        for name, fills in self.fills.items():
            fills[copies[firsts]] = tries.fills[name][firsts]

    def values(self, rows: Array | slice, cells: Values | None = None) -> Lazy:
        """All variables of some rows, as far as they are known by now."""
        own = {name: column[rows] for name, column in (cells or self.cells).items()}
        times = {c.column: self.given[c.column][rows] for c in self.coding.calendars}
        return with_residuals(self.coding, self.coding.decode(own, lambda n, _: own[n], times))

    def noise(self, name: str, rows: Array) -> Array:
        """Uniform, [2, rows]."""
        keys = self.keys[rows] + pd.util.hash_array(np.array([name, name + "+"], object))[:, None]
        return np.asarray(pd.util.hash_array(keys.ravel()).reshape(2, -1) / 2.0**64)

    def _predicted(self, rows: Array | slice, names: list[str]) -> dict[str, Prediction]:
        if not names:
            return {}
        features = self.conditionals.features(self.values(rows))
        predictions = self.conditionals.predict(features, names)
        for name in self.barred.keys() & predictions.keys():
            shares, variable = predictions[name].shares, self.conditionals.variables[name]
            shares[:, variable.bins.lows == self.barred[name]] *= 1e-30
            shares /= shares.sum(1, keepdims=True)
        return predictions

    def takes_mean(self, name: str) -> bool:
        """Only some days and some categories exist, so they have none."""
        is_time = name in self.coding.calendar_of
        return self.fill == MEAN and not is_time and self.conditionals.variables[name].is_ordered

    def _fill(self, name: str, rows: Array) -> None:
        variable, first = self.conditionals.variables[name], self.predictions[name]
        is_tied = any(self.coding.fields[child].is_exact for child in self._relations_of([name]))
        if self.fill == DRAW or (self.is_redraw and is_tied):  # given the draws before it
            shares = self._predicted(rows, [name])[name].shares
            fills = variable.draw(shares, self.noise(name, rows))
        elif self.takes_mean(name):
            fills = variable.moments(first.shares[rows])[0]
        else:
            fills = variable.usual_value(first.shares[rows])
        self._put(name, rows, fills)
        # The fill of a cell that should be empty, as a survivor's cause of death, tells nothing.
        # An exact relation must hold with it all the same.
        self.cells[name][rows[first.filled[rows] < SHOULD_BE_EMPTY * (not is_tied)]] = np.nan

    def _put(self, name: str, rows: Array, fills: Array) -> None:
        self.cells[name][rows] = self.fills[name][rows] = fills
        self.gaps[name][rows] = False

    @cached_property
    def _members(self) -> dict[str, dict[str, list[str]]]:
        return {n: members_of(self.coding, n) for n, f in self.coding.fields.items() if f.relation}

    def _relations_of(self, variables: list[str]) -> set[str]:
        return {
            child
            for child, members in self._members.items()
            if any(part in variables for parts in members.values() for part in parts)
        }

    def _follow_relations(self, changed: list[str]) -> None:
        """Fill all that relations give. They take turns in one order, whatever the other rows."""
        waiting = self._relations_of(changed)
        while waiting:
            for child in filter(waiting.__contains__, self._members):
                waiting.remove(child)
                for name, parts in self._members[child].items():
                    if {*parts} <= self.gaps.keys() and self._follow(child, name, parts):
                        waiting |= self._relations_of(parts)

    def _follow(self, child: str, name: str, parts: list[str]) -> bool:
        """Returns whether it filled a cell. A time on a day that has none tries other residuals."""
        count = 0
        for attempt in range(ATTEMPTS if name in self.coding.calendar_of else 1):
            if not len(rows := np.flatnonzero(np.all([self.gaps[part] for part in parts], 0))):
                break
            if not (found := np.isfinite(y := solved(self, child, name, rows, attempt))).any():
                break
            values = self.coding.with_parts({name: np.where(found, y, np.nan)})
            found &= attempt == ATTEMPTS - 1 or self._is_usual_time(name, values)
            for part in parts:
                self._put(part, rows[found], values[part][found])
            count += int(found.sum())
        return count > 0

    def _is_usual_time(self, name: str, values: Values) -> Array | bool:
        calendar, rules = self.coding.calendar_of.get(name), self.coding.rules
        if calendar is None or name not in calendar.parts:
            return True
        weekday, variables = calendar.name(WEEKDAY), self.conditionals.variables
        if weekday in variables:
            return np.isin(values[weekday], variables[weekday].bins.lows)
        return weekday not in rules.closed or np.isin(values[weekday], rules.levels[weekday])

    def _mend_dates(self) -> None:
        """A day that its month lacks moves into it."""
        for calendar in self.coding.calendars:
            date, day = calendar.name(DATE), calendar.name(calendar.cycle or "")
            for _ in range(3 if day in self.gaps else 0):
                self.fills[day] -= np.isinf(self.values(slice(None), self.fills)[date])


def row_keys(cells: Array, seed: int, *, are_draws: bool = False) -> Array:
    """A seed for each of some rows, from its own cells. Equal rows get other draws, in turn."""
    words = np.where(np.isnan(cells), np.inf, cells).view(np.uint64)
    places = pd.util.hash_array(np.arange(cells.shape[1], dtype=np.uint64) + np.uint64(seed))
    keys = pd.util.hash_array((words + places).ravel()).reshape(cells.shape).sum(1, np.uint64)
    if are_draws:
        keys += pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
    return np.asarray(pd.util.hash_array(keys))
