"""Seeded, stratified choices of rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rbmlab.core.labels import UNLABELLED
from rbmlab.errors import counted, require
from rbmlab.io.examples import Array
from rbmlab.warnings import warn


class Split(NamedTuple):
    """Row numbers, in their order in the source. `spare` rows are those that `per_class` left."""

    train: Array
    val: Array
    test: Array
    spare: Array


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
    tests = _apportion(round(held_out * len(labels)), sizes, sizes - 1)
    pools = sizes - tests
    kept = np.ones_like(pools)
    if per_class is not None:
        require(classes, "per_class needs labels that are classes, and this data has none.")
        kept = np.where(strata == UNLABELLED, 0, per_class)
        for stratum, pool in zip(strata[pools < kept], pools[pools < kept], strict=True):
            require(
                False, f"per_class is {per_class}, but class {classes[stratum]!r} has {pool} rows."
            )
    if validation >= 1:
        require(
            validation <= (pools - kept).sum(),
            f"validation asks for {validation:,.0f} rows, but only "
            f"{(pools - kept).sum():,} are left.",
        )
    wanted = round(validation * pools.sum() if validation < 1 else validation)
    vals = _apportion(wanted, pools, pools - kept)
    trains = pools - vals if per_class is None else kept
    # The test rows are the same for every seed, so that runs can be compared and built upon.
    fixed = np.lexsort([np.random.default_rng(test_seed).random(len(labels)), labels])
    is_test = np.repeat(np.tile([True, False], len(strata)), np.stack([tests, pools], 1).ravel())
    luck = np.random.default_rng([seed, 1]).random(len(labels))
    luck[fixed[is_test]] = -1
    order = np.lexsort([luck, labels])
    counts = np.stack([tests, trains, vals, pools - trains - vals], axis=1)
    part = np.repeat(np.tile(np.arange(4), len(strata)), counts.ravel())
    test, train, val, spare = (np.sort(order[part == number]) for number in range(4))
    return Split(train, val, test, spare)


def split_groups(groups: Any, seed: int, validation: float, held_out: float) -> Split:
    """Share out whole groups: test rows first, alike for every seed, and then validation rows.

    A group that would overfill a part is passed over. The largest is always for training.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    parts = np.zeros(len(sizes), int)
    tests = round(held_out * len(groups))
    vals = round(validation * (len(groups) - tests) if validation < 1 else validation)
    for part, wanted, key, role in (2, tests, [0], "test"), (1, vals, [seed, 1], "validation"):
        room, order = wanted, np.random.default_rng(key).permutation(len(sizes))
        for group in order[(parts[order] == 0) & (order != sizes.argmax())].tolist():
            if sizes[group] <= room:
                parts[group], room = part, room - sizes[group]
        if 2 * room > wanted:
            warn(
                f"Only {wanted - room:,} of {counted(wanted, f'{role} row')} could be held out: "
                "the others are near-duplicates of training rows. To test on such rows, give "
                "data.test_path; to count each of them in full, set data.reweight to null."
            )
    train, val, test, spare = (np.flatnonzero(parts[groups] == part) for part in range(4))
    return Split(train, val, test, spare)


def _apportion(total: int, sizes: Array, most: Array) -> Array:
    """`total` in whole parts, in proportion to `sizes` as far as the limits `most` allow."""
    ideal = total * sizes / sizes.sum()
    counts: Array = np.minimum(ideal.astype(int), most)
    while (short := min(total, most.sum()) - counts.sum()) > 0:
        open_ = np.flatnonzero(counts < most)
        counts[open_[np.argsort((counts - ideal)[open_], kind="stable")[:short]]] += 1
    return counts


def split_by_group(
    groups: Array,
    labels: Array,
    validation: float,
    split: Callable[[Array, float], Split],
    per_class: int | None,
) -> Split:
    """What `split` makes of one row of each group, given their labels, with the others beside it.

    That row is of the group's rarest class, so that every class keeps a training row. A group with
    over a quarter of the rows is always for training. With `per_class`, a group gives training that
    one row alone.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.argsort(np.where(labels == UNLABELLED, len(labels), sizes[classes]), kind="stable")
    found, firsts, members = np.unique(groups[order], return_index=True, return_counts=True)
    free = (members <= len(labels) / 4) | (members == members.min()) | bool(per_class)
    if validation >= 1:
        validation = max(1, round(validation / members[free].mean()))
    parts = np.zeros(len(found), int)
    for part, own in enumerate(split(labels[order[firsts[free]]], validation)):
        parts[np.flatnonzero(free)[own]] = part
    parts = parts[found.searchsorted(groups)]
    if per_class:
        parts[np.setdiff1d(np.flatnonzero(parts == 0), order[firsts])] = 3
    return Split(*(np.flatnonzero(parts == part) for part in range(4)))
