"""Seeded, stratified splits, which keep one person's rows, and copies, on one side."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from torch import Tensor

from rbmlab.core.labels import UNLABELLED
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import MISSING, FactorisedText
from rbmlab.io.examples import Array, Examples
from rbmlab.warnings import warn

MOST_COPIES, MOST_SHARE = 20, 0.05
"""A row that stands more often than either allows is a frequent one, and not a copy."""


TRAIN, VAL, TEST, SPARE = range(4)


class Split(NamedTuple):
    """Row indices, in their order in the source. `spare` rows are those that `per_class` left."""

    train: Array
    val: Array
    test: Array
    spare: Array

    @classmethod
    def of(cls, parts: Array) -> Self:
        """From the part of each row: `TRAIN`, `VAL`, `TEST` or `SPARE`."""
        return cls(*(np.flatnonzero(parts == part) for part in (TRAIN, VAL, TEST, SPARE)))


def split_rows(
    labels: Array,
    classes: Sequence[Any],
    seed: int,
    *,
    validation: float,
    held_out: float,
    per_class: int | None,
    test_seed: int = 0,
) -> Split:
    """Share out each class alike: test rows first, then `per_class`, then validation rows.

    `validation` is a share of the rows, or from 1 upwards their number.
    Every class keeps at least one training row.
    """
    strata, sizes = np.unique(labels, return_counts=True)
    test_sizes = _apportion(round(held_out * len(labels)), sizes, sizes - 1)
    left = sizes - test_sizes
    reserved = np.ones_like(left)  # for training
    if per_class is not None:
        require(classes, "per_class needs labels that are classes, and this data has none.")
        reserved = np.where(strata == UNLABELLED, 0, per_class)
        if (left < reserved).any():
            at = (left < reserved).argmax()
            raise RbmlabError(
                f"per_class is {per_class}, but class {classes[strata[at]]!r} has {left[at]} rows."
            )
    available = left - reserved
    require(
        validation < 1 or validation <= available.sum(),
        f"validation asks for {validation:,.0f} rows, but only {available.sum():,} are left.",
    )
    wanted = round(validation * left.sum() if validation < 1 else validation)
    val_sizes = _apportion(wanted, left, available)
    train_sizes = left - val_sizes if per_class is None else reserved
    # The test rows are the same for every seed, so that runs can be compared and built upon.
    fixed_order = np.lexsort([np.random.default_rng(test_seed).random(len(labels)), labels])
    is_test = _parts_by_stratum(test_sizes, left) == 0
    shuffle_keys = np.random.default_rng([seed, 1]).random(len(labels))
    shuffle_keys[fixed_order[is_test]] = -1
    order = np.lexsort([shuffle_keys, labels])
    parts = _parts_by_stratum(test_sizes, train_sizes, val_sizes, left - train_sizes - val_sizes)
    test, train, val, spare = (np.sort(order[parts == part]) for part in range(4))
    return Split(train, val, test, spare)


def _parts_by_stratum(*sizes: Array) -> Array:
    """The part of each row, for rows sorted by stratum, given each part's size in each stratum."""
    return np.repeat(np.tile(np.arange(len(sizes)), len(sizes[0])), np.stack(sizes, 1).ravel())


def split_groups(
    groups: Any, seed: int, validation: float, held_out: float, kept: Sequence[int] = ()
) -> Split:
    """Share out whole groups: test rows first, alike for every seed, and then validation rows.

    A group that would overfill a part is passed over. The largest is always for training, and
    so are those of the rows `kept`.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    parts, stays = np.full(len(sizes), TRAIN), [sizes.argmax(), *groups[[*kept]]]
    tests = round(held_out * len(groups))
    vals = round(validation * (len(groups) - tests) if validation < 1 else validation)
    for part, wanted, key, role in (TEST, tests, [0], "test"), (VAL, vals, [seed, 1], "validation"):
        room, order = wanted, np.random.default_rng(key).permutation(len(sizes))
        for group in order[(parts[order] == TRAIN) & ~np.isin(order, stays)].tolist():
            if sizes[group] <= room:
                parts[group], room = part, room - sizes[group]
        if 2 * room > wanted:
            warn(
                f"Only {wanted - room:,} of {counted(wanted, f'{role} row')} could be held out: "
                "the others are near-duplicates of training rows. To test on such rows, give "
                "data.test_path; to count each of them in full, set data.reweight to null."
            )
    return Split.of(parts[groups])


def _apportion(total: int, sizes: Array, most: Array) -> Array:
    """`total` in whole parts, in proportion to `sizes` as far as the limits `most` allow."""
    ideal = total * sizes / sizes.sum()
    counts: Array = np.minimum(ideal.astype(int), most)
    while (short := min(total, most.sum()) - counts.sum()) > 0:
        has_room = np.flatnonzero(counts < most)
        counts[has_room[np.argsort((counts - ideal)[has_room], kind="stable")[:short]]] += 1
    return counts


def split_by_group(
    groups: Array,
    labels: Array,
    validation: float,
    split: Callable[..., Split],
    per_class: int | None,
) -> Split:
    """What `split` makes of one row of each group, given their labels, with the others beside it.

    That row is of the group's rarest class, so that every class keeps a training row. A group with
    over a quarter of the rows is always for training. With `per_class`, a group gives training that
    one row alone.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.argsort(np.where(labels == UNLABELLED, len(labels), sizes[classes]), kind="stable")
    ids, firsts, members = np.unique(groups[order], return_index=True, return_counts=True)
    movable = (members <= len(labels) / 4) | (members == members.min()) | bool(per_class)
    if validation >= 1:
        validation = max(1, round(validation / members[movable].mean()))
    group_parts = np.full(len(ids), TRAIN)
    for part, indices in enumerate(split(labels[order[firsts[movable]]], validation=validation)):
        group_parts[np.flatnonzero(movable)[indices]] = part
    parts = group_parts[ids.searchsorted(groups)]
    if per_class:
        parts[np.setdiff1d(np.flatnonzero(parts == TRAIN), order[firsts])] = SPARE
    return Split.of(parts)


def people_in(cells: pd.Series) -> Array:
    """An identifier's values, with None if missing or a placeholder that many rows share."""
    column = FactorisedText.of(cells)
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
    factorized = [_factorized(key) for key in keys if key is not None]
    for codes in sorted(factorized, key=np.max, reverse=True):
        if (count := codes.max() + 1) == len(codes):
            continue
        if groups is not None:
            size = groups.max() + 1
            links = np.ones(len(codes), bool), (groups, size + codes)
            graph = scipy.sparse.coo_array(links, shape=(size + count, size + count))
            component_count, components = connected_components(graph)
            codes = components[groups] if 2 * component_count >= min(size, count) else groups
        groups = codes
    return groups


def _factorized(key: Array) -> Array:
    """Codes from 0, with a new one for each missing value."""
    codes, values = pd.factorize(key)
    codes[codes < 0] = len(values) + np.arange((codes < 0).sum())
    return np.asarray(codes)


def copies_in(examples: Examples, unused: Iterable[str]) -> Array | None:
    """A key that is the same for copies of a row, label included; None if there are no copies."""
    inputs = getattr(examples.inputs, "counts", examples.inputs)
    if isinstance(inputs, pd.DataFrame):
        inputs = inputs.drop(columns=list(unused), errors="ignore")
        columns = [
            cells.map(str) if cells.dtype == object else cells for _, cells in inputs.items()
        ]
    else:
        columns = [pd.Series(_row_hashes(inputs))]
    columns += [] if examples.labels is None else [pd.Series(examples.labels).map(str)]
    columns += [] if examples.targets is None else [cells for _, cells in examples.targets.items()]
    hashes = np.zeros(len(examples), np.uint64)
    for at, cells in enumerate(columns):
        hashes += _hashed(at, cells)
    codes = _factorized(hashes)
    counts = np.bincount(codes)
    copied = (counts > 1) & (counts <= min(MOST_COPIES, MOST_SHARE * len(codes)))
    if not copied.any():
        return None
    firsts = np.unique(codes, return_index=True)[1]
    if isinstance(inputs, pd.DataFrame) and _equal_by_chance(
        columns, firsts, hashes[firsts], copied
    ):
        return None
    return np.where(copied[codes], codes, np.nan)


def _equal_by_chance(
    columns: list[pd.Series], firsts: Array, hashes: Array, repeated: Array
) -> bool:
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


def _hashed(position: int, cells: pd.Series) -> Array:
    hashes = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return np.asarray(pd.util.hash_array(hashes + np.uint64(position)))


def _row_hashes(inputs: Any) -> list[int]:
    """They differ between processes, but which of them are equal does not."""
    if scipy.sparse.issparse(inputs):
        matrix = scipy.sparse.csr_array(inputs).sorted_indices()
        spans = (slice(*ends) for ends in pairwise(matrix.indptr))
        return [hash((matrix.indices[at].tobytes(), matrix.data[at].tobytes())) for at in spans]
    return [hash(row if isinstance(row, str) else np.asarray(row).tobytes()) for row in inputs]


def digests(rows: Rows) -> Array:
    """A number for each row: the sum, modulo 2^64, of its values' bits times random weights."""
    totals, generator = np.zeros(len(rows), np.uint64), np.random.default_rng(0)
    weights = {
        name: generator.integers(2**64, size=block.shape[1], dtype=np.uint64)
        for name, block in rows.blocks.items()
    }
    for indices, chunk in rows.chunks():
        for name, block in chunk.blocks.items():
            if isinstance(block, Tensor):
                bits = _bits((block.cpu() + 0.0).numpy())  # -0.0 + 0.0 is 0.0
            else:
                bits = type(block)((_bits(block.data), block.indices, block.indptr), block.shape)
            totals[indices.numpy()] += bits @ weights[name]
    return totals


def _bits(values: Array) -> Array:
    return values.astype(np.float32).view(np.uint32).astype(np.uint64)
