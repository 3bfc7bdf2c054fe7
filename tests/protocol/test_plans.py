"""A claim reads as little behind a long backlog as with none, whatever PostgreSQL's statistics say."""

import pytest
from django.db import connection

from django_leases import calls
from django_leases.calls import Call
from django_leases.protocol import arrive, control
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
