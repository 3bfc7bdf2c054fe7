from django.apps import AppConfig
from django.conf import settings
from django.db.backends.signals import connection_created

from ..recording import folder
from ..workers import wait_at_barrier


def hold_worker(**kwargs):
    wait_at_barrier()


def note_query(execute, sql, *arguments):
    if "django_q_" not in sql:
        with (folder() / "queries").open("ab") as queries:
            queries.write(b".")
    return execute(sql, *arguments)


def count_queries(connection, **kwargs):
    connection.execute_wrappers[:] = [note_query]


class ProjectConfig(AppConfig):
    name = "tests.benchmarks.project"

    def ready(self):
        from django_q.signals import post_spawn  # imports models

        post_spawn.connect(hold_worker)
        if getattr(settings, "COUNT_QUERIES", False):
            connection_created.connect(count_queries)
