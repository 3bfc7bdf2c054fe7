"""The django.tasks backend, through Django's own @task."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.tasks import TaskResultStatus as Status
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone
from django_q.models import OrmQ

from django_leases import ActionCancelled, InvalidInput, cancel, lease
from django_leases.backend import LeaseBackend
from django_leases.testing import drain
from tests.api import tasks
from tests.api.support import declare, fresh, row, top_level

BACKEND = "django_leases.backend.LeaseBackend"
IMMEDIATE = "django.tasks.backends.immediate.ImmediateBackend"


@pytest.fixture(autouse=True)
def backend(db, settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND}, "now": {"BACKEND": IMMEDIATE}}


@pytest.fixture
def heard():
    events = []
    names = {signals.task_enqueued: "enqueued", signals.task_started: "started", signals.task_finished: "finished"}

    def receiver(signal, sender, task_result, **kwargs):
        assert sender is LeaseBackend
        events.append((names[signal], task_result.id, task_result.status))

    for signal in names:
        signal.connect(receiver)
    yield events
    for signal in names:
        signal.disconnect(receiver)


def add(a, b=1):
    return a + b


def test_it_supports_every_feature():
    features = "supports_defer", "supports_async_task", "supports_get_result", "supports_priority"
    assert all(getattr(default_task_backend, feature) for feature in features)


def test_a_plain_task_runs_and_its_result_tells_the_whole_story():
    plain = task(top_level(add))
    result = plain.enqueue(2, b=3)
    assert (result.status, result.attempts, result.started_at, result.backend) == (Status.READY, 0, None, "default")
    with pytest.raises(ValueError, match="not finished"):
        result.return_value  # noqa: B018
    drain()
    for seen in fresh(result), plain.get_result(result.id), default_task_backend.get_result(result.id):
        assert (seen.status, seen.return_value, seen.args, seen.kwargs) == (Status.SUCCESSFUL, 5, [2], {"b": 3})
        assert (seen.task, seen.attempts, seen.errors, seen.is_finished) == (plain, 1, [], True)
        assert seen.enqueued_at <= seen.started_at == seen.last_attempted_at <= seen.finished_at
        assert timezone.is_aware(seen.finished_at)


def test_task_takes_scopes_and_our_other_options():
    limited = task(scopes=["one:{a}"], unique="{a}", priority=3)(top_level(add))
    with lease("one:1"):
        result = limited.enqueue(1)
        assert limited.enqueue(1).id == result.id
        assert drain() == 0
    assert drain() == 1
    with pytest.raises(InvalidTask, match="Did you mean 'scopes'"):
        task(scope="site")(top_level(add))


def test_a_result_remembers_priority_and_run_after():
    when = timezone.now().replace(microsecond=0) + timedelta(hours=1)
    result = task(top_level(add)).using(priority=-5, run_after=when).enqueue(1)
    stored = default_task_backend.get_result(result.id).task
    assert (stored.priority, stored.run_after) == (-5, when)


def test_async_bodies_and_the_async_twins():
    result = async_to_sync(tasks.double.aenqueue)(4)
    drain()
    async_to_sync(result.arefresh)()
    assert result.return_value == async_to_sync(tasks.double.aget_result)(result.id).return_value == [8, {"site": 1}]


def test_the_context_has_the_running_result_and_counts_attempts():
    seen = []

    @task(takes_context=True, retries=1, scopes=["one:{name}"])
    @top_level
    def body(context, name):
        result = context.task_result
        seen.append((context.attempt, result.id, result.status, result.args, len(result.errors)))
        if context.attempt == 1:
            raise OSError

    result = body.enqueue("a")
    drain(11)
    assert seen == [(1, result.id, Status.RUNNING, ["a"], 0), (2, result.id, Status.RUNNING, ["a"], 1)]
    assert (fresh(result).status, result.attempts) == (Status.SUCCESSFUL, 2)
    assert result.started_at < result.last_attempted_at


@pytest.mark.parametrize(("body", "status"), [(tasks.echo, Status.SUCCESSFUL), (tasks.fail, Status.FAILED)])
def test_the_three_signals(heard, body, status):
    pk = body.enqueue().id
    drain()
    assert heard == [("enqueued", pk, Status.READY), ("started", pk, Status.RUNNING), ("finished", pk, status)]


def test_each_attempt_starts_but_only_the_last_finishes_and_a_duplicate_is_not_enqueued(heard):
    body = declare(retries=1, unique="key")(lambda: 1 / 0)
    body.enqueue()
    body.enqueue()
    drain(11)
    assert [name for name, *_ in heard] == ["enqueued", "started", "started", "finished"]


@pytest.mark.parametrize("signal", ["task_enqueued", "task_started", "task_finished"])
def test_a_receiver_that_raises_harms_no_action(signal):
    def receiver(**kwargs):
        raise RuntimeError

    getattr(signals, signal).connect(receiver)
    try:
        result = tasks.echo.enqueue(1)
        drain()
    finally:
        getattr(signals, signal).disconnect(receiver)
    assert fresh(result).return_value == 1


def test_a_failure_is_logged_by_django_with_its_traceback(caplog):
    tasks.fail.enqueue()
    drain()
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert (record.name, record.exc_info[0]) == ("django.tasks", ValueError)


@pytest.mark.parametrize("value", [object(), "x" * 2**20], ids=["no JSON", "too large"])
def test_a_result_that_cannot_be_stored_fails_the_action_and_is_not_retried(value):
    result = declare(retries=3)(lambda: value).enqueue()
    assert drain(3600) == 1
    assert fresh(result).errors[0].exception_class is InvalidInput


def test_a_cancelled_action_has_failed_with_that_cause():
    result = tasks.echo.enqueue()
    cancel(result.id)
    assert (fresh(result).status, result.errors[0].exception_class) == (Status.FAILED, ActionCancelled)
    assert drain() == 0


@pytest.mark.parametrize("result_id", ["999999999", "abc", "", None, "9" * 30, -1])
def test_an_unknown_id_has_no_result(result_id):
    with pytest.raises(TaskResultDoesNotExist):
        tasks.echo.get_result(result_id)


def test_another_functions_result_is_a_mismatch():
    with pytest.raises(TaskResultMismatch):
        tasks.fail.get_result(tasks.echo.enqueue().id)


def test_a_task_moves_between_backends_with_using():
    result = task(backend="now")(top_level(add)).using(backend="default").enqueue(1)
    assert result.status == Status.READY
    drain()
    assert fresh(result).return_value == 2
    assert tasks.echo.using(backend="now").enqueue(3).return_value == 3


def test_an_action_needs_no_tasks_setting(settings):
    settings.TASKS = {"default": {"BACKEND": IMMEDIATE}}
    assert tasks.echo.enqueue().status == Status.READY


def test_without_time_zone_support_times_are_naive(settings):
    settings.USE_TZ = False
    result = tasks.echo.using(run_after=timezone.now() + timedelta(minutes=5)).enqueue()
    assert (drain(), drain("6 min")) == (0, 1)
    assert timezone.is_naive(fresh(result).finished_at)


def test_queue_name_rings_the_cluster_of_that_name(settings, django_capture_on_commit_callbacks):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "name": "shop", "ALT_CLUSTERS": {"slow": {}}}
    with django_capture_on_commit_callbacks(execute=True):
        tasks.echo.using(queue_name="slow").enqueue_many([{}])
        tasks.echo.enqueue_many([{}])
    assert sorted(OrmQ.objects.values_list("key", flat=True)) == ["shop", "slow"]
    result = task(queue_name="slow")(top_level(add)).enqueue(1)
    assert (row(result).queue, default_task_backend.get_result(result.id).task.queue_name) == ("slow", "slow")
    assert row(tasks.echo.using(queue_name="shop").enqueue()).queue == "default"
    with pytest.raises(InvalidTask, match="Did you mean 'slow'"):
        tasks.echo.using(queue_name="slwo")


def test_a_third_partys_queue_that_is_listed_in_queues_runs_on_the_default_cluster(settings):
    settings.TASKS = {"default": {"BACKEND": BACKEND, "QUEUES": ["default", "emails"]}}
    assert row(task(queue_name="emails")(top_level(add)).enqueue(1)).queue == "default"
    with pytest.raises(InvalidTask, match="'other' is not valid"):
        task(queue_name="other")(top_level(add))
