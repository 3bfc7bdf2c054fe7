"""Visits every page of a project whose leases are on a second database, and prints the admin's log."""

import sys
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.test import Client

from tests import settings as base
from tests.admin.visitor import LISTS, Visitor


def main(folder):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "ATOMIC_REQUESTS": True}
    changes = {
        "DATABASES": {alias: sqlite | {"NAME": Path(folder, alias)} for alias in ("default", "leases")},
        "DATABASE_ROUTERS": ["tests.harness.routers.LeasesRouter"],
        "ALLOWED_HOSTS": ["testserver"],
    }
    settings.configure(**{name: value for name, value in vars(base).items() if name.isupper()} | changes)
    django.setup()
    from django.contrib.admin.models import LogEntry
    from django.contrib.auth.models import User

    from tests.admin import scene

    for alias in settings.DATABASES:
        call_command("migrate", database=alias, verbosity=0)
    admin = Visitor(Client())
    admin.client.force_login(User.objects.create_superuser("admin"))
    _running, waiter = scene.enqueue("one:a"), scene.enqueue("one:a")
    scene.start()
    scene.routine("nightly")
    scene.copy_tick("nightly")
    for url in LISTS:
        admin.open(url)
    admin.open("").press("Pause site")
    admin.open(f"action/{waiter}/change/").press("Cancel").follow("History")
    print(*LogEntry.objects.order_by("pk").values_list("change_message", flat=True), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
