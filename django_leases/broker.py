"""django-q2's ORM broker, woken by LISTEN/NOTIFY on PostgreSQL."""

import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from django.db import Error, connections, router
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ

from django_leases import engine
from django_leases.db import dialects
from django_leases.signals import logger

# While it listens, it still polls this often: for messages whose `retry` is up, and from other senders.
POLL = 2.0
# The pusher looks for a shutdown between two calls.
WAIT = 0.5
RELISTEN_AFTER = 5.0
MESSAGE = "message"


def _alias() -> str:
    return str(Conf.ORM or router.db_for_write(OrmQ))


def _channel(cluster: str) -> str:
    return f"django_leases_{sha256(f'{Conf.PREFIX}:{cluster}'.encode()).hexdigest()[:16]}"


def _notify(cluster: str, payload: str) -> bool:
    if not dialects.has_psycopg3(conn := connections[_alias()]):
        return False
    with conn.cursor() as cursor:
        cursor.execute("SELECT pg_notify(%s, %s)", [_channel(cluster), payload])
    return True


class NotifyBroker(ORM):  # type: ignore[misc]
    """It polls like the ORM broker on other databases, behind a pooler, and while the listener is lost."""

    _listener: Any = None
    _listen_at = _poll_at = 0.0

    @cached_property
    def _doorbell(self) -> str:
        """Signed once, since they are all alike and an action is waiting for it."""
        return engine.doorbell()

    @staticmethod
    def get_connection(list_key: str | None = None) -> Any:
        # Unlike the ORM broker, it leaves its caller's connections alone: CONN_MAX_AGE=0 would cost a
        # reconnect for each message. The cluster's own processes reconnect after an error.
        conn = connections[_alias()]
        if conn.errors_occurred and not conn.in_atomic_block:
            conn.close_if_unusable_or_obsolete()
        return OrmQ.objects.using(conn.alias)

    @staticmethod
    def ring(cluster: str, count: int) -> bool:
        """A doorbell needs no row: if it is missed, the keeper rings again."""
        return _notify(cluster, str(count))

    def enqueue(self, task: str) -> int:
        message = self.get_connection().create(key=self.list_key, payload=task, lock=timezone.now())
        _notify(self.list_key, MESSAGE)
        return int(message.pk)

    def acknowledge(self, task_id: int) -> None:
        try:
            self.delete(task_id)
        except Error:
            self.delete(task_id)  # on a new connection: the monitor's may have been idle for long

    def dequeue(self) -> list[tuple[int | None, str]] | None:
        try:
            return self._dequeue()
        except Error as error:
            # The pusher would rest for ten seconds.
            logger.warning("The broker cannot read its messages: %s", error)
            time.sleep(1)
            return None

    def _dequeue(self) -> list[tuple[int | None, str]] | None:
        if not self._listens():
            return super().dequeue()  # type: ignore[no-any-return]
        doorbells = 0
        try:
            wait = min(WAIT, max(0, self._poll_at - time.monotonic()))
            for notice in self._listener.notifies(timeout=wait, stop_after=1):
                if notice.payload.isdecimal():
                    doorbells += int(notice.payload)
                else:
                    self._poll_at = 0
        except connections[_alias()].Database.Error as error:  # type: ignore[attr-defined]
            logger.warning("The broker has lost its listener, and polls until it has another: %s", error)
            self._listener.close()
            self._listener, self._listen_at = None, time.monotonic() + 1
        found: list[tuple[int | None, str]] = [(None, self._doorbell)] * min(doorbells, Conf.WORKERS)
        if time.monotonic() >= self._poll_at:
            due = self.get_connection().filter(key=self.list_key, lock__lte=timezone.now())
            if messages := list(due.order_by("pk")[: Conf.BULK]):
                mine = (m for m in messages if due.filter(pk=m.pk, lock=m.lock).update(lock=self.timeout(m)))
                found += [(message.pk, message.payload) for message in mine]
            else:
                self._poll_at = time.monotonic() + POLL
        return found

    def _listens(self) -> bool:
        conn: Any = connections[_alias()]
        if not self._listener and time.monotonic() >= self._listen_at and dialects.has_psycopg3(conn):
            self._listen_at = time.monotonic() + RELISTEN_AFTER
            with suppress(conn.Database.Error):
                listener = dialects.connect(conn, autocommit=True)
                if dialects.is_direct(listener):
                    listener.execute(f"LISTEN {_channel(self.list_key)}")
                    self._listener, self._poll_at = listener, 0
                else:
                    listener.close()  # LISTEN does not pass a pooler
                    self._listen_at = float("inf")
        return self._listener is not None
