"""Dates and times of day as seconds since 1970 in UTC, and durations as seconds."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rbmlab.errors import RbmlabError
from rbmlab.io.cells import MISSING, FactorisedText
from rbmlab.io.examples import Array
from rbmlab.warnings import ignoring

DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
THURSDAY = 3
"""The weekday of the first of January 1970."""
MOST_OFFSETS = 200
"""The cells by whose offsets a zone is recognised."""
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
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|[+-]\d\d(?::?\d\d)?)$")
_FRACTION = re.compile(r":\d\d\.(\d+)")
CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
COMPACT = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""Dates that are written in digits alone, by their length."""
DURATIONS = {
    "[h]:mm": r"-?\d+:[0-5]\d",
    "[h]:mm:ss": r"-?\d+:[0-5]\d:[0-5]\d(?:\.\d+)?",
    "days": r"(?:-?\d+ days?,? \+?)?\d\d?:\d\d:\d\d(?:\.\d+)?|-?\d+ days?",
    "ISO duration": r"P(?=.*\d)(?:\d+[WD])*(?:T(?:\d+[HM])*(?:[\d.]+S)?)?",
    "units": r"(?:\d+ ?(?:d|h|min|m|s) ?)+",
}
"""The patterns that are not `strptime`'s, with the form of their cells."""


def look_like_dates(cells: Sequence[str] | Array) -> bool:
    """Whether most of a column's first cells are dates in some format."""
    first = cells[:100]
    return sum(bool(_ANY.fullmatch(cell)) for cell in first) > len(first) / 2


def likely_patterns(cell: str) -> list[str]:
    """The formats that a date may be in, with the day before the month or after it."""
    with ignoring(["Parsing dates in"]):
        guess = guess_datetime_format(cell, dayfirst=not cell[:4].isdigit())
    guesses = [guess, re.sub(r"^%([dm])(.)%([dm])", r"%\3\2%\1", guess)] if guess else []
    return [*dict.fromkeys([*guesses, *_UNGUESSED])]


def clock_or_duration(values: Sequence[str]) -> str | None:
    """The pattern that all of a column's distinct values have, if they are such times."""
    if values and re.match(r"\d\d?:\d\d", values[0]):
        for pattern in CLOCKS:
            if _all_fit(values[:1], pattern) and _all_fit(values, pattern):
                return pattern
    for pattern, form in DURATIONS.items():
        if values and all(re.fullmatch(form, value) for value in values):
            # Alone, 5m may be metres, and P1D a code.
            is_plain = pattern not in ("units", "ISO duration") or any(
                re.search(r"\dh|min|T\d|\dm ?\d+s", value) for value in values
            )
            return pattern if is_plain else None
    return None


def compact_pattern(numbers: Array) -> str | None:
    """The pattern of whole numbers that are all dates of the last or the next century."""
    distinct = np.unique(numbers)
    pattern = COMPACT.get(len(f"{distinct[0]:.0f}")) if len(distinct) > 5 else None
    if not (pattern and all("1900" <= f"{end:.0f}" < "2100" for end in distinct[[0, -1]])):
        return None
    cells = [f"{number:.0f}" for number in distinct]
    return pattern if len(cells[0]) == len(cells[-1]) and _all_fit(cells, pattern) else None


def _all_fit(cells: Sequence[str], pattern: str) -> bool:
    return not np.isnan(_seconds(cells, pattern)).any()


def how_written(text: FactorisedText, dtype: Any) -> dict[str, Any]:
    """A column's time `zone`, the `digits` after its seconds, and the `layout` of ISO times."""
    cells = [cell for cell in text.cells if cell and cell[0].isdigit()]
    offsets = {cell: match[1] for cell in cells if (match := _OFFSET.search(cell))}
    digits = max((len(match[1]) for match in map(_FRACTION.search, cells) if match), default=0)
    layout = "%Y-%m-%dT%H:%M" if cells and "T" in cells[0] else "%Y-%m-%d %H:%M"
    if dtype.kind == "M" or any(re.search(r"[T ]\d\d:\d\d:", cell) for cell in cells):
        layout += ":%S.%f" if digits else ":%S"
    written: dict[str, Any] = {"digits": min(digits, 6)} if digits else {}
    if not offsets:
        written |= {"timestamps": True} if dtype.kind == "M" else {}
        return written | {"layout": "%Y-%m" if {*map(len, cells)} == {7} else layout}
    zone = getattr(dtype, "tz", None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or _zone_of(offsets)
    is_z = name == "UTC" and "Z" in offsets.values()
    return written | {"zone": name, "layout": layout + ("Z" if is_z else "%z")}


def _zone_of(offsets: Mapping[str, str]) -> str:
    """A zone whose summer time explains these cells' offsets, or else the commonest offset."""
    counts = Counter(offsets.values())
    if len(counts) == 2:
        cells = sorted(offsets)[:: 1 + len(offsets) // MOST_OFFSETS]
        with suppress(ValueError):  # they are not in ISO 8601
            times = [datetime.fromisoformat(cell) for cell in cells]
            for name in sorted(available_timezones(), key=lambda name: ("/" not in name, name)):
                zone = ZoneInfo(name)
                if all(time.astimezone(zone).utcoffset() == time.utcoffset() for time in times):
                    return name
    [(offset, _)] = counts.most_common(1)
    digits = offset[1:].replace(":", "").ljust(4, "0")
    return "UTC" if digits == "0000" else f"{offset[0]}{digits[:2]}:{digits[2:]}"


def as_seconds(
    columns: Sequence[FactorisedText], pattern: str | None, zone: str | None = None
) -> tuple[Array, Array]:
    """Text in ISO 8601 or in the `pattern` as seconds, and which cells are not times.

    A time without an offset is in the `zone`, or else in UTC.
    """
    texts = [value or "" for column in columns for value in column.values]
    ends = np.cumsum([len(column.values) for column in columns])
    indices = np.split(np.arange(len(texts)), ends[:-1])
    codes = np.stack([at[column.codes] for at, column in zip(indices, columns, strict=True)])
    seconds = _seconds([text if _ISO.fullmatch(text) else None for text in texts], "ISO8601")
    if pattern:
        parsed = _duration_seconds(texts) if pattern in DURATIONS else _seconds(texts, pattern)
        seconds = np.where(np.isnan(parsed), seconds, parsed)
    if zone:
        local = np.array([not _OFFSET.search(text) for text in texts]) & ~np.isnan(seconds)
        times = as_times(seconds[local]).tz_localize(
            zone, ambiguous=np.ones(local.sum(), bool), nonexistent="shift_forward"
        )
        seconds[local] = times.as_unit("us").asi8 / 1e6
    wrong = np.isnan(seconds) & np.array([text.lower() not in MISSING for text in texts], bool)
    return seconds[codes], wrong[codes]


def _duration_seconds(cells: Sequence[str]) -> Array:
    form = re.compile("|".join(DURATIONS.values()))
    durations = [cell if form.fullmatch(cell) else None for cell in cells]
    durations = [f"{cell}:00" if cell and cell.count(":") == 1 else cell for cell in durations]
    return np.asarray(pd.to_timedelta(durations, errors="coerce").total_seconds(), np.float64)


def _seconds(cells: Sequence[str | None], pattern: str) -> Array:
    try:
        times = pd.to_datetime(cells, format=pattern, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise RbmlabError(f"{pattern!r} in data.dates is not a format: {error}") from error
    seconds: Array = (times.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")).total_seconds()
    return np.asarray(seconds, np.float64)


def as_times(seconds: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((seconds * 1e6).round().astype("datetime64[us]"))


def as_dates(seconds: Array, form: Mapping[str, Any]) -> Array:
    """The inverse of `as_seconds`, written as the column was. NaN gives None."""
    pattern, digits = form["pattern"], form.get("digits", 0)
    rounded = (seconds / DAY).round() * DAY if form["whole_days"] else seconds.round(digits)
    codes, distinct = pd.factorize(rounded)
    if pattern in DURATIONS:
        return _taken([_duration_text(int(length), pattern) for length in distinct], codes)
    layout = pattern or form.get("layout", "%Y-%m-%d %H:%M:%S")
    layout = layout[: len("%Y-%m-%d")] if form["whole_days"] and not pattern else layout
    times = as_times(distinct).tz_localize("UTC").tz_convert(form.get("zone", "UTC"))
    cells = times.strftime(layout)
    if layout.endswith("%z") and not pattern:
        cells = cells.str[:-2] + ":" + cells.str[-2:]
    if digits and "%f" in layout:
        cells = cells.str.replace(rf"(\.\d{{{digits}}})\d{{{6 - digits}}}", r"\1", regex=True)
    return _taken(cells, codes)


def _taken(cells: Iterable[str], codes: Array) -> Array:
    return np.asarray(np.array([*cells, None], object)[codes])


def _duration_text(total: int, pattern: str) -> str:
    sign = "-" if total < 0 else ""
    hours, rest = divmod(abs(total), 3600)
    minutes, seconds = divmod(rest, 60)
    return {
        "[h]:mm": f"{sign}{hours}:{minutes:02}",
        "[h]:mm:ss": f"{sign}{hours}:{minutes:02}:{seconds:02}",
        "ISO duration": f"PT{hours}H{minutes}M{seconds}S",
        "units": f"{hours}h {minutes}m" + (f" {seconds}s" if seconds else ""),
    }.get(pattern) or str(pd.Timedelta(seconds=total))


def zone_of(dtype: Any) -> Any:
    """Of a type of pandas or of Arrow, if it has one."""
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def typed_times(cells: pd.Series, form: Mapping[str, Any]) -> pd.Series:
    """What `as_dates` wrote, as durations, times of day, dates or timestamps."""
    pattern, zone = form["pattern"], form.get("zone")
    [seconds] = as_seconds([FactorisedText.of(cells)], pattern, zone)[0]
    if pattern in DURATIONS:
        return pd.Series(pd.to_timedelta(seconds, "s"), cells.index)
    times = pd.Series(as_times(seconds), cells.index)
    if zone := zone or form.get("shown_zone"):
        return times.dt.tz_localize("UTC").dt.tz_convert(zone)
    if pattern in CLOCKS:
        return times.dt.time
    return times.dt.date if form["whole_days"] and not form.get("timestamps") else times


def as_wall_clock(seconds: Array, zone: str | None) -> Array:
    """The seconds since 1970 that a clock in the zone shows. What is not finite stays."""
    if zone is None:
        return seconds
    times = as_times(np.nan_to_num(seconds, posinf=0)).tz_localize("UTC").tz_convert(zone)
    return np.where(np.isfinite(seconds), times.tz_localize(None).asi8 / 1e6, seconds)


def as_instants(wall_clock: Array, zone: str | None) -> Array:
    """The inverse of `as_wall_clock`. An hour that comes twice is the first."""
    if zone is None:
        return wall_clock
    times = as_times(np.nan_to_num(wall_clock, posinf=0)).tz_localize(
        zone, ambiguous=np.ones(len(wall_clock), bool), nonexistent="shift_forward"
    )
    return np.where(np.isfinite(wall_clock), times.as_unit("us").asi8 / 1e6, wall_clock)


def has_time_of_day(cell: Any) -> bool:
    return isinstance(cell, datetime) or ":" in str(cell)


def weekday(days: Array) -> Array:
    return np.asarray((days + THURSDAY) % 7)
