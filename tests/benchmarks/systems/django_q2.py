"""django-q2 has no global limit, so each task tries a semaphore and, if it is full, queues itself again.

That loses the jobs' order. Results are not stored, which spares django-q2 a write.
"""

import time

from django.db import connection, transaction

from ..recording import body
from ..trial import query
from .cluster import DjangoSystem

RETRY_DELAY = 0.01


def limited(limit, number, seconds):
    # Advisory locks are the cheapest semaphore that PostgreSQL has: they write nothing.
    with connection.cursor() as cursor:
        cursor.execute("SELECT slot FROM generate_series(1, %s) slot WHERE pg_try_advisory_lock(slot) LIMIT 1", [limit])
        if slot := cursor.fetchone():
            try:
                return body(number, seconds)
            finally:
                cursor.execute("SELECT pg_advisory_unlock(%s)", slot)
    time.sleep(RETRY_DELAY)
    return enqueue(limit, number, seconds)


def enqueue(limit, number, seconds):
    from django_q.tasks import async_task  # needs Django to be set up

    return async_task(limited, limit, number, seconds)


class DjangoQ2(DjangoSystem):
    q_cluster = DjangoSystem.q_cluster | {"poll": 0.01, "bulk": 10, "save_limit": -1}

    def enqueue_each(self, jobs):
        for job in jobs:
            enqueue(self.limit, **job)

    def enqueue_many(self, jobs):
        with transaction.atomic():
            self.enqueue_each(jobs)

    def stored(self):
        return query("SELECT count(*) FROM django_q_ormq")
