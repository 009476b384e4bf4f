"""Columns that tell who a row is about. They are no input, and they link one person's rows."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.anonymity import FEWEST
from rbmlab.data.reading import NUMBER, TEXT, Reading
from rbmlab.errors import require
from rbmlab.io.cells import Coded
from rbmlab.io.examples import Array
from rbmlab.io.names import find_columns, listed, words_in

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
