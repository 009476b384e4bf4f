"""Keys and names are made up from their form alone."""

import re
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.modalities.table.identifiers import Identifier
from tests.defaults.tables import made_up
from tests.helpers import repeatable

RNG = np.random.default_rng(0)
FIRST, LAST = made_up(RNG, 400, 2), made_up(RNG, 400, 3)
FORMS = {
    r"[1-9]\d{6}": [f"{7_004_100 + n}" for n in range(400)],
    r"C\d{6}": [f"C{n:06}" for n in range(400)],
    r"INV-2024-\d{5}": [f"INV-2024-{n:05}" for n in range(400)],
    r"[A-Z]{2}\d\d [A-Z]{3}": [
        f"{a[:2]}{n % 90 + 10} {b[:3]}".upper()
        for n, (a, b) in enumerate(zip(FIRST, LAST, strict=True))
    ],
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}": [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in FIRST],
    r"[A-Z][a-z]+ [A-Z][a-z]+": [f"{a} {b}" for a, b in zip(FIRST, LAST, strict=True)],
    r"[a-z]+\.[a-z]+@firm\.org": [
        f"{a}.{b}@firm.org".lower() for a, b in zip(FIRST, LAST, strict=True)
    ],
    r"\+44 \d{4} \d{6}": [f"+44 {RNG.integers(1000, 9999)} {n * 2477:06}" for n in range(400)],
}


@pytest.mark.parametrize("pattern", FORMS)
def test_cells_have_the_form_and_are_no_real_ones(pattern):
    form = Identifier.fit(FORMS[pattern])
    cells = form.made_up(np.arange(2000), 2000, 0)
    assert all(re.fullmatch(pattern, cell) for cell in cells) and len({*cells}) == 2000
    assert len({*cells} & {*FORMS[pattern]}) <= 20


def test_the_form_does_not_depend_on_which_numbers_were_used():
    low, high = (Identifier.fit([str(start + n) for n in range(300)]) for start in (1000, 8600))
    assert low == high


def test_a_name_that_a_tenth_of_the_people_have_is_not_kept():
    names = [f"{'Zelma' if n % 10 == 0 else FIRST[n]} {LAST[n]}" for n in range(400)]
    assert not [c for c in Identifier.fit(names).made_up(np.arange(999), 999, 0) if "Zelma" in c]


@repeatable(60)
@given(
    st.lists(st.text("aB07-é ", min_size=1, max_size=5), min_size=1, unique=True),
    st.integers(1, 3000),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_keys_never_repeat_however_many_are_drawn_in_however_many_parts(keys, total, parts, seed):
    form, numbers = Identifier.fit(keys), np.array_split(np.arange(total), min(parts, total))
    assert len({cell for part in numbers for cell in form.made_up(part, total, seed)}) == total
