"""Fills that a reader would accept."""

import numpy as np
import pandas as pd
import pytest

import rbmlab
from rbmlab import RBMImputer
from tests.defaults.tables import RBM, saved

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def holed(table, share=0.2):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


def fitted(rows, **settings):
    return RBMImputer(random_state=0, **{"updates": 100} | settings).fit(rows)


def test_either_of_two_nearly_equal_columns_is_filled_as_well_as_by_their_line():
    rng = np.random.default_rng(0)
    celsius = rng.normal(12, 9, 500).round(1)
    table = pd.DataFrame(
        {"c": celsius, "f": (1.8 * celsius + 32 + rng.normal(0, 0.2, 500)).round(1)}
    )
    rows = holed(table)
    imputer, alone = fitted(rows), rows.isna() & rows.notna().any(axis=1).to_numpy()[:, None]
    errors = ((imputer.transform(rows) - table)[alone] ** 2).mean() ** 0.5
    assert errors.f < 0.25 and errors.c < 0.14
    assert imputer.transform({"c": 45.0})["f"] == pytest.approx(113, abs=0.3)


@pytest.mark.parametrize("draw", [False, True])
def test_fills_keep_exact_relations_however_many_of_their_cells_are_missing(draw):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.integers(0, 500, 900), "b": rng.integers(0, 300, 900)})
    table = table.assign(total=table.a + table.b, branch=rng.choice([*"abcdefghijkl"], 900))
    table["region"] = np.where(table.branch < "e", "north", "south")
    filled = fitted(rows := holed(table), draw=draw).transform(rows)
    assert (filled.total == filled.a + filled.b).all()
    assert ((filled.branch < "e") == (filled.region == "north")).mean() > 0.99


@pytest.mark.parametrize("draw", [False, True])
def test_a_guess_leads_an_exact_relation_to_no_impossible_value(draw):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: rng.integers(1, n, 1200) for name, n in {"a": 13, "b": 31, "n": 6}.items()}
    )
    table = table.assign(price=rng.choice([4.99, 9.99, 24.99, 49.99], 1200))
    table = table.assign(days=30 * table.a + table.b, total=(table.price * table.n).round(2))
    rows = table.mask(rng.random(table.shape) < [0.3, 0.3, 0.3, 0.3, 0.1, 0.1])
    filled = RBMImputer(draw=draw, updates=150, random_state=0).fit_transform(rows)
    assert filled.b.between(1, 30).all() and filled.price.isin(table.price).all()
    assert (filled.days == 30 * filled.a + filled.b).mean() > 0.97
    assert np.isclose(filled.total, filled.price * filled.n).mean() > 0.97


@pytest.mark.parametrize("per_hour", [60, 100])
def test_hours_and_minutes_are_both_filled_from_their_sum_or_their_time(per_hour):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "m": rng.integers(60, size=2000) * (rng.random(2000) < 0.8),
            "h": rng.binomial(23, 0.5, 2000),
        }
    )
    table["total"] = per_hour * table.h + table.m
    rows = table.mask(rng.random(table.shape) < [0.4, 0.4, 0])
    filled = RBMImputer(updates=200, random_state=0).fit_transform(rows)
    assert (filled == table).all(axis=1).mean() > 0.98


def test_a_formula_that_few_rows_follow_does_not_fill_the_others():
    rng = np.random.default_rng(0)
    bill, pays_all = rng.integers(100, 9000, 2000), rng.random(2000) < 0.3
    table = pd.DataFrame(
        {"bill": bill, "plan": np.where(pays_all ^ (bill % 20 == 0), "all", "part")}
    )
    table["paid"] = np.where(pays_all, bill, rng.integers(20, 90, 2000))
    rows = table.mask(rng.random(table.shape) < [0, 0, 0.2])
    imputer = RBMImputer(updates=300, random_state=0).fit(rows)
    assert "of the rows" in imputer.model_.schema.encoder.relations()[0]
    assert (imputer.transform(rows).paid - table.paid)[rows.paid.isna()].abs().mean() < 1000


def test_a_row_takes_the_same_of_several_relations_in_any_batch():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1)) + rng.normal(0, [0.01, 0.02, 0.03, 0.04], (600, 4))
    rows = pd.DataFrame(x).mask(rng.random(x.shape) < 0.3)
    imputer = RBMImputer(updates=40, random_state=0).fit(rows)
    apart = pd.concat(imputer.transform(rows[at : at + 1]) for at in range(60))
    pd.testing.assert_frame_equal(apart, imputer.transform(rows)[:60], rtol=1e-9)


def test_the_word_for_rare_values_is_no_fill():
    gates = np.r_[np.arange(400) % 8, 8 + np.arange(40)]
    rows = pd.DataFrame({"miles": 100 + 50 * gates, "to": [f"town {gate}" for gate in gates]})
    rows.loc[::7, "to"] = None
    assert RBMImputer(updates=5).fit_transform(rows).to.str.startswith("town").all()
    few = pd.DataFrame({"x": np.arange(10.0), "kind": [None, *"xyz" * 3]})
    assert RBMImputer(updates=5).fit_transform(few).equals(few)


def test_a_fill_is_a_value_of_its_column_and_the_mean_is_not_rounded(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "code": rng.choice([2002, 4002, 4004], 600, p=[0.5, 0.2, 0.3]),
            "paid": rng.uniform(50, 150, 600).round(2) * (rng.random(600) < 0.2),
            "packs": 6 * rng.integers(1, 6, 600),
            "children": rng.poisson(2.5, 600),
        }
    )
    rows = holed(table)
    cli(f"{RBM} {saved(rows.astype({'code': 'Int64', 'children': 'Int64'}))}")
    cli("impute --ckpt_path run --input t.csv --output values.csv")
    cli("impute --ckpt_path run --input t.csv --output means.csv --fill mean")
    values, means = (pd.read_csv(f"{name}.csv")[rows.isna()] for name in ("values", "means"))
    assert {*values.code.dropna()} <= {2002, 4002, 4004} and values.code.mode()[0] == 2002
    assert {*values.paid.dropna()} == {0} and not (values.packs % 6).any()
    assert not (values.children % 1).any() and (means.children.dropna() % 1 > 0).mean() > 0.9
    np.testing.assert_allclose(means.mean()[1:], table.mean()[1:], rtol=0.15)


@pytest.mark.parametrize("draw", [False, True])
def test_dates_are_filled_with_days_that_the_table_could_have(draw):
    rng = np.random.default_rng(0)
    left = pd.Series(rng.choice(pd.bdate_range("2023-01-01", "2024-12-31"), 900))
    table = pd.DataFrame(
        {"left": left, "back": left + pd.to_timedelta(rng.integers(1, 15, 900), "D")}
    )
    table["billed"] = rng.choice(pd.date_range("2015-01-01", "2024-12-31", freq="ME"), 900)
    filled = fitted(rows := holed(table), draw=draw).transform(rows)
    assert filled.notna().all(axis=None) and filled.dtypes.equals(table.dtypes)
    assert (filled.back - filled.left).dt.days.between(1, 14).all()
    assert (filled.left.dt.day_of_week < 5).all() and filled.billed.dt.is_month_end.all()


def test_the_fill_of_a_cell_that_should_be_empty_misleads_no_other():
    rng = np.random.default_rng(0)
    state = rng.choice(["running", "ended"], 800, p=[0.7, 0.3])
    table = pd.DataFrame({"reason": rng.choice(["moved", "price"], 800), "state": state})
    table["reason"] = table.reason.where(table.state == "ended")
    new = pd.DataFrame({"reason": [None] * 100, "state": None})
    for draw in (False, True):
        filled = fitted(table, draw=draw).transform(new)
        assert filled.reason.notna().all() and (filled.state == "running").mean() > 0.9


def test_draws_have_the_spread_and_the_correlation_of_the_true_conditional():
    covariance = np.array([[1, 0.6, 0.6], [0.6, 1, 0.7], [0.6, 0.7, 1]])
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 4000)
    imputer = fitted(holed(pd.DataFrame(rows)).to_numpy(), updates=300)
    drawn = np.vstack(imputer.draws(np.tile([1, np.nan, np.nan], (1000, 1)), 2))[:, 1:]
    np.testing.assert_allclose(drawn.mean(0), 0.6, atol=0.15)
    np.testing.assert_allclose(np.cov(drawn.T), covariance[1:, 1:] - 0.36, atol=0.1)


def test_gaps_that_follow_other_columns_and_long_tails_do_not_upset_training():
    rng = np.random.default_rng(0)
    level = rng.normal(size=(3000, 1))
    table = pd.DataFrame(np.exp(level + 0.7 * rng.normal(size=(3000, 8))))
    rows = table.mask(
        np.c_[np.zeros(3000, bool), np.tile(table[[0]] > 1.2, 7) & (rng.random((3000, 7)) < 0.7)]
    )
    filled = fitted(rows, updates=200).transform(rows)
    errors = [((fills - table)[rows.isna()] ** 2).mean().mean() for fills in (filled, rows.mean())]
    assert errors[0] < 0.75 * errors[1]


def test_a_label_that_the_machine_sees_helps_its_fills(cli):
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 2, 400)
    table = pd.DataFrame({"x": rng.normal(10 * kinds), "z": rng.normal(size=400), "kind": kinds})
    cli(f"{RBM} {saved(table)} --data.label kind --model.label '{{}}'")
    assert (rbmlab.load("run").impute(table.assign(x=np.nan)).x - table.x).std() < 1.5


def test_rows_count_by_their_weights_and_test_rows_not_at_all(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "kind": ["a", "a", "b"] * 200})
    cli(f"{RBM} {saved(table.assign(w=[1, 1, 9] * 200))} --data.weight w --data.test_fraction 0.5")
    model = rbmlab.Model.load("run")
    assert {*model.impute(table.assign(kind=None)).kind} == {"b"}
    assert model.cells.conditionals.variables["x"].bins.rows == pytest.approx(300, abs=2)


def test_an_unfinished_model_with_bins_says_why_it_cannot_fill(cli, refused, people):
    cli(f"{RBM} people.csv --model.epochs 5000 --trainer.max_time 00:00:00:00")
    assert "Resume it" in refused(
        "impute --ckpt_path run/last.ckpt --input people.csv --output o.csv"
    )
