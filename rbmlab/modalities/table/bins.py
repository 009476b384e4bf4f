"""Numbers as ordered bins, which keep a column's spikes, bounds and decimal places."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE, microaggregated, people_per_value
from rbmlab.io.examples import Array
from rbmlab.modalities.table.grid import Grid

USUAL_BINS = 32
SPIKE_SHARE = 0.05
"""A value that this share of the rows have always gets a bin of its own."""
FEWEST_ROWS = 5
"""The fewest rows in any other spike, and in a piece."""
MOST_PIECES = 32
"""Of a bin, beside as many single values."""
MOST_CODES, CODED_SHARE = 200, 0.9
"""Numbers far apart on their grid are codes if so few common ones fill that share of the rows."""
TAILS = 0.5
"""How far a large table's bins go from equal shares towards the narrow tails of an arcsine."""
WIDE = 8
"""In widths of the usual bin."""


@dataclass
class Bins:
    """A spike holds one common value, and the other bins share out the rest of the rows.

    Within a bin, values lie evenly in pieces. A value that several people have is a piece itself.
    """

    owners: Array
    """The bin of each piece, in rising order."""
    lows: Array
    highs: Array
    masses: Array
    grid: Grid

    @classmethod
    def of_values(cls, values: Array, masses: Array, grid: Grid) -> Self:
        """A spike for each of some distinct values."""
        return cls(np.arange(len(values)), values, values, masses, grid)

    @classmethod
    def fit(
        cls,
        values: Array,
        weights: Array | None,
        most: int,
        groups: Array | None = None,
        *,
        private: bool = False,
    ) -> Self:
        """At most `most` spikes, and at most as many other bins. Few rows get fewer, codes more.

        If `private`, each bin has five people or more, and no piece ends at a single row's value.
        """
        known = ~np.isnan(values)
        numbers, firsts, codes = np.unique(values[known], return_index=True, return_inverse=True)
        counts = people_per_value(codes, None if groups is None else groups[known], len(numbers))
        weights = np.ones(len(codes)) if weights is None else weights[known]
        masses = np.bincount(codes, weights / weights.mean())
        size = min(most, max(2, round(counts.sum() ** 0.5 / 2)))
        shared = counts >= (MIN_PEOPLE if private else 1)
        is_discrete = len(numbers) <= most and 2 * counts[shared].sum() > counts.sum()
        spikes = shared if is_discrete else shared & spikes_among(masses, size)
        grid = Grid.fit(numbers, masses, spikes)
        is_nearly_all = is_discrete and counts[~shared].sum() < 2 * MIN_PEOPLE
        if is_nearly_all or _are_codes(numbers, counts, grid):
            return cls._of_shared(numbers, masses, shared, grid)
        if counts[~spikes].sum() < (MIN_PEOPLE if private else 1) and spikes.any():
            return cls._of_shared(numbers, masses, spikes, grid)
        rest, is_common = np.flatnonzero(~spikes), counts >= FEWEST_ROWS
        if private:
            others = np.where(np.isin(values, numbers[rest]), values, np.nan)
            numbers[rest] = grid.round(microaggregated(others, groups)[known][firsts[rest]])
        ranks = (masses[rest].cumsum() - masses[rest] / 2) / masses[rest].sum()
        size = min(size, max(1, counts[rest].sum() // (2 * FEWEST_ROWS)))
        if counts[rest].sum() > 100 * size:
            ranks += TAILS * (np.arccos(1 - 2 * ranks) / np.pi - ranks)
        bin_of = _cut_at_gaps((ranks * size).astype(int), numbers[rest], counts[rest])
        bins = [*np.flatnonzero(spikes)[:, None], *(rest[bin_of == n] for n in np.unique(bin_of))]
        bins.sort(key=lambda members: members[0])
        is_common |= spikes
        pieces = [_pieces(numbers[at], masses[at], counts[at], is_common[at]) for at in bins]
        owners = np.arange(len(bins)).repeat([piece.shape[1] for piece in pieces])
        lows, highs, piece_masses = np.hstack(pieces)
        return cls(owners, lows, highs, piece_masses, grid)

    @classmethod
    def _of_shared(cls, numbers: Array, masses: Array, shared: Array, grid: Grid) -> Self:
        """The other rows go with the nearest spike."""
        kept = numbers[shared]
        nearest = np.searchsorted((kept[:-1] + kept[1:]) / 2, numbers)
        nearest[shared] = np.arange(len(kept))  # no float may lie between two of them
        return cls.of_values(kept, np.bincount(nearest, masses), grid)

    def __len__(self) -> int:
        return int(self.owners[-1]) + 1

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """Each bin's lowest and highest value."""
        starts = np.searchsorted(self.owners, np.arange(len(self)))
        return np.minimum.reduceat(self.lows, starts), np.maximum.reduceat(self.highs, starts)

    @property
    def is_spike(self) -> Array:
        return np.asarray(np.equal(*self.edges))

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.lows.min()), float(self.highs.max())

    @property
    def rows(self) -> float:
        return float(self.masses.sum())

    @property
    def means(self) -> Array:
        sums = np.bincount(self.owners, self.masses * (self.lows + self.highs) / 2)
        return np.asarray(sums / np.bincount(self.owners, self.masses))

    def places(self, values: Array) -> Array:
        """Each value's spike, or else the nearest bin; NaN for NaN."""
        low, high = self.edges

        def nearest(bins: Array) -> Array:
            return np.asarray(bins[np.searchsorted((high[bins[:-1]] + low[bins[1:]]) / 2, values)])

        spikes, wide = np.flatnonzero(low == high), np.flatnonzero(low < high)
        codes = nearest(wide if len(wide) else spikes)
        if len(spikes) and len(wide):
            # A value that has passed through float32 is still the spike, but the next one is not.
            spike = nearest(spikes)
            margin = np.minimum(1e-7 * np.abs(low[spike]), self.grid.step / 2)
            codes = np.where(np.abs(values - low[spike]) <= margin, spike, codes)
        return np.where(np.isnan(values), np.nan, codes)

    def draw(self, bins: Array, uniform: Array) -> Array:
        """A value in each of some bins, where the uniform noise says. -1 stands for any bin."""
        cumulative = np.r_[0, self.masses.cumsum()] / self.masses.sum()
        starts = np.searchsorted(self.owners, np.arange(len(self) + 1))
        first, stop = np.r_[starts[:-1], 0][bins], np.r_[starts[1:], starts[-1]][bins]
        level = cumulative[first] + uniform * (cumulative[stop] - cumulative[first])
        piece = first
        if len(self.owners) > len(self) or (bins < 0).any():
            piece = (np.searchsorted(cumulative, level, "right") - 1).clip(first, stop - 1)
        low, high = self.lows[piece], self.highs[piece]
        if np.array_equal(self.lows, self.highs):
            return np.asarray(low)
        within = ((level - cumulative[piece]) / np.diff(cumulative)[piece]).clip(0, 1)
        drawn = self.grid.round(low + within * (high - low)).clip(low, high)
        # A piece may lie on both sides of a spike, which must not grow by it.
        return np.where(np.isin(drawn, self.edges[0][self.is_spike]), low, drawn)


def _cut_at_gaps(bin_of: Array, numbers: Array, counts: Array) -> Array:
    """Bins far wider than most are cut where their values lie apart, as a rare group's may."""
    starts, totals = [*np.flatnonzero(np.diff(bin_of, prepend=-1)), len(numbers)], counts.cumsum()
    usual = np.median([numbers[stop - 1] - numbers[start] for start, stop in pairwise(starts)] or 0)
    places, steps = np.arange(1, len(numbers)), np.diff(numbers)
    for _ in range(len(starts) // 4):
        at = np.searchsorted(starts, places, "right")
        first, last = np.array(starts)[at - 1], np.array(starts)[at] - 1
        below, above = totals[:-1] - (totals - counts)[first], totals[last] - totals[:-1]
        is_wide = numbers[last] - numbers[first] > WIDE * usual
        if not (gaps := steps * is_wide * (np.minimum(below, above) >= FEWEST_ROWS)).any():
            break
        starts = sorted([*starts, places[gaps.argmax()]])
    return np.searchsorted(starts, np.arange(len(numbers)), "right")


def _pieces(numbers: Array, masses: Array, counts: Array, is_common: Array) -> Array:
    """The lows, highs and masses of a bin's pieces, from its distinct numbers: [3, pieces]."""
    alone = np.zeros(len(numbers), bool)
    alone[np.argsort(-masses * is_common, kind="stable")[:MOST_PIECES]] = True
    alone &= is_common
    pieces = np.stack([numbers[alone], numbers[alone], masses[alone]])
    if alone.all():
        return pieces
    count = int(np.clip(counts[~alone].sum() // FEWEST_ROWS, 1, MOST_PIECES))
    cumulative = masses[~alone].cumsum()
    levels = np.linspace(0, 1, count + 1) * cumulative[-1]
    knots = numbers[~alone][np.searchsorted(cumulative, levels)]
    return np.hstack([pieces, [knots[:-1], knots[1:], np.diff(levels)]])


def spikes_among(counts: Array, size: int) -> Array:
    """Which values are common, or would fill one of `size` bins of the rarer ones alone."""
    order = np.argsort(-counts, kind="stable")
    ranked = counts[order]
    fills = (ranked * size >= ranked[::-1].cumsum()[::-1]) & (ranked >= FEWEST_ROWS)
    common = (ranked >= SPIKE_SHARE * ranked.sum()) & (ranked >= FEWEST_ROWS)
    spikes = np.zeros(len(counts), bool)
    spikes[order[:size][(fills | common)[:size]]] = True
    return spikes


def _are_codes(numbers: Array, counts: Array, grid: Grid) -> bool:
    common = counts >= MIN_PEOPLE
    if not 2 < common.sum() <= MOST_CODES or counts[common].sum() < CODED_SHARE * counts.sum():
        return False
    return bool(np.median(np.diff(numbers)) > 2 * grid.step)
