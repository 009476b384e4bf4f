"""Weka's ARFF."""

import re
from pathlib import Path

import pandas as pd

from rbmlab.errors import RbmlabError
from rbmlab.io.examples import set_facts
from rbmlab.io.frames import numbered_rows
from rbmlab.io.text import lines_of

_ATTRIBUTE = re.compile(
    r"""(?i)(\s*@attribute\s+('.*?'|".*?"|\S+)\s+)(date|integer|real|numeric)\b(.*)"""
)
_STRPTIME = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"}
_STRPTIME |= {java: f"%{c}" for java, c in zip("yMdHhmsSaEZXz", "YmdHIMSfpazzZ", strict=True)}


def read_arff(path: Path, encoding: str | None) -> pd.DataFrame:
    import arff

    dates = {}

    def plain(line: str) -> str:
        """The library has no dates, and would cut the fractions off an integer."""
        if not (match := _ATTRIBUTE.match(line)):
            return line
        start, name, kind, rest = match.groups()
        if kind.lower() == "date" and "M" in rest:  # without months, it is mistaken or no date
            dates[name.strip("'\"")] = _as_strptime(rest.strip())
        return start + ("string" if kind.lower() == "date" else "real")

    try:
        parsed = arff.load(map(plain, lines_of(path, encoding)))
    except RbmlabError:
        raise
    except (arff.ArffException, ValueError) as error:
        raise RbmlabError(f"It is not valid ARFF: {error}") from error
    kinds = dict(parsed["attributes"])
    levels = {name: {*kind} - {None} for name, kind in kinds.items() if type(kind) is list}
    types = {name: pd.CategoricalDtype(sorted(values)) for name, values in levels.items()}
    frame = numbered_rows(pd.DataFrame(parsed["data"], columns=list(kinds)).astype(types))
    set_facts(frame, dates=dates)
    return frame


def _as_strptime(pattern: str) -> str:
    """Of a pattern of Java's, which may be in quotes."""

    def directive(run: re.Match[str]) -> str:
        return _STRPTIME.get(run[0], _STRPTIME.get(run[2], run[0])) if run[2] else run[1]

    bare = re.sub(r"""^(["'])(.*)\1.*""", r"\2", pattern).replace("\\'", "'")
    return re.sub(r"'([^']*)'|([A-Za-z])\2*", directive, bare)
