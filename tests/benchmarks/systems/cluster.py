"""Systems whose workers are real `qcluster`s of the benchmarks' Django project."""

import json
import os

import django
from django.core.management import call_command

from . import System

PROJECT = "tests.benchmarks.project"


class DjangoSystem(System):
    apps = ["django_q"]
    conn_max_age = None
    q_cluster = {"recycle": 10**9, "log_level": "WARNING"}

    def __init__(self, limit, *, q_cluster=None, **settings):
        """`q_cluster` adds to Q_CLUSTER; the other keywords are Django settings."""
        super().__init__(limit)
        cluster = {"orm": "default", "workers": limit, "timeout": 600, "retry": 660}
        cluster |= self.q_cluster | (q_cluster or {})
        self.processes_per_worker = cluster["workers"]
        given = {"INSTALLED_APPS": [*self.apps, PROJECT], "CONN_MAX_AGE": self.conn_max_age}
        os.environ["BENCHMARK_SETTINGS"] = json.dumps(given | {"Q_CLUSTER": cluster} | settings)
        os.environ["DJANGO_SETTINGS_MODULE"] = f"{PROJECT}.settings"
        django.setup()
        call_command("migrate", verbosity=0)

    def worker_command(self):
        return ["django", "qcluster"]
