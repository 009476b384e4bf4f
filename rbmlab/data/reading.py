"""How each column of a table is read: decided once, at training, and stored with the model."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.times import as_seconds, as_times
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import (
    DOUBTFUL,
    EMPTY,
    MARKED,
    MARKER,
    MISSING,
    WRONG,
    Coded,
    Numbers,
    coded,
    flag,
    place,
)
from rbmlab.io.examples import Array, facts_of

NUMBER, TIME, TEXT = "number", "time", "text"

Form = dict[str, Any]
"""A column's `kind`, and what else it takes to read it.

A number has its `decimal` mark, and in `settled` the marks whose doubtful cells (1.234, 1,234)
training has explained. A time has its `pattern`, or None for ISO 8601, `whole_days`, and any `zone`
and `layout`. Text has its markers of a gap in `missing`, and in `marked` those that training met.
Text that no units suit has the reason in `unfit`, and a categorical has its declared `levels`.
"""

PLAIN_NUMBER: Form = {"kind": NUMBER, "decimal": ".", "settled": "."}


@dataclass
class Reading:
    """A cell's value follows from the cell and this alone.

    Other rows can only confirm a doubtful number, or show that it is in doubt, which is an error.
    """

    forms: dict[str, Form]
    missing: list[str] = field(default_factory=list)
    """Markers that stand for a missing cell in every column."""
    decimal: str | None = None
    """The mark that was given at training."""
    by_file: bool = False
    """Whether it has no marks of its own, and takes the one that each file shows."""
    among_numbers: list[str] = field(default_factory=list)
    """The markers that stood among the numbers, and so are the file's way of writing a gap."""

    def cells(self, frame: pd.DataFrame, columns: dict[str, Any]) -> dict[str, Any]:
        """The cells of each of our names, from its column of `frame`: floats, or `Coded` text."""
        cells: dict[str, Any] = {}
        given = facts_of(frame).decimal or (file_mark(frame) if self.by_file else None)
        for kind in (NUMBER, TIME, TEXT):
            if names := [name for name in columns if self.forms[name]["kind"] == kind]:
                part = frame.take(frame.columns.get_indexer([columns[n] for n in names]), axis=1)
                forms = [self.forms[name] for name in names]
                own: Iterable[Any]
                if kind == NUMBER:
                    own = self._numbers(part, forms, given)
                else:
                    text = [
                        column.without([*self.missing, *form.get("missing", ())])
                        for column, form in zip(coded(part), forms, strict=True)
                    ]
                    own = _times(part, text, forms) if kind == TIME else text
                cells.update(zip(names, own, strict=True))
        return {name: cells[name] for name in columns}

    def typed(self, frame: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
        """The same as a frame, which reads as `frame` does and needs no more parsing."""
        return self.as_frame(self.cells(frame, columns)).set_axis(frame.index)

    def as_frame(self, cells: dict[str, Any]) -> pd.DataFrame:
        cells = dict(cells)
        for name, own in cells.items():
            if isinstance(own, Coded):
                cells[name] = own.categorical
            elif (form := self.forms[name])["kind"] == TIME:
                cells[name] = as_times(own).tz_localize("UTC" if "zone" in form else None)
        return pd.DataFrame(cells)

    def _numbers(self, frame: pd.DataFrame, forms: Sequence[Form], given: str | None) -> Array:
        numbers = Numbers.of(frame, self.missing)
        if (wrong := numbers.kinds == WRONG).any():
            raise not_a_number(frame, wrong, "Correct or empty the cell.")
        stored = np.array([form["decimal"] for form in forms])
        if given:  # under training's own option, each column keeps the mark that it had then
            return numbers.under(stored if given == self.decimal else np.full(len(forms), given))
        shown = {mark: numbers.shown(kind) for mark, kind in MARKED.items()}
        marks = stored.copy()
        evidence = {own: {m for m in shown if shown[m][stored == own].any()} for own in ".,"}
        for sign, kind in DOUBTFUL.items():
            for at in np.flatnonzero(numbers.shown(kind)).tolist():
                known = {stored[at]} if sign in forms[at]["settled"] else set()
                possible = known | evidence[stored[at]]
                if len(possible) == 1:
                    [marks[at]] = possible
                else:
                    doubt = place(frame.iloc[:, [at]], numbers.kinds[[at]] == kind)
                    assume_point(frame, doubt, sign, refuse=bool(possible) or stored[at] == ",")
        return numbers.under(marks)


def assume_point(frame: pd.DataFrame, doubt: str, sign: str, *, refuse: bool = False) -> None:
    """Refuse the doubt, unless it is of a point in a typed source, which a program wrote."""
    require(
        not (refuse or sign == "," or facts_of(frame).separator),
        f"The mark in {doubt} could stand for decimals or thousands. Set --data.decimal , for "
        "decimal commas, or --data.decimal . for points.",
    )


def not_a_number(frame: pd.DataFrame, wrong: Array, cure: str) -> RbmlabError:
    more = int(wrong.sum()) - 1
    others = f" (like {counted(more, 'more cell')})" if more else ""
    return RbmlabError(f"{place(frame, wrong)} is not a finite number{others}. {cure}")


def _times(frame: pd.DataFrame, columns: Sequence[Coded], forms: Sequence[Form]) -> Array:
    times = np.empty(frame.shape[::-1])
    kinds = [(form["pattern"], form.get("zone")) for form in forms]
    for pattern, zone in dict.fromkeys(kinds):
        alike = [at for at, own in enumerate(kinds) if own == (pattern, zone)]
        times[alike], wrong = as_seconds([columns[at] for at in alike], pattern, zone)
        if wrong.any():
            raise RbmlabError(
                f"{place(frame.iloc[:, alike], wrong)} is not a date in the format "
                f"{pattern or '%Y-%m-%d'}. Correct or empty the cell."
            )
    return times


def file_mark(frame: pd.DataFrame) -> str | None:
    """The decimal mark that any of a text file's columns show, with the comma first."""
    if not facts_of(frame).separator:
        return "."
    kinds = Numbers.of(frame).kinds
    numeric = (~np.isin(kinds, [EMPTY, MARKER, WRONG])).sum(1) > (kinds == WRONG).sum(1)
    points, commas = ((kinds[numeric] == kind).sum(1) for kind in MARKED.values())
    return "," if (commas > points).any() else "." if points.any() else None


ALWAYS = ("?", "NaN", "nan", "NULL", "\\N", *sorted(m.upper() for m in MISSING if m[:1] == "#"))
NA = "NA"
UNLESS_COMMON = ("N/A", "n/a", "null")
IF_NUMBERS_USE_THEM = ("-", "--", "na")
MOST_GAPS = 0.25
"""With a larger share of a column, and nothing else to go by, a word is one of its categories."""


def markers_of(
    name: str, counts: Counter[str], of_numbers: Collection[str], is_quoted: bool | None
) -> list[str]:
    """For the column that has those `counts` of values.

    `of_numbers` are the markers in the table's columns of numbers. `is_quoted` tells whether the
    column's NA has quotes, in a file that writes its text with them and its gaps without.
    """

    def is_gap(marker: str) -> bool:
        return marker in of_numbers or counts[marker] <= MOST_GAPS * counts.total()

    found = [*ALWAYS, *filter(is_gap, UNLESS_COMMON)]
    others = [value for value in counts if value.lower() not in MISSING]
    if all(re.search(r"\w", value) for value in others):  # beside `+`, a `-` is a value
        found += [own for own in IF_NUMBERS_USE_THEM if own in of_numbers]
    if is_quoted is not None:
        return found if is_quoted else [*found, NA]
    codes = [value for value in others if re.fullmatch("[A-Z]{2,5}", value)]
    is_like_them = 2 * len(codes) > len(others) and len(NA) in map(len, codes)
    if is_like_them and NA in counts and NA in of_numbers:
        raise RbmlabError(
            f"NA in the column {name!r} could be a code like {codes[0]!r}, or a missing cell "
            f"as it is among the numbers. Set {flag('missing', [])} for a code, or "
            f"{flag('missing', [NA])} for a missing cell."
        )
    return [*found, NA] if is_gap(NA) and not is_like_them else found


def with_unused(reading: Reading, frame: pd.DataFrame, names: list[str]) -> Reading:
    """The reading with a form for any column that has none, since the digest covers them all."""
    unused = [name for name in names if name not in reading.forms and name in frame.columns]
    if not unused:
        return reading
    number = PLAIN_NUMBER | {"decimal": reading.decimal or ".", "settled": ".,"}
    wordy = Numbers.of(frame[unused]).shown(WRONG)
    forms = {n: {"kind": TEXT} if own else number for n, own in zip(unused, wordy, strict=True)}
    return replace(reading, forms=reading.forms | forms)
