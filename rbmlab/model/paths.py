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


def _strings(container: Any, name: str = "") -> Iterator[tuple[Any, Any, str]]:
    """Each string within dictionaries and lists: its container, its key, and a dotted name."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(value, dict | list) and key not in VERBATIM:
            yield from _strings(value, f"{name}.{key}")
        elif isinstance(value, str) and (key not in VERBATIM or key.endswith("stop_words")):
            yield container, key, f"{name}.{key}"


def _shortened(path: Path) -> str:
    here = Path.cwd()
    is_below = path.is_relative_to(here) and here != here.parent
    return path.relative_to(here).as_posix() if is_below else path.name


def without_folders(checkpoint: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The checkpoint with no absolute path, and the paths that it had."""
    sections, removed = {key: copy.deepcopy(checkpoint[key]) for key in ("config", "origin")}, {}
    for container, key, name in _strings(sections):
        if (path := Path(container[key])).is_absolute() and path.name:
            removed[name], container[key] = container[key], _shortened(path)
    return checkpoint | sections, removed


def restore_folders(checkpoint: dict[str, Any], path: Path) -> None:
    """Put back what any `paths.json` beside the checkpoint says of files of the same names."""
    if not (file := path.with_name(PATHS)).is_file():
        return
    try:
        full_paths = {name: Path(text) for name, text in json.loads(file.read_bytes()).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise RbmlabError(f"{file} is damaged. Delete it, and give --data.path.") from error
    for container, key, name in _strings({key: checkpoint[key] for key in ("config", "origin")}):
        if name in full_paths and full_paths[name].as_posix().endswith(f"/{container[key]}"):
            container[key] = str(full_paths[name])
