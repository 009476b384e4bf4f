"""Which of a table's columns reach the model, and on which units."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbmlab.data import privacy
from rbmlab.data.privacy import MIN_PEOPLE, RARE
from rbmlab.data.reading import NUMBER, TEXT, Reading
from rbmlab.errors import require, some
from rbmlab.io.cells import cell_text, distinct, indices_in, without
from rbmlab.io.examples import Array, Examples
from rbmlab.warnings import warn

CATEGORICAL = "categorical"
KINDS = {"real": "gaussian", "binary": "bernoulli"}
"""The plain words for some units."""
IDENTIFIER = "identifiers or prose"
ALIKE = f"alike in all but fewer than {MIN_PEOPLE} rows"


def select_columns(
    columns: Mapping[str, Any],
    reading: Reading,
    units: Mapping[str, str],
    people: Array | None,
    all_rows: Examples | None,
    *,
    merge: bool,
    private: bool,
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The distinct values of each column that reaches the model, and by their reason the others."""
    selected: dict[str, Any] = {}
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, cells in columns.items():
        form, kind = reading.forms[name], units.get(name)
        if "unfit" in form and kind is None:
            left_out[form["unfit"]].append(name)
            continue
        is_text = form["kind"] == TEXT
        values: Any = (
            distinct(cells.counts, merge) if is_text else np.unique(cells[~np.isnan(cells)])
        )
        if not len(values) and kind is None:
            left_out["empty"].append(name)
        elif private and is_text:
            selected[name] = values and privacy.common_values(name, values, cells, people, all_rows)
        elif private and kind is None and privacy.singles_out(cells, people):
            left_out[ALIKE].append(name)
        elif "levels" in form and kind in (None, CATEGORICAL):
            markers = [*reading.missing, *form.get("missing", ())]
            levels = without(np.array(form["levels"], object), markers)
            unused = levels[indices_in(levels, values, merge) == len(values)]
            selected[name] = distinct([*values, *unused], merge)
        else:
            selected[name] = values
    texts = [name for name in selected if reading.forms[name]["kind"] == TEXT]
    if all_rare := [name for name in texts if selected[name] == [RARE]]:
        warn(
            f"No value of {some(all_rare)} is in {MIN_PEOPLE} rows or more, so the model learns "
            "none of them. If the rows are no secret, set --data.public true."
        )
    return selected, dict(left_out)


def warn_of_left_out(left_out: Mapping[str, list[str]], fate: str = "left out") -> None:
    for reason, names in left_out.items():
        subject = f"columns {some(names)} are" if len(names) > 1 else f"column {some(names)} is"
        warn(
            f"The {subject} {fate}, as {reason}. To use a column, name its units in "
            "--data.units; to drop it without this warning, name it in --data.ignore."
        )


def chosen_units(name: str, reading: Reading, units: Mapping[str, str]) -> str | None:
    """The user's choice for a column."""
    return units.get(name, units.get("*") if reading.forms[name]["kind"] == NUMBER else None)


def all_spins(distinct_values: Mapping[str, Any], reading: Reading) -> bool:
    """Whether a table's columns hold -1 and +1 and nothing else."""
    if any(reading.forms[name]["kind"] != NUMBER for name in distinct_values):
        return False
    return {number for values in distinct_values.values() for number in values[:3]} == {-1, 1}


def default_units(is_text: bool, distinct_values: int) -> str:
    """A constant number is binary too, since its density under a Gaussian would have no bound."""
    if is_text:
        return "bernoulli" if distinct_values == 2 else CATEGORICAL
    return "bernoulli" if distinct_values <= 2 else "gaussian"


def sorted_categories(name: str, values: Any, kind: str) -> list[str]:
    require(len(values), f"The column {name!r} is empty.")
    require(
        kind == CATEGORICAL or len(values) <= 2,
        f"The column {name!r} holds text, so its units must be categorical, not {kind}.",
    )
    return [str(cell_text(value)) for value in values]
