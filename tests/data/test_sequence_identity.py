"""Near-duplicates, against a comparison of all pairs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from rbmlab import RbmlabWarning
from rbmlab.data.splits import split_groups
from rbmlab.modalities.sequences import identity as module
from tests.helpers import repeatable


@repeatable(40)
@given(
    st.integers(1, 150),
    st.sampled_from([1, 5, 17, 40, 300]),
    st.sampled_from([0.1, 0.5, 0.8, 0.9, 1.0]),
    st.sampled_from([0, 0.002, 1]),
)
def test_neighbours_and_groups(monkeypatch, count, length, identity, few):
    for name, value in {"ROWS": 7, "COLUMNS": 40, "FEW": few}.items():
        monkeypatch.setattr(module, name, value)
    rng = np.random.default_rng(count)
    codes = rng.integers(21, size=(12, length), dtype=np.uint8)[rng.integers(12, size=count)]
    codes[rng.random(codes.shape) < rng.random((count, 1)) ** 2 / 2] = 3
    near = 10 * (codes[:, None] == codes).sum(-1) >= round(10 * identity) * length
    found, wanted = module.sequence_identity(codes, identity), connected_components(near)[1]
    assert (found.neighbours == near.sum(1)).all()
    assert (np.equal.outer(found.groups, found.groups) == np.equal.outer(wanted, wanted)).all()


def test_groups_stay_whole_and_the_test_rows_are_those_of_every_seed():
    groups = np.random.default_rng(0).geometric(0.01, 1000)
    first, second = (split_groups(groups, seed, 0.1, 0.2) for seed in (0, 1))
    assert [*map(len, first)] == [720, 80, 200, 0]
    assert sum(len({*groups[part]}) for part in first) == len({*groups})
    assert (first.test == second.test).all() and {*first.val} != {*second.val}


def test_one_large_group_is_for_training():
    with pytest.warns(RbmlabWarning, match="Only 1 of 20 test rows"):
        assert len(split_groups([0] * 99 + [1], 0, 0, 0.2).train) == 99
