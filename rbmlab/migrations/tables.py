"""Reading tables as earlier releases did, for the runs and the sweeps that they began."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.reading import NUMBER, PLAIN_NUMBER, TEXT, TIME, Form, Reading
from rbmlab.data.times import as_seconds
from rbmlab.io.cells import Coded
from rbmlab.io.names import words_in
from rbmlab.io.numbers import WRONG, Numbers
from rbmlab.migrations.checkpoint import FIRST_HABITS


def habits_in(source: dict[str, Any]) -> dict[str, Any]:
    """What a stored layout says of those two, which holds for any later training source."""
    return {key: source[key] for key in FIRST_HABITS if key in source}


def with_unused(reading: Reading, frame: pd.DataFrame, names: list[str]) -> Reading:
    """The reading with forms for the columns that were left out, which its digest covers."""
    unused = [name for name in names if name not in reading.forms and name in frame.columns]
    if not unused:
        return reading
    number = PLAIN_NUMBER | {"decimal": reading.decimal or ".", "settled": ".,"}
    wordy = Numbers.of(frame[unused]).shown(WRONG)
    forms = {n: {"kind": TEXT} if own else number for n, own in zip(unused, wordy, strict=True)}
    return replace(reading, forms=reading.forms | forms)


def first_date_form(text: Coded) -> Form:
    """Up to format 9, dates were read only as in ISO 8601."""
    if as_seconds([text], None)[1].any():
        return {"kind": TEXT, "unfit": "dates that are not all as in 2024-01-31"}
    return {"kind": TIME, "pattern": None}


def first_identifiers(columns: Mapping[str, Any], reading: Reading) -> list[str]:
    """Up to format 9: text with few repeats, and distinct whole numbers that might be serials."""
    found = []
    for name, cells in columns.items():
        if isinstance(cells, Coded):
            found += [name] * (len(cells.counts) > min(1000, max(20, cells.counts.total() / 2)))
        elif reading.forms[name]["kind"] == NUMBER:
            known = cells[~np.isnan(cells)]
            if (count := len(np.unique(known))) == len(known) >= 20 and not (known % 1).any():
                in_order = abs(np.sign(np.diff(known)).sum()) == count - 1
                named = re.search(r"\b(id|index|key|no|nr|number)$|^(id|unnamed)\b", words_in(name))
                found += [name] * bool(in_order or named or np.ptp(known) < 2 * count)
    return found
