"""Checkpoints of the formats 1 and 9, as plain dictionaries."""

from pathlib import Path
from typing import Any

import torch

from rbmlab import registry
from rbmlab.config.merging import as_spec
from rbmlab.io.corpora import vocabulary_of
from rbmlab.migrations.bins import upgraded_table
from rbmlab.migrations.config import upgraded_config

Stored = dict[str, Any]

CONVENTIONS = dict.fromkeys(
    [
        "finds_people",
        "protects",
        "infers_label_markers",
        "undoes_apostrophes",
        "knots_skip_gaps",
        "reads_whole",
        "avoids_seed_zero",
    ],
    False,
)
"""Neither release had any of them."""
_CHANGED_DEFAULTS = {
    "model": ("epochs", "lr", "schedule", "centred", "bias_from_data", "init_std"),
    "finetune": ("epochs", "auto_epochs", "lr", "schedule"),
}


def upgraded_checkpoint(checkpoint: Stored) -> Stored:
    """In today's format, but for its `format_version`."""
    if checkpoint["format_version"] == 1:
        checkpoint = _from_1_to_9(checkpoint)
    return _from_9_to_10(checkpoint) if checkpoint["format_version"] <= 9 else checkpoint


def _from_1_to_9(checkpoint: Stored) -> Stored:
    schema, data = checkpoint["schema"], as_spec(checkpoint["config"]["data"])
    # A row of units was data, and the classes of a Parquet file were their numbers.
    source = schema["source"] | {"units_row": False, "named_classes": False}
    encoder = schema["encoder"]
    if encoder["kind"] == "columns":
        encoder = encoder | {"reading": _reading(encoder, data["init_args"].get("decimal"))}
    for layer in checkpoint["plan"]["layers"]:
        layer.setdefault("offset", 0.0)
    schema = {"targets": None} | schema | {"source": source, "encoder": encoder}
    return {"origin": {}, "chains": [], "usage": None} | checkpoint | {"schema": schema}


def _reading(encoder: Stored, decimal: str | None) -> Stored:
    """There were no dates and no markers among text, and each file showed its decimal mark."""
    forms: Stored = {}
    for group in encoder["groups"].values():
        for at, name in enumerate(group["columns"]):
            if name in encoder["categories"]:
                forms[name] = {"kind": "text"}
                continue
            is_large = name in encoder["whole"] and group["range"][:, at].abs().max() >= 1000
            settled = ".," if decimal else "" if is_large else "."
            forms[name] = {"kind": "number", "decimal": decimal or ".", "settled": settled}
    return {"forms": forms, "missing": [], "decimal": decimal, "by_file": decimal is None}


def _from_9_to_10(checkpoint: Stored) -> Stored:
    config, schema = upgraded_config(checkpoint["config"]), checkpoint["schema"]
    encoder, plan = dict(schema["encoder"]), checkpoint["plan"]
    owners = [encoder, *encoder.get("groups", {}).values()]
    owners += [p for layer in plan["layers"] for p in (layer["hidden"], *layer["visible"].values())]
    for owner in owners:
        owner |= upgraded_config({"units": owner["units"]}) if "units" in owner else {}
    _follow_renamed_plugins(
        checkpoint["packages"], config, [owner.get("units") for owner in owners]
    )

    if encoder["kind"] == "columns":
        encoder = upgraded_table(encoder)
    if encoder["kind"] == "sites":
        shape = encoder["length"], len(encoder["letters"])
        encoder |= {"frequencies": torch.full(shape, 1 / shape[1]), "unknown_is_gap": True}
    for name, zone in schema["source"].get("zones", {}).items():
        form = encoder.get("reading", {}).get("forms", {}).get(name, {})
        form |= {"timestamps": True, "shown_zone": zone}
    usage = checkpoint["usage"] or {}
    if encoder["kind"] == "words" and not usage:
        usage = {"frequencies": _frequencies(checkpoint["state_dict"])}

    sections = filter(config.get, _CHANGED_DEFAULTS)
    defaults = {s: {key: config[s][key] for key in _CHANGED_DEFAULTS[s]} for s in sections}
    origin = {"files": _named_files(config, checkpoint["packages"])} | checkpoint["origin"]
    if "progress" in checkpoint:
        checkpoint = checkpoint | {"progress": upgraded_progress(checkpoint["progress"])}
    # Lightning's counters were those of one stage.
    return {key: value for key, value in checkpoint.items() if key != "loops"} | {
        "config": config,
        "schema": schema | {"encoder": encoder, "conventions": CONVENTIONS},
        "origin": origin | {"defaults": defaults},
        "usage": usage,
        "verdict": None,
    }


def upgraded_progress(progress: Stored) -> Stored:
    return {"stage_state" if key == "own" else key: value for key, value in progress.items()}


def _follow_renamed_plugins(packages: Stored, config: Stored, units: list[Any]) -> None:
    """A plugin could have a built-in's name. If it has renamed its class since, find that."""
    for group, spec in [*registry.specs_in(config), *registry.specs_in(units, "units")]:
        old = spec["class_path"]
        if group is None or (package := packages.get(f"{group}/{old}")) in (None, "rbmlab"):
            continue
        names = registry.provided_by(package, group)
        alike = [name for name, cls in names.items() if cls.lower() == old.replace("_", "")]
        if old not in names and len(alike) == 1:
            spec["class_path"], packages[f"{group}/{alike[0]}"] = alike[0], package


def _frequencies(weights: Stored) -> torch.Tensor:
    """In place of those that were not counted, ones that rank the words as that release did.

    It blended a unit's weights with those of the units that go with it, and tilted them towards
    common words. Today a word's score is its frequency times its weight, taken as at least 0.001.
    """
    rates = weights["rbms.0.visible.words.base_field"].softmax(-1)
    centred = weights["rbms.0.visible.words.weight"].mT
    centred = centred - (centred @ rates)[:, None]
    scores = (centred * rates) @ centred.mT @ centred * rates**0.25
    return torch.div(scores, centred.clamp(min=1e-3))


def _named_files(config: Stored, packages: Stored) -> list[str]:
    """For a checkpoint that lists no files: the absolute paths among the data's arguments."""
    data = as_spec(config["data"])
    # The `root` of the standard sets holds more than them, and often the user's own work.
    shared = "root" if packages.get(f"datamodules/{data['class_path']}") == "rbmlab" else None
    values = [value for key, value in data["init_args"].items() if key != shared]
    texts = [t for v in values for t in (v if isinstance(v, list) else [v]) if isinstance(t, str)]
    paths = [Path(text) for text in texts if Path(text).is_absolute()]
    return [str(file) for path in paths for file in (path, vocabulary_of(path))]
