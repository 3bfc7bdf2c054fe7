"""Locks that a caller's open transaction holds."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from django_leases import calls
from django_leases.calls import Call
from django_leases.models import Action
from django_leases.protocol import arrive, control
from django_leases.protocol.claim import Claim
from django_leases.protocol.release import Ending
from tests.harness import stays, wait_until
from tests.protocol.steps import ME, elsewhere, open_transaction, put, take

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.postgresql
def test_a_look_at_the_bell_that_must_wait_neither_repeats_nor_fails_the_enqueue():
    def enqueue():
        connection.cursor().execute("SET lock_timeout = '1ms'")
        return put("site")

    with ThreadPoolExecutor(1) as thread:
        with open_transaction(lambda: connection.cursor().execute("LOCK django_leases_line")):  # as VACUUM FULL does
            enqueued = thread.submit(elsewhere, enqueue)
            wait_until(Action.objects.exists)
            assert stays(lambda: Action.objects.count() == 1, 0.2)
        assert enqueued.result() == Action.objects.get().pk


@pytest.mark.server
def test_a_duplicate_key_in_a_slow_request_blocks_no_other_enqueue():
    put("site", key="k")
    if connection.vendor == "mysql":
        connection.cursor().execute("SET innodb_lock_wait_timeout = 1")
    with open_transaction(lambda: put("site", key="k")):
        arrive.insert(Call("other", "[[],{}]", *calls.place("default", {"one:x": 1})))
    connection.close()
    assert Action.objects.count() == 2


@pytest.mark.server
def test_cancelling_the_second_in_a_slow_request_does_not_hold_the_turnstile(settings):
    settings.LEASES = settings.LEASES | {"LEASE_TTL": 1}
    _, second, _ = put("site"), put("site"), put("site")
    Claim(ME).run()
    with open_transaction(lambda: control.cancel(second)):
        assert take()
        put("one:x")
        assert take()


@pytest.mark.server
def test_a_request_that_has_a_routine_locked_does_not_hold_up_the_next_action():
    from django_leases.cluster.attempt import follow_up
    from django_leases.protocol import chains

    chains.add_rows(["r"])
    put("site")
    tick = take()
    tick.routine, tick.chain = "r", 1
    with open_transaction(lambda: chains.mend("r")):  # as pause_routine, resume_routine or register do
        thread = threading.Thread(target=elsewhere, args=[lambda: follow_up(Ending.succeeded(tick))])
        thread.start()
        thread.join(2)
        is_stuck = thread.is_alive()
    thread.join()
    assert not is_stuck


@pytest.mark.sqlite
@pytest.mark.parametrize("how", ["one", "many"])
def test_an_amount_is_checked_in_a_transaction_that_can_still_wait_for_a_writer(how):
    call = Call("f", "[[],{}]", *calls.place("default", {"site": 2}))

    def enqueue():
        with transaction.atomic():
            return arrive.enqueue(call) if how == "one" else arrive.enqueue_many([call])

    with ThreadPoolExecutor(1) as thread:
        with open_transaction(lambda: put("site")):
            enqueued = thread.submit(elsewhere, enqueue)
            assert stays(lambda: not enqueued.done(), 0.2)
        assert not isinstance(enqueued.result(), Exception)
    assert Action.objects.count() == 2
