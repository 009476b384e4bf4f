"""A coding's states, relations and rules in words."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rbmlab.data.reading import TIME
from rbmlab.data.times import DAY, THURSDAY, WEEKDAYS, as_dates
from rbmlab.errors import counted
from rbmlab.modalities.table.calendars import CLOCK, DATE, MONTH, WEEK, WEEKDAY
from rbmlab.modalities.table.fields import PLAIN, RESIDUAL, Field
from rbmlab.modalities.table.relations import Formula

if TYPE_CHECKING:
    from rbmlab.modalities.table.binned import BinnedEncoder

MOST_LISTED = 10


def value(encoder: BinnedEncoder, name: str, number: float) -> str:
    """A variable's value as people would write it."""
    form, calendar = encoder.reading["forms"].get(name, {}), encoder.coding.calendar_of.get(name)
    if name in encoder.categories:
        return encoder.categories[name][int(number)]
    if name in encoder.identifiers:
        return "(any)"
    if form.get("kind") == TIME:
        return str(as_dates(np.array([number]), form)[0])
    if calendar and name == calendar.name(WEEKDAY):
        return WEEKDAYS[int(number)]
    if calendar and name in (calendar.name(DATE), calendar.name(WEEK)):
        days = number // DAY if name == calendar.name(DATE) else 7 * number - THURSDAY
        return str(np.datetime64(int(days), "D"))
    if calendar and name == calendar.name(MONTH):
        return str(np.datetime64(int(number), "M"))
    if name in encoder.coding.clock_numbers or (calendar and name == calendar.name(CLOCK)):
        return "{:.0f}:{:02.0f}".format(*divmod(number // 60 if calendar else number, 60))
    return f"{number:g}"


def states(encoder: BinnedEncoder, name: str) -> list[str]:
    """A name for each of a field's bins."""
    field, names = encoder.coding.fields[name], []
    for kind, bins in field.bins.items():
        word = partial(_residual if kind == RESIDUAL else value, encoder, name)
        for ends in zip(*bins.edges, strict=True):
            names.append(
                "residual " * (kind == RESIDUAL) + " to ".join(dict.fromkeys(map(word, ends)))
            )
    return names


def _residual(encoder: BinnedEncoder, name: str, number: float) -> str:
    if getattr(encoder.coding.fields[name].relation, "is_power", False):
        return f"{np.expm1(number):+.1%}"
    if name in encoder.coding.calendar_of:
        return _duration(number)
    return f"{float(f'{number:.3g}'):+.12g}"


def _duration(seconds: float) -> str:
    units = {"days": DAY, "hours": 3600, "minutes": 60}
    unit = next((unit for unit, size in units.items() if abs(seconds) >= size), "seconds")
    amount = f"{seconds / units.get(unit, 1):.4g}"
    return f"{amount} {unit[:-1] if amount == '1' else unit}" if seconds else "0"


def _relation(encoder: BinnedEncoder, name: str, field: Field) -> str:
    relation, residuals = field.relation, field.bins[RESIDUAL]
    assert relation is not None
    rows = sum(bins.rows for kind, bins in field.bins.items() if kind != PLAIN)
    low, high = residuals.draw(np.array([-1, -1]), np.array([0.05, 0.95]))
    is_zero = (residuals.lows == 0) & (residuals.highs == 0)
    followers = (residuals.rows if low or high else residuals.masses[is_zero].sum()) / rows
    share = f", in {followers:.0%} of the rows" if followers < 0.995 else ""
    if not isinstance(relation, Formula):
        return f"{name} follows from {' and '.join(relation.parents)}{share}"
    if not (low or high):
        formula = re.sub(r"\b86400 × (.*?)(?= [+-] |$)", r"\1 days", str(relation))
        return f"{name} = {formula if name in encoder.coding.calendar_of else relation}{share}"
    if name in encoder.coding.calendar_of and relation.coefficients == [1]:
        step = relation.grid.step or 1
        offset = round(relation.constant / step) * step
        ends = " to ".join(dict.fromkeys(_duration(offset + end) for end in residuals.ends))
        return f"{name} = {replace(relation, constant=0.0)} + {ends}{share}"
    spread = " to ".join(_residual(encoder, name, end) for end in (low, high))
    return f"{name} ≈ {relation}, mostly within {spread}{share}"


def relations(encoder: BinnedEncoder) -> list[str]:
    """A line for each relation and order, and for the first pairs of columns with exclusions."""
    coding, rules = encoder.coding, encoder.coding.rules
    lines = [_relation(encoder, n, field) for n, field in coding.fields.items() if field.relation]

    def level(name: str, at: int) -> str:
        levels = rules.levels[name]
        if at < len(levels):
            return f"{name} = {value(encoder, name, levels[at])}"
        if at > len(levels):
            return f"an empty {name}"
        others = " or ".join(value(encoder, name, number) for number in levels[:3])
        return (
            f"{name} other than {others}{' and the like' * (len(levels) > 3)}"
            if others
            else f"any {name}"
        )

    def is_implied(a: str, b: str) -> bool:
        calendar = coding.calendar_of.get(a)
        is_one_time = calendar is not None and calendar is coding.calendar_of.get(b)
        return is_one_time or a in coding.ancestors(b) or b in coding.ancestors(a)

    for low, high, is_strict in rules.orders:
        lines += [] if is_implied(low, high) else [f"{low} {'<' if is_strict else '≤'} {high}"]
    for category, name, ends in rules.bounds[:MOST_LISTED]:
        at, *others = np.flatnonzero(np.isfinite(ends).any(1))
        least, most = ([value(encoder, name, end)] if np.isfinite(end) else [] for end in ends[at])
        line = f"{' ≤ '.join([*least, name, *most])} where {level(category, int(at))}"
        lines.append(
            line + f", and likewise for {counted(len(others), 'other value')}" * bool(others)
        )
    exclusions = [(a, b, table) for a, b, table in rules.exclusions if not is_implied(a, b)]
    columns = encoder.reading["forms"]  # a time's parts have its gaps, and so repeat its exclusions
    exclusions = [
        (a, b, t) for a, b, t in exclusions if {a, b} <= columns.keys() or t[:-2, :-2].any()
    ]
    for a, b, table in exclusions[:MOST_LISTED]:
        (i, j), more = np.argwhere(table)[0], int(table.sum()) - 1
        lines.append(
            f"never {level(a, i)} with {level(b, j)}"
            + f", nor {more} more of their pairs" * bool(more)
        )
    if more := len(exclusions[MOST_LISTED:]) + len(rules.bounds[MOST_LISTED:]):
        lines.append(f"what never goes together in {counted(more, 'more pair')} of columns")
    return lines
