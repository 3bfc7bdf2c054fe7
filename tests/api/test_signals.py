"""Our signals and log records. They carry no arguments and no results."""

import logging

import pytest

from django_leases import LeaseLost, lease, pause, register_routine, signals
from django_leases.models import Action
from django_leases.testing import drain
from tests.api.support import declare, row
from tests.api.tasks import call_provider, fail, work

SECRET = "hunter2"


@pytest.fixture
def heard(db, caplog):
    """Each event's details, once it is seen that its log record has the same, and that neither has the secret."""
    caplog.set_level(logging.DEBUG)
    events, all_four = [], [value for value in vars(signals).values() if isinstance(value, signals.Event)]

    def receiver(signal, sender, **details):
        events.append({"event": signal.name, **details})

    def heard():
        records = [vars(record) for record in caplog.records if hasattr(record, "event")]
        assert [{key: record[key] for key in event} for record, event in zip(records, events, strict=True)] == events
        assert SECRET not in caplog.text + repr(events)
        return events

    for signal in all_four:
        signal.connect(receiver)
    yield heard
    for signal in all_four:
        signal.disconnect(receiver)


def test_success_and_failure_emit_nothing_of_ours(heard):
    work.enqueue(SECRET)
    fail.enqueue(SECRET)
    assert drain() == 2
    assert heard() == []


def test_deferred(heard, ran):
    result = call_provider.enqueue(SECRET, retry_after="7", pause="site")
    drain()
    details = {"action_id": int(result.id), "func": call_provider.module_path, "delay": 7, "pause": "site"}
    assert heard() == [{"event": "action_deferred", **details}]


def test_stranded_is_reported_once_and_the_action_keeps_its_place(heard, ran, configure):
    configure(STRANDED_AFTER=60)
    with lease("one:a"):
        result = work.enqueue(SECRET, ["one:a"])
        drain(50)
        assert heard() == []
        work.enqueue("later", ["one:a"])
        drain(20)
        drain()
    details = {"action_id": int(result.id), "func": work.module_path, "scopes": ("one:a",)}
    assert heard() == [{"event": "action_stranded", **details}]
    assert row(result).stranded
    drain()
    assert ran == [SECRET, "later"]


def test_lease_lost(heard):
    with lease("one:a") as held:
        Action.with_callers.update(expires_at=1)
        drain()
    (event,) = heard()
    assert (event["event"], event["action_id"], event["scopes"]) == ("lease_lost", None, ("one:a",))
    assert (event["token"], held.lost) == (held.token, True)


def test_an_action_that_is_stopped_for_a_lost_lease_reports_it(heard):
    @declare(max_crashes=0)
    def body(secret):
        raise LeaseLost

    result = body.enqueue(SECRET)
    drain()
    assert [(event["event"], event["action_id"]) for event in heard()] == [("lease_lost", int(result.id))]


def test_chain_collapsed(heard, django_capture_on_commit_callbacks):
    pause("site")
    register_routine("sync", work, [SECRET], every=3600)
    copy = Action.objects.get()
    first, copy.pk = copy.pk, None
    copy.save()
    with django_capture_on_commit_callbacks(execute=True):
        drain()
    (event,) = heard()
    assert (event["event"], event["routine"], event["kept"]) == ("chain_collapsed", "sync", copy.pk)
    assert [*event["cancelled"]] == [first]


def test_a_receiver_that_raises_harms_no_action(ran):
    def receiver(**kwargs):
        raise RuntimeError

    signals.action_deferred.connect(receiver)
    try:
        call_provider.enqueue("a")
        assert drain(60) == 2
    finally:
        signals.action_deferred.disconnect(receiver)
