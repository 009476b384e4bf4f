"""RBMImputer and RBMOutlierDetector as scikit-learn estimators."""

import pickle
from datetime import time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import rbmlab
from rbmlab import RBMImputer, RbmlabError, RBMOutlierDetector, RBMSynthesizer

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def shop(count=200):
    rng = np.random.default_rng(0)
    size = rng.normal(size=count)
    table = pd.DataFrame(
        {
            "size": size,
            "weight": (size + rng.normal(size=count)).astype("float32"),
            "items": pd.array(rng.poisson(4, count), "Int32"),
            "town": rng.choice(["Oslo", "Rome"], count),
            "grade": pd.Categorical(rng.choice([*"cab"], count), [*"cab"], ordered=True),
            "paid": pd.array(size > 0.3, "boolean"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 20, count), "D"),
        },
        index=pd.RangeIndex(100, 100 + count),
    )
    return table.mask(rng.random(table.shape) < 0.15)


ROWS = shop()


@pytest.fixture(scope="module")
def imputer():
    return RBMImputer(updates=40, random_state=0).fit(ROWS)


@pytest.fixture(scope="module")
def detector():
    return RBMOutlierDetector(updates=40, random_state=0).fit(ROWS)


@pytest.mark.slow
@parametrize_with_checks([RBMImputer(updates=3), RBMOutlierDetector(updates=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_frame_keeps_its_types_its_index_and_its_cells(imputer):
    filled = imputer.transform(ROWS)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(ROWS.isna()), ROWS)
    pd.testing.assert_frame_equal(imputer.transform(ROWS.iloc[:, ::-1]), filled.iloc[:, ::-1])
    assert imputer.transform(ROWS[:0]).shape == (0, 7)


@pytest.fixture(scope="module")
def of_many_types():
    rng = np.random.default_rng(0)

    def column(values, dtype=None):
        return pd.Series(values, dtype=dtype).sample(120, replace=True, random_state=rng).array

    days = pd.Series(pd.date_range("2020-01-01", periods=4, freq="5D"))
    table = pd.DataFrame(
        {
            "long": column([2**60, 2**60 + 1, 2**60 + 2], "Int64"),
            "small": column([1, 2, 3], "int8[pyarrow]"),
            "levels": column([10, 20, 30], "category"),
            "flags": column([True, False], "category"),
            "postcode": column([10115.0, 80331.0, 99084.0]),
            "padded": column(["01", "02"]),
            "digits": column(["1", "2", "3"], object),
            "price": column([Decimal("1.50"), Decimal("2.25"), Decimal("3.00")]),
            "date": column(days.dt.date),
            "clock": column([time(8, 30), time(12), time(17, 45)]),
            "lag": column(days - days[0]),
            "zoned": column(days.dt.tz_localize("Europe/Oslo")),
            "arrow_date": column(days.dt.date, "date32[pyarrow]"),
            "arrow_lag": column(days - days[0], "duration[s][pyarrow]"),
        }
    )
    table = table.astype({"digits": object}).rename_axis("key")
    rows = table.mask(np.eye(*table.shape, dtype=bool))
    return rows, RBMImputer(updates=5, random_state=0).fit(rows)


def test_a_fill_has_its_columns_type_even_if_no_cell_shows_it(of_many_types):
    rows, imputer = of_many_types
    filled = imputer.transform(rows)
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows, check_exact=True)
    for at, name in enumerate(rows):
        fill, row = filled[name].iloc[at], rows.iloc[at]
        assert type(fill) is type(rows[name].iloc[-1]), name
        assert imputer.transform(rows[at : at + 1])[name].iloc[0] == fill, name
        assert imputer.transform(row.to_dict())[name] == fill, name
        assert imputer.transform(row).index.equals(rows.columns)
    assert filled.padded.isin(["01", "02"]).all()


def test_a_mean_changes_no_long_whole_number(of_many_types):
    rows, imputer = of_many_types
    means = imputer.model_.impute(rows, fill="mean")
    assert means.long[1:].tolist() == rows.long[1:].tolist() and means.small.dtype == "Float64"


def test_a_polars_frame_keeps_its_schema():
    rows = pl.from_pandas(ROWS).with_columns(
        pl.col("day").dt.date(),
        pl.col("grade").cast(pl.Enum([*"cab"])),
        price=pl.col("size").cast(pl.Decimal(8, 2)),
    )
    filled = RBMImputer(updates=5).fit_transform(rows)
    assert filled.schema == rows.schema and not filled.null_count().to_numpy().any()
    assert isinstance(RBMOutlierDetector(updates=5).fit(rows).anomalies(rows), pl.DataFrame)


def test_an_array_may_hold_text():
    rows = ROWS[["size", "town"]].to_numpy(object)
    filled = RBMImputer(updates=5).fit_transform(rows)
    assert {*filled[:, 1]} == {"Oslo", "Rome"} and np.isfinite(filled[:, 0].astype(float)).all()
    assert {*map(type, RBMImputer(updates=5).fit_transform(rows.tolist())[:, 0])} == {float}


@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_names_an_arrays_columns(output, kind):
    imputer = RBMImputer(updates=5).set_output(transform=output)
    filled = imputer.fit_transform(ROWS[["size", "weight"]].to_numpy())
    assert isinstance(filled, kind) and [*filled.columns] == ["x0", "x1"]


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_keeps_each_column_under_its_name(output, imputer):
    wanted = imputer.transform(ROWS)
    imputer = pickle.loads(pickle.dumps(imputer)).set_output(transform=output)
    mixed_up = ROWS.iloc[:, ::-1].assign(other=1)
    for rows in (mixed_up, pl.from_pandas(mixed_up), mixed_up.iloc[0], dict(mixed_up.iloc[0])):
        filled = imputer.transform(rows)
        assert type(filled).__module__.startswith(output) and [*filled.columns] == [*ROWS]
        assert filled["size"].to_numpy() == pytest.approx(wanted["size"][: len(filled)].to_numpy())


def test_it_stands_in_a_pipeline():
    numbers = make_column_transformer(("passthrough", ["size", "weight"]))
    pipeline = make_pipeline(RBMImputer(updates=60, random_state=0), numbers, LinearRegression())
    size = np.random.default_rng(0).normal(size=200)
    assert pipeline.fit(ROWS, size).score(ROWS, size) > 0.85


@pytest.mark.parametrize("settings", [{}, {"fill": "mean"}, {"draw": True}], ids=str)
def test_a_rows_fills_do_not_depend_on_its_batch(settings, imputer):
    imputer = pickle.loads(pickle.dumps(imputer)).set_params(**settings)
    together = imputer.transform(ROWS)
    apart = pd.concat([imputer.transform(ROWS[at : at + 1]) for at in range(25)])
    pd.testing.assert_frame_equal(apart, together[:25], check_dtype=False, rtol=1e-9)
    pd.testing.assert_frame_equal(imputer.transform(ROWS[::-1]), together[::-1], rtol=1e-9)


def test_one_row_may_be_a_dict_or_a_series(imputer, detector):
    filled, scores = imputer.transform(ROWS), detector.score_samples(ROWS)
    for at in range(12):
        row = ROWS.iloc[at]
        for given in (row, row.to_dict(), row.dropna().to_dict()):
            found = pd.DataFrame([dict(imputer.transform(given))]).astype(ROWS.dtypes)[ROWS.columns]
            pd.testing.assert_frame_equal(found, filled[at : at + 1].reset_index(drop=True))
            assert detector.score_samples(given) == pytest.approx([scores[at]])
    assert imputer.transform(row).name == row.name and len(detector.anomalies(row)) == 1
    with pytest.raises(RbmlabError, match="size"):
        imputer.transform(row.rename({"size": "sise"}))


def test_predictions_follow_the_p_values_or_the_contamination(detector):
    assert (detector.predict(ROWS) == -1).tolist() == (detector.p_values(ROWS) <= 0.05).tolist()
    found = detector.anomalies(ROWS)
    assert (found.strange_columns != "").equals(found.p_value <= 0.05)
    assert (RBMOutlierDetector(0.1, updates=5).fit_predict(ROWS) == -1).sum() == 20


def test_bad_arguments_are_refused():
    with pytest.raises(RbmlabError, match="contamination must be"):
        RBMOutlierDetector(0.7).fit(ROWS)
    with pytest.raises(RbmlabError, match="fill"):
        RBMImputer("median").fit(ROWS)
    with pytest.raises(RbmlabError, match="either a draw or the mean"):
        RBMImputer("mean", draw=True).fit(ROWS)


@pytest.mark.parametrize(
    ("rows", "advice"),
    [(pl.from_pandas(ROWS).lazy(), "collect"), (ROWS.to_dict("records"), "pandas.DataFrame")],
)
def test_rows_that_are_no_table_yet_get_advice(rows, advice, imputer, detector):
    for use in (RBMImputer().fit, imputer.transform, detector.score_samples):
        with pytest.raises(RbmlabError, match=advice):
            use(rows)


def test_what_it_saves_fills_alike_and_refuses_to_sample(imputer):
    imputer.save("model.ckpt")
    loaded = rbmlab.load("model.ckpt")
    pd.testing.assert_frame_equal(loaded.impute(ROWS), imputer.transform(ROWS))
    assert loaded.anomalies(ROWS).p_value.between(0, 1).all()
    with pytest.raises(RbmlabError, match="does not train its RBM"):
        loaded.sample()


def test_a_synthesizer_also_fills_and_scores_and_keeps_no_rows_once_it_has():
    model = RBMSynthesizer(8, epochs=3, config={"model.cell_updates": 20}, random_state=0).fit(ROWS)
    assert model.impute(ROWS).notna().all(axis=None) and len(model.anomalies(ROWS)) == 200
    assert {*vars(model.model_.cells)} == {"coding", "conditionals", "detector"}
