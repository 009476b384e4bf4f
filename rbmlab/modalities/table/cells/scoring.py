"""How strange each row of a table is.

A row has two sizes: the distance of its numbers from what is expected, and the surprise of its
categories. Each is put in about the nats by which it is rare among held-out rows. The score is
their soft maximum, plus the costs of lying far off a formula and of what training never saw.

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

CENTRES, PARTS, MOST_ROWS = (8, 25, 70, 200), 5, 2000
"""For each number of centres, five mixtures each leave out a fifth of the people."""
NETWORK_SHARE = 0.4
"""Its part, beside the mixtures', in the geometric mean of the distances."""
USUAL_SQUARE, LEAST_SQUARE = 0.7, 0.05
"""What a gap adds to a squared distance, and what every cell does."""
LEAST_VARIANCE = 0.01
TAIL = 0.1
"""The share of held-out rows by which each size's scale is set."""
BEYOND_REACH, FARTHEST_COST = (1.6, 2.4), 24.0
"""A residual's cost rises to this between those multiples of its reach. It then outweighs the
distance of any row that merely lies at an end of the line."""
LEAST_REACH, TAIL_POWER = 2.5, 0.7
"""A normal distribution has a reach of 3.2 spreads, and 0.5 for that power."""
SOFT_LIMIT = 10.0
"""The nats beyond which a size counts by its logarithm, so that a long tail outweighs no rule."""


@dataclass
class Detector:
    mixtures: list[Mixture] = field(default_factory=list)
    variances: Array = field(default_factory=lambda: np.empty(0))
    """The usual one of each variable's errors."""
    reaches: Array = field(default_factory=lambda: np.empty(0))
    """What 99% of each variable's residuals stay within."""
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
        detector.reaches = np.array([*map(_reach, evidence.residuals.T)])
        logs, points = np.zeros(len(held_out)), self._points(values)[held_out]
        for mixture, is_unseen in _mixtures(np.nan_to_num(self._points(filled)), people, seed):
            at = is_unseen[held_out]
            logs[at] += _log_distances(mixture, points[at]) / len(CENTRES)
            detector.mixtures.append(mixture)
        sizes = self._sizes(logs, evidence)
        detector.medians = np.median(sizes, 0)
        widths = np.quantile(sizes, 1 - TAIL, 0) - detector.medians
        least = [0.06 * detector.medians[0], 1]
        detector.scales = np.maximum(widths / np.log(0.5 / TAIL), least)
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
        """[rows, 2]. `logs` is the mean log of the mixtures' squared distances."""
        squares = np.where(
            evidence.variances, evidence.errors**2 / self.detector.variances, USUAL_SQUARE
        )
        by_network = (squares + LEAST_SQUARE).sum(1, where=self._is_number) + 1e-9
        distances = np.exp(((1 - NETWORK_SHARE) * logs + NETWORK_SHARE * np.log(by_network)) / 2)
        surprises = np.linalg.norm(evidence.surprises, axis=1)
        return np.column_stack([distances, surprises])

    def _total(self, sizes: Array, evidence: Evidence) -> Array:
        nats = (sizes - self.detector.medians) / self.detector.scales
        nats = np.sign(nats) * SOFT_LIMIT * np.log1p(np.abs(nats) / SOFT_LIMIT)
        reaches = (evidence.residuals / self.detector.reaches).max(1)
        costs = evidence.costs.sum(1) + np.interp(reaches, BEYOND_REACH, (0, FARTHEST_COST))
        return np.asarray(np.logaddexp.reduce(nats, 1) + costs)


def _reach(residuals: Array) -> float:
    """What 99% of the ordinary ones stay within.

    Anomalies among them would raise that quantile, so it is bounded by a tail that carries on
    from the median and the ninth decile.
    """
    if not len(residuals := np.sort(residuals[residuals > 0])):
        return LEAST_REACH
    median, ninth = np.quantile(residuals, [0.5, 0.9])
    has_shape = ninth > 1.5 * median  # which a formula that is mostly exact does not leave
    bound = ninth * (ninth / median) ** TAIL_POWER if has_shape else np.inf
    return float(max(LEAST_REACH, min(residuals[-max(3, len(residuals) // 100) :][0], bound)))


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
