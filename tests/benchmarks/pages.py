"""`worker_status`, the admin and REST over a large database."""

import statistics
from io import StringIO

from django.core.management import call_command
from django.db import connection

from tests import settings

from .recording import Violation, now
from .systems.cluster import PROJECT
from .systems.leases import Leases
from .trial import vacuum

SITE = {name: getattr(settings, name) for name in ["MIDDLEWARE", "TEMPLATES", "ROOT_URLCONF", "STATIC_URL"]}
SITE |= {"INSTALLED_APPS": [*settings.INSTALLED_APPS[:-1], PROJECT], "ALLOWED_HOSTS": ["testserver"]}
SITE |= {"LEASES": {"LIMITS": {"site": 3, "tenant:*": 1}}}

ADMIN = ["", "action/", "action/waiters/", "action/500/change/", "scope/", "leaseslot/", "routinewatermark/"]
ADMIN += ["routinewatermark/duplicates/", "action/waiters/?scope=tenant:77"]
REST = ["status/", "scopes/", "actions/", "actions/?state=failed", "actions/?scope=tenant:77", "actions/500/"]
REST += ["routines/", "leases/", "metrics/"]


def milliseconds(call):
    def once():
        start = now()
        call()
        return (now() - start) * 1000

    return statistics.median(once() for _ in range(3))


def pages(actions, scopes):
    Leases(3, **SITE)
    from django.contrib.auth.models import User
    from django.test import Client

    from django_leases.models import Scope
    from django_leases.protocol.claim import Claim

    from .project.tasks import scoped

    scoped.enqueue_many({"number": n, "seconds": 0, "scopes": ["site", f"tenant:{n % scopes}"]} for n in range(actions))
    Scope.objects.bulk_create((Scope(name=f"tenant:{n}") for n in range(scopes)), batch_size=5000)
    Claim(sweeps=True).run(passes=actions)  # lets them into their lines, as a keeper would
    vacuum()
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))

    def get(url):
        if (status := client.get(url).status_code) != 200:
            raise Violation(f"{url} answered {status}")

    urls = [f"/admin/django_leases/{page}" for page in ADMIN] + [f"/api/leases/{path}" for path in REST]
    times = {url: milliseconds(lambda url=url: get(url)) for url in urls}
    times["worker_status"] = milliseconds(lambda: call_command("worker_status", stdout=StringIO(), skip_checks=True))
    connection.close()
    return "; ".join(f"{name} {value:.0f} ms" for name, value in sorted(times.items(), key=lambda pair: -pair[1]))
