"""Reading tables for models of checkpoint format 1, which stored no `Reading`."""

from dataclasses import replace
from typing import Any

import pandas as pd

from rbmlab.config import Config
from rbmlab.data.numbers import WRONG, Numbers
from rbmlab.data.reading import PLAIN_NUMBER, TEXT, Reading

FIRST_HABITS = {"units_row": False, "named_classes": False}
"""A row of units was data, and the classes of a Parquet file were their numbers."""


def habits_in(source: dict[str, Any]) -> dict[str, Any]:
    """What a stored layout says of those two, which holds for any later training source."""
    return {key: source[key] for key in FIRST_HABITS if key in source}


def upgraded(schema: dict[str, Any], config: Config) -> dict[str, Any]:
    """A stored schema with the reading that it had: no dates, and no markers among text."""
    schema = schema | {"source": schema["source"] | FIRST_HABITS}
    encoder, decimal = schema["encoder"], config["data"]["init_args"].get("decimal")
    if encoder["kind"] != "columns":
        return schema
    forms = {}
    for group in encoder["groups"].values():
        for at, name in enumerate(group["columns"]):
            if name in encoder["categories"]:
                forms[name] = {"kind": TEXT}
            elif decimal:
                forms[name] = PLAIN_NUMBER | {"decimal": decimal, "settled": ".,"}
            else:
                large = name in encoder["whole"] and group["range"][:, at].abs().max() >= 1000
                forms[name] = PLAIN_NUMBER | {"settled": "" if large else "."}
    reading = Reading(forms, decimal=decimal, by_file=decimal is None)
    return schema | {"encoder": encoder | {"reading": vars(reading)}}


def with_unused(reading: Reading, frame: pd.DataFrame, names: list[str]) -> Reading:
    """The reading with forms for the columns that were left out, which its digest covers."""
    unused = [name for name in names if name not in reading.forms and name in frame.columns]
    if not unused:
        return reading
    number = PLAIN_NUMBER | {"decimal": reading.decimal or ".", "settled": ".,"}
    wordy = Numbers.of(frame[unused]).shown(WRONG)
    forms = {n: {"kind": TEXT} if own else number for n, own in zip(unused, wordy, strict=True)}
    return replace(reading, forms=reading.forms | forms)
