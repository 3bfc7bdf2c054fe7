from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_q.models import Schedule

from django_leases import register_routine
from tests.rest import tasks
from tests.rest.support import copy_tick

READS = ["status/", "metrics/", "scopes/", "scopes/?name=site", "actions/", "actions/?state=waiting&scope=site"]
READS += ["routines/", "routines/duplicates/", "schedules/duplicates/", "leases/"]


def grow(api, numbers):
    for n in numbers:
        tasks.sync.enqueue(n)
        tasks.echo.enqueue(n)
        api.acquire([f"one:{n}"])
        register_routine(f"routine {n}", tasks.echo, every=3600)
        copy_tick(f"routine {n}")
        Schedule.objects.bulk_create(Schedule(func=f"f{n}", schedule_type="I") for _ in range(2))


def queries(api, n):
    counts = {}

    def count(method, path, label=None, /, **data):
        with CaptureQueriesContext(connection) as captured:
            response = api.send(method, path, data)
        assert response.status_code < 300
        counts[method, label or path] = len(captured)
        return response

    for path in READS:
        count("get", path)
    handle = count("post", "leases/", scopes=[f"two:{n}"]).json()["handle"]
    count("post", "leases/renew/", handle=handle)
    count("post", "leases/release/", handle=handle)
    action = count("post", "actions/", func="tests.rest.tasks.echo").json()["id"]
    count("get", f"actions/{action}/", "action")
    for verb in "cancel", "retry":
        count("post", f"actions/{action}/{verb}/", verb)
    for verb in "pause", "resume", "reset":
        count("post", f"scopes/{verb}/", name="site")
    for verb in "collapse", "pause", "resume", "run":
        count("post", f"routines/{verb}/", name=f"routine {n}")
    return counts


def test_the_number_of_queries_does_not_grow_with_the_tables(api):
    grow(api, range(3))
    queries(api, 0)  # makes the rows that are made once
    grow(api, [3])
    few = queries(api, 1)
    grow(api, range(4, 24))
    assert queries(api, 2) == few
