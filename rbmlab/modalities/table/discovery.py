"""Fitting a `Coding`: which times to split, which relations to use, and which rules hold."""

import heapq
from collections.abc import Collection, Iterator, Mapping
from itertools import count

import numpy as np
import pandas as pd

from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.data.reading import TIME, Form
from rbmlab.data.times import CLOCKS, DAY, DURATIONS
from rbmlab.modalities.table.calendars import (
    CLOCK,
    DATE,
    DAYS_LEFT,
    WEEK,
    Calendar,
    are_clock_numbers,
)
from rbmlab.modalities.table.coding import Coding
from rbmlab.modalities.table.fields import Binning, Field
from rbmlab.modalities.table.formulas import EXACT_SHARE, FEWEST_ROWS, Target, best_formula, bits
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.lookups import fit_lookup, likely_lookups
from rbmlab.modalities.table.rates import fit_rates, likely_rates
from rbmlab.modalities.table.relations import Formula, Relation, Values
from rbmlab.modalities.table.rule_search import find_rules
from rbmlab.progress import track

LEAST_GAIN = 0.1
EXACT_FIRST = 100
"""Bits that a relation gets for being exact, so that no looser one stands in its way."""
EXACT_IF_DISCRETE = 0.98
"""Many a formula is right about a flag in nine rows of ten, and the machine learns those well."""
ALIKE = 0.999
"""The correlation of columns that are nearly in proportion."""
FORMULA_ROWS, LOOKUP_ROWS = 1500, 4000
MOST_SEARCHED = 200
"""Relations and rules are sought among a table's first columns."""


def fit_coding(
    columns: Values,
    categories: Collection[str],
    forms: Mapping[str, Form],
    binning: Binning,
    barred: Mapping[str, int],
) -> Coding:
    """For columns of numbers, of times, and of the indices of `categories`.

    Samples are not to have the `barred` category of a column.
    """
    if not columns:
        return Coding()
    times = [n for n in columns if forms[n]["kind"] == TIME and n not in categories]
    dated = [name for name in times if forms[name]["pattern"] not in (*CLOCKS, *DURATIONS)]
    calendars = [Calendar.fit(n, columns[n], forms[n].get("zone"), binning.most) for n in dated]
    numbers = [name for name in columns if name not in times and name not in categories]
    clock_numbers = [name for name in numbers if are_clock_numbers(columns[name])]
    coding = Coding({}, calendars, clock_numbers)
    values, searched = coding.variables(columns), [*columns][:MOST_SEARCHED]
    periods = dict.fromkeys(clock_numbers, DAY / 60) | {c.name(CLOCK): DAY for c in calendars}
    relations = _Relations(coding, values, searched, categories, periods, binning).find()
    for column in columns:
        for name in _fields_of(column, coding, relations):
            relation, is_ordered = relations.get(name), name not in categories
            coding.fields[name] = Field.fit(
                values[name], values, relation, binning, is_ordered=is_ordered
            )
    coding.rules = find_rules(coding, values, searched, categories, binning)
    coding.rules.barred = dict(barred)
    return coding


def _fields_of(name: str, coding: Coding, derived: Collection[str] = ()) -> list[str]:
    """A time that no relation gives has a field for each of its parts."""
    calendar = coding.calendar_of.get(name)
    if calendar is None or name in derived or name not in calendar.parts:
        return [name]
    return [field for part in calendar.parts[name] for field in _fields_of(part, coding, derived)]


class _Relations:
    """A greedy search for the relations that save the most bits, and make no circle."""

    def __init__(
        self,
        coding: Coding,
        values: Values,
        columns: list[str],
        categories: Collection[str],
        periods: dict[str, float],
        binning: Binning,
    ) -> None:
        self.coding, self.values, self.binning = coding, values, binning
        self.categories, self.periods = categories, periods
        calendars = [calendar for calendar in coding.calendars if calendar.column in columns]
        parts = [c.name(part) for c in calendars if c.has_clock for part in (DATE, CLOCK)]
        views = [name for calendar in calendars for name in calendar.sources]
        names = dict.fromkeys([*columns, *views])
        names = {n: None for n in names if np.nanmin(values[n]) < np.nanmax(values[n])}
        self.targets = [name for name in [*columns, *parts] if name in names]
        self.numeric_targets = [name for name in self.targets if name not in categories]
        self.parents = list(names)
        obscure = [calendar.name(part) for calendar in calendars for part in (WEEK, DAYS_LEFT)]
        self.numbers = [name for name in names if name not in categories and name not in obscure]
        rows = np.random.default_rng(0).permutation(len(values[columns[0]]))
        self.few = {name: values[name][rows[:FORMULA_ROWS]] for name in names}
        self.many = {name: values[name][rows[:LOOKUP_ROWS]] for name in names}
        self.alike = pd.DataFrame(self.few)[self.numbers].corr().abs() > ALIKE
        self.found: dict[str, Relation] = {}
        self.sources: dict[str, set[str]] = {}
        """For the roots of what has a relation, those of its parents."""

    def find(self) -> dict[str, Relation]:
        if not self.targets or len(self.few[self.targets[0]]) < FEWEST_ROWS:
            return {}
        order, candidates = count(), [*self._lookups(), *self._rates()]
        for name in track(self.numeric_targets, "Finding relations"):
            candidates += self._formulas(name)
        heap = [(-gain, next(order), name, relation) for gain, name, relation in candidates]
        heapq.heapify(heap)
        while heap:
            *_, name, relation = heapq.heappop(heap)
            if self._roots(name) & self.sources.keys():
                continue
            if all(self._can_follow(name, parent) for parent in relation.parents):
                self.found[name] = relation
                roots = {root for parent in relation.parents for root in self._roots(parent)}
                self.sources |= dict.fromkeys(self._roots(name), roots)
            elif type(relation) is Formula:
                for gain, _, formula in self._formulas(name):
                    heapq.heappush(heap, (-gain, next(order), name, formula))
        return self.found

    def _roots(self, name: str) -> set[str]:
        """A time is its date and its time of day, and what is read off either is that one."""
        if (calendar := self.coding.calendar_of.get(name)) is None:
            return {name}
        both = {calendar.name(DATE), calendar.name(CLOCK)}
        return both if name == calendar.column else both & {name, calendar.sources[name]}

    def _can_follow(self, name: str, parent: str) -> bool:
        reached = [*self._roots(parent)]
        for root in reached:
            reached += self.sources.get(root, set()) - {*reached}
        is_same_time = self.coding.calendar_of.get(name, 0) is self.coding.calendar_of.get(parent)
        return not (is_same_time or self._roots(name) & {*reached})

    def _target(self, name: str, values: Values) -> Target:
        y = values[name]
        known, cell_bits = ~np.isnan(y), np.zeros(len(y))
        if known.sum() < FEWEST_ROWS:
            return Target(y, cell_bits, Grid(), 1.0, None)
        for part in _fields_of(name, self.coding):
            if part in values:
                cell_bits[known] += bits(values[part][known], self._grid(part)[1])
        return Target(y, cell_bits, *self._grid(name), self.periods.get(name))

    def _grid(self, name: str) -> tuple[Grid, float]:
        """With its step, or a tiny one."""
        cells = self.values[name]
        numbers, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        grid = Grid.fit(numbers, counts, np.zeros(len(numbers), bool))
        return grid, grid.step or 1e-9 * float(np.ptp(numbers))

    def _formulas(self, name: str) -> Iterator[tuple[float, str, Relation]]:
        target = self._target(name, self.few)
        parents = [parent for parent in self.numbers if self._can_follow(name, parent)]
        with np.errstate(all="ignore"):
            if (formula := self._best(target, parents)) is None:
                return
            yield from self._scored(name, target, formula)
            # A column that is nearly in proportion to it may hide what both are made from.
            others = [parent for parent in parents if not self.alike.at[name, parent]]
            if {*formula.parents} - {*others} and (formula := self._best(target, others)):
                yield from self._scored(name, target, formula, only_exact=True)

    def _best(self, target: Target, parents: list[str]) -> Formula | None:
        factors = [parent for parent in parents if parent not in self.coding.calendar_of]
        return best_formula(target, self.few, parents, factors)

    def _scored(
        self, name: str, target: Target, formula: Formula, *, only_exact: bool = False
    ) -> Iterator[tuple[float, str, Relation]]:
        gain, share = target.gain(formula, self.few), target.exact_share(formula, self.few)
        is_discrete = len(np.unique(target.y)) <= self.binning.most
        if gain > LEAST_GAIN and share > (EXACT_IF_DISCRETE if is_discrete else EXACT_SHARE):
            yield gain + EXACT_FIRST * share, name, formula
        elif gain > LEAST_GAIN and not (is_discrete or only_exact):
            yield gain, name, formula

    def _rates(self) -> Iterator[tuple[float, str, Relation]]:
        few = {name: self.few[name] for name in self.targets}
        for name, x, category in likely_rates(few, self.numeric_targets):
            if self._can_follow(name, x) and self._can_follow(name, category):
                target = self._target(name, self.few)
                rates = fit_rates(
                    self.values[name], self.values, x, category, target.grid, self.binning
                )
                if len(np.unique(rates.lines[np.isfinite(rates.lines[:, 0])], axis=0)) > 1:
                    for gain, *_ in self._scored(name, target, rates, only_exact=True):
                        yield gain - LEAST_GAIN, name, rates  # in doubt, one formula is better

    def _lookups(self) -> Iterator[tuple[float, str, Relation]]:
        for name, parents in likely_lookups(self.many, self.targets, self.parents):
            if not all(self._can_follow(name, parent) for parent in parents):
                continue
            # A category is known only if five people have it, some of whom may be held out.
            is_category = len(parents) == 1 and parents[0] in self.categories
            least = (2 if self.binning.private else 1) if is_category else MIN_PEOPLE
            lookup = fit_lookup(self.values[name], self.values, parents, self.binning.people, least)
            target, predicted = self._target(name, self.many), lookup.predict(self.many)
            known = ~np.isnan(target.y)
            is_complete = ~np.isnan(sum(self.many[parent] for parent in parents))[known]
            is_complete |= len(parents) == 1  # whose gap may be what fixes the column
            saved = target.bits[predicted == target.y].sum()
            if saved > target.bits.sum() * (0.5 if len(parents) == 1 else 0.8) * is_complete.mean():
                gain = saved / known.sum() * 0.9 ** len(parents)  # in doubt, a formula is better
                share = (predicted == target.y).sum() / np.isfinite(predicted[known]).sum()
                yield gain + EXACT_FIRST * share, name, lookup
