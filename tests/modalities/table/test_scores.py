"""Anomaly scores that a reader would accept."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from rbmlab import RBMOutlierDetector
from rbmlab.modalities.table.cells.mixture import Mixture
from rbmlab.model.anomalies import p_values, threshold
from tests.defaults.tables import RBM, saved
from tests.helpers import BY_GIBBS

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def pumps(count, seed=0):
    rng = np.random.default_rng(seed)
    load, kind = rng.normal(50, 12, count), rng.choice(["big", "small", "old"], count)
    return pd.DataFrame(
        {
            "load": load.round(1),
            "heat": (35 + load / 2 + rng.normal(0, 0.1, count)).round(2),
            "noise": rng.normal(70 + 5 * (kind == "old"), 2).round(1),
            "flow": rng.normal(20, 2, count).round(1),
            "kind": kind,
            "site": np.where(rng.random(count) < 0.9, kind, "spare"),
        }
    )


def fitted(rows):
    return RBMOutlierDetector(updates=100, random_state=0).fit(rows)


def first(detector, rows):
    found = detector.anomalies(rows)
    return found.anomaly_score.idxmax(), found.strange_columns[found.anomaly_score.idxmax()]


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_row_seven_deviations_off_a_line_ranks_first(is_seen):
    rows = pumps(700)
    rows.loc[7, "heat"] = round(35 + rows.load[7] / 2 + 0.7, 2)
    row, columns = first(fitted(rows if is_seen else pumps(700, 1)), rows)
    assert row == 7 and columns in ("heat", "load")


@pytest.mark.parametrize(("noise", "others"), [(0.025, 0), (0.15, 10), (0.5, 10)])
def test_it_does_so_however_tight_the_line_and_whatever_stands_beside_it(noise, others):
    rng = np.random.default_rng(1)
    x, errors = rng.normal(size=(2, 1000))
    errors[7] = -7 * np.sign(x[7])
    rows = pd.DataFrame(np.c_[x, x + noise * errors, np.exp(rng.normal(0, 0.3, (1000, others)))])
    row, columns = first(fitted(rows), rows)
    assert row == 7 and columns.split(";")[0] in ("0", "1")


def test_many_training_rows_off_a_line_do_not_excuse_each_other():
    rows = pumps(1000)
    rows.loc[:39, "heat"] = (35 + rows.load / 2 + np.resize([0.8, -0.8], 1000)).round(2)
    assert {*fitted(rows).anomalies(rows).anomaly_score.nlargest(40).index} == {*range(40)}


@pytest.mark.parametrize("is_seen", [False, True])
@pytest.mark.parametrize("filled_for", ["old", "none"])
def test_a_cell_that_is_filled_where_it_is_always_empty_ranks_first(filled_for, is_seen):
    clean, rows = (
        own.assign(repair=own.flow.sample(frac=1, random_state=0).to_numpy())
        for own in (pumps(700, 1), pumps(700))
    )
    for own in (clean, rows):
        own.loc[own.kind != filled_for, "repair"] = np.nan
    rows.loc[odd := rows.index[rows.kind == "big"][0], "repair"] = 20
    row, columns = first(fitted(rows if is_seen else clean), rows)
    assert row == odd and "repair" in columns


def test_spoiled_rows_among_the_training_rows_come_first():
    rows = pumps(800)
    rows.loc[0:3, "flow"], rows.loc[4:7, "heat"], rows.loc[8:11, "noise"] = 200, 0, 99
    rows.loc[12:15, "heat"] += 3
    found = fitted(rows).anomalies(rows)
    assert {*found.anomaly_score.nlargest(16).index} == {*range(16)}
    named = found.strange_columns[:12].str.split(";").str[0]
    assert named.tolist() == ["flow"] * 4 + ["heat"] * 4 + ["noise"] * 4


def test_a_later_hour_is_not_strange_but_another_century_is():
    rows = pumps(1000).assign(time=pd.date_range("2024-03-01", periods=1000, freq="h"))
    detector = fitted(rows[:600])
    found = detector.anomalies(rows[600:])
    assert (found.p_value <= 0.05).mean() < 0.1 and found.strange_columns.str.contains(
        "time"
    ).sum() < 5
    rows.loc[700, "time"] = pd.Timestamp("1924-03-01")
    assert first(detector, rows[600:]) == (700, "time")


@pytest.mark.parametrize("gaps", [0, 0.15])
def test_a_p_value_is_a_rate_of_false_alarms(gaps):
    rows = pumps(8000)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < gaps)
    found = fitted(rows[:2000]).p_values(rows[2000:])
    for level, margin in {0.02: 0.015, 0.1: 0.04, 0.5: 0.08}.items():
        assert (found <= level).mean() == pytest.approx(level, abs=margin)


@pytest.mark.parametrize("flags", ["", "--data.bins null", BY_GIBBS])
def test_the_command_gives_p_values_with_or_without_a_cell_model(flags, cli):
    cli(f"{RBM} {saved(pumps(3000))} {flags}")
    cli(f"score --ckpt_path run --input {saved(pumps(2000, 1), 'new.csv')} --output o.csv")
    assert (pd.read_csv("o.csv").p_value <= 0.1).mean() == pytest.approx(0.1, abs=0.05)


def test_p_values_and_the_threshold_have_their_worked_values():
    held_out = np.arange(1.0, 40)
    assert p_values(np.array([0, 1, 38, 38.5, 99]), held_out) == pytest.approx(
        np.array([40, 40, 3, 2, 1]) / 40
    )
    assert threshold(held_out) == 38 and threshold(held_out[:5]) == 5


def test_a_mixture_measures_a_row_with_gaps_by_the_covariance_of_its_other_cells():
    rng = np.random.default_rng(0)
    covariance, centres = np.cov(rng.normal(size=(4, 9))), rng.normal(size=(3, 4))
    rows = np.where(rng.random((30, 4)) < [0, 0.4, 0.4, 0.4], np.nan, rng.normal(size=(30, 4)))
    wanted = [
        cdist(
            row[None, at], centres[:, at], "mahalanobis", VI=np.linalg.inv(covariance[at][:, at])
        ).min()
        for row, at in zip(rows, ~np.isnan(rows), strict=True)
    ]
    assert Mixture(centres, np.linalg.inv(covariance)).distances(rows) ** 0.5 == pytest.approx(
        wanted
    )


def test_no_centre_of_a_mixture_is_a_few_peoples():
    rows = np.r_[np.full((40, 2), 50.0), np.random.default_rng(0).normal(size=(200, 2))]
    people = np.r_[np.arange(40) % 4, 4 + np.arange(200)]
    assert np.abs(Mixture.fit(rows[39:], people[39:], 5, 5).centres).max() < 3
    assert np.abs(Mixture.fit(np.roll(rows, -39, 0), np.roll(people, -39), 5, 5).centres).max() < 40
