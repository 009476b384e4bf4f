"""A table's rows as the states of fields, and back.

    columns -> variables   a time becomes its parts (calendars.py)
    variables -> fields    one that others fix keeps only its residual (relations.py, discovery.py)
    fields -> states       a bin, a category or a gap (fields.py, bins.py)

What no single field can hold, such as an end after its start, is a rule that samples must pass
(rules.py).
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rbmlab.io.examples import Array
from rbmlab.modalities.table.bins import Bins
from rbmlab.modalities.table.calendars import DATE, DAYS_IN, Calendar, as_clock_numbers, as_minutes
from rbmlab.modalities.table.fields import Field
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.relations import Formula, Lookup, Rates, Values
from rbmlab.modalities.table.rules import Rules


class Lazy(dict[str, Array]):
    """Variables that are worked out from each other when they are first asked for."""

    def __init__(self, known: Values, compute: Callable[[str, Values], Array]) -> None:
        super().__init__(known)
        self.compute = compute

    def __missing__(self, name: str) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):  # an impossible value is infinite
            self[name] = self.compute(name, self)
        return self[name]


def taken(values: Values, rows: Array) -> Lazy:
    return Lazy({}, lambda name, _: values[name][rows])


@dataclass
class Coding:
    fields: dict[str, Field] = field(default_factory=dict)
    calendars: list[Calendar] = field(default_factory=list)
    clock_numbers: list[str] = field(default_factory=list)
    """The columns in which 1435 is 14:35. Their variables are in minutes."""
    rules: Rules = field(default_factory=Rules)

    @cached_property
    def calendar_of(self) -> dict[str, Calendar]:
        """By the name of each time, and of all that can be read off it."""
        return {name: c for c in self.calendars for name in (c.column, *c.sources)}

    def variables(self, columns: Values) -> Lazy:
        """Those of some columns."""
        minutes = {
            name: as_minutes(columns[name]) for name in self.clock_numbers if name in columns
        }
        return self.with_parts({**columns, **minutes})

    def with_parts(self, variables: Values) -> Lazy:
        """Some variables, and all that can be read off the times among them."""
        return Lazy(variables, self._read_off)

    def days_in(self, name: str) -> float | None:
        """The days in one unit of a variable, if it rises for ever as a date does."""
        if (calendar := self.calendar_of.get(name)) is None:
            return None
        periods = {calendar.name(part): days for part, days in DAYS_IN.items()}
        return (periods | {calendar.column: DAYS_IN[DATE]}).get(name)

    def column(self, name: str, values: Values) -> Array:
        return as_clock_numbers(values[name]) if name in self.clock_numbers else values[name]

    def _read_off(self, name: str, values: Values) -> Array:
        calendar = self.calendar_of[name]
        return calendar.read_off(name, values[calendar.sources[name]])

    def states(self, columns: Values, *, gaps_known: bool = True) -> dict[str, Array]:
        """Unless `gaps_known`, an empty cell may be anything, and so may what is found from it."""
        values = self.variables(columns)
        states = {name: field.states(values[name], values) for name, field in self.fields.items()}
        for name in () if gaps_known else states:
            states[name][np.isnan(sum(values[n] for n in (name, *self.inputs(name))))] = np.nan
        return states

    def inputs(self, name: str) -> list[str]:
        """The variables from which decoding finds one."""
        if name in self.fields:
            return relation.parents if (relation := self.fields[name].relation) else []
        if (calendar := self.calendar_of.get(name)) is None:
            return []
        is_joined = name in calendar.parts and calendar.column not in self.fields
        return calendar.parts[name] if is_joined else [calendar.sources[name]]

    def fields_of(self, name: str) -> list[str]:
        """The fields that hold a column: its own, or those of its parts."""
        if name in self.fields or name not in self.calendar_of:
            return [name]
        return [field for part in self.inputs(name) for field in self.fields_of(part)]

    def ancestors(self, name: str) -> list[str]:
        """A variable and all that it is found from, the nearest first."""
        found = [name]
        for variable in found:
            found += [other for other in self.inputs(variable) if other not in found]
        return found

    def decode(self, codes: Values, draw: Callable[[str, Values], Array], known: Values) -> Lazy:
        """The variables, where `draw` gives those of fields. `known` cells, but for NaN, stay.

        A column that has no field is as its `codes` say.
        """

        def compute(name: str, values: Values) -> Array:
            if name in self.fields:
                value = draw(name, values)
            elif name in codes:
                value = codes[name]
            elif len(self.inputs(name)) == 2:
                value = self.calendar_of[name].join(name, values)
            else:
                value = self._read_off(name, values)
            return np.where(np.isnan(known[name]), value, known[name]) if name in known else value

        return Lazy({}, compute)

    def drawn(self, codes: Values, noise: Values, known: Values) -> Lazy:
        """The variables of some states, with each number where uniform noise puts it in its bin."""
        return self.decode(
            codes,
            lambda name, values: self.fields[name].draw(codes[name], noise[name], values),
            known,
        )


_STORED = (Bins, Calendar, Coding, Field, Formula, Grid, Lookup, Rates, Rules)


def as_plain(value: Any) -> Any:
    """As a checkpoint holds it. An object is a pair of its class's name and its fields."""
    if is_dataclass(value):
        return type(value).__name__, {
            f.name: as_plain(getattr(value, f.name)) for f in fields(value)
        }
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(as_plain, value)]
    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    return value.item() if isinstance(value, np.generic) else value


def from_plain(value: Any, others: Iterable[type] = ()) -> Any:
    """`others` are the classes that it may hold beside those of a `Coding`."""
    if isinstance(value, tuple):
        classes = {cls.__name__: cls for cls in (*_STORED, *others)}
        return classes[value[0]](**from_plain(value[1], others))
    if isinstance(value, dict):
        return {key: from_plain(item, others) for key, item in value.items()}
    if isinstance(value, list):
        return [from_plain(item, others) for item in value]
    return value.numpy() if isinstance(value, torch.Tensor) else value
