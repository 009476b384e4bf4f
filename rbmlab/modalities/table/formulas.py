"""Finding the formula that describes a column of numbers in the fewest bits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import prod

import numpy as np

from rbmlab.data.privacy import roundest
from rbmlab.io.examples import Array
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.relations import Formula, Values, logarithm

FEWEST_ROWS = 20
MOST_TERMS, MOST_PRODUCTS, MOST_FACTORS = 40, 5, 12
"""Products are sought among that many columns, which go best with the target."""
TERM_BITS = 0.08
"""What a term must save in each row, beside the cost of its coefficient."""
PROMISING_BITS = 0.012
"""The search goes on while least squares expects this much of another term."""
LEAST_BITS, LEAST_BITS_IN_WINDOW = 0.6, 2.0
"""What a formula that is not exact must save in a row. The machine learns looser relations well,
and does so without hiding a column's level behind its residual."""
MOST_MISSED, MISSED_BY_NOISE = 0.04, 0.5
"""A formula serves for all rows unless it describes more than that share worse than none does.
Normal noise alone makes it miss about 0.3 / 2^bits of them, which the second allows for."""
SPIKE_SHARE = 0.03
EXACT_SHARE = 0.9
"""A formula is exact if it leaves no residual in this share of the rows."""
TOLERANCES = (0.3, 0.03, 3e-3, 3e-4, 1e-5, 1e-7)
"""Within which simpler coefficients are tried."""
MOST_EXPLAINED = 0.99
"""So that a column which is exact in the few rows that have it does not come before all others."""
REWEIGHTINGS = 6


def bits(values: Array, steps: Array | float) -> Array:
    """What it takes to write each value to within its step, by the spacing of its neighbours."""
    order, count = values.argsort(), len(values)
    ranked, places, reach = values[order], np.arange(count), max(2, int(count**0.5 / 2))
    low, high = np.maximum(places - reach, 0), np.minimum(places + reach, count - 1)
    step = np.broadcast_to(steps, count)[order]
    shares = (high - low) * step / (ranked[high] - ranked[low] + step)
    ties = ranked.searchsorted(ranked, "right") - ranked.searchsorted(ranked)
    result = np.empty(count)
    result[order] = -np.log2(np.where(ties > 4, np.maximum(ties - 1, shares), shares) / count)
    return result


def simplest(number: float, tolerance: float) -> float:
    """A near number that has few digits, or whose reciprocal has, as 1/60."""
    if not number:
        return 0.0
    plain, inverse = (
        roundest(x - tolerance * abs(x), x + tolerance * abs(x)) for x in (number, 1 / number)
    )
    digits = [len(f"{x:.15e}".split("e")[0].rstrip("0")) for x in (plain, inverse)]
    return 1 / inverse if digits[1] < digits[0] else plain


@dataclass
class Target:
    """A column, with the bits that each of its cells takes alone."""

    y: Array
    bits: Array
    grid: Grid
    step: float
    period: float | None

    @property
    def spike(self) -> float | None:
        """The commonest value, if it is far commoner than most."""
        values, counts = np.unique(self.y[~np.isnan(self.y)], return_counts=True)
        least = max(5, SPIKE_SHARE * counts.sum(), 5 * np.median(counts))
        return float(values[counts.argmax()]) if counts.max() >= least else None

    def gain(self, formula: Formula, values: Values) -> float:
        """The bits that a formula saves in the average cell."""
        return self.windowed(formula, values)[0]

    def windowed(self, formula: Formula, values: Values) -> tuple[float, Formula]:
        """Its gain, and the formula itself; or, if it misses many rows, for those that it suits."""
        predicted, known = formula.predict(values), np.isfinite(self.y).sum()
        residual = formula.residual(self.y, predicted)
        used = np.flatnonzero(np.isfinite(residual))
        if len(used) < FEWEST_ROWS:
            return -np.inf, formula
        used = used[residual[used].argsort()]
        ranked, rows = residual[used], np.isfinite(self.y + predicted).sum()
        steps = self.step / self.y[used] if formula.is_power else self.step
        saved = self.bits[used] - bits(ranked, steps) + np.log2(len(used) / rows)
        terms, each = sum(map(len, formula.terms)), np.log2(known) / len(used)
        if self.is_exact(formula, values):
            return float(saved.sum() / known - terms * (each + TERM_BITS / 8)), formula
        most_missed = max(MOST_MISSED, MISSED_BY_NOISE * 2 ** -saved.mean())
        if (saved < 0).mean() < most_missed and saved.mean() > LEAST_BITS:
            gain = (saved - LEAST_BITS).sum()
        else:
            least = LEAST_BITS_IN_WINDOW * terms**0.7  # each term hides more from the machine
            gain, window = _best_window(ranked, saved - least, rows)
            formula = replace(formula, window=window)
        return float(gain / known - terms * (each + TERM_BITS)), formula

    def exact_share(self, formula: Formula, values: Values) -> float:
        residual = formula.residual(self.y, formula.predict(values))
        rows = np.isfinite(self.y + sum(values[name] for name in formula.parents))
        rows &= self.y != formula.spike
        return float((residual == 0).sum() / max(1, rows.sum()))

    def is_exact(self, formula: Formula, values: Values) -> bool:
        return self.exact_share(formula, values) > EXACT_SHARE


def _best_window(ranked: Array, saved: Array, rows: int) -> tuple[float, tuple[float, float]]:
    """The range of sorted residuals that saves most, once the other rows have said so."""
    edges = np.unique([*ranked.searchsorted(ranked[:: len(ranked) // 40 + 1]), len(ranked)])
    sums, inside = np.r_[0, saved.cumsum()][edges], edges - edges[:, None]
    flags = (len(ranked) - inside) * np.log2(np.maximum(rows - inside, 1) / rows)
    gains = np.where(inside >= FEWEST_ROWS, sums - sums[:, None] + flags, -np.inf)
    between = [-np.inf, *((ranked[edges[1:-1] - 1] + ranked[edges[1:-1]]) / 2).tolist(), np.inf]
    first, last = np.unravel_index(gains.argmax(), gains.shape)
    return float(gains.max()), (between[first], between[last])


def best_formula(
    target: Target, values: Values, parents: list[str], factors: list[str]
) -> Formula | None:
    """The best of a sum, a power law and an exact sum of products of `factors`."""
    singles, found = [[name] for name in parents], []
    for is_power in (False, True) if not target.period and np.nanmedian(target.y) > 0 else (False,):
        found.append(_Search(target, values, is_power).best(singles, MOST_TERMS))
    formulas = [formula for formula in found if formula]
    if formulas and not any(target.is_exact(formula, values) for formula in formulas):
        likely = dict.fromkeys(name for formula in formulas for name in formula.parents)
        likely = dict.fromkeys([*likely, *factors])
        chosen = [name for name in likely if name in factors][:MOST_FACTORS]
        products = [[*pair] for pair in combinations_with_replacement(chosen, 2)]
        search = _Search(target, values, False, chosen)
        formula = search.best([[name] for name in chosen] + products, MOST_PRODUCTS)
        formulas += [formula] if formula and target.is_exact(formula, values) else []
    best = max(formulas, key=lambda formula: target.gain(formula, values), default=None)
    return best and target.windowed(best, values)[1]


class _Search:
    """Forward selection by least squares, with coefficients by least absolute deviations."""

    def __init__(
        self, target: Target, values: Values, is_power: bool, factors: list[str] | None = None
    ) -> None:
        self.target, self.values, self.is_power = target, values, is_power
        self.factors, self.spike = factors or [], target.spike
        y = np.where(target.y == self.spike, np.nan, target.y)
        self.y = logarithm(y) if is_power else y

    def best(self, candidates: list[list[str]], most: int) -> Formula | None:
        if np.isfinite(self.y).sum() < FEWEST_ROWS:
            return None
        path = [formula for formula in self._path(candidates, most) if formula]
        path += self._copies(candidates)
        if not path or not self._gain(best := max(path, key=self._gain)) > 0:
            return None
        for term in best.terms[:-1]:
            if others := [other for other in best.terms if other != term]:
                best = max(best, self._fit(others)[0] or best, key=self._gain)
        best = self._simplest_like(best)
        is_predicted = (
            best.grid.round(best.predict(self.values))[self.target.y == self.spike] == self.spike
        )
        explains_spike = is_predicted.sum() >= EXACT_SHARE * len(is_predicted)
        return replace(best, spike=None) if explains_spike else best

    def _simplest_like(self, formula: Formula) -> Formula:
        """With the roundest coefficients that do as well, also where rounding hides an error."""
        columns, least = self._columns(formula.terms), self._gain(formula) - 0.05
        errors = np.abs(self._formula(formula.terms, formula.coefficients, columns)[1])
        most = 1.2 * errors[np.isfinite(errors)].mean() + 1e-6 * self.target.step
        for tolerance in TOLERANCES:
            coefficients = [simplest(number, tolerance) for number in formula.coefficients]
            simple, residual = self._formula(formula.terms, coefficients, columns)
            residual = np.abs(residual[np.isfinite(residual)])
            doubt = 5 * np.median(residual) / len(residual) ** 0.5 + 1e-11
            doubt *= simple.constant if self.is_power else 1
            simple.constant = roundest(simple.constant - doubt, simple.constant + doubt)
            if (gain := self._gain(simple)) > least + 0.15 or (
                gain > least and residual.mean() < most
            ):
                return simple
        return formula

    def _copies(self, candidates: list[list[str]]) -> list[Formula]:
        """The columns that most often about equal it. A fit would miss them if it is seldom."""
        y, names = self.target.y, [term[0] for term in candidates if len(term) == 1]
        near = [
            (np.abs(self.values[n] - y) < 0.05 * np.abs(y))[y != self.spike].sum() for n in names
        ]
        same = Formula([], [1.0], float(self.is_power), self.is_power, self.target.grid)
        same = replace(same, period=self.target.period, spike=self.spike)
        nearest = [at for at in np.argsort(near)[-2:] if near[at] >= FEWEST_ROWS]
        return [replace(same, terms=[[names[at]]]) for at in nearest]

    def _gain(self, formula: Formula) -> float:
        return self.target.gain(formula, self.values)

    def _columns(self, terms: list[list[str]]) -> Array:
        columns = np.array([prod(self.values[name] for name in term) for term in terms])
        return logarithm(columns) if self.is_power else columns

    def _path(self, candidates: list[list[str]], most: int) -> Iterator[Formula | None]:
        terms: list[list[str]] = []
        if not candidates:
            return
        columns, residual = _standardised(self._columns(candidates)), self.y - np.nanmedian(self.y)
        chosen: list[int] = []
        while len(terms) < most and (scale := np.nanquantile(np.abs(residual), 0.8)) > 0:
            promise = _promise(columns, columns[chosen], residual / scale)
            promise[chosen] = 0
            if promise.max() < PROMISING_BITS + 4 / np.isfinite(residual).sum():
                return
            chosen.append(int(promise.argmax()))
            terms = [*terms, candidates[chosen[-1]]]
            formula, residual = self._fit(terms)
            yield formula
            if formula is None or scale < 1e-9 * np.nanstd(self.y):
                return
            if len(terms[-1]) == 2 and self.factors:
                longer = [[*terms[-1], name] for name in self.factors]
                candidates = candidates + longer
                columns = np.vstack([columns, _standardised(self._columns(longer))])

    def _fit(self, terms: list[list[str]]) -> tuple[Formula | None, Array]:
        columns = self._columns(terms)
        used = np.isfinite(columns).all(0) & np.isfinite(self.y)
        if used.sum() < FEWEST_ROWS + 2 * len(terms):
            return None, self.y
        x, y = columns[:, used], self.y[used] - np.median(self.y[used])
        scales = x.std(1) + 1e-300
        x = np.vstack([(x - x.mean(1, keepdims=True)) / scales[:, None], np.ones(len(y))])
        weights = 1 / np.maximum((x**2).max(0), 9)  # a far row must not decide the first fit
        for _ in range(REWEIGHTINGS):
            solution = np.linalg.lstsq((x * weights) @ x.T, x @ (weights * y), rcond=1e-15)[0]
            errors = np.abs(y - solution @ x)
            weights = 1 / (1 + (errors / (2 * np.median(errors) + 1e-300)).clip(max=1e9) ** 2)
        if not np.isfinite(coefficients := solution[:-1] / scales).all():  # products may overflow
            return None, self.y
        return self._formula(terms, coefficients.tolist(), columns)

    def _formula(
        self, terms: list[list[str]], coefficients: list[float], columns: Array
    ) -> tuple[Formula, Array]:
        rest = self.y - np.dot(coefficients, columns)
        middle, target = np.median(rest[np.isfinite(rest)]), self.target
        constant = float(np.exp(middle.clip(-500, 500)) if self.is_power else middle)
        formula = Formula(
            terms, coefficients, constant, self.is_power, target.grid, target.period, self.spike
        )
        return formula, rest - middle


def _standardised(columns: Array) -> Array:
    """With NaN for the values so far out that they would decide a correlation alone."""
    ranked, known = np.sort(columns, 1), np.isfinite(columns).sum(1, keepdims=True)
    low, high = (np.take_along_axis(ranked, (q * known).astype(int), 1) for q in (0.01, 0.99))
    scaled = (columns - (low + high) / 2) / np.where(high > low, high - low, np.nan)
    return np.where(np.abs(scaled) < 1.5, scaled, np.nan)


def _promise(candidates: Array, chosen: Array, residual: Array) -> Array:
    """The bits that each candidate would save, by its partial correlation where it has cells."""
    basis = np.vstack([chosen, np.ones(len(residual)), residual])
    weights = np.where(np.isfinite(basis).all(0), 1 / np.maximum(residual**2, 1), 0)
    basis, known, x = np.nan_to_num(basis), np.isfinite(candidates), np.nan_to_num(candidates)
    size = len(basis)
    gram = np.empty((len(x), size + 1, size + 1))
    gram[:, :size, :size] = (basis * weights) @ basis.T
    rows = np.flatnonzero(~known.all(0))
    outer = (basis[:, None, rows] * (basis * weights)[:, rows]).reshape(size**2, -1)
    gram[:, :size, :size] -= (~known[:, rows] @ outer.T).reshape(-1, size, size)
    gram[:, size, :size] = gram[:, :size, size] = x @ (basis * weights).T
    gram[:, size, size] = x**2 @ weights
    precision = np.linalg.inv(gram + (1e-12 * weights.sum() + 1e-30) * np.eye(size + 1))
    explained = precision[:, -1, -2] ** 2 / (precision[:, -1, -1] * precision[:, -2, -2])
    coverage = known @ weights / max(weights.sum(), 1e-9)
    return np.asarray(-coverage * np.log2(1 - np.nan_to_num(explained).clip(0, MOST_EXPLAINED)) / 2)
