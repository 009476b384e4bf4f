"""Which cells of a column of text stand for a missing one. The column's own values decide."""

import re
from collections import Counter
from collections.abc import Collection

from rbmlab.errors import RbmlabError
from rbmlab.io.cells import MISSING, flag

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
