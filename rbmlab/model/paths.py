"""A finished checkpoint names its files without the folders above them, which may name people.

The run's `paths.json` has the rest, so that the commands find the data from anywhere.
"""

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rbmlab.config.merging import VERBATIM
from rbmlab.errors import RbmlabError

PATHS = "paths.json"


def _places(value: Any, name: str) -> Iterator[tuple[Any, Any, str]]:
    """Each text within dictionaries and lists: its container, its key there, and a dotted name."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, own in items:
        if isinstance(own, dict | list) and key not in VERBATIM:
            yield from _places(own, f"{name}.{key}")
        elif isinstance(own, str) and (key not in VERBATIM or key.endswith("stop_words")):
            yield value, key, f"{name}.{key}"


def _short(path: Path) -> str:
    here = Path.cwd()
    is_below = path.is_relative_to(here) and here != here.parent
    return path.relative_to(here).as_posix() if is_below else path.name


def without_folders(checkpoint: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The checkpoint with no absolute path, and those that it had."""
    parts, removed = {key: copy.deepcopy(checkpoint[key]) for key in ("config", "origin")}, {}
    for owner, key, name in _places(parts, ""):
        if (path := Path(owner[key])).is_absolute() and path.name:
            removed[name], owner[key] = owner[key], _short(path)
    return checkpoint | parts, removed


def restore_folders(checkpoint: dict[str, Any], path: Path) -> None:
    """Put back what any `paths.json` beside the checkpoint says of files of the same names."""
    if not (beside := path.with_name(PATHS)).is_file():
        return
    try:
        known = {name: Path(own) for name, own in json.loads(beside.read_bytes()).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise RbmlabError(f"{beside} is damaged. Delete it, and give --data.path.") from error
    for owner, key, name in _places({k: checkpoint[k] for k in ("config", "origin")}, ""):
        if name in known and known[name].as_posix().endswith(f"/{owner[key]}"):
            owner[key] = str(known[name])
