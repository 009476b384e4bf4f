"""What is stored of a column of numbers, for any column."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.data.privacy import blurred_ends, ends_of, microaggregated, rounded_out
from tests.helpers import repeatable

COLUMNS = st.lists(st.integers(2, 60).map(lambda n: n * 1.37), min_size=5, max_size=80).map(
    np.array
)


@repeatable(100)
@given(COLUMNS)
def test_blurring_keeps_the_order_the_range_and_the_values_that_five_share(column):
    found, order = microaggregated(column), column.argsort()
    assert (np.diff(found[order]) > -1e-9).all()
    assert column.min() - 1e-9 <= found.min() and found.max() <= column.max() + 1e-9
    shared = (column[:, None] == column).sum(1) >= 5
    assert (found[shared] == column[shared]).all()
    np.testing.assert_allclose(blurred_ends(column[:, None])[:, 0], ends_of(found))
    low, high = rounded_out(ends_of(column))
    assert low <= column.min() and column.max() <= high


@repeatable(100)
@given(COLUMNS)
def test_how_far_out_one_person_lies_changes_nothing(column):
    groups = np.r_[np.arange(len(column)), [len(column)] * 9]
    near, far = (microaggregated(np.r_[column, [top] * 9], groups) for top in (100, 1e9))
    assert (near == far).all()
