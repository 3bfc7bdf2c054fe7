"""A claim reads as little behind a long backlog as with none, whatever PostgreSQL's statistics say."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_leases import calls
from django_leases.calls import Call
from django_leases.db.session import Session
from django_leases.models import Line
from django_leases.protocol import arrive, bell, control
from django_leases.protocol.ledger import Ledger
from tests.harness import wait_until
from tests.protocol.steps import hand_off, put, take

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]


def blocks_read():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_stat_force_next_flush()")
        cursor.execute(
            "SELECT SUM(heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read) FROM pg_statio_user_tables"
        )
        return cursor.fetchone()[0]


def wait_for_older_transactions():
    """Until they end, even in another database, PostgreSQL reads dead index entries again and again."""
    with connection.cursor() as cursor:
        [now] = cursor.execute("SELECT txid_current()").fetchone()
        wait_until(lambda: cursor.execute("SELECT txid_snapshot_xmin(txid_current_snapshot())").fetchone()[0] > now)


@pytest.mark.parametrize("analyzed", ["before", "after"])
def test_a_hand_off_does_not_read_the_lines_that_are_blocked(analyzed):
    for _ in range(10):
        put("two:a"), put("two:b")
    held = hand_off(hand_off(take()))
    connection.cursor().execute("VACUUM ANALYZE")
    control.pause("provider:down")
    lines = [calls.place("default", {"provider:down": 1, f"tenant:{n}": 1}) for n in range(3000)]
    arrive.enqueue_many(Call("f", "[[],{}]", *line) for line in lines for _ in range(10))
    while take():
        pass
    if analyzed == "after":
        connection.cursor().execute("ANALYZE")
    wait_for_older_transactions()
    held, costs = hand_off(held), []
    for _ in range(5):
        before = blocks_read()
        held = hand_off(held)
        costs.append(blocks_read() - before)
    assert held
    assert 0 < min(costs) < 400  # the least, since autovacuum's reads are counted too


def test_a_hand_off_from_one_tenant_to_another_takes_two_round_trips():
    ids = [put("one:shared", f"tenant:{n % 40}") for n in range(80)]
    held = take()
    with CaptureQueriesContext(connection) as queries:
        held = hand_off(held)
    assert (held.id, len(queries)) == (ids[1], 2)


@pytest.mark.parametrize("key", ["a", 'it\'s {"odd", \\ %s}', "NULL", "é"])
def test_the_accounts_that_are_read_ahead_are_those_that_would_be_asked_for(key, django_assert_num_queries):
    scopes = [f"two:{key}", f"tokens:{key}", f"free:{key}"]
    control.set_limit(scopes[0], 5)
    control.set_limit("free:*", 7)
    for _ in range(2):
        put(**dict.fromkeys(scopes, 2))
    assert take()
    control.pause("tokens:*")
    Line.objects.update(parked_on="", wake_at=None)
    ahead = Ledger(Session())
    ahead.load_ahead()
    with django_assert_num_queries(1):
        two, tokens, free = accounts = [ahead[scope] for scope in scopes]
    assert (two.held, two.limit.slots, tokens.used, tokens.paused, free.limit.slots) == (2, 5, 2, True, 7)
    assert accounts == [Ledger.read(scopes)[scope] for scope in scopes]


def test_an_enqueue_does_not_read_the_lines_when_the_statistics_say_that_there_are_none():
    def open_lines(count):
        Line.objects.bulk_create(
            Line(name=f"default tenant:{n}", lane=1, head=n, tier=0, turn=n, opener=n) for n in range(count)
        )

    open_lines(1000)
    Line.objects.all().delete()
    wait_for_older_transactions()
    connection.cursor().execute("VACUUM (TRUNCATE OFF) django_leases_line")
    open_lines(50_000)
    costs = []
    for n in range(15):
        bell.reset("default")
        before = blocks_read()
        bell.ring_for_arrival("default", f"a new line {n}", 0)
        costs.append(blocks_read() - before)
    assert 0 < min(costs[10:]) < 40  # by then PostgreSQL has settled on one plan
