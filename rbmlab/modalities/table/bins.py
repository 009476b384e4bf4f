"""Numbers as one-hot bins, which keep a column's spikes, bounds and decimal places."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor

from rbmlab.data.privacy import MIN_PEOPLE, microaggregated, people_per_value
from rbmlab.io.examples import Array

SPIKE_SHARE = 0.05
"""A value that this share of the rows have always gets a bin of its own."""
FEWEST_ROWS = 5
"""The fewest rows in any other spike, and between two stored quantiles."""
MOST_QUANTILES = 65
MOST_DECIMALS = 10
OFF_GRID_SHARE = 0.1
"""The share of values that may have more decimals than draws get, as infants' ages do."""


@dataclass
class Bins:
    """A spike holds one common value. The other bins share out the rest of the rows equally."""

    quantiles: Tensor
    """Evenly spaced ones of each bin, from its lowest value to its highest: [bins, quantiles]."""
    means: Tensor
    origin: float
    step: float
    decimals: int | None
    """Unless this is None, values are the origin plus a multiple of the step."""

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
        """At most `most` spikes, and at most as many other bins. Few rows get fewer.

        If `private`, each bin has five people or more, and no quantile is a single row's value.
        """
        known = ~np.isnan(values)
        numbers, firsts, codes = np.unique(values[known], return_index=True, return_inverse=True)
        counts = people_per_value(codes, None if groups is None else groups[known], len(numbers))
        weights = np.ones(len(codes)) if weights is None else weights[known]
        masses = np.bincount(codes, weights / weights.mean())
        size = min(most, max(2, round(counts.sum() ** 0.5 / 2)))
        shared = counts >= (MIN_PEOPLE if private else 1)
        is_discrete = len(numbers) <= most and 2 * counts[shared].sum() > counts.sum()
        spikes = shared if is_discrete else shared & _spikes(masses, size)
        grid, rest = _grid(numbers, masses, spikes), np.flatnonzero(~spikes)
        if private and spikes.any() and (is_discrete or counts[rest].sum() < MIN_PEOPLE):
            rest = rest[:0]  # these rows go with the nearest spike
        elif private:
            others = np.where(np.isin(values, numbers[rest]), values, np.nan)
            numbers[rest] = _on_grid(microaggregated(others, groups)[known][firsts[rest]], *grid)
        middles = (masses[rest].cumsum() - masses[rest] / 2) / masses[rest].sum()
        size = min(size, max(1, counts[rest].sum() // (2 * FEWEST_ROWS)))
        bin_of = (middles * size).astype(int)
        bins = [*np.flatnonzero(spikes)[:, None], *(rest[bin_of == n] for n in np.unique(bin_of))]
        bins.sort(key=lambda members: members[0])
        count = np.clip(counts[rest].sum() // (size * FEWEST_ROWS) + 1, 2, MOST_QUANTILES)
        levels = np.linspace(0, 1, count)
        quantiles = [
            np.quantile(numbers[members], levels, weights=masses[members], method="inverted_cdf")
            for members in bins
        ]
        means = [np.average(numbers[members], weights=masses[members]) for members in bins]
        return cls(torch.tensor(np.array(quantiles)), torch.tensor(np.array(means)), *grid)

    @property
    def ends(self) -> tuple[float, float]:
        return self.quantiles.min().item(), self.quantiles.max().item()

    @property
    def names(self) -> list[str]:
        edges = [(f"{low:g}", f"{high:g}") for low, high in self.quantiles[:, [0, -1]].tolist()]
        return [low if low == high else f"{low} to {high}" for low, high in edges]

    def places(self, values: Array) -> Array:
        """Each value's spike, or else the nearest bin; NaN for NaN."""
        low, high = self.quantiles[:, 0].numpy(), self.quantiles[:, -1].numpy()
        spikes, wide = np.flatnonzero(low == high), np.flatnonzero(low < high)
        wide = wide if len(wide) else spikes
        codes = wide[np.searchsorted((high[wide[:-1]] + low[wide[1:]]) / 2, values)].astype(float)
        for spike in spikes:
            # A value that has passed through float32 is still the spike, but the next one is not.
            codes[np.abs(values - low[spike]) <= min(1e-7 * abs(low[spike]), self.step / 2)] = spike
        return np.where(np.isnan(values), np.nan, codes)

    def values(self, shares: Tensor, generator: Generator | None) -> Array:
        """The mean under each row's shares of the bins or, with a generator, a draw in its bin."""
        if generator is None:
            return self._rounded((shares.double() @ self.means).numpy())
        bins = shares.argmax(1)
        quantiles = self.quantiles[bins]
        uniform = torch.rand(
            len(bins), 1, dtype=torch.float64, generator=generator, device=generator.device
        )
        position = (quantiles.shape[1] - 1) * uniform.cpu()
        low, high = (quantiles.gather(1, position.long() + step)[:, 0] for step in (0, 1))
        drawn = self._rounded(low.lerp(high, position[:, 0] % 1).numpy())
        # A bin may lie on both sides of a spike, which must not grow by it.
        return np.where(self.places(drawn) == bins.numpy(), drawn, low.numpy())

    def _rounded(self, values: Array) -> Array:
        values = _on_grid(values, self.origin, self.step, self.decimals)
        return np.asarray(values.clip(*self.ends) + 0.0)  # which turns -0.0 into 0.0


def _on_grid(values: Array, origin: float, step: float, decimals: int | None) -> Array:
    if decimals is None:
        return values
    return np.asarray((origin + np.round((values - origin) / step) * step).round(decimals))


def _spikes(counts: Array, size: int) -> Array:
    """Which values are common, or would fill one of `size` bins of the rarer ones alone."""
    order = np.argsort(-counts, kind="stable")
    ranked = counts[order]
    fills = (ranked * size >= ranked[::-1].cumsum()[::-1]) & (ranked >= FEWEST_ROWS)
    common = (ranked >= SPIKE_SHARE * ranked.sum()) & (ranked >= FEWEST_ROWS)
    spikes = np.zeros(len(counts), bool)
    spikes[order[:size][(fills | common)[:size]]] = True
    return spikes


def _grid(numbers: Array, counts: Array, spikes: Array) -> tuple[float, float, int | None]:
    """The origin, largest step and decimals of a grid that holds the spikes and most others."""
    is_float32 = np.abs(numbers).max() < 2**24 and (numbers == numbers.astype(np.float32)).all()
    for decimals in range(MOST_DECIMALS + 1):
        whole = np.round(numbers * 10.0**decimals)
        back = whole / 10.0**decimals
        if is_float32:
            exact = back.astype(np.float32) == numbers
        else:
            exact = np.isclose(back, numbers, rtol=1e-14, atol=0)
        mostly_exact = counts[~exact].sum() <= OFF_GRID_SHARE * counts[~spikes].sum()
        if exact[spikes].all() and mostly_exact and np.abs(whole).max() < 2**53:
            whole = whole[exact]
            step = max(1, int(np.gcd.reduce((whole - whole[0]).astype(np.int64))))
            return float(whole[0] % step / 10**decimals), step / 10**decimals, decimals
    return 0.0, 0.0, None
