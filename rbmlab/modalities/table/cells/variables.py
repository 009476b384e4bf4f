"""One variable as the network sees it: smooth features going in, and its bins coming out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from rbmlab.io.examples import Array
from rbmlab.modalities.table.bins import SPIKE_SHARE, Bins
from rbmlab.modalities.table.fields import Binning

KNOTS = np.linspace(-1.75, 1.75, 8)
"""The normal scores at which a number's features have a bump."""
FARTHEST = 6.0
"""In deviations. No feature grows beyond it."""
BINS_PER_BUMP = 3
CODES_APART = 10
"""Numbers are codes if they use less than one in this many of the values in their range."""


@dataclass
class Variable:
    """Its states are its bins, and then any gap."""

    bins: Bins
    is_ordered: bool
    gap_share: float

    @classmethod
    def fit(cls, y: Array, binning: Binning, *, is_ordered: bool) -> Self:
        known = np.where(np.isinf(y), np.nan, y)
        bins = binning.numbers(known) if is_ordered else binning.categories(known)
        self = cls(bins, is_ordered, float(np.isnan(y).mean()))
        return replace(self, bins=self._with_narrow_tails()) if is_ordered else self

    def _with_narrow_tails(self) -> Bins:
        """No mean can lie beyond that of the last bin, so a long tail is cut into several."""
        bins, (low, high) = self.bins, self.bins.edges
        middles = (bins.lows + bins.highs) / 2
        is_wide = (high - low > self.scale)[bins.owners]
        steps = np.round(3.75 * np.arcsinh(self.standardised(middles) / 2)) * is_wide
        owners = np.unique(np.column_stack([bins.owners, steps]), axis=0, return_inverse=True)[1]
        order = owners.argsort(kind="stable")
        return Bins(
            owners[order], bins.lows[order], bins.highs[order], bins.masses[order], bins.grid
        )

    def __len__(self) -> int:
        return len(self.bins) + bool(self.gap_share)

    @cached_property
    def bin_shares(self) -> Array:
        return np.asarray(np.bincount(self.bins.owners, self.bins.masses) / self.bins.rows)

    @property
    def shares(self) -> Array:
        return np.append(self.bin_shares * (1 - self.gap_share), self.gap_share)[: len(self)]

    @cached_property
    def means(self) -> Array:
        return self.bins.means

    @cached_property
    def _squares(self) -> Array:
        """Each bin's mean square about the `centre`."""
        bins = self.bins
        squares = ((bins.lows + bins.highs) / 2 - self.centre) ** 2 + (
            bins.highs - bins.lows
        ) ** 2 / 12
        return np.asarray(
            np.bincount(bins.owners, squares * bins.masses) / bins.rows / self.bin_shares
        )

    @cached_property
    def centre(self) -> float:
        return float(self.bin_shares @ self.means)

    @cached_property
    def scale(self) -> float:
        """Its deviation or, for a constant, a tenth of its size."""
        if np.ptp(self.bins.ends):
            return float(np.sqrt(self.bin_shares @ self._squares))
        return 0.1 * abs(self.centre) or 1.0

    @cached_property
    def spread(self) -> float:
        """Its mean distance from its median, on which far values have less hold."""
        values, scores = self._quantiles
        middles = (self.bins.lows + self.bins.highs) / 2
        distances = np.abs(middles - values[np.abs(scores).argmin()])
        return float(distances @ self.bins.masses / self.bins.rows) or self.scale

    @cached_property
    def _quantiles(self) -> tuple[Array, Array]:
        """Some values in rising order, and their normal scores."""
        middles = (self.bins.lows + self.bins.highs) / 2
        order = middles.argsort()
        return middles[order], _normal_scores(self.bins.masses[order])

    @cached_property
    def _levels(self) -> Array:
        """The bins that have a feature of their own."""
        is_common = self.bins.is_spike & (self.bin_shares > SPIKE_SHARE)
        return np.flatnonzero(is_common | (not self.is_ordered))

    @cached_property
    def width(self) -> int:
        return len(self._levels) + (2 + len(KNOTS)) * self.is_ordered

    def features(self, y: Array) -> Array:
        """[rows, width]"""
        levels = (y[:, None] == self.bins.edges[0][self._levels]) - self.bin_shares[self._levels]
        if not self.is_ordered:
            return np.asarray(1.5 * levels)
        scores = np.interp(y, *self._quantiles)
        bumps = np.exp(-(((scores[:, None] - KNOTS) * len(KNOTS) / 4) ** 2)) * 0.4
        return np.column_stack(
            [self.standardised(y).clip(-FARTHEST, FARTHEST), scores, bumps, levels]
        )

    def standardised(self, y: Array) -> Array:
        return (y - self.centre) / self.scale

    def in_spreads(self, y: Array) -> Array:
        return ((y - self.centre) / self.spread).clip(-1e50, 1e50)

    @property
    def numbers(self) -> Array:
        """Each state's standardised mean, if it has one."""
        means = self.standardised(self.means) if self.is_ordered else np.nan * self.means
        return np.append(means, np.nan)[: len(self)]

    def states(self, y: Array) -> Array:
        """-1 for a cell that none stands for."""
        places = self.bins.places(y)
        is_held = np.isfinite(y) if self.is_ordered else np.isin(y, self.bins.lows)
        gap = len(self.bins) if self.gap_share else -1
        return np.where(is_held, places, np.where(np.isnan(y), gap, -1)).astype(np.int64)

    def basis(self) -> Array:
        """The shapes that its logits are sums of, [states, shapes]. A number's are smooth."""
        if not self.is_ordered or len(self.bins) < 4:
            return np.eye(len(self))
        ranks = self.means.argsort().argsort()
        scores = _normal_scores(self.bin_shares[self.means.argsort()])[ranks]
        middles = np.linspace(0, ranks.max(), max(2, len(ranks) // BINS_PER_BUMP))
        bumps = np.exp(-(((ranks[:, None] - middles) / BINS_PER_BUMP) ** 2))
        smooth = np.column_stack([scores, scores**2 / 2, bumps * (bumps > 0.01)])
        alone = np.flatnonzero(self.bins.is_spike) if self.are_codes else self._levels
        alone = np.eye(len(self))[:, [*alone, *range(len(ranks), len(self))]]
        return np.hstack([np.pad(smooth, [(0, len(self) - len(ranks)), (0, 0)]), alone])

    @cached_property
    def are_codes(self) -> bool:
        """Whether it has only a few values, with far more between them that it never has."""
        bins = self.bins
        return bool(
            len(bins) > 1
            and bins.is_spike.all()
            and np.ptp(bins.ends) >= CODES_APART * len(bins) * bins.grid.step
        )

    @cached_property
    def choices(self) -> float:
        """How many values it can take."""
        bins, step = self.bins, self.bins.grid.step
        return (
            len(bins) if bins.is_spike.all() else 1 + np.ptp(bins.ends) / step if step else np.inf
        )

    def nearest(self, y: Array) -> Array:
        """The numbers that it can take."""
        bins, values = self.bins, self.bins.edges[0]
        if bins.is_spike.all():
            return np.asarray(values[np.abs(values - y[:, None]).argmin(1)])
        return bins.grid.round(y).clip(*bins.ends)

    # From the probabilities of its bins, [rows, bins]

    def moments(self, shares: Array) -> tuple[Array, Array]:
        """The mean and the deviation."""
        shift = shares @ (self.means - self.centre)
        return self.centre + shift, (shares @ self._squares - shift**2).clip(min=0) ** 0.5

    def usual_value(self, shares: Array) -> Array:
        """The likeliest category. For a number, the value nearest its mean that it can take.

        But a code is the likeliest one if that stands out, and so is the 0 of a column that is
        mostly 0, or the end at which it mostly lies.
        """
        values, likeliest = self.bins.edges[0], shares.argmax(1)
        if not self.is_ordered:
            return np.asarray(values[likeliest])
        nearest = self.nearest(self.moments(shares)[0])
        is_enough = shares.max(1) > self._enough[likeliest]
        return np.asarray(np.where(is_enough, values[likeliest], nearest))

    @cached_property
    def _enough(self) -> Array:
        """The probability above which each bin's value is the fill."""
        is_mostly = self.bins.is_spike & (self.bin_shares > 0.5)
        is_mostly &= np.isin(self.bins.edges[0], [0, *self.bins.ends])
        return np.asarray(np.where(is_mostly, 1 / 2, 1 / 3 if self.are_codes else 1))

    def draw(self, shares: Array, uniform: Array) -> Array:
        """`uniform` chooses the bin and the place in it: [2, rows]."""
        bins = (shares.cumsum(1) < uniform[0, :, None]).sum(1).clip(max=len(self.bins) - 1)
        return self.bins.draw(bins, uniform[1])

    def tail(self, shares: Array, y: Array) -> Array:
        """The probability of a value's bin with all below it, or all above, whichever is less."""
        own = self.means[np.nan_to_num(self.bins.places(y)).astype(int), None]
        sides = (shares * (self.means <= own)).sum(1), (shares * (self.means >= own)).sum(1)
        return np.asarray(np.minimum(*sides))


def _normal_scores(masses: Array) -> Array:
    return np.asarray(ndtri((masses.cumsum() - masses / 2) / masses.sum()))
