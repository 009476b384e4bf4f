"""Checkpoints of the formats 1 and 9."""

from typing import Any

from rbmlab.config.merging import PlainConfig
from rbmlab.data.reading import PLAIN_NUMBER, TEXT, Reading
from rbmlab.migrations.config import upgraded_config

FIRST_HABITS = {"units_row": False, "named_classes": False}
"""A row of units was data, and the classes of a Parquet file were their numbers."""


def _schema_of_format_1(schema: dict[str, Any], config: PlainConfig) -> dict[str, Any]:
    """A schema of format 1 with the reading that it had: no dates, and no markers among text."""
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


def upgraded_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    if checkpoint["format_version"] == 1:
        checkpoint["schema"] = _schema_of_format_1(checkpoint["schema"], checkpoint["config"])
    return checkpoint | {"config": upgraded_config(checkpoint["config"])}
