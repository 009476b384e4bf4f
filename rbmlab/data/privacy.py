"""What a model may store of a table: no identifier, and nothing that under five people have.

`groups` gives the rows of one person one number, so that they count once. Without it, each row is
a person.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from rbmlab.data.reading import NUMBER, TEXT, Reading
from rbmlab.errors import require
from rbmlab.io.cells import Coded
from rbmlab.io.examples import Array
from rbmlab.io.names import find_columns, listed, words_in

FEWEST = 5
RARE = "_rare_"
"""The category that stands for all those which fewer have."""
TELL_NOTHING = (-1, 0, 1)
"""Flags and spins are these, whoever is in the data."""
MOST_CATEGORIES = 1000
ORDINARY = 50
"""Up to this many values can be categories, however few rows each has, if most rows repeat one."""
_PERSON = (
    "applicant|author|borrower|buyer|candidate|client|contact|customer|cust|doctor|donor|driver"
    "|employee|guest|holder|member|owner|participant|passenger|patient|person|physician|player"
    "|pupil|respondent|staff|student|subject|teacher|tenant|user|visitor|voter"
)
_PERSONAL = re.compile(
    rf"(?:^(?:name|nom|nombre|who)|(?:^| )(?:(?:{_PERSON})(?: ?(?:name|id|no|nr|number|code|key))?"
    "|(?:first|last|full|given|family|middle|maiden|nick|sur|fore|vor|nach|f|l) ?name"
    "|e ?mail(?: address)?|address|street|login|ssn|iban|mrn|ip|imei"
    "|(?:(?:tele|cell)?phone|tel|mobile|fax|passport|account|acct|licen[cs]e)"
    "(?: ?(?:id|no|number))?"
    r"|(?:card|nhs|tax|insurance|social security|national) (?:id|no|number)))(?: \d)?$"
)
_KEY = re.compile(
    r"(?:^| )(?:id|uuid|guid|key|index|idx|no|nr|number|ref)$|^(?:id|unnamed)\b"
    "|^(?:row|obs|case|record|sample|serial|)$"
)
_MEASURE = re.compile(
    r"^(?:n|num|number|count|total|[txyz])(?: |$)|\b(?:per|age|year|month|week|day|hour|minute"
    "|second|time|step|period|size|count|dose|amount|value|price)s?$"
)
_THING = re.compile(
    "branch|store|shop|site|office|city|town|state|country|county|region|district|area|station"
    "|school|hospital|company|brand|model|make|product|item|team|club|job|title|category|type"
)
_FORM = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # an e-mail address
    r"|(?=(?:\D*\d){7})\+?[\d ()./-]+(?:x\d+)?"  # a phone, a card, an IP address
    r"|(?i:[0-9a-f-]{24,})|[A-Z]{2}\d\d[A-Z\d ]{11,}"  # a digest, an IBAN
)
_FULL_NAME = re.compile(r"[^\W\d_]{2,},?(?: [^\W\d_][\w.'-]*){1,3}")


def holders(places: Array, groups: Array | None, count: int) -> Array:
    """How many people have each of `count` values, given the place of each row's value."""
    if groups is not None:
        places = np.unique(groups.astype(np.int64) * count + places) % count
    return np.bincount(places, minlength=count)


def blurred(column: Array, groups: Array | None = None) -> Array:
    """The numbers, with each that too few share as the mean of the five around it in order.

    The two most extreme at either end count as the third, so that no outlier shows in a mean.
    """
    known = ~np.isnan(column)
    found, places = np.unique(column[known], return_inverse=True)
    counts = holders(places, None if groups is None else groups[known], len(found))
    ranked, result = found.repeat(counts).astype(np.float64), column.astype(np.float64)
    if len(ranked) < FEWEST:
        return np.where(known, ranked.sum() / max(1, len(ranked)), np.nan)
    means = sliding_window_view(ranked.clip(ranked[2], ranked[-3]), FEWEST).mean(1)
    starts = (counts.cumsum() - counts // 2 - 1 - FEWEST // 2).clip(0, len(means) - 1)
    result[known] = np.where(counts >= FEWEST, found, means[starts])[places]
    return result


def ends_of(values: Array) -> Array:
    """Each column's lowest and highest number: [2, columns]."""
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(np.float64)


def blurred_ends(values: Array, groups: Array | None = None) -> Array:
    """Those of the `blurred` columns."""
    ends = ends_of(values)
    for at in np.flatnonzero(~np.isin(ends, TELL_NOTHING).all(0)):
        column = values[:, at]
        if groups is None and len(column := column[~np.isnan(column)]) > 4 * FEWEST:
            column = np.partition(column, [2 * FEWEST, -2 * FEWEST])  # the middle plays no part
            column = np.r_[column[: 2 * FEWEST], column[-2 * FEWEST :]]
        if len(column):
            own = ends_of(blurred(column, groups))
            ends[:, at] = np.where(np.isin(ends[:, at], TELL_NOTHING), ends[:, at], own)
    return ends


def rounded_out(ends: Array) -> Array:
    """Ends moved apart to the next round numbers, for a scaling that must cover every row."""
    step = 10 ** np.floor(np.log10(np.where(ends[1] > ends[0], ends[1] - ends[0], 1)))
    return np.stack([np.floor(ends[0] / step) * step, np.ceil(ends[1] / step) * step])


def singles_out(column: Array, groups: Array | None) -> bool:
    """Whether all that varies in a column of numbers, or all that it holds, is a few people's."""
    known = ~np.isnan(column)
    found, places = np.unique(column[known], return_inverse=True)
    if len(column) < 4 * FEWEST or np.isin(found, TELL_NOTHING).all():
        return False
    counts = holders(places, None if groups is None else groups[known], len(found))
    return bool(counts.sum() < FEWEST or 0 < counts.sum() - counts.max() < FEWEST)


def told_identifiers(columns: list[str], given: Any) -> dict[str, bool]:
    """What `data.identifiers` says of each column that it covers."""
    if given is not None and not len(listed(given) if not isinstance(given, Mapping) else given):
        return dict.fromkeys(columns, False)
    own = given if isinstance(given, Mapping) else dict.fromkeys(listed(given), True)
    answers = [str(answer).lower() for answer in own.values()]
    require(
        {*answers} <= {"true", "false"},
        "data.identifiers takes a list of columns, or true or false for each, as in "
        f"'{{code: true, branch: false}}', not {given!r}.",
    )
    names = find_columns(columns, list(own), "data.identifiers")
    return {name: answer == "true" for name, answer in zip(names, answers, strict=True)}


def named_as_personal(frame: pd.DataFrame) -> list[str]:
    """The columns whose name says so, unless they hold a few categories or a quantity."""
    found = []
    for name in frame.columns:
        if _PERSONAL.search(words := words_in(name)) and not _MEASURE.search(words):
            counts = Coded.of(frame[name]).counts
            has_fractions = any(re.fullmatch(r"-?\d+[.,]\d+", value) for value in counts)
            if len(counts) > min(FEWEST, max(2, counts.total() / 2)) and not has_fractions:
                found.append(name)
    return found


def found_identifiers(columns: Mapping[str, Any], reading: Reading) -> list[str]:
    """Those that show it by their values. `columns` are as `Reading.cells` gives them."""
    found = []
    for at, (name, cells) in enumerate(columns.items()):
        kind, words = reading.forms[name]["kind"], words_in(name)
        if (kind == TEXT and "unfit" not in reading.forms[name] and _are_names(words, cells)) or (
            kind == NUMBER and _are_serials(words, cells, leads=at == 0 and len(columns) > 1)
        ):
            found.append(name)
    return found


def _are_names(words: str, cells: Coded) -> bool:
    counts = cells.counts
    levels, sizes = len(counts), np.fromiter(counts.values(), int)
    if levels <= FEWEST:
        return False
    usual = np.median(sizes.repeat(sizes))  # how many rows share the value of a typical row
    if levels > min(MOST_CATEGORIES, max(20, counts.total() / 2)) or (
        levels > ORDINARY and usual**2 < 2 * levels
    ):
        return True
    if sum(bool(_FORM.fullmatch(value)) for value in counts) > levels / 2:
        return True
    names = [own.split() for own in counts if _FULL_NAME.fullmatch(own) and own.istitle()]
    varied = min(len({own[at] for own in names}) for at in (0, -1)) > levels / 3
    return (
        levels >= 2 * FEWEST and len(names) > 0.9 * levels and varied and not _THING.search(words)
    )


def _are_serials(words: str, cells: Array, *, leads: bool) -> bool:
    """Whole numbers that count rows off, or that are long codes. Their order tells nothing."""
    known = cells[~np.isnan(cells)]
    if len(known) < 20 or (known % 1).any() or _MEASURE.search(words):
        return False
    (low, high), distinct = (known.min(), known.max()), len(pd.unique(known))
    if distinct == len(known) and (_KEY.search(words) or (leads and high - low < 2 * distinct)):
        return True
    is_epoch = any(size <= low <= high < 2.2 * size for size in (1e9, 1e12, 1e15, 1e18))
    alike = low >= 1e8 and np.log10(low) // 1 == np.log10(high) // 1 and not is_epoch
    scattered = high - low > (low if distinct == len(known) else 1000 * distinct)
    return bool(alike and scattered and distinct > FEWEST and (known % 10).any())
