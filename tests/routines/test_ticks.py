"""One chain over time: missed ticks, overlap, failures, pauses and `run_now`."""

from functools import partial

import pytest
from django.db import OperationalError

from django_leases import NotFound, cancel, pause, register_routine, resume, retry, unregister_routine
from django_leases.declare.declaration import MAX_CATCH_UP
from django_leases.models import Action
from django_leases.protocol import chains, registration
from django_leases.protocol.fence import fence
from django_leases.testing import drain
from tests.protocol.support import end, jump, moment, prolong, run, set_clock, take
from tests.routines.support import (
    HOUR,
    HOURLY,
    ZERO,
    deploy,
    during,
    either_overlap,
    fail,
    free,
    in_code,
    next_tick,
    pending,
    row,
    runs,
    state_of,
    sync,
    ticks,
)

pytestmark = pytest.mark.usefixtures("clock")


def hours(*numbers):
    return [number * HOUR for number in numbers]


@either_overlap
@pytest.mark.parametrize("missed", ["once", "skip", "all"])
def test_each_tick_runs_once_and_never_early(missed, overlap):
    register_routine("sync", sync, missed=missed, overlap=overlap, **HOURLY)
    drain(3.5 * HOUR)
    assert ticks() == hours(1, 2, 3)
    assert all(0 <= run.started - run.tick < 60 for run in runs)
    assert (row().generation, next_tick()) == (1, 4 * HOUR)


def test_the_first_run_of_a_cron_routine_is_its_next_time():
    register_routine("sync", sync, cron="15 7 * * 6", timezone="UTC")
    drain(5 * 86400)
    assert ticks() == [moment("2027-01-09T07:15Z") - ZERO]


@either_overlap
@pytest.mark.parametrize("trigger", [HOURLY, {"cron": "@hourly"}])
@pytest.mark.parametrize(("missed", "made_up"), [("once", [1]), ("skip", []), (" ALL ", [1, 2, 3, 4])])
def test_four_missed_ticks_follow_the_policy(missed, made_up, trigger, overlap):
    register_routine("sync", sync, missed=missed, overlap=overlap, **trigger)
    jump(4.5 * HOUR)
    drain(HOUR)
    assert ticks() == hours(*made_up, 5)


@pytest.mark.parametrize("trigger", [{"every": 60, "stagger": False}, {"cron": "* * * * *"}])
def test_catching_up_after_a_year_is_bounded_to_the_latest_ticks(trigger):
    register_routine("sync", sync, missed="all", **trigger)
    jump(year := 365 * 86400)
    run(take())
    assert next_tick() == year - (MAX_CATCH_UP - 1) * 60


def test_catching_up_in_the_repeated_hour_loses_no_tick():
    set_clock("2027-11-06T00:00Z")
    register_routine("sync", sync, cron="30 1 * * *", timezone="America/New_York", missed="all")
    set_clock("2027-11-07T06:10Z")
    drain(HOUR)
    assert ticks() == [moment(f"2027-11-0{day}T05:30Z") - ZERO for day in (6, 7)]


@pytest.mark.parametrize(("late", "ran"), [(20, 1), (90, 0)])
def test_skip_forgives_a_short_restart(late, ran):
    register_routine("sync", sync, missed="skip", **HOURLY)
    jump(HOUR + late)
    drain()
    assert len(runs) == ran


def test_a_tick_obeys_its_scopes_and_is_not_missed_for_having_waited():
    register_routine("sync", sync, missed="skip", **HOURLY)
    pause("one:sync")
    drain(3.5 * HOUR)
    assert not runs
    resume("one:sync")
    drain(HOUR)
    assert ticks() == hours(1, 4)


def test_a_body_that_outlasts_its_interval_starts_on_the_next_free_tick(settings):
    settings.LEASES = {**settings.LEASES, "LEASE_TTL": 1000}
    register_routine("sync", free, every=100, stagger=False)
    during.extend([partial(jump, 250)] * 3)
    drain(800)
    assert ticks() == [100, 400, 700]


@pytest.mark.parametrize(("overlap", "alongside"), [(True, True), (False, False)])
def test_only_overlap_lets_a_tick_start_while_the_last_one_runs(overlap, alongside, settings):
    settings.LEASES = {**settings.LEASES, "LEASE_TTL": 2 * HOUR}
    register_routine("sync", free, overlap=overlap, **HOURLY)
    seen = []
    during.append(lambda: seen.append(drain(1.5 * HOUR)))
    drain(HOUR)
    assert seen == [alongside]


def test_a_tick_waits_for_a_run_now_that_is_running():
    made = register_routine("sync", free, **HOURLY)
    made.run_now()
    prolong(by_hand := take(), 2 * HOUR)
    drain(HOUR + 5)
    assert not runs
    end(by_hand)
    drain(10)
    assert ticks() == hours(1)


@either_overlap
def test_a_failing_tick_is_retried_and_does_not_end_the_chain(overlap):
    register_routine("sync", free, overlap=overlap, **HOURLY)
    during.extend([fail, fail])
    drain(2.5 * HOUR)
    assert ticks() == hours(1, 1, 2)
    assert Action.objects.filter(state="failed").count() == 1


def test_retrying_a_failed_tick_by_hand_starts_no_second_chain():
    register_routine("sync", sync, **HOURLY)
    during.append(fail)
    drain(1.5 * HOUR)
    retry(row().last_action)
    drain(HOUR)
    assert ticks() == hours(1, 1, 2)
    assert next_tick() == 3 * HOUR


@either_overlap
def test_a_tick_whose_worker_dies_runs_again_on_the_same_chain(overlap):
    register_routine("sync", sync, overlap=overlap, **HOURLY)
    jump(HOUR)
    assert fence(take()) is None
    drain(1.5 * HOUR)
    assert ticks() == hours(1, 2)


def test_an_outage_between_a_tick_and_its_successor_still_makes_up_one(monkeypatch):
    register_routine("sync", sync, **HOURLY)
    with monkeypatch.context() as patch:
        patch.setattr(chains, "mend", lambda name: None)
        drain(HOUR + 60)
    jump(3 * HOUR)
    drain(HOUR)
    assert ticks() == hours(1, 2, 5)


def test_a_tick_is_not_lost_when_the_database_fails_at_its_fence(monkeypatch):
    def away(*args, **kwargs):
        raise OperationalError("The server has gone away.")

    register_routine("sync", sync, **HOURLY)
    jump(HOUR)
    with monkeypatch.context() as patch:
        patch.setattr(chains, "locked", away)
        run(take())
    assert ticks() == []
    drain(60)
    assert ticks() == hours(1)


def test_run_now_does_not_move_the_next_tick():
    made = register_routine("sync", sync, args=["by hand"], **HOURLY)
    (tick,) = pending()
    made.run_now()
    registration.run_now("sync")
    drain()
    assert [run[:2] for run in runs] == [("by hand", None)] * 2
    assert (pending(), row().last_tick) == ([tick], None)


def test_a_pause_outlasts_restarts_and_changes_and_is_not_made_up_for():
    in_code("sync", missed="all", **HOURLY).pause()  # no cluster has registered it yet
    deploy(sync={"missed": "all", **HOURLY})
    drain(2 * HOUR)
    deploy(sync={"missed": "all", "cron": "30 * * * *"})
    drain(2 * HOUR)
    assert not runs
    registration.resume_routine("sync")
    drain(HOUR)
    assert ticks() == hours(4.5)


def test_pausing_or_resuming_twice_changes_nothing_more_and_run_now_works_in_a_pause():
    made = register_routine("sync", sync, **HOURLY)
    before = pending()
    made.resume()
    assert pending() == before
    made.pause()
    made.pause()
    made.run_now()
    drain(2 * HOUR)
    assert ticks() == [None]


def test_pausing_and_resuming_mid_tick_leaves_one_chain():
    made = register_routine("sync", sync, **HOURLY)
    during.append(lambda: (made.pause(), made.resume()))
    drain(2.5 * HOUR)
    assert (ticks(), next_tick()) == (hours(1, 2), 3 * HOUR)


def test_clearing_a_scopes_backlog_spares_a_tick_that_is_not_due():
    register_routine("sync", sync, **HOURLY)
    (tick,) = pending()
    sync.enqueue()
    assert cancel(scope="one:sync") == 1
    assert state_of(tick) == "scheduled"


@pytest.mark.parametrize("operation", [registration.pause_routine, registration.resume_routine, registration.run_now])
def test_an_unknown_routine_is_refused_with_a_suggestion(operation):
    register_routine("sync", sync, **HOURLY)
    with pytest.raises(NotFound, match="Did you mean 'sync'"):
        operation("sinc")
    unregister_routine("sync")
    with pytest.raises(NotFound):
        operation("sync")
