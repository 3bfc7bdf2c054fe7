"""What a keeper asks and tells the database all the time. On an idle cluster it is one query a pulse."""

import os
from collections.abc import Callable
from typing import NamedTuple

from django_leases import db
from django_leases.db import Statement
from django_leases.models import Cluster

PULSE = Statement("""
    SELECT {now},
    (SELECT MIN(admit_at) FROM {action} WHERE admit_at IS NOT NULL),
    (SELECT MIN(wake_at) FROM {line} WHERE wake_at IS NOT NULL),
    (SELECT MIN(expires_at) FROM {action} WHERE expires_at IS NOT NULL),
    (SELECT MIN(admit_at) FROM {action} WHERE admit_at > {now}),
    (SELECT MIN(wake_at) FROM {line} WHERE wake_at > {now}),
    (SELECT MIN(lane) FROM {line} WHERE parked_on = ''),
    (SELECT CASE WHEN pending > 0 THEN rung_at ELSE 1e18 END FROM {bell} WHERE queue = :queue)
""")
REPORT = Statement("""
    UPDATE {cluster} SET idle = :idle, deaf = :deaf, keeper_pid = :keeper_pid, seen_at = {now},
    expires_at = {now} + :ttl WHERE id = :id
""")


class Pulse(NamedTuple):
    has_work: bool  # something is due, or a line is in the race
    has_expired: bool
    next_in: float  # how long until an action is due, a line wakes or a lease expires
    bell_age: float | None  # how long the queue's doorbells have been unanswered; None if it has no bell


def take(queue: str) -> Pulse:
    # The first admission, wake and expiry, and then the first that are still to come: what is due hides those.
    now, *moments, lane, rung_at = db.execute(PULSE, queue=queue).rows[0]
    waits = [float("inf") if moment is None else moment - now for moment in moments]
    return Pulse(
        has_work=lane is not None or min(waits[:2]) <= 0,
        has_expired=waits[2] < 0,
        next_in=min((wait + 0.001 for wait in waits if wait > 0), default=float("inf")),
        bell_age=None if rung_at is None else now - rung_at,
    )


def report(cluster_id: str, *, idle: int, deaf: bool, ttl: float, new: Callable[[], dict[str, object]]) -> None:
    """Says that a cluster is alive. `new` gives the rest of its row, if it has none."""
    news = {"id": cluster_id, "idle": idle, "deaf": deaf, "keeper_pid": os.getpid()}
    if not db.execute(REPORT, ttl=ttl, **news).count:
        now = db.now()
        Cluster.objects.create(seen_at=now, expires_at=now + ttl, **news, **new())
