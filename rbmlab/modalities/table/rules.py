"""What no training row does, though chance would have made many do it. Samples must not either."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from rbmlab.io.examples import Array
from rbmlab.modalities.table.relations import Values


@dataclass
class Rules:
    ends: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and the highest value of what is made of several fields."""
    orders: list[tuple[str, str, bool]] = field(default_factory=list)
    """A column, one that is never below it, and whether they are never equal either."""
    levels: dict[str, Array] = field(default_factory=dict)
    """The values that exclusions tell apart. Two levels follow them: any other, and a gap."""
    closed: list[str] = field(default_factory=list)
    """The columns that have no value but their `levels`."""
    exclusions: list[tuple[str, str, Array]] = field(default_factory=list)
    """Two columns, and which pairs of their levels never occur."""
    barred: dict[str, int] = field(default_factory=dict)
    """A category that a column has, but that cannot be written."""
    bounds: list[tuple[str, str, Array]] = field(default_factory=list)
    """A category, a number, and the ends of that number at each of the category's levels."""
    lags: list[tuple[str, str, float, float]] = field(default_factory=list)
    """For an order between times, the least and the most that lies between them."""

    def level(self, name: str, values: Values) -> Array:
        levels, cells = self.levels[name], values[name]
        places = levels.searchsorted(cells)
        is_level = np.append(levels, np.nan)[places] == cells
        return np.where(is_level, places, len(levels) + np.isnan(cells))

    def broken(self, values: Values, *, bounded: Array | bool = True) -> Array:
        """How many rules each row breaks. Those on ranges hold only for the `bounded` rows."""
        return np.asarray(sum((rows for _, rows in self.breaches(values, bounded)), np.int16(0)))

    def breaches(self, values: Values, bounded: Array | bool) -> Iterator[tuple[list[str], Array]]:
        """For each rule, the variables that should change, and the rows that break it."""
        levels = {name: self.level(name, values) for name in self.levels}
        for a, b, table in self.exclusions:
            yield [a, b], table[levels[a], levels[b]]
        for name in self.closed:
            yield [name], bounded & (levels[name] == len(self.levels[name]))
        for name, index in self.barred.items():
            yield [name], values[name] == index
        for name, (low, high) in self.ends.items():
            if low < high:  # a few rows' times are blurred into one, which their parts would miss
                yield [name], bounded & ((values[name] < low) | (values[name] > high))
            yield [name], np.isinf(values[name])
        for category, name, ends in self.bounds:
            lows, highs = ends[levels[category]].T
            yield [name], bounded & ((values[name] < lows) | (values[name] > highs))
        for start, end, least, most in self.lags:
            with np.errstate(invalid="ignore"):
                lag = values[end] - values[start]
            yield [start, end], bounded & ((lag < least - 1e-6) | (lag > most + 1e-6))
        for low_name, high_name, is_strict in self.orders:
            breaks = np.greater_equal if is_strict else np.greater
            yield [low_name, high_name], breaks(values[low_name], values[high_name])
