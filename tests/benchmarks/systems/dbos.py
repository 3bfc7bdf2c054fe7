"""DBOS with its own `global_concurrency`, polling every 10 ms. A job is a workflow with no steps."""

import os
import signal

import sqlalchemy
from dbos import DBOS, DBOSClient

from ..recording import body
from ..trial import database_url, query
from ..workers import wait_at_barrier
from . import System

NAME = "benchmark"
VERSION = "1"
OPTIONS = {"queue_name": "jobs", "workflow_name": "job", "app_version": VERSION}


def url():
    return "postgresql+psycopg://" + database_url().partition("://")[2]


def configure():
    DBOS.workflow(name="job")(body)
    DBOS(
        config={
            "name": NAME,
            "system_database_url": url(),
            "application_version": VERSION,
            "executor_id": str(os.getpid()),  # or one worker recovers the other's running jobs
            "log_level": "ERROR",
        }
    )


class Dbos(System):
    def __init__(self, limit):
        super().__init__(limit)
        configure()
        DBOS.launch()
        DBOS.register_queue("jobs", global_concurrency=limit, polling_interval_sec=0.01)
        DBOS.destroy()
        self.engine = sqlalchemy.create_engine(url())
        self.client = DBOSClient(system_database_engine=self.engine, application_name=NAME)

    def enqueue_each(self, jobs):
        for job in jobs:
            self.client.enqueue(OPTIONS, **job)

    def enqueue_many(self, jobs):
        with self.engine.begin() as connection:
            for job in jobs:
                self.client.enqueue_in_transaction(connection, OPTIONS, **job)

    def stored(self):
        return query("SELECT count(*) FROM dbos.workflow_status")


if __name__ == "__main__":
    configure()
    wait_at_barrier()
    DBOS.launch()
    signal.pause()
