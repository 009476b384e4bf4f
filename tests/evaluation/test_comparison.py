"""`rbmlab.compare` and `rbmlab compare`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rbmlab
from tests.defaults.tables import saved
from tests.modalities.table.helpers import orders

TRAIN, REAL, FRESH = (orders(800, seed).drop(columns="sent") for seed in range(3))


def test_fresh_rows_pass_and_their_keys_do_not_give_them_away():
    scores = rbmlab.compare(REAL, FRESH.assign(order_id=FRESH.order_id + 10**6), TRAIN)
    assert scores["detection_auc"] == pytest.approx(0.5, abs=0.05) and scores["copied_share"] == 0
    assert scores["nearer_share"] == pytest.approx(0.5, abs=0.05)
    assert scores["left_out"] == ["order_id"]


def test_copies_are_counted_whatever_their_keys_and_types():
    mixed = pd.concat([TRAIN[:200], FRESH[200:]]).assign(
        order_id=0, goods=lambda t: t.goods.astype(str)
    )
    scores = rbmlab.compare(REAL, pl.from_pandas(mixed[mixed.columns[::-1]]), TRAIN)
    assert scores["copied_share"] == 0.25 and scores["nearer_share"] == pytest.approx(
        0.625, abs=0.04
    )


def test_near_copies_are_nearer():
    scores = rbmlab.compare(REAL, TRAIN.assign(goods=TRAIN.goods + 0.01), TRAIN)
    assert scores["copied_share"] == 0 and scores["nearer_share"] > 0.95


def test_filled_gaps_are_seen_and_named():
    scores = rbmlab.compare(REAL, FRESH.assign(refund=np.resize(FRESH.refund.dropna(), len(FRESH))))
    worst = scores["worst_columns"][0]
    assert scores["detection_auc"] > 0.8 and scores["nearer_share"] is None
    assert (worst["column"], worst["where"], worst["synthetic_share"]) == (
        "refund",
        "refund is empty",
        0,
    )
    assert worst["real_share"] == REAL.refund.isna().mean()


def test_a_broken_pair_is_named_though_its_columns_are_right():
    scores = rbmlab.compare(REAL, FRESH.assign(region=FRESH.region.to_numpy()[::-1]))
    assert scores["worst_pairs"][0]["columns"] == ["shop", "region"]
    assert scores["worst_columns"][0]["distance"] < 0.1 < scores["worst_pairs"][0]["distance"]


def test_the_distance_is_the_total_variation():
    real, synthetic = (pd.DataFrame({"x": [*"a" * n, *"b" * (100 - n)]}) for n in (70, 40))
    assert rbmlab.compare(real, synthetic)["worst_columns"][0]["distance"] == pytest.approx(0.3)


def test_times_at_night_are_seen():
    days, minutes = np.random.default_rng(0).integers(0, [[900], [480]], (2, 1000))
    real = pd.DataFrame({"at": pd.to_datetime(days * 1440 + 540 + minutes, unit="m")})
    scores = rbmlab.compare(real[:500], real[500:] + pd.Timedelta(hours=10))
    assert scores["detection_auc"] > 0.95 and scores["worst_columns"][0]["column"] == "at (hour)"


def test_rare_categories_count_as_one():
    def jobs(seed, rare):
        common = np.random.default_rng(seed).choice([*"abc"], 400)
        return pd.DataFrame({"job": [*common, *rare]})

    own = [f"job {n}" for n in range(15)] * 3
    scores = rbmlab.compare(jobs(0, own), jobs(1, ["_rare_"] * 45), jobs(2, own))
    assert scores["detection_auc"] < 0.56 and "job 1" not in json.dumps(scores)


def test_another_tools_ways_of_writing_are_no_difference():
    real, made = (rows.assign(state=rows.state == "kept") for rows in (REAL, FRESH))
    made = made.astype({"state": int}).assign(placed=made.placed.mask(made.index < 2, "_RARE_"))
    assert rbmlab.compare(real, made)["detection_auc"] < 0.56
    with pytest.warns(rbmlab.RbmlabWarning, match="All real rows are training rows"):
        rbmlab.compare(real, made, real)


def test_the_command_writes_figures_or_a_page(cli):
    evil = "<script>x</script>"
    for name, rows in {"real": REAL, "train": TRAIN}.items():
        saved(rows.replace({"east": evil}), f"{name}.csv")
    FRESH.replace({"east": evil}).to_parquet("made.parquet")
    line = "compare --real real.csv --synthetic made.parquet --train train.csv --output"
    assert "It is hard to tell 800 synthetic rows" in cli(f"{line} scores.json")
    assert json.loads(Path("scores.json").read_text()) == rbmlab.compare(
        "real.csv", "made.parquet", "train.csv"
    )
    cli(f"{line} scores.html")
    page = Path("scores.html").read_text()
    assert (
        "no nearer to the training rows" in page and "&lt;script&gt;" in page and evil not in page
    )
    assert "Too many are copies" in cli(
        "compare --real real.csv --synthetic train.csv --train train.csv"
    )


def test_what_cannot_be_compared_is_refused_or_pointed_out(cli, refused):
    line = f"compare --real {saved(REAL, 'real.csv')} --synthetic"
    assert "only 5 synthetic rows" in refused(f"{line} {saved(FRESH[:5])}")
    assert "none of the columns" in refused(f"{line} {saved({'other': range(50)})}")
    assert "t.csv: 'many' at" in refused(f"{line} {saved(FRESH.assign(goods='many'))}")
    assert ".json or .html" in refused(f"{line} real.csv --output real.csv")
    assert "lack 'goods'" in cli(f"{line} {saved(FRESH.drop(columns='goods'))}")
