"""Labels: from a source's columns to classes, and to their numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.core.labels import UNLABELLED
from rbmlab.data.privacy import MIN_PEOPLE, RARE, people_per_value
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import (
    NOT_A_NUMBER,
    Numbers,
    as_labels,
    as_text,
    describe_cell,
    distinct,
    indices_in,
    without,
)
from rbmlab.io.examples import Array, Examples, facts_of
from rbmlab.io.frames import as_frame
from rbmlab.io.names import as_list, default_names, find_columns


def take_label(
    examples: Examples, label: Any, missing: Sequence[str] = (), classes: Sequence[Any] = ()
) -> Examples:
    """Move the label's columns out of the inputs, as classes."""
    rest, cells = label_cells(examples, label)
    if cells is None:
        return rest if rest.labels is None else replace(rest, labels=without(rest.labels, missing))
    if cells.shape[1] > 1:
        return replace(rest, labels=_from_one_hot(cells))
    return replace(rest, labels=as_labels(cells.iloc[:, 0], missing, classes))


def label_cells(examples: Examples, label: Any) -> tuple[Examples, pd.DataFrame | None]:
    """The rows less any columns of the label, with their layout in `source`; and those columns."""
    inputs, source = examples.inputs, examples.source
    if isinstance(inputs, pd.DataFrame):
        facts = facts_of(inputs)._asdict()
        remembered = "header", "separator", "quoted", "units_row", "optional"
        known = {key: facts[key] for key in remembered if facts[key] is not None}
        source = replace(source, columns=list(inputs.columns), **known)
    if examples.labels is not None or examples.targets is not None or not as_list(label):
        return replace(examples, source=source), None
    if isinstance(inputs, pd.DataFrame):
        names = find_columns(inputs.columns, label, "the label")
        rest, cells = inputs.drop(columns=names), inputs[names]
    else:
        shape: tuple[int, ...] = getattr(inputs, "shape", ())
        require(len(shape) == 2, f"This source has no column {label!r} for the label.")
        names = find_columns(range(shape[1]), label, "the label")
        kept = np.delete(np.arange(shape[1]), names)
        # A slice, unlike a list of columns, leaves a memory-mapped file on disk.
        is_contiguous = len(kept) and kept[-1] - kept[0] < len(kept)
        rest = inputs[:, slice(kept[0], kept[-1] + 1) if is_contiguous else kept]
        cells = as_frame(inputs[:, names]).set_axis(
            np.array(default_names(shape[1]))[names], axis=1
        )
    source = replace(source, label=names[0] if len(names) == 1 else names)
    return replace(examples, inputs=rest, source=source), cells


def _from_one_hot(cells: pd.DataFrame) -> Array:
    """The name of the column that holds each row's 1, or None if none does."""
    text = as_text(cells)
    bits = indices_in(text.ravel(), [0, 1]).reshape(text.shape)  # 2 for any other value
    hot = bits == 1
    numbers = Numbers.of(cells)
    wrong = (bits == 2) & ((numbers.kinds == NOT_A_NUMBER) | ~np.isnan(numbers.values))
    wrong |= hot & (hot.cumsum(0) > 1)
    if wrong.any():
        raise RbmlabError(
            "A label in several columns must be one-hot, with one 1 in a row and 0 elsewhere, but "
            f"there is {describe_cell(cells, wrong)}. To predict numbers, use table/regressor."
        )
    names = np.array([*map(str, cells.columns), None], object)
    labels: Array = names[np.where(hot.any(0), hot.argmax(0), -1)]
    return labels


def check_labels(examples: Examples) -> None:
    """Refuse a label column that holds measurements, ids or prose, and not classes."""
    if examples.labels is None or examples.source.label is None:
        return
    name, counts = examples.source.label, pd.Series(examples.labels).value_counts()
    require(len(counts), f"The label {name!r} is empty in every row.")
    has_fractions = (pd.to_numeric(counts.index, errors="coerce") % 1 > 0).any()
    require(
        len(counts) <= (20 if has_fractions else max(50, counts.sum() / 3)),
        f"The label {name!r} has {len(counts):,} values in {counted(counts.sum(), 'row')}, so it "
        "does not hold classes. To predict a number, use table/regressor; else group the values, "
        "or choose another column.",
    )


def common_classes(examples: Examples) -> list[Any]:
    """The classes that enough people have, and one for the rest if those are enough together."""
    classes = find_classes(examples.labels)
    groups = None if examples.groups is None else pd.factorize(examples.groups)[0]

    def counts(known: list[Any]) -> Array:
        return people_per_value(indices_in(examples.labels, known) + 1, groups, len(known) + 2)[1:]

    kept = list(compress(classes, counts(classes) >= MIN_PEOPLE))
    return [*kept, RARE] if counts(kept)[-1] >= MIN_PEOPLE else kept


def among_classes(labels: Array | None, classes: Sequence[Any]) -> Array | None:
    """The labels, with any other than `classes` as the rare class, or unknown if there is none."""
    if labels is None:
        return None
    others = indices_in(labels, classes, merge_lookalikes=True) == len(classes)
    return np.where(others, np.array(RARE if RARE in classes else None, object), labels)


def look_like_a_quantity(classes: Sequence[Any], counts: Array) -> bool:
    """Fractions, or many whole numbers, unless they number classes of much the same size."""
    numbers = pd.to_numeric(pd.Series([*map(str, classes)]), errors="coerce").to_numpy(float)
    if len(numbers) < 3 or not np.isfinite(numbers).all():
        return False
    are_consecutive = numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    are_codes = len(numbers) <= 10 or (are_consecutive and counts.max() <= 3 * counts.min())
    return bool((numbers % 1).any() or not are_codes)


def find_classes(labels: Array | None, merge_lookalikes: bool = False) -> list[Any]:
    """The distinct labels in order: by value if all read as numbers, else as text."""
    classes = distinct(() if labels is None else labels, merge_lookalikes)
    classes = [np.asarray(label).item() for label in classes]
    if len({isinstance(label, str) for label in classes}) > 1:
        classes = [str(label) for label in classes]
    try:
        return sorted(classes, key=float)
    except (TypeError, ValueError):
        return classes


def class_numbers(
    labels: Array | None, classes: Sequence[Any], rows: int, merge_lookalikes: bool = False
) -> Array:
    """Each label's place in `classes`: `UNLABELLED` if it is empty, `len(classes)` if absent."""
    if labels is None or not classes:
        return np.full(rows, UNLABELLED)
    return indices_in(labels, classes, merge_lookalikes)
