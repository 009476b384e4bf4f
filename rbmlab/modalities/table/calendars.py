"""Times as the parts by which people keep them: a week, a weekday, a time of day."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmlab.data.times import DAY, THURSDAY, as_instants, as_wall_clock, weekday
from rbmlab.io.examples import Array

DATE, CLOCK, HOUR = "date", "time of day", "hour"
WEEK, WEEKDAY, MONTH, DAY_OF_MONTH = "week", "weekday", "year and month", "day of the month"
DAYS_LEFT = "days to the month's end"
CYCLES = {WEEKDAY: WEEK, DAY_OF_MONTH: MONTH, DAYS_LEFT: MONTH}
"""The ways to count the days within a period."""
DAYS_IN = {DATE: 1 / DAY, WEEK: 7.0, MONTH: 30.4, "year": 365.25}
"""One unit of each part that rises for ever."""


def _converted(counts: Array, unit: str, to: str) -> Array:
    """Days since 1970 as months, or the other way round."""
    whole = np.nan_to_num(counts, posinf=0, neginf=0).astype(np.int64)
    converted = whole.astype(f"datetime64[{unit}]").astype(f"datetime64[{to}]").astype(np.int64)
    return np.where(np.isfinite(counts), converted, np.nan)


def _months(days: Array) -> Array:
    return _converted(days, "D", "M")


def _first_day(months: Array) -> Array:
    return _converted(months, "M", "D")


OF_DAYS: dict[str, Callable[[Array], Array]] = {
    WEEK: lambda days: (days + THURSDAY) // 7,
    WEEKDAY: weekday,
    MONTH: _months,
    DAY_OF_MONTH: lambda days: days - _first_day(_months(days)) + 1,
    DAYS_LEFT: lambda days: _first_day(_months(days) + 1) - 1 - days,
    "month": lambda days: _months(days) % 12 + 1,
    "year": lambda days: _months(days) // 12 + 1970,
}


@dataclass
class Calendar:
    """The parts of a column of times. The column, its date and its time of day are in seconds."""

    column: str
    zone: str | None
    has_clock: bool
    cycle: str | None
    """One of `CYCLES`, or None if there are so few dates that each has a bin."""

    @classmethod
    def fit(cls, column: str, seconds: Array, zone: str | None, most: int) -> Self:
        """The cycle is that whose days are the least evenly used, and in doubt the week."""
        days, clock = np.divmod(as_wall_clock(seconds[~np.isnan(seconds)], zone), DAY)
        days = np.unique(days)

        def evenness(cycle: str) -> float:
            counts = np.unique(OF_DAYS[cycle](days), return_counts=True)[1]
            effective = len(days) ** 2 / (counts**2).sum()
            return float(effective / (7 if cycle == WEEKDAY else 15))

        cycle = min(CYCLES, key=evenness) if len(days) > most else None
        return cls(column, zone, bool(clock.any() or zone), cycle)

    def name(self, part: str) -> str:
        return self.column if part == DATE and not self.has_clock else f"{self.column} ({part})"

    @property
    def parts(self) -> dict[str, list[str]]:
        """The column and its date, each with the two parts that make it up."""
        parts = {self.column: [self.name(DATE), self.name(CLOCK)]} if self.has_clock else {}
        if self.cycle:
            parts[self.name(DATE)] = [self.name(CYCLES[self.cycle]), self.name(self.cycle)]
        return parts

    @property
    def sources(self) -> dict[str, str]:
        """All that can be read off a time, each with what it is read off."""
        sources = {self.name(part): self.name(DATE) for part in OF_DAYS}
        if self.has_clock:
            sources |= dict.fromkeys(self.parts[self.column], self.column)
            sources[self.name(HOUR)] = self.name(CLOCK)
        return sources

    def read_off(self, name: str, source: Array) -> Array:
        part = name.removeprefix(self.column)[2:-1]
        if part in OF_DAYS:
            return OF_DAYS[part](source // DAY)
        if part == HOUR:
            return source // 3600
        wall = as_wall_clock(source, self.zone)
        return wall // DAY * DAY if part == DATE else (wall % DAY).round(6)

    def join(self, name: str, values: Mapping[str, Array]) -> Array:
        """One of `parts`. A day that its month lacks is infinite."""
        large, small = (values[part] for part in self.parts[name])
        if name != self.name(DATE):
            return as_instants(large + small, self.zone)
        if self.cycle == WEEKDAY:
            return np.asarray((7 * large + small - THURSDAY) * DAY)
        days = _first_day(large + 1) - 1 - small
        days = days if self.cycle == DAYS_LEFT else _first_day(large) + small - 1
        return np.where(np.abs(_months(days) - large) > 0, np.inf, days * DAY)


def are_clock_numbers(numbers: Array) -> bool:
    """Whether whole numbers are hours and minutes, as 1435 is 14:35."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < 30 or distinct[0] < 0 or distinct[-1] > 2400 or (distinct % 1).any():
        return False
    hours, minutes = map(np.unique, np.divmod(distinct, 100))
    return bool(len(hours) > 3 and len(minutes) > 3 and 45 <= minutes[-1] < 60)


def as_minutes(clock_numbers: Array) -> Array:
    return np.asarray(clock_numbers - 40 * (clock_numbers // 100))


def as_clock_numbers(minutes: Array) -> Array:
    return np.asarray(minutes + 40 * (minutes // 60))
