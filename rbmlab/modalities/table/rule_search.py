"""Finding a table's `Rules`."""

from collections.abc import Collection

import numpy as np
import scipy.sparse

from rbmlab.data.privacy import MIN_PEOPLE, blurred_ends, ends_of, people_per_value, roundest
from rbmlab.io.examples import Array
from rbmlab.modalities.table.bins import SPIKE_SHARE
from rbmlab.modalities.table.calendars import HOUR, WEEKDAY
from rbmlab.modalities.table.coding import Coding
from rbmlab.modalities.table.fields import Binning
from rbmlab.modalities.table.relations import Values
from rbmlab.modalities.table.rules import Rules

FEWEST_EXPECTED = 12
"""The rows that would break a rule if its columns were independent."""
MOST_DOUBT = 0.005
"""The share of new rows that may be expected to have an excluded pair."""
MOST_ROWS, MOST_COMPARED = 50_000, 100
"""Orders are sought between that many columns."""
MOST_LEVELS = 3000
"""Of all the columns among which exclusions are sought."""
MOST_BOUNDING, MOST_WITHIN = 30, 0.8
"""That many categories may bound a number, on a side where under this share of all rows lie."""
CLOSED_SHARE = 0.99
"""A derived column keeps to its common values if they fill this share of its cells."""


def find_rules(
    coding: Coding,
    values: Values,
    columns: list[str],
    categories: Collection[str],
    binning: Binning,
) -> Rules:
    def ends(cells: Array) -> tuple[float, float]:
        column = cells[:, None]
        low, high = blurred_ends(column, binning.people) if binning.private else ends_of(column)
        return float(low[0]), float(high[0])

    made = [name for name in [*coding.fields, *coding.calendar_of] if coding.inputs(name)]
    times = [calendar.column for calendar in coding.calendars]
    rules = Rules(
        {name: ends(values[name]) for name in made if name in coding.fields or name in times}
    )
    numbers = [name for name in columns if name not in categories][:MOST_COMPARED]
    rules.orders = _orders(values, numbers)
    for start, end, _ in rules.orders:
        if start in times and end in times:
            rules.lags.append((start, end, *ends(values[end] - values[start])))
    cycles = [c.name(part) for c in coding.calendars for part in (WEEKDAY, HOUR)]
    cycles = [name for name in cycles if name in coding.calendar_of]
    parts = [name for column in columns for name in coding.fields_of(column)]
    room = MOST_LEVELS
    for name in dict.fromkeys([*columns, *cycles, *parts]):
        levels = _levels(values[name], binning, is_discrete=name in categories or name in cycles)
        if (room := room - len(levels) - 2) < 0:
            break
        rules.levels[name], known = levels, values[name][~np.isnan(values[name])]
        if name in made and name not in categories and np.isin(known, levels).mean() > CLOSED_SHARE:
            rules.closed.append(name)
    rules.exclusions = _exclusions({n: rules.level(n, values) for n in rules.levels}, rules.levels)
    for category in [name for name in rules.levels if name in categories][:MOST_BOUNDING]:
        codes, count = rules.level(category, values), len(rules.levels[category])
        for name in numbers:
            if not (_fixes(coding, category, name) or _fixes(coding, name, category)):
                bounds = _bounds_of_people(values[name], codes, count, binning.people)
                if np.isfinite(bounds).any():
                    rules.bounds.append((category, name, bounds))
    used = {*rules.closed, *(name for *names, _ in rules.exclusions for name in names)}
    used |= {category for category, *_ in rules.bounds}
    rules.levels = {name: levels for name, levels in rules.levels.items() if name in used}
    return rules


def _levels(cells: Array, binning: Binning, *, is_discrete: bool) -> Array:
    """The values that five people have or, among many numbers, the spikes."""
    known, people = ~np.isnan(cells), binning.people
    distinct, codes, rows = np.unique(cells[known], return_inverse=True, return_counts=True)
    holders = people_per_value(codes, None if people is None else people[known], len(distinct))
    is_few = is_discrete or len(distinct) <= binning.most
    return np.asarray(
        distinct[(holders >= MIN_PEOPLE) & (is_few | (rows >= SPIKE_SHARE * len(codes)))]
    )


def _fixes(coding: Coding, parent: str, name: str) -> bool:
    return parent in coding.inputs(name) and name in coding.fields and coding.fields[name].is_exact


def _bounds_of_people(cells: Array, codes: Array, count: int, people: Array | None) -> Array:
    """Each person counts once: a birthday is no likelier for each of their orders."""
    bounds = _bounds(cells, codes, count)
    if people is None or np.isinf(bounds).all():
        return bounds
    once = np.unique(np.c_[cells, codes, people], axis=0)
    return _bounds(once[:, 0], once[:, 1], count)


def _bounds(cells: Array, codes: Array, count: int) -> Array:
    """For each level, round numbers beyond its values, where chance would have put many further."""
    known = np.flatnonzero(~np.isnan(cells))
    ends, everyone = np.tile([-np.inf, np.inf], (count + 2, 1)), np.sort(cells[known])
    known = known[np.lexsort([cells[known], codes[known]])]
    groups = np.split(cells[known], codes[known].searchsorted(np.arange(1, count + 1)))
    for level, own in enumerate(groups[:count]):
        for side, sign in [(0, -1), (-1, 1)] if len(own) >= 2 * MIN_PEOPLE else ():
            end, inner = own[side], own[side - sign * (MIN_PEOPLE - 1)]
            margin = abs(end - inner)
            bound = sign * roundest(sign * end + margin / 8, sign * end + margin / 2)
            within = everyone.searchsorted(bound, "right" if side else "left") / len(everyone)
            within = within if side else 1 - within
            if within < MOST_WITHIN and -len(own) * np.log(within) >= FEWEST_EXPECTED:
                ends[level, side] = bound
    return ends


def _orders(values: Values, names: list[str]) -> list[tuple[str, str, bool]]:
    orders, ranked = [], {name: np.sort(values[name][:MOST_ROWS]) for name in names}
    ranked = {name: cells[~np.isnan(cells)] for name, cells in ranked.items()}
    for low in names:
        for high in names:
            if low == high or (values[low][:100] > values[high][:100]).any():
                continue
            difference = values[high] - values[low]
            rows = np.isfinite(difference).sum()
            if (difference < 0).any() or not rows:
                continue
            below, at_most = (ranked[high].searchsorted(ranked[low], s) for s in ("left", "right"))
            if rows * below.mean() / len(ranked[high]) >= FEWEST_EXPECTED:
                is_strict = not (difference == 0).any() and (at_most > below).any()
                orders.append((low, high, bool(is_strict)))
    # An order that follows from two others goes without saying, unless a gap may part them.
    pairs = {(low, high) for low, high, _ in orders}
    whole = [name for name in names if not np.isnan(values[name]).any()]
    return [
        (low, high, is_strict)
        for low, high, is_strict in orders
        if is_strict or not any({(low, n), (n, high)} <= pairs for n in whole)
    ]


def _exclusions(codes: dict[str, Array], levels: dict[str, Array]) -> list[tuple[str, str, Array]]:
    if not (names := list(codes)):
        return []
    edges = np.cumsum([0, *(len(levels[name]) + 2 for name in names)])
    units = np.column_stack([*codes.values()]) + edges[:-1]
    rows, totals = len(units), np.bincount(units.ravel(), minlength=edges[-1])
    starts = np.arange(rows + 1) * len(names)
    one_hot = scipy.sparse.csr_array(
        (np.ones(units.size), units.ravel(), starts), (rows, edges[-1])
    )
    counts, expected = (one_hot.T @ one_hot).toarray(), np.outer(totals, totals) / rows
    owners = np.arange(len(names)).repeat(np.diff(edges))
    expected[owners[:, None] >= owners] = 0
    # Pairs that one row has show how many rows would have a pair that no other row has.
    lonely = np.sort(expected[counts == 1])[::-1]
    least = max(FEWEST_EXPECTED, *lonely[int(MOST_DOUBT * rows) :][:1], 0)
    excluded = (counts == 0) & (expected >= least)
    pairs = np.unique(owners[np.argwhere(excluded)], axis=0)
    return [
        (names[a], names[b], excluded[edges[a] : edges[a + 1], edges[b] : edges[b + 1]].copy())
        for a, b in pairs
    ]
