"""The one unknown of a relation, where that is surer than the network, which sees only bins."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rbmlab.io.examples import Array
from rbmlab.modalities.table.cells.residuals import SUFFIX
from rbmlab.modalities.table.coding import Lazy
from rbmlab.modalities.table.fields import EXCEPTION, RESIDUAL, Field
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.relations import Formula, logarithm
from rbmlab.model.cells import DRAW

if TYPE_CHECKING:
    from rbmlab.modalities.table.cells.filling import Filling

SURER, TIGHT = 0.5, 0.1
"""A formula serves where its deviation is below these shares of the network's and the column's."""
LEAST_TAIL = 0.002
"""A solution that the network finds less likely comes from a wrong cell, or from an exception."""
MOST_MISSED = 0.1
"""A formula that more rows do not follow is left to the network, which can tell which do."""
NEWTON_STEPS = 6


@np.errstate(all="ignore")
def solved(filling: Filling, child: str, name: str, rows: Array, attempt: int) -> Array:
    """A member of the child's relation in some rows, or NaN where it is left to the network."""
    coding, values, nothing = filling.coding, filling.values(rows), np.full(len(rows), np.nan)
    coded, variable = coding.fields[child], filling.conditionals.variables.get(name)
    if not isinstance(formula := coded.relation, Formula):
        y = formula.predict(values) if formula and name == child else nothing
        return np.where(y == filling.barred.get(name), np.nan, y)
    is_whole_time = name in coding.calendar_of and name in coding.calendar_of[name].parts
    goes_round = name != child and bool(formula.period)
    if not (variable.is_ordered if variable else is_whole_time and not goes_round):
        return nothing
    if _missed_share(coded, formula) > MOST_MISSED:
        return nothing
    if np.isnan(sum(values[n] for n in (child, *formula.parents) if n != name)).all():
        return nothing

    residual, deviation = _residuals(filling, child, name, rows, attempt)
    is_mean = bool(variable) and filling.takes_mean(name) and not coded.is_exact
    shares = filling.predictions[name].shares[rows] if variable else nothing
    start, doubt = variable.moments(shares) if variable else (values[child], np.inf)
    if name == child:
        formula = replace(formula, grid=Grid()) if is_mean else formula
        y, off = (formula.restore(formula.predict(values), residual + d) for d in (0, deviation))
    else:  # the child was rounded, and so stands for a whole step
        step = formula.grid.step * (coded.is_exact and 0.98)
        unit = variable.spread if variable else 1.0
        jitter = step * (filling.noise(name, rows)[0] - 0.5) * (filling.fill == DRAW)
        known = np.where(values[child] == formula.spike, np.nan, values[child] + jitter)
        y = _parent(formula, name, values, known, residual, start, unit)
        off = _parent(formula, name, values, known + step / 2, residual - deviation, y, unit)
    if variable is None:
        return formula.grid.round(y)

    bins = variable.bins
    is_taken = np.abs(off - y) <= np.minimum(SURER * doubt, TIGHT * variable.scale).clip(
        min=bins.grid.step * coded.is_exact
    )
    if not coded.is_exact or EXCEPTION in coded.bins:
        (low, high), (nearest, top) = bins.ends, (bins.places(y), shares.argmax(1))
        is_taken &= np.abs(y - (low + high) / 2) <= high - low
        is_taken &= variable.tail(shares, y) >= LEAST_TAIL
        is_taken &= ~((top != nearest) & bins.is_spike[top] & (shares.max(1) > 0.5))
    fills = y if is_mean else bins.grid.round(y)
    if goes_round and not filling.has_guessed:  # it may be the solution for another day
        is_taken &= fills == fills.clip(*bins.ends)
    if coded.is_exact and (name == child or not filling.has_guessed):
        return np.where(is_taken, fills, np.nan)
    if filling.has_guessed or bins.is_spike.all():
        fills = fills.clip(*bins.ends) if filling.takes_mean(name) else variable.nearest(y)
    else:  # given cells may lead beyond its range, but the formula's own error may not
        inside = fills.clip(*bins.ends)
        fills = np.where(np.abs(inside - y) < 3 * np.abs(off - y), inside, fills)
    if coded.is_exact:
        is_rounded = filling.takes_mean(name) or not bins.is_spike.all()
        slack = np.abs(off - y) + bins.grid.step * (0.5 * is_rounded + 1e-3) + 1e-9 * variable.scale
        filling.misfits[rows] |= is_taken & (np.abs(fills - y) > slack)
    return np.where(is_taken, fills, np.nan)


def _missed_share(coded: Field, formula: Formula) -> float:
    """Among the rows that are not at its spike."""
    if (exceptions := coded.bins.get(EXCEPTION)) is None:
        return 0.0
    missed = exceptions.masses[exceptions.lows != formula.spike].sum()
    return float(missed / (missed + coded.bins[RESIDUAL].rows))


def _residuals(
    filling: Filling, child: str, name: str, rows: Array, attempt: int
) -> tuple[Array, float]:
    """One for each row, and their deviation in training."""
    variable = filling.conditionals.residuals[child + SUFFIX][0]
    shares = variable.bin_shares[None]
    mean, [deviation] = variable.moments(shares)
    if filling.fill == DRAW or attempt:
        return variable.draw(shares, filling.noise(f"{child}{SUFFIX}{attempt}", rows)), deviation
    is_mean = name in filling.conditionals.variables and filling.takes_mean(name)
    return (mean if is_mean else variable.usual_value(shares)).repeat(len(rows)), deviation


def _parent(
    formula: Formula, name: str, values: Lazy, child: Array, residual: Array, x: Array, unit: float
) -> Array:
    """By Newton's method from `x`, on logarithms for a power law and round the clock for times."""
    warp = logarithm if formula.is_power else np.asarray

    def miss(guess: Array) -> Array:
        predicted = formula.predict(ChainMap({name: guess}, values))
        error, day = warp(predicted) + residual - warp(child), formula.period
        return np.asarray((error + day / 2) % day - day / 2 if day else error)

    for _ in range(NEWTON_STEPS):
        error, nudge = miss(x), 1e-5 * np.maximum(np.abs(x), 0 if formula.is_power else unit)
        x = x - (change := error * nudge / (miss(x + nudge) - error))
        if not (is_moving := np.abs(change) > 0.1 * nudge).any():
            break
    return np.where(is_moving, np.nan, x)
