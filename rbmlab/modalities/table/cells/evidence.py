"""What speaks against each cell of a row, by the network and by the table's rules."""

from typing import NamedTuple

import numpy as np

from rbmlab.io.examples import Array
from rbmlab.modalities.table.cells.conditionals import Conditionals, Prediction
from rbmlab.modalities.table.cells.residuals import SUFFIX
from rbmlab.modalities.table.cells.variables import Variable
from rbmlab.modalities.table.coding import Coding
from rbmlab.modalities.table.relations import Lookup, Values

PASSES = 6
"""The network predicts every sixth variable at once, from all the others."""
BROKEN_RULE = 8.0
"""In nats."""
SELDOM_FILLED, NATS_IF_FILLED = (0.02, 0.15), 4.0
"""A cell is seldom filled below half its column's share of filled cells, within those bounds. If it
is filled all the same, it costs this much for each nat by which that is less likely still."""
FAR_DATE, SHORTEST_RANGE = 10, 36.5
"""A date is strange only that many training ranges away, each taken as at least so many days.
New rows come later, and are none the stranger for it."""


class Evidence(NamedTuple):
    """Of each cell, [rows, variables], and 0 where it does not apply."""

    errors: Array
    """A number less the mean that the network expects, in its column's deviations."""
    variances: Array
    """That the network expects of those errors."""
    residuals: Array
    """How far a number lies off its formula, in the usual distances."""
    surprises: Array
    """log(the likeliest category's probability / that of its own)"""
    costs: Array
    """The nats for what training never saw, or next to never."""


def evidence_of(
    coding: Coding,
    conditionals: Conditionals,
    names: list[str],
    values: Values,
    network: int | None = None,
) -> Evidence:
    """Of those variables. The network sees no others, and no dates."""
    evidence = Evidence(*np.zeros((5, len(values[names[0]]), len(names))))
    unseen = {
        n: np.nan * values[n] for n in conditionals.variables if n not in names or coding.days_in(n)
    }
    features = conditionals.features({n: unseen.get(n, values[n]) for n in conditionals.inputs})
    for first in range(min(PASSES, len(names))):
        hidden = names[first::PASSES]
        predictions = conditionals.predict(conditionals.hiding(features, hidden), hidden, network)
        for at in range(first, len(names), PASSES):
            name, cell = names[at], Evidence(*(part[:, at] for part in evidence))
            _weigh(
                cell,
                conditionals.variables[name],
                values[name],
                predictions[name],
                coding.days_in(name),
            )
            if name + SUFFIX in conditionals.residuals:
                residuals = conditionals.residuals[name + SUFFIX][0].in_spreads(
                    values[name + SUFFIX]
                )
                cell.residuals[:] = np.nan_to_num(np.abs(residuals))
    evidence.costs[:] += BROKEN_RULE * _breaches(coding, names, values)
    return evidence


def _weigh(
    cell: Evidence, variable: Variable, y: Array, prediction: Prediction, days: float | None
) -> None:
    """Write one variable's evidence. `days` is its unit, if it is a date."""
    (shares, filled), known, least = prediction, ~np.isnan(y), 0.1 / variable.bins.rows
    if variable.gap_share:
        seldom = np.clip((1 - variable.gap_share) / 2, *SELDOM_FILLED)
        cell.costs[:] = known * NATS_IF_FILLED * np.log(seldom / filled.clip(least**2, seldom))
    if days:
        low, high = variable.bins.ends
        is_far = np.abs(y - (low + high) / 2) > FAR_DATE * max(high - low, SHORTEST_RANGE / days)
        cell.costs[:] += BROKEN_RULE * is_far
    elif variable.is_ordered:
        mean, deviation = variable.moments(shares)
        cell.errors[:] = np.where(known, (y - mean) / variable.scale, 0).clip(-1e50, 1e50)
        cell.variances[:] = known * ((deviation / variable.scale) ** 2 + 1e-9)
    else:
        own = (shares * (y[:, None] == variable.bins.lows)).sum(1)
        cell.surprises[:] = known * np.log(shares.max(1) / np.maximum(own, least))
        cell.costs[:] += BROKEN_RULE * np.isinf(y)  # a new category, in a column with no rare ones


def _breaches(coding: Coding, names: list[str], values: Values) -> Array:
    """Each variable's largest part in a broken rule or relation: [rows, variables]."""
    parts = np.zeros((len(values[names[0]]), len(names)))
    breaches = [*coding.rules.breaches(values, bounded=False)]
    for name, coded in coding.fields.items():
        # A lookup cannot know what goes with later dates.
        expires = isinstance(coded.relation, Lookup) and any(
            map(coding.days_in, coding.inputs(name))
        )
        if coded.relation and not expires:
            breaches.append(([name], np.isinf(coded.overshoots(values[name], values))))
    for members, rows in breaches:
        if rows.any():
            at = np.isin(names, [part for name in members for part in coding.fields_of(name)])
            parts[:, at] = np.maximum(parts[:, at], rows[:, None] / len(members))
    return parts
