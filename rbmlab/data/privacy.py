"""What a model may store of a table: no identifier, and nothing that under five people have.

`groups` gives the rows of one person one number, so that they count once. Without it, each row is
a person.
"""

import re
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from rbmlab.data.reading import NUMBER, TEXT, Reading
from rbmlab.errors import require
from rbmlab.io.cells import FactorisedText, indices_in
from rbmlab.io.examples import Array, Examples
from rbmlab.io.names import as_list, find_columns, words_in

MIN_PEOPLE = 5
"""The fewest people who must share a value for a model to store it."""
RARE = "_rare_"
"""The category that stands for all those which fewer have."""
FLAG_VALUES = (-1, 0, 1)
"""Flags and spins are these whoever is in the data, so they reveal nothing."""
MOST_CATEGORIES = 1000
USUAL_CATEGORIES = 50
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
_CONTACT_OR_CODE = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # an e-mail address
    r"|(?=(?:\D*\d){7})\+?[\d ()./-]+(?:x\d+)?"  # a phone, a card, an IP address
    r"|(?i:[0-9a-f-]{24,})|[A-Z]{2}\d\d[A-Z\d ]{11,}"  # a digest, an IBAN
)
_FULL_NAME = re.compile(r"[^\W\d_]{2,},?(?: [^\W\d_][\w.'-]*){1,3}")


def people_per_value(codes: Array, groups: Array | None, count: int) -> Array:
    """How many people have each of `count` values, given the index of each row's value."""
    if groups is not None:
        codes = np.unique(groups.astype(np.int64) * count + codes) % count
    return np.bincount(codes, minlength=count)


def common_values(
    name: str,
    values: list[str],
    cells: FactorisedText,
    groups: Array | None,
    all_rows: Examples | None,
) -> list[str]:
    """A column's `values` that enough people have, and `RARE` if the rest are enough together.

    The held-out people of `all_rows` count too, as long as training has more than one.
    """
    counts = _people_per_category(values, cells, groups)[:-1]
    if all_rows is not None and (counts < MIN_PEOPLE).any():
        overall = _people_per_category(
            values, FactorisedText.of(all_rows.inputs[name]), all_rows.groups
        )
        counts = np.where(counts > 1, overall[:-1], 0)
    kept = [value for value in compress(values, counts >= MIN_PEOPLE) if value != RARE]
    rest = _people_per_category(kept, cells, groups)[-1]
    return [*kept, RARE] if rest >= MIN_PEOPLE or not kept else kept


def _people_per_category(known: list[str], cells: FactorisedText, groups: Array | None) -> Array:
    """How many people have each of the `known` values, and last, any other value."""
    codes = indices_in(cells.values, known, merge_lookalikes=True)[cells.codes]
    return people_per_value(codes + 1, groups, len(known) + 2)[1:]


def _distinct_numbers(column: Array, groups: Array | None) -> tuple[Array, Array, Array]:
    """A column's distinct numbers, the index of each known cell's, and how many people have it."""
    known = ~np.isnan(column)
    values, codes = np.unique(column[known], return_inverse=True)
    counts = people_per_value(codes, None if groups is None else groups[known], len(values))
    return values, codes, counts


def microaggregated(column: Array, groups: Array | None = None) -> Array:
    """Microaggregation: a number that too few share becomes the mean of the five around it.

    The two most extreme at either end count as the third, so that no outlier shows in a mean.
    """
    known = ~np.isnan(column)
    values, codes, counts = _distinct_numbers(column, groups)
    ranked, result = values.repeat(counts).astype(np.float64), column.astype(np.float64)
    if len(ranked) < MIN_PEOPLE:
        return np.where(known, ranked.sum() / max(1, len(ranked)), np.nan)
    means = sliding_window_view(ranked.clip(ranked[2], ranked[-3]), MIN_PEOPLE).mean(1)
    starts = (counts.cumsum() - counts // 2 - 1 - MIN_PEOPLE // 2).clip(0, len(means) - 1)
    result[known] = np.where(counts >= MIN_PEOPLE, values, means[starts])[codes]
    return result


def ends_of(values: Array) -> Array:
    """Each column's lowest and highest number: [2, columns]."""
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(np.float64)


def blurred_ends(values: Array, groups: Array | None = None) -> Array:
    """The lowest and highest number of each column, once it is `microaggregated`."""
    ends = ends_of(values)
    for at in np.flatnonzero(~np.isin(ends, FLAG_VALUES).all(0)):
        column = values[:, at]
        if groups is None:
            column = column[~np.isnan(column)]
        if groups is None and len(column) > 4 * MIN_PEOPLE:
            column = np.partition(
                column, [2 * MIN_PEOPLE, -2 * MIN_PEOPLE]
            )  # the middle plays no part
            column = np.r_[column[: 2 * MIN_PEOPLE], column[-2 * MIN_PEOPLE :]]
        if len(column):
            safe_ends = ends_of(microaggregated(column, groups))
            ends[:, at] = np.where(np.isin(ends[:, at], FLAG_VALUES), ends[:, at], safe_ends)
    return ends


def rounded_out(ends: Array) -> Array:
    """Ends moved apart to the next round numbers, for a scaling that must cover every row."""
    step = 10 ** np.floor(np.log10(np.where(ends[1] > ends[0], ends[1] - ends[0], 1)))
    return np.stack([np.floor(ends[0] / step) * step, np.ceil(ends[1] / step) * step])


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`, which says little of either."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}e}") for digits in range(17))
    return next((number for number in rounded if low <= number <= high), high)


def singles_out(column: Array, groups: Array | None) -> bool:
    """Whether all that varies in a column of numbers, or all that it holds, is a few people's."""
    values, _, counts = _distinct_numbers(column, groups)
    if len(column) < 4 * MIN_PEOPLE or np.isin(values, FLAG_VALUES).all():
        return False
    return bool(counts.sum() < MIN_PEOPLE or 0 < counts.sum() - counts.max() < MIN_PEOPLE)


def declared_identifiers(columns: list[str], given: Any) -> dict[str, bool]:
    """What `data.identifiers` says of each column that it covers."""
    flags = given if isinstance(given, Mapping) else dict.fromkeys(as_list(given), True)
    if given is not None and not flags:
        return dict.fromkeys(columns, False)
    answers = [str(answer).lower() for answer in flags.values()]
    require(
        {*answers} <= {"true", "false"},
        "data.identifiers takes a list of columns, or true or false for each, as in "
        f"'{{code: true, branch: false}}', not {given!r}.",
    )
    names = find_columns(columns, list(flags), "data.identifiers")
    return {name: answer == "true" for name, answer in zip(names, answers, strict=True)}


def named_as_personal(frame: pd.DataFrame) -> list[str]:
    """The columns whose name says so, unless they hold a few categories or a quantity."""
    personal = []
    for name in frame.columns:
        words = words_in(name)
        if _PERSONAL.search(words) and not _MEASURE.search(words):
            counts = FactorisedText.of(frame[name]).counts
            has_fractions = any(re.fullmatch(r"-?\d+[.,]\d+", value) for value in counts)
            if len(counts) > min(MIN_PEOPLE, max(2, counts.total() / 2)) and not has_fractions:
                personal.append(name)
    return personal


def identifiers_by_value(columns: Mapping[str, Any], reading: Reading) -> list[str]:
    """The columns whose values show them to be identifiers. `columns` are `Reading.cells`."""
    identifiers = []
    for at, (name, cells) in enumerate(columns.items()):
        form, words = reading.forms[name], words_in(name)
        is_first = at == 0 and len(columns) > 1
        if (form["kind"] == TEXT and "unfit" not in form and _text_identifies(words, cells)) or (
            form["kind"] == NUMBER and _numbers_identify(words, cells, is_first=is_first)
        ):
            identifiers.append(name)
    return identifiers


def _text_identifies(words: str, cells: FactorisedText) -> bool:
    """Too many values for categories, or values such as phone numbers or full names."""
    counts = cells.counts
    levels, sizes = len(counts), np.fromiter(counts.values(), int)
    if levels <= MIN_PEOPLE:
        return False
    usual = np.median(sizes.repeat(sizes))  # how many rows share the value of a typical row
    if levels > min(MOST_CATEGORIES, max(20, counts.total() / 2)) or (
        levels > USUAL_CATEGORIES and usual**2 < 2 * levels
    ):
        return True
    if sum(bool(_CONTACT_OR_CODE.fullmatch(value)) for value in counts) > levels / 2:
        return True
    names = [value.split() for value in counts if _FULL_NAME.fullmatch(value) and value.istitle()]
    varied = min(len({name[at] for name in names}) for at in (0, -1)) > levels / 3
    return (
        levels >= 2 * MIN_PEOPLE
        and len(names) > 0.9 * levels
        and varied
        and not _THING.search(words)
    )


def _numbers_identify(words: str, cells: Array, *, is_first: bool) -> bool:
    """Whole numbers that count rows off, or that are long codes. Their order tells nothing."""
    known = cells[~np.isnan(cells)]
    if len(known) < 20 or (known % 1).any() or _MEASURE.search(words):
        return False
    low, high, distinct = known.min(), known.max(), len(pd.unique(known))
    if distinct == len(known) and (_KEY.search(words) or (is_first and high - low < 2 * distinct)):
        return True
    is_epoch = any(size <= low <= high < 2.2 * size for size in (1e9, 1e12, 1e15, 1e18))
    same_length = low >= 1e8 and np.log10(low) // 1 == np.log10(high) // 1 and not is_epoch
    scattered = high - low > (low if distinct == len(known) else 1000 * distinct)
    return bool(same_length and scattered and distinct > MIN_PEOPLE and (known % 10).any())
