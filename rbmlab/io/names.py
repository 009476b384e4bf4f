"""Finding columns by name or position."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from rbmlab.errors import RbmlabError, require, some

Choice = str | int | list[str | int] | None
"""One column or several, each by its name or position."""


def default_names(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column_{number}" for number in range(count)]


def as_list(choice: Any) -> list[Any]:
    return [] if choice is None else [*choice] if isinstance(choice, list | tuple) else [choice]


def name_key(name: object) -> str:
    """Column names match whatever their case, spacing and Unicode form, and after NumPy's `# `."""
    words = unicodedata.normalize("NFKC", str(name)).lstrip("\ufeff").split()
    return " ".join(words).casefold().removeprefix("# ")


def match_names(columns: Iterable[Any], wanted: Sequence[str]) -> dict[str, Any]:
    """The column for each wanted name that has one. Exact names come first; none serves twice."""
    spare = {str(column): column for column in columns}
    matches = {name: spare.pop(name) for name in wanted if name in spare}
    if len(matches) < len(wanted):
        by_key: dict[str, list[Any]] = {}
        for column in spare.values():
            by_key.setdefault(name_key(column), []).append(column)
        for name in wanted:
            if name not in matches and (alike := by_key.pop(name_key(name), None)):
                require(len(alike) == 1, f"Any of {some(alike)} could be {name!r}. Rename one.")
                matches[name] = alike[0]
    return matches


def match_choice(columns: list[Any], choice: Any) -> dict[str, Any]:
    """The column for each name or else position, from 0 or from -1 for the last, that has one."""
    wanted = [str(name) for name in as_list(choice)]
    matches = match_names(columns, wanted)
    for name in wanted:
        if re.fullmatch(r"0|-?[1-9]\d*", name) and -len(columns) <= int(name) < len(columns):
            matches.setdefault(name, columns[int(name)])
    return {name: matches[name] for name in wanted if name in matches}


def find_columns(columns: Iterable[Any], choice: Any, role: str, noun: str = "column") -> list[Any]:
    """The chosen columns, all of which must be there."""
    columns, wanted = list(columns), [str(name) for name in as_list(choice)]
    matches = match_choice(columns, wanted)
    if absent := [name for name in wanted if name not in matches]:
        raise RbmlabError(
            f"There is no {noun} {absent[0]!r} for {role}. The {noun}s are {some(columns, 15)}; "
            "a position from 0, or -1 for the last, works too."
        )
    return [matches[name] for name in wanted]


def require_columns(columns: list[Any], wanted: Sequence[str]) -> dict[str, Any]:
    """The column for each wanted name, in their order."""
    matches = match_names(columns, wanted)
    if absent := [name for name in wanted if name not in matches]:
        noun = "columns" if len(absent) > 1 else "column"
        raise RbmlabError(f"The rows lack the {noun} {some(absent)}. They have {some(columns)}.")
    return {name: matches[name] for name in wanted}


def words_in(name: object) -> str:
    """A name in lower case, with a space between its words however they were joined."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", parted)).casefold()
