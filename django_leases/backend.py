"""The django.tasks backend. It loads when a module is decorated, which may be before the models are ready."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.tasks import TaskResult
from django.tasks.backends.base import BaseTaskBackend

from django_leases import conf, engine, values
from django_leases.declare.tasks import BaseTask, LeaseTask, as_lease_task
from django_leases.exceptions import InvalidInput


class LeaseBackend(BaseTaskBackend):
    task_class = LeaseTask
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        # Without QUEUES the clusters are the queues. With it, one that has no cluster runs on the default.
        super().__init__(alias, {"QUEUES": [], **params})
        self.lists_queues = "QUEUES" in params

    def validate_task(self, task: BaseTask) -> None:
        if not isinstance(task.run_after, datetime | None):
            message = (
                f"run_after must be a datetime, such as timezone.now() + delay, not {values.shown(task.run_after)}."
            )
            raise InvalidInput(message, "run_after")
        super().validate_task(task)
        known = {*engine.queues(), engine.cluster_of(engine.DEFAULT_QUEUE)}
        if not self.lists_queues and task.queue_name not in known:
            raise InvalidInput(
                f"No cluster runs the queue {task.queue_name!r}.{conf.suggest(str(task.queue_name), known)} Add it to "
                "Q_CLUSTER['ALT_CLUSTERS'], or, to run it on the default cluster, to the backend's QUEUES in TASKS.",
                "queue_name",
            )

    def enqueue(self, task: BaseTask, args: Sequence[Any], kwargs: dict[str, Any]) -> TaskResult[Any, Any]:
        from django_leases import results

        return results.enqueue(as_lease_task(task), args, kwargs)

    def enqueue_many(self, task: LeaseTask, calls: Iterable[Mapping[str, Any]]) -> int:
        from django_leases import results

        return results.enqueue_many(task, calls)

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        from django_leases import results

        return results.get(result_id)
