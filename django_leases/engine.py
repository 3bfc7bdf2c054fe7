"""All that we rely on in django-q2. Nothing here patches it, and tests/test_engine.py holds each part to it."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from multiprocessing.queues import Queue
from multiprocessing.util import register_after_fork
from queue import Full
from types import FrameType
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.brokers import get_broker
from django_q.conf import Conf
from django_q.signing import SignedPackage

DEFAULT_QUEUE = "default"
DOORBELL = "django_leases.cluster.worker.answer"


def options() -> dict[str, Any]:
    return getattr(settings, "Q_CLUSTER", {})


def cluster_of(queue: str) -> str:
    """The name of the cluster that runs a queue."""
    if queue != DEFAULT_QUEUE:
        return queue
    return str(options().get("cluster_name", options().get("name", "default")))


def queues() -> set[str]:
    return {DEFAULT_QUEUE, *options().get("ALT_CLUSTERS", ())}


def queue_for(queue_name: str) -> str:
    """A task's queue goes to the cluster of that name, and to the default one if there is none."""
    return queue_name if queue_name == DEFAULT_QUEUE or queue_name in queues() else DEFAULT_QUEUE


def own_queue() -> str:
    return DEFAULT_QUEUE if cluster_of(DEFAULT_QUEUE) == Conf.CLUSTER_NAME else str(Conf.CLUSTER_NAME)


def database_to_wait_for() -> str | None:
    """The ORM broker's database, if this process is about to start a cluster."""
    return options().get("orm") if sys.argv[1:2] == ["qcluster"] and not {"-h", "--help"} & {*sys.argv} else None


def is_sync() -> bool:
    return bool(Conf.SYNC)


def workers(queue: str = DEFAULT_QUEUE) -> int:
    return int(options().get("ALT_CLUSTERS", {}).get(queue, {}).get("workers") or Conf.WORKERS)


def timeout() -> float | None:
    return float(Conf.TIMEOUT) if Conf.TIMEOUT and Conf.TIMEOUT > 0 else None


def guard_cycle() -> float:
    return float(Conf.GUARD_CYCLE)


def _doorbell() -> dict[str, Any]:
    """A message that names no action. It has no timer, saves no result and is never retried."""
    task = {"id": uuid4().hex, "name": "doorbell", "func": import_string(DOORBELL), "args": (), "kwargs": {}}
    return task | {"started": timezone.now(), "timeout": -1, "save": False, "ack_failure": True}


def doorbell() -> str:
    return str(SignedPackage.dumps(_doorbell()))


def _broker_class() -> type:
    if Conf.BROKER_CLASS:
        return import_string(Conf.BROKER_CLASS)  # type: ignore[no-any-return]
    return import_string("django_q.brokers.orm.ORM") if Conf.ORM else type(get_broker())


def send_doorbells(queue: str, count: int) -> None:
    from django_q.brokers.orm import ORM
    from django_q.models import OrmQ

    cluster, broker = cluster_of(queue), _broker_class()
    if hasattr(broker, "ring") and broker.ring(cluster, count):
        return
    if broker is ORM or hasattr(broker, "ring"):
        # Not through the broker: it closes the caller's connections, open transactions and all.
        # `lock` is when a message may be taken, by the pusher's clock, which may be behind ours.
        due = timezone.now() - timedelta(days=1)
        for _ in range(count):
            OrmQ.objects.using(Conf.ORM).create(key=cluster, payload=doorbell(), lock=due)
    else:
        for _ in range(count):
            get_broker(cluster).enqueue(doorbell())


def report_error() -> None:
    """Hands the exception that is being handled to `Q_CLUSTER["error_reporter"]`."""
    from django_q.conf import error_reporter

    if error_reporter:
        error_reporter.report()


def is_not_about_doorbells(record: logging.LogRecord) -> bool:
    """A filter for django-q2's logger, which writes two lines for each message."""
    return record.levelno > logging.INFO or DOORBELL not in str(record.msg)


def is_due_for_recycling(actions: int) -> bool:
    return bool(0 < (Conf.RECYCLE or 0) <= actions or (Conf.MAX_RSS and import_string("django_q.worker.rss_check")()))


def recycle() -> None:
    """Has django-q2 replace this worker after the current message. It counts messages, not actions."""
    Conf.MAX_RSS = 1


def _spawning() -> dict[str, Any]:
    """What a sentinel is forking, or has forked this process for: a child still has its parent's stack."""
    module = sys.modules.get("django_q.cluster")
    frame: FrameType | None = sys._getframe()
    while module and frame:
        if frame.f_code is module.Sentinel.spawn_process.__code__:
            return {"sentinel": frame.f_locals["self"], "role": frame.f_locals["target"].__name__}
        frame = frame.f_back
    return {}


def role() -> str | None:
    """In a cluster's process: "worker", "pusher" or "monitor"."""
    return _spawning().get("role")


class Sentinel:
    """A cluster's sentinel, as the processes that it forks see it."""

    def __init__(self, sentinel: Any) -> None:
        self._sentinel, self._is_stopping = sentinel, False
        self.id: str = sentinel.cluster_id.hex
        self.pid: int = sentinel.pid
        self.workers: int = int(sentinel.pool_size)

    @classmethod
    def find(cls) -> Sentinel | None:
        return cls(found["sentinel"]) if (found := _spawning()) else None

    def is_stopping(self) -> bool:
        # Not `is_set()`: it takes a lock, and a process that is killed or frozen there hangs the whole cluster.
        self._is_stopping = self._is_stopping or not self._sentinel.stop_event._flag._semlock._is_zero()
        return self._is_stopping

    def has_backlog(self) -> bool:
        """Whether the cluster has fetched messages that no worker has taken."""
        return not Queue.empty(self._sentinel.task_queue)  # django-q2's own count drifts when a worker is killed

    def in_each_pusher(self, start: Callable[[], None]) -> None:
        """Not `os.register_at_fork`: that comes before the queue has been reset for the new process."""
        register_after_fork(self, lambda _: start() if role() == "pusher" else None)

    def put_doorbells(self, count: int) -> None:
        """For the pusher alone: it takes the queue's locks."""
        with suppress(Full):
            for _ in range(count):
                self._sentinel.task_queue.put(_doorbell(), block=False)

    def is_backlog_locked(self) -> bool:
        return bool(self._sentinel.task_queue._rlock._semlock._is_zero())

    def unlock_backlog(self) -> bool:
        try:
            self._sentinel.task_queue._rlock.release()
        except ValueError:
            return False
        return True
