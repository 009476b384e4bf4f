"""Deciding, from a training table, how each of its columns is to be read."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import regex

from rbmlab.data import times
from rbmlab.data.privacy import MOST_CATEGORIES
from rbmlab.data.reading import NUMBER, TEXT, TIME, Form, Reading, assume_point, not_a_number
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import (
    AMBIGUOUS,
    EMPTY,
    MARKED,
    MARKER,
    MISSING,
    NOT_A_NUMBER,
    PLAIN,
    ColumnValues,
    FactorisedText,
    Numbers,
    cell_text,
    describe_cell,
    factorise_columns,
    flag,
)
from rbmlab.io.examples import Array, facts_of
from rbmlab.io.names import words_in
from rbmlab.warnings import warn

TimeForm = Callable[[pd.DataFrame, FactorisedText, Array, Sequence[str]], Form | None]
"""(a column, its text, its known cells, the markers) -> its form, if it looks like time."""
TEXT_SHARE = 0.1
"""A column with this share of words may be text. With fewer, they are faults among numbers."""

_NUMBER_WITH_SIGNS = regex.compile(
    r"[(+\-−]?[$€£¥]? ?[+\-−]?\d+(?:[.,]\d{3})*(?:[.,]\d+)? ?[%$€£¥]?[)\-]?|(?i:[+-]?inf(inity)?)"
)
_CODE_NAME = re.compile(r"(?:^| )(?:id|code|zip|zipcode|postcode|plz|fips|sku)$")

# Markers of a missing cell in a column of text.
ALWAYS = ("?", "NaN", "nan", "NULL", "\\N", *sorted(m.upper() for m in MISSING if m[:1] == "#"))
NA = "NA"
UNLESS_COMMON = ("N/A", "n/a", "null")
IF_NUMBERS_USE_THEM = ("-", "--", "na")
MOST_MISSING = 0.25
"""With a larger share of a column, and nothing else to go by, a word is one of its categories."""


def infer_types(
    frame: pd.DataFrame,
    categorical: Collection[str] = (),
    dates: Mapping[str, str] | None = None,
    missing: Sequence[str] | None = None,
    decimal: str | None = None,
    *,
    quantities: Collection[str] = (),
) -> Reading:
    """The reading of a table, given what the user has said of it.

    Numbers in `quantities` are never taken for codes or dates.
    """
    declared = facts_of(frame).dates.items()
    dates = {n: p for n, p in declared if n in frame and n not in categorical} | dict(dates or {})
    forms, markers, numbers = plain_forms(frame, categorical, dates, missing, decimal, _time_form)
    for name, values in numbers.items():
        if name not in quantities and (form := _code_or_date(name, frame[name], values)):
            forms[name] = form
    for name, form in forms.items():
        if form["kind"] == TIME and form["pattern"] not in times.DURATIONS:
            form |= times.how_written(
                FactorisedText.of(frame[name].dropna()[:10_000]), frame[name].dtype
            )
        elif form["kind"] == TEXT and missing is None and "unfit" not in form:
            form |= text_markers(frame, name, markers)
    among_numbers = markers if missing is None else []
    reading = Reading(forms, [*(missing or ())], decimal, among_numbers=among_numbers)
    return with_whole_days(reading, frame)


def plain_forms(
    frame: pd.DataFrame,
    categorical: Collection[str],
    dates: Mapping[str, str] | None,
    missing: Sequence[str] | None,
    decimal: str | None,
    time_form: TimeForm,
) -> tuple[dict[str, Form], list[str], dict[str, Array]]:
    """Each column as text, time or numbers; the markers among numbers; and those numbers."""
    forms: dict[str, Form] = {name: {"kind": TEXT} for name in categorical}
    for name, pattern in (dates or {}).items():
        forms[name] = {"kind": TIME, "pattern": pattern}
    types = dict(frame.dtypes)
    for name, dtype in types.items():
        is_categorical = isinstance(dtype, pd.CategoricalDtype)
        if is_categorical or dtype.kind == "b":
            forms.setdefault(name, {"kind": TEXT})
        # A filter can leave a column of ids with far more levels than any model should have.
        if (
            is_categorical
            and forms[name]["kind"] == TEXT
            and len(dtype.categories) <= MOST_CATEGORIES
        ):
            forms[name]["levels"] = [*filter(None, map(cell_text, dtype.categories.tolist()))]
    rest = frame.drop(columns=list(forms))
    numbers = Numbers.of(rest, missing or ())
    if decimal == ".":
        numbers.kinds[numbers.kinds == MARKED[","]] = NOT_A_NUMBER
    is_text = numbers.has_kind(NOT_A_NUMBER) | _hold_booleans(rest)
    markers = _markers_among_numbers(rest, numbers, ~is_text) if missing is None else list(missing)
    forms |= _word_forms(rest.loc[:, is_text], numbers.kinds[is_text], markers, time_form)
    if is_text.any():
        rest, numbers = (
            rest.loc[:, ~is_text],
            Numbers(numbers.values[~is_text], numbers.kinds[~is_text]),
        )
    forms |= _number_forms(rest, numbers, decimal)
    by_column = dict(zip(rest.columns, numbers.values, strict=True))
    return {name: forms[name] for name in types}, markers, by_column


def with_whole_days(reading: Reading, frame: pd.DataFrame) -> Reading:
    forms = reading.forms
    dated = {name: name for name, form in forms.items() if form["kind"] == TIME}
    for name, seconds in reading.cells(frame, dated).items():
        forms[name]["whole_days"] = not ((seconds % times.DAY > 0).any() or "zone" in forms[name])
    return reading


def text_markers(frame: pd.DataFrame, name: str, of_numbers: Sequence[str]) -> Form:
    """Which values of a column of text mean missing. `of_numbers` do so among the numbers."""
    counts = FactorisedText.of(frame[name]).counts

    def is_marker(word: str) -> bool:
        return word in of_numbers or counts[word] <= MOST_MISSING * counts.total()

    markers = [*ALWAYS, *filter(is_marker, UNLESS_COMMON)]
    values = [value for value in counts if value.lower() not in MISSING]
    if all(re.search(r"\w", value) for value in values):  # beside `+`, a `-` is a value
        markers += [word for word in IF_NUMBERS_USE_THEM if word in of_numbers]
    is_quoted = facts_of(frame).quoted_na.get(name)
    if is_quoted is None:
        codes = [value for value in values if re.fullmatch("[A-Z]{2,5}", value)]
        could_be_code = 2 * len(codes) > len(values) and len(NA) in map(len, codes)
        if could_be_code and NA in counts and NA in of_numbers:
            raise RbmlabError(
                f"NA in the column {name!r} could be a code like {codes[0]!r}, or a missing cell "
                f"as it is among the numbers. Set {flag('missing', [])} for a code, or "
                f"{flag('missing', [NA])} for a missing cell."
            )
        if is_marker(NA) and not could_be_code:
            markers.append(NA)
    elif not is_quoted:  # the file quotes its text, and not its missing cells
        markers.append(NA)
    if all(value.isdecimal() for value in values):  # as among numbers
        markers += [value for value in counts if value.lower() in MISSING and value not in markers]
    return {"missing": markers, "marked": [marker for marker in markers if marker in counts]}


def _code_or_date(name: str, cells: pd.Series, values: Array) -> Form | None:
    """For a column of whole numbers that are not quantities."""
    known = values[~np.isnan(values)]
    if not len(known) or (known[:100] % 1).any() or (known % 1).any() or known.min() < 0:
        return None
    is_code = _CODE_NAME.search(words_in(name))
    if not is_code and known.min() >= 190_000 and (pattern := times.compact_pattern(known)):
        return {"kind": TIME, "pattern": pattern}
    if cells.dtype.kind == "O" and cells.astype("string").str.fullmatch(r"\s*0\d+\s*").any():
        return {"kind": TEXT}
    return {"kind": TEXT} if is_code and len(pd.unique(known)) > 2 else None


def _hold_booleans(frame: pd.DataFrame) -> Array:
    """Which columns hold True, False and missing cells, and so are text as in a file."""
    mask = np.array(frame.dtypes == "object", bool)
    cells = frame.loc[:, mask].to_numpy(object).T
    mask[mask] = [pd.api.types.infer_dtype(column) == "boolean" for column in cells]
    return mask


def _markers_among_numbers(frame: pd.DataFrame, numbers: Numbers, numeric: Array) -> list[str]:
    """What the columns of numbers have in place of one."""
    marked = numbers.kinds == MARKER
    using = numeric & marked.any(1) & ~np.isnan(numbers.values).all(1)
    cells = frame.loc[:, using].to_numpy(object).T[marked[using]]
    return sorted({str(cell_text(cell)) for cell in set(cells)})


def _word_forms(
    frame: pd.DataFrame, kinds: Array, markers: Sequence[str], time_form: TimeForm
) -> dict[str, Form]:
    """The forms of columns that are not all numbers."""
    forms: dict[str, Form] = {}
    mixed = []
    for at, (name, text) in enumerate(zip(frame.columns, factorise_columns(frame), strict=True)):
        known, wrong = (kinds[at] != EMPTY) & (kinds[at] != MARKER), kinds[at] == NOT_A_NUMBER
        column = text.cells
        forms[name] = {"kind": TEXT}
        if _is_binary_or_nested(frame.iat[known.argmax(), at]):
            forms[name]["unfit"] = "neither numbers nor text, or lists of unequal length"
        elif form := time_form(frame[[name]], text, column[known], markers):
            forms[name] = form
        elif wrong.any() and not _is_text(column[known], column[wrong]):
            cure = _cure(name, column[wrong], markers)
            raise not_a_number(frame.iloc[:, [at]], wrong[None], cure)
        elif 0 < 2 * wrong.sum() <= known.sum():
            mixed.append(ColumnValues(name, (column[wrong][0],)))
    if mixed:
        warn(
            f"Columns with many words among their numbers are read as text: {some(mixed, 5)}. If "
            "such a word means missing, name it in --data.missing."
        )
    return forms


def _cure(name: str, cells: Array, markers: Sequence[str]) -> str:
    words = [cell[:60] for cell in dict.fromkeys(cells)][:3]
    first = f"Correct the cell or, if it means missing, set {flag('missing', [*markers, *words])}."
    if _NUMBER_WITH_SIGNS.fullmatch(cells[0]) and any(map(str.isdigit, cells[0])):
        first = "Remove signs such as % and $, and write negative numbers as -5."
    return f"{first} If the column holds categories, set {flag('units', {name: 'categorical'})}."


def _time_form(
    frame: pd.DataFrame, text: FactorisedText, cells: Array, markers: Sequence[str]
) -> Form | None:
    if times.look_like_dates(cells):
        return _date_form(frame, text.without(markers))
    pattern = times.clock_or_duration([*pd.unique(cells)])
    return {"kind": TIME, "pattern": pattern} if pattern else None


def _date_form(frame: pd.DataFrame, text: FactorisedText) -> Form:
    """Time, in the one format that fits all of a column. Text, if none fits even half of it."""
    [name] = frame.columns
    _, wrong = times.as_seconds([text], None)
    if not wrong.any():
        return {"kind": TIME, "pattern": None}
    cell = text.cells[wrong[0]][0]
    patterns = [None, *times.likely_patterns(cell)]
    tried = {pattern: times.as_seconds([text], pattern) for pattern in patterns}
    # Patterns that give the same times count as one.
    fitting = {parsed.tobytes(): key for key, (parsed, bad) in tried.items() if not bad.any()}
    if len(fitting) == 1:
        return {"kind": TIME, "pattern": fitting.popitem()[1]}
    cures = " or ".join(flag("dates", {name: pattern}) for pattern in fitting.values())
    require(
        not fitting,
        f"The date {describe_cell(frame, wrong)} could begin with its day or its month. "
        f"Set {cures}.",
    )
    wrong = min((bad for _, bad in tried.values()), key=np.count_nonzero)
    require(
        2 * wrong.sum() > text.counts.total(),
        f"{describe_cell(frame, wrong)} is not a date like the column's others. Correct or empty "
        "the cell, or name the column in --data.ignore.",
    )
    return {"kind": TEXT}


def _is_binary_or_nested(cell: object) -> bool:
    if isinstance(cell, bytes):
        return b"\0" in cell or "\ufffd" in cell.decode(errors="replace")
    return isinstance(cell, list | np.ndarray | dict)


def _is_text(cells: Array, non_numbers: Array) -> bool:
    """Whether a column is text, given its cells and those of them that are not numbers."""
    spellings = set(non_numbers)
    signed = {cell for cell in spellings if _NUMBER_WITH_SIGNS.fullmatch(cell)}
    words = sum(cell not in signed for cell in non_numbers) if signed else len(non_numbers)
    if 2 * len(non_numbers) > len(cells):
        return words >= TEXT_SHARE * len(cells) or len(set(cells)) <= 2
    # Codes come in many spellings, and categories repeat; a stray marker does neither.
    codes = len(spellings - signed) > 3
    categories = len(set(cells)) <= min(20, len(cells) / 2)
    return words >= max(2, TEXT_SHARE * len(cells)) and (codes or categories)


def _number_forms(frame: pd.DataFrame, numbers: Numbers, given: str | None) -> dict[str, Form]:
    """A column has the mark that it shows; failing that, the one given, or that of the others."""
    points, commas = (numbers.has_kind(kind) for kind in MARKED.values())
    if (both := points & commas).any() or (points.any() and commas.any() and not given):
        _refuse_conflict(frame, numbers, both)
    usual = given or ("," if commas.any() else ".")
    marks = np.where(points, ".", np.where(commas, ",", usual))
    values = numbers.with_decimal_marks(marks)
    if not given:
        _check_doubts(frame, numbers, values, ~(points | commas), usual)
    doubts = {sign: numbers.has_kind(kind) for sign, kind in AMBIGUOUS.items()}
    forms = {}
    for at, (name, mark) in enumerate(zip(frame.columns, marks.tolist(), strict=True)):
        # Among whole numbers in the thousands, a later 1.234 is no more a fraction than 1,234 is.
        large = (abs(values[at]) >= 1000).any() and not (values[at] % 1 > 0).any()
        settled = [s for s in ".," if given or doubts[s][at] or (s == mark and not large)]
        forms[name] = {"kind": NUMBER, "decimal": mark, "settled": "".join(settled)}
    return forms


def _refuse_conflict(frame: pd.DataFrame, numbers: Numbers, both: Array) -> None:
    at = [both.argmax()] if both.any() else np.arange(len(both))
    point, comma = (numbers.kinds[at] == kind for kind in MARKED.values())
    frame = frame.iloc[:, at]
    codes = flag("units", {frame.columns[comma.any(1).argmax()]: "categorical"})
    cure = (
        "If both are numbers, set --data.decimal , (each column then keeps the mark that it shows)"
    )
    raise RbmlabError(
        f"{describe_cell(frame, point)} has a decimal point, but {describe_cell(frame, comma)} "
        f"has a decimal comma. If that column holds codes, set {codes}. "
        f"{'Correct one' if both.any() else cure}."
    )


def _check_doubts(
    frame: pd.DataFrame, numbers: Numbers, values: Array, unmarked: Array, usual: str
) -> None:
    """Refuse, or point out, columns whose only marks are as in 1.234 or 1,234."""
    separator, notes = facts_of(frame).separator, []
    has_evidence = not unmarked.all()  # another column shows the usual mark
    for sign, kind in AMBIGUOUS.items():
        if sign == usual == "." and (has_evidence or separator != ";"):
            continue
        for at in np.flatnonzero(unmarked & numbers.has_kind(kind)):
            doubtful = numbers.kinds[at] == kind
            doubt = describe_cell(frame.iloc[:, [at]], doubtful[None])
            if has_evidence and (separator, usual, sign) == (",", ",", "."):
                assume_point(frame, doubt, sign, refuse=True)
            elif not has_evidence and (sign == "," or (numbers.kinds[at] == PLAIN).any()):
                return assume_point(frame, doubt, sign)
            notes.append(f"{doubt} is read as {values[at][doubtful][0]:g}")
    if notes:
        others = ", and so on" if len(notes) > 1 else ""
        warn(f"{notes[0]}{others}. If that is wrong, set --data.decimal to the other mark.")
