"""Times keep their hours, weekdays, zones and ways of writing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.data.times import DAY
from rbmlab.modalities.table.calendars import CYCLES, Calendar
from rbmlab.modalities.table.coding import Coding
from tests.helpers import repeatable
from tests.modalities.table.helpers import fitted

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


@repeatable(40)
@given(
    st.lists(st.integers(-(10**9), 4 * 10**9), min_size=1),
    st.sampled_from([*CYCLES]),
    st.sampled_from([None, "+05:30"]),
)
def test_a_time_is_its_parts(seconds, cycle, zone):
    calendar, times = Calendar("t", zone, True, cycle), np.array(seconds, float)
    values = Coding(calendars=[calendar]).variables({"t": times})
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone or "UTC")
    wanted = {"weekday": local.day_of_week, "hour": local.hour, "month": local.month}
    assert all((values[f"t ({part})"] == wanted[part]).all() for part in wanted)
    assert (calendar.join("t (date)", values) % DAY == 0).all()
    assert (calendar.join("t (date)", values) == values["t (date)"]).all()
    assert (calendar.join("t", values) == times).all()


def office_hours(count=800):
    rng = np.random.default_rng(0)
    days = rng.choice(pd.bdate_range("2023-01-01", "2024-12-31"), count)
    quarters = rng.choice([*range(32, 48), *range(52, 68)], count)  # with a break for lunch
    return pd.Series(days + pd.to_timedelta(15 * quarters, "min"))


def in_office_hours(times):
    is_open = times.dt.hour.between(8, 16) & (times.dt.hour != 12)
    return (is_open & (times.dt.day_of_week < 5) & (times.dt.minute % 15 == 0)).all()


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_timestamps_keep_office_hours_and_their_type(zone):
    table = office_hours().dt.as_unit("ms").dt.tz_localize(zone).to_frame("at")
    rows = fitted(table, 3).sample(1000, random_state=0)
    assert rows["at"].dtype == table["at"].dtype and in_office_hours(rows["at"])
    assert rows["at"].between(*table["at"].agg(["min", "max"])).all()


def test_text_with_summer_time_keeps_its_hours_and_offsets():
    cells = office_hours().dt.tz_localize("Europe/Berlin").map(pd.Timestamp.isoformat)
    drawn = fitted({"at": cells}, 3).sample(1000, random_state=0)["at"]
    local = pd.to_datetime(drawn, utc=True).dt.tz_convert("Europe/Berlin")
    assert in_office_hours(local) and drawn.tolist() == [time.isoformat() for time in local]


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M", "%Y%m%d", "%H:%M", "%Y-%m"])
def test_text_is_written_as_it_was(form):
    drawn = fitted({"at": office_hours().dt.strftime(form)}, 2).sample(300, random_state=0)["at"]
    assert pd.to_datetime(drawn, format=form).dt.strftime(form).tolist() == drawn.tolist()


def test_fractions_of_seconds_stay():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**9, size=500), "ms")
    end = start + pd.to_timedelta(rng.integers(20, 400, 500), "ms")
    table = pd.DataFrame({"start": start, "end": end}).map(
        lambda t: t.isoformat(" ", "milliseconds")
    )
    rows = fitted(table, 3).sample(500, random_state=0)
    assert rows.end.str.fullmatch(r".*:\d\d\.\d{3}").all()
    took = (pd.to_datetime(rows.end) - pd.to_datetime(rows.start)).dt.total_seconds()
    assert took.between(0.019, 0.401).all()


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_days_of_the_month_stay(frequency):
    days = pd.Series(pd.date_range("2005-01-01", periods=200, freq=frequency)).repeat(2)
    rows = fitted(pd.DataFrame({"due": days, "n": np.arange(400) % 7}), 3).sample(
        500, random_state=0
    )
    assert rows.due.isin(days).all() and rows.due.nunique() > 100


def test_a_date_that_follows_another_keeps_its_own_weekdays():
    rng, table = np.random.default_rng(0), office_hours().dt.floor("D").to_frame("asked")
    table["done"] = [day + pd.offsets.BDay(rng.integers(1, 9)) for day in table.asked]
    rows = fitted(table, 10).sample(1000, random_state=0)
    assert (rows.done.dt.day_of_week < 5).all() and (rows.done - rows.asked).dt.days.between(
        1, 12
    ).all()


def test_a_range_of_one_day_has_that_whole_day():
    model = fitted({"at": office_hours()}, 3)
    for day in ("2024-03-05", "2024-03-05"), "2024-03-05..2024-03-05":
        drawn = model.sample(50, {"at": day}, random_state=0)["at"]
        assert in_office_hours(drawn) and (drawn.dt.strftime("%F") == "2024-03-05").all()


def test_times_of_five_rows_are_blurred_into_one_that_can_be_sampled():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=5), "s")
    model = fitted({"size": rng.normal(size=5), "closed": times}, 2)
    assert model.sample(3).closed.between(times.min(), times.max(), inclusive="neither").all()
    assert (model.sample(3, given={"closed": times[0]}).closed == times[0]).all()
