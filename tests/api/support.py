from io import StringIO
from itertools import count
from types import FunctionType

from django.core.management import call_command

from django_leases import action, db, lease, snapshot
from django_leases.models import Action, Cluster

_numbers = count()


def top_level(func):
    """A copy of a test's local function that passes for one at a module's top level, as django.tasks requires."""
    copy = FunctionType(func.__code__, func.__globals__, None, func.__defaults__, func.__closure__)
    copy.__kwdefaults__, copy.__annotate__ = func.__kwdefaults__, func.__annotate__
    copy.__qualname__ = f"{func.__name__.strip('<>')}_{next(_numbers)}"
    return copy


def declare(**options):
    return lambda func: action(**{"scopes": ["site"], **options})(top_level(func))


def row(result):
    return Action.objects.get(pk=result.id)


def fresh(result):
    result.refresh()
    return result


def scope(name):
    return next(scope for scope in snapshot()["scopes"] if scope["name"] == name)


def sweep():
    """Lets arrivals into their lines and runs none of them, as a keeper does. Any claim will do."""
    with lease("free:sweep"):
        pass


def cluster(queue="default", *, idle=4, deaf=False, lives=10**9):
    """What a running cluster's keeper would have reported."""
    now = db.now()
    where = {"id": str(next(_numbers)), "queue": queue, "host": "web1", "pid": 41, "keeper_pid": 42, "workers": 4}
    Cluster.objects.create(**where, idle=idle, deaf=deaf, started_at=now, seen_at=now, expires_at=now + lives)


def command(*args, **options):
    call_command(*args, stdout=(out := StringIO()), **options)
    return out.getvalue()
