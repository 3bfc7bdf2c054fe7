"""django-q2's ORM broker ends a cluster whose database is not up yet, as after a reboot."""

import time

from django.db import connections

from django_leases.db import dialects
from django_leases.signals import logger

PATIENCE = 60


def wait_for_database(alias: str) -> None:
    conn: dialects.Connection = connections[alias]
    for second in range(0 if dialects.has_single_writer(conn) else PATIENCE):
        try:
            dialects.connect(conn).close()
            return
        except conn.Database.OperationalError as error:
            if not second:
                logger.warning("The cluster waits up to %d s for its database: %s", PATIENCE, error)
            time.sleep(1)
