"""One variable as one group of one-hot units."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.io.examples import Array
from rbmlab.modalities.table.bins import Bins
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.relations import Formula, Relation, Values

PLAIN, RESIDUAL, EXCEPTION = "plain", "residual", "exception"
WHOLE = Grid(0.0, 1.0, 0)


@dataclass
class Binning:
    """What fitting needs to know beside the values."""

    most: int
    weights: Array | None = None
    people: Array | None = None
    private: bool = False

    def is_enough(self, rows: Array) -> bool:
        """Whether the model may learn something from just these rows."""
        count = rows.sum() if self.people is None else len(np.unique(self.people[rows]))
        return bool(count >= (MIN_PEOPLE if self.private else 1))

    def numbers(self, values: Array) -> Bins:
        return Bins.fit(values, self.weights, self.most, self.people, private=self.private)

    def categories(self, indices: Array) -> Bins:
        known = ~np.isnan(indices)
        distinct, codes = np.unique(indices[known], return_inverse=True)
        weights = np.ones(len(codes)) if self.weights is None else self.weights[known]
        return Bins.of_values(distinct, np.bincount(codes, weights), WHOLE)


@dataclass
class Field:
    """Its states are those of its `bins`, one kind after another, and then any gap.

    Without a relation all bins are `PLAIN`. With one, a row has a `RESIDUAL` if it follows the
    relation, an `EXCEPTION` if it does not, and a `PLAIN` value if the relation predicts nothing.
    """

    bins: dict[str, Bins]
    has_gap: bool = False
    is_ordered: bool = True
    relation: Relation | None = None

    @classmethod
    def fit(
        cls,
        y: Array,
        values: Values,
        relation: Relation | None,
        binning: Binning,
        *,
        is_ordered: bool,
    ) -> Self:
        field = cls({}, binning.is_enough(np.isnan(y)), is_ordered, relation)
        for kind, part in field._by_kind(y, values).items():
            if binning.is_enough(~np.isnan(part)) or relation is None or kind == RESIDUAL:
                is_number = is_ordered or kind == RESIDUAL
                field.bins[kind] = binning.numbers(part) if is_number else binning.categories(part)
        return field

    def _by_kind(self, y: Array, values: Values) -> dict[str, Array]:
        """Each known cell under one kind of bins, and NaN under the others."""
        if self.relation is None:
            return {PLAIN: y}
        predicted = self.relation.predict(values)
        residual, is_open = self.relation.residual(y, predicted), np.isnan(predicted)
        return {
            RESIDUAL: residual,
            EXCEPTION: np.where(np.isnan(residual) & ~is_open, y, np.nan),
            PLAIN: np.where(is_open, y, np.nan),
        }

    def __len__(self) -> int:
        return sum(map(len, self.bins.values())) + self.has_gap

    @property
    def starts(self) -> dict[str, int]:
        """The first state of each kind of bins."""
        return dict(
            zip(self.bins, accumulate(map(len, self.bins.values()), initial=0), strict=False)
        )

    def states(self, y: Array, values: Values) -> Array:
        """NaN for a cell that no state stands for."""
        states = np.where(np.isnan(y) & self.has_gap, len(self) - 1, np.nan)
        for kind, part in self._by_kind(np.where(np.isinf(y), np.nan, y), values).items():
            if kind in self.bins:
                places = self.bins[kind].places(part)
                if not (self.is_ordered or kind == RESIDUAL):  # no category is near another
                    places[~np.isin(part, self.bins[kind].lows)] = np.nan
                states = np.where(np.isnan(part), states, self.starts[kind] + places)
        if self.relation:  # too few rows were like these to have bins
            residuals = self.bins[RESIDUAL]
            usual = self.starts[RESIDUAL] + np.bincount(residuals.owners, residuals.masses).argmax()
            states[np.isnan(states) & np.isfinite(y)] = usual
        return states

    def draw(self, states: Array, uniform: Array, values: Values) -> Array:
        """Values for some states. Where the parents call for another kind, it takes any of that."""

        def drawn(kind: str) -> tuple[Array, Array]:
            if (bins := self.bins.get(kind)) is None:
                return np.full(len(states), np.nan), np.zeros(len(states), bool)
            places = states - self.starts[kind]
            is_kind = (places >= 0) & (places < len(bins))
            return bins.draw(
                np.where(is_kind, places, -1 if self.relation else 0), uniform
            ), is_kind

        y = drawn(PLAIN)[0]
        if self.relation is not None:
            predicted = self.relation.predict(values)
            restored = self.relation.restore(predicted, drawn(RESIDUAL)[0])
            exceptions, is_exception = drawn(EXCEPTION)
            y = np.where(is_exception, exceptions, np.where(np.isnan(predicted), y, restored))
            y = y if self.has_gap else np.where(np.isnan(y), np.inf, y)
        return np.where(states == len(self) - 1, np.nan, y) if self.has_gap else y

    def mean(self, shares: Array, values: Values) -> Array:
        """The likeliest state's value or, for ordered bins, their mean under a row's shares."""
        states, kind = shares.argmax(1), RESIDUAL if self.relation else PLAIN
        y = self.draw(states, np.full(len(states), 0.5), values)
        if not self.is_ordered:
            return y
        bins, start = self.bins[kind], self.starts[kind]
        shares = shares[:, start : start + len(bins)]
        mean = shares @ bins.means / shares.sum(1)
        if self.relation:
            mean = self.relation.restore(self.relation.predict(values), mean)
        else:
            mean = bins.grid.round(mean).clip(*bins.ends)
        return np.where((states >= start) & (states < start + len(bins)) & ~np.isnan(mean), mean, y)

    def overshoots(self, y: Array, values: Values) -> Array:
        """How far each cell lies beyond its bins, in their width; infinite if it can have none."""
        beyond = np.zeros(len(y))
        for kind, part in self._by_kind(y, values).items():
            if kind in self.bins and (self.is_ordered or kind == RESIDUAL):
                low, high = self.bins[kind].ends
                width = high - low or (0 if kind == RESIDUAL else 1)
                with np.errstate(divide="ignore", invalid="ignore"):
                    beyond = np.fmax(beyond, np.fmax(low - part, part - high) / width)
            elif kind == EXCEPTION and kind not in self.bins:
                beyond[~np.isnan(part)] = np.inf
        return beyond

    @property
    def grid(self) -> Grid:
        """That of its values, as far as it knows one."""
        if isinstance(self.relation, Formula):
            return self.relation.grid
        return self.bins[PLAIN].grid if PLAIN in self.bins and not self.relation else Grid()

    @property
    def is_exact(self) -> bool:
        """Whether a relation leaves it no freedom."""
        return self.relation is not None and not np.ptp(self.bins[RESIDUAL].ends)
