"""Finding the columns that one or two others fix: a branch's region, or an age's group."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE, MOST_CATEGORIES, people_per_value, roundest
from rbmlab.io.examples import Array
from rbmlab.modalities.table.relations import Lookup, Values

MOST_CHANGES = 0.04
"""How often a fixed column may differ between rows with like parents, as a share of chance."""
MOST_PAIRED, MOST_KEYS = 30, 100_000
"""Pairs of parents are sought among that many columns, which have the most categories."""
PURE_SHARE = 0.9
MOST_DROPPED = 0.05
"""If keys that too few people have fill no more than this share of the rows, samples avoid them."""


def likely_lookups(
    values: Values, targets: list[str], parents: list[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each target with parents by which to sort the rows so that it seldom changes."""
    codes = {name: np.unique(values[name], return_inverse=True)[1] for name in parents}
    cells = np.column_stack([values[name] for name in targets])
    counts = [np.unique(y[~np.isnan(y)], return_counts=True)[1] for y in cells.T]
    chance = np.array([1 - (count**2).sum() / max(1, count.sum()) ** 2 for count in counts])
    sizes = {name: int(codes[name].max()) + 1 for name in parents}
    few = [name for name in parents if 1 < sizes[name] <= len(cells) / MIN_PEOPLE]
    paired = sorted(few, key=lambda name: -sizes[name])[:MOST_PAIRED]
    pairs = [[a, b] for a, b in combinations(paired, 2) if sizes[a] * sizes[b] <= MOST_KEYS]
    shuffled = np.random.default_rng(0).permutation(len(cells))  # a file may be sorted
    fixed: set[tuple[str, ...]] = set()
    for names in [[name] for name in parents] + pairs:
        keys = np.ravel_multi_index([codes[n] for n in names], [sizes[n] for n in names])
        rows = shuffled[~np.isnan(sum(values[name] for name in names))[shuffled]]
        rows = rows[keys[rows].argsort(kind="stable")]
        neighbours = np.diff(keys[rows]) == 0
        neighbours |= len(names) == 1 and names[0] not in few  # for thresholds on a number
        steps = cells[rows[1:][neighbours]] - cells[rows[:-1][neighbours]]
        compared = (~np.isnan(steps)).sum(0)
        changes = (np.abs(steps) > 0).sum(0)
        for at in np.flatnonzero(changes + 0.5 < MOST_CHANGES * chance * compared):
            target = targets[at]
            if target not in names and not any((target, name) in fixed for name in names):
                yield target, names
                fixed |= {(target, *names)} if len(names) == 1 and not changes[at] else set()


def fit_lookup(
    y: Array, values: Values, parents: list[str], people: Array | None, least: int
) -> Lookup:
    """It holds only values that five people have, and for keys that `least` people have."""
    known = ~np.isnan(y)
    values, y = {name: values[name][known] for name in parents}, y[known]
    cuts = [_cuts(values[name], y if len(parents) == 1 else values[name]) for name in parents]
    lookup = Lookup(parents, cuts, np.full([len(cut) + 2 for cut in cuts], np.nan))
    keys, table = lookup.keys(values), lookup.table.reshape(-1)
    usual, agreeing = _commonest(keys, y, len(table))
    rows = np.bincount(keys, minlength=len(table))
    agrees = y == usual[keys]
    people = None if people is None else people[known]
    holders = people_per_value(keys[agrees], None if people is None else people[agrees], len(table))
    distinct, codes = np.unique(y, return_inverse=True)
    common = distinct[people_per_value(codes, people, len(distinct)) >= MIN_PEOPLE]
    is_fixed = (holders >= least) & (agreeing >= PURE_SHARE * rows) & np.isin(usual, common)
    table[is_fixed] = usual[is_fixed]
    is_rare = people_per_value(keys, people, len(table)) < MIN_PEOPLE
    is_rare &= ~is_fixed
    for axis in range(len(parents)):
        marks, counts = (a.reshape(lookup.table.shape).swapaxes(0, axis) for a in (is_rare, rows))
        dropped, whole = ((c.reshape(len(c), -1)).sum(1) for c in (counts * marks, counts))
        marks[(2 * dropped > whole) & (whole >= MIN_PEOPLE)] = False  # no group may vanish
        marks[-1] = False  # and a gap is no rare key
    if rows[is_rare].sum() <= MOST_DROPPED * len(y):
        table[is_rare] = np.inf
    return lookup


def _commonest(keys: Array, y: Array, size: int) -> tuple[Array, Array]:
    """For each key, the commonest value and its rows."""
    distinct, codes = np.unique(y, return_inverse=True)
    pairs, counts = np.unique(keys * len(distinct) + codes, return_counts=True)
    order = counts.argsort(kind="stable")  # so that the commonest is written last
    usual, rows = np.full(size, np.nan), np.zeros(size, int)
    owners, codes = np.divmod(pairs[order], len(distinct))
    usual[owners], rows[owners] = distinct[codes], counts[order]
    return usual, rows


def _cuts(parent: Array, y: Array) -> Array:
    """Round numbers between the parent's values, wherever the usual `y` changes."""
    known = ~np.isnan(parent)
    distinct, keys = np.unique(parent[known], return_inverse=True)
    usual, rows = _commonest(keys, y[known], len(distinct))
    is_mixed = rows < PURE_SHARE * np.bincount(keys)
    changes = np.flatnonzero((np.diff(usual) != 0) | is_mixed[1:] | is_mixed[:-1])
    ends = zip(distinct[changes], distinct[changes + 1], strict=True)
    cuts = [roundest(np.nextafter(low, high), high) for low, high in ends]
    return np.array(cuts if len(cuts) <= 2 * MOST_CATEGORIES else [], float)
