from django.apps import AppConfig

from ..workers import wait_at_barrier


def hold_worker(**kwargs):
    wait_at_barrier()


class ProjectConfig(AppConfig):
    name = "tests.benchmarks.project"

    def ready(self):
        from django_q.signals import post_spawn  # imports models

        post_spawn.connect(hold_worker)
