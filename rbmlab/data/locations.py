"""A data module's locations: a path, a list of paths, or the rows themselves."""

import os
from pathlib import Path
from typing import Any


def paths_in(location: Any) -> list[Path]:
    places = location if _lists_files(location) else [location]
    return [Path(own).expanduser() for own in places if isinstance(own, str | os.PathLike)]


def storable(location: Any) -> Any:
    """A location as a checkpoint holds it. Rows in memory have none."""
    if _lists_files(location):
        return [*map(storable, location)]
    if not isinstance(location, str | os.PathLike):
        return None
    return path.absolute() if (path := Path(location).expanduser()).exists() else location


def _lists_files(location: Any) -> bool:
    """Whether it is a list of files, and not, say, of documents."""
    return isinstance(location, list) and all(
        isinstance(own, str | os.PathLike) and os.path.lexists(own) for own in location
    )
