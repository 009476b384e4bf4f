"""How strange each row of a table is.

A row has three sizes: the distance of its numbers from what is expected, its largest residual, and
the surprise of its categories. Each is put in about the nats by which it is rare among held-out
rows. The score is their soft maximum, plus the cost of anything that training never saw.

The numbers count by plain distances, since a likelihood learns to excuse any anomalies among the
training rows: it gives them a wide distribution, or a narrow one of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.io.examples import Array
from rbmlab.modalities.table.cells.conditionals import Conditionals
from rbmlab.modalities.table.cells.evidence import Evidence, evidence_of
from rbmlab.modalities.table.cells.mixture import Mixture
from rbmlab.modalities.table.coding import Coding, taken
from rbmlab.modalities.table.relations import Values

CENTRES, PARTS, MOST_ROWS = (2, 8, 25, 70, 200), 3, 2000
"""For each number of centres, three mixtures each leave out a third of the people."""
NETWORK_SHARE = 0.4
"""Its part, beside the mixtures', in the geometric mean of the distances."""
USUAL_SQUARE, LEAST_SQUARE = 0.7, 0.05
"""What a gap adds to a squared distance, and what every cell does."""
LEAST_VARIANCE = 0.01
TAILS = np.array([0.1, 0.01, 0.1])
"""For each size, the share of held-out rows by which its scale is set."""
NORMAL_REACH = 3.2
"""In mean distances from the median, what 99% of normal residuals stay within."""
FAR_RESIDUAL, STEEPNESS, MOST_ADDED = 6.0, 8.0, 18.0
"""Beyond the first, in nats, a residual soon outweighs the distance of a row at its line's end."""
SOFT_LIMIT = 10.0
"""The nats beyond which a size counts by its logarithm, so that a long tail outweighs no rule."""


@dataclass
class Detector:
    mixtures: list[Mixture] = field(default_factory=list)
    variances: Array = field(default_factory=lambda: np.empty(0))
    """The usual one of each variable's errors."""
    reaches: Array = field(default_factory=lambda: np.empty(0))
    """What nearly all of each variable's residuals stay within."""
    medians: Array = field(default_factory=lambda: np.empty(0))
    """Of each size."""
    scales: Array = field(default_factory=lambda: np.empty(0))
    """By how much each size grows as it gets one nat rarer."""
    held_out: Array = field(default_factory=lambda: np.empty(0))
    """The sorted scores of rows, each by a network and by mixtures that never saw it."""
    empty: list[str] = field(default_factory=list)
    """The columns that the model leaves out for having next to no cells."""


@dataclass
class Scoring:
    coding: Coding
    conditionals: Conditionals
    names: list[str]
    """The variables that are scored."""
    detector: Detector

    @cached_property
    def _is_number(self) -> Array:
        variables, days_in = self.conditionals.variables, self.coding.days_in
        return np.array([variables[name].is_ordered and not days_in(name) for name in self.names])

    def fit(
        self, values: Values, filled: Values, people: Array, folds: list[Array], seed: int
    ) -> None:
        """`folds` are the rows that each network never saw."""
        detector, held_out = self.detector, np.concatenate(folds)
        parts = [self._evidence(taken(values, rows), network) for network, rows in enumerate(folds)]
        evidence = Evidence(*map(np.vstack, zip(*parts, strict=True)))
        usual = [np.median(own[own > 0]) if own.any() else 0 for own in evidence.variances.T]
        detector.variances = np.array(usual) + LEAST_VARIANCE
        detector.reaches = _reach(evidence.residuals, TAILS[1]).clip(min=NORMAL_REACH)
        logs, points = np.zeros(len(held_out)), self._points(values)[held_out]
        for mixture, is_unseen in _mixtures(np.nan_to_num(self._points(filled)), people, seed):
            at = is_unseen[held_out]
            logs[at] += _log_distances(mixture, points[at]) / len(CENTRES)
            detector.mixtures.append(mixture)
        sizes = self._sizes(logs, evidence)
        detector.medians = np.median(sizes, 0)
        widths = [*map(_reach, sizes.T, TAILS)] - detector.medians
        least = [0.06 * detector.medians[0], 0.5 / NORMAL_REACH, 1]
        detector.scales = np.maximum(widths / np.log(0.5 / TAILS), least)
        detector.held_out = np.sort(self._total(sizes, evidence))

    def scores(self, values: Values) -> tuple[Array, Array]:
        """Each row's score, and about the nats that each of the `names` costs."""
        evidence, points, mixtures = (
            self._evidence(values),
            self._points(values),
            self.detector.mixtures,
        )
        logs = sum(
            (_log_distances(m, points) / len(mixtures) for m in mixtures), np.zeros(len(points))
        )
        squares = evidence.errors**2 / self.detector.variances
        # A wrong parent puts its child off the formula too, and must still be named first.
        off_formula = np.minimum(
            evidence.residuals**2 / 2, squares.max(1, keepdims=True).clip(min=50) / 2
        )
        costs = (
            4 * np.log1p(np.maximum(squares, off_formula) / 8) + evidence.surprises + evidence.costs
        )
        return self._total(self._sizes(logs, evidence), evidence), costs

    def _evidence(self, values: Values, network: int | None = None) -> Evidence:
        return evidence_of(self.coding, self.conditionals, self.names, values, network)

    def _points(self, values: Values) -> Array:
        """The numbers, as the mixtures take them."""
        columns = [self.conditionals.variables[n].in_spreads(values[n]) for n in self.names]
        return np.column_stack(columns)[:, self._is_number]

    def _sizes(self, logs: Array, evidence: Evidence) -> Array:
        """[rows, 3]. `logs` is the mean log of the mixtures' squared distances."""
        squares = np.where(
            evidence.variances, evidence.errors**2 / self.detector.variances, USUAL_SQUARE
        )
        by_network = (squares + LEAST_SQUARE).sum(1, where=self._is_number) + 1e-9
        distances = np.exp(((1 - NETWORK_SHARE) * logs + NETWORK_SHARE * np.log(by_network)) / 2)
        surprises = np.linalg.norm(evidence.surprises, axis=1)
        residuals = (evidence.residuals / self.detector.reaches).max(1)
        return np.column_stack([distances, residuals, surprises])

    def _total(self, sizes: Array, evidence: Evidence) -> Array:
        nats = (sizes - self.detector.medians) / self.detector.scales
        nats = np.sign(nats) * SOFT_LIMIT * np.log1p(np.abs(nats) / SOFT_LIMIT)
        # Ordinary residuals are in the distance already, so only one beyond its tail counts.
        nats[:, 1] += (STEEPNESS * (nats[:, 1] - FAR_RESIDUAL)).clip(max=MOST_ADDED)
        return np.asarray(np.logaddexp.reduce(nats, 1) + evidence.costs.sum(1))


def _reach(values: Array, share: float) -> Array:
    """What all but that share of the rows stay within. The two farthest never set it."""
    return np.asarray(np.sort(values, 0)[-min(len(values), max(3, round(share * len(values))))])


def _mixtures(points: Array, people: Array, seed: int) -> Iterator[tuple[Mixture, Array]]:
    """Each with the rows that it never saw."""
    (distinct, people), rng = np.unique(people, return_inverse=True), np.random.default_rng(seed)
    for most in CENTRES if points.size else ():
        parts = rng.permutation(len(distinct))[people] % PARTS
        for part in range(PARTS):
            rows = rng.permutation(np.flatnonzero((parts != part) | (len(distinct) == 1)))[
                :MOST_ROWS
            ]
            centres = max(1, min(most, len(rows) // (2 * MIN_PEOPLE)))
            yield Mixture.fit(points[rows], people[rows], centres, MIN_PEOPLE), parts == part


def _log_distances(mixture: Mixture, points: Array) -> Array:
    extra = USUAL_SQUARE * np.isnan(points).sum(1) + LEAST_SQUARE * points.shape[1]
    return np.asarray(np.log(mixture.distances(points) + extra))
