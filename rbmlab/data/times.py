"""Dates and times, as seconds since 1970 in UTC."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rbmlab.data.cells import MISSING, Coded
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError
from rbmlab.notices import ignoring

DAY = 86_400

_ISO = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d.*)?)?")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_ANY = re.compile(
    rf"(?:\d{{4}}[./-]\d\d?[./-]\d\d?|\d\d?[/-]\d\d?[/-]\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[./-]\d\d?[./-]\d{{4}}|\d\d?\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:,?[T ]\d\d?:\d\d.*)?"
    rf"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])|{_MONTH}(?:[ -]\d{{4}}|-\d\d)",
    re.IGNORECASE,
)
_UNGUESSED = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%b-%y", "%b %Y", "%B %Y")


def look_like_dates(cells: Sequence[str]) -> bool:
    """Whether most of a column's first cells are dates in some format."""
    first = cells[:100]
    return sum(bool(_ANY.fullmatch(cell)) for cell in first) > len(first) / 2


def likely_patterns(cell: str) -> list[str]:
    """The formats that a date may be in, with the day before the month or after it."""
    with ignoring(["Parsing dates in"]):
        guess = guess_datetime_format(cell, dayfirst=not cell[:4].isdigit())
    guesses = [guess, re.sub(r"^%([dm])(.)%([dm])", r"%\3\2%\1", guess)] if guess else []
    return [*dict.fromkeys([*guesses, *_UNGUESSED])]


def as_seconds(columns: Sequence[Coded], pattern: str | None) -> tuple[Array, Array]:
    """Text in ISO 8601 or a strptime `pattern` as seconds, and which cells are not dates."""
    found = [value or "" for column in columns for value in column.values]
    spots = np.split(np.arange(len(found)), np.cumsum([len(own.values) for own in columns])[:-1])
    codes = np.stack([own[column.codes] for own, column in zip(spots, columns, strict=True)])
    iso = [cell if _ISO.fullmatch(cell) else None for cell in found]
    seconds = _seconds(iso, "ISO8601")
    if pattern:
        own = _seconds(found, pattern)
        seconds = np.where(np.isnan(own), seconds, own)
    wrong = np.isnan(seconds) & np.array([cell.lower() not in MISSING for cell in found], bool)
    return seconds[codes], wrong[codes]


def _seconds(cells: Sequence[str | None], pattern: str) -> Array:
    try:
        times = pd.to_datetime(cells, format=pattern, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise RbmlabError(f"{pattern!r} in data.dates is not a format: {error}") from error
    seconds: Array = (times.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")).total_seconds()
    return np.asarray(seconds, np.float64)


def as_times(seconds: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((seconds * 1e6).round().astype("datetime64[us]"))


def as_dates(seconds: Array, pattern: str | None, whole_days: bool) -> Array:
    """The inverse of `as_seconds`, to the day or the second."""
    step, iso = (DAY, "%Y-%m-%d") if whole_days else (1, "%Y-%m-%d %H:%M:%S")
    times = as_times(np.round(seconds / step) * step)
    return np.array((times.tz_localize("UTC")).strftime(pattern or iso), object)
