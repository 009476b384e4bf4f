"""A run's folder may come from anyone, so nothing is imported on the word of its files."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rbmlab.cli.layering import Arguments
from rbmlab.config.merging import PlainConfig, as_flags
from rbmlab.config.yaml import parse_yaml
from rbmlab.errors import RbmlabError, require, some

_LIGHTNING = ("pytorch_lightning.", "lightning_fabric.")


def without_imports(stored: PlainConfig, args: Arguments, beside: Path) -> PlainConfig:
    """Less any setting of a Trainer that names foreign code, which the user must then give."""
    given = [*args.keys, *(key for key, _ in as_flags(args.merged_config()))]

    def checked(section: PlainConfig, prefix: str) -> PlainConfig:
        trainer = section.get("trainer") or {}
        foreign = {key: [*_foreign(value)] for key, value in trainer.items()}
        for key in filter(foreign.get, foreign):
            require(
                any(f"{flag}.".startswith(f"{prefix}trainer.{key}.") for flag in given),
                f"The run's {prefix}trainer.{key} names {some(foreign[key])}, and importing that "
                f"would run its code. If you trust it, add --config {beside}. To go on "
                f"without it, add --{prefix}trainer.{key} null.",
            )
        kept = {key: value for key, value in trainer.items() if not foreign[key]}
        return section | {"trainer": kept} if trainer else section

    finetune = stored.get("finetune") and {"finetune": checked(stored["finetune"], "finetune.")}
    return checked(stored, "") | (finetune or {})


def _foreign(value: Any, may_be_file: bool = True) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _foreign(inner, may_be_file and isinstance(value, list))
    elif isinstance(value, str):
        # The parser also finds settings within a text, and in a file that it names.
        with suppress(RbmlabError):
            if (parsed := parse_yaml(value, "")) != value:
                yield from _foreign(parsed, may_be_file)
        is_path = "." in value and all(map(str.isidentifier, value.split(".")))
        if (is_path and _is_foreign(value)) or (may_be_file and os.path.isfile(value)):  # noqa: PTH113
            yield value


def _is_foreign(path: str) -> bool:
    """Whether it can be imported, and is not a class of Lightning's, or a subclass at hand."""
    module, _, name = path.rpartition(".")
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if isinstance(found, type) and any(c.__module__.startswith(_LIGHTNING) for c in found.__mro__):
        return False
    package = path.partition(".")[0]
    return package in sys.modules or find_spec(package) is not None
