"""One deployment: its settings, its journal, and every process started for it."""

import json
import os
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import dj_database_url
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import override_settings

from tests.harness.journal import DIRECTORY_VARIABLE, Journal
from tests.harness.processes import Helper, Host, QCluster


def merged(base, changes):
    """`base` with `changes` on top, dictionaries within them merged too."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


class Site(ExitStack):
    """
    A context manager that kills its processes on exit. They use this process's default database.

    Upper-case keywords are Django settings, merged into the site's; they must fit JSON.
    """

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.journal = Journal(directory)
        self.hosts = []
        self.settings = {
            "DATABASES": {"default": dict(connection.settings_dict)},
            "LEASES": settings.LEASES,
            "Q_CLUSTER": settings.Q_CLUSTER | {"poll": 0.05, "guard_cycle": 0.25},
            # Without the admin, a process starts sooner.
            "INSTALLED_APPS": ["django_q", "django_leases", "tests.app"],
            "MIDDLEWARE": [],
            "ROOT_URLCONF": None,
        }

    def __enter__(self):
        self.enter_context(mock.patch.dict(os.environ, {DIRECTORY_VARIABLE: str(self.directory)}))
        return self

    def configure(self, **overrides):
        """Change the settings of processes started from now on. `LEASES` changes in this process too."""
        self.settings = merged(self.settings, overrides)
        self.enter_context(override_settings(LEASES=self.settings["LEASES"]))

    def use_database(self, url):
        """Move this process, and those started from now on, to an empty database of the same kind."""
        parsed = dj_database_url.parse(url)
        address = {key: parsed[key] for key in ["HOST", "PORT", "NAME", "USER", "PASSWORD"]}
        connection.close()
        self.enter_context(mock.patch.dict(connection.settings_dict, address))
        self.callback(connection.close)
        self.configure(DATABASES={"default": address})
        call_command("migrate", run_syncdb=True, verbosity=0)

    def cluster(self, workers=2, *, env=None, **overrides):
        """Start `qcluster`, without waiting for it: see `QCluster.ready`."""
        overrides = merged({"Q_CLUSTER": {"workers": workers}}, overrides)
        return self._start(QCluster, ["-m", "django", "qcluster"], env, overrides)

    def manage(self, *arguments, env=None, **overrides):
        """Run a management command to its end, and return its output."""
        host = self._start(Host, ["-m", "django", *arguments], env, overrides)
        assert host.wait() == 0, host.log
        return host.log

    def spawn(self, function, *arguments, copies=1, env=None, **overrides):
        """Start a module-level function in `copies` processes, which all call it at the same moment."""
        output = self._log_path(Helper).with_suffix(".out")
        call = json.dumps([f"{function.__module__}.{function.__name__}", arguments, copies, str(output)])
        return self._start(Helper, ["-m", "tests.harness.helper", call], env, overrides)

    def call(self, function, *arguments, **options):
        """Call a function in a process that has all of the site's settings, and return its result."""
        [result] = self.spawn(function, *arguments, **options).results()
        return result

    def logs(self, lines=80):
        """The end of each process's output."""
        return "\n".join("\n".join([f"--- {host.log_path}", *host.log.splitlines()[-lines:]]) for host in self.hosts)

    def _log_path(self, kind):
        return self.directory / f"{len(self.hosts)}-{kind.__name__.lower()}.log"

    def _start(self, kind, arguments, env, overrides):
        env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.harness.settings",
            "HARNESS_SETTINGS": json.dumps(merged(self.settings, overrides)),
            "PYTHONUNBUFFERED": "1",
            **(env or {}),
        }
        host = kind(arguments, env, self._log_path(kind))
        self.hosts.append(host)
        self.callback(host.kill)
        return host
