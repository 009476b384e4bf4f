"""What users get from `table/synthetic` and `RBMSynthesizer`."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import ks_2samp
from sklearn.base import clone

import rbmlab
from rbmlab import RbmlabError, RBMSynthesizer
from rbmlab.modalities.table import sampling
from tests.defaults.tables import saved
from tests.helpers import INTO
from tests.modalities.table.helpers import assert_rules_hold, fitted, orders

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


@pytest.fixture(scope="module")
def model():
    with pytest.warns(rbmlab.RbmlabWarning, match="'order_id' is made up in samples"):
        return fitted(orders(), 80)


@pytest.fixture(scope="module")
def free(model):
    return model.sample(30_000, random_state=0)


def test_samples_keep_every_rule_and_the_share_of_gaps(model, free):
    real = orders()
    assert_rules_hold(free)
    assert free.dtypes.equals(real.dtypes) and free.order_id.isin(real.order_id).mean() < 0.001
    assert free.refund.isna().mean() == pytest.approx(real.refund.isna().mean(), abs=0.03)
    assert rbmlab.compare(orders(seed=1), free, real)["detection_auc"] < 0.62
    assert "region follows from shop" in model.relations_


def test_a_seed_repeats_and_a_pickle_samples_alike(model):
    rows = model.sample(50, random_state=1)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(model)).sample(50, random_state=1), rows
    )
    assert not rows.equals(model.sample(50, random_state=2))
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ({"goods": (30, 40)}, "30 <= goods <= 40"),
        ({"total": (90, None)}, "total >= 90"),
        ({"total": "..25", "state": "kept"}, "total <= 25 and state == 'kept'"),
        ({"region": "east"}, "region == 'east'"),
        ({"shop": "shop 0"}, "shop == 'shop 0'"),
        ({"refund": None}, "refund != refund"),
        ({"sent": "2023-03-01..2023-03-31"}, "'2023-03-01' <= sent <= '2023-03-31'"),
    ],
    ids=str,
)
def test_given_rows_are_like_the_free_ones_that_meet_the_condition(given, query, model, free):
    rows, wanted = model.sample(600, given, random_state=0), free.query(query)
    assert_rules_hold(rows)
    assert len(rows.query(query)) == 600
    for name in ("goods", "postage", "total"):
        assert ks_2samp(rows[name], wanted[name]).statistic < 0.13


@pytest.mark.parametrize(
    "given", [{"total": 61.37}, {"sent": "2023-06-06"}, {"goods": 33.33}], ids=str
)
def test_a_value_of_any_column_of_a_relation_keeps_that_relation(given, model):
    rows, [(name, value)] = model.sample(300, given, random_state=0), given.items()
    assert_rules_hold(rows)
    assert (
        (rows[name] == value).all() and rows.postage.nunique() > 200 and rows.placed.nunique() > 5
    )


def test_each_given_row_gets_its_sample(model):
    wanted = orders(300, seed=5)[["order_id", "region", "total", "placed"]].query(
        "15 < total < 150"
    )
    wanted = wanted[wanted.placed.between("2023-01-09", "2024-01-20")].copy()
    wanted.loc[::3, "region"] = None
    rows = model.sample(given_rows=wanted, given={"state": "kept"}, random_state=0)
    assert_rules_hold(rows)
    same = rows[wanted.columns].to_numpy() == wanted.to_numpy()
    assert (same | wanted.isna().to_numpy()).all() and (rows.state == "kept").all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"given": {"goods": (9, 3)}}, "backwards"),
        ({"given": {"goods": (10**6, None)}}, "outside the training rows' range"),
        ({"given": {"shop": ("a", "b")}}, "has no range"),
        ({"given": {"goods": None}}, "No training row has None"),
        ({"given": {"shop": "shop 0", "region": "east"}}, "finds no row"),
        ({"given": {"goods": 20, "postage": 5, "total": 30}}, "finds no row"),
        ({"given": {"goods": 50, "total": 20}}, "finds no row"),
        ({"given_rows": pd.DataFrame({"goods": ["9", "x"]})}, "'x' at row 2"),
        ({"given_rows": pd.DataFrame({"goods": [9, 50], "total": "..25"})}, "given in row 2"),
        ({"given_rows": pd.DataFrame({"colour": ["red"]})}, "no column 'colour'"),
        ({"given_rows": pd.DataFrame({"goods": [9]}), "count": 2}, "leave out the count"),
        ({"given_rows": pd.DataFrame({"goods": [9]}), "given": {"goods": 8}}, "twice"),
    ],
)
def test_conditions_that_no_row_can_meet_are_refused(arguments, message, model):
    with pytest.raises(RbmlabError, match=message):
        model.sample(**arguments)


def test_given_cells_stay_and_are_pointed_out_where_they_break_a_rule(model):
    with pytest.warns(rbmlab.RbmlabWarning, match="5 samples break a rule"):
        rows = model.sample(5, {"refund": None, "reason": "late"})
    assert (rows.reason == "late").all() and rows.refund.isna().all()
    wanted = pd.DataFrame({"shop": "shop 0", "region": ["north", "east", "north"]})
    with pytest.warns(rbmlab.RbmlabWarning, match="1 sample breaks .* these rows: 2"):
        assert model.sample(given_rows=wanted).region.equals(wanted.region)


def test_fills_follow_a_relation_in_both_directions(model):
    real = orders(90, seed=2).query("15 < total < 100")
    for name in ("total", "goods"):
        filled = model.impute(real.assign(**{name: np.nan}))[name]
        assert (filled - real[name]).abs().median() < 0.02
    assert (model.impute(real.assign(region=None)).region == real.region).all()


def test_a_row_that_breaks_a_relation_is_the_strangest(model):
    rows = orders(200, seed=2).query("15 < total < 100").reset_index(drop=True)
    rows.loc[7, "total"] += 3
    assert model.anomalies(rows).anomaly_score.idxmax() == 7


def test_samples_keep_many_rules_that_the_model_has_hardly_learned():
    answers = np.random.default_rng(0).integers(4, size=(600, 55, 1)) == np.arange(3)
    rows = fitted(pd.DataFrame(answers.reshape(600, -1) * 1), 1).sample(300, random_state=0)
    assert rows.to_numpy().reshape(300, 55, 3).sum(2).max() == 1


def test_a_number_has_order_and_spikes_at_once():
    rng = np.random.default_rng(0)
    size = rng.uniform(0, 10, 3000).round(2)
    paid = np.where(rng.random(3000) < 0.3, 0, rng.normal(20 + 3 * size, 6).round(1))
    model = fitted({"size": size, "paid": paid}, 40)
    for value in (1, 5, 9):
        drawn = model.sample(1000, {"size": value}, random_state=0).paid
        assert (drawn == 0).mean() == pytest.approx(0.3, abs=0.08)
        assert drawn[drawn > 0].mean() == pytest.approx(20 + 3 * value, abs=2.5)


def test_a_rare_group_keeps_its_share_its_range_and_its_rate():
    rng = np.random.default_rng(0)
    ward = rng.permutation(np.repeat(["general", "children", "burns"], [1100, 378, 22]))
    age = np.where(ward == "children", rng.integers(0, 17, 1500), rng.integers(18, 90, 1500))
    days = np.where(ward == "burns", rng.integers(25, 58, 1500), rng.integers(1, 10, 1500))
    rates = {"general": 410.5, "children": 620, "burns": 1900}
    table = pd.DataFrame({"ward": ward, "age": age, "days": days})
    model = RBMSynthesizer(random_state=0).fit(table.assign(cost=days * table.ward.map(rates)))
    rows = model.sample(5000, random_state=0)
    assert (rows.cost == rows.days * rows.ward.map(rates)).all()
    assert ((rows.ward == "children") <= (rows.age <= 16)).all()
    assert (rows.ward == "burns").mean() == pytest.approx(22 / 1500, rel=0.5)
    burns = model.sample(300, {"ward": "burns"}, random_state=0)
    assert burns.days.median() == pytest.approx(np.median(days[ward == "burns"]), abs=6)


def typed_table(count=300):
    rng = np.random.default_rng(0)
    small, gaps = rng.integers(0, 5, (8, count)), rng.random(count) < 0.2
    columns = {
        "int8": small[0].astype(np.int8),
        "nullable": pd.array(np.where(gaps, None, small[1]), "Int64"),
        "whole floats": small[2].astype(float),
        "float32": rng.normal(size=count).round(2).astype(np.float32),
        "flag": small[3] > 1,
        "maybe": pd.array(np.where(gaps, None, small[4] > 2), "boolean"),
        "grade": pd.Categorical.from_codes(small[5] % 3, ["low", "mid", "high"], ordered=True),
        "digits": pd.array(small[6].astype(str), "string"),
        "store_code": np.array([104, 2210, 37, 950, 88_001])[small[7]],
        "day": (
            pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=count), "D")
        ).date,
        "took": pd.to_timedelta(rng.integers(9000, size=count), "s"),
        "customer_id": np.arange(count, dtype=np.int32) + 10_000,
        "nothing": np.full(count, np.nan),
    }
    return pd.DataFrame(columns)


def test_pandas_samples_have_the_columns_order_and_types():
    table = typed_table()
    rows = fitted(table, 2).sample(200, random_state=0)
    assert rows.dtypes.to_dict() == table.dtypes.to_dict() and [*rows] == [*table]
    assert type(rows.day[0]) is type(table.day[0]) and rows.nothing.isna().all()
    assert rows.store_code.isin(table.store_code).all() and rows.nullable.hasnans


@pytest.mark.parametrize("name", [*typed_table()])
def test_a_table_needs_no_column_of_any_one_kind(name):
    table = typed_table()[[name]].assign(answer=lambda rows: np.resize(["yes", "no"], len(rows)))
    assert fitted(table, 2).sample(20, random_state=0).dtypes.equals(table.dtypes)


def test_polars_samples_have_the_schema():
    table = pl.from_pandas(typed_table()).with_columns(
        pl.col("grade").cast(pl.String).cast(pl.Enum(["low", "mid", "high"])),
        pl.col("nullable").cast(pl.UInt16),
        pl.col("float32").cast(pl.Decimal(3, 2)).alias("money"),
    )
    assert fitted(table, 2).sample(200, random_state=0).schema == table.schema


def test_a_matrix_gives_a_matrix_and_numbered_columns_stay_numbered():
    values = np.random.default_rng(0).normal(size=(200, 3))
    assert fitted(values, 2).sample(7).shape == (7, 3)
    assert [*fitted(pd.DataFrame(values), 2).sample(7)] == [0, 1, 2]


def test_numeric_codes_and_rare_postcodes_stay_codes():
    rng = np.random.default_rng(0)
    kinds, places = rng.choice(np.arange(100, 9000), (2, 70), replace=False)
    postcodes = [f"{n:05}" for n in (*rng.choice(places[:20], 1180), *places[20:40])]
    table = pd.DataFrame({"kind": rng.choice(kinds, 1200), "postcode": postcodes})
    rows = fitted(table, 3).sample(2000, random_state=0)
    assert rows.kind.isin(kinds).all() and rows.postcode.isin(postcodes[:1180]).all()


def test_keys_too_few_to_be_found_as_such_are_still_made_up_numbers():
    rows = fitted({"side": [*"ab"] * 8, "id": np.arange(100, 116)}, 2).sample(30, random_state=0)
    assert rows.id.dtype == np.int64 and rows.id.is_unique


def test_an_identifier_is_empty_where_it_was():
    rng = np.random.default_rng(0)
    off = rng.choice([0, 5, 10], 600)
    vouchers = np.where(off > 0, [f"VX-{n:06}" for n in rng.choice(10**6, 600, False)], None)
    rows = fitted({"off": off, "voucher": vouchers}).sample(500, random_state=0)
    assert (rows.voucher.isna() == (rows.off == 0)).all()


def test_a_range_needs_no_bins():
    x = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame({"x": x, "sign": np.where(x > 0, "plus", "minus")})
    model = RBMSynthesizer(8, epochs=60, config="table/rbm", random_state=0).fit(table)
    rows = model.sample(200, {"x": (1, 2)}, random_state=0)
    assert rows.x.between(1, 2).all() and (rows.sign == "plus").mean() > 0.8


FIT = f"fit --config table/synthetic --model.hidden_sizes [32] --model.epochs 40 {INTO} run"


def test_the_commands(cli, refused):
    output = cli(f"{FIT} --data.path {saved(orders())} --data.label state")
    assert "keeps: region follows from shop" in output and "compiled kernels" in output
    cli("sample --ckpt_path run --given goods=20..30 region=east --output a.parquet")
    rows = pd.read_parquet("a.parquet")
    assert [*rows] == [*orders()] and rows.goods.between(20, 30).all() and len(rows) == 100
    Path("asked.csv").write_text("total,state,shop\n40.5,kept,\n30..35,returned,shop 3\n")
    cli("sample --ckpt_path run --given_rows asked.csv --output b.csv")
    first, second = pd.read_csv("b.csv").itertuples()
    assert (first.total, first.state, second.state, second.shop) == (
        40.5,
        "kept",
        "returned",
        "shop 3",
    )
    assert 30 <= second.total <= 35
    assert "overwrite" in refused(
        "sample --ckpt_path run --given_rows asked.csv --output asked.csv"
    )


@pytest.mark.slow
def test_many_samples_are_written_in_parts(cli, monkeypatch):
    cli(f"{FIT} --data.path {saved(orders())}")
    monkeypatch.setattr(sampling, "MOST_CHAINS", 500)
    peaks = []
    for count in (2000, 40_000):
        tracemalloc.start()
        cli(f"sample --ckpt_path run --count {count} --output many.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
    assert_rules_hold(pd.read_csv("many.csv"))
