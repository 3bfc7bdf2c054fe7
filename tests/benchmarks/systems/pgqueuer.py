"""PgQueuer on asyncpg and uvloop, with its own `concurrency_limit`."""

import json
import sys

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager

from ..recording import async_body
from ..trial import database_url, query
from ..workers import wait_at_barrier
from . import System


async def connect():
    return Queries.from_asyncpg_connection(await asyncpg.connect(database_url()))


class PgQueuer(System):
    def __init__(self, limit):
        super().__init__(limit)
        self.run = uvloop.new_event_loop().run_until_complete
        self.queries = self.run(connect())
        self.run(self.queries.install())

    def enqueue_each(self, jobs):
        async def each():
            for job in jobs:
                await self.queries.enqueue("job", json.dumps(job).encode())

        self.run(each())

    def enqueue_many(self, jobs):
        payloads = [json.dumps(job).encode() for job in jobs]
        self.run(self.queries.enqueue(["job"] * len(payloads), payloads, [0] * len(payloads)))

    def stored(self):
        return query("SELECT count(*) FROM pgqueuer")


async def work(limit):
    manager = QueueManager(await connect())

    @manager.entrypoint("job", concurrency_limit=limit)
    async def job(job):
        await async_body(**json.loads(job.payload))

    wait_at_barrier()
    await manager.run(batch_size=1)  # a finished job keeps its slot until its batch is flushed


if __name__ == "__main__":
    uvloop.run(work(int(sys.argv[1])))
