from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from django_leases import InvalidInput, routine
from django_leases.declare import registry
from tests.routines.support import body, in_code, sync

NEW_YORK = "America/New_York"
JANUARY = datetime(2027, 1, 5, tzinfo=UTC)


def first(count, after=JANUARY, name="r", **trigger):
    return list(islice(in_code(name, **trigger).ticks(after), count))


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("15 7 * * 6", "UTC", "01-05T00:00", "01-09T07:15 01-16T07:15"),
        ("30 2 * * *", NEW_YORK, "03-13T00:00", "03-13T07:30 03-14T07:00 03-15T06:30"),
        ("0,30 2,3 * * *", NEW_YORK, "03-14T00:00", "03-14T07:00 03-14T07:30 03-15T06:00"),
        ("30 1 * * *", NEW_YORK, "11-07T00:00", "11-07T05:30 11-08T06:30"),
        ("30 1 * * *", NEW_YORK, "11-07T06:10", "11-08T06:30"),
        ("@hourly", NEW_YORK, "11-07T03:30", "11-07T04:00 11-07T05:00 11-07T06:00 11-07T07:00"),
        ("@hourly", NEW_YORK, "11-07T06:00", "11-07T07:00"),
        ("0 6 * * *", "Europe/Berlin", "10-30T00:00", "10-30T04:00 10-31T05:00"),
        ("@daily", "America/Santiago", "09-04T00:00", "09-04T04:00 09-05T04:00 09-06T03:00"),
        ("0 0 L * *", "UTC", "02-01T00:00", "02-28T00:00 03-31T00:00"),
        ("0 0 * * 5#2", "UTC", "01-05T00:00", "01-08T00:00 02-12T00:00"),
        ("0 0 13 * 5", "UTC", "01-05T00:00", "01-08T00:00 01-13T00:00 01-15T00:00"),
    ],
)
def test_cron_ticks_follow_the_local_clock(cron, zone, after, expected):
    times = [datetime.fromisoformat(f"2027-{text}Z") for text in [after, *expected.split()]]
    assert first(len(times) - 1, times[0], cron=cron, timezone=zone) == times[1:]
    # A chain finds each tick from the one before it.
    assert [first(1, time, cron=cron, timezone=zone)[0] for time in times[:-1]] == times[1:]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("@daily", "0 0 * * *"),
        (" @MidNight ", "0 0 * * *"),
        ("@hourly", "0 * * * *"),
        ("@WEEKLY", "0 0 * * 7"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        ("  0\t6  * *  mon-Fri\n", "0 6 * * 1-5"),
        ("0, 30 9 - 17 * jan *", "0,30 9-17 * 1 *"),
        ("* / 15 * * * *", "0,15,30,45 * * * *"),
        ("0 6 * * sat-sun", "0 6 * * 0,6"),
        ("0 6 * * sun-sun", "0 6 * * 0"),
    ],
)
def test_cron_is_read_as_people_type_it(typed, meant):
    assert first(20, cron=typed) == first(20, cron=meant)


@pytest.mark.parametrize("zone", ["america/new york", " AMERICA/NEW_YORK ", ZoneInfo(NEW_YORK), None])
def test_the_time_zone_is_read_as_typed_and_defaults_to_the_projects(zone, settings):
    settings.TIME_ZONE = "Asia/Tokyo" if zone else NEW_YORK
    assert first(1, cron="0 6 * * *", timezone=zone) == [JANUARY.replace(hour=11)]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "never fire"),
        ({"cron": "0 0 * * * *"}, "five fields"),
        ({"cron": "@reboot"}, "@daily"),
        ({"cron": ""}, "not empty"),
        ({"cron": "1," * 10_000}, "too long"),
        ({"cron": "@daily", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"cron": "@daily", "every": 60}, "exactly one"),
        ({}, "exactly one"),
        ({"every": 0.5}, "from 1 s"),
        ({"every": float("nan")}, "from 1 s"),
        ({"every": True}, "from 1 s"),
        ({"every": 60, "timezone": "UTC"}, "goes with cron"),
        ({"every": 60, "missed": "some"}, "once, skip, all"),
        ({"every": 60, "overlap": "no"}, "True or False"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_name_and_the_reason(options, reason):
    with pytest.raises(InvalidInput, match=f"'nightly'.*{reason}"):
        in_code("nightly", **options)
    assert not registry.routines


def needs_an_argument(tenant): ...


def takes_none(): ...


def test_a_misused_decorator_says_what_to_write():
    with pytest.raises(InvalidInput, match="needs a trigger"):
        routine(body)
    with pytest.raises(InvalidInput, match="register_routine"):
        routine(every=60)(sync)
    with pytest.raises(InvalidInput, match="tenant"):
        routine(every=60)(needs_an_argument)


def test_the_name_defaults_to_the_dotted_path_and_is_taken_once():
    assert routine(every=60)(takes_none).name == f"{__name__}.takes_none"
    with pytest.raises(InvalidInput, match="Two routines are named"):
        in_code(f"{__name__}.takes_none", every=60)


@pytest.mark.parametrize("every", [300, 300.0, " 300", " 5 MIN ", timedelta(minutes=5)])
def test_an_interval_is_read_as_typed(every):
    assert first(2, every=every, stagger=False) == [JANUARY.replace(minute=5), JANUARY.replace(minute=10)]


def test_an_interval_does_not_drift_or_repeat():
    times = first(5000, every=1.1)
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=1.1)}
    assert [first(1, time, every=1.1)[0] for time in times[-51:-1]] == times[-50:]


@pytest.mark.parametrize(("every", "spread"), [(300, 300), (86400, 3600)])
def test_700_routines_are_spread_over_the_interval_or_an_hour(every, spread):
    offsets = [(first(1, name=f"sync:{n}", every=every)[0] - JANUARY).total_seconds() for n in range(700)]
    tenths = Counter(int(offset / spread * 10) for offset in offsets)
    assert set(tenths) == set(range(10))
    assert max(tenths.values()) < 100


def test_the_offset_is_the_same_on_every_host_and_in_every_release():
    assert first(1, name="sync:42", every=3600) == [JANUARY + timedelta(seconds=2173.343)]
