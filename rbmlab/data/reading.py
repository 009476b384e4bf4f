"""How each column of a table is read: decided once, at training, and stored with the model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rbmlab.data.times import as_seconds, as_times
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import (
    AMBIGUOUS,
    EMPTY,
    MARKED,
    MARKER,
    NOT_A_NUMBER,
    FactorisedText,
    Numbers,
    describe_cell,
    factorise_columns,
)
from rbmlab.io.examples import Array, facts_of
from rbmlab.io.names import match_names
from rbmlab.warnings import Verbatim, warn_of

NUMBER, TIME, TEXT = "number", "time", "text"

Form = dict[str, Any]
"""A column's `kind`, and what else it takes to read it.

A number has its `decimal` mark, and in `settled` the marks whose doubtful cells (1.234, 1,234)
training has explained. A time has its `pattern`, or None for ISO 8601, `whole_days`, and any `zone`
and `layout`. Text has its missing-value markers in `missing`, and those seen in `marked`.
Text that no units suit has the reason in `unfit`, and a categorical has its declared `levels`.
"""

PLAIN_NUMBER: Form = {"kind": NUMBER, "decimal": ".", "settled": "."}
_DOUBT = (
    "The mark in {count} went by the other cells: {examples}. If that is wrong, set "
    "--data.decimal to the other mark."
)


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
    """The markers that stood among the numbers: the file's way of marking a missing cell."""

    def cells(self, frame: pd.DataFrame, columns: dict[str, Any] | None = None) -> dict[str, Any]:
        """The parsed cells of each column: floats, or `FactorisedText` text.

        `columns` gives the frame's column for each name to read; by default all are read.
        """
        if columns is None:
            columns = {name: name for name in frame.columns}
        cells: dict[str, Any] = {}
        given = facts_of(frame).decimal or (file_mark(frame) if self.by_file else None)
        for kind in (NUMBER, TIME, TEXT):
            if names := [name for name in columns if self.forms[name]["kind"] == kind]:
                part = frame.take(frame.columns.get_indexer([columns[n] for n in names]), axis=1)
                forms = [self.forms[name] for name in names]
                parsed: Iterable[Any]
                if kind == NUMBER:
                    parsed = self._numbers(part, forms, given)
                else:
                    text = [
                        column.without([*self.missing, *form.get("missing", ())])
                        for column, form in zip(factorise_columns(part), forms, strict=True)
                    ]
                    parsed = _times(part, text, forms) if kind == TIME else text
                cells.update(zip(names, parsed, strict=True))
        return {name: cells[name] for name in columns}

    def as_text(self, frame: pd.DataFrame, names: list[str]) -> dict[str, FactorisedText]:
        """Those of some columns that the frame has, whatever their kind."""
        if not names:
            return {}
        forms = {
            n: self.forms[n] if self.forms[n]["kind"] == TEXT else {"kind": TEXT} for n in names
        }
        return replace(self, forms=forms).cells(frame, match_names(frame.columns, names))

    def filled_cells(self, frame: pd.DataFrame, names: list[str]) -> dict[str, Array]:
        return {name: pd.notna(text.cells) for name, text in self.as_text(frame, names).items()}

    def as_frame(self, cells: dict[str, Any], index: pd.Index) -> pd.DataFrame:
        """Parsed cells as a frame, which reads as their source did and needs no more parsing."""
        columns = dict(cells)
        for name, column in cells.items():
            form = self.forms[name]
            if form["kind"] == TEXT:
                columns[name] = column.categorical
            elif form["kind"] == TIME:
                columns[name] = as_times(column).tz_localize("UTC" if "zone" in form else None)
        return pd.DataFrame(columns).set_axis(index)

    def _numbers(self, frame: pd.DataFrame, forms: Sequence[Form], given: str | None) -> Array:
        numbers = Numbers.of(frame, self.missing)
        if (wrong := numbers.kinds == NOT_A_NUMBER).any():
            raise not_a_number(frame, wrong, "Correct or empty the cell.")
        stored = np.array([form["decimal"] for form in forms])
        if given:  # under training's own option, each column keeps the mark that it had then
            return numbers.with_decimal_marks(
                stored if given == self.decimal else np.full(len(forms), given)
            )
        shown = {mark: numbers.has_kind(kind) for mark, kind in MARKED.items()}
        marks = stored.copy()
        # For each stored mark, the marks that its columns show in these rows.
        evidence = {old: {new for new in shown if shown[new][stored == old].any()} for old in ".,"}
        for sign, kind in AMBIGUOUS.items():
            for at in np.flatnonzero(numbers.has_kind(kind)).tolist():
                known = {stored[at]} if sign in forms[at]["settled"] else set()
                possible = known | evidence[stored[at]]
                doubtful = numbers.kinds[[at]] == kind
                if len(possible) != 1:
                    doubt = describe_cell(frame.iloc[:, [at]], doubtful)
                    assume_point(frame, doubt, sign, refuse=bool(possible) or stored[at] == ",")
                    continue
                [marks[at]] = possible
                if not known and "," in (sign, marks[at]):
                    value = numbers.values[at][doubtful[0]][0] * (1 if sign == marks[at] else 1000)
                    note = f"{describe_cell(frame.iloc[:, [at]], doubtful)} is read as {value:g}"
                    warn_of(doubtful.sum(), ("number",), _DOUBT, [Verbatim(note)])
        return numbers.with_decimal_marks(marks)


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
    return RbmlabError(f"{describe_cell(frame, wrong)} is not a finite number{others}. {cure}")


def _times(frame: pd.DataFrame, columns: Sequence[FactorisedText], forms: Sequence[Form]) -> Array:
    times = np.empty(frame.shape[::-1])
    by_format: dict[tuple[str | None, str | None], list[int]] = {}
    for at, form in enumerate(forms):
        declared = facts_of(frame).dates.get(frame.columns[at])
        by_format.setdefault((declared or form["pattern"], form.get("zone")), []).append(at)
    for (pattern, zone), alike in by_format.items():
        times[alike], wrong = as_seconds([columns[at] for at in alike], pattern, zone)
        if wrong.any():
            raise RbmlabError(
                f"{describe_cell(frame.iloc[:, alike], wrong)} is not a date in the format "
                f"{pattern or '%Y-%m-%d'}. Correct or empty the cell."
            )
    return times


def file_mark(frame: pd.DataFrame) -> str | None:
    """The decimal mark that any of a text file's columns show, with the comma first."""
    if not facts_of(frame).separator:
        return "."
    kinds = Numbers.of(frame).kinds
    numeric = (~np.isin(kinds, [EMPTY, MARKER, NOT_A_NUMBER])).sum(1) > (kinds == NOT_A_NUMBER).sum(
        1
    )
    points, commas = ((kinds[numeric] == kind).sum(1) for kind in MARKED.values())
    return "," if (commas > points).any() else "." if points.any() else None


def with_unused(reading: Reading, frame: pd.DataFrame, names: list[str]) -> Reading:
    """The reading with a form for any column that has none, since the digest covers them all."""
    unused = [name for name in names if name not in reading.forms and name in frame.columns]
    if not unused:
        return reading
    number = PLAIN_NUMBER | {"decimal": reading.decimal or ".", "settled": ".,"}
    has_words = Numbers.of(frame[unused]).has_kind(NOT_A_NUMBER)
    forms = {name: {"kind": TEXT} if has_words[at] else number for at, name in enumerate(unused)}
    return replace(reading, forms=reading.forms | forms)
