from django.utils import timezone

from django_leases import action

from ..recording import body, now, record


@action(scopes=["site"])
def job(number, seconds):
    return body(number, seconds)


@action(scopes=lambda number, seconds, scopes: scopes)
def scoped(number, seconds, scopes):
    return body(number, seconds)


@action(scopes=[], takes_context=True)
def tick(context):
    """Records its lateness as the length of its run."""
    record(0, now() - (timezone.now() - context.task_result.task.run_after).total_seconds())
