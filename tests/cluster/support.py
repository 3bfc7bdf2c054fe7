from django.tasks import TaskResultStatus

from django_leases import snapshot
from django_leases.models import Action, LeaseSlot
from tests.app.tasks import work
from tests.harness import wait_until


def backlog(prefix, count, scopes=("site",), **arguments):
    """Enqueue `count` actions, and return their labels."""
    labels = [f"{prefix}{n:04}" for n in range(count)]
    work.enqueue_many({"label": label, "scopes": scopes, **arguments} for label in labels)
    return labels


def finished(result):
    wait_until(lambda: result.refresh() or result.is_finished)
    return result


def succeeded(result):
    return finished(result).status == TaskResultStatus.SUCCESSFUL


def cause(result):
    """Wait for the action to fail, and return what was recorded about it."""
    assert finished(result).status == TaskResultStatus.FAILED
    return f"{result.errors[-1].exception_class_path}\n{result.errors[-1].traceback}"


def scope_status(name, status=None):
    """A scope's row of the snapshot, which may leave out an unused scope."""
    rows = (status or snapshot())["scopes"]
    return next((row for row in rows if row["name"] == name), {"held": 0})


def wait_until_drained():
    # One query: a snapshot counts each state apart, and can miss an action that moves between two.
    wait_until(lambda: not Action.objects.filter(state__in=["waiting", "deferred", "running"]).exists())
    assert not LeaseSlot.objects.exists()


def in_scope(runs, scope):
    return [run for run in runs if scope in run.details["scopes"]]
