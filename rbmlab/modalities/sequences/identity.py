"""Which sequences are nearly the same, found a tile of pairs at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from rbmlab.io.examples import Array
from rbmlab.progress import Bar
from rbmlab.threads import usable_threads

ROWS, COLUMNS = 64, 4096
"""A tile, whose counts stay in the processor's cache."""
LOOK_EVERY, FEW = 16, 0.002
"""Once only this share of a tile's pairs can still be near, those are compared singly."""


class Neighbours(NamedTuple):
    neighbours: Array
    """How many sequences are near each one, itself included."""
    groups: Array
    """A number that is the same for any two that a chain of near ones connects."""


def sequence_identity(codes: Array, identity: float) -> Neighbours:
    """Two rows are near if at least that share of their sites hold the same letter, or gap."""
    from scipy.sparse.csgraph import connected_components

    # Only distinct rows are compared. `distinct` gives each row's number among them.
    distinct, _ = pd.factorize(np.array([row.tobytes() for row in codes], object))
    _, firsts, copies = np.unique(distinct, return_index=True, return_counts=True)
    # The most varied sites come first, so that most pairs are soon known to be far apart.
    order = np.argsort([np.square(np.bincount(site)).sum() for site in codes.T])
    sites, count = np.ascontiguousarray(codes[firsts][:, order].T), len(firsts)
    allowed = int((1 - identity) * len(sites) + 1e-9)
    neighbours, groups = copies.copy(), np.arange(count)
    for first, second in _near_pairs(sites, allowed):
        np.add.at(neighbours, first, copies[second])
        np.add.at(neighbours, second, copies[first])
        if (new := groups[first] != groups[second]).any():
            links = np.ones(new.sum(), bool), (groups[first[new]], groups[second[new]])
            graph = scipy.sparse.coo_array(links, (count, count))
            groups = connected_components(graph, directed=False)[1][groups]
    return Neighbours(neighbours[distinct], groups[distinct])


def _near_pairs(sites: Array, allowed: int) -> Iterator[Array]:
    """Every pair that differs at no more than that many sites, once: [2, pairs]."""
    count = sites.shape[1]
    with ThreadPoolExecutor(usable_threads()) as threads, Bar("Comparing sequences") as bar:
        for row in range(0, count, ROWS):
            bar.update(1 - (1 - row / count) ** 2)
            columns = range(row, count, COLUMNS)
            yield np.hstack([*threads.map(partial(_tile, sites, allowed, row), columns)])


def _tile(sites: Array, allowed: int, row: int, column: int) -> Array:
    rows, columns = sites[:, row : row + ROWS], sites[:, column : column + COLUMNS]
    differs = np.empty((rows.shape[1], columns.shape[1]), bool)
    counts = np.zeros(differs.shape, np.min_scalar_type(allowed + 1 + LOOK_EVERY))
    for stop in range(LOOK_EVERY, len(sites) + LOOK_EVERY, LOOK_EVERY):
        chunk = slice(stop - LOOK_EVERY, stop)
        for one, other in zip(rows[chunk], columns[chunk], strict=True):
            counts += np.not_equal(one[:, None], other, out=differs).view(np.uint8)
        if stop > allowed:
            if np.count_nonzero(counts <= allowed) < FEW * counts.size:
                break
            np.minimum(counts, allowed + 1, out=counts)  # so that none overflows
    first, second = np.divmod(np.flatnonzero(counts <= allowed), counts.shape[1])
    rest = (rows[stop:, first] != columns[stop:, second]).sum(0)
    near = (counts[first, second] + rest <= allowed) & (row + first < column + second)
    return np.stack([row + first[near], column + second[near]])
