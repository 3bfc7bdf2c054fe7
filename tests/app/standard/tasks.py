"""An app that uses only django.tasks. It loads only where TASKS names our backend."""

from django.dispatch import receiver
from django.tasks import signals, task

from tests.harness.journal import Journal


@task
def plain(number):
    return number + 1


@task(scopes=["one:a"], takes_context=True)
async def limited(context, label):
    Journal.current().hold(label, seconds=0.05)
    return context.attempt


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def note(task_result, **kwargs):
    Journal.current().note("signal", id=task_result.id, status=task_result.status)
