"""Which relations and rules are found, and that rows come back from their states."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.core.random import seeded
from rbmlab.data.privacy import roundest
from rbmlab.modalities.table.formulas import bits
from tests.helpers import repeatable
from tests.modalities.table.helpers import encoder_of, orders

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

ROWS = 900


def columns(seed=0):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(10**6, size=ROWS), "min")
    return pd.DataFrame(
        {
            "a": rng.lognormal(3, 1, ROWS).round(2),
            "b": rng.normal(50, 20, ROWS).round(2),
            "c": rng.uniform(1.4, 2.1, ROWS).round(2),
            "n": rng.integers(0, 9, ROWS),
            "off": rng.choice([0, 0.05, 0.1, 0.2], ROWS),
            "from": rng.choice([*"pqrs"], ROWS),
            "to": rng.choice([*"tuvwx"], ROWS),
            "start": start,
        }
    )


RULES = {
    "sum": lambda t: (t.a + t.b).round(2),
    "difference": lambda t: (t.a - t.b + 7).round(2),
    "weighted": lambda t: (0.3 * t.a + 0.7 * t.b).round(2),
    "tax": lambda t: (t.a * 1.19).round(2),
    "product": lambda t: (t.n * t.a).round(2),
    "product and sum": lambda t: (t.n * t.a + t.b).round(2),
    "discount": lambda t: (t.n * t.a * (1 - t.off)).round(2),
    "tariff": lambda t: (9.9 + t.a * t["from"].map(ord).sub(100).mul(0.037)).round(2),
    "ratio": lambda t: (t.a / t.c**2).round(3),
    "unrounded": lambda t: t.a / 3 + t.b / 7,
    "unless cancelled": lambda t: (t.a + t.b).round(2).where(t["from"] != "p", 0),
    "bracket": lambda t: pd.cut(t.b, [-np.inf, 30, 45, 70, np.inf], labels=[*"DCBA"]).astype(str),
    "route": lambda t: (t["from"].map(ord) * t.to.map(ord)) ** 2 % 997,
    "end": lambda t: t.start + pd.to_timedelta(t.n * 7, "min"),
    "month": lambda t: t.start.dt.month,
    "day's name": lambda t: t.start.dt.day_name(),
}


def shuffled_states(encoder, table):
    """Rows whose fields are independent, so that only the coding can keep a relation."""
    [(name, block)] = encoder.encode(table).items()
    for at, (_, units) in enumerate(encoder.spans([]).values()):
        block[:, units] = block[np.random.default_rng(at).permutation(len(block))][:, units]
    return encoder.typed(encoder.decode({name: block.nan_to_num()}, seeded()))


@pytest.mark.parametrize("rule", RULES)
def test_an_exact_rule_is_kept_by_the_coding_alone(rule):
    table = columns().assign(y=RULES[rule])
    rows = shuffled_states(encoder_of(table), table).dropna()
    rows = rows[rows.y != 0] if rule == "unless cancelled" else rows
    wanted = RULES[rule](rows.assign(**{"from": "q"}) if rule == "unless cancelled" else rows)
    holds = (
        np.isclose(rows.y, wanted, 2e-3, 0.011) if wanted.dtype.kind == "f" else rows.y == wanted
    )
    assert len(rows) > ROWS / 2 and holds.mean() > 0.99


@pytest.mark.parametrize("items", [3, 25])
def test_the_total_of_a_questionnaire(items):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (ROWS, items))).add_prefix("q")
    table["score"] = table.sum(axis=1)
    rows = shuffled_states(encoder_of(table), table)
    assert (rows.score == rows.drop(columns="score").sum(axis=1)).all()


def test_a_chain_of_rounded_rules_is_kept_whole():
    table = columns().assign(hours=lambda t: 20 + t.n * 2.5)[["hours", "a"]]

    def paid(rows):
        gross = (rows.hours * rows.a).round(2)
        tax, pension = (0.233 * gross).round(2), (0.05 * gross).round(2)
        return rows.assign(
            gross=gross, tax=tax, pension=pension, net=(gross - tax - pension).round(2)
        )

    rows = shuffled_states(encoder_of(paid(table)), paid(table))
    assert np.allclose(rows.gross, rows.hours * rows.a, 0, 0.0051)
    assert np.allclose(rows.net, rows.gross - rows.tax - rows.pension, 0, 1e-6)


def test_a_power_law_that_fails_at_0_is_no_rule():
    table = columns().assign(off=lambda t: t.off.clip(0, 0.1))[["n", "a", "off"]]
    table = table.assign(y=RULES["discount"])
    rows = shuffled_states(encoder_of(table), table)
    assert np.isclose(rows.y, RULES["discount"](rows), 0, 0.011).mean() > 0.99


def test_a_sum_is_found_among_gaps_and_mistakes():
    table, rng = columns().assign(y=RULES["sum"]), np.random.default_rng(1)
    table.loc[::40, "y"] *= 10
    table = table.mask(rng.random(table.shape) < 0.15)
    rows = shuffled_states(encoder_of(table), table).dropna(subset=["a", "b", "y"])
    assert np.isclose(rows.y, rows.a + rows.b).mean() > 0.95


def test_hours_and_minutes_add_up_round_the_clock():
    rng = np.random.default_rng(0)
    planned, delay = rng.integers(300, 1440, ROWS), rng.integers(0, 120, ROWS)

    def written(minutes):
        return minutes % 1440 // 60 * 100 + minutes % 60

    table = pd.DataFrame(
        {"plan": written(planned), "late": delay, "left": written(planned + delay)}
    )
    rows = shuffled_states(encoder_of(table), table)
    assert (rows.left == written(rows.plan // 100 * 60 + rows.plan % 100 + rows.late)).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [25, 120, ROWS])
def test_independent_columns_have_no_relation(seed, rows):
    assert not encoder_of(columns(seed)[:rows]).relations()


def test_what_is_found_is_listed_in_words():
    lines = encoder_of(orders()).relations()
    assert {"region follows from shop", "sent = placed + 1 day to 7 days"} <= {*lines}
    assert {"total = goods + postage", "total = postage + goods"} & {*lines}
    assert any(line.startswith("never") and "refund" in line and "reason" in line for line in lines)


def test_an_order_without_a_formula_is_a_rule():
    low, high = np.sort(np.random.default_rng(0).integers(0, 500, (2, ROWS)), 0)
    assert encoder_of({"done": low, "planned": high}).relations() == ["done ≤ planned"]


def test_no_rule_holds_what_fewer_than_five_people_have():
    shops = [*np.arange(8).repeat(40), 8, 8, 8]
    rent = np.array([100, 250, 130, 900, 410, 777, 205, 660, 31_337])[shops]
    state = encoder_of({"shop": [f"s{n}" for n in shops], "rent": rent}).state()
    assert "s8" not in str(state) and "31337" not in str(state) and "3.1337" not in str(state)


@repeatable(15)
@given(st.integers(0, 10**6), st.integers(30, 400), st.sampled_from([0, 0.2]))
def test_a_row_keeps_its_states_through_decoding(seed, count, gaps):
    table = orders(count, seed)[["shop", "region", "placed", "goods", "state", "refund"]]
    table = table.mask(np.random.default_rng(seed).random(table.shape) < gaps)
    encoder = encoder_of(table, public=True)
    blocks = encoder.encode(table)
    again = encoder.decode(blocks, seeded())
    assert (again.isna() == table.isna()).all(axis=None)
    assert again.shop.fillna("").tolist() == table.shop.fillna("").tolist()
    assert (encoder.encode(again)["categorical"] == blocks["categorical"]).float().mean() > 0.99


@pytest.mark.parametrize(
    ("draw", "step", "entropy"),
    [
        (
            lambda rng: rng.normal(size=4000).round(2),
            0.01,
            np.log2((2 * np.pi * np.e) ** 0.5 / 0.01),
        ),
        (lambda rng: rng.integers(8, size=4000).astype(float), 1, 3),
        (lambda rng: np.zeros(4000), 1, 0),
    ],
)
def test_bits_are_the_entropy(draw, step, entropy):
    assert bits(draw(np.random.default_rng(0)), step).mean() == pytest.approx(entropy, abs=0.1)


def test_the_roundest_number():
    assert [roundest(*ends) for ends in [(17.2, 23.9), (-1, 4), (0.123, 0.125)]] == [20, 0, 0.124]


def test_flags_that_agree_in_most_rows_have_no_formula():
    rng = np.random.default_rng(0)
    flags = rng.random((600, 1)) + 0.2 * rng.normal(size=(600, 20)) < 0.3
    fields = encoder_of(pd.DataFrame(flags * 1).add_prefix("flag ")).coding.fields
    assert not any(field.relation for field in fields.values())


def test_a_flag_that_is_mostly_like_another_is_left_to_the_machine():
    rng = np.random.default_rng(0)
    flag = rng.random(1500) < 0.3
    assert not encoder_of({"a": flag * 1, "b": (flag ^ (rng.random(1500) < 0.04)) * 1}).relations()


def test_a_few_people_with_many_rows_make_no_range():
    rng = np.random.default_rng(0)
    people = {"customer_id": np.arange(80), "town": rng.choice([*"abcdefghij"], 80)}
    people = pd.DataFrame(people).assign(height=rng.normal(170, 9, 80).round(1))
    rows = people.sample(3000, replace=True, random_state=0).assign(paid=rng.random(3000))
    assert not encoder_of(rows.reset_index(drop=True)).coding.rules.bounds
