"""Users' own tests: drain() in a TestCase, and django-q2's sync=True."""

from datetime import timedelta

import pytest
from django.tasks import TaskResultStatus
from django.test import TestCase
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task, result

from django_leases import Defer, InvalidInput, db, lease, pause, register_routine, resume
from django_leases.models import Cluster
from django_leases.testing import drain
from tests.api import tasks
from tests.api.support import declare, fresh
from tests.app.models import Document


class DrainInATestCase(TestCase):
    def test_an_action_sees_the_tests_rows(self):
        Document.objects.create(title="draft")
        count = declare()(lambda: Document.objects.update(title="final")).enqueue()
        assert drain() == 1
        assert (fresh(count).return_value, Document.objects.get().title) == (1, "final")

    def test_time_moves_on_and_stays_there(self):
        tasks.echo.using(run_after=timezone.now() + timedelta(days=2)).enqueue()
        assert [drain(), drain(timedelta(days=1)), drain("25 h")] == [0, 0, 1]

    def test_time_that_another_test_has_moved_on_is_back(self):
        assert abs(db.now() - timezone.now().timestamp()) < 3600
        drain("7 d")

    test_time_that_this_test_has_moved_on_goes_back = test_time_that_another_test_has_moved_on_is_back

    async def test_an_async_test_can_lease_and_enqueue(self):
        async with lease("site") as held:
            assert held.scopes == {"site": 1}
        assert (await tasks.echo.aenqueue()).status == TaskResultStatus.READY


def test_until_moves_time_to_a_date(ran):
    for hours in 3, 1, 5:
        tasks.work.using(run_after=timezone.now() + timedelta(hours=hours)).enqueue(hours)
    drain(until=timezone.now() + timedelta(hours=4))
    assert ran == [1, 3]


def test_it_stops_at_each_tick_on_the_way(ran):
    register_routine("often", tasks.work, ["tick"], every=60)
    assert drain("10 min") == 10


def test_it_runs_what_actions_enqueue(ran):
    @declare()
    def count_down(number):
        ran.append(number)
        if number:
            count_down.enqueue(number - 1)

    count_down.enqueue(2)
    drain()
    assert ran == [2, 1, 0]


def test_very_short_deferrals_are_not_jumped_over(ran):
    tasks.call_provider.enqueue("a", retry_after=0.002, refusals=20)
    assert drain(3600) == 21


def test_the_tests_own_lease_outlasts_any_advance(ran):
    with lease("one:a") as held:
        tasks.work.enqueue("waits", ["one:a"])
        assert drain("1 h") == 0
    assert not held.lost
    assert drain() == 1


def test_an_endless_action_is_named_and_does_not_hang_the_test(db):
    @declare()
    def endless():
        raise Defer(0)

    endless.enqueue()
    with pytest.raises(RuntimeError, match="endless"):
        drain(60, most=5)


@pytest.mark.parametrize("options", [{"advance": -1}, {"until": 5}, {"advance": 1, "until": timezone.now()}])
def test_bad_input_is_refused(options):
    with pytest.raises(InvalidInput):
        drain(**options)


def ordinary():
    with lease("site") as held:
        return held.scopes


class TestSync:
    @pytest.fixture(autouse=True)
    def sync(self, db, monkeypatch):
        monkeypatch.setattr(Conf, "SYNC", True)

    def test_enqueue_returns_the_finished_result_and_sends_no_message(self):
        assert tasks.double.enqueue(2).return_value == [4, {"site": 1}]
        assert not OrmQ.objects.exists()
        assert not Cluster.objects.exists()

    def test_an_error_is_recorded(self):
        assert tasks.fail.enqueue().errors[0].exception_class is ValueError

    def test_enqueue_many_runs_all(self, ran):
        tasks.work.enqueue_many({"label": n} for n in range(5))
        assert ran == [0, 1, 2, 3, 4]

    def test_an_action_may_enqueue_into_its_own_full_scope(self, ran):
        declare(scopes=["one:a"])(lambda: [tasks.work.enqueue("inner", ["one:a"]).id, ran.append("outer")]).enqueue()
        assert ran == ["outer", "inner"]

    def test_limits_hold_and_whatever_frees_a_scope_runs_its_waiters(self, ran):
        pause("site")
        tasks.work.enqueue("resumed")
        assert not ran
        resume("site")
        with lease("one:a"):
            tasks.work.enqueue("released", ["one:a"])
            assert ran == ["resumed"]
        assert ran == ["resumed", "released"]

    def test_an_ordinary_task_can_lease(self):
        assert result(async_task(ordinary)) == {"site": 1}
