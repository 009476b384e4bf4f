"""Rows that belong together, and so stay on one side of a split: one person's, or copies."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from torch import Tensor

from rbmlab.data.rows import Rows
from rbmlab.io.cells import MISSING, Coded
from rbmlab.io.examples import Array, Examples

MOST_COPIES, MOST_SHARE = 20, 0.05
"""A row that stands more often than either allows is a frequent one, and not a copy."""


def people_in(cells: pd.Series) -> Array:
    """An identifier's values, with None for a gap and for a placeholder that many rows share."""
    column = Coded.of(cells)
    counts = column.counts
    most = max(MOST_SHARE * len(cells), MOST_COPIES * counts.total() / max(1, len(counts)))
    shared = [value for value, count in counts.items() if count > most or value.lower() in MISSING]
    return column.without(shared).cells


def linked(keys: Iterable[Array | None]) -> Array | None:
    """A number for each row, the same for rows that a chain of equal keys connects.

    None if no two rows share one. A key that would chain most groups into one, as first names do
    with surnames, is passed over; those with the most values come first.
    """
    from scipy.sparse.csgraph import connected_components

    groups = None
    for codes in sorted(
        (_numbered(key) for key in keys if key is not None), key=lambda c: -c.max()
    ):
        if (count := codes.max() + 1) == len(codes):
            continue
        if groups is not None:
            size = groups.max() + 1
            links = np.ones(len(codes), bool), (groups, size + codes)
            left, parts = connected_components(scipy.sparse.coo_array(links, 2 * (size + count,)))
            codes = parts[groups] if 2 * left >= min(size, count) else groups
        groups = codes
    return groups


def _numbered(key: Array) -> Array:
    """From 0, with a number of its own for each gap."""
    codes, found = pd.factorize(key)
    codes[codes < 0] = len(found) + np.arange((codes < 0).sum())
    return np.asarray(codes)


def copies_in(examples: Examples, unused: Iterable[str] = ()) -> Array | None:
    """A key that is the same for copies of a row, label included; None if there are no copies."""
    inputs = getattr(examples.inputs, "counts", examples.inputs)
    if isinstance(inputs, pd.DataFrame):
        inputs = inputs.drop(columns=list(unused), errors="ignore")
        parts = [cells.map(str) if cells.dtype == object else cells for _, cells in inputs.items()]
    else:
        parts = [pd.Series(_row_hashes(inputs))]
    parts += [] if examples.labels is None else [pd.Series(examples.labels).map(str)]
    parts += [] if examples.targets is None else [own for _, own in examples.targets.items()]
    whole = sum((_hashed(*own) for own in enumerate(parts)), np.zeros(len(examples), np.uint64))
    codes = _numbered(whole)
    counts = np.bincount(codes)
    copied = (counts > 1) & (counts <= min(MOST_COPIES, MOST_SHARE * len(codes)))
    if not copied.any():
        return None
    firsts = np.unique(codes, return_index=True)[1]
    if isinstance(inputs, pd.DataFrame) and _by_chance(parts, firsts, whole[firsts], copied):
        return None
    return np.where(copied[codes], codes, np.nan)


def _by_chance(columns: list[pd.Series], firsts: Array, hashes: Array, repeated: Array) -> bool:
    """Whether the table is so narrow that rows are equal by chance.

    Then most repeated rows also have another that differs in a single cell. The most varied column
    does not count, since rows that differ in a measurement alone are common in any table.
    """
    distinct = [cells.iloc[firsts] for cells in columns]
    richest = max(range(len(columns)), key=lambda at: distinct[at].nunique())
    if distinct[richest].dtype.kind == "O" and distinct[richest].is_unique:
        return True  # one category says all that there is
    near = np.zeros(len(firsts), bool)
    for at, cells in enumerate(distinct):
        if at != richest:
            near |= pd.Index(hashes - _hashed(at, cells)).duplicated(keep=False)
    return len(columns) < 3 or bool(near[repeated].mean() > 0.5)


def _hashed(place: int, cells: pd.Series) -> Array:
    hashes = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return np.asarray(pd.util.hash_array(hashes + np.uint64(place)))


def _row_hashes(inputs: Any) -> list[int]:
    """They differ between processes, but which of them are equal does not."""
    if scipy.sparse.issparse(inputs):
        own = scipy.sparse.csr_array(inputs).sorted_indices()
        spans = (slice(*ends) for ends in pairwise(own.indptr))
        return [hash((own.indices[at].tobytes(), own.data[at].tobytes())) for at in spans]
    return [hash(row if isinstance(row, str) else np.asarray(row).tobytes()) for row in inputs]


def digests(rows: Rows) -> Array:
    """A number for each row: the sum, modulo 2^64, of its values' bits times random weights."""
    totals, generator = np.zeros(len(rows), np.uint64), np.random.default_rng(0)
    weights = {
        name: generator.integers(2**64, size=block.shape[1], dtype=np.uint64)
        for name, block in rows.blocks.items()
    }
    for numbers, chunk in rows.chunks():
        for name, block in chunk.blocks.items():
            if isinstance(block, Tensor):
                bits = _bits((block.cpu() + 0.0).numpy())  # -0.0 + 0.0 is 0.0
            else:
                bits = type(block)((_bits(block.data), block.indices, block.indptr), block.shape)
            totals[numbers.numpy()] += bits @ weights[name]
    return totals


def _bits(values: Array) -> Array:
    return values.astype(np.float32).view(np.uint32).astype(np.uint64)
