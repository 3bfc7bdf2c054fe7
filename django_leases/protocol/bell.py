"""Doorbells: broker messages that say only "come and look". They may be lost, late or doubled."""

from collections.abc import Callable, Mapping

from django.db import transaction
from django.utils.module_loading import import_string

from django_leases import db, engine
from django_leases.db import Statement
from django_leases.signals import logger

# A line that exists is someone's concern already: it is blocked, or has been rung for.
# The sum keeps PostgreSQL from reading a whole index for `tier` when its statistics say that there are no lines.
RING_FOR_ARRIVAL = Statement("""
    UPDATE {bell} SET pending = 1, rung_at = {now}
    WHERE queue = :queue AND pending = 0
    AND NOT EXISTS (SELECT 1 FROM {line} WHERE name = :line AND tier + 0 <= :tier)
""")
PENDING = Statement("SELECT pending FROM {bell} WHERE queue = :queue")
INSTALL = Statement("INSERT {or_ignore} INTO {bell} (queue) VALUES (:queue) {on_conflict}")
RING = Statement("""
    UPDATE {bell} SET pending = :wanted, rung_at = {now}
    WHERE queue = :queue AND pending = :pending
""")
ANSWER = Statement("UPDATE {bell} SET pending = pending - 1 WHERE queue = :queue AND pending > 0")
FORGET = Statement("UPDATE {bell} SET pending = 0 WHERE queue = :queue")


def after_commit(look: Callable[[], object]) -> None:
    """Each side of a race commits first and looks second, so at least one sees the other.

    A look that fails harms nobody: the keeper finds what it would have found.
    """
    if engine.is_sync():
        import_string(engine.DOORBELL)()
    else:
        transaction.on_commit(look, using=db.alias(), robust=True)


def ring_for_arrival(queue: str, line: str, tier: int) -> None:
    if db.execute(RING_FOR_ARRIVAL, queue=queue, line=line, tier=tier).count:
        engine.send_doorbells(queue, 1)


def ring(wanted: Mapping[str, int]) -> None:
    """Brings each queue's unanswered doorbells up to the number wanted. It never raises."""
    if wanted and engine.is_sync():
        import_string(engine.DOORBELL)()
        return
    for queue, number in wanted.items():
        try:
            if not (rows := db.execute(PENDING, queue=queue).rows):
                db.execute(INSTALL, queue=queue)
            pending = rows[0][0] if rows else 0
            if pending < number and db.execute(RING, queue=queue, pending=pending, wanted=number).count:
                engine.send_doorbells(queue, number - pending)
        except Exception:
            logger.exception("Could not ring for the queue %r. The keeper will ring again.", queue)


def reset(queue: str) -> None:
    """Takes any unanswered doorbells for lost, so that the next arrival rings."""
    db.execute(INSTALL, queue=queue)
    db.execute(FORGET, queue=queue)
