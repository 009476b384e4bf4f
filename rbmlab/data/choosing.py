"""Which of a table's columns reach the model, and on which units."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbmlab.data.cells import Coded, distinct, places, without
from rbmlab.data.names import find_columns
from rbmlab.data.reading import NUMBER, TEXT, Form, Reading
from rbmlab.data.rows import Array
from rbmlab.errors import some
from rbmlab.notices import warn

CATEGORICAL, SPIN = "categorical", "spin"
KINDS = {"real": "gaussian", "binary": "bernoulli"}
MOST_CATEGORIES = 1000

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|number)$|^id[\W_]|^unnamed)|[a-z]I[dD]$")


def chosen_units(columns: list[str], units: Mapping[str, str] | None) -> dict[str, str]:
    """The user's units by column. The key `*` stays, for all other columns of numbers."""
    kinds = {key: KINDS.get(name, name) for key, name in (units or {}).items()}
    others = {"*": kinds.pop("*")} if "*" in kinds else {}
    names = find_columns(columns, list(kinds), "data.units")
    return others | dict(zip(names, kinds.values(), strict=True))


def used_values(
    columns: Mapping[str, Any], reading: Reading, chosen: Mapping[str, str], merge: bool
) -> dict[str, Any]:
    """The distinct values of each column that reaches the model. It warns of the others."""
    found, left_out = {}, dict[str, list[str]]()
    for name, cells in columns.items():
        values, reason = _survey(name, form := reading.forms[name], cells, merge)
        if reason and name not in chosen:
            left_out.setdefault(reason, []).append(name)
        elif "levels" in form and chosen.get(name, CATEGORICAL) == CATEGORICAL:
            found[name] = _with_levels(values, form, reading.missing, merge)
        else:
            found[name] = values
    _warn_of_left_out(left_out)
    return found


def _survey(name: str, form: Form, cells: Any, merge: bool) -> tuple[Any, str | None]:
    """A column's distinct values, and the reason, if any, to leave it out."""
    if isinstance(cells, Coded):
        values = distinct(counts := cells.counts, merge)
        many = len(values) > min(MOST_CATEGORIES, max(20, counts.total() / 2))
        prose = "text with few repeats, like ids or prose" if many else None
        return values, form.get("unfit", prose) if values else "empty"
    known = cells[~np.isnan(cells)]
    count = len(numbers := np.unique(known))
    if form["kind"] == NUMBER and count == len(known) >= 20 and (known % 1 == 0).all():
        in_order = abs(np.sign(np.diff(known)).sum()) == count - 1
        if in_order or np.ptp(known) < 2 * count or _ID_NAME.search(name):
            return numbers, "whole numbers that look like ids"
    return numbers, None if count else "empty"


def told_units(name: str, form: Form, chosen: Mapping[str, str]) -> str | None:
    return chosen.get(name, chosen.get("*") if form["kind"] == NUMBER else None)


def _with_levels(values: list[str], form: Form, missing: list[str], merge: bool) -> list[str]:
    """The values that occur, and any others that the column declares."""
    levels = without(np.array(form.get("levels", []), object), missing)
    new = levels[places(levels, values, merge) == len(values)]
    return distinct([*values, *new], merge)


def are_spins(values: Array) -> bool:
    """Whether all that are known are -1 or +1."""
    parts = np.array_split(values, 1 + values.size // 2**20)  # other data is soon seen to be so
    return all(((own == 1) | (own == -1) | (own != own)).all() for own in parts)


def all_spins(values: Mapping[str, Any], reading: Reading) -> bool:
    """Whether a table's columns, by their distinct values, hold -1 and +1 and nothing else."""
    numeric = all(reading.forms[name]["kind"] == NUMBER for name in values)
    return numeric and {number for own in values.values() for number in own[:3]} == {-1, 1}


def suited_units(form: Form, distinct_values: int) -> str:
    many = CATEGORICAL if form["kind"] == TEXT else "gaussian"
    return "bernoulli" if distinct_values == 2 else many


def _warn_of_left_out(names_by_reason: Mapping[str, list[str]]) -> None:
    for reason, names in names_by_reason.items():
        subject = f"s {some(names)} are" if len(names) > 1 else f" {some(names)} is"
        warn(
            f"The column{subject} left out, as {reason}. To use a column, name its units in "
            "--data.units; to silence this, name it in --data.ignore."
        )
