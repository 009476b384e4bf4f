"""Finding columns by name or position."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from rbmlab.errors import RbmlabError, require, some

Choice = str | int | list[str | int] | None
"""One column or several, each by its name or position."""


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column_{number}" for number in range(count)]


def listed(choice: Any) -> list[Any]:
    return [] if choice is None else [*choice] if isinstance(choice, list | tuple) else [choice]


def name_key(name: object) -> str:
    """Column names match whatever their letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()


def matching(columns: Iterable[Any], wanted: Sequence[str]) -> dict[str, Any]:
    """The column for each wanted name that has one. Exact names come first; none serves twice."""
    spare = {str(column): column for column in columns}
    found = {name: spare.pop(name) for name in wanted if name in spare}
    if len(found) < len(wanted):
        alike: dict[str, list[Any]] = {}
        for column in spare.values():
            alike.setdefault(name_key(column), []).append(column)
        for name in wanted:
            if name not in found and (own := alike.pop(name_key(name), None)):
                require(len(own) == 1, f"Any of {some(own)} could be {name!r}. Rename one.")
                found[name] = own[0]
    return found


def find_columns(columns: Iterable[Any], choice: Any, role: str, noun: str = "column") -> list[Any]:
    """Columns by name or else by position, from 0, or from -1 for the last."""
    columns, wanted = list(columns), [str(name) for name in listed(choice)]
    found = matching(columns, wanted)
    for name in wanted:
        if name not in found:
            require(
                re.fullmatch(r"0|-?[1-9]\d*", name) and -len(columns) <= int(name) < len(columns),
                f"There is no {noun} {name!r} for {role}. The {noun}s are {some(columns, 15)}; "
                "a position from 0, or -1 for the last, works too.",
            )
            found[name] = columns[int(name)]
    return [found[name] for name in wanted]


def require_columns(columns: list[Any], wanted: Sequence[str]) -> dict[str, Any]:
    """The column for each wanted name, in their order."""
    found = matching(columns, wanted)
    if absent := [name for name in wanted if name not in found]:
        raise RbmlabError(
            f"The rows lack the column{'s' * (len(absent) > 1)} {some(absent)}. They "
            f"have {some(columns)}."
        )
    return {name: found[name] for name in wanted}


def words_in(name: object) -> str:
    """A name in lower case, with a space between its words however they were joined."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", parted)).casefold()
