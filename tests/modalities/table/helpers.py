"""Made-up tables with rules, and short ways to learn them."""

import numpy as np
import pandas as pd

from rbmlab import RBMSynthesizer
from tests.helpers import load


def encoder_of(frame, **settings):
    return load(pd.DataFrame(frame), None, bins=32, **settings).splits.schema.encoder


def fitted(frame, epochs=30, **config):
    frame = pd.DataFrame(frame) if isinstance(frame, dict) else frame
    return RBMSynthesizer(48, epochs=epochs, random_state=0, config=config).fit(frame)


def orders(count=1500, seed=0):
    rng = np.random.default_rng(seed)
    shop = rng.choice(12, count, p=np.arange(1, 13) / 78)
    placed = pd.Timestamp("2023-01-02") + pd.to_timedelta(rng.integers(400, size=count), "D")
    goods, postage = rng.lognormal(3 + shop / 8, 0.5).round(2), rng.uniform(2, 30, count).round(2)
    is_back = rng.random(count) < 0.3
    columns = {
        "order_id": 52_000_000 + np.arange(count),
        "shop": [f"shop {n}" for n in shop],
        "region": np.array(["north", "east", "south"])[shop % 3],
        "placed": placed.strftime("%Y-%m-%d"),
        "sent": (placed + pd.to_timedelta(rng.integers(1, 8, count), "D")).strftime("%Y-%m-%d"),
        "goods": goods,
        "postage": postage,
        "total": (goods + postage).round(2),
        "state": np.where(is_back, "returned", "kept"),
        "reason": np.where(is_back, rng.choice(["size", "late"], count), None),
        "refund": np.where(is_back, rng.uniform(1, 20, count).round(2), np.nan),
    }
    return pd.DataFrame(columns)


def assert_rules_hold(rows):
    regions = np.array(["north", "east", "south"])[rows.shop.str[5:].astype(int) % 3]
    assert (rows.region == regions).all()
    assert (pd.to_datetime(rows.sent) - pd.to_datetime(rows.placed)).dt.days.between(1, 7).all()
    assert np.allclose(rows.total, rows.goods + rows.postage, atol=1e-6, rtol=0)
    assert (
        (rows.state == "returned").to_numpy() == rows[["reason", "refund"]].notna().to_numpy().T
    ).all()
    assert rows.order_id.is_unique
