import os
import sys

from django_q.brokers.orm import ORM

from tests.harness.journal import Journal


class FaultyBroker(ORM):
    """Notes every message, and fails, loses or triples them while the gate of that name is open."""

    def dequeue(self):
        if Journal.current().is_open(f"leaves-{os.getpid()}"):
            sys.exit()  # as the pusher does after an error, but without its rest of ten seconds
        return super().dequeue()

    def enqueue(self, task):
        journal = Journal.current()
        journal.note("message", payload=task)
        if journal.is_open("broker-fails"):
            journal.note("broker failed")
            raise ConnectionError("The broker is away.")
        if journal.is_open("broker-loses"):
            return None
        if journal.is_open("broker-triples"):
            super().enqueue(task)
            super().enqueue(task)
        return super().enqueue(task)
