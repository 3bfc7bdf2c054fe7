"""django-q2's own `Schedule` rows."""

from datetime import UTC, datetime, timedelta

import pytest
from django_q.models import Schedule

from django_leases import db, snapshot
from django_leases.protocol import registration, schedules

pytestmark = pytest.mark.django_db
NINE = datetime(2027, 1, 5, 9, tzinfo=UTC)
AT_START_UP = NINE.replace(microsecond=123)
CRON, MINUTES, ONCE, WEEKLY = ({"schedule_type": kind} for kind in "CIOW")


def make(**fields):
    fields = {"func": "reports.send", "schedule_type": Schedule.DAILY, "next_run": AT_START_UP, **fields}
    Schedule.objects.bulk_create([Schedule(**fields)])  # saving a cron schedule would need croniter
    return Schedule.objects.latest("pk")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"name": "a"}, {"name": "b", "next_run": AT_START_UP + timedelta(hours=5)}),
        ({"next_run": NINE}, {"next_run": NINE + timedelta(days=1)}),
        ({"args": "1,'a'"}, {"args": '(1, "a")'}),
        ({"args": "1"}, {"args": "(1,)"}),
        ({"args": None, "kwargs": None}, {"args": "()", "kwargs": "{}"}),
        ({"kwargs": "x=1, y=2"}, {"kwargs": "{'y': 2, 'x': 1}"}),
        ({"args": "not ( Python", "kwargs": "{1"}, {"args": "not ( Python", "kwargs": "{1"}),
        ({**CRON, "cron": "0 6 * * MON"}, {**CRON, "cron": " 0  6 * * mon"}),
        ({**MINUTES, "minutes": None}, {**MINUTES, "minutes": 1}),
        ({"cluster": None}, {"cluster": "default"}),
    ],
)
def test_schedules_that_do_the_same_are_duplicates(one, other):
    older, newer = make(**one), make(**other)
    assert schedules.duplicates() == [[newer, older]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"func": "reports.Send"}),
        ({"args": "1"}, {"args": "'1'"}),
        ({"kwargs": "x=1"}, {"kwargs": "x=2"}),
        ({}, WEEKLY),
        ({"next_run": NINE}, {"next_run": NINE.replace(hour=17)}),
        ({**WEEKLY, "next_run": NINE}, {**WEEKLY, "next_run": NINE + timedelta(days=1)}),
        (ONCE, {**ONCE, "next_run": AT_START_UP + timedelta(days=1)}),
        ({**MINUTES, "minutes": 5}, {**MINUTES, "minutes": 10}),
        ({**CRON, "cron": "0 6 * * *"}, {**CRON, "cron": "0 7 * * *"}),
        ({}, {"cluster": "slow"}),
        ({}, {"hook": "reports.sent"}),
        ({}, {"repeats": 3}),
        ({"repeats": 3}, {"repeats": 0}),
        ({}, {"next_run": None}),
    ],
)
def test_schedules_that_differ_or_have_ended_are_not(one, other):
    make(**one), make(**other)
    assert schedules.duplicates() == []


def test_duplicates_are_reported_and_collapsed_only_when_asked():
    first, second, kept = make(), make(), make()
    other, other_kept = make(args="1"), make(args="1")
    registration.reconcile(since=db.now())
    assert snapshot()["schedules"] == {"duplicated": 2}
    assert schedules.collapse([]) == []
    assert schedules.collapse([kept.pk]) == [second.pk, first.pk]
    assert schedules.collapse() == [other.pk]
    assert set(Schedule.objects.all()) == {kept, other_kept}
