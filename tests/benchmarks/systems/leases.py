"""django_leases, with every guarantee on and results stored."""

from importlib import import_module

from django.apps import apps

from .cluster import PROJECT, DjangoSystem


class Leases(DjangoSystem):
    apps = ["django_q", "django_leases"]
    q_cluster = DjangoSystem.q_cluster | {"broker_class": "django_leases.broker.NotifyBroker"}

    def __init__(self, limit, **settings):
        super().__init__(limit, **{"LEASES": {"LIMITS": {"site": limit}}} | settings)
        self.job = import_module(f"{PROJECT}.tasks").job

    def enqueue_each(self, jobs):
        for job in jobs:
            self.job.enqueue(**job)

    def enqueue_many(self, jobs):
        self.job.enqueue_many(jobs)

    def stored(self):
        return apps.get_model("django_leases.Action").objects.count()


class StockLeases(Leases):
    """With django-q2's own ORM broker, recycling and logs, and Django's default connection settings."""

    conn_max_age = 0
    q_cluster = {}
