"""Which of a table's columns reach the model, and on which units."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.privacy import FEWEST, RARE, holders, singles_out
from rbmlab.data.reading import NUMBER, TEXT, Form, Reading
from rbmlab.errors import some
from rbmlab.io.cells import Coded, distinct, places, without
from rbmlab.io.examples import Array, Examples
from rbmlab.io.names import find_columns
from rbmlab.warnings import warn

CATEGORICAL = "categorical"
KINDS = {"real": "gaussian", "binary": "bernoulli"}
IDENTIFIER = "identifiers or prose"


def chosen_units(columns: list[str], units: Mapping[str, str] | None) -> dict[str, str]:
    """The user's units by column. The key `*` stays, for all other columns of numbers."""
    kinds = {key: KINDS.get(name, name) for key, name in (units or {}).items()}
    others = {"*": kinds.pop("*")} if "*" in kinds else {}
    names = find_columns(columns, list(kinds), "data.units")
    return others | dict(zip(names, kinds.values(), strict=True))


def used_values(
    columns: Mapping[str, Any],
    reading: Reading,
    chosen: Mapping[str, str],
    merge: bool,
    groups: Array | None,
    *,
    private: bool,
    source: Examples | None = None,
) -> dict[str, Any]:
    """The values of each column that reaches the model. It warns of the others.

    `source` has the held-out rows too.
    """
    found, left_out = {}, dict[str, list[str]]()
    for name, cells in columns.items():
        form, kind = reading.forms[name], chosen.get(name)
        if "unfit" in form and kind is None:
            left_out.setdefault(form["unfit"], []).append(name)
            continue
        is_text = isinstance(cells, Coded)
        values: Any = (
            distinct(cells.counts, merge) if is_text else np.unique(cells[~np.isnan(cells)])
        )
        if not len(values) and kind is None:
            left_out.setdefault("empty", []).append(name)
        elif private and is_text:
            whole = None if source is None else (source.inputs[name], source.groups)
            found[name] = _pooled(values, cells, groups, whole) if values else values
        elif private and kind is None and singles_out(cells, groups):
            left_out.setdefault(f"alike in all but fewer than {FEWEST} rows", []).append(name)
        elif "levels" in form and kind in (None, CATEGORICAL):
            found[name] = _with_levels(values, form, reading.missing, merge)
        else:
            found[name] = values
    _warn_of_left_out(left_out)
    if blank := [name for name, own in found.items() if isinstance(own, list) and own == [RARE]]:
        warn(
            f"No value of {some(blank)} is in {FEWEST} rows or more, so the model learns none of "
            "them. If the rows are no secret, set --data.public true."
        )
    return found


def holders_of(known: list[str], cells: Coded, groups: Array | None) -> Array:
    """How many people have each of the values, and then any other."""
    own = places(cells.values, known, merge_lookalikes=True)[cells.codes]
    return holders(own + 1, groups, len(known) + 2)[1:]


def _pooled(
    values: list[str],
    cells: Coded,
    groups: Array | None,
    source: tuple[pd.Series, Array | None] | None,
) -> list[str]:
    """The values that enough people have, and one for the rest if those are enough together.

    Held-out people count too, as long as training has more than one.
    """
    counts = holders_of(values, cells, groups)[:-1]
    if source is not None and (counts < FEWEST).any():
        counts = np.where(counts > 1, holders_of(values, Coded.of(source[0]), source[1])[:-1], 0)
    kept = [own for own in compress(values, counts >= FEWEST) if own != RARE]
    return [*kept, RARE] if holders_of(kept, cells, groups)[-1] >= FEWEST or not kept else kept


def told_units(name: str, form: Form, chosen: Mapping[str, str]) -> str | None:
    return chosen.get(name, chosen.get("*") if form["kind"] == NUMBER else None)


def _with_levels(values: list[str], form: Form, missing: list[str], merge: bool) -> list[str]:
    """The values that occur, and any others that the column declares."""
    levels = without(np.array(form["levels"], object), [*missing, *form.get("missing", ())])
    new = levels[places(levels, values, merge) == len(values)]
    return distinct([*values, *new], merge)


def all_spins(values: Mapping[str, Any], reading: Reading) -> bool:
    """Whether a table's columns, by their distinct values, hold -1 and +1 and nothing else."""
    numeric = all(reading.forms[name]["kind"] == NUMBER for name in values)
    return numeric and {number for own in values.values() for number in own[:3]} == {-1, 1}


def suited_units(form: Form, distinct_values: int) -> str:
    """A constant number is binary too, since its density under a Gaussian would have no bound."""
    if form["kind"] == TEXT:
        return "bernoulli" if distinct_values == 2 else CATEGORICAL
    return "bernoulli" if distinct_values <= 2 else "gaussian"


def _warn_of_left_out(names_by_reason: Mapping[str, list[str]]) -> None:
    for reason, names in names_by_reason.items():
        subject = f"s {some(names)} are" if len(names) > 1 else f" {some(names)} is"
        warn(
            f"The column{subject} left out, as {reason}. To use a column, name its units in "
            "--data.units; to silence this, name it in --data.ignore."
        )
