"""Numbers as one-hot bins."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab import RbmlabError
from rbmlab.core.random import seeded
from rbmlab.data.prepare import prepare
from rbmlab.modalities.table.bins import Bins
from tests.helpers import load, repeatable


def fitted(values, weights=None, most=16):
    return Bins.fit(values, np.ones(len(values)) if weights is None else weights, most)


def drawn_again(bins, values):
    return bins.draw(bins.places(values).astype(int), np.random.default_rng(0).random(len(values)))


def test_neighbouring_floats_keep_their_own_rows():
    values = 1 + np.finfo(float).eps * np.repeat([0, 1, 2], [5, 6, 7])
    assert fitted(values).masses.tolist() == [5, 6, 7]


@repeatable(80)
@given(
    st.lists(st.integers(-50, 50) | st.integers(-(10**6), 10**6) | st.just(0), min_size=1),
    st.integers(1, 8),
    st.sampled_from([(1, 0), (25, 0), (1, 2), (5, 1), (1, 6)]),
    st.integers(2, 20),
)
def test_draws_keep_to_their_bin_the_bounds_and_the_grid(steps, repeats, grid, most):
    multiple, decimals = grid
    values = np.array(steps + steps[:9] * repeats) * multiple / 10**decimals
    bins = fitted(values, most=most)
    again = drawn_again(bins, values)
    assert {*bins.places(values)} == {*range(len(bins))}
    assert (bins.places(again) == bins.places(values)).all()
    assert values.min() <= again.min() and again.max() <= values.max()
    assert (again == np.round(again * 10**decimals / multiple) * multiple / 10**decimals).all()


def test_spikes_keep_their_share_and_the_rest_its_distribution():
    rng = np.random.default_rng(0)
    values = np.r_[[0] * 3000, [100] * 300, rng.normal(0, 30, 1700).round(1)]
    again = drawn_again(fitted(values), values)
    assert [(again == own).sum() for own in (0, 100)] == [(values == own).sum() for own in (0, 100)]
    levels = np.linspace(0.02, 0.98, 49)
    assert np.quantile(again, levels) == pytest.approx(np.quantile(values, levels), abs=2)


def test_a_rare_value_is_not_stored_or_drawn_as_it_stands():
    values = np.random.default_rng(0).lognormal(size=2000)
    bins = fitted(values)
    assert bins.grid.decimals is None and np.isin(values, [bins.lows, bins.highs]).mean() <= 0.21
    assert not np.isin(drawn_again(bins, values), values).any()


def test_a_few_fractions_among_whole_numbers_do_not_spread():
    ages = np.r_[np.random.default_rng(0).integers(1, 80, 500), 0.42, 0.75, 28.5]
    again = drawn_again(fitted(ages), ages)
    assert again.min() >= 0.42 and (again % 1 > 0).sum() <= 6


def test_float32_has_the_decimals_and_the_spikes_that_it_was_typed_with():
    values = np.r_[[0.3] * 50, np.arange(100) / 10]
    single = values.astype(np.float32).astype(float)
    assert fitted(single).grid.decimals == 1
    assert (fitted(values).places(single) == fitted(values).places(values)).all()


def test_weights_move_the_quantiles():
    values = np.arange(1000.0)
    bins = fitted(values, np.where(values < 100, 9.0, 1.0), most=2)
    assert np.transpose(bins.edges).tolist() == [[0, 99], [100, 999]]
    assert bins.means.tolist() == pytest.approx([49.5, 549.5], abs=1)


def test_a_heavy_row_is_a_spike_as_its_copies_would_be():
    bins = fitted(np.arange(300.0), np.r_[30.0, np.ones(299)])
    assert bins.is_spike[0] and not bins.lows[0]


def test_a_table_bins_its_numbers_and_dates_but_not_what_has_its_own_units(people):
    days = pd.date_range("2020-01-01", periods=240, freq="7D")
    table = people.assign(joined=days.strftime("%Y-%m-%d"), same=3, score=np.arange(240) / 7)
    data = load(table, bins=8, units={"score": "real"})
    encoder = data.splits.schema.encoder
    assert "in bins: 'height', 'income', 'joined', 'same'" in encoder.describe()
    again = encoder.decode(data.splits.train.dense(), seeded())
    assert again.joined.isin(table.joined).all() and (again.same == 3).all()
    assert again.income.dtype == int and not (again.income % 100).any()
    assert (again.height - table.height).abs().mean() < 0.03
    assert "same = 3" in encoder.value_names([])


@pytest.mark.parametrize(
    ("rows", "bins", "message"),
    [(np.zeros((9, 3)), 1, "from 2 to"), (np.zeros((9, 4, 4)), 8, "bins do not apply")],
)
def test_bins_that_cannot_be_made_are_refused(rows, bins, message):
    with pytest.raises(RbmlabError, match=message):
        prepare(load(rows, None, bins=bins), 0)
