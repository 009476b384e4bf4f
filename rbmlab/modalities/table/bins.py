"""Numbers as one-hot bins, which keep a column's spikes, bounds and decimal places."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor

from rbmlab.data.privacy import FEWEST, blurred, holders
from rbmlab.io.examples import Array

SPIKE = 0.05
"""A value that this share of the rows have always gets a bin of its own."""
APART = 5
"""The fewest rows in any other spike, and between two stored quantiles."""
MOST_QUANTILES = 65
MOST_DECIMALS = 10
ODD = 0.1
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
        weights: Array,
        most: int,
        groups: Array | None = None,
        *,
        private: bool = False,
    ) -> Self:
        """At most `most` spikes, and at most as many other bins. Few rows get fewer.

        If `private`, each bin has five people or more, and no quantile is a single row's value.
        """
        known = ~np.isnan(values)
        found, firsts, places = np.unique(values[known], return_index=True, return_inverse=True)
        counts = holders(places, None if groups is None else groups[known], len(found))
        masses = np.bincount(places, weights[known] / weights[known].mean())
        size = min(most, max(2, round(counts.sum() ** 0.5 / 2)))
        shared = counts >= (FEWEST if private else 1)
        is_discrete = len(found) <= most and 2 * counts[shared].sum() > counts.sum()
        spikes = shared if is_discrete else shared & _spikes(masses, size)
        grid, rest = _grid(found, masses, spikes), np.flatnonzero(~spikes)
        if private and spikes.any() and (is_discrete or counts[rest].sum() < FEWEST):
            rest = rest[:0]  # these rows go with the nearest spike
        elif private:
            own = np.where(np.isin(values, found[rest]), values, np.nan)
            found[rest] = _on_grid(blurred(own, groups)[known][firsts[rest]], *grid)
        middles = (masses[rest].cumsum() - masses[rest] / 2) / masses[rest].sum()
        size = min(size, max(1, counts[rest].sum() // (2 * APART)))
        owners = (middles * size).astype(int)
        bins = [*np.flatnonzero(spikes)[:, None], *(rest[owners == n] for n in np.unique(owners))]
        bins.sort(key=lambda own: own[0])
        count = np.clip(counts[rest].sum() // (size * APART) + 1, 2, MOST_QUANTILES)
        levels = np.linspace(0, 1, count)
        quantiles = [
            np.quantile(found[own], levels, weights=masses[own], method="inverted_cdf")
            for own in bins
        ]
        means = [np.average(found[own], weights=masses[own]) for own in bins]
        return cls(torch.tensor(np.array(quantiles)), torch.tensor(np.array(means)), *grid)

    @property
    def ends(self) -> tuple[float, float]:
        return self.quantiles.min().item(), self.quantiles.max().item()

    def places(self, values: Array) -> Array:
        """Each value's spike, or else the nearest bin; NaN for NaN."""
        low, high = self.quantiles[:, 0].numpy(), self.quantiles[:, -1].numpy()
        spikes, wide = np.flatnonzero(low == high), np.flatnonzero(low < high)
        wide = wide if len(wide) else spikes
        found = wide[np.searchsorted((high[wide[:-1]] + low[wide[1:]]) / 2, values)].astype(float)
        for spike in spikes:
            # A value that has passed through float32 is still the spike, but the next one is not.
            found[np.abs(values - low[spike]) <= min(1e-7 * abs(low[spike]), self.step / 2)] = spike
        return np.where(np.isnan(values), np.nan, found)

    def values(self, shares: Tensor, generator: Generator | None) -> Array:
        """The mean under each row's shares of the bins or, with a generator, a draw in its bin."""
        if generator is None:
            return self._rounded((shares.double() @ self.means).numpy())
        own, pieces = self.quantiles[shares.argmax(1)], self.quantiles.shape[1] - 1
        at = (
            pieces
            * torch.rand(
                len(own), 1, dtype=torch.float64, generator=generator, device=generator.device
            ).cpu()
        )
        low, high = (own.gather(1, at.long() + n)[:, 0] for n in (0, 1))
        drawn = self._rounded(low.lerp(high, at[:, 0] % 1).numpy())
        # A bin may lie on both sides of a spike, which must not grow by it.
        return np.where(self.places(drawn) == shares.argmax(1).numpy(), drawn, low.numpy())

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
    fills = (ranked * size >= ranked[::-1].cumsum()[::-1]) & (ranked >= APART)
    common = (ranked >= SPIKE * ranked.sum()) & (ranked >= APART)
    spikes = np.zeros(len(counts), bool)
    spikes[order[:size][(fills | common)[:size]]] = True
    return spikes


def _grid(found: Array, counts: Array, spikes: Array) -> tuple[float, float, int | None]:
    """The origin, largest step and decimals of a grid that holds the spikes and most others."""
    single = np.abs(found).max() < 2**24 and (found == found.astype(np.float32)).all()
    for decimals in range(MOST_DECIMALS + 1):
        whole = np.round(found * 10.0**decimals)
        back = whole / 10.0**decimals
        same = back.astype(np.float32) == found if single else np.isclose(back, found, 1e-14, 0)
        usual = same[spikes].all() and counts[~same].sum() <= ODD * counts[~spikes].sum()
        if usual and np.abs(whole).max() < 2**53:
            multiple = max(1, int(np.gcd.reduce((whole[same] - whole[same][0]).astype(np.int64))))
            return (
                float(whole[same][0] % multiple / 10**decimals),
                multiple / 10**decimals,
                decimals,
            )
    return 0.0, 0.0, None
