"""What django_leases relies on in django-q2, held to django-q2's own code: one test for each assumption."""

import logging
import multiprocessing
import os
import queue
import runpy
import signal
import sys
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.util import Finalize
from types import SimpleNamespace
from uuid import uuid4

import django_q.conf
import pytest
from django.core.management import call_command
from django.db import OperationalError
from django.utils import timezone
from django_q import brokers, cluster, signals
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ, Task
from django_q.monitor import monitor
from django_q.pusher import pusher
from django_q.signing import SignedPackage
from django_q.tasks import async_task
from django_q.worker import worker

from django_leases import engine
from django_leases.broker import NotifyBroker
from django_leases.cluster.relay import Relay
from django_leases.testing import drain
from tests.api import tasks
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.django_db

RECYCLED = -2


@pytest.fixture(autouse=True)
def closings(monkeypatch):
    """Counts the times that django-q2 closes old connections, which would end the test's transaction."""
    calls = []
    monkeypatch.setattr("django.db.close_old_connections", lambda: calls.append(1))
    monkeypatch.setattr(Conf, "POLL", 0)
    return calls


def filled(*messages):
    inbox = queue.SimpleQueue()
    for message in *messages, "STOP":
        inbox.put(message)
    return inbox


def emptied(outbox):
    return [outbox.get() for _ in range(outbox.qsize())]


def doorbell(**changes):
    return SignedPackage.loads(engine.doorbell()) | changes


def work_on(*messages, timer=None, timeout=600):
    worker(filled(*messages), done := queue.SimpleQueue(), timer or multiprocessing.Value("f", -1), timeout)
    return emptied(done)


def push(broker):
    (once := threading.Event()).set()
    pusher(fetched := queue.SimpleQueue(), once, broker)
    return emptied(fetched)


@contextmanager
def listening(receiver, *sources):
    for source in sources:
        source.connect(receiver)
    try:
        yield
    finally:
        for source in sources:
            source.disconnect(receiver)


# Messages


def test_a_row_that_we_insert_passes_pusher_worker_and_monitor_and_leaves_no_trace():
    result = tasks.echo.enqueue(7)
    engine.send_doorbells("default", 1)
    (answered,) = work_on(*push(ORM()))
    monitor(filled(answered), ORM())
    assert tasks.echo.get_result(result.id).return_value == 7
    assert (OrmQ.objects.count(), Task.objects.count()) == (0, 0)


def test_a_doorbell_has_only_keys_that_async_task_writes():
    async_task("math.floor", 1, timeout=-1, save=False, ack_failure=True)
    assert SignedPackage.loads(OrmQ.objects.get().payload).keys() == doorbell().keys()


def test_a_doorbell_runs_with_no_alarm_and_no_guard_timer():
    timer = multiprocessing.Value("f", -1)

    def timers():
        return signal.getitimer(signal.ITIMER_REAL)[0] > 0, timer.value > 0

    (ordinary := doorbell(func=timers)).pop("timeout")
    answers = work_on(doorbell(func=timers), ordinary, timer=timer)
    assert [answer["result"] for answer in answers] == [(False, False), (True, True)]


def test_a_doorbell_that_fails_is_acknowledged_but_saved_so_ours_must_not_fail():
    engine.send_doorbells("default", 1)
    (message,) = push(ORM())
    monitor(filled(*work_on(message | {"func": "math.floor"})), ORM())
    assert (OrmQ.objects.count(), Task.objects.get().success) == (0, False)


def test_a_message_with_no_receipt_is_not_acknowledged():
    broker = SimpleNamespace(dequeue=lambda: [(None, engine.doorbell())], list_key="default")
    (answered,) = work_on(*push(broker))
    monitor(filled(answered), broker)  # which has no acknowledge()
    assert answered["success"]


def test_the_log_lines_about_a_doorbell_name_its_function_and_only_those_are_dropped(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("django-q"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "django-q"):
        monitor(filled(*work_on(doorbell(), doorbell(func="os.getpid", name="ordinary"))), ORM())
    assert "doorbell" not in caplog.text
    assert "processing ordinary" in caplog.text
    assert "Processed 'os.getpid'" in caplog.text


# Workers


def test_a_worker_signals_its_spawn_and_the_start_and_end_of_each_message():
    heard, sources = [], [signals.post_spawn, signals.pre_execute, signals.post_execute_in_worker]
    with listening(lambda signal, task=None, **kwargs: heard.append((signal, task and task["name"])), *sources):
        work_on(doorbell(func="math.floor"))  # even one that fails
    assert heard == list(zip(sources, [None, "doorbell", "doorbell"], strict=True))


def test_a_sync_task_sends_those_signals_in_its_callers_process_and_is_marked():
    heard = []
    with listening(
        lambda task=None, **kwargs: heard.append(task and task["sync"]), signals.post_spawn, signals.pre_execute
    ):
        async_task("os.getpid", sync=True)
    assert heard == [None, True]


def test_a_worker_closes_old_connections_before_each_message(closings):
    work_on(doorbell(func=os.getpid), doorbell(func=os.getpid))
    assert len(closings) == 2


def test_recycle_has_a_worker_replaced_after_its_current_message(monkeypatch):
    monkeypatch.setattr(Conf, "MAX_RSS", None)
    timer = multiprocessing.Value("f", -1)
    assert len(work_on(doorbell(func=engine.recycle), doorbell(), timer=timer)) == 1
    assert timer.value == RECYCLED


@pytest.mark.parametrize(("recycle", "max_rss", "messages"), [(2, None, 2), (0, None, 4), (500, 1, 1)])
def test_actions_are_due_for_recycling_when_messages_would_be(monkeypatch, recycle, max_rss, messages):
    monkeypatch.setattr(Conf, "RECYCLE", recycle)
    monkeypatch.setattr(Conf, "MAX_RSS", max_rss)
    assert len(work_on(*(doorbell(func=os.getpid) for _ in range(4)))) == messages
    assert next((n for n in range(1, 4) if engine.is_due_for_recycling(n)), 4) == messages


def test_an_error_reporter_finds_the_exception_that_is_being_handled(monkeypatch):
    reported = []
    target = SimpleNamespace(report=lambda: reported.append(type(sys.exception())))
    monkeypatch.setattr(django_q.conf, "error_reporter", django_q.conf.ErrorReporter([target]))
    tasks.fail.enqueue()
    drain()
    assert reported == [ValueError]


# Settings


@pytest.fixture
def configured(settings, monkeypatch):
    """Has django-q2's own module read these settings, as at the start of a process."""

    def configured(options, name=""):
        settings.Q_CLUSTER = {"orm": "default", "timeout": 50, **options}
        monkeypatch.setenv("Q_CLUSTER_NAME", name)
        monkeypatch.setattr(engine, "Conf", conf := runpy.run_path(django_q.conf.__file__)["Conf"])
        return conf

    return configured


@pytest.mark.parametrize("options", [{}, {"name": "shop"}, {"name": "shop", "cluster_name": "web"}])
def test_the_default_queue_has_the_default_clusters_name(configured, options):
    conf = configured(options)
    assert (engine.cluster_of("default"), engine.own_queue()) == (conf.CLUSTER_NAME, "default")


def test_q_cluster_name_picks_an_alternative_cluster_and_leaves_the_setting_whole(configured):
    conf = configured({"name": "shop", "workers": 2, "ALT_CLUSTERS": {"slow": {"workers": 7, "timeout": 9}}}, "slow")
    assert (engine.cluster_of("slow"), engine.workers("slow")) == (conf.CLUSTER_NAME, conf.WORKERS)
    assert (engine.own_queue(), engine.timeout(), engine.queues()) == ("slow", 9, {"default", "slow"})
    assert conf.PREFIX == "shop"  # it signs the messages, so any cluster can ring for any other


def test_qcluster_sees_its_name_option_too_late_so_our_advice_uses_the_variable(monkeypatch):
    names = []
    monkeypatch.setenv("Q_CLUSTER_NAME", "")
    stand_in = SimpleNamespace(start=lambda: names.append(engine.own_queue()))
    monkeypatch.setattr("django_q.management.commands.qcluster.Cluster", lambda: stand_in)
    call_command("qcluster", name="slow")
    assert names == ["default"]


@pytest.mark.filterwarnings("ignore:Retry and timeout")
@pytest.mark.parametrize(("given", "timeout"), [(None, None), (-1, None), (5, 5)])
def test_a_cluster_may_have_no_timeout(configured, given, timeout):
    configured({"timeout": given})
    assert engine.timeout() == timeout


def test_sync_and_the_guard_cycle_are_read_from_q_cluster(configured):
    configured({"sync": True, "guard_cycle": 2})
    assert (engine.is_sync(), engine.guard_cycle()) == (True, 2)


# Brokers


def test_the_orm_broker_closes_its_callers_connections_and_we_do_not(closings, monkeypatch):
    monkeypatch.setattr("django.db.transaction.get_autocommit", lambda using: True)
    engine.send_doorbells("default", 1)
    NotifyBroker().enqueue(engine.doorbell())
    assert not closings
    ORM().enqueue(engine.doorbell())
    assert closings


def test_the_orm_broker_needs_its_database_to_be_built_so_a_cluster_waits_for_that(monkeypatch):
    def refuse():
        raise OperationalError

    with monkeypatch.context() as patch, pytest.raises(OperationalError):
        patch.setattr("django.db.connection.ensure_connection", refuse)
        ORM()


def test_a_cluster_takes_only_its_own_messages_even_with_a_slow_clock(settings, monkeypatch):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "ALT_CLUSTERS": {"slow": {}}}
    engine.send_doorbells("slow", 1)
    behind = timezone.now() - timedelta(minutes=5)
    monkeypatch.setattr(timezone, "now", lambda: behind)
    assert (len(push(ORM())), len(push(ORM("slow")))) == (0, 1)


class Recording(brokers.Broker):
    sent = []

    def enqueue(self, task):
        self.sent.append((self.list_key, SignedPackage.loads(task)["name"]))


def test_a_broker_class_beats_orm_and_is_given_the_clusters_name(monkeypatch):
    monkeypatch.setattr(Conf, "BROKER_CLASS", f"{__name__}.Recording")
    monkeypatch.setattr(Recording, "sent", [])
    engine.send_doorbells("slow", 2)
    assert Recording.sent == [("slow", "doorbell")] * 2


@pytest.fixture
def notify_broker():
    yield (broker := NotifyBroker())
    if broker._listener:
        broker._listener.close()


def test_our_broker_locks_a_message_for_retry_seconds_and_deletes_it_as_the_orm_broker_does(notify_broker):
    async_task("os.getpid", broker=notify_broker)
    (message,) = push(notify_broker)
    assert not push(ORM())
    assert (OrmQ.objects.get().lock - timezone.now()).total_seconds() == pytest.approx(Conf.RETRY, abs=60)
    monitor(filled(*work_on(message)), notify_broker)
    assert (OrmQ.objects.count(), Task.objects.get().result) == (0, os.getpid())


def test_the_pusher_rests_long_after_an_error_so_our_broker_raises_none(notify_broker, monkeypatch):
    def refuse(*args):
        raise OperationalError

    rests = []
    monkeypatch.setattr("django_q.pusher.sleep", rests.append)
    monkeypatch.setattr("django_leases.broker.time.sleep", lambda seconds: None)
    broker = ORM()
    for each in broker, notify_broker:
        monkeypatch.setattr(each, "get_connection", refuse)
        push(each)
    assert rests == [10]


# The sentinel


@pytest.fixture
def sentinel():
    """django-q2's own, with no workers. It takes over two signals."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield (made := cluster.Sentinel(multiprocessing.Event(), multiprocessing.Event(), uuid4(), ORM(), start=False))
    made.task_queue.cancel_join_thread()
    for number, handler in handlers.items():
        signal.signal(number, handler)


def in_child(sentinel, function):
    ours, theirs = multiprocessing.Pipe()
    child = sentinel.spawn_process(lambda: theirs.send(function()))
    child.join(40)
    assert child.exitcode == 0
    return ours.recv()


forks = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@forks
def test_a_worker_is_forked_and_finds_its_sentinel_on_the_stack(sentinel):
    def look():
        found = engine.Sentinel.find()
        return found.id, found.pid, found.workers

    assert in_child(sentinel, look) == (sentinel.cluster_id.hex, os.getpid(), Conf.WORKERS)
    assert (engine.Sentinel.find(), engine.role()) == (None, None)


def test_each_process_of_a_cluster_knows_its_role(sentinel, monkeypatch):
    roles = []
    process = SimpleNamespace(start=lambda: roles.append(engine.role()))
    monkeypatch.setattr(cluster, "get_mp_context", lambda: SimpleNamespace(Process=lambda **kwargs: process))
    for spawn in sentinel.spawn_worker, sentinel.spawn_pusher, sentinel.spawn_monitor:
        spawn()
    assert roles == ["worker", "pusher", "monitor"]


def test_the_stop_event_can_be_read_while_someone_has_its_lock(sentinel):
    ours = engine.Sentinel(sentinel)
    assert not ours.is_stopping()
    sentinel.stop_event.set()
    with sentinel.stop_event._cond:
        assert ours.is_stopping()


def test_a_doorbell_put_straight_into_the_queue_is_a_backlog_until_a_worker_takes_it(sentinel):
    ours = engine.Sentinel(sentinel)
    assert not ours.has_backlog()
    ours.put_doorbells(1)
    wait_until(ours.has_backlog)
    sentinel.task_queue.size.increment(5)  # as it drifts after a kill
    (answered,) = work_on(sentinel.task_queue.get())
    monitor(filled(answered), ORM())
    assert answered["success"]
    assert not ours.has_backlog()


def test_ringing_a_full_queue_does_not_block(sentinel):
    engine.Sentinel(sentinel).put_doorbells(Conf.QUEUE_LIMIT + 5)
    assert sentinel.task_queue.qsize() == Conf.QUEUE_LIMIT


def push_until(sentinel, stop):
    """Starts django-q2's own pusher, with a broker that has no messages."""
    broker = SimpleNamespace(dequeue=lambda: stop.wait(40) and None)
    return sentinel.spawn_process(pusher, sentinel.task_queue, stop, broker)


@forks
def test_each_pusher_passes_on_what_was_rung_even_before_it_started_and_no_other_process_does(sentinel):
    relay = Relay(engine.Sentinel(sentinel))
    for _ in range(2):
        relay.ring(2)
        assert in_child(sentinel, threading.active_count) == 1
        process = push_until(sentinel, stop := multiprocessing.Event())
        assert [sentinel.task_queue.get(timeout=40)["name"] for _ in range(2)] == ["doorbell"] * 2
        stop.set()
        process.join(40)
        assert process.exitcode == 0


@forks
def test_a_pusher_that_exits_while_it_is_rung_leaves_every_place_in_the_queue(sentinel):
    ours, inbox = engine.Sentinel(sentinel), sentinel.task_queue
    relay, late = Relay(ours), multiprocessing.Event()

    def ring_after_the_queue_has_closed():
        relay.ring(1)
        late.set()
        time.sleep(0.3)  # time enough to do harm

    ours.in_each_pusher(lambda: Finalize(None, ring_after_the_queue_has_closed, exitpriority=-100))
    relay.ring(1)
    process = push_until(sentinel, stop := multiprocessing.Event())
    inbox.get(timeout=40)
    stop.set()
    process.join(40)
    assert late.is_set()
    ours.put_doorbells(Conf.QUEUE_LIMIT)
    assert len([inbox.get(timeout=5) for _ in range(Conf.QUEUE_LIMIT)]) == Conf.QUEUE_LIMIT


def test_ringing_does_not_block_while_there_is_no_pusher(sentinel):
    relay = Relay(engine.Sentinel(sentinel))
    ringer = threading.Thread(target=lambda: [relay.ring(1000) for _ in range(2000)], daemon=True)
    ringer.start()
    ringer.join(40)
    assert not ringer.is_alive()


@forks
def test_an_idle_worker_that_is_killed_leaves_the_queue_locked_and_we_can_free_it(sentinel):
    ours, inbox = engine.Sentinel(sentinel), sentinel.task_queue
    assert not ours.unlock_backlog()
    idle = sentinel.spawn_process(inbox.get)
    wait_until(ours.is_backlog_locked)
    idle.kill()
    idle.join()
    ours.put_doorbells(1)
    wait_until(ours.has_backlog)
    with pytest.raises(queue.Empty):
        inbox.get(block=False)
    assert ours.unlock_backlog()
    assert inbox.get(timeout=40)["name"] == "doorbell"
