"""Procrastinate on uvloop. It has no counting limit, so the jobs are dealt out among that many locks."""

import atexit
import sys

import uvloop
from procrastinate import App, PsycopgConnector, SyncPsycopgConnector

from ..recording import async_body
from ..trial import database_url, query
from ..workers import wait_at_barrier
from . import System


def make_app(connector):
    app = App(connector=connector)
    app.task(name="job")(async_body)
    return app


class Procrastinate(System):
    def __init__(self, limit):
        super().__init__(limit)
        self.app = make_app(SyncPsycopgConnector(conninfo=database_url())).open()
        atexit.register(self.app.close)
        self.app.schema_manager.apply_schema()
        self.locks = [self.app.tasks["job"].configure(lock=f"slot-{slot}") for slot in range(limit)]

    def _lock(self, job):
        return self.locks[job["number"] % self.limit]

    def enqueue_each(self, jobs):
        for job in jobs:
            self._lock(job).defer(**job)

    def enqueue_many(self, jobs):
        self.app.job_manager.batch_defer_jobs([self._lock(job).make_new_job(**job) for job in jobs])

    def stored(self):
        return query("SELECT count(*) FROM procrastinate_jobs")


async def work(limit):
    app = make_app(PsycopgConnector(conninfo=database_url(), min_size=limit + 1))
    async with app.open_async():
        wait_at_barrier()
        await app.run_worker_async(concurrency=limit)


if __name__ == "__main__":
    uvloop.run(work(int(sys.argv[1])))
