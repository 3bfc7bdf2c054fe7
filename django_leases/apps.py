import logging
import os

from django.apps import AppConfig, apps
from django.core import checks
from django.db.backends.signals import connection_created
from django.utils.translation import gettext_lazy as _


class LeasesConfig(AppConfig):
    name = "django_leases"
    verbose_name = _("Leases")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_leases import engine
        from django_leases.checks import check
        from django_leases.db import dialects

        checks.register(check, "leases")
        if apps.is_installed("django_q"):  # if not, the check says so
            from django_q import signals

            from django_leases.cluster import startup, worker

            signals.post_spawn.connect(worker.on_spawn)
            signals.pre_execute.connect(worker.on_message)
            signals.post_execute_in_worker.connect(worker.on_message_done)
            connection_created.connect(worker.on_connection)
            os.register_at_fork(before=worker.before_fork, after_in_child=dialects.disown_pools)
            logging.getLogger("django-q").addFilter(engine.is_not_about_doorbells)
            if alias := engine.database_to_wait_for():
                startup.wait_for_database(alias)
