"""What a model may store of a column: nothing that fewer than five people have.

`groups` gives the rows of one person one number, so that they count once. Without it, each row is
a person.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rbmlab.io.examples import Array

FEWEST = 5
RARE = "_rare_"
"""The category that stands for all those which fewer have."""
TELL_NOTHING = (-1, 0, 1)
"""Flags and spins are these, whoever is in the data."""


def holders(places: Array, groups: Array | None, count: int) -> Array:
    """How many people have each of `count` values, given the place of each row's value."""
    if groups is not None:
        places = np.unique(groups.astype(np.int64) * count + places) % count
    return np.bincount(places, minlength=count)


def blurred(column: Array, groups: Array | None = None) -> Array:
    """The numbers, with each that too few share as the mean of the five around it in order.

    The two most extreme at either end count as the third, so that no outlier shows in a mean.
    """
    known = ~np.isnan(column)
    found, places = np.unique(column[known], return_inverse=True)
    counts = holders(places, None if groups is None else groups[known], len(found))
    ranked, result = found.repeat(counts).astype(np.float64), column.astype(np.float64)
    if len(ranked) < FEWEST:
        return np.where(known, ranked.sum() / max(1, len(ranked)), np.nan)
    means = sliding_window_view(ranked.clip(ranked[2], ranked[-3]), FEWEST).mean(1)
    starts = (counts.cumsum() - counts // 2 - 1 - FEWEST // 2).clip(0, len(means) - 1)
    result[known] = np.where(counts >= FEWEST, found, means[starts])[places]
    return result


def ends_of(values: Array) -> Array:
    """Each column's lowest and highest number: [2, columns]."""
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(np.float64)


def blurred_ends(values: Array, groups: Array | None = None) -> Array:
    """Those of the `blurred` columns."""
    ends = ends_of(values)
    for at in np.flatnonzero(~np.isin(ends, TELL_NOTHING).all(0)):
        column = values[:, at]
        if groups is None and len(column := column[~np.isnan(column)]) > 4 * FEWEST:
            column = np.partition(column, [2 * FEWEST, -2 * FEWEST])  # the middle plays no part
            column = np.r_[column[: 2 * FEWEST], column[-2 * FEWEST :]]
        if len(column):
            own = ends_of(blurred(column, groups))
            ends[:, at] = np.where(np.isin(ends[:, at], TELL_NOTHING), ends[:, at], own)
    return ends


def rounded_out(ends: Array) -> Array:
    """Ends moved apart to the next round numbers, for a scaling that must cover every row."""
    step = 10 ** np.floor(np.log10(np.where(ends[1] > ends[0], ends[1] - ends[0], 1)))
    return np.stack([np.floor(ends[0] / step) * step, np.ceil(ends[1] / step) * step])


def singles_out(column: Array, groups: Array | None) -> bool:
    """Whether all that varies in a column of numbers, or all that it holds, is a few people's."""
    known = ~np.isnan(column)
    found, places = np.unique(column[known], return_inverse=True)
    if len(column) < 4 * FEWEST or np.isin(found, TELL_NOTHING).all():
        return False
    counts = holders(places, None if groups is None else groups[known], len(found))
    return bool(counts.sum() < FEWEST or 0 < counts.sum() - counts.max() < FEWEST)
